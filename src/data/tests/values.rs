//! Tests of inferring column types from cells, and of reading cells with a model's types.

use super::{TempFolder, assert_refused, open_bytes, open_bytes_with, table_lines, warnings_text};
use crate::config::{ReadSettings, ValueParsingRules};
use crate::data::{Cell, ColumnType, Field, ReadOptions, Table};
use crate::support::error::Result;

/// A table whose second column holds `cells`, which are separated by `|`. `separator` is the CSV file's delimiter.
fn table_of(cells: &str, separator: char) -> Table {
    let rows = cells.split('|').enumerate().map(|(row, cell)| format!("{row}{separator}\"{cell}\"\n"));
    open_bytes(format!("n{separator}v\n") + &rows.collect::<String>()).unwrap()
}

fn second_column(table: &Table) -> String {
    table_lines(table).iter().map(|line| line.split_once('|').unwrap().1).collect::<Vec<_>>().join("|")
}

#[test]
fn types_are_inferred_from_the_whole_column() {
    // The cells, the column as it is read (`name:type` and then its values), and part of the expected warning.
    let cases = [
        ("1|NA|n/a|None|-|?|#N/A|2.5", "v:number|1|||||||2.5", ""),
        ("male|NA|None|null", "v:category|male||None|", ""),
        ("US|NA|DE|", "v:category|US|NA|DE|", ""),
        ("EMEA|NA|APAC", "v:category|EMEA|NA|APAC", ""),
        ("TRUE|false|", "v:boolean|true|false|", ""),
        ("12|007", "v:category|12|007", ""),
        ("9007199254740993|1", "v:number|9007199254740993|1", ""),
        ("1,234.5|−2|inf", "v:number|1234.5|-2|inf", ""),
        ("1.234,5|1,25", "v:number|1234.5|1.25", ""),
        ("01/02/2024|13/02/2024", "v:time|2024-02-01|2024-02-13", ""),
        ("01/02/2024|02/13/2024", "v:time|2024-01-02|2024-02-13", ""),
        ("01/02/2024|03/02/2024", "v:category|01/02/2024|03/02/2024", "month first (\"01/02/2024\" on line 2)"),
        ("01.02.2024|13.02.2024", "v:time|2024-02-01|2024-02-13", ""),
        ("01.02.2024|02.13.2024", "v:time|2024-01-02|2024-02-13", ""),
        ("01.02.2024|03.02.2024", "v:category|01.02.2024|03.02.2024", "Set data.date_order"),
        ("038|250.1", "v:number|38|250.1", "leading zero among fractions"),
        ("1/31/24", "v:category|1/31/24", "two-digit years"),
        ("2024-01-31 10:00 CET", "v:category|2024-01-31 10:00 CET", "has times that cannot be read"),
        ("12|1,234", "v:number|12|1234", "\"1,234\" on line 3, whose mark is read as a thousands separator"),
        ("1|2|3|4|oops", "v:number|1|2|3|4|", "1 other cell is read as missing: \"oops\" on line 6"),
        ("1|2|a|b", "v:category|1|2|a|b", "mixes numbers with text (\"a\" on line 4, \"b\" on line 5)"),
        ("$5|($1,006.50)|$ -", "v:number|5|-1006.5|0", ""),
        ("5 €|-1.006,50 €", "v:number|5|-1006.5", ""),
        ("12.5%|7%", "v:number|0.125|0.07", "read as fractions"),
        ("$5|€6", "v:category|$5|€6", "mixes amounts in $ and €"),
        ("5 kg|6.5 kg", "v:category|5 kg|6.5 kg", "numbers with units"),
        ("WAHR|FALSCH", "v:boolean|true|false", ""),
        ("Male|male.", "v:category|Male|male.", "has both \"Male\" and \"male.\""),
        ("18446744073709551615", "v:number|18446744073709552000", "rounded"),
    ];
    for (cells, expected, warning) in cases {
        let table = table_of(cells, ',');
        assert_eq!(second_column(&table), expected);
        let warnings = warnings_text(&table);
        assert!(warnings.contains(warning) && warnings.is_empty() == warning.is_empty(), "{cells}: {warnings}");
    }
}

#[test]
fn the_last_of_many_cells_still_affects_the_inferred_type() {
    let ones = "1|".repeat(3000);
    assert!(second_column(&table_of(&format!("{ones}0.5"), ',')).ends_with("|1|0.5"));
    assert!(second_column(&table_of(&format!("{ones}01"), ',')).starts_with("v:category"));
    assert!(warnings_text(&table_of(&format!("{ones}x"), ',')).contains("\"x\" on line 3002"));
}

#[test]
fn other_columns_decide_an_ambiguous_decimal_mark() {
    assert_eq!(table_lines(&open_bytes("a;b\n1.234;0,5\n").unwrap())[1], "1234|0.5");
    assert_eq!(table_lines(&open_bytes("a;b\n1,234;0.5\n").unwrap())[1], "1234|0.5");
    assert!(warnings_text(&open_bytes("a,b\n\"1,2\",0.5\n").unwrap()).contains("decimal commas (\"1,2\" on line 2)"));
    let single_column = table_of("1,234", ';');
    assert_eq!(second_column(&single_column), "v:number|1.234");
    assert!(warnings_text(&single_column).contains("Set data.decimal to point or comma"));
}

