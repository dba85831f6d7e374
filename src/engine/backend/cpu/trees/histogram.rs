//! Builds the histograms of the nodes that one step of tree growth creates, and divides that work among the threads.
//!
//! The work is a queue with one entry for each node and feature group. A *narrow* table, one with few features and a
//! small histogram, has just one entry for each node. The queue is cut into jobs of equal cost. Most entries are summed
//! straight into the node's *slot*, the buffer that holds its histogram. Only where a cut falls inside an entry are the
//! rows after the cut summed into a partial histogram, and merged afterwards.

use super::add_narrow_rows::{NarrowSource, add_narrow_rows};
use super::add_rows::{GroupSource, UpcomingRows, add_rows};
use super::partial::{PartialHistogram, merge};
use super::trainer::{PageState, SharedState, TaskSlots};
use super::{sparse, split_by_lengths, thread_pool};
use crate::engine::trees::node::Task;

/// The cost of fetching one row. The unit of cost is one addition to a bin.
pub const ROW_FETCH_COST: usize = 6;
/// The smallest job that is worth giving to a thread.
const MIN_JOB_COST: usize = 1 << 15;
/// The last rows of an entry are cut off for another job only if they cost at least this much.
const MIN_REMAINDER_COST: usize = MIN_JOB_COST / 8;
/// A thread gets several jobs only if each costs at least this much.
const MIN_EXTRA_JOB_COST: usize = 1 << 19;
/// More jobs even out the differences that cache misses make, but each extra job may need a merge.
const MAX_JOBS_PER_THREAD: usize = 4;

/// A node whose histogram is to be summed from its rows.
pub struct NodeRows<'a> {
    pub class: u32,
    /// The node's row ids.
    pub ids: &'a [u32],
    pub slot: &'a mut [i64],
}

/// Features whose histograms are built together, with their bin indices and one class's gradients.
enum Source<'a> {
    Group(GroupSource<'a>),
    /// Both feature groups of a narrow table.
    Narrow(NarrowSource<'a>),
}

impl<'a> Source<'a> {
    /// The sources that cover all the feature groups, in the order of their bins in a histogram.
    fn all(shared: &'a SharedState, state: &'a PageState, class: u32) -> Vec<Self> {
        let groups =
            Vec::from_iter(shared.layout.groups.iter().map(|group| GroupSource::new(shared, state, class, group)));
        match NarrowSource::new(&groups) {
            Some(source) => vec![Self::Narrow(source)],
            None => groups.into_iter().map(Self::Group).collect(),
        }
    }

    fn bin_count(&self) -> usize {
        match self {
            Self::Group(source) => source.group.bin_count as usize,
            Self::Narrow(source) => source.bin_count(),
        }
    }

    fn usable_feature_count(&self) -> usize {
        match self {
            Self::Group(source) => source.usable_feature_offsets.len(),
            Self::Narrow(source) => source.usable_feature_count(),
        }
    }
}

/// An entry of the work queue, or part of one: a slice of a node's row ids, to be summed for one source's features.
struct Segment<'a> {
    source: &'a Source<'a>,
    ids: &'a [u32],
    partial: PartialHistogram<'a>,
}

/// Adds the rows of a page (a block of binned rows) to the tasks' histogram slots. A task creates a root, or a node's
/// two children. For the first page, the slots are cleared first.
pub fn build_histograms(
    shared: &SharedState,
    state: &PageState,
    tasks: &[Task],
    slots: Vec<TaskSlots>,
    scratch: &mut [i64],
) {
    let (layout, is_first_page) = (&shared.layout, state.page.first_row == 0);
    let mut nodes_to_build = Vec::new();
    let mut sources_by_class: Vec<Vec<Source>> = Vec::from_iter((0..shared.spec.trees_per_round()).map(|_| Vec::new()));
    for (task, slots) in tasks.iter().zip(slots) {
        let built_children = task.child_built_in_each_slot(&shared.nodes[task.parent as usize]);
        let tree_row_ids = &state.row_ids[shared.tree_row_ids_start(task.class, &state.page)..];
        let first_child_id = task.first_child_id as usize;
        for (child_index, slot) in
            built_children.into_iter().zip(slots).filter_map(|(child_index, slot)| child_index.zip(slot))
        {
            let [begin, end] = state.node_ranges[first_child_id + child_index];
            nodes_to_build.push(NodeRows { class: task.class, ids: &tree_row_ids[begin as usize..end as usize], slot });
        }
        let class_sources = &mut sources_by_class[task.class as usize];
        if class_sources.is_empty() {
            *class_sources = Source::all(shared, state, task.class);
        }
    }

    let count_words_per_bin = usize::from(shared.spec.rules.counts_rows());
    let mut queue = Vec::new();
    for NodeRows { class, ids, slot } in &mut nodes_to_build {
        // A slot has each bin's gradient and hessian sums, and then each bin's row count if rows are counted.
        let (bin_sums, counts) = slot.split_at_mut(2 * layout.bin_count);
        let sources = &sources_by_class[*class as usize];
        let lengths = |words_per_bin: usize| sources.iter().map(move |source| words_per_bin * source.bin_count());
        let counts = split_by_lengths(counts, lengths(count_words_per_bin));
        let slices = split_by_lengths(bin_sums, lengths(2)).into_iter().zip(counts).zip(sources);
        queue.extend(slices.map(|((bin_sums, counts), source)| Segment {
            source,
            ids,
            partial: PartialHistogram::in_slot(bin_sums, counts),
        }));
    }
    let finished_jobs = thread_pool::map(divide_into_jobs(queue, scratch), |mut job| {
        let mut remaining_segments = &mut job[..];
        while let Some(segment) = remaining_segments.split_off_first_mut() {
            segment.sum_rows(remaining_segments.first(), is_first_page);
        }
        job
    });
    merge(finished_jobs.into_iter().flatten().map(|segment| segment.partial).collect());
    sparse::add_to_histograms(shared, state, nodes_to_build, is_first_page, scratch);
}

