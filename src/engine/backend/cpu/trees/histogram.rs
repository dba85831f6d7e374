//! Builds a step's histograms, and divides that work among the threads.
//!
//! The work is a queue with one entry for each node and feature group, and is cut into shares of equal cost. Most
//! entries are summed straight into the node's histogram slot. Only where a cut falls inside an entry are the rows
//! after the cut summed into a spare buffer, and merged afterwards.

use super::partial::{Partial, merge};
use super::sums::{self, Source};
use super::trainer::{PageState, Tables, TaskSlots};
use super::{sparse, split_by_lengths, thread_pool};
use crate::engine::trees::node::Task;

/// The cost of fetching one row. The unit of cost is one addition to a bin.
pub const ROW_COST: usize = 6;
/// The smallest share that is worth giving to a thread, and the smallest for which a thread gets several shares.
const SHARE_COSTS: [usize; 2] = [1 << 15, 1 << 19];
/// More shares even out the differences that cache misses make, but each extra share may need a merge.
const MAX_SHARES_PER_THREAD: usize = 4;

/// A node whose histogram is to be summed from its rows.
pub struct Build<'a> {
    pub class: u32,
    pub ids: &'a [u32],
    pub slot: &'a mut [i64],
}

/// A contiguous part of a node's row ids, to be summed for one feature group.
struct Run<'a> {
    source: &'a Source<'a>,
    ids: &'a [u32],
    partial: Partial<'a>,
}

/// Adds a page's rows to the tasks' histogram slots. For the first page, the slots are cleared first.
pub fn build(tables: &Tables, rows: &PageState, tasks: &[Task], slots: Vec<TaskSlots>, spare: &mut [i64]) {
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
        let class_sources = &mut sources[task.class as usize];
        if class_sources.is_empty() {
            class_sources.extend(layout.groups.iter().map(|group| Source::new(tables, rows, task.class, group)));
        }
    }

    let mut queue = Vec::new();
    for Build { class, ids, slot } in &mut builds {
        let (pairs, counts) = slot.split_at_mut(2 * layout.bins);
        let lengths = |words: usize| layout.groups.iter().map(move |group| words * group.bins as usize);
        let counts = split_by_lengths(counts, lengths(tables.spec.rules.counts_rows().into()));
        let groups = split_by_lengths(pairs, lengths(2)).into_iter().zip(counts).zip(&sources[*class as usize]);
        queue.extend(groups.map(|((pairs, counts), source)| Run {
            source,
            ids,
            partial: Partial::in_slot(pairs, counts),
        }));
    }
    let shares = thread_pool::map(divide_into_shares(queue, spare), |mut share| {
        for index in 0..share.len() {
            let next = share.get(index + 1).map(|next| next.source.rows_to_prefetch(next.ids));
            let Run { source, ids, partial } = &mut share[index];
            let (pairs, counts) = partial.open(is_first_page);
            sums::add(source, ids, next.filter(|_| super::switches().2).unwrap_or_default(), pairs, counts);
        }
        share
    });
    merge(shares.into_iter().flatten().map(|run| run.partial).collect());
    sparse::add_entries(tables, rows, builds, is_first_page, spare);
}

impl<'a> Run<'a> {
    fn row_cost(&self) -> usize {
        self.source.features.len() + ROW_COST
    }

    /// The cost of clearing the group's bins.
    fn fixed_cost(&self) -> usize {
        self.source.group.bins as usize
    }

    fn cost(&self) -> usize {
        self.fixed_cost() + self.ids.len() * self.row_cost()
    }

    /// Keeps as many rows as fit within `cost`, and returns the rest as a new run. Returns `None`, and keeps every
    /// row, if the rest are too few to be worth a merge or `spare` is too short.
    fn cut(&mut self, cost: usize, spare: &mut &'a mut [i64]) -> Option<Self> {
        let (first_ids, ids) = self.ids.split_at_checked(cost.saturating_sub(self.fixed_cost()) / self.row_cost())?;
        if ids.len() * self.row_cost() < self.fixed_cost().max(SHARE_COSTS[0] / 8) {
            return None;
        }
        let partial = self.partial.new_spare(spare)?;
        self.ids = first_ids;
        Some(Self { source: self.source, ids, partial })
    }
}

/// The number of shares to cut work of this total cost into.
pub fn share_count(cost: usize) -> usize {
    let threads = rayon::current_num_threads();
    let shares_per_thread =
        if threads == 1 { 1 } else { (cost / threads / SHARE_COSTS[1]).clamp(1, MAX_SHARES_PER_THREAD) };
    (cost / SHARE_COSTS[0]).clamp(1, threads * shares_per_thread)
}

/// Cuts the queue into consecutive shares of about equal cost.
fn divide_into_shares<'a>(queue: Vec<Run<'a>>, mut spare: &'a mut [i64]) -> Vec<Vec<Run<'a>>> {
    let mut cost_left = queue.iter().map(Run::cost).sum();
    let count = share_count(cost_left);
    let (mut queue, mut carried) = (queue.into_iter(), None);
    let share = |shares_left: usize| {
        let (mut share, mut cost_budget) =
            (Vec::new(), if shares_left == 1 { usize::MAX } else { cost_left / shares_left });
        while cost_budget > 0
            && let Some(mut run) = carried.take().or_else(|| queue.next())
        {
            cost_left -= run.cost();
            carried = run.cut(cost_budget, &mut spare);
            cost_left += carried.as_ref().map_or(0, Run::cost);
            cost_budget = if carried.is_some() { 0 } else { cost_budget.saturating_sub(run.cost()) };
            share.push(run);
        }
        share
    };
    (1..=count).rev().map(share).collect()
}
