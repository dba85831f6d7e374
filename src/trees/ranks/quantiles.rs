//! Leaves' steps from residuals that stay with their ranks. As in `kernels/trees/refit.cu`, each pass sums
//! weights by the residuals' next few bits, and so settles those bits of every leaf's quantile.

use rayon::prelude::*;

use crate::error::Result;
use crate::metrics::{rank_key, ranked_value};
use crate::trees::refit::{aim, best_step, pull, pulled};
use crate::trees::spec::Spec;

const DIGIT_BITS: u32 = 4;
const DIGITS: usize = 1 << DIGIT_BITS;

#[derive(Clone, Copy, Default)]
struct Search {
    /// The bits so far.
    key: u32,
    /// The running weight to reach among the rows that match them, and the weight of all.
    wanted: u64,
    total: u64,
}

/// Each leaf's [`best_step`], over the rows of every rank.
pub fn best_steps<T: Send + Sync>(
    Spec { loss, team, .. }: &Spec,
    leaves: Vec<&mut [T]>,
    residual: impl Fn(&T) -> f32 + Sync,
    weight: impl Fn(&T) -> u64 + Sync,
) -> Result<Vec<f64>> {
    if team.is_alone() {
        return Ok(leaves.into_par_iter().map(|rows| best_step(*loss, rows, &residual, &weight)).collect());
    }
    let mut searches = vec![Search::default(); leaves.len()];
    for shift in (0..32 / DIGIT_BITS).rev().map(|digit| digit * DIGIT_BITS) {
        let count = |(rows, search): (&&mut [T], &Search)| {
            let mut sums = [0; DIGITS];
            for row in rows.iter() {
                let key = rank_key(residual(row));
                if u64::from(key ^ search.key) >> (shift + DIGIT_BITS) == 0 {
                    sums[(key >> shift) as usize % DIGITS] += weight(row);
                }
            }
            sums
        };
        let mut sums: Vec<[u64; DIGITS]> = leaves.par_iter().zip(&searches).map(count).collect();
        team.sum(bytemuck::cast_slice_mut(&mut sums))?;
        for (search, sums) in searches.iter_mut().zip(sums) {
            if shift == 32 - DIGIT_BITS {
                // The first digit holds the sign. A search that wants no weight takes 0 for every digit.
                let total = sums.iter().sum();
                let wanted = aim(*loss, total, sums[..DIGITS / 2].iter().sum());
                *search = Search { key: wanted.map_or(rank_key(0.0), |_| 0), wanted: wanted.unwrap_or(0), total };
            }
            search.choose(&sums, shift);
        }
    }
    if !loss.has_huber_leaves() {
        return Ok(searches.iter().map(|search| search.quantile().into()).collect());
    }
    let sum = |(rows, search): (&&mut [T], &Search)| {
        rows.iter().map(|row| pull(*loss, residual(row) - search.quantile(), weight(row))).sum::<i64>()
    };
    let mut pulls: Vec<_> = leaves.par_iter().zip(&searches).map(sum).collect();
    team.sum(&mut pulls)?;
    Ok(searches.iter().zip(pulls).map(|(search, pull)| pulled(*loss, search.quantile(), pull, search.total)).collect())
}

impl Search {
    fn choose(&mut self, sums: &[u64; DIGITS], shift: u32) {
        let mut digit = 0;
        while digit < DIGITS - 1 && sums[digit] < self.wanted {
            self.wanted -= sums[digit];
            digit += 1;
        }
        self.key |= (digit as u32) << shift;
    }

    fn quantile(&self) -> f32 {
        ranked_value(self.key)
    }
}
