//! Dense × dense products. The result is cut into tiles, and faer multiplies each tile on one thread.

use faer::linalg::matmul::matmul;
use faer::prelude::ReborrowMut;
use faer::{Accum, MatMut, MatRef, Par};
use rayon::prelude::*;

/// The result matrix is split in half repeatedly, until its sides are at most this long.
const MAX_TILE_SIDE: usize = 256;
/// A small result has too few tiles to occupy the threads, so the inner dimension, K, is also cut into slices
/// (split-K). This is the minimum length of a slice.
const MIN_K_SLICE_LEN: usize = 2048;
const MAX_K_SLICES: usize = 64;
/// The number of result values that one thread sums over the slices at a time.
const SUM_CHUNK_VALUES: usize = 1024;

/// The largest number of floats that a product can use for the partial results of its K slices.
pub fn max_workspace_len(result_len: usize, inner_dimension: usize) -> usize {
    (inner_dimension / MIN_K_SLICE_LEN).min(MAX_K_SLICES) * result_len
}

/// Sets `result` to `left` × `right`. If the result `is_symmetric`, its lower triangle is copied from the upper.
pub fn multiply(
    left: MatRef<f32>,
    right: MatRef<f32>,
    mut result: MatMut<f32>,
    is_symmetric: bool,
    workspace: &mut [f32],
) {
    let ((rows, columns), inner_dimension) = (result.shape(), left.ncols());
    let slice_count = max_workspace_len(rows * columns, inner_dimension).min(workspace.len()) / (rows * columns);
    if slice_count < 2 {
        multiply_tiled(left, right, result.rb_mut(), is_symmetric);
    } else {
        let workspace = &mut workspace[..slice_count * rows * columns];
        workspace.par_chunks_mut(rows * columns).enumerate().for_each(|(slice, partial)| {
            let (first, end) = (slice * inner_dimension / slice_count, (slice + 1) * inner_dimension / slice_count);
            let partial = MatMut::from_column_major_slice_mut(partial, rows, columns);
            multiply_tiled(left.subcols(first, end - first), right.subrows(first, end - first), partial, is_symmetric);
        });
        // The other slices' partial results are added to the first slice's, in f64.
        let (total, later_partials) = workspace.split_at_mut(rows * columns);
        total.par_chunks_mut(SUM_CHUNK_VALUES).enumerate().for_each(|(chunk, total)| {
            let mut sums = Vec::from_iter(total.iter().map(|&first| f64::from(first)));
            for later_partial in later_partials.chunks(rows * columns) {
                sums.iter_mut()
                    .zip(&later_partial[chunk * SUM_CHUNK_VALUES..])
                    .for_each(|(sum, &value)| *sum += f64::from(value));
            }
            total.iter_mut().zip(sums).for_each(|(total, sum)| *total = sum as f32);
        });
        result.copy_from(MatRef::from_column_major_slice(total, rows, columns));
    }
    if is_symmetric {
        for row in 0..rows {
            (0..row).for_each(|column| result[(row, column)] = result[(column, row)]);
        }
    }
}

/// Multiplies by recursive halving. For a symmetric result, the tiles below the diagonal are not written.
fn multiply_tiled(left: MatRef<f32>, right: MatRef<f32>, result: MatMut<f32>, is_symmetric: bool) {
    let (rows, columns) = result.shape();
    if is_symmetric && rows > MAX_TILE_SIDE / 2 {
        let (top_rows, bottom_rows) = left.split_at_row(rows / 2);
        let (first_columns, last_columns) = right.split_at_col(rows / 2);
        let (top_left, top_right, _, bottom_right) = result.split_at_mut(rows / 2, rows / 2);
        let diagonal = || {
            rayon::join(
                || multiply_tiled(top_rows, first_columns, top_left, /* is_symmetric */ true),
                || multiply_tiled(bottom_rows, last_columns, bottom_right, /* is_symmetric */ true),
            )
        };
        rayon::join(diagonal, || multiply_tiled(top_rows, last_columns, top_right, /* is_symmetric */ false));
    } else if rows > MAX_TILE_SIDE && rows >= columns {
        let (top_rows, bottom_rows) = left.split_at_row(rows / 2);
        let (result_top, result_bottom) = result.split_at_row_mut(rows / 2);
        rayon::join(
            || multiply_tiled(top_rows, right, result_top, /* is_symmetric */ false),
            || multiply_tiled(bottom_rows, right, result_bottom, /* is_symmetric */ false),
        );
    } else if columns > MAX_TILE_SIDE {
        // Transposing the product lets the branch above halve its columns.
        multiply_tiled(right.transpose(), left.transpose(), result.transpose_mut(), /* is_symmetric */ false);
    } else {
        matmul(result, Accum::Replace, left, right, 1.0, Par::Seq);
    }
}
