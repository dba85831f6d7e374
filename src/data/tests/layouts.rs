//! Tests of the layout of delimited text: separators, encodings, headers and malformed rows.

use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::{TempFolder, assert_refused, open_bytes, table_lines, warnings_text};
use crate::data::{Preview, ReadOptions, Table};
use crate::support::error::Result;

fn preview(path: &std::path::Path, rows: usize) -> Result<Preview> {
    Table::preview(path, &ReadOptions::default(), rows)
}

/// A well-formed CSV file, which the tests then vary.
fn clean_csv() -> String {
    let rows =
        (0..150).map(|row| format!("{row},{}.5,{},2024-01-{}\n", row % 7, ["café", "tea"][row % 2], 13 + row % 9));
    "id,size,drink,day\n".to_owned() + &rows.collect::<String>()
}

fn utf16(text: &str, to_bytes: fn(u16) -> [u8; 2]) -> Vec<u8> {
    text.encode_utf16().flat_map(to_bytes).collect()
}

#[test]
fn common_csv_dialects_give_the_same_table() {
    let clean_csv = clean_csv();
    let expected = table_lines(&open_bytes(&clean_csv).unwrap());
    assert_eq!(expected[..2], ["id:number|size:number|drink:category|day:time", "0|0.5|café|2024-01-13"]);
    assert_eq!(expected.len(), 151);
    let quoted = format!("\"{}\"", clean_csv.trim_end().replace(',', "\",\"").replace('\n', "\"\r\n\""));
    let variants: [Vec<u8>; _] = [
        clean_csv.replace(',', "\t").into(),
        clean_csv.replace(',', "|").into(),
        clean_csv.replace(',', ";").replace('.', ",").into(),
        format!("sep=;\n{}", clean_csv.replace(',', ";")).into(),
        format!("\u{feff}{clean_csv}").into(),
        utf16(&format!("\u{feff}{clean_csv}"), u16::to_le_bytes),
        utf16(&format!("\u{feff}{clean_csv}"), u16::to_be_bytes),
        clean_csv.replace('\n', "\r\n").into(),
        clean_csv.replace('\n', "\r").into(),
        format!("\n{}", clean_csv.replace('\n', "\n \n")).into(),
        clean_csv.replace('\n', ",,\n").into(),
        clean_csv.replace('\n', ",\n").replacen(",\n", "\n", 1).into(),
        clean_csv.replacen('\n', ",\n", 1).into(),
        format!("{clean_csv},,,\n,,,\n").into(),
        clean_csv.replace(',', " , ").into(),
        clean_csv.replace('é', "e\u{301}").into(),
        quoted.replace(',', ", ").into(),
        quoted.into(),
    ];
    for (index, variant) in variants.iter().enumerate() {
        let table = open_bytes(variant).unwrap_or_else(|error| panic!("form {index}: {error}"));
        assert_eq!((table_lines(&table), warnings_text(&table)), (expected.clone(), String::new()), "form {index}");
    }
}

#[test]
fn skipped_and_suspicious_lines_are_reported() {
    let clean_csv = clean_csv();
    let expected = table_lines(&open_bytes(&clean_csv).unwrap());
    let variants = [
        (format!("Sales, by \"drink\n\n{clean_csv}").into_bytes(), "starts on line 3: 1 line above"),
        (format!("\"Sales\" report,,,\nBy,me,,\n,,,\n{clean_csv}").into(), "starts on line 4: 2 lines above"),
        (format!("# Oslo, Norway\n#\n# Has: a, b, c, d\n{clean_csv}").into(), "starts on line 4: 3 lines above"),
        (format!("{clean_csv},,,\n").replacen("\n99,", "\n,,,\n99,", 1).into(), "nothing in any cell, from line 101"),
    ];
    for (variant, warning) in variants {
        let table = open_bytes(variant).unwrap();
        assert_eq!(table_lines(&table), expected);
        assert!(warnings_text(&table).contains(warning), "{}", warnings_text(&table));
    }
    assert!(warnings_text(&open_bytes("name,n\na,1\nb,2\nTotal,3\n").unwrap()).contains("on line 4, holds the totals"));
    assert!(
        warnings_text(&open_bytes("name,n\na,1\nb,2\nTotal,2\n").unwrap()).contains("on line 4, looks like totals")
    );
    assert!(
        warnings_text(&open_bytes("a,b\n1,\"x\n2,y\"\n").unwrap())
            .contains("opens on line 2 contains what look like whole rows")
    );
}

