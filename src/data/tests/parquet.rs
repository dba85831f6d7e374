//! Tests of reading and writing Parquet and Arrow files.

use std::ops::Range;

use super::{TempFolder, assert_refused, open_bytes, table_lines, warnings_text};
use crate::data::{Batch, ColumnSelection, ColumnType, Field, OutputFormat, ReadOptions, Table, Values, table_writer};
use crate::support::error::Error;
use crate::support::random::mix;

const ALL_TYPES_FILE: &[u8] = include_bytes!("../../../tests/tables/types.parquet");

/// A Parquet file with one column, `n`, that holds `integers`.
pub fn integer_parquet_bytes(integers: Range<i64>, rows_per_group: usize) -> Vec<u8> {
    let (mut bytes, fields) = (Vec::new(), [Field { name: "n".into(), kind: ColumnType::Number }]);
    let mut writer = table_writer(&mut bytes, OutputFormat::Parquet, &fields);
    for group in integers.collect::<Vec<_>>().chunks(rows_per_group) {
        writer.write(&Batch { first_row: 0, rows: group.len(), columns: vec![Values::I64(group.to_vec())] }).unwrap();
    }
    writer.finish().unwrap();
    drop(writer);
    bytes
}

#[test]
fn every_type_is_read_or_skipped_with_a_warning() {
    let table = open_bytes(ALL_TYPES_FILE).unwrap();
    let rows = table_lines(&table);
    let cells: Vec<Vec<_>> = rows.iter().map(|row| row.split('|').collect()).collect();
    let columns = (0..cells[0].len()).map(|column| cells.iter().map(|row| row[column]).collect::<Vec<_>>().join("|"));
    // One line per column: its name and type, and then its three cells. The middle cell is usually missing.
    let expected = "\
int8:number|-128||127
int16:number|-300||7
int32:number|-70000||7
int64:number|-9007199254740993||7
uint8:number|255||0
uint16:number|65535||0
uint32:number|4294967295||0
uint64:number|9223372036854775807||0
huge:number|18446744073709552000||1
float16:number|1.5||-2
float32:number|0.1||inf
float64:number|0.1||
decimal:number|1.1||-12345.67
whole_decimal:number|9007199254740993||-1
string:category| NA||é
large_string:category|a||b
dictionary:category|x||y
int_dictionary:number|5||6
bool:boolean|true||false
date32:time|2024-01-31||1969-12-31
date64:time|2024-01-31||1969-12-31
timestamp_s:time|2024-01-31 15:00:00||1969-12-31 23:59:59
timestamp_ms:time|2024-01-31 15:00:00||1969-12-31 23:59:59
timestamp_us:time|2024-01-31 15:00:00||1969-12-31 23:59:59
timestamp_ns:time|2024-01-31 15:00:00||1969-12-31 23:59:59
time_s:number|3600||1
time_ms:number|3600||1
time_ns:number|3600||1
duration_s:number|90||-1
duration_us:number|90||-1
null:number|||
last:number|1|2|3";
    assert_eq!(columns.collect::<Vec<_>>(), expected.lines().collect::<Vec<_>>());
    for warning in
        ["\"list\" holds lists", "\"struct\" holds lists or records", "\"binary\" holds raw", "\"huge\" has whole"]
    {
        assert!(warnings_text(&table).contains(warning), "{}", warnings_text(&table));
    }
    assert_refused(table.column("list", /* purpose */ "the target"), "(the target) holds lists or records");
}

#[test]
fn int96_times_beyond_the_nanosecond_range_are_read() {
    let table = open_bytes(include_bytes!("../../../tests/tables/int96.parquet")).unwrap();
    assert_eq!(table_lines(&table), ["when:time", "1500-01-01 06:00:00", "2024-01-31 15:00:00", "9999-12-31 23:59:59"]);
}

