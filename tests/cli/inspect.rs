//! `inspect`: column statistics as JSON and as text, and errors for bad data.

use serde_json::json;

use crate::support::{EXIT_BAD_INPUT, Sandbox};

#[test]
fn json_has_each_columns_statistics_and_the_first_rows() {
    let sandbox = Sandbox::new();
    sandbox.write("t.csv", "n,zip,day,ok\n1,007,2024-01-31,true\n,007,2024-02-01 10:30,false\n4,010,,true\n");
    // Every column has exactly two distinct values.
    let column = |name: &str, kind: &str, missing_count: u8, [min, max]: [serde_json::Value; 2], mean: Option<f64>| json!({ "name": name, "type": kind, "missing": missing_count, "distinct": 2, "distinct_exact": true, "min": min, "max": max, "mean": mean });
    let expected = json!({
        "rows": 3,
        "columns": [
            column("n", "number", 1, [json!(1), json!(4)], Some(2.5)),
            column("zip", "category", 0, [json!(null), json!(null)], None),
            column("day", "time", 1, [json!("2024-01-31"), json!("2024-02-01 10:30:00")], None),
            column("ok", "boolean", 0, [json!(false), json!(true)], Some(2.0 / 3.0)),
        ],
        "detected": [
            { "what": "format", "value": "csv", "setting": "data.format" },
            { "what": "encoding", "value": "utf-8", "setting": "data.encoding" },
            { "what": "separator", "value": "comma", "setting": "data.separator" },
            { "what": "skip_lines", "value": "0", "setting": "data.skip_lines" },
            { "what": "header", "value": "yes", "setting": "data.header" },
            { "what": "leading_zeros", "value": "\"zip\"", "setting": "data.numeric" },
        ],
        "warnings": [],
        "head": [
            { "n": 1, "zip": "007", "day": "2024-01-31", "ok": true },
            { "n": null, "zip": "007", "day": "2024-02-01 10:30:00", "ok": false },
        ],
    });
    assert_eq!(sandbox.json("inspect t.csv --head 2"), expected);
}

#[test]
fn the_report_is_aligned_and_escapes_control_bytes() {
    let sandbox = Sandbox::new();
    sandbox.write("t.csv", "名前,n\n\x1b[2J,1\n\x1b[2J,2\n");
    let expected = r#"2 rows, 2 columns

column  type      missing  distinct  min  max    mean
名前    category        0         1
n       number          0         2    1    2  1.5000

名前       n
\u{1b}[2J  1

detected    as     setting
format      csv    data.format
encoding    utf-8  data.encoding
separator   comma  data.separator
skip_lines  0      data.skip_lines
header      yes    data.header

warning: column "名前" is the same in every row
"#;
    assert_eq!(sandbox.ok("inspect t.csv --head 1"), expected);
}

#[test]
fn bad_data_exits_2_and_names_the_file_and_line() {
    let sandbox = Sandbox::new();
    sandbox.write("t.csv", "a,b\n1,2\n3\n");
    assert!(sandbox.refused(EXIT_BAD_INPUT, "inspect t.csv --json").contains("t.csv, line 3: this row has 1 field"));
    assert!(sandbox.refused(EXIT_BAD_INPUT, "inspect tt.csv").contains("Did you mean t.csv?"));
}
