//! Tests `tune`. Its result is an ordinary run, whose model is an ensemble of some of its trials. Its search is
//! repeatable, and can be resumed after it is stopped or killed.
//!
//! In a run's JSON, `tune` summarises the search, and `search` lists its trials.

use std::fmt::Write;

use rustix::process::{Signal, kill_process};
use serde_json::Value;

use crate::support::{EXIT_BAD_INPUT, EXIT_OK, Sandbox, has_ended, json_of, worker_pid};

const TUNE: &str = "tune table.csv --target y --set data.drop=high --set model.rounds=8 --set split.folds=3";

/// Runs a command line, training up to `fit_count` models at once, and returns its JSON output.
fn run_with_parallel_fits(sandbox: &Sandbox, fit_count: u32, line: &str) -> Value {
    json_of(
        EXIT_OK,
        sandbox
            .command(&format!("{line} --json"))
            .env("HOTHOUSE_PARALLEL_FITS", fit_count.to_string())
            .output()
            .unwrap(),
    )
}

fn csv_column(csv: &str, name: &str) -> Vec<f64> {
    let position = csv.lines().next().unwrap().split(',').position(|heading| heading == name).unwrap();
    csv.lines().skip(1).map(|line| line.split(',').nth(position).unwrap().parse().unwrap()).collect()
}

fn valid_rmse(run: &Value) -> f64 {
    run["metrics"]["valid"]["rmse"].as_f64().unwrap()
}

#[test]
fn a_tuned_run_beats_the_defaults_and_replays_without_searching() {
    let sandbox = Sandbox::with_table().with_real_defaults();
    let tuned = sandbox.json(&format!("{TUNE} --trials 6"));
    assert_eq!(sandbox.json_array("runs").len(), 1);
    assert_eq!(tuned["search"]["trials"].as_array().unwrap().len(), 6);

    let defaults = sandbox.json(&TUNE.replacen("tune", "train", 1));
    assert_eq!(tuned["tune"]["default_score"].as_f64().unwrap(), valid_rmse(&defaults));
    assert!(valid_rmse(&tuned) < valid_rmse(&defaults));

    let comparison = &sandbox.json("compare 0002 0001")["differences"][0];
    let against_defaults = &tuned["tune"]["against_defaults"];
    assert_eq!(against_defaults["verdict"].as_str().unwrap(), comparison["verdict"]);
    // These are the ends of the confidence interval of the difference in scores.
    for bound in ["low", "high"] {
        assert!((against_defaults[bound].as_f64().unwrap() - comparison[bound].as_f64().unwrap()).abs() < 1e-4);
    }
    // Trial 1 has the default settings.
    for trial in tuned["search"]["trials"].as_array().unwrap().iter().filter(|trial| trial["number"] != 1) {
        let expected = trial["score"].as_f64().map(|score| score - valid_rmse(&defaults));
        let difference = trial["against_defaults"]["difference"].as_f64();
        assert!(expected.is_none_or(|expected| (difference.unwrap() - expected).abs() < 1e-4), "{trial}");
    }
    // `close_trials` counts the trials that are within noise of the best one.
    assert!(tuned["tune"]["close_trials"].is_u64());

    let held_out = sandbox.ok("predict 0001 --held-out");
    let (actual, predicted) = (csv_column(&held_out, "actual"), csv_column(&held_out, "prediction"));
    let squared_error_sum: f64 =
        actual.iter().zip(&predicted).map(|(actual, predicted)| (actual - predicted).powi(2)).sum();
    assert!(((squared_error_sum / actual.len() as f64).sqrt() / valid_rmse(&tuned) - 1.0).abs() < 1e-5);

    let replayed = sandbox.json("replay 0001");
    assert_eq!(replayed["identical"], true);
    assert_eq!(replayed.get("tune"), None);
    assert!((valid_rmse(&replayed) / valid_rmse(&tuned) - 1.0).abs() < 1e-9);
    assert!(replayed["memory"]["peak_bytes"].as_u64() <= replayed["memory"]["predicted_bytes"].as_u64());
    // The ensemble was trained on every row, so permutation importance comes from a model with the default settings.
    assert!(sandbox.ok("explain 0001").contains("untuned settings"));
    let refit = sandbox.json("refit 0001");
    assert_eq!(refit["final"]["rounds"], tuned["final"]["rounds"]);
    assert!(refit["metrics"]["train"]["rmse"].is_null(), "{refit:#}");
    let shown = sandbox.ok("show last");
    assert!(!shown.contains("validation model"));
    assert!(shown.contains(&format!("an ensemble with {} rounds", refit["final"]["rounds"])), "{shown}");
}

