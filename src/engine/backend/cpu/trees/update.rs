//! Adds the round's trees to the margins.
//!
//! Growing a tree leaves its rows partitioned by node, so those rows need at most one more split evaluated. Only
//! the other rows are walked down from the root. A thread takes a range of rows and finds that range in each node's
//! list of ids, so the margins that it scatters to stay in its own cache.

use super::sides::{BLOCK_ROWS, SplitEvaluator};
use super::trainer::{PageState, Tables};
use super::walk::FlatTree;
use super::{RUN_ROWS, thread_pool};
use crate::engine::trees::node::{Node, NodeId};

/// A node whose rows were never partitioned: a leaf, or a split with no child records.
struct TerminalNode<'a> {
    rows: &'a [u32],
    /// The node's own id, if it has a split.
    split: Option<NodeId>,
    /// The values of the right side and the left side, so that the array is indexed by `goes_left`.
    values: [f32; 2],
}

/// One class's tree on one page.
struct Tree<'a> {
    sides: SplitEvaluator<'a>,
    terminals: Vec<TerminalNode<'a>>,
    /// The rows that are in no terminal node. `None` means every row.
    unpartitioned_rows: Option<&'a [u32]>,
    walk: FlatTree<'a>,
}

pub fn add_trees(tables: &Tables, pages: &mut [PageState]) {
    let (mut trees, mut all_margins) = (Vec::new(), Vec::new());
    for PageState { page, bins, columns, margins, order, ranges, .. } in pages {
        let sides = SplitEvaluator { tables, page, bins, columns };
        for (class, margins) in (0..).zip(margins.chunks_mut(page.rows)) {
            let lane = class as usize % tables.spec.lanes;
            let is_sorted = page.is_train && tables.lane_classes[lane] == Some(class);
            let order = is_sorted.then(|| &order[lane * page.rows..][..page.rows]);
            trees.push(Tree {
                sides,
                terminals: order.map(|order| terminals(&tables.nodes, class, order, ranges)).unwrap_or_default(),
                unpartitioned_rows: order.map(|order| &order[ranges[class as usize][1] as usize..]),
                walk: FlatTree::new(sides, class),
            });
            all_margins.push(margins);
        }
    }
    let mut runs = Vec::new();
    for (tree, margins) in trees.iter().zip(all_margins) {
        let run_rows = thread_pool::run_length(margins.len(), [RUN_ROWS[0] / 2, RUN_ROWS[1] * 4]);
        runs.extend(margins.chunks_mut(run_rows).enumerate().map(|(at, margins)| (tree, at * run_rows, margins)));
    }
    thread_pool::map(runs, |(tree, first, margins)| tree.add(first, margins));
}

fn terminals<'a>(nodes: &[Node], root: NodeId, order: &'a [u32], ranges: &[[u32; 2]]) -> Vec<TerminalNode<'a>> {
    let mut terminals = Vec::new();
    // Rows may have been partitioned below a leaf, by a speculative split that was not kept. They take the leaf's
    // value.
    let mut stack = vec![(root, nodes[root as usize].value, false)];
    while let Some((id, value, is_under_leaf)) = stack.pop() {
        let (node, [begin, end]) = (&nodes[id as usize], ranges[id as usize]);
        let splits = node.has(Node::SPLITS) && !is_under_leaf;
        let [left, right] = if splits { node.child_values } else { [value; 2] };
        if node.children == 0 {
            let rows = &order[begin as usize..end as usize];
            terminals.push(TerminalNode { rows, split: splits.then_some(id), values: [right, left] });
        } else {
            stack.extend([(node.children, left, !splits), (node.children + 1, right, !splits)]);
        }
    }
    terminals
}

impl Tree<'_> {
    /// Adds the tree's values to `margins`, which starts at the row `first`.
    fn add(&self, first: usize, margins: &mut [f32]) {
        let run = [first, first + margins.len()].map(|row| row as u32);
        let mut lefts = [false; BLOCK_ROWS];
        for TerminalNode { rows, split, values } in &self.terminals {
            for rows in within(rows, run).chunks(BLOCK_ROWS) {
                split.iter().for_each(|&node| self.sides.evaluate(node, rows, &mut lefts));
                for (&row, &goes_left) in rows.iter().zip(&lefts) {
                    margins[row as usize - first] += values[usize::from(goes_left)];
                }
            }
        }
        match self.unpartitioned_rows {
            Some(unpartitioned_rows) => self.walk.add_leaf_values(within(unpartitioned_rows, run), first, margins),
            None => self.walk.add_leaf_values(&Vec::from_iter(run[0]..run[1]), first, margins),
        }
    }
}

/// The ids in the ascending list `rows` that lie in `run[0]..run[1]`.
fn within(rows: &[u32], run: [u32; 2]) -> &[u32] {
    let [from, to] = run.map(|bound| rows.partition_point(|&row| row < bound));
    &rows[from..to]
}
