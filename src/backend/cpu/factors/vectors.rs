//! Arithmetic on rows of factors, written so that it vectorises wherever it is inlined.

use faer::linalg::matmul::matmul;
use faer::{Accum, MatMut, MatRef, Par};

/// Sixteen running sums, since a single one could not be vectorised without changing its rounding.
#[inline(always)]
pub fn dot(one: &[f32], other: &[f32]) -> f32 {
    let mut sums = [[0.0; 4]; 4];
    let (one_blocks, one_rest) = one.as_chunks::<16>();
    let (other_blocks, other_rest) = other.as_chunks::<16>();
    for (one, other) in one_blocks.iter().zip(other_blocks) {
        for (sum, (one, other)) in sums.as_flattened_mut().iter_mut().zip(one.iter().zip(other)) {
            *sum += one * other;
        }
    }
    let mut four: [f32; 4] = std::array::from_fn(|at| (sums[0][at] + sums[2][at]) + (sums[1][at] + sums[3][at]));
    // Widths are multiples of four.
    for (one, other) in one_rest.as_chunks::<4>().0.iter().zip(other_rest.as_chunks::<4>().0) {
        four = std::array::from_fn(|at| four[at] + one[at] * other[at]);
    }
    (four[0] + four[2]) + (four[1] + four[3])
}

#[inline(always)]
pub fn add_scaled(total: &mut [f32], scale: f32, vector: &[f32]) {
    for (total, value) in total.iter_mut().zip(vector) {
        *total += scale * value;
    }
}

#[inline(always)]
pub fn row(values: &[f32], width: usize, row: u32) -> &[f32] {
    &values[row as usize * width..][..width]
}

pub fn matrix(values: &[f32], width: usize) -> MatRef<'_, f32> {
    MatRef::from_row_major_slice(values, values.len() / width, width)
}

/// Overwrites `product`, row by row, on this thread.
pub fn multiply(product: &mut [f32], left: MatRef<f32>, right: MatRef<f32>) {
    let product = MatMut::from_row_major_slice_mut(product, left.nrows(), right.ncols());
    matmul(product, Accum::Replace, left, right, 1.0, Par::Seq);
}
