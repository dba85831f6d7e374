//! `predict`: how it matches columns, what it writes, and what it refuses.

use serde_json::{Value, json};

use crate::support::{EXIT_BAD_INPUT, EXIT_OK, QUICK_TRAIN, Sandbox, expect_exit};

fn sandbox_with_trained_model() -> Sandbox {
    let sandbox = Sandbox::with_table();
    sandbox.ok(QUICK_TRAIN);
    sandbox
}

#[test]
fn predictions_give_the_score_that_training_reported() {
    let sandbox = Sandbox::with_table();
    let run = sandbox.json(&format!("{QUICK_TRAIN} --set split.method=none"));
    let rows = sandbox.json("predict last table.csv --keep y");
    let rows = rows.as_array().unwrap();
    let squared_error = |row: &Value| Some((row["y"].as_f64()? - row["prediction"].as_f64()?).powi(2));
    let squared_errors: Vec<_> = rows.iter().filter_map(squared_error).collect();
    // Four rows have no target.
    assert_eq!((rows.len(), squared_errors.len()), (400, 396));
    let rmse = (squared_errors.iter().sum::<f64>() / 396.0).sqrt();
    assert!((rmse / run["metrics"]["train"]["rmse"].as_f64().unwrap() - 1.0).abs() < 1e-4, "{rmse} {run}");
}

#[test]
fn classes_keep_their_spelling_and_have_probabilities() {
    let sandbox = Sandbox::with_table();
    sandbox.ok("train table.csv --target high --set model.rounds=20");
    sandbox.write("new.csv", "y,colour,x\n160,blue,90\n10,red,3\n");
    assert!(sandbox.ok("predict last new.csv").starts_with("prediction,probability_no,probability_yes\nyes,"));
    let rows = sandbox.json("predict last new.csv");
    let [no, yes] = ["probability_no", "probability_yes"].map(|name| rows[1][name].as_f64().unwrap());
    assert!(rows[1]["prediction"] == "no" && no > 0.9 && (no + yes - 1.0).abs() < 1e-9, "{rows}");
}

#[test]
fn columns_are_matched_by_name_and_an_unseen_category_counts_as_missing() {
    let sandbox = sandbox_with_trained_model();
    sandbox.write("plain.csv", "x,colour,high\n90,blue,yes\n5,,no\n,,\n");
    // These are the same rows in another layout, with the unseen colour "mauve" in place of a missing one.
    sandbox.write("other.csv", "HIGH;extra; Colour ;x\r\nyes;1;blue;90,0\r\nno;2;mauve;5\r\n;3;;\r\n");
    let output = expect_exit(EXIT_OK, sandbox.command("predict last other.csv").output().unwrap());
    let expected = sandbox.ok("predict last plain.csv");
    assert_eq!((String::from_utf8(output.stdout).unwrap(), expected.lines().count()), (expected, 4));
    assert!(
        String::from_utf8(output.stderr).unwrap().contains("\"Colour\" has a category unseen in training in 1 row")
    );
    // `unseen` counts, for each column, the rows whose category did not occur in training.
    let summary = json!({ "path": "out.csv", "rows": 3, "device": "cpu", "threshold": null, "unseen": { "Colour": 1 }, "drift": [], "warnings": [] });
    assert_eq!(sandbox.json("predict last other.csv -o out.csv"), summary);
}

#[test]
fn an_exported_model_reads_missing_values_as_its_run_did() {
    let sandbox = Sandbox::with_table();
    sandbox.write("table.csv", sandbox.read("table.csv").replace("blue", "null"));
    // `data.not_missing` makes "null" an ordinary value, and `data.missing` lists more values to read as missing.
    let flags = "--set data.not_missing=null --set data.drop=high";
    let expected = sandbox.json(&format!("{QUICK_TRAIN} {flags}"));
    assert_eq!(
        sandbox.json(&format!("{QUICK_TRAIN} {flags} --set data.missing=-999,999"))["model_hash"],
        expected["model_hash"]
    );
    sandbox.ok("export last --format model -o model.json");
    sandbox.write("new.csv", "x,colour\n-999,red\n999,red\n,red\n50,null\n50,\n");
    let rows = sandbox.json("predict model.json new.csv");
    // -999 and 999 are read as missing values, like an empty cell, whereas "null" is an ordinary category.
    assert!(rows[0] == rows[2] && rows[1] == rows[2] && rows[3] != rows[4], "{rows}");
    assert_eq!(rows, sandbox.json("predict last new.csv"));
}