#[test]
fn invalid_tune_requests_and_changes_to_an_ensemble_are_refused() {
    let sandbox = Sandbox::with_table().with_real_defaults();
    sandbox.ok(&format!("{TUNE} --trials 2"));
    sandbox.ok("export 0001 --format config -o tuned.toml");
    for (line, expected) in [
        ("resume 0001 --set model.rounds=20", "cannot be extended"),
        ("sweep tuned.toml --over model.l2=1,2", "cannot be swept"),
        ("tune tuned.toml", "already an ensemble"),
        ("tune table.csv --target y --time soon", "tune.time must be a time"),
        ("tune table.csv --target y --trials 0", "tune.trials must be"),
        ("tune table.csv --target y --set split.method=none", "cannot compare its trials"),
        ("tune table.csv --target missing", "\"missing\""),
    ] {
        let refusal = sandbox.refused(EXIT_BAD_INPUT, line);
        assert!(refusal.contains(expected), "{line}: {refusal}");
    }
    assert_eq!(sandbox.json_array("runs").len(), 1);
}

/// Each member of a tuned ensemble has its own settings. Fitted features are those that are learned from the
/// training rows, such as target statistics.
#[test]
fn members_with_different_fitted_features_average_into_one_model() {
    let sandbox = Sandbox::new().with_real_defaults();
    let mut table = "shop,town,x,y\n".to_owned();
    for row in 0..300_usize {
        let (shop, town, x) = (row * 7 % 23, row * 11 % 13, row % 17);
        writeln!(table, "s{shop},t{town},{x},{}", shop * 5 % 9 + town % 4 + x / 5).unwrap();
    }
    sandbox.write("table.csv", table);
    let train_and_predict = |members: &[&str]| {
        let member = |settings| format!("{{ weight = 1, rounds = 4, settings = {{ {settings} }} }}");
        let members = Vec::from_iter(members.iter().map(member)).join(", ");
        let base_config =
            "data.path = 'table.csv'\ndata.target = 'y'\nmodel.objective = 'squared_error'\nmodel.rounds = 2";
        sandbox.write("ensemble.toml", format!("{base_config}\nsplit.valid = 0.2\ntune.members = [{members}]"));
        sandbox.ok("train ensemble.toml");
        csv_column(&sandbox.ok("predict last table.csv"), "prediction")
    };
    let members = ["features.max_direct_levels = 0", "features.statistics = false", "features.prior = 50"];
    let member_predictions = members.map(|member| train_and_predict(&[member]));
    assert_ne!(member_predictions[0], member_predictions[1]);
    for (row, combined) in train_and_predict(&members).into_iter().enumerate() {
        let mean = member_predictions.iter().map(|predictions| predictions[row]).sum::<f64>() / 3.0;
        assert!((combined - mean).abs() < 1e-4, "row {row}: {combined} and {mean}");
    }
}

