//! Every key. Pressing one, the footer and the help page all read this table, so they agree.

use crossterm::event::KeyCode::{
    self, BackTab, Backspace, Char, Down, End, Enter, Esc, Home, Left, PageDown, PageUp, Right, Up,
};

use super::actions::Action;
use super::cursor::Move;
use super::{Page, Role, Sought, State, Subject, Tab};
use crate::run::Record;

/// What has the keyboard.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Place {
    Picker,
    Columns,
    Form,
    Live,
    Runs,
    Results,
    Gpu,
    Filter,
    Find,
    Field,
    Seek,
    SaveAs,
    Confirm,
    Page,
}

use Place as At;

const SCREENS: &[Place] = &[At::Picker, At::Columns, At::Form, At::Live, At::Runs, At::Results, At::Gpu];
const LISTS: &[Place] = &[At::Picker, At::Columns, At::Form, At::Runs, At::Results, At::Gpu, At::Page];
const WITH_RUN: &[Place] = &[At::Live, At::Runs, At::Results];

pub struct Binding {
    places: &'static [Place],
    keys: &'static [(KeyCode, Action)],
    works: fn(&State) -> bool,
    /// How the keys are written.
    pub name: &'static str,
    /// For the footer; empty keeps it out.
    pub label: &'static str,
    pub help: &'static str,
}

/// Each entry is `places, name [key => action, …] if condition, label, help;`.
macro_rules! bindings {
    ($($places:expr, $name:literal [$($key:expr => $action:expr),*] if $works:expr, $label:literal, $help:literal;)*) => {
        &[$(Binding { places: $places, keys: &[$(($key, $action)),*], works: $works, name: $name, label: $label, help: $help }),*]
    };
}

