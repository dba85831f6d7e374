//! Tests SHAP contributions and the `explain` and `threshold` commands, and that exported models and the Rust library
//! predict as the `predict` command does.

use std::fs;

use serde_json::{Value, json};

use crate::support::{EXIT_BAD_INPUT, EXIT_FAILURE, EXIT_OK, QUICK_TRAIN, Sandbox, expect_exit, number};

const TRAIN_BINARY: &str = "train table.csv --target high --device cpu --set model.rounds=20 --set data.drop=y";

fn sum_of_contributions(row: &Value) -> f64 {
    let terms = row.as_object().unwrap().iter().filter(|(name, _)| name.starts_with("contribution_"));
    terms.map(|(_, value)| number(value)).sum()
}

#[test]
fn contributions_sum_to_the_margin_even_with_a_column_named_base() {
    let sandbox = Sandbox::with_table();
    // Rename `x` to `base`, which clashes with the base value's output column, and add a constant column, `same`.
    let table: String = sandbox.read("table.csv").lines().map(|line| format!("{line},1\n")).collect();
    sandbox.write("table.csv", table.replace("x,colour,y,high,1", "base,colour,y,high,same"));
    sandbox.ok(QUICK_TRAIN);
    let expected_header =
        "prediction,contribution_base_2,contribution_colour,contribution_high,contribution_same,contribution_base\n";
    assert!(sandbox.ok("predict last table.csv --contributions").starts_with(expected_header));
    for row in sandbox.json_array("predict last table.csv --contributions") {
        assert!(
            (sum_of_contributions(&row) - number(&row["prediction"])).abs() < 1e-9 && row["contribution_same"] == 0.0
        );
    }
}

#[test]
fn multiclass_contributions_default_to_the_predicted_class() {
    let sandbox = Sandbox::with_table();
    sandbox.ok("train table.csv --target colour --device cpu --set model.rounds=8");
    let rows_explained_for =
        |class_flag: &str| sandbox.json_array(&format!("predict last table.csv --contributions {class_flag}"));
    let (default_rows, red_rows, blue_rows) =
        (rows_explained_for(""), rows_explained_for("--class red"), rows_explained_for("--class BLUE"));
    for ((default_row, red_row), blue_row) in default_rows.iter().zip(&red_rows).zip(&blue_rows) {
        let odds = number(&default_row["probability_red"]) / number(&default_row["probability_blue"]);
        assert!((sum_of_contributions(red_row) - sum_of_contributions(blue_row) - odds.ln()).abs() < 1e-9);
        assert_eq!(default_row == red_row, default_row["prediction"] == "red");
    }
    assert!(
        sandbox
            .refused(EXIT_BAD_INPUT, "predict last table.csv --contributions --class rde")
            .contains("no class \"rde\"")
    );
    let report = sandbox.json("explain last --class red");
    let (matrix, run) = (&report["confusion"]["matrix"], sandbox.json("show last"));
    let correct_count: f64 = (0..3).map(|class| number(&matrix[class][class])).sum();
    assert!(
        (correct_count / number(&run["rows"]["valid"]) - number(&run["metrics"]["valid"]["accuracy"])).abs() < 1e-6
    );
    // `effects` has the features' mean contributions, and `on` names the margin that they contribute to.
    assert_eq!(report["effects"]["on"], "score of red");
}

#[test]
fn an_exposure_scales_the_prediction_and_has_its_own_contribution() {
    let sandbox = Sandbox::new();
    let lines = (0..300).map(|row| format!("{},{},{}\n", row % 5, 1 + row % 2, (row % 5) * (1 + row % 2)));
    sandbox.write("claims.csv", "x,years,claims\n".to_owned() + &lines.collect::<String>());
    sandbox.ok(
        "train claims.csv --target claims --set model.objective=poisson --set data.exposure=years --set model.rounds=9",
    );
    sandbox.write("new.csv", "years,x\n1,4\n2.5,4\n,4\n-1,4\n");
    sandbox.write("rates.csv", "x\n4\n");
    let predictions = sandbox.json_array("predict last new.csv --contributions");
    assert!((number(&predictions[1]["prediction"]) / number(&predictions[0]["prediction"]) - 2.5).abs() < 1e-12);
    assert!((sum_of_contributions(&predictions[1]) - number(&predictions[1]["prediction"]).ln()).abs() < 1e-12);
    assert!(
        predictions[0]["contribution_years"] == 0.0
            && predictions[2]["prediction"].is_null()
            && predictions[3]["prediction"].is_null()
    );
    assert_eq!(sandbox.json("predict last rates.csv")[0]["prediction"], predictions[0]["prediction"]);
    let warning = |data| sandbox.json(&format!("predict last {data} -o out.csv"))["warnings"][0].to_string();
    assert!(warning("new.csv").contains("negative in 2 rows") && warning("rates.csv").contains("one unit of exposure"));
}

