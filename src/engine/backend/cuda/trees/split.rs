//! Launches split finding: sibling subtraction, the search for each new node's best split, and writing the node.
//!
//! A tree grows in steps, and a step is a batch of tasks. Each task creates the two children of one node, or one root.

use super::arguments::Step;
use super::driver::ConstPtr;
use super::sparse;
use super::state::State;
use crate::support::error::Result;

const CHILDREN_PER_TASK: usize = 2;

/// Finds the best split of each node that a step creates.
pub fn find_splits(state: &State, step: Step) -> Result<()> {
    find_candidates(state, step)?;
    state
        .kernels
        .choose_splits
        .launch((CHILDREN_PER_TASK, step.task_count as usize), (state.step_context(step), step.tasks))
}

/// For each node that a step creates, finds one candidate split per feature: the best on that feature.
pub fn find_candidates(state: &State, step: Step) -> Result<()> {
    let (kernels, context, task_count) = (&state.kernels, state.step_context(step), step.task_count as usize);
    let (dense_feature_count, category_feature_count) =
        (state.layout.dense_features().len(), state.category_features.len());
    let has_dense_numeric_features = category_feature_count < dense_feature_count;
    if has_dense_numeric_features {
        find_thresholds(state, step)?;
    }
    kernels.subtract_category_histograms.launch((category_feature_count, task_count), (context, step.tasks))?;
    kernels.split_categories.launch((CHILDREN_PER_TASK * category_feature_count, task_count), (context, step.tasks))?;
    sparse::find_candidates(state, step)
}

/// Finds the best threshold of each dense numeric feature.
fn find_thresholds(state: &State, step: Step) -> Result<()> {
    let (kernels, rules, dense_feature_count) =
        (&state.kernels, &state.spec.rules, state.layout.dense_features().len());
    let (task_count, arguments) = (step.task_count as usize, (state.step_context(step), step.tasks));
    if rules.random_thresholds != 0 {
        let kernel = &kernels.split_numeric_at_random;
        // One warp for each feature.
        let warps_per_block = kernel.threads_per_block as usize / 32;
        return kernel.launch((dense_feature_count.div_ceil(warps_per_block), task_count), arguments);
    }
    // The `bounded` kernels can clamp leaf values, and the `counted` ones read row counts from the histograms.
    let kernel = match (state.spec.constraints.may_clamp_leaf_values(), step.counts_rows) {
        (false, false) => &kernels.split_numeric,
        (false, true) => &kernels.split_numeric_counted,
        (true, false) => &kernels.split_numeric_bounded,
        (true, true) => &kernels.split_numeric_bounded_counted,
    };
    kernel.launch((dense_feature_count, task_count), arguments)
}

/// Turns nodes into leaves, although a split was found for them. `ids` is the device address of `count` node ids.
pub fn make_leaves(state: &State, ids: ConstPtr<u32>, count: usize) -> Result<()> {
    let kernel = &state.kernels.make_leaves;
    kernel.launch((count.div_ceil(kernel.threads_per_block as usize), 1), (state.context(), ids, count as u32))
}
