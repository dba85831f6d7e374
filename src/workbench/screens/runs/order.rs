//! The order of the list of runs.

use std::cmp::Reverse;

use strum::{IntoStaticStr, VariantArray};

use super::state::{RunRow, Runs};
use crate::config::Metric;
use crate::runs::Record;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Default)]
pub struct Order {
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
    Time,
    Rounds,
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

impl Order {
    /// The order after the user chooses `key`. Choosing the current key again reverses the order.
    pub fn by(self, key: SortKey) -> Self {
        Self { key, is_reversed: key == self.key && !self.is_reversed }
    }

    /// Such as `newest first`.
    pub fn description(self) -> &'static str {
        let (normal, reversed) = self.key.descriptions();
        if self.is_reversed { reversed } else { normal }
    }

    /// Sorts `positions`, which index `runs.rows`. Rows with no value come last in either direction. Scores are ranked
    /// only within a group of comparable ones.
    pub(super) fn sort(self, positions: Vec<usize>, runs: &Runs) -> Vec<usize> {
        // A row sorts first by a text (its name, or its group of comparable scores) and then by a number.
        let sort_value = |position: usize| {
            let row = &runs.rows[position];
            let trained_run = || runs.representative_run(row).filter(|run| run.rounds > 0);
            let number = match self.key {
                SortKey::Name => return Some((row.name().to_lowercase(), 0.0)),
                SortKey::Score => {
                    let (metric, score) = trained_run()?.primary_score()?;
                    return Some((
                        score_group(trained_run()?, metric),
                        if metric.higher_is_better() { -score? } else { score? },
                    ));
                }
                SortKey::Started => position as f64,
                SortKey::Status => f64::from(row.status()? as u8),
                SortKey::Time => trained_run()?.seconds.train,
                SortKey::Rounds => -f64::from(trained_run()?.model_rounds()),
                SortKey::Memory => trained_run()?.memory.peak_bytes as f64,
            };
            Some((String::new(), number))
        };
        let mut keyed_rows: Vec<_> = positions.into_iter().map(|position| (sort_value(position), position)).collect();
        keyed_rows.sort_by(|(one, _), (other, _)| match one.as_ref().zip(other.as_ref()) {
            Some((one, other)) => {
                let order = one.0.cmp(&other.0).then(one.1.total_cmp(&other.1));
                if self.is_reversed { order.reverse() } else { order }
            }
            None => one.is_none().cmp(&other.is_none()),
        });
        keyed_rows.into_iter().map(|(_, position)| position).collect()
    }
}

/// A key that is equal for runs whose primary scores are comparable. Held-out scores sort before training scores.
fn score_group(run: &Record, metric: Metric) -> String {
    // Hothouse 0.1.0 did not record `score_basis`. For its runs, a different baseline score indicates different rows,
    // weights or quantiles.
    let conditions =
        run.score_basis.clone().unwrap_or_else(|| format!("{:?}", (&run.data_hash, run.baseline.0.first())));
    let threshold = run.accuracy_threshold().filter(|_| metric == Metric::Accuracy);
    format!("{:?}", (run.metrics.valid.is_empty(), metric.name(), conditions, run.primary_score_label(), threshold))
}

/// Sorts runs by number rather than by timestamp, and puts a sweep just above its first trial.
pub(super) fn newest_first(rows: &mut [RunRow]) {
    let number = |row: &RunRow| row.id().parse::<u64>().ok();
    let run_starts: Vec<_> = rows.iter().filter_map(|row| Some((row.record()?.created, number(row)?))).collect();
    rows.sort_by_cached_key(|row| {
        let previous_run_number = |sweep: &crate::runs::Sweep| {
            run_starts
                .iter()
                .filter(|(created, _)| *created <= sweep.created)
                .map(|&(_, number)| number)
                .max()
                .unwrap_or(0)
        };
        Reverse((number(row).or(row.sweep().map(previous_run_number)), row.sweep().map(|sweep| sweep.created)))
    });
}
