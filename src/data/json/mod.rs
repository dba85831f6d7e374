//! Reads JSON and JSON Lines by converting them to CSV, so that they get the same type inference.

mod scanner;
mod shapes;
mod strict;

use std::io::{self, Write};
use std::sync::Arc;

use indexmap::IndexMap;
use rayon::prelude::*;
use rustc_hash::{FxBuildHasher, FxHashSet};
use serde_json::Value;

use self::scanner::Scanner;
use self::strict::Strict;
use super::bad_rows::BadRowCount;
use super::content::Content;
use super::csv::{self, Decoded, MAX_RECORD_BYTES, Origin, write_cell};
use super::source::{InferenceScope, MAX_COLUMNS, NESTED, OpenContext, OpenedFile, too_wide};
use super::text::{TypeStats, is_typed_number};
use super::{Step, Watch};
use crate::support::error::{Error, Result};

const WINDOW: u64 = 4 << 20;
/// A table inside one object is parsed whole, which takes many times its size.
const MAX_DOCUMENT_BYTES: usize = 256 << 20;
const CUT_SHORT: &str = "this record is cut short";

/// A record's cells by name. A nested object gives `outer.inner`, and a list gives `None`.
type Cells = Vec<(String, Option<String>)>;

pub fn open(text: &Decoded, opening: &OpenContext, watch: Watch) -> Result<OpenedFile> {
    let name = text.content.name();
    let has_lines = has_a_record_a_line(text)?;
    let unit = if has_lines { "line" } else { "row" };
    let mut bad_rows = BadRowCount::new(opening.settings().bad_rows, name, unit);
    let (mut keys, mut warnings) = (Keys::default(), Vec::new());
    let mut unmarked_columns = opening.settings().is_version_1.then(FxHashSet::default);
    let copy = Content::temporary(name, |out| {
        let unmarked_columns = unmarked_columns.as_mut();
        let mut copier = Copier { out, name, keys: &mut keys, bad_rows: &mut bad_rows, place: 0, unmarked_columns };
        let copied = match has_lines {
            true => copier.copy_lines(text, opening.extent, watch),
            false => copier.copy_document(text, opening.extent, &mut warnings, watch),
        };
        copied.map_err(io::Error::other)
    })?;
    if keys.is_empty() {
        return Err(Error::input(format!("{name} is empty. It needs records such as {{\"name\": 1}}")));
    }
    let origin = Origin::Records { names: keys.keys().cloned().collect(), unit };
    let mut opened = csv::open_copy(&Arc::new(copy), origin, opening, watch)?;
    for mut column in std::mem::take(&mut opened.columns) {
        if unmarked_columns.as_ref().is_some_and(|columns| columns.contains(&column.request.position)) {
            column.survey.iter_mut().for_each(TypeStats::note_typed_fractions);
        }
        // A nested object that is null in some rows leaves an empty column beside those of its keys.
        let is_stem = || {
            let stem = format!("{}.", column.name);
            keys.keys().any(|key| key.starts_with(&stem))
        };
        if keys[column.request.position] {
            opened.set_aside.push((column.name, NESTED));
        } else if !(column.survey.as_ref().is_some_and(|survey| survey.is_empty()) && is_stem()) {
            opened.columns.push(column);
        }
    }
    opened.warnings.extend(warnings);
    opened.skip(&bad_rows);
    Ok(opened)
}

/// Each key in order of first appearance, with whether it ever holds a list.
type Keys = IndexMap<String, bool, FxBuildHasher>;

/// Detects JSON Lines: there are at least two lines, and one of the first two is a complete object.
fn has_a_record_a_line(text: &Decoded) -> Result<bool> {
    let top = text.content.read(text.start..text.start + MAX_RECORD_BYTES)?;
    let lines = top.split(|byte| matches!(byte, b'\n' | b'\r')).filter(|line| !line.trim_ascii().is_empty());
    let lines: Vec<_> = lines.take(2).collect();
    let is_whole = |line: &&[u8]| line.starts_with(b"{") && only_record(line).is_ok();
    Ok(lines.len() == 2 && lines[0].starts_with(b"{\"") && lines.iter().any(is_whole))
}

fn only_record(line: &[u8]) -> Result<Value, String> {
    let (mut scanner, mut records) = (Scanner::new(usize::MAX), Vec::new());
    scanner.feed(line, &mut records)?;
    match &records[..] {
        [record] if scanner.is_finished() => parse(record),
        [] => Err(CUT_SHORT.to_owned()),
        _ => Err("this line has more than one record".to_owned()),
    }
}

fn parse(record: &[u8]) -> Result<Value, String> {
    serde_json::from_slice(record).map(|Strict(value)| value).map_err(|error| {
        // Drop serde's line and column, which refer to the scanner's rewritten copy.
        let message = error.to_string();
        let why = message.rsplit_once(" at line ").map_or(message.as_str(), |(why, _)| why);
        if error.is_data() { why.to_owned() } else { format!("this is not valid JSON: {why}") }
    })
}

