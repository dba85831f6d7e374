//! Draws the GPUs and their recent history. If there is no GPU, draws the reason and the host's history.

mod charts;
mod processes;

use ratatui::buffer::Buffer;
use ratatui::layout::{Constraint, Layout, Margin, Rect};
use ratatui::text::{Line, Span};

use super::state::MachineState;
use crate::monitor::{GpuSnapshot, MachineSnapshot, or_unavailable};
use crate::support::units;
use crate::workbench::widgets::bars;
use crate::workbench::widgets::text::{self, RowWriter};
use crate::workbench::widgets::theme::{self, muted, strong};
use crate::workbench::widgets::zones::ClickZones;

const GPU_TITLE_WIDTH: usize = 28;

pub fn draw(buffer: &mut Buffer, area: Rect, machine: &MachineState, zones: &mut ClickZones) {
    let Some(snapshot) = machine.latest_snapshot() else {
        return text::draw_centred_message(buffer, area, vec![muted("Querying the NVIDIA driver…").into()]);
    };
    let mut rows = RowWriter::new(buffer, area);
    let Some(gpu) = machine.selected_gpu() else {
        let reason = snapshot.no_gpu_reason.as_deref().unwrap_or_default();
        let mut lines = text::wrap(&format!("No GPU: {reason}."), area.width - 2, theme::STRONG);
        lines.extend(text::wrap(
            "Runs train on the CPU instead. Trees come out the same as on a GPU.",
            area.width - 2,
            theme::UNSTYLED,
        ));
        let (top, rest) = (rows.take_rows(lines.len() as u16), rows.remaining);
        RowWriter::new(buffer, top.inner(Margin::new(1, 0))).lines(lines);
        return charts::draw_host(buffer, rest, machine, snapshot, Layout::vertical([Constraint::Fill(1); 2]));
    };
    let details = detail_lines(gpu, area.width - 4);
    let device_row_count = snapshot.gpus.len().min(usize::from(area.height) / 5);
    let border_height = 2;
    let devices_area = rows.take_rows((device_row_count + details.len() + border_height) as u16);
    let rest = rows.remaining;
    draw_devices(buffer, devices_area, machine, snapshot, details, zones);
    // While the process list has focus, it takes the place of the charts.
    if machine.is_process_list_focused() {
        return processes::draw(buffer, rest, gpu, machine.process_cursor, zones);
    }
    // The process list needs three more lines, for its headings and its border.
    let process_list_height = (machine.processes().len() + 3).min(usize::from(area.height) / 4).max(3);
    let heights = [
        Constraint::Fill(3),
        Constraint::Length(process_list_height as u16),
        if area.height >= 30 { Constraint::Fill(1) } else { Constraint::Length(0) },
    ];
    let [gpu_charts, process_list, host_charts] = rest.layout(&Layout::vertical(heights));
    charts::draw_gpu(buffer, gpu_charts, machine, gpu);
    processes::draw(buffer, process_list, gpu, /* cursor */ None, zones);
    charts::draw_host(buffer, host_charts, machine, snapshot, Layout::horizontal([Constraint::Fill(1); 2]));
}

/// Draws a line for each GPU, and under them the `details` of the selected GPU.
fn draw_devices(
    buffer: &mut Buffer,
    area: Rect,
    machine: &MachineState,
    snapshot: &MachineSnapshot,
    details: Vec<Line>,
    zones: &mut ClickZones,
) {
    let inside =
        theme::draw_panel(buffer, area, "Devices", &format!("driver {}", or_unavailable(snapshot.driver.clone())));
    let mut rows = RowWriter::new(buffer, inside);
    rows.lines_at_bottom(details);
    let visible_range = text::visible_range(machine.gpu_cursor, snapshot.gpus.len(), rows.remaining.height);
    if !machine.is_process_list_focused() {
        zones.add_rows(rows.remaining, visible_range.clone());
    }
    for (index, gpu) in visible_range.clone().zip(&snapshot.gpus[visible_range.clone()]) {
        rows.list_item(device_line(gpu, inside.width), index == machine.gpu_cursor && snapshot.gpus.len() > 1);
    }
    theme::draw_scroll_indicator(buffer, inside, &visible_range, snapshot.gpus.len());
}

fn device_line(gpu: &GpuSnapshot, width: u16) -> Vec<Span<'static>> {
    let mut line = vec![strong(text::align_left(&gpu.title(), GPU_TITLE_WIDTH))];
    if let Some(problem) = &gpu.problem {
        line.push(Span::styled(format!("✗ {problem}"), theme::FAILURE));
        return line;
    }
    let is_wide = width >= 120;
    let gauge_width = if is_wide { 30 } else { 10 };
    match gpu.memory {
        Some(memory) => line.extend(bars::gauge(memory.used_fraction(), gauge_width, theme::BLUE)),
        None => line.push(Span::raw(" ".repeat(gauge_width))),
    }
    let used_text = gpu.memory.map(|memory| units::bytes(memory.used_bytes));
    let watts = gpu.power_watts.map(|watts| format!("{watts:.0} W"));
    for (value_text, column_width) in
        [(used_text, 9), (gpu.utilization_text(), 6), (gpu.temperature_text(), 7), (watts, 7)]
    {
        line.push(value_text.map_or_else(
            || muted(text::align_right("n/a", column_width)),
            |value| text::align_right(&value, column_width).into(),
        ));
    }
    line.push(Span::styled(text::align_left(if gpu.is_throttled() { " ! slowed" } else { "" }, 9), theme::WARNING));
    line.extend(gpu.uuid.as_ref().filter(|_| is_wide).map(|uuid| muted(format!("  {uuid}"))));
    line
}

fn detail_lines(gpu: &GpuSnapshot, width: u16) -> Vec<Line<'static>> {
    let detail = |name: &str, value_text, style| {
        vec![muted(format!("{name} ")), Span::styled(or_unavailable(value_text), style)]
    };
    let [reserved, free] = [gpu.memory.map(|memory| memory.reserved_bytes), gpu.memory.map(|memory| memory.free_bytes)];
    let mut details = vec![
        detail("free", free.map(units::bytes), theme::UNSTYLED),
        detail("reserved", reserved.map(units::bytes), theme::UNSTYLED),
        detail("throttled by", gpu.throttle_text(), if gpu.is_throttled() { theme::WARNING } else { theme::UNSTYLED }),
    ];
    // Cards made for servers have no fan.
    details.extend(gpu.fan_text().map(|speed| detail("fan", Some(speed), theme::UNSTYLED)));
    text::flow_into_lines(details, " · ", width)
}
