//! Charts the last few minutes of one GPU and of the host, with one column for each second.

use ratatui::buffer::Buffer;
use ratatui::layout::{Constraint, Layout, Rect};
use ratatui::style::Color;

use crate::monitor::{Clock, Gpu, Snapshot, or_unavailable};
use crate::workbench::screens::gpu::state::MachineState;
use crate::workbench::widgets::{plot, theme};

/// A chart's title, current value, colour, a function that reads the value from a sample, and the value's maximum.
type Chart<'a, T> = (&'a str, Option<String>, Color, fn(&T) -> Option<f64>, Option<f64>);

pub fn draw_gpu(buffer: &mut Buffer, area: Rect, machine: &MachineState, gpu: &Gpu) {
    let highest = |clock: Option<Clock>| clock?.max_mhz.map(f64::from);
    let charts: [Chart<Gpu>; 6] = [
        ("Memory", gpu.memory_text(), theme::BLUE, |gpu| Some(gpu.memory?.used_fraction()), Some(1.0)),
        (
            "Utilisation",
            gpu.utilization_text(),
            theme::GREEN,
            |gpu| gpu.utilization_percent.map(f64::from),
            Some(100.0),
        ),
        ("Power", gpu.power_text(), theme::PURPLE, |gpu| gpu.power_watts, gpu.power_limit_watts),
        (
            "Temperature",
            gpu.temperature_text(),
            theme::ORANGE,
            |gpu| gpu.temperature_celsius.map(f64::from),
            Some(100.0),
        ),
        ("SM clock", gpu.clock_text(), theme::SKY, |gpu| Some(gpu.sm_clock?.mhz.into()), highest(gpu.sm_clock)),
        (
            "Memory clock",
            gpu.memory_clock_text(),
            theme::GOLD,
            |gpu| Some(gpu.memory_clock?.mhz.into()),
            highest(gpu.memory_clock),
        ),
    ];
    let thirds: [Rect; 3] = area.layout(&Layout::vertical([Constraint::Fill(1); 3]));
    let sixths = thirds.into_iter().flat_map(|third| third.layout::<2>(&Layout::horizontal([Constraint::Fill(1); 2])));
    for (area, chart) in sixths.zip(charts) {
        draw(buffer, area, &chart, |seconds| machine.history.gpu_series(gpu, seconds, chart.3));
    }
}

pub fn draw_host(buffer: &mut Buffer, area: Rect, machine: &MachineState, latest: &Snapshot, halves: Layout) {
    let host = &latest.host;
    let threads = host.threads.map(|threads| format!(" of {threads} threads")).unwrap_or_default();
    let (total, busy) =
        (host.memory.map(|memory| memory.total_bytes as f64), host.cpu_text().map(|busy| busy + &threads));
    let charts: [Chart<Snapshot>; 2] = [
        ("Host memory", host.memory_text(), theme::BLUE, |sample| Some(sample.host.memory?.used_bytes as f64), total),
        ("CPU", busy, theme::GREEN, |sample| sample.host.cpu_percent.map(f64::from), Some(100.0)),
    ];
    for (area, chart) in area.layout::<2>(&halves).into_iter().zip(charts) {
        draw(buffer, area, &chart, |seconds| machine.history.series(seconds, chart.3));
    }
}

fn draw<T>(buffer: &mut Buffer, area: Rect, chart: &Chart<T>, history: impl Fn(usize) -> Vec<Option<f64>>) {
    let (title, now, colour, _, max_value) = chart;
    let inside = theme::panel(buffer, area, title, &or_unavailable(now.clone()));
    let history = history(inside.width.into());
    let top = history.iter().flatten().copied().chain(*max_value).fold(f64::MIN_POSITIVE, f64::max);
    plot::draw_history(buffer, inside, &history, top, *colour);
    theme::footnote(buffer, inside, &format!("last {} s", inside.width));
}
