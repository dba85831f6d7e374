//! The Gram matrix YᵀY of a factor matrix Y.

use faer::MatMut;

use super::vectors::row_major;
use crate::engine::backend::cpu::matrix::dense;

/// The maximum number of floats in the workspace, which holds the partial sums of a split-K matrix product.
const MAX_WORKSPACE_LEN: usize = 1 << 23;

/// `factors` is row-major, with `width` values in each row. `product` receives the `width` × `width` result.
pub fn compute_gram(factors: &[f32], width: usize, product: &mut [f32]) {
    let (factors, product) = (row_major(factors, width), MatMut::from_column_major_slice_mut(product, width, width));
    let mut workspace = vec![0.0; dense::max_workspace_len(width * width, factors.nrows()).min(MAX_WORKSPACE_LEN)];
    let is_symmetric = true;
    dense::multiply(factors.transpose(), factors, product, is_symmetric, &mut workspace);
}
