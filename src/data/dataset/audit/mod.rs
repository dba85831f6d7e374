//! Checks for data leakage, which inflates scores: ID columns, features that leak the target, and rows that are in both
//! the training and the held-out set. [`Audit`] checks a run's own data from samples, so its cost hardly grows with the
//! table. The `overlap` module searches another file for training rows, and it reads every row.

mod duplicates;
mod empty_queries;
mod excluded_copies;
mod fingerprint;
mod overlap;
mod suspect_columns;

use std::hash::BuildHasher;

use rustc_hash::FxBuildHasher;

use duplicates::DuplicateFinder;
pub use empty_queries::QueryCounts;
pub(in crate::data) use excluded_copies::skip_copies_of_train_rows;
pub use fingerprint::Fingerprint;
pub(in crate::data) use fingerprint::feature_hashes;
pub use overlap::{KnownRows, Overlap};
use suspect_columns::LeakageSample;

use super::split::SplitSet;
use crate::cluster::Communicator;
use crate::data::{Batch, Field, Nonzeros, TargetSpec, Values};
use crate::support::error::Result;
use crate::support::random::mix;
use crate::support::warning::{Warning, WarningKind};

/// Only this many columns are checked. A wider table is not checked for duplicate rows.
const MAX_AUDITED_COLUMNS: usize = 1_000;

/// Collects samples during the first scan of the features, and then turns them into leakage warnings.
pub struct Audit {
    leakage_sample: LeakageSample,
    duplicate_finder: Option<DuplicateFinder>,
    train_row_count: usize,
}

impl Audit {
    pub fn new(features: &[Field], target: &TargetSpec, train_targets: &[f64], file_row_count: u64) -> Self {
        Self {
            leakage_sample: LeakageSample::new(
                &features[..features.len().min(MAX_AUDITED_COLUMNS)],
                target,
                train_targets,
                file_row_count,
            ),
            duplicate_finder: (features.len() <= MAX_AUDITED_COLUMNS)
                .then(|| DuplicateFinder::new(file_row_count, features.len())),
            train_row_count: train_targets.len(),
        }
    }

    /// Sets the position of this MPI rank's first training row among all the training rows.
    pub fn with_first_train_row(mut self, position: usize) -> Self {
        self.leakage_sample.train_rows_seen = position;
        self
    }

    /// Merges in the other MPI ranks' samples.
    pub fn gather_from_ranks(&mut self, communicator: &Communicator) -> Result<()> {
        self.leakage_sample.gather_from_ranks(communicator)?;
        self.duplicate_finder.iter_mut().try_for_each(|finder| finder.gather_from_ranks(communicator))
    }

    /// Samples the rows of a batch. `file_index` is 0 for the training file, and 1 for a validation file.
    pub fn add_batch(&mut self, file_index: usize, batch: &Batch, nonzeros: &Nonzeros, assignments: &[SplitSet]) {
        self.leakage_sample.add_batch(batch, nonzeros, assignments);
        self.duplicate_finder.iter_mut().for_each(|finder| finder.add_batch(file_index, batch, nonzeros, assignments));
    }

    /// Returns the warnings about ID columns, target leakage and duplicate rows.
    pub fn warnings(self) -> Vec<Warning> {
        let expected_chance_matches = || self.leakage_sample.duplicate_probability() * self.train_row_count as f64;
        let duplicate_warning = self.duplicate_finder.and_then(|finder| finder.warning(expected_chance_matches));
        let id_warnings = Warning::from_texts(WarningKind::IdColumn, self.leakage_sample.id_warnings());
        let leak_warnings = Warning::from_texts(WarningKind::TargetLeak, self.leakage_sample.leak_warnings());
        [id_warnings, leak_warnings, Vec::from_iter(duplicate_warning)].concat()
    }
}

/// Whether a column of distinct integers, whose maximum minus minimum is `value_range`, is likely to hold IDs. That is
/// so if the integers fill over half of their range, or if the column has a name like `order_no`, `UserId` or `IDpol`.
/// Prices in cents may all be distinct too, but they pass neither test.
pub fn may_be_id(name: &str, value_range: f64, row_count: u64) -> bool {
    let mut words = name.split(|character: char| !character.is_alphabetic()).map(str::to_lowercase);
    value_range < 2.0 * row_count as f64
        || words.any(|word| ["id", "key", "no", "nr", "index"].contains(&word.as_str()))
        || ["Id", "ID"].iter().any(|suffix| name.ends_with(suffix))
        || name.strip_prefix("ID").is_some_and(|rest| rest.starts_with(char::is_lowercase))
}

/// Converts a cell to a number, or NaN if it is missing. Text is hashed, which is enough to test equality.
fn number_at(values: &Values, row: usize) -> f64 {
    match values {
        Values::F32(numbers) => numbers[row].into(),
        Values::F64(numbers) => numbers[row],
        Values::I64(integers) if integers[row] == Values::MISSING_INTEGER => f64::NAN,
        Values::I64(integers) => integers[row] as f64,
        Values::Text { codes, levels } => {
            // The shift keeps 53 bits of the hash, which an f64 holds exactly.
            levels.get(codes[row] as usize).map_or(f64::NAN, |level| (mix(FxBuildHasher.hash_one(level)) >> 11) as f64)
        }
    }
}
