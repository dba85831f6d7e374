//! Finds each row's leaf in a finished tree, and adds the leaf's value to the row's margin.
//!
//! A block of rows descends one level at a time, so that the rows' memory loads overlap. A leaf is its own child, and
//! numeric and categorical splits are evaluated by the same instructions, so no branch depends on the node that a row
//! has reached.

use super::split_evaluator::{SplitEvaluator, left_bin_range};
use crate::engine::trees::binning::SPARSE_BIN_ADDRESS;
use crate::engine::trees::node::{Node, NodeId};

const BLOCK_ROWS: usize = 32;
/// Bin indices have at most 16 bits, so none lies in a range that starts here.
const PAST_LAST_BIN: u32 = 1 << 16;

/// A node of the flattened tree. A row goes left if its bin is in the node's range of bins or in its category set.
#[derive(Clone, Copy, Default)]
struct FlatNode {
    /// A row's bin index is at byte `first_byte + row * row_bytes` of the page's dense bins. A page is a block of
    /// binned rows.
    first_byte: usize,
    row_bytes: u32,
    /// A bin index is always loaded as two bytes, and this mask keeps the one or two that belong to it. It is 0 for a
    /// leaf.
    bin_mask: u32,
    /// The bins from `first_left_bin` to `first_left_bin + span`, inclusive, go left. See [`left_bin_range`].
    first_left_bin: u32,
    span: u32,
    /// The position of the split's first word in the table of category sets.
    category_set_start: usize,
    /// All ones for a categorical split. Otherwise 0, which makes the category set read as empty.
    category_set_mask: u32,
    /// For a split on a sparse feature, the feature's position in the layout.
    sparse_feature: Option<u32>,
    /// The index of the left child. The right child follows it.
    left_child: u32,
    leaf_value: f32,
}

/// One tree as an array of nodes, each of which knows where its feature's bin indices lie in one page.
pub struct FlatTree<'a> {
    evaluator: SplitEvaluator<'a>,
    nodes: Vec<FlatNode>,
    depth: usize,
    /// Whether every split is on a dense numeric feature with one-byte bins, which allows a shorter inner loop.
    has_only_one_byte_numeric_splits: bool,
}

impl<'a> FlatTree<'a> {
    pub fn new(evaluator: SplitEvaluator<'a>, root: NodeId) -> Self {
        // Every bin is in a leaf's range, so a row goes to the left child, which is the leaf itself.
        let leaf = |index: usize, leaf_value| FlatNode {
            span: u32::MAX,
            left_child: index as u32,
            leaf_value,
            ..FlatNode::default()
        };
        let mut nodes = vec![leaf(0, evaluator.shared.nodes[root as usize].value)];
        let mut tree_depth = 0;
        let (root_index, root_depth) = (0, 0);
        // `index` is a node's position in `nodes`, and `id` is its position in the trainer's node table.
        let mut stack = vec![(root_index, root, root_depth)];
        while let Some((index, id, depth)) = stack.pop() {
            let node = &evaluator.shared.nodes[id as usize];
            if node.has(Node::HAS_SPLIT) {
                let left_child = nodes.len();
                nodes[index] = flatten_split(evaluator, id, left_child);
                nodes.extend([0, 1].map(|child| leaf(left_child + child, node.child_values[child])));
                tree_depth = tree_depth.max(depth + 1);
                // The left child's id is 0 if both children are leaves that have no entry in the node table.
                let left_child_id = node.first_child_id;
                if left_child_id != 0 {
                    stack.push((left_child, left_child_id, depth + 1));
                    stack.push((left_child + 1, left_child_id + 1, depth + 1));
                }
            }
        }
        let has_only_one_byte_numeric_splits = evaluator.shared.layout.sparse_features().is_empty()
            && nodes.iter().all(|node| node.category_set_mask == 0 && node.bin_mask <= 0xff);
        Self { evaluator, nodes, depth: tree_depth, has_only_one_byte_numeric_splits }
    }