#[test]
fn a_search_gives_the_same_model_at_any_concurrency_and_after_interruptions() {
    let sandbox = Sandbox::with_table().with_real_defaults();
    let line = "tune table.csv --target high --set data.drop=y --set model.rounds=6 --set split.folds=2 --trials 30";
    let uninterrupted = run_with_parallel_fits(&sandbox, 3, &format!("{line} --store whole"));
    // An adaptive trial is one whose settings were proposed from the results of earlier trials.
    assert!(uninterrupted["search"]["trials"].as_array().unwrap().iter().any(|trial| trial["name"] == "adaptive"));

    let trials_text = || std::fs::read_to_string(sandbox.path("store/runs/0001/trials.jsonl")).unwrap_or_default();
    let wait_for_trials =
        |count: usize| sandbox.wait_for(|run| trials_text().lines().count() >= count || has_ended(run));
    sandbox.ok(&format!("{line} --detach"));
    wait_for_trials(2);
    let stopped = sandbox.json("stop last");
    // `members` is the number of trials that the tuned model averages.
    assert!(stopped["tune"]["members"].as_u64() >= Some(1));
    sandbox.ok("predict last table.csv");

    // On a fast machine the search may have finished by now.
    let trials_at_stop = trials_text();
    if stopped["status"] == "stopped" {
        let resumed = sandbox.json("resume last --detach");
        wait_for_trials(trials_at_stop.lines().count() + 2);
        kill_process(worker_pid(&resumed), Signal::KILL).ok();
        if sandbox.wait_for(has_ended)["status"] != "finished" {
            sandbox.ok("resume last");
        }
    }
    assert!(trials_at_stop.lines().all(|trial| trials_text().contains(trial)), "a finished trial was repeated");
    assert_eq!(sandbox.json("show last")["model_hash"], uninterrupted["model_hash"]);
}

#[test]
fn parallel_and_sequential_fits_give_the_same_models() {
    let sandbox = Sandbox::with_table().with_real_defaults();
    let shared_arguments = "table.csv --target y --set model.rounds=6 --set model.final_seeds=3";
    let [sequential, parallel] =
        [1, 3].map(|fit_count| run_with_parallel_fits(&sandbox, fit_count, &format!("train {shared_arguments}")));
    assert_eq!(sequential["model_hash"], parallel["model_hash"]);
    assert_eq!(sequential["folds"], parallel["folds"]);

    let sweep = |fit_count| {
        run_with_parallel_fits(
            &sandbox,
            fit_count,
            &format!("sweep {shared_arguments} --over model.max_depth=1,2,3,4,5 --fresh"),
        )
    };
    let [sequential, parallel] = [1, 3].map(sweep);
    for (sequential, parallel) in sequential.as_array().unwrap().iter().zip(parallel.as_array().unwrap()) {
        for field in ["trial", "model_hash", "folds"] {
            assert_eq!(sequential[field], parallel[field], "{field}");
        }
    }
}

#[test]
fn an_adaptive_sweep_reports_setting_importance_and_the_default_score() {
    let sandbox = Sandbox::with_table();
    let shared_arguments = "table.csv --target y --set model.rounds=4";
    let search_space_flags = "--over model.learning_rate=log:0.001..0.5 --over model.l1=0..0.001";
    let trials = sandbox.json_array(&format!(
        "sweep {shared_arguments} {search_space_flags} --set sweep.method=tpe --set sweep.trials=16"
    ));
    assert_eq!(trials.len(), 16);
    // The list starts with the best trial. `trial` is its number, and the first eight have random settings.
    assert!(trials[0]["trial"].as_u64() > Some(8), "the best trial was one of the random ones");

    let search = &sandbox.json("show s001")["search"];
    assert_eq!(search["importance"][0]["key"], "model.learning_rate");
    assert_eq!(
        search["best_so_far"].as_array().unwrap().last().unwrap()["score"].as_f64(),
        Some(valid_rmse(&trials[0]))
    );
    assert_eq!(search["default_score"].as_f64(), Some(valid_rmse(&sandbox.json(&format!("train {shared_arguments}")))));
}

#[test]
fn the_best_of_many_trials_on_noise_does_not_claim_to_beat_a_constant() {
    let sandbox = Sandbox::new().with_real_defaults();
    let noise = |seed: usize| blake3::hash(&seed.to_le_bytes()).as_bytes()[0];
    let rows = (0..120)
        .map(|row| format!("{},{},{},{}.5\n", noise(row), noise(row + 200), noise(row + 400), noise(row + 600)));
    sandbox.write("noise.csv", "a,b,c,y\n".to_owned() + &rows.collect::<String>());
    let tuned =
        sandbox.json("tune noise.csv --target y --set model.rounds=4 --set model.learning_rate=0.3 --trials 16");
    assert!(valid_rmse(&tuned) > 0.985 * tuned["baseline"]["rmse"].as_f64().unwrap(), "{tuned:#}");
}
