//! Reads LibSVM text as ordinary columns: `label`, `query` if there is one, and `f1`, `f2` and so on.

mod arrow_column;
mod parser;
mod queries;
mod rows;

pub use arrow_column::{add_sparse_features, is_sparse_column, is_sparse_type};
pub use queries::find_query_file;

use rayon::prelude::*;

use self::parser::SparseRows;
use self::rows::{FIRST_FEATURE_POSITION, LABEL_POSITION, QUERY_POSITION, SparseFile};
use super::bad_rows::BadRowTracker;
use super::csv::DecodedText;
use super::source::{Column, ColumnReadSpec, MAX_COLUMNS, OpenContext, OpenedFile, ParseAs, ReadExtent};
use crate::data::ProgressFn;
use crate::data::schema::text::DecimalMark;
use crate::support::error::{Error, Result};
use crate::support::units;

/// The largest feature index allowed. Each index up to the highest becomes a column, unless there are more than
/// [`MAX_COLUMNS`] and most are unused.
const MAX_FEATURE_INDEX: usize = 1 << 21;
/// The rows are stored in chunks. A chunk ends once its number of nonzeros plus its number of rows reaches this.
const MAX_CHUNK_ENTRIES: usize = 2 << 20;
/// The number of lines that one thread parses at a time.
const LINES_PER_TASK: usize = 256;

/// Whether the text looks like LibSVM. Its first 100 lines are parsed in order, and the invalid lines must never
/// outnumber the valid rows.
pub fn looks_like_libsvm(file_start: &[u8]) -> bool {
    let file_start = String::from_utf8_lossy(file_start);
    // Text of more than 1 KiB may have been cut off in the middle of a word, so its last word is dropped.
    let may_be_cut_off = file_start.len() > 1 << 10;
    let file_start = file_start.trim_end_matches(|character: char| may_be_cut_off && !character.is_ascii_whitespace());
    let mut rows = SparseRows::default();
    let mut bad_line_count = 0;
    for line in file_start.split(['\n', '\r']).take(100) {
        bad_line_count += usize::from(rows.push_line(line).is_err());
        if bad_line_count > rows.row_count() {
            return false;
        }
    }
    !rows.indices.is_empty()
}

pub fn open(text: &DecodedText, context: &OpenContext, on_progress: ProgressFn) -> Result<OpenedFile> {
    let name = text.content.name();
    let mut bad_rows = BadRowTracker::new(context.settings().bad_rows, name, "line");
    let (mut chunks, mut first_bad_line) = (vec![SparseRows::default()], None);
    text.visit_lines(context.read_extent, on_progress, |lines| {
        let parse = |lines: &[(u64, &str)]| {
            let mut rows = SparseRows::default();
            let parse_errors: Vec<_> = lines
                .iter()
                .filter_map(|(line_number, line)| Some((*line_number, rows.push_line(line).err()?)))
                .collect();
            (rows, parse_errors)
        };
        for (rows, parse_errors) in lines.par_chunks(LINES_PER_TASK).map(parse).collect::<Vec<_>>() {
            first_bad_line = first_bad_line.or(parse_errors.first().map(|(line_number, _)| *line_number));
            parse_errors.iter().try_for_each(|(line_number, reason)| bad_rows.add(*line_number, reason))?;
            match chunks.last_mut().filter(|chunk| chunk.indices.len() + chunk.row_count() < MAX_CHUNK_ENTRIES) {
                Some(chunk) => chunk.append(rows),
                None => chunks.push(rows),
            }
        }
        Ok(())
    })?;
    if chunks.iter().all(|rows| rows.indices.is_empty()) {
        return Err(Error::input(format!("{name} has no index:value pairs. If it is not LibSVM, set data.format")));
    }
    // Version 1 of the config format gave every index a column, even an unused one.
    let may_skip_unused = !context.settings().reads_as_format_1;
    let features = feature_columns(&chunks, name, may_skip_unused)?;

    let has_queries = |chunks: &[SparseRows]| chunks.iter().flat_map(|rows| &rows.query_ids).any(Option::is_some);
    // If the rows have no `qid`, the queries may come from a LightGBM `.query` file, which has each query's size.
    let query_file = find_query_file(name).filter(|_| !has_queries(&chunks));
    let chunk_row_counts = Vec::from_iter(chunks.iter().map(SparseRows::row_count));
    if let Some(path) = &query_file {
        if let Some(line) = first_bad_line {
            let path = path.display();
            return Err(Error::input(format!(
                "{name}: skipping line {line} would misalign the query sizes in {path}. Fix the line"
            )));
        }
        // A preview reads only some of the rows, so their total is not known.
        let total_row_count =
            (context.read_extent == ReadExtent::WholeFile).then(|| chunk_row_counts.iter().sum::<usize>() as u64);
        let row_queries = chunks.iter_mut().flat_map(|rows| &mut rows.query_ids);
        row_queries
            .zip(queries::read_query_ids(path, total_row_count)?)
            .for_each(|(row_query, query)| *row_query = Some(query));
    }
    let mut columns = vec![numeric_column("label".to_owned(), LABEL_POSITION)];
    if has_queries(&chunks) {
        let mut query = numeric_column("query".to_owned(), QUERY_POSITION);
        query.read_spec.parse_as = ParseAs::Integer(DecimalMark::Point);
        columns.push(query);
    }
    columns.extend(features);

    let mut opened = OpenedFile {
        make_absent_column: Some(zero_feature_column),
        query_file,
        ..OpenedFile::new(SparseFile(chunks), chunk_row_counts, columns)
    };
    opened.record_bad_rows(&bad_rows);
    Ok(opened)
}

