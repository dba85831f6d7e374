//! Partitions each parent node's row ids between its children. The partition is stable, so ids stay ascending and later
//! reads go forwards through memory.
//!
//! The parents' rows are cut into chunks, and each chunk is first partitioned into its own slice of the scratch buffer.
//! A chunk that is a whole parent is copied back at once, while it is still in the cache. The other chunks are copied
//! back afterwards, since their positions depend on each other's counts.
//!
//! A task that starts a root is treated as a split of all the rows. Those in the round's subsample go left, and become
//! the root's rows.

use std::ops::Range;

use super::partition_ids::{PartitionedIds, partition_into};
use super::split_by_lengths;
use super::split_evaluator::SplitEvaluator;
use super::thread_pool::{self, ChunkLimits};
use super::trainer::{PageState, SharedState};
use crate::engine::trees::node::Task;

/// A chunk's ids and its scratch space fit in the L2 cache.
const CHUNK_ROWS: ChunkLimits = ChunkLimits { min: 2048, max: 1 << 16 };
/// Parents differ in size, so each thread gets several chunks to even out the work.
const CHUNKS_PER_THREAD: usize = 2;

struct Parent<'a> {
    task: &'a Task,
    /// The positions of its row ids in `PageState::row_ids`.
    range: Range<usize>,
}

/// Consecutive row ids of one parent.
struct RowIdChunk<'a, 's> {
    task: &'a Task,
    /// The position of the chunk's first id among the parent's ids.
    offset: usize,
    is_whole_parent: bool,
    ids: &'a mut [u32],
    scratch: &'s mut [u32],
}

/// Partitions the rows of one page (a fixed range of the training rows), and records each child's range of ids.
pub fn partition_rows(shared: &SharedState, state: &mut PageState, tasks: &[Task]) {
    let PageState { page, bins, column_major_bins, row_ids, scratch_row_ids, node_ranges, .. } = state;
    let evaluator = SplitEvaluator { shared, page, bins, column_major_bins };
    let tree_ids_start = |task: &Task| shared.tree_row_ids_start(task.class, page);
    let mut parents = Vec::from_iter(tasks.iter().map(|task| {
        let [begin, end] = if task.is_root() { [0, page.rows as u32] } else { node_ranges[task.parent as usize] };
        Parent { task, range: tree_ids_start(task) + begin as usize..tree_ids_start(task) + end as usize }
    }));
    parents.sort_unstable_by_key(|parent| (parent.range.start, parent.range.end));
    let row_count: usize = parents.iter().map(|parent| parent.range.len()).sum();
    let chunk_rows = thread_pool::chunk_length(row_count / CHUNKS_PER_THREAD, CHUNK_ROWS);

    let scratch_slices = split_by_lengths(scratch_row_ids, parents.iter().map(|parent| parent.range.len()));
    let mut chunks = Vec::new();
    for ((ids, scratch), parent) in ids_of_parents(row_ids, &parents).zip(scratch_slices).zip(&parents) {
        let is_whole_parent = ids.len() <= chunk_rows;
        for (index, (ids, scratch)) in ids.chunks_mut(chunk_rows).zip(scratch.chunks_mut(chunk_rows)).enumerate() {
            chunks.push(RowIdChunk { task: parent.task, offset: index * chunk_rows, is_whole_parent, ids, scratch });
        }
    }
    let partitioned_chunks = thread_pool::map(chunks, |chunk| partition_chunk(&evaluator, chunk));

    let (mut remaining_chunks, mut copies) = (&partitioned_chunks[..], Vec::new());
    for (ids, Parent { task, range }) in ids_of_parents(row_ids, &parents).zip(&parents) {
        let parent_chunks = remaining_chunks.split_off(..range.len().div_ceil(chunk_rows)).unwrap_or_default();
        let right_count: usize = parent_chunks.iter().map(|chunk| chunk.reversed_right.len()).sum();
        let (left, right) = ids.split_at_mut(range.len() - right_count);
        let begin = range.start - tree_ids_start(task);
        let [begin, middle, end] = [begin, begin + left.len(), begin + range.len()].map(|position| position as u32);
        let first_child_id = task.first_child_id as usize;
        node_ranges[first_child_id] = [begin, middle];
        if !task.is_root() {
            node_ranges[first_child_id + 1] = [middle, end];
        }
        // A parent of one chunk has been copied back already. If no row goes right, the ids are in their final order.
        if parent_chunks.len() > 1 && right_count > 0 {
            let left_slices = split_by_lengths(left, parent_chunks.iter().map(|chunk| chunk.left.len()));
            let right_slices = split_by_lengths(right, parent_chunks.iter().map(|chunk| chunk.reversed_right.len()));
            copies.extend(parent_chunks.iter().zip(left_slices).zip(right_slices));
        }
    }
    thread_pool::map(copies, |((chunk, left), right)| chunk.copy_to(left, right));
}

/// Each parent's slice of `row_ids`. `parents` must be sorted by their ranges.
fn ids_of_parents<'a>(mut row_ids: &'a mut [u32], parents: &[Parent]) -> impl Iterator<Item = &'a mut [u32]> {
    let mut previous_end = 0;
    parents.iter().filter_map(move |Parent { range, .. }| {
        let gap_length = range.start - previous_end;
        previous_end = range.end;
        row_ids.split_off_mut(..gap_length + range.len())?.get_mut(gap_length..)
    })
}

/// Partitions one chunk into its scratch space. For a root, the ids are initialised first, and the rows in the round's
/// subsample go left. With no subsampling, a root's ids stay where they are, and the result is empty.
fn partition_chunk<'s>(evaluator: &SplitEvaluator, chunk: RowIdChunk<'_, 's>) -> PartitionedIds<'s> {
    let RowIdChunk { task, offset, is_whole_parent, ids, scratch } = chunk;
    let partitioned = if task.is_root() {
        ids.iter_mut().enumerate().for_each(|(index, id)| *id = (offset + index) as u32);
        let Some(sample_threshold) = evaluator.shared.spec.subsample_threshold else {
            return PartitionedIds::default();
        };
        let (sample_stream, first_row) = (evaluator.shared.round_input.row_sample_rng, evaluator.page.first_row as u64);
        partition_into(ids, scratch, |ids, goes_left| {
            for (goes_left, &id) in goes_left.iter_mut().zip(ids) {
                *goes_left = sample_stream.draw(first_row + u64::from(id)) < sample_threshold;
            }
        })
    } else {
        partition_into(ids, scratch, |ids, goes_left| evaluator.evaluate(task.parent, ids, goes_left))
    };
    if is_whole_parent {
        let (left, right) = ids.split_at_mut(partitioned.left.len());
        partitioned.copy_to(left, right);
    }
    partitioned
}
