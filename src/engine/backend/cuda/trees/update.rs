//! Adds the round's trees to the margins, which are the raw predictions.

use super::arguments::PageView;
use super::state::State;
use crate::support::error::Result;

/// The most nodes, and the longest row of bin indices, that the faster kernel `add_staged_trees` can stage (copy to
/// shared memory).
pub const MAX_STAGED_NODES: usize = 2048;
pub const MAX_STAGED_ROW_BYTES: usize = 64;

pub fn add_trees(state: &State) -> Result<()> {
    state.for_each_page(|page| add_trees_to_page(state, page))
}

/// Updates the margins of one page, which is a range of rows.
pub fn add_trees_to_page(state: &State, page: &PageView) -> Result<()> {
    let (layout, context, node_count) = (&state.layout, state.context(), state.nodes.len());
    let fits_in_shared_memory = node_count <= MAX_STAGED_NODES && layout.row_bytes <= MAX_STAGED_ROW_BYTES;
    if fits_in_shared_memory && layout.sparse_features().is_empty() {
        let kernel = &state.kernels.add_staged_trees;
        let arguments = (context, *page, node_count as u32, layout.groups.len() as u32);
        return kernel.launch((kernel.grid_stride_blocks(page.row_count as usize, 1), 1), arguments);
    }
    let kernel = &state.kernels.add_trees;
    kernel.launch(
        (page.row_count.div_ceil(kernel.threads_per_block) as usize, state.spec.trees_per_round()),
        (context, *page),
    )
}
