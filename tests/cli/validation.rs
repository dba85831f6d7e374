//! Tests the test set, cross-validation, `refit` and `evaluate`, and derived columns from training to prediction.

use serde_json::{Value, json};

use crate::support::{EXIT_BAD_INPUT, QUICK_TRAIN, Sandbox, number};

const TRAIN_DAYS: &str =
    "train days.csv --target sales --device cpu --set model.rounds=30 --set model.learning_rate=0.5";

/// Four rows a day from 1 January 2024, a Monday, for eight weeks. Sales are 50 higher at weekends.
fn days_csv(rows: impl Iterator<Item = u32>) -> String {
    let line = |row: u32| {
        let (day, shop) = (row / 4, ["north", "south"][row as usize % 2]);
        let date = if day < 31 { format!("01-{:02}", day + 1) } else { format!("02-{:02}", day - 30) };
        let (price, sales) = (1 + row * 7 % 5, 10 * (row % 2) + if day % 7 >= 5 { 50 } else { 0 } + row * 13 % 3);
        format!("2024-{date},{shop},{price},{sales}.5\n")
    };
    "day,shop,price,sales\n".to_owned() + &rows.map(line).collect::<String>()
}

fn with_days() -> Sandbox {
    let sandbox = Sandbox::new();
    sandbox.write("days.csv", days_csv(0..224));
    sandbox
}

/// Runs a `predict` command, and returns one column of the CSV that it prints.
fn predict_output_column(sandbox: &Sandbox, command: &str, column: usize) -> Vec<f64> {
    sandbox.ok(command).lines().skip(1).map(|row| row.split(',').nth(column).unwrap().parse().unwrap()).collect()
}

#[test]
fn the_test_set_does_not_affect_the_model_and_scores_like_a_separate_file() {
    let sandbox = with_days();
    // With `use_column=calendar`, the model gets the date's calendar parts, such as its weekday, but not the date.
    let split_flags = "--set split.column=day --set split.use_column=calendar --set split.valid_from=2024-02-05";
    let run = sandbox.json(&format!("{TRAIN_DAYS} {split_flags} --set split.test_from=2024-02-19"));
    assert_eq!(run["rows"], json!({"read": 224, "skipped": 0, "train": 140, "valid": 56, "test": 28}));
    assert_eq!(run["parts"]["test"], json!({"rows": 28, "from": "2024-02-19", "to": "2024-02-25"}));
    assert!(number(&run["metrics"]["test"]["rmse"]) < 2.0, "the weekday was not learned: {run:#}");
    assert!(sandbox.ok("show last").contains("valid 56 rows, 2024-02-05 to 2024-02-18\n"));

    sandbox.write("last-week.csv", days_csv(196..224));
    assert_eq!(sandbox.json("evaluate last last-week.csv")["metrics"], run["metrics"]["test"]);
    sandbox.write("days.csv", days_csv(0..196));
    assert_eq!(sandbox.json(&format!("{TRAIN_DAYS} {split_flags}"))["model_hash"], run["model_hash"]);
}

#[test]
fn folds_report_a_mean_and_std_and_refit_uses_their_mean_best_round() {
    let sandbox = Sandbox::with_table();
    let settings = "--set split.folds=3 --set split.test=0.25 --set eval.early_stopping=2 --set model.learning_rate=1";
    let run = sandbox.json(&format!("{QUICK_TRAIN} {settings}"));
    let folds = run["folds"].as_array().unwrap();
    let scores: Vec<_> = folds.iter().map(|fold| number(&fold["metrics"]["valid"]["rmse"])).collect();
    let mean = scores.iter().sum::<f64>() / 3.0;
    let std = (scores.iter().map(|score| (score - mean).powi(2)).sum::<f64>() / 2.0).sqrt();
    assert_eq!(
        [&run["cross_validation"]["mean"]["rmse"], &run["cross_validation"]["std"]["rmse"]].map(number),
        [mean, std]
    );
    assert!(std > 0.0 && folds.iter().all(|fold| fold["rows"]["valid"] == 99 && fold["rows"]["train"] == 198));
    // This sandbox turns off `model.final_fit`, so the run's own validation scores are the last fold's.
    assert_eq!(folds[2]["metrics"]["valid"], run["metrics"]["valid"]);
    assert_eq!(sandbox.json("replay 1")["folds"], run["folds"]);

    let refit = sandbox.json("refit 1");
    let mean_best_round = folds.iter().map(|fold| number(&fold["best_round"])).sum::<f64>() / 3.0;
    assert_eq!((number(&refit["best_round"]), &refit["refit_of"]), (mean_best_round.round(), &run["id"]));
    assert_eq!(refit["rows"], json!({"read": 400, "skipped": 4, "train": 396, "valid": 0}));
    assert_eq!(sandbox.json("replay last")["identical"], true);
}