impl<'a> Segment<'a> {
    /// Adds the rows to the segment's histogram, and prefetches the first rows of the `next` segment.
    fn sum_rows(&mut self, next: Option<&Self>, is_first_page: bool) {
        // A slot accumulates over the pages, but the scratch buffer is merged into it after each page.
        if is_first_page || self.partial.is_in_scratch {
            self.partial.clear_from(0);
        }
        let (bin_sums, counts) = self.partial.sums_and_counts();
        match self.source {
            Source::Group(source) => {
                let next_rows = match next {
                    Some(Self { source: Source::Group(next_source), ids, .. }) => next_source.rows_to_prefetch(ids),
                    _ => UpcomingRows::default(),
                };
                add_rows(source, self.ids, next_rows, bin_sums, counts);
            }
            Source::Narrow(source) => {
                add_narrow_rows(source, self.ids, next.map_or(&[], |next| next.ids), bin_sums, counts);
            }
        }
    }

    fn row_cost(&self) -> usize {
        self.source.usable_feature_count() + ROW_FETCH_COST
    }

    /// The cost of clearing the source's bins.
    fn fixed_cost(&self) -> usize {
        self.source.bin_count()
    }

    fn cost(&self) -> usize {
        self.fixed_cost() + self.ids.len() * self.row_cost()
    }

    /// Keeps as many rows as fit within `cost`, and returns the rest as a new segment. Returns `None`, and keeps every
    /// row, if the rest are too few to be worth a merge or `scratch` is too short.
    fn split_off(&mut self, cost: usize, scratch: &mut &'a mut [i64]) -> Option<Self> {
        let kept_row_count = cost.saturating_sub(self.fixed_cost()) / self.row_cost();
        let (kept_ids, remaining_ids) = self.ids.split_at_checked(kept_row_count)?;
        if remaining_ids.len() * self.row_cost() < self.fixed_cost().max(MIN_REMAINDER_COST) {
            return None;
        }
        let partial = self.partial.another_in_scratch(scratch)?;
        self.ids = kept_ids;
        Some(Self { source: self.source, ids: remaining_ids, partial })
    }
}

/// The number of jobs to cut work of this total cost into.
pub fn job_count(cost: usize) -> usize {
    let threads = rayon::current_num_threads();
    let jobs_per_thread =
        if threads == 1 { 1 } else { (cost / threads / MIN_EXTRA_JOB_COST).clamp(1, MAX_JOBS_PER_THREAD) };
    (cost / MIN_JOB_COST).clamp(1, threads * jobs_per_thread)
}

/// Cuts the queue into consecutive jobs of about equal cost.
fn divide_into_jobs<'a>(queue: Vec<Segment<'a>>, mut scratch: &'a mut [i64]) -> Vec<Vec<Segment<'a>>> {
    let mut remaining_cost = queue.iter().map(Segment::cost).sum();
    let total_jobs = job_count(remaining_cost);
    let (mut queue, mut cut_off_segment) = (queue.into_iter(), None);
    let next_job = |remaining_jobs: usize| {
        let (mut job, mut cost_budget) =
            (Vec::new(), if remaining_jobs == 1 { usize::MAX } else { remaining_cost / remaining_jobs });
        while cost_budget > 0
            && let Some(mut segment) = cut_off_segment.take().or_else(|| queue.next())
        {
            remaining_cost -= segment.cost();
            cut_off_segment = segment.split_off(cost_budget, &mut scratch);
            remaining_cost += cut_off_segment.as_ref().map_or(0, Segment::cost);
            cost_budget = if cut_off_segment.is_some() { 0 } else { cost_budget.saturating_sub(segment.cost()) };
            job.push(segment);
        }
        job
    };
    (1..=total_jobs).rev().map(next_job).collect()
}
