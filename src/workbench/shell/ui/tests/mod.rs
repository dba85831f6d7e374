//! Compares each drawn screen with its snapshot.

mod experiments;
mod memory;
mod products;
mod random;

use crossterm::event::{KeyModifiers, MouseButton, MouseEvent, MouseEventKind};
use ratatui::Terminal;
use ratatui::backend::TestBackend;
use ratatui::buffer::Buffer;
use ratatui::layout::{Position, Rect};
use ratatui::style::Color;
use serde_json::json;

use crate::config::Metric;
use crate::engine::progress::Progress;
use crate::engine::recommenders::stored::ModelAgreement;
use crate::monitor::MachineSnapshot;
use crate::monitor::fake_driver::{busy_h100, fake_snapshot};
use crate::runs::{Listing, Record, Status};
use crate::support::error::Error;
use crate::workbench::screens::results::lookups::LookupSubject;
use crate::workbench::screens::{Focus, Tab};
use crate::workbench::shell::app::fixtures::*;
use crate::workbench::shell::app::{Click, DisplayOptions, Event, State, Theme, update};

/// Terminal sizes, in columns and rows.
const SMALL: (u16, u16) = (80, 24);
const LARGE: (u16, u16) = (160, 48);

/// Draws the whole screen on a test terminal.
fn render(state: &State, size: (u16, u16)) -> TestBackend {
    render_with_options(state, size, state.display_options)
}

fn render_with_options(state: &State, (width, height): (u16, u16), display_options: DisplayOptions) -> TestBackend {
    let mut terminal = Terminal::new(TestBackend::new(width, height)).unwrap();
    terminal.draw(|frame| _ = super::draw(frame.buffer_mut(), state, display_options)).unwrap();
    terminal.backend().clone()
}

#[track_caller]
fn assert_screen_snapshot(name: &str, state: &State, size: (u16, u16)) {
    insta::assert_snapshot!(name, render(state, size), name);
}

/// The state after these events, and then these key presses. The digits 1 to 6 switch to the Data, Setup, Live,
/// Runs, Results and GPU screens. `\n` is Enter, `\x1b` is Esc, and `j` and `k` move down and up.
fn state_after(mut state: State, events: impl IntoIterator<Item = Event>, keys: &str) -> State {
    apply_events(&mut state, events);
    press(&mut state, keys);
    state
}

/// The record of a run that failed before it started training.
fn failed_record(id: &str) -> Record {
    let error =
        json!({"message": "there is no column \"dely\" in flights.parquet. Did you mean \"delay\"?", "exit_code": 2});
    let error = serde_json::from_value(error).unwrap();
    Record { status: Status::Failed, started: None, warnings: Vec::new(), error, ..running_record(id) }
}

fn no_driver_event() -> Event {
    let no_driver = MachineSnapshot {
        driver: None,
        no_gpu_reason: Some("no NVIDIA driver is installed".into()),
        ..fake_snapshot(/* GPUs */ 0, |index| Ok(busy_h100(index)))
    };
    Event::MachineSampled(no_driver)
}

fn listing_event() -> Event {
    let runs = vec![
        finished_record("0001"),
        failed_record("0003"),
        running_record("0007"),
        finished_factorization_record("0008"),
    ];
    Event::RunsListed(Listing {
        runs,
        damaged: vec![("0002".to_owned(), Error::other("run.json is damaged"))],
        ..Listing::default()
    })
}

/// The name of a screen's main snapshot, and the state that it shows. The match has no wildcard, so that a new screen
/// must have a snapshot.
fn main_snapshot(tab: Tab) -> (&'static str, State) {
    let table_state_after = |keys| state_after(initial_state(), open_table_events(AWKWARD_CSV), keys);
    match tab {
        // Space sets the target, `d` drops a column, and `:` runs the "categories" action from the command palette.
        Tab::Data => ("data", table_state_after(" kdg:categories\n")),
        // The keys set the target, go to Setup, and type -1 as a setting's value, which is refused.
        Tab::Setup => ("setup", table_state_after(" 2jj\n-1")),
        Tab::Live => ("live", state_on_live_tab()),
        Tab::Runs => ("runs", state_after(initial_state(), [listing_event(), Event::Tick(time_at(7300.0))], "4G")),
        Tab::Results => {
            let baseline = serde_json::from_value(json!({"rmse": 44.5, "mae": 28.0})).unwrap();
            let record = Record { baseline, ..finished_record("0001") };
            ("results_trees", state_after(state_with_runs(vec![record]), [], "5"))
        }
        Tab::Gpu => ("gpu", state_after(state_on_live_tab(), machine_sample_events(5.0, 2), "6")),
    }
}

