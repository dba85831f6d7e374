//! The key bindings. Key handling, the footer and the help page all read these tables, so they agree.

mod curves;
mod data;
mod insight;
mod memory;
mod results;
mod runs;
mod setup;

use crossterm::event::KeyCode::{self, BackTab, Char, Down, End, Enter, Esc, Home, PageDown, PageUp, Up};

use super::actions::Action;
use super::cursor::Move;
use super::{Page, State, Tab};

/// The screen, text field or dialog that has keyboard focus.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Place {
    Picker,
    Columns,
    Rows,
    Form,
    Live,
    Runs,
    Sweep,
    Queue,
    Compare,
    /// The Results screen for a recommender, or when there is no model.
    Results,
    /// The Results screen for trees.
    Insight,
    Gpu,
    Pool,
    Filter,
    RunFilter,
    FindColumn,
    Expression,
    Find,
    Field,
    Seek,
    Prompt,
    Menu,
    Confirm,
    Page,
}

impl Place {
    pub fn is_typed_in(self) -> bool {
        use Place::{Expression, Field, Filter, Find, FindColumn, Prompt, RunFilter, Seek};
        matches!(self, Filter | RunFilter | FindColumn | Expression | Find | Field | Seek | Prompt)
    }
}

use Place as At;

const SCREENS: &[Place] = {
    use Place::{Columns, Compare, Form, Gpu, Insight, Live, Picker, Pool, Queue, Results, Rows, Runs, Sweep};
    &[Picker, Columns, Rows, Form, Live, Pool, Runs, Sweep, Queue, Compare, Results, Insight, Gpu]
};
const LISTS: &[Place] = {
    use Place::{Columns, Compare, Form, Gpu, Insight, Menu, Page, Picker, Pool, Queue, Results, Rows, Runs, Sweep};
    &[Picker, Columns, Rows, Form, Pool, Runs, Sweep, Queue, Compare, Results, Insight, Gpu, Page, Menu]
};

pub struct Binding {
    places: &'static [Place],
    keys: &'static [(KeyCode, Action)],
    works: fn(&State) -> bool,
    /// How the keys are written.
    pub name: &'static str,
    /// The footer's label. If it is empty, the binding is not shown in the footer.
    pub label: &'static str,
    pub help: &'static str,
}

/// Each entry is `places, name [key => action, …] if condition, label, help;`.
macro_rules! bindings {
    ($($places:expr, $name:literal [$($key:expr => $action:expr),*] if $works:expr, $label:literal, $help:literal;)*) => {
        &[$(Binding { places: $places, keys: &[$(($key, $action)),*], works: $works, name: $name, label: $label, help: $help }),*]
    };
}

use bindings;

static TABLES: &[&[Binding]] = &[
    data::KEYS,
    setup::KEYS,
    insight::KEYS,
    results::KEYS,
    runs::KEYS,
    curves::KEYS,
    memory::KEYS,
    runs::RARER_KEYS,
    COMMON,
];

static COMMON: &[Binding] = bindings! {
    &[At::Prompt], "Enter" [Enter => Action::Do(State::answer)] if always, "accept", "";
    &[At::Menu], "Enter" [Enter => Action::Do(State::answer), Char(' ') => Action::Do(State::answer)] if always, "choose", "";
    &[At::Menu], "Esc" [Esc => Action::Back, Char('q') => Action::Back] if always, "cancel", "";
    &[At::Filter, At::Find, At::Field, At::Seek, At::Prompt], "Esc" [Esc => Action::Back] if always, "cancel", "";
    &[At::Confirm], "y" [Char('y') => Action::Do(State::answer), Char('Y') => Action::Do(State::answer)] if always, "yes", "";
    &[At::Confirm], "n" [Char('n') => Action::Back, Char('N') => Action::Back, Esc => Action::Back] if always, "no", "";
    &[At::Page], "Esc" [Esc => Action::Back, Enter => Action::Back, Char('q') => Action::Back, Char('?') => Action::Back,
        Char('i') => Action::Back] if always, "close", "";

    LISTS, "↑↓" [Up => Action::Move(Move::Up), Char('k') => Action::Move(Move::Up), Down => Action::Move(Move::Down),
        Char('j') => Action::Move(Move::Down), PageUp => Action::Move(Move::PageUp), PageDown => Action::Move(Move::PageDown),
        Home => Action::Move(Move::First), Char('g') => Action::Move(Move::First), End => Action::Move(Move::Last),
        Char('G') => Action::Move(Move::Last)] if has_rows, "move", "Move. Also j k, PgUp PgDn, Home End, g G";
    SCREENS, "Tab" [KeyCode::Tab => Action::NextTab(true), BackTab => Action::NextTab(false)] if always,
        "next tab", "Go to the next tab; with Shift, the one before";
    SCREENS, "1-6" [Char('1') => Action::Show(Tab::Data), Char('2') => Action::Show(Tab::Setup),
        Char('3') => Action::Show(Tab::Live), Char('4') => Action::Show(Tab::Runs), Char('5') => Action::Show(Tab::Results),
        Char('6') => Action::Show(Tab::Gpu)] if always, "", "Go to that tab";
    SCREENS, "T" [Char('T') => Action::Set(State::open_look_menu)] if always, "", "Choose the colours, ASCII or the mouse";
    SCREENS, "?" [Char('?') => Action::Read(Page::Help)] if always, "help", "Show this help";
    SCREENS, "q" [Char('q') => Action::Quit] if always, "quit", "Quit, as Ctrl-C does. Runs keep going";
};

impl Binding {
    /// The keys of a place, whether or not they have anything to act on.
    pub fn at(place: Place) -> impl Iterator<Item = &'static Self> {
        TABLES.iter().copied().flatten().filter(move |binding| binding.places.contains(&place))
    }

    pub fn working(state: &State) -> impl Iterator<Item = &'static Self> {
        Self::at(state.place()).filter(|binding| (binding.works)(state))
    }

    /// The bound keys. Clicking the binding's hint in the footer presses the first.
    pub fn codes(&self) -> impl Iterator<Item = KeyCode> {
        self.keys.iter().map(|key| key.0)
    }

    pub fn is_everywhere(&self) -> bool {
        self.places == SCREENS
    }
}

pub(super) fn action(state: &State, pressed: KeyCode) -> Option<Action> {
    Binding::working(state).flat_map(|binding| binding.keys).find(|key| key.0 == pressed).map(|key| key.1)
}

fn always(_: &State) -> bool {
    true
}

fn has_rows(state: &State) -> bool {
    match state.place() {
        At::Columns => data::has_column(state),
        At::Runs | At::Sweep | At::Queue => state.runs.shown().len() > 1,
        At::Results => results::has_item(state),
        At::Insight => state.insight.rows() > 1,
        At::Gpu => state.machine.rows() > 1,
        _ => true,
    }
}
