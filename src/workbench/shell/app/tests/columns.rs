//! Tests roles, types and expressions on the Data screen.
//!
//! In the key sequences, `g` goes to the first column, and `j` and `k` move down and up. `r` opens the role menu, `y`
//! the type menu, `=` a derived column and `f` the filter. Space makes a column the target, and `d` drops it. `1` and
//! `2` switch to Data and Setup, where `/` finds a setting. `\n` is Enter.
//!
//! The role menu opens at the column's current role. From `feature`, two `j`s reach `weight`, three `exposure`, four
//! `query`, five `time split` and six `group split`. The table of `state_with_table` has the numeric columns `a` and
//! `b`, the text column `word` and the numeric column `y`, where the cursor starts.

use super::*;
use crate::config::{Derivation, SplitMethod};
use crate::data::Table;
use crate::workbench::screens::data::picker::PickerItemKind;
use crate::workbench::screens::data::table::CellBlock;

#[test]
fn the_menus_give_roles_and_types() {
    let mut state = state_with_table();
    // Make `a` the weight and `b` the time split, and then try to make the text column `word` the weight.
    press(&mut state, "grjj\njrjjjjj\njrjj\n");
    assert!(error_notice(&state).contains("cannot be the weight"));
    // Make `word` numeric.
    press(&mut state, "yj\n");
    let config = &state.setup.config;
    assert_eq!((config.data.weight.as_deref(), config.split.column.as_deref()), (Some("a"), Some("b")));
    assert_eq!(config.data.read_settings.numeric, ["word"]);
}

#[test]
fn derived_column_is_previewed_and_keeps_its_role_when_renamed() {
    let mut state = state_with_table();
    let effects = press(&mut state, "=big = a >= 2");
    assert!(matches!(effects.last(), Some(Effect::PreviewExpression(_, text)) if text == "a >= 2"));
    assert!(matches!(&press(&mut state, "\n")[..], [Effect::ReadTable(data)] if data.derive.len() == 1));
    // Skip the first event, which opens the file, since the table is only being read again.
    apply_events(&mut state, open_table_events("a,big\n1,false\n4,true\n").into_iter().skip(1));
    // Make `big` the target, and open its definition to put `is_` before its name.
    press(&mut state, " =\n");
    update(&mut state, Event::Key(crossterm::event::KeyCode::Home.into()));
    press(&mut state, "is_\n");
    let data = &state.setup.config.data;
    assert_eq!(data.derive, [Derivation { name: "is_big".to_owned(), expression: "a >= 2".to_owned() }]);
    assert_eq!(data.target.as_deref(), Some("is_big"));
}

#[test]
fn invalid_filter_is_not_applied_and_tab_completes_names() {
    let mut state = state_with_table();
    press(&mut state, "fWO");
    update(&mut state, Event::Key(crossterm::event::KeyCode::Tab.into()));
    // Tab has completed `WO` to `word`, which is not a valid filter because it does not give booleans.
    let preview = state.table.preview.clone().unwrap();
    update(&mut state, Event::Table(TableEvent::ExpressionEvaluated("word".to_owned(), Ok(preview))));
    press(&mut state, "\n");
    assert_eq!((state.focus(), &state.setup.config.data.filter), (Focus::Expression, &None));
    press(&mut state, " = 'x'\n");
    assert_eq!(state.setup.config.data.filter.as_deref(), Some("word = 'x'"));
}

#[test]
fn reading_can_be_cancelled_and_distant_rows_are_fetched_once() {
    let mut state = initial_state();
    let mut events = open_table_events(&format!("a,b\n{}", "1,2\n".repeat(1000)));
    // Send only the events that open the file and preview it, so that the read is still under way.
    let remaining_events = events.split_off(2);
    apply_events(&mut state, events);
    // Esc cancels the read, and the command palette (`:`) starts it again.
    assert!(matches!(&press(&mut state, "\x1b:read again\n")[..], [Effect::CancelTableRead, Effect::ReadTable(_)]));
    // Send a new preview, and then the remaining events.
    apply_events(&mut state, open_table_events("a,b\n1,2\n").into_iter().skip(1).take(1).chain(remaining_events));
    let fetch = |rows| Effect::ReadRows(CellBlock { rows, columns: 0..2 });
    // View the rows (`v`), go to row 550 (`@`), and move around that row. Each fetch covers the rows near the cursor.
    assert_eq!(press(&mut state, "v@550\njjk"), [fetch(0..200), fetch(400..700)]);
}

