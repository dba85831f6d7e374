//! Adds the round's trees to the margins.
//!
//! After a tree has grown, the training rows that it used are still grouped by node, so each needs at most one more
//! split evaluated. Only the other rows descend from the root. A thread takes a range of rows and finds that range in
//! each node's list of row ids, so the margins that it scatters to stay in its own cache.

use std::ops::Range;

use super::flat_tree::FlatTree;
use super::prefetch;
use super::split_evaluator::{BLOCK_ROWS, SplitEvaluator};
use super::thread_pool::{self, ChunkLimits};
use super::trainer::{PageState, SharedState};
use crate::engine::trees::node::{Node, NodeId};

/// Each chunk searches every node's list of ids, so chunks are as long as the cache allows.
const CHUNK_ROWS: ChunkLimits = ChunkLimits { min: 1024, max: 1 << 16 };
/// The number of a node's row ids that are prefetched. The hardware prefetcher takes over for a longer list.
const PREFETCHED_IDS: usize = 256;

/// A node whose rows were not partitioned any further: a leaf, or a split whose children are leaves and have no
/// entry in the node table.
struct TerminalNode<'a> {
    rows: &'a [u32],
    /// The node's own id, if it has a split.
    split_node_id: Option<NodeId>,
    /// The values of the right child and the left child, so that the array is indexed by `goes_left`.
    right_and_left_values: [f32; 2],
}

/// One class's tree, applied to one page (a block of the table's rows).
struct PageTree<'a> {
    evaluator: SplitEvaluator<'a>,
    terminals: Vec<TerminalNode<'a>>,
    /// The rows that must descend from the root, because they are in no terminal node. `None` means every row.
    unpartitioned_rows: Option<&'a [u32]>,
    flat_tree: FlatTree<'a>,
}

pub fn add_trees(shared: &SharedState, pages: &mut [PageState]) {
    let (mut trees, mut margins_by_tree) = (Vec::new(), Vec::new());
    for PageState { page, bins, column_major_bins, margins, row_ids, node_ranges, .. } in pages {
        let evaluator = SplitEvaluator { shared, page, bins, column_major_bins };
        for (class, margins) in (0..).zip(margins.chunks_mut(page.rows)) {
            // Each of the trees that grow at the same time has its own list of row ids, called a lane. A later class
            // may have reused this tree's lane.
            let is_partitioned = page.is_train && shared.class_in_lane[shared.lane(class)] == Some(class);
            let row_ids = is_partitioned.then(|| &row_ids[shared.tree_row_ids_start(class, page)..][..page.rows]);
            let root_id: NodeId = class;
            // The rows after the root's range were left out of the round's subsample.
            let unsampled_rows = row_ids.map(|row_ids| {
                let [_, root_end] = node_ranges[root_id as usize];
                &row_ids[root_end as usize..]
            });
            trees.push(PageTree {
                evaluator,
                terminals: row_ids
                    .map(|row_ids| find_terminal_nodes(&shared.nodes, root_id, row_ids, node_ranges))
                    .unwrap_or_default(),
                unpartitioned_rows: unsampled_rows,
                flat_tree: FlatTree::new(evaluator, root_id),
            });
            margins_by_tree.push(margins);
        }
    }
    let mut chunks = Vec::new();
    for (tree, margins) in trees.iter().zip(margins_by_tree) {
        let chunk_rows = thread_pool::chunk_length(margins.len(), CHUNK_ROWS);
        chunks.extend(
            margins.chunks_mut(chunk_rows).enumerate().map(|(index, margins)| (tree, index * chunk_rows, margins)),
        );
    }
    thread_pool::map(chunks, |(tree, first_row, margins)| tree.add_to_margins(first_row, margins));
}

fn find_terminal_nodes<'a>(
    nodes: &[Node],
    root: NodeId,
    row_ids: &'a [u32],
    node_ranges: &[[u32; 2]],
) -> Vec<TerminalNode<'a>> {
    let mut terminals = Vec::new();
    // Leaf-wise growth may have expanded a node speculatively and then made it a leaf. The rows of the nodes under such
    // a leaf take the leaf's value.
    let mut stack = vec![(root, nodes[root as usize].value, /* is_under_leaf */ false)];
    while let Some((id, value, is_under_leaf)) = stack.pop() {
        let (node, [begin, end]) = (&nodes[id as usize], node_ranges[id as usize]);
        let has_split = node.has(Node::HAS_SPLIT) && !is_under_leaf;
        let [left_value, right_value] = if has_split { node.child_values } else { [value; 2] };
        // The left child's id is 0 if the node was never expanded.
        let left_child_id = node.first_child_id;
        if left_child_id == 0 {
            let rows = &row_ids[begin as usize..end as usize];
            terminals.push(TerminalNode {
                rows,
                split_node_id: has_split.then_some(id),
                right_and_left_values: [right_value, left_value],
            });
        } else {
            stack.extend([(left_child_id, left_value, !has_split), (left_child_id + 1, right_value, !has_split)]);
        }
    }
    // Nodes that split on the same feature are put together, so that the later ones find its column in the cache.
    terminals.sort_by_key(|terminal| terminal.split_node_id.map(|id| nodes[id as usize].feature));
    terminals
}

impl PageTree<'_> {
    /// Adds the tree's values to `margins`, which starts at `first_row`.
    fn add_to_margins(&self, first_row: usize, margins: &mut [f32]) {
        let row_range = first_row as u32..(first_row + margins.len()) as u32;
        let mut block_goes_left = [false; BLOCK_ROWS];
        // Every terminal node's list of ids is searched first, so that the searches' cache misses overlap.
        let rows_by_terminal =
            Vec::from_iter(self.terminals.iter().map(|terminal| ids_within(terminal.rows, &row_range)));
        for (index, TerminalNode { split_node_id: split, right_and_left_values: values, .. }) in
            self.terminals.iter().enumerate()
        {
            if let Some(next_rows) = rows_by_terminal.get(index + 1) {
                prefetch::slice(&next_rows[..next_rows.len().min(PREFETCHED_IDS)]);
            }
            for rows in rows_by_terminal[index].chunks(BLOCK_ROWS) {
                // A leaf's two values are equal, so for a leaf it does not matter what `block_goes_left` holds.
                if let Some(id) = *split {
                    self.evaluator.evaluate(id, rows, &mut block_goes_left);
                }
                for (&row, &goes_left) in rows.iter().zip(&block_goes_left) {
                    margins[row as usize - first_row] += values[usize::from(goes_left)];
                }
            }
        }
        match self.unpartitioned_rows {
            Some(unpartitioned_rows) => {
                self.flat_tree.add_leaf_values(ids_within(unpartitioned_rows, &row_range), first_row, margins)
            }
            None => self.flat_tree.add_leaf_values(&Vec::from_iter(row_range), first_row, margins),
        }
    }
}

/// The ids in the ascending list `rows` that lie in `range`.
fn ids_within<'a>(rows: &'a [u32], range: &Range<u32>) -> &'a [u32] {
    let [start, end] = [range.start, range.end].map(|bound| rows.partition_point(|&row| row < bound));
    &rows[start..end]
}