#[test]
fn every_screen_matches_its_main_snapshot() {
    for &tab in Tab::ALL {
        let (name, state) = main_snapshot(tab);
        assert_eq!(state.tab, tab, "the snapshot {name} shows another screen");
        assert_screen_snapshot(name, &state, SMALL);
    }
}

#[test]
fn the_picker_and_the_empty_screens_say_what_to_do() {
    assert_screen_snapshot("picker", &initial_state(), SMALL);
    for (tab, advice) in [("2", "Press o"), ("3", "Press 1"), ("4", "Press 1"), ("5", "Press 1")] {
        assert!(render(&state_after(initial_state(), [], tab), LARGE).to_string().contains(advice), "{tab}");
    }
}

#[test]
fn detected_parsing_options_show_on_the_data_screen_and_beside_their_settings() {
    let state_after_keys = |keys| {
        state_after(
            initial_state(),
            open_table_events("Preise\n\nOrt;Preis;PLZ\nUlm;1.234,50;01067\nJena;7,25;07743\nGera;n/a;07545\n"),
            keys,
        )
    };
    // `!` shows how the file was parsed, and `/` finds a setting.
    assert_screen_snapshot("data_notes", &state_after_keys("!"), SMALL);
    for (keys, shown) in [("", "read as csv · utf-8 · separator semicolon"), ("2/decimal\x1b", "auto: comma")] {
        let screen = render(&state_after_keys(keys), SMALL).to_string();
        assert!(screen.contains(shown), "{screen}");
    }
}

#[test]
fn live_on_a_large_terminal() {
    assert_screen_snapshot("live_large", &state_on_live_tab(), LARGE);
}

#[test]
fn live_while_binning_on_the_cpu() {
    let (device, device_name) = (Some("cpu".to_owned()), Some("16 threads".to_owned()));
    let device_reason = Some("no NVIDIA driver is installed".to_owned());
    let record =
        Record { device, device_name, device_reason, device_uuid: None, started: None, ..running_record("0001") };
    // The journal has only its first entry so far.
    let binning_event = Event::RunUpdated(record.clone(), journal(1..=1)[..1].to_vec());
    assert_screen_snapshot(
        "live_binning",
        &state_after(state_with_runs(vec![record]), [binning_event, Event::Tick(time_at(0.5)), no_driver_event()], ""),
        SMALL,
    );
}

/// A replay trains a run again, to check that it gives the same model.
#[test]
fn live_after_a_replay_with_the_second_metric_zoomed_on_a_log_scale() {
    let original_run = json!({"id": "0001", "model_hash": "", "data_hash": "", "version": "", "device_name": "", "device": "", "same_device": true});
    let replay = Record {
        replay_of: serde_json::from_value(original_run).unwrap(),
        is_replay_identical: Some(true),
        ..finished_record("0002")
    };
    let opened = state_after(state_with_runs(vec![replay.clone()]), [], "\n");
    // `m` plots the next metric, `Y` switches to a log scale, and `z` zooms.
    assert_screen_snapshot(
        "live_replayed",
        &state_after(opened, [Event::RunUpdated(replay, journal(1..=300))], "mYz"),
        SMALL,
    );
}

#[test]
fn live_after_a_failure() {
    assert_screen_snapshot("live_failed", &state_after(state_with_runs(vec![failed_record("0003")]), [], "\n"), SMALL);
}

