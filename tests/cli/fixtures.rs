//! What an earlier version stored must still open. `tests/fixtures/README.md` says how it was made.

use std::fs;

use crate::support::{Sandbox, in_repository};

fn with_fixtures() -> Sandbox {
    let sandbox = Sandbox::new();
    let root = in_repository("tests/fixtures/format-1");
    for folder in ["", "store/runs/0001", "als", "als/store/runs/0001"] {
        let paths = root.join(folder).read_dir().unwrap().map(|entry| entry.unwrap().path());
        for path in paths.filter(|path| path.is_file()) {
            sandbox.write(path.strip_prefix(&root).unwrap().to_str().unwrap(), fs::read(&path).unwrap());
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
