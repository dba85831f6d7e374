//! Finds the separator and the header of a file that is read for a model, from the names of the model's
//! columns. Unlike detection, this does not depend on what the rows hold, or on how many there are.

use rustc_hash::FxHashSet;

use super::layout::{FileStart, Hints, Line, sample};
use crate::data::names::fold;
use crate::data::schema::Schema;

/// Where a table starts.
pub struct TableStart {
    pub separator: u8,
    /// The top of the file, split at that separator.
    pub lines: Vec<Line>,
    /// The position in `lines` of the header, or else of the first row.
    pub index: usize,
    pub has_header: bool,
}

/// Returns `None` if the layout must be detected instead. If there are too many columns, the error is their count.
pub fn find(file_start: FileStart, hints: &Hints, schema: &Schema) -> Result<Option<TableStart>, usize> {
    let model_columns: FxHashSet<_> = schema.columns.iter().map(|column| fold(&column.name)).collect();
    let widths = headerless_widths(hints, schema);
    let mut best: Option<((usize, usize), TableStart)> = None;
    for &separator in &hints.separators {
        let lines = sample(file_start, separator, hints)?;
        let header = find_header(&lines, &model_columns).filter(|_| hints.settings.header != Some(false));
        let first_row = lines.iter().position(|line| widths.contains(&line.cells.len()));
        let (index, matched_name_count) = match (header, first_row) {
            (Some(header), _) => header,
            (None, Some(row)) if hints.settings.header != Some(true) => (row, 0),
            _ => continue,
        };
        let width = lines[index].cells.len();
        let matching_row_count =
            lines[index..].iter().filter(|line| line.cells.len() == width && !line.is_malformed).count();
        let rank = (matched_name_count, matching_row_count);
        // A one-column file fits any separator, so it is reported as having the last candidate, a comma.
        if best.as_ref().is_none_or(|(best_rank, _)| rank > *best_rank || (rank == *best_rank && width == 1)) {
            best = Some((rank, TableStart { separator, lines, index, has_header: header.is_some() }));
        }
    }
    // Lines above the first data row may be ragged rows, which must not be mistaken for a title and dropped.
    let is_title = |line: &Line| line.non_empty_count() == 1 || line.is_comment();
    let start = best.map(|(_, start)| start);
    Ok(start.filter(|start| {
        start.index == 0
            || (hints.settings.skip_lines.is_none()
                && (start.has_header || start.lines[..start.index].iter().all(is_title)))
    }))
}

/// Finds the first line with the most model column names, and returns its index and that count. The line must have at
/// least half of the names.
fn find_header(lines: &[Line], model_columns: &FxHashSet<String>) -> Option<(usize, usize)> {
    let mut best = None;
    for (index, line) in lines.iter().enumerate().filter(|(_, line)| !line.is_malformed) {
        let matched_names: FxHashSet<_> =
            line.cells.iter().map(|cell| fold(cell)).filter(|name| model_columns.contains(name)).collect();
        if !matched_names.is_empty()
            && matched_names.len() * 2 >= model_columns.len()
            && best.is_none_or(|(_, best_count)| matched_names.len() > best_count)
        {
            best = Some((index, matched_names.len()));
        }
        if matched_names.len() == model_columns.len() {
            break;
        }
    }
    best
}

/// The column counts that a file with no header may have.
fn headerless_widths(hints: &Hints, schema: &Schema) -> Vec<usize> {
    match (hints.settings.names.len(), schema.names.len()) {
        (0, 0) => Vec::new(),
        (0, training_width) if schema.target_is_last => vec![training_width, training_width - 1],
        (0, width) | (width, _) => vec![width],
    }
}

/// The names for a file of `width` columns with no header.
pub fn headerless_names(schema: &Schema, width: usize) -> &[String] {
    if schema.target_is_last && width + 1 == schema.names.len() { &schema.names[..width] } else { &schema.names }
}
