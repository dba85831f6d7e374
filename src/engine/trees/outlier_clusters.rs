//! Distinguishes a small real cluster of extreme targets from scattered outliers, by fitting one shallow tree to a
//! target that is 1 in the extreme rows and 0 elsewhere.

use super::binned::{AlreadyBinned, BinnedTable};
use super::booster::Booster;
use super::initial_state::InitialState;
use super::outliers::MIN_CLUSTER_ROWS;
use super::training::build_spec;
use super::tree::{Tree, TreeNode};
use crate::config::{Objective, Schedule, TreeParams};
use crate::data::{Dataset, TargetSpec};
use crate::engine::progress::SilentObserver;
use crate::engine::rounds::Checkpointing;
use crate::support::error::Result;

/// A deeper tree could isolate any small set of rows.
const TREE_DEPTH: u32 = 3;
/// A leaf with enough extreme rows counts as a cluster if they make up half of it, or are this many times as common in
/// it as in the whole table.
const MIN_LIFT: f64 = 100.0;

/// Whether the features separate at least half of `extreme_rows` from the other training rows. `extreme_rows` are the
/// indices of the training rows with extreme targets. In distributed training, every MPI rank must call this.
pub fn features_isolate_rows(
    binned: &BinnedTable,
    data: &Dataset,
    params: &TreeParams,
    extreme_rows: &[usize],
) -> Result<bool> {
    let mut indicator = vec![0.0; data.train_targets.len()];
    extreme_rows.iter().for_each(|&row| indicator[row] = 1.0);
    // In distributed training, these are the rows that this process (MPI rank) holds.
    let local_rows = data.rank_rows();
    let data = Dataset {
        features: data.features.clone(),
        target: TargetSpec { objective: Objective::SquaredError, ..TargetSpec::default() },
        train_targets: indicator,
        valid_targets: vec![0.0; data.valid_targets.len()],
        weights: None,
        exposures: None,
        offsets: None,
        queries: None,
        recipe: data.recipe.clone(),
        // The features are read from `binned`, so the source has none.
        source: Box::new(AlreadyBinned(local_rows.clone())),
    };
    let defaults = TreeParams::default();
    let params = TreeParams {
        schedule: Schedule { rounds: 1, ..defaults.schedule },
        learning_rate: 1.0,
        max_depth: TREE_DEPTH,
        l2: Some(0.0),
        min_child_weight: Some(MIN_CLUSTER_ROWS as f64),
        subsample: 1.0,
        colsample: 1.0,
        random_thresholds: false,
        random_strength: 0.0,
        // Categorical splits test one level only, since a set of an id column's levels could pick out any few rows.
        max_one_hot: u32::MAX,
        memory_budget: params.memory_budget,
        histogram_slots: params.histogram_slots,
        ..defaults
    };
    let initial_state = InitialState::new(&data, &params)?;
    let (spec, _) = build_spec(binned, &data, &params, &initial_state)?;
    // The base score is the mean of the 0/1 target.
    let overall_extreme_fraction = initial_state.base_score[0];
    let training_result = Booster::new(binned, &params, &spec, &local_rows, initial_state.labels)?
        .run(Checkpointing::default(), &mut SilentObserver)?;

    let isolated_row_count = |leaf: &TreeNode| {
        // Every row's hessian is 1, so a leaf's weight is its row count. Its prediction is its fraction of extreme
        // rows.
        let leaf_row_count = f64::from(leaf.weight);
        let extreme_count = ((overall_extreme_fraction + f64::from(leaf.value)) * leaf_row_count).round();
        let is_cluster = extreme_count >= MIN_CLUSTER_ROWS as f64
            && extreme_count >= leaf_row_count * (MIN_LIFT * overall_extreme_fraction).min(0.5);
        if is_cluster { extreme_count } else { 0.0 }
    };
    let leaves = training_result.trees.iter().flat_map(|Tree(nodes)| nodes).filter(|node| node.split.is_none());
    Ok(2.0 * leaves.map(isolated_row_count).sum::<f64>() >= extreme_rows.len() as f64)
}
