//! Tests of files as other programs write them, and of small files that could expand into large tables.

use std::path::Path;
use std::sync::Arc;

use polars::prelude::{ArrowField, ArrowSchema};
use polars_arrow::array::{Array, BinaryArray, FixedSizeBinaryArray};
use polars_arrow::io::ipc::write::FileWriter;
use polars_arrow::record_batch::RecordBatchT;

use super::{TempFolder, assert_refused, open_bytes, open_bytes_with, table_lines, warnings_text};
use crate::config::{Config, ConfigDraft, ReadSettings};
use crate::data::{ReadOptions, Table, hash_of_files, load};

/// Opens a file as Hothouse 0.1.0 (config format 1) read it.
fn open_as_version_1(path: &Path) -> Table {
    let settings = ReadSettings { reads_as_format_1: true, ..ReadSettings::default() };
    Table::open(path, &ReadOptions { settings, ..ReadOptions::default() }, &mut |_| Ok(())).unwrap()
}

fn config(path: &Path, settings: &[&str]) -> Config {
    let mut draft = ConfigDraft::from_source(path).unwrap();
    settings.iter().for_each(|setting| draft.set(setting).unwrap());
    draft.finish().unwrap()
}

#[test]
fn aligned_numbers_may_be_followed_by_a_tab() {
    let table = open_bytes("18.5   8   307\t\"old van\"\n15.5   6   ?\t\"new car\"\n").unwrap();
    assert_eq!(table_lines(&table)[1..], ["18.5|8|307|old van", "15.5|6||new car"]);
    assert_eq!(open_bytes("price\tname\n1 234\tvan\n2 345\tcar\n").unwrap().fields().len(), 2);
}

#[test]
fn a_first_line_whose_values_recur_below_is_not_a_header() {
    let text = "red,big,yes\nred,small,yes\nblue,big,no\n".repeat(3);
    let table = open_bytes(&text).unwrap();
    assert_eq!(table.rows(), 9);
    assert!(warnings_text(&table).contains("data.header"));
    assert_eq!(open_as_version_1(&TempFolder::new().write("t", text)).rows(), 6);
}

#[test]
fn short_rows_are_padded_with_a_warning_unless_the_file_is_cut_short() {
    let text = "a,b,c\n1,2,3\n4,5\n6,7,8\n9,10";
    let table = open_bytes(format!("{text}\n")).unwrap();
    assert_eq!(table_lines(&table)[1..], ["1|2|3", "4|5|", "6|7|8", "9|10|"]);
    assert_eq!(warnings_text(&table), "2 rows with too few fields, from line 3: the last cells are read as missing");
    assert_refused(open_bytes(text), "line 5: this row has 2 fields, but the table has 3 columns. The file ends");
}

#[test]
fn backslash_escapes_need_their_setting() {
    let text = "n,name\n1,\"a 5\\\" disk\"\n2,\"c:\\\\\"\n3,\"\"\n4,\"x,\ny\"\n";
    assert_refused(open_bytes(text), "data.escape");
    let table = open_bytes_with(text, &["data.escape=backslash"]).unwrap();
    assert_eq!(table_lines(&table)[1..], ["1|a 5\" disk", "2|c:\\", "3|", "4|x,\ny"]);
}

#[test]
fn a_quoted_na_is_a_category_in_a_file_that_quotes_only_text() {
    let rows = table_lines(&open_bytes("\"zone\",\"n\"\n\"Asia\",1\n\"NA\",NA\nNA,3\n").unwrap());
    assert_eq!(rows[1..], ["Asia|1", "NA|", "|3"]);
    let all_quoted = table_lines(&open_bytes("\"zone\",\"n\"\n\"Asia\",\"1\"\n\"NA\",\"2\"\n").unwrap());
    assert_eq!(all_quoted[1..], ["Asia|1", "|2"]);
}

#[test]
fn an_arff_file_is_recognised_and_refused_but_reads_with_the_suggested_settings() {
    let text = "% Notes\n\n@RELATION toy\n@attribute a numeric\n@attribute b {x,y}\n@data\n1,x\n2,y\n";
    assert_refused(open_bytes(text), "ARFF");
    let table = open_bytes_with(text, &["data.skip_lines=6", "data.names=a,b"]).unwrap();
    assert_eq!(table_lines(&table), ["a:number|b:category", "1|x", "2|y"]);
}

