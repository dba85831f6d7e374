//! Chooses the time column and the held-out rows for the out-of-time score (the setting `eval.latest`). That score
//! comes from an extra model, which trains on the earlier rows and is tested on the latest. It shows whether the score
//! from a random split is too optimistic.

use rayon::prelude::*;

use super::{SplitSet, read_time_keys, skip_straddling_queries};
use crate::config::{Config, OutOfTimeScore};
use crate::data::dataset::row_labels::RowLabels;
use crate::data::io::source::Column;
use crate::data::{ColumnType, ProgressFn, Table, Values, normalise_name};
use crate::support::error::{Error, Result};
use crate::support::text::quote;

/// The fraction of the rows, taken from the latest, that the extra model is tested on.
const HELD_OUT_FRACTION: f64 = 0.2;

/// The column that orders the rows for the out-of-time score, if the run is to have that score.
pub fn choose_column(
    table: &Table,
    targets: &[f64],
    config: &Config,
    on_progress: ProgressFn,
) -> Result<Option<Column>> {
    match &config.eval.latest {
        OutOfTimeScore::ByColumn(name) if config.has_random_validation_split() => {
            let column = table.column(name, "in eval.latest")?;
            table.require_numeric_or_type(column, ColumnType::Time, "eval.latest", "dates or numbers")?;
            Ok(Some(column.clone()))
        }
        // With `auto`, the score is measured only if the user has set no split method, split column or validation file.
        OutOfTimeScore::Auto if config.has_default_split() => {
            likeliest_time_column(table, targets, config, on_progress)
        }
        _ => Ok(None),
    }
}

/// Evidence that a column says when each row happened. Greater is likelier, and earlier fields take precedence.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct EventTimeEvidence {
    /// At least 90 % of the rows have a time in the column.
    is_nearly_complete: bool,
    /// The file is sorted by the column, ascending or descending.
    is_sorted: bool,
    /// The column is not in `data.drop`. A dropped date is often one that is known only after the outcome.
    is_not_dropped: bool,
    /// The median time. Later is better, since a date of birth or of sign-up precedes the event itself.
    median: i64,
}

/// The most likely event-time column, among date columns that vary and are at least half filled. Ties go to the first.
fn likeliest_time_column(
    table: &Table,
    targets: &[f64],
    config: &Config,
    on_progress: ProgressFn,
) -> Result<Option<Column>> {
    let labelled_row_count = targets.iter().filter(|target| !target.is_nan()).count();
    let mut best: Option<(EventTimeEvidence, &Column)> = None;
    for column in table.file.columns.iter().filter(|column| column.kind() == ColumnType::Time) {
        let mut times = non_missing_times(&read_time_keys(table, column, on_progress)?, |row| !targets[row].is_nan());
        let is_mostly_missing = times.len() * 2 < labelled_row_count;
        if is_mostly_missing || times.iter().all(|time| *time == times[0]) {
            continue;
        }
        let middle = times.len() / 2;
        let evidence = EventTimeEvidence {
            is_nearly_complete: times.len() * 10 >= labelled_row_count * 9,
            is_sorted: times.is_sorted() || times.iter().rev().is_sorted(),
            is_not_dropped: config.data.drop.iter().all(|name| normalise_name(name) != normalise_name(&column.name)),
            median: *times.select_nth_unstable(middle).1,
        };
        if best.as_ref().is_none_or(|(best, _)| evidence > *best) {
            best = Some((evidence, column));
        }
    }
    Ok(best.map(|(_, column)| column.clone()))
}

fn non_missing_times(times: &[i64], is_included: impl Fn(usize) -> bool) -> Vec<i64> {
    let rows_with_times =
        times.iter().enumerate().filter(|&(row, &time)| time != Values::MISSING_INTEGER && is_included(row));
    rows_with_times.map(|(_, &time)| time).collect()
}

/// Changes the run's split assignments (`assignments`) for the out-of-time score: the latest rows become the test set.
///
/// The earlier rows keep their sets, so early stopping uses the same validation split as the run's main model, and the
/// extra model needs no more memory than the main one. The run's own test rows, and rows with no time, are left out.
pub fn hold_out_latest_rows(
    assignments: &mut [SplitSet],
    times: &[i64],
    column: &Column,
    labels: &RowLabels,
) -> Result<()> {
    let is_train_or_valid = |split_set: SplitSet| matches!(split_set, SplitSet::Train | SplitSet::Valid);
    let cutoff = choose_cutoff(non_missing_times(times, |row| is_train_or_valid(assignments[row])))
        .ok_or_else(|| Error::input(format!("{} is the same in every row", quote(&column.name))))?;
    assignments.par_iter_mut().zip(times).for_each(|(split_set, &time)| {
        if !is_train_or_valid(*split_set) || time == Values::MISSING_INTEGER {
            *split_set = SplitSet::Skipped;
        } else if time >= cutoff {
            *split_set = SplitSet::Test;
        }
    });
    if let Some(queries) = &labels.queries {
        skip_straddling_queries(assignments, queries);
    }
    if !assignments.contains(&SplitSet::Train) || !assignments.contains(&SplitSet::Test) {
        return Err(Error::input(format!(
            "a cut by {} leaves no rows before or after the cutoff",
            quote(&column.name)
        )));
    }
    Ok(())
}

/// The first time that is held out. Equal times stay together, and the earliest time is always used for training.
fn choose_cutoff(mut times: Vec<i64>) -> Option<i64> {
    times.par_sort_unstable();
    let ideal_position = times.len().saturating_sub((HELD_OUT_FRACTION * times.len() as f64).round() as usize);
    let time_change_positions = (1..times.len()).filter(|&position| times[position] != times[position - 1]);
    time_change_positions.min_by_key(|position| position.abs_diff(ideal_position)).map(|position| times[position])
}
