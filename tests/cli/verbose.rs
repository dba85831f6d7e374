//! `--verbose` logs each step, in the command and in its workers, and changes nothing else.

use crate::support::{EXIT_OK, QUICK_TRAIN, Sandbox, expect_exit, has_ended};

/// A fragment of the log line of each step. A name that ends in `{` or `:` is a tracing span.
const STEP_MARKERS: [&str; 7] =
    ["chose a device", "load{", "prepare:", "planned memory", "validation:", "save:", "checkpoint{"];

#[test]
fn a_command_logs_its_steps_only_when_asked() {
    let sandbox = Sandbox::with_table();
    let line = format!("{QUICK_TRAIN} --json");
    // The cache of binned tables is turned off, so that the second run goes through every step too.
    let quiet = expect_exit(
        EXIT_OK,
        sandbox.command(&line).env("HOTHOUSE_CACHE_SIZE", "0").env("HOTHOUSE_VERBOSE", "").output().unwrap(),
    );
    assert!(!String::from_utf8_lossy(&quiet.stderr).contains("INFO"));

    let verbose = expect_exit(
        EXIT_OK,
        sandbox.command(&line).env("HOTHOUSE_CACHE_SIZE", "0").env("HOTHOUSE_VERBOSE", "1").output().unwrap(),
    );
    let log = String::from_utf8_lossy(&verbose.stderr);
    for step in STEP_MARKERS {
        assert!(log.contains(step), "{step} is not in {log}");
    }
    let [quiet, verbose] =
        [quiet, verbose].map(|output| serde_json::from_slice::<serde_json::Value>(&output.stdout).unwrap());
    assert_eq!(quiet["model_hash"].as_str().unwrap(), verbose["model_hash"].as_str().unwrap());
}

#[test]
fn a_detached_worker_logs_to_its_runs_folder() {
    let sandbox = Sandbox::with_table();
    sandbox.ok(&format!("{QUICK_TRAIN} --detach --verbose"));
    sandbox.wait_for(has_ended);
    let log = sandbox.read("store/runs/0001/worker.log");
    for step in STEP_MARKERS {
        assert!(log.contains(step), "{step} is not in {log}");
    }
}
