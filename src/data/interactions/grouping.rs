//! Groups an interaction log's rows by user with a two-pass counting sort: first into blocks of consecutive users, and
//! then within each block, which is small enough to stay in cache.

use std::borrow::Borrow;
use std::ops::Range;

use rayon::iter::Either;
use rayon::prelude::*;

use super::events::EventBatch;
use crate::support::slices::exclusive_prefix_sum;

const MAX_BLOCKS: usize = 1024;

/// One value of type `T` for each row, such as its time, grouped by user.
pub struct GroupedByUser<Batch, T, ValueFn> {
    user_count: usize,
    log2_users_per_block: u32,
    value_of_row: ValueFn,
    /// A batch that is already sorted by user is kept as it is (`Left`). Any other batch is replaced by each row's
    /// `(user, value)`, bucketed by block (`Right`).
    batches: Vec<Either<Batch, BucketedEntries<(u32, T)>>>,
}

impl<Batch, T, ValueFn> GroupedByUser<Batch, T, ValueFn>
where
    Batch: Borrow<EventBatch> + Send + Sync,
    T: Copy + Default + Send + Sync,
    ValueFn: Fn(&EventBatch, usize) -> T + Send + Sync,
{
    /// Groups the rows by user. A batch that is passed by value is freed once its rows have been bucketed.
    pub fn new(batches: impl ParallelIterator<Item = Batch>, user_count: usize, value_of_row: ValueFn) -> Self {
        let log2_users_per_block = user_count.div_ceil(MAX_BLOCKS).next_power_of_two().ilog2();
        let group = |batch: Batch| {
            let events: &EventBatch = batch.borrow();
            if events.users.is_sorted() {
                return Either::Left(batch);
            }
            let rows = events.users.iter().enumerate();
            let entries =
                rows.map(|(row, &user)| (user as usize >> log2_users_per_block, (user, value_of_row(events, row))));
            let mut by_block = BucketedEntries::default();
            by_block.refill(MAX_BLOCKS, entries);
            Either::Right(by_block)
        };
        let batches = batches.map(group).collect();
        Self { user_count, log2_users_per_block, value_of_row, batches }
    }

    /// The numbers of users and of rows in each block.
    pub fn block_sizes(&self) -> Vec<(usize, usize)> {
        let row_count = |block| self.block_rows(block).map(|rows| rows.len()).sum();
        (0..self.user_count.div_ceil(1 << self.log2_users_per_block))
            .into_par_iter()
            .map(|block| (self.block_users(block).len(), row_count(block)))
            .collect()
    }

    /// Calls `visit(state, user, values)` for each user. `state` is the element of `block_states` for the user's block,
    /// and `values` are the user's values in any order. Blocks are visited in parallel, and a block's users in order.
    pub fn visit_users<BlockState: Send>(
        self,
        block_states: &mut [BlockState],
        visit: impl Fn(&mut BlockState, usize, &mut [T]) + Sync + Send,
    ) {
        block_states.par_iter_mut().enumerate().with_max_len(4).for_each_init(
            BucketedEntries::default,
            |by_user, (block, state)| {
                let users = self.block_users(block);
                let entries =
                    self.block_rows(block).flatten().map(|(user, value)| (user as usize - users.start, value));
                by_user.refill(users.len(), entries);
                for user in users.clone() {
                    let entry_range = by_user.range(user - users.start);
                    visit(state, user, &mut by_user.entries_by_bucket[entry_range]);
                }
            },
        );
        self.batches.into_par_iter().for_each(drop);
    }

    fn block_users(&self, block: usize) -> Range<usize> {
        block << self.log2_users_per_block..self.user_count.min((block + 1) << self.log2_users_per_block)
    }

    /// The `(user, value)` of each row in a block, as one iterator for each batch of events.
    fn block_rows(
        &self,
        block: usize,
    ) -> impl Iterator<Item = impl ExactSizeIterator<Item = (u32, T)> + Clone> + Clone {
        self.batches.iter().map(move |batch| match batch {
            Either::Left(events) => Either::Left(self.rows_of_users(events.borrow(), self.block_users(block))),
            Either::Right(buckets) => Either::Right(buckets.entries_by_bucket[buckets.range(block)].iter().copied()),
        })
    }

    fn rows_of_users(
        &self,
        events: &EventBatch,
        users: Range<usize>,
    ) -> impl ExactSizeIterator<Item = (u32, T)> + Clone {
        let [first, end] =
            [users.start, users.end].map(|user| events.users.partition_point(|&row_user| (row_user as usize) < user));
        (first..end).map(move |row| (events.users[row], (self.value_of_row)(events, row)))
    }
}

/// Entries that have been counting-sorted into buckets. `ends` has the offset at which each bucket ends.
#[derive(Default)]
struct BucketedEntries<T> {
    entries_by_bucket: Vec<T>,
    ends: Vec<usize>,
}

impl<T: Copy + Default> BucketedEntries<T> {
    /// Replaces the contents with `entries`, each of which comes with the index of its bucket.
    fn refill(&mut self, bucket_count: usize, entries: impl Iterator<Item = (usize, T)> + Clone) {
        // Once every entry is written, each bucket's cursor is at the bucket's end.
        let Self { entries_by_bucket, ends: write_cursors } = self;
        write_cursors.clear();
        write_cursors.resize(bucket_count, 0);
        entries.clone().for_each(|(bucket, _)| write_cursors[bucket] += 1);
        entries_by_bucket.resize(exclusive_prefix_sum(write_cursors), T::default());
        entries.for_each(|(bucket, entry)| {
            entries_by_bucket[write_cursors[bucket]] = entry;
            write_cursors[bucket] += 1;
        });
    }

    fn range(&self, bucket: usize) -> Range<usize> {
        bucket.checked_sub(1).map_or(0, |previous| self.ends[previous])..self.ends[bucket]
    }
}
