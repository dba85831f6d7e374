//! Upper bounds on the size of a round's trees.
//!
//! To expand a node is to partition its rows and find its children's best splits. Trees grow in steps. A step runs a
//! batch of tasks, each of which expands one node or starts one root.

use crate::config::TreeParams;

/// The maximum number of tasks in a step. It is limited because a single thread block schedules the work on all the
/// step's histograms, of which each task has up to two.
pub const MAX_TASKS: usize = 512;
/// The maximum number of leaves in a leaf-wise tree whose steps the device may plan without waiting for the host.
pub const MAX_DEVICE_PLANNED_LEAVES: u32 = 256;
/// When the device plans a step, the host must launch enough thread blocks for the most tasks that the step could have.
/// With more leaves × features than this, the idle thread blocks cost more than waiting for the host would.
const MAX_DEVICE_PLANNED_LEAVES_TIMES_FEATURES: usize = 1 << 15;
/// A tree with fewer rows than this leaves the device partly idle, so several such trees share each kernel launch.
const ROWS_TO_FILL_DEVICE: usize = 1 << 25;
const MAX_CONCURRENT_TREES: usize = 16;
/// A step stores candidate splits for each feature of each task. This limits their memory.
const MAX_TASKS_TIMES_FEATURES: usize = 1 << 21;

#[derive(Debug, Clone, Copy)]
pub struct TreeShape {
    /// The number of trees in a round.
    pub trees_per_round: usize,
    /// The number of trees that grow at the same time, each with its own partition of the rows.
    pub concurrent_trees: usize,
    /// 0 means no limit.
    pub max_depth: u32,
    /// 0 means no limit, and depth-wise growth. Otherwise, trees grow leaf-wise.
    pub max_leaves: u32,
    /// The maximum number of leaves, given that each needs `min_child_rows` rows.
    pub max_fillable_leaves: usize,
    /// Leaf-wise growth may expand a node speculatively, before it knows that the tree will keep the node's split. This
    /// is how far ahead it looks for such nodes, as a fraction of the splits that the tree may still make.
    pub lookahead_fraction: f64,
    /// The maximum number of tasks in a step: `MAX_TASKS`, or fewer for a very wide table.
    task_limit: usize,
}

impl TreeShape {
    pub fn new(params: &TreeParams, class_count: usize, row_count: usize, lookahead: f64) -> Self {
        let concurrent_trees = (ROWS_TO_FILL_DEVICE / row_count).clamp(1, class_count.min(MAX_CONCURRENT_TREES));
        let max_fillable_leaves = (row_count / params.min_child_rows.max(1) as usize).max(1);
        Self {
            trees_per_round: class_count,
            concurrent_trees,
            max_depth: params.max_depth,
            max_leaves: params.max_leaves,
            max_fillable_leaves,
            lookahead_fraction: lookahead,
            task_limit: MAX_TASKS,
        }
    }

    /// Lowers the number of tasks in a step if the table is very wide.
    pub fn with_feature_count(self, feature_count: usize) -> Self {
        Self {
            task_limit: (MAX_TASKS_TIMES_FEATURES / feature_count.max(1)).clamp(self.concurrent_trees, MAX_TASKS),
            ..self
        }
    }

    pub fn with_full_lookahead(self) -> Self {
        Self { lookahead_fraction: 1.0, ..self }
    }

    /// Whether the children of a node at `depth` could split, and so need histograms.
    pub fn may_expand(&self, depth: u32) -> bool {
        self.max_depth == 0 || depth + 1 < self.max_depth
    }

    /// The maximum number of histograms that one tree holds at once. A leaf-wise tree expands fewer than
    /// `max_leaves` nodes whose splits it keeps, and at most as many again speculatively.
    pub fn max_histograms(&self) -> usize {
        let by_depth = self.max_histograms_by_depth().unwrap_or(usize::MAX);
        let by_leaves = if self.max_leaves > 0 { 2 * self.max_leaves as usize } else { usize::MAX };
        by_depth.min(by_leaves).min(self.max_fillable_leaves)
    }

    /// The number of nodes in a full level at the deepest depth that needs histograms. `None` if there is no depth
    /// limit, or if it is too large to matter.
    fn max_histograms_by_depth(&self) -> Option<usize> {
        (1..=32).contains(&self.max_depth).then(|| 1 << (self.max_depth - 1))
    }

    /// The maximum number of nodes that all of a round's trees store.
    pub fn max_nodes(&self) -> usize {
        self.trees_per_round * 2 * self.max_histograms()
    }

    pub fn max_tasks_per_step(&self) -> usize {
        (self.concurrent_trees * self.max_histograms().div_ceil(2)).min(self.task_limit)
    }

    /// Whether a round is one leaf-wise tree that is small enough for the device to plan its steps.
    pub fn suits_device_planning(&self, feature_count: usize) -> bool {
        self.trees_per_round == 1
            && (3..=MAX_DEVICE_PLANNED_LEAVES).contains(&self.max_leaves)
            && self.max_leaves as usize * feature_count <= MAX_DEVICE_PLANNED_LEAVES_TIMES_FEATURES
    }

    /// Whether the trees are depth-wise, and have enough rows for every level up to the depth limit to be full. The
    /// host can then plan a task for every possible node before any split is known.
    pub fn can_plan_all_levels(&self) -> bool {
        let is_depth_wise = self.max_leaves == 0;
        is_depth_wise && self.max_histograms_by_depth() == Some(self.max_histograms())
    }
}
