//! A row's prediction depends neither on the other rows of its file nor on the file's format.

use polars::prelude::{Column, DataFrame, DataType, ParquetWriter};
use proptest::prelude::*;
use proptest::sample::{select, subsequence};
use proptest::test_runner::RngSeed;
use serde_json::{Map, Value, json};

use crate::support::Sandbox;

/// `land` is German for "country".
const COLUMN_NAMES: [&str; 7] = ["amount", "count", "land", "version", "day", "open", "y"];
const COUNTRIES: [&str; 4] = ["US", "NA", "DE", "Zürich"];
const VERSIONS: [&str; 5] = ["1.1", "12000", "007", "2.50", "beta"];
/// Versions that are not in the training rows, although each is numerically equal to one that is.
const UNSEEN_VERSIONS: [&str; 4] = ["1.10", "12E3", "7", "2.5"];

#[derive(Debug, Clone)]
enum Cell {
    Missing,
    /// A number, stored as a count of thousandths. Many then look like `1.234`, where the point could be misread as a
    /// thousands separator.
    Number(i64),
    Text(&'static str),
    /// A month and a day of 2024.
    Date(u8, u8),
    Boolean(bool),
}

type Row = Vec<Cell>;

#[derive(Debug, Clone, Copy, PartialEq)]
enum Format {
    Delimited(char),
    JsonLines,
    Parquet,
    Xlsx,
}

const FORMATS: [Format; 7] = [
    Format::Delimited(','),
    Format::Delimited(';'),
    Format::Delimited('\t'),
    Format::Delimited('|'),
    Format::JsonLines,
    Format::Parquet,
    Format::Xlsx,
];

/// How delimited text spells numbers and dates.
#[derive(Debug, Clone, Copy)]
enum Locale {
    Iso,
    German,
    American,
}

impl Cell {
    fn text(&self, locale: Locale) -> String {
        match (self, locale) {
            (Self::Missing, _) => String::new(),
            (Self::Number(thousandths), Locale::Iso) => (*thousandths as f64 / 1000.0).to_string(),
            (Self::Number(thousandths), _) => {
                let (decimal, thousands) = if matches!(locale, Locale::German) { (',', '.') } else { ('.', ',') };
                match (thousandths / 1000, thousandths % 1000) {
                    (integer @ 1000.., 0) => format!("{}{thousands}{:03}", integer / 1000, integer % 1000),
                    (integer, 0) => integer.to_string(),
                    (integer, fraction) => format!("{integer}{decimal}{fraction:03}"),
                }
            }
            (Self::Text(text), _) => (*text).to_owned(),
            (Self::Date(month, day), Locale::Iso) => format!("2024-{month:02}-{day:02}"),
            (Self::Date(month, day), Locale::German) => format!("{day:02}.{month:02}.2024"),
            (Self::Date(month, day), Locale::American) => format!("{month}/{day}/2024"),
            (Self::Boolean(boolean), Locale::German) => if *boolean { "WAHR" } else { "FALSCH" }.to_owned(),
            (Self::Boolean(boolean), _) => boolean.to_string(),
        }
    }

