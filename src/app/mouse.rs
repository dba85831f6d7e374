//! What a click does. Drawing says what lies under the pointer.

use crossterm::event::KeyCode;

use super::cursor::Move;
use super::{Effect, Place, State};
use crate::error::Result;

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Click {
    /// A tab, a hint in the footer, or a turn of the wheel.
    Key(KeyCode),
    /// A row of the list that has the cursor.
    Row(usize),
    View(super::View),
}

impl State {
    pub(super) fn click(&mut self, click: Click) -> Result<Option<Effect>> {
        self.notice = None;
        match click {
            Click::Key(code) => self.press(code.into()),
            Click::View(view) => {
                self.insight.view = view;
                Ok(None)
            }
            Click::Row(row) => {
                let place = self.place();
                if place.is_typed_in() && place != Place::Filter {
                    return Ok(None);
                }
                let was_current = self.move_cursor(Move::To(row)) == Some(row);
                // Among the columns Enter trains, which is too much for a stray click.
                let opens = place == Place::Menu || was_current && place != Place::Columns;
                if opens { self.press(KeyCode::Enter.into()) } else { Ok(None) }
            }
        }
    }
}
