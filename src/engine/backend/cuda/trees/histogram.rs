//! Launches the kernels that add a page (a range of rows) to the histograms of a step (a batch of nodes that are
//! expanded together).

use super::arguments::{PageView, Step};
use super::state::State;
use crate::engine::trees::binning::{Layout, Page};
use crate::support::error::Result;

/// With at least this many groups of features, each thread block goes through many small histograms in a step.
const MANY_GROUPS: usize = 16;

/// If a parent has fewer rows than this limit, a single thread block sums all of a child's rows for each group of
/// features that are stored together. With more groups there is more work for the other blocks, so one block can take
/// more rows without holding them up.
pub fn single_block_row_limit(layout: &Layout, page: &Page) -> u32 {
    const ROWS_PER_GROUP: usize = 512;
    const MAX_ROWS: usize = 32_768;
    if page.first_row > 0 || !layout.sparse_features().is_empty() {
        return 0;
    }
    (ROWS_PER_GROUP * layout.groups.len()).min(MAX_ROWS) as u32
}

pub fn add_page_to_histograms(state: &State, page: &PageView, step: Step) -> Result<()> {
    let (kernels, context, layout) = (&state.kernels, state.step_context(step), &state.layout);
    // Interleaving makes a step's nodes pass through the page together, so that they share cache lines. That is no help
    // to roots, which read consecutive rows, or to a step that expands only one node.
    let is_interleaved = state.interleaves_nodes(page) && !step.has_only_roots && step.task_count > 1;
    // Some cards have only enough shared memory for one block on each multiprocessor, however few its threads.
    let fits_two_blocks = kernels.sum_many_group_histograms.resident_blocks > kernels.sum_histograms.resident_blocks;
    let sum_histograms = if layout.groups.len() >= MANY_GROUPS && fits_two_blocks {
        &kernels.sum_many_group_histograms
    } else if is_interleaved {
        &kernels.sum_interleaved_histograms
    } else {
        &kernels.sum_histograms
    };
    // Counting rows takes a second pass, unless there is a kernel that both sums the gradients and counts the rows.
    let passes: &[_] = match &state.counting_kernels {
        _ if !step.counts_rows => &[sum_histograms],
        Some(counting_kernels) => &[&counting_kernels.sum_and_count_histograms],
        None => &[sum_histograms, &kernels.count_histograms],
    };
    let arguments = (context, *page, step.tasks, step.task_count, layout.groups.len() as u32, layout.row_bytes as u32);
    // The kernels divide the work among as many blocks as the GPU can run at once.
    if !layout.groups.is_empty() {
        passes.iter().try_for_each(|kernel| kernel.launch((kernel.resident_blocks, 1), arguments))?;
    }
    // Sparse features have their own kernels. A page may have such features but no nonzero entries.
    if page.has_sparse_features() {
        kernels.schedule_histograms.launch((1, 1), (context, *page, step.tasks, step.task_count))?;
    }
    if !page.sparse_entries.is_null() {
        kernels.sum_sparse_histograms.launch((kernels.sum_sparse_histograms.resident_blocks, 1), (context, *page))?;
    }
    Ok(())
}
