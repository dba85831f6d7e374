//! The key bindings of the Data tab.
//!
//! A binding lists the panes where it applies, its keys as shown on screen, each key's action, its condition, its
//! footer label and its help text. `Hidden` keeps it out of the footer, and `else` gives the message for when the
//! condition is false. See `bindings!`. An action whose key is `Null` is offered only in the command palette.
//!
//! The footer lists the bindings in this order, and a key press goes to the first binding whose condition holds. Some
//! keys are bound twice, so that whether and where the footer shows them depends on the state.

use crossterm::event::KeyCode::{Backspace, Char, Down, Enter, Esc, F, Left, Null, Right, Tab, Up};

use crate::support::error::Result;
use crate::workbench::screens::Focus;
use crate::workbench::screens::setup::roles::Role;
use crate::workbench::shell::app::keys::{Binding, always, bindings};
use crate::workbench::shell::app::{Action, Effect, State, TextPage};
use crate::workbench::widgets::cursor::Move;
use crate::workbench::widgets::line_input::LineInput;

const COLUMNS_OR_ROWS: &[Focus] = &[Focus::Columns, Focus::Rows];
const OPEN_PARENT: Action = Action::TryUpdateState(State::open_parent_folder);

pub(super) static KEYS: &[Binding] = bindings! {
    &[Focus::Picker, Focus::FileFilter], "Enter" [Enter => Action::TryUpdateState(State::open_picked_path)] if |state| state.file_picker.path_to_open().is_some(),
        "open", "Open the demo, file, config or folder";
    &[Focus::Picker], "Space" [Char(' ') => Action::UpdateState(State::open_folder_as_table)] if |state| state.file_picker.selected_folder().is_some(),
        "as one table", "Read all the files in this folder as one table";
    &[Focus::Picker], "/" [Char('/') => Action::TryUpdateState(State::start_file_filter)] if always,
        "find or path", "Filter the list, or type a path or a glob";
    &[Focus::Picker], "←" [Left => OPEN_PARENT, Char('h') => OPEN_PARENT, Backspace => OPEN_PARENT]
        if |state| state.file_picker.folder.parent().is_some(), "go up", "Go to the parent folder";
    &[Focus::Picker], "Esc" [Esc => Action::UpdateState(State::leave_picker)] if |state| state.setup.has_data() || !state.file_picker.filter.text().is_empty(),
        "back", "Clear the filter, or go back to the table";
    &[Focus::FileFilter], "↑↓" [Up => Action::Move(Move::Up), Down => Action::Move(Move::Down)] if always, "move", "";
    &[Focus::FileFilter], "Esc" [Esc => Action::UpdateState(|state| state.file_picker.clear_filter())] if always, "cancel", "";

    &[Focus::Columns], "Enter" [Enter => Action::TryUpdateState(State::train)] if has_column,
        "train", "Train, using this column for a missing target, user or item";
    &[Focus::Columns], "Esc" [Esc => Action::TryUpdateState(cancel_reading)] if |state| state.table.is_reading(), "cancel", "Stop reading the file";
    &[Focus::Columns], "F5" [F(5) => Action::TryUpdateState(read_again)] if |state| state.table.is_read_cancelled, "read again", "";
    &[Focus::Columns], "F5" [F(5) => Action::TryUpdateState(read_again)] if always, "read again" Hidden, "Read the file again";
    &[Focus::Columns], "t" [Char('t') => Action::TryUpdateState(State::train)] if has_column, "train" Hidden, "",
        else "The table has not been read yet";
    &[Focus::Columns], "Space" [Char(' ') => Action::TryUpdateState(|state| toggle_role(state, Role::Target))] if has_column_for_trees,
        "target", "Set or unset this column as the target";
    &[Focus::Columns], "d" [Char('d') => Action::TryUpdateState(|state| toggle_role(state, Role::Dropped))] if has_column_for_trees, "drop", "Exclude this column from the features, or include it again",
        else "Only the features of a tree model can be dropped";
    &[Focus::Columns], "u" [Char('u') => Action::TryUpdateState(|state| toggle_role(state, Role::User))] if has_column_for_recommender,
        "user", "Set or unset this column as a recommender's user ID";
    &[Focus::Columns], "i" [Char('i') => Action::TryUpdateState(|state| toggle_role(state, Role::Item))] if has_column_for_recommender, "item", "Set or unset this column as a recommender's item ID";
    &[Focus::Columns], "r" [Char('r') => Action::UpdateState(State::open_role_menu)] if has_column,
        "role", "Choose from every role: weight, exposure, query, split and more",
        else "The table has not been read yet";
    &[Focus::Rows], "←→" [Right => Action::UpdateState(|state| move_column_cursor(state, Move::Down)), Char('l') => Action::UpdateState(|state| move_column_cursor(state, Move::Down)),
        Left => Action::UpdateState(|state| move_column_cursor(state, Move::Up)), Char('h') => Action::UpdateState(|state| move_column_cursor(state, Move::Up)),
        Char('L') => Action::UpdateState(|state| move_column_cursor(state, Move::PageDown)), Char('H') => Action::UpdateState(|state| move_column_cursor(state, Move::PageUp)),
        Char('$') => Action::UpdateState(|state| move_column_cursor(state, Move::Last)), Char('^') => Action::UpdateState(|state| move_column_cursor(state, Move::First))]
        if always, "column", "Move between columns. H L move by ten, and ^ $ go to the ends";
    &[Focus::Rows], "@" [Char('@') => Action::UpdateState(State::prompt_for_row)] if always, "row", "Go to a row by its number";
    &[Focus::Rows], "Esc" [Esc => Action::UpdateState(|state| state.table.row_cursor = None),
        Enter => Action::UpdateState(|state| state.table.row_cursor = None)] if always, "columns", "Go back to the columns";
    COLUMNS_OR_ROWS, "/" [Char('/') => Action::UpdateState(|state| state.table.name_search = Some(LineInput::default()))] if has_column,
        "find", "Find a column by part of its name",
        else "The table has not been read yet";
    COLUMNS_OR_ROWS, "f" [Char('f') => Action::TryUpdateState(State::edit_filter)] if has_column, "filter", "Keep only some rows, by an SQL expression",
        else "The table has not been read yet";
    COLUMNS_OR_ROWS, "=" [Char('=') => Action::TryUpdateState(State::open_derived_menu)] if has_column, "derive", "Add or edit a column made by an SQL expression",
        else "The table has not been read yet";
    &[Focus::Columns], "v" [Char('v') => Action::UpdateState(show_all_rows), Right => Action::UpdateState(show_all_rows)] if has_column, "view rows", "Scroll through all the rows",
        else "The table has not been read yet";
    COLUMNS_OR_ROWS, "y" [Char('y') => Action::UpdateState(State::open_type_menu)] if has_column, "type", "Change this column's type",
        else "The table has not been read yet";
    &[Focus::Columns], "u" [Char('u') => Action::TryUpdateState(|state| toggle_role(state, Role::User))] if has_column_for_trees, "user", "";
    &[Focus::Columns], "i" [Char('i') => Action::TryUpdateState(|state| toggle_role(state, Role::Item))] if has_column_for_trees, "item", "";
    &[Focus::Columns], "" [Null => Action::TryUpdateState(|state| toggle_role(state, Role::Value))] if has_column_for_recommender, "value", "Use this column as the interactions' quantity or rating",
        else "That role is for recommenders. First press u on the user column";
    &[Focus::Columns], "U" [Char('U') => Action::TryUpdateState(State::tune)] if always, "tune" Hidden, "Tune: search for the best model for a minute";
    &[Focus::Columns], "" [Null => Action::TryUpdateState(|state| toggle_role(state, Role::Time))] if has_column_for_recommender, "time", "Use this column as the interactions' timestamp",
        else "That role is for recommenders. First press u on the user column";
    &[Focus::Columns], "" [Null => Action::TryUpdateState(|state| toggle_role(state, Role::ItemName))] if has_column_for_recommender, "label", "Use this column as the items' display name",
        else "That role is for recommenders. First press u on the user column";
    &[Focus::Columns], "Space" [Char(' ') => Action::TryUpdateState(|state| toggle_role(state, Role::Target))] if has_column_for_recommender, "target", "";
    &[Focus::Columns], "" [Null => Action::TryUpdateState(|state| toggle_role(state, Role::Categorical))] if has_column_for_trees,
        "categories", "Treat this numeric column as categorical, or undo that",
        else "A recommender has no feature columns";
    &[Focus::Columns], "!" [Char('!') => Action::OpenPage(TextPage::TableNotes)] if |state| state.table.profile.is_some(),
        "notes", "Show how the file was parsed, and all its warnings",
        else "The notes appear once the whole file has been read";
    &[Focus::Columns], "o" [Char('o') => Action::UpdateState(State::open_picker)] if always, "open", "Open another file, or load a config";
    &[Focus::ColumnSearch], "Enter" [Enter => Action::UpdateState(|state| state.table.name_search = None),
        Esc => Action::UpdateState(|state| state.table.name_search = None)]
        if always, "done", "";

    &[Focus::Expression], "Enter" [Enter => Action::TryUpdateState(State::accept_expression)] if always, "apply", "";
    &[Focus::Expression], "Tab" [Tab => Action::TryUpdateState(complete_column_name)] if always, "complete a column's name", "";
    &[Focus::Expression], "Esc" [Esc => Action::UpdateState(|state| state.table.expression_editor = None)] if always, "cancel", "";
};