fn cells_of(record: Value) -> Result<Cells, String> {
    fn flatten(name: String, value: Value, cells: &mut Cells) {
        match value {
            Value::Object(fields) => {
                fields.into_iter().for_each(|(key, value)| flatten(format!("{name}.{key}"), value, cells))
            }
            Value::Array(_) => cells.push((name, None)),
            Value::String(text) => cells.push((name, Some(text))),
            _ => cells.push((name, Some(String::new()))),
        }
    }
    let mut cells = Cells::new();
    match record {
        Value::Object(fields) => fields.into_iter().for_each(|(key, value)| flatten(key, value, &mut cells)),
        _ => return Err("this row has no names. Save each as an object such as {\"name\": 1}".to_owned()),
    }
    // The key "a.b" and the key "b" inside "a" name the same column.
    let mut dotted = FxHashSet::default();
    match cells.iter().find(|(name, _)| name.contains('.') && !dotted.insert(name)) {
        Some((name, _)) => Err(strict::duplicate_key_message(name)),
        None => Ok(cells),
    }
}

struct Copier<'a> {
    out: &'a mut dyn Write,
    name: &'a str,
    keys: &'a mut Keys,
    bad_rows: &'a mut BadRowCount,
    /// The number of the last line or row written. The copy has one line for each, so that positions in messages match.
    place: u64,
    /// Format 1 read typed numbers as text. If this is given, their markers are removed and their columns noted here.
    unmarked_columns: Option<&'a mut FxHashSet<usize>>,
}

impl Copier<'_> {
    fn copy_lines(&mut self, text: &Decoded, extent: InferenceScope, watch: Watch) -> Result<()> {
        text.lines(extent, watch, |lines| {
            let cells = |(_, line): &(u64, &str)| match line.trim() {
                "" => Ok(None),
                line => only_record(line.as_bytes()).and_then(cells_of).map(Some),
            };
            lines.par_iter().map(cells).collect::<Vec<_>>().into_iter().try_for_each(|cells| self.write(cells))
        })
    }

    fn copy_document(
        &mut self,
        text: &Decoded,
        extent: InferenceScope,
        warnings: &mut Vec<String>,
        watch: Watch,
    ) -> Result<()> {
        let (end, mut scanner, mut records) = (text.content.len(), Scanner::new(MAX_DOCUMENT_BYTES), Vec::new());
        let mut fault = None;
        for start in (text.start..end).step_by(WINDOW as usize) {
            watch(Step::Unpacking.at(start, end))?;
            fault = scanner.feed(&text.content.read(start..start + WINDOW)?, &mut records).err();
            if scanner.is_array() || records.len() > 1 || self.place > 0 {
                let cells: Vec<_> = records.par_drain(..).map(|record| parse(&record).and_then(cells_of)).collect();
                cells.into_iter().try_for_each(|cells| self.write(cells.map(Some)))?;
            }
            if extent == InferenceScope::Start && self.place > 0 {
                return Ok(());
            } else if fault.is_some() {
                break;
            }
        }
        if let Some(reason) = fault.or_else(|| (!scanner.is_finished()).then(|| CUT_SHORT.to_owned())) {
            // Where the next record starts is unknown, so this one cannot be skipped.
            return Err(Error::input(format!(
                "{}, row {}: {reason}",
                self.name,
                self.place + records.len() as u64 + 1
            )));
        }
        let Some(document) = records.pop() else { return Ok(()) };
        let rows = parse(&document).and_then(|document| shapes::rows_of(document, warnings));
        let rows = rows.map_err(|reason| Error::input(format!("{}: {reason}", self.name)))?;
        rows.into_iter().try_for_each(|row| self.write(cells_of(row).map(Some)))
    }

    /// Writes one CSV line, with cells up to the last key that the record uses.
    fn write(&mut self, cells: Result<Option<Cells>, String>) -> Result<()> {
        self.place += 1;
        let mut line = Vec::new();
        if let Some(cells) = cells.or_else(|reason| self.bad_rows.add(self.place, &reason).map(|()| None))? {
            let mut row = vec![String::new()];
            for (key, cell) in cells {
                let entry = self.keys.entry(key);
                let position = entry.index();
                *entry.or_default() |= cell.is_none();
                row.resize(row.len().max(position + 1), String::new());
                row[position] = cell.unwrap_or_default();
                if let Some(columns) = &mut self.unmarked_columns
                    && is_typed_number(&row[position])
                {
                    row[position].remove(0);
                    columns.insert(position);
                }
            }
            if self.keys.len() > MAX_COLUMNS {
                return Err(too_wide(self.name, self.keys.len()));
            }
            for cell in row {
                write_cell(&mut line, &cell);
                line.push(b',');
            }
            // Drop the trailing comma, unless it is all that distinguishes a row with no values from a blank line.
            line.truncate((line.len() - 1).max(1));
        }
        line.push(b'\n');
        self.out.write_all(&line).map_err(Content::temporary_file_error)
    }
}
