//! Defines what a screen provides to the shell, which dispatches the workbench's events. No field has a default, so a
//! screen that omits one does not compile.

use ratatui::buffer::Buffer;
use ratatui::layout::Rect;

use super::Focus;
use super::curves::CurvePlotAccessors;
use crate::runs::Record;
use crate::workbench::shell::app::keys::Binding;
use crate::workbench::shell::app::{DisplayOptions, Effect, State};
use crate::workbench::shell::ui::DrawnLayout;
use crate::workbench::widgets::line_input::LineInput;

/// The contents of one tab. Its functions take the workbench's whole [`State`], since screens share the config
/// and the runs.
pub struct Screen {
    /// The tab's title.
    pub name: &'static str,
    /// The tables of key bindings, in the order that the footer lists them. A key goes to the first binding whose
    /// condition holds.
    pub keys: &'static [&'static [Binding]],
    /// The pane that is shown now.
    pub pane: fn(&State) -> &'static Pane,
    /// The text field that is open, if any. It receives key presses in place of the pane.
    pub text_field: fn(&State) -> Option<&'static TextField>,
    /// The training run that actions such as stop and replay apply to.
    pub current_run: fn(&State) -> Option<&Record>,
    /// The plot that the keys in [`super::curves`] act on, if the screen has one.
    pub curve_plot: Option<CurvePlotAccessors>,
}

/// One view of a screen, such as the file picker. A screen shows one of its panes at a time, at full size.
pub struct Pane {
    /// Identifies the pane. Key bindings use it to say where they apply.
    pub focus: Focus,
    /// An explanation of what the pane shows, for the help page.
    pub help: &'static str,
    /// Returns an [`Effect`] (a request for I/O) for any data that the pane has not loaded yet. It is called after
    /// every event. The second argument is the pane that was shown before the event, or `None` at startup.
    pub load: fn(&mut State, Option<Focus>) -> Option<Effect>,
    /// The cursor of the pane's list. If the pane has several lists, it is the one that has keyboard focus.
    pub cursor: fn(&mut State) -> Option<ListCursor<'_>>,
    /// Whether the keys that move the cursor are offered.
    pub can_move_cursor: fn(&State) -> bool,
    /// Draws the pane, and records its clickable areas and how far it can scroll in the [`DrawnLayout`].
    pub draw: fn(&mut Buffer, Rect, &State, DisplayOptions, &mut DrawnLayout),
}

/// A position in a list, and the list's length.
pub type ListCursor<'a> = (&'a mut usize, usize);

pub struct TextField {
    /// Identifies the text field. Key bindings use it to say where they apply.
    pub focus: Focus,
    /// Applies an edit to the field's line, and updates whatever depends on the text.
    pub edit: fn(&mut State, LineEditFn) -> Option<Effect>,
}

/// A function that applies a typed key or a paste to a line of text.
pub type LineEditFn<'a> = &'a dyn Fn(&mut LineInput);