#[test]
fn a_wide_libsvm_model_scores_a_narrow_file_and_explains_only_what_it_uses() {
    let sandbox = Sandbox::new();
    let line = |row: usize| {
        format!("{} 1:{}{}\n", row % 3 + 10 * (row % 2), row % 3, if row % 2 == 1 { " 1500:1" } else { "" })
    };
    sandbox.write("train.svm", (0..200).map(line).collect::<String>());
    sandbox.ok("train train.svm --target label --set model.objective=squared_error --set model.rounds=8");
    sandbox.write("narrow.svm", "0 1:2\n");
    let predictions = sandbox.json("predict last narrow.svm --contributions");
    let names: Vec<_> = predictions[0].as_object().unwrap().keys().collect();
    assert_eq!(names, ["prediction", "contribution_f1", "contribution_f1500", "contribution_base"]);
    assert_eq!(predictions[0]["prediction"], sandbox.json("predict last train.svm")[2]["prediction"]);
    assert_eq!(sandbox.json("explain last")["importance"][0]["feature"], "f1500");

    sandbox.ok("export last --format model -o model.json");
    let model = hothouse::Model::load(sandbox.path("model.json")).unwrap();
    assert_eq!(
        model.predict(&["f1"], &[[hothouse::Value::Integer(2)]]).unwrap()[0].value,
        number(&predictions[0]["prediction"])
    );
}

#[test]
fn the_explain_report_agrees_with_the_run_and_with_predict() {
    let sandbox = Sandbox::with_table();
    let table = sandbox.read("table.csv");
    let lines_with_noise_column = table.lines().zip(0_u64..).map(|(line, row)| {
        format!("{line},{}\n", if row == 0 { "noise".into() } else { (row * row * 31 % 17).to_string() })
    });
    sandbox.write("table.csv", lines_with_noise_column.collect::<String>());
    let run = sandbox.json(&format!("{QUICK_TRAIN} --set data.drop=high --set model.learning_rate=0.5"));
    let report = sandbox.json("explain last --feature X");
    // The report uses all 79 rows of the validation set. `permutation.score` is the score with no column shuffled.
    assert_eq!(report["sample"], json!({ "part": "valid", "rows": 79, "of": 79, "weighted": false }));
    assert!((number(&report["permutation"]["score"]) / number(&run["metrics"]["valid"]["rmse"]) - 1.0).abs() < 1e-4);
    let importance = report["importance"].as_array().unwrap();
    assert!((importance.iter().map(|entry| number(&entry["gain"])).sum::<f64>() - 1.0).abs() < 1e-12);
    for entry in importance {
        // `permutation` is the rise in RMSE when the feature is shuffled.
        assert_eq!(number(&entry["permutation"]) > 10.0, entry["feature"] != "noise", "{entry}");
    }
    // The rows are grouped by their value of `x`, from the lowest to the highest.
    let groups = report["effects"]["features"][0]["groups"].as_array().unwrap();
    assert!(number(&groups[0]["contribution"]) < -30.0 && number(&groups[groups.len() - 1]["contribution"]) > 30.0);

    let predicted = sandbox.json_array("predict last table.csv --keep y");
    let error = |row: &Value| (number(&row["actual"]) - number(&row["prediction"])).abs();
    let worst_rows = report["worst"].as_array().unwrap();
    assert!(worst_rows.is_sorted_by(|one, other| error(one) >= error(other)) && worst_rows.len() == 50);
    for row in worst_rows {
        let predicted_row = &predicted[number(&row["row"]) as usize - 1];
        assert_eq!(
            (number(&predicted_row["y"]), &predicted_row["prediction"]),
            (number(&row["actual"]), &row["prediction"])
        );
    }
    assert!(sandbox.ok("explain last").contains("Judged on 79 validation rows."));
}

