//! Finds held-out rows whose features duplicate a training row's. Rows are sampled by a hash of a few of their cells,
//! so duplicates are sampled together, and only the sampled rows are hashed in full.

use rayon::prelude::*;
use rustc_hash::FxHashSet;

use super::number_at;
use crate::cluster::Communicator;
use crate::data::dataset::split::SplitSet;
use crate::data::{Batch, Nonzeros, Values};
use crate::support::error::Result;
use crate::support::random::mix;
use crate::support::warning::{Warning, WarningKind};

const SAMPLED_CELLS: u64 = 1 << 20;
const SAMPLING_COLUMNS: usize = 4;
/// The fraction of held-out rows that must be duplicates for a warning. A few duplicates do not affect the scores.
const MIN_DUPLICATE_SHARE: f64 = 0.01;
const MIN_DUPLICATES: usize = 3;

pub struct Duplicates {
    /// One row in this many is sampled. A power of two.
    one_in: u64,
    /// A cap on the sampled rows. With low-cardinality columns, many rows share a hash and are all sampled together.
    max_sampled: usize,
    /// For each sampled row: `[file, row number, hash, 1 for a training row or else 0]`.
    sampled: Vec<[u64; 4]>,
}

impl Duplicates {
    pub fn new(rows: u64, columns: usize) -> Self {
        let sample_rows = SAMPLED_CELLS / columns.max(16) as u64;
        let one_in = rows.div_ceil(sample_rows).next_power_of_two();
        Self { one_in, max_sampled: 4 * sample_rows as usize, sampled: Vec::new() }
    }

    pub fn add(&mut self, file: usize, batch: &Batch, nonzeros: &Nonzeros, sides: &[SplitSet]) {
        let sparse = nonzeros.has_columns().then(|| sparse_hashes(batch, nonzeros));
        let hash_of = |columns: &[&Values], row: usize| {
            sparse.as_ref().map_or_else(|| hash(columns, row), |all_columns| all_columns[row])
        };
        let all_columns = Vec::from_iter(&batch.columns);
        let sampling_columns: Vec<_> =
            batch.columns.iter().step_by(batch.columns.len().div_ceil(SAMPLING_COLUMNS).max(1)).collect();
        let is_sampled = |&row: &usize| {
            matches!(sides[row], SplitSet::Train | SplitSet::Valid | SplitSet::Test)
                && hash_of(&sampling_columns, row) & (self.one_in - 1) == 0
        };
        let mut rows: Vec<_> = (0..batch.rows).into_par_iter().with_min_len(1 << 14).filter(is_sampled).collect();
        rows.truncate(self.max_sampled - self.sampled.len());
        let to_entry = |&row: &usize| {
            [
                file as u64,
                batch.first_row + row as u64,
                hash_of(&all_columns, row),
                (sides[row] == SplitSet::Train).into(),
            ]
        };
        self.sampled.par_extend(rows.par_iter().with_min_len(1 << 10).map(to_entry));
    }

    pub fn gather(&mut self, communicator: &Communicator) -> Result<()> {
        self.sampled = communicator.gather(&self.sampled)?.concat();
        self.sampled.sort_unstable();
        self.sampled.truncate(self.max_sampled);
        Ok(())
    }

    /// `expected_chance_matches` returns the expected number of training rows that a row equals if no row is a copy.
    pub fn warning(self, expected_chance_matches: impl FnOnce() -> f64) -> Option<Warning> {
        let hashes = |is_trained: u64| self.sampled.iter().filter(move |row| row[3] == is_trained).map(|row| row[2]);
        let trained = FxHashSet::from_iter(hashes(1));
        let duplicates = hashes(0).filter(|hash| trained.contains(hash)).count();
        let share = duplicates as f64 / hashes(0).count().max(1) as f64;
        (duplicates >= MIN_DUPLICATES && share >= MIN_DUPLICATE_SHARE && expected_chance_matches() < share / 10.0).then(|| {
            Warning::new(WarningKind::TrainedRowsScored, format!(
                "{}{:.0} % of the held-out rows are duplicates of training rows in every feature, so the scores may be \
                 too good. Remove repeated rows, or keep them together with a split by group",
                if self.one_in > 1 { "about " } else { "" },
                100.0 * share,
            ))
        })
    }
}

/// Hashes every row in full, which is cheap for sparse data. A few sparse columns would give most rows the same hash.
fn sparse_hashes(batch: &Batch, nonzeros: &Nonzeros) -> Vec<u64> {
    let columns = || batch.columns.iter().enumerate();
    let dense = Vec::from_iter(columns().filter(|(at, _)| nonzeros.column(*at).is_none()).map(|(_, values)| values));
    let mut hashes = Vec::from_iter((0..batch.rows).map(|row| hash(&dense, row)));
    for (at, (rows, values)) in columns().filter_map(|(at, _)| Some((at, nonzeros.column(at)?))) {
        let column = mix(at as u64 + 1);
        for (&row, value) in rows.iter().zip(values) {
            hashes[row as usize] = mix(hashes[row as usize] ^ column ^ value.to_bits());
        }
    }
    hashes
}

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
