//! One half-step of ALS: solves for the vectors of one side (the users or the items) by conjugate gradient, with the
//! other side's vectors fixed. A row is one user or item, and its pairs are its user-item interactions.
//!
//! With `y` as the fixed vector of a pair, `G` as the Gram matrix of the fixed vectors and `λ` as the L2 penalty, a
//! row's vector `x` solves `(G + λI + Σ w·yyᵀ)x = Σ t·y`. The sums are over the row's pairs, and each pair's value
//! determines its weight `w` and its weighted target `t`.
//!
//! A block of rows takes each conjugate gradient step together, so that multiplying by the Gram matrix is one
//! matrix product for the block. A block is limited so that the fixed vectors it reads fit in the L2 cache, because
//! every step reads them again.

use pulp::{Arch, Simd, WithSimd};
use rayon::prelude::*;

use super::vectors::{VECTORS_AT_ONCE, add_scaled, add_scaled_rows, dot, dot_each, multiply, row, row_major};
use crate::engine::backend::cpu::prefetch;
use crate::engine::recommenders::als::{AlsSide, CONVERGED_SQUARED_RESIDUAL, LossCoefficients};
use crate::support::slices::split_by_lengths;

/// The limits on a block: its rows, and the bytes of the fixed vectors that they read.
const MAX_BLOCK_ROWS: usize = 64;
const MAX_BLOCK_BYTES: usize = 384 << 10;
/// How far ahead of their use fixed vectors are prefetched.
const PREFETCH_BYTES: usize = 6 << 10;

/// The inputs for solving the users or the items (one side).
pub struct HalfStep<'a> {
    /// The pairs and the L2 penalty of each row that is being solved.
    pub side_data: &'a AlsSide<'a>,
    /// Converts a pair's value to the coefficients `w`, `t` and `c` of its loss `w·s² − 2t·s + c`, where `s` is its
    /// predicted score.
    pub loss_coefficients: LossCoefficients,
    pub cg_steps: u32,
    /// The number of floats in each vector.
    pub width: usize,
    /// The column that is always 1 on the side being solved, if there is one. It multiplies the other side's bias.
    pub ones_column: Option<usize>,
    /// The other side's factors.
    pub fixed_factors: &'a [f32],
    /// The Gram matrix of `fixed_factors`. It is empty for explicit feedback.
    pub gram: &'a [f32],
}

/// The solved rows' contribution to the objective. `penalty` is the part of `total` that is regularisation.
#[derive(Debug, Clone, Copy, Default)]
pub struct Losses {
    pub total: f64,
    pub penalty: f64,
}

pub fn solve(half_step: &HalfStep, vectors_to_solve: &mut [f32]) -> Losses {
    let pair_offsets = &half_step.side_data.pairs.starts;
    let max_block_pairs = (MAX_BLOCK_BYTES / size_of::<f32>() / half_step.width) as u64;
    // Each block takes as many rows as its limits allow, and at least one.
    let mut block_starts = vec![0];
    while let Some(&first_row) = block_starts.last().filter(|&&first_row| first_row < half_step.side_data.pairs.rows())
    {
        let row_ends = &pair_offsets[first_row + 1..pair_offsets.len().min(first_row + 1 + MAX_BLOCK_ROWS)];
        let rows_that_fit = row_ends.partition_point(|end| end - pair_offsets[first_row] <= max_block_pairs);
        block_starts.push(first_row + rows_that_fit.max(1));
    }
    let blocks = split_by_lengths(
        vectors_to_solve,
        block_starts.windows(2).map(|bounds| (bounds[1] - bounds[0]) * half_step.width),
    );
    let losses: Vec<_> = blocks
        .into_par_iter()
        .zip(&block_starts)
        .with_max_len(1)
        .map(|(vectors, &first_row)| Arch::new().dispatch(RowsToSolve { half_step, first_row, vectors }))
        .collect();
    losses.iter().fold(Losses::default(), |sum, block| Losses {
        total: sum.total + block.total,
        penalty: sum.penalty + block.penalty,
    })
}

struct RowsToSolve<'a> {
    half_step: &'a HalfStep<'a>,
    first_row: usize,
    vectors: &'a mut [f32],
}

impl WithSimd for RowsToSolve<'_> {
    type Output = Losses;

    #[inline(always)]
    fn with_simd<S: Simd>(self, simd: S) -> Losses {
        solve_block(simd, self.half_step, self.first_row, self.vectors)
    }
}

