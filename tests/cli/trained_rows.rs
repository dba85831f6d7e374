//! Rows that a model was trained on are not used for its validation score, or to choose its decision threshold.

use serde_json::Value;

use crate::support::{EXIT_BAD_INPUT, Sandbox};

const TRAIN: &str = "train train.csv --target y --device cpu --set model.rounds=10";

/// Returns a repeatable random number in [0, 1) for a row and a column.
pub fn uniform(row: usize, column: u64) -> f64 {
    let mut hash = 8 * row as u64 + column + 1;
    for _ in 0..3 {
        hash = (hash ^ hash >> 31).wrapping_mul(0x9e37_79b9_7f4a_7c15);
    }
    (hash >> 32) as f64 / 2f64.powi(32)
}

/// Returns a table with two continuous features and a noisy class, so that no two rows are equal.
pub fn distinct_rows_csv(rows: impl Iterator<Item = usize>) -> String {
    let line = |row| {
        let (a, b) = (uniform(row, 0), uniform(row, 1));
        format!("{a:.6},{b:.6},{}\n", u8::from(uniform(row, 2) < a))
    };
    "a,b,y\n".to_owned() + &rows.map(line).collect::<String>()
}

/// Returns a table in which only 24 different rows are possible, so that many rows are equal by chance.
fn repetitive_rows_csv(rows: impl Iterator<Item = usize>) -> String {
    let line = |row| {
        let (a, b) = ((4.0 * uniform(row, 0)).floor(), ["red", "green", "blue"][(3.0 * uniform(row, 1)) as usize]);
        format!("{a},{b},{}\n", u8::from(5.0 * uniform(row, 2) < a + 1.0))
    };
    "a,b,y\n".to_owned() + &rows.map(line).collect::<String>()
}

fn with_training_file(table: String) -> Sandbox {
    let sandbox = Sandbox::new();
    sandbox.write("train.csv", table);
    sandbox
}

/// Converts one of the CSV tables above to JSON Lines, with the columns in another order.
fn as_json_lines(table: &str) -> String {
    let object = |line: &str| {
        let cells = Vec::from_iter(line.split(','));
        let b = if cells[1].parse::<f64>().is_ok() { cells[1].to_owned() } else { format!("\"{}\"", cells[1]) };
        format!("{{\"y\":{},\"b\":{b},\"a\":{}}}\n", cells[2], cells[0])
    };
    table.lines().skip(1).map(object).collect()
}

#[test]
fn a_threshold_chosen_on_the_training_file_uses_only_its_validation_rows() {
    for (table, reversed) in [
        (distinct_rows_csv(0..500), distinct_rows_csv((0..500).rev())),
        (repetitive_rows_csv(0..500), repetitive_rows_csv((0..500).rev())),
    ] {
        let sandbox = with_training_file(table);
        sandbox.write("copy.jsonl", as_json_lines(&reversed));
        sandbox.ok(TRAIN);
        // The run trains on 400 of the 500 rows, and validates on the other 100.
        let from_validation = sandbox.json("threshold last --recall 0.8");
        for file in ["train.csv", "copy.jsonl"] {
            let from_file = sandbox.json(&format!("threshold last --recall 0.8 --data {file}"));
            assert_eq!(from_file["threshold"], from_validation["threshold"], "{file}");
            assert!(from_file["warnings"].to_string().contains("left out 400 of the 500 rows"), "{from_file}");
        }
    }
}

#[test]
fn explain_skips_training_rows_for_a_run_and_an_exported_model() {
    let sandbox = with_training_file(distinct_rows_csv(0..500));
    sandbox.ok(&format!("{TRAIN} --set split.method=none"));
    sandbox.ok("export last --format model -o model.json");
    sandbox.write("mixed.csv", distinct_rows_csv((400..700).step_by(2)));
    for model in ["last", "model.json"] {
        let report = sandbox.json(&format!("explain {model} --data mixed.csv"));
        // `sample` describes the rows that were used, which are the 100 new ones among the file's 150.
        assert_eq!(report["sample"]["rows"], 100);
        // The first 50 rows of the file are training rows, so none of them is among the worst predictions.
        assert!(report["worst"].as_array().unwrap().iter().all(|row| row["row"].as_u64() > Some(50)));
    }
}

#[test]
fn a_run_with_no_held_out_rows_chooses_a_threshold_only_on_new_rows() {
    let sandbox = with_training_file(distinct_rows_csv(0..500));
    sandbox.write("new.csv", distinct_rows_csv(500..700));
    sandbox.ok(&format!("{TRAIN} --set split.method=none"));
    assert!(sandbox.refused(EXIT_BAD_INPUT, "threshold last --recall 0.8").contains("--data FILE"));
    assert!(sandbox.refused(EXIT_BAD_INPUT, "threshold last --recall 0.8 --data train.csv").contains("every row of"));
    assert_eq!(sandbox.json("threshold last --recall 0.8 --data new.csv")["sample"]["rows"], 200);
}

#[test]
fn a_threshold_chosen_on_a_grown_training_file_uses_only_its_new_rows() {
    let sandbox = with_training_file(distinct_rows_csv(0..500));
    sandbox.ok(TRAIN);
    sandbox.write("train.csv", distinct_rows_csv(0..650));
    assert!(sandbox.refused(EXIT_BAD_INPUT, "threshold last --recall 0.8").contains("has changed since training"));
    assert_eq!(sandbox.json("threshold last --recall 0.8 --data train.csv")["sample"]["rows"], 150);
}

