//! A text file's encoding comes from its byte-order mark, or else from `data.encoding`, or else is UTF-8. It is never
//! guessed.

use encoding_rs::{SHIFT_JIS, WINDOWS_1251, WINDOWS_1252};
use serde_json::Value;

use crate::support::{EXIT_BAD_INPUT, Sandbox};

/// The first row's `city` cell in the output of `inspect`, or that row's first cell if it has no `city`.
fn first_city(sandbox: &Sandbox, arguments: &str) -> Value {
    let first_row = &sandbox.json(&format!("inspect {arguments}"))["head"][0];
    first_row.get("city").unwrap_or(&first_row[0]).clone()
}

fn utf16le(text: &str) -> Vec<u8> {
    text.encode_utf16().flat_map(u16::to_le_bytes).collect()
}

#[test]
fn non_utf8_text_is_refused_until_its_encoding_is_set() {
    let sandbox = Sandbox::new();
    for (encoding, city) in [(WINDOWS_1252, "Zürich"), (WINDOWS_1251, "Москва"), (SHIFT_JIS, "東京")] {
        sandbox.write("t.csv", encoding.encode(&format!("city,n\n{city},1\n")).0);
        assert!(
            sandbox.refused(EXIT_BAD_INPUT, "inspect t.csv").contains("line 2: this is not UTF-8. Set data.encoding")
        );
        assert_eq!(first_city(&sandbox, &format!("t.csv --set data.encoding={}", encoding.name())), city);
    }
    sandbox.write("t.csv", utf16le("city,n\nOslo,1\n"));
    assert!(sandbox.refused(EXIT_BAD_INPUT, "inspect t.csv").contains("Set data.encoding to utf-16le"));
    assert_eq!(first_city(&sandbox, "t.csv --set data.encoding=utf-16le"), "Oslo");
}

#[test]
fn a_byte_order_mark_wins_over_the_setting() {
    let sandbox = Sandbox::new();
    let text = "\u{feff}city,n\nZürich\u{fffd},1\n";
    for bytes in [text.into(), utf16le(text)] {
        sandbox.write("t.csv", bytes);
        assert_eq!(first_city(&sandbox, "t.csv --set data.encoding=windows-1251"), "Zürich\u{fffd}");
    }
}

#[test]
fn invalid_text_is_refused_anywhere_even_if_bad_rows_are_skipped() {
    let sandbox = Sandbox::new();
    // The invalid byte comes after more than 1 MiB of valid text.
    let padding = "x".repeat(1000);
    sandbox
        .write("t.csv", [format!("a,b\n{}", format!("{padding},1\n").repeat(1100)).as_bytes(), b"\xe9,2\n"].concat());
    let records = format!("{{\"a\": \"{padding}\"}},\n").repeat(1100);
    sandbox.write("t.json", [&b"[\n"[..], records.as_bytes(), b"{\"a\": \"\xe9\"}]"].concat());
    for name in ["t.csv", "t.json"] {
        let message = sandbox.refused(EXIT_BAD_INPUT, &format!("inspect {name} --set data.bad_rows=skip"));
        assert!(message.contains("line 1102: this is not UTF-8. Set data.encoding"), "{message}");
    }
    sandbox.write("t.csv", b"a,b\nx,1\n\x81,2\n");
    let message = sandbox.refused(EXIT_BAD_INPUT, "inspect t.csv --set data.encoding=shift_jis");
    assert!(message.contains("line 3: this is not valid Shift_JIS. Set data.encoding"), "{message}");
    // 0xD800 is a surrogate with no partner.
    sandbox.write("t.csv", [utf16le("\u{feff}a,b\nx,1\n"), vec![0x00, 0xd8], utf16le(",2\n")].concat());
    assert!(sandbox.refused(EXIT_BAD_INPUT, "inspect t.csv").contains("line 3: this is not valid UTF-16LE"));
}

#[test]
fn a_list_of_items_must_be_utf8() {
    let sandbox = Sandbox::with_log();
    sandbox.ok("train log.csv --user who --item what --device cpu --set model.rounds=1 --set model.factors=4");
    sandbox.write("list.txt", b"1\ncaf\xe9\n");
    assert!(
        sandbox.refused(EXIT_BAD_INPUT, "recommend last --all --exclude list.txt").contains("Save the list as UTF-8")
    );
}

#[test]
fn a_run_whose_encoding_version_0_1_0_guessed_still_replays() {
    let sandbox = Sandbox::with_table();
    sandbox.write("table.csv", WINDOWS_1252.encode(&sandbox.read("table.csv").replace("green", "grün")).0);
    sandbox.write("old.toml", "format = 1\n[data]\npath = 'table.csv'\ntarget = 'y'\n[model]\nrounds = 8\n");
    assert!(sandbox.refused(EXIT_BAD_INPUT, "train old.toml").contains("0.1.0 read such a file as windows-1252"));
    let run = sandbox.json("train old.toml --device cpu --set data.encoding=windows-1252");
    let id = run["id"].as_str().unwrap();
    // Version 0.1.0 left the encoding out of the config, and stored it only in `run.json`.
    let config_path = format!("store/runs/{id}/config.toml");
    sandbox.write(&config_path, sandbox.read(&config_path).replace("encoding = \"windows-1252\"\n", ""));
    assert!(!sandbox.read(&config_path).contains("1252"));

    assert_eq!(sandbox.json(&format!("replay {id}"))["identical"], true);
    assert_eq!(sandbox.json_array(&format!("predict {id} table.csv")).len(), 400);
    sandbox.ok(&format!("export {id} --format config -o again.toml"));
    assert_eq!(sandbox.json("train again.toml")["model_hash"], run["model_hash"]);
}
