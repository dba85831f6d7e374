//! Draws the explanation of one data row: its prediction, and each feature's contribution (SHAP value).

use ratatui::buffer::Buffer;
use ratatui::layout::Rect;

use super::{result_or_draw_placeholder, worst};
use crate::data::Cell;
use crate::engine::trees::explain::formatting::{NumberColumnFormat, format_cell};
use crate::support::units;
use crate::workbench::screens::results::analysis::TreeAnalysis;
use crate::workbench::widgets::text::{self, RowWriter};
use crate::workbench::widgets::theme::{self, muted, strong};
use crate::workbench::widgets::zones::ClickZones;

pub fn draw(buffer: &mut Buffer, area: Rect, analysis: &TreeAnalysis, zones: &mut ClickZones) {
    let Some(explanation) = result_or_draw_placeholder(buffer, area, "Reasons", analysis.explanation.result()) else {
        return;
    };
    let file_name = explanation.file.rsplit('/').next().unwrap_or_default();
    let inside =
        theme::draw_panel(buffer, area, &format!("Reasons for row {}", units::count(explanation.row)), file_name);
    let items = [
        ("actual ", (explanation.actual != Cell::Missing).then(|| format_cell(&explanation.actual))),
        ("predicted ", Some(explanation.predicted.to_text())),
        // The run's stored prediction for this row, from a model that was not trained on it.
        ("when held out ", explanation.held_out.as_ref().map(|prediction| prediction.to_text())),
    ];
    let items = items.into_iter().filter_map(|(name, value)| Some(vec![muted(name), strong(value?)]));

    let mut writer = RowWriter::new(buffer, inside);
    writer.lines(text::flow_into_lines(items, " · ", inside.width));
    let column_format = NumberColumnFormat::of([explanation.base, explanation.margin]);
    let (base, margin) = (column_format.format(explanation.base), column_format.format(explanation.margin));
    // `margin_name` names the margin's scale, such as the log-odds of a class. `base` is SHAP's base value.
    writer.line(muted(format!("The features move the {} from {base} to {margin}:", explanation.margin_name)));
    writer.lines_at_bottom(text::warning_lines(&explanation.warnings, inside.width).into_iter().take(3).collect());

    let visible_range =
        text::visible_range(analysis.cursor_position(), explanation.contributions.len(), writer.remaining.height);
    theme::draw_scroll_indicator(writer.buffer, inside, &visible_range, explanation.contributions.len());
    zones.add_rows(writer.remaining, visible_range.clone());
    worst::draw_contributions(&mut writer, &explanation.contributions, visible_range, Some(analysis.cursor_position()));
}
