//! From rows to one value for each pair of a user and an item.

use rayon::prelude::*;

use super::SparseRows;
use super::events::Events;
use super::grouping::Grouped;
use crate::config::ValueTransform;
use crate::data::{Step, Watch};
use crate::error::Result;

/// How rows became pairs.
pub struct Tally {
    /// Pairs that summed to 0, and were left out.
    pub cancelled: u64,
    /// The user, the item and the further rows of each pair that has several, block by block.
    repeated: Vec<Vec<[u32; 3]>>,
}

impl Tally {
    /// The rows that went into these pairs.
    pub fn rows_of(&self, pairs: &SparseRows) -> u64 {
        let repeated =
            self.repeated.par_iter().flatten_iter().filter(|&&[user, item, _]| pairs.has(user as usize, item));
        pairs.nonzeros() as u64 + repeated.map(|&[.., further]| u64::from(further)).sum::<u64>()
    }

    /// The rows that went into each of these pairs, in the order of their values.
    pub fn rows_of_each(&self, pairs: &SparseRows) -> Vec<u32> {
        let mut rows = vec![1_u32; pairs.nonzeros()];
        for &[user, item, further] in self.repeated.iter().flatten() {
            if let Ok(place) = pairs.row(user as usize).0.binary_search(&item) {
                rows[pairs.range(user as usize).start + place] = further.saturating_add(1);
            }
        }
        rows
    }
}

/// Averages ratings, and sums anything else.
pub fn combine(
    events: Vec<Events>,
    (users, items): (usize, usize),
    are_ratings: bool,
    watch: Watch,
) -> Result<(SparseRows, Tally)> {
    watch(Step::Summing.at(0, 3))?;
    let grouped = Grouped::new(events.into_par_iter(), users, |events, row| (events.items[row], events.value(row)));
    watch(Step::Summing.at(1, 3))?;
    let sizes = grouped.sizes();
    let rows = sizes.iter().map(|size| size.1).sum();
    let mut pairs = SparseRows::with_room(users, items, rows);
    let mut blocks = Vec::from_iter(pairs.blocks(&sizes).into_iter().map(|block| (block, 0_u64, Vec::new())));
    grouped.visit(&mut blocks, |(block, cancelled, repeated), user, rows| {
        // Values are added in an order of their own, so that the file's order cannot round them.
        if !rows.is_sorted_by(|a, b| a.0 < b.0) {
            rows.sort_unstable_by_key(|&(item, value)| u64::from(item) << 32 | u64::from(value.to_bits()));
        }
        for repeats in rows.chunk_by(|a, b| a.0 == b.0) {
            if let [(item, value)] = *repeats
                && value != 0.0
            {
                block.push(item, value);
                continue;
            }
            repeated.extend((repeats.len() > 1).then(|| [user as u32, repeats[0].0, (repeats.len() - 1) as u32]));
            let values = || repeats.iter().map(|&(_, value)| f64::from(value));
            match values().sum::<f64>() {
                sum if are_ratings => block.push(repeats[0].0, (sum / repeats.len() as f64) as f32 + 0.0),
                sum if sum.abs() <= rounding(values()) => *cancelled += 1,
                sum => block.push(repeats[0].0, sum as f32),
            }
        }
        block.end_row();
    });
    watch(Step::Summing.at(2, 3))?;
    let cancelled = blocks.iter().map(|block| block.1).sum();
    let (used, repeated): (Vec<_>, _) = blocks.into_iter().map(|(block, _, repeated)| (block.used, repeated)).unzip();
    Ok((pairs.close_gaps(&sizes, &used), Tally { cancelled, repeated }))
}

/// How far from 0 the sum of values that cancel may be, as 0.1 + 0.2 - 0.3 is.
fn rounding(values: impl Iterator<Item = f64>) -> f64 {
    values.filter(|value| value.fract() != 0.0).map(|value| value.abs() * f64::from(f32::EPSILON)).sum()
}

pub fn transform(values: &mut [f32], transform: ValueTransform) {
    let apply: fn(f32) -> f32 = match transform {
        ValueTransform::Raw => return,
        ValueTransform::Log => {
            |value| ((f64::from(value.abs()).ln_1p() / std::f64::consts::LN_2) as f32).copysign(value)
        }
        ValueTransform::Binary => f32::signum,
    };
    values.par_iter_mut().for_each(|value| *value = apply(*value));
}

/// Leaves out users and items with too few pairs, again and again, since each loss may cause another.
pub fn keep_common(pairs: SparseRows, per_user: u32, per_item: u32, watch: Watch) -> Result<SparseRows> {
    if per_user.max(per_item) <= 1 {
        return Ok(pairs);
    }
    let mut users: Vec<_> = (0..pairs.rows()).collect();
    let mut is_common = vec![true; pairs.columns];
    loop {
        watch(Step::Summing.at(3, 3))?;
        let has_enough = |&user: &usize| {
            pairs.row(user).0.iter().filter(|&&item| is_common[item as usize]).count() >= per_user as usize
        };
        users = users.into_par_iter().filter(has_enough).collect();
        let still: Vec<_> = item_counts(&pairs, &users).into_iter().map(|count| count >= per_item).collect();
        if still == is_common {
            break;
        }
        is_common = still;
    }
    let mut is_kept = vec![false; pairs.rows()];
    users.into_iter().for_each(|user| is_kept[user] = true);
    Ok(pairs.retained(|user, item, _| is_kept[user] && is_common[item as usize]))
}

fn item_counts(pairs: &SparseRows, users: &[usize]) -> Vec<u32> {
    let zeros = || vec![0; pairs.columns];
    let count = |users: &[usize]| {
        let mut counts = zeros();
        users.iter().flat_map(|&user| pairs.row(user).0).for_each(|&item| counts[item as usize] += 1);
        counts
    };
    let shares = users.par_chunks(users.len() / rayon::current_num_threads() + 1).map(count);
    shares
        .reduce_with(|one, other| one.iter().zip(other).map(|(one, other)| one + other).collect())
        .unwrap_or_else(zeros)
}
