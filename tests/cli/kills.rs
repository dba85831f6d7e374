//! `kill -9` at random moments of commands that change the store.

use std::collections::BTreeMap;
use std::path::Path;
use std::process::Stdio;
use std::time::{Duration, Instant};

use proptest::prelude::Rng;
use proptest::test_runner::{RngAlgorithm, TestRng};
use serde_json::Value;

use crate::support::{QUICK, Sandbox, exited};

const ALS: &str = "train log.csv --user who --item what --device cpu --set model.rounds=3 --set model.factors=4";
const SWEEP: &str = "sweep table.csv --target y --device cpu --set model.rounds=3 --over model.max_depth=1,2";

/// The command of a kind, with whatever it needs made first. It may change the run that is named `spare`.
fn command(sandbox: &Sandbox, kind: usize) -> String {
    let on_spare = |line: &str| {
        let spare = sandbox.json(&format!("{QUICK} --set name=spare"));
        line.replace("RUN", spare["id"].as_str().unwrap())
    };
    match kind {
        0 => QUICK.to_owned(),
        1 => ALS.to_owned(),
        2 => SWEEP.to_owned(),
        3 => on_spare("resume RUN --set model.rounds=12"),
        4 => on_spare("rm RUN"),
        _ => "export 0001 --format model -o exported.json".to_owned(),
    }
}

/// Runs that must have the same model have the same key.
fn recipe(run: &Value) -> String {
    format!("{} {} {}", run["kind"], run["max_rounds"], run["values"])
}

fn hidden_files(folder: &Path) -> Vec<String> {
    let names = folder.read_dir().unwrap().map(|entry| entry.unwrap().file_name().into_string().unwrap());
    names.filter(|name| name.starts_with('.')).collect()
}

fn survives(kills: usize) {
    let sandbox = Sandbox::with_table();
    sandbox.write("log.csv", Sandbox::with_log().read("log.csv"));
    let time = |kind| {
        let (line, began) = (command(&sandbox, kind), Instant::now());
        sandbox.ok(&line);
        began.elapsed()
    };
    let mut lives: Vec<Duration> = (0..6).map(time).collect();
    let models = BTreeMap::from_iter(sandbox.list("runs").iter().map(|run| (recipe(run), run["model_hash"].clone())));
    let (exported, mut finished) = (sandbox.read("exported.json"), Vec::<Value>::new());

    let (mut random, mut killed) = (TestRng::from_seed(RngAlgorithm::ChaCha, &[11; 32]), 0);
    while killed < kills {
        let kind = killed % lives.len();
        let line = command(&sandbox, kind);
        let mut child = sandbox.command(&line).stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap();
        let delay = lives[kind].mul_f64(f64::from(random.next_u32()) / f64::from(u32::MAX));
        std::thread::sleep(delay);
        child.kill().unwrap();
        // A command that had ended already does not count, and shows that they are quicker than was thought.
        match child.wait().unwrap().code() {
            None => killed += 1,
            Some(code) => lives[kind] = Some(delay).filter(|_| code == 0).unwrap_or_else(|| panic!("{line}: {code}")),
        }

        let listed = exited(0, sandbox.command("runs --json").output().unwrap());
        assert_eq!(String::from_utf8_lossy(&listed.stderr), "", "after {line}");
        let runs: Vec<Value> = serde_json::from_slice(&listed.stdout).unwrap();
        assert!(finished.iter().all(|run| runs.contains(run)), "{line} lost a finished run");
        let is_settled = |run: &Value| run["status"] == "finished" && run["name"] != "spare" && run["sweep"].is_null();
        finished = runs.into_iter().filter(is_settled).collect();
        assert_eq!(sandbox.read("exported.json"), exported);
    }

    let died = |list: &str| sandbox.list(list).into_iter().filter(|work| work["status"] == "died");
    let id = |work: &Value| work["id"].as_str().unwrap().to_owned();
    died("sweeps").for_each(|sweep| drop(sandbox.ok(&format!("resume {}", id(&sweep)))));
    died("runs").for_each(|run| drop(sandbox.ok(&format!("resume {}", id(&run)))));
    for run in sandbox.list("runs") {
        assert!(run["status"] == "finished" && run["model_hash"] == models[&recipe(&run)], "{run:#}");
        // This reads all of the model, and checks it against its hash.
        sandbox.ok(&format!("export {0} --format model -o check-{0}", id(&run)));
        sandbox.assert_whole_journal(&run);
        let config = sandbox.read(&format!("store/runs/{}/config.toml", id(&run)));
        assert!(config.contains(&format!("\nrounds = {}\n", run["max_rounds"])), "{config}");
    }
    sandbox.ok(SWEEP);
    assert_eq!(["store/runs", "store/sweeps"].map(|shelf| hidden_files(&sandbox.path(shelf))), [[""; 0]; 2]);
}

#[test]
fn a_few_kills_lose_nothing_that_was_finished() {
    survives(12);
}

#[test]
#[ignore = "takes minutes; .ci/run runs it"]
fn two_hundred_kills_lose_nothing_that_was_finished() {
    survives(200);
}

#[test]
fn a_folder_that_was_half_made_or_half_deleted_is_cleared_and_no_link_is_followed() {
    let sandbox = Sandbox::with_table();
    sandbox.ok(QUICK);
    let mut reading = sandbox.command("train - --target y").stdin(Stdio::piped()).spawn().unwrap();
    while hidden_files(&sandbox.path("store/runs")).is_empty() {
        assert!(reading.try_wait().unwrap().is_none());
        std::thread::sleep(Duration::from_millis(10));
    }
    assert_eq!(sandbox.json(QUICK)["id"], "0002");
    assert_eq!(hidden_files(&sandbox.path("store/runs")).len(), 1, "a living process keeps its draft");
    reading.kill().and_then(|()| reading.wait()).unwrap();

    std::fs::rename(sandbox.path("store/runs/0002"), sandbox.path("store/runs/.deleted-0002")).unwrap();
    sandbox.write("mine/precious", "kept");
    let links = [".deleted-0001", ".draft-link"].map(|name| sandbox.path("store/runs").join(name));
    links.iter().for_each(|link| std::os::unix::fs::symlink(sandbox.path("mine"), link).unwrap());
    assert_eq!(sandbox.json(QUICK)["id"], "0003");
    assert_eq!((hidden_files(&sandbox.path("store/runs")).len(), sandbox.read("mine/precious")), (2, "kept".into()));
}
