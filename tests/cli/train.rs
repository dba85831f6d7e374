//! Training in the foreground, and what can be done with the run afterwards.

use serde_json::{Value, json};

use crate::support::{EXIT_BAD_INPUT, EXIT_OK, QUICK_TRAIN, Sandbox, expect_exit, json_of};

#[test]
fn a_run_reports_the_fields_that_scripts_rely_on() {
    let sandbox = Sandbox::with_table();
    let line = format!("{QUICK_TRAIN} --set split.valid=0.25 --set eval.metrics=mae,rmse --set seed=7 --json");
    let output = sandbox.command(&line).output().unwrap();
    assert!(String::from_utf8_lossy(&output.stderr).contains("Training on cpu ("));
    let run = json_of(EXIT_OK, output);

    let fields = ["id", "name", "status", "device", "rounds", "seed", "version"].map(|field| run[field].clone());
    assert_eq!(json!(fields), json!(["0001", "table", "finished", "cpu", 8, 7, env!("CARGO_PKG_VERSION")]));
    assert_eq!(run["rows"], json!({"read": 400, "skipped": 4, "train": 297, "valid": 99}));
    let number_at = |pointer: &str| run.pointer(pointer).and_then(Value::as_f64).unwrap_or_else(|| panic!("{pointer}"));
    // `baseline` has the scores of a constant prediction.
    assert!(number_at("/metrics/valid/rmse") < number_at("/baseline/rmse"));
    assert!(number_at("/metrics/train/mae") < number_at("/metrics/train/rmse"));
    assert!(number_at("/memory/peak_bytes") <= number_at("/memory/predicted_bytes"));
    for pointer in ["/best_round", "/seconds/load", "/seconds/prepare", "/seconds/train", "/histograms/peak"] {
        assert!(number_at(pointer) > 0.0, "{pointer}");
    }
    assert!(run["warnings"].to_string().contains("4 rows have no y"));

    assert_eq!(sandbox.json("show table"), run);
    assert_eq!(sandbox.json("runs"), json!([run]));
    assert!(sandbox.ok("show last").contains(run["model_hash"].as_str().unwrap()));
    assert!(sandbox.ok("runs").contains("0001  table  trees  finished  cpu"));
}

/// The journal is the run's file of progress events.
#[test]
fn the_journal_has_every_round_in_order() {
    let sandbox = Sandbox::with_table();
    sandbox.ok(QUICK_TRAIN);
    let journal = sandbox.read("store/runs/0001/journal.jsonl");
    let entries: Vec<Value> = journal.lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    assert_eq!(entries[0], json!({"format": 1}));
    let rounds: Vec<_> = entries.iter().filter_map(|entry| entry["progress"]["round"]["round"].as_u64()).collect();
    assert_eq!(rounds, [1, 2, 3, 4, 5, 6, 7, 8]);
}

#[test]
fn an_exported_config_records_automatic_choices_and_trains_the_same_model_from_any_folder() {
    let sandbox = Sandbox::with_table();
    let run = sandbox.json("train table.csv --target high --set model.rounds=5 --set model.subsample=0.7");
    let config = sandbox.ok("export last --format config");
    for setting in ["objective = \"logistic\"", "positive = \"yes\"", "method = \"stratified\"", "metrics = [\""] {
        assert!(config.contains(setting), "{config}");
    }
    sandbox.write("elsewhere/piped.toml", config);
    sandbox.ok("export last --format config -o elsewhere/saved.toml");
    for name in ["piped", "saved"] {
        assert_eq!(sandbox.json(&format!("train elsewhere/{name}.toml"))["model_hash"], run["model_hash"]);
    }
}

#[test]
fn a_printed_config_keeps_text_that_has_both_quotes_and_control_characters() {
    let sandbox = Sandbox::with_table();
    let name = "a\"b\u{9b}\u{202e}c";
    let flags = [format!("--set=name={name}"), "--set=data.filter=\"x\"\t> 9".to_owned()];
    let run = json_of(EXIT_OK, sandbox.command(&format!("{QUICK_TRAIN} --json")).args(flags).output().unwrap());
    sandbox.write("piped.toml", sandbox.ok("export last --format config"));
    let retrained = sandbox.json("train piped.toml");
    assert_eq!([&retrained["name"], &retrained["model_hash"]], [&json!(name), &run["model_hash"]]);
}

#[test]
fn an_exported_model_outlives_its_run() {
    let sandbox = Sandbox::with_table();
    sandbox.ok(QUICK_TRAIN);
    let predictions = sandbox.ok("predict last table.csv");
    assert_eq!(predictions.lines().count(), 401);
    sandbox.ok("export last --format model -o model.json");
    assert_eq!(sandbox.json("rm last"), json!({"deleted": ["0001"]}));
    assert_eq!(sandbox.json("runs"), json!([]));
    assert_eq!(sandbox.ok("predict model.json table.csv"), predictions);
}

#[test]
fn the_store_path_prefers_the_flag_then_the_variable_then_xdg_data_home() {
    let sandbox = Sandbox::with_table();
    sandbox.ok(&format!("--store flagged {QUICK_TRAIN}"));
    let mut command = sandbox.command(QUICK_TRAIN);
    expect_exit(
        EXIT_OK,
        command.env_remove("HOTHOUSE_STORE").env("XDG_DATA_HOME", sandbox.path("xdg")).output().unwrap(),
    );
    assert!(sandbox.path("flagged/runs/0001").exists() && sandbox.path("xdg/hothouse/runs/0001").exists());
    // The sandbox sets `HOTHOUSE_STORE` to `store`, and neither run went there.
    assert!(sandbox.ok("runs").starts_with("No runs"));
    assert!(!sandbox.path("store").exists());
}

#[test]
fn control_bytes_in_a_name_never_reach_the_terminal() {
    let sandbox = Sandbox::with_table();
    let name = "a\x1b[2J\u{9b}b";
    assert_eq!(sandbox.json(&format!("{QUICK_TRAIN} --set name={name}"))["name"], name);
    let reports = ["runs", "runs --json", "show last", "export last --format config"].map(|line| sandbox.ok(line));
    let refusals =
        [format!("show {name}x"), format!("runs --{name}")].map(|line| sandbox.refused(EXIT_BAD_INPUT, &line));
    for printed in reports.iter().chain(&refusals) {
        assert!(!printed.contains(['\x1b', '\u{9b}']), "{printed:?}");
    }
}
