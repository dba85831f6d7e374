//! Reads a file of item ids. A text file is read line by line where possible, and any line that is one of the model's
//! ids is taken as an item. The general table reader would have to guess which lines are titles, headers or missing
//! values.

use std::borrow::Cow;
use std::fs;
use std::path::Path;

use encoding_rs::UTF_8;
use tempfile::NamedTempFile;

use crate::data::{self, Cell, ColumnSelection, ReadOptions, Table};
use crate::engine::recommenders::recommend::Catalogue;
use crate::support::error::{Error, Result};
use crate::support::{files, units};

#[derive(Debug, Default, PartialEq)]
pub struct ItemList {
    /// The model's indices of the listed items that it knows.
    pub known: Vec<u32>,
    /// The ids that the model does not have.
    pub unknown: Vec<String>,
    /// The first line, if it is not a known item and looks like a column name.
    pub header: Option<String>,
}

impl ItemList {
    pub fn from_ids(ids: impl IntoIterator<Item = String>, catalogue: &Catalogue) -> Self {
        let mut list = Self::default();
        for id in ids {
            match catalogue.find(&id) {
                Some(item) => list.known.push(item),
                None => list.unknown.push(id),
            }
        }
        list
    }

    /// Reads the list. If the file has several columns, uses the one whose name is in `id_column_names`.
    pub fn read(path: &Path, id_column_names: &[&str], catalogue: &Catalogue) -> Result<Self> {
        let read_error = |error| Error::input(format!("cannot read the list {}: {error}", path.display()));
        // Copy a pipe to a temporary file, since the file may be read twice: once as lines and once as a table.
        let pipe_copy = files::is_pipe_or_stdin(path).then(NamedTempFile::new).transpose().map_err(read_error)?;
        pipe_copy.iter().try_for_each(|copy| files::copy_stream(path, copy.as_file()))?;
        let readable_path = pipe_copy.as_ref().map_or_else(|| files::expand_home(path), |copy| copy.path().to_owned());
        let bytes = fs::read(&readable_path).map_err(read_error)?;
        let open_table = || Table::open(&readable_path, &ReadOptions::default(), &mut |_| Ok(()));
        let from_table = |table: &Table| Ok(Self::from_ids(read_id_column(table, path, id_column_names)?, catalogue));
        let Some(text) = decode_text(&bytes, path)? else { return from_table(&open_table()?) };
        let list = Self::from_lines(&text, id_column_names, catalogue);
        let has_expected_header = list.header.as_ref().is_some_and(|header| matches_any_name(header, id_column_names));
        let has_only_known_ids = list.header.is_none() && list.unknown.is_empty();
        if has_expected_header || has_only_known_ids {
            return Ok(list);
        }
        // Some lines are not known ids, so the file may be a table with several columns. The table reader decides.
        let table = match open_table() {
            Ok(table) => table,
            Err(error) if list.known.is_empty() => return Err(error),
            Err(_) => return Ok(list),
        };
        let fields = table.fields();
        let has_id_column = fields.iter().any(|field| matches_any_name(&field.name, id_column_names));
        let are_most_lines_unknown = list.unknown.len() > list.known.len();
        let is_table = has_id_column || (fields.len() > 1 && are_most_lines_unknown);
        if is_table { from_table(&table) } else { Ok(list) }
    }

    /// Parses one id from each line.
    fn from_lines(text: &str, id_column_names: &[&str], catalogue: &Catalogue) -> Self {
        let parse_id =
            |line: &str| if catalogue.find(line).is_some() { line.to_owned() } else { strip_csv_syntax(line) };
        let ids: Vec<_> = text.split(['\r', '\n']).map(parse_id).filter(|id| !id.is_empty()).collect();
        // A header is one of `id_column_names`, or else has no digits and is followed by other lines.
        let looks_like_header = |first_id: &&String| {
            matches_any_name(first_id, id_column_names)
                || (ids.len() > 1 && !first_id.contains(|character: char| character.is_ascii_digit()))
        };
        let header =
            ids.first().filter(|first_id| catalogue.find(first_id).is_none()).filter(looks_like_header).cloned();
        let item_ids = ids.iter().skip(usize::from(header.is_some())).cloned();
        Self { header, ..Self::from_ids(item_ids, catalogue) }
    }
}

/// Decodes UTF-8, or UTF-16 with a byte-order mark. `None` if the bytes are not text.
fn decode_text<'a>(bytes: &'a [u8], path: &Path) -> Result<Option<Cow<'a, str>>> {
    // `decode` switches to UTF-16 if it finds that encoding's byte-order mark.
    let (text, _, is_invalid) = UTF_8.decode(bytes);
    // These control characters indicate a binary file, such as Parquet.
    if text.contains(|character| matches!(character, '\0'..='\x08')) {
        return Ok(None);
    }
    if is_invalid {
        return Err(Error::input(format!(
            "the list {} is not UTF-8, and data.encoding applies only to tables. Save the list as UTF-8",
            path.display()
        )));
    }
    Ok(Some(text))
}

/// A line without its quotes, and without the empty cells that a spreadsheet leaves after it.
fn strip_csv_syntax(line: &str) -> String {
    let cell = line.trim().trim_end_matches([',', ';', '\t', '|']).trim_end();
    let quoted = cell.strip_prefix('"').and_then(|rest| rest.strip_suffix('"'));
    quoted.map_or_else(|| cell.to_owned(), |content| content.replace("\"\"", "\""))
}

fn matches_any_name(name: &str, candidates: &[&str]) -> bool {
    candidates.iter().any(|candidate| data::normalise_name(candidate) == data::normalise_name(name))
}

fn read_id_column(table: &Table, path: &Path, id_column_names: &[&str]) -> Result<Vec<String>> {
    let fields = table.fields();
    let named_field =
        id_column_names.iter().find_map(|column| fields.iter().find(|field| matches_any_name(&field.name, &[column])));
    let Some(field) = named_field.or(fields.first().filter(|_| fields.len() == 1)) else {
        return Err(Error::input(format!(
            "{} has {}. Put one id on each line, or name the column of ids \"item\"",
            path.display(),
            units::counted(fields.len() as u64, "column"),
        )));
    };
    let (mut selection, mut ids) = (ColumnSelection::default(), Vec::new());
    table.select_for_copying(&mut selection, &field.name)?;
    table.scan(&selection, &mut |batch| {
        let cells = (0..batch.rows).map(|row| Cell::of(&batch.columns[0], row, selection.fields[0].kind));
        ids.extend(cells.map(|cell| cell.to_string()).filter(|id| !id.is_empty()));
        Ok(())
    })?;
    Ok(ids)
}
