//! Draws a table's rows, scrolled to the row and the column under the cursor.

use std::ops::Range;

use ratatui::buffer::Buffer;
use ratatui::layout::{Constraint, Layout, Margin, Rect};
use ratatui::style::Style;
use ratatui::text::Span;

use super::role_style;
use crate::config::Config;
use crate::data::{Cell, ColumnType, Field};
use crate::support::units;
use crate::workbench::screens::data::table::TableState;
use crate::workbench::shell::app::Click;
use crate::workbench::widgets::text::{self, RowWriter};
use crate::workbench::widgets::theme::{self, muted, strong};
use crate::workbench::widgets::zones::ClickZones;

const MAX_COLUMN_WIDTH: usize = 24;
const COLUMN_GAP: usize = 2;
/// The row index that stands for the line of headings.
const HEADING_ROW: usize = usize::MAX;

/// A cell's text, shortened for the grid. A long number is rounded, since truncating it could drop its exponent.
pub fn short_cell_text(cell: &Cell) -> String {
    match (cell, cell.to_string()) {
        (Cell::Missing, _) => "–".to_owned(),
        (Cell::Number(number), full_text) if full_text.len() > 9 => units::significant_digits(*number),
        (_, full_text) => crate::support::text::shorten(&full_text, 2 * MAX_COLUMN_WIDTH),
    }
}

pub struct Grid<'a> {
    pub fields: &'a [Field],
    /// The indices of the rows to draw.
    pub rows: Range<usize>,
    /// Returns the cell at a row and a column, or `None` if it has not been read yet.
    pub cell: &'a dyn Fn(usize, usize) -> Option<&'a Cell>,
    /// Returns the style at a row and a column. For a column's heading, the row is `HEADING_ROW`.
    pub style: &'a dyn Fn(usize, usize) -> Style,
    /// The column under the cursor, which is always kept visible.
    pub column_cursor: usize,
}

impl Grid<'_> {
    /// Draws the grid, and returns the index and the area of each visible column.
    pub fn draw(&self, buffer: &mut Buffer, mut area: Rect) -> Vec<(usize, Rect)> {
        let cell_texts = |column| {
            self.rows.clone().map(move |row| (row, (self.cell)(row, column).map_or("…".to_owned(), short_cell_text)))
        };
        let column_width = |column: usize| {
            let name_width = text::width(&self.fields[column].name);
            cell_texts(column)
                .map(|(_, cell_text)| text::width(&cell_text))
                .fold(name_width, usize::max)
                .min(MAX_COLUMN_WIDTH)
                .min(area.width.into())
        };
        // Each column is counted with a gap after it, but the last one needs none.
        let available_width = usize::from(area.width) + COLUMN_GAP;
        let count_that_fit = |columns: &mut dyn Iterator<Item = usize>| {
            let mut used_width = 0;
            columns
                .take_while(|&column| {
                    used_width += column_width(column) + COLUMN_GAP;
                    used_width <= available_width
                })
                .count()
        };
        if self.column_cursor >= self.fields.len() {
            return Vec::new();
        }
        // Also show the column after the cursor if it fits, so that the user can see what comes next.
        let next_column = (self.column_cursor + 1).min(self.fields.len() - 1);
        // Start as far to the left as is possible with `next_column` in view, but never to the right of the cursor.
        let first_column = (next_column + 1 - count_that_fit(&mut (0..=next_column).rev())).min(self.column_cursor);
        let visible_columns = first_column..first_column + count_that_fit(&mut (first_column..self.fields.len()));
        let columns_and_widths: Vec<_> = visible_columns.map(|column| (column, column_width(column))).collect();
        let draw_column = |(column, width): (usize, usize)| {
            let (field, column_area) = (&self.fields[column], Rect { width: width as u16, ..area });
            let align = if field.kind == ColumnType::Number { text::align_right } else { text::align_left };
            let mut rows = RowWriter::new(buffer, column_area);
            let heading_style = (self.style)(HEADING_ROW, column).bold();
            let name = text::truncate_distinctly(
                &field.name,
                self.fields.iter().map(|other_field| other_field.name.as_str()),
                width,
            );
            rows.list_item(Span::styled(align(&name, width), heading_style), column == self.column_cursor);
            cell_texts(column).for_each(|(row, cell_text)| {
                rows.line(Span::styled(align(&cell_text, width), (self.style)(row, column).not_bold()))
            });
            area.x += (width + COLUMN_GAP) as u16;
            (column, column_area)
        };
        columns_and_widths.into_iter().map(draw_column).collect()
    }
}

