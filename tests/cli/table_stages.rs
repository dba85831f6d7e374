//! Tests the stages of training on a table with Hothouse's defaults. First, cross-validation chooses one best round
//! for all the folds. Then the final fit trains on the training and validation rows together.

use rustix::process::{Signal, kill_process};
use serde_json::{Value, json};

use crate::support::{QUICK_TRAIN, Sandbox, has_ended, number, worker_pid};

/// Trains until early stopping, with a learning rate that needs few rounds. `QUICK_TRAIN` instead trains 8 rounds.
const TRAIN_TO_EARLY_STOP: &str =
    "train table.csv --target y --device cpu --set data.drop=high --set model.learning_rate=0.3";

/// A sandbox normally turns off the default cross-validation and final fit, but this one does not.
fn with_table_and_real_defaults() -> Sandbox {
    Sandbox::with_table().with_real_defaults()
}

fn tree_count(sandbox: &Sandbox, id: &str) -> u64 {
    let model: Value = serde_json::from_str(&sandbox.read(&format!("store/runs/{id}/model.json"))).unwrap();
    model["trees"].as_array().unwrap().len() as u64
}

#[test]
fn a_small_table_defaults_to_five_folds_and_a_final_fit_of_five_seeds() {
    let sandbox = with_table_and_real_defaults();
    let run = sandbox.json(TRAIN_TO_EARLY_STOP);
    let best_rounds = Vec::from_iter(run["folds"].as_array().unwrap().iter().map(|fold| &fold["best_round"]));
    assert_eq!(best_rounds, [&run["best_round"]; 5]);
    assert_eq!(run["ending"], "early_stopping");
    assert!(number(&run["rounds"]) >= number(&run["best_round"]) + 20.0, "{run:#}");
    sandbox.assert_complete_journal(&run);

    // The final fit has all 396 labelled rows. Its number of rounds is the best round times the square
    // root of the ratio of its rows to a fold's training rows.
    let rounds = (number(&run["best_round"]) * (396.0 / number(&run["rows"]["train"])).sqrt()).round() as u64;
    assert_eq!(run["final"], json!({"rows": 396, "rounds": rounds}));
    assert_eq!(tree_count(&sandbox, "0001"), 5 * rounds);
    let config = sandbox.read("store/runs/0001/config.toml");
    for setting in ["folds = 5", "final_seeds = 5", "subsample = 0.8", "max_depth = 4", "early_stopping = 20"] {
        assert!(config.lines().any(|line| line == setting), "{setting} in\n{config}");
    }
    // The list of runs does not show the huge round limit that stands for "until early stopping".
    assert!(!sandbox.ok("runs").contains("1000000"));
    let summary = sandbox.ok("show 1");
    assert!(!summary.contains("model.rounds="), "{summary}");
    assert!(summary.contains("valid in the last fold") && summary.contains("all folds pooled"), "{summary}");
    assert_eq!(sandbox.json("replay 1")["identical"], true);
    assert_eq!(sandbox.json("refit 1")["model_hash"], run["model_hash"]);
    assert!(sandbox.ok("evaluate 1 table.csv").contains("was trained on this file"));
}

#[test]
fn averaged_seeds_predict_the_mean_of_the_seeds_own_models() {
    let sandbox = with_table_and_real_defaults();
    let predictions = |settings: &str| {
        sandbox.ok(&format!("{QUICK_TRAIN} --set split.method=none --set model.learning_rate=0.5 {settings}"));
        Vec::from_iter(sandbox.json_array("predict last table.csv").iter().map(|row| number(&row["prediction"])))
    };
    // A final fit averages several models, whose consecutive seeds differ by this amount.
    let seed_spacing = 1_u64 << 40;
    let (first, second) = (predictions("--set seed=0"), predictions(&format!("--set seed={seed_spacing}")));
    assert_ne!(first, second);
    for (row, average) in predictions("--set model.final_seeds=2").into_iter().enumerate() {
        assert!((average - (first[row] + second[row]) / 2.0).abs() < 1e-4, "row {row}");
    }
}