#[test]
fn evaluate_scores_every_row_and_counts_those_that_were_trained_on() {
    let sandbox = with_training_file(distinct_rows_csv(0..500));
    sandbox.write("copy.jsonl", as_json_lines(&distinct_rows_csv((0..500).rev())));
    sandbox.write("new.csv", distinct_rows_csv(500..600));
    sandbox.ok(TRAIN);
    let copy_evaluation = sandbox.json("evaluate last copy.jsonl");
    assert_eq!(copy_evaluation["rows"]["scored"], 500);
    assert_eq!(copy_evaluation["rows"]["trained"], 400);
    assert!(sandbox.ok("evaluate last train.csv").contains("400 of the scored rows"));
    assert_eq!(sandbox.json("evaluate last new.csv")["rows"]["trained"], Value::Null);
}

#[test]
fn a_validation_file_scores_as_it_would_without_the_training_rows() {
    for make_csv in [distinct_rows_csv, repetitive_rows_csv] {
        let sandbox = with_training_file(make_csv(0..500));
        sandbox.write("new.csv", make_csv(500..700));
        sandbox.write("mixed.jsonl", as_json_lines(&make_csv(400..700)));
        let clean = sandbox.json(&format!("{TRAIN} --set data.valid=new.csv"));
        let mixed = sandbox.json(&format!("{TRAIN} --set data.valid=mixed.jsonl"));
        assert_eq!(clean["rows"]["valid"], 200);
        assert_eq!(mixed["rows"]["skipped"], 100);
        assert_eq!(mixed["metrics"], clean["metrics"]);
        assert!(mixed["warnings"].to_string().contains("left out 100 of the 300 rows"), "{mixed}");
    }
}

#[test]
fn one_training_row_is_found_in_a_wide_validation_file() {
    let table = |rows: std::ops::Range<usize>| {
        let line = |row: usize| {
            let cells = (0..13).map(|column| format!("{:.6}", uniform(13 * row + column, 0)));
            Vec::from_iter(cells).join(",") + "\n"
        };
        "a,b,c,d,e,f,g,h,i,j,k,l,y\n".to_owned() + &rows.map(line).collect::<String>()
    };
    let sandbox = with_training_file(table(0..500));
    for (first_row, skipped_rows) in [(500, 0), (499, 1)] {
        sandbox.write("valid.csv", table(first_row..700));
        assert_eq!(sandbox.json(&format!("{TRAIN} --set data.valid=valid.csv"))["rows"]["skipped"], skipped_rows);
    }
}

#[test]
fn a_copy_of_the_training_file_is_refused_as_a_validation_file() {
    for (table, reversed) in [
        (distinct_rows_csv(0..500), distinct_rows_csv((0..500).rev())),
        (repetitive_rows_csv(0..500), repetitive_rows_csv((0..500).rev())),
    ] {
        let sandbox = with_training_file(table);
        sandbox.write("copy.jsonl", as_json_lines(&reversed));
        for file in ["train.csv", "copy.jsonl"] {
            assert!(
                sandbox
                    .refused(EXIT_BAD_INPUT, &format!("{TRAIN} --set data.valid={file}"))
                    .contains("data.allow_overlap")
            );
        }
    }
}

/// Format 1 is the config format of Hothouse 0.1.0.
#[test]
fn a_config_of_format_1_keeps_its_overlapping_validation_rows() {
    let sandbox = with_training_file(distinct_rows_csv(0..500));
    sandbox.write("mixed.csv", distinct_rows_csv(400..700));
    let config = "format = 1\n[data]\npath = 'train.csv'\nvalid = 'mixed.csv'\ntarget = 'y'\n[model]\nrounds = 5";
    sandbox.write("old.toml", config);
    assert_eq!(sandbox.json("train old.toml")["rows"]["valid"], 300);
}

/// Returns an interaction log of 40 users and 50 items. The user-item pairs repeat only after 2,000 rows.
fn interactions_csv(rows: impl Iterator<Item = usize>) -> String {
    let line = |row: usize| {
        let pair = row * 37 % 2000;
        format!("u{},i{},{},{row}\n", pair / 50, pair % 50, 1 + (5.0 * uniform(row, 0)) as u32)
    };
    "who,what,stars,when\n".to_owned() + &rows.map(line).collect::<String>()
}

#[test]
fn a_recommenders_validation_file_drops_copied_rows_but_keeps_repeat_purchases() {
    let sandbox = with_training_file(interactions_csv(0..1000));
    // This file has 50 copies of training rows and 100 new rows.
    sandbox.write("mixed.csv", interactions_csv((900..1200).step_by(2)));
    // The first 100 training pairs, at later times.
    sandbox.write("again.csv", interactions_csv((2000..2100).rev()));
    let train = "train train.csv --user who --item what --device cpu --set model.factors=2 --set model.rounds=2";
    let train_on_ratings = format!("{train} --value stars --set model.feedback=explicit");
    let train_with_repeats = format!("{train} --set eval.include_seen=true --set data.time=when");
    for command in [&train_on_ratings, &train_with_repeats] {
        assert_eq!(sandbox.json(&format!("{command} --set data.valid=mixed.csv"))["rows"]["valid"], 100);
        assert!(
            sandbox.refused(EXIT_BAD_INPUT, &format!("{command} --set data.valid=train.csv")).contains("every row of")
        );
    }
    assert_eq!(sandbox.json(&format!("{train_with_repeats} --set data.valid=again.csv"))["rows"]["valid"], 100);
}