#[test]
fn a_sweep_ranks_by_the_folds_and_only_its_winner_sees_the_test_set() {
    let sandbox = Sandbox::with_table();
    let config = "device = 'cpu'\n[data]\npath = 'table.csv'\ntarget = 'y'\n[split]\nfolds = 2\ntest = 0.2\n\
                  [model]\nrounds = 5\n[sweep]\nmethod = 'grid'\nvalues = { 'model.learning_rate' = [0.01, 0.5] }";
    sandbox.write("sweep.toml", config);
    let trials = sandbox.json("sweep sweep.toml");
    // Returns the trial's number, whether it has a second fold, and whether it has test scores.
    let summary =
        |trial: &Value| (trial["trial"].clone(), trial["folds"][1].is_object(), trial["metrics"]["test"].is_object());
    assert_eq!([summary(&trials[0]), summary(&trials[1])], [(json!(2), true, true), (json!(1), true, false)]);
}

#[test]
fn refit_includes_the_validation_file_and_excludes_the_split_column() {
    let sandbox = with_days();
    // Some prices in the validation file have fractions, whereas those in the training file do not.
    sandbox.write("later.csv", days_csv(224..240).replace(",1,", ",1.5,"));
    sandbox.write("both.csv", days_csv(0..224) + sandbox.read("later.csv").split_once('\n').unwrap().1);
    let run = sandbox.json(&format!("{TRAIN_DAYS} --set data.valid=later.csv"));
    let refit = sandbox.json("refit last");
    let train_on_both = TRAIN_DAYS.replace("days.csv", "both.csv")
        + &format!(" --set split.method=none --set model.rounds={}", run["best_round"]);
    assert_eq!(
        (&refit["rows"]["train"], &refit["model_hash"]),
        (&json!(240), &sandbox.json(&train_on_both)["model_hash"])
    );
    // Run 2 is the refit, which trained on the validation file too.
    let warns_of_training_rows =
        |run: u32| sandbox.ok(&format!("evaluate {run} later.csv")).contains("the model was trained on");
    assert_eq!([1, 2].map(warns_of_training_rows), [false, true]);

    sandbox.ok(&format!("{TRAIN_DAYS} --set split.column=day --set split.gap=2d --set split.use_column=no"));
    assert_eq!(sandbox.json("refit last")["rows"]["train"], 224);
    sandbox.write("new.csv", "shop,price\nnorth,2\n");
    assert_eq!(predict_output_column(&sandbox, "predict last new.csv", 0).len(), 1);

    let train_recommender =
        "train days.csv --user day --item shop --device cpu --set model.factors=2 --set model.rounds=2";
    for validation_flag in ["", "--set data.valid=later.csv"] {
        let (run, refit) =
            (sandbox.json(&format!("{train_recommender} {validation_flag}")), sandbox.json("refit last"));
        assert_eq!((&refit["rows"]["train"], &refit["rounds"]), (&run["rows"]["read"], &run["best_round"]));
    }
    assert!(sandbox.refused(EXIT_BAD_INPUT, "evaluate last later.csv").contains("no pair to score"));
    for setting in ["split.folds=3", "data.weight=price"] {
        assert!(
            sandbox
                .refused(EXIT_BAD_INPUT, &format!("{train_recommender} --set {setting}"))
                .contains(setting.split('=').next().unwrap())
        );
    }
}

