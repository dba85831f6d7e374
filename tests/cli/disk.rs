//! How commands behave when the disk is full, or the run store is read-only.

use std::fs::File;
use std::process::{Command, Output};

use crate::support::{EXIT_BAD_INPUT, EXIT_FAILURE, EXIT_OK, QUICK_TRAIN, Sandbox, expect_exit, json_of, stderr_of};

/// Runs a command during which no file can grow past `max_blocks` blocks of 512 bytes. This simulates a full disk,
/// since only root could set up a real one.
fn run_with_file_size_limit(max_blocks: u32, sandbox: &Sandbox, command_line: &str) -> Output {
    let script = format!("trap '' XFSZ; ulimit -f {max_blocks}; exec \"$@\"");
    // The shell sets the limit and then starts Hothouse. With SIGXFSZ ignored, a write past the limit returns an error.
    sandbox.command_via(&["sh", "-c", &script, "sh"], command_line).output().unwrap()
}

#[test]
fn a_full_disk_loses_nothing_and_rm_still_works() {
    let sandbox = Sandbox::with_table();
    let first_run = sandbox.json(QUICK_TRAIN);
    sandbox.ok(QUICK_TRAIN);
    sandbox.write("out.csv", "old");
    for command_line in
        [QUICK_TRAIN, "rename 1 other", "resume 1 --set model.rounds=9", "predict 1 table.csv -o out.csv"]
    {
        assert!(
            stderr_of(EXIT_FAILURE, run_with_file_size_limit(0, &sandbox, command_line)).contains("another disk"),
            "{command_line}"
        );
    }
    expect_exit(EXIT_OK, run_with_file_size_limit(0, &sandbox, "rm 2"));
    assert_eq!((sandbox.json_array("runs"), sandbox.read("out.csv")), (vec![first_run], "old".to_owned()));
    assert_eq!(sandbox.json(QUICK_TRAIN)["id"], "0003");
}

#[test]
fn a_run_that_cannot_save_its_model_fails_and_can_be_resumed() {
    let sandbox = Sandbox::with_table();
    assert!(
        stderr_of(EXIT_FAILURE, run_with_file_size_limit(10, &sandbox, QUICK_TRAIN))
            .contains("the model could not be saved")
    );
    assert!(sandbox.ok("show 1").contains("hothouse resume 0001"));
    let resumed = sandbox.json("resume 1");
    assert_eq!(resumed["model_hash"], sandbox.json(QUICK_TRAIN)["model_hash"]);
    // Despite the failure, the journal (the run's file of progress events) has each round exactly once.
    sandbox.assert_complete_journal(&resumed);

    // If adding rounds to a finished run fails, its earlier model is kept. The error ends with that model's path.
    expect_exit(EXIT_FAILURE, run_with_file_size_limit(10, &sandbox, "resume 1 --set model.rounds=20"));
    let refusal = sandbox.refused(EXIT_BAD_INPUT, "predict 1 table.csv");
    let saved_model_path = refusal.split_whitespace().last().unwrap();
    assert_eq!(sandbox.ok(&format!("predict {saved_model_path} table.csv")), sandbox.ok("predict 2 table.csv"));
}

#[test]
fn writing_output_to_a_full_disk_is_an_error() {
    let sandbox = Sandbox::with_table();
    sandbox.ok(QUICK_TRAIN);
    assert!(sandbox.refused(EXIT_FAILURE, "export 1 --format model -o /dev/full").contains("the disk is full. Free"));
    for command_line in ["runs", "predict 1 table.csv"] {
        let full_disk = File::options().write(true).open("/dev/full").unwrap();
        assert!(
            stderr_of(EXIT_FAILURE, sandbox.command(command_line).stdout(full_disk).output().unwrap())
                .contains("standard output")
        );
    }
}

#[test]
fn a_read_only_store_allows_reads_and_refuses_changes() {
    let sandbox = Sandbox::with_table();
    let run = sandbox.json(QUICK_TRAIN);
    let chmod =
        |mode| assert!(Command::new("chmod").args(["-R", mode]).arg(sandbox.path("store")).status().unwrap().success());
    // Root ignores file permissions unless it drops `CAP_DAC_OVERRIDE`.
    let is_root = rustix::process::geteuid().is_root();
    let unprivileged_wrapper: &[&str] =
        if is_root { &["setpriv", "--bounding-set=-dac_override", "--inh-caps=-dac_override"] } else { &["env"] };
    chmod("a-w");
    let reads = ["show 1 --json", "predict 1 table.csv", "export 1 --format report -o report.html"];
    let read_outputs =
        reads.map(|command_line| sandbox.command_via(unprivileged_wrapper, command_line).output().unwrap());
    let changes = [QUICK_TRAIN, "rm 1", "tag 1 new", "replay 1", "resume 1 --set model.rounds=9"];
    let change_outputs =
        changes.map(|command_line| sandbox.command_via(unprivileged_wrapper, command_line).output().unwrap());
    chmod("u+w");

    let [shown, ..] = read_outputs.map(|output| expect_exit(EXIT_OK, output));
    assert_eq!(json_of(EXIT_OK, shown), run);
    for message in change_outputs.map(|output| stderr_of(EXIT_FAILURE, output)) {
        assert!(message.contains("permission denied. "), "{message}");
    }
    assert_eq!(sandbox.json_array("runs"), [run]);
}
