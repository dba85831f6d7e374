//! The keys of the Data tab.

use crossterm::event::KeyCode::{Backspace, Char, Down, Enter, Esc, Left, Up};

use super::{Action, At, Binding, Move, always, bindings};
use crate::app::{Page, Role, State};

pub(super) static KEYS: &[Binding] = bindings! {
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
    &[At::Filter], "↑↓" [Up => Action::Move(Move::Up), Down => Action::Move(Move::Down)]
        if always, "move", "";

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
};

pub(super) fn has_column(state: &State) -> bool {
    state.table.current().is_some()
}

fn has_log_column(state: &State) -> bool {
    has_column(state) && state.setup.config.model.kind.trains_on_logs()
}

fn has_table_column(state: &State) -> bool {
    has_column(state) && !has_log_column(state)
}