    fn json(&self) -> Value {
        match self {
            Self::Missing => Value::Null,
            Self::Number(thousandths) => json!(*thousandths as f64 / 1000.0),
            Self::Boolean(boolean) => json!(boolean),
            Self::Text(_) | Self::Date(..) => json!(self.text(Locale::Iso)),
        }
    }
}

fn file_bytes(rows: &[Row], format: Format, locale: Locale) -> Vec<u8> {
    match format {
        Format::Delimited(separator) => {
            let quoted = |text: String| if text.contains(separator) { format!("\"{text}\"") } else { text };
            let line = |row: &Row| Vec::from_iter(row.iter().map(|cell| quoted(cell.text(locale))));
            let lines = std::iter::once(COLUMN_NAMES.map(String::from).to_vec()).chain(rows.iter().map(line));
            lines.map(|cells| cells.join(&separator.to_string()) + "\n").collect::<String>().into()
        }
        Format::JsonLines => {
            let record =
                |row: &Row| Map::from_iter(COLUMN_NAMES.map(String::from).into_iter().zip(row.iter().map(Cell::json)));
            rows.iter().map(|row| format!("{}\n", Value::Object(record(row)))).collect::<String>().into()
        }
        Format::Parquet => parquet_bytes(rows),
        Format::Xlsx => xlsx_bytes(rows),
    }
}

fn parquet_bytes(rows: &[Row]) -> Vec<u8> {
    let column = |(index, name): (usize, &str)| {
        let values = Vec::from_iter(rows.iter().map(|row| row[index].json()));
        let epoch_days = |text: &str| text.parse::<chrono::NaiveDate>().unwrap().to_epoch_days();
        match name {
            "land" | "version" => Column::new(name.into(), Vec::from_iter(values.iter().map(Value::as_str))),
            "open" => Column::new(name.into(), Vec::from_iter(values.iter().map(Value::as_bool))),
            "day" => {
                Column::new(name.into(), Vec::from_iter(values.iter().map(|value| value.as_str().map(epoch_days))))
                    .cast(&DataType::Date)
                    .unwrap()
            }
            _ => Column::new(name.into(), Vec::from_iter(values.iter().map(Value::as_f64))),
        }
    };
    let mut frame = DataFrame::new(rows.len(), COLUMN_NAMES.into_iter().enumerate().map(column).collect()).unwrap();
    let mut bytes = Vec::new();
    ParquetWriter::new(&mut bytes).finish(&mut frame).unwrap();
    bytes
}

fn xlsx_bytes(rows: &[Row]) -> Vec<u8> {
    let mut workbook = rust_xlsxwriter::Workbook::new();
    let sheet = workbook.add_worksheet().write_row(0, 0, COLUMN_NAMES).unwrap();
    let date_format = rust_xlsxwriter::Format::new().set_num_format("dd/mm/yy");
    for (row, cells) in (1..).zip(rows) {
        for (column, cell) in (0..).zip(cells) {
            match *cell {
                Cell::Missing => continue,
                Cell::Number(thousandths) => sheet.write(row, column, thousandths as f64 / 1000.0),
                Cell::Text(text) => sheet.write(row, column, text),
                Cell::Boolean(boolean) => sheet.write(row, column, boolean),
                Cell::Date(month, day) => {
                    let date = rust_xlsxwriter::ExcelDateTime::from_ymd(2024, month, day).unwrap();
                    sheet.write_with_format(row, column, &date, &date_format)
                }
            }
            .unwrap();
        }
    }
    workbook.save_to_buffer().unwrap()
}

/// Generates a row whose version is one of `versions`. `y` depends on every other column, so that misreading any of
/// them changes the prediction.
fn row_strategy(versions: Vec<&'static str>) -> impl Strategy<Value = Row> {
    let amount = prop_oneof![1..9_999_i64, (1..9_999_i64).prop_map(|integer| integer * 1000)];
    let cell_values =
        (amount, 0..5_000_i64, 0..4_usize, select(versions), (1..=12_u8, 1..=16_u8), any::<bool>(), 0..18_usize);
    cell_values.prop_map(|(amount, count, country, version, (month, day), is_open, missing_column)| {
        let version_effect = VERSIONS.iter().position(|known| *known == version).unwrap_or(0) as i64;
        let y = i64::from(amount.ilog10()) * 8 + count / 100 + (country as i64 + version_effect) * 15;
        let y = y + i64::from(month) * 5 + i64::from(is_open) * 40;
        let mut row = vec![
            Cell::Number(amount),
            Cell::Number(count * 1000),
            Cell::Text(COUNTRIES[country]),
            Cell::Text(version),
            Cell::Date(month, day),
            Cell::Boolean(is_open),
            Cell::Number(y * 1000),
        ];
        // `missing_column` is drawn from 0..18, so a third of the rows lack one of the six features.
        if missing_column < 6 {
            row[missing_column] = Cell::Missing;
        }
        row
    })
}

/// Trains on `training_rows`. Then, in every format, predicts three files: all of `new_rows`, the rows at
/// `subset_indices`, and a single row. Each row must always get the same prediction.
fn assert_rows_are_independent(
    training_rows: &[Row],
    new_rows: &[Row],
    subset_indices: &[usize],
    (training_format, locale): (Format, Locale),
    flags: &str,
) {
    let sandbox = Sandbox::new();
    sandbox.write("train", file_bytes(training_rows, training_format, locale));
    sandbox.ok(&format!("train train --target y --device cpu --set model.rounds=25 --set split.method=none {flags}"));
    let predict = |rows: &[Row], format| {
        sandbox.write("new", file_bytes(rows, format, locale));
        sandbox.json_array("predict last new --device cpu")
    };
    let expected = predict(new_rows, Format::Parquet);
    assert!(expected.iter().any(|prediction| *prediction != expected[0]));
    for (format_index, format) in FORMATS.into_iter().enumerate() {
        // The format's index serves as the single row's index, so that each format gets a different row.
        for row_indices in [&Vec::from_iter(0..new_rows.len())[..], subset_indices, &[format_index]] {
            let rows = Vec::from_iter(row_indices.iter().map(|&index| new_rows[index].clone()));
            let expected_subset = Vec::from_iter(row_indices.iter().map(|&index| expected[index].clone()));
            assert_eq!(
                predict(&rows, format),
                expected_subset,
                "{training_format:?}, {locale:?}, then {format:?}: {rows:?}"
            );
        }
    }
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 2, max_shrink_iters: 0, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default()
    })]

    #[test]
    fn a_prediction_depends_only_on_its_row(
        training_rows in prop::collection::vec(row_strategy(VERSIONS.to_vec()), 250),
        new_rows in prop::collection::vec(row_strategy([&VERSIONS[..], &UNSEEN_VERSIONS].concat()), 24),
        subset_indices in subsequence(Vec::from_iter(0..24_usize), 2..4).prop_shuffle(),
    ) {
        // `data.derive.place=land||version` adds a column `place`, which joins the text of those two columns.
        for (format_and_locale, flags) in [
            ((Format::Delimited(';'), Locale::German), "--set data.categorical=open"),
            ((Format::Delimited(','), Locale::American), "--set data.derive.place=land||version"),
            ((Format::JsonLines, Locale::Iso), ""),
            ((Format::Parquet, Locale::Iso), "--set data.derive.place=land||version"),
        ] {
            assert_rows_are_independent(&training_rows, &new_rows, &subset_indices, format_and_locale, flags);
        }
    }
}
