//! Warns of validation rows whose category level is in no training row. A large number of such rows often means that
//! one level is spelt in two ways.

use super::SKIPPED_ROW;
use crate::data::{self, Field, Values};
use crate::support::units;
use crate::support::warning::{Warning, WarningKind};

/// A column is reported when the validation rows with unseen levels reach both this number and this percentage.
const MIN_UNSEEN_ROWS: i64 = 10;
const MIN_UNSEEN_PERCENT: i64 = 20;

/// Counts a batch's validation rows with unseen levels. `dataset_row_indices` has each row's index in the data set, in
/// which the validation rows come last. `lookup[1 + code]` is the bin of a level's code, and is 0 (missing) for an
/// unseen level.
pub fn count(values: &Values, lookup: &[u64], dataset_row_indices: &[u32], first_valid_row: u32) -> i64 {
    let (Values::Text { codes, .. }, [_, bin_by_code @ ..]) = (values, lookup) else { return 0 };
    if !bin_by_code.contains(&0) {
        return 0;
    }
    let valid_codes = codes
        .iter()
        .zip(dataset_row_indices)
        .filter(|(_, dataset_row)| (first_valid_row..SKIPPED_ROW).contains(dataset_row));
    valid_codes.filter(|(code, _)| bin_by_code.get(**code as usize) == Some(&0)).count() as i64
}

/// `columns` yields each column with its number of validation rows that have an unseen level.
pub fn warning<'a>(columns: impl Iterator<Item = (&'a Field, i64)>, valid_rows: usize) -> Option<Warning> {
    let affected_columns = Vec::from_iter(
        columns.filter(|&(_, rows)| rows >= MIN_UNSEEN_ROWS && 100 * rows >= MIN_UNSEEN_PERCENT * valid_rows as i64),
    );
    let max_rows = units::count(affected_columns.iter().map(|&(_, rows)| rows).max()? as u64);
    Some(Warning::new(
        WarningKind::UnseenCategories,
        format!(
            "{}{max_rows} of {} validation rows have a category of {} that no training row has, which is read as missing. \
         Check that both spell it alike",
            if affected_columns.len() > 1 { "up to " } else { "" },
            units::count(valid_rows as u64),
            data::quoted_list(&Vec::from_iter(affected_columns.iter().map(|(field, _)| &field.name))),
        ),
    ))
}
