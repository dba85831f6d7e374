mod columns;
mod experiments;
mod keys;
mod logs;
mod results;

use std::path::Path;

use super::fixtures::*;
use super::*;
use crate::config::{Config, Metric, Objective, ReadSettings, Separator, Setting, SplitMethod};
use crate::runs::Listing;
use crate::support::error::Error;
use crate::workbench::screens::results::lookups::{LookupQuery, LookupSubject};
use crate::workbench::screens::setup::roles::Role;

fn with_table() -> State {
    let mut state = fresh();
    play(&mut state, table("a,b,word,y\n1,2,x,3\n4,5,z,6\n"));
    state
}

fn on_setting(key: &str) -> State {
    let mut state = with_table();
    press(&mut state, &format!("2/{key}\x1b"));
    state
}

#[track_caller]
fn launched(mut effects: Vec<Effect>) -> Config {
    effects.retain(|effect| !matches!(effect, Effect::Plan(_)));
    let [Effect::Launch(config)] = effects.as_slice() else { panic!("{effects:?}") };
    *config.clone()
}

fn reading(path: &str, read_settings: ReadSettings) -> Effect {
    Effect::ReadTable(Box::new(crate::config::DataConfig {
        path: path.into(),
        read_settings,
        ..Config::default().data
    }))
}

fn problem(state: &State) -> &str {
    let Some(Notice::Problem(problem)) = &state.notice else { panic!("{:?}", state.notice) };
    problem
}

#[test]
fn the_first_screen_is_the_source_else_a_run_going_else_the_runs_else_the_picker() {
    let first = |runs, source| {
        let (state, effects) = start(Listing { runs, ..Listing::default() }, source, at(0.0));
        (state.pane().focus, effects)
    };
    let (follow, both) = (Effect::Follow("0001".to_owned()), vec![running("0001"), finished("0002")]);
    assert_eq!(first(vec![], None), (Focus::Picker, vec![Effect::Open(".".into())]));
    assert_eq!(first(vec![finished("0001")], None), (Focus::Runs, vec![]));
    assert_eq!(first(both.clone(), None), (Focus::Live, vec![follow.clone()]));
    let read = reading("/a.csv", ReadSettings::default());
    assert_eq!(first(both, Some(Opened::Data("/a.csv".into()))), (Focus::Columns, vec![follow, read]));
    assert_eq!(first(vec![], Some(Opened::Config("a.toml".into(), Box::default()))), (Focus::Form, vec![]));
}

#[test]
fn the_demo_trains_on_enter_and_only_once_however_often_it_is_pressed() {
    let mut state = fresh();
    assert_eq!(press(&mut state, "\n"), [Effect::Open("demo:flights".into())]);
    update(&mut state, Event::Opened(Opened::Data("demo:flights".into())));
    let config = launched(press(&mut state, "2\n2\n"));
    assert_eq!((config.data.target.as_deref(), state.tab), (Some("arr_delay"), Tab::Live));
    assert_eq!(update(&mut state, Event::Launched(Ok(running("0001")))), [Effect::Follow("0001".to_owned())]);
}

#[test]
fn enter_takes_the_column_under_the_cursor_but_not_one_just_dropped() {
    let mut state = with_table();
    assert_eq!(press(&mut state, "g:categories\njd\n"), []);
    assert!(problem(&state).contains("column to predict"));
    press(&mut state, "j:categories\n");
    assert!(problem(&state).contains("a category already"));
    let data = launched(press(&mut state, "j\n")).data;
    assert_eq!((data.target.unwrap(), data.categorical, data.drop), ("y".into(), vec!["a".into()], vec!["b".into()]));
}

#[test]
fn another_table_starts_from_the_defaults_and_says_what_was_reset() {
    let mut state = with_table();
    press(&mut state, "2/max_depth\n2\n/folds\n3\n/seed\n7\n/device\ncpu\n");
    update(&mut state, Event::Opened(Opened::Data("/other.csv".into())));
    let mut expected = Config { device: crate::config::DeviceChoice::Cpu, ..Config::default() };
    expected.data.path = "/other.csv".into();
    assert_eq!(state.setup.config, expected);
    assert!(matches!(&state.notice, Some(Notice::Done(said)) if said.ends_with("split.folds, model.max_depth")));
}

#[test]
fn a_new_target_drops_what_was_filled_in_for_the_old_one() {
    let mut state = with_table();
    press(&mut state, " gd");
    let config = &mut state.setup.config;
    (config.model.objective, config.eval.metrics, config.model.rounds) =
        (Some(Objective::Logistic), vec![Metric::Auc], 7);
    Setting::find("model.class_weight").unwrap().set_text(config, "balanced").unwrap();
    let config = launched(press(&mut state, " \n"));
    assert_eq!((config.data.target.as_deref(), config.data.drop.len()), (Some("a"), 0));
    assert_eq!((config.model.objective, config.eval.metrics.len(), config.model.rounds), (None, 0, 7));
    assert_eq!(config.model.class_weight, None);
}

#[test]
fn a_launch_that_fails_goes_back_with_the_reason() {
    let mut state = with_table();
    press(&mut state, "\n");
    update(&mut state, Event::Launched(Err(Error::other("the disk is full"))));
    assert_eq!((state.tab, problem(&state)), (Tab::Data, "the disk is full"));
    launched(press(&mut state, "\n"));
}

