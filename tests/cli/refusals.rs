//! Bad input gets its exit code and a message that names the fix, and loses nothing.

use crate::support::{QUICK_TRAIN, Sandbox, expect_exit, stderr_of};

#[test]
fn bad_input_is_refused_alike_in_the_foreground_and_detached_and_leaves_no_run() {
    let sandbox = Sandbox::with_table();
    sandbox.write("typo.toml", "[data]\npath = 'table.csv'\n[model]\nmax_dpeth = 3\n");
    sandbox.write("empty.toml", "");
    for (code, arguments, expected) in [
        (2, "absent.csv --target y", "absent.csv"),
        (2, "absent.toml", "no such file"),
        (2, "empty.toml", "data.path is missing"),
        (2, "table.csv", "--target"),
        (2, "table.csv --target color", "colour"),
        (2, "typo.toml", "typo.toml, line 4: unknown setting model.max_dpeth. The nearest is model.max_depth"),
        (2, "table.csv --target y --set model.round=3", "model.rounds"),
        (2, "table.csv --target y --set rounds", "KEY=VALUE"),
        (2, "table.csv --target y --set eval.metrics=auc", "auc"),
        (2, "table.csv --user x --item color", "colour"),
        (2, "table.csv --target y --device tpu", "auto, cpu, cuda, cuda:N"),
        (3, "table.csv --target y --device cuda", "NVIDIA"),
        (3, "table.csv --target y --set memory.budget=1KB", "memory.budget"),
    ] {
        for mode in ["--json", "--detach"] {
            let message = sandbox.refused(code, &format!("train {arguments} {mode}"));
            assert!(message.contains(expected), "{arguments} {mode}: {message}");
        }
    }
    assert_eq!(sandbox.json(QUICK_TRAIN)["id"], "0001");
}

#[test]
fn a_mistyped_command_is_explained_and_deletes_nothing() {
    let sandbox = Sandbox::with_table();
    sandbox.ok(QUICK_TRAIN);
    let table = sandbox.read("table.csv");
    for (line, expected) in [
        ("trian table.csv --target y", "Did you mean `hothouse train`?"),
        ("rnus", "Did you mean `hothouse runs`?"),
        ("rm 0001 0009", "no run \"0009\""),
        ("predict 1 table.csv --set model.rounds=3", "does not say how to read a file"),
        ("predict 1 table.csv --set data.user=x", "does not say how to read a file"),
        ("rm ..", "no run \"..\""),
        ("runs --store table.csv", "is not a folder"),
        ("export last --format config -o table.csv", "the run's data"),
        ("export last --format model -o ./table.csv", "the run's data"),
        ("export last --format model -o absent/model.json", "its folder does not exist"),
    ] {
        let message = sandbox.refused(2, line);
        assert!(message.contains(expected), "{line}: {message}");
    }
    assert_eq!(sandbox.read("table.csv"), table);
    assert_eq!(sandbox.json("show 0001")["status"], "finished");
}

#[test]
fn an_invalid_theme_affects_only_the_workbench() {
    let sandbox = Sandbox::new();
    let run = |line, theme| sandbox.command(line).env("HOTHOUSE_THEME", theme).output().unwrap();
    for theme in ["", "drak"] {
        expect_exit(0, run("runs", theme));
    }
    assert!(stderr_of(2, run("", "drak")).contains("HOTHOUSE_THEME must be one of auto, dark"));
}