#[test]
fn dropping_or_undropping_an_undecodable_column_reads_the_table_again() {
    // Sets the dropped columns, and returns whether the next key press requests a new read of the table.
    let reads_again_with_dropped = |state: &mut State, names: &[&str]| {
        state.setup.config.data.drop = names.iter().map(|&name| name.to_owned()).collect();
        press(state, "g").iter().any(|effect| matches!(effect, Effect::ReadTable(_)))
    };
    let mut state = state_with_table();
    let mut preview_without_a = state.table.preview.clone().unwrap();
    preview_without_a.unusable_column_names.push(preview_without_a.fields.remove(0).name);
    preview_without_a.first_rows.clear();

    update(&mut state, Event::Table(TableEvent::Failed(Error::input("column a cannot be decoded"))));
    assert!(reads_again_with_dropped(&mut state, &["a", "b"]));
    update(&mut state, Event::Table(TableEvent::Preview(preview_without_a)));
    // `b` was read even while it was dropped, so only undropping `a` needs a new read.
    assert!(!reads_again_with_dropped(&mut state, &["a"]));
    assert!(reads_again_with_dropped(&mut state, &[]));
    // The table is requested only once.
    assert!(!reads_again_with_dropped(&mut state, &[]));
}

#[test]
fn picker_lists_the_files_of_earlier_runs() {
    let mut state = state_with_runs(vec![finished_record("0001"), finished_record("0002")]);
    press(&mut state, "1");
    update(&mut state, open_folder_event());
    let recent = state.file_picker.matching_items().into_iter().filter(|item| item.kind == PickerItemKind::Recent);
    assert_eq!(recent.map(|item| item.name.as_str()).collect::<Vec<_>>(), ["flights.parquet"]);
}

#[test]
fn recent_folder_reopens_as_one_table() {
    let mut state = state_with_runs(vec![Record { data: "/data/parts".to_owned(), ..finished_record("0001") }]);
    press(&mut state, "1");
    update(&mut state, open_folder_event());
    // Move past the demos to the recent table.
    assert_eq!(press(&mut state, "jjj\n"), [read_table_effect("/data/parts", ReadSettings::default())]);
}

#[test]
fn exposure_or_query_role_clears_an_incompatible_objective() {
    // `rjjj` chooses the exposure role, and `rjjjj` the query role.
    for (objective, role_keys, expected_task) in [
        ("squared_error", "rjjj\n", "poisson"),
        ("tweedie", "rjjj\n", "tweedie"),
        ("squared_error", "rjjjj\n", "lambdarank"),
    ] {
        let mut state = state_with_table();
        press(&mut state, &format!(" 2/objective\n{objective}\n1g{role_keys}"));
        assert_eq!(state.task_text_for_target(/* index of y */ 3).unwrap(), expected_task);
    }
}

#[test]
fn changing_the_split_column_clears_time_cutoffs() {
    let mut state = state_with_table();
    // Make `a` the time split, and set `valid_from` to 3.
    press(&mut state, "grjjjjj\n2/valid_from\n3\n1");
    assert!(state.setup.config.split.valid_from.is_some());
    // Make `word` the group split.
    press(&mut state, "jjrjjjjjj\n");
    let split = &state.setup.config.split;
    assert_eq!((split.column.as_deref(), &split.valid_from), (Some("word"), &None));
}

#[test]
fn split_role_selects_time_or_group_method() {
    let mut state = state_with_table();
    press(&mut state, "grjjjjj\n");
    assert_eq!(state.setup.config.split.method, Some(SplitMethod::Time));
    press(&mut state, "rj\n");
    assert_eq!(state.setup.config.split.method, Some(SplitMethod::Group));
    assert_eq!(state.setup.config.split.column.as_deref(), Some("a"));
    // Try to make the text column `word` the time split.
    press(&mut state, "jjrjjjjj\n");
    assert!(error_notice(&state).contains("holds neither dates nor numbers"));
}

#[test]
fn a_row_index_column_is_left_out_until_it_is_made_a_feature() {
    let csv = ",x,y\n0,5,1\n1,3,2\n2,4,3\n";
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("table.csv");
    std::fs::write(&path, csv).unwrap();
    let source_table = Table::open(&path, &Default::default(), &mut |_| Ok(())).unwrap();
    let role_stats = source_table.column_exclusion_stats(&Default::default(), &|_| true, &mut |_| Ok(())).unwrap();

    let mut state = initial_state();
    apply_events(&mut state, open_table_events(csv));
    update(&mut state, Event::Table(TableEvent::ExclusionStats(role_stats)));
    let role = |state: &State| state.table.role_lookup(&state.setup.config)(&state.table.fields()[0]);
    assert_eq!(role(&state), Role::AutoDropped);
    // Choose `feature` in the role menu. The column has no name in the file, so it is called `column_1`.
    press(&mut state, "grj\n");
    assert_eq!(state.setup.config.data.keep, ["column_1"]);
    assert_eq!(role(&state), Role::Feature);
    press(&mut state, "d");
    assert!(state.setup.config.data.keep.is_empty());
}
