//! A finished tree, with thresholds in raw feature values rather than bins.

use serde::{Deserialize, Serialize};

use super::binning::{Bins, Layout};
use super::device::DeviceReport;
use super::node::Node;
use super::sort_keys::Cut;

/// The nodes in breadth-first order, so that equal trees are equal lists however they were grown.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Tree(pub Vec<TreeNode>);

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct TreeNode {
    /// What the node adds to the margin if it is a leaf, after the learning rate.
    pub value: f32,
    /// The sum of its training rows' hessians.
    pub weight: f32,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub split: Option<Split>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Split {
    /// The feature's position among the model's features.
    pub feature: u32,
    /// The split's condition. The values that meet it go left.
    pub test: SplitCondition,
    pub missing_left: bool,
    /// The left child's index in the tree. The right child follows it.
    pub left: u32,
    pub gain: f32,
}

/// A split's condition on a feature's value.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum SplitCondition {
    AtMost(Cut),
    /// Every number goes left, so that only missing values go right.
    Present,
    /// Indices into the feature's levels, ascending.
    OneOf(Vec<u32>),
}

impl Tree {
    /// Builds one class's tree from the node table that the device reported for a round. The root of class `c` is node
    /// `c`.
    pub fn from_report(report: &DeviceReport, class: usize, layout: &Layout, bins_by_column: &[Bins]) -> Self {
        let leaf = |value, weight| TreeNode { value, weight, split: None };
        let words_per_set = report.category_sets.len() / report.nodes.len();
        let mut nodes = vec![leaf(report.nodes[class].value, report.nodes[class].weight)];
        // For each of `nodes`, its index in `report.nodes`. `None` for a leaf that has no entry there, and is stored
        // only in its parent.
        let mut report_node_ids = vec![Some(class)];
        let mut index = 0;
        while let Some(&report_node_id) = report_node_ids.get(index) {
            if let Some(id) = report_node_id.filter(|&id| report.nodes[id].has(Node::HAS_SPLIT)) {
                let node = &report.nodes[id];
                let column = layout.features[node.feature as usize].column;
                let (test, missing_left) = read_condition(
                    node,
                    &report.category_sets[id * words_per_set..][..words_per_set],
                    &bins_by_column[column as usize],
                );
                let gain = node.gain.min(f32::MAX.into()) as f32;
                nodes[index].split =
                    Some(Split { feature: column, test, missing_left, left: nodes.len() as u32, gain });
                let left_child_id = node.first_child_id as usize;
                let children_are_in_report = left_child_id != 0;
                for side in [0, 1] {
                    nodes.push(leaf(node.child_values[side], node.child_weights[side]));
                    report_node_ids.push(children_are_in_report.then_some(left_child_id + side));
                }
            }
            index += 1;
        }
        nodes.shrink_to_fit();
        Self(nodes)
    }

    pub fn splits(&self) -> impl Iterator<Item = &Split> {
        self.0.iter().filter_map(|node| node.split.as_ref())
    }

    pub fn depth(&self) -> usize {
        let zero_depths = vec![0; self.0.len()];
        self.fold_bottom_up(zero_depths, |depths, left| 1 + depths[left].max(depths[left + 1]))[0]
    }

    /// Each node's cover: the sum of its leaves' weights. A leaf with no weight gets a tiny one, so that every
    /// branch has a nonzero fraction of its parent's cover.
    pub fn covers(&self) -> Vec<f64> {
        let min_cover = (1e-12 * f64::from(self.0[0].weight)).max(1e-30);
        let node_weights = self.0.iter().map(|node| f64::from(node.weight).max(min_cover)).collect();
        self.fold_bottom_up(node_weights, |covers, left| covers[left] + covers[left + 1])
    }

    /// Each node's expected value: the cover-weighted mean of its leaves.
    pub fn expected_values(&self) -> Vec<f64> {
        let (node_values, covers) = (self.0.iter().map(|node| f64::from(node.value)).collect(), self.covers());
        self.fold_bottom_up(node_values, |means, left| {
            (means[left] * covers[left] + means[left + 1] * covers[left + 1]) / (covers[left] + covers[left + 1])
        })
    }

    /// `values` has an entry for each node. From the leaves up, replaces each inner node's entry with the result of
    /// `combine(values, left_child_index)`.
    fn fold_bottom_up<T>(&self, mut values: Vec<T>, combine: impl Fn(&[T], usize) -> T) -> Vec<T> {
        for (index, node) in self.0.iter().enumerate().rev() {
            if let Some(split) = &node.split {
                values[index] = combine(&values, split.left as usize);
            }
        }
        values
    }
}

/// A node's split condition, and whether missing values go left. For a categorical feature, `category_set` is a bitset
/// of the bins that go left, in which bin 0 is for missing values and bin n is level n - 1.
fn read_condition(node: &Node, category_set: &[u32], bins: &Bins) -> (SplitCondition, bool) {
    if let Bins::Cuts(cuts) = bins {
        // Bin 0 is for missing values, so cut `i` is the upper bound of bin `i + 1`. The last bin has no cut.
        let cut = cuts.get(node.last_left_bin() as usize - 1);
        return (cut.map_or(SplitCondition::Present, |&cut| SplitCondition::AtMost(cut)), node.has(Node::MISSING_LEFT));
    }
    let words = (0..).step_by(32).zip(category_set).filter(|(_, word)| **word != 0);
    let left_bins = words
        .flat_map(|(first_bin, word)| (0..32).filter(move |bit| word >> bit & 1 == 1).map(move |bit| first_bin + bit));
    let missing_left = category_set[0] & 1 == 1;
    (SplitCondition::OneOf(left_bins.filter_map(|bin: u32| bin.checked_sub(1)).collect()), missing_left)
}