fn toggle_role(state: &mut State, role: Role) -> Result<Option<Effect>> {
    state.give_role_to_current_column(role)?;
    Ok(None)
}

fn cancel_reading(state: &mut State) -> Result<Option<Effect>> {
    state.table.is_read_cancelled = true;
    Ok(Some(Effect::CancelTableRead))
}

fn read_again(state: &mut State) -> Result<Option<Effect>> {
    Ok(Some(state.table.start_reading(&state.setup.config)))
}

fn show_all_rows(state: &mut State) {
    state.table.row_cursor = Some(0);
}

/// The columns are treated as a list, so `Move::Down` goes to the next column, which is to the right in the row view.
fn move_column_cursor(state: &mut State, movement: Move) {
    let column_count = state.table.fields().len();
    movement.apply(&mut state.table.column_cursor, column_count);
}

fn complete_column_name(state: &mut State) -> Result<Option<Effect>> {
    let table = &mut state.table;
    let Some((editor, preview)) = table.expression_editor.as_mut().zip(table.preview.as_ref()) else { return Ok(None) };
    editor.complete_column_name(&preview.fields);
    Ok(editor.evaluation_request(&state.setup.config.data))
}

/// Whether the cursor is on a column. This is true once the table's columns are known.
pub(super) fn has_column(state: &State) -> bool {
    state.table.field_at_cursor().is_some()
}

fn has_column_for_recommender(state: &State) -> bool {
    has_column(state) && state.setup.config.model.kind.uses_interactions()
}

fn has_column_for_trees(state: &State) -> bool {
    has_column(state) && !has_column_for_recommender(state)
}
