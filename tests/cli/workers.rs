//! Tests workers (the processes that train runs): detaching, stopping, signals and kills.

use std::process::Stdio;

use rustix::process::{Pid, Signal, getsid, kill_process};

use crate::support::{
    ENDLESS_TRAIN, EXIT_BAD_INPUT, EXIT_FAILURE, EXIT_INTERRUPTED, EXIT_OK, QUICK_TRAIN, Sandbox, expect_exit,
    has_trained, json_of, worker_pid,
};

#[test]
fn a_detached_run_survives_a_hang_up_then_stops_and_replays() {
    let sandbox = Sandbox::with_table();
    let started = sandbox.json(&format!("{ENDLESS_TRAIN} --detach"));
    assert_eq!(started["status"], "running");
    // The worker leads its own session.
    assert_eq!(getsid(Some(worker_pid(&started))).unwrap(), worker_pid(&started));
    kill_process(worker_pid(&started), Signal::HUP).unwrap();
    assert_eq!(sandbox.wait_for(has_trained)["status"], "running");
    assert!(sandbox.refused(EXIT_BAD_INPUT, "rm last").contains("hothouse stop 0001"));
    assert!(sandbox.refused(EXIT_BAD_INPUT, "replay last").contains("no model yet"));

    let stopped = sandbox.json("stop last");
    assert_eq!(stopped["status"], "stopped");
    assert_eq!(sandbox.json("stop last"), stopped);
    let replay = sandbox.json("replay last");
    for field in ["model_hash", "rounds", "metrics"] {
        assert_eq!(replay[field], stopped[field], "{field}");
    }
}

#[test]
fn rm_deletes_nothing_if_any_named_run_is_running() {
    let sandbox = Sandbox::with_table();
    sandbox.ok(QUICK_TRAIN);
    sandbox.ok(&format!("{ENDLESS_TRAIN} --detach"));
    assert!(sandbox.refused(EXIT_BAD_INPUT, "rm 1 2").contains("hothouse stop 0002"));
    assert_eq!(sandbox.json_array("runs").len(), 2);
    sandbox.ok("stop 2");
}

#[test]
fn under_nohup_sighup_does_not_interrupt_predict() {
    let sandbox = Sandbox::with_table();
    sandbox.ok(QUICK_TRAIN);
    let table = sandbox.read("table.csv");
    sandbox.write("long.csv", table.clone() + &table.split_once('\n').unwrap().1.repeat(100));
    let fifo_path = sandbox.path("out.csv");
    rustix::fs::mkfifoat(rustix::fs::CWD, &fifo_path, rustix::fs::Mode::RWXU).unwrap();
    let mut command = sandbox.command_via(&["nohup"], "predict 1 long.csv -o out.csv");
    let child = command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    // Opening the FIFO blocks until `predict` opens it for writing. The output is larger than the FIFO's buffer, so
    // `predict` is still writing when the signal arrives.
    let pipe = std::fs::File::open(fifo_path).unwrap();
    kill_process(Pid::from_child(&child), Signal::HUP).unwrap();
    // There is a header, and a line for each row of the 101 copies of the 400-row table.
    assert_eq!(std::io::read_to_string(pipe).unwrap().lines().count(), 1 + 101 * 400);
    expect_exit(EXIT_OK, child.wait_with_output().unwrap());
}

#[test]
fn a_killed_worker_shows_as_died() {
    let sandbox = Sandbox::with_table();
    kill_process(worker_pid(&sandbox.json(&format!("{ENDLESS_TRAIN} --detach"))), Signal::KILL).unwrap();
    sandbox.wait_for(|run| run["status"] == "died");
    assert!(sandbox.ok("show last").contains("worker.log"));
    assert!(sandbox.refused(EXIT_BAD_INPUT, "replay last").contains("it died"));
    sandbox.ok("rm last");
}

#[test]
fn a_signal_keeps_the_model_and_exits_130() {
    for signal in [Signal::INT, Signal::TERM] {
        let sandbox = Sandbox::with_table();
        let mut command = sandbox.command(&format!("{ENDLESS_TRAIN} --json"));
        let child = command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
        kill_process(worker_pid(&sandbox.wait_for(has_trained)), signal).unwrap();
        assert_eq!(json_of(EXIT_INTERRUPTED, child.wait_with_output().unwrap())["status"], "stopped");
        assert_eq!(sandbox.ok("predict last table.csv").lines().count(), 401);
    }
}

#[test]
fn a_run_whose_store_is_deleted_ends_and_says_so() {
    let sandbox = Sandbox::with_table();
    let child = sandbox.command(ENDLESS_TRAIN).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    sandbox.wait_for(has_trained);
    std::fs::rename(sandbox.path("store"), sandbox.path("trash")).unwrap();
    let output = expect_exit(EXIT_FAILURE, child.wait_with_output().unwrap());
    assert!(String::from_utf8_lossy(&output.stderr).contains("the model could not be saved"));
}
