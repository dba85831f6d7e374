//! Refits the leaf values from the residuals, entirely on the device.
//!
//! Each leaf's new value is based on a quantile of its rows' residuals. The tree as it was grown is in the node table
//! (`State::nodes`), whose entries are called records. A leaf may have no record, and exist only as a value in its
//! parent's record. So the refit makes its own list of all the tree's nodes.

use bytemuck::{Pod, Zeroable};

use super::arguments::PageView;
use super::driver::Ptr;
use super::exchange::LeafOrder;
use super::state::State;
use super::update;
use crate::support::error::Result;

/// Each leaf's quantile is found by radix select on the residuals' sort keys, which are 32-bit integers in the same
/// order as the residuals. Each pass finds one digit of the quantile's key, and a digit has this many bits.
pub const DIGIT_BITS: usize = 4;
/// The number of values that a digit can take.
pub const DIGITS: usize = 1 << DIGIT_BITS;
/// An index that refers to nothing.
pub const NONE: u32 = u32::MAX;
/// The workspace bytes needed for each record, which can add one leaf and two nodes to the tree.
pub const BYTES_PER_RECORD: usize = size_of::<RefitLeaf>() + 2 * size_of::<RefitNode>();

/// The state of one leaf's radix select.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct RefitLeaf {
    /// For each value of the next digit, the total integer weight of the rows whose earlier digits match
    /// `quantile_key`.
    pub digit_weights: [u64; DIGITS],
    /// The cumulative weight at which the quantile lies among those matching rows.
    target_weight: u64,
    /// The weight of all the leaf's rows.
    total_weight: u64,
    /// For Huber's loss: the weighted sum of the clipped distances from the median.
    pub clipped_sum: i64,
    /// The digits of the quantile's sort key that are known so far.
    quantile_key: u32,
    padding: u32,
}

/// A node of the tree that is being refitted. Every leaf has one of these, though not every leaf has a record.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct RefitNode {
    /// The records of this node and of its parent in the node table, or `NONE`.
    table_index: u32,
    parent_table_index: u32,
    /// 0 for a left child, and 1 for a right child.
    side: u32,
    depth: u32,
    /// For a split, the index of its left child. For a leaf, `NONE`.
    pub left_child_index: u32,
    /// For a leaf, the index of its `RefitLeaf`. For a split, `NONE`.
    pub leaf_index: u32,
    weight: f32,
    value: f32,
    /// The minimum and the maximum value that monotone constraints allow.
    bounds: [f32; 2],
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct RefitCounts {
    node_count: u32,
    leaf_count: u32,
    /// The number of depth levels in the tree.
    level_count: u32,
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct RefitView {
    leaves: Ptr<RefitLeaf>,
    nodes: Ptr<RefitNode>,
    counts: Ptr<RefitCounts>,
    /// The quantile of the residuals to find, and whether a step of Huber's loss follows.
    quantile: f32,
    is_huber: u32,
}

pub fn refit_leaves(state: &State) -> Result<()> {
    let (kernels, context, objective) = (&state.kernels, state.context(), state.spec.loss.objective);
    if !objective.refits_leaves() {
        return Ok(());
    }
    // The workspace holds the leaves and then the nodes. A tree has at most one more leaf than it has records, and
    // fewer than two nodes per leaf. So the space of the last node is never used, and `RefitCounts` is stored in its
    // last four words. Offsets are in 32-bit words.
    let max_leaves = state.nodes.len() + 1;
    let nodes_offset = max_leaves * size_of::<RefitLeaf>() / size_of::<u32>();
    let counts_offset = state.refit_workspace.len() - 4;
    let view = RefitView {
        leaves: state.refit_workspace.at(0).cast(),
        nodes: state.refit_workspace.at(nodes_offset).cast(),
        counts: state.refit_workspace.at(counts_offset).cast(),
        quantile: state.spec.loss.leaf_quantile(),
        is_huber: state.spec.loss.has_huber_leaves().into(),
    };
    // `tag_leaves` lists the tree's nodes, and replaces each leaf's value with a tag that identifies the leaf.
    kernels.tag_leaves.launch((1, 1), (context, view))?;
    // If there are several MPI ranks, each leaf's sums are added up across them through `leaf_order`.
    let leaf_order = LeafOrder::read(state, nodes_offset, counts_offset)?;
    tag_rows(state)?;
    find_quantiles(state, view, &leaf_order, max_leaves)?;
    if state.spec.loss.has_huber_leaves() {
        sum_clipped_distances(state, view, &leaf_order)?;
    }
    kernels.write_leaf_values.launch((1, 1), (context, view))
}

/// Stores the tag of each training row's leaf in the gradient buffer. The leaves' values must already be their tags.
/// The buffer is zeroed and the tree is added to it as if it held the margins, which gives each row its leaf's value.
fn tag_rows(state: &State) -> Result<()> {
    state.clear_leaf_tags()?;
    state.for_each_training_page(|page| {
        update::add_trees_to_page(state, &PageView { margins: page.gradients.cast(), ..*page })
    })
}

/// Finds each leaf's quantile, one digit at a time from the most significant.
fn find_quantiles(state: &State, view: RefitView, leaf_order: &LeafOrder, max_leaves: usize) -> Result<()> {
    let (kernels, context) = (&state.kernels, state.context());
    for shift in (0..u32::BITS).step_by(DIGIT_BITS).rev() {
        for page in state.training_pages() {
            let block_count = kernels.sum_digit_weights.grid_stride_blocks(page.row_count as usize, 1);
            kernels.sum_digit_weights.launch((block_count, 1), (context, page, view, shift))?;
        }
        leaf_order.sum_digit_histograms(state)?;
        kernels
            .choose_digits
            .launch((kernels.choose_digits.grid_stride_blocks(max_leaves, 1), 1), (context, view, shift))?;
    }
    Ok(())
}

/// For Huber's loss, sums the distances of each leaf's residuals from their median, each clipped to ±delta.
fn sum_clipped_distances(state: &State, view: RefitView, leaf_order: &LeafOrder) -> Result<()> {
    let (kernel, context) = (&state.kernels.sum_clipped_distances, state.context());
    for page in state.training_pages() {
        kernel.launch((kernel.grid_stride_blocks(page.row_count as usize, 1), 1), (context, page, view))?;
    }
    leaf_order.sum_clipped_distances(state)
}
