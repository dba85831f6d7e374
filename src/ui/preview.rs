//! A table's first rows, scrolled sideways to the column under the cursor.

use ratatui::buffer::Buffer;
use ratatui::layout::Rect;
use ratatui::text::Span;

use super::columns::role_style;
use super::text::{self, Rows};
use super::theme;
use crate::app::Role;
use crate::config::Config;
use crate::data::{Cell, ColumnType, Preview};
use crate::units;

const WIDEST: usize = 24;
const GAP: usize = 2;

/// A long number is rounded, since cutting it could drop its exponent.
pub fn brief(cell: &Cell) -> String {
    match (cell, cell.to_string()) {
        (Cell::Missing, _) => "–".to_owned(),
        (Cell::Number(number), whole) if whole.len() > 9 => units::score(*number),
        (_, whole) => whole,
    }
}

pub fn draw(buffer: &mut Buffer, area: Rect, preview: &Preview, cursor: usize, config: &Config) {
    if area.height < 4 || preview.fields.is_empty() {
        return;
    }
    let head = &preview.head[..preview.head.len().min(usize::from(area.height) - 3)];
    let cells = |column: usize| head.iter().map(move |row| row.get(column).map(brief).unwrap_or_default());
    let width = |column: usize| {
        let name = text::width(&preview.fields[column].name);
        cells(column).map(|cell| text::width(&cell)).fold(name, usize::max).min(WIDEST)
    };
    let all_room = usize::from(area.width) - 4 + GAP;
    let fitting = |columns: &mut dyn Iterator<Item = usize>| {
        let mut room = all_room;
        columns.take_while(|&column| room.checked_sub(width(column) + GAP).map(|left| room = left).is_some()).count()
    };
    let first = cursor + 1 - fitting(&mut (0..=cursor).rev());
    let shown = first..first + fitting(&mut (first..preview.fields.len()));
    let detail = match shown.len() < preview.fields.len() {
        true => format!("columns {} to {}", shown.start + 1, shown.end),
        false => String::new(),
    };
    let mut inside = theme::panel(buffer, area, "First rows", &detail);
    for column in shown {
        let (field, width) = (&preview.fields[column], width(column));
        let align = if field.kind == ColumnType::Number { text::right } else { text::left };
        let style = role_style(Role::of(&field.name, config));
        let mut rows = Rows::new(buffer, Rect { width: width as u16, ..inside });
        rows.item(Span::styled(align(&field.name, width), style.bold()), column == cursor);
        cells(column).for_each(|cell| rows.line(Span::styled(align(&cell, width), style.not_bold())));
        inside.x += (width + GAP) as u16;
    }
}