    /// Adds each row's leaf value to its margin. `margins` starts at `first_row`.
    pub fn add_leaf_values(&self, rows: &[u32], first_row: usize, margins: &mut [f32]) {
        let SplitEvaluator { shared, page, bins, .. } = self.evaluator;
        let (dense_bins, category_sets) = (&bins.dense[..], &shared.category_sets[..]);
        let has_sparse_features = !shared.layout.sparse_features().is_empty();
        let dense_or_sparse_bin = |node: &FlatNode, row: usize| match node.sparse_feature {
            Some(position) => {
                bins.sparse.bin(&shared.layout, &shared.layout.features[position as usize], page, dense_bins, row)
            }
            // A leaf reads nothing, since the page may have no dense bins at all.
            None if node.bin_mask == 0 => 0,
            None => node.dense_bin(dense_bins, row),
        };
        for rows in rows.chunks(BLOCK_ROWS) {
            let leaves = if self.has_only_one_byte_numeric_splits {
                self.find_leaves(rows, |node, row| node.is_in_left_range(dense_bins[node.bin_offset(row)].into()))
            } else if has_sparse_features {
                self.find_leaves(rows, |node, row| node.goes_left(dense_or_sparse_bin(node, row), category_sets))
            } else {
                self.find_leaves(rows, |node, row| node.goes_left(node.dense_bin(dense_bins, row), category_sets))
            };
            for (&row, leaf) in rows.iter().zip(leaves) {
                margins[row as usize - first_row] += self.nodes[leaf as usize].leaf_value;
            }
        }
    }

    /// Returns the index in `nodes` of each row's leaf.
    #[inline(never)]
    fn find_leaves(&self, rows: &[u32], goes_left: impl Fn(&FlatNode, usize) -> bool) -> [u32; BLOCK_ROWS] {
        let nodes = &self.nodes[..];
        let mut indices = [0; BLOCK_ROWS];
        for _ in 0..self.depth {
            let previous_indices = indices;
            for (&row, index) in rows.iter().zip(&mut indices) {
                let node = &nodes[*index as usize];
                *index = node.left_child + u32::from(!goes_left(node, row as usize));
            }
            let are_all_at_leaves = indices == previous_indices;
            if are_all_at_leaves {
                break;
            }
        }
        indices
    }
}

fn flatten_split(evaluator: SplitEvaluator, id: NodeId, left_child: usize) -> FlatNode {
    let node = &evaluator.shared.nodes[id as usize];
    let (first_byte, stride_log2) = evaluator.page.offset_and_stride_log2(node.packed_bin_address);
    let (is_categorical, has_two_byte_bins) = (node.has(Node::BY_CATEGORY), node.has(Node::TWO_BYTE_BINS));
    let [first_left_bin, span] = if is_categorical { [PAST_LAST_BIN, 0] } else { left_bin_range(node) };
    FlatNode {
        first_byte,
        row_bytes: 1 << stride_log2,
        bin_mask: if has_two_byte_bins { 0xffff } else { 0xff },
        first_left_bin,
        span,
        category_set_start: if is_categorical { id as usize * evaluator.shared.category_set_words } else { 0 },
        category_set_mask: if is_categorical { u32::MAX } else { 0 },
        sparse_feature: (node.packed_bin_address == SPARSE_BIN_ADDRESS).then_some(node.feature),
        left_child: left_child as u32,
        leaf_value: 0.0,
    }
}

impl FlatNode {
    #[inline(always)]
    fn bin_offset(&self, row: usize) -> usize {
        self.first_byte + row * self.row_bytes as usize
    }

    #[inline(always)]
    fn dense_bin(&self, dense_bins: &[u8], row: usize) -> u32 {
        let byte = self.bin_offset(row);
        let bytes = &dense_bins[byte..byte + 2];
        u32::from(u16::from_le_bytes([bytes[0], bytes[1]])) & self.bin_mask
    }

    #[inline(always)]
    fn is_in_left_range(&self, bin: u32) -> bool {
        bin.wrapping_sub(self.first_left_bin) <= self.span
    }

    #[inline(always)]
    fn goes_left(&self, bin: u32, category_sets: &[u32]) -> bool {
        // `category_sets` is empty if the table has no categorical features.
        let word = category_sets
            .get(self.category_set_start + ((bin / 32) & self.category_set_mask) as usize)
            .copied()
            .unwrap_or(0);
        let is_in_category_set = (word & self.category_set_mask) >> (bin % 32) & 1 == 1;
        self.is_in_left_range(bin) | is_in_category_set
    }
}
