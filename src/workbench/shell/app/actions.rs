//! The actions that keys trigger.

use super::{ActionResult, Dialog, Effect, State, TextPage};
use crate::workbench::screens::Tab;
use crate::workbench::widgets::cursor::{Move, wrapping_step};
use crate::workbench::widgets::viewport::ViewportAction;

/// What a key does. The first two variants hold a function to call, and are used for actions that belong to one screen
/// or dialog. The other variants mean the same on every screen. An [`Effect`] is a request for I/O.
#[derive(Debug, Clone, Copy)]
pub enum Action {
    /// Changes the state, and may fail or request an [`Effect`].
    TryUpdateState(fn(&mut State) -> ActionResult),
    /// Changes the state, and neither fails nor requests an [`Effect`].
    UpdateState(fn(&mut State)),
    ShowTab(Tab),
    NextTab,
    PreviousTab,
    Move(Move),
    /// Changes a plot's view or moves its cursor.
    Viewport(ViewportAction),
    /// Opens a scrollable page of text as a dialog.
    OpenPage(TextPage),
    CloseDialog,
    Quit,
}

impl State {
    pub(super) fn perform_action(&mut self, action: Action) -> ActionResult {
        match action {
            Action::TryUpdateState(handler) => return handler(self),
            Action::UpdateState(handler) => handler(self),
            Action::ShowTab(tab) => self.tab = tab,
            Action::NextTab | Action::PreviousTab => {
                let is_forwards = matches!(action, Action::NextTab);
                self.tab = Tab::ALL[wrapping_step(self.tab as usize, Tab::ALL.len(), is_forwards)];
            }
            Action::Move(movement) => _ = self.move_cursor(movement),
            Action::Viewport(action) => self.apply_viewport_action(action),
            Action::OpenPage(page) => self.dialog = Some(Dialog::TextPage(page, /* scroll offset */ 0)),
            Action::CloseDialog => self.dialog = None,
            Action::Quit => return Ok(Some(Effect::Quit)),
        }
        Ok(None)
    }

    /// Moves the focused list's cursor, and returns its previous position. Returns `None` if there is no cursor.
    pub fn move_cursor(&mut self, movement: Move) -> Option<usize> {
        let (cursor, list_length) = match &mut self.dialog {
            // A page's length is not known until it is drawn. The offset is clamped then.
            Some(Dialog::TextPage(_, scroll_offset)) => (scroll_offset, usize::from(u16::MAX)),
            Some(Dialog::Menu(menu)) => {
                let choice_count = menu.matching_choices().len();
                (&mut menu.cursor, choice_count)
            }
            Some(Dialog::Prompt(_) | Dialog::Confirm { .. }) | None => (self.pane().cursor)(self)?,
        };
        let previous_position = *cursor;
        movement.apply(cursor, list_length);
        Some(previous_position)
    }
}
