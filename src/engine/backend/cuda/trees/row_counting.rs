//! Decides when a leaf-wise tree's histograms must count rows, for `min_child_rows`.
//!
//! Counting makes histograms about 1.5 times as costly, and on a large table the minimum seldom matters. So a tree is
//! first grown as if there were no minimum. It is kept if its hessian sums prove that every leaf has enough rows.
//! Otherwise it is grown again with counts, which is called a regrowth.
//!
//! A tree that is kept is the same one that counting would give. The minimum only removes candidate splits, and every
//! split in the tree meets it, so each is still its node's best. A leaf that was not split can only lose gain when
//! candidates are removed, so it would still not be chosen.

use crate::engine::trees::binning::Layout;
use crate::engine::trees::spec::BoostingSpec;

/// The number of trees that count rows after the first regrowth. It doubles with each further regrowth, so a run
/// regrows few trees however often the minimum matters.
const FIRST_BACKOFF_TREES: u32 = 8;

pub enum RowCountingPolicy {
    Never,
    Always,
    WhenNeeded {
        /// The number of trees that are still to count rows because of the last regrowth.
        remaining_trees: u32,
        /// The number of trees that will count rows after the next regrowth.
        backoff_trees: u32,
    },
}

impl RowCountingPolicy {
    pub fn new(spec: &BoostingSpec, layout: &Layout) -> Self {
        let shape = &spec.problem_size.tree_shape;
        // With noisy gains or column sampling by node, a node's chosen split need not be the one with the highest gain.
        // If the minimum ruled out that split, the node could get one with a higher gain, so the argument above fails.
        let samples_columns_by_node = spec.constraints.node_colsample_threshold != u64::MAX;
        let takes_highest_gain = spec.rules.random_strength == 0.0 && !samples_columns_by_node;
        // The tree's buffers are sized from `max_histograms()`. With few training rows, that number is capped at
        // `max_fillable_leaves`, the most leaves that can each have `min_child_rows` rows. A tree that ignores the
        // minimum might then not fit.
        let fits_without_minimum = shape.max_histograms() < shape.max_fillable_leaves;
        if !spec.rules.counts_rows() {
            Self::Never
        } else if takes_highest_gain && fits_without_minimum && layout.sparse_features().is_empty() {
            Self::WhenNeeded { remaining_trees: 0, backoff_trees: FIRST_BACKOFF_TREES }
        } else {
            Self::Always
        }
    }

    /// Returns whether the next tree is to count rows from the start.
    pub fn start_tree(&mut self) -> bool {
        match self {
            Self::Never | Self::WhenNeeded { remaining_trees: 0, .. } => false,
            Self::Always => true,
            Self::WhenNeeded { remaining_trees, .. } => {
                *remaining_trees -= 1;
                true
            }
        }
    }

    /// Records that a tree had to be grown again, with counts.
    pub fn record_regrowth(&mut self) {
        if let Self::WhenNeeded { remaining_trees, backoff_trees } = self {
            *remaining_trees = *backoff_trees;
            *backoff_trees = backoff_trees.saturating_mul(2);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_regrowth_doubles_the_trees_that_count_rows() {
        let mut policy = RowCountingPolicy::WhenNeeded { remaining_trees: 0, backoff_trees: FIRST_BACKOFF_TREES };
        let mut regrown_trees = Vec::new();
        for tree in 0..200 {
            if !policy.start_tree() {
                policy.record_regrowth();
                regrown_trees.push(tree);
            }
        }
        assert_eq!(regrown_trees, [0, 9, 26, 59, 124]);
    }
}