/// Draws these rows of the table, and returns the index and the area of each visible column.
fn draw_rows(
    buffer: &mut Buffer,
    area: Rect,
    table: &TableState,
    rows: Range<usize>,
    config: &Config,
) -> Vec<(usize, Rect)> {
    let fields = table.fields();
    let role_of = table.role_lookup(config);
    let style = |row, column: usize| match (Some(row), column) == (table.row_cursor, table.column_cursor) {
        true => theme::SELECTED,
        false => role_style(role_of(&fields[column])),
    };
    Grid {
        fields,
        rows,
        cell: &|row, column| table.cell(row, column),
        style: &style,
        column_cursor: table.column_cursor,
    }
    .draw(buffer, area)
}

pub fn draw_first_rows(buffer: &mut Buffer, area: Rect, table: &TableState, config: &Config, zones: &mut ClickZones) {
    let inside = theme::draw_panel(buffer, area, "First rows", "v for all");
    let preview_row_count = table.preview.as_ref().map_or(0, |preview| preview.first_rows.len());
    let rows = 0..preview_row_count.min(inside.height.saturating_sub(1).into());
    for (column, column_area) in draw_rows(buffer, inside, table, rows, config) {
        // The list above this panel has one row for each of the table's columns. Clicking a column here selects that
        // row of the list.
        zones.add(column_area, Click::Row(column));
    }
}

/// Draws the full-screen view of the rows, with the full value of the cell under the cursor above it.
pub fn draw_all_rows(buffer: &mut Buffer, area: Rect, table: &TableState, config: &Config, zones: &mut ClickZones) {
    let (cursor_row, field) = (table.row_cursor.unwrap_or(0), table.field_at_cursor());
    let [top, body] = area.layout(&Layout::vertical([Constraint::Length(1), Constraint::Fill(1)]));
    let value = match table.cell(cursor_row, table.column_cursor) {
        Some(Cell::Missing) => muted("missing"),
        cell => crate::support::text::shorten(&cell.map(Cell::to_string).unwrap_or_default(), 1000).into(),
    };
    RowWriter::new(buffer, top.inner(Margin::new(1, 0))).line(match &table.name_search {
        Some(search_input) => text::search_field(search_input, top.width - 2),
        None => vec![strong(format!("{}  ", field.map_or("", |field| &field.name))), value],
    });
    let count_text = |count: usize| units::count(count as u64);
    // The profile, and with it the final row count, arrives once the whole file has been read.
    let so_far = if table.profile.is_some() { "" } else { " so far" };
    let (row_count, column_count) = (table.row_count(), table.fields().len());
    let position_text = format!(
        "{} of {}{so_far} · column {} of {}",
        count_text((cursor_row + 1).min(row_count)),
        count_text(row_count),
        count_text(table.column_cursor + 1),
        count_text(column_count)
    );
    let inside = theme::draw_panel(buffer, body, "Rows", &position_text);
    let visible_range = text::visible_range(cursor_row, row_count, inside.height - 1);
    let row_number_width = count_text(visible_range.end).len();
    let [row_number_area, grid_area] =
        inside.layout(&Layout::horizontal([Constraint::Length(row_number_width as u16 + 2), Constraint::Fill(1)]));
    let mut row_numbers = RowWriter::new(buffer, row_number_area);
    // Skip the headings' line.
    row_numbers.take_rows(1);
    for row_index in visible_range.clone() {
        row_numbers.line(Span::styled(
            text::align_right(&count_text(row_index + 1), row_number_width),
            if row_index == cursor_row { theme::ACCENT } else { theme::MUTED },
        ));
    }
    for (column, column_area) in draw_rows(buffer, grid_area, table, visible_range.clone(), config) {
        column_area
            .rows()
            .skip(1)
            .zip(visible_range.clone())
            .for_each(|(cell_area, row)| zones.add(cell_area, Click::Cell(row, column)));
    }
}
