//! Draws the editor for the row filter or a derived column, and below it the expression's result on the first rows.

use ratatui::buffer::Buffer;
use ratatui::layout::{Constraint, Layout, Rect};

use super::preview::Grid;
use crate::data::{Cell, Preview};
use crate::support::error::Result;
use crate::support::units;
use crate::workbench::screens::data::expression::ExpressionEditor;
use crate::workbench::screens::data::table::TableState;
use crate::workbench::widgets::text::{self, RowWriter};
use crate::workbench::widgets::theme::{self, muted};

const FILTER_HELP: &str = "Polars SQL, such as distance > 100 AND origin IN ('JFK', 'LGA'). Empty keeps every row.";
const DERIVE_HELP: &str = "name = Polars SQL expression, such as evening = hour >= 18. Empty removes the column.";
const MAX_COMPLETIONS: usize = 60;
const MAX_GRID_COLUMNS: usize = 200;

pub fn draw(buffer: &mut Buffer, area: Rect, table: &TableState, editor: &ExpressionEditor) {
    let [editor_area, rows_area] = area.layout(&Layout::vertical([Constraint::Length(8), Constraint::Fill(1)]));
    // Keep showing the previous outcome until the new text has been evaluated, to avoid flicker.
    let is_empty = editor.name_and_expression().is_none_or(|(_, sql)| sql.is_empty());
    let last_outcome = editor.last_evaluated.as_ref().filter(|_| !is_empty).map(|(_, outcome)| outcome);
    draw_editor(buffer, editor_area, table, editor, last_outcome);
    draw_first_rows(buffer, rows_area, table, editor, last_outcome.and_then(|outcome| outcome.as_ref().ok()));
}

/// Draws the text being edited, the outcome of evaluating it, and the column names that could complete it.
fn draw_editor(
    buffer: &mut Buffer,
    area: Rect,
    table: &TableState,
    editor: &ExpressionEditor,
    last_outcome: Option<&Result<Preview>>,
) {
    let is_filter = editor.derived_column_index.is_none();
    let (title, setting_key) =
        if is_filter { ("Keep the rows where", "data.filter") } else { ("Derive a column", "data.derive") };
    let inside = theme::draw_panel(buffer, area, title, setting_key);
    let mut rows = RowWriter::new(buffer, inside);
    rows.line(text::input_spans(&editor.input, inside.width.into()));
    // Leave a blank line.
    rows.take_rows(1);
    let completions = editor
        .completions(table.fields())
        .take(MAX_COMPLETIONS)
        .map(|name| vec![theme::coloured(text::truncate(name, 30), theme::BLUE)]);
    rows.lines_at_bottom(text::flow_into_lines(completions, "  ", inside.width).into_iter().take(1).collect());
    rows.lines(match last_outcome {
        Some(Ok(preview)) => {
            vec![theme::coloured(format!("✓ {}", result_summary(preview, is_filter)), theme::GREEN).into()]
        }
        Some(Err(error)) => {
            // Drop the expression and the file's path from the message, since both are on the screen already.
            let quoted_sql =
                editor.last_evaluated.as_ref().map(|(sql, _)| crate::support::text::quote(sql)).unwrap_or_default();
            let reason = error.to_string().replacen(&format!("{quoted_sql}: "), "", 1).replacen(
                &*table.path.to_string_lossy(),
                "the table",
                1,
            );
            text::wrap(&format!("✗ {reason}"), inside.width, theme::WARNING)
        }
        None => text::wrap(if is_filter { FILTER_HELP } else { DERIVE_HELP }, inside.width, theme::MUTED),
    });
}

/// Draws `evaluated_rows`, which has the columns that the expression reads and then a last column with its result.
/// If that is `None`, the table's own first rows are drawn instead.
fn draw_first_rows(
    buffer: &mut Buffer,
    area: Rect,
    table: &TableState,
    editor: &ExpressionEditor,
    evaluated_rows: Option<&Preview>,
) {
    let (is_filter, has_result) = (editor.derived_column_index.is_none(), evaluated_rows.is_some());
    let inside = theme::draw_panel(buffer, area, "First rows", if has_result { "inputs and result" } else { "" });
    let Some(Preview { fields, first_rows, .. }) = evaluated_rows.or(table.preview.as_ref()) else {
        return text::draw_centred_message(buffer, inside, vec![muted("Reading…").into()]);
    };
    let mut fields = fields[..fields.len().min(MAX_GRID_COLUMNS)].to_vec();
    let result_column = has_result.then_some(fields.len().saturating_sub(1));
    if has_result && let Some(result_field) = fields.last_mut() {
        let result_heading = match editor.name_and_expression() {
            Some((derived_name, _)) if !is_filter => derived_name,
            _ => "kept",
        };
        result_field.name = result_heading.to_owned();
    }
    let style = |row: usize, column| match first_rows.get(row) {
        Some(cells) if is_filter && has_result && !passes_filter(cells) => theme::MUTED,
        _ if Some(column) == result_column => theme::ACCENT,
        _ => theme::UNSTYLED,
    };
    // The headings take one line.
    let visible_rows = 0..first_rows.len().min(inside.height.saturating_sub(1).into());
    Grid {
        fields: &fields,
        rows: visible_rows,
        cell: &|row, column| first_rows[row].get(column),
        style: &style,
        column_cursor: result_column.unwrap_or(0),
    }
    .draw(buffer, inside);
}

/// Whether the filter keeps a row. The last of the row's `cells` is the filter's result.
fn passes_filter(cells: &[Cell]) -> bool {
    cells.last() == Some(&Cell::Boolean(true))
}

fn result_summary(Preview { fields, first_rows, .. }: &Preview, is_filter: bool) -> String {
    let row_count_text = |is_counted: fn(&[Cell]) -> bool| {
        let count = first_rows.iter().filter(|cells| is_counted(cells)).count();
        format!("{} of the first {}", units::count(count as u64), units::counted(first_rows.len() as u64, "row"))
    };
    let result_type = fields.last().map_or("", |field| field.kind.name());
    let is_result_missing = |cells: &[Cell]| cells.last() == Some(&Cell::Missing);
    match is_filter {
        true => format!("It keeps {}", row_count_text(passes_filter)),
        false => format!("A {result_type}, missing in {}", row_count_text(is_result_missing)),
    }
}
