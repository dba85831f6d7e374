//! Tests the queue of runs that wait for a device. No daemon manages it: the runs' own worker processes do.

use rustix::process::{Signal, kill_process};
use serde_json::Value;

use crate::support::{ENDLESS_TRAIN, EXIT_BAD_INPUT, EXIT_OK, QUICK_TRAIN, Sandbox, has_ended, json_of, worker_pid};

/// Starts a detached run with a limit of one run per device.
fn launch_with_exclusive_device(sandbox: &Sandbox, line: &str) -> Value {
    let mut command = sandbox.command(&format!("{line} --detach --json"));
    json_of(EXIT_OK, command.env("HOTHOUSE_RUNS_PER_DEVICE", "1").output().unwrap())
}

/// Runs the `queue` command in `line`, and returns the ids that it lists, in order and joined by spaces.
fn queued_ids(sandbox: &Sandbox, line: &str) -> String {
    Vec::from_iter(sandbox.json_array(line).iter().map(|entry| entry["id"].as_str().unwrap())).join(" ")
}

#[test]
fn twenty_runs_launched_at_once_all_finish_two_at_a_time() {
    let sandbox = Sandbox::with_table();
    let launch = |index: usize| {
        let run = sandbox.json(&format!("{QUICK_TRAIN} {}", if index.is_multiple_of(4) { "" } else { "--detach" }));
        run["id"].as_str().unwrap().to_owned()
    };
    let mut ids = std::thread::scope(|scope| {
        let launches = Vec::from_iter((0..20).map(|index| scope.spawn(move || launch(index))));
        while !launches.iter().all(|launch| launch.is_finished()) {
            assert!(!sandbox.ok("runs").contains("died"));
        }
        Vec::from_iter(launches.into_iter().map(|launch| launch.join().unwrap()))
    });
    ids.sort();
    assert_eq!(ids, Vec::from_iter((1..=20).map(|number| format!("{number:04}"))));
    let runs = sandbox.wait_for_all(|runs| runs.iter().all(has_ended));
    let time =
        |run: &Value, field: &str| run[field].as_str().unwrap().parse::<chrono::DateTime<chrono::Utc>>().unwrap();
    for run in &runs {
        assert_eq!((run["status"].as_str(), &run["model_hash"]), (Some("finished"), &runs[0]["model_hash"]));
        sandbox.assert_complete_journal(run);
        // Count the runs that were running when this one started, itself included.
        let was_running =
            |other: &&Value| (time(other, "started")..time(other, "ended")).contains(&time(run, "started"));
        assert!(runs.iter().filter(was_running).count() <= 2);
    }
}

#[test]
fn queued_runs_can_be_reordered_or_stopped_and_a_killed_worker_does_not_block_them() {
    let sandbox = Sandbox::with_table();
    let running_run = launch_with_exclusive_device(&sandbox, ENDLESS_TRAIN);
    let queued_runs = [(); 5].map(|()| launch_with_exclusive_device(&sandbox, QUICK_TRAIN));
    // The field `waiting` gives the reason why a run is queued.
    assert_eq!([&queued_runs[0]["status"], &queued_runs[0]["waiting"]], ["queued", "the CPU is busy with 1 run"]);
    assert_eq!(queued_ids(&sandbox, "queue"), "0002 0003 0004 0005 0006");
    assert!(sandbox.json_array("queue")[0]["needed_bytes"].as_u64() > Some(0));
    assert_eq!(sandbox.json_array("queue first 0005")[0]["reason"], "the CPU is busy with 1 run");
    assert_eq!(queued_ids(&sandbox, "queue"), "0005 0002 0003 0004 0006");
    // `last` has two meanings here. In `queue up last` it names the most recent run, and in `queue last 2` it is the
    // action that moves run 2 to the back of the queue.
    assert_eq!(queued_ids(&sandbox, "queue up last"), "0005 0002 0003 0006 0004");
    assert_eq!(queued_ids(&sandbox, "queue last 2"), "0005 0003 0006 0004 0002");
    assert!(sandbox.refused(EXIT_BAD_INPUT, "queue down 0001").contains("not waiting"));

    // A mistake is reported at once, although the run would have had to wait.
    let mut mistyped = sandbox.command("train table.csv --target z --detach");
    assert_eq!(mistyped.env("HOTHOUSE_RUNS_PER_DEVICE", "1").output().unwrap().status.code(), Some(EXIT_BAD_INPUT));

    assert_eq!(sandbox.json("stop 0003")["status"], "stopped");
    // This is run 0005.
    let first_in_queue = &queued_runs[3];
    kill_process(worker_pid(first_in_queue), Signal::KILL).unwrap();
    kill_process(worker_pid(&running_run), Signal::KILL).unwrap();
    let runs = sandbox.wait_for_all(|runs| runs.iter().all(has_ended));
    let statuses = Vec::from_iter(runs.iter().map(|run| run["status"].as_str().unwrap()));
    assert_eq!(statuses, ["died", "finished", "stopped", "finished", "died", "finished"]);
    // The runs 0006, 0004 and 0002 started in the order of the queue.
    assert!([5, 3, 1].map(|index| runs[index]["started"].as_str().unwrap()).is_sorted());
    assert_eq!(queued_ids(&sandbox, "queue"), "");
    assert_eq!(sandbox.json("resume 0003")["model_hash"], runs[1]["model_hash"]);
}

#[test]
fn a_sweep_stopped_in_the_queue_survives_a_refused_resume() {
    let sandbox = Sandbox::with_table();
    launch_with_exclusive_device(&sandbox, ENDLESS_TRAIN);
    launch_with_exclusive_device(&sandbox, "sweep table.csv --target y --set model.rounds=2 --over model.l2=1,9");
    assert_eq!(
        [sandbox.json("stop s001"), sandbox.json("stop 1")].map(|run_or_sweep| run_or_sweep["status"].clone()),
        ["stopped"; 2]
    );
    std::fs::rename(sandbox.path("table.csv"), sandbox.path("away.csv")).unwrap();
    for line in ["resume s001", "resume s001 --detach"] {
        assert!(sandbox.refused(EXIT_BAD_INPUT, line).contains("table.csv"), "{line}");
    }
    std::fs::rename(sandbox.path("away.csv"), sandbox.path("table.csv")).unwrap();
    // The resumed sweep lists both of its trials.
    assert_eq!(sandbox.json_array("resume s001").len(), 2);
}
