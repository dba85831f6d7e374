//! Reads JSON and JSON Lines. Each key becomes a column, and a nested object gives columns such as `address.city`.

mod numbers;
mod record;
mod shapes;
mod stream;

use indexmap::IndexMap;
use rayon::prelude::*;
use rustc_hash::{FxBuildHasher, FxHashSet};
use serde_json::Value;

use self::record::JsonRecord;
use self::stream::{CUT_SHORT_MESSAGE, RecordStream};
use super::cell_table::{CellTableBuilder, SparseRow};
use super::csv::{CsvLayout, DecodedText, MAX_RECORD_BYTES, SourceFormat};
use super::source::{MAX_COLUMNS, NESTED_DESCRIPTION, OpenContext, OpenedFile, ReadExtent, too_many_columns_error};
use crate::data::schema::text::{TypeStats, has_typed_number_tag};
use crate::data::{DataStep, ProgressFn, names};
use crate::support::error::{Error, Result};
use crate::support::units;

/// A JSON document, meaning JSON that is not JSON Lines, is read this many bytes at a time.
const WINDOW_BYTES: u64 = if cfg!(test) { 1 << 6 } else { 4 << 20 };
/// A table with at most this many cells is accepted, however few of them have a value.
const ALWAYS_ALLOWED_CELLS: u64 = 20_000_000;
/// A larger table is refused as nearly empty if fewer than one in this many of its cells has a value.
const MAX_CELLS_PER_VALUE: u64 = 300;

/// A record's cells, each with its column's name. The cell is `None` if the value is a list.
type RecordCells = Vec<(String, Option<String>)>;

/// The kinds of value that one key has had.
#[derive(Default)]
struct KeyStats {
    has_list: bool,
    /// Whether a value was a JSON number with a fraction. This is recorded only for version 1 of the config format,
    /// which read such numbers as text.
    has_fractional_number: bool,
}

pub fn open(text: &DecodedText, context: &OpenContext, on_progress: ProgressFn) -> Result<OpenedFile> {
    let name = text.content.name();
    let source_format = if is_json_lines(text)? { SourceFormat::JsonLines } else { SourceFormat::Json };
    let mut reader = JsonReader {
        file_name: name,
        table: CellTableBuilder::new(name, &CsvLayout::from_json_keys(Vec::new()), source_format, context),
        keys: IndexMap::default(),
        row_count: 0,
        value_count: 0,
        may_be_nearly_empty: context.options.schema.is_some() || context.settings().reads_as_format_1,
        warnings: Vec::new(),
        reads_as_format_1: context.settings().reads_as_format_1,
    };
    if source_format == SourceFormat::JsonLines {
        reader.read_lines(text, context.read_extent, on_progress)?;
    } else {
        reader.read_document(text, context.read_extent, on_progress)?;
    }
    reader.finish(on_progress)
}

/// Detects JSON Lines: there are at least two lines, the first starts with `{"`, and one of the first two is a complete
/// object.
fn is_json_lines(text: &DecodedText) -> Result<bool> {
    let file_start = text.content.read(text.start_after_bom..text.start_after_bom + MAX_RECORD_BYTES)?;
    let lines = file_start.split(|byte| matches!(byte, b'\n' | b'\r')).filter(|line| !line.trim_ascii().is_empty());
    let lines: Vec<_> = lines.take(2).collect();
    let is_complete_object = |line: &&[u8]| line.starts_with(b"{") && parse_single_record(line).is_ok();
    Ok(lines.len() == 2 && lines[0].starts_with(b"{\"") && lines.iter().any(is_complete_object))
}

fn parse_single_record(line: &[u8]) -> Result<Value, String> {
    let mut records = Vec::new();
    RecordStream::default().feed(line, /* is_last */ true, &mut records)?;
    match records.pop() {
        Some(JsonRecord(record)) if records.is_empty() => record,
        Some(_) => Err("this line has more than one record".to_owned()),
        None => Err(CUT_SHORT_MESSAGE.to_owned()),
    }
}

