//! Computes summary statistics of each set of a split, such as the training or validation set. They are serialised in a
//! run's record, so the format must stay compatible.

use rayon::prelude::*;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::SplitSet;
use crate::data::QueryCounts;
use crate::data::dataset::time_keys;
use crate::data::io::source::Column;
use crate::support::units;

const ROWS_PER_TASK: usize = 1 << 18;

/// A summary of each set of a split. A set with no rows is `None`.
#[derive(Debug, Clone, PartialEq, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct SplitSummary {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub train: Option<SetSummary>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub valid: Option<SetSummary>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub test: Option<SetSummary>,
    /// The rows that `split.gap` excluded because their times are just before a held-out period.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub gap: Option<SetSummary>,
}

#[derive(Debug, Clone, PartialEq, Default, Serialize, Deserialize)]
pub struct SetSummary {
    pub rows: u64,
    /// In a split by time, `from` and `to` are the earliest and latest times: strings for dates, and otherwise numbers.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub from: Option<Value>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub to: Option<Value>,
    /// The number of positive rows, if there are two classes.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub positives: Option<u64>,
    /// How many queries can and cannot be scored. Only ranking objectives have these counts.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub queries: Option<QueryCounts>,
}

impl SplitSummary {
    pub fn is_empty(&self) -> bool {
        *self == Self::default()
    }

    /// The name and summary of each set that has rows.
    pub fn named_sets(&self) -> impl Iterator<Item = (&'static str, &SetSummary)> {
        let sets = [("train", &self.train), ("gap", &self.gap), ("valid", &self.valid), ("test", &self.test)];
        sets.into_iter().filter_map(|(name, summary)| Some((name, summary.as_ref()?)))
    }
}

impl SetSummary {
    /// Returns `None` if there are no rows. `time_range` has the set's earliest and latest times, encoded as sortable
    /// integer keys (see `time_keys`). It also has the time column, which is needed to decode them.
    pub(in crate::data) fn new(rows: u64, time_range: Option<([i64; 2], &Column)>) -> Option<Self> {
        let to_json = |key: i64, column: &Column| json!(time_keys::to_cell(key, column));
        let from = time_range.map(|([earliest, _], column)| to_json(earliest, column));
        let to = time_range.map(|([_, latest], column)| to_json(latest, column));
        (rows > 0).then(|| Self { rows, from, to, ..Self::default() })
    }

    /// Summarises the rows assigned to `split_set`. In a split by time, `times` has every row's time key, and the
    /// time column.
    pub(in crate::data) fn of(
        assignments: &[SplitSet],
        split_set: SplitSet,
        times: Option<(&[i64], &Column)>,
    ) -> Option<Self> {
        let rows = || {
            (0..assignments.len())
                .into_par_iter()
                .with_min_len(ROWS_PER_TASK)
                .filter(|&row| assignments[row] == split_set)
        };
        let time_range = times.and_then(|(keys, column)| {
            let keys_in_set = || rows().map(|row| keys[row]);
            Some(([keys_in_set().min()?, keys_in_set().max()?], column))
        });
        Self::new(rows().count() as u64, time_range)
    }

    /// Formats the time range, such as `2024-01-01 to 2024-06-30`.
    pub fn time_range_text(&self) -> Option<String> {
        let format_time = |time: &Value| time.as_str().map_or_else(|| time.to_string(), str::to_owned);
        Some(format!("{} to {}", format_time(self.from.as_ref()?), format_time(self.to.as_ref()?)))
    }

    /// Formats the summary, such as `1,200 rows, 2024-01-01 to 2024-06-30, 31 positives (2.58 %)`.
    pub fn to_text(&self) -> String {
        let positives = self.positives.map(|positives| {
            format!("{} ({:.2} %)", units::counted(positives, "positive"), 100.0 * positives as f64 / self.rows as f64)
        });
        [
            Some(units::counted(self.rows, "row")),
            self.time_range_text(),
            positives,
            self.queries.map(QueryCounts::to_text),
        ]
        .into_iter()
        .flatten()
        .collect::<Vec<_>>()
        .join(", ")
    }
}
