//! Launches split finding for sparse features. Each thread block scans many features, and keeps one candidate split.

use super::arguments::Step;
use super::kernels::THREADS;
use super::state::State;
use crate::engine::trees::binning::LayoutDimensions;
use crate::support::error::Result;

/// The number of lanes of a warp that scan one feature's bins together.
pub const LANES_PER_FEATURE: u32 = 8;

/// The number of blocks that scan one node's sparse features. It is capped at the thread count of the `choose_splits`
/// kernel, so that each thread there reads at most one block's candidate.
pub fn scan_block_count(sparse_feature_count: usize) -> usize {
    sparse_feature_count.div_ceil((THREADS / LANES_PER_FEATURE) as usize).min(THREADS as usize)
}

/// The number of candidate splits that a node has: one for each dense feature, and one for each thread block that scans
/// sparse features.
pub fn candidate_count(layout: &LayoutDimensions) -> usize {
    layout.feature_count - layout.sparse_feature_count + scan_block_count(layout.sparse_feature_count)
}

/// Finds the candidate splits on sparse features for the nodes that `step`, a batch of node expansions, creates.
pub fn find_candidates(state: &State, step: Step) -> Result<()> {
    let grid = (scan_block_count(state.layout.sparse_features().len()), step.task_count as usize);
    state.kernels.split_sparse.launch(grid, (state.step_context(step), step.tasks))
}