#[test]
fn binary_columns_of_text_or_uuids_are_categories() {
    let arrays = vec![
        BinaryArray::<i32>::from([Some(&b"red"[..]), None]).boxed(),
        FixedSizeBinaryArray::from([Some([0xab; 16]), None]).boxed(),
        BinaryArray::<i32>::from([Some(&b"ok"[..]), Some(&b"\xff"[..])]).boxed(),
    ];
    let fields = ["colour", "id", "image"].into_iter().zip(&arrays);
    let is_nullable = true;
    let fields = fields
        .map(|(name, array)| (name.into(), ArrowField::new(name.into(), Array::dtype(&**array).clone(), is_nullable)));
    let schema: Arc<ArrowSchema> = Arc::new(fields.collect());
    let mut writer = FileWriter::try_new(Vec::new(), schema.clone(), None, Default::default()).unwrap();
    writer.write(&RecordBatchT::new(2, schema, arrays), None).unwrap();
    writer.finish().unwrap();
    let bytes = writer.into_inner();

    let table = open_bytes(&bytes).unwrap();
    assert_eq!(table_lines(&table), ["colour:category|id:category", "red|abababab-abab-abab-abab-abababababab", "|"]);
    assert_eq!(warnings_text(&table), "column \"image\" holds raw bytes and is left out");
    assert!(open_as_version_1(&TempFolder::new().write("t", bytes)).fields().is_empty());
}

#[test]
fn a_stray_cell_far_from_a_spreadsheets_table_is_named_in_the_error() {
    let mut workbook = rust_xlsxwriter::Workbook::new();
    let sheet = workbook.add_worksheet();
    sheet.write_row(0, 0, ["a", "b"]).unwrap().write_row(1, 0, [1, 2]).unwrap();
    // This is cell ZZ50000, since rows and columns count from 0.
    sheet.write(49_999, 701, "oops").unwrap();
    assert_refused(open_bytes(workbook.save_to_buffer().unwrap()), "cell ZZ50000 lies far from the table");
}

#[test]
fn hive_partition_folders_become_columns_and_affect_the_hash() {
    let (one, other) = (TempFolder::new(), TempFolder::new());
    for (folder, zone) in [(&one, "NA"), (&other, "SA")] {
        folder.write("zone=Europe/0.csv", "n\n1\n");
        folder.write(&format!("zone={zone}/0.csv"), "n\n2\n");
    }
    let table = |folder: &TempFolder| Table::open(folder.path(), &ReadOptions::default(), &mut |_| Ok(())).unwrap();
    let hash = |table: Table| table.hash(&mut |_| Ok(())).unwrap();
    assert_eq!(table_lines(&table(&one))[1..], ["1|Europe", "2|NA"]);
    assert_ne!(hash(table(&one)), hash(table(&other)));
    let mut config = config(one.path(), &[]);
    assert_eq!(hash_of_files(&config, &mut |_| Ok(())).unwrap(), hash(table(&one)));

    // Hothouse 0.1.0 (config format 1) hashed only the files' contents, and not their partition folders.
    let hash_without_paths = format!("{} {}", blake3::hash(b"n\n1\n"), blake3::hash(b"n\n2\n"));
    let hash_without_paths = blake3::hash(hash_without_paths.as_bytes()).to_string();
    config.migrated_from = Some(1);
    assert_eq!(hash(open_as_version_1(one.path())), hash_without_paths);
    assert_eq!(hash_of_files(&config, &mut |_| Ok(())).unwrap(), hash_without_paths);
}

#[test]
fn missing_value_markers_apply_to_partition_values() {
    let read = |zone: &str, missing: Vec<String>| {
        let folder = TempFolder::new();
        folder.write("1/zone=Europe/0.csv", "n\n1\n");
        folder.write(&format!("2/zone={zone}/0.csv"), "n\n2\n");
        let settings = ReadSettings { missing, ..ReadSettings::default() };
        let options = ReadOptions { settings, ..ReadOptions::default() };
        let table = Table::open(folder.path(), &options, &mut |_| Ok(())).unwrap();
        table_lines(&table)
    };
    let expected = read("__HIVE_DEFAULT_PARTITION__", Vec::new());
    assert_eq!(read("NA", vec!["NA".to_owned()]), expected);
    assert_ne!(read("NA", Vec::new()), expected);
}

#[test]
fn a_dropped_name_may_have_a_comma_and_a_timestamp_in_a_filter_may_have_a_space() {
    let folder = TempFolder::new();
    let rows: String = (0..40).map(|row| format!("{row},2011-10-{:02},{}\n", 1 + row % 20, row % 7)).collect();
    let path = folder.write("t.csv", format!("\"mass, g\",day,y\n{rows}"));
    let filter = "data.filter=day > CAST('2011-10-10 00:00:00' AS TIMESTAMP)";
    let loaded = load(&config(&path, &["data.target=y", "data.drop=mass, g", filter]), &mut |_| Ok(())).unwrap();
    assert!(loaded.dataset.features.iter().all(|feature| feature.name.starts_with("day")));
    // `filtered` counts the rows that the filter excluded.
    assert_eq!(loaded.row_counts.filtered, 20);
}

