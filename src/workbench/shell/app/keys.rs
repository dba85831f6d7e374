//! Key bindings, and the keys that every screen has. Key handling, the footer and the help page all read the same
//! tables, so they agree.

use crossterm::event::KeyCode::{self, BackTab, Char, Down, End, Enter, Esc, Home, PageDown, PageUp, Up};

use super::{Action, Dialog, State, TextPage};
use crate::workbench::screens::{Focus, Tab};
use crate::workbench::widgets::cursor::Move;

pub struct Binding {
    pub scope: Scope,
    pub keys: &'static [(KeyCode, Action)],
    /// Whether the keys have anything to act on. If not, a later binding of the same keys may handle them.
    pub is_available: fn(&State) -> bool,
    /// How the keys are written on screen, such as `↑↓`. It is empty for an action that has no key (`KeyCode::Null`)
    /// and is offered only by the command palette.
    pub key_text: &'static str,
    /// The action's name in the footer and the palette. If a key is bound on several screens, the names of all its
    /// actions must start with the same word. The name is empty only for an alias of Enter, Esc or an arrow key.
    pub action_name: &'static str,
    pub footer_visibility: FooterVisibility,
    pub help: &'static str,
    /// What the user is told when `is_available` is false.
    pub unavailable_message: &'static str,
}

/// Whether the footer shows a binding.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum FooterVisibility {
    Shown,
    Hidden,
}

/// Where a binding applies.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Scope {
    /// Only where one of these panes, text fields or dialogs has the keyboard focus.
    Only(&'static [Focus]),
    /// Wherever the focus is a list.
    AnyList,
    /// Wherever the focus is a pane (one of a screen's views), and not a text field or a dialog.
    AnyPane,
}

impl Scope {
    fn contains(self, focus: Focus) -> bool {
        match self {
            Self::Only(focuses) => focuses.contains(&focus),
            Self::AnyList => focus.has_list_navigation(),
            Self::AnyPane => focus.is_pane(),
        }
    }
}

/// Builds a table of bindings. Each entry is `focuses, "keys as shown" [key => action, …] if condition, "action name",
/// "help", else "message if unavailable";`. `Hidden` after the action name keeps the entry out of the footer. In a
/// table that starts with `in scope;`, every entry has that scope and lists no focuses.
macro_rules! bindings {
    (in $scope:expr; $($key_text:literal [$($key:expr => $action:expr),*] if $is_available:expr,
        $action_name:literal $($visibility:ident)?, $help:literal;)*) => {
        &[$(bindings!(@one $scope, $key_text [$($key => $action),*] $is_available,
            $action_name [$($visibility)?] $help [])),*]
    };
    (@one $scope:expr, $key_text:literal [$($key:expr => $action:expr),*] $is_available:expr,
        $action_name:literal [$($visibility:ident)?] $help:literal [$($unavailable_message:literal)?]) => {
        Binding {
            scope: $scope,
            keys: &[$(($key, $action)),*],
            is_available: $is_available,
            key_text: $key_text,
            action_name: $action_name,
            // `[optional_argument, default][0]` is the macro's argument if there is one, and otherwise the default.
            footer_visibility: [
                $($crate::workbench::shell::app::keys::FooterVisibility::$visibility,)?
                $crate::workbench::shell::app::keys::FooterVisibility::Shown,
            ][0],
            help: $help,
            unavailable_message: [$($unavailable_message,)? ""][0],
        }
    };
    ($($focuses:expr, $key_text:literal [$($key:expr => $action:expr),*] if $is_available:expr,
        $action_name:literal $($visibility:ident)?, $help:literal $(, else $unavailable_message:literal)?;)*) => {
        &[$(bindings!(@one $crate::workbench::shell::app::keys::Scope::Only($focuses), $key_text [$($key => $action),*]
            $is_available, $action_name [$($visibility)?] $help [$($unavailable_message)?])),*]
    };
}
pub(crate) use bindings;

/// The bindings that every screen has. A key is looked up in these only after the current screen's own tables.
static COMMON_KEYS: &[&[Binding]] = &[DIALOG_KEYS, LIST_KEYS, NEXT_TAB_KEYS, TAB_NUMBER_KEYS, GENERAL_KEYS];

static DIALOG_KEYS: &[Binding] = bindings! {
    &[Focus::Prompt], "Enter" [Enter => Action::TryUpdateState(State::accept_dialog)] if always, "accept", "";
    &[Focus::Menu], "Enter" [Enter => Action::TryUpdateState(State::accept_dialog), Char(' ') => Action::TryUpdateState(State::accept_dialog)] if always, "choose", "";
    &[Focus::Menu], "Esc" [Esc => Action::CloseDialog, Char('q') => Action::CloseDialog] if always, "cancel", "";
    &[Focus::MenuSearch], "Enter" [Enter => Action::TryUpdateState(State::accept_dialog)] if menu_has_match, "choose", "";
    &[Focus::MenuSearch], "↑↓" [Up => Action::Move(Move::Up), Down => Action::Move(Move::Down),
        PageUp => Action::Move(Move::PageUp), PageDown => Action::Move(Move::PageDown)] if always, "move", "";
    &[Focus::Prompt, Focus::MenuSearch], "Esc" [Esc => Action::CloseDialog] if always, "cancel", "";
    &[Focus::Confirm], "y" [Char('y') => Action::TryUpdateState(State::accept_dialog), Char('Y') => Action::TryUpdateState(State::accept_dialog)] if always, "yes", "";
    &[Focus::Confirm], "n" [Char('n') => Action::CloseDialog, Char('N') => Action::CloseDialog, Esc => Action::CloseDialog] if always, "no", "";
    &[Focus::TextPage], "Esc" [Esc => Action::CloseDialog, Enter => Action::CloseDialog, Char('q') => Action::CloseDialog, Char('?') => Action::CloseDialog,
        Char('I') => Action::CloseDialog] if always, "close", "";
};