fn flatten_record(record: Value) -> Result<RecordCells, String> {
    fn flatten(name: String, value: Value, cells: &mut RecordCells) {
        match value {
            Value::Object(fields) => {
                fields.into_iter().for_each(|(key, value)| flatten(format!("{name}.{key}"), value, cells))
            }
            Value::Array(_) => cells.push((name, None)),
            Value::String(text) => cells.push((name, Some(text))),
            // Only null is left, since `RecordStream` has already turned numbers and booleans into strings.
            _ => cells.push((name, Some(String::new()))),
        }
    }
    let mut cells = RecordCells::new();
    match record {
        Value::Object(fields) => fields.into_iter().for_each(|(key, value)| flatten(key, value, &mut cells)),
        _ => return Err("this row has no names. Save each as an object such as {\"name\": 1}".to_owned()),
    }
    // The key "a.b" and the key "b" inside "a" name the same column.
    let mut dotted_names = FxHashSet::default();
    match cells.iter().find(|(name, _)| name.contains('.') && !dotted_names.insert(name)) {
        Some((name, _)) => Err(record::duplicate_key_message(name)),
        None => Ok(cells),
    }
}

struct JsonReader<'a> {
    file_name: &'a str,
    table: CellTableBuilder<'a>,
    /// The keys, in order of first appearance. A key's index is its column's position.
    keys: IndexMap<String, KeyStats, FxBuildHasher>,
    row_count: u64,
    /// The number of values that the records so far have given. Absent keys do not count.
    value_count: u64,
    /// Whether a nearly empty table is accepted. A trained model reads only its own columns, and a config from Hothouse
    /// 0.1.0 must still train.
    may_be_nearly_empty: bool,
    warnings: Vec<String>,
    /// Whether the config is in version 1 of the config format.
    reads_as_format_1: bool,
}