static BINDINGS: &[Binding] = bindings! {
    &[At::Picker, At::Filter], "Enter" [Enter => Action::OpenChoice] if |state| state.picker.choice().is_some(),
        "open", "Open the demo, file, config or folder";
    &[At::Picker], "Space" [Char(' ') => Action::OpenParts] if |state| state.picker.parts().is_some(),
        "as one table", "Read all the files in this folder as one table";
    &[At::Picker], "/" [Char('/') => Action::Filter] if always,
        "filter or path", "Filter the list, or type a path or a glob";
    &[At::Picker], "←" [Left => Action::OpenParent, Char('h') => Action::OpenParent, Backspace => Action::OpenParent]
        if |state| state.picker.folder.parent().is_some(), "folder above", "Go to the folder above";
    &[At::Picker], "Esc" [Esc => Action::Back] if |state| state.setup.has_data() || !state.picker.filter.text().is_empty(),
        "back", "Clear the filter, or go back to the table";
    &[At::Filter, At::Seek], "↑↓" [Up => Action::Move(Move::Up), Down => Action::Move(Move::Down)]
        if |state| !is_typing_user(state), "move", "";

    &[At::Columns], "Enter" [Enter => Action::Train] if has_column,
        "train", "Train. With no target, user or item yet, this column becomes it";
    &[At::Columns], "Space" [Char(' ') => Action::Role(Role::Target)] if has_table_column,
        "target", "Make this column the target of trees, or undo that";
    &[At::Columns], "d" [Char('d') => Action::Role(Role::Dropped)] if has_table_column,
        "drop", "Hide this column from the trees, or undo that";
    &[At::Columns], "u" [Char('u') => Action::Role(Role::User)] if has_column,
        "user", "Make it the user of a log, to train a recommender, or undo that";
    &[At::Columns], "i" [Char('i') => Action::Role(Role::Item)] if has_column, "item", "Make it the log's item";
    &[At::Columns], "v" [Char('v') => Action::Role(Role::Value)] if has_log_column,
        "value", "Make it the log's quantity or rating";
    &[At::Columns], "t" [Char('t') => Action::Role(Role::Time)] if has_log_column,
        "time", "Make it the log's time, so that the latest rows validate";
    &[At::Columns], "l" [Char('l') => Action::Role(Role::Label)] if has_log_column,
        "label", "Make it the items' readable name";
    &[At::Columns], "Space" [Char(' ') => Action::Role(Role::Target)] if has_log_column, "target", "";
    &[At::Columns], "c" [Char('c') => Action::Role(Role::Categorical)] if has_table_column,
        "categorical", "Have the trees treat its numbers as categories, or undo that";
    &[At::Columns], "!" [Char('!') => Action::Read(Page::TableNotes)] if |state| state.table.profile.is_some(),
        "notes", "Read how the file was read, and all the warnings";

    &[At::Form], "Enter" [Enter => Action::Train] if |state| state.setup.cursor == 0, "train", "Train, on the button";
    &[At::Form], "Enter" [Enter => Action::Edit] if has_setting, "edit", "Edit, on a setting";
    &[At::Form], "←→" [Left => Action::Cycle(false), Char('h') => Action::Cycle(false), Right => Action::Cycle(true),
        Char('l') => Action::Cycle(true), Char(' ') => Action::Cycle(true)]
        if |state| state.setup.setting().is_some_and(|setting| !setting.choices(&state.setup.config).is_empty()),
        "choose", "Step through a setting's choices";
    &[At::Form], "/" [Char('/') => Action::Find] if always, "find", "Find a setting by any of its names";
    &[At::Form], "t" [Char('t') => Action::Train] if has_setting, "train", "Train, from anywhere in the form";
    &[At::Form], "d" [Char('d') => Action::Reset] if has_setting, "default", "Put the setting back to its default";
    &[At::Form], "w" [Char('w') => Action::SaveAs] if |state| state.setup.has_data(), "save", "Save the form as a config";
    &[At::Columns, At::Form], "o" [Char('o') => Action::Browse] if always, "open", "Open another file, or load a config";
    &[At::Find], "Enter" [Enter => Action::Edit] if has_setting, "edit", "";
    &[At::Field], "Enter" [Enter => Action::Accept] if |state| state.setup.as_typed().is_ok(), "accept", "";

    &[At::Results], "Enter" [Enter => Action::LookUp] if has_item, "similar", "Show the items nearest to this one";
    &[At::Results], "Esc" [Esc => Action::Back] if can_go_back, "back", "Go back to the list before";
    &[At::Results], "u" [Char('u') => Action::Seek(Sought::User)] if has_factors, "user", "Look up a user by id";
    &[At::Results], "/" [Char('/') => Action::Seek(Sought::Item)] if has_factors, "item", "Find an item by id or label";
    &[At::Results], "n" [Char('n') => Action::NextUser(true), Char('p') => Action::NextUser(false)] if has_user,
        "next user", "Go to the next user; p goes to the one before";
    &[At::Results], "←→" [Left => Action::Focus(true), Char('h') => Action::Focus(true), Right => Action::Focus(false),
        Char('l') => Action::Focus(false)] if |state| state.results.has_two_lists(),
        "list", "Move between the history and the recommendations";
    &[At::Results], "←" [Left => Action::Back, Char('h') => Action::Back, Backspace => Action::Back] if can_go_back, "", "";
    &[At::Seek], "Enter" [Enter => Action::LookUp] if has_sought, "look up", "";

    &[At::Live], "Enter" [Enter => Action::Show(Tab::Results)] if has_model, "results", "Show its results, once it has ended";
    &[At::Runs], "Enter" [Enter => Action::Watch] if has_run, "open", "Show the run in Live";
    WITH_RUN, "s" [Char('s') => Action::Stop] if is_going, "stop", "Stop the run and keep its model";
    WITH_RUN, "r" [Char('r') => Action::Replay] if has_model,
        "replay", "Train it again, and say whether the model is identical";
    WITH_RUN, "c" [Char('c') => Action::Clone] if has_run, "clone", "Copy its settings to Setup";
    WITH_RUN, "w" [Char('w') => Action::SaveAs] if has_run, "save", "Save its config to a file";
    &[At::Runs], "d" [Char('d') => Action::Delete, KeyCode::Delete => Action::Delete]
        if |state| state.runs.current().is_some() && !is_going(state), "delete", "Delete the run, after asking";
    &[At::Live], "f" [Char('f') => Action::Freeze] if |state| is_going(state) && !is_frozen(state),
        "freeze", "Hold the screen still while training goes on";
    &[At::Live], "f" [Char('f') => Action::Freeze] if is_frozen, "unfreeze", "";
    &[At::Live], "m" [Char('m') => Action::NextMetric]
        if |state| state.live.as_ref().is_some_and(|live| live.shown().scored_metrics().len() > 1), "metric", "Plot the next metric";
    &[At::Live], "z" [Char('z') => Action::Zoom] if has_curves, "zoom", "Leave out the first quarter of the rounds, or undo that";
    &[At::Live], "l" [Char('l') => Action::LogScale] if has_curves, "log", "Switch the curves' log scale on or off";
    &[At::Live, At::Results], "i" [Char('i') => Action::Read(Page::RunDetails)] if has_run, "info", "Read all its facts and warnings";
    &[At::Live], "Esc" [Esc => Action::Show(Tab::Runs)] if always, "", "Go to the list of runs";

    &[At::SaveAs], "Enter" [Enter => Action::Accept] if always, "save", "";
    &[At::Filter, At::Find, At::Field, At::Seek, At::SaveAs], "Esc" [Esc => Action::Back] if always, "cancel", "";
    &[At::Confirm], "y" [Char('y') => Action::Accept, Char('Y') => Action::Accept] if always, "yes", "";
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
    SCREENS, "?" [Char('?') => Action::Read(Page::Help)] if always, "help", "Show this help";
    SCREENS, "q" [Char('q') => Action::Quit] if always, "quit", "Quit, as Ctrl-C does. Runs keep going";
};