#[test]
fn headers_are_detected_and_names_made_distinct() {
    // Each case is a file, and the table that results: its `name:type` header, and then its rows.
    let cases: [(&str, &[&str]); 9] = [
        (",a,a,a_2\n1,2,3,4\n", &["column_1:number|a:number|a_3:number|a_2:number", "1|2|3|4"]),
        ("5.1,x\n4.9,x\n", &["column_1:number|column_2:category", "5.1|x", "4.9|x"]),
        ("0,1,2\n7,5,3\n", &["0:number|1:number|2:number", "7|5|3"]),
        ("land,2019,2020\nPeru,5,3\n", &["land:category|2019:number|2020:number", "Peru|5|3"]),
        (",x,y\nr,NA,NA\ns,1,2\n", &["column_1:category|x:number|y:number", "r||", "s|1|2"]),
        ("Length, mm;Mass, g\n1,5;2,5\n", &["Length, mm:number|Mass, g:number", "1.5|2.5"]),
        ("tags,n\na;b,1\nc|d;e,2\n", &["tags:category|n:number", "a;b|1", "c|d;e|2"]),
        ("x\n1\n\"\"\n3", &["x:number", "1", "", "3"]),
        // `PAR1` is Parquet's magic number.
        ("PAR1,x^2\nx^2,5\" disk\n", &["PAR1:category|x^2:category", "x^2|5\" disk"]),
    ];
    for (text, expected) in cases {
        assert_eq!(table_lines(&open_bytes(text).unwrap()), expected, "{text}");
    }
}

#[test]
fn a_malformed_row_is_refused_by_its_line() {
    // Inserts `row` at line 102. An earlier cell is given a quoted line break, so that line numbers differ from row
    // numbers.
    let csv_with_row = |row: &str| {
        clean_csv().replacen("\n3,3.5,tea", "\n3,3.5,\"t\r\nea\"", 1).replacen("\n99,", &format!("\n{row}\n99,"), 1)
    };
    assert_refused(open_bytes(csv_with_row("1")), "line 102: this row has 1 field, but the table has 4");
    assert_refused(open_bytes(csv_with_row("1,2,a,b,")), "line 102: this row has 5 fields");
    assert_refused(
        open_bytes(csv_with_row("1,2,\"a,2024-01-20")),
        "line 102: a quote opens a cell and is never closed",
    );
    assert_refused(open_bytes(csv_with_row("1,2,\"a\"b,2024-01-20")), "line 102: a quoted cell has text after");
    assert_refused(
        open_bytes([csv_with_row("1,2,a,").as_bytes(), b"1,2,\xe9,\n"].concat()),
        "line 154: this is not UTF-8",
    );
    assert_refused(open_bytes("a,b\n1,2,3\n4,5,6\n"), "line 2: this row has 3 fields");
    assert_refused(open_bytes("a,b,c\nx,y\nz,w\n"), "line 2: this row has 2 fields");
    assert_refused(open_bytes("a,b\nc\n1,2\n"), "If the table starts further down, set data.skip_lines");
    assert!(!open_bytes(csv_with_row("1")).err().unwrap().to_string().contains("data.skip_lines"));
    assert_refused(open_bytes("a,\"b\nx,y\nz,w\n"), "line 1: a quote opens");
}