impl JsonReader<'_> {
    fn read_lines(&mut self, text: &DecodedText, extent: ReadExtent, on_progress: ProgressFn) -> Result<()> {
        text.visit_lines(extent, on_progress, |lines| {
            let parse = |(_, line): &(u64, &str)| match line.trim() {
                "" => None,
                line => Some(parse_single_record(line.as_bytes()).and_then(flatten_record)),
            };
            for record in lines.par_iter().map(parse).collect::<Vec<_>>() {
                match record {
                    Some(cells) => self.add_row(cells)?,
                    None => self.table.skip_line(),
                }
            }
            Ok(())
        })
    }

    fn read_document(&mut self, text: &DecodedText, extent: ReadExtent, on_progress: ProgressFn) -> Result<()> {
        let (end, mut stream, mut records) = (text.content.len(), RecordStream::default(), Vec::new());
        for start in (text.start_after_bom..end).step_by(WINDOW_BYTES as usize) {
            on_progress(DataStep::CheckingRows.progress(start, end))?;
            let is_last = start + WINDOW_BYTES >= end;
            let feed_result = stream.feed(&text.content.read(start..start + WINDOW_BYTES)?, is_last, &mut records);
            // A single object may hold the whole table, so the first record is held back until it is known whether
            // another follows.
            if stream.has_top_level_array || records.len() > 1 || self.has_processed_record() {
                let rows: Vec<_> =
                    records.par_drain(..).map(|JsonRecord(record)| record.and_then(flatten_record)).collect();
                rows.into_iter().try_for_each(|cells| self.add_row(cells))?;
            }
            // A preview needs only the first rows.
            if extent == ReadExtent::Preview && self.has_processed_record() {
                return Ok(());
            }
            // After a syntax error the start of the next record is unknown, so the row cannot be skipped.
            let row_number = self.table.line_count() + records.len() as u64 + 1;
            feed_result.map_err(|reason| Error::input(format!("{}, row {row_number}: {reason}", self.file_name)))?;
        }
        // A record that is still held back is the file's only top-level value, and holds the whole table.
        let Some(JsonRecord(document)) = records.pop() else { return Ok(()) };
        let rows = document.and_then(|document| shapes::rows_of(document, &mut self.warnings));
        let rows = rows.map_err(|reason| Error::input(format!("{}: {reason}", self.file_name)))?;
        rows.into_iter().try_for_each(|row| self.add_row(flatten_record(row)))
    }

    /// Whether any record of a document has been added as a row, or skipped as a bad row.
    fn has_processed_record(&self) -> bool {
        self.table.line_count() > 0
    }

    /// Adds a record as a row. If `cells` is an error, it says why the record is a bad row.
    fn add_row(&mut self, cells: Result<RecordCells, String>) -> Result<()> {
        let cells = match cells {
            Ok(cells) => cells,
            Err(reason) => return self.table.skip_bad_row(&reason),
        };
        let mut row = SparseRow::with_capacity(cells.len());
        for (name, cell) in cells {
            let entry = self.keys.entry(name);
            let position = entry.index();
            let key_stats = entry.or_default();
            let is_list = cell.is_none();
            key_stats.has_list |= is_list;
            let mut cell = cell.unwrap_or_default();
            if self.reads_as_format_1 && has_typed_number_tag(&cell) {
                // The cell starts with a tag character that marks it as a fractional JSON number rather than a string.
                // Version 1 of the config format had no such tag, so remove it.
                cell.remove(0);
                key_stats.has_fractional_number = true;
            }
            row.push((position, cell));
        }
        row.sort_unstable_by_key(|(position, _)| *position);
        self.row_count += 1;
        self.value_count += row.len() as u64;
        if self.keys.len() > MAX_COLUMNS {
            self.refuse_if_nearly_empty()?;
            return Err(too_many_columns_error(self.file_name, self.keys.len()));
        }
        self.table.add_row(row)
    }

    /// Refuses a table that is nearly all empty cells. If the keys are data, such as ids, each row adds new columns,
    /// and the table's size is quadratic in the file's size.
    fn refuse_if_nearly_empty(&self) -> Result<()> {
        let column_count = self.keys.len() as u64;
        let max_cells = ALWAYS_ALLOWED_CELLS.max(self.value_count * MAX_CELLS_PER_VALUE);
        if self.may_be_nearly_empty || self.row_count * column_count <= max_cells {
            return Ok(());
        }
        Err(Error::input(format!(
            "{} has {} different keys in {}, such as {}, so nearly every cell would be empty. Store such a key as a \
             value, as in {{\"id\": \"a1\", \"count\": 3}}, or remove it. Save sparse features as LibSVM",
            self.file_name,
            units::count(column_count),
            units::counted(self.row_count, "row"),
            // The last two keys serve as examples.
            names::quoted_list(&Vec::from_iter(self.keys.keys().rev().take(2))),
        )))
    }

    fn finish(self, on_progress: ProgressFn) -> Result<OpenedFile> {
        if self.keys.is_empty() {
            return Err(Error::input(format!("{} is empty. It needs records such as {{\"name\": 1}}", self.file_name)));
        }
        self.refuse_if_nearly_empty()?;
        let mut opened =
            self.table.finish(CsvLayout::from_json_keys(self.keys.keys().cloned().collect()), on_progress)?;
        // The key `a.b.c` has the parents `a` and `a.b`.
        let mut parent_keys = FxHashSet::default();
        for name in self.keys.keys() {
            parent_keys.extend(name.match_indices('.').map(|(end, _)| &name[..end]));
        }
        for mut column in std::mem::take(&mut opened.columns) {
            let key_stats = &self.keys[column.read_spec.position];
            if key_stats.has_fractional_number {
                // The fractions were counted as text, so record that the file stored them as numbers.
                column.type_stats.iter_mut().for_each(TypeStats::note_typed_fractions);
            }
            // If a nested object such as `address` is null in some rows, it leaves an empty column `address` beside
            // `address.city`. The empty column is dropped.
            let is_null_object = parent_keys.contains(column.name.as_str())
                && column.type_stats.as_ref().is_some_and(TypeStats::has_only_missing_markers);
            if key_stats.has_list {
                opened.unusable_columns.push((column.name, NESTED_DESCRIPTION));
            } else if !is_null_object {
                opened.columns.push(column);
            }
        }
        opened.warnings.extend(self.warnings);
        Ok(opened)
    }
}
