//! Tests finding, tagging, comparing, queueing, sweeping and resuming runs.
//!
//! The key strings are typed one character at a time: `\n` is Enter, `\x1b` Esc and `\x08` Backspace. `j` and `k` move
//! the cursor, and `G` goes to the last row. The other keys are in `screens/runs/keys.rs`. The Runs screen lists queued
//! runs 0011 and 0010, sweep s001 (whose trials are 0004 to 0009), and runs 0003 to 0001.

use super::*;
use crate::runs::{QueueMove, Status};
use crate::service::export::ExportFormat;
use crate::service::export_job::ExportJob;
use crate::workbench::screens::runs::state::RunRow;

fn listed_ids(state: &State) -> String {
    state.runs.shown_rows().map(RunRow::id).collect::<Vec<_>>().join(" ")
}

fn ids<const COUNT: usize>(ids: [&str; COUNT]) -> Vec<String> {
    ids.map(str::to_owned).into()
}

#[test]
fn sweep_trials_are_hidden_unless_a_filter_matches() {
    for (keys, expected) in [
        ("", "0011 0010 s001 0003 0002 0001"),
        ("/DEPTH", "0002"),
        ("/#ke", "0002"),
        ("/rmse<15.33", "0007 0006 0002"),
        ("/rmse<15.33 -s001", "0002"),
        ("/rmse>=15.25 rmse<=15.25", "0002"),
        ("/stopped\n\x1b", "0011 0010 s001 0003 0002 0001"),
        // Sort by score, and then reverse the order.
        ("Oj\n", "s001 0002 0001 0003 0011 0010"),
        ("Oj\nO\n", "0003 0001 0002 s001 0011 0010"),
        // Open the sweep's leaderboard.
        ("jj\n", "0007 0006 0008 0005 0009 0004"),
        // Open the queue.
        ("Q", "s001 0011 0010"),
    ] {
        assert_eq!(listed_ids(&runs_screen_after(keys)), expected, "{keys:?}");
    }
}

#[test]
fn sorting_by_score_groups_comparable_scores() {
    let run = |id: &str, conditions_hash: &str, rmse: f64| {
        // Scores are comparable if their runs have the same `score_conditions_hash`.
        let mut run = Record { score_conditions_hash: Some(conditions_hash.to_owned()), ..finished_record(id) };
        run.metrics.valid.0[0] = (Metric::Rmse, Some(rmse));
        run
    };
    let mut state = state_with_runs(vec![run("0001", "a", 3.0), run("0002", "b", 2.0), run("0003", "a", 1.0)]);
    press(&mut state, "4Oj\n");
    assert_eq!(listed_ids(&state), "0003 0001 0002");
}

#[test]
fn compare_uses_the_selection_or_two_adjacent_runs() {
    // `C` compares. The sweep is represented by its best trial, 0007. The last case selects three trials with Space.
    let cases =
        [("G", ids(["0001", "0002"])), ("jj", ids(["0007", "0003"])), ("jj\n j G ", ids(["0007", "0008", "0004"]))];
    for (keys, expected) in cases {
        assert_eq!(press(&mut runs_screen_after(keys), "C"), [Effect::Compare(expected)]);
    }
    let mut state = comparison_state();
    // Focus the next run (`n`), and clone its settings (`c`).
    assert_eq!(press(&mut state, "nc"), [Effect::CloneConfig("0001".to_owned())]);
    // Put the plot's cursor on the best round (`b`) and zoom in (`+`). Each of these takes one Esc to undo.
    press(&mut state, "b+\x1b\x1b");
    assert_eq!(state.pane().focus, Focus::Compare);
    press(&mut state, "\x1b");
    assert_eq!(state.pane().focus, Focus::Runs);
}

#[test]
fn tagging_reordering_stopping_and_exporting_act_on_the_row_under_the_cursor() {
    assert_eq!(
        press(&mut runs_screen_after("G"), "#a, b\n"),
        [Effect::SetRunLabel("0001".into(), RunLabelKind::Tags, "a, b".to_owned())]
    );
    let (up, stop) = (Effect::ReorderQueue("0010".to_owned(), QueueMove::Up), Effect::Stop("0010".to_owned()));
    // `K` moves a run up the queue, and does nothing on the running sweep. `s` takes a run out of the queue.
    assert_eq!(press(&mut runs_screen_after("Q"), "KGKs"), [up, stop]);
    // In a sweep's leaderboard, `s` stops the sweep.
    assert_eq!(press(&mut runs_screen_after("jj\nj"), "s"), [Effect::Stop("s001".to_owned())]);
    let save = |content, path: &str| [Effect::Save(SaveRequest { content, path: path.into(), overwrite: false })];
    // `e` opens the export menu, whose second item is the curves and whose third is the predictions.
    let curves = SaveContent::Export(ExportJob::Runs { ids: ids(["0002", "0001"]), format: ExportFormat::Curves });
    assert_eq!(press(&mut comparison_state(), "ej\nboth\n"), save(curves, "both.csv"));
    let predictions = SaveContent::Export(ExportJob::Predictions { id: "0001".to_owned(), data: "-new.csv".into() });
    assert_eq!(press(&mut runs_screen_after("G"), "ejj\n-new.csv\nout\n"), save(predictions, "out.csv"));
}

