//! Hive-style partition columns, which Spark, Hive and pandas store in folder names, as in `year=2024/part-0.parquet`.

use std::borrow::Cow;
use std::ops::Range;
use std::path::{Path, PathBuf};

use crate::config::ReadSettings;
use crate::data::Values;
use crate::data::io::content::Content;
use crate::data::io::source::{Column, ColumnReadSpec, OpenedFile, Source};
use crate::data::schema::convert::parse_cells;
use crate::data::schema::text::TypeStats;
use crate::support::error::Result;

const HIVE_NULL: &str = "__HIVE_DEFAULT_PARTITION__";

/// Adds the columns that `file` gets from its folders below `root`, which is the table's folder or glob.
pub fn add_partition_columns(mut opened: OpenedFile, root: &Path, file: &Path, settings: &ReadSettings) -> OpenedFile {
    let mut partition_cells = Vec::new();
    for (name, cell) in partition_values(root, file) {
        if opened.columns.iter().all(|column| column.name != name) {
            // Hothouse 0.1.0 (format 1) did not apply `data.missing` to folder names.
            let is_missing_marker = !settings.reads_as_format_1 && settings.missing.contains(&cell);
            let cell = if cell == HIVE_NULL || is_missing_marker { String::new() } else { cell };
            // The partition value is counted once for each of the file's rows. Warnings cite it as being in row 1.
            let mut type_stats = TypeStats::new(/* line_or_row */ "row", settings);
            type_stats.add_repeated_cell(&cell, /* row_numbers */ &[1], opened.rows());
            // Hive marks nulls with `HIVE_NULL`, so `NA` is an ordinary category. Hothouse 0.1.0 read it as missing.
            if !settings.reads_as_format_1 {
                type_stats.keep_as_level(&cell);
            }
            // See `PartitionedSource` for why the positions count down.
            let position = usize::MAX - partition_cells.len();
            opened.columns.push(Column::from_type_stats(name, position, type_stats));
            partition_cells.push(cell);
        }
    }
    if partition_cells.is_empty() {
        opened
    } else {
        OpenedFile { source: Box::new(PartitionedSource { file: opened.source, partition_cells }), ..opened }
    }
}

/// The names and values of the partition folders between `root` and `file`.
fn partition_values(root: &Path, file: &Path) -> Vec<(String, String)> {
    let common_depth = root.components().zip(file.components()).take_while(|(left, right)| left == right).count();
    let folders = crate::support::files::folder_of(file).iter().skip(common_depth).map(|name| name.to_string_lossy());
    folders.filter_map(|folder| folder.split_once('=').map(|(name, cell)| (unescape(name), unescape(cell)))).collect()
}

/// Serialises every file's partition values, so that they are hashed with the data. `None` if there are none.
pub fn partition_values_to_hash(root: &Path, files: &[PathBuf]) -> Option<Content> {
    let values: Vec<_> = files.iter().map(|file| partition_values(root, file)).collect();
    let has_any = values.iter().any(|values| !values.is_empty());
    has_any.then(|| Content::in_memory(root.display().to_string(), serde_json::json!(values).to_string()))
}

/// Decodes percent escapes, such as `%2F` for `/`.
fn unescape(text: &str) -> String {
    let mut pieces = text.split('%');
    let mut bytes = pieces.next().unwrap_or_default().as_bytes().to_vec();
    for piece in pieces {
        match piece.split_at_checked(2).and_then(|(code, rest)| Some((u8::from_str_radix(code, 16).ok()?, rest))) {
            Some((byte, rest)) => bytes.extend(std::iter::once(byte).chain(rest.bytes())),
            None => bytes.extend(std::iter::once(b'%').chain(piece.bytes())),
        }
    }
    String::from_utf8_lossy(&bytes).into_owned()
}

/// A file with its partition columns, each of which is constant. Their positions count down from `usize::MAX`, so that
/// they never collide with those of the file's own columns.
struct PartitionedSource {
    file: Box<dyn Source>,
    /// The value of each partition column, as text. An empty string is a missing value.
    partition_cells: Vec<String>,
}

impl Source for PartitionedSource {
    fn can_decode_row_ranges(&self) -> bool {
        self.file.can_decode_row_ranges()
    }

    fn read(&self, chunk: usize, rows: Range<usize>, requests: &[ColumnReadSpec]) -> Result<Vec<Cow<'_, Values>>> {
        // This is `None` for one of the file's own columns.
        let partition_cell = |request: &ColumnReadSpec| self.partition_cells.get(usize::MAX - request.position);
        let file_requests: Vec<_> =
            requests.iter().filter(|request| partition_cell(request).is_none()).cloned().collect();
        let mut file_columns = self.file.read(chunk, rows.clone(), &file_requests)?.into_iter();
        let column = |request: &ColumnReadSpec| match partition_cell(request) {
            Some(cell) => {
                let cell = Some(cell.as_str()).filter(|cell| !cell.is_empty());
                Some(Cow::Owned(parse_cells(std::iter::repeat_n(cell, rows.len()), &request.parse_as)))
            }
            None => file_columns.next(),
        };
        Ok(requests.iter().filter_map(column).collect())
    }
}