#[inline(always)]
fn solve_block<S: Simd>(simd: S, half_step: &HalfStep, first_row: usize, vectors: &mut [f32]) -> Losses {
    let width = half_step.width;
    // Each pass multiplies the rows' system matrices by `directions`. In the first pass the directions are the current
    // vectors, which gives the initial residuals and loss. Later passes are conjugate gradient steps.
    let (mut directions, mut residuals, mut products) = (vectors.to_vec(), vectors.to_vec(), vectors.to_vec());
    let mut squared_residual_norms = [0.0; MAX_BLOCK_ROWS];
    let mut losses = Losses::default();
    for pass in 0..=half_step.cg_steps {
        let is_first_pass = pass == 0;
        if half_step.gram.is_empty() {
            products.fill(0.0);
        } else {
            multiply(&mut products, row_major(&directions, width), row_major(half_step.gram, width));
        }
        for (block_row, squared_residual_norm) in squared_residual_norms[..vectors.len() / width].iter_mut().enumerate()
        {
            let row_range = block_row * width..(block_row + 1) * width;
            let (direction, residual, product) = (
                &mut directions[row_range.clone()],
                &mut residuals[row_range.clone()],
                &mut products[row_range.clone()],
            );
            if !is_first_pass && *squared_residual_norm < CONVERGED_SQUARED_RESIDUAL {
                continue;
            }
            add_scaled(product, half_step.side_data.penalties[first_row + block_row], direction);
            if is_first_pass {
                // The constant column is not solved for, so its element of the product is always set to 0.
                half_step.ones_column.into_iter().for_each(|column| product[column] = 0.0);
                losses.total += f64::from(dot(simd, direction, product));
            }
            let pairs_loss = add_pairs(simd, half_step, first_row + block_row, direction, product, is_first_pass);
            half_step.ones_column.into_iter().for_each(|column| product[column] = 0.0);
            if is_first_pass {
                losses.total += f64::from(pairs_loss);
                for ((residual, direction), product) in
                    residual.iter_mut().zip(direction.iter_mut()).zip(product.iter())
                {
                    *residual = -product;
                    *direction = -product;
                }
                *squared_residual_norm = dot(simd, residual, residual);
                continue;
            }
            let curvature = dot(simd, direction, product);
            if curvature <= 0.0 {
                *squared_residual_norm = 0.0;
                continue;
            }
            let (step_length, previous_squared_norm) = (*squared_residual_norm / curvature, *squared_residual_norm);
            add_scaled(&mut vectors[row_range], step_length, direction);
            add_scaled(residual, -step_length, product);
            // This is the exact decrease in the loss from a conjugate gradient step.
            losses.total -= f64::from(step_length * previous_squared_norm);
            *squared_residual_norm = dot(simd, residual, residual);
            for (direction, residual) in direction.iter_mut().zip(residual.iter()) {
                *direction = residual + *squared_residual_norm / previous_squared_norm * *direction;
            }
        }
    }
    // The constant 1 in a vector is not penalised.
    let constant_squared = if half_step.ones_column.is_some() { 1.0 } else { 0.0 };
    for (vector, penalty) in vectors.chunks(width).zip(&half_step.side_data.penalties[first_row..]) {
        losses.penalty += f64::from(penalty * (dot(simd, vector, vector) - constant_squared));
    }
    losses
}

/// Adds Σ (w·s − t)·y over the row's pairs to `product`, where `s` is the dot product of `y` and `vector`. Only the
/// first pass subtracts `t`. That pass returns the pairs' loss at `vector`, and later passes return 0.
#[inline(always)]
fn add_pairs<S: Simd>(
    simd: S,
    half_step: &HalfStep,
    solved_row: usize,
    vector: &[f32],
    product: &mut [f32],
    is_first_pass: bool,
) -> f32 {
    let (pairs, width) = (&*half_step.side_data.pairs, half_step.width);
    let vector_bytes = size_of::<f32>() * width;
    let (indices, values) = pairs.row(solved_row);
    // Prefetch in the first pass, when the fixed vectors are not yet cached, and in every pass if they cannot all
    // fit in the cache.
    let later_indices =
        pairs.indices.get(pairs.entry_range(solved_row).start + PREFETCH_BYTES.div_ceil(vector_bytes)..);
    let mut prefetch_indices = later_indices
        .filter(|_| is_first_pass || vector_bytes * indices.len() > MAX_BLOCK_BYTES)
        .unwrap_or_default()
        .iter();
    let mut loss = 0.0;
    for (indices, values) in indices.chunks(VECTORS_AT_ONCE).zip(values.chunks(VECTORS_AT_ONCE)) {
        // If the last chunk is short, the unused entries keep a scale of 0, and `vector` is only a placeholder.
        let (mut fixed_vectors, mut scales) = ([vector; VECTORS_AT_ONCE], [0.0; VECTORS_AT_ONCE]);
        for (fixed, &index) in fixed_vectors.iter_mut().zip(indices) {
            *fixed = row(half_step.fixed_factors, width, index);
            if let Some(&later_index) = prefetch_indices.next() {
                prefetch::slice(row(half_step.fixed_factors, width, later_index));
            }
        }
        for ((scale, score), &value) in scales.iter_mut().zip(dot_each(simd, vector, fixed_vectors)).zip(values) {
            let [weight, weighted_target, constant] = half_step.loss_coefficients.for_value(value);
            *scale = weight * score;
            if is_first_pass {
                *scale -= weighted_target;
                loss += (*scale - weighted_target) * score + constant;
            }
        }
        add_scaled_rows(simd, product, scales, fixed_vectors);
    }
    loss
}