#[test]
fn an_exported_model_derives_its_columns_and_is_evaluated_by_segment() {
    let sandbox = with_days();
    let config = "device = 'cpu'\n[data]\npath = 'days.csv'\ntarget = 'double'\nweight = 'price'\n\
                  drop = ['sales', 'day']\nfilter = 'price > 1'\n[data.derive]\ndouble = 'sales * 2'\n\
                  weekend = \"date_part('isodow', day) > 5\"\n[model]\nrounds = 5";
    sandbox.write("run.toml", config);
    // Column 5 is the derived column `weekend`.
    assert_eq!(sandbox.json("inspect run.toml")["columns"][5]["type"], "boolean");
    assert_eq!(sandbox.json("train run.toml")["rows"]["filtered"], 45);
    sandbox.ok("export last --format model -o model.json");
    sandbox.write("new.csv", "shop,day\nnorth,2025-03-07\nnorth,2025-03-08\n");
    let [friday, saturday] = predict_output_column(&sandbox, "predict model.json new.csv", 0)[..] else {
        panic!("two rows went in")
    };
    assert!(saturday > friday + 20.0);

    sandbox.write("more.csv", days_csv(0..40));
    // The three columns are the weight (`price`), the target (`double`) and the prediction.
    let columns = [0, 1, 2].map(|column| {
        predict_output_column(&sandbox, "predict model.json more.csv --keep price --keep double", column)
    });
    let weighted_mae = |rows: &mut dyn Iterator<Item = usize>| {
        // This applies the config's filter, `price > 1`.
        let rows = rows.filter(|&row| columns[0][row] > 1.0).map(|row| columns.each_ref().map(|column| column[row]));
        let (error_sum, weight_sum) = rows.fold((0.0, 0.0), |(error_sum, weight_sum), [weight, target, prediction]| {
            (error_sum + weight * (target - prediction).abs(), weight_sum + weight)
        });
        error_sum / weight_sum
    };
    let evaluation = sandbox.json("evaluate model.json more.csv --by shop --metrics mae");
    assert_eq!(evaluation["rows"], json!({"read": 40, "skipped": 8, "filtered": 8, "scored": 32}));
    assert!((number(&evaluation["metrics"]["mae"]) - weighted_mae(&mut (0..40))).abs() < 1e-4);
    let south = &evaluation["segments"][1];
    assert_eq!((&south["value"], &south["rows"]), (&json!("south"), &json!(16)));
    assert!((number(&south["metrics"]["mae"]) - weighted_mae(&mut (1..40).step_by(2))).abs() < 1e-4);
    assert!(sandbox.ok("evaluate last days.csv --by weekend").contains("was trained on this file"));
    sandbox.write("odd.csv", "day,shop,sales,price\n2024-03-02,east,1,2\n");
    assert!(sandbox.ok("evaluate last odd.csv").contains("\"shop\" has a category unseen in training in 1 row"));
    assert!(sandbox.refused(EXIT_BAD_INPUT, "evaluate last new.csv").contains("no column \"sales\""));
    assert!(sandbox.refused(EXIT_BAD_INPUT, "evaluate last more.csv --by shap").contains("Did you mean \"shop\"?"));
}

#[test]
fn large_integers_and_times_stay_distinct_and_category_names_do_not_matter() {
    let sandbox = Sandbox::new();
    // Trains on a table whose target has four values. `cell` gives the features' text for each value's index.
    let train = |header: &str, cell: &dyn Fn(u64) -> String| {
        let rows = (0..200).map(|row| format!("{},{}\n", cell(row % 4), [0.5, 9.5, 3.5, 20.5][row as usize % 4]));
        sandbox.write("t.csv", format!("{header},y\n") + &rows.collect::<String>());
        sandbox.json("train t.csv --target y --device cpu --set model.rounds=20 --set model.learning_rate=0.9")
    };
    let integers = train("x", &|value_index| ((1 << 62) + value_index).to_string());
    let times = train("x", &|value_index| format!("2024-05-06 07:08:09.00000{value_index}"));
    assert!([integers, times].iter().all(|run| number(&run["metrics"]["valid"]["rmse"]) < 0.01));
    let runs_with_different_names = [["a", "b", "c", "d"], ["zèbre", "B 2", "10", "9"]]
        .map(|names| train("x", &|value_index| names[value_index as usize].into()));
    assert_eq!(runs_with_different_names[0]["model_hash"], runs_with_different_names[1]["model_hash"]);

    let warnings = |run: Value| run["warnings"].to_string();
    assert!(
        warnings(train("x,same", &|value_index| format!("{value_index},7")))
            .contains("same is the same in every training row")
    );
    assert!(warnings(train("x", &|_| "7".into())).contains("no feature varies"));
}