#[test]
fn interaction_log_shows_guessed_roles_in_data_and_setup() {
    assert_screen_snapshot("data_log", &state_after(initial_state(), open_table_events(INTERACTIONS_CSV), ""), SMALL);
    // The keys set `l2` to 30, and then step to the next kind of model.
    assert_screen_snapshot(
        "setup_log",
        &state_after(initial_state(), open_table_events(INTERACTIONS_CSV), "2/l2\n30\n/kind\x1bl"),
        SMALL,
    );
}

#[test]
fn live_for_a_factorization() {
    let live = |record: Record| {
        state_after(
            state_with_runs(vec![running_factorization_record("0008")]),
            [Event::RunUpdated(record, factorization_journal())],
            "",
        )
    };
    assert_screen_snapshot("live_factors", &live(running_factorization_record("0008")), SMALL);
    assert_screen_snapshot("live_factors_large", &live(finished_factorization_record("0008")), LARGE);
    let screen = render(&live(Record { final_fit_percent: Some(40), ..running_factorization_record("0008") }), SMALL)
        .to_string();
    assert!(screen.contains("final fit on every row · 40 %"), "{screen}");
}

#[test]
fn factorization_omits_scores_that_it_does_not_compute() {
    let mut journal = factorization_journal();
    let Progress::Ready(ready) = &mut journal[0].progress else { panic!() };
    // The first two metrics have only validation scores, and the third (the loss) has only training scores.
    ready.metrics[0] = Metric::Rmse;
    let mut state = state_after(
        state_with_runs(vec![running_factorization_record("0008")]),
        [Event::RunUpdated(running_factorization_record("0008"), journal)],
        "",
    );
    // `m` switches the chart to the next metric.
    for legend in ["━ valid 0.27300", "━ valid 0.13650", "━ train 0.025000"] {
        let screen = render(&state, SMALL).to_string();
        assert!(screen.contains(legend) && !screen.contains("undefined"), "{screen}");
        press(&mut state, "m");
    }
}

#[test]
fn with_no_pairs_held_out_the_loss_is_the_only_chart() {
    let mut journal = factorization_journal();
    let Progress::Ready(ready) = &mut journal[0].progress else { panic!() };
    // A run that holds out no user-item pairs has no baseline scores.
    ready.baseline.clear();
    let state = state_after(
        state_with_runs(vec![running_factorization_record("0008")]),
        [Event::RunUpdated(running_factorization_record("0008"), journal)],
        "m",
    );
    let screen = render(&state, LARGE).to_string();
    assert!(screen.contains("loss · lower is better") && !screen.contains("@10"), "{screen}");
}

#[test]
fn a_replay_on_another_device_shows_how_close_it_came() {
    let original_run = json!({"id": "0001", "model_hash": "", "data_hash": "", "version": "", "device_name": "", "device": "cpu", "same_device": false});
    for (score_difference, verdict) in
        [(0.002, "≈ Replay: close to run 0001"), (0.4, "✗ Replay: differs from run 0001")]
    {
        let replay = Record {
            replay_of: serde_json::from_value(original_run.clone()).unwrap(),
            is_replay_identical: Some(false),
            replay_agreement: Some(ModelAgreement { score_difference, top_overlap: 0.985 }),
            replay_tolerance: Some(0.05),
            ..finished_factorization_record("0008")
        };
        let screen = render(&state_after(state_with_runs(vec![replay]), [], "\n"), SMALL).to_string();
        assert!(screen.contains(verdict) && screen.contains("98.5"), "{screen}");
    }
}

#[test]
fn results_for_users_and_items() {
    // Enter shows an item's nearest items, `u` looks up a user by id, and `/` searches the items.
    assert_screen_snapshot("results_user", &results_screen_after(""), SMALL);
    assert_screen_snapshot("results_item_large", &results_screen_after("\n"), LARGE);
    assert_screen_snapshot("results_unknown_user", &results_screen_after("unobody\n"), SMALL);
    assert_screen_snapshot("results_search", &results_screen_after("/a"), SMALL);
}

