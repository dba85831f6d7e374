//! Draws a plot's two labelled axes, and the lines, dots and marks inside them. Lines and dots are drawn with braille
//! characters, each of which is a grid of dots.

use ratatui::buffer::Buffer;
use ratatui::layout::Rect;
use ratatui::style::{Color, Style};

use super::Axis;
use super::strokes::strokes;
use crate::workbench::widgets::{text, theme};

const DOTS_PER_CELL_X: usize = 2;
const DOTS_PER_CELL_Y: usize = 4;
/// The bit of each dot in a braille cell, indexed by the dot's column and then by its row from the top.
const DOT_BITS: [[u32; 4]; 2] = [[0x01, 0x02, 0x04, 0x40], [0x08, 0x10, 0x20, 0x80]];
/// A braille character's code point is `BLANK_BRAILLE` plus the bits of its dots.
const BLANK_BRAILLE: u32 = 0x2800;
const ALL_DOT_BITS: u32 = 0xff;
/// The number of terminal rows for each tick of the y axis, and of terminal columns for each tick of the x axis.
const ROWS_PER_TICK: u16 = 3;
const COLUMNS_PER_TICK: u16 = 11;
const MAX_Y_TICKS: usize = 8;
/// In a plot at least this high, the x axis has a row for its line as well as a row for its labels.
const MIN_HEIGHT_FOR_AXIS_LINE: u16 = 12;

#[derive(Clone, Copy)]
pub struct Plot {
    /// The area inside the axes.
    pub area: Rect,
    x_axis: Axis,
    y_axis: Axis,
}

impl Plot {
    /// Draws the axes, or returns `None` if they would leave no room.
    pub fn draw_axes(buffer: &mut Buffer, area: Rect, x_axis: Axis, y_axis: Axis, x_title: &str) -> Option<Self> {
        let has_axis_line = area.height >= MIN_HEIGHT_FOR_AXIS_LINE;
        let height = area.height.checked_sub(1 + u16::from(has_axis_line)).filter(|height| *height >= 2)?;
        let ticks = y_axis.ticks(usize::from(height / ROWS_PER_TICK).min(MAX_Y_TICKS));
        let tick_label_width = ticks.iter().map(|(_, label)| label.len()).max()? as u16;
        let width = area.width.checked_sub(tick_label_width + 1).filter(|width| *width >= 4)?;
        let plot = Self { area: Rect { x: area.right() - width, width, height, ..area }, x_axis, y_axis };
        for row in plot.area.top()..plot.area.bottom() {
            let tick = ticks.iter().find(|(value, _)| plot.row_of(*value) == Some(row));
            let label = tick.map_or_else(|| "│".to_owned(), |(_, label)| format!("{label}┤"));
            buffer.set_string(area.x, row, text::align_right(&label, usize::from(tick_label_width) + 1), theme::MUTED);
        }
        plot.draw_x_axis(buffer, area, x_title, has_axis_line);
        Some(plot)
    }

    fn draw_x_axis(&self, buffer: &mut Buffer, area_with_axes: Rect, x_title: &str, has_axis_line: bool) {
        let (area, label_row) = (self.area, area_with_axes.bottom() - 1);
        let x_title = text::truncate(x_title, usize::from(area.width) / 2);
        let title_start = area.right() - text::width(&x_title) as u16;
        if has_axis_line {
            buffer.set_string(area.x - 1, area.bottom(), format!("└{}", "─".repeat(area.width.into())), theme::MUTED);
        }
        // The title goes on the axis line if there is one, and otherwise shares the row of the tick labels.
        let labels_end = if has_axis_line || x_title.is_empty() { area.right() } else { title_start - 1 };
        let mut first_free_column = area_with_axes.x;
        for (value, label) in self.x_axis.ticks(usize::from(area.width / COLUMNS_PER_TICK)) {
            let (Some(column), length) = (self.column_of(value), label.len() as u16) else { continue };
            let start = column.saturating_sub(length / 2).min(area.right().saturating_sub(length));
            if start >= first_free_column && start + length <= labels_end {
                buffer.set_string(start, label_row, label, theme::MUTED);
                first_free_column = start + length + 1;
                if has_axis_line {
                    buffer.set_string(column, area.bottom(), "┬", theme::MUTED);
                }
            }
        }
        match has_axis_line && !x_title.is_empty() {
            true => buffer.set_string(title_start - 1, area.bottom(), format!(" {x_title}"), theme::MUTED),
            false => buffer.set_string(title_start, label_row, x_title, theme::MUTED),
        }
    }

