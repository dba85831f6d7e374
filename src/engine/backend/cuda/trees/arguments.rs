//! The structs that boosting's kernels take as arguments, or keep in device memory. A pointer is null for an array that
//! the run does not have.
//!
//! A task expands one node or starts one root, and a step is a batch of tasks. A feature's position is its index in
//! `TreeContext::features`.

use bytemuck::{Pod, Zeroable};

use super::driver::{ConstPtr, Ptr};
use crate::engine::backend::cuda::DeviceClock;
use crate::engine::trees::binning::{Feature, Group, Page};
use crate::engine::trees::fixed_point::GradientScale;
pub use crate::engine::trees::growth::MAX_TASKS;
use crate::engine::trees::node::{Node, Sum, Task};
use crate::engine::trees::spec::Rules;

/// The state of a run that all pages of rows (see [`PageView`]) share.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct TreeContext {
    pub features: ConstPtr<Feature>,
    /// The groups of dense features whose bin indices are stored together.
    pub groups: ConstPtr<Group>,
    /// The positions of the features that are categories.
    pub category_features: ConstPtr<u32>,
    pub round_seeds: ConstPtr<RoundSeeds>,
    /// `[tree][feature]`: 1 if column sampling lets the tree use the feature.
    pub feature_mask: ConstPtr<u8>,
    /// One for each tree of the round.
    pub gradient_scales: Ptr<GradientScale>,
    /// Set to 1 if any row's fixed-point hessian is 0 in this round.
    pub has_zero_hessian: Ptr<u32>,
    /// The counter from which the blocks of `partition_interleaved_rows` take the numbers (tickets) of their next tiles
    /// of rows. It is 0 between launches.
    pub partition_tile_counter: Ptr<u32>,
    pub nodes: Ptr<Node>,
    /// `[node][category_set_words]`: for a split on a category, a bit for each bin that goes left.
    pub category_sets: Ptr<u32>,
    /// `[task][left or right child][dense feature, or block of sparse features]`
    pub candidates: Ptr<SplitCandidate>,
    /// The list of the sparse features' histograms that the current step must build.
    pub sparse_schedule: Ptr<Schedule>,
    pub clock: Ptr<DeviceClock>,
    pub class_weights: ConstPtr<f32>,
    /// The settings that decide a split, such as the penalties and the minimum sizes of a child.
    pub rules: Rules,
    pub constraints: ConstraintsView,
    /// A row is in the round's sample if its random number is under this.
    pub subsample_threshold: u64,
    pub feature_count: u32,
    /// The dense features come first in `features`, and the sparse ones follow.
    pub dense_feature_count: u32,
    /// The number of thread blocks that scan one node's sparse features.
    pub sparse_block_count: u32,
    /// The number of histogram bins of all the features together.
    pub bin_count: u32,
    /// The number of 64-bit words in a histogram slot, which holds one node's histogram.
    pub histogram_words: u32,
    /// The number of 32-bit words in each node's entry of `category_sets`. It is 0 if no feature is a category.
    pub category_set_words: u32,
    pub trees_per_round: u32,
    /// The number of trees that grow at the same time. Each has its own buffers of row ids.
    pub concurrent_trees: u32,
    /// An `Objective`.
    pub objective: u32,
    /// 1 if a row's weight is a number of identical observations.
    pub weights_are_counts: u32,
    /// The objective's quantile, Huber delta or Tweedie power.
    pub objective_parameter: f32,
    pub has_log_link: u32,
}

/// Monotone and interaction constraints, and column sampling by node.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct ConstraintsView {
    /// For each feature, 1 if predictions must rise with it, -1 if they must fall, and otherwise 0.
    pub monotone_directions: ConstPtr<i8>,
    /// `[feature][interaction_set_words]`: a bit for each interaction group that the feature is in.
    pub interaction_groups: ConstPtr<u64>,
    /// The limit on a leaf's value before the learning rate.
    pub max_delta_step: f64,
    /// A node samples a feature if its random number for that feature is at most this.
    pub node_colsample_threshold: u64,
    /// The number of 64-bit words in each feature's entry of `interaction_groups`.
    pub interaction_set_words: u32,
    /// Whether leaf values have bounds, from monotone constraints or `max_delta_step`.
    pub has_leaf_bounds: u32,
}

/// The targets and weights of a page, or of all the training or validation rows.
#[derive(Clone, Copy, Default, Pod, Zeroable)]
#[repr(C)]
pub struct LabelsView {
    pub values: ConstPtr<f32>,
    /// Null when every row counts 1.
    pub weights: ConstPtr<f32>,
    /// Multiplies the weights wherever they are summed for a metric or a quantile, to keep the sums in range.
    pub weight_scale: f32,
    pub padding: u32,
}

