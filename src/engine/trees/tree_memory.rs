//! The host memory that finished trees take. It grows with every round, and the memory ledger (the record of device
//! allocations) does not count it. So the memory plan computes an upper bound, and training stops early if the host
//! would otherwise have no room left to save the trees.

use super::outline::TableOutline;
use super::tree::{SplitCondition, Tree, TreeNode};
use crate::config::TreeParams;
use crate::support::host_memory::host_memory;
use crate::support::units;

/// Free memory that is needed in addition to the trees, as a multiple of their size. A checkpoint copies the trees, and
/// reading a model back holds its file's text, which is larger than the trees.
const EXTRA_TREE_COPIES: u64 = 3;
/// The peak memory of saving a model, as a multiple of the size of its trees.
pub const PEAK_TREE_COPIES: u64 = 1 + EXTRA_TREE_COPIES;
/// A device has several rounds queued, so this many more may finish after training has been told to stop.
const MAX_ROUNDS_AFTER_STOP: u64 = 4;
const MIN_FREE_BYTES: u64 = 32 << 20;
/// Reading the free memory takes several system calls, so it is done only after the trees have grown by this much.
const CHECK_EVERY_BYTES: u64 = 256 << 10;
/// The bytes that the allocator adds to each heap allocation.
const ALLOCATION_OVERHEAD_BYTES: u64 = 32;
const NODE_BYTES: u64 = size_of::<TreeNode>() as u64;

/// The maximum host memory that one round's trees can take, which is when every tree has as many leaves as it may.
pub fn max_tree_bytes_per_round(table: &TableOutline, params: &TreeParams) -> u64 {
    let max_leaves_by_rows = (table.rows.total_count() as u64 / u64::from(params.min_child_rows.max(1))).max(1);
    let max_leaves_by_depth = if (1..64).contains(&params.max_depth) { 1 << params.max_depth } else { u64::MAX };
    let configured_max_leaves = if params.max_leaves > 0 { params.max_leaves.into() } else { u64::MAX };
    let max_leaves = max_leaves_by_rows.min(max_leaves_by_depth).min(configured_max_leaves);

    let max_level_count = table.columns.iter().filter(|column| column.is_category).map(|column| column.bin_count).max();
    let max_level_set_bytes =
        max_level_count.map_or(0, |count| level_set_bytes(count.min(params.max_category_set as usize)));
    // A tree has about two nodes and one split for each leaf.
    let tree_bytes = ALLOCATION_OVERHEAD_BYTES + max_leaves * (2 * NODE_BYTES + max_level_set_bytes);
    let trees_per_round = if table.rows.objective.is_multiclass() { table.rows.target_class_count } else { 1 };
    tree_bytes.saturating_mul(trees_per_round as u64)
}

/// The bytes of the list of levels that a categorical split sends left. The length is rounded up, since a growing `Vec`
/// doubles its capacity.
fn level_set_bytes(level_count: usize) -> u64 {
    ALLOCATION_OVERHEAD_BYTES + (level_count.next_power_of_two() * size_of::<u32>()) as u64
}

fn bytes_of(trees: &[Tree]) -> u64 {
    let node_count: usize = trees.iter().map(|tree| tree.0.capacity()).sum();
    let bytes_per_level_set = trees.iter().flat_map(Tree::splits).map(|split| match &split.test {
        SplitCondition::OneOf(levels) => level_set_bytes(levels.len()),
        SplitCondition::AtMost(_) | SplitCondition::Present => 0,
    });
    ALLOCATION_OVERHEAD_BYTES * trees.len() as u64 + NODE_BYTES * node_count as u64 + bytes_per_level_set.sum::<u64>()
}

/// Compares the size of the trees so far with the host's free memory.
pub struct TreeMemoryMonitor {
    tree_bytes: u64,
    /// The size of the trees when the free memory was last read.
    checked_at_bytes: u64,
    /// Set once the host is short of memory. It is the end of a message to the user, which explains the shortage and
    /// gives advice.
    pub shortage_message: Option<String>,
}

impl TreeMemoryMonitor {
    /// `trees` are those of the checkpoint that training resumes from.
    pub fn new(trees: &[Tree]) -> Self {
        Self { tree_bytes: bytes_of(trees), checked_at_bytes: 0, shortage_message: None }
    }

    /// Counts a round's trees, and sets `shortage_message` if the host is running out of memory.
    pub fn add_round(&mut self, trees: &[Tree]) {
        let round_bytes = bytes_of(trees);
        self.tree_bytes += round_bytes;
        if self.tree_bytes - self.checked_at_bytes < CHECK_EVERY_BYTES {
            return;
        }
        self.checked_at_bytes = self.tree_bytes;
        let needed_bytes = MIN_FREE_BYTES + EXTRA_TREE_COPIES * self.tree_bytes + MAX_ROUNDS_AFTER_STOP * round_bytes;
        if let Some(host) = host_memory().ok().filter(|host| host.free < needed_bytes) {
            self.shortage_message = Some(format!(
                "its trees take {} of host memory and need {} more to be saved and read back, but {}. \
                 Allow it more memory, or lower model.rounds, model.max_depth or model.max_leaves",
                units::bytes(self.tree_bytes),
                units::bytes(needed_bytes),
                host.describe_free(),
            ));
        }
    }
}
