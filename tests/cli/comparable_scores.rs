//! Scores are compared or ranked only if they measure the same thing on the same rows.

use serde_json::{Value, json};

use crate::support::{EXIT_BAD_INPUT, QUICK_TRAIN, Sandbox, has_trained};
use crate::trained_rows::distinct_rows_csv;

/// The rows of the score table of `compare 1 2` whose names start with `score_name`.
fn score_rows(sandbox: &Sandbox, score_name: &str) -> Vec<Value> {
    let rows = sandbox.json("compare 1 2")["scores"].as_array().unwrap().clone();
    rows.into_iter().filter(|row| row["label"].as_str().unwrap().starts_with(score_name)).collect()
}

/// Asserts that `compare 1 2` puts the two runs' values of this score on separate rows, marks neither as best, and
/// gives a warning.
#[track_caller]
fn assert_not_compared(sandbox: &Sandbox, score_name: &str) {
    let rows = score_rows(sandbox, score_name);
    assert_eq!(rows.len(), 2, "{rows:?}");
    assert!(rows.iter().all(|row| row["best"] == json!([])), "{rows:?}");
    assert_ne!(sandbox.json("compare 1 2")["warnings"], json!([]));
}

#[test]
fn incomparable_tree_scores_are_on_separate_rows() {
    let quantile = "--set model.objective=quantile";
    for (first_flags, second_flags, score_name) in [
        (quantile, "--set model.objective=quantile --set model.quantile=0.9", "valid pinball"),
        (quantile, "--set model.objective=quantile --set model.quantile=0.9", "valid mae"),
        ("--set model.objective=poisson", "--set model.objective=tweedie", "valid deviance"),
        ("", "--set data.weight=x", "valid rmse"),
        ("", "--set data.filter=x>5", "valid rmse"),
        ("", "--set seed=1", "valid rmse"),
    ] {
        let sandbox = Sandbox::with_table();
        sandbox.ok(&format!("{QUICK_TRAIN} {first_flags}"));
        sandbox.ok(&format!("{QUICK_TRAIN} {second_flags}"));
        assert_not_compared(&sandbox, score_name);
        // A report has one section headed "Curves" only if the curves of all its runs can be plotted together.
        assert!(!sandbox.ok("export 1 2 --format report").contains("Curves</h2>"), "{second_flags}");
    }
}

#[test]
fn recommenders_with_different_value_columns_are_not_compared() {
    let sandbox = Sandbox::with_log();
    // `log.csv` is an interaction log. With `data.guess=[]`, no value column is guessed, so the first run has none.
    for flags in ["--set data.guess=[]", "--value stars"] {
        sandbox.ok(&format!("train log.csv --user who --item what --set model.factors=2 --set model.rounds=2 {flags}"));
    }
    assert_not_compared(&sandbox, "valid ndcg@10");
}

#[test]
fn the_same_metric_is_compared_across_objectives() {
    let sandbox = Sandbox::with_table();
    sandbox.ok(&format!("{QUICK_TRAIN} --set model.objective=absolute_error --set model.learning_rate=0.01"));
    sandbox.ok(QUICK_TRAIN);
    // `best` holds positions among the compared runs, from 0, so this is the second run.
    assert_eq!(score_rows(&sandbox, "valid rmse")[0]["best"], json!([1]));
}

#[test]
fn a_cross_validated_run_is_compared_by_its_mean() {
    let sandbox = Sandbox::with_table();
    let run = sandbox.json(&format!("{QUICK_TRAIN} --set split.folds=3"));
    sandbox.ok(QUICK_TRAIN);
    let mean = &run["cross_validation"]["mean"]["rmse"];
    assert_eq!(score_rows(&sandbox, "folds' mean rmse")[0]["values"], json!([mean, null]));
    assert_eq!(score_rows(&sandbox, "valid rmse")[0]["values"][0], Value::Null);
    assert!(sandbox.ok("evaluate 1 table.csv").contains("(mean of 3 folds)"));
}

#[test]
fn a_trial_stopped_after_one_fold_cannot_win_a_sweep() {
    let sandbox = Sandbox::with_table();
    let settings = "--set split.folds=2 --set eval.early_stopping=0 --set model.max_depth=2";
    sandbox.ok(&format!("sweep table.csv --target y {settings} --over model.rounds=1,10000000 --detach"));
    let endless = sandbox.wait_for(|run| run["trial"] == 2 && has_trained(run) && run["rounds"].as_u64() > Some(20));
    let stopped = sandbox.json(&format!("stop {}", endless["id"].as_str().unwrap()));
    sandbox.wait_for(|_| sandbox.json("show s001")["status"] == "finished");
    // `s001/best` names the winning trial of the first sweep.
    let best = sandbox.json("show s001/best");
    let rmse = |scores: &Value| scores["rmse"].as_f64().unwrap();
    // The stopped trial's score on its one fold is better than the winner's mean, and yet it does not win.
    assert!(rmse(&stopped["metrics"]["valid"]) < rmse(&best["cross_validation"]["mean"]));
    assert_eq!(best["trial"], 1);
    assert!(sandbox.ok("show s001").contains("one fold"));
}

#[test]
fn accuracy_uses_the_saved_threshold() {
    let sandbox = Sandbox::new();
    // The target `y` has two classes, and the two files have no row in common.
    sandbox.write("train.csv", distinct_rows_csv(0..500));
    sandbox.write("valid.csv", distinct_rows_csv(500..700));
    let settings = "--set data.valid=valid.csv --set eval.metrics=accuracy --set model.rounds=30";
    let trained = sandbox.json(&format!("train train.csv --target y {settings}"));
    sandbox.ok("threshold last --value 0.9");
    let predicted = sandbox.json_array("predict last valid.csv --keep y");
    let expected_accuracy = json!(predicted.iter().filter(|row| row["prediction"] == row["y"]).count() as f64 / 200.0);
    assert_ne!(trained["metrics"]["valid"]["accuracy"], expected_accuracy);

    assert_eq!(sandbox.json("evaluate last valid.csv")["metrics"]["accuracy"], expected_accuracy);
    // This is the reference score for permutation importance, with no column shuffled.
    assert_eq!(sandbox.json("explain last")["permutation"]["score"], expected_accuracy);
    assert_eq!(sandbox.json("show last")["metrics"]["valid"]["accuracy"], expected_accuracy);
    for command_line in ["evaluate last valid.csv", "show last"] {
        assert!(sandbox.ok(command_line).contains("accuracy is at this threshold"), "{command_line}");
    }
    sandbox.ok("threshold last --clear");
    assert_eq!(sandbox.json("show last")["metrics"], trained["metrics"]);
}

#[test]
fn refit_refuses_data_that_has_changed() {
    let train_recommender = "train log.csv --user who --item what --set model.factors=2 --set model.rounds=2";
    for (sandbox, command_line, data_file, extra_row) in [
        (Sandbox::with_table(), QUICK_TRAIN, "table.csv", "1,red,3.5,no\n"),
        (Sandbox::with_log(), train_recommender, "log.csv", "u1,2,3\n"),
    ] {
        sandbox.ok(command_line);
        sandbox.write(data_file, sandbox.read(data_file) + extra_row);
        let refusal = sandbox.refused(EXIT_BAD_INPUT, "refit last");
        assert!(refusal.contains("its data has changed"), "{refusal}");
        assert!(refusal.contains("hothouse train again.toml"), "{refusal}");
        assert_eq!(sandbox.json_array("runs").len(), 1);
    }
}
