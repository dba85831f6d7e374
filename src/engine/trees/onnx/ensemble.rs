//! Writes the trees as one `TreeEnsemble` operator, which lists all their splits and then all their leaves.

use super::graph::Tensor;
use super::proto::{AttributeProto, TensorProto};
use crate::engine::trees::Model;
use crate::engine::trees::sort_keys::Cut;
use crate::engine::trees::tree::{Split, SplitCondition, Tree};

// The operator's kinds of split: at most a threshold, and membership of a set.
const BRANCH_LEQ: u8 = 0;
const BRANCH_MEMBER: u8 = 6;
/// The code of a missing category. A level's code is its index plus 1.
const MISSING_CODE: f64 = 0.0;
/// Stands in for an empty set, which the operator does not allow. No row has this code.
const EMPTY_SET_PLACEHOLDER: f64 = -1.0;
/// Each split has a flag that says whether NaN passes its test. This is the flag's value where it makes no difference,
/// as in a categorical split: a missing category has a code, and is never NaN.
const UNUSED_NAN_FLAG: bool = false;

/// A node's position among the splits, or among the leaves.
#[derive(Clone, Copy)]
struct NodeRef {
    position: i64,
    is_leaf: bool,
}

/// The operator's attributes, while they are collected.
#[derive(Default)]
struct TreeEnsembleAttributes {
    /// The position of each tree's first split.
    roots: Vec<i64>,

    // The next five fields have one entry for each split.
    feature_columns: Vec<i64>,
    /// `BRANCH_LEQ` or `BRANCH_MEMBER`.
    modes: Vec<u8>,
    thresholds: Vec<f64>,
    /// 1 if NaN passes the split's test, and otherwise 0.
    nan_passes_test: Vec<i64>,
    /// The child for rows that pass the test, and then the child for the others.
    children: Vec<[NodeRef; 2]>,

    /// The sets of the membership tests in order, each ended by NaN.
    set_members: Vec<f64>,

    // The last two fields have one entry for each leaf.
    leaf_output_indices: Vec<i64>,
    leaf_values: Vec<f64>,
}

/// The sums of the trees, as a matrix with a column for each output. `split_features` is the sorted indices of the
/// features that are split on, and the matrix `features` has a column for each of them.
pub fn sum_of_trees<'g>(model: &Model, split_features: &[usize], features: Tensor<'g>) -> Tensor<'g> {
    let mut ensemble = TreeEnsembleAttributes::default();
    for (position, tree) in model.trees_up_to_best_round().iter().enumerate() {
        ensemble.add_tree(tree, (position % model.output_count()) as i64, model, split_features);
    }
    features.graph.apply_operator("TreeEnsemble", &[features], ensemble.into_attributes(model.output_count()))
}

/// The largest double that is at most `cut`, which is a split's threshold.
fn threshold_of(cut: Cut) -> f64 {
    match cut {
        Cut::Float(cut) => cut,
        // In this case the nearest double is above the cut.
        Cut::Integer(cut) if cut as f64 as i128 > i128::from(cut) => (cut as f64).next_down(),
        Cut::Integer(cut) => cut as f64,
    }
}

impl TreeEnsembleAttributes {
    fn add_tree(&mut self, tree: &Tree, output_index: i64, model: &Model, split_features: &[usize]) {
        let mut next_split_position = self.modes.len() as i64;
        self.roots.push(next_split_position);
        let Tree(nodes) = tree;
        let mut node_refs = Vec::new();
        for node in nodes {
            if node.split.is_some() {
                node_refs.push(NodeRef { position: next_split_position, is_leaf: false });
                next_split_position += 1;
            } else {
                node_refs.push(self.add_leaf(output_index, node.value));
            }
        }
        if let [only_leaf] = &nodes[..] {
            // A root must be a split, so this adds an arbitrary one whose children both have the leaf's value.
            let leaf_copy = self.add_leaf(output_index, only_leaf.value);
            let (any_column, any_threshold) = (0, 0.0);
            self.add_split(any_column, BRANCH_LEQ, any_threshold, UNUSED_NAN_FLAG, [node_refs[0], leaf_copy]);
        }
        for split in tree.splits() {
            let (feature, left_child_index) = (split.feature as usize, split.left as usize);
            let column = split_features.partition_point(|&other| other < feature);
            let mut children = [node_refs[left_child_index], node_refs[left_child_index + 1]];
            match &split.test {
                SplitCondition::AtMost(cut) => {
                    self.add_split(column, BRANCH_LEQ, threshold_of(*cut), split.missing_left, children)
                }
                // Every number goes left, so only missing values can go right.
                SplitCondition::Present => {
                    self.add_split(column, BRANCH_LEQ, f64::INFINITY, split.missing_left, children)
                }
                SplitCondition::OneOf(left_levels) => {
                    let level_count = model.features[feature].levels.len() as u32;
                    let set_goes_left = self.add_smaller_category_set(split, left_levels, level_count);
                    if !set_goes_left {
                        children.reverse();
                    }
                    self.add_split(column, BRANCH_MEMBER, /* unused threshold */ 0.0, UNUSED_NAN_FLAG, children);
                }
            }
        }
    }

