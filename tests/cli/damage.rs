//! Truncated, changed or missing files in the run store, and data that disappears during a run.

use std::fs;

use crate::support::{
    ENDLESS_TRAIN, EXIT_BAD_INPUT, EXIT_OK, QUICK_TRAIN, Sandbox, expect_exit, has_ended, has_trained, stderr_of,
};

#[test]
fn a_damaged_run_can_be_deleted_and_does_not_hide_other_runs() {
    let sandbox = Sandbox::with_table();
    let intact_run = sandbox.json(QUICK_TRAIN);
    let (predict, add_rounds) = ("predict 2 table.csv", "resume 2 --set model.rounds=9");
    // Each case is a file, a command that reads it, and the advice in the command's error. With no advice, the command
    // must succeed despite the damage.
    for (damaged_file, command_line, advice) in [
        ("run.json", "show 2", Some("hothouse rm 0002")),
        ("model.json", predict, Some("replay")),
        ("config.toml", predict, None),
        ("journal.jsonl", "export 2 --format report -o report.html", None),
        ("journal.jsonl", add_rounds, None),
        ("checkpoint.bin", add_rounds, None),
    ] {
        // Run 2 is a copy of run 1 in which the file is emptied, truncated or (with `None`) deleted.
        for kept_fraction in [Some(0.0), Some(0.6), None] {
            for file in sandbox.path("store/runs/0001").read_dir().unwrap().map(Result::unwrap) {
                let copy = format!("store/runs/0002/{}", file.file_name().display());
                sandbox.write(&copy, fs::read(file.path()).unwrap());
            }
            let path = sandbox.path("store/runs/0002").join(damaged_file);
            let bytes = fs::read(&path).unwrap();
            let truncate = |fraction: f64| fs::write(&path, &bytes[..(fraction * bytes.len() as f64) as usize]);
            kept_fraction.map_or_else(|| fs::remove_file(&path), truncate).unwrap();

            let output = sandbox.command(command_line).output().unwrap();
            let stderr = String::from_utf8_lossy(&output.stderr);
            let fails_with_advice = |advice| matches!(output.status.code(), Some(1 | 2)) && stderr.contains(advice);
            assert!(
                advice.map_or(output.status.success(), fails_with_advice),
                "{damaged_file} {kept_fraction:?}: {stderr}"
            );
            assert_eq!(sandbox.json_array("runs")[0], intact_run);
            sandbox.ok("rm 2");
        }
    }
}

#[test]
fn one_changed_digit_in_an_exported_model_is_noticed() {
    let sandbox = Sandbox::with_table();
    sandbox.ok(QUICK_TRAIN);
    // Put an extra digit in front of the base score.
    sandbox.write("model.json", sandbox.ok("export 1 --format model").replacen("\"base\":[", "\"base\":[1", 1));
    assert!(sandbox.refused(EXIT_BAD_INPUT, "predict model.json table.csv").contains("model_hash"));
    assert!(sandbox.refused(EXIT_BAD_INPUT, "threshold model.json").contains("is a file, and this needs a run"));
}

#[test]
fn a_run_whose_data_moved_says_how_to_give_the_new_path() {
    let sandbox = Sandbox::with_table();
    sandbox.ok(&format!("{ENDLESS_TRAIN} --detach"));
    fs::rename(sandbox.path("table.csv"), sandbox.path("moved.csv")).unwrap();
    // Wait for the first round.
    sandbox.wait_for(has_trained);
    let extended_rounds = sandbox.json("stop 1")["rounds"].as_u64().unwrap() + 1;
    // The output has a header and 400 rows.
    assert_eq!(sandbox.ok("predict 1 moved.csv").lines().count(), 401);
    for command_line in ["replay 1", "refit 1", "resume 1"] {
        assert!(sandbox.refused(EXIT_BAD_INPUT, command_line).contains("--set data.path=PATH"), "{command_line}");
    }
    assert!(
        sandbox
            .refused(EXIT_BAD_INPUT, "refit 1")
            .contains("train again.toml --set data.path=PATH && hothouse refit last")
    );
    // A different file at the old path is refused, and the original file at its new path is accepted.
    let add_rounds = format!("resume 1 --set model.rounds={extended_rounds}");
    sandbox.write("table.csv", sandbox.read("moved.csv").replacen("red", "blue", 1));
    assert!(sandbox.refused(EXIT_BAD_INPUT, &add_rounds).contains("its data has changed"));
    assert_eq!(sandbox.json(&format!("{add_rounds} --set data.path=moved.csv"))["status"], "finished");
}

#[test]
fn data_that_is_renamed_during_a_run_is_still_scored() {
    let sandbox = Sandbox::with_table();
    sandbox.ok(&format!("{ENDLESS_TRAIN} --set model.rounds=5000 --set split.test=0.1 --detach"));
    fs::rename(sandbox.path("table.csv"), sandbox.path("tables.csv")).unwrap();
    let run = sandbox.wait_for(has_ended);
    assert_eq!(run["status"], "finished");
    assert!(run["metrics"]["test"]["rmse"].is_f64());
}

#[test]
fn a_run_whose_data_changes_before_test_scoring_keeps_its_model_and_resumes() {
    let sandbox = Sandbox::with_table();
    let original = sandbox.read("table.csv");
    sandbox.ok(&format!("{ENDLESS_TRAIN} --set model.rounds=5000 --set split.test=0.1 --detach"));
    sandbox.write("table.csv", original.replacen("red", "blue", 1));
    let failed = sandbox.wait_for(has_ended);
    let message = failed["error"]["message"].as_str().unwrap();
    for expected in ["changed while the run trained", "model was kept", "resume 0001"] {
        assert!(message.contains(expected), "{message}");
    }
    sandbox.write("table.csv", original);
    let finished = sandbox.json("resume 1");
    assert_eq!(finished["model_hash"], failed["model_hash"]);
    assert!(finished["metrics"]["test"]["rmse"].is_f64());
}

#[test]
fn a_closed_output_pipe_causes_no_error() {
    let sandbox = Sandbox::with_table();
    let closed_pipe = || {
        // The read end is dropped when the closure returns.
        let (_reader, writer) = std::io::pipe().unwrap();
        writer
    };
    expect_exit(EXIT_OK, sandbox.command(QUICK_TRAIN).stdout(closed_pipe()).stderr(closed_pipe()).output().unwrap());
    assert_eq!(sandbox.json("show 1")["status"], "finished");
    for command_line in [
        "runs",
        "show 1 --json",
        "predict 1 table.csv",
        "explain 1",
        "export 1 --format curves",
        "export 1 --format model",
        "settings",
        "completions bash",
        "--help",
    ] {
        assert_eq!(
            stderr_of(EXIT_OK, sandbox.command(command_line).stdout(closed_pipe()).output().unwrap()),
            "",
            "{command_line}"
        );
    }
}
