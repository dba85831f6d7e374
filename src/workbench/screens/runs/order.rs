//! Sorts the list of runs.

use std::cmp::Reverse;

use strum::{IntoStaticStr, VariantArray};

use super::state::{RunRow, RunsState};
use crate::config::Metric;
use crate::runs::{Record, Sweep};

#[derive(Debug, Clone, Copy, PartialEq, Eq, Default)]
pub struct SortOrder {
    pub key: SortKey,
    pub is_reversed: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Default, VariantArray, IntoStaticStr)]
#[strum(serialize_all = "lowercase")]
pub enum SortKey {
    #[default]
    Started,
    Score,
    Name,
    Status,
    /// The training time.
    Time,
    Rounds,
    /// The peak memory use.
    Memory,
}

impl SortKey {
    /// The heading of the key's column.
    pub fn heading(self) -> &'static str {
        self.into()
    }

    /// Descriptions of the normal order and of the reversed order.
    fn descriptions(self) -> (&'static str, &'static str) {
        match self {
            Self::Started => ("newest first", "oldest first"),
            Self::Score => ("best first", "worst first"),
            Self::Name => ("A to Z", "Z to A"),
            Self::Status => ("running first", "failed first"),
            Self::Time => ("quickest first", "slowest first"),
            Self::Rounds => ("most rounds first", "fewest rounds first"),
            Self::Memory => ("least memory first", "most memory first"),
        }
    }
}

impl SortOrder {
    /// The order after the user chooses `key`. Choosing the current key again reverses the order.
    pub fn after_choosing(self, key: SortKey) -> Self {
        Self { key, is_reversed: key == self.key && !self.is_reversed }
    }

    /// Describes the order for the user, such as `newest first`.
    pub fn description(self) -> &'static str {
        let (normal, reversed) = self.key.descriptions();
        if self.is_reversed { reversed } else { normal }
    }

    /// Sorts `positions`, which index `runs.rows`. Rows with no value for the key come last in either direction. When
    /// sorting by score, runs whose scores are comparable are grouped together, and each group is sorted separately.
    pub(super) fn sort(self, positions: Vec<usize>, runs: &RunsState) -> Vec<usize> {
        let mut keyed_rows: Vec<_> =
            positions.into_iter().map(|position| (self.sort_value(position, runs), position)).collect();
        keyed_rows.sort_by(|(one, _), (other, _)| match (one, other) {
            (Some(one), Some(other)) => {
                let order = one.text.cmp(&other.text).then(one.number.total_cmp(&other.number));
                if self.is_reversed { order.reverse() } else { order }
            }
            _ => one.is_none().cmp(&other.is_none()),
        });
        keyed_rows.into_iter().map(|(_, position)| position).collect()
    }

    /// The value that the row at `position` is sorted by, if it has one.
    fn sort_value(self, position: usize, runs: &RunsState) -> Option<SortValue> {
        let row = &runs.rows[position];
        // A sweep is represented by its best trial.
        let trained_run = || runs.representative_run(row).filter(|run| run.rounds > 0);
        let number = match self.key {
            SortKey::Name => return Some(SortValue { text: row.name().to_lowercase(), number: 0.0 }),
            SortKey::Score => {
                let run = trained_run()?;
                let (metric, score) = run.primary_score()?;
                let number = if metric.higher_is_better() { -score? } else { score? };
                return Some(SortValue { text: score_group(run, metric), number });
            }
            // `runs.rows` is already newest first.
            SortKey::Started => position as f64,
            // `Status` declares queued and running first, and the failures last.
            SortKey::Status => f64::from(row.status()? as u8),
            SortKey::Time => trained_run()?.seconds.train,
            SortKey::Rounds => -f64::from(trained_run()?.rounds_to_show()),
            SortKey::Memory => trained_run()?.memory.peak_bytes as f64,
        };
        Some(SortValue { text: String::new(), number })
    }
}

/// Rows are sorted by `text`, and then by `number`.
struct SortValue {
    /// The row's name when sorting by name, its [`score_group`] when sorting by score, and otherwise empty.
    text: String,
    number: f64,
}

/// A text that is equal for two runs if their scores on `metric` are comparable. Groups with validation scores sort
/// before groups that have only training scores.
fn score_group(run: &Record, metric: Metric) -> String {
    // `score_conditions_hash` is equal for runs that are scored in the same way on the same rows. Runs from Hothouse
    // 0.1.0 lack it. They use the data's hash and the baseline's score instead, since that score changes with the
    // validation rows, their weights, and the quantile being predicted.
    let conditions =
        run.score_conditions_hash.clone().unwrap_or_else(|| format!("{:?}", (&run.data_hash, run.baseline.0.first())));
    let threshold = run.threshold_used_for_accuracy().filter(|_| metric == Metric::Accuracy);
    let is_training_score = run.metrics.valid.is_empty();
    format!("{:?}", (is_training_score, metric.name(), conditions, run.primary_score_label(), threshold))
}

/// Sorts the rows newest first. Runs are ordered by the number in their id, not by timestamp. A sweep takes the number
/// of the last run created before it, which lists it between that run and its own first trial.
pub(super) fn sort_newest_first(rows: &mut [RunRow]) {
    let number = |row: &RunRow| row.id().parse::<u64>().ok();
    let creation_times_and_numbers: Vec<_> =
        rows.iter().filter_map(|row| Some((row.record()?.created, number(row)?))).collect();
    let previous_run_number = |sweep: &Sweep| {
        let earlier_runs = creation_times_and_numbers.iter().filter(|(created, _)| *created <= sweep.created);
        earlier_runs.map(|&(_, number)| number).max().unwrap_or(0)
    };
    rows.sort_by_cached_key(|row| {
        let sort_number = number(row).or(row.sweep().map(previous_run_number));
        // Among rows with the same number, this puts the sweeps above the run, with the newest sweep first.
        let sweep_creation_time = row.sweep().map(|sweep| sweep.created);
        Reverse((sort_number, sweep_creation_time))
    });
}
