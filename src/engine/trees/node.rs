//! The records that the grower (the host code that decides which nodes to expand) and the devices share: tree nodes,
//! their gradient sums, and tasks, each of which expands one node.

use std::ops::{Add, Sub};

use bytemuck::{Pod, Zeroable};

use crate::support::random::Stream;

/// An index into the node table, which holds the `Node`s of all the trees of one round. The roots come first, one per
/// class.
pub type NodeId = u32;
/// A position in the histogram pool. A slot holds one node's histogram.
pub type SlotId = u32;

/// The fixed-point sums of some rows' gradients and hessians. `row_count` is 0 unless `min_child_rows` needs it.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Pod, Zeroable)]
#[repr(C)]
pub struct Sum {
    pub gradient: i64,
    pub hessian: i64,
    pub row_count: i64,
}

impl Add for Sum {
    type Output = Self;

    #[inline(always)]
    fn add(self, other: Self) -> Self {
        Self {
            gradient: self.gradient + other.gradient,
            hessian: self.hessian + other.hessian,
            row_count: self.row_count + other.row_count,
        }
    }
}

impl Sub for Sum {
    type Output = Self;

    #[inline(always)]
    fn sub(self, other: Self) -> Self {
        Self {
            gradient: self.gradient - other.gradient,
            hessian: self.hessian - other.hessian,
            row_count: self.row_count - other.row_count,
        }
    }
}

/// A node with its best split. Tree traversal reads only the first 16 bytes.
#[derive(Debug, Clone, Copy, Default, PartialEq, Pod, Zeroable)]
#[repr(C, align(16))]
pub struct Node {
    /// Where the split feature's bin index is stored in a row, packed as in `Feature::packed_bin_address`.
    pub packed_bin_address: u32,
    /// The low 16 bits are the last bin that goes left. The high bits are flags, such as `Node::HAS_SPLIT`.
    pub bin_and_flags: u32,
    /// The left child's id; the right child follows it. 0 if the children are leaves with no `Node`s of their own, and
    /// so exist only in `child_values` and `child_weights`.
    pub first_child_id: NodeId,
    /// The node's value if it is a leaf.
    pub value: f32,
    pub child_values: [f32; 2],
    /// The children's hessian sums.
    pub child_weights: [f32; 2],
    /// The split feature, as a position in `Layout::features`.
    pub feature: u32,
    /// The sum of hessians.
    pub weight: f32,
    pub gain: f64,
    /// The sums over the node's rows.
    pub sum: Sum,
    /// The sums over the rows that go left.
    pub left_sum: Sum,
    /// What the node inherits from its ancestors.
    pub inherited: InheritedState,
}

/// What a node inherits from the splits above it.
#[derive(Debug, Clone, Copy, Default, PartialEq, Pod, Zeroable)]
#[repr(C)]
pub struct InheritedState {
    /// A random stream that is forked at each left or right turn from the root, so that it depends only on the node's
    /// place in the tree, and not on its id or slot.
    pub random_stream: Stream,
    pub parent: NodeId,
    pub depth: u32,
    /// The lower and upper bounds of the node's leaf value, before the learning rate is applied.
    pub bounds: [f64; 2],
}

impl Node {
    /// The node has a split.
    pub const HAS_SPLIT: u32 = 1 << 16;
    /// The split sends missing values left.
    pub const MISSING_LEFT: u32 = 1 << 17;
    /// The split tests a set of categories.
    pub const BY_CATEGORY: u32 = 1 << 18;
    /// The split feature's bin indices take two bytes.
    pub const TWO_BYTE_BINS: u32 = 1 << 19;
    /// The node's histogram was built from its rows.
    pub const BUILT_FROM_ROWS: u32 = 1 << 20;
    /// The node's histogram is its parent's minus its sibling's. A `Node` with neither this flag nor `BUILT_FROM_ROWS`
    /// is unused.
    pub const SUBTRACTED: u32 = 1 << 21;

    #[inline(always)]
    pub fn has(&self, flag: u32) -> bool {
        self.bin_and_flags & flag != 0
    }

    #[inline(always)]
    pub fn last_left_bin(&self) -> u32 {
        self.bin_and_flags & 0xffff
    }

    pub fn child_sums(&self) -> [Sum; 2] {
        [self.left_sum, self.sum - self.left_sum]
    }

    /// The child with the smaller hessian sum (0 for left, 1 for right), whose histogram is built from rows. The
    /// hessian sum stands in for the row count, which is not known until every page (block of rows), on every MPI rank,
    /// has been partitioned.
    pub fn lighter_child(&self) -> usize {
        usize::from(self.sum.hessian - self.left_sum.hessian <= self.left_sum.hessian)
    }
}

/// One node to expand, or one root to start. A task whose parent has no split does nothing, so a whole tree can be
/// planned before any split is known.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Pod, Zeroable)]
#[repr(C)]
pub struct Task {
    pub parent: NodeId,
    /// The left child's id; the right child follows it. In a task that starts a root, this is the root's id.
    pub first_child_id: NodeId,
    pub class: u32,
    /// The children's depth, or 0 for a root.
    pub depth: u32,
    /// The slots that hold the left and right children's histograms when the task is done. A root uses the first slot.
    pub slots: [SlotId; 2],
    pub flags: u32,
}

impl Task {
    /// The task starts with the parent's histogram in its first slot, so one child's histogram is built from rows and
    /// the other's by subtraction. Without this flag, both are built from rows.
    pub const USES_SUBTRACTION: u32 = 1;
    /// The children may be expanded later, so their histograms must stay in the slots.
    pub const KEEPS_HISTOGRAMS: u32 = 2;

    /// For each of the two slots, the child (0 for left, 1 for right) whose rows are summed into it, if any.
    pub fn child_built_in_each_slot(&self, parent: &Node) -> [Option<usize>; 2] {
        match self.has(Self::USES_SUBTRACTION) {
            true => [None, Some(parent.lighter_child())],
            // A root is summed into the first slot, as if it were a left child.
            false => [Some(0), (!self.is_root()).then_some(1)],
        }
    }

    pub fn is_root(&self) -> bool {
        self.depth == 0
    }

    pub fn has(&self, flag: u32) -> bool {
        self.flags & flag != 0
    }
}
