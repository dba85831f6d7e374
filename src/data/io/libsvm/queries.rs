//! Reads LightGBM's `.query` file, which lies beside a LibSVM file and has the number of rows in each query.

use std::path::{Path, PathBuf};

use crate::data::io::content::Content;
use crate::support::error::{Error, Result};
use crate::support::text::quote;
use crate::support::units;

/// Finds the query file of a data file. For `rank.train.gz` it is `rank.train.gz.query` or `rank.train.query`.
pub fn find_query_file(data_path: &str) -> Option<PathBuf> {
    let uncompressed_path = [".gz", ".zst", ".zip"].into_iter().find_map(|extension| data_path.strip_suffix(extension));
    [Some(data_path), uncompressed_path]
        .into_iter()
        .flatten()
        .map(|name| PathBuf::from(format!("{name}.query")))
        .find(|path| path.is_file())
}

/// Returns each row's query id, numbered from 1. If `data_row_count` is known, it is an error for the query sizes to
/// add up to any other number.
pub fn read_query_ids(path: &Path, data_row_count: Option<u64>) -> Result<impl Iterator<Item = i64> + use<>> {
    let content = Content::open(path)?;
    let (name, bytes) = (content.name(), content.read(0..content.len())?);
    let mut query_sizes = Vec::new();
    for (line_number, line) in (1..).zip(String::from_utf8_lossy(&bytes).trim_start_matches('\u{feff}').lines()) {
        if !line.trim().is_empty() {
            let line_error = |_| {
                Error::input(format!("{name}, line {line_number}: {} is not a query's number of rows", quote(line)))
            };
            query_sizes.push(line.trim().parse::<u32>().map_err(line_error)?);
        }
    }
    let total: u64 = query_sizes.iter().copied().map(u64::from).sum();
    if let Some(rows) = data_row_count.filter(|&rows| rows != total) {
        let [total, rows] = [total, rows].map(units::count);
        return Err(Error::input(format!(
            "the queries in {name} add up to {total} rows, but the data beside it has {rows}. Fix the file, \
             or move it away"
        )));
    }
    Ok((1..).zip(query_sizes).flat_map(|(query, size)| std::iter::repeat_n(query, size as usize)))
}
