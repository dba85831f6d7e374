//! Cuts held-out rows into consecutive blocks of time. Errors at nearby times are correlated, so the bootstrap for a
//! confidence interval resamples whole blocks.

use rayon::prelude::*;

use super::SplitSet;
use crate::data::dataset::row_labels::gather_split_set;

const MAX_BLOCKS: usize = 20;
/// With fewer blocks than this, a block bootstrap is unreliable, so single rows are resampled instead.
const MIN_BLOCKS: usize = 5;
/// The blocks' boundaries are quantiles of a sample of about this many timestamps.
const SAMPLED_TIMES: usize = 10_000;

/// Returns a block id for each row in `split_set`, or `None` if there would be too few blocks. Rows with equal times
/// share a block. Calls for periods that do not overlap, such as two folds, never return the same id.
pub fn time_blocks(times: &[i64], assignments: &[SplitSet], split_set: SplitSet) -> Option<Vec<u32>> {
    let held_out_times = gather_split_set(times, assignments, split_set);
    let mut sample = Vec::from_iter(held_out_times.iter().copied().step_by(held_out_times.len() / SAMPLED_TIMES + 1));
    sample.sort_unstable();
    let first_time = *sample.first()?;
    let mut block_starts = Vec::from_iter((0..MAX_BLOCKS).map(|block| sample[block * sample.len() / MAX_BLOCKS]));
    block_starts.dedup();
    if block_starts.len() < MIN_BLOCKS {
        return None;
    }
    // The first block's id is the number of rows before this period. An earlier period has no more blocks than rows,
    // so its ids are all smaller.
    let earlier_row_count = times.par_iter().filter(|time| **time < first_time).count();
    let block_id = |time: &i64| (earlier_row_count + block_starts[1..].partition_point(|start| start <= time)) as u32;
    Some(held_out_times.par_iter().map(block_id).collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn blocks_follow_the_times_and_not_the_rows() {
        let times = Vec::from_iter((0..200).map(|row| row % 100));
        let split_set = |time: &i64| if *time < 60 { SplitSet::Train } else { SplitSet::Valid };
        let assignments = Vec::from_iter(times.iter().map(split_set));
        // 120 rows come before the validation period, whose 40 distinct times make 20 blocks of 2.
        let expected = Vec::from_iter((0..80).map(|row| 120 + row % 40 / 2));
        assert_eq!(time_blocks(&times, &assignments, SplitSet::Valid), Some(expected));
        assert_eq!(time_blocks(&[7; 200], &assignments, SplitSet::Valid), None);
    }
}
