//! Best-first (leaf-wise) growth, in batches. Splits are accepted in strict order of gain. To *expand* a node
//! is to partition its rows and find its children's best splits. Likely candidates are expanded speculatively, and that
//! work is discarded if their splits are never accepted.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use super::{NodeRef, TreeShape};
use crate::engine::trees::node::{Node, NodeId};

/// To choose the nodes to expand, at most this many splits are simulated for each node that was asked for.
const MAX_SIMULATED_SPLITS_PER_EXPANSION: usize = 4;

/// A leaf in the priority queue, ordered by the gain of its best split. Ties go to the older leaf.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Leaf {
    /// Gains are positive, so their bit patterns sort in numeric order.
    gain_bits: u64,
    /// The order in which the leaf was added.
    insertion_order: Reverse<u32>,
    node_ref: NodeRef,
}

/// One tree's leaves that could split.
#[derive(Debug)]
pub struct Frontier {
    leaves: BinaryHeap<Leaf>,
    leaves_added: u32,
    /// The number of further splits that `max_leaves` allows.
    remaining_splits: u32,
}

impl Frontier {
    pub fn new(root: NodeRef, nodes: &[Node], shape: &TreeShape) -> Self {
        let mut frontier = Self { leaves: BinaryHeap::new(), leaves_added: 0, remaining_splits: shape.max_leaves - 1 };
        frontier.add_if_splittable(root, nodes);
        frontier
    }

    /// Accepts as many splits as possible, and returns up to `max_expansions` nodes to expand. The first must be
    /// expanded before another split can be accepted, and the others are speculative. An empty list means that the tree
    /// is complete.
    pub fn advance(&mut self, nodes: &[Node], shape: &TreeShape, max_expansions: usize) -> Vec<NodeRef> {
        while self.remaining_splits > 0
            && self.leaves.peek().is_some_and(|best| !self.must_expand(best.node_ref, nodes, shape))
        {
            self.accept_best_split(nodes);
        }
        let mut to_expand = Vec::new();
        let lookahead_splits = (f64::from(self.remaining_splits) * shape.lookahead_fraction).ceil() as usize;
        let lookahead_splits = lookahead_splits.min(MAX_SIMULATED_SPLITS_PER_EXPANSION * max_expansions);
        // Simulate the next `lookahead_splits` splits on a copy of the queue. Only the best `lookahead_splits` leaves
        // can take part.
        let mut simulation =
            Self { leaves: std::iter::from_fn(|| self.leaves.pop()).take(lookahead_splits).collect(), ..*self };
        self.leaves.extend(&simulation.leaves);
        for _ in 0..lookahead_splits {
            let Some(best) = simulation.leaves.peek().filter(|_| to_expand.len() < max_expansions) else { break };
            if simulation.must_expand(best.node_ref, nodes, shape) {
                to_expand.push(best.node_ref);
            }
            simulation.accept_best_split(nodes);
        }
        to_expand
    }

    pub fn accepted_split_count(&self, shape: &TreeShape) -> usize {
        (shape.max_leaves - 1 - self.remaining_splits) as usize
    }

    /// The leaves whose splits were never accepted.
    pub fn unsplit_leaves(&self) -> impl Iterator<Item = NodeId> {
        self.leaves.iter().map(|leaf| leaf.node_ref.id)
    }

    /// Whether the node must be expanded before its split is accepted. It must if its children could compete for a
    /// later split, and their gains are not yet known.
    fn must_expand(&self, node_ref: NodeRef, nodes: &[Node], shape: &TreeShape) -> bool {
        let children_could_split = self.remaining_splits > 1 && shape.may_expand(node_ref.depth);
        children_could_split && left_child_id(&nodes[node_ref.id as usize]).is_none()
    }

    fn accept_best_split(&mut self, nodes: &[Node]) {
        if let Some(Leaf { node_ref, .. }) = self.leaves.pop() {
            self.remaining_splits -= 1;
            if let Some(left_id) = left_child_id(&nodes[node_ref.id as usize]) {
                node_ref.children(left_id).into_iter().for_each(|child| self.add_if_splittable(child, nodes));
            }
        }
    }

    fn add_if_splittable(&mut self, node_ref: NodeRef, nodes: &[Node]) {
        let node = &nodes[node_ref.id as usize];
        if node.has(Node::HAS_SPLIT) {
            self.leaves.push(Leaf {
                gain_bits: node.gain.to_bits(),
                insertion_order: Reverse(self.leaves_added),
                node_ref,
            });
            self.leaves_added += 1;
        }
    }
}

/// `None` if the node has not been expanded.
fn left_child_id(node: &Node) -> Option<NodeId> {
    (node.first_child_id != 0).then_some(node.first_child_id)
}
