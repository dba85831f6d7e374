//! Plans the depth-first traversal of every tree for computing SHAP values, as flat lists that the CPU and the GPU both
//! follow. A *column* is a feature that the trees split on. An *earlier* split or edge is one that is higher on the
//! path from the root and tests the same column.

use bytemuck::{Pod, Zeroable};
use rayon::prelude::*;

use super::quadrature::{POINTS, gauss_legendre};
use crate::engine::trees::Model;
use crate::engine::trees::forest::Forest;
use crate::engine::trees::tree::Tree;

/// A split, with the edge that leads to it and the two that leave it. An edge's *fraction* is TreeSHAP's "zero
/// fraction". Take the edge and every edge above it that tests the same column: the fraction is the product of their
/// ratios cover(child) / cover(parent).
#[derive(Debug, Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct ShapSplit {
    /// The fraction of the edge that leads here.
    pub fraction: f64,
    /// The fraction of the nearest higher edge that tests the same column as the edge that leads here, or 1 if there is
    /// none.
    pub earlier_fraction: f64,
    /// `fraction` for the edge to each child.
    pub child_fractions: [f64; 2],
    /// `earlier_fraction` for the edges to the children, which is the same for both.
    pub child_earlier_fraction: f64,
    /// Each child's value if it is a leaf, and otherwise 0.
    pub leaf_values: [f32; 2],
    /// The split's position in `Forest::nodes`.
    pub node: u32,
    /// The root has depth 1. It is the left child of an imaginary split of depth 0, which sends every row left.
    pub depth: u32,
    /// 0 if this split is its parent's left child, and 1 if it is the right child.
    pub side: u32,
    /// The depth of the nearest split above that tests the same column, or 0 if there is none.
    pub earlier_depth: u32,
    /// The child of that split that leads here: 0 for left and 1 for right.
    pub earlier_side: u32,
    padding: u32,
}

/// The entry to or exit from a split. A split whose children are both leaves is entered and exited in one visit.
#[derive(Debug, Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct ShapVisit {
    /// An index into `Traversal::splits`.
    pub split: u32,
    /// `ENTERS`, `EXITS` or both.
    pub flags: u32,
}

pub const ENTERS: u32 = 1;
pub const EXITS: u32 = 2;

/// One traversal of one tree, for one batch of quadrature points.
#[derive(Debug, Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct ShapPass {
    pub points: [f64; POINTS],
    pub weights: [f64; POINTS],
    /// The tree's range in `Traversal::visits`.
    pub begin: u32,
    pub end: u32,
}

pub struct Traversal {
    pub splits: Vec<ShapSplit>,
    pub visits: Vec<ShapVisit>,
    /// The passes of the first output (class), then those of the second, and so on.
    pub passes: Vec<ShapPass>,
    /// Where each output's passes start, and then the end of the last.
    pub pass_starts: Vec<u32>,
    /// The greatest depth of a split.
    pub max_depth: usize,
}

impl Traversal {
    pub fn new(model: &Model, forest: &Forest) -> Self {
        let plan = |(tree_index, tree): (usize, &Tree)| TreePlan::new(tree, forest.roots[tree_index]);
        let tree_plans: Vec<_> = model.trees_up_to_best_round().par_iter().enumerate().map(plan).collect();
        let max_batch_count = tree_plans.iter().map(TreePlan::point_batch_count).max().unwrap_or(0);
        // The Gauss-Legendre points and weights for each number of batches of `POINTS` points.
        let quadrature_rules = Vec::from_iter((0..=max_batch_count).map(gauss_legendre));

        let (mut splits, mut visits, mut passes, mut pass_starts) = (Vec::new(), Vec::new(), Vec::new(), vec![0]);
        for output in 0..forest.output_count() {
            for tree_plan in tree_plans.iter().skip(output).step_by(forest.output_count()) {
                let (first_split, begin) = (splits.len() as u32, visits.len() as u32);
                splits.extend_from_slice(&tree_plan.splits);
                visits.extend(
                    tree_plan.visits.iter().map(|visit| ShapVisit { split: first_split + visit.split, ..*visit }),
                );
                for &(points, weights) in &quadrature_rules[tree_plan.point_batch_count()] {
                    passes.push(ShapPass { points, weights, begin, end: visits.len() as u32 });
                }
            }
            pass_starts.push(passes.len() as u32);
        }
        let max_depth = splits.iter().map(|split| split.depth as usize).max().unwrap_or(0);
        Self { splits, visits, passes, pass_starts, max_depth }
    }

