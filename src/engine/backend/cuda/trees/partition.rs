//! Draws the round's sample of rows, and partitions each parent's rows between its children. A page is a range of the
//! table's rows, and a tile is the `TILE` rows of one node that a thread block partitions at once.

use super::arguments::{PageView, Step};
use super::kernels::TILE;
use super::state::State;
use crate::support::error::Result;

/// A slot is the buffer for one node's histogram. A thread block clears this many of its 64-bit words at a time.
pub const CLEAR_CHUNK_WORDS: u32 = 4096;
/// `partition_interleaved_rows` takes all the nodes' tiles in row order, but tiles that are in progress together finish
/// in any order. To keep the rows roughly in order, it gets only one block for this many tiles.
const MIN_INTERLEAVED_TILES_PER_BLOCK: usize = 4;

pub fn sample_rows(state: &State) -> Result<()> {
    let mut sampled_pages = state.training_pages().filter(|page| !page.sampled_rows.is_null());
    let kernel = &state.kernels.sample_rows;
    sampled_pages
        .try_for_each(|page| kernel.launch(((page.row_count as usize).div_ceil(TILE), 1), (state.context(), page)))
}

/// Partitions a page's rows for a step, which is a batch of tasks that each expand one node. For the first page, this
/// also clears the slots that the step sums into.
pub fn partition_page(state: &State, page: &PageView, step: Step) -> Result<()> {
    let (kernels, context, task_count) = (&state.kernels, state.step_context(step), step.task_count as usize);
    let clear_chunks_per_task =
        if page.first_row == 0 { context.histogram_words.div_ceil(CLEAR_CHUNK_WORDS) } else { 0 };
    // Each tree's nodes have at most all the page's rows between them, and each task may end with a partly filled tile.
    let max_row_tiles =
        if step.has_only_roots { 0 } else { state.spec.concurrent_trees * page.row_count as usize / TILE + task_count };
    let (kernel, row_block_count) = if state.interleaves_nodes(page) {
        (&kernels.partition_interleaved_rows, max_row_tiles.div_ceil(MIN_INTERLEAVED_TILES_PER_BLOCK))
    } else if page.has_sparse_features() {
        (&kernels.partition_sparse_rows, max_row_tiles)
    } else {
        (&kernels.partition_rows, max_row_tiles)
    };
    let block_count = (row_block_count + task_count * clear_chunks_per_task as usize).min(kernel.resident_blocks);
    kernel.launch((block_count, 1), (context, *page, step.tasks, step.task_count, clear_chunks_per_task))
}
