//! Tests sweeps. Each trial is an ordinary run, and a sweep can be resumed after it is stopped or killed.
//!
//! `sweep` prints its trials from best to worst. Sweeps have ids such as `s001`, and runs have ids such as `0001`.

use rustix::process::{Signal, kill_process};
use serde_json::{Value, json};

use crate::support::{EXIT_BAD_INPUT, EXIT_UNAVAILABLE, Sandbox, has_trained, worker_pid};

const BASE_CONFIG: &str = "name = 'search'\n[data]\npath = 'table.csv'\ntarget = 'y'\n[model]\nrounds = 9\n";

fn with_sweep(sweep_settings: &str) -> Sandbox {
    let sandbox = Sandbox::with_table();
    sandbox.write("sweep.toml", format!("{BASE_CONFIG}{sweep_settings}"));
    sandbox
}

#[test]
fn a_grid_shares_its_data_and_only_its_winner_sees_the_test_set() {
    let sandbox =
        with_sweep("[split]\ntest = 0.2\n[sweep.values]\nmodel.max_depth = [1, 2, 4]\n'model.max_bin' = [256, 4]");
    let trials = sandbox.json_array("sweep sweep.toml");
    assert_eq!(trials.len(), 6);
    assert!(trials.is_sorted_by_key(|trial| trial["metrics"]["valid"]["rmse"].as_f64()));
    for (position, trial) in trials.iter().enumerate() {
        let set_flag = |(key, value)| format!(" --set {key}={value}");
        let standalone_line = format!(
            "train sweep.toml --store alone{}",
            String::from_iter(trial["values"].as_object().unwrap().iter().map(set_flag))
        );
        // `train` ignores the `[sweep]` section, so this trains one run with the trial's settings.
        let standalone = sandbox.json(&standalone_line);
        assert_eq!((&trial["model_hash"], &trial["rows"]), (&standalone["model_hash"], &standalone["rows"]));
        // Only the first trial in the list, which is the best, has test scores.
        assert_eq!(trial["metrics"].get("test"), standalone["metrics"].get("test").filter(|_| position == 0));
        assert!(
            trial["memory"]["peak_bytes"].as_u64().unwrap() <= standalone["memory"]["peak_bytes"].as_u64().unwrap()
        );
        assert_eq!((&trial["pid"], &trial["sweep"]), (&trials[0]["pid"], &json!("s001")));
        assert_eq!(trial["id"], format!("{:04}", trial["trial"].as_u64().unwrap()));
        sandbox.assert_complete_journal(trial);
    }
    let has_binned_data = |trial: &&Value| {
        sandbox.read(&format!("store/runs/{}/journal.jsonl", trial["id"].as_str().unwrap())).contains("binning")
    };
    // The table is binned once for each of the two values of `max_bin`.
    assert_eq!(trials.iter().filter(has_binned_data).count(), 2);

    // Before `/best`, a sweep can be referred to by its id, by its name, as `last`, or by the id of one of its trials.
    for best in ["s001/best", "search/best", "last/best", "0002/best"] {
        assert_eq!(sandbox.json(&format!("show {best}")), trials[0]);
    }
    assert_eq!(sandbox.json("show search")["best"], trials[0]["id"]);
    assert!(sandbox.refused(EXIT_BAD_INPUT, "predict s001 table.csv").contains("s001/best"));
    assert_eq!(sandbox.json("replay s001/best")["identical"], true);
    assert!(sandbox.refused(EXIT_BAD_INPUT, "resume s001").contains("has finished"));
    sandbox.ok("rm s001");
    // Only the replay remains.
    assert_eq!((sandbox.json_array("runs").len(), sandbox.json_array("sweeps").len()), (1, 0));
}

#[test]
fn halving_extends_the_best_third_at_each_rung() {
    let sandbox =
        with_sweep("[sweep]\nmethod = 'halving'\ntrials = 9\nvalues = { 'model.eta' = { log = [0.001, 0.3] } }");
    let trials = sandbox.json_array("sweep sweep.toml");
    assert_eq!(
        Vec::from_iter(trials.iter().map(|trial| trial["rounds"].as_u64().unwrap())),
        [9, 3, 3, 1, 1, 1, 1, 1, 1]
    );
    // `model.eta` is an alias of `model.learning_rate`. With so few rounds, a higher rate is always better.
    assert!(trials.iter().rev().is_sorted_by_key(|trial| trial["values"]["model.learning_rate"].as_f64()));
    sandbox.assert_complete_journal(&trials[0]);
    assert_eq!(sandbox.json("replay s001/best")["identical"], true);
}

#[test]
fn a_recommender_sweep_reloads_data_only_when_a_data_setting_changes() {
    let sandbox = Sandbox::with_log();
    let search_space_flags = "--over model.factors=2..6 --over data.value_transform=raw,binary --set sweep.trials=4";
    let trials = sandbox.json_array(&format!(
        "sweep log.csv --user who --item what --value stars --set model.rounds=3 {search_space_flags}"
    ));
    assert_eq!(trials.iter().filter(|trial| trial["seconds"]["load"].as_f64().unwrap() > 0.0).count(), 2);
    assert_eq!(trials.len(), 4);
    for trial in &trials {
        assert_eq!(sandbox.json(&format!("replay {}", trial["id"].as_str().unwrap()))["identical"], true);
    }
}

