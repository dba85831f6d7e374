//! Tests the screens for the list of runs, sweeps, the queue and comparisons, and their mouse and ASCII modes.

use super::*;

fn assert_shows(state: &State, size: (u16, u16), expected: &[&str]) {
    let screen = render(state, size).to_string();
    assert!(expected.iter().all(|text| screen.contains(text)), "{expected:?}\n{screen}");
}

#[test]
fn runs_sweeps_and_the_queue() {
    // The strings are key presses: `G` goes to the last row, `j` and `k` move down and up, Space selects, Enter opens,
    // and `Q` shows the queue.
    assert_screen_snapshot("runs_selected", &runs_screen_after("Gk k"), SMALL);
    assert_screen_snapshot("sweep", &runs_screen_after("jj\nj"), SMALL);
    assert_screen_snapshot("queue", &runs_screen_after("Q"), SMALL);
}

#[test]
fn runs_validated_on_different_rows_are_marked_as_not_comparable() {
    let expected = ["the split differs (seed)", "valid rmse (seed 1)", "valid rmse (seed 0)", "B not comparable"];
    assert_shows(&comparison_state_with_seed(1), SMALL, &expected);
    // ◆ marks the best score, which only comparable runs have.
    assert!(!render(&comparison_state_with_seed(1), SMALL).to_string().contains("15.250 ◆"));
    assert_shows(&comparison_state(), SMALL, &["15.250 ◆"]);
}

#[test]
fn a_comparison_shows_the_settings_that_differ() {
    assert_screen_snapshot("compare", &comparison_state(), SMALL);
    // `n` focuses the next run, and `b` moves the cursor to its best round. The screen labels the runs A and B.
    assert_shows(
        &state_after(comparison_state(), [], "nb"),
        LARGE,
        &["at round 250", "A –", "B 16.760", "model.max_depth"],
    );
}

#[test]
fn the_plot_cursor_shows_the_scores_and_memory_at_its_round() {
    // A click's position is a fraction of the plot's width, which spans 300 rounds. `W` smooths the curves.
    let state = state_after(state_on_live_tab(), [Event::Click(Click::PlotPosition(0.2))], "");
    assert_shows(&state, SMALL, &["at round 61", "train 20.989", "as of round 60"]);
    assert_shows(
        &state_after(state, [Event::Click(Click::PlotPosition(0.36))], "W"),
        LARGE,
        &["valid undefined", "smoothed over 5"],
    );
}

#[test]
fn splits_folds_and_test_scores_are_shown() {
    let scores = |rmse: f64| json!({ "rmse": rmse });
    let row_counts = json!({"read": 900, "skipped": 0, "train": 600, "valid": 200});
    let split_summary = json!({"valid": {"rows": 200, "from": "2024-07-01", "to": "2024-09-30", "positives": 8}});
    let fold = json!({"fold": 1, "rows": row_counts, "parts": split_summary, "best_round": 9, "metrics": {"train": {}, "valid": scores(16.5)}});
    let mut record = Record {
        split_summary: serde_json::from_value(split_summary).unwrap(),
        folds: vec![serde_json::from_value(fold).unwrap()],
        cross_validation: serde_json::from_value(json!({"mean": scores(16.0), "std": scores(0.5)})).unwrap(),
        ..finished_record("0001")
    };
    record.metrics.test = serde_json::from_value(scores(17.25)).unwrap();
    let state = state_after(state_with_runs(vec![record]), [], "\n");
    assert_shows(&state, SMALL, &["rmse 16.000 ± 0.50000", "test rmse 17.250"]);
    // `I` opens the run's details.
    assert_shows(
        &state_after(state, [], "I"),
        LARGE,
        &["2024-07-01 to 2024-09-30, 8 positives", "fold 1", "rmse 16.500"],
    );
}

#[test]
fn a_click_acts_on_the_item_drawn_at_its_position() {
    let mut state = runs_screen_after("");
    // Each case is the text to click and the focus afterwards. The first click moves to the sweep's row, and the second
    // opens it.
    for (text, focus) in
        [("s001", Focus::Runs), ("s001", Focus::Sweep), ("2 Setup", Focus::Form), ("? help", Focus::TextPage)]
    {
        let mut buffer = Buffer::empty(Rect::new(0, 0, 80, 24));
        let zones = crate::workbench::shell::ui::draw(&mut buffer, &state, state.display_options).click_zones;
        let starts_with_text = |position: &Position| {
            (position.x..80).map(|x| buffer[(x, position.y)].symbol()).collect::<String>().starts_with(text)
        };
        let position = buffer.area.positions().find(starts_with_text).unwrap();
        let click =
            zones.click_for(mouse_event(MouseEventKind::Down(MouseButton::Left), position.x, position.y)).unwrap();
        update(&mut state, Event::Click(click));
        assert_eq!(state.focus(), focus, "{text}");
    }
}

#[test]
fn every_symbol_has_an_ascii_substitute() {
    // `jj\n` opens a sweep, `Q` the queue, and `6` the GPU screen.
    let screens = [
        state_on_live_tab(),
        runs_screen_after("jj\n"),
        runs_screen_after("Q"),
        state_after(initial_state(), open_table_events(INTERACTIONS_CSV), ""),
        state_after(state_on_live_tab(), [], "6"),
    ];
    for mut state in screens {
        // A symbol with no ASCII substitute would be drawn as `?`.
        let question_mark_count = |state: &State| render(state, LARGE).to_string().matches('?').count();
        let count_in_unicode = question_mark_count(&state);
        state.display_options.is_ascii = true;
        assert!(
            render(&state, LARGE).to_string().is_ascii() && question_mark_count(&state) == count_in_unicode,
            "{}",
            render(&state, LARGE)
        );
    }
}
