//! Tests the ways to refer to a run: by its name, as `last` (the newest run), or as `SWEEP/best` (a sweep's best
//! trial). Each gives the intended run or an error, and never another run.

use serde_json::json;

use crate::support::{EXIT_BAD_INPUT, EXIT_FAILURE, QUICK_TRAIN, Sandbox};

const SWEEP: &str = "sweep table.csv --target y --device cpu --set model.rounds=2 --over model.max_depth=1,2";

#[test]
fn train_and_rename_refuse_the_same_names_and_a_default_name_avoids_them() {
    let sandbox = Sandbox::with_table();
    // A run is named after its data file by default. These names would look like a run id, `last` or a sweep id.
    for stem in ["1", "last", "s001"] {
        sandbox.write(&format!("{stem}.csv"), sandbox.read("table.csv"));
        assert_eq!(sandbox.json(&QUICK_TRAIN.replace("table", stem))["name"], format!("data-{stem}"));
    }
    for name in ["last", "0001", "7", "s001", "s001/best"] {
        for line in [
            format!("{QUICK_TRAIN} --set name={name}"),
            format!("{SWEEP} --set name={name}"),
            format!("rename 1 {name}"),
        ] {
            assert!(sandbox.refused(EXIT_BAD_INPUT, &line).contains(&format!("name cannot be \"{name}\"")), "{line}");
        }
    }
    assert_eq!(sandbox.json("rename 1 s1")["name"], "s1");
}

#[test]
fn a_name_never_falls_back_to_an_older_run_if_one_is_unreadable() {
    let sandbox = Sandbox::with_table();
    (0..2).for_each(|_| drop(sandbox.ok(QUICK_TRAIN)));
    sandbox.ok(&format!("{QUICK_TRAIN} --set name=newest"));
    sandbox.ok("tag 2 kept");
    // Runs 0001 and 0002 are both named "table", after their data file. `labels.json` holds a run's name and tags.
    for path in ["store/runs/0002/run.json", "store/runs/0002/labels.json"] {
        let original = sandbox.read(path);
        for unreadable in ["{", r#"{"format": 9}"#] {
            sandbox.write(path, unreadable);
            for line in ["predict table table.csv", "show table", "rm table"] {
                let message = sandbox.refused(EXIT_BAD_INPUT, line);
                assert!(message.contains("0002") && message.contains("id"), "{line}: {message}");
            }
            assert_eq!(sandbox.json("show newest")["id"], "0003");
        }
        sandbox.write(path, original);
    }
    assert_eq!(sandbox.json("show table")["id"], "0002");
    sandbox.write("store/runs/0003/run.json", "{");
    assert!(sandbox.refused(EXIT_FAILURE, "show last").contains("0003"));
}

#[test]
fn a_name_never_falls_back_to_an_older_sweep_or_a_worse_trial() {
    let sandbox = Sandbox::with_table();
    (0..2).for_each(|_| drop(sandbox.ok(SWEEP)));
    // Each sweep is named "table", after its data file.
    let (path, mut sweep) = ("store/sweeps/s002/sweep.json", sandbox.json("show s002"));
    sandbox.write(path, "{");
    for (code, line) in [
        (EXIT_BAD_INPUT, "show table"),
        (EXIT_BAD_INPUT, "show table/best"),
        (EXIT_BAD_INPUT, "rm table"),
        (EXIT_FAILURE, "show last/best"),
        (EXIT_FAILURE, "resume last"),
    ] {
        assert!(sandbox.refused(code, line).contains("s002"), "{line}");
    }
    // Make the sweep look as if it stopped before it recorded its best trial, so that every trial must be read.
    let best_run_id = sweep["best"].take().as_str().unwrap().to_owned();
    sweep["status"] = "stopped".into();
    sandbox.write(path, sweep.to_string());
    assert_eq!(sandbox.json("show s002/best")["id"], best_run_id);
    sandbox.write(&format!("store/runs/{best_run_id}/run.json"), "{");
    assert!(sandbox.refused(EXIT_BAD_INPUT, "show s002/best").contains(&format!("run {best_run_id} cannot be read")));
}

#[test]
fn a_path_like_name_gets_a_specific_error() {
    let sandbox = Sandbox::with_table();
    sandbox.ok(&format!("{SWEEP} --set name=sales.v2"));
    for (model, reason) in [
        ("sales.v2", "such as sales.v2/best"),
        ("s009/best", "no sweep \"s009\""),
        ("models/sales.json", "no model file"),
    ] {
        let message = sandbox.refused(EXIT_BAD_INPUT, &format!("predict {model} table.csv"));
        assert!(message.contains(reason), "{message}");
    }
    sandbox.ok("rm s001/best");
    assert!(sandbox.ok("show s001").contains("which has been deleted"));
}

#[test]
fn rm_deletes_a_sweeps_trials_unless_the_sweep_is_damaged() {
    let sandbox = Sandbox::with_table();
    (0..2).for_each(|_| drop(sandbox.ok(SWEEP)));
    sandbox.write("store/sweeps/s001/sweep.json", "{");
    assert!(sandbox.refused(EXIT_FAILURE, "show s001").contains("`hothouse rm s001` keeps them"));
    // Runs 0003 and 0004 are the trials of s002. The trials of the damaged s001 are kept.
    assert_eq!(sandbox.json("rm s001 s002 3"), json!({"deleted": ["s001", "0003", "0004", "s002"]}));
    assert_eq!(sandbox.json_array("runs").len(), 2);
    sandbox.ok("predict 2 table.csv");
}
