//! Draws which of a user's items led to the recommendation under the cursor.

use ratatui::buffer::Buffer;
use ratatui::layout::{Constraint, Layout, Rect};
use ratatui::text::Span;

use crate::engine::recommenders::recommend::{DisplayItem, MAX_REASONS};
use crate::workbench::screens::results::lookups::LookupPage;
use crate::workbench::widgets::text::{self, RowWriter};
use crate::workbench::widgets::theme::{self, strong};

/// Draws a panel at the bottom of `area` if the model can explain the recommendation. Returns the rest of `area`.
pub fn draw(buffer: &mut Buffer, area: Rect, page: &LookupPage) -> Rect {
    let Some(item) = page.result.suggestions.get(page.suggestion_cursor).filter(|item| !item.reasons.is_empty()) else {
        return area;
    };
    // The panel's borders take 2 lines.
    let [above, below] =
        area.layout(&Layout::vertical([Constraint::Fill(1), Constraint::Length(MAX_REASONS as u16 + 2)]));
    let display_name = |item: &DisplayItem| item.display_name.clone().unwrap_or_else(|| item.id.clone());
    let inside = theme::draw_panel(buffer, below, "Because of", &format!("for {}", display_name(item)));
    let mut rows = RowWriter::new(buffer, inside);
    let percentage_width = "100 % ".len();
    for reason in &item.reasons {
        // A reason is one of the user's items. Its value is the fraction of the recommendation's score that it gave.
        let percentage = strong(format!("{:3.0} % ", 100.0 * reason.value));
        rows.line(vec![
            percentage,
            Span::raw(text::truncate(
                &display_name(reason),
                usize::from(inside.width).saturating_sub(percentage_width),
            )),
        ]);
    }
    above
}