impl Binding {
    /// The keys of a place, whether or not they have anything to act on.
    pub fn at(place: Place) -> impl Iterator<Item = &'static Self> {
        BINDINGS.iter().filter(move |binding| binding.places.contains(&place))
    }

    pub fn working(state: &State) -> impl Iterator<Item = &'static Self> {
        Self::at(state.place()).filter(|binding| (binding.works)(state))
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

fn has_column(state: &State) -> bool {
    state.table.current().is_some()
}

fn has_log_column(state: &State) -> bool {
    has_column(state) && state.setup.config.model.kind.trains_on_logs()
}

fn has_table_column(state: &State) -> bool {
    has_column(state) && !has_log_column(state)
}

fn has_factors(state: &State) -> bool {
    state.results.is_open()
}

fn has_item(state: &State) -> bool {
    state.results.current().is_some()
}

fn has_user(state: &State) -> bool {
    matches!(state.results.subject(), Some(Subject::User { .. }))
}

fn can_go_back(state: &State) -> bool {
    state.results.trail.len() + usize::from(state.results.failure.is_some()) > 1
}

fn is_typing_user(state: &State) -> bool {
    matches!(state.results.typing, Some((Sought::User, _)))
}

fn has_sought(state: &State) -> bool {
    let has_text = state.results.typing.as_ref().is_some_and(|typing| !typing.1.text().trim().is_empty());
    if is_typing_user(state) || state.results.asked.is_some() { has_text } else { has_item(state) }
}

fn has_setting(state: &State) -> bool {
    state.setup.setting().is_some()
}

fn has_rows(state: &State) -> bool {
    match state.place() {
        At::Columns => has_column(state),
        At::Runs => state.runs.rows.len() > 1,
        At::Results => has_item(state),
        At::Gpu => state.machine.gpu_count() > 1,
        _ => true,
    }
}

fn run_is(state: &State, test: fn(&Record) -> bool) -> bool {
    state.run_at_hand().is_some_and(test)
}

fn has_run(state: &State) -> bool {
    state.run_at_hand().is_some()
}

fn has_model(state: &State) -> bool {
    run_is(state, |run| run.model_hash.is_some())
}

fn has_curves(state: &State) -> bool {
    state.live.as_ref().is_some_and(|live| live.shown().ready.is_some())
}

fn is_going(state: &State) -> bool {
    run_is(state, |run| run.status.is_active())
}

fn is_frozen(state: &State) -> bool {
    state.live.as_ref().is_some_and(|live| live.frozen.is_some())
}
