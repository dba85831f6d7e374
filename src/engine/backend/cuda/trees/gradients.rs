//! Computes gradients in two passes over all the pages (chunks of rows): the first measures the gradients' range, and
//! the second quantises them to integers.

use super::exchange;
use super::state::State;
use crate::support::error::Result;

/// The number of rows that a thread of the gradient kernels loads at once, so that the loads' latencies overlap.
pub const ROWS_PER_THREAD: usize = 4;

pub fn compute_gradients(state: &State) -> Result<()> {
    let (kernels, context, trees_per_round) = (&state.kernels, state.context(), state.spec.trees_per_round());
    // LambdaRank and softmax first compute values for each row, which the two passes then read.
    if let Some(margin_sorter) = state.margin_sorter.as_ref().filter(|_| state.spec.loss.objective.is_ranking()) {
        margin_sorter.compute_lambda_gradients(state)?;
    }
    for page in state.training_pages().filter(|_| state.spec.loss.objective.is_multiclass()) {
        let kernel = &kernels.compute_softmax_normalisers;
        kernel.launch((kernel.grid_stride_blocks(page.row_count as usize, 1), 1), (context, page))?;
    }
    let passes = match state.uses_specialised_kernels() {
        true => [&kernels.find_gradient_range_specialised, &kernels.quantise_gradients_specialised],
        false => [&kernels.find_gradient_range, &kernels.quantise_gradients],
    };
    for kernel in passes {
        for page in state.training_pages() {
            let block_count =
                kernel.grid_stride_blocks((page.row_count as usize).div_ceil(ROWS_PER_THREAD), trees_per_round);
            kernel.launch((block_count, trees_per_round), (context, page))?;
        }
        // Each pass gathers statistics of the gradients, which are combined over the MPI ranks.
        exchange::merge_gradient_scales(state)?;
    }
    Ok(())
}
