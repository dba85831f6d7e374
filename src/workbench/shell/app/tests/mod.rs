//! Tests how events change the workbench's state, and which effects (I/O) they request.
//!
//! `press` types each character as a key, with `\n` for Enter, `\x1b` for Esc and `\x08` for Backspace. Outside a text
//! field, a digit opens a tab (1 is Data, 2 Setup and 4 Runs), `j` and `k` move down and up, `g` and `G` go to the
//! first and last row, `/` searches, and `:` runs an action by name. In Data, Space makes a column the target, `d`
//! drops it, and Enter trains. In Setup, Enter edits a setting, `h` and `l` step through its choices, and `d` resets
//! it.

mod columns;
mod experiments;
mod interactions;
mod keys;
mod results;

use std::path::Path;

use super::fixtures::*;
use super::*;
use crate::config::{Config, Metric, Objective, ReadSettings, Separator, Setting, SplitMethod};
use crate::runs::Listing;
use crate::support::error::Error;
use crate::workbench::screens::results::lookups::{LookupQuery, LookupSubject};
use crate::workbench::screens::setup::roles::Role;

/// The Data tab with a small table open, and the cursor on its last column, `y`.
fn state_with_table() -> State {
    let mut state = initial_state();
    apply_events(&mut state, open_table_events("a,b,word,y\n1,2,x,3\n4,5,z,6\n"));
    state
}

fn state_with_cursor_on_setting(key: &str) -> State {
    let mut state = state_with_table();
    press(&mut state, &format!("2/{key}\x1b"));
    state
}

#[track_caller]
fn launched_config(mut effects: Vec<Effect>) -> Config {
    effects.retain(|effect| !matches!(effect, Effect::PlanMemory(_)));
    let [Effect::Launch(config)] = effects.as_slice() else { panic!("{effects:?}") };
    *config.clone()
}

fn read_table_effect(path: &str, read_settings: ReadSettings) -> Effect {
    Effect::ReadTable(Box::new(crate::config::DataConfig {
        path: path.into(),
        read_settings,
        ..Config::default().data
    }))
}

fn error_notice(state: &State) -> &str {
    let Some(Notice::Problem(message)) = &state.notice else { panic!("{:?}", state.notice) };
    message
}

#[test]
fn first_screen_prefers_given_file_then_active_run_then_run_list() {
    let first_screen = |runs, source| {
        let (state, effects) = start(Listing { runs, ..Listing::default() }, source, time_at(0.0));
        (state.pane().focus, effects)
    };
    let follow = Effect::FollowRun("0001".to_owned());
    let runs = vec![running_record("0001"), finished_record("0002")];
    assert_eq!(first_screen(vec![], None), (Focus::Picker, vec![Effect::OpenPath(".".into())]));
    assert_eq!(first_screen(vec![finished_record("0001")], None), (Focus::Runs, vec![]));
    assert_eq!(first_screen(runs.clone(), None), (Focus::Live, vec![follow.clone()]));
    let read = read_table_effect("/a.csv", ReadSettings::default());
    assert_eq!(first_screen(runs, Some(OpenedPath::Data("/a.csv".into()))), (Focus::Columns, vec![follow, read]));
    assert_eq!(first_screen(vec![], Some(OpenedPath::Config("a.toml".into(), Box::default()))), (Focus::Form, vec![]));
}

#[test]
fn repeated_enter_trains_the_demo_once() {
    let mut state = initial_state();
    assert_eq!(press(&mut state, "\n"), [Effect::OpenPath("demo:flights".into())]);
    update(&mut state, Event::PathOpened(OpenedPath::Data("demo:flights".into())));
    let config = launched_config(press(&mut state, "2\n2\n"));
    assert_eq!((config.data.target.as_deref(), state.tab), (Some("arr_delay"), Tab::Live));
    assert_eq!(
        update(&mut state, Event::RunLaunched(Ok(running_record("0001")))),
        [Effect::FollowRun("0001".to_owned())]
    );
}

#[test]
fn enter_makes_the_current_column_the_target_unless_it_is_dropped() {
    let mut state = state_with_table();
    // Make `a` categorical, drop `b`, and press Enter on it. Then try to make the text column `word` categorical.
    assert_eq!(press(&mut state, "g:categories\njd\n"), []);
    assert!(error_notice(&state).contains("column to predict"));
    press(&mut state, "j:categories\n");
    assert!(error_notice(&state).contains("a category already"));
    let data = launched_config(press(&mut state, "j\n")).data;
    assert_eq!((data.target.unwrap(), data.categorical, data.drop), ("y".into(), vec!["a".into()], vec!["b".into()]));
}