/// Makes a column for each feature index up to the highest. With `may_skip_unused`, a very wide file gets columns only
/// for the indices that it uses.
fn feature_columns(chunks: &[SparseRows], file_name: &str, may_skip_unused: bool) -> Result<Vec<Column>> {
    let indices = || chunks.par_iter().flat_map_iter(|rows| &rows.indices).map(|&index| index as usize);
    let (min_index, max_index) = (indices().min().unwrap_or(0), indices().max().unwrap_or(0));
    if max_index > MAX_FEATURE_INDEX {
        let [max_index, limit] = [max_index, MAX_FEATURE_INDEX].map(|index| units::count(index as u64));
        return Err(Error::input(format!(
            "{file_name} has the index {max_index}, and the limit is {limit}. Number its features from 1, \
             or hash them to fewer"
        )));
    }
    let mut is_used = vec![false; max_index + 1];
    chunks.iter().flat_map(|rows| &rows.indices).for_each(|&index| is_used[index as usize] = true);
    let used_count = is_used.iter().filter(|is_used| **is_used).count();
    let skips_unused = may_skip_unused && max_index > MAX_COLUMNS.max(2 * used_count);
    // The columns start at `f0` if the file uses index 0, and otherwise at `f1`.
    Ok((min_index.min(1)..=max_index).filter(|&index| is_used[index] || !skips_unused).map(feature_column).collect())
}

fn numeric_column(name: String, position: usize) -> Column {
    let read_spec = ColumnReadSpec { position, parse_as: ParseAs::F64(DecimalMark::Point) };
    Column { name, read_spec, type_stats: None, parses_losslessly: true, warnings: Vec::new() }
}

fn feature_column(index: usize) -> Column {
    numeric_column(format!("f{index}"), FIRST_FEATURE_POSITION + index)
}

/// The column for a feature, such as `f7`, that a file never mentions and that is therefore zero in every row. `None`
/// if `name` is not a feature's name.
pub(in crate::data) fn zero_feature_column(name: &str) -> Option<Column> {
    let index: u32 = name.strip_prefix('f')?.parse().ok()?;
    let column = feature_column(index as usize);
    // The comparison rejects other spellings of the index, such as `f07` and `f+7`.
    (column.name == name).then_some(column)
}