#[test]
fn deleting_a_selection_asks_once_and_refuses_one_that_has_an_active_run() {
    // Select every row (`a`), and delete the selection (`D`).
    let mut state = runs_screen_after("aD");
    assert!(error_notice(&state).contains("0011 is still active"));
    // Clear the selection, select the last two rows with Space, delete them and confirm.
    assert_eq!(press(&mut state, "\x1bGk  Dy"), [Effect::RemoveRuns(ids(["0002", "0001"]))]);
    update(&mut state, Event::RunsRemoved(ids(["0002", "0001"])));
    assert_eq!((listed_ids(&state).as_str(), state.runs.selected_ids.len()), ("0011 0010 s001 0003", 0));
}

#[test]
fn resume_prompts_for_rounds_only_for_finished_runs() {
    // `R` resumes. Run 0003 was stopped, and run 0001 has finished.
    assert_eq!(press(&mut runs_screen_after("jjj"), "R"), [Effect::Resume("0003".into(), Vec::new())]);
    let mut state = runs_screen_after("G");
    // The run already has 300 rounds, so 300 is refused and the prompt stays open. One more 0 makes it 3000.
    assert_eq!(press(&mut state, "R300\n"), []);
    // The patience is made so long that early stopping never triggers.
    let changes = vec!["model.rounds=3000".to_owned(), "eval.early_stopping=10000000".to_owned()];
    assert_eq!(press(&mut state, "0\n"), [Effect::Resume("0001".into(), changes)]);
}

#[test]
fn a_run_resumed_by_another_process_is_reloaded_from_its_first_round() {
    let mut state = state_on_live_tab();
    update(&mut state, Event::RunUpdated(Record { status: Status::Died, ..running_record("0007") }, Vec::new()));
    let resumed = Record { resume_count: 1, ..running_record("0007") };
    let listed = Event::RunsListed(Listing { runs: vec![resumed.clone()], ..Listing::default() });
    assert_eq!(update(&mut state, listed), [Effect::FollowRun("0007".to_owned())]);
    update(&mut state, Event::RunUpdated(resumed, journal(1..=40)));
    assert_eq!(state.live.unwrap().latest_run.rounds.len(), 40);
}

#[test]
fn plot_cursor_shows_memory_at_its_round() {
    let mut state = state_on_live_tab();
    // Click a fifth of the way along the plot, which spans 300 rounds. Memory is sampled every 20 rounds.
    update(&mut state, Event::Click(Click::PlotPosition(0.2)));
    let live = state.live.unwrap();
    let run_at_cursor = live.latest_run.state_at_cursor(&live.viewport).unwrap();
    assert_eq!((live.viewport.cursor, run_at_cursor.latest_resource_sample.unwrap().round), (Some(61.0), 60));
    // In the fixture's journal, the histograms grow by 1 MiB a round, up to 256 MiB.
    assert_eq!((live.latest_run.memory.total_bytes() - run_at_cursor.memory.total_bytes()) >> 20, 256 - 60);
}

#[test]
fn a_sweep_starts_from_the_form_and_opens_its_leaderboard() {
    let mut state = state_with_table();
    // In Setup, find max_depth and sweep it (`~`) over `2, x`. That is invalid, so the prompt stays open.
    press(&mut state, " 2/max_depth\x1b~2, x\n");
    assert_eq!(state.focus(), Focus::Prompt);
    press(&mut state, "\x083\n");
    assert_eq!(state.setup.trial_count(), Some(&Ok(2)));
    // `S` starts the sweep.
    assert!(matches!(&press(&mut state, "S")[..], [Effect::LaunchSweep(config), ..] if config.is_sweep()));
    update(&mut state, Event::SweepLaunched(Ok(listing_with_sweep().sweeps.remove(0))));
    assert_eq!(state.pane().focus, Focus::Sweep);
}

#[test]
fn brackets_step_through_setup_sections_and_t_trains_from_the_start_button() {
    let mut state = state_with_table();
    press(&mut state, " 2]]]");
    assert_eq!(state.setup.current_setting().map(|setting| setting.key), Some("eval.metrics"));
    assert!(matches!(&press(&mut state, "[[[t")[..], [Effect::Launch(_), ..]));
}
