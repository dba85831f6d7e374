//! Held-out predictions (each made by a model that did not train on the row), and the scores, thresholds and
//! explanations that come from them.

use serde_json::{Value, json};

use crate::support::{EXIT_BAD_INPUT, QUICK_TRAIN, Sandbox, number};

fn rmse<'a>(rows: impl Iterator<Item = &'a Value>) -> f64 {
    let squares = Vec::from_iter(rows.map(|row| (number(&row["actual"]) - number(&row["prediction"])).powi(2)));
    (squares.iter().sum::<f64>() / squares.len() as f64).sqrt()
}

#[track_caller]
fn assert_close(computed: f64, reported: &Value) {
    assert!((computed / number(reported) - 1.0).abs() < 1e-5, "{computed} against {reported}");
}

#[test]
fn every_labelled_row_is_predicted_once_and_the_reported_scores_match() {
    let sandbox = Sandbox::with_table().with_real_defaults();
    let run =
        sandbox.json(&format!("{QUICK_TRAIN} --set split.folds=3 --set split.test=0.25 --set model.learning_rate=0.4"));
    let header = sandbox.ok("predict last --held-out --keep x,y").lines().next().unwrap().to_owned();
    assert_eq!(header, "row,part,fold,actual,x,y,prediction");
    let rows = sandbox.json_array("predict last --held-out --keep x,y");
    let row_numbers = Vec::from_iter(rows.iter().map(|row| row["row"].as_u64().unwrap()));
    // Rows are numbered from 1, and every hundredth row has no target.
    assert_eq!(row_numbers, Vec::from_iter((1..=400).filter(|row| row % 100 != 0)));
    for (row, row_number) in rows.iter().zip(row_numbers) {
        // This is the formula with which `Sandbox::with_table` generates `x`.
        assert_eq!((&row["x"], &row["y"]), (&json!((row_number - 1) * 37 % 101), &row["actual"]));
        assert_eq!(row["fold"].is_null(), row["part"] == "test");
    }
    // The column `part` says which split a row is in.
    for split in ["valid", "test"] {
        assert_close(rmse(rows.iter().filter(|row| row["part"] == split)), &run["metrics"][split]["rmse"]);
    }
    for fold in run["folds"].as_array().unwrap() {
        assert_close(rmse(rows.iter().filter(|row| row["fold"] == fold["fold"])), &fold["metrics"]["valid"]["rmse"]);
    }
}

#[test]
fn without_a_final_fit_held_out_predictions_equal_direct_predictions() {
    let sandbox = Sandbox::with_table();
    // A sandbox normally turns off the final fit (training again on all rows).
    sandbox.ok("train table.csv --target colour --device cpu --set model.rounds=5");
    let all_predictions = sandbox.json_array("predict last table.csv --keep colour");
    let held_out = sandbox.json_array("predict last --held-out");
    assert_eq!(held_out.len(), 81);
    for row in held_out {
        let direct_prediction = &all_predictions[number(&row["row"]) as usize - 1];
        assert_eq!(
            (&row["actual"], &row["prediction"]),
            (&direct_prediction["colour"], &direct_prediction["prediction"])
        );
        assert_close(number(&row["probability_green"]), &direct_prediction["probability_green"]);
    }
}

#[test]
fn explain_and_threshold_use_held_out_rows_for_an_overfitted_model() {
    let sandbox = Sandbox::new().with_real_defaults();
    let noise = |row: u64, salt: u64| ((row + salt).wrapping_mul(0x9E37_79B9_7F4A_7C15) ^ salt).wrapping_pow(3) >> 54;
    let rows = (0..200).map(|row| format!("{}.5,{}.5,{}\n", noise(row, 1), noise(row, 777), noise(row, 12_345) % 2));
    sandbox.write("noise.csv", "a,b,y\n".to_owned() + &String::from_iter(rows));
    let settings = "--set model.rounds=25 --set model.learning_rate=1 --set eval.early_stopping=0 \
                    --set model.min_child_weight=0 --set model.max_depth=8 --set eval.metrics=accuracy";
    for (folds, held_out_row_count) in [(2, 200), (0, 40)] {
        sandbox.ok(&format!("train noise.csv --target y --device cpu {settings} --set split.folds={folds}"));
        assert!(number(&sandbox.json("evaluate last noise.csv")["metrics"]["accuracy"]) > 0.95);
        let rows = sandbox.json_array("predict last --held-out --threshold 0.3");
        assert_eq!(rows.len(), held_out_row_count);
        let correct_count = rows.iter().filter(|row| row["actual"] == row["prediction"]).count() as f64;
        let accuracy = correct_count / rows.len() as f64;
        assert!(accuracy < 0.75, "{accuracy}");

        let confusion = sandbox.json("threshold last --value 0.3")["threshold"].clone();
        assert_eq!(
            number(&confusion["true_positives"]) + number(&confusion["true_negatives"]),
            correct_count,
            "{confusion:#}"
        );
        assert_close(accuracy, &sandbox.json("show last")["metrics"]["valid"]["accuracy"]);
        // This is the reference accuracy for permutation importance, with no column shuffled.
        assert!(number(&sandbox.json("explain last")["permutation"]["score"]) < 0.75);
    }
}

#[test]
fn a_run_without_held_out_predictions_says_why() {
    let sandbox = Sandbox::with_table();
    sandbox.ok(&format!("{QUICK_TRAIN} --set split.method=none"));
    assert!(sandbox.refused(EXIT_BAD_INPUT, "predict last --held-out").contains("held no rows out"));
    sandbox.ok(QUICK_TRAIN);
    assert!(sandbox.refused(EXIT_BAD_INPUT, "predict last table.csv --held-out").contains("cannot be used with"));
    sandbox.write("table.csv", sandbox.read("table.csv") + "1,red,2.5,no\n");
    assert_eq!(sandbox.json_array("predict last --held-out").len(), 79);
    assert!(sandbox.refused(EXIT_BAD_INPUT, "predict last --held-out --keep x").contains("the data has changed"));

    let old_version_sandbox = Sandbox::with_fixtures("0.1.0");
    assert!(old_version_sandbox.refused(EXIT_BAD_INPUT, "predict 1 --held-out").contains("hothouse replay 0001"));
}
