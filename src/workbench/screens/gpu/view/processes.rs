//! Lists one GPU's processes. A Hothouse worker (the process that trains a run) is labelled with its run.

use ratatui::buffer::Buffer;
use ratatui::layout::Rect;
use ratatui::style::Style;
use ratatui::text::Span;

use crate::monitor::{GpuSnapshot, Process};
use crate::workbench::widgets::text::{self, RowWriter};
use crate::workbench::widgets::theme::{self, muted};
use crate::workbench::widgets::zones::ClickZones;

const MAX_COLUMN_WIDTH: usize = 22;

/// `cursor` is `None` unless the list has focus.
pub fn draw(buffer: &mut Buffer, area: Rect, gpu: &GpuSnapshot, cursor: Option<usize>, zones: &mut ClickZones) {
    let inside = theme::draw_panel(buffer, area, "Processes", &format!("GPU {}", gpu.index));
    let mut rows = RowWriter::new(buffer, inside);
    let cells_by_process: Vec<_> = match gpu.processes.as_deref() {
        None => return rows.line(muted("unavailable")),
        Some([]) => return rows.line(muted("No processes are visible to NVML.")),
        Some(processes) => processes.iter().map(Process::cells).collect(),
    };
    let column_width = |column: usize| {
        let cells = cells_by_process.iter().map(|cells| text::width(&cells[column]));
        cells.fold(Process::HEADINGS[column].len(), usize::max).min(MAX_COLUMN_WIDTH)
    };
    // The fifth column, the command, takes the rest of the line.
    let [pid_width, user_width, memory_width, run_width]: [usize; 4] = std::array::from_fn(column_width);
    let styled_line = |[pid, user, memory, run, command]: &[String; 5], style: Style, run_style: Style| {
        let [pid, memory] =
            [(pid, pid_width), (memory, memory_width)].map(|(cell, width)| text::align_right(cell, width));
        vec![
            Span::styled(format!("{pid}  {}  {memory}  ", text::align_left(user, user_width)), style),
            Span::styled(text::align_left(run, run_width), run_style),
            Span::styled(format!("  {command}"), style),
        ]
    };
    rows.line(styled_line(&Process::HEADINGS.map(str::to_owned), theme::MUTED, theme::MUTED));
    let visible_range = text::visible_range(cursor.unwrap_or(0), cells_by_process.len(), rows.remaining.height);
    theme::draw_scroll_indicator(rows.buffer, inside, &visible_range, cells_by_process.len());
    if cursor.is_some() {
        zones.add_rows(rows.remaining, visible_range.clone());
    }
    visible_range.for_each(|index| {
        rows.list_item(styled_line(&cells_by_process[index], theme::UNSTYLED, theme::ACCENT), cursor == Some(index))
    });
}
