//! The order of the list of runs.

use std::cmp::Reverse;

use strum::VariantArray;

use super::state::{RunRow, Runs};
use crate::config::Metric;
use crate::runs::Record;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Default)]
pub struct Order {
    pub key: SortKey,
    pub is_reversed: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Default, VariantArray)]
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
    /// The column's heading, and descriptions of the normal and reversed orders.
    pub fn labels(self) -> (&'static str, [&'static str; 2]) {
        match self {
            Self::Started => ("started", ["newest first", "oldest first"]),
            Self::Score => ("score", ["best first", "worst first"]),
            Self::Name => ("name", ["A to Z", "Z to A"]),
            Self::Status => ("status", ["going first", "failed first"]),
            Self::Time => ("time", ["quickest first", "slowest first"]),
            Self::Rounds => ("rounds", ["most rounds first", "fewest rounds first"]),
            Self::Memory => ("memory", ["least memory first", "most memory first"]),
        }
    }
}

impl Order {
    /// Choosing the same key again reverses the order.
    pub fn by(self, key: SortKey) -> Self {
        Self { key, is_reversed: key == self.key && !self.is_reversed }
    }

    pub fn labels(self) -> &'static str {
        self.key.labels().1[usize::from(self.is_reversed)]
    }

    /// Rows with no value come last either way. Scores are ranked only among those that can be compared.
    pub(super) fn sort(self, positions: Vec<usize>, runs: &Runs) -> Vec<usize> {
        let value = |position: usize| {
            let row = &runs.rows[position];
            let trained = || runs.representative_run(row).filter(|run| run.rounds > 0);
            let number = match self.key {
                SortKey::Name => return Some((row.name().to_lowercase(), 0.0)),
                SortKey::Score => {
                    let (metric, score) = trained()?.primary_score()?;
                    return Some((
                        score_group(trained()?, metric),
                        if metric.higher_is_better() { -score? } else { score? },
                    ));
                }
                SortKey::Started => position as f64,
                SortKey::Status => f64::from(row.status()? as u8),
                SortKey::Time => trained()?.seconds.train,
                SortKey::Rounds => -f64::from(trained()?.model_rounds()),
                SortKey::Memory => trained()?.memory.peak_bytes as f64,
            };
            Some((String::new(), number))
        };
        let mut valued: Vec<_> = positions.into_iter().map(|position| (value(position), position)).collect();
        valued.sort_by(|(a, _), (b, _)| match a.as_ref().zip(b.as_ref()) {
            Some((a, b)) => {
                let order = a.0.cmp(&b.0).then(a.1.total_cmp(&b.1));
                if self.is_reversed { order.reverse() } else { order }
            }
            None => a.is_none().cmp(&b.is_none()),
        });
        valued.into_iter().map(|valued| valued.1).collect()
    }
}

/// A key that is equal for runs whose first scores are comparable. Held-out scores sort before training scores.
fn score_group(run: &Record, metric: Metric) -> String {
    // Hothouse 0.1.0 did not record `score_basis`. For its runs, a different baseline score indicates different rows,
    // weights or quantiles.
    let basis = run.score_basis.clone().unwrap_or_else(|| format!("{:?}", (&run.data_hash, run.baseline.0.first())));
    let threshold = run.accuracy_threshold().filter(|_| metric == Metric::Accuracy);
    format!("{:?}", (run.metrics.valid.is_empty(), metric.name(), basis, run.primary_score_label(), threshold))
}

/// Sorts runs by number rather than by timestamp, and puts a sweep just above its first trial.
pub(super) fn newest_first(rows: &mut [RunRow]) {
    let number = |row: &RunRow| row.id().parse::<u64>().ok();
    let starts: Vec<_> = rows.iter().filter_map(|row| Some((row.record()?.created, number(row)?))).collect();
    rows.sort_by_cached_key(|row| {
        let after = |sweep: &crate::runs::Sweep| {
            starts.iter().filter(|start| start.0 <= sweep.created).map(|start| start.1).max().unwrap_or(0)
        };
        Reverse((number(row).or(row.sweep().map(after)), row.sweep().map(|sweep| sweep.created)))
    });
}
