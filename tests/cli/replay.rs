//! `replay` trains a run again from its stored config. It gives the same model, or says what changed.

use serde_json::{Value, json};

use crate::support::{EXIT_BAD_INPUT, EXIT_REPLAY_DIFFERS, EXIT_UNAVAILABLE, QUICK_TRAIN, Sandbox, json_of};

/// Returns what the replay reports as different from the original run, such as "data", "device" or "model".
fn changed_aspects(replay: &Value) -> Vec<&str> {
    replay["changes"].as_array().unwrap().iter().map(|change| change["what"].as_str().unwrap()).collect()
}

#[test]
fn a_run_that_stopped_early_replays_identically() {
    let sandbox = Sandbox::with_table();
    let settings = "--set model.eta=1 --set model.subsample=0.6 --set model.rounds=300 --set eval.early_stopping=3";
    let run = sandbox.json(&format!("train table.csv --target y {settings}"));
    // `ending` is the reason why training ended.
    assert_eq!(run["ending"], "early_stopping");
    let replay = sandbox.json("replay last");
    assert_eq!((&replay["id"], &replay["identical"], changed_aspects(&replay)), (&json!("0002"), &json!(true), vec![]));
    for field in ["model_hash", "rounds", "best_round", "metrics"] {
        assert_eq!(replay[field], run[field], "{field}");
    }
    assert!(sandbox.ok("show 0002").contains("identical to run 0001"));
}

#[test]
fn replaying_on_changed_data_exits_4_and_says_what_changed() {
    let sandbox = Sandbox::with_table();
    sandbox.ok(QUICK_TRAIN);
    sandbox.write("table.csv", sandbox.read("table.csv").replace(".5,", ".75,"));
    let replay = json_of(EXIT_REPLAY_DIFFERS, sandbox.command("replay 0001 --json").output().unwrap());
    assert_eq!((&replay["identical"], changed_aspects(&replay)), (&json!(false), vec!["data", "model"]));
    assert!(!replay["warnings"].to_string().contains("could not be compared"), "{replay:#}");
    assert!(sandbox.ok("show last").contains("differs from run 0001: the data changed"));

    std::fs::remove_file(sandbox.path("table.csv")).unwrap();
    assert!(sandbox.refused(EXIT_BAD_INPUT, "replay 0001").contains("table.csv"));
    assert_eq!(sandbox.json("show last")["id"], "0002");
}

#[test]
fn a_run_from_another_machine_replays_on_an_available_device() {
    let sandbox = Sandbox::with_table();
    let mut run = sandbox.json(QUICK_TRAIN);
    (run["device"], run["version"]) = (json!("cuda:3"), json!("0.0.1"));
    sandbox.write("store/runs/0001/run.json", run.to_string());

    let replay = sandbox.json("replay 0001");
    assert_eq!((&replay["identical"], changed_aspects(&replay)), (&json!(true), vec!["version", "device"]));
    assert!(replay["device_reason"].as_str().unwrap().contains("cuda:3 is not available"));
    sandbox.refused(EXIT_UNAVAILABLE, "replay 0001 --device cuda");
}

#[test]
fn an_exported_config_replays_in_another_store_with_moved_data() {
    let (original, elsewhere) = (Sandbox::with_table().with_real_defaults(), Sandbox::new());
    let run = original.json("train table.csv --target y --set model.rounds=4 --set model.l1=0.5");
    let config = original.ok("export 1 --format config");
    let (explicit_settings, auto_settings) = config.split_once("# Worked out from the data").unwrap();
    assert!(explicit_settings.contains("model.l1 = 0.5") && auto_settings.contains("model.objective"), "{config}");
    assert!(config.lines().count() < 40 && auto_settings.contains(run["model_hash"].as_str().unwrap()), "{config}");

    elsewhere.write("sales.toml", config);
    elsewhere.write("copy.csv", original.read("table.csv"));
    std::fs::rename(original.path("table.csv"), original.path("moved.csv")).unwrap();
    assert!(
        elsewhere
            .refused(EXIT_BAD_INPUT, "replay sales.toml")
            .contains("hothouse replay sales.toml --set data.path=PATH")
    );
    assert!(elsewhere.ok("replay sales.toml --set data.path=copy.csv").contains("identical to run 0001 of sales.toml"));
    assert_eq!(original.json("replay 1 --set data.path=moved.csv")["identical"], true);
    assert!(original.refused(EXIT_BAD_INPUT, "replay 1 --set model.rounds=9").contains("keeps every setting"));

    elsewhere.write("copy.csv", elsewhere.read("copy.csv").replace(".5,", ".75,"));
    let replay = json_of(
        EXIT_REPLAY_DIFFERS,
        elsewhere.command("replay sales.toml --set data.path=copy.csv --json").output().unwrap(),
    );
    assert_eq!(changed_aspects(&replay), ["data", "model"]);
    elsewhere.write("plain.toml", "data.path = 'copy.csv'\ndata.target = 'y'\n");
    assert!(elsewhere.refused(EXIT_BAD_INPUT, "replay plain.toml").contains("records no model"));
}

#[test]
fn exporting_over_a_config_with_comments_keeps_them_and_records_the_new_run() {
    let sandbox = Sandbox::with_table();
    sandbox.ok(QUICK_TRAIN);
    sandbox.ok("export 1 --format config -o mine.toml");
    sandbox.write("mine.toml", sandbox.read("mine.toml").replace("model.rounds = 8", "model.rounds = 8 # for now"));
    sandbox.ok(&format!("{QUICK_TRAIN} --set model.rounds=3"));
    sandbox.ok("export 2 --format config -o mine.toml");
    assert!(sandbox.read("mine.toml").contains("model.rounds = 3 # for now"));
    assert!(sandbox.ok("replay mine.toml").contains("identical to run 0002 of mine.toml"));
}
