//! Computes hashes of whole rows that do not depend on a file's format or on the order of its columns.

use std::hash::BuildHasher;

use rayon::prelude::*;
use rustc_hash::FxBuildHasher;

use crate::data::io::source::ColumnReadSpec;
use crate::data::{DataStep, ProgressFn, RowLabels, Table, Values};
use crate::support::error::Result;
use crate::support::random::mix;

const ROWS_PER_TASK: usize = 1 << 14;
const MISSING_BITS: u64 = u64::MAX;
/// An `f32` represents every integer up to this value exactly.
const LARGEST_EXACT_F32: u64 = 1 << 24;

/// The hashes that identify one row.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Fingerprint {
    /// A hash of the features alone.
    pub features_hash: u64,
    /// A hash of the features together with the target and any exposure and weight.
    pub row_hash: u64,
}

impl Fingerprint {
    /// `raw_features_hash` is any hash of the row's features. Its bits are mixed here, so it may be a weak hash.
    /// `labels` has the row's target, followed by any exposure and weight.
    pub fn new(raw_features_hash: u64, labels: impl IntoIterator<Item = f64>) -> Self {
        let features_hash = mix(raw_features_hash);
        Self {
            features_hash,
            row_hash: labels.into_iter().fold(features_hash, |hash, value| mix(hash ^ mix(float_bits(value)))),
        }
    }
}

/// Returns a hash of each row's features, including the rows that training skips. `read_specs` lists the feature
/// columns.
pub(in crate::data) fn feature_hashes(
    table: &Table,
    read_specs: &[ColumnReadSpec],
    on_progress: ProgressFn,
) -> Result<Vec<u64>> {
    let mut row_hashes = vec![0_u64; table.rows() as usize];
    table.scan_nonzeros(/* row_ranges */ None, read_specs, &mut |batch, nonzeros| {
        let hashes = &mut row_hashes[batch.first_row as usize..][..batch.rows];
        for (column, values) in batch.columns.iter().enumerate() {
            // `nonzeros` holds the sparse columns, and returns `None` for a dense one.
            match nonzeros.column(column) {
                Some((rows, values)) => {
                    for (&row, &value) in rows.iter().zip(values) {
                        hashes[row as usize] ^= cell_hash(column, float_bits(value));
                    }
                }
                None => hash_column_into(hashes, column, values),
            }
        }
        on_progress(DataStep::CheckingRows.progress(batch.first_row, table.rows()))
    })?;
    Ok(row_hashes)
}

impl RowLabels {
    /// Returns the fingerprint of each row that has a target. `feature_hashes` has the hash of every row's features.
    pub(in crate::data) fn fingerprints(&self, feature_hashes: &[u64], uses_weights: bool) -> Vec<Fingerprint> {
        let weights = self.weights.as_ref().filter(|_| uses_weights);
        let label_columns =
            Vec::from_iter([Some(&self.targets), self.exposures.as_ref(), weights].into_iter().flatten());
        let rows = (0..feature_hashes.len()).into_par_iter().with_min_len(ROWS_PER_TASK);
        let labelled_rows = rows.filter(|&row| !self.targets[row].is_nan());
        labelled_rows
            .map(|row| Fingerprint::new(feature_hashes[row], label_columns.iter().map(|column| column[row])))
            .collect()
    }
}

/// XORs the hash of each of a column's cells into the hash of its row.
fn hash_column_into(hashes: &mut [u64], column: usize, values: &Values) {
    // A text cell stands for a hash of its text. `| 1` keeps that hash from being 0, the bits of the number zero.
    let bits_by_code = match values {
        Values::Text { levels, .. } => levels.iter().map(|level| mix(FxBuildHasher.hash_one(level)) | 1).collect(),
        _ => Vec::new(),
    };
    let bits = |row: usize| match values {
        Values::F32(numbers) => float_bits(numbers[row].into()),
        Values::F64(numbers) => float_bits(numbers[row]),
        Values::I64(integers) => integer_bits(integers[row]),
        Values::Text { codes, .. } => bits_by_code.get(codes[row] as usize).copied().unwrap_or(MISSING_BITS),
    };
    let rows = hashes.par_iter_mut().enumerate().with_min_len(ROWS_PER_TASK);
    rows.for_each(|(row, hash)| *hash ^= cell_hash(column, bits(row)));
}

/// A zero hashes to 0, so a sparse file has the same row hashes as its dense copy.
fn cell_hash(column: usize, bits: u64) -> u64 {
    if bits == 0 { 0 } else { mix(mix(column as u64 + 1) ^ bits) }
}

/// Returns the bits to hash for a float. Values are rounded to `f32`, since a copy of the data in another format may be
/// stored as `f32`. Large integers such as timestamps are not rounded.
fn float_bits(value: f64) -> u64 {
    if value.is_nan() {
        MISSING_BITS
    } else if value.abs() > LARGEST_EXACT_F32 as f64 && value.fract() == 0.0 {
        mix(value as i64 as u64)
    } else {
        // Adding zero turns −0 into 0.
        (value as f32 + 0.0).to_bits().into()
    }
}

fn integer_bits(value: i64) -> u64 {
    if value == Values::MISSING_INTEGER {
        MISSING_BITS
    } else if value.unsigned_abs() > LARGEST_EXACT_F32 {
        mix(value as u64)
    } else {
        float_bits(value as f64)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_number_has_the_same_bits_in_every_type() {
        assert_eq!(float_bits(0.1), float_bits(0.1_f32.into()));
        assert_eq!(float_bits(-0.0), integer_bits(0));
        assert_eq!(float_bits(1e12), integer_bits(1_000_000_000_000));
        assert_ne!(integer_bits(1_000_000_000_001), integer_bits(1_000_000_000_000));
    }
}
