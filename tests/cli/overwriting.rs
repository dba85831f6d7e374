//! No command deletes or overwrites a run or a file unless the user meant it to.

use std::fs::{self, File};

use crate::support::{EXIT_BAD_INPUT, EXIT_OK, QUICK_TRAIN, Sandbox, stderr_of};

#[test]
fn commands_that_change_a_run_refuse_an_id_prefix() {
    let sandbox = Sandbox::with_table();
    sandbox.ok(QUICK_TRAIN);
    // `retired-id` holds the highest run id that was ever deleted. With 9 in it, the next run is 0010.
    sandbox.write("store/runs/retired-id", "9\n");
    assert_eq!(sandbox.json(QUICK_TRAIN)["id"], "0010");
    assert_eq!(sandbox.json("show 001")["id"], "0010");
    let commands = "rm 001|stop 001|resume 001|queue first 001|rename 001 x|tag 001 x|note 001 x|threshold 001 --clear";
    for command in commands.split('|') {
        assert!(sandbox.refused(EXIT_BAD_INPUT, command).contains("needs the whole id"), "{command}");
    }
    assert_eq!(sandbox.json_array("runs").len(), 2);
    // A number without leading zeros is a whole id, not a prefix.
    assert_eq!(sandbox.json("rm 1")["deleted"][0], "0001");
}

#[test]
fn an_output_replaces_only_a_file_of_its_own_kind() {
    let sandbox = Sandbox::with_table();
    sandbox.write("log.csv", Sandbox::with_log().read("log.csv"));
    sandbox.ok(QUICK_TRAIN);
    sandbox.ok("train log.csv --user who --item what --device cpu --set model.rounds=1 --set model.factors=4");
    let commands_and_outputs = [
        ("predict 1 table.csv", "scored.csv"),
        ("export 1 --format config", "run.toml"),
        ("export 1 --format model", "trees.json"),
        ("export 2 --format model", "shop.safetensors"),
        ("export 1 --format xgboost", "booster.json"),
        ("export 1 --format report", "report.html"),
    ];
    // Each command is run twice, to show that it may replace its own output.
    for (command, name) in commands_and_outputs {
        sandbox.ok(&format!("{command} -o {name}"));
        sandbox.ok(&format!("{command} -o {name}"));
    }
    let unrelated_files = [
        ("rows.json", "[{\"x\": 1}]"),
        ("notes.txt", "my notes"),
        ("pyproject.toml", "[project]\nname = 'x'\n"),
        ("index.html", "<!doctype html><p>Home"),
    ];
    for (name, text) in unrelated_files {
        sandbox.write(name, text);
    }
    // The XGBoost export also wrote the schema and the scorer script, beside `booster.json`.
    let all_file_names = [
        &commands_and_outputs.map(|(_, name)| name)[..],
        &unrelated_files.map(|(name, _)| name),
        &["booster_schema.json", "booster_scorer.py"],
    ]
    .concat();
    for (command, own_file) in commands_and_outputs {
        for name in all_file_names.iter().filter(|name| **name != own_file) {
            let before = fs::read(sandbox.path(name)).unwrap();
            sandbox.refused(EXIT_BAD_INPUT, &format!("{command} -o {name}"));
            assert_eq!(fs::read(sandbox.path(name)).unwrap(), before, "{command} -o {name}");
        }
    }
    // A file's kind is recognised by its contents, whatever its extension.
    sandbox.write("model.csv", sandbox.read("trees.json"));
    for command in ["predict 1 table.csv", "recommend 2 --all", "similar 2 --item 1", "export 1 --format curves"] {
        assert!(
            sandbox
                .refused(EXIT_BAD_INPUT, &format!("{command} -o model.csv"))
                .contains("it is a model of boosted trees")
        );
    }
}

#[test]
fn a_file_that_comes_through_standard_input_is_not_replaced() {
    let sandbox = Sandbox::with_table();
    sandbox.ok(QUICK_TRAIN);
    let rows = "x,colour,high\n1,red,no\n";
    sandbox.write("new.csv", rows);
    let mut redirected = sandbox.command("predict last - -o new.csv");
    redirected.stdin(File::open(sandbox.path("new.csv")).unwrap());
    let piped = |line| sandbox.command_via(&["sh", "-c", "cat new.csv | \"$0\" \"$@\""], line);
    for mut command in [redirected, piped("predict last - -o new.csv")] {
        assert!(stderr_of(EXIT_BAD_INPUT, command.output().unwrap()).contains("new.csv is the data being read"));
        assert_eq!(sandbox.read("new.csv"), rows);
    }
    sandbox.write("out.csv", "prediction\n0\n");
    stderr_of(EXIT_OK, piped("predict last - -o out.csv").output().unwrap());
    assert_eq!(sandbox.read("out.csv"), sandbox.ok("predict last new.csv"));
}

#[test]
fn only_spreadsheet_formulas_are_escaped_with_an_apostrophe() {
    let sandbox = Sandbox::new();
    let non_formulas = ["+", "-", "++", "+/-", "=", "@", "->", "-5%", "+3"];
    let formulas = ["=1", "+1+1", "-A1", "@SUM(A1)", "-2+3+cmd|x"];
    let classes = [&non_formulas[..], &formulas].concat();
    let rows: String = classes.iter().enumerate().map(|(x, class)| format!("{x},{class}\n").repeat(30)).collect();
    sandbox.write("t.csv", format!("x,y\n{rows}"));
    sandbox.ok("train t.csv --target y --device cpu --set model.rounds=5 --set model.learning_rate=0.5 --set split.method=none");
    let printed = sandbox.ok("predict last t.csv");
    let predicted: Vec<_> = printed.lines().skip(1).step_by(30).map(|line| line.split(',').next().unwrap()).collect();
    assert_eq!(predicted[..non_formulas.len()], non_formulas);
    assert_eq!(predicted[non_formulas.len()..], formulas.map(|formula| format!("'{formula}")));
}
