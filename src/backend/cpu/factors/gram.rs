//! A matrix of factors times itself.

use rayon::prelude::*;

use super::vectors::{matrix, multiply};

/// Rows summed in f32 before their total moves to f64.
const BLOCK_ROWS: usize = 2048;

pub fn gram(factors: &[f32], width: usize, product: &mut [f32]) {
    let shares = ((1 << 24) / product.len()).clamp(1, 64);
    let share_rows = (factors.len() / width).div_ceil(shares).next_multiple_of(BLOCK_ROWS);
    let sum_share = |rows: &[f32]| {
        let (mut total, mut part) = (vec![0.0; width * width], vec![0.0; width * width]);
        for block in rows.chunks(BLOCK_ROWS * width) {
            multiply(&mut part, matrix(block, width).transpose(), matrix(block, width));
            total.iter_mut().zip(&part).for_each(|(total, &part)| *total += f64::from(part));
        }
        total
    };
    let totals: Vec<Vec<f64>> = factors.par_chunks(share_rows * width).map(sum_share).collect();
    for (at, value) in product.iter_mut().enumerate() {
        *value = totals.iter().map(|total| total[at]).sum::<f64>() as f32;
    }
}
