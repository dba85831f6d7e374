//! Tests sweeps, comparisons, exports, the queue and resuming in the workbench. `press` takes the keys to type and then
//! the text to wait for. docs/reference/keys.md lists the keys.

use std::collections::BTreeSet;
use std::fs;
use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal, kill_process};
use serde_json::Value;

use crate::support::{PROGRAM, Sandbox, TIMEOUT};

/// Waits until the store has `count` runs and all have ended, and returns them.
fn wait_for_ended_runs(sandbox: &Sandbox, count: usize) -> Vec<Value> {
    let deadline = Instant::now() + TIMEOUT;
    loop {
        let runs = sandbox.json(&["runs"]).as_array().unwrap().clone();
        if runs.len() == count
            && runs.iter().all(|run| !["queued", "running"].contains(&run["status"].as_str().unwrap()))
        {
            return runs;
        }
        assert!(Instant::now() < deadline, "{runs:?}");
        std::thread::sleep(Duration::from_millis(200));
    }
}

#[test]
fn a_file_is_swept_and_the_trials_are_compared_and_exported() {
    let sandbox = Sandbox::new();
    let mut terminal = sandbox.open(&[PROGRAM]);
    terminal.expect("homes.csv");
    terminal.press("/homes\r", "300 rows × 4 columns");
    // Open the row filter with f, type "are", and complete it to `area` with Tab.
    terminal.press("fare\t >= 100", "It keeps 150 of the first 300 rows");
    terminal.press("\r", "150 of 300 rows");
    // Add a derived column with =.
    terminal.press("=large = area > 140", "A boolean");
    terminal.press("\r", "× 5 columns");
    // Drop the first column, and make `price` the target.
    terminal.press("gd/price\r ", "trains to predict price (regression)");
    // In Setup (tab 2), set the rounds, and use ~ to list the depths to sweep.
    terminal.press("2/rounds\r12\r/max_depth\r\r~1, 2, 4\r", "Start a sweep of 3 trials");
    terminal.press("S", "finished 3/3 trials");
    let best = sandbox.json(&["show", "s001/best"]);
    assert_eq!(best["rows"]["train"].as_u64().unwrap() + best["rows"]["valid"].as_u64().unwrap(), 150);
    terminal.expect(&format!("best {}", best["id"].as_str().unwrap()));

    // Select all the trials and compare them. Then export the report and the curves with e.
    terminal.press("aC", "1 setting differs");
    terminal.expect("model.max_depth");
    terminal.press("e\r\r", "comparison.html");
    terminal.expect("Saved");
    terminal.press("ej\rall\r", "/all.csv");
    terminal.quit();
    let report = fs::read_to_string(sandbox.path("comparison.html")).unwrap();
    assert!(["<svg", "model.max_depth", "0001", "0003"].iter().all(|part| report.contains(part)));
    let curves = fs::read_to_string(sandbox.path("all.csv")).unwrap();
    // Each of the three trials has 12 rounds.
    assert!(["0001", "0002", "0003"].iter().all(|id| curves.contains(id)) && curves.lines().count() > 36, "{curves}");
}

#[test]
fn twenty_concurrent_runs_from_two_workbenches_and_the_command_line_all_finish() {
    let sandbox = Sandbox::new();
    let config = "data = { path = 'homes.csv', target = 'price' }\nmodel.rounds = 15\neval.early_stopping = 0\n";
    fs::write(sandbox.path("short.toml"), config).unwrap();
    let mut terminals = [(); 2].map(|()| sandbox.open(&[PROGRAM, "short.toml"]));
    terminals.iter_mut().for_each(|terminal| terminal.expect("Start training"));
    std::thread::scope(|scope| {
        for terminal in &mut terminals {
            scope.spawn(|| {
                for _ in 0..6 {
                    // Start a run, and wait for a key hint of the Live tab. Then return to Setup (tab 2), and wait for
                    // one of its key hints.
                    terminal.press("\r", "c clone");
                    terminal.press("2", "Start training");
                    terminal.expect("P preset");
                }
            });
        }
        for _ in 0..8 {
            scope.spawn(|| assert!(sandbox.run(&["train", "short.toml", "--detach"]).status.success()));
        }
    });
    terminals.into_iter().for_each(|terminal| _ = terminal.quit());

    let runs = wait_for_ended_runs(&sandbox, 20);
    assert_eq!(runs.iter().map(|run| run["id"].as_str()).collect::<BTreeSet<_>>().len(), 20);
    for run in &runs {
        assert_eq!((&run["status"], &run["model_hash"]), (&"finished".into(), &runs[0]["model_hash"]));
        let journal =
            fs::read_to_string(sandbox.path(&format!("store/runs/{}/journal.jsonl", run["id"].as_str().unwrap())));
        let entries: Vec<Value> = journal.unwrap().lines().map(|line| serde_json::from_str(line).unwrap()).collect();
        assert!(entries.iter().filter_map(|entry| entry["progress"]["round"]["round"].as_u64()).eq(1..=15), "{run}");
    }
}

#[test]
fn the_queue_can_be_reordered_and_advances_when_a_run_is_killed() {
    let sandbox = Sandbox::new();
    let mut terminal = sandbox.open(&["env", "HOTHOUSE_RUNS_PER_DEVICE=1", PROGRAM, "endless.toml"]);
    terminal.expect("Start training");
    terminal.press("\r", "rounds/s");
    // In Setup (tab 2), name two more runs, and queue each with t. Then open Runs (tab 4).
    terminal.press("2/name\rsecond\r/rounds\r5\rt", "0002 second");
    terminal.press("2/name\rthird\rt", "0003 third");
    terminal.press("4", "2 waiting");
    // Open the queue, move its last run up, and then stop the run that is now last.
    terminal.press("QGK", "1  0003");
    terminal.press("Gs", "1 waiting");

    let worker_pid = sandbox.json(&["show", "0001"])["pid"].as_i64().unwrap();
    kill_process(Pid::from_raw(worker_pid as i32).unwrap(), Signal::KILL).unwrap();
    terminal.expect("Nothing is training or waiting");
    let statuses: Vec<_> = wait_for_ended_runs(&sandbox, 3).iter().map(|run| run["status"].clone()).collect();
    assert_eq!(statuses, ["died", "stopped", "finished"]);
    // Esc goes back to the list of runs.
    terminal.press("\x1b", "newest first");
    // Tag the oldest run, resume it, and stop it again.
    terminal.press("G#kept, odd\r", "#kept #odd");
    terminal.press("R", "rounds/s");
    terminal.press("s", "stopped");
    terminal.quit();
    assert_eq!(sandbox.json(&["show", "0001"])["tags"], serde_json::json!(["kept", "odd"]));
}

#[test]
fn one_key_starts_tuning_and_the_live_tab_shows_the_leaderboard() {
    let sandbox = Sandbox::new();
    let config = "data.path = 'demo:penguins'\ndata.target = 'body_mass_g'\nmodel.rounds = 5\ntune.trials = 5";
    fs::write(sandbox.path("tune.toml"), config).unwrap();
    let mut terminal = sandbox.open(&[PROGRAM, "tune.toml"]);
    terminal.expect("Start training");
    // U starts tuning. The leaderboard shows each trial's weight in the ensemble, and one trial has the defaults.
    terminal.press("U", "Leaderboard");
    terminal.expect("weight");
    terminal.expect("defaults");
    terminal.quit();
    assert_eq!(wait_for_ended_runs(&sandbox, 1)[0]["tune"]["trials"], 5);
}