#[test]
fn another_table_starts_from_the_defaults_and_says_what_was_reset() {
    let mut state = state_with_table();
    press(&mut state, "2/max_depth\n2\n/folds\n3\n/seed\n7\n/device\ncpu\n");
    update(&mut state, Event::PathOpened(OpenedPath::Data("/other.csv".into())));
    let mut expected = Config { device: crate::config::DeviceChoice::Cpu, ..Config::default() };
    expected.data.path = "/other.csv".into();
    assert_eq!(state.setup.config, expected);
    assert!(matches!(&state.notice, Some(Notice::Done(message)) if message.ends_with("split.folds, model.max_depth")));
}

#[test]
fn changing_the_target_clears_dependent_settings() {
    let mut state = state_with_table();
    // Make `y` the target and drop `a`. Below, `a` becomes the target instead.
    press(&mut state, " gd");
    let config = &mut state.setup.config;
    (config.model.objective, config.eval.metrics, config.model.rounds) =
        (Some(Objective::Logistic), vec![Metric::Auc], 7);
    Setting::find("model.class_weight").unwrap().set_text(config, "balanced").unwrap();
    let config = launched_config(press(&mut state, " \n"));
    assert_eq!((config.data.target.as_deref(), config.data.drop.len()), (Some("a"), 0));
    assert_eq!((config.model.objective, config.eval.metrics.len(), config.model.rounds), (None, 0, 7));
    assert_eq!(config.model.class_weight, None);
}

#[test]
fn failed_launch_returns_to_the_previous_tab() {
    let mut state = state_with_table();
    press(&mut state, "\n");
    update(&mut state, Event::RunLaunched(Err(Error::other("the disk is full"))));
    assert_eq!((state.tab, error_notice(&state)), (Tab::Data, "the disk is full"));
    launched_config(press(&mut state, "\n"));
}

#[test]
fn invalid_value_is_not_applied() {
    let mut state = state_with_cursor_on_setting("model.rounds");
    assert_eq!(press(&mut state, "\n12q\n"), [], "q is typed into the value, and does not quit");
    assert_eq!((state.focus(), state.setup.config.model.rounds), (Focus::SettingValue, Config::default().model.rounds));
    press(&mut state, "\x08\n");
    assert_eq!((state.focus(), state.setup.config.model.rounds), (Focus::Form, 12));
    press(&mut state, "\n99\x1b");
    assert_eq!(state.setup.config.model.rounds, 12);
    press(&mut state, "d");
    assert_eq!(state.setup.config.model, Config::default().model);
}

#[test]
fn search_matches_aliases_and_unknown_columns_are_flagged() {
    let mut state = state_with_table();
    // `eta` is an alias of `learning_rate`, `wrod` is a misspelt column name, and no setting matches `nothing`.
    press(&mut state, "2/ETA\n0.5\n/depth\n3\n/target\nwrod\n/nothing\n");
    let config = &state.setup.config;
    assert_eq!((config.model.learning_rate, config.model.max_depth, state.focus()), (0.5, 3, Focus::SettingSearch));
    assert_eq!(state.table.unknown_columns(config).collect::<Vec<_>>(), ["wrod"]);
}

#[test]
fn table_reloads_only_when_read_settings_change() {
    let mut state = state_with_table();
    assert_eq!(press(&mut state, "2/rounds\n7\n/sep\n;"), []);
    let settings = ReadSettings { separator: Some(Separator::Semicolon), ..ReadSettings::default() };
    assert_eq!(press(&mut state, "\n1"), [read_table_effect("/data/table.csv", settings)]);
}

#[test]
fn space_opens_a_folder_as_one_table_and_enter_goes_into_it() {
    // The file picker's first row is a demo, on which Space does nothing. Its last row is the folder `old/`.
    assert_eq!(
        press(&mut initial_state(), " G\n "),
        [Effect::OpenPath("/data/old/".into()), read_table_effect("/data/old/", ReadSettings::default())]
    );
}