static LIST_KEYS: &[Binding] = bindings! {
    in Scope::AnyList;
    "↑↓" [Up => Action::Move(Move::Up), Char('k') => Action::Move(Move::Up), Down => Action::Move(Move::Down),
        Char('j') => Action::Move(Move::Down), PageUp => Action::Move(Move::PageUp), PageDown => Action::Move(Move::PageDown),
        Home => Action::Move(Move::First), Char('g') => Action::Move(Move::First), End => Action::Move(Move::Last),
        Char('G') => Action::Move(Move::Last)] if can_move_cursor, "move", "Move. Also j k, PgUp PgDn, Home End, g G";
};

static NEXT_TAB_KEYS: &[Binding] = bindings! {
    in Scope::AnyPane;
    "Tab" [KeyCode::Tab => Action::NextTab, BackTab => Action::PreviousTab] if always,
        "next tab", "Go to the next tab; with Shift, the previous one";
};

static TAB_NUMBER_KEYS: &[Binding] = &[Binding {
    scope: Scope::AnyPane,
    keys: &tab_number_keys(),
    is_available: always,
    // With a tenth tab, which would have no digit key, this index is out of bounds and the code does not compile.
    key_text: ["1", "1-2", "1-3", "1-4", "1-5", "1-6", "1-7", "1-8", "1-9"][Tab::ALL.len() - 1],
    action_name: "go to tab",
    footer_visibility: FooterVisibility::Hidden,
    help: "Go to that tab",
    unavailable_message: "",
}];

static GENERAL_KEYS: &[Binding] = bindings! {
    in Scope::AnyPane;
    "T" [Char('T') => Action::UpdateState(State::open_display_menu)] if always, "theme" Hidden, "Set the colour theme, ASCII mode and mouse capture";
    ":" [Char(':') => Action::UpdateState(State::open_palette)] if always, "actions",
        "Find any action by its name. Also Ctrl-P";
    "?" [Char('?') => Action::OpenPage(TextPage::Help)] if always, "help", "Show this help";
    "q" [Char('q') => Action::Quit] if always, "quit", "Quit (also Ctrl-C). Runs keep training";
};

/// Binds the digits from 1 to the tabs, in order.
const fn tab_number_keys() -> [(KeyCode, Action); Tab::ALL.len()] {
    // These are placeholders, and are all overwritten.
    let mut keys = [(KeyCode::Null, Action::Quit); Tab::ALL.len()];
    let mut index = 0;
    while index < keys.len() {
        keys[index] = (Char((b'1' + index as u8) as char), Action::ShowTab(Tab::ALL[index]));
        index += 1;
    }
    keys
}

impl Binding {
    /// The bindings that apply to this focus on this tab, including those that are unavailable at the moment.
    pub fn for_focus(tab: Tab, focus: Focus) -> impl Iterator<Item = &'static Self> {
        let tables = tab.screen().keys.iter().chain(COMMON_KEYS);
        tables.copied().flatten().filter(move |binding| binding.scope.contains(focus))
    }

    pub fn available(state: &State) -> impl Iterator<Item = &'static Self> {
        Self::for_focus(state.tab, state.focus()).filter(|binding| (binding.is_available)(state))
    }

    /// The bound keys. Clicking the binding's hint in the footer presses the first.
    pub fn key_codes(&self) -> impl Iterator<Item = KeyCode> {
        self.keys.iter().map(|&(code, _)| code)
    }

    pub fn is_in_footer(&self) -> bool {
        self.footer_visibility == FooterVisibility::Shown && !self.action_name.is_empty() && !self.key_text.is_empty()
    }

    /// The bindings that a tab defines for any of its panes, without the common keys.
    pub fn of_tab(tab: Tab) -> impl Iterator<Item = &'static Self> {
        tab.screen().keys.iter().copied().flatten()
    }

    pub fn is_global(&self) -> bool {
        self.scope == Scope::AnyPane
    }
}

pub(super) fn action_for_key(state: &State, pressed: KeyCode) -> Option<Action> {
    Binding::available(state)
        .flat_map(|binding| binding.keys)
        .find(|&&(code, _)| code == pressed)
        .map(|&(_, action)| action)
}

pub fn always(_: &State) -> bool {
    true
}

fn menu_has_match(state: &State) -> bool {
    matches!(&state.dialog, Some(Dialog::Menu(menu)) if !menu.matching_choices().is_empty())
}

fn can_move_cursor(state: &State) -> bool {
    state.dialog.is_some() || (state.pane().can_move_cursor)(state)
}
