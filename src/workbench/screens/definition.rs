//! What the shell needs from a screen. No field has a default, so a screen that omits one does not compile.

use ratatui::buffer::Buffer;
use ratatui::layout::Rect;

use super::Focus;
use super::curves::CurveAccess;
use crate::runs::Record;
use crate::workbench::shell::app::keys::Binding;
use crate::workbench::shell::app::{DisplayOptions, Effect, State};
use crate::workbench::shell::ui::DrawnLayout;
use crate::workbench::widgets::line::LineInput;

/// The contents of one tab. Its functions take the whole [`State`], since screens share the config and the runs.
pub struct Screen {
    /// The tab's title.
    pub name: &'static str,
    /// The tables of keys, in the order of the footer. A key goes to the first binding whose condition holds.
    pub keys: &'static [&'static [Binding]],
    /// The pane that is shown now.
    pub pane: fn(&State) -> &'static Pane,
    /// The text field that is open, if any. It takes the keys in place of the pane.
    pub text_field: fn(&State) -> Option<&'static TextField>,
    /// The run that keys such as stop and replay act on.
    pub current_run: fn(&State) -> Option<&Record>,
    /// The plot that the keys in [`super::curves`] act on, if the screen has one.
    pub curves: Option<CurveAccess>,
}

/// A layout that fills a screen. A screen shows one of its panes at a time.
pub struct Pane {
    pub focus: Focus,
    /// An explanation of what the pane shows, for the help page.
    pub help: &'static str,
    /// Requests the data that the pane lacks. It is called after every event, with the pane that was shown before the
    /// event, which is `None` at the start.
    pub load: fn(&mut State, Option<Focus>) -> Option<Effect>,
    /// The cursor of the list that has focus.
    pub cursor: fn(&mut State) -> Option<ListCursor<'_>>,
    /// Whether the keys that move the cursor are offered.
    pub can_move: fn(&State) -> bool,
    pub draw: fn(&mut Buffer, Rect, &State, DisplayOptions, &mut DrawnLayout),
}

/// A position in a list, and the list's length.
pub type ListCursor<'a> = (&'a mut usize, usize);

pub struct TextField {
    pub focus: Focus,
    /// Applies an edit to the field's line, and updates whatever depends on the text.
    pub edit: fn(&mut State, LineEdit) -> Option<Effect>,
}

/// A typed key or a paste.
pub type LineEdit<'a> = &'a dyn Fn(&mut LineInput);
