//! Columns of months, quarters and other date formats are read as times, not as categories.

use std::fs::File;

use polars::prelude::{ParquetWriter, df};
use serde_json::Value;

use crate::support::{EXIT_BAD_INPUT, Sandbox};

const MONTHS: [&str; 12] = ["Jan", "Feb", "Mar", "Apr", "May", "Jun", "Jul", "Aug", "Sep", "Oct", "Nov", "Dec"];
const TRAIN_FLAGS: &str = "--target y --device cpu --set model.rounds=20";

/// Ten `(month, target)` rows for each month of four years. `format_month` formats a year and a month. The target rises
/// from each month to the next.
fn monthly_rows(format_month: impl Fn(usize, usize) -> String) -> Vec<(String, f64)> {
    (0..480)
        .map(|row| (format_month(2018 + row / 120, row / 10 % 12 + 1), (row / 10 * 7 + row % 3) as f64 / 7.0))
        .collect()
}

fn write_monthly_csv(sandbox: &Sandbox, name: &str, format_month: impl Fn(usize, usize) -> String) {
    let lines: String = monthly_rows(format_month).iter().map(|(month, y)| format!("{month},{y}\n")).collect();
    sandbox.write(name, format!("month,y\n{lines}"));
}

fn first_column_type(sandbox: &Sandbox, name: &str) -> Value {
    sandbox.json(&format!("inspect {name}"))["columns"][0]["type"].clone()
}

#[test]
fn any_month_format_trains_the_same_model_as_first_of_month_dates() {
    let sandbox = Sandbox::new();
    write_monthly_csv(&sandbox, "days.csv", |year, month| format!("{year}-{month:02}-01"));
    write_monthly_csv(&sandbox, "iso.csv", |year, month| format!("{year}-{month:02}"));
    write_monthly_csv(&sandbox, "named.csv", |year, month| format!("{} {year}", MONTHS[month - 1]));
    write_monthly_csv(&sandbox, "sas.csv", |year, month| {
        format!("01{}{year}:00:00:00", MONTHS[month - 1].to_uppercase())
    });
    let (months, targets): (Vec<_>, Vec<_>) =
        monthly_rows(|year, month| format!("{year}/{month:02}")).into_iter().unzip();
    let file = File::create(sandbox.path("strings.parquet")).unwrap();
    ParquetWriter::new(file).finish(&mut df!("month" => months, "y" => targets).unwrap()).unwrap();

    let expected = sandbox.json(&format!("train days.csv {TRAIN_FLAGS}"));
    for name in ["iso.csv", "named.csv", "sas.csv", "strings.parquet"] {
        assert_eq!(
            sandbox.json(&format!("train {name} {TRAIN_FLAGS}"))["model_hash"],
            expected["model_hash"],
            "{name}"
        );
    }
}

#[test]
fn a_month_column_splits_by_time_and_settings_accept_months() {
    let sandbox = Sandbox::new();
    write_monthly_csv(&sandbox, "months.csv", |year, month| format!("{year}-{month:02}"));
    // `split.use_column=yes` makes the month a feature too.
    let train = format!("train months.csv {TRAIN_FLAGS} --set split.column=month --set split.use_column=yes");
    // `parts` describes the training and validation sets, with each set's first (`from`) and last (`to`) time.
    let split_summary = &sandbox.json(&train)["parts"];
    assert!(
        split_summary["train"]["to"].as_str().unwrap() < split_summary["valid"]["from"].as_str().unwrap(),
        "{split_summary}"
    );
    let run = sandbox.json(&format!("{train} --set split.valid_from=2021-07 --set data.filter=month>='2019-01'"));
    assert_eq!(run["rows"]["train"], 300);
    assert_eq!(run["rows"]["valid"], 60);
}

#[test]
fn month_like_codes_decimals_and_headers_are_not_read_as_dates() {
    let sandbox = Sandbox::new();
    // Years such as 1218 are too early to be taken for dates.
    write_monthly_csv(&sandbox, "codes.csv", |year, month| format!("{}-{month:02}", year - 800));
    assert_eq!(first_column_type(&sandbox, "codes.csv"), "category");
    write_monthly_csv(&sandbox, "decimals.csv", |year, month| format!("{year}.{month:02}"));
    assert_eq!(first_column_type(&sandbox, "decimals.csv"), "number");
    sandbox.write("wide.csv", "shop,Jan 2018,2018-02\na,1,2\nb,3,4\n");
    assert_eq!(sandbox.json("inspect wide.csv")["columns"][1]["name"], "Jan 2018");
}

/// A config with `format = 1` is one that Hothouse 0.1.0 wrote. It keeps that version's behaviour.
#[test]
fn a_format_1_config_keeps_months_as_a_category() {
    let sandbox = Sandbox::new();
    write_monthly_csv(&sandbox, "months.csv", |year, month| format!("{year}-{month:02}"));
    // `2018_01` is not a date in any version, so the months in `words.csv` are always a category.
    write_monthly_csv(&sandbox, "words.csv", |year, month| format!("{year}_{month:02}"));
    write_monthly_csv(&sandbox, "mixed.csv", |year, month| match (year, month) {
        (2019, 5) => "2019-05".to_owned(),
        _ => format!("{year}-{month:02}-01"),
    });
    for name in ["months", "words", "mixed"] {
        let config = format!("format = 1\n[data]\npath = '{name}.csv'\ntarget = 'y'\n[model]\nrounds = 20\n");
        sandbox.write(&format!("{name}.toml"), config);
    }
    let underscore_run = sandbox.json("train words.toml --device cpu");
    let hyphen_run = sandbox.json("train months.toml --device cpu");
    assert_eq!(hyphen_run["model_hash"], underscore_run["model_hash"]);
    assert_eq!(sandbox.ok("predict 2 months.csv"), sandbox.ok("predict 1 words.csv"));
    assert!(sandbox.refused(EXIT_BAD_INPUT, "train mixed.toml --device cpu").contains("0.1.0 read them as missing"));
}

#[test]
fn a_text_function_on_months_is_refused_with_what_to_write_instead() {
    let sandbox = Sandbox::new();
    write_monthly_csv(&sandbox, "months.csv", |year, month| format!("{year}-{month:02}"));
    // Each use appends the expression for a derived column named `part`.
    let train = format!("train months.csv {TRAIN_FLAGS} --set data.derive.part=");
    for expression in ["substr(month,1,4)", "replace(month,'-','')"] {
        let message = sandbox.refused(EXIT_BAD_INPUT, &format!("{train}{expression}"));
        assert!(message.contains("strftime"), "{message}");
    }
    sandbox.ok(&format!("{train}strftime(month,'%Y-%m')"));
}

#[test]
fn quarters_are_classes_once_the_target_is_listed_as_a_category() {
    let sandbox = Sandbox::new();
    write_monthly_csv(&sandbox, "quarters.csv", |_, month| format!("2018Q{}", month % 4 + 1));
    let train = "train quarters.csv --target month --device cpu --set model.rounds=2";
    let message = sandbox.refused(EXIT_BAD_INPUT, train);
    assert!(message.contains("data.categorical"), "{message}");
    sandbox.ok(&format!("{train} --set data.categorical=month"));
    assert!(sandbox.ok("predict last quarters.csv").contains("probability_2018Q1"));
}