    pub fn passes_of(&self, output: usize) -> &[ShapPass] {
        &self.passes[self.pass_starts[output] as usize..self.pass_starts[output + 1] as usize]
    }

    /// The number of visits that it takes to explain one row, on average over the outputs.
    pub fn visits_per_row(&self) -> f64 {
        let visits: f64 = self.passes.iter().map(|pass| f64::from(pass.end - pass.begin)).sum();
        visits / (self.pass_starts.len() - 1) as f64
    }
}

/// One tree's traversal.
struct TreePlan {
    splits: Vec<ShapSplit>,
    visits: Vec<ShapVisit>,
    /// The maximum number of distinct columns on one path.
    max_distinct_columns: usize,
}

/// A split on the path from the root to the one that is being planned.
struct Ancestor {
    /// An index into `TreePlan::splits`.
    split: usize,
    feature: u32,
    /// The child that the path continues to: 0 for left and 1 for right.
    side: usize,
    /// The number of distinct columns on the path down to this split, including its own.
    distinct_column_count: usize,
}

/// An entry on the stack of the depth-first search that plans a tree.
enum PendingStep {
    Enter { node: usize, side: usize },
    Exit,
}

impl TreePlan {
    /// `root_position` is where the tree starts in `Forest::nodes`. There is no recursion, since a tree may be very
    /// deep.
    fn new(tree: &Tree, root_position: u32) -> Self {
        let (Tree(nodes), covers) = (tree, tree.covers());
        let is_leaf = |node: usize| nodes[node].split.is_none();
        let mut plan = Self { splits: Vec::new(), visits: Vec::new(), max_distinct_columns: 0 };
        let mut path = Vec::<Ancestor>::new();
        let mut stack = vec![PendingStep::Enter { node: 0, side: 0 }];
        while let Some(step) = stack.pop() {
            let PendingStep::Enter { node, side } = step else {
                // The step exits the last split on the path.
                plan.visits.extend(path.pop().map(|ancestor| ShapVisit { split: ancestor.split as u32, flags: EXITS }));
                continue;
            };
            let Some(tree_split) = &nodes[node].split else { continue };
            let children = [tree_split.left as usize, tree_split.left as usize + 1];
            let mut split = ShapSplit {
                fraction: 1.0,
                earlier_fraction: 1.0,
                child_earlier_fraction: 1.0,
                leaf_values: children.map(|child| if is_leaf(child) { nodes[child].value } else { 0.0 }),
                node: root_position + node as u32,
                depth: path.len() as u32 + 1,
                side: side as u32,
                ..ShapSplit::zeroed()
            };
            let mut distinct_column_count = 0;
            if let Some(parent) = path.last_mut() {
                parent.side = side;
                split.fraction = plan.splits[parent.split].child_fractions[side];
                split.earlier_fraction = plan.splits[parent.split].child_earlier_fraction;
                distinct_column_count = parent.distinct_column_count;
            }
            if let Some(earlier) = path.iter().rfind(|ancestor| ancestor.feature == tree_split.feature) {
                split.child_earlier_fraction = plan.splits[earlier.split].child_fractions[earlier.side];
                split.earlier_depth = plan.splits[earlier.split].depth;
                split.earlier_side = earlier.side as u32;
            } else {
                distinct_column_count += 1;
            }
            split.child_fractions = children.map(|child| split.child_earlier_fraction * covers[child] / covers[node]);
            plan.max_distinct_columns = plan.max_distinct_columns.max(distinct_column_count);

            let position = plan.splits.len();
            plan.splits.push(split);
            if children.iter().all(|&child| is_leaf(child)) {
                plan.visits.push(ShapVisit { split: position as u32, flags: ENTERS | EXITS });
            } else {
                plan.visits.push(ShapVisit { split: position as u32, flags: ENTERS });
                path.push(Ancestor { split: position, feature: tree_split.feature, side: 0, distinct_column_count });
                stack.push(PendingStep::Exit);
                // The right child is pushed first, so that the left child is visited first.
                stack.extend([1, 0].map(|side| PendingStep::Enter { node: children[side], side }));
            }
        }
        plan
    }

    /// The number of batches of points that makes the quadrature exact. With n points, it is exact for paths with up to
    /// 2n distinct columns.
    fn point_batch_count(&self) -> usize {
        self.max_distinct_columns.div_ceil(2 * POINTS)
    }
}
