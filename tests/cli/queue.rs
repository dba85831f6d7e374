//! Runs wait for a device, with nothing but their own workers to move them on.

use rustix::process::{Signal, kill_process};
use serde_json::Value;

use crate::support::{ENDLESS, QUICK, Sandbox, has_ended, json_of, worker};

fn launch_alone(sandbox: &Sandbox, line: &str) -> Value {
    let mut command = sandbox.command(&format!("{line} --detach --json"));
    json_of(0, command.env("HOTHOUSE_RUNS_PER_DEVICE", "1").output().unwrap())
}

fn order(sandbox: &Sandbox, line: &str) -> String {
    Vec::from_iter(sandbox.list(line).iter().map(|waiting| waiting["id"].as_str().unwrap())).join(" ")
}

#[test]
fn twenty_runs_launched_at_once_all_finish_two_at_a_time() {
    let sandbox = Sandbox::with_table();
    let launch = |at: usize| {
        let run = sandbox.json(&format!("{QUICK} {}", if at.is_multiple_of(4) { "" } else { "--detach" }));
        run["id"].as_str().unwrap().to_owned()
    };
    let mut ids = std::thread::scope(|scope| {
        let launches = Vec::from_iter((0..20).map(|at| scope.spawn(move || launch(at))));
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
        sandbox.assert_whole_journal(run);
        let is_going = |other: &&Value| (time(other, "started")..time(other, "ended")).contains(&time(run, "started"));
        assert!(runs.iter().filter(is_going).count() <= 2);
    }
}

#[test]
fn the_queue_is_reordered_and_cancelled_and_no_death_jams_it() {
    let sandbox = Sandbox::with_table();
    let holder = launch_alone(&sandbox, ENDLESS);
    let waiting = [(); 5].map(|()| launch_alone(&sandbox, QUICK));
    assert_eq!([&waiting[0]["status"], &waiting[0]["waiting"]], ["queued", "the CPU is busy with 1 run"]);
    assert_eq!(order(&sandbox, "queue"), "0002 0003 0004 0005 0006");
    assert!(sandbox.list("queue")[0]["needed_bytes"].as_u64() > Some(0));
    assert_eq!(sandbox.list("queue first 0005")[0]["reason"], "the CPU is busy with 1 run");
    assert_eq!(order(&sandbox, "queue"), "0005 0002 0003 0004 0006");
    assert_eq!(order(&sandbox, "queue up last"), "0005 0002 0003 0006 0004");
    assert_eq!(order(&sandbox, "queue last 2"), "0005 0003 0006 0004 0002");
    assert!(sandbox.refused(2, "queue down 0001").contains("not waiting"));

    // A slip is told at once, although the run would have had to wait.
    let mut slip = sandbox.command("train table.csv --target z --detach");
    assert_eq!(slip.env("HOTHOUSE_RUNS_PER_DEVICE", "1").output().unwrap().status.code(), Some(2));

    assert_eq!(sandbox.json("stop 0003")["status"], "stopped");
    kill_process(worker(&waiting[3]), Signal::KILL).unwrap();
    kill_process(worker(&holder), Signal::KILL).unwrap();
    let runs = sandbox.wait_for_all(|runs| runs.iter().all(has_ended));
    let statuses = Vec::from_iter(runs.iter().map(|run| run["status"].as_str().unwrap()));
    assert_eq!(statuses, ["died", "finished", "stopped", "finished", "died", "finished"]);
    assert!([5, 3, 1].map(|at| runs[at]["started"].as_str().unwrap()).is_sorted());
    assert_eq!(order(&sandbox, "queue"), "");
    assert_eq!(sandbox.json("resume 0003")["model_hash"], runs[1]["model_hash"]);
}

#[test]
fn a_sweep_that_never_left_the_queue_outlives_a_refused_resume() {
    let sandbox = Sandbox::with_table();
    launch_alone(&sandbox, ENDLESS);
    launch_alone(&sandbox, "sweep table.csv --target y --set model.rounds=2 --over model.l2=1,9");
    assert_eq!([sandbox.json("stop s001"), sandbox.json("stop 1")].map(|work| work["status"].clone()), ["stopped"; 2]);
    std::fs::rename(sandbox.path("table.csv"), sandbox.path("away.csv")).unwrap();
    for line in ["resume s001", "resume s001 --detach"] {
        assert!(sandbox.refused(2, line).contains("table.csv"), "{line}");
    }
    std::fs::rename(sandbox.path("away.csv"), sandbox.path("table.csv")).unwrap();
    assert_eq!(sandbox.list("resume s001").len(), 2);
}
