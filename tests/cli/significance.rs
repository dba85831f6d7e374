//! `compare` and a sweep's leaderboard say whether one run is better than another, and mark a winner only when the
//! difference is more than noise.

use serde_json::{Value, json};

use crate::support::{EXIT_BAD_INPUT, QUICK_TRAIN, Sandbox, number};

/// Returns the indices of the runs that a comparison marks as having the best validation RMSE.
fn indices_marked_best(comparison: &Value) -> Value {
    comparison["scores"].as_array().unwrap().iter().find(|row| row["label"] == "valid rmse").unwrap()["best"].clone()
}

#[test]
fn a_clear_gain_wins_and_a_tiny_one_is_within_noise() {
    let sandbox = Sandbox::with_table();
    let runs = ["model.rounds=8", "model.rounds=2", "model.rounds=8 --set model.max_bins=64"]
        .map(|setting| sandbox.json(&format!("{QUICK_TRAIN} --set {setting}")));
    let comparison = sandbox.json("compare 1 2");
    // `differences` compares each later run with the first.
    let second_run_difference = &comparison["differences"][0];
    assert_eq!(
        [&second_run_difference["run"], &second_run_difference["metric"], &second_run_difference["verdict"]],
        ["0002", "rmse", "worse"]
    );
    let expected = number(&runs[1]["metrics"]["valid"]["rmse"]) - number(&runs[0]["metrics"]["valid"]["rmse"]);
    assert!((number(&second_run_difference["difference"]) - expected).abs() < 1e-4, "{second_run_difference}");
    // `low` and `high` are the bounds of the confidence interval of the difference.
    assert!(
        0.0 < number(&second_run_difference["low"])
            && number(&second_run_difference["low"]) < expected
            && expected < number(&second_run_difference["high"])
    );
    assert_eq!((&comparison["winner"], indices_marked_best(&comparison)), (&json!("0001"), json!([0])));

    let comparison = sandbox.json("compare 1 2 3");
    assert_eq!(comparison["differences"][1]["verdict"], "within noise");
    assert_eq!((&comparison["winner"], indices_marked_best(&comparison)), (&Value::Null, json!([])));
    assert!(sandbox.ok("compare 2 1 --metric mae").contains("0001 is better than 0002: mae -"));
}

#[test]
fn runs_validated_on_different_rows_are_not_ranked() {
    let sandbox = Sandbox::with_table();
    sandbox.ok(QUICK_TRAIN);
    sandbox.ok(&format!("{QUICK_TRAIN} --set seed=5 --set model.rounds=1"));
    let comparison = sandbox.json("compare 1 2");
    assert_eq!([&comparison["differences"][0]["difference"], &comparison["winner"]], [&Value::Null; 2]);
    assert!(sandbox.ok("compare 1 2").contains("0002 is not ranked against 0001"));
    assert!(sandbox.refused(EXIT_BAD_INPUT, "evaluate 1 --against 2").contains("other rows"));
}

#[test]
fn the_bootstrap_resamples_whole_groups_and_time_blocks() {
    for (method, unit) in [("group", "groups"), ("time", "time_blocks")] {
        let sandbox = Sandbox::with_table();
        let train = format!("{QUICK_TRAIN} --set split.method={method} --set split.column=x");
        let valid_row_count = sandbox.json(&train)["rows"]["valid"].as_u64().unwrap();
        sandbox.ok(&format!("{train} --set model.rounds=2"));
        let difference = &sandbox.json("compare 1 2")["differences"][0];
        assert_eq!(difference["resampled"], unit);
        // `units` is the number of groups or time blocks that were resampled.
        assert!((5..valid_row_count / 2).contains(&difference["units"].as_u64().unwrap()), "{difference}");
    }
}

#[test]
fn external_predictions_are_compared_from_a_column_or_a_file() {
    let sandbox = Sandbox::with_table();
    sandbox.ok(QUICK_TRAIN);
    // `--column` treats a column as another model's predictions. The target `y` itself is a perfect prediction.
    assert_eq!(sandbox.json("compare 1 --column y")["differences"][0]["verdict"], "better");
    assert_eq!(sandbox.json("compare 1 --column x")["differences"][0]["verdict"], "worse");

    sandbox.ok("predict 1 --held-out -o own.csv");
    let difference_from_itself = &sandbox.json("compare 1 --column prediction --predictions own.csv")["differences"][0];
    assert!(number(&difference_from_itself["difference"]).abs() < 1e-6, "{difference_from_itself}");
    sandbox.write("short.csv", "guess\n1\n2\n");
    assert!(sandbox.refused(EXIT_BAD_INPUT, "compare 1 --column guess --predictions short.csv").contains("has 2 rows"));
    assert!(sandbox.refused(EXIT_BAD_INPUT, "compare 1").contains("nothing to compare with"));
}

#[test]
fn a_leaderboard_measures_each_trial_against_the_best() {
    let sandbox = Sandbox::with_table();
    let leaderboard = sandbox.ok("sweep table.csv --target y --set model.rounds=4 --over model.learning_rate=0.01,0.3");
    assert!(leaderboard.contains("worse: +"), "{leaderboard}");
    assert_eq!(sandbox.json("show s001")["differences"][0]["verdict"], "worse");
}

#[test]
fn a_sweep_beats_the_defaults_only_by_more_than_noise() {
    let sandbox = Sandbox::with_table();
    let source = "table.csv --target y --set model.rounds=4 --set model.learning_rate=0.1";
    sandbox.ok(&format!("sweep {source} --over model.learning_rate=0.01,0.5"));
    let sweep = sandbox.json("show s001");
    assert_eq!(sweep["search"]["against_defaults"]["verdict"], "better");
    // `best` is the trial with the best score. `winner` is set only if that trial is better by more than noise.
    assert_eq!(sweep["winner"].as_str().unwrap(), sweep["best"]);

    let leaderboard = sandbox.ok(&format!("sweep {source} --over model.l1=0,0.000000001"));
    assert!(leaderboard.contains("the best trial is within noise"), "{leaderboard}");
    assert_eq!(sandbox.json("show s002")["winner"], Value::Null);
}

#[test]
fn recommender_searches_are_compared_with_the_defaults_by_resampling_users() {
    let sandbox = Sandbox::new();
    let purchase_row = |row: usize| {
        format!("u{},i{}\n", row % 60, row % 3 * 10 + blake3::hash(&row.to_le_bytes()).as_bytes()[0] as usize % 12)
    };
    sandbox.write("orders.csv", "user,item\n".to_owned() + &String::from_iter((0..500).map(purchase_row)));
    let source = "orders.csv --user user --item item --set model.kind=als --set model.rounds=2";

    let tuned = sandbox.json(&format!("tune {source} --trials 3"));
    let default_score = number(&tuned["tune"]["default_score"]);
    // Trial 1 has the default settings.
    for trial in tuned["search"]["trials"].as_array().unwrap().iter().filter(|trial| trial["number"] != 1) {
        let difference = number(&trial["against_defaults"]["difference"]);
        assert!((difference - (number(&trial["score"]) - default_score)).abs() < 1e-6, "{trial}");
    }

    sandbox.ok(&format!("sweep {source} --over model.factors=2,4"));
    let sweep = sandbox.json("show s001");
    assert_eq!(sweep["differences"][0]["resampled"], "users");
    // The trials are listed best first.
    let best_score = number(&sweep["search"]["trials"][0]["score"]);
    let difference = number(&sweep["against_defaults"]["difference"]);
    assert!((difference - (best_score - number(&sweep["default_score"]))).abs() < 1e-6, "{sweep}");
}
