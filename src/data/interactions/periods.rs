//! Divides an interaction log's rows by time into training, validation and test periods.

use rayon::prelude::*;

use super::events::{self, EventBatch};
use super::roles::InteractionColumns;
use super::{Pair, holdout};
use crate::config::{Config, SplitMethod};
use crate::data::SplitSummary;
use crate::data::dataset::row_labels::skipped_rows_warning;
use crate::data::dataset::split::SetSummary;
use crate::data::dataset::time_keys;
use crate::data::dataset::time_keys::Gap;
use crate::data::io::source::Column;
use crate::support::error::{Error, Result};
use crate::support::text::quote;
use crate::support::warning::{Warning, WarningKind};

/// A returning user is one who has rows both before and after a cutoff time. A model can be scored only on such users,
/// so a single cutoff for all users is chosen automatically only if there are at least this many returning users.
const MIN_RETURNING_USERS: usize = 100;
/// The returning users must also have at least this fraction of the rows after the cutoff.
const MIN_RETURNING_FRACTION: f64 = 0.25;

/// An interaction log's rows, divided by a time split or a validation file. A random split is applied later, to
/// user-item pairs.
#[derive(Default)]
pub struct Periods {
    pub train: Vec<EventBatch>,
    pub valid: Vec<EventBatch>,
    pub test: Option<TestPeriod>,
    /// The user-item pairs of the rows that a time split skipped: those with no time, and those in a gap (`split.gap`,
    /// the time left unused before a held-out period).
    pub left_out: Vec<Pair>,
    pub split_method: Option<SplitMethod>,
    pub split_summary: SplitSummary,
}

pub struct TestPeriod {
    /// Every row before the test period and its gap.
    pub earlier_rows: Vec<EventBatch>,
    pub rows: Vec<EventBatch>,
}

impl Periods {
    /// `valid` has the rows of the validation file, if there is one. With `data.train_on_valid`, they are trained on.
    pub fn new(
        mut train: Vec<EventBatch>,
        mut valid: Vec<EventBatch>,
        user_count: usize,
        columns: &InteractionColumns,
        config: &Config,
        warnings: &mut Vec<Warning>,
    ) -> Result<Self> {
        let split_method = holdout::interaction_split_method(config);
        if split_method.is_none() && config.data.train_on_valid {
            train.append(&mut valid);
        }
        let Some((method, time_column)) = split_method.filter(|method| method.needs_times()).zip(columns.time.as_ref())
        else {
            return Ok(Self { train, valid, split_method, ..Self::default() });
        };
        let undated_events = events::take_undated(&mut train);
        let is_mostly_undated = events::row_count(&undated_events) > events::row_count(&train);
        // A config that was migrated from an older file format keeps the method `latest`, as in that format.
        let is_method_automatic =
            config.split.method.is_none() && method == SplitMethod::Latest && config.migrated_from.is_none();
        let mut periods = if events::row_count(&train) == 0 {
            Self { split_method, ..Self::default() }
        } else if is_method_automatic && !is_mostly_undated && suits_global_cutoff(&train, user_count, config) {
            Self::by_time(train, user_count, SplitMethod::Time, time_column, config)?
        } else {
            Self::by_time(train, user_count, method, time_column, config)?
        };

        if is_method_automatic && (is_mostly_undated || events::row_count(&periods.valid) == 0) {
            let cause = if is_mostly_undated { "is missing in most rows" } else { "never varies within a user" };
            warnings.push(Warning::new(
                WarningKind::Split,
                format!("the time {} {cause}, so the log was split at random", quote(&time_column.name)),
            ));
            let test_rows = periods.test.into_iter().flat_map(|test| test.rows);
            let train = periods.train.into_iter().chain(periods.valid).chain(test_rows).chain(undated_events).collect();
            return Ok(Self { train, split_method: Some(SplitMethod::Random), ..Self::default() });
        }
        let note = if config.has_final_fit() { " until the final fit" } else { "" };
        let warning = skipped_rows_warning(events::row_count(&undated_events), &time_column.name);
        warnings.extend(warning.map(|warning| Warning::new(warning.kind, warning.text + note)));
        periods.left_out.extend(undated_events.iter().flat_map(EventBatch::pairs));
        Ok(periods)
    }

    fn by_time(
        rows: Vec<EventBatch>,
        user_count: usize,
        method: SplitMethod,
        time_column: &Column,
        config: &Config,
    ) -> Result<Self> {
        let gap = config.split.gap.as_ref().map(|setting_text| Gap::parse(setting_text, time_column)).transpose()?;
        let splitter = TimeSplitter { user_count, method, time_column, gap };
        let (mut rows, mut gap_rows, mut test) = (rows, Vec::new(), None);
        if config.has_test_set() {
            let [earlier, test_gap_rows, later] =
                splitter.split_off_latest(rows, "test", &config.split.test_from, config.split.test)?;
            if events::row_count(&later) == 0 && config.split.method.is_some() {
                let name = quote(&time_column.name);
                return Err(Error::input(format!("{name} never varies, so there is no test period. Unset split.test")));
            }
            (rows, gap_rows) = (earlier.clone(), test_gap_rows);
            test = Some(TestPeriod { earlier_rows: earlier, rows: later });
        }
        let [train, valid_gap_rows, valid] =
            splitter.split_off_latest(rows, "valid", &config.split.valid_from, config.split.valid)?;
        gap_rows.extend(valid_gap_rows);
        let split_summary = SplitSummary {
            train: summarise(&train, time_column),
            valid: summarise(&valid, time_column),
            test: test.as_ref().and_then(|test| summarise(&test.rows, time_column)),
            gap: summarise(&gap_rows, time_column),
        };
        let left_out = gap_rows.iter().flat_map(EventBatch::pairs).collect();
        Ok(Self { train, valid, test, left_out, split_method: Some(method), split_summary })
    }
}

