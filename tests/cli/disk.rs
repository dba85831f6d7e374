//! A disk that is full, and a store that may not be written.

use std::fs::File;
use std::process::{Command, Output};

use crate::support::{QUICK, Sandbox, exited, json_of, said};

/// No file can grow past this many blocks of 512 bytes. Only root could fill a real disk of its own.
fn with_room(blocks: u32, sandbox: &Sandbox, line: &str) -> Output {
    let script = format!("trap '' XFSZ; ulimit -f {blocks}; exec \"$@\"");
    sandbox.through(&["sh", "-c", &script, "sh"], line).output().unwrap()
}

#[test]
fn with_no_room_nothing_is_lost_and_rm_still_makes_some() {
    let sandbox = Sandbox::with_table();
    let first = sandbox.json(QUICK);
    sandbox.ok(QUICK);
    sandbox.write("out.csv", "old");
    for line in [QUICK, "rename 1 other", "resume 1 --set model.rounds=9", "predict 1 table.csv -o out.csv"] {
        assert!(said(1, with_room(0, &sandbox, line)).contains("another disk"), "{line}");
    }
    exited(0, with_room(0, &sandbox, "rm 2"));
    assert_eq!((sandbox.list("runs"), sandbox.read("out.csv")), (vec![first], "old".to_owned()));
    assert_eq!(sandbox.json(QUICK)["id"], "0003");
}

#[test]
fn a_model_that_does_not_fit_fails_its_run_which_is_then_resumed() {
    let sandbox = Sandbox::with_table();
    assert!(said(1, with_room(10, &sandbox, QUICK)).contains("the model could not be saved"));
    assert!(sandbox.ok("show 1").contains("hothouse resume 0001"));
    let resumed = sandbox.json("resume 1");
    assert_eq!(resumed["model_hash"], sandbox.json(QUICK)["model_hash"]);
    sandbox.assert_whole_journal(&resumed);

    // The model of a finished run outlasts an extension that fails.
    exited(1, with_room(10, &sandbox, "resume 1 --set model.rounds=20"));
    let refusal = sandbox.refused(2, "predict 1 table.csv");
    let saved = refusal.split_whitespace().last().unwrap();
    assert_eq!(sandbox.ok(&format!("predict {saved} table.csv")), sandbox.ok("predict 2 table.csv"));
}

#[test]
fn a_full_output_is_an_error() {
    let sandbox = Sandbox::with_table();
    sandbox.ok(QUICK);
    assert!(sandbox.refused(1, "export 1 --format model -o /dev/full").contains("the disk is full. Free"));
    for line in ["runs", "predict 1 table.csv"] {
        let full = File::options().write(true).open("/dev/full").unwrap();
        assert!(said(1, sandbox.command(line).stdout(full).output().unwrap()).contains("standard output"));
    }
}

#[test]
fn a_read_only_store_is_read_and_refuses_each_change() {
    let sandbox = Sandbox::with_table();
    let run = sandbox.json(QUICK);
    let chmod =
        |mode| assert!(Command::new("chmod").args(["-R", mode]).arg(sandbox.path("store")).status().unwrap().success());
    // Root obeys modes only without this capability.
    let is_root = rustix::process::geteuid().is_root();
    let obedient: &[&str] =
        if is_root { &["setpriv", "--bounding-set=-dac_override", "--inh-caps=-dac_override"] } else { &["env"] };
    chmod("a-w");
    let reads = ["show 1 --json", "predict 1 table.csv", "export 1 --format report -o report.html"];
    let reads = reads.map(|line| sandbox.through(obedient, line).output().unwrap());
    let changes = [QUICK, "rm 1", "tag 1 new", "replay 1", "resume 1 --set model.rounds=9"];
    let changes = changes.map(|line| sandbox.through(obedient, line).output().unwrap());
    chmod("u+w");

    let [shown, ..] = reads.map(|output| exited(0, output));
    assert_eq!(json_of(0, shown), run);
    for message in changes.map(|output| said(1, output)) {
        assert!(message.contains("permission denied. "), "{message}");
    }
    assert_eq!(sandbox.list("runs"), [run]);
}
