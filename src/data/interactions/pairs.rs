//! Combines an interaction log's rows into one value for each user-item pair, and transforms and filters those pairs.

use std::borrow::Borrow;

use rayon::prelude::*;

use super::events::Events;
use super::grouping::Grouped;
use super::{Pair, SparseRows};
use crate::config::ValueTransform;
use crate::data::{Step, Watch};
use crate::support::error::Result;

/// About this many values decide the automatic `data.value_scale`.
const SAMPLED_VALUES: usize = 100_000;

/// Records the pairs that cancelled out or had several rows when rows were combined.
#[derive(Clone)]
pub struct MergeCounts {
    /// Pairs that summed to 0, and were left out.
    pub cancelled: Vec<Pair>,
    /// `[user, item, rows - 1]` for each pair that has several rows, grouped by block.
    repeated: Vec<Vec<[u32; 3]>>,
}

impl MergeCounts {
    /// The total number of rows that were combined into these pairs.
    pub fn rows_of(&self, pairs: &SparseRows) -> u64 {
        let repeated =
            self.repeated.par_iter().flatten_iter().filter(|&&[user, item, _]| pairs.has(user as usize, item));
        pairs.nonzeros() as u64 + repeated.map(|&[.., extra_rows]| u64::from(extra_rows)).sum::<u64>()
    }

    /// The number of rows combined into each of these pairs, in the order of the matrix's values.
    pub fn rows_of_each(&self, pairs: &SparseRows) -> Vec<u32> {
        let mut rows = vec![1_u32; pairs.nonzeros()];
        for &[user, item, extra_rows] in self.repeated.iter().flatten() {
            if let Ok(position) = pairs.row(user as usize).0.binary_search(&item) {
                rows[pairs.range(user as usize).start + position] = extra_rows.saturating_add(1);
            }
        }
        rows
    }
}

/// Averages ratings, and sums anything else. Owned events are freed on the way.
pub fn combine(
    events: Vec<impl Borrow<Events> + Send + Sync>,
    (users, items): (usize, usize),
    are_ratings: bool,
    watch: Watch,
) -> Result<(SparseRows, MergeCounts)> {
    let _span = tracing::info_span!("combine_pairs").entered();
    watch(Step::Summing.at(0, 3))?;
    let grouped = Grouped::new(events.into_par_iter(), users, |events, row| (events.items[row], events.value(row)));
    watch(Step::Summing.at(1, 3))?;
    let sizes = grouped.sizes();
    let rows = sizes.iter().map(|size| size.1).sum();
    let mut pairs = SparseRows::with_capacity(users, items, rows);
    let mut blocks =
        Vec::from_iter(pairs.blocks(&sizes).into_iter().map(|block| (block, Vec::<Pair>::new(), Vec::new())));
    grouped.visit(&mut blocks, |(block, cancelled, repeated), user, rows| {
        // Sort by item and then by value, so that the rounding of a sum does not depend on the file's row order.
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
                sum if sum.abs() <= rounding_tolerance(values()) => cancelled.push([user as u32, repeats[0].0]),
                sum => block.push(repeats[0].0, sum as f32),
            }
        }
        block.end_row();
    });
    watch(Step::Summing.at(2, 3))?;
    let cancelled = blocks.iter().flat_map(|block| &block.1).copied().collect();
    let (used, repeated): (Vec<_>, _) = blocks.into_iter().map(|(block, _, repeated)| (block.used, repeated)).unzip();
    Ok((pairs.close_gaps(&sizes, &used), MergeCounts { cancelled, repeated }))
}

/// The rounding error allowed in a sum of values that cancel, such as 0.1 + 0.2 - 0.3.
fn rounding_tolerance(values: impl Iterator<Item = f64>) -> f64 {
    values.filter(|value| value.fract() != 0.0).map(|value| value.abs() * f64::from(f32::EPSILON)).sum()
}

/// The default `data.value_scale`: the 10th percentile of the positive sums, which counts as one interaction. It is 1
/// for most logs of counts, and is proportional to the values, so seconds and hours give the same model.
pub fn default_value_scale(pairs: &SparseRows) -> f64 {
    let sample = pairs.values.iter().step_by(pairs.nonzeros() / SAMPLED_VALUES + 1);
    let mut positive: Vec<_> = sample.copied().filter(|value| *value > 0.0).collect();
    positive.sort_unstable_by(f32::total_cmp);
    let value = positive.get(positive.len() / 10).copied().unwrap_or(1.0);
    // The shortest spelling of the f32 reads well in a saved config.
    value.to_string().parse().unwrap_or(f64::from(value)).min(1e15)
}

/// Divides each value by `scale`, and then transforms it. No value becomes 0 or infinite.
pub fn transform(values: &mut [f32], transform: ValueTransform, scale: f64) {
    let apply: fn(f64) -> f64 = match transform {
        ValueTransform::Raw if scale == 1.0 => return,
        ValueTransform::Raw => |size| size,
        ValueTransform::Log => |size| size.ln_1p() / std::f64::consts::LN_2,
        ValueTransform::Binary => |_| 1.0,
    };
    values.par_iter_mut().for_each(|value| {
        let size = apply(f64::from(value.abs()) / scale) as f32;
        *value = size.clamp(f32::from_bits(1), f32::MAX).copysign(*value);
    });
}
