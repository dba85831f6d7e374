//! Guessing which columns of an interaction log hold the value, the time and the item's display name (`data.label`).
//! Also tests the warning about ids that were rounded when the file was saved.

use std::ops::ControlFlow::Continue;

use hothouse::{Config, Recommender};
use serde_json::{Value, json};

use crate::support::Sandbox;

const TRAIN: &str = "train log.csv --user userId --item movieId --device cpu --set model.factors=2";

/// Forty users each rate five movies. `time` returns a rating's timestamp, given its position (0 to 4) among the five.
fn sandbox_with_movie_ratings(time: fn(usize) -> String) -> Sandbox {
    let rows = (0..200).map(|row| {
        let movie = (row / 5 * 3 + row % 5) % 17;
        format!("{},{movie},{},{},Film {movie}\n", row / 5, 1 + row % 3, time(row % 5))
    });
    let sandbox = Sandbox::new();
    sandbox.write("log.csv", "userId,movieId,rating,timestamp,title\n".to_owned() + &String::from_iter(rows));
    sandbox
}

fn warning_text(run: &Value) -> String {
    run["warnings"].as_array().unwrap().iter().map(|warning| warning.as_str().unwrap()).collect()
}

#[test]
fn the_command_and_the_library_guess_and_report_the_roles() {
    let sandbox = sandbox_with_movie_ratings(|position| position.to_string());
    let guessed_run = sandbox.json(TRAIN);
    let expected = json!({ "data.value": "rating", "data.time": "timestamp", "data.label": "title" });
    assert_eq!(guessed_run["guessed"], expected);
    assert!(sandbox.ok("show last").contains(r#"data.time="timestamp""#));
    // With a time column, the split holds out the latest rows.
    assert!(sandbox.ok("export last --format config").contains("method = \"latest\""));

    let explicit_run =
        sandbox.json(&format!("{TRAIN} --value rating --set data.time=timestamp --set data.label=title"));
    assert_eq!(explicit_run["metrics"], guessed_run["metrics"]);
    assert_eq!(explicit_run.get("guessed"), None);

    let config = Config::new(sandbox.path("log.csv")).set("model.kind", "als").set("model.factors", 2);
    let (recommender, report) = Recommender::train(&config.set("device", "cpu"), |_| Continue(())).unwrap();
    assert_eq!(guessed_run["model_hash"], recommender.model_hash());
    let columns = Vec::from_iter(report.guessed.values().map(String::as_str));
    assert_eq!(columns, ["movieId", "title", "timestamp", "userId", "rating"]);
}

/// A config with `format = 1` is one that Hothouse 0.1.0 wrote. It keeps that version's behaviour.
#[test]
fn guessing_can_be_turned_off_and_is_off_in_format_1() {
    let sandbox = sandbox_with_movie_ratings(|position| position.to_string());
    sandbox.write("old.toml", "format = 1\n[data]\npath = 'log.csv'\nuser = 'userId'\nitem = 'movieId'\n");
    for (line, expected_roles) in [
        (format!("{TRAIN} --set data.guess=[]"), vec![]),
        (format!("{TRAIN} --set data.guess=time"), vec!["time"]),
        (format!("{TRAIN} --set split.method=random"), vec!["value", "label"]),
        ("train old.toml --device cpu --set model.factors=2".to_owned(), vec![]),
    ] {
        sandbox.ok(&line);
        let config = sandbox.ok("export last --format config");
        let guessed_roles =
            ["value", "time", "label"].into_iter().filter(|role| config.contains(&format!("\ndata.{role} = ")));
        assert_eq!(Vec::from_iter(guessed_roles), expected_roles, "{line}");
    }
}

#[test]
fn a_time_that_cannot_order_the_rows_leaves_the_split_random() {
    let timestamp_functions: [fn(usize) -> String; 2] =
        [|_| "7".to_owned(), |position| if position < 2 { position.to_string() } else { String::new() }];
    for time in timestamp_functions {
        let sandbox = sandbox_with_movie_ratings(time);
        let run = sandbox.json(TRAIN);
        assert!(warning_text(&run).contains("split at random"), "{run:#}");
        assert_eq!(run["metrics"], sandbox.json(&format!("{TRAIN} --set split.method=random"))["metrics"]);
        assert_eq!(sandbox.json("replay 0001")["identical"], true);
    }
}

#[test]
fn ids_that_a_spreadsheet_rounded_get_a_warning() {
    let rounded = ["8.12345E+17", "1.23457E+11", "8.123456789012346e+17", "\"8,12345E+17\"", "4E+15"];
    let exact = ["812345000000000001", "1e+05", "12E34", "1.23456789012E+11", "SEE+12"];
    for id in rounded.into_iter().chain(exact) {
        let sandbox = Sandbox::new();
        sandbox.write("log.csv", format!("user,item\n{id},a\n{id},b\n7,a\n"));
        let run = sandbox.json("train log.csv --user user --item item --set split.method=none --set model.factors=2");
        let is_warned = warning_text(&run).contains("\"user\" holds ids as floats too large to be exact");
        assert_eq!(is_warned, rounded.contains(&id), "{id}");
    }
}

const TRAIN_WITH_EXTRA_COLUMN: &str = "train log.csv --user user --item item --device cpu --set model.factors=2";

/// A sandbox whose `log.csv` has 200 different user-item pairs, and a third column that cycles through `cells`.
fn sandbox_with_extra_column(column: &str, cells: &[&str]) -> Sandbox {
    let csv_line = |row: usize| format!("{},{},{}\n", row / 5, (row / 5 * 3 + row % 5) % 17, cells[row % cells.len()]);
    let sandbox = Sandbox::new();
    sandbox.write("log.csv", format!("user,item,{column}\n") + &String::from_iter((0..200).map(csv_line)));
    sandbox
}

#[test]
fn a_value_column_with_many_unrated_rows_is_not_guessed() {
    // In these columns, an empty cell, 0 or -1 marks a row that has no rating.
    for cells in [["4", "", "5"], ["7", "0", "9"], ["7", "-1", "9"], ["0", "0", "0"]] {
        let sandbox = sandbox_with_extra_column("rating", &cells);
        let run = sandbox.json(TRAIN_WITH_EXTRA_COLUMN);
        assert!(warning_text(&run).contains("so each row counts 1"), "{cells:?}");
        let run_without_guessing = sandbox.json(&format!("{TRAIN_WITH_EXTRA_COLUMN} --set data.guess=[]"));
        assert_eq!(run["model_hash"], run_without_guessing["model_hash"], "{cells:?}");
    }
    let explicit_run =
        sandbox_with_extra_column("rating", &["4", "", "5"]).json(&format!("{TRAIN_WITH_EXTRA_COLUMN} --value rating"));
    assert!(warning_text(&explicit_run).contains("have no rating"), "{explicit_run:#}");
}

#[test]
fn a_value_column_with_meaningful_zeros_or_negatives_is_guessed() {
    for (column, cells) in [("rating", ["1", "0", "1"]), ("rating", ["1", "-1", "1"]), ("quantity", ["2", "-1", "6"])] {
        assert_eq!(
            sandbox_with_extra_column(column, &cells).json(TRAIN_WITH_EXTRA_COLUMN)["guessed"]["data.value"],
            column,
            "{cells:?}"
        );
    }
}

#[test]
fn a_date_of_the_item_or_the_user_is_not_guessed_as_the_time() {
    let dates = ["2020-01-01", "2021-02-03", "2022-04-05"];
    for (column, split_method) in [("release_date", "random"), ("Date of birth", "random"), ("ordered_at", "latest")] {
        assert_eq!(
            sandbox_with_extra_column(column, &dates).json(TRAIN_WITH_EXTRA_COLUMN)["split"]["method"],
            split_method,
            "{column}"
        );
    }
}
