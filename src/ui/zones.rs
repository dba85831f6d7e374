//! Where a click lands: each panel marks what it draws, and the last mark at a place is on top.

use std::ops::Range;

use crossterm::event::{KeyCode, MouseButton, MouseEvent, MouseEventKind};
use ratatui::layout::{Position, Rect};

use crate::app::Click;

#[derive(Debug, Default)]
pub struct Zones(Vec<(Rect, Click)>);

impl Zones {
    pub(super) fn add(&mut self, area: Rect, click: Click) {
        self.0.push((area, click));
    }

    /// The rows `shown` of a list, drawn from the top of `area`.
    pub(super) fn rows(&mut self, area: Rect, shown: Range<usize>) {
        self.0.extend(area.rows().zip(shown.map(Click::Row)));
    }

    /// A dialog covers whatever was marked before it.
    pub(super) fn clear(&mut self) {
        self.0.clear();
    }

    pub fn click(&self, mouse: MouseEvent) -> Option<Click> {
        let at = Position::new(mouse.column, mouse.row);
        let under = self.0.iter().rfind(|zone| zone.0.contains(at)).map(|zone| zone.1);
        match mouse.kind {
            MouseEventKind::Down(MouseButton::Left) => under,
            MouseEventKind::ScrollUp => Some(Click::Key(KeyCode::Up)),
            MouseEventKind::ScrollDown => Some(Click::Key(KeyCode::Down)),
            MouseEventKind::ScrollLeft => Some(Click::Key(KeyCode::Left)),
            MouseEventKind::ScrollRight => Some(Click::Key(KeyCode::Right)),
            _ => None,
        }
    }
}
