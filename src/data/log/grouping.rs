//! Brings each user's rows together in two counting passes: first into blocks of neighbouring
//! users, then within a block, which is small enough to stay in cache.

use std::borrow::Borrow;
use std::ops::Range;

use rayon::iter::Either;
use rayon::prelude::*;

use super::events::Events;

const BLOCKS: usize = 1024;

/// Something of each row, such as its time.
pub struct Grouped<E, T, F> {
    users: usize,
    /// A block has two to this power users.
    shift: u32,
    of_row: F,
    /// For each run of events: itself if it is in order of user, and otherwise its rows by block, each with its user.
    runs: Vec<Either<E, Buckets<(u32, T)>>>,
}

impl<E, T, F> Grouped<E, T, F>
where
    E: Borrow<Events> + Send + Sync,
    T: Copy + Default + Send + Sync,
    F: Fn(&Events, usize) -> T + Send + Sync,
{
    /// Owned events are freed as they are grouped.
    pub fn new(events: impl ParallelIterator<Item = E>, users: usize, of_row: F) -> Self {
        let shift = users.div_ceil(BLOCKS).next_power_of_two().ilog2();
        let group = |run: E| {
            let events: &Events = run.borrow();
            if events.users.is_sorted() {
                return Either::Left(run);
            }
            let rows = events.users.iter().enumerate();
            let rows = rows.map(|(row, &user)| (user as usize >> shift, (user, of_row(events, row))));
            Either::Right(Buckets::sort(BLOCKS, rows))
        };
        let runs = events.map(group).collect();
        Self { users, shift, of_row, runs }
    }

    /// Visits every user in order within each block, with their rows in any order. `start` is told the block's rows.
    pub fn fold<Block: Send>(
        self,
        start: impl Fn(usize) -> Block + Sync + Send,
        visit: impl Fn(&mut Block, usize, &mut [T]) + Sync + Send,
    ) -> Vec<Block> {
        let fold = |index: usize| {
            let first = index << self.shift;
            let users = (self.users - first).min(1 << self.shift);
            let rows = self.runs.iter().flat_map(|run| match run {
                Either::Left(events) => Either::Left(self.rows_of(events.borrow(), first..first + users)),
                Either::Right(buckets) => Either::Right(buckets.sorted[buckets.range(index)].iter().copied()),
            });
            let mut by_user = Buckets::sort(users, rows.map(|(user, row)| (user as usize - first, row)));
            let mut block = start(by_user.sorted.len());
            for user in 0..users {
                let rows = by_user.range(user);
                visit(&mut block, first + user, &mut by_user.sorted[rows]);
            }
            block
        };
        let blocks = (0..self.users.div_ceil(1 << self.shift)).into_par_iter().with_max_len(1).map(fold).collect();
        self.runs.into_par_iter().for_each(drop);
        blocks
    }

    fn rows_of(&self, events: &Events, users: Range<usize>) -> impl Iterator<Item = (u32, T)> + Clone {
        let [first, end] =
            [users.start, users.end].map(|user| events.users.partition_point(|&own| (own as usize) < user));
        (first..end).map(move |row| (events.users[row], (self.of_row)(events, row)))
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