/// Whether to cut the interaction log at one time for all users, when no method was chosen. A single cutoff matches how
/// a model is used, whereas holding out each user's latest rows lets it learn from other users' future.
fn suits_global_cutoff(batches: &[EventBatch], user_count: usize, config: &Config) -> bool {
    if config.has_test_set() {
        return holdout::global_cutoff(batches, config.split.test).is_some();
    }
    // With no final fit (a last retraining on all the rows), the saved model would know nothing of the interaction
    // log's last period.
    if !config.has_final_fit() || config.predicts_ratings() {
        return false;
    }
    let Some(cutoff) = holdout::global_cutoff(batches, config.split.valid) else { return false };
    let (mut has_earlier_rows, mut later_row_counts) = (vec![false; user_count], vec![0_u64; user_count]);
    for (&user, &time) in batches.iter().flat_map(|batch| batch.users.iter().zip(&batch.times)) {
        has_earlier_rows[user as usize] |= time < cutoff;
        later_row_counts[user as usize] += u64::from(time >= cutoff);
    }
    let (mut returning_user_count, mut returning_row_count) = (0, 0);
    for (&later_row_count, &has_earlier_rows) in later_row_counts.iter().zip(&has_earlier_rows) {
        if has_earlier_rows && later_row_count > 0 {
            returning_user_count += 1;
            returning_row_count += later_row_count;
        }
    }
    let returning_fraction = returning_row_count as f64 / later_row_counts.iter().sum::<u64>() as f64;
    returning_user_count >= MIN_RETURNING_USERS && returning_fraction >= MIN_RETURNING_FRACTION
}

struct TimeSplitter<'a> {
    user_count: usize,
    method: SplitMethod,
    time_column: &'a Column,
    gap: Option<Gap>,
}

impl TimeSplitter<'_> {
    /// Splits off the rows of the set `set_name` (`valid` or `test`): those at or after `start_time` if it is given,
    /// and otherwise the most recent `fraction`. Returns the earlier rows, the rows in the gap, and the later rows.
    fn split_off_latest(
        &self,
        rows: Vec<EventBatch>,
        set_name: &str,
        start_time: &Option<String>,
        fraction: f64,
    ) -> Result<[Vec<EventBatch>; 3]> {
        if self.method == SplitMethod::Latest {
            let cutoffs = holdout::per_user_cutoffs(&rows, self.user_count, fraction);
            let (earlier, later) = holdout::split_at_cutoff(rows, |user| cutoffs[user]);
            return Ok([earlier, Vec::new(), later]);
        }
        let (setting_name, column_name) = (format!("split.{set_name}_from"), quote(&self.time_column.name));
        let cutoff = match start_time {
            Some(setting_text) => Some(time_keys::parse_cutoff(&setting_name, setting_text, self.time_column)?),
            None => holdout::global_cutoff(&rows, fraction),
        };
        let (earlier, later) = holdout::split_at_cutoff(rows, |_| cutoff);
        if let Some(setting_text) =
            start_time.as_ref().filter(|_| events::row_count(&earlier) == 0 || events::row_count(&later) == 0)
        {
            let (relation, direction) =
                if events::row_count(&earlier) == 0 { ("before", "later") } else { ("at or after", "earlier") };
            return Err(Error::input(format!(
                "no row's {column_name} is {relation} {}. Set {setting_name} {direction}",
                quote(setting_text)
            )));
        }
        let Some((gap, cutoff)) = self.gap.zip(cutoff) else { return Ok([earlier, Vec::new(), later]) };
        let (earlier, gap_rows) = holdout::split_at_cutoff(earlier, |_| Some(gap.start_before(cutoff)));
        if events::row_count(&earlier) == 0 {
            return Err(Error::input("split.gap leaves no rows to train on. Make it shorter"));
        }
        Ok([earlier, gap_rows, later])
    }
}

/// The row count and time range of one period.
fn summarise(batches: &[EventBatch], time_column: &Column) -> Option<SetSummary> {
    let time_range_of = |batch: &EventBatch| Some([*batch.times.iter().min()?, *batch.times.iter().max()?]);
    let time_range = batches
        .par_iter()
        .filter_map(time_range_of)
        .reduce_with(|[start, end], [other_start, other_end]| [start.min(other_start), end.max(other_end)]);
    SetSummary::new(events::row_count(batches), time_range.map(|range| (range, time_column)))
}
