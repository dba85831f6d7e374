//! Finds the separator and the header of a CSV file that a trained model is applied to, by looking for the names of the
//! model's columns. Unlike the general detection in `layout.rs`, this does not depend on what the rows hold, or on how
//! many there are.

use rustc_hash::FxHashSet;

use super::layout::{FileStart, LayoutHints, Line, sample_lines};
use crate::data::names::normalise_name;
use crate::data::schema::Schema;

/// Where a table starts.
pub struct TableStart {
    pub separator: u8,
    /// The top of the file, split at that separator.
    pub lines: Vec<Line>,
    /// The position in `lines` of the header, or else of the first row.
    pub first_line_index: usize,
    pub has_header: bool,
}

/// Finds where the table starts. Returns `None` if the model's schema is not enough to tell, in which case the caller
/// must detect the layout from the rows. If there are too many columns, the error is their count.
pub fn find_table_start(
    file_start: FileStart,
    hints: &LayoutHints,
    schema: &Schema,
) -> Result<Option<TableStart>, usize> {
    let model_column_names: FxHashSet<_> = schema.columns.iter().map(|column| normalise_name(&column.name)).collect();
    let headerless_counts = headerless_column_counts(hints, schema);
    // Candidates are ranked by the number of matched column names, and then by the number of lines that have as many
    // fields as the table's first line.
    let mut best: Option<((usize, usize), TableStart)> = None;
    for &separator in &hints.separators {
        let lines = sample_lines(file_start, separator, hints)?;
        let header_match = find_header(&lines, &model_column_names).filter(|_| hints.settings.header != Some(false));
        let first_row_index = lines.iter().position(|line| headerless_counts.contains(&line.cells.len()));
        let (index, matched_name_count) = match (header_match, first_row_index) {
            (Some((header_index, matched_name_count)), _) => (header_index, matched_name_count),
            (None, Some(row_index)) if hints.settings.header != Some(true) => (row_index, 0),
            _ => continue,
        };
        let column_count = lines[index].cells.len();
        let matching_row_count =
            lines[index..].iter().filter(|line| line.cells.len() == column_count && !line.has_invalid_quotes).count();
        let match_quality = (matched_name_count, matching_row_count);
        // A one-column file fits any separator, so the last candidate separator, the comma, wins the tie.
        if best.as_ref().is_none_or(|(best_quality, _)| {
            match_quality > *best_quality || (match_quality == *best_quality && column_count == 1)
        }) {
            best = Some((
                match_quality,
                TableStart { separator, lines, first_line_index: index, has_header: header_match.is_some() },
            ));
        }
    }
    let Some((_, start)) = best else { return Ok(None) };
    let lines_above = &start.lines[..start.first_line_index];
    // Any lines above a header may be dropped. With no header, the lines above may be ragged rows, so they are dropped
    // only if they look like titles. If `data.skip_lines` is set, it already says where the table starts.
    let is_title = |line: &Line| line.non_empty_count() == 1 || line.is_comment();
    let may_drop_lines_above =
        hints.settings.skip_lines.is_none() && (start.has_header || lines_above.iter().all(is_title));
    Ok((lines_above.is_empty() || may_drop_lines_above).then_some(start))
}

/// Finds the first line with the most model column names, and returns its index and that count. The line must have at
/// least half of the model's column names.
fn find_header(lines: &[Line], model_column_names: &FxHashSet<String>) -> Option<(usize, usize)> {
    let mut best = None;
    for (index, line) in lines.iter().enumerate().filter(|(_, line)| !line.has_invalid_quotes) {
        let matched_names: FxHashSet<_> = line
            .cells
            .iter()
            .map(|cell| normalise_name(cell))
            .filter(|name| model_column_names.contains(name))
            .collect();
        if !matched_names.is_empty()
            && matched_names.len() * 2 >= model_column_names.len()
            && best.is_none_or(|(_, best_count)| matched_names.len() > best_count)
        {
            best = Some((index, matched_names.len()));
        }
        if matched_names.len() == model_column_names.len() {
            break;
        }
    }
    best
}

/// The column counts that a file with no header may have.
fn headerless_column_counts(hints: &LayoutHints, schema: &Schema) -> Vec<usize> {
    // `data.names` takes precedence over the names that were saved with the model.
    // `schema.names` has the training file's columns if that file had no header, and is otherwise empty.
    let (configured_name_count, saved_name_count) = (hints.settings.names.len(), schema.names.len());
    match (configured_name_count, saved_name_count) {
        (0, 0) => Vec::new(),
        // The file may or may not have the target.
        (0, training_column_count) if schema.target_is_last => vec![training_column_count, training_column_count - 1],
        (0, column_count) | (column_count, _) => vec![column_count],
    }
}

/// Returns the column names that were saved with the model, for a file of `column_count` columns with no header.
pub fn names_for_headerless_file(schema: &Schema, column_count: usize) -> &[String] {
    if schema.target_is_last && column_count + 1 == schema.names.len() {
        &schema.names[..column_count]
    } else {
        &schema.names
    }
}
