//! Recomputes a grown tree's leaf values from their residuals, for the losses whose gradients have a direction but
//! no scale (absolute error, quantile and Huber). `kernels/trees/refit.cu` finds the same values by another method.

use std::cmp::Ordering;

use super::node::{Node, NodeId};
use super::spec::BoostingSpec;
use crate::engine::metrics::Loss;
use crate::support::math::clamp;

/// The bits of the smallest normal f32. A leaf's *tag* is a float that identifies the leaf (see
/// [`RefitTree::tag_leaves`]). A tag's bits are this constant plus the leaf's index, so that no tag is subnormal.
const MIN_NORMAL_F32_BITS: u32 = 1 << 23;

/// A node of the tree being refitted.
#[derive(Clone, Copy)]
struct RefitTreeNode {
    /// Its index in the round's table of `Node`s. `None` for a leaf that has no `Node` of its own, and is stored only
    /// in its parent's `child_values`.
    node_id: Option<NodeId>,
    /// The parent's id in that table, and which side of the parent this node is on: 0 for left, 1 for right.
    parent: Option<(NodeId, usize)>,
    /// The index of its left child in the `RefitTree`, if it splits. The right child follows it.
    left_index: Option<usize>,
    /// The sum of its rows' hessians.
    weight: f32,
    value: f32,
    /// The minimum and the maximum of `value` that the monotone constraints allow.
    bounds: [f32; 2],
}

/// The nodes of the tree being refitted, breadth first. These losses grow one tree per round.
pub struct RefitTree(Vec<RefitTreeNode>);

impl RefitTree {
    /// Sets each leaf's value to a tag that encodes its index, so that adding the tree to margins of zero gives each
    /// row the tag of its leaf.
    pub fn tag_leaves(nodes: &mut [Node]) -> Self {
        let bounds = [f32::NEG_INFINITY, f32::INFINITY];
        let tree_node =
            |node_id, parent, weight| RefitTreeNode { node_id, parent, left_index: None, weight, value: 0.0, bounds };
        let mut tree = vec![tree_node(Some(0), None, nodes[0].weight)];
        let mut index = 0;
        while let Some(&RefitTreeNode { node_id, .. }) = tree.get(index) {
            tree[index].value = f32::from_bits(MIN_NORMAL_F32_BITS + index as u32);
            if let Some(id) = node_id.filter(|&id| nodes[id as usize].has(Node::HAS_SPLIT)) {
                let Node { first_child_id: left_child_id, child_weights, .. } = nodes[id as usize];
                let children_have_nodes = left_child_id != 0;
                let child_id = |side: usize| children_have_nodes.then_some(left_child_id + side as u32);
                tree[index].left_index = Some(tree.len());
                tree.extend([0, 1].map(|side| tree_node(child_id(side), Some((id, side)), child_weights[side])));
            }
            index += 1;
        }
        tree.iter().for_each(|tree_node| tree_node.write(nodes));
        Self(tree)
    }

    /// The number of nodes, including the inner ones.
    pub fn node_count(&self) -> usize {
        self.0.len()
    }

    /// The index of the leaf that a tag encodes.
    #[inline(always)]
    pub fn leaf_of_tag(tag: f32) -> usize {
        (tag.to_bits() - MIN_NORMAL_F32_BITS) as usize
    }

    /// Writes the final values to `nodes`. `unshrunk_leaf_values` has each leaf's [`best_leaf_value`]. An inner node
    /// gets the weighted mean of its leaves. At a split on a monotone feature, neither subtree's values may cross the
    /// midpoint of the two subtrees' means.
    pub fn set_leaf_values(self, nodes: &mut [Node], unshrunk_leaf_values: &[f64], spec: &BoostingSpec) {
        let Self(mut tree) = self;
        // Compute the unconstrained values, from the leaves up.
        for index in (0..tree.len()).rev() {
            let weight = |index: usize| f64::from(tree[index].weight);
            let value = match tree[index].left_index {
                Some(left_index) => {
                    let weighted_value = |index: usize| weight(index) * f64::from(tree[index].value);
                    (weighted_value(left_index) + weighted_value(left_index + 1))
                        / (weight(left_index) + weight(left_index + 1))
                }
                None if weight(index) == 0.0 => 0.0,
                None => {
                    let l2_shrinkage = weight(index) / (weight(index) + spec.rules.l2);
                    unshrunk_leaf_values[index] * l2_shrinkage * spec.rules.learning_rate
                }
            };
            tree[index].value = value as f32;
        }
        // Apply the monotone constraints, from the root down.
        for index in 0..tree.len() {
            let RefitTreeNode { node_id, left_index, value, bounds, .. } = tree[index];
            // Adding zero turns −0 into 0, since the two would give different model hashes.
            tree[index].value = clamp(value, bounds) + 0.0;
            tree[index].write(nodes);
            if let Some((id, left_index)) = node_id.zip(left_index) {
                let midpoint =
                    (clamp(tree[left_index].value, bounds) + clamp(tree[left_index + 1].value, bounds)) * 0.5;
                let monotone_direction = spec.constraints.monotone_direction(nodes[id as usize].feature as usize);
                for side in [0, 1] {
                    tree[left_index + side].bounds =
                        super::constraints::narrow_bounds(bounds, midpoint, monotone_direction, side);
                }
            }
        }
    }
}

