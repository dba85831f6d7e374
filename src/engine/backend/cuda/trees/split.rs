//! Launches split finding: sibling subtraction, the search for each new node's best split, and writing its record.

use super::arguments::Step;
use super::driver::ConstPtr;
use super::sparse;
use super::state::State;
use crate::support::error::Result;

pub fn find(state: &State, step: Step) -> Result<()> {
    let (kernels, context, tasks) = (&state.kernels, state.context(), step.count as usize);
    let (features, categories) = (state.layout.dense().len(), state.categories.len());
    if categories < features {
        let kernel = if state.spec.rules.random_thresholds != 0 {
            &kernels.split_numbers_at_random
        } else if state.spec.constraints.is_bounded() {
            &kernels.split_bounded_numbers
        } else {
            &kernels.split_numbers
        };
        kernel.launch((features.div_ceil(kernel.threads as usize / 32), tasks), (context, step.tasks))?;
    }
    kernels.subtract_categories.launch((categories, tasks), (context, step.tasks))?;
    kernels.split_categories.launch((2 * categories, tasks), (context, step.tasks))?;
    sparse::find_splits(state, step)?;
    kernels.choose_splits.launch((2, tasks), (context, step.tasks))
}

/// Turns nodes into leaves. `ids` is the device address of `count` node ids.
pub fn close(state: &State, ids: ConstPtr<u32>, count: usize) -> Result<()> {
    let kernel = &state.kernels.close_nodes;
    kernel.launch((count.div_ceil(kernel.threads as usize), 1), (state.context(), ids, count as u32))
}
