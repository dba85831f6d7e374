//! Shares a step's histograms out among the threads.
//!
//! The work is a queue, of each node's rows for each group, and is cut into shares of equal cost.
//! Most sums then go straight to their slots. Only where a cut falls inside a node are the rows
//! after it summed in spare room, and merged afterwards.

use super::sums::{self, Source};
use super::trainer::{Rows, Tables, TaskSlots};
use super::{carve, crew, sparse};
use crate::trees::node::Task;

/// Costs are in additions to a bin. This is what a row costs to fetch.
pub const ROW_COST: usize = 6;
/// The least that is worth a thread's while, and the least that is worth more than one share a thread.
const SHARE_COSTS: [usize; 2] = [1 << 15, 1 << 19];
/// More shares even out the luck with the caches, but each may take a merge.
const MOST_SHARES_A_THREAD: usize = 4;
/// Words that one thread merges at a time.
const MERGED_WORDS: usize = 1024;

/// A node whose histogram is to be summed from its rows.
pub struct Build<'a> {
    pub class: u32,
    pub ids: &'a [u32],
    pub slot: &'a mut [i64],
}

/// Some of a node's rows, for one group.
struct Run<'a> {
    source: &'a Source<'a>,
    ids: &'a [u32],
    /// The pairs, and any counts.
    sums: [&'a mut [i64]; 2],
    /// Whether those are in spare room, and belong with the run before.
    is_spare: bool,
}

/// Adds a page's rows to the tasks' slots, emptying them first for the first page.
pub fn build(tables: &Tables, rows: &Rows, tasks: &[Task], slots: Vec<TaskSlots>, spare: &mut [i64]) {
    let (layout, is_first_page) = (&tables.layout, rows.page.first == 0);
    let mut builds = Vec::new();
    let mut sources: Vec<Vec<Source>> = Vec::from_iter((0..tables.spec.classes()).map(|_| Vec::new()));
    for (task, slots) in tasks.iter().zip(slots) {
        let sides = task.built_sides(&tables.nodes[task.parent as usize]);
        let lane = &rows.order[task.class as usize % tables.spec.lanes * rows.page.rows..];
        for (side, slot) in sides.into_iter().zip(slots).filter_map(|(side, slot)| side.zip(slot)) {
            let [begin, end] = rows.ranges[task.children as usize + side];
            builds.push(Build { class: task.class, ids: &lane[begin as usize..end as usize], slot });
        }
        let own = &mut sources[task.class as usize];
        if own.is_empty() {
            own.extend(layout.groups.iter().map(|group| Source::new(tables, rows, task.class, group)));
        }
    }

    let mut queue = Vec::new();
    for Build { class, ids, slot } in &mut builds {
        let (pairs, counts) = slot.split_at_mut(2 * layout.bins);
        let lengths = |words: usize| layout.groups.iter().map(move |group| words * group.bins as usize);
        let counts = carve(counts, lengths(tables.spec.rules.counts_rows().into()));
        let groups = carve(pairs, lengths(2)).into_iter().zip(counts).zip(&sources[*class as usize]);
        queue.extend(groups.map(|(sums, source)| Run { source, ids, sums: sums.into(), is_spare: false }));
    }
    let shares = crew::map(share_out(queue, spare), |mut share| {
        for Run { source, ids, sums: [pairs, counts], is_spare } in &mut share {
            if is_first_page || *is_spare {
                pairs.fill(0);
                counts.fill(0);
            }
            sums::add(source, ids, pairs.as_chunks_mut().0, counts);
        }
        share
    });
    merge(shares.into_iter().flatten().collect());
    sparse::add_entries(tables, rows, builds, is_first_page, spare);
}

impl<'a> Run<'a> {
    fn row_cost(&self) -> usize {
        self.source.features.len() + ROW_COST
    }

    /// What it takes to empty its bins.
    fn fixed_cost(&self) -> usize {
        self.source.group.bins as usize
    }

    fn cost(&self) -> usize {
        self.fixed_cost() + self.ids.len() * self.row_cost()
    }

    /// Keeps rows worth about `cost`, and gives the rest, if they are worth a merge and there is room.
    fn cut(&mut self, cost: usize, spare: &mut &'a mut [i64]) -> Option<Self> {
        let (kept, ids) = self.ids.split_at_checked(cost.saturating_sub(self.fixed_cost()) / self.row_cost())?;
        if ids.len() * self.row_cost() < self.fixed_cost().max(SHARE_COSTS[0] / 8) {
            return None;
        }
        let [pairs, counts] = self.sums.each_ref().map(|sums| sums.len());
        let sums = spare.split_off_mut(..pairs + counts)?.split_at_mut(pairs).into();
        self.ids = kept;
        Some(Self { source: self.source, ids, sums, is_spare: true })
    }
}

pub fn share_count(cost: usize) -> usize {
    let threads = rayon::current_num_threads();
    let each = if threads == 1 { 1 } else { (cost / threads / SHARE_COSTS[1]).clamp(1, MOST_SHARES_A_THREAD) };
    (cost / SHARE_COSTS[0]).clamp(1, threads * each)
}

fn share_out<'a>(queue: Vec<Run<'a>>, mut spare: &'a mut [i64]) -> Vec<Vec<Run<'a>>> {
    let mut cost_left = queue.iter().map(Run::cost).sum();
    let count = share_count(cost_left);
    let (mut queue, mut carried) = (queue.into_iter(), None);
    let share = |shares_left: usize| {
        let (mut share, mut wanted) = (Vec::new(), if shares_left == 1 { usize::MAX } else { cost_left / shares_left });
        while wanted > 0
            && let Some(mut run) = carried.take().or_else(|| queue.next())
        {
            cost_left -= run.cost();
            carried = run.cut(wanted, &mut spare);
            cost_left += carried.as_ref().map_or(0, Run::cost);
            wanted = if carried.is_some() { 0 } else { wanted.saturating_sub(run.cost()) };
            share.push(run);
        }
        share
    };
    (1..=count).rev().map(share).collect()
}

fn merge(mut runs: Vec<Run>) {
    let mut pieces = Vec::new();
    for runs in runs.chunk_by_mut(|_, next| next.is_spare) {
        let [Run { sums, .. }, spares @ ..] = runs else { continue };
        let spares = &*spares;
        for (part, sums) in sums.iter_mut().enumerate().filter(|_| !spares.is_empty()) {
            // With fewer to add to it, a piece can be longer.
            let words = MERGED_WORDS * (8 / spares.len()).max(1);
            pieces.extend(sums.chunks_mut(words).enumerate().map(|(at, sums)| (sums, spares, part, at * words)));
        }
    }
    crew::map(pieces, |(sums, spares, part, first)| {
        for spare in spares {
            sums.iter_mut().zip(&spare.sums[part][first..]).for_each(|(sum, more)| *sum += more);
        }
    });
}
