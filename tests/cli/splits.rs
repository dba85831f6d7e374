//! Tests how rows are split, how the output names the split, and the out-of-time score. That score comes from a second
//! model, which trains on the earlier rows and is tested on the latest ones. The output calls it `latest`.

use std::ops::ControlFlow::Continue;

use chrono::NaiveDate;
use hothouse::{Config, Model};
use serde_json::{Value, json};

use crate::support::{EXIT_BAD_INPUT, QUICK_TRAIN, Sandbox};

const TRAIN_SALES: &str = "train sales.csv --target y --device cpu --set model.rounds=15 --set model.learning_rate=0.5";

/// Returns the date `day` days after 1 January 2024.
fn date(day: u32) -> NaiveDate {
    const EPOCH_DAYS_TO_2024: i32 = 19_723;
    NaiveDate::from_epoch_days(EPOCH_DAYS_TO_2024 + day as i32).unwrap()
}

fn noise(row: u32) -> u32 {
    row * 7919 % 13
}

/// Creates a sandbox with `sales.csv`, which has 400 rows.
fn sandbox_with_sales(header: &str, row: impl Fn(u32) -> String) -> Sandbox {
    let sandbox = Sandbox::new();
    sandbox.write("sales.csv", format!("{header}\n") + &(0..400).map(|number| row(number) + "\n").collect::<String>());
    sandbox
}

/// Creates a sandbox whose `sales.csv` has four rows a day for 100 days from 1 January 2024. `y` rises by 2 a day.
fn sandbox_with_trend() -> Sandbox {
    sandbox_with_sales("day,x,y", |row| format!("{},{},{}.5", date(row / 4), row % 7, row / 4 * 2 + noise(row) % 3))
}

/// Returns the RMSE on `part`, which is "valid" for the validation rows or "latest" for the out-of-time score.
fn rmse(run: &Value, part: &str) -> f64 {
    run["metrics"][part]["rmse"].as_f64().unwrap()
}

#[test]
fn a_numeric_split_column_needs_a_method_unless_a_cutoff_or_gap_implies_time() {
    let sandbox = sandbox_with_sales("week,x,y", |row| format!("{},{},{row}.5", row / 8, row % 7));
    let split_by_week = format!("{TRAIN_SALES} --set split.column=week");
    let refusal = sandbox.refused(EXIT_BAD_INPUT, &split_by_week);
    assert!(refusal.contains("split.method = \"time\""), "{refusal}");
    assert!(refusal.contains("split.method = \"group\""), "{refusal}");
    for (setting, method) in [
        ("split.method=time", "time"),
        ("split.method=group", "group"),
        ("split.valid_from=40", "time"),
        ("split.gap=1", "time"),
    ] {
        assert_eq!(
            sandbox.json(&format!("{split_by_week} --set {setting}"))["split"],
            json!({"method": method, "column": "week"})
        );
    }
    // Format 1 is the config format of Hothouse 0.1.0.
    let old_config = "format = 1\ndevice = 'cpu'\ndata.path = 'sales.csv'\ndata.target = 'y'\nmodel.rounds = 2\nsplit.column = 'week'";
    sandbox.write("old.toml", old_config);
    assert_eq!(sandbox.json("train old.toml")["split"]["method"], "group");
}

#[test]
fn a_split_column_of_time_like_text_needs_an_explicit_method() {
    let split_by_when = format!("{TRAIN_SALES} --set split.column=when");
    let sandbox_with_periods = |when: fn(u32) -> String| {
        sandbox_with_sales("when,x,y", |row| format!("{},{},{row}.5", when(row / 40), row % 7))
    };
    let ambiguous = sandbox_with_periods(|period| format!("{:02}/03/2024", period + 1));
    assert!(ambiguous.refused(EXIT_BAD_INPUT, &split_by_when).contains("data.date_order"));
    assert_eq!(ambiguous.json(&format!("{split_by_when} --set data.date_order=day_first"))["split"]["method"], "time");
    assert_eq!(ambiguous.json(&format!("{split_by_when} --set split.method=group"))["split"]["method"], "group");

    assert!(
        sandbox_with_periods(|period| format!("{} 10:00 CET", date(period)))
            .refused(EXIT_BAD_INPUT, &split_by_when)
            .contains("may hold times")
    );
    assert!(
        sandbox_with_periods(|period| format!("week {period}"))
            .refused(EXIT_BAD_INPUT, &split_by_when)
            .contains("may hold times")
    );
    assert_eq!(
        sandbox_with_periods(|period| format!("shop {period}")).json(&split_by_when)["split"]["method"],
        "group"
    );
}

