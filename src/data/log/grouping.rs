//! Brings each user's rows together in two counting passes: first into blocks of neighbouring
//! users, then within a block, which is small enough to stay in cache.

use std::ops::Range;

use rayon::prelude::*;

use super::events::Events;

const BLOCKS: usize = 1024;

/// Something of each row, such as its time.
pub struct Grouped<T> {
    users: usize,
    /// A block has two to this power users.
    shift: u32,
    /// For each run of events, its rows by block, each with its user.
    runs: Vec<Buckets<(u32, T)>>,
}

impl<T: Copy + Default + Send + Sync> Grouped<T> {
    /// Owned events are freed as they are grouped.
    pub fn new<E: std::borrow::Borrow<Events>>(
        events: impl ParallelIterator<Item = E>,
        users: usize,
        of_row: impl Fn(&Events, usize) -> T + Sync + Send,
    ) -> Self {
        let shift = users.div_ceil(BLOCKS).next_power_of_two().ilog2();
        let group = |events: E| {
            let events = events.borrow();
            let rows = events.users.iter().enumerate();
            Buckets::sort(BLOCKS, rows.map(|(row, &user)| (user as usize >> shift, (user, of_row(events, row)))))
        };
        Self { users, shift, runs: events.map(group).collect() }
    }

    /// Visits every user in order within each block, with their rows in any order.
    pub fn fold<Block: Send>(
        &self,
        start: impl Fn() -> Block + Sync + Send,
        visit: impl Fn(&mut Block, usize, &mut [T]) + Sync + Send,
    ) -> Vec<Block> {
        let fold = |index: usize| {
            let first = index << self.shift;
            let users = (self.users - first).min(1 << self.shift);
            let rows = self.runs.iter().flat_map(|run| &run.sorted[run.range(index)]);
            let mut by_user = Buckets::sort(users, rows.map(|&(user, row)| (user as usize - first, row)));
            let mut block = start();
            for user in 0..users {
                let rows = by_user.range(user);
                visit(&mut block, first + user, &mut by_user.sorted[rows]);
            }
            block
        };
        (0..self.users.div_ceil(1 << self.shift)).into_par_iter().with_max_len(1).map(fold).collect()
    }
}

struct Buckets<T> {
    sorted: Vec<T>,
    ends: Vec<usize>,
}

impl<T: Copy + Default> Buckets<T> {
    fn sort(buckets: usize, entries: impl Iterator<Item = (usize, T)> + Clone) -> Self {
        let mut next = vec![0; buckets];
        entries.clone().for_each(|(bucket, _)| next[bucket] += 1);
        let total = next.iter_mut().fold(0, |before, count| before + std::mem::replace(count, before));
        let mut sorted = vec![T::default(); total];
        entries.for_each(|(bucket, entry)| {
            sorted[next[bucket]] = entry;
            next[bucket] += 1;
        });
        Self { sorted, ends: next }
    }

    fn range(&self, bucket: usize) -> Range<usize> {
        bucket.checked_sub(1).map_or(0, |before| self.ends[before])..self.ends[bucket]
    }
}
