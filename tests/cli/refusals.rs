//! Bad input gives the right exit code and a message that names the fix, and no run or file is lost.

use crate::support::{EXIT_BAD_INPUT, EXIT_OK, EXIT_UNAVAILABLE, QUICK_TRAIN, Sandbox, expect_exit, stderr_of};

#[test]
fn bad_input_is_refused_alike_in_the_foreground_and_detached_and_leaves_no_run() {
    let sandbox = Sandbox::with_table();
    sandbox.write("typo.toml", "[data]\npath = 'table.csv'\n[model]\nmax_dpeth = 3\n");
    sandbox.write("empty.toml", "");
    for (code, arguments, expected) in [
        (EXIT_BAD_INPUT, "absent.csv --target y", "absent.csv"),
        (EXIT_BAD_INPUT, "absent.toml", "no such file"),
        (EXIT_BAD_INPUT, "empty.toml", "data.path is missing"),
        (EXIT_BAD_INPUT, "table.csv", "--target"),
        (EXIT_BAD_INPUT, "table.csv --target color", "colour"),
        (
            EXIT_BAD_INPUT,
            "typo.toml",
            "typo.toml, line 4: unknown setting model.max_dpeth. The nearest is model.max_depth",
        ),
        (EXIT_BAD_INPUT, "table.csv --target y --set model.round=3", "model.rounds"),
        (EXIT_BAD_INPUT, "table.csv --target y --set rounds", "KEY=VALUE"),
        (EXIT_BAD_INPUT, "table.csv --target y --set eval.metrics=auc", "auc"),
        (EXIT_BAD_INPUT, "table.csv --user x --item color", "colour"),
        (EXIT_BAD_INPUT, "table.csv --target y --device tpu", "auto, cpu, cuda, cuda:N"),
        (EXIT_UNAVAILABLE, "table.csv --target y --device cuda", "NVIDIA"),
        (EXIT_UNAVAILABLE, "table.csv --target y --set memory.budget=1KB", "memory.budget"),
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
        let message = sandbox.refused(EXIT_BAD_INPUT, line);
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
        expect_exit(EXIT_OK, run("runs", theme));
    }
    // With no arguments, `hothouse` opens the workbench, its interactive terminal interface.
    assert!(stderr_of(EXIT_BAD_INPUT, run("", "drak")).contains("HOTHOUSE_THEME must be one of auto, dark"));
}
