//! Arithmetic on rows of factors, with the widest vector instructions that pulp finds at run time.
//! The compiler will not vectorise a sum of floats by itself, since that changes its rounding.

use faer::linalg::matmul::matmul;
use faer::{Accum, MatMut, MatRef, Par};
use pulp::Simd;

/// Rows that are processed together, so that the vector they share is loaded a quarter as often.
pub const ROW_BATCH: usize = 4;

/// A dot product with four independent accumulators, so that no addition waits for the previous one.
#[inline(always)]
pub fn dot<S: Simd>(simd: S, one: &[f32], other: &[f32]) -> f32 {
    let ((one, one_tail), (other, other_tail)) = (S::as_simd_f32s(one), S::as_simd_f32s(other));
    let ((one_fours, one_rest), (other_fours, other_rest)) = (one.as_chunks::<4>(), other.as_chunks::<4>());
    let mut sums = [simd.splat_f32s(0.0); 4];
    for (one, other) in one_fours.iter().zip(other_fours) {
        for at in 0..4 {
            sums[at] = simd.mul_add_e_f32s(one[at], other[at], sums[at]);
        }
    }
    let mut sum = simd.add_f32s(simd.add_f32s(sums[0], sums[1]), simd.add_f32s(sums[2], sums[3]));
    for (&one, &other) in one_rest.iter().zip(other_rest) {
        sum = simd.mul_add_e_f32s(one, other, sum);
    }
    add_products(simd.reduce_sum_f32s(sum), one_tail, other_tail)
}

#[inline(always)]
fn add_products(sum: f32, one: &[f32], other: &[f32]) -> f32 {
    one.iter().zip(other).fold(sum, |sum, (one, other)| sum + one * other)
}

/// Rows split into whole SIMD vectors and scalar tails, and cut to one length that the compiler knows they share.
type Parts<'a, S, const N: usize> = ([&'a [<S as Simd>::f32s]; N], [&'a [f32]; N]);

#[inline(always)]
fn parts<S: Simd, const N: usize>(rows: [&[f32]; N], width: usize) -> Parts<'_, S, N> {
    let (mut heads, mut tails): Parts<S, N> = ([&[]; N], [&[]; N]);
    for at in 0..N {
        (heads[at], tails[at]) = S::as_simd_f32s(&rows[at][..width]);
    }
    (heads, tails)
}

/// The dot product of `vector` with each of `rows`.
#[inline(always)]
pub fn dots<S: Simd, const N: usize>(simd: S, vector: &[f32], rows: [&[f32]; N]) -> [f32; N] {
    let ((head, tail), (heads, tails)) = (S::as_simd_f32s(vector), parts::<S, N>(rows, vector.len()));
    let mut sums = [simd.splat_f32s(0.0); N];
    for (column, &values) in head.iter().enumerate() {
        for at in 0..N {
            sums[at] = simd.mul_add_e_f32s(heads[at][column], values, sums[at]);
        }
    }
    let mut dots = [0.0; N];
    for at in 0..N {
        dots[at] = add_products(simd.reduce_sum_f32s(sums[at]), tail, tails[at]);
    }
    dots
}

/// Adds each row, multiplied by its scale, to `total`.
#[inline(always)]
pub fn add_rows<S: Simd>(simd: S, total: &mut [f32], scales: [f32; ROW_BATCH], rows: [&[f32]; ROW_BATCH]) {
    let (heads, tails) = parts::<S, ROW_BATCH>(rows, total.len());
    let (head, tail) = S::as_mut_simd_f32s(total);
    for (column, total) in head.iter_mut().enumerate() {
        let mut sum = *total;
        for at in 0..ROW_BATCH {
            sum = simd.mul_add_e_f32s(heads[at][column], simd.splat_f32s(scales[at]), sum);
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

#[inline(always)]
pub fn row(values: &[f32], width: usize, row: u32) -> &[f32] {
    &values[row as usize * width..][..width]
}

pub fn matrix(values: &[f32], width: usize) -> MatRef<'_, f32> {
    MatRef::from_row_major_slice(values, values.len() / width, width)
}

/// Overwrites the row-major `product` with `left * right`, on the calling thread.
pub fn multiply(product: &mut [f32], left: MatRef<f32>, right: MatRef<f32>) {
    let product = MatMut::from_row_major_slice_mut(product, left.nrows(), right.ncols());
    matmul(product, Accum::Replace, left, right, 1.0, Par::Seq);
}