#[test]
fn a_split_by_time_keeps_the_weekday_but_the_plain_preset_does_not() {
    let sandbox = sandbox_with_sales("day,x,y", |row| {
        format!("{},{},{}.5", date(row / 4), row % 3, 50 * (row / 4 % 7 / 5) + row % 3)
    });
    // `y` is 50 higher at weekends, so only a model that has the weekday as a feature predicts it well.
    // The plain preset has the defaults of Hothouse 0.1.0, which do not give the model that feature here.
    let split_by_day = format!("{TRAIN_SALES} --set split.column=day");
    assert!(rmse(&sandbox.json(&split_by_day), "valid") < 1.0);
    assert!(rmse(&sandbox.json(&format!("{split_by_day} --preset plain")), "valid") > 15.0);
}

#[test]
fn the_split_is_named_wherever_a_score_is_shown() {
    let sandbox = sandbox_with_trend();
    assert!(sandbox.ok(&format!("{TRAIN_SALES} --set split.column=day")).contains("(time split by day)"));
    let sweep = TRAIN_SALES.replace("train", "sweep") + " --over model.max_depth=2,3";
    assert!(sandbox.ok(&sweep).contains("(random split), latest "));
    let later = (0..40).map(|row| format!("{},{},{row}.25\n", date(200 + row), row % 7));
    sandbox.write("later.csv", "day,x,y\n".to_owned() + &later.collect::<String>());
    sandbox.ok(&format!("{TRAIN_SALES} --set data.valid=later.csv"));
    for command in ["runs", "compare 1 s001/best 4", "export 1 s001/best 4 --format report"] {
        let output = sandbox.ok(command);
        for label in ["time split", "random split", "validation file", "latest"] {
            assert!(output.contains(label), "{command} lacks {label}:\n{output}");
        }
    }

    let log_sandbox = Sandbox::with_log();
    let train = "train log.csv --user who --item what --device cpu --set model.factors=2 --set model.rounds=2";
    assert_eq!(log_sandbox.json(train)["split"], json!({"method": "random"}));
    let by_time = log_sandbox.json(&format!("{train} --set data.time=what --set split.method=latest"));
    // Here `latest` is the split method that holds out each user's latest interactions, not the out-of-time score.
    assert_eq!(by_time["split"], json!({"method": "latest", "column": "what"}));
}

#[test]
fn a_run_of_0_1_0_gets_its_split_from_its_config() {
    let sandbox = Sandbox::with_fixtures("0.1.0");
    let started_runs: Vec<_> =
        sandbox.json_array("runs").into_iter().filter(|run| run["started"].is_string()).collect();
    assert!(!started_runs.is_empty());
    for run in started_runs {
        let config = sandbox.read(&format!("store/runs/{}/config.toml", run["id"].as_str().unwrap()));
        assert!(config.contains(&format!("method = {}", run["split"]["method"])), "{}\n{config}", run["split"]);
    }
}

#[test]
fn a_default_split_of_dated_rows_adds_an_out_of_time_score() {
    let sandbox = sandbox_with_trend();
    let run = sandbox.json(TRAIN_SALES);
    assert!(rmse(&run, "valid") < 6.0, "{run:#}");
    // The targets of the last 20 days lie 2 to 40 above anything earlier.
    assert!((20.0..32.0).contains(&rmse(&run, "latest")), "{run:#}");
    // `parts` describes the out-of-time model's own split, in which the latest rows are the `test` part.
    assert_eq!(run["latest"]["parts"]["test"], json!({"rows": 80, "from": "2024-03-21", "to": "2024-04-09"}));
    assert!(sandbox.ok("show last").contains("the last 80 rows by day, 2024-03-21 to 2024-04-09"));

    for setting in ["--set split.method=random", "--set split.column=day", "--set eval.latest=off", "--preset plain"] {
        assert_eq!(sandbox.json(&format!("{TRAIN_SALES} {setting}"))["metrics"]["latest"], Value::Null, "{setting}");
    }
    assert_eq!(sandbox.json(&format!("{TRAIN_SALES} --set eval.latest=off"))["model_hash"], run["model_hash"]);
    assert_eq!(Sandbox::with_table().json(QUICK_TRAIN)["metrics"]["latest"], Value::Null);

    let config = Config::new(sandbox.path("sales.csv")).set("data.target", "y").set("device", "cpu");
    let config = config.set("model.rounds", 15).set("model.learning_rate", 0.5).set("model.auto_defaults", false);
    let (_, report) = Model::train(&config, |_| Continue(())).unwrap();
    assert_eq!(report.latest["rmse"], rmse(&run, "latest"));
    assert_eq!(report.split, "random split");
}

