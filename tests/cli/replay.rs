//! A replay gives the same model, or says what changed.

use serde_json::{Value, json};

use crate::support::{QUICK, Sandbox, json_of};

fn changed(replay: &Value) -> Vec<&str> {
    replay["changes"].as_array().unwrap().iter().map(|change| change["what"].as_str().unwrap()).collect()
}

#[test]
fn a_run_that_stopped_early_replays_identically() {
    let sandbox = Sandbox::with_table();
    let settings = "--set model.eta=1 --set model.subsample=0.6 --set model.rounds=300 --set eval.early_stopping=3";
    let run = sandbox.json(&format!("train table.csv --target y {settings}"));
    assert_eq!(run["ending"], "early_stopping");
    let replay = sandbox.json("replay last");
    assert_eq!((&replay["id"], &replay["identical"], changed(&replay)), (&json!("0002"), &json!(true), vec![]));
    for field in ["model_hash", "rounds", "best_round", "metrics"] {
        assert_eq!(replay[field], run[field], "{field}");
    }
    assert!(sandbox.ok("show 0002").contains("identical to run 0001"));
}

#[test]
fn changed_data_exits_4_and_is_named() {
    let sandbox = Sandbox::with_table();
    sandbox.ok(QUICK);
    sandbox.write("table.csv", sandbox.read("table.csv").replace(".5,", ".75,"));
    let replay = json_of(4, sandbox.command("replay 0001 --json").output().unwrap());
    assert_eq!((&replay["identical"], changed(&replay)), (&json!(false), vec!["data", "model"]));
    assert!(!replay["warnings"].to_string().contains("could not be compared"), "{replay:#}");
    assert!(sandbox.ok("show last").contains("differs from run 0001: the data changed"));

    std::fs::remove_file(sandbox.path("table.csv")).unwrap();
    assert!(sandbox.refused(2, "replay 0001").contains("table.csv"));
    assert_eq!(sandbox.json("show last")["id"], "0002");
}

#[test]
fn a_run_from_another_machine_replays_on_the_device_that_is_here() {
    let sandbox = Sandbox::with_table();
    let mut run = sandbox.json(QUICK);
    (run["device"], run["version"]) = (json!("cuda:3"), json!("0.0.1"));
    sandbox.write("store/runs/0001/run.json", run.to_string());

    let replay = sandbox.json("replay 0001");
    assert_eq!((&replay["identical"], changed(&replay)), (&json!(true), vec!["version", "device"]));
    assert!(replay["device_reason"].as_str().unwrap().contains("cuda:3 is not available"));
    sandbox.refused(3, "replay 0001 --device cuda");
}
