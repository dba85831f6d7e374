//! Chooses the time column and the held-out rows for the out-of-time score (`latest`), which checks a random split
//! against a split by time.

use rayon::prelude::*;

use super::{SplitSet, keep_queries_whole, times};
use crate::config::{Config, OutOfTimeScore};
use crate::data::dataset::outcomes::Outcomes;
use crate::data::io::source::Column;
use crate::data::{ColumnType, Table, Values, Watch, fold};
use crate::support::error::{Error, Result};
use crate::support::text::quote;

const LATEST_SHARE: f64 = 0.2;

/// The column that orders the rows for the out-of-time score, if the run is to have that score.
pub fn column(table: &Table, targets: &[f64], config: &Config, watch: Watch) -> Result<Option<Column>> {
    match &config.eval.latest {
        OutOfTimeScore::By(name) if config.has_random_validation_split() => {
            let column = table.column(name, "in eval.latest")?;
            table.require(column, ColumnType::Time, "eval.latest", "dates or numbers")?;
            Ok(Some(column.clone()))
        }
        OutOfTimeScore::Auto if config.has_default_split() => likeliest(table, targets, config, watch),
        _ => Ok(None),
    }
}

/// How likely a column is to say when each row happened. The fields are compared in order.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Likelihood {
    is_nearly_complete: bool,
    /// The file is sorted by the column, ascending or descending.
    is_sorted: bool,
    /// A user often drops a date that is known only after the outcome.
    is_not_dropped: bool,
    /// Later is better: a date of birth or of sign-up precedes the event itself.
    median: i64,
}

/// The most likely event-time column, among date columns that vary and are at least half filled. Ties go to the first.
fn likeliest(table: &Table, targets: &[f64], config: &Config, watch: Watch) -> Result<Option<Column>> {
    let rows = targets.iter().filter(|target| !target.is_nan()).count();
    let mut best: Option<(Likelihood, &Column)> = None;
    for column in table.file.columns.iter().filter(|column| column.kind() == ColumnType::Time) {
        let mut dates = known_times(&times(table, column, watch)?, |row| !targets[row].is_nan());
        if dates.len() * 2 < rows || dates.iter().all(|date| *date == dates[0]) {
            continue;
        }
        let middle = dates.len() / 2;
        let likelihood = Likelihood {
            is_nearly_complete: dates.len() * 10 >= rows * 9,
            is_sorted: dates.is_sorted() || dates.iter().rev().is_sorted(),
            is_not_dropped: config.data.drop.iter().all(|name| fold(name) != fold(&column.name)),
            median: *dates.select_nth_unstable(middle).1,
        };
        if best.as_ref().is_none_or(|(best, _)| likelihood > *best) {
            best = Some((likelihood, column));
        }
    }
    Ok(best.map(|(_, column)| column.clone()))
}

fn known_times(times: &[i64], is_included: impl Fn(usize) -> bool) -> Vec<i64> {
    let known = times.iter().enumerate().filter(|&(row, &time)| time != Values::MISSING_INTEGER && is_included(row));
    known.map(|(_, &time)| time).collect()
}

/// Changes the run's split assignments (`sides`) for the out-of-time score: the latest rows become the test set.
///
/// The earlier rows keep their sets, so the model stops early as the run's did, and needs no more memory.
/// The run's own test rows, and rows with no time, are left out.
pub fn hold_out(sides: &mut [SplitSet], times: &[i64], column: &Column, outcomes: &Outcomes) -> Result<()> {
    let is_used = |side: SplitSet| matches!(side, SplitSet::Train | SplitSet::Valid);
    let cut = cut(known_times(times, |row| is_used(sides[row])))
        .ok_or_else(|| Error::input(format!("{} is the same in every row", quote(&column.name))))?;
    sides.par_iter_mut().zip(times).for_each(|(side, &time)| {
        if !is_used(*side) || time == Values::MISSING_INTEGER {
            *side = SplitSet::Skipped;
        } else if time >= cut {
            *side = SplitSet::Test;
        }
    });
    if let Some(queries) = &outcomes.queries {
        keep_queries_whole(sides, queries);
    }
    if !sides.contains(&SplitSet::Train) || !sides.contains(&SplitSet::Test) {
        return Err(Error::input(format!("a cut by {} leaves no rows on one of its sides", quote(&column.name))));
    }
    Ok(())
}

/// The first time that is held out. Equal times stay together, and the earliest time is always used for training.
fn cut(mut times: Vec<i64>) -> Option<i64> {
    times.par_sort_unstable();
    let target_rank = times.len().saturating_sub((LATEST_SHARE * times.len() as f64).round() as usize);
    let changes = (1..times.len()).filter(|&rank| times[rank] != times[rank - 1]);
    changes.min_by_key(|rank| rank.abs_diff(target_rank)).map(|rank| times[rank])
}