    fn add_leaf(&mut self, output_index: i64, value: f32) -> NodeRef {
        self.leaf_output_indices.push(output_index);
        self.leaf_values.push(value.into());
        NodeRef { position: self.leaf_values.len() as i64 - 1, is_leaf: true }
    }

    fn add_split(
        &mut self,
        column: usize,
        mode: u8,
        threshold: f64,
        nan_passes_test: bool,
        mut children: [NodeRef; 2],
    ) {
        // onnxruntime 1.23 mistakes a root for a leaf if its children have the same position, even when one is a split
        // and the other a leaf. So such a leaf is replaced by a copy at the end.
        if children[0].position == children[1].position {
            let leaf_branch = usize::from(children[1].is_leaf);
            let position = children[leaf_branch].position as usize;
            children[leaf_branch] =
                self.add_leaf(self.leaf_output_indices[position], self.leaf_values[position] as f32);
        }
        self.feature_columns.push(column as i64);
        self.modes.push(mode);
        self.thresholds.push(threshold);
        self.nan_passes_test.push(nan_passes_test.into());
        self.children.push(children);
    }

    /// Finds the child that gets fewer category levels, and adds the set of codes that go to it. Returns whether that
    /// is the left child.
    fn add_smaller_category_set(&mut self, split: &Split, left_levels: &[u32], level_count: u32) -> bool {
        let set_goes_left = 2 * left_levels.len() <= level_count as usize;
        let start = self.set_members.len();
        if split.missing_left == set_goes_left {
            self.set_members.push(MISSING_CODE);
        }
        if set_goes_left {
            self.set_members.extend(left_levels.iter().map(|&level| f64::from(level + 1)));
        } else {
            let right_levels = (0..level_count).filter(|level| left_levels.binary_search(level).is_err());
            self.set_members.extend(right_levels.map(|level| f64::from(level + 1)));
        }
        if self.set_members.len() == start {
            self.set_members.push(EMPTY_SET_PLACEHOLDER);
        }
        self.set_members.push(f64::NAN);
        set_goes_left
    }

    fn into_attributes(self, output_count: usize) -> Vec<AttributeProto> {
        let child_positions =
            |branch: usize| Vec::from_iter(self.children.iter().map(|children| children[branch].position));
        let leaf_flags =
            |branch: usize| Vec::from_iter(self.children.iter().map(|children| i64::from(children[branch].is_leaf)));
        let (true_branch, false_branch) = (0, 1);
        let mut attributes = vec![
            AttributeProto::int("n_targets", output_count as i64),
            AttributeProto::ints("tree_roots", self.roots),
            AttributeProto::ints("nodes_featureids", self.feature_columns),
            AttributeProto::tensor("nodes_modes", TensorProto::bytes(self.modes)),
            AttributeProto::tensor("nodes_splits", TensorProto::doubles(&self.thresholds)),
            AttributeProto::ints("nodes_missing_value_tracks_true", self.nan_passes_test),
            AttributeProto::ints("nodes_truenodeids", child_positions(true_branch)),
            AttributeProto::ints("nodes_trueleafs", leaf_flags(true_branch)),
            AttributeProto::ints("nodes_falsenodeids", child_positions(false_branch)),
            AttributeProto::ints("nodes_falseleafs", leaf_flags(false_branch)),
            AttributeProto::ints("leaf_targetids", self.leaf_output_indices),
            AttributeProto::tensor("leaf_weights", TensorProto::doubles(&self.leaf_values)),
        ];
        if !self.set_members.is_empty() {
            attributes.push(AttributeProto::tensor("membership_values", TensorProto::doubles(&self.set_members)));
        }
        attributes
    }
}
