//! The largest values of each row of a sparse matrix.

use rayon::prelude::*;

use crate::engine::matrix::keys::{keep_best, ranking_key};
use crate::engine::matrix::rows::SparseRowsRef;

/// Writes the keys of each row's `count` largest values. Whenever there are `2 * count` candidates the worse half
/// is dropped, which raises the threshold for the rest of the row.
pub fn keep_largest(matrix: &SparseRowsRef, count: usize, keys: &mut [u64]) {
    keys.par_chunks_mut(count).enumerate().for_each_init(Vec::new, |found, (row, keys)| {
        let ((indices, values), mut threshold) = (matrix.row(row), 0);
        found.clear();
        for (&index, &value) in indices.iter().zip(values) {
            found.extend(Some(ranking_key((index, value))).filter(|key| *key > threshold));
            if found.len() == 2 * count {
                keep_best(found, count);
                threshold = found.iter().copied().min().unwrap_or(0);
            }
        }
        keep_best(found, count);
        keys[..found.len()].copy_from_slice(found);
    });
}
