//! Arithmetic on rows of factors, with the widest SIMD instructions that the `pulp` crate finds at run time.
//! The compiler will not vectorise a sum of floats by itself, since that changes its rounding.

use faer::linalg::matmul::matmul;
use faer::{Accum, MatMut, MatRef, Par};
use pulp::Simd;

/// The number of rows that callers pass at once to [`dot_each`] and [`add_scaled_rows`]. The other operand is then
/// loaded only once for all of them.
pub const VECTORS_AT_ONCE: usize = 4;

/// A dot product with four independent accumulators, so that no addition waits for the previous one.
#[inline(always)]
pub fn dot<S: Simd>(simd: S, left: &[f32], right: &[f32]) -> f32 {
    let ((left, left_tail), (right, right_tail)) = (S::as_simd_f32s(left), S::as_simd_f32s(right));
    let ((left_fours, left_remainder), (right_fours, right_remainder)) =
        (left.as_chunks::<4>(), right.as_chunks::<4>());
    let mut sums = [simd.splat_f32s(0.0); 4];
    for (left, right) in left_fours.iter().zip(right_fours) {
        for index in 0..4 {
            sums[index] = simd.mul_add_e_f32s(left[index], right[index], sums[index]);
        }
    }
    let mut sum = simd.add_f32s(simd.add_f32s(sums[0], sums[1]), simd.add_f32s(sums[2], sums[3]));
    for (&left, &right) in left_remainder.iter().zip(right_remainder) {
        sum = simd.mul_add_e_f32s(left, right, sum);
    }
    add_scalar_dot(simd.reduce_sum_f32s(sum), left_tail, right_tail)
}

/// `sum` plus the dot product of `left` and `right`, without SIMD.
#[inline(always)]
fn add_scalar_dot(sum: f32, left: &[f32], right: &[f32]) -> f32 {
    left.iter().zip(right).fold(sum, |sum, (left, right)| sum + left * right)
}

/// Each of `N` rows, split into its whole SIMD registers (the head) and its leftover values (the tail).
type HeadsAndTails<'a, S, const N: usize> = ([&'a [<S as Simd>::f32s]; N], [&'a [f32]; N]);

/// Slicing every row to `row_len` first lets the compiler remove the callers' bounds checks.
#[inline(always)]
fn heads_and_tails<S: Simd, const N: usize>(rows: [&[f32]; N], row_len: usize) -> HeadsAndTails<'_, S, N> {
    let (mut heads, mut tails): HeadsAndTails<S, N> = ([&[]; N], [&[]; N]);
    for index in 0..N {
        (heads[index], tails[index]) = S::as_simd_f32s(&rows[index][..row_len]);
    }
    (heads, tails)
}

/// The dot product of `vector` with each of `rows`.
#[inline(always)]
pub fn dot_each<S: Simd, const N: usize>(simd: S, vector: &[f32], rows: [&[f32]; N]) -> [f32; N] {
    let ((head, tail), (heads, tails)) = (S::as_simd_f32s(vector), heads_and_tails::<S, N>(rows, vector.len()));
    let mut sums = [simd.splat_f32s(0.0); N];
    for (register, &values) in head.iter().enumerate() {
        for index in 0..N {
            sums[index] = simd.mul_add_e_f32s(heads[index][register], values, sums[index]);
        }
    }
    let mut products = [0.0; N];
    for index in 0..N {
        products[index] = add_scalar_dot(simd.reduce_sum_f32s(sums[index]), tail, tails[index]);
    }
    products
}

/// Adds each row, multiplied by its scale, to `total`.
#[inline(always)]
pub fn add_scaled_rows<S: Simd>(
    simd: S,
    total: &mut [f32],
    scales: [f32; VECTORS_AT_ONCE],
    rows: [&[f32]; VECTORS_AT_ONCE],
) {
    let (heads, tails) = heads_and_tails::<S, VECTORS_AT_ONCE>(rows, total.len());
    let (head, tail) = S::as_mut_simd_f32s(total);
    for (register, total) in head.iter_mut().enumerate() {
        let mut sum = *total;
        for index in 0..VECTORS_AT_ONCE {
            sum = simd.mul_add_e_f32s(heads[index][register], simd.splat_f32s(scales[index]), sum);
        }
        *total = sum;
    }
    if !tail.is_empty() {
        scales.into_iter().zip(tails).for_each(|(scale, row)| add_scaled(tail, scale, row));
    }
}

#[inline(always)]
pub fn add_scaled(total: &mut [f32], scale: f32, vector: &[f32]) {
    for (total, value) in total.iter_mut().zip(vector) {
        *total += scale * value;
    }
}

/// One row of the row-major matrix `values`.
#[inline(always)]
pub fn row(values: &[f32], row_len: usize, row: u32) -> &[f32] {
    &values[row as usize * row_len..][..row_len]
}

pub fn row_major(values: &[f32], row_len: usize) -> MatRef<'_, f32> {
    MatRef::from_row_major_slice(values, values.len() / row_len, row_len)
}

/// Overwrites the row-major `product` with `left * right`, on the calling thread.
pub fn multiply(product: &mut [f32], left: MatRef<f32>, right: MatRef<f32>) {
    let product = MatMut::from_row_major_slice_mut(product, left.nrows(), right.ncols());
    matmul(product, Accum::Replace, left, right, 1.0, Par::Seq);
}