#[test]
fn json_with_new_keys_on_every_row_is_refused() {
    // A mostly empty table is refused above 20 million cells. These sizes are on either side of that limit.
    assert_eq!(open_bytes(json_with_rotating_keys(4471, 4471)).unwrap().rows(), 4471);
    let refused = open_bytes(json_with_rotating_keys(4472, 4472));
    assert_refused(refused, "4,473 different keys in 4,472 rows, such as \"counts.id4471\"");
}

#[test]
fn a_large_json_table_is_refused_if_under_1_cell_in_300_has_a_value() {
    // Each row has two values, so the table may have up to 600 columns.
    assert_eq!(open_bytes(json_with_rotating_keys(34_000, 599)).unwrap().fields().len(), 600);
    let lines = json_with_rotating_keys(34_000, 600);
    assert_refused(open_bytes(lines.clone()), "601 different keys in 34,000 rows");
    let folder = TempFolder::new();
    assert_eq!(open_as_version_1(&folder.write("table.jsonl", lines)).fields().len(), 601);
}

/// JSON Lines in which each row has `y` and one of `keys` nested keys.
fn json_with_rotating_keys(rows: usize, keys: usize) -> String {
    (0..rows).map(|row| format!("{{\"y\": 1, \"counts\": {{\"id{}\": 2}}}}\n", row % keys)).collect()
}

#[test]
fn an_undecodable_parquet_column_is_named_and_can_be_dropped() {
    use polars::prelude::{ParquetWriter, df};
    let (folder, mut bytes) = (TempFolder::new(), Vec::new());
    let mut frame = df!("a" => [1.5, 2.5], "b" => [3.5, 4.5], "y" => [0.5, 1.5]).unwrap();
    ParquetWriter::new(&mut bytes).finish(&mut frame).unwrap();
    // Overwrite the first column's page header, which follows the four magic bytes.
    bytes[4..12].fill(0xff);
    let path = folder.write("table.parquet", bytes);
    let profile = |options: &ReadOptions| Table::open(&path, options, &mut |_| Ok(()))?.profile(&mut |_| Ok(()));

    let message = profile(&ReadOptions::default()).unwrap_err().to_string();
    assert!(message.contains("in column \"a\"") && message.contains("data.drop"), "{message}");

    // Both columns may be left out if they cannot be decoded. Column b can be decoded, so it is still shown.
    let options = ReadOptions { columns_to_skip_if_unreadable: vec!["a".into(), "b".into()], ..ReadOptions::default() };
    let profile = profile(&options).unwrap();
    assert_eq!(Vec::from_iter(profile.columns.iter().map(|column| column.name.as_str())), ["b", "y"]);
    assert_eq!(profile.warnings[0].text, "column \"a\" holds data that cannot be read and is left out");
    let preview = Table::preview(&path, &options, 2).unwrap();
    assert_eq!((preview.fields.len(), preview.unusable_column_names), (2, vec!["a".to_owned()]));
}

#[test]
fn json_too_large_for_the_cache_gives_the_same_table() {
    let record =
        |row: usize| format!("{{\"x\": {row}.50, \"id\": 1234567890123456789{row}, \"k{}\": \"é\"}}", row / 20);
    let folder = TempFolder::new();
    let path = folder.write("t", format!("[{}]", Vec::from_iter((0..50).map(record)).join(",")));
    let read = |max_cached_bytes| {
        let mut table =
            Table::open(&path, &ReadOptions { max_cached_bytes, ..Default::default() }, &mut |_| Ok(())).unwrap();
        table.read_as_categories(&["id".to_owned()]).unwrap();
        table_lines(&table)
    };
    assert_eq!(read(None)[50], "49.5|123456789012345678949|||é");
    assert_eq!(read(Some(300)), read(None));
}

#[test]
fn a_huge_libsvm_index_does_not_make_a_column_of_every_index_below_it() {
    let table = open_bytes("1 2:0.5\n0 1048576:3\n").unwrap();
    assert_eq!(table_lines(&table), ["label:number|f2:number|f1048576:number", "1|0.5|0", "0|0|3"]);
}

#[test]
fn each_of_many_date_columns_gets_its_calendar_features() {
    let names: String = (0..500).map(|column| format!("d{column},")).collect();
    let row = |row: usize| format!("{}{row}\n", format!("2024-{:02}-15,", row + 1).repeat(500));
    let folder = TempFolder::new();
    let path = folder.write("t.csv", format!("{names}y\n{}", (0..10).map(row).collect::<String>()));
    let loaded = load(&config(&path, &["data.target=y", "data.calendar=month,year"]), &mut |_| Ok(())).unwrap();
    assert_eq!(loaded.dataset.features.len(), 1000);
}
