//! Finds held-out rows whose features duplicate a training row's. A hash of a few of a row's cells decides whether the
//! row is sampled, so equal rows are either all sampled or all left out. Only the sampled rows are hashed in full.

use rayon::prelude::*;
use rustc_hash::FxHashSet;

use super::number_at;
use crate::cluster::Communicator;
use crate::data::dataset::split::SplitSet;
use crate::data::{Batch, Nonzeros, Values};
use crate::support::error::Result;
use crate::support::random::mix;
use crate::support::warning::{Warning, WarningKind};

/// The sample has about this many cells in all.
const SAMPLED_CELLS: u64 = 1 << 20;
/// The number of columns whose hash decides whether a row is sampled.
const SAMPLING_COLUMNS: usize = 4;
/// There is a warning only if at least this fraction of the sampled held-out rows are duplicates, and there are at
/// least `MIN_DUPLICATES` of them. A few duplicates do not affect the scores.
const MIN_DUPLICATE_FRACTION: f64 = 0.01;
const MIN_DUPLICATES: usize = 3;
/// There is a warning only if duplicates are over this many times as common as they would be by chance.
const MIN_RATIO_TO_CHANCE: f64 = 10.0;

pub struct DuplicateFinder {
    /// One row in this many is sampled. It is a power of two.
    sampling_interval: u64,
    /// A cap on the sampled rows. With low-cardinality columns, many rows share a hash and are all sampled together.
    max_sampled_rows: usize,
    /// Each sampled row is `[file index, row number in that file, hash of all its features, 1 for a training row or
    /// else 0]`. It is an array so that it can be sent between MPI ranks.
    sampled_rows: Vec<[u64; 4]>,
}

impl DuplicateFinder {
    pub fn new(row_count: u64, column_count: usize) -> Self {
        // A narrow table counts as having 16 columns, which limits the number of sampled rows.
        let expected_sample_size = SAMPLED_CELLS / column_count.max(16) as u64;
        let sampling_interval = row_count.div_ceil(expected_sample_size).next_power_of_two();
        Self { sampling_interval, max_sampled_rows: 4 * expected_sample_size as usize, sampled_rows: Vec::new() }
    }

    /// Samples rows from a batch of the file at `file_index`. `nonzeros` has the batch's sparse columns, and
    /// `assignments` says whether each row is a training, validation or test row.
    pub fn add_batch(&mut self, file_index: usize, batch: &Batch, nonzeros: &Nonzeros, assignments: &[SplitSet]) {
        let sparse_row_hashes = nonzeros.has_columns().then(|| sparse_hashes(batch, nonzeros));
        let hash_row = |columns: &[&Values], row: usize| {
            sparse_row_hashes.as_ref().map_or_else(|| hash(columns, row), |hashes| hashes[row])
        };
        let all_columns = Vec::from_iter(&batch.columns);
        let sampling_columns: Vec<_> =
            batch.columns.iter().step_by(batch.columns.len().div_ceil(SAMPLING_COLUMNS).max(1)).collect();
        // The interval is a power of two, so masking a hash gives its remainder modulo the interval.
        let remainder_mask = self.sampling_interval - 1;
        let is_sampled = |&row: &usize| {
            matches!(assignments[row], SplitSet::Train | SplitSet::Valid | SplitSet::Test)
                && hash_row(&sampling_columns, row) & remainder_mask == 0
        };
        let mut rows: Vec<_> = (0..batch.rows).into_par_iter().with_min_len(1 << 14).filter(is_sampled).collect();
        rows.truncate(self.max_sampled_rows - self.sampled_rows.len());
        let to_entry = |&row: &usize| {
            [
                file_index as u64,
                batch.first_row + row as u64,
                hash_row(&all_columns, row),
                (assignments[row] == SplitSet::Train).into(),
            ]
        };
        self.sampled_rows.par_extend(rows.par_iter().with_min_len(1 << 10).map(to_entry));
    }

    /// Merges in the other MPI ranks' sampled rows.
    pub fn gather_from_ranks(&mut self, communicator: &Communicator) -> Result<()> {
        self.sampled_rows = communicator.gather(&self.sampled_rows)?.concat();
        self.sampled_rows.sort_unstable();
        self.sampled_rows.truncate(self.max_sampled_rows);
        Ok(())
    }

    /// Warns if there are many duplicates, and far more than chance explains. `expected_chance_matches` returns how
    /// many training rows a held-out row is expected to equal by chance alone.
    pub fn warning(self, expected_chance_matches: impl FnOnce() -> f64) -> Option<Warning> {
        let hashes_where = |is_train: bool| {
            let is_in_set = move |&&[_, _, _, train_flag]: &&[u64; 4]| train_flag == u64::from(is_train);
            self.sampled_rows.iter().filter(is_in_set).map(|&[_, _, hash, _]| hash)
        };
        let train_hashes = FxHashSet::from_iter(hashes_where(/* is_train */ true));
        let held_out_hashes = || hashes_where(/* is_train */ false);

        let duplicate_count = held_out_hashes().filter(|hash| train_hashes.contains(hash)).count();
        let duplicate_fraction = duplicate_count as f64 / held_out_hashes().count().max(1) as f64;
        let are_common = duplicate_count >= MIN_DUPLICATES && duplicate_fraction >= MIN_DUPLICATE_FRACTION;
        (are_common && expected_chance_matches() < duplicate_fraction / MIN_RATIO_TO_CHANCE).then(|| {
            Warning::new(WarningKind::TrainedRowsScored, format!(
                "{}{:.0} % of the held-out rows are duplicates of training rows in every feature, so the scores may be \
                 too good. Remove repeated rows, or keep them together with a split by group",
                if self.sampling_interval > 1 { "about " } else { "" },
                100.0 * duplicate_fraction,
            ))
        })
    }
}

/// Hashes every row in full, which is cheap for sparse data. Sampling by a few sparse columns would not work, since
/// most rows are zero in all of them.
fn sparse_hashes(batch: &Batch, nonzeros: &Nonzeros) -> Vec<u64> {
    let columns = || batch.columns.iter().enumerate();
    let is_dense = |index: usize| nonzeros.column(index).is_none();
    let dense_columns = Vec::from_iter(columns().filter(|(index, _)| is_dense(*index)).map(|(_, values)| values));
    let mut hashes = Vec::from_iter((0..batch.rows).map(|row| hash(&dense_columns, row)));
    let sparse_columns = columns().filter_map(|(index, _)| Some((index, nonzeros.column(index)?)));
    for (index, (rows, values)) in sparse_columns {
        let column_hash = mix(index as u64 + 1);
        for (&row, value) in rows.iter().zip(values) {
            hashes[row as usize] = mix(hashes[row as usize] ^ column_hash ^ value.to_bits());
        }
    }
    hashes
}

/// Hashes one row's cells in `columns`.
fn hash(columns: &[&Values], row: usize) -> u64 {
    let bits = |values: &Values| match values {
        // Converting to `f64` would merge distinct integers above 2^53.
        Values::I64(integers) if integers[row].unsigned_abs() > 1 << 53 && integers[row] != Values::MISSING_INTEGER => {
            integers[row] as u64
        }
        _ => Some(number_at(values, row)).filter(|number| !number.is_nan()).map_or(u64::MAX, f64::to_bits),
    };
    mix(columns
        .iter()
        .fold(1, |hash: u64, values| (hash.rotate_left(23) ^ bits(values)).wrapping_mul(0x9e37_79b9_7f4a_7c15)))
}
