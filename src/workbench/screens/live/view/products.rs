//! Draws a table of the time and bytes of each kind of matrix product in an SVD or a neighbour model.

use ratatui::buffer::Buffer;
use ratatui::layout::Rect;

use crate::engine::progress::ProductTime;
use crate::support::units;
use crate::workbench::widgets::table::{self, DisplayColumn};
use crate::workbench::widgets::theme::{self, coloured, muted};
use crate::workbench::widgets::zones::ClickZones;
use crate::workbench::widgets::{bars, text};

const BAR_WIDTH: usize = 8;

/// Lists the products by total time, longest first.
pub fn draw(buffer: &mut Buffer, area: Rect, times: &[ProductTime]) {
    let total_seconds: f64 = times.iter().map(|time| time.seconds).sum();
    let detail = if times.is_empty() { String::new() } else { format!("{} in all", units::seconds(total_seconds)) };
    let inside = theme::draw_panel(buffer, area, "Products", &detail);
    if times.is_empty() {
        return text::draw_centred_message(buffer, inside, vec![muted("Shown after the first product.").into()]);
    }
    let mut times = Vec::from_iter(times);
    times.sort_by(|a, b| b.seconds.total_cmp(&a.seconds));
    // A column takes a heading, a width, a drop priority and a function from a row's index to its cell. In a narrow
    // panel, the column with the largest drop priority is hidden first.
    let columns = vec![
        DisplayColumn::new("", 5, 0, |row| times[row].name.clone()),
        DisplayColumn::new("", 15, 4, |row| muted(times[row].operand_kinds.as_str())),
        DisplayColumn::new("share", BAR_WIDTH, 3, |row| {
            coloured(bars::bar_text(times[row].seconds / total_seconds, BAR_WIDTH), theme::PURPLE)
        }),
        DisplayColumn::new("calls", 5, 2, |row| units::count(times[row].calls)).right_aligned(),
        DisplayColumn::new("each", 8, 0, |row| units::seconds(times[row].seconds / times[row].calls.max(1) as f64))
            .right_aligned(),
        DisplayColumn::new("bytes", 9, 1, |row| units::bytes(times[row].bytes)).right_aligned(),
    ];
    // The table has no cursor, so there is nothing to click.
    table::draw(buffer, inside, columns, (/* cursor */ 0, times.len()), &mut ClickZones::default());
}