#[test]
fn results_mark_held_out_hits_and_recommend_for_a_basket() {
    // `v` shows the user's held-out items. `B` adds the item under the cursor to the basket or removes it. A basket is
    // a list of items that stands for a new user's history.
    let screen = render(&results_screen_after("v"), SMALL).to_string();
    assert!(screen.contains("Held out") && screen.contains("1 hit"), "{screen}");
    // Showing the held-out items adds three ✓ marks to the screen.
    assert_eq!(
        screen.matches('✓').count() - render(&results_screen_after(""), SMALL).to_string().matches('✓').count(),
        3
    );
    let screen = render(&results_screen_after("B"), SMALL).to_string();
    assert!(screen.contains("Basket") && screen.contains("for the basket"), "{screen}");
    assert!(render(&results_screen_after("BB"), SMALL).to_string().contains("The basket is empty"));
}

/// A return is an interaction with a negative quantity, such as a product that was sent back.
#[test]
fn results_say_when_there_are_only_returns() {
    for (keys, expected) in
        [("", ["Most popular", "user has only returns"]), ("\n", ["Nearest", "item has only returns"])]
    {
        let mut state = results_screen_after(keys);
        let answer = &mut state.lookups.pages.last_mut().unwrap().result;
        match &mut answer.subject {
            LookupSubject::User { returned_every_item: has_only_returns, .. } => *has_only_returns = true,
            // An item's `value` is its number of users.
            LookupSubject::Item(item) => (item.value, answer.suggestions) = (0.0, Vec::new()),
            other => panic!("{other:?}"),
        }
        let screen = render(&state, SMALL).to_string();
        assert!(expected.iter().all(|text| screen.contains(text)), "{screen}");
    }
}

#[test]
fn results_for_runs_with_no_model() {
    for (record, advice) in [(running_factorization_record("0001"), "Press s"), (failed_record("0001"), "Press c")] {
        assert!(render(&state_after(state_with_runs(vec![record]), [], "5"), SMALL).to_string().contains(advice));
    }
}

#[test]
fn the_monitor_without_a_gpu() {
    assert_screen_snapshot("gpu_none", &state_after(initial_state(), [no_driver_event()], "6"), SMALL);
}

#[test]
fn help_lists_the_screens_keys() {
    assert_screen_snapshot("help", &state_after(state_on_live_tab(), [], "?"), SMALL);
}

#[test]
fn the_colourless_theme_draws_no_colour() {
    let is_colourless = |theme| {
        let state = state_on_live_tab();
        render_with_options(&state, SMALL, DisplayOptions { theme, ..state.display_options })
            .buffer()
            .content
            .iter()
            .all(|cell| (cell.fg, cell.bg) == (Color::Reset, Color::Reset))
    };
    assert!(!is_colourless(Theme::default()));
    assert!(is_colourless(Theme::NoColour));
}

fn mouse_event(kind: MouseEventKind, column: u16, row: u16) -> MouseEvent {
    MouseEvent { kind, column, row, modifiers: KeyModifiers::NONE }
}

#[test]
fn live_lists_the_slowest_ranks_when_not_all_fit() {
    // The statistics of one MPI rank, in a job with four GPUs on each of two hosts.
    let rank_stats = |rank: u32| {
        json!({
            "host": format!("node{}", rank / 4), "pid": 100 + rank, "device": format!("cuda:{}", rank % 4),
            "device_name": "NVIDIA H100 80GB HBM3", "rows": 42_000, "peak_bytes": 300 << 20,
            "wait_seconds": f64::from((rank + 3) % 8) / 4.0, "exchange_seconds": 1.5, "exchanged_bytes": 900 << 20,
        })
    };
    let per_rank = serde_json::from_value((0..8).map(rank_stats).collect()).unwrap();
    let record = Record { ranks: Some(8), per_rank, ..running_record("0007") };
    let state = state_after(state_on_live_tab(), [Event::RunUpdated(record, Vec::new())], "");
    assert_screen_snapshot("live_ranks", &state, SMALL);
    assert!(render(&state, LARGE).to_string().contains("7 cuda:3"));
}
