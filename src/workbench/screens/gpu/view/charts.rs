//! Charts the last few minutes of one GPU and of the host, with one terminal column for each second.

use ratatui::buffer::Buffer;
use ratatui::layout::{Constraint, Layout, Rect};
use ratatui::style::Color;

use crate::monitor::{ClockRate, GpuSnapshot, MachineSnapshot, or_unavailable};
use crate::workbench::screens::gpu::state::MachineState;
use crate::workbench::widgets::{plot, theme};

/// A chart of one measurement, which is read from a `Source`: a GPU, or a snapshot of the whole machine.
struct MeasurementChart<Source> {
    title: &'static str,
    /// The most recent measurement as shown in the heading, or `None` if it is unavailable.
    current_text: Option<String>,
    colour: Color,
    value_of: fn(&Source) -> Option<f64>,
    /// The top of the y axis, unless a value exceeds it.
    max_value: Option<f64>,
}

pub fn draw_gpu(buffer: &mut Buffer, area: Rect, machine: &MachineState, gpu: &GpuSnapshot) {
    let max_mhz_of = |clock: Option<ClockRate>| clock?.max_mhz.map(f64::from);
    let charts: [MeasurementChart<GpuSnapshot>; 6] = [
        MeasurementChart {
            title: "Memory",
            current_text: gpu.memory_text(),
            colour: theme::BLUE,
            value_of: |gpu| Some(gpu.memory?.used_fraction()),
            max_value: Some(1.0),
        },
        MeasurementChart {
            title: "Utilisation",
            current_text: gpu.utilization_text(),
            colour: theme::GREEN,
            value_of: |gpu| gpu.utilization_percent.map(f64::from),
            max_value: Some(100.0),
        },
        MeasurementChart {
            title: "Power",
            current_text: gpu.power_text(),
            colour: theme::PURPLE,
            value_of: |gpu| gpu.power_watts,
            max_value: gpu.power_limit_watts,
        },
        MeasurementChart {
            title: "Temperature",
            current_text: gpu.temperature_text(),
            colour: theme::ORANGE,
            value_of: |gpu| gpu.temperature_celsius.map(f64::from),
            max_value: Some(100.0),
        },
        MeasurementChart {
            title: "SM clock",
            current_text: gpu.sm_clock_text(),
            colour: theme::SKY,
            value_of: |gpu| Some(gpu.sm_clock?.mhz.into()),
            max_value: max_mhz_of(gpu.sm_clock),
        },
        MeasurementChart {
            title: "Memory clock",
            current_text: gpu.memory_clock_text(),
            colour: theme::GOLD,
            value_of: |gpu| Some(gpu.memory_clock?.mhz.into()),
            max_value: max_mhz_of(gpu.memory_clock),
        },
    ];
    let chart_rows: [Rect; 3] = area.layout(&Layout::vertical([Constraint::Fill(1); 3]));
    let chart_areas = chart_rows
        .into_iter()
        .flat_map(|chart_row| chart_row.layout::<2>(&Layout::horizontal([Constraint::Fill(1); 2])));
    for (area, chart) in chart_areas.zip(charts) {
        draw(buffer, area, &chart, |seconds| machine.history.gpu_series(gpu, seconds, chart.value_of));
    }
}

pub fn draw_host(buffer: &mut Buffer, area: Rect, machine: &MachineState, snapshot: &MachineSnapshot, layout: Layout) {
    let host = &snapshot.host;
    let threads_suffix = host.threads.map(|threads| format!(" of {threads} threads")).unwrap_or_default();
    let cpu_text = host.cpu_text().map(|cpu_text| cpu_text + &threads_suffix);
    let total_memory_bytes = host.memory.map(|memory| memory.total_bytes as f64);
    let charts: [MeasurementChart<MachineSnapshot>; 2] = [
        MeasurementChart {
            title: "Host memory",
            current_text: host.memory_text(),
            colour: theme::BLUE,
            value_of: |snapshot| Some(snapshot.host.memory?.used_bytes as f64),
            max_value: total_memory_bytes,
        },
        MeasurementChart {
            title: "CPU",
            current_text: cpu_text,
            colour: theme::GREEN,
            value_of: |snapshot| snapshot.host.cpu_percent.map(f64::from),
            max_value: Some(100.0),
        },
    ];
    for (area, chart) in area.layout::<2>(&layout).into_iter().zip(charts) {
        draw(buffer, area, &chart, |seconds| machine.history.series(seconds, chart.value_of));
    }
}

/// `history(n)` returns the chart's values for the last `n` seconds.
fn draw<T>(buffer: &mut Buffer, area: Rect, chart: &MeasurementChart<T>, history: impl Fn(usize) -> Vec<Option<f64>>) {
    let MeasurementChart { title, current_text, colour, max_value, .. } = chart;
    let inside = theme::draw_panel(buffer, area, title, &or_unavailable(current_text.clone()));
    let values = history(inside.width.into());
    let y_max = values.iter().flatten().copied().chain(*max_value).fold(f64::MIN_POSITIVE, f64::max);
    plot::draw_time_series(buffer, inside, &values, y_max, *colour);
    theme::draw_footnote(buffer, inside, &format!("last {} s", inside.width));
}