/// The arrays of one page, which is the range of rows that a kernel launch works on. If the table is streamed from the
/// host, this is one slice of a stored page.
#[derive(Clone, Copy, Default, Pod, Zeroable)]
#[repr(C)]
pub struct PageView {
    /// The dense features' bin indices: feature group after feature group, and within a group row after row.
    pub bins: Ptr<u8>,
    /// The sparse features in CSR form. An entry is the index of a bin in the histogram.
    pub row_starts: ConstPtr<u64>,
    pub sparse_entries: ConstPtr<u32>,
    /// A column-major copy of `bins`, for partitioning.
    pub column_bins: Ptr<u8>,
    pub labels: LabelsView,
    /// `[tree][row]`
    pub margins: Ptr<f32>,
    /// `[tree][row]`: the gradient and the hessian, in fixed point.
    pub gradients: Ptr<[i32; 2]>,
    /// What an earlier kernel computed for each row's gradient. For softmax that is the largest margin and the sum of
    /// exponentials, and for LambdaRank it is the gradient and the hessian.
    pub precomputed: Ptr<[f32; 2]>,
    /// `[depth % 2][concurrent tree][position]`: row ids, with each node's rows together.
    pub row_ids: Ptr<u32>,
    /// The ids of the rows that the round has sampled, and their number. `sampled_rows` is null if rows are not
    /// sampled.
    pub sampled_rows: Ptr<u32>,
    pub sampled_row_count: Ptr<u32>,
    /// For each node, where its rows begin and end in `row_ids`.
    pub node_ranges: Ptr<[u32; 2]>,
    /// For each node, the number of its rows sent left so far, and the negated (wrapping) number sent right.
    pub partition_counts: Ptr<[u32; 2]>,
    /// The index of the page's first row among all rows.
    pub first_row: u32,
    pub row_count: u32,
    /// The number of rows that each group of `bins` has room for.
    pub padded_rows: u32,
    /// If a parent has fewer rows than this, then for each feature group a single thread block builds a child's
    /// histogram, and also clears the group's bins. This field is 0 unless the page is the first and has no sparse
    /// features.
    pub single_block_row_limit: u32,
}

impl PageView {
    pub fn has_sparse_features(&self) -> bool {
        !self.row_starts.is_null()
    }

    pub fn with_only_bins(page: &Page, bins: Ptr<u8>) -> Self {
        let [first_row, row_count, padded_rows] =
            [page.first_row, page.rows, page.padded_rows()].map(|count| count as u32);
        Self { bins, first_row, row_count, padded_rows, ..Self::default() }
    }
}

/// The fixed-size part of a `RoundInput`. Each `_rng` is the key of a stream of random numbers.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct RoundSeeds {
    pub row_sample_rng: u64,
    /// For the stochastic rounding of gradients to fixed point.
    pub stochastic_rounding_rng: u64,
    /// For column sampling by node, and for randomised splits.
    pub node_rng: u64,
    /// The gradients' fixed-point scale depends on the size of a typical gradient, which is estimated from the rows
    /// with `row & scale_sample_mask == scale_sample_bits`.
    pub scale_sample_mask: u32,
    pub scale_sample_bits: u32,
    /// The index of this MPI rank's first training row among the rows of all ranks.
    pub first_global_row: u64,
}

/// A `Task`, with the addresses of the slots (buffers) that hold its children's histograms.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct DeviceTask {
    slots: [Ptr<i64>; 2],
    parent: u32,
    /// The id of the left child (the right one follows it), or of the root.
    first_child_id: u32,
    tree: u32,
    depth: u32,
    flags: u32,
    padding: u32,
}

impl DeviceTask {
    /// A flag beside those of `Task`. It marks a task that does nothing, and only pads a step that the device planned.
    /// The host never sets it, so it is defined only for the test that generates the kernels' header.
    #[cfg(test)]
    pub const IDLE: u32 = 4;

    pub fn new(task: &Task, slot_addresses: &[Ptr<i64>]) -> Self {
        let Task { parent, first_child_id, class, depth, slots, flags } = *task;
        let slots = slots.map(|slot| slot_addresses[slot as usize]);
        Self { slots, parent, first_child_id, tree: class, depth, flags, padding: 0 }
    }
}

/// One feature's best split of one node.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct SplitCandidate {
    gain: f64,
    left_sum: Sum,
    /// For a categorical split, the levels are sorted, and those that go left run from one end (see `from_highest`) up
    /// to the level with this sort key. For a one-versus-rest split this is the one level's bin instead, and for a
    /// sparse feature it is the feature's position.
    last_key_or_index: u64,
    /// The last bin that goes left in the low 16 bits, and flags such as `Node::MISSING_LEFT` above them.
    bin_and_flags: u32,
    /// 1 if the levels that go left start from the highest sort key, and 0 if from the lowest.
    from_highest: u32,
}

/// One node's rows, ready to be added to its histogram.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct HistogramJob {
    /// The row ids. If this is null, they are 0, 1, 2 and so on.
    row_ids: ConstPtr<u32>,
    slot: Ptr<i64>,
    row_count: u32,
    tree: u32,
}

/// A list of the histograms to build from one page's sparse features. A single thread block writes the schedule, and
/// the next kernel divides the scheduled work between its blocks.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Schedule {
    jobs: [HistogramJob; 2 * MAX_TASKS],
    /// The running total of the jobs' costs, in rows, by which a block finds its part of the work.
    cost_offsets: [u32; 2 * MAX_TASKS + 1],
    job_count: u32,
}

/// A step is a batch of tasks that share their kernel launches.
#[derive(Clone, Copy)]
pub struct Step {
    pub tasks: ConstPtr<DeviceTask>,
    pub task_count: u32,
    /// Whether every task starts a root, so that there are no rows to partition.
    pub has_only_roots: bool,
    /// Whether the histograms count rows. If not, the step ignores `min_child_rows`.
    pub counts_rows: bool,
}