#[test]
fn choices_wrap_in_both_directions() {
    let mut state = state_with_cursor_on_setting("model.objective");
    let mut objective_after = |keys| {
        press(&mut state, keys);
        state.setup.config.model.objective
    };
    assert_eq!(
        [objective_after("l"), objective_after("h"), objective_after("h")],
        [Some(Objective::SquaredError), None, Some(Objective::Softmax)]
    );
}

#[test]
fn the_file_filter_ignores_case_and_takes_paths() {
    let paths_opened_as_typed = ["/b.dat", "~", "demo:msweb"].map(|path| (path, path));
    for (typed, opened_path) in
        [("sal", "/data/Sales.csv"), ("old/x.csv", "/data/old/x.csv")].into_iter().chain(paths_opened_as_typed)
    {
        // `/` lists the current folder, `/data`, again before the typed path is opened.
        assert_eq!(
            press(&mut initial_state(), &format!("/{typed}\n")),
            ["/data", opened_path].map(|path| Effect::OpenPath(path.into()))
        );
    }
    let mut state = initial_state();
    press(&mut state, "/");
    update(&mut state, Event::Paste("best\n".to_owned()));
    assert_eq!(state.file_picker.path_to_open().as_deref(), Some(Path::new("/data/best.toml")));
}

#[test]
fn overwriting_a_file_needs_confirmation() {
    let mut state = state_with_runs(vec![Record { name: "../up".to_owned(), ..finished_record("0001") }]);
    let save = |path: &str| SaveRequest {
        content: SaveContent::RunConfig("0001".into()),
        path: path.into(),
        overwrite: false,
    };
    // `w` saves the run's config: first under the suggested name, and then as `best`.
    assert_eq!(press(&mut state, "w\nwbest\n"), [save("---up.toml"), save("best.toml")].map(Effect::Save));
    update(&mut state, Event::FileExists(save("best.toml")));
    // Enter does not confirm, and `n` declines.
    assert_eq!(press(&mut state, "\nn"), []);
    update(&mut state, Event::FileExists(save("best.toml")));
    assert_eq!(press(&mut state, "y"), [Effect::Save(SaveRequest { overwrite: true, ..save("best.toml") })]);
}

#[test]
fn delete_asks_first_and_skips_active_runs_and_a_new_listing_keeps_the_cursor() {
    let mut state = state_with_runs(vec![finished_record("0001"), running_record("0002")]);
    // `D` deletes. It does nothing on the active run 0002, and on 0001 it is declined with `n`.
    assert_eq!(press(&mut state, "4DyjDn"), [Effect::ListRuns]);
    let runs = vec![finished_record("0001"), running_record("0002"), finished_record("0003")];
    update(&mut state, Event::RunsListed(Listing { runs, ..Listing::default() }));
    assert_eq!(press(&mut state, "Dy"), [Effect::RemoveRuns(vec!["0001".to_owned()])]);
}

#[test]
fn stop_needs_an_active_run_and_replay_needs_a_model() {
    let mut state = state_on_live_tab();
    // `V` replays (trains the run again), `q` quits and `s` stops.
    assert_eq!(press(&mut state, "Vqs"), [Effect::Quit, Effect::Stop("0007".to_owned())]);
    update(&mut state, Event::RunUpdated(finished_record("0007"), Vec::new()));
    assert_eq!(press(&mut state, "sV"), [Effect::Replay("0007".into())]);
}

#[test]
fn freezing_the_live_view_pauses_it_and_loses_no_round() {
    let mut state = state_on_live_tab();
    // `F` freezes or unfreezes the view. The update for another run, 0006, is ignored.
    press(&mut state, "F");
    update(&mut state, Event::RunUpdated(running_record("0007"), journal(301..=320)));
    update(&mut state, Event::RunUpdated(running_record("0006"), journal(321..=340)));
    let mut rounds_shown_after = |keys| {
        press(&mut state, keys);
        state.live.as_ref().unwrap().shown_run().rounds.len()
    };
    assert_eq!([rounds_shown_after(""), rounds_shown_after("F")], [300, 320]);
}

#[test]
fn the_best_round_and_rounds_per_second_come_from_the_journal() {
    let run = state_on_live_tab().live.unwrap().latest_run;
    assert_eq!((run.best_round(), run.rounds_per_second().map(f64::round)), (Some(250), Some(100.0)));
}
