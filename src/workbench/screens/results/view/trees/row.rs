//! One chosen row: its prediction, and what each feature adds to it.

use ratatui::buffer::Buffer;
use ratatui::layout::Rect;

use super::{result_or_placeholder, worst};
use crate::data::Cell;
use crate::engine::trees::explain::text::{ColumnFormat, brief};
use crate::support::units;
use crate::workbench::screens::results::analysis::TreeAnalysis;
use crate::workbench::widgets::text::{self, RowWriter};
use crate::workbench::widgets::theme::{self, muted, strong};
use crate::workbench::widgets::zones::ClickZones;

pub fn draw(buffer: &mut Buffer, area: Rect, analysis: &TreeAnalysis, zones: &mut ClickZones) {
    let Some(row) = result_or_placeholder(buffer, area, "Reasons", analysis.explanation.outcome()) else { return };
    let file = row.file.rsplit('/').next().unwrap_or_default();
    let inside = theme::panel(buffer, area, &format!("Reasons for row {}", units::count(row.row)), file);
    let items = [
        ("actual ", (row.actual != Cell::Missing).then(|| brief(&row.actual))),
        ("predicted ", Some(row.predicted.to_text())),
        ("when held out ", row.held_out.as_ref().map(|prediction| prediction.to_text())),
    ];
    let items = items.into_iter().filter_map(|(name, value)| Some(vec![muted(name), strong(value?)]));

    let mut rows = RowWriter::new(buffer, inside);
    rows.lines(text::flow(items, " · ", inside.width));
    let column_format = ColumnFormat::of([row.base, row.margin]);
    let (base, margin) = (column_format.format(row.base), column_format.format(row.margin));
    rows.line(muted(format!("The features move the {} from {base} to {margin}:", row.on)));
    rows.at_bottom(text::warnings(&row.warnings, inside.width).into_iter().take(3).collect());

    let visible_range = text::visible_range(analysis.cursor_position(), row.contributions.len(), rows.remaining.height);
    theme::scroll_indicator(rows.buffer, inside, &visible_range, row.contributions.len());
    zones.add_rows(rows.remaining, visible_range.clone());
    worst::draw_reasons(&mut rows, &row.contributions, visible_range, Some(analysis.cursor_position()));
}