    /// The terminal column of the value `x`.
    pub fn column_of(&self, x: f64) -> Option<u16> {
        Some(self.area.x + (self.x_axis.position_index(x, self.width_in_dots())? / DOTS_PER_CELL_X) as u16)
    }

    /// The terminal row of the value `y`.
    pub fn row_of(&self, y: f64) -> Option<u16> {
        Some(self.area.bottom() - 1 - (self.y_axis.position_index(y, self.height_in_dots())? / DOTS_PER_CELL_Y) as u16)
    }

    /// Draws a line through `points`, which ascend in x. A point that cannot be placed, such as NaN, leaves a gap.
    pub fn draw_line(
        &self,
        buffer: &mut Buffer,
        points: impl Iterator<Item = (f64, f64)>,
        colour: Color,
        is_dashed: bool,
    ) {
        // A stroke is the range of dots to fill in one column of dots.
        let strokes = strokes(points.map(|point| self.dot_position(point)), self.width_in_dots());
        for (dot_column, stroke) in strokes.into_iter().enumerate() {
            // A dashed line draws two columns of dots, and skips two.
            let is_between_dashes = is_dashed && dot_column % 4 >= 2;
            let Some((low, high)) = stroke.filter(|_| !is_between_dashes) else { continue };
            (low..=high.min(self.height_in_dots() - 1))
                .for_each(|dot_row| self.draw_dot(buffer, (dot_column, dot_row), colour));
        }
    }

    pub fn draw_dots(&self, buffer: &mut Buffer, points: impl Iterator<Item = (f64, f64)>, colour: Color) {
        points.filter_map(|point| self.dot_position(point)).for_each(|dot| self.draw_dot(buffer, dot, colour));
    }

    /// Draws a horizontal line of `symbol` at `y`.
    pub fn draw_horizontal_line(&self, buffer: &mut Buffer, y: f64, symbol: &str, colour: Color) {
        if let Some(row) = self.row_of(y) {
            buffer.set_string(self.area.x, row, symbol.repeat(self.area.width.into()), colour);
        }
    }

    /// Draws a vertical line at `x`, such as a cursor. Anything drawn afterwards covers it.
    pub fn draw_vertical_line(&self, buffer: &mut Buffer, x: f64) {
        let Some(column) = self.column_of(x) else { return };
        (self.area.top()..self.area.bottom()).for_each(|row| buffer.set_string(column, row, "│", Color::Reset));
    }

    pub fn draw_symbol(&self, buffer: &mut Buffer, (x, y): (f64, f64), symbol: &str, style: impl Into<Style>) {
        if let Some((column, row)) = self.column_of(x).zip(self.row_of(y)) {
            buffer.set_stringn(column, row, symbol, usize::from(self.area.right() - column), style);
        }
    }

    fn width_in_dots(&self) -> usize {
        usize::from(self.area.width) * DOTS_PER_CELL_X
    }

    fn height_in_dots(&self) -> usize {
        usize::from(self.area.height) * DOTS_PER_CELL_Y
    }

    /// The point's column and row in braille dots, from the bottom left.
    fn dot_position(&self, (x, y): (f64, f64)) -> Option<(usize, usize)> {
        self.x_axis.position_index(x, self.width_in_dots()).zip(self.y_axis.position_index(y, self.height_in_dots()))
    }

    fn draw_dot(&self, buffer: &mut Buffer, (dot_column, dot_row): (usize, usize), colour: Color) {
        let position = (
            self.area.x + (dot_column / DOTS_PER_CELL_X) as u16,
            self.area.bottom() - 1 - (dot_row / DOTS_PER_CELL_Y) as u16,
        );
        let Some(cell) = buffer.cell_mut(position) else { return };
        // If the cell already holds a braille character, add to its dots.
        let existing_braille = cell
            .symbol()
            .chars()
            .next()
            .map(u32::from)
            .filter(|code_point| code_point & !ALL_DOT_BITS == BLANK_BRAILLE);
        let row_from_top = DOTS_PER_CELL_Y - 1 - dot_row % DOTS_PER_CELL_Y;
        let new_braille = char::from_u32(
            existing_braille.unwrap_or(BLANK_BRAILLE) | DOT_BITS[dot_column % DOTS_PER_CELL_X][row_from_top],
        );
        cell.set_char(new_braille.unwrap_or(' ')).set_fg(colour);
    }
}