#[test]
fn a_threshold_meets_its_goal_is_exported_and_can_be_cleared() {
    let sandbox = Sandbox::with_table();
    // The training table is also the validation table, so predictions on it can be checked against the
    // threshold's goal.
    let run = sandbox.json(&format!("{TRAIN_BINARY} --set data.valid=table.csv --set data.allow_overlap=true"));
    let count_positives = |model: &str| {
        sandbox
            .json_array(&format!("predict {model} table.csv"))
            .iter()
            .filter(|row| row["prediction"] == "yes")
            .count()
    };
    let default_positive_count = count_positives("last");
    // `--alerts 25%` asks for at most a quarter of the 400 rows to be predicted positive.
    let threshold = sandbox.json("threshold last --alerts 25%")["threshold"].clone();
    assert!(
        (1..=100).contains(&count_positives("last"))
            && default_positive_count > 110
            && threshold["goal"] == json!({ "alerts": 0.25 })
    );
    assert_eq!(
        number(&threshold["true_positives"]) + number(&threshold["false_positives"]),
        count_positives("last") as f64
    );
    let threshold = sandbox.json("threshold last --recall 1")["threshold"].clone();
    assert!(threshold["false_negatives"] == 0.0 && sandbox.json("explain last")["threshold"] == threshold);

    sandbox.ok("export last --format model -o model.json");
    assert!(
        count_positives("model.json") == count_positives("last")
            && count_positives("last") > default_positive_count
            && count_positives("last --threshold 0") == 400
    );
    assert_eq!(sandbox.json("replay last")["model_hash"], run["model_hash"]);
    // A refit inherits the threshold, but adding rounds to the run makes the threshold out of date.
    sandbox.ok("refit 1");
    assert_eq!(sandbox.json("threshold last")["threshold"]["value"], threshold["value"]);
    sandbox.ok("resume 1 --set model.rounds=25");
    assert!(sandbox.json("predict 1 table.csv -o out.csv")["warnings"][0].to_string().contains("Choose it again"));
    assert!(sandbox.json("threshold 1 --clear")["threshold"]["value"].is_null());
    sandbox.ok(QUICK_TRAIN);
    assert!(sandbox.refused(EXIT_BAD_INPUT, "threshold last --value 0.3").contains("this model's is squared_error"));
}

#[test]
fn explain_ignores_training_data_that_has_changed_or_gone() {
    let sandbox = Sandbox::with_table();
    sandbox.ok(TRAIN_BINARY);
    let table = sandbox.read("table.csv");
    sandbox.write("later.csv", "high,x,colour\n,1,red\nyes,99,blue\nno,98,blue\nno,2,red\n");
    for changed in [table.clone() + "1,red,3,no\n", table.replace("x,colour", "z,colour"), table.replace("no", "nein")]
    {
        sandbox.write("table.csv", changed);
        let report = sandbox.json("explain last");
        assert!(report["warnings"][0].as_str().unwrap().contains("has changed since training"), "{report}");
        assert_eq!(report["worst"], Value::Null);
    }
    fs::remove_file(sandbox.path("table.csv")).unwrap();
    let output = expect_exit(EXIT_OK, sandbox.command("explain last").output().unwrap());
    assert!(String::from_utf8(output.stdout).unwrap().contains("colour"));
    assert!(sandbox.refused(EXIT_BAD_INPUT, "threshold last --recall 0.9").contains("does not exist"));
    let report = sandbox.json("explain last --data later.csv");
    // Three rows of `later.csv` have a target, and its third row is the one that the model gets wrong.
    assert_eq!((&report["sample"]["rows"], &report["worst"][0]["row"]), (&json!(3), &json!(3)));
    assert_eq!(sandbox.json("threshold last --recall 1 --data later.csv")["threshold"]["true_negatives"], 1.0);
    assert_eq!(sandbox.json("threshold last --value 0.25")["threshold"]["value"], 0.25);
}

