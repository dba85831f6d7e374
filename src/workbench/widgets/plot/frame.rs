//! A plot's two labelled axes, and what is drawn between them.

use ratatui::buffer::Buffer;
use ratatui::layout::Rect;
use ratatui::style::{Color, Style};

use super::Axis;
use super::trace::strokes;
use crate::workbench::widgets::{text, theme};

/// The bit of each dot in a braille cell, by column and then from the top.
const DOTS: [[u32; 4]; 2] = [[0x01, 0x02, 0x04, 0x40], [0x08, 0x10, 0x20, 0x80]];
const BRAILLE: u32 = 0x2800;
/// From this height on, the x axis gets a row for its line.
const RULED_HEIGHT: u16 = 12;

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
        let is_ruled = area.height >= RULED_HEIGHT;
        let height = area.height.checked_sub(1 + u16::from(is_ruled)).filter(|height| *height >= 2)?;
        let ticks = y.ticks(usize::from(height / 3).min(8));
        let margin = ticks.iter().map(|tick| tick.1.len()).max()? as u16;
        let width = area.width.checked_sub(margin + 1).filter(|width| *width >= 4)?;
        let plot = Self { area: Rect { x: area.right() - width, width, height, ..area }, x, y };
        for row in plot.area.top()..plot.area.bottom() {
            let tick = ticks.iter().find(|tick| plot.row(tick.0) == Some(row));
            let label = tick.map_or_else(|| "│".to_owned(), |tick| format!("{}┤", tick.1));
            buffer.set_string(area.x, row, text::right(&label, usize::from(margin) + 1), theme::MUTED);
        }
        plot.draw_lower_axis(buffer, area, name, is_ruled);
        Some(plot)
    }

    fn draw_lower_axis(&self, buffer: &mut Buffer, outer: Rect, name: &str, is_ruled: bool) {
        let (area, labels) = (self.area, outer.bottom() - 1);
        let name = text::cut(name, usize::from(area.width) / 2);
        let name_start = area.right() - text::width(&name) as u16;
        if is_ruled {
            buffer.set_string(area.x - 1, area.bottom(), format!("└{}", "─".repeat(area.width.into())), theme::MUTED);
        }
        let end = if is_ruled || name.is_empty() { area.right() } else { name_start - 1 };
        let mut free = outer.x;
        for (value, label) in self.x.ticks(usize::from(area.width / 11)) {
            let (Some(column), length) = (self.column(value), label.len() as u16) else { continue };
            let start = column.saturating_sub(length / 2).min(area.right().saturating_sub(length));
            if start >= free && start + length <= end {
                buffer.set_string(start, labels, label, theme::MUTED);
                free = start + length + 1;
                if is_ruled {
                    buffer.set_string(column, area.bottom(), "┬", theme::MUTED);
                }
            }
        }
        match is_ruled && !name.is_empty() {
            true => buffer.set_string(name_start - 1, area.bottom(), format!(" {name}"), theme::MUTED),
            false => buffer.set_string(name_start, labels, name, theme::MUTED),
        }
    }

    pub fn column(&self, x: f64) -> Option<u16> {
        Some(self.area.x + (self.x.position_index(x, self.dots_across())? / 2) as u16)
    }

    pub fn row(&self, y: f64) -> Option<u16> {
        Some(self.area.bottom() - 1 - (self.y.position_index(y, self.dots_up())? / 4) as u16)
    }

    /// Draws a line through `points`, which ascend in x. A point that cannot be placed, such as NaN, leaves a gap.
    pub fn line(&self, buffer: &mut Buffer, points: impl Iterator<Item = (f64, f64)>, colour: Color, dashed: bool) {
        let strokes = strokes(points.map(|point| self.position_index(point)), self.dots_across());
        for (column, stroke) in strokes.into_iter().enumerate() {
            let Some((low, high)) = stroke.filter(|_| !dashed || column % 4 < 2) else { continue };
            (low..=high.min(self.dots_up() - 1)).for_each(|level| self.paint(buffer, (column, level), colour));
        }
    }

    pub fn dots(&self, buffer: &mut Buffer, points: impl Iterator<Item = (f64, f64)>, colour: Color) {
        points.filter_map(|point| self.position_index(point)).for_each(|dot| self.paint(buffer, dot, colour));
    }

    /// Draws a horizontal line of `mark` at `y`.
    pub fn level(&self, buffer: &mut Buffer, y: f64, mark: &str, colour: Color) {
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

    fn dots_across(&self) -> usize {
        usize::from(self.area.width) * 2
    }

    fn dots_up(&self) -> usize {
        usize::from(self.area.height) * 4
    }

    fn position_index(&self, (x, y): (f64, f64)) -> Option<(usize, usize)> {
        self.x.position_index(x, self.dots_across()).zip(self.y.position_index(y, self.dots_up()))
    }

    fn paint(&self, buffer: &mut Buffer, (column, level): (usize, usize), colour: Color) {
        let place = (self.area.x + (column / 2) as u16, self.area.bottom() - 1 - (level / 4) as u16);
        let Some(cell) = buffer.cell_mut(place) else { return };
        let existing_dots =
            cell.symbol().chars().next().map(u32::from).filter(|existing_dots| existing_dots & !0xff == BRAILLE);
        let dots = char::from_u32(existing_dots.unwrap_or(BRAILLE) | DOTS[column % 2][3 - level % 4]);
        cell.set_char(dots.unwrap_or(' ')).set_fg(colour);
    }
}