#[test]
fn an_explicit_split_validation_file_or_round_count_is_respected() {
    let sandbox = with_table_and_real_defaults();
    let run = sandbox.json(&format!("{QUICK_TRAIN} --set split.valid=0.2 --set split.test=0.25"));
    assert_eq!(run["folds"], Value::Null);
    // The final fit leaves out the test set, which is a quarter of the 396 labelled rows, but `refit` includes it.
    assert_eq!(run["final"], json!({"rows": 297, "rounds": 8}));
    assert_eq!(tree_count(&sandbox, "0001"), 8);
    assert_eq!(sandbox.json("refit 1")["rows"]["train"], 396);

    sandbox.write("valid.csv", "x,colour,y,high\n1000,red,5,no\n2000,blue,9,yes\n");
    for settings in ["--set data.valid=valid.csv", "--set split.method=none", "--preset plain"] {
        let run = sandbox.json(&format!("{QUICK_TRAIN} {settings}"));
        assert_eq!((&run["final"], &run["folds"]), (&Value::Null, &Value::Null), "{settings}");
    }
}

#[test]
fn the_final_fit_of_a_time_split_leaves_out_only_the_test_set_and_the_gap_before_it() {
    let sandbox = Sandbox::new().with_real_defaults();
    sandbox.write(
        "t.csv",
        "step,x,y\n".to_owned() + &String::from_iter((0..100).map(|row| format!("{row},{},{}.5\n", row % 7, row % 7))),
    );
    let split = "--set split.method=time --set split.column=step --set split.test=0.2 --set split.gap=5";
    let run = sandbox.json(&format!("train t.csv --target y --device cpu --set model.rounds=3 {split}"));
    // Of the 100 rows, 20 are the test set and 5 are the gap.
    assert_eq!(run["final"]["rows"], 75);
}

#[test]
fn resuming_with_more_rounds_gives_the_model_and_the_scores_of_a_longer_run() {
    let sandbox = with_table_and_real_defaults();
    let short = sandbox.json(QUICK_TRAIN);
    let resumed = sandbox.json("resume 1 --set model.rounds=14");
    let long = sandbox.json(&format!("{QUICK_TRAIN} --set model.rounds=14"));
    assert_ne!(resumed["model_hash"], short["model_hash"]);
    for key in ["model_hash", "metrics", "folds", "final", "best_round"] {
        assert_eq!(resumed[key], long[key], "{key}");
    }
    assert_eq!(sandbox.ok("predict 1 --held-out"), sandbox.ok("predict 2 --held-out"));
}

#[test]
fn a_run_killed_in_its_final_fit_still_predicts_and_resumes_to_the_same_model() {
    let sandbox = with_table_and_real_defaults();
    let line = format!("{QUICK_TRAIN} --set split.folds=0 --set model.final_seeds=100 --set model.max_depth=2");
    let uninterrupted = sandbox.json(&line);
    sandbox.ok(&format!("{line} --detach"));
    // `final_percent` is the progress of the final fit, so it shows that the fit has begun.
    let run = sandbox.wait_for(|run| run["id"] == "0002" && (run["final_percent"].is_number() || has_ended(run)));
    kill_process(worker_pid(&run), Signal::KILL).ok();
    let killed = sandbox.wait_for(has_ended);
    // On a busy machine the run may finish before the signal is sent.
    if killed["final"].is_null() {
        assert!(killed["warnings"].to_string().contains("uses its validation model"), "{killed:#}");
        assert_eq!(sandbox.json_array("predict 2 table.csv").len(), 400);
        sandbox.ok("resume 2");
    }
    assert_eq!(sandbox.json("show 2")["model_hash"], uninterrupted["model_hash"]);
}

#[test]
fn a_sweep_ranks_by_cross_validation_and_only_its_winner_has_a_final_fit() {
    let sandbox = with_table_and_real_defaults();
    let trials =
        sandbox.json_array(&format!("{} --over model.learning_rate=0.01,0.5", QUICK_TRAIN.replace("train", "sweep")));
    let standalone = sandbox.json(&format!("{QUICK_TRAIN} --set model.learning_rate=0.5"));
    for key in ["model_hash", "metrics", "final"] {
        assert_eq!(trials[0][key], standalone[key], "{key}");
    }
    assert_eq!(trials[1]["final"], Value::Null);
    // `pooled` means that the folds share one best round.
    assert_eq!(trials[1]["cross_validation"]["pooled"], true);
}

#[test]
fn folds_that_do_not_stay_in_memory_give_the_same_run() {
    let sandbox = with_table_and_real_defaults();
    let line =
        format!("{TRAIN_TO_EARLY_STOP} --set model.final_seeds=1 --set eval.early_stopping=3 --set eval.every=2");
    // With any memory budget, only one fold is kept at a time, so a fold is binned again when it is next needed.
    let (in_memory, rebinned) = (sandbox.json(&line), sandbox.json(&format!("{line} --set memory.budget=1GiB")));
    assert_eq!((&in_memory["model_hash"], &in_memory["folds"]), (&rebinned["model_hash"], &rebinned["folds"]));
}
