//! The Data screen, where the user picks a file, gives its columns their roles (such as target), and browses its rows.

mod columns;
pub mod expression;
mod keys;
pub mod picker;
pub mod table;
mod update;
pub mod view;

use super::{Focus, Pane, Screen, TextField};
use crate::workbench::shell::app::State;

pub static SCREEN: Screen = Screen {
    name: "Data",
    keys: &[keys::KEYS],
    pane: current_pane,
    text_field: current_text_field,
    current_run: |_| None,
    curve_plot: None,
};

// In each pane, `load` requests any data that the pane still lacks, and `cursor` returns the cursor of its list
// together with the list's length.
static PICKER: Pane = Pane {
    focus: Focus::Picker,
    help: "Pick a demo, a file or a folder of files to train on, or a saved config.",
    load: State::load_picker,
    cursor: |state| {
        let item_count = state.file_picker.matching_items().len();
        Some((&mut state.file_picker.cursor, item_count))
    },
    can_move_cursor: |_| true,
    draw: |buffer, area, state, _, layout| {
        view::picker::draw(buffer, area, &state.file_picker, &mut layout.click_zones)
    },
};

static COLUMNS: Pane = Pane {
    focus: Focus::Columns,
    help: "For trees, choose the column to predict: the others are features, unless you drop them. For \
           recommendations, choose the user and item columns. Once there is a target, a panel shows its mean by the \
           column under the cursor.",
    load: |state, _| state.load_table(),
    cursor: |state| {
        let column_count = state.table.fields().len();
        Some((&mut state.table.column_cursor, column_count))
    },
    can_move_cursor: keys::has_column,
    draw: |buffer, area, state, _, layout| view::draw(buffer, area, state, &mut layout.click_zones),
};

static ROWS: Pane = Pane {
    focus: Focus::Rows,
    help: "Every row that the filter keeps. The top line shows the full value of the selected cell.",
    load: |state, _| state.load_table(),
    cursor: |state| {
        let row_count = state.table.row_count();
        Some((state.table.row_cursor.as_mut()?, row_count))
    },
    can_move_cursor: |_| true,
    draw: |buffer, area, state, _, layout| view::draw(buffer, area, state, &mut layout.click_zones),
};

static FILE_FILTER: TextField = TextField { focus: Focus::FileFilter, edit: State::type_file_filter };

static EXPRESSION: TextField = TextField { focus: Focus::Expression, edit: State::type_expression };

static COLUMN_SEARCH: TextField = TextField { focus: Focus::ColumnSearch, edit: State::type_column_search };

fn current_pane(state: &State) -> &'static Pane {
    if state.file_picker.is_open || !state.setup.has_data() {
        &PICKER
    } else if state.table.is_browsing_rows() {
        &ROWS
    } else {
        &COLUMNS
    }
}

fn current_text_field(state: &State) -> Option<&'static TextField> {
    let shows_table = current_pane(state).focus != Focus::Picker;
    if state.file_picker.is_typing_filter {
        Some(&FILE_FILTER)
    } else if shows_table && state.table.expression_editor.is_some() {
        Some(&EXPRESSION)
    } else if shows_table && state.table.name_search.is_some() {
        Some(&COLUMN_SEARCH)
    } else {
        None
    }
}
