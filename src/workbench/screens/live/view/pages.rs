//! The panel of a streaming run: which pages (blocks of binned rows) are resident on the GPU, and how fast the others
//! are copied to it from the host.

use ratatui::buffer::Buffer;
use ratatui::layout::Rect;

use crate::engine::memory::StreamingStats;
use crate::support::units;
use crate::workbench::widgets::text::{self, RowWriter};
use crate::workbench::widgets::theme::{self, coloured, muted, strong};

/// The panel's height, including its border.
pub const HEIGHT: u16 = 4;

pub fn draw(buffer: &mut Buffer, area: Rect, streaming: &StreamingStats) {
    let StreamingStats { pages, resident_pages, bytes_copied_per_round, pinned_bytes, bytes_per_second, .. } =
        *streaming;
    let detail = format!("{} of {} resident", units::count(resident_pages), units::count(pages));
    let inside = theme::draw_panel(buffer, area, "Pages", &detail);
    // If there are too many pages to show, each mark stands for several.
    let mark_count = pages.min(inside.width.into());
    let resident_mark_count = (resident_pages.min(pages) * mark_count).checked_div(pages).unwrap_or(0) as usize;
    let mut rows = RowWriter::new(buffer, inside);
    rows.line(vec![
        coloured("■".repeat(resident_mark_count), theme::BLUE),
        muted("□".repeat(mark_count as usize - resident_mark_count)),
    ]);
    let rate = bytes_per_second.map(|rate| vec![strong(format!("{}/s", units::bytes(rate)))]);
    let size_texts =
        [format!("{} a round", units::bytes(bytes_copied_per_round)), format!("{} pinned", units::bytes(pinned_bytes))];
    rows.lines(text::flow_into_lines(
        rate.into_iter().chain(size_texts.map(|size| vec![muted(size)])),
        "  ",
        inside.width,
    ));
}
