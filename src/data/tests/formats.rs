//! Tests of reading JSON, LibSVM, compressed files and folders, and of the settings that override detection.

use std::io::Write;

use super::{TempFolder, assert_refused, open_bytes, open_bytes_with, table_lines, warnings_text};
use crate::data::{ReadOptions, Table};
use crate::support::error::Result;

fn open_folder(files: &[(&str, &str)]) -> Result<Table> {
    let folder = TempFolder::new();
    files.iter().for_each(|(name, text)| drop(folder.write(name, text)));
    Table::open(folder.path(), &ReadOptions::default(), &mut |_| Ok(()))
}

#[test]
fn json_lines_arrays_and_keyed_records_are_read() {
    let lines = r#"{"id": "007", "x": NaN, "at": {"lat": 1.5}, "tags": [1]}
{"x": -Infinity, "id": "a\n\"b\"", "at": null, "late": 9007199254740993}

{}"#;
    let table = open_bytes(lines).unwrap();
    let expected =
        ["id:category|x:number|at.lat:number|late:number", "007||1.5|", "a\n\"b\"|-inf||9007199254740993", "|||"];
    assert_eq!(table_lines(&table), expected);
    assert_eq!(warnings_text(&table), "column \"tags\" holds lists or records and is left out");
    for text in ["{\n\"a\": 1\n}\n{\n\"a\": 2\n}", "[{\"a\":1},\n{\"a\":2}\n]", r#"{"7": {"a": 1}, "9": {"a": 2}}"#] {
        assert_eq!(table_lines(&open_bytes(text).unwrap()), ["a:number", "1", "2"], "{text}");
    }
    // Strings are parsed as text cells, here with a decimal comma. A JSON number's decimal mark is always a point.
    let numbers_in_strings = open_bytes(r#"{"a": "1.234", "b": "1,5", "c": 1.234}"#).unwrap();
    assert_eq!(table_lines(&numbers_in_strings)[1], "1234|1.5|1.234");
}

#[test]
fn json_and_libsvm_errors_name_their_line() {
    let lines = "{\"a\": \"x\\ny\"}\n{\"a\": 2\n{\"a\": 3}\n";
    assert_refused(open_bytes(lines), "line 2: this record is cut short. To leave such rows out, set data.bad_rows");
    let table = open_bytes_with(lines, &["data.bad_rows=skip"]).unwrap();
    assert_eq!((table.rows(), table.bad_row_count()), (2, 1));
    let with_stray_text = "{\"a\": 1, \"b\": \"x\\ny\"}\n".repeat(9) + "{\"a\": \"oops\"}";
    assert!(warnings_text(&open_bytes(with_stray_text).unwrap()).contains("\"oops\" on line 10"));
    assert_refused(open_bytes(r#"[{"a": 1}, {"a": 2}"#), "row 3: this record is cut short");
    assert_refused(open_bytes(r#"[{"a": 1}, {"a": two}]"#), "row 2: this is not valid JSON");
    assert_refused(open_bytes("// by hand\n{\"a\": 1}\n"), "row 1: \"/\" starts no record");
    assert_refused(open_bytes("[[1, 2]]"), "row 1: this row has no names");
    assert_refused(open_bytes(r#"{"a": [{"x": 1}], "b": [{"x": 2}]}"#), "several lists of records");

    assert_eq!(table_lines(&open_bytes("+1 qid:4 2:0.5 0:3\n-1 qid:4\n").unwrap())[1..], ["1|4|3|0|0.5", "-1|4|0|0|0"]);
    assert_refused(open_bytes("1 1:2\n0 1:2 1:3\n"), "line 2: index 1 has two values");
    assert_refused(open_bytes("1 1:2\n0 1:x\n"), "line 2: \"1:x\" is not index:value");
    assert_eq!(open_bytes_with("1 1:2\n0 1:x\n", &["data.bad_rows=skip"]).unwrap().bad_row_count(), 1);
}

#[test]
fn each_setting_overrides_what_is_detected() {
    // Each case is a file, a setting, and the table that results: its `name:type` header, and then its rows.
    let cases: [(&[u8], &str, &[&str]); 14] = [
        (b"a;b,c\n1;2,3\n", "data.separator=,", &["a;b:category|c:number", "1;2|3"]),
        (b"a b\nx y\n", "data.separator=space", &["a:category|b:category", "x|y"]),
        (b"u,v\nx,y\nz,w\n", "data.skip_lines=1", &["x:category|y:category", "z|w"]),
        (b"x,y\n", "data.header=false", &["column_1:category|column_2:category", "x|y"]),
        (b"7,3\n1,2\n", "data.header=yes", &["7:number|3:number", "1|2"]),
        (b"0,1\n", "data.names=a,b", &["a:number|b:number", "0|1"]),
        (b"a\n\xc0\n", "data.encoding=cp1251", &["a:category", "\u{410}"]),
        (b"a,b\n1.234,1\n", "data.decimal=comma", &["a:number|b:number", "1234|1"]),
        (b"a\n01/02/2024\n", "data.date_order=month_first", &["a:time", "2024-01-02"]),
        (b"a\n01/02/99\n", "data.date_order=day_first", &["a:time", "1999-02-01"]),
        (b"a,b\n-9.0,x\n1,y\n", "data.missing=-9,x", &["a:number|b:category", "|", "1|y"]),
        (b"a\nnull\nset\n", "data.not_missing=null", &["a:category", "null", "set"]),
        (b"a\n007\n", "data.numeric=A", &["a:number", "7"]),
        (b"1 2:3\n", "data.format=csv", &["1 2:3:number"]),
    ];
    for (text, setting, expected) in cases {
        let table = open_bytes_with(text, &[setting]).unwrap();
        assert_eq!(
            (table_lines(&table), warnings_text(&table)),
            (expected.iter().map(|line| line.to_string()).collect(), String::new()),
            "{setting}"
        );
        assert_ne!(open_bytes(text).map(|table| table_lines(&table)).unwrap_or_default(), expected, "{setting}");
    }
    assert_refused(open_bytes_with("a\nx\n", &["data.numeric=a"]), "has no numbers, but \"x\" on line 2");
    assert_refused(open_bytes_with("1,2\n", &["data.names=a"]), "has 2 columns, but data.names has 1 name");
}

#[test]
fn detected_properties_are_listed_as_setting_values() {
    let text = "Title\nprice;day;land\n1,5 €;13/01/2024;US\nNA;14/01/2024;NA\n";
    let properties = open_bytes(text).unwrap().detected_properties();
    // `what` is the property's name.
    let properties: Vec<_> =
        properties.iter().map(|property| format!("{}={}", property.what, property.value)).collect();
    let expected = "format=csv encoding=utf-8 separator=semicolon skip_lines=1 header=yes decimal=comma \
                    date_order=day_first missing=NA currency=\"price\" na_as_level=\"land\"";
    assert_eq!(properties.join(" "), expected);
}

#[test]
fn unnamed_row_name_column_written_by_r_is_read() {
    let expected = ["column_1:number|x:number|name:category", "1|2.5|a \"b\" c", "2||d"];
    assert_eq!(
        table_lines(&open_bytes("\"x\" \"name\"\n\"1\" 2.5 \"a \\\"b\\\" c\"\n\"2\" NA \"d\"\n").unwrap()),
        expected
    );
}

#[test]
fn types_are_inferred_across_all_files() {
    let table = open_folder(&[
        ("b/1.csv", "n,code,day\n1,12,01/02/2024\n"),
        ("b/2.csv", "DAY,code,n\n13/02/2024,007,2.5\n"),
        ("notes.md", "what this is"),
    ]);
    let table = table.unwrap();
    assert_eq!(table_lines(&table), ["n:number|code:category|day:time", "1|12|2024-02-01", "2.5|007|2024-02-13"]);
    assert!(warnings_text(&table).contains("left out: \"notes.md\""));
    let table = open_folder(&[("1.csv", "n\n1\n2\n3\n4\n"), ("2.csv", "n\n5\noops\n")]).unwrap();
    assert!(warnings_text(&table).contains("\"oops\" in 2.csv on line 3"), "{}", warnings_text(&table));
    let table = open_folder(&[("year=2024/to=a%2Fb/0.csv", "n\n1\n"), ("year=2025/to=c/0.csv", "n\n2\n")]).unwrap();
    assert_eq!(table_lines(&table), ["n:number|year:number|to:category", "1|2024|a/b", "2|2025|c"]);
    assert_refused(open_folder(&[("1.csv", "a,b\n1,2\n"), ("2.csv", "a\n1\n")]), "1.csv has a column \"b\", but");
    assert_refused(open_folder(&[("1.csv", "a\n1\n"), ("2.csv", "a,b\n1,2\n")]), "2.csv has a column \"b\", but");
}

#[test]
fn input_beyond_a_limit_is_refused() {
    let gzip = |text: String| {
        let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::best());
        encoder.write_all(text.as_bytes()).unwrap();
        encoder.finish().unwrap()
    };
    assert_refused(
        open_bytes(zstd::encode_all("1\n".repeat(2 << 20).as_bytes(), 1).unwrap().as_slice()),
        "500 times its size",
    );
    let archive = gzip((0..2000).map(|row| format!("{row}\n")).collect());
    assert_refused(open_bytes(&archive[..archive.len() - 20]), "damaged or cut short");
    assert_refused(open_bytes(format!("[{}", "{\"a\":".repeat(100))), "nested deeper than the limit of 64");
    assert_refused(open_bytes("1 4000000000:1\n"), "the index 4,000,000,000, and the limit is 2,097,152");
    let deep = "d/".repeat(20) + "1.csv";
    assert_refused(open_folder(&[(&deep, "a\n1\n")]), "deeper than the limit of 16 folders");
}

/// A text file is parsed in blocks. Each column here starts with well-formed cells, so that later blocks are parsed by
/// a fast path for the type that those cells suggest. Two later rows have cells that the fast path cannot parse.
#[test]
fn cached_and_reparsed_blocks_give_the_same_table() {
    let row = |row: usize| format!("{row}.5,{row},{row},2024-01-31 10:{:02}:00,{row}.50,w{}\n", row % 60, row % 3);
    let rows: String = (0..300).map(row).collect();
    let text = format!(
        "float,integer,code,time,long,word\n{rows}NA,2.5,007,31 Jan 2024,12345678901234567890,é\n{rows}oops,NA,,,,\n"
    );
    let folder = TempFolder::new();
    let path = folder.write("t", &text);
    // Returns the table's lines and warnings, and then its lines when the column named `long` is read as a category.
    let read = |max_cached_bytes| {
        let mut table =
            Table::open(&path, &ReadOptions { max_cached_bytes, ..Default::default() }, &mut |_| Ok(())).unwrap();
        let original = (table_lines(&table), warnings_text(&table));
        table.read_as_categories(&["long".to_owned()]).unwrap();
        (original, table_lines(&table))
    };
    let ((lines, warnings), lines_with_category) = read(None);
    assert_eq!(lines[0], "float:number|integer:number|code:category|time:time|long:number|word:category");
    assert_eq!(lines[301], "|2.5|007|2024-01-31|12345678901234567000|é");
    assert_eq!(
        (&*lines[201], &*lines_with_category[201]),
        ("200.5|200|200|2024-01-31 10:20:00|200.5|w2", "200.5|200|200|2024-01-31 10:20:00|200.50|w2")
    );
    assert!(warnings.contains("\"oops\" on line 603") && warnings.contains("rounded"), "{warnings}");
    // With no cache for parsed blocks, and with one that holds only some of them.
    for max_cached_bytes in [0, 10_000] {
        assert_eq!(read(Some(max_cached_bytes)), ((lines.clone(), warnings.clone()), lines_with_category.clone()));
    }
    let windows_1252_bytes = encoding_rs::WINDOWS_1252.encode(&text).0;
    assert_refused(open_bytes(&windows_1252_bytes), "this is not UTF-8. Set data.encoding");
    let with_encoding = open_bytes_with(&windows_1252_bytes, &["data.encoding=windows-1252"]).unwrap();
    assert_eq!(table_lines(&with_encoding), lines);
}

#[test]
fn a_repeated_json_key_makes_a_bad_row() {
    let lines = "{\"a\": 1}\n{\"a\": 2, \"a\": 3}\n{\"a\": 4}\n";
    assert_refused(open_bytes(lines), "line 2: this record has the key \"a\" twice");
    assert_eq!(table_lines(&open_bytes_with(lines, &["data.bad_rows=skip"]).unwrap())[1..], ["1", "4"]);
    assert_refused(open_bytes(r#"[{"a": {"b": 1, "b": 2}}]"#), "row 1: this record has the key \"b\" twice");
    assert_refused(open_bytes(r#"[{"a": {"b": 1}, "a.b": 2}]"#), "the key \"a.b\" twice");
    assert_refused(open_bytes(r#"{"a": [1, 2], "a": [3, 4]}"#), "the key \"a\" twice");
    assert_refused(open_bytes(r#"{"columns": ["a", "a"], "data": [[1, 2]]}"#), "two columns named \"a\"");
}

#[test]
fn json_keys_read_as_row_labels_are_reported() {
    let table = open_bytes(r#"{"a": {"x": 1, "y": 2}, "b": {"x": 3, "y": 4}}"#).unwrap();
    assert_eq!(table_lines(&table), ["a:number|b:number", "1|3", "2|4"]);
    assert!(warnings_text(&table).starts_with("the keys \"x\", \"y\" are read as row labels"));
    assert_eq!(warnings_text(&open_bytes(r#"{"a": {"0": 1}, "b": {"0": 3}}"#).unwrap()), "");
}
