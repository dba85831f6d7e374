//! `evaluate`, `explain` and the report show where a model is wrong, and why. A segment is a group of rows
//! that share a value, or a range of values, of one column.

use crate::support::{EXIT_BAD_INPUT, QUICK_TRAIN, Sandbox, number, uniform};

/// A sandbox with a run on `sales.csv`. The target `y` follows `x`, and is far noisier in shop `c` than in the others.
fn sandbox_with_noisy_shop() -> Sandbox {
    let sandbox = Sandbox::new().with_real_defaults();
    let rows = (0..600_u64).map(|row| {
        // `uniform(row, column)` is a repeatable random number in [0, 1).
        let (x, shop) = (10.0 * uniform(row, 0), ["a", "b", "c", "d"][row as usize % 4]);
        let y = 20.0 + x + (uniform(row, 1) - 0.5) * if shop == "c" { 12.0 } else { 1.0 };
        format!("{x:.3},{shop},2024-{:02}-{:02},{y:.3}\n", 1 + row % 11, 1 + row % 27)
    });
    sandbox.write("sales.csv", "x,shop,day,y\n".to_owned() + &rows.collect::<String>());
    sandbox.ok("train sales.csv --target y --set model.rounds=10 --set model.eta=0.4 --set model.max_depth=2");
    sandbox
}

#[test]
fn evaluate_reports_scores_segments_and_bins_on_the_held_out_rows() {
    let sandbox = sandbox_with_noisy_shop();
    let (run, evaluation) = (sandbox.json("show 1"), sandbox.json("evaluate 1 --by x"));
    assert!((number(&evaluation["metrics"]["rmse"]) - number(&run["metrics"]["valid"]["rmse"])).abs() < 1e-5);
    assert_eq!([&evaluation["worst_segments"][0]["column"], &evaluation["worst_segments"][0]["value"]], ["shop", "c"]);

    let segments = evaluation["segments"].as_array().unwrap();
    assert_eq!(segments.len(), 10);
    assert!(number(&segments[9]["actual"]) > number(&segments[0]["actual"]) + 7.0);
    assert_eq!(segments[0]["bias"], number(&segments[0]["predicted"]) - number(&segments[0]["actual"]));
    assert_eq!(sandbox.json("evaluate 1 --by day")["segments"][1]["value"], "2024-02");
    assert_eq!(sandbox.json("evaluate 1 --by x --bins 3")["segments"].as_array().unwrap().len(), 3);

    let report = sandbox.ok("export 1 --format report");
    for expected_text in ["shop: c", "Actual against predicted", "The largest errors", "Partial dependence"] {
        assert!(report.contains(expected_text), "{expected_text}");
    }
    std::fs::remove_file(sandbox.path("sales.csv")).unwrap();
    assert_eq!(sandbox.json("evaluate 1")["metrics"], evaluation["metrics"]);
    assert!(sandbox.refused(EXIT_BAD_INPUT, "evaluate 1 --by x").contains("data cannot be used"));
    assert!(sandbox.ok("export 1 --format report").contains("Not available"));
}

#[test]
fn evaluate_against_compares_two_runs_by_segment() {
    let sandbox = Sandbox::with_table();
    sandbox.ok(QUICK_TRAIN);
    sandbox.ok(&format!("{QUICK_TRAIN} --set model.rounds=1"));
    for data in ["", "table.csv"] {
        let comparison = sandbox.json(&format!("evaluate 1 {data} --by colour --against 2"));
        let other_evaluation = sandbox.json(&format!("evaluate 2 {data} --by colour"));
        assert_eq!(comparison["segments"][1]["against"]["metrics"], other_evaluation["segments"][1]["metrics"]);
        assert_eq!(comparison["against"]["verdict"], "better");
    }
}

#[test]
fn evaluate_against_warns_of_the_other_runs_training_rows() {
    let sandbox = Sandbox::with_table();
    sandbox.ok(QUICK_TRAIN);
    sandbox.ok(&format!("{QUICK_TRAIN} --set model.rounds=1"));
    let warnings = |line: &str| sandbox.json(line)["warnings"].to_string();
    assert!(warnings("evaluate 1 table.csv --against 2").contains("against 0002: the model was trained on"));
    assert!(!warnings("evaluate 1 --against 2").contains("trained on"));
}

#[test]
fn f1_follows_the_threshold_and_gini_follows_auc() {
    let sandbox = Sandbox::with_table();
    sandbox.ok("train table.csv --target high --set data.drop=y --set model.rounds=8");
    // `--cost` gives the cost of a false positive and then of a false negative. The second threshold stays saved.
    let [costly_false_positives, costly_false_negatives] =
        ["20,1", "1,20"].map(|costs| sandbox.json(&format!("threshold 1 --cost {costs}")));
    assert!(
        number(&costly_false_negatives["threshold"]["value"]) < number(&costly_false_positives["threshold"]["value"])
    );
    let scores = &sandbox.json("evaluate 1 --metrics f1,auc,gini")["metrics"];
    assert!((number(&scores["f1"]) - number(&costly_false_negatives["threshold"]["f1"])).abs() < 1e-9);
    assert!((number(&scores["gini"]) - (2.0 * number(&scores["auc"]) - 1.0)).abs() < 1e-6);
    assert!(sandbox.refused(EXIT_BAD_INPUT, "evaluate 1 --metrics mape").contains("does not apply"));
}

#[test]
fn a_rows_contributions_add_up_to_its_prediction() {
    let sandbox = Sandbox::with_table();
    sandbox.ok(QUICK_TRAIN);
    let explanation = sandbox.json("explain 1 --row 3");
    let predicted: f64 = sandbox.ok("predict 1 table.csv").lines().nth(3).unwrap().parse().unwrap();
    let contributions = explanation["contributions"].as_array().unwrap();
    let total =
        number(&explanation["base"]) + contributions.iter().map(|term| number(&term["contribution"])).sum::<f64>();
    assert!(
        (total - predicted).abs() < 1e-3 && (number(&explanation["prediction"]) - predicted).abs() < 1e-3,
        "{explanation}"
    );
    // Rows are numbered from 1, and x is 74 in the third row of the table.
    assert!(contributions.iter().any(|term| term["feature"] == "x" && term["value"] == 74), "{explanation}");
    for invalid_row in [0, 401] {
        assert!(
            sandbox
                .refused(EXIT_BAD_INPUT, &format!("explain 1 --row {invalid_row}"))
                .contains("numbered from 1 to 400")
        );
    }
}

#[test]
fn partial_dependence_is_the_mean_prediction_with_one_value_in_every_row() {
    let sandbox = Sandbox::with_table();
    sandbox.ok(&format!("{QUICK_TRAIN} --set split.method=none"));
    let points = &sandbox.json("explain 1 --feature colour")["partial_dependence"]["features"][0]["points"];
    assert_eq!(points[0]["value"], "blue");
    let table = sandbox.read("table.csv").replace("red", "blue").replace("green", "blue");
    sandbox.write("blue.csv", String::from_iter(table.split_inclusive('\n').filter(|line| !line.contains(",,"))));
    let predictions = sandbox.ok("predict 1 blue.csv");
    // The four rows with no target were left out of `blue.csv`, so it has 396 of the 400.
    let mean = predictions.lines().skip(1).map(|line| line.parse::<f64>().unwrap()).sum::<f64>() / 396.0;
    assert!((number(&points[0]["prediction"]) - mean).abs() < 1e-3, "{points} and {mean}");
}