#[test]
fn a_file_that_is_not_a_table_or_exceeds_a_limit_is_refused() {
    assert_refused(open_bytes(" \n\n"), "is empty");
    // The magic numbers of gzip, zip and Excel's old binary format, with no valid contents after them.
    assert_refused(open_bytes(b"\x1f\x8b\x08\x00"), "cannot be unpacked");
    assert_refused(open_bytes(b"PK\x03\x04"), "cannot be unpacked");
    assert_refused(open_bytes(b"\xd0\xcf\x11\xe0"), "old or locked workbook");
    assert_refused(open_bytes((0..=255).collect::<Vec<u8>>()), "in no format that can be read");
    assert_refused(open_bytes("a,".repeat(100_000)), "100,001 columns, and the limit is 100,000");
    assert_refused(
        open_bytes(format!("a,b\n1,2\n3,{}", "x".repeat(17 << 20))),
        "line 3: this row is longer than the limit",
    );
    let folder = TempFolder::new();
    let sales = folder.write("sales.csv", "a\n1\n");
    assert_refused(preview(&sales.with_file_name("sale.csv"), 1), &format!("Did you mean {}?", sales.display()));
    assert_refused(preview(TempFolder::new().path(), 1), "is a folder with no data files");
    assert_refused(preview("demo:cats".as_ref(), 1), "The demos are demo:flights");
}

#[test]
fn a_preview_reads_only_the_top() {
    let preview = preview(&TempFolder::new().write("t", clean_csv() + "ragged\n"), 3).unwrap();
    assert_eq!(preview.first_rows, open_bytes(clean_csv()).unwrap().head(3).unwrap());
    assert_eq!((preview.fields.len(), preview.first_rows.len()), (4, 3));
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 150, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn quoted_cells_survive_whatever_they_hold(
        cells in prop::collection::vec("x[a,;|\t\"\r\n é]{0,12}x", 1..120),
        separator in "[,;|\t]",
        newline in "\n|\r|\r\n",
    ) {
        let row = |(row, cell): (usize, &String)| format!("{row}{separator}\"{}\"{newline}", cell.replace('"', "\"\""));
        let text = format!("n{separator}text{newline}") + &cells.iter().enumerate().map(row).collect::<String>();
        let expected: Vec<_> = cells.iter().enumerate().map(|(row, cell)| format!("{row}|{cell}")).collect();
        prop_assert_eq!(&table_lines(&open_bytes(text).unwrap())[1..], expected);
    }

    #[test]
    fn any_text_is_read_or_refused_as_bad_input(text in "([a1,,;\t\"\r\n\n .:/é\u{0}-]|2024|NA){0,60}") {
        match open_bytes(&text) {
            Ok(table) => prop_assert_eq!(table_lines(&table).len() as u64, table.rows() + 1),
            // Exit code 2 means bad input.
            Err(error) => prop_assert_eq!(error.exit_code(), 2, "{}", error),
        }
    }
}

#[test]
fn a_repeated_header_is_skipped_with_a_warning() {
    let concatenated =
        open_bytes("who,what\nann,tea\n\u{feff}who,what\r\nbo,what\n\"who\",\"what\"\nwho,tea\n").unwrap();
    assert_eq!(table_lines(&concatenated)[1..], ["ann|tea", "bo|what", "who|tea"]);
    assert_eq!(warnings_text(&concatenated), "2 lines with the column names again, from line 3: left out");
    let twice = open_bytes(clean_csv().repeat(2)).unwrap();
    assert_eq!((twice.rows(), &table_lines(&twice)[0]), (300, &table_lines(&open_bytes(clean_csv()).unwrap())[0]));
    assert_eq!(open_bytes("word\na\nword\n").unwrap().rows(), 2);
}

#[test]
fn a_file_with_an_unclear_decimal_mark_is_named_and_its_name_changes_no_value() {
    for prefix in ["sales_", "sales, "] {
        let folder = TempFolder::new();
        folder.write(&format!("{prefix}1.csv"), "price;item\n1,5;a\n2,25;b\n");
        folder.write(&format!("{prefix}2.csv"), "price;item\n1.5;a\n2.25;b\n");
        folder.write(&format!("{prefix}3.csv"), "price;item\n1.125;a\n2.375;b\n");
        let table = Table::open(folder.path(), &ReadOptions::default(), &mut |_| Ok(())).unwrap();
        assert_eq!(table_lines(&table)[1..], ["1.5|a", "2.25|b", "1.5|a", "2.25|b", "1.125|a", "2.375|b"]);
        let (warnings, expected) =
            (warnings_text(&table), format!("{prefix}3.csv on line 2, whose mark is read as a decimal mark"));
        assert!(warnings.contains(&expected), "{warnings}");
    }
}