#[test]
fn arrow_extension_types_are_read_as_their_storage_types_and_a_repeated_name_is_refused() {
    let file: &[u8] = include_bytes!("../../../tests/tables/extensions.arrow");
    for bytes in [file, include_bytes!("../../../tests/tables/extensions.arrows")] {
        assert_eq!(table_lines(&open_bytes(bytes).unwrap()), ["json:category|bool8:number", "[1]|1", "[2]|0"]);
    }
    assert_refused(open_bytes(include_bytes!("../../../tests/tables/repeated_name.arrow")), "two columns of one name");
}

#[test]
fn columns_copied_to_the_output_keep_their_values_in_every_format() {
    let (table, mut selection) = (open_bytes(ALL_TYPES_FILE).unwrap(), ColumnSelection::default());
    for name in ["int64", "huge", "float32", "string", "bool", "date32", "timestamp_ns"] {
        table.select_for_copying(&mut selection, name).unwrap();
    }
    let write_as = |format| {
        let mut bytes = Vec::new();
        let mut writer = table_writer(&mut bytes, format, &selection.fields);
        table
            .scan(&selection, &mut |batch| writer.write(&batch).map_err(|error| Error::other(error.to_string())))
            .unwrap();
        writer.finish().unwrap();
        drop(writer);
        bytes
    };
    let line = |format, index| String::from_utf8(write_as(format)).unwrap().lines().nth(index).unwrap().to_owned();
    let first_row = "-9007199254740993,18446744073709551615,0.1, NA,true,2024-01-31,2024-01-31 15:00:00";
    assert_eq!([line(OutputFormat::Csv, 1), line(OutputFormat::Csv, 2)], [first_row, ",,,,,,"]);
    assert_eq!(
        table_lines(&open_bytes(write_as(OutputFormat::Parquet)).unwrap())[1..3],
        [first_row.replace(',', "|"), "||||||".into()]
    );
    assert_eq!(
        line(OutputFormat::JsonLines, 2),
        r#"{"int64":7,"huge":"1","float32":null,"string":"é","bool":false,"date32":"1969-12-31","timestamp_ns":"1969-12-31 23:59:59"}"#
    );
    assert!(
        line(OutputFormat::Aligned, 0).starts_with("            int64  huge                  float32  string  bool")
    );
    assert!(
        line(OutputFormat::Aligned, 3).starts_with("                7  1                         inf  é       false")
    );
}

#[test]
fn batches_have_the_size_asked_for_whatever_the_row_groups() {
    let folder = TempFolder::new();
    // The format is detected from the contents, so the extension does not matter.
    let path = folder.write("n.csv", integer_parquet_bytes(0..1000, 300));
    for (batch_rows, expected_sizes) in
        [(None, vec![1000]), (Some(300), vec![300, 300, 300, 100]), (Some(450), vec![450, 450, 100])]
    {
        let table = Table::open(&path, &ReadOptions { batch_rows, ..Default::default() }, &mut |_| Ok(())).unwrap();
        let mut batch_sizes = Vec::new();
        let mut visit = |batch: Batch| {
            let first = batch.first_row as i64;
            assert_eq!(batch.columns, [Values::I64((first..first + batch.rows as i64).collect())]);
            batch_sizes.push(batch.rows);
            Ok(())
        };
        table.scan_read_specs(&table.read_specs_of_all_columns(), &mut visit).unwrap();
        assert_eq!(batch_sizes, expected_sizes);
        assert_eq!(
            table.scan_read_specs(&table.read_specs_of_all_columns(), &mut |_| Err(Error::Interrupted)),
            Err(Error::Interrupted)
        );
    }
}

