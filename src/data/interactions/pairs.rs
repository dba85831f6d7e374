//! Combines an interaction log's rows into one value for each user-item pair, and transforms those values.

use std::borrow::Borrow;

use rayon::prelude::*;

use super::events::EventBatch;
use super::grouping::GroupedByUser;
use super::{Pair, SparseRows};
use crate::config::ValueTransform;
use crate::data::{DataStep, ProgressFn};
use crate::support::error::Result;

/// The automatic `data.value_scale` is computed from a sample of about this many values.
const SAMPLED_VALUES: usize = 100_000;

/// Records which user-item pairs had several rows in the interaction log, and which had values that summed to 0.
#[derive(Clone)]
pub struct MergeRecord {
    /// Pairs that summed to 0, and were left out.
    pub zero_sum_pairs: Vec<Pair>,
    /// `[user, item, extra_rows]` for each pair that has several log rows, where `extra_rows` counts all but the first.
    /// There is one list for each block of users that `merge_rows` processed in parallel.
    multi_row_pairs: Vec<Vec<[u32; 3]>>,
}

impl MergeRecord {
    /// The total number of log rows that were combined into the entries of `pairs`.
    pub fn total_log_rows(&self, pairs: &SparseRows) -> u64 {
        let multi_row_pairs = self
            .multi_row_pairs
            .par_iter()
            .flatten_iter()
            .filter(|&&[user, item, _]| pairs.contains(user as usize, item));
        pairs.nonzeros() as u64 + multi_row_pairs.map(|&[.., extra_rows]| u64::from(extra_rows)).sum::<u64>()
    }

    /// The number of log rows combined into each entry of `pairs`, in the order of the matrix's values.
    pub fn log_rows_per_pair(&self, pairs: &SparseRows) -> Vec<u32> {
        let mut log_row_counts = vec![1_u32; pairs.nonzeros()];
        for &[user, item, extra_rows] in self.multi_row_pairs.iter().flatten() {
            if let Ok(position) = pairs.column_indices(user as usize).binary_search(&item) {
                log_row_counts[pairs.entry_range(user as usize).start + position] = extra_rows.saturating_add(1);
            }
        }
        log_row_counts
    }
}

/// Combines the log rows of each pair, giving a matrix with one row for each user. Ratings are averaged and other
/// values are summed. If `batches` are passed by value, each batch is freed once it has been grouped by user.
pub fn merge_rows(
    batches: Vec<impl Borrow<EventBatch> + Send + Sync>,
    (user_count, item_count): (usize, usize),
    are_ratings: bool,
    on_progress: ProgressFn,
) -> Result<(SparseRows, MergeRecord)> {
    let _span = tracing::info_span!("combine_pairs").entered();
    on_progress(DataStep::SummingPairs.progress(0, 3))?;
    let grouped =
        GroupedByUser::new(batches.into_par_iter(), user_count, |batch, row| (batch.items[row], batch.value(row)));
    on_progress(DataStep::SummingPairs.progress(1, 3))?;
    // Blocks of users are merged in parallel. Each block has room for as many pairs as it has log rows.
    let block_sizes = grouped.block_sizes();
    let log_row_count = block_sizes.iter().map(|&(_, row_count)| row_count).sum();
    let mut pairs = SparseRows::with_capacity(user_count, item_count, log_row_count);
    let mut blocks = Vec::from_iter(
        pairs.blocks_to_fill(&block_sizes).into_iter().map(|block| (block, Vec::<Pair>::new(), Vec::new())),
    );
    grouped.visit_users(&mut blocks, |(block, zero_sum_pairs, multi_row_pairs), user, user_rows| {
        // Sort by item and then by value, so that the rounding of a sum does not depend on the file's row order.
        if !user_rows.is_sorted_by(|(item, _), (next_item, _)| item < next_item) {
            user_rows.sort_unstable_by_key(|&(item, value)| u64::from(item) << 32 | u64::from(value.to_bits()));
        }
        for pair_rows in user_rows.chunk_by(|(item, _), (next_item, _)| item == next_item) {
            if let [(item, value)] = *pair_rows
                && value != 0.0
            {
                block.push(item, value);
                continue;
            }
            let (item, _) = pair_rows[0];
            multi_row_pairs.extend((pair_rows.len() > 1).then(|| [user as u32, item, (pair_rows.len() - 1) as u32]));
            let values = || pair_rows.iter().map(|&(_, value)| f64::from(value));
            match values().sum::<f64>() {
                // Adding 0.0 turns -0.0 into 0.0.
                sum if are_ratings => block.push(item, (sum / pair_rows.len() as f64) as f32 + 0.0),
                sum if sum.abs() <= rounding_tolerance(values()) => zero_sum_pairs.push([user as u32, item]),
                sum => block.push(item, sum as f32),
            }
        }
        // This ends the user's row of the matrix.
        block.end_row();
    });
    on_progress(DataStep::SummingPairs.progress(2, 3))?;
    let zero_sum_pairs = blocks.iter().flat_map(|(_, zero_sum_pairs, _)| zero_sum_pairs).copied().collect();
    let (pair_counts, multi_row_pairs): (Vec<_>, _) =
        blocks.into_iter().map(|(block, _, multi_row_pairs)| (block.entry_count, multi_row_pairs)).unzip();
    Ok((pairs.remove_unused_capacity(&block_sizes, &pair_counts), MergeRecord { zero_sum_pairs, multi_row_pairs }))
}

/// The rounding error allowed in a sum of values that cancel, such as 0.1 + 0.2 - 0.3.
fn rounding_tolerance(values: impl Iterator<Item = f64>) -> f64 {
    values.filter(|value| value.fract() != 0.0).map(|value| value.abs() * f64::from(f32::EPSILON)).sum()
}

/// The default `data.value_scale`: the value that counts as one interaction, which is the 10th percentile of the pairs'
/// positive sums. It is 1 for most interaction logs of counts. It scales with the values' unit, so seconds and hours
/// give the same model.
pub fn default_value_scale(pairs: &SparseRows) -> f64 {
    let sample = pairs.values.iter().step_by(pairs.nonzeros() / SAMPLED_VALUES + 1);
    let mut positive_values: Vec<_> = sample.copied().filter(|value| *value > 0.0).collect();
    positive_values.sort_unstable_by(f32::total_cmp);
    let value = positive_values.get(positive_values.len() / 10).copied().unwrap_or(1.0);
    // Converting through text gives 0.1 rather than 0.10000000149, which reads better in a saved config.
    value.to_string().parse().unwrap_or(f64::from(value)).min(1e15)
}

/// Divides each value by `scale`, and then transforms it. No value becomes 0 or infinite.
pub fn transform_values(values: &mut [f32], transform: ValueTransform, scale: f64) {
    let apply: fn(f64) -> f64 = match transform {
        ValueTransform::Raw if scale == 1.0 => return,
        ValueTransform::Raw => |magnitude| magnitude,
        ValueTransform::Log => |magnitude| magnitude.ln_1p() / std::f64::consts::LN_2,
        ValueTransform::Binary => |_| 1.0,
    };
    values.par_iter_mut().for_each(|value| {
        let magnitude = apply(f64::from(value.abs()) / scale) as f32;
        // `from_bits(1)` is the smallest positive f32.
        *value = magnitude.clamp(f32::from_bits(1), f32::MAX).copysign(*value);
    });
}
