//! A plot's two labelled axes, and what is drawn between them.

use ratatui::buffer::Buffer;
use ratatui::layout::Rect;
use ratatui::style::{Color, Style};

use super::Axis;
use super::trace::strokes;
use crate::workbench::widgets::{text, theme};

/// The bit of each dot in a braille cell, by column and then from the top.
const DOT_BITS: [[u32; 4]; 2] = [[0x01, 0x02, 0x04, 0x40], [0x08, 0x10, 0x20, 0x80]];
const BLANK_BRAILLE: u32 = 0x2800;
/// From this height on, the x axis gets a row for its line.
const MIN_HEIGHT_FOR_AXIS_LINE: u16 = 12;

#[derive(Clone, Copy)]
pub struct Plot {
    /// The area inside the axes.
    pub area: Rect,
    x: Axis,
    y: Axis,
}

impl Plot {
    /// Draws the axes, or returns `None` if they would leave no room. `name` labels the x axis.
    pub fn draw(buffer: &mut Buffer, area: Rect, x: Axis, y: Axis, name: &str) -> Option<Self> {
        let has_axis_line = area.height >= MIN_HEIGHT_FOR_AXIS_LINE;
        let height = area.height.checked_sub(1 + u16::from(has_axis_line)).filter(|height| *height >= 2)?;
        let ticks = y.ticks(usize::from(height / 3).min(8));
        let margin = ticks.iter().map(|tick| tick.1.len()).max()? as u16;
        let width = area.width.checked_sub(margin + 1).filter(|width| *width >= 4)?;
        let plot = Self { area: Rect { x: area.right() - width, width, height, ..area }, x, y };
        for row in plot.area.top()..plot.area.bottom() {
            let tick = ticks.iter().find(|tick| plot.row(tick.0) == Some(row));
            let label = tick.map_or_else(|| "│".to_owned(), |tick| format!("{}┤", tick.1));
            buffer.set_string(area.x, row, text::right(&label, usize::from(margin) + 1), theme::MUTED);
        }
        plot.draw_x_axis(buffer, area, name, has_axis_line);
        Some(plot)
    }

    fn draw_x_axis(&self, buffer: &mut Buffer, outer: Rect, name: &str, has_axis_line: bool) {
        let (area, label_row) = (self.area, outer.bottom() - 1);
        let name = text::cut(name, usize::from(area.width) / 2);
        let name_start = area.right() - text::width(&name) as u16;
        if has_axis_line {
            buffer.set_string(area.x - 1, area.bottom(), format!("└{}", "─".repeat(area.width.into())), theme::MUTED);
        }
        let end = if has_axis_line || name.is_empty() { area.right() } else { name_start - 1 };
        let mut first_free_column = outer.x;
        for (value, label) in self.x.ticks(usize::from(area.width / 11)) {
            let (Some(column), length) = (self.column(value), label.len() as u16) else { continue };
            let start = column.saturating_sub(length / 2).min(area.right().saturating_sub(length));
            if start >= first_free_column && start + length <= end {
                buffer.set_string(start, label_row, label, theme::MUTED);
                first_free_column = start + length + 1;
                if has_axis_line {
                    buffer.set_string(column, area.bottom(), "┬", theme::MUTED);
                }
            }
        }
        match has_axis_line && !name.is_empty() {
            true => buffer.set_string(name_start - 1, area.bottom(), format!(" {name}"), theme::MUTED),
            false => buffer.set_string(name_start, label_row, name, theme::MUTED),
        }
    }

    /// The terminal column of the value `x`.
    pub fn column(&self, x: f64) -> Option<u16> {
        Some(self.area.x + (self.x.position_index(x, self.width_in_dots())? / 2) as u16)
    }

    /// The terminal row of the value `y`.
    pub fn row(&self, y: f64) -> Option<u16> {
        Some(self.area.bottom() - 1 - (self.y.position_index(y, self.height_in_dots())? / 4) as u16)
    }

    /// Draws a line through `points`, which ascend in x. A point that cannot be placed, such as NaN, leaves a gap.
    pub fn line(&self, buffer: &mut Buffer, points: impl Iterator<Item = (f64, f64)>, colour: Color, is_dashed: bool) {
        let strokes = strokes(points.map(|point| self.dot_position(point)), self.width_in_dots());
        for (column, stroke) in strokes.into_iter().enumerate() {
            let Some((low, high)) = stroke.filter(|_| !is_dashed || column % 4 < 2) else { continue };
            (low..=high.min(self.height_in_dots() - 1))
                .for_each(|dot_row| self.paint(buffer, (column, dot_row), colour));
        }
    }

    pub fn dots(&self, buffer: &mut Buffer, points: impl Iterator<Item = (f64, f64)>, colour: Color) {
        points.filter_map(|point| self.dot_position(point)).for_each(|dot| self.paint(buffer, dot, colour));
    }

    /// Draws a horizontal line of `mark` at `y`.
    pub fn horizontal_line(&self, buffer: &mut Buffer, y: f64, mark: &str, colour: Color) {
        if let Some(row) = self.row(y) {
            buffer.set_string(self.area.x, row, mark.repeat(self.area.width.into()), colour);
        }
    }

    /// Draws a vertical cursor at `x`. Anything drawn afterwards covers it.
    pub fn vertical_line(&self, buffer: &mut Buffer, x: f64) {
        let Some(column) = self.column(x) else { return };
        (self.area.top()..self.area.bottom()).for_each(|row| buffer.set_string(column, row, "│", Color::Reset));
    }

    pub fn mark(&self, buffer: &mut Buffer, (x, y): (f64, f64), symbol: &str, style: impl Into<Style>) {
        if let Some((column, row)) = self.column(x).zip(self.row(y)) {
            buffer.set_stringn(column, row, symbol, usize::from(self.area.right() - column), style);
        }
    }

    fn width_in_dots(&self) -> usize {
        usize::from(self.area.width) * 2
    }

    fn height_in_dots(&self) -> usize {
        usize::from(self.area.height) * 4
    }

    /// The point's column and row in braille dots, from the bottom left. A terminal cell is 2 dots wide and 4 high.
    fn dot_position(&self, (x, y): (f64, f64)) -> Option<(usize, usize)> {
        self.x.position_index(x, self.width_in_dots()).zip(self.y.position_index(y, self.height_in_dots()))
    }

    fn paint(&self, buffer: &mut Buffer, (column, dot_row): (usize, usize), colour: Color) {
        let position = (self.area.x + (column / 2) as u16, self.area.bottom() - 1 - (dot_row / 4) as u16);
        let Some(cell) = buffer.cell_mut(position) else { return };
        let existing_dots =
            cell.symbol().chars().next().map(u32::from).filter(|existing_dots| existing_dots & !0xff == BLANK_BRAILLE);
        let dots = char::from_u32(existing_dots.unwrap_or(BLANK_BRAILLE) | DOT_BITS[column % 2][3 - dot_row % 4]);
        cell.set_char(dots.unwrap_or(' ')).set_fg(colour);
    }
}
