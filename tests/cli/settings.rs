//! A run uses the settings that the user chose, and defaults and presets fill in only the others.

use crate::support::{EXIT_BAD_INPUT, QUICK_TRAIN, Sandbox};

/// Returns the `max_depth` line of the run's stored config.
fn max_depth_line(sandbox: &Sandbox, run: &str) -> String {
    let id = sandbox.json(&format!("show {run}"))["id"].as_str().unwrap().to_owned();
    let config = sandbox.read(&format!("store/runs/{id}/config.toml"));
    config.lines().find(|line| line.starts_with("max_depth = ")).unwrap().to_owned()
}

#[test]
fn sweeping_max_leaves_removes_the_default_depth_limit_but_keeps_an_explicit_one() {
    let sandbox = Sandbox::with_table();
    let sweep = "sweep table.csv --target y --set model.rounds=2 --over model.max_leaves=4,8";
    sandbox.ok(&format!("{sweep} --set model.max_depth=6"));
    assert_eq!(max_depth_line(&sandbox, "s001/best"), "max_depth = 6");
    // Without an explicit depth, sweeping the leaves sets it to 0, which means no limit.
    let trials = sandbox.json_array(sweep);
    assert_eq!(max_depth_line(&sandbox, "s002/best"), "max_depth = 0");
    let explicit_settings = trials[0]["explicit_settings"].as_array().unwrap();
    assert!(explicit_settings.contains(&"model.max_leaves".into()), "{explicit_settings:?}");
    assert!(!explicit_settings.contains(&"model.max_depth".into()), "{explicit_settings:?}");
}

#[test]
fn saving_over_a_config_that_cannot_be_parsed_leaves_it_alone() {
    let sandbox = Sandbox::with_table();
    sandbox.ok(QUICK_TRAIN);
    for broken in ["# My notes\n[model]\nrounds = \n", "format = 9\nnovelty = 1\n"] {
        sandbox.write("mine.toml", broken);
        let message = sandbox.refused(EXIT_BAD_INPUT, "export last --format config -o mine.toml");
        assert!(message.contains("mine.toml"), "{message}");
        assert_eq!(sandbox.read("mine.toml"), broken);
    }
}

#[test]
fn the_plain_preset_gives_the_trees_of_the_first_release() {
    let sandbox = Sandbox::with_fixtures("0.1.0");
    let flags = "--target high --set model.rounds=4 --set model.learning_rate=0.5 --set model.max_depth=2";
    let plain = sandbox.json(&format!("train data/table.csv {flags} --set data.positive=yes --preset plain"));
    // "binary" is the name of a run that version 0.1.0 trained with these flags.
    assert_eq!(plain["model_hash"], sandbox.json("show binary")["model_hash"]);
}
