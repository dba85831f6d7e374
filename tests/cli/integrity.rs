//! Hothouse detects a truncated stored config, and a changed class name, category level or key in a model file.

use serde_json::Value;

use crate::support::{EXIT_BAD_INPUT, QUICK_TRAIN, Sandbox};

#[test]
fn a_truncated_config_is_refused() {
    for sandbox in [Sandbox::with_table(), Sandbox::with_fixtures("0.1.0")] {
        // The fixtures already have a run 0001, but the new sandbox needs one.
        if !sandbox.path("store").exists() {
            sandbox.ok(QUICK_TRAIN);
        }
        let config = sandbox.read("store/runs/0001/config.toml");
        sandbox.write("store/runs/0001/config.toml", &config[..config.find("[eval]").unwrap()]);
        for line in ["replay 1", "refit 1", "resume 1 --set model.rounds=99", "export 1 --format config"] {
            assert!(sandbox.refused(EXIT_BAD_INPUT, line).contains("was cut short"), "{line}");
        }
    }
}

#[test]
fn a_changed_name_in_a_model_is_noticed_but_reformatting_is_not() {
    let sandbox = Sandbox::with_table();
    sandbox.ok(&format!("{} --set data.drop=y", QUICK_TRAIN.replace("--target y", "--target high")));
    let (model, predictions) = (sandbox.read("store/runs/0001/model.json"), sandbox.ok("predict 1 table.csv"));
    for (old, new) in [("\"yes\"", "\"yet\""), ("\"green\"", "\"greed\""), ("\"checksum\"", "\"checksun\"")] {
        sandbox.write("store/runs/0001/model.json", model.replace(old, new));
        for run_or_file in ["1", "store/runs/0001/model.json"] {
            assert!(
                sandbox.refused(EXIT_BAD_INPUT, &format!("predict {run_or_file} table.csv")).contains("its checksum"),
                "{new}"
            );
        }
    }

    let mut edited: Value = serde_json::from_str(&model).unwrap();
    sandbox.write("edited.json", format!("{edited:#}"));
    assert_eq!(sandbox.ok("predict edited.json table.csv"), predictions);
    // A model file whose `model_hash` has been removed may be edited freely.
    edited["target"]["classes"][1] = "yet".into();
    edited.as_object_mut().unwrap().remove("model_hash");
    sandbox.write("edited.json", edited.to_string());
    assert!(sandbox.ok("predict edited.json table.csv").contains("yet"));
}