#[test]
fn formulas_in_kept_columns_are_escaped_only_in_csv() {
    let sandbox = sandbox_with_trained_model();
    let ids = ["=1+1", "007", "-5", "NA", "@a,b"];
    sandbox.write("new.csv", "id,x,colour,high\n".to_owned() + &ids.map(|id| format!("\"{id}\",1,red,no\n")).concat());
    for name in ["out.csv", "out.jsonl", "out.PARQUET"] {
        assert_eq!(sandbox.ok(&format!("predict last new.csv --keep id -o {name}")), "");
    }
    let csv = sandbox.read("out.csv");
    let cells: Vec<_> = csv.lines().map(|line| line.rsplit_once(',').unwrap().0).collect();
    assert_eq!(cells, ["id", "'=1+1", "007", "-5", "NA", "\"'@a,b\""]);
    let lines: Vec<Value> = sandbox.read("out.jsonl").lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    assert_eq!(lines.iter().map(|line| &line["id"]).collect::<Vec<_>>(), ids);
    assert_eq!(sandbox.json("inspect out.PARQUET")["head"], json!(lines));
}

#[test]
fn kept_columns_preserve_codes_that_look_like_numbers() {
    let sandbox = sandbox_with_trained_model();
    // `--keep` copies a column to the output. A phone number and a lab plate's well stay text, but true numbers do not.
    let row = "+4420,12E3,-5,1e-05,1,red,no\n";
    sandbox.write("new.csv", "phone,well,n,small,x,colour,high\n".to_owned() + &row.repeat(3));
    let rows = sandbox.json("predict last new.csv --keep phone --keep well,n --keep small");
    let kept_values = ["phone", "well", "n", "small"].map(|name| &rows[2][name]);
    assert_eq!(json!(kept_values), json!(["+4420", "12E3", -5, 0.00001]));

    sandbox.write("new.csv", "version,whole,padded,x,colour,high\n1.10,3.0,\" a \",1,red,no\n1.1,4.5,,1,red,no\n");
    let line = "predict last new.csv --keep version --keep whole --keep padded";
    assert!(sandbox.ok(line).lines().nth(1).unwrap().replace('"', "").starts_with("1.10,3.0, a ,"));
    let rows = sandbox.json(line);
    let kept_values = [&rows[0]["version"], &rows[1]["version"], &rows[1]["whole"], &rows[1]["padded"]];
    assert_eq!(json!(kept_values), json!(["1.10", "1.1", 4.5, null]));
}

#[test]
fn an_empty_table_gives_only_the_header() {
    let sandbox = sandbox_with_trained_model();
    sandbox.write("none.csv", "x,colour,high\n");
    assert_eq!(sandbox.ok("predict last none.csv --keep x"), "x,prediction\n");
    assert_eq!(sandbox.json("predict last none.csv"), json!([]));
    sandbox.ok("predict last none.csv -o out.parquet");
    assert_eq!(sandbox.json("inspect out.parquet")["columns"][0]["name"], "prediction");
}

#[test]
fn a_refusal_names_the_fix_and_leaves_every_file_as_it_was() {
    let sandbox = sandbox_with_trained_model();
    sandbox.write("short.csv", "x,high\n1,no\n");
    sandbox.write("new.csv", "x,colour,high,prediction\n1,red,no,3\n");
    sandbox.write("out.csv", "earlier");
    for (line, reason) in [
        ("short.csv -o out.csv", "no column \"colour\""),
        ("new.csv --keep hihg -o out.csv", "Did you mean \"high\"?"),
        ("new.csv --keep prediction", "two columns named \"prediction\""),
        ("new.csv -o out.xlsx", ".csv, .parquet or .jsonl"),
        ("new.csv -o ./new.csv", "the data being read"),
        ("new.csv -o table.csv", "the run's data"),
        ("new.csv -o nowhere/out.csv", "its folder does not exist"),
    ] {
        let message = sandbox.refused(EXIT_BAD_INPUT, &format!("predict last {line}"));
        assert!(message.contains(reason), "{message}");
    }
    assert_eq!((sandbox.read("out.csv").as_str(), sandbox.read("table.csv").lines().count()), ("earlier", 401));
}

#[test]
fn output_to_any_name_of_stdout_appends_to_it() {
    let sandbox = sandbox_with_trained_model();
    let rows = sandbox.ok("predict last table.csv");
    for name in ["-", "/dev/stdout", "/dev/fd/1", "/proc/self/fd/1"] {
        sandbox.write("all.csv", "earlier\n");
        let output_file = std::fs::File::options().append(true).open(sandbox.path("all.csv")).unwrap();
        expect_exit(
            EXIT_OK,
            sandbox.command(&format!("predict last table.csv -o {name}")).stdout(output_file).output().unwrap(),
        );
        assert_eq!(sandbox.read("all.csv"), format!("earlier\n{rows}"), "{name}");
    }
}