#[test]
fn query_weights_apply_to_the_grades_at_each_ranked_position() {
    let sandbox = Sandbox::new();
    // Each query's best relevance grade equals its weight, which is 1, 3 or 0.
    let query_lines = |(query, weight): (usize, &u32)| format!("q{query},1,{weight},{weight}\nq{query},0,0,{weight}\n");
    let rows: String = [1, 3, 0].iter().cycle().take(30).enumerate().map(query_lines).collect();
    sandbox.write("lists.csv", format!("who,x,grade,w\n{rows}"));
    let roles = "--target grade --set data.query=who --set data.weight=w --set split.method=none";
    sandbox.ok(&format!("train lists.csv --device cpu --set model.rounds=2 {roles}"));
    let first_position = &sandbox.json("explain last")["positions"][0];
    // The 10 queries of weight 0 do not count. `ideal` is the weighted mean of the best grades,
    // which is (1 × 1 + 3 × 3) / 4.
    assert_eq!((first_position["queries"].as_u64(), first_position["ideal"].as_f64()), (Some(20), Some(2.5)));
}

#[test]
fn an_export_for_xgboost_replaces_its_own_files_and_no_others() {
    let sandbox = Sandbox::with_table();
    sandbox.ok(QUICK_TRAIN);
    // The export also writes a scoring script, and the second export replaces the files of the first.
    for _ in 0..2 {
        assert_eq!(sandbox.json("export last --format xgboost -o m.json")["scorer"], "m_scorer.py");
    }
    assert!(
        sandbox.refused(EXIT_BAD_INPUT, "export m.json --format xgboost -o again.json").contains("is from XGBoost")
    );
    sandbox.write("m_scorer.py", "mine");
    assert!(
        sandbox.refused(EXIT_BAD_INPUT, "export last --format xgboost -o m.json").contains("m_scorer.py is in the way")
    );
    rustix::fs::mkfifoat(rustix::fs::CWD, sandbox.path("pipe"), rustix::fs::Mode::RWXU).unwrap();
    for output_flag in ["", "-o pipe"] {
        assert!(
            sandbox
                .refused(EXIT_BAD_INPUT, &format!("export last --format xgboost {output_flag}"))
                .contains("-o NAME.json")
        );
    }
    assert_eq!(sandbox.read("m_scorer.py"), "mine");
}

#[test]
fn the_library_predicts_like_the_command_from_any_value_type() {
    use hothouse::Value::{Integer, Missing, Number, Text};
    let sandbox = Sandbox::with_table();
    sandbox.ok(&format!("{TRAIN_BINARY} --set data.derive.twice=2*x --set data.missing=-999"));
    sandbox.ok("threshold last --value 0.01");
    sandbox.ok("export last --format model -o model.json");
    sandbox.write("new.csv", "x,colour\n70,green\n3.125,mauve\n-999,\n12,blue\n");
    let model = hothouse::Model::load(sandbox.path("model.json")).unwrap();
    let cells = [
        [Text("green"), Integer(70)],
        [Text("mauve"), Number(3.125)],
        [Missing, Integer(-999)],
        [Text("blue"), Text("12")],
    ];
    let predictions = model.predict(&["Colour", "x"], &cells).unwrap();
    for (prediction, row) in predictions.iter().zip(sandbox.json_array("predict last new.csv")) {
        assert_eq!(
            (prediction.class.as_deref(), prediction.probabilities[1]),
            (row["prediction"].as_str(), number(&row["probability_yes"]))
        );
    }
    assert_eq!((predictions.len(), model.predict(&["colour", "x"], &cells[..0]).unwrap().len()), (4, 0));
    let refusal = |columns: &[&str], row: &[hothouse::Value]| model.predict(columns, &[row]).unwrap_err().to_string();
    assert!(refusal(&["colour", "x"], &[Missing, Text("many")]).contains("\"many\""));
    assert!(
        refusal(&["colour", "x"], &[Missing]).contains("rows[0]")
            && refusal(&["x", "x"], &[Missing; 2]).contains("twice")
    );
}

#[test]
fn stored_and_exported_thresholds_agree_and_a_damaged_one_can_be_cleared() {
    let sandbox = Sandbox::with_fixtures("0.1.0");
    // `binary` is the name of stored run 0002, and `models/binary.json` is its exported model.
    let threshold_of =
        |model: &str| sandbox.json(&format!("predict {model} data/table.csv -o out.csv"))["threshold"].clone();
    assert!(threshold_of("binary").is_f64() && threshold_of("binary") == threshold_of("models/binary.json"));
    sandbox.write("store/runs/0002/threshold.json", "{");
    assert!(sandbox.refused(EXIT_FAILURE, "predict binary data/table.csv").contains("--clear"));
    sandbox.ok("threshold binary --clear");
    assert!(threshold_of("binary").is_null());
}