#[test]
fn only_large_row_groups_become_batches_of_their_own() {
    let folder = TempFolder::new();
    for (rows, rows_per_group, batch_rows, expected_sizes) in [
        (800_000, 300_000, None, vec![300_000, 300_000, 200_000]),
        (800_000, 300_000, Some(500_000), vec![500_000, 300_000]),
        (1000, 300, None, vec![1000]),
    ] {
        let path = folder.write("n.parquet", integer_parquet_bytes(0..rows, rows_per_group));
        let table = Table::open(&path, &ReadOptions { batch_rows, ..Default::default() }, &mut |_| Ok(())).unwrap();
        let mut batch_sizes = Vec::new();
        let mut visit = |batch: Batch| {
            let first = batch.first_row as i64;
            assert!(batch.columns == [Values::I64((first..first + batch.rows as i64).collect())]);
            batch_sizes.push(batch.rows);
            Ok(())
        };
        table.scan_uneven_batches(&table.read_specs_of_all_columns(), &mut visit).unwrap();
        assert_eq!(batch_sizes, expected_sizes);
    }
}

#[test]
fn a_damaged_file_is_bad_input() {
    assert_refused(open_bytes(&ALL_TYPES_FILE[..ALL_TYPES_FILE.len() - 1]), "its end is missing");
    let mut refusal_count = 0;
    for seed in 0..150 {
        let mut bytes = ALL_TYPES_FILE.to_vec();
        // Flips one bit between the 4-byte magic numbers at the two ends of the file.
        bytes[4 + mix(seed) as usize % (ALL_TYPES_FILE.len() - 8)] ^= 1 << (seed % 8);
        if let Err(error) = open_bytes(bytes).and_then(|table| table.head(3)) {
            // Exit code 2 means bad input.
            assert_eq!(error.exit_code(), 2, "{error}");
            refusal_count += 1;
        }
    }
    assert!(refusal_count > 20, "{refusal_count}");
}

#[test]
fn the_hash_is_blake3_of_the_whole_file() {
    use crate::data::io::content::Content;
    // A large file is hashed in pieces, so the sizes are at and just past multiples of 1 MiB.
    for size in [0, 1 << 20, (1 << 20) + 1, (5 << 20) + 7] {
        let bytes: Vec<_> = (0..size).map(|index: u32| (index % 251) as u8).collect();
        let hash = Content::open(&TempFolder::new().write("bytes", &bytes)).unwrap().hash(&mut |_| Ok(()));
        assert_eq!(hash.unwrap(), blake3::hash(&bytes).to_string());
    }
}

#[test]
fn a_row_range_reads_only_the_parquet_pages_it_needs() {
    use polars::prelude::{ParquetCompression, ParquetWriter, df};
    let number = |row: u64| (!row.is_multiple_of(11)).then(|| mix(row) as f64);
    let (numbers, words): (Vec<_>, Vec<_>) =
        (0..3_000).map(|row| (number(row), ["a", "b", "c"][row as usize % 3])).unzip();
    let mut bytes = Vec::new();
    let writer = ParquetWriter::new(&mut bytes)
        .with_compression(ParquetCompression::Uncompressed)
        .with_data_page_size(Some(512));
    writer.finish(&mut df!("number" => numbers, "word" => words).unwrap()).unwrap();
    let cells = |table: &Table, rows: Range<usize>| {
        let row_group = 0;
        let columns = table.file.read(row_group, rows.clone(), &table.read_specs_of_all_columns())?;
        let row =
            |row| Vec::from_iter(columns.iter().map(|values| crate::data::Cell::of(values, row, ColumnType::Number)));
        Ok::<_, Error>(Vec::from_iter((0..rows.len()).map(row)))
    };
    let table = open_bytes(&bytes).unwrap();
    let all_cells = cells(&table, 0..3_000).unwrap();
    for rows in [0..1, 0..700, 63..65, 1_234..2_345, 2_999..3_000] {
        assert_eq!(cells(&table, rows.clone()).unwrap(), all_cells[rows]);
    }
    // The early rows can still be read after later pages are damaged, so those pages are not decoded for them.
    bytes[10_000..12_000].fill(0xff);
    let damaged = open_bytes(&bytes).unwrap();
    assert_eq!(cells(&damaged, 100..200).unwrap(), all_cells[100..200]);
    assert_refused(cells(&damaged, 2_000..2_100), "not a readable Parquet file");
}