#[test]
fn out_of_time_rows_do_not_influence_the_model_that_scores_them() {
    // The targets of the latest 80 rows are raised by `shift`. If those rows do not influence the predictions, the
    // errors of two runs differ by exactly the difference between their shifts.
    let train_with_shift = |shift: u32| {
        let y = |row| noise(row) + 3 * (row % 7) + if row >= 320 { shift } else { 0 };
        let sandbox = sandbox_with_sales("day,x,y", |row| format!("{},{},{}.5", date(row / 4), row % 7, y(row)));
        let flags = "--preset plain --set eval.latest=auto --set eval.metrics=mae --set eval.early_stopping=2";
        sandbox.json(&format!("{TRAIN_SALES} {flags}"))
    };
    let (small_shift, large_shift) = (train_with_shift(100), train_with_shift(1100));
    assert!(small_shift["latest"]["best_round"].as_u64().unwrap() < 15);
    assert_eq!(small_shift["latest"]["best_round"], large_shift["latest"]["best_round"]);
    let mae = |run: &Value| run["metrics"]["latest"]["mae"].as_f64().unwrap();
    assert!((mae(&large_shift) - mae(&small_shift) - 1000.0).abs() < 1e-3);
}

#[test]
fn replay_resume_and_an_exported_config_repeat_the_out_of_time_score() {
    let sandbox = sandbox_with_trend();
    let expected = rmse(&sandbox.json(TRAIN_SALES), "latest");
    assert_eq!(rmse(&sandbox.json("replay 1"), "latest"), expected);
    sandbox.ok("export 1 --format config -o again.toml");
    assert_eq!(rmse(&sandbox.json("train again.toml"), "latest"), expected);
    sandbox.ok(&TRAIN_SALES.replace("rounds=15", "rounds=4"));
    assert_eq!(rmse(&sandbox.json("resume last --set model.rounds=15"), "latest"), expected);
    assert_eq!(sandbox.json("refit 1")["metrics"]["latest"], Value::Null);
}

#[test]
fn only_a_sweeps_winner_is_scored_out_of_time_and_test_rows_are_excluded() {
    let settings = "--set split.folds=2 --set split.test=0.25 --over model.max_depth=1,3";
    let trials = sandbox_with_trend().json_array(&format!("{} {settings}", TRAIN_SALES.replace("train", "sweep")));
    // The trials are listed best first.
    assert!(rmse(&trials[0], "latest") > 15.0);
    assert_eq!(trials[1]["metrics"]["latest"], Value::Null);
    let rows = ["train", "valid", "test"].map(|part| trials[0]["latest"]["parts"][part]["rows"].as_u64().unwrap());
    assert_eq!(rows.iter().sum::<u64>(), 300);
}

#[test]
fn out_of_time_scoring_picks_the_event_date_among_several_date_columns() {
    let sandbox = sandbox_with_sales("born,exported,cancelled,ordered,y", |row| {
        let day = row * 37 % 100;
        let born = NaiveDate::from_epoch_days((row * 7919 % 9000) as i32).unwrap();
        let cancelled = if row % 3 == 0 { date(day + 5).to_string() } else { String::new() };
        let ordered = if row % 20 == 0 { String::new() } else { date(day).to_string() };
        format!("{born},2025-01-01,{cancelled},{ordered},{day}.5")
    });
    let out_of_time = sandbox.json(TRAIN_SALES)["latest"].clone();
    assert_eq!(out_of_time["column"], "ordered");
    let rows = ["train", "valid", "test"].map(|part| out_of_time["parts"][part]["rows"].as_u64().unwrap());
    // 20 of the 400 rows have no `ordered` date.
    assert_eq!(rows.iter().sum::<u64>(), 380);
    assert_eq!(sandbox.json(&format!("{TRAIN_SALES} --set eval.latest=born"))["latest"]["column"], "born");
}

#[test]
fn a_run_finishes_even_if_out_of_time_scoring_fails() {
    let single_day = sandbox_with_sales("day,x,y", |row| format!("2024-01-01,{},{row}.5", row % 7));
    let run = single_day.json(TRAIN_SALES);
    assert_eq!(run["metrics"]["latest"], Value::Null);
    assert!(!run["warnings"].to_string().contains("latest"));

    // Only the last 80 rows have weight, so the out-of-time model has no earlier rows to train on.
    let early_rows_unweighted =
        sandbox_with_sales("day,w,x,y", |row| format!("{},{},{},{row}.5", date(row / 4), row / 320, row % 7));
    let run = early_rows_unweighted.json(&format!("{TRAIN_SALES} --set data.weight=w"));
    assert_eq!(run["status"], "finished");
    assert!(run["warnings"].to_string().contains("the out-of-time score could not be measured"), "{run:#}");
}