#[test]
fn a_sweep_resumes_after_a_stop_and_a_kill() {
    // The second trial never ends by itself.
    let sandbox = with_sweep("[eval]\nearly_stopping = 0\n[sweep.values]\n'model.rounds' = [3, 10000000, 5]");
    let is_second_trial_training =
        |resume_count: u64| move |run: &Value| run["trial"] == 2 && run["resumes"] == resume_count && has_trained(run);
    sandbox.ok("sweep sweep.toml --detach");
    sandbox.wait_for(is_second_trial_training(0));
    let stopped = sandbox.json("stop last");
    assert_eq!([&stopped["id"], &stopped["status"]], ["s001", "stopped"]);

    let resumed = sandbox.json("resume last --detach");
    sandbox.wait_for(is_second_trial_training(1));
    kill_process(worker_pid(&resumed), Signal::KILL).unwrap();
    sandbox.wait_for(|run| run["status"] == "died" && sandbox.json_array("sweeps")[0]["status"] == "died");

    let table = sandbox.read("table.csv");
    sandbox.write("table.csv", table.replace(".5,", ".25,"));
    for line in ["resume s001", "resume s001 --detach", "sweep sweep.toml --detach"] {
        assert!(sandbox.refused(EXIT_BAD_INPUT, line).contains("data has changed"), "{line}");
    }
    sandbox.write("table.csv", table);
    // Running the same config again resumes the unfinished sweep.
    assert_eq!(sandbox.json("sweep sweep.toml --detach")["id"], "s001");
    sandbox.wait_for(is_second_trial_training(2));
    // This stops only the endless trial, and the sweep goes on to the third.
    sandbox.ok("stop 0002");
    sandbox.wait_for(|_| sandbox.json_array("sweeps")[0]["status"] == "finished");
    for trial in sandbox.json_array("runs") {
        sandbox.assert_complete_journal(&trial);
        assert_eq!(sandbox.json(&format!("replay {}", trial["id"].as_str().unwrap()))["identical"], true);
    }
    // There are three trials and their three replays.
    assert_eq!(sandbox.json_array("runs").len(), 6);
}

#[test]
fn a_trial_over_the_memory_budget_fails_without_ending_the_sweep() {
    let sandbox = Sandbox::with_log();
    let line = "sweep log.csv --user who --item what --set model.rounds=2 --set memory.budget=800KB --over model.factors=1024,2";
    let trials = sandbox.json_array(line);
    assert_eq!([&trials[0]["status"], &trials[1]["status"]], ["finished", "failed"]);
    assert!((1..=800_000).contains(&trials[1]["memory"]["peak_bytes"].as_u64().unwrap()), "{:#}", trials[1]);
}

#[test]
fn a_sweep_that_cannot_work_is_refused_and_leaves_nothing() {
    let sandbox = with_sweep("");
    let hundred_values = Vec::from_iter((1..=100).map(|value| value.to_string())).join(",");
    let huge_grid = String::from_iter(
        ["l1", "l2", "min_gain", "max_depth"].map(|key| format!(" --over model.{key}={hundred_values}")),
    );
    for (exit_code, flags, expected) in [
        (EXIT_BAD_INPUT, "", "nothing to sweep"),
        (EXIT_BAD_INPUT, &huge_grid, "100,000,000 combinations, and the limit is 10,000"),
        (EXIT_BAD_INPUT, "--over seed=1,2", "seed cannot be swept"),
        (EXIT_BAD_INPUT, "--over model.factors=1,2", "the model is trees"),
        (EXIT_BAD_INPUT, "--over model.eta=0..1", "above 0"),
        (EXIT_BAD_INPUT, "--over model.l2=1..2 --set sweep.method=grid", "only lists"),
        (EXIT_BAD_INPUT, "--over model.l2=1,2 --set split.method=none", "validation rows"),
        (EXIT_BAD_INPUT, "--over model.objective=l2,huber", "Set eval.metrics"),
        (EXIT_BAD_INPUT, "--over model.objective=gamma,poisson --set eval.metrics=deviance", "means something else"),
        (EXIT_BAD_INPUT, "--over model.l2=1,2 --target z", "\"z\""),
        (EXIT_BAD_INPUT, "--over model.l2=1,2 --target z --detach", "\"z\""),
        (EXIT_BAD_INPUT, "--over model.l2=1,2 --set eval.metrics=auc", "auc"),
        (EXIT_UNAVAILABLE, "--over model.l2=1,2 --set memory.budget=100", "does not fit"),
        (EXIT_UNAVAILABLE, "--over model.l2=1,2 --device cuda", "cannot train on a GPU"),
    ] {
        let refusal = sandbox.refused(exit_code, &format!("sweep sweep.toml {flags}"));
        assert!(refusal.contains(expected), "{flags}: {refusal}");
        assert_eq!((sandbox.json_array("runs").len(), sandbox.json_array("sweeps").len()), (0, 0), "{flags}");
    }
}
