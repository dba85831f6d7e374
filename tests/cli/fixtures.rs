//! What an earlier version stored must still open. `tests/fixtures/README.md` says how it was made.

use std::fs;

use serde_json::json;

use crate::support::{Sandbox, in_repository};

fn with_fixtures() -> Sandbox {
    copy_of("format-1")
}

fn copy_of(fixture: &str) -> Sandbox {
    let (sandbox, root) = (Sandbox::new(), in_repository("tests/fixtures").join(fixture));
    let mut paths = vec![root.clone()];
    while let Some(path) = paths.pop() {
        match path.read_dir() {
            Ok(entries) => paths.extend(entries.map(|entry| entry.unwrap().path())),
            Err(_) => sandbox.write(path.strip_prefix(&root).unwrap().to_str().unwrap(), fs::read(&path).unwrap()),
        }
    }
    sandbox
}

#[test]
fn a_stored_run_lists_and_predicts_what_it_did() {
    let sandbox = with_fixtures();
    let runs = sandbox.json("runs");
    assert_eq!((runs[0]["name"].as_str(), runs[0]["status"].as_str()), (Some("penguins"), Some("finished")));
    assert!(sandbox.ok("show penguins").contains("model.rounds=6"));
    assert_eq!(sandbox.ok("predict 0001 rows.csv"), sandbox.read("predictions.csv"));
}

#[test]
fn a_saved_config_trains() {
    let run = with_fixtures().json("train saved.toml");
    assert_eq!((run["id"].as_str(), run["rounds"].as_u64()), (Some("0002"), Some(6)));
}

#[test]
fn a_stored_factorization_recommends_what_it_did() {
    let sandbox = with_fixtures();
    let run = sandbox.json("show last --store als/store");
    assert_eq!((run["kind"].as_str(), run["users"].as_u64()), (Some("als"), Some(6)));
    assert!(sandbox.ok("show last --store als/store").contains("model.factors=2"));
    // A score's last digits depend on the processor.
    let without_scores = |table: String| {
        let cells = |line: &str| line.split(',').enumerate().filter(|cell| cell.0 != 3).map(|cell| cell.1).collect();
        table.lines().map(cells).collect::<Vec<String>>()
    };
    let lists = sandbox.ok("recommend last --all -k 2 --store als/store");
    assert_eq!(without_scores(lists), without_scores(sandbox.read("als/recommendations.csv")));
    assert_eq!(sandbox.json("train als/saved.toml")["pairs"], run["pairs"]);
}

#[test]
fn a_stored_sweep_has_its_winner_and_stored_checkpoints_are_gone_on_from() {
    let sandbox = copy_of("experiments-1");
    let (sweep, best) = (sandbox.json("show s001"), sandbox.json("show s001/best"));
    assert_eq!([&sweep["method"], &sweep["runs"][0]["id"]], [&json!("halving"), &best["id"]]);
    assert_eq!([&best["name"], &best["tags"], &best["note"]], [&json!("winner"), &json!(["kept"]), &json!("Shallow")]);
    for (id, flags) in [(best["id"].as_str().unwrap(), ""), ("0004", "--set data.path=log.csv")] {
        let journal = || sandbox.read(&format!("store/runs/{id}/journal.jsonl"));
        let before = journal();
        let resumed = sandbox.json(&format!("resume {id} --set model.rounds=9 --set eval.early_stopping=0 {flags}"));
        let last_round = before.rfind("{\"round\":{").unwrap();
        assert!(resumed["rounds"] == 9 && journal().starts_with(&before[..last_round]), "{resumed:#}");
    }
}
