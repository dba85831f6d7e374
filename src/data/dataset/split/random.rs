//! Makes random and stratified splits. Each row gets a random number (a draw) keyed by its row number, and rows are
//! ranked by it. The lowest draws form the validation set, or each fold in turn, and the highest form the test set.
//! A *cut* is the draw at the boundary between two sets. In a stratified split, each class has its own cuts.

use rayon::prelude::*;

use super::{SplitFractions, SplitSet};
use crate::support::random::Stream;

/// Draws are counted in this many buckets, by their top byte. Finding a cut then needs only the bucket that holds it to
/// be sorted.
const BUCKET_COUNT: usize = 256;
const ROWS_PER_TASK: usize = 1 << 18;
/// A cut above every 64-bit draw.
const ABOVE_ALL_DRAWS: u128 = 1 << 64;

pub struct RandomSplit<'a> {
    /// The target of every row of the file, or NaN if it has none.
    pub targets: &'a [f64],
    /// The number of classes in a stratified split, and otherwise 1.
    pub stratum_count: usize,
    pub random_stream: Stream,
}

impl RandomSplit<'_> {
    /// Assigns every row for one fold. At least one row of each stratum is always used for training.
    pub fn assignments(&self, fractions: SplitFractions, fold: usize) -> Vec<SplitSet> {
        let bucket_counts = self.bucket_counts();
        // These closures take the number of rows in one stratum, `stratum_size`.
        let rows_in_fraction = |fraction: f64, stratum_size: usize| (fraction * stratum_size as f64).round() as usize;
        let non_test_count = |stratum_size: usize| {
            stratum_size - rows_in_fraction(fractions.test, stratum_size).min(stratum_size.saturating_sub(1))
        };
        let valid_count = |stratum_size: usize| {
            rows_in_fraction(fractions.valid, stratum_size).min(non_test_count(stratum_size).saturating_sub(1))
        };
        let count_before_fold = |fold: usize, stratum_size: usize| match non_test_count(stratum_size) {
            // A stratum's only row is in no fold, so that it is always trained on.
            0 | 1 => 0,
            count => count * fold / fractions.fold_count,
        };

        let test_start_cuts = self.cuts(&bucket_counts, non_test_count);
        let (valid_start_cuts, valid_end_cuts) = if fractions.fold_count == 0 {
            (vec![0; self.stratum_count], self.cuts(&bucket_counts, valid_count))
        } else {
            (
                self.cuts(&bucket_counts, |stratum_size| count_before_fold(fold, stratum_size)),
                self.cuts(&bucket_counts, |stratum_size| count_before_fold(fold + 1, stratum_size)),
            )
        };
        let split_set = |row| match self.stratum_and_draw(row).map(|(stratum, draw)| (stratum, u128::from(draw))) {
            None => SplitSet::Skipped,
            Some((stratum, draw)) if draw >= test_start_cuts[stratum] => SplitSet::Test,
            Some((stratum, draw)) if (valid_start_cuts[stratum]..valid_end_cuts[stratum]).contains(&draw) => {
                SplitSet::Valid
            }
            Some(_) => SplitSet::Train,
        };
        (0..self.targets.len()).into_par_iter().map(split_set).collect()
    }

    /// A row's stratum and draw, if it has a target.
    fn stratum_and_draw(&self, row: usize) -> Option<(usize, u64)> {
        let target = self.targets[row];
        (!target.is_nan())
            .then(|| (if self.stratum_count == 1 { 0 } else { target as usize }, self.random_stream.draw(row as u64)))
    }

    fn all_draws(&self) -> impl ParallelIterator<Item = (usize, u64)> {
        (0..self.targets.len()).into_par_iter().with_min_len(ROWS_PER_TASK).filter_map(|row| self.stratum_and_draw(row))
    }

    /// Counts the rows in each bucket of each stratum. The result has `BUCKET_COUNT` counts for each stratum in turn.
    fn bucket_counts(&self) -> Vec<usize> {
        let zeros = || vec![0_usize; self.stratum_count * BUCKET_COUNT];
        let count = |mut bucket_counts: Vec<usize>, (stratum, draw)| {
            bucket_counts[stratum * BUCKET_COUNT + bucket_of(draw)] += 1;
            bucket_counts
        };
        let add = |one: Vec<usize>, other: Vec<usize>| one.iter().zip(other).map(|(one, other)| one + other).collect();
        self.all_draws().fold(zeros, count).reduce(zeros, add)
    }

    /// Returns a cut for each stratum. Given the stratum's number of rows, `count_below_cut` says how many of its draws
    /// are to lie below the cut.
    fn cuts(&self, bucket_counts: &[usize], count_below_cut: impl Fn(usize) -> usize) -> Vec<u128> {
        // For each stratum, the bucket that holds the cut and the cut's rank within that bucket.
        let cut_locations: Vec<_> = bucket_counts
            .chunks(BUCKET_COUNT)
            .map(|bucket_counts| locate_rank(bucket_counts, count_below_cut(bucket_counts.iter().sum())))
            .collect();
        if cut_locations.iter().all(Option::is_none) {
            return vec![ABOVE_ALL_DRAWS; self.stratum_count];
        }
        let is_in_cut_bucket = |&(stratum, draw): &(usize, u64)| {
            cut_locations[stratum].is_some_and(|(bucket, _)| bucket == bucket_of(draw))
        };
        let mut draws_in_cut_buckets: Vec<_> = self.all_draws().filter(is_in_cut_bucket).collect();
        draws_in_cut_buckets.sort_unstable();
        let cut = |(stratum, location): (usize, &Option<(usize, usize)>)| {
            let Some((_, rank_in_bucket)) = *location else { return ABOVE_ALL_DRAWS };
            let stratum_start = draws_in_cut_buckets.partition_point(|&(other_stratum, _)| other_stratum < stratum);
            let (_, draw) = draws_in_cut_buckets[stratum_start + rank_in_bucket];
            u128::from(draw)
        };
        cut_locations.iter().enumerate().map(cut).collect()
    }
}

fn bucket_of(draw: u64) -> usize {
    (draw >> 56) as usize
}

/// The bucket that holds the row of this rank, and that row's rank within the bucket. `None` if there are too few rows.
fn locate_rank(bucket_counts: &[usize], mut rank: usize) -> Option<(usize, usize)> {
    for (bucket, &count) in bucket_counts.iter().enumerate() {
        if rank < count {
            return Some((bucket, rank));
        }
        rank -= count;
    }
    None
}
