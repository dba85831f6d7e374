//! Refits leaf values across MPI ranks, for the losses whose best leaf value comes from a quantile of the leaf's
//! residuals. The residuals themselves are not exchanged. As in `kernels/trees/refit.cu`, this is a radix select: each
//! residual has an integer sort key (`f32_sort_key`), and each pass makes a weighted histogram of the keys' next digit,
//! which determines that digit of every leaf's quantile.

use rayon::prelude::*;

use crate::engine::metrics::{f32_sort_key, from_f32_sort_key};
use crate::engine::trees::refit::{best_leaf_value, clipped_deviation, huber_leaf_value, quantile_target_weight};
use crate::engine::trees::spec::BoostingSpec;
use crate::support::error::Result;

const DIGIT_BITS: u32 = 4;
const RADIX: usize = 1 << DIGIT_BITS;

/// The state of the search for one leaf's quantile.
#[derive(Clone, Copy, Default)]
struct RadixSelect {
    /// The high bits of the quantile's key that have been fixed so far.
    key_prefix: u32,
    /// Among the rows whose keys match those bits, the cumulative weight at which the quantile lies.
    target_weight: u64,
    /// The total weight of the leaf's rows.
    total_weight: u64,
}

/// Each leaf's best value before the learning rate (see [`best_leaf_value`]), over the rows of every rank. `leaves` has
/// this rank's rows in each leaf.
pub fn best_leaf_values<T: Send + Sync>(
    BoostingSpec { loss, communicator, .. }: &BoostingSpec,
    leaves: Vec<&mut [T]>,
    residual: impl Fn(&T) -> f32 + Sync,
    weight: impl Fn(&T) -> u64 + Sync,
) -> Result<Vec<f64>> {
    if communicator.is_single_rank() {
        return Ok(leaves.into_par_iter().map(|rows| best_leaf_value(*loss, rows, &residual, &weight)).collect());
    }
    let mut searches = vec![RadixSelect::default(); leaves.len()];
    for shift in (0..32 / DIGIT_BITS).rev().map(|digit| digit * DIGIT_BITS) {
        let sum_by_digit = |(rows, search): (&&mut [T], &RadixSelect)| {
            let mut digit_weights = [0; RADIX];
            for row in rows.iter() {
                let key = f32_sort_key(residual(row));
                // Only the rows whose keys match the digits fixed so far count.
                if u64::from(key ^ search.key_prefix) >> (shift + DIGIT_BITS) == 0 {
                    digit_weights[(key >> shift) as usize % RADIX] += weight(row);
                }
            }
            digit_weights
        };
        let mut digit_weights: Vec<[u64; RADIX]> = leaves.par_iter().zip(&searches).map(sum_by_digit).collect();
        communicator.sum(bytemuck::cast_slice_mut(&mut digit_weights))?;
        for (search, digit_weights) in searches.iter_mut().zip(digit_weights) {
            let is_first_digit = shift == 32 - DIGIT_BITS;
            if is_first_digit {
                let total_weight = digit_weights.iter().sum();
                // The first digit holds the sign, so the lower half of `digit_weights` is for negative residuals.
                let negative_weight = digit_weights[..RADIX / 2].iter().sum();
                *search = match quantile_target_weight(*loss, total_weight, negative_weight) {
                    Some(target_weight) => RadixSelect { key_prefix: 0, target_weight, total_weight },
                    // The best leaf value is 0. With a `target_weight` of 0, no pass changes the key.
                    None => RadixSelect { key_prefix: f32_sort_key(0.0), target_weight: 0, total_weight },
                };
            }
            search.fix_next_digit(&digit_weights, shift);
        }
    }
    if !loss.has_huber_leaves() {
        return Ok(searches.iter().map(|search| search.quantile().into()).collect());
    }
    // A Huber leaf's value is the median, plus the weighted mean of the clipped deviations from it.
    let sum_deviations = |(rows, search): (&&mut [T], &RadixSelect)| {
        rows.iter().map(|row| clipped_deviation(*loss, residual(row) - search.quantile(), weight(row))).sum::<i64>()
    };
    let mut clipped_sums: Vec<_> = leaves.par_iter().zip(&searches).map(sum_deviations).collect();
    communicator.sum(&mut clipped_sums)?;
    Ok(searches
        .iter()
        .zip(clipped_sums)
        .map(|(search, deviation_sum)| huber_leaf_value(*loss, search.quantile(), deviation_sum, search.total_weight))
        .collect())
}

impl RadixSelect {
    fn fix_next_digit(&mut self, digit_weights: &[u64; RADIX], shift: u32) {
        let mut digit = 0;
        while digit < RADIX - 1 && digit_weights[digit] < self.target_weight {
            self.target_weight -= digit_weights[digit];
            digit += 1;
        }
        self.key_prefix |= (digit as u32) << shift;
    }

    fn quantile(&self) -> f32 {
        from_f32_sort_key(self.key_prefix)
    }
}