#[test]
fn a_refused_value_stays_in_its_field_and_never_reaches_the_config() {
    let mut state = on_setting("model.rounds");
    assert_eq!(press(&mut state, "\n12q\n"), [], "q is a letter here");
    assert_eq!((state.focus(), state.setup.config.model.rounds), (Focus::Field, Config::default().model.rounds));
    press(&mut state, "\x08\n");
    assert_eq!((state.focus(), state.setup.config.model.rounds), (Focus::Form, 12));
    press(&mut state, "\n99\x1b");
    assert_eq!(state.setup.config.model.rounds, 12);
    press(&mut state, "d");
    assert_eq!(state.setup.config.model, Config::default().model);
}

#[test]
fn a_setting_is_found_by_any_of_its_names_and_a_wrong_column_is_noticed() {
    let mut state = with_table();
    press(&mut state, "2/ETA\n0.5\n/depth\n3\n/target\nwrod\n/nothing\n");
    let config = &state.setup.config;
    assert_eq!((config.model.learning_rate, config.model.max_depth, state.focus()), (0.5, 3, Focus::Find));
    assert_eq!(state.table.unknown_columns(config).collect::<Vec<_>>(), ["wrod"]);
}

#[test]
fn only_a_new_way_of_reading_the_table_reads_it_again() {
    let mut state = with_table();
    assert_eq!(press(&mut state, "2/rounds\n7\n/sep\n;"), []);
    let settings = ReadSettings { separator: Some(Separator::Semicolon), ..ReadSettings::default() };
    assert_eq!(press(&mut state, "\n1"), [reading("/data/table.csv", settings)]);
}

#[test]
fn space_opens_a_folder_as_one_table_and_enter_goes_into_it() {
    assert_eq!(
        press(&mut fresh(), " G\n "),
        [Effect::Open("/data/old/".into()), reading("/data/old/", ReadSettings::default())]
    );
}

#[test]
fn choices_go_round_both_ways() {
    let mut state = on_setting("model.objective");
    let mut after = |keys| (press(&mut state, keys), state.setup.config.model.objective).1;
    assert_eq!([after("l"), after("h"), after("h")], [Some(Objective::SquaredError), None, Some(Objective::Softmax)]);
}

#[test]
fn the_filter_ignores_case_and_takes_paths() {
    let kept = ["/b.dat", "~", "demo:msweb"].map(|path| (path, path));
    for (typed, opened) in [("sal", "/data/Sales.csv"), ("old/x.csv", "/data/old/x.csv")].into_iter().chain(kept) {
        assert_eq!(
            press(&mut fresh(), &format!("/{typed}\n")),
            ["/data", opened].map(|path| Effect::Open(path.into()))
        );
    }
    let mut state = fresh();
    press(&mut state, "/");
    update(&mut state, Event::Paste("best\n".to_owned()));
    assert_eq!(state.picker.choice().as_deref(), Some(Path::new("/data/best.toml")));
}

#[test]
fn a_file_is_replaced_only_after_a_yes() {
    let mut state = with_runs(vec![Record { name: "../up".to_owned(), ..finished("0001") }]);
    let save = |path: &str| Save { what: Saved::Run("0001".into()), path: path.into(), overwrite: false };
    assert_eq!(press(&mut state, "w\nwbest\n"), [save("---up.toml"), save("best.toml")].map(Effect::Save));
    update(&mut state, Event::Exists(save("best.toml")));
    assert_eq!(press(&mut state, "\nn"), []);
    update(&mut state, Event::Exists(save("best.toml")));
    assert_eq!(press(&mut state, "y"), [Effect::Save(Save { overwrite: true, ..save("best.toml") })]);
}

#[test]
fn deleting_asks_spares_a_run_going_and_is_not_misled_by_a_new_run() {
    let mut state = with_runs(vec![finished("0001"), running("0002")]);
    assert_eq!(press(&mut state, "4DyjDn"), [Effect::List]);
    let runs = vec![finished("0001"), running("0002"), finished("0003")];
    update(&mut state, Event::Listed(Listing { runs, ..Listing::default() }));
    assert_eq!(press(&mut state, "Dy"), [Effect::Remove(vec!["0001".to_owned()])]);
}

#[test]
fn stop_is_for_a_run_going_replay_for_one_with_a_model_and_quit_stops_nothing() {
    let mut state = watching();
    assert_eq!(press(&mut state, "Vqs"), [Effect::Quit, Effect::Stop("0007".to_owned())]);
    update(&mut state, Event::RunUpdated(finished("0007"), Vec::new()));
    assert_eq!(press(&mut state, "sV"), [Effect::Replay("0007".into())]);
}

#[test]
fn freezing_holds_the_view_and_loses_no_round() {
    let mut state = watching();
    press(&mut state, "F");
    update(&mut state, Event::RunUpdated(running("0007"), journal(301..=320)));
    update(&mut state, Event::RunUpdated(running("0006"), journal(321..=340)));
    let mut shown = |keys| (press(&mut state, keys), state.live.as_ref().unwrap().shown().rounds.len()).1;
    assert_eq!([shown(""), shown("F")], [300, 320]);
}

#[test]
fn the_best_round_and_the_rate_come_from_the_journal() {
    let run = watching().live.unwrap().latest;
    assert_eq!((run.best_round(), run.rounds_per_second().map(f64::round)), (Some(250), Some(100.0)));
}