impl RefitTreeNode {
    fn write(&self, nodes: &mut [Node]) {
        if let Some(id) = self.node_id {
            nodes[id as usize].value = self.value;
        }
        if let Some((id, side)) = self.parent {
            nodes[id as usize].child_values[side] = self.value;
        }
    }
}

/// A leaf's best value before shrinkage, which is the weighted quantile of the leaf's residuals. If several values are
/// equally good, the one nearest to 0 is taken. For Huber loss, the best value is the median plus the mean of the
/// clipped deviations from the median. `weight` gives a row's weight in fixed point.
pub fn best_leaf_value<T>(loss: Loss, rows: &mut [T], residual: impl Fn(&T) -> f32, weight: impl Fn(&T) -> u64) -> f64 {
    let total_weight: u64 = rows.iter().map(&weight).sum();
    let negative_weight: u64 = rows.iter().filter(|row| residual(row) < 0.0).map(&weight).sum();
    let quantile = quantile_target_weight(loss, total_weight, negative_weight).map_or(0.0, |target_weight| {
        residual(weighted_select(rows, target_weight, |one, other| residual(one).total_cmp(&residual(other)), &weight))
    });
    if !loss.has_huber_leaves() {
        return quantile.into();
    }
    huber_leaf_value(
        loss,
        quantile,
        rows.iter().map(|row| clipped_deviation(loss, residual(row) - quantile, weight(row))).sum(),
        total_weight,
    )
}

/// The cumulative weight at which a leaf's quantile lies, or `None` if a leaf value of 0 is equally good.
/// `negative_weight` is the total weight of the rows with negative residuals.
pub fn quantile_target_weight(loss: Loss, total_weight: u64, negative_weight: u64) -> Option<u64> {
    let fractional_target = f64::from(loss.leaf_quantile()) * total_weight as f64;
    // If the target is an integer, any value between the residuals at the cumulative weights `lower` and `upper` is
    // equally good. Otherwise `lower` equals `upper`.
    let lower = (fractional_target.ceil() as u64).max(1).min(total_weight);
    let upper = (fractional_target as u64 + 1).min(total_weight);
    if total_weight == 0 || (lower..upper).contains(&negative_weight) {
        return None;
    }
    // Of the two residuals, take the one nearer to 0.
    let are_both_negative = negative_weight >= upper;
    Some(if are_both_negative { upper } else { lower })
}

/// A row's weighted, clipped deviation from the median, in units of Huber's delta.
#[inline(always)]
pub fn clipped_deviation(loss: Loss, deviation: f32, weight: u64) -> i64 {
    let delta = loss.parameter;
    (weight as f64 * f64::from(clamp(deviation, [-delta, delta]) / delta)) as i64
}

/// A leaf's best value under Huber loss. `deviation_sum` is the sum of its rows' [`clipped_deviation`]s.
pub fn huber_leaf_value(loss: Loss, median: f32, deviation_sum: i64, total_weight: u64) -> f64 {
    let delta = f64::from(loss.parameter);
    f64::from(median) + delta * (deviation_sum as f64 / total_weight.max(1) as f64)
}

/// Weighted quickselect: the first item in order at which the cumulative weight reaches `target_weight`, which is
/// between 1 and the total weight.
pub fn weighted_select<T>(
    mut items: &mut [T],
    mut target_weight: u64,
    order: impl Fn(&T, &T) -> Ordering,
    weight: impl Fn(&T) -> u64,
) -> &T {
    loop {
        let half = items.len() / 2;
        let (lower, middle, upper) = items.select_nth_unstable_by(half, &order);
        let weight_below: u64 = lower.iter().map(&weight).sum();
        if target_weight <= weight_below {
            items = lower;
        } else if target_weight <= weight_below + weight(middle) || upper.is_empty() {
            return middle;
        } else {
            target_weight -= weight_below + weight(middle);
            items = upper;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::config::Objective;

    #[test]
    fn the_best_leaf_value_is_the_weighted_quantile_nearest_to_zero() {
        // Each row is a residual and its weight. `parameter` is the quantile, or the delta of Huber loss. The weights
        // are scaled up, since `best_leaf_value` takes fixed-point weights.
        let best_value = |objective, parameter, rows: &[(f32, u64)]| {
            best_leaf_value(
                Loss { objective, parameter },
                &mut rows.to_vec(),
                |(residual, _)| *residual,
                |(_, weight)| weight << 20,
            )
        };
        let median = |rows| best_value(Objective::AbsoluteError, 0.5, rows);
        assert_eq!(median(&[(9.0, 1), (2.0, 1), (1e30, 0)]), 2.0);
        assert_eq!(median(&[(-9.0, 1), (-2.0, 1)]), -2.0);
        assert_eq!(median(&[(-9.0, 1), (2.0, 1)]), 0.0);
        assert_eq!(median(&[(-9.0, 3), (2.0, 1), (5.0, 1)]), -9.0);
        assert_eq!(best_value(Objective::Quantile, 0.9, &[(3.0, 2), (1.0, 7), (4.0, 1), (-1.0, 2)]), 3.0);
        assert_eq!(best_value(Objective::Huber, 2.0, &[(1.0, 3), (100.0, 1)]), 1.5);
    }
}
