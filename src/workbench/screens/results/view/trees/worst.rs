//! Draws the rows with the largest errors, beside the features' SHAP contributions for the row under the cursor.

use std::ops::Range;

use ratatui::buffer::Buffer;
use ratatui::layout::{Constraint, Layout, Rect};
use ratatui::text::Line;

use super::{DivergingBars, draw_row_with_bar};
use crate::engine::trees::Model;
use crate::engine::trees::explain::formatting::{NumberColumnFormat, format_cell};
use crate::engine::trees::explain::{FeatureContribution, WorstRow};
use crate::workbench::widgets::text::{self, RowWriter, distinct_table_cell, max_width, table_cell};
use crate::workbench::widgets::theme::{self, muted};
use crate::workbench::widgets::zones::ClickZones;

/// `sample_description` says which rows were scored, such as "80 validation rows".
pub fn draw(
    buffer: &mut Buffer,
    area: Rect,
    worst_rows: &[WorstRow],
    cursor: usize,
    model: &Model,
    sample_description: &str,
    zones: &mut ClickZones,
) {
    let Some(current_row) = worst_rows.get(cursor) else {
        // The list is empty when a ranking model orders every query correctly.
        let inside = theme::draw_panel(buffer, area, "Worst rows", sample_description);
        return text::draw_centred_message(buffer, inside, vec!["No row is ranked wrongly.".into()]);
    };
    let headings = WorstRow::headers(model.task());
    let table = WorstRow::table_cells(worst_rows);
    let column_width = |column: usize| {
        max_width(table.iter().map(|cells| cells[column].as_str()).chain([headings[column]])).min(14) + 1
    };
    let widths: Vec<_> = (0..headings.len()).map(column_width).collect();
    let borders_and_padding_width = 4;
    let table_width = (widths.iter().sum::<usize>() as u16 + borders_and_padding_width).max(34).min(area.width * 3 / 5);
    let [left, right] = area.layout(&Layout::horizontal([Constraint::Length(table_width), Constraint::Fill(1)]));
    let table_line = |cells: Vec<&str>| -> String {
        cells
            .iter()
            .zip(&widths)
            .map(|(cell, &width)| text::align_right(&text::truncate(cell, width - 1), width))
            .collect()
    };

    let inside = theme::draw_panel(buffer, left, "Worst rows", "");
    let mut rows = RowWriter::new(buffer, inside);
    rows.line(muted(table_line(headings.to_vec())));
    let visible_range = text::visible_range(cursor, worst_rows.len(), rows.remaining.height);
    theme::draw_scroll_indicator(rows.buffer, inside, &visible_range, worst_rows.len());
    zones.add_rows(rows.remaining, visible_range.clone());
    visible_range.for_each(|index| {
        rows.list_item(table_line(table[index].iter().map(String::as_str).collect()), index == cursor)
    });

    let inside = theme::draw_panel(buffer, right, &format!("Row {} of the file", current_row.row), "top SHAP values");
    theme::draw_footnote(buffer, inside, sample_description);
    let mut rows = RowWriter::new(buffer, inside);
    // In a multiclass model, `output` is the predicted class, whose margin the contributions explain.
    rows.line(muted(format!("on {}", model.margin_name(current_row.output))));
    let largest_contributions = &current_row.reasons;
    draw_contributions(&mut rows, largest_contributions, 0..largest_contributions.len(), /* cursor */ None);
}

/// Draws a line for each feature in `visible_range`, with the feature's value and a bar for its SHAP contribution. The
/// bars are scaled to all the contributions, including those out of view.
pub fn draw_contributions(
    rows: &mut RowWriter,
    contributions: &[FeatureContribution],
    visible_range: Range<usize>,
    cursor: Option<usize>,
) {
    let available_width = usize::from(rows.remaining.width);
    let column_format = NumberColumnFormat::of(contributions.iter().map(|entry| entry.contribution));
    let number_width = max_width(contributions.iter().map(|entry| column_format.format_signed(entry.contribution))) + 1;
    let value_width =
        (max_width(contributions.iter().map(|entry| format_cell(&entry.value))) + 1).min(available_width / 4);
    let name_width = max_width(contributions.iter().map(|entry| &entry.feature)) + 1;
    let min_bar_width = 5;
    let name_width = name_width.min(available_width.saturating_sub(number_width + value_width + min_bar_width));
    let bar_width = available_width.saturating_sub(name_width + value_width + number_width);
    let bars = DivergingBars::new(contributions.iter().map(|entry| entry.contribution), bar_width);
    for (index, entry) in visible_range.clone().zip(&contributions[visible_range]) {
        let names = contributions.iter().map(|entry| entry.feature.as_str());
        let mut line = Line::from(distinct_table_cell(&entry.feature, names, name_width));
        line.push_span(muted(table_cell(&format_cell(&entry.value), value_width)));
        line.extend(bars.bar(entry.contribution));
        line.push_span(text::align_right(&column_format.format_signed(entry.contribution), number_width));
        draw_row_with_bar(rows, line, Some(index) == cursor, name_width);
    }
}