#[test]
fn a_json_numbers_point_is_always_decimal() {
    let separate_columns = open_bytes(r#"[{"a": 1.234, "b": "0,5"}, {"a": 2.125, "b": "1,5"}]"#).unwrap();
    assert_eq!(table_lines(&separate_columns)[1], "1.234|0.5");
    assert_eq!(warnings_text(&separate_columns), "");
    let mixed_column = open_bytes(r#"[{"a": 1.234}, {"a": "2,5"}]"#).unwrap();
    assert_eq!(table_lines(&mixed_column)[1..], ["1.234", "2.5"]);
}

/// Reads `cells` for a model that was trained on a column of this `kind`, with these category `levels`.
fn read_for_model(cells: &str, kind: ColumnType, levels: &[&str]) -> Result<String> {
    // The model's " V" matches the table's "v", despite the case and the space.
    let (table, field) = (table_of(cells, ','), Field { name: " V".into(), kind });
    let selection = table.select_model_fields(
        &[field],
        &|_| levels.iter().map(|&level| level.into()).collect(),
        &mut |_| Ok(()),
    )?;
    let mut read = Vec::new();
    table.scan(&selection, &mut |batch| {
        read.extend((0..batch.rows).map(|row| Cell::of(&batch.columns[0], row, kind).to_string()));
        Ok(())
    })?;
    Ok(read.join("|"))
}

#[test]
fn a_new_file_is_read_by_the_models_types_and_levels() {
    use ColumnType::{Boolean, Category, Number, Time};
    assert_eq!(read_for_model("1.10|7.0|2.50|07", Category, &["1.10", "1.1", "7", "2.5"]).unwrap(), "1.10|7|2.5|07");
    assert_eq!(read_for_model("NA|null", Category, &["NA", "US"]).unwrap(), "NA|");
    assert_eq!(read_for_model("007|08", Number, &[]).unwrap(), "7|8");
    assert_eq!(read_for_model("1|no", Boolean, &[]).unwrap(), "true|false");
    assert_eq!(read_for_model("|NA", Time, &[]).unwrap(), "|");
    assert_refused(read_for_model("1|big", Number, &[]), "held numbers in training, but here has \"big\" on line 3");
    assert_refused(read_for_model("45000", Time, &[]), "held dates in training");
    assert_refused(read_for_model("01/02/2024", Time, &[]), "day first or month first");
}

#[test]
fn a_profile_counts_few_distinct_values_exactly_and_many_approximately() {
    let profile = table_of("2|-0.0|0|inf||4", ',').profile(&mut |_| Ok(())).unwrap();
    let column = &profile.columns[1];
    // `missing` and `distinct` are counts, and `distinct_exact` is false if `distinct` is an estimate.
    assert_eq!((column.missing, column.distinct, column.distinct_exact, column.mean), (1, 4, true, Some(1.5)));
    assert_eq!([&column.min, &column.max], [&Cell::Number(0.0), &Cell::Number(4.0)]);
    assert_eq!(profile.warnings, ["column \"v\" is infinite in 1 of its rows"]);

    let parquet_bytes = super::parquet::integer_parquet_bytes(0..300_000, 50_000);
    let column = &open_bytes(parquet_bytes).unwrap().profile(&mut |_| Ok(())).unwrap().columns[0];
    assert!(!column.distinct_exact && column.distinct.abs_diff(300_000) < 3_000, "{column:?}");
}

#[test]
fn a_numeric_missing_marker_matches_cells_by_their_parsed_value() {
    for (cells, missing, expected) in [
        ("-1|-1.0|-1,000|2.5", "-1", "v:number|||-1000|2.5"),
        ("-1,0|-1,000|2,5", "-1", "v:number|||2.5"),
        ("-1.000|-1|2.5", "-1.0", "v:number|||2.5"),
        ("007|7|7.0|A7", "7", "v:category|007|||A7"),
        ("00|0|5", "00", "v:number||0|5"),
        ("a|unknown", "\" unknown\"", "v:category|a|"),
    ] {
        let rows = cells.split('|').map(|cell| format!("x\t{cell}\n"));
        let table =
            open_bytes_with("n\tv\n".to_owned() + &rows.collect::<String>(), &[&format!("data.missing={missing}")]);
        assert_eq!(second_column(&table.unwrap()), expected, "{cells}");
    }
}

#[test]
fn data_numeric_also_applies_to_a_new_file() {
    let trained = ReadSettings { numeric: vec!["V".into(), "gone".into()], ..ReadSettings::default() };
    let stored: ValueParsingRules =
        serde_json::from_str(&serde_json::to_string(&trained.value_parsing_rules()).unwrap()).unwrap();
    let (folder, options) = (TempFolder::new(), ReadOptions { settings: stored.into(), ..ReadOptions::default() });
    let table = Table::open(&folder.write("new.csv", "v,w\nlow,low\n2,2\n"), &options, &mut |_| Ok(())).unwrap();
    let select = |name: &str| {
        // The first closure gives the model's category levels, and a number column has none.
        table.select_model_fields(
            &[Field { name: name.into(), kind: ColumnType::Number }],
            &|_| Vec::new(),
            &mut |_| Ok(()),
        )
    };
    assert!(select("v").unwrap().warnings[0].text.contains("read as missing: \"low\" on line 2"));
    assert_refused(select("w"), "held numbers in training");
}
