//! Selects the largest values of each row of a sparse matrix, or of each column of a dense one.

use rayon::prelude::*;

use crate::engine::matrix::keys::{keep_largest_keys, top_k_key, unpack_top_k_key};
use crate::engine::matrix::rows::SparseRowsRef;

/// The number of adjacent columns that one parallel task searches. That many `f32`s fill a cache line.
const COLUMNS_PER_TASK: usize = 16;

/// Writes each row's `count` largest values to `keys`, in any order, as sort keys that pack a value with its index (see
/// `matrix::keys`). Whenever there are `2 * count` candidates the worse half is dropped, and the rest of the row must
/// then beat the worst one that was kept.
pub fn keep_largest_in_rows(matrix: &SparseRowsRef, count: usize, keys: &mut [u64]) {
    keys.par_chunks_mut(count).enumerate().for_each_init(Vec::new, |best_keys, (row, keys)| {
        let (indices, values) = matrix.row(row);
        // Every key is above 0.
        let mut threshold_key = 0;
        best_keys.clear();
        for (&index, &value) in indices.iter().zip(values) {
            let key = top_k_key((index, value));
            if key > threshold_key {
                best_keys.push(key);
            }
            if best_keys.len() == 2 * count {
                keep_largest_keys(best_keys, count);
                threshold_key = best_keys.iter().copied().min().unwrap_or(0);
            }
        }
        keep_largest_keys(best_keys, count);
        keys[..best_keys.len()].copy_from_slice(best_keys);
    });
}

/// As [`keep_largest_in_rows`], for each column of a row-major matrix, after `row_biases[row]` is added to every value
/// of each row.
pub fn keep_largest_in_columns(values: &[f32], row_biases: &[f32], count: usize, keys: &mut [u64]) {
    let column_count = values.len() / row_biases.len();
    keys.par_chunks_mut(COLUMNS_PER_TASK * count).enumerate().for_each(|(task, keys)| {
        let (first_column, task_column_count) = (task * COLUMNS_PER_TASK, keys.len() / count);
        let mut candidates = vec![Vec::new(); task_column_count];
        // A value that only equals its column's threshold is skipped, because ties go to the earlier row.
        let mut thresholds = [f32::NEG_INFINITY; COLUMNS_PER_TASK];
        for (row, (values, bias)) in (0..).zip(values.chunks(column_count).zip(row_biases)) {
            for ((value, threshold), best_keys) in
                values[first_column..].iter().zip(&mut thresholds).zip(&mut candidates)
            {
                if value + bias > *threshold {
                    best_keys.push(top_k_key((row, value + bias)));
                    if best_keys.len() == 2 * count {
                        keep_largest_keys(best_keys, count);
                        *threshold = best_keys.iter().min().map_or(*threshold, |&worst_key| {
                            let (_, worst_value) = unpack_top_k_key(worst_key);
                            worst_value
                        });
                    }
                }
            }
        }
        for (keys, mut best_keys) in keys.chunks_mut(count).zip(candidates) {
            keep_largest_keys(&mut best_keys, count);
            keys[..best_keys.len()].copy_from_slice(&best_keys);
        }
    });
}
