//! The GPU screen: the devices with their recent history, or the host and why it has no GPU.

use ratatui::buffer::Buffer;
use ratatui::layout::{Constraint, Layout, Margin, Rect};
use ratatui::style::Color;
use ratatui::text::Span;

use super::text::{self, Rows};
use super::theme::{self, muted, strong};
use super::{bars, plot};
use crate::app::{Machine, State};
use crate::monitor::{Gpu, Process, Snapshot, or_unavailable};

pub fn draw(buffer: &mut Buffer, area: Rect, state: &State) {
    let machine = &state.machine;
    let Some(latest) = machine.latest() else {
        return text::notice(buffer, area, vec![muted("Asking the NVIDIA driver…").into()]);
    };
    let mut rows = Rows::new(buffer, area);
    let Some(gpu) = latest.gpus.get(machine.cursor) else {
        let reason = latest.reason.as_deref().unwrap_or_default();
        let mut lines = text::wrap(&format!("No GPU: {reason}."), area.width - 2, theme::STRONG);
        lines.extend(text::wrap(
            "Runs train on the CPU instead, and give the same models.",
            area.width - 2,
            theme::PLAIN,
        ));
        let (top, rest) = (rows.take(lines.len() as u16), rows.left);
        Rows::new(buffer, top.inner(Margin::new(1, 0))).lines(lines);
        return draw_host(buffer, rest, machine, latest, Layout::vertical([Constraint::Fill(1); 2]));
    };
    let list = rows.take((latest.gpus.len() + 2).min(usize::from(area.height) / 3) as u16);
    let processes = gpu.processes.as_ref().map_or(1, |processes| processes.len() + 1);
    let heights = [
        Constraint::Fill(3),
        Constraint::Length((processes + 2).min(usize::from(area.height) / 4).max(3) as u16),
        if area.height >= 30 { Constraint::Fill(1) } else { Constraint::Length(0) },
    ];
    let [charts, process_list, host] = rows.left.layout(&Layout::vertical(heights));
    draw_devices(buffer, list, latest, machine.cursor);
    draw_charts(buffer, charts, machine, gpu);
    draw_processes(buffer, process_list, gpu, state);
    draw_host(buffer, host, machine, latest, Layout::horizontal([Constraint::Fill(1); 2]));
}

fn draw_devices(buffer: &mut Buffer, area: Rect, latest: &Snapshot, cursor: usize) {
    let inside = theme::panel(buffer, area, "Devices", &format!("driver {}", or_unavailable(latest.driver.clone())));
    let mut rows = Rows::new(buffer, inside);
    let shown = text::window(cursor, latest.gpus.len(), inside.height);
    for (index, gpu) in shown.clone().zip(&latest.gpus[shown.clone()]) {
        let mut line = vec![strong(text::left(&gpu.title(), 29))];
        match (&gpu.problem, gpu.memory) {
            (Some(problem), _) => line.push(Span::styled(format!("✗ {problem}"), theme::FAILURE)),
            (None, None) => line.push(muted("memory unavailable")),
            (None, Some(memory)) => {
                line.extend(bars::gauge(memory.used_bytes as f64 / memory.total_bytes as f64, 12, theme::BLUE));
                line.push(Span::raw(format!("  {}", or_unavailable(gpu.spare_memory_text()))));
                line.extend(gpu.uuid.as_ref().filter(|_| inside.width >= 120).map(|uuid| muted(format!("  {uuid}"))));
            }
        }
        rows.item(line, index == cursor && latest.gpus.len() > 1);
    }
    theme::scrolled(buffer, inside, &shown, latest.gpus.len());
}

/// A title, the figure now, a colour, and the figure in any sample as a share of the chart's height.
type Chart<'a, T> = (&'a str, Option<String>, Color, fn(&T) -> Option<f64>);

fn draw_charts(buffer: &mut Buffer, area: Rect, machine: &Machine, gpu: &Gpu) {
    let charts: [Chart<Gpu>; 4] = [
        ("Memory", gpu.memory_text(), theme::BLUE, |gpu| {
            gpu.memory.map(|memory| memory.used_bytes as f64 / memory.total_bytes as f64)
        }),
        ("Utilisation", gpu.utilization_text(), theme::GREEN, |gpu| Some(f64::from(gpu.utilization_percent?) / 100.0)),
        ("Power", gpu.power_text(), theme::PURPLE, |gpu| Some(gpu.power_watts? / gpu.power_limit_watts?)),
        ("Temperature", gpu.temperature_text(), theme::ORANGE, |gpu| Some(f64::from(gpu.temperature_celsius?) / 100.0)),
    ];
    let halves: [Rect; 2] = area.layout(&Layout::vertical([Constraint::Fill(1); 2]));
    let quarters = halves.into_iter().flat_map(|half| half.layout::<2>(&Layout::horizontal([Constraint::Fill(1); 2])));
    for (area, chart) in quarters.zip(charts) {
        draw_chart(buffer, area, machine, chart, |sample| sample.gpu(gpu.uuid.as_deref()?));
    }
}

fn draw_host(buffer: &mut Buffer, area: Rect, machine: &Machine, latest: &Snapshot, halves: Layout) {
    let host = &latest.host;
    let threads = host.threads.map(|threads| format!(" of {threads} threads")).unwrap_or_default();
    let charts: [Chart<Snapshot>; 2] = [
        ("Host memory", host.memory_text(), theme::BLUE, |sample| {
            sample.host.memory.map(|memory| memory.used_bytes as f64 / memory.total_bytes as f64)
        }),
        ("CPU", host.cpu_text().map(|usage| usage + &threads), theme::GREEN, |sample| {
            Some(f64::from(sample.host.cpu_percent?) / 100.0)
        }),
    ];
    for (area, chart) in area.layout::<2>(&halves).into_iter().zip(charts) {
        draw_chart(buffer, area, machine, chart, |sample| Some(sample));
    }
}

fn draw_chart<T>(
    buffer: &mut Buffer,
    area: Rect,
    machine: &Machine,
    chart: Chart<T>,
    pick: impl Fn(&Snapshot) -> Option<&T>,
) {
    let (title, now, colour, share) = chart;
    let inside = theme::panel(buffer, area, title, &or_unavailable(now));
    let history = machine.history(inside.width.into(), |sample| share(pick(sample)?));
    plot::draw_history(buffer, inside, &history, 1.0, colour);
    theme::footnote(buffer, inside, &format!("last {} s", inside.width));
}

fn draw_processes(buffer: &mut Buffer, area: Rect, gpu: &Gpu, state: &State) {
    let inside = theme::panel(buffer, area, "Processes", "");
    let mut rows = Rows::new(buffer, inside);
    let processes = match gpu.processes.as_deref() {
        None => return rows.line(muted("unavailable")),
        Some([]) => return rows.line(muted("None that NVML can see from here.")),
        Some(processes) => processes,
    };
    rows.line(muted(Process::HEADING));
    theme::scrolled(rows.buffer, inside, &(0..rows.left.height.into()), processes.len());
    for process in processes {
        let ours = state.runs.active().find(|run| run.pid == Some(process.pid));
        let ours = ours.map(|run| Span::styled(format!("  run {} {}", run.id, run.name), theme::ACCENT));
        rows.line(vec![Span::raw(process.row()), ours.unwrap_or_default()]);
    }
}
