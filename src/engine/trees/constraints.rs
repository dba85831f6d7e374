//! Monotone constraints, interaction constraints and per-node column sampling. `kernels/trees/constraints.cuh` mirrors
//! this. A *step* is a leaf's Newton step: its value before the learning rate is applied. `side` is 0 for a left child
//! and 1 for a right one.

use super::binning::Layout;
use super::node::{InheritedState, Node, NodeId};
use crate::config::{Monotonicity, TreeParams};
use crate::data::transform::Transforms;
use crate::data::{ColumnType, Dataset, position_of_name};
use crate::support::error::{Error, Result};
use crate::support::random::Stream;
use crate::support::text::quote;

/// With a log link, the Newton step can be far too large. It is clamped to this, before the learning rate.
const MAX_LOG_LINK_STEP: f64 = 1.0;

#[derive(Debug, Clone, PartialEq)]
pub struct Constraints {
    /// The monotone direction of each feature in the binned [`Layout`]: 1 for increasing, −1 for decreasing, 0 for
    /// neither. Empty if none is monotone.
    pub monotone_directions: Vec<i8>,
    /// For each feature in the [`Layout`], a bitset of the interaction groups that the feature belongs to.
    pub interaction_groups: Vec<u64>,
    /// The number of `u64` words in each of those bitsets. It is 0 if there are no interaction constraints.
    pub interaction_set_words: usize,
    /// The limit on the magnitude of a leaf's Newton step, before the learning rate.
    pub max_delta_step: f64,
    /// A node draws a random `u64` for each column, and samples the column if the draw is at most this.
    pub node_colsample_threshold: u64,
}

impl Constraints {
    pub fn new(params: &TreeParams, data: &Dataset, transforms: &Transforms, layout: &Layout) -> Result<Self> {
        let names = Vec::from_iter(data.features.iter().map(|field| field.name.as_str()));
        let find_column = |name: &str, key: &str| {
            let to_error =
                |help| Error::input(format!("model.{key}: the model has no feature {}. {help}", quote(name)));
            position_of_name(name, &names).map_err(to_error)
        };
        let mut directions = vec![0; names.len()];
        for (name, direction) in
            params.monotone.iter().filter(|(_, direction)| *direction != Monotonicity::Unconstrained)
        {
            let column = find_column(name, "monotone")?;
            if data.features[column].kind == ColumnType::Category {
                return Err(Error::input(format!(
                    "model.monotone: {} is a category, whose levels have no order. Take it out, or derive a number from it",
                    quote(name),
                )));
            }
            directions[column] = *direction as i8;
        }
        let interaction_set_words = params.interactions.len().div_ceil(64);
        // For each column, a bitset of the interaction groups that it belongs to.
        let mut interaction_sets = vec![0; names.len() * interaction_set_words];
        for (group, members) in params.interactions.iter().enumerate() {
            for name in members {
                interaction_sets[find_column(name, "interactions")? * interaction_set_words + group / 64] |=
                    1 << (group % 64);
            }
        }
        // A fitted feature, such as a target statistic, is never made from a monotone column, and belongs to each group
        // that contains all of its source columns.
        for source_columns in transforms.source_columns() {
            directions.push(0);
            for word in 0..interaction_set_words {
                interaction_sets.push(source_columns.iter().fold(u64::MAX, |common_groups, column| {
                    common_groups & interaction_sets[column * interaction_set_words + word]
                }));
            }
        }
        // The two lists have an entry for every column and fitted feature. Keep only the entries of those that the
        // binned table stores, in the order of its layout.
        let stored_columns = || layout.features.iter().map(|feature| feature.column as usize);
        let has_monotone_feature = stored_columns().any(|column| directions[column] != 0);
        Ok(Self {
            monotone_directions: stored_columns()
                .filter(|_| has_monotone_feature)
                .map(|column| directions[column])
                .collect(),
            interaction_groups: stored_columns()
                .flat_map(|column| &interaction_sets[column * interaction_set_words..][..interaction_set_words])
                .copied()
                .collect(),
            interaction_set_words,
            max_delta_step: if data.target.objective.has_log_link() { MAX_LOG_LINK_STEP } else { f64::INFINITY },
            node_colsample_threshold: (params.colsample_node * u64::MAX as f64) as u64,
        })
    }

    /// Whether leaf steps may have to be clamped, which needs the slower gain formula.
    pub fn may_clamp_leaf_values(&self) -> bool {
        !self.monotone_directions.is_empty() || self.max_delta_step.is_finite()
    }

    /// The feature's monotone direction, as in `monotone_directions`.
    pub fn monotone_direction(&self, feature: usize) -> i8 {
        self.monotone_directions.get(feature).copied().unwrap_or(0)
    }

    /// The state that the root of the tree for `class` starts with. `node_rng` seeds the per-node
    /// column sampling.
    pub fn root_state(&self, class: u32, node_rng: Stream) -> InheritedState {
        let bounds = [-self.max_delta_step, self.max_delta_step];
        // A root has no parent, so `parent` is the root's own node id, which is its class.
        InheritedState { random_stream: node_rng.fork(class.into()), parent: class, depth: 0, bounds }
    }

    /// The state that one child inherits. `steps` are both children's steps, clamped to the parent's bounds.
    pub fn child_state(&self, parent_id: NodeId, parent: &Node, steps: [f64; 2], side: usize) -> InheritedState {
        let InheritedState { random_stream, depth, bounds, .. } = parent.inherited;
        let midpoint = (steps[0] + steps[1]) * 0.5;
        let bounds = narrow_bounds(bounds, midpoint, self.monotone_direction(parent.feature as usize), side);
        InheritedState { random_stream: random_stream.fork(side as u64), parent: parent_id, depth: depth + 1, bounds }
    }

    /// Applies the constraints to the `gain` of a feature's best split in a node. The result is 0 if the interaction
    /// constraints forbid the feature. A feature that the node did not sample gets a random subnormal number as its
    /// gain, so it wins only if no sampled feature can split. `feature` is a position in the [`Layout`], and `column`
    /// is the same feature's position in the data set.
    pub fn constrained_gain(
        &self,
        inherited: &InheritedState,
        nodes: &[Node],
        feature: usize,
        column: u32,
        gain: f64,
    ) -> f64 {
        if gain == 0.0 || !self.interactions_allow(inherited, nodes, feature) {
            return 0.0;
        }
        let draw = inherited.random_stream.draw(column.into());
        // Inverting the draw favours the columns that came nearest to being sampled. Shifting out 12 bits leaves the
        // sign and the exponent zero, and `| 1` keeps the number above 0.
        let subnormal_gain = f64::from_bits(!draw >> 12 | 1);
        if draw <= self.node_colsample_threshold { gain } else { subnormal_gain }
    }

    /// Whether one interaction group contains the feature and the split features of all the node's ancestors. The
    /// parent's own split feature is always allowed.
    fn interactions_allow(&self, inherited: &InheritedState, nodes: &[Node], feature: usize) -> bool {
        if self.interaction_set_words == 0
            || inherited.depth == 0
            || nodes[inherited.parent as usize].feature as usize == feature
        {
            return true;
        }
        (0..self.interaction_set_words).any(|word| {
            let groups_of = |feature: usize| self.interaction_groups[feature * self.interaction_set_words + word];
            let (mut common_groups, mut state) = (groups_of(feature), inherited);
            while state.depth > 0 && common_groups != 0 {
                let ancestor = &nodes[state.parent as usize];
                common_groups &= groups_of(ancestor.feature as usize);
                state = &ancestor.inherited;
            }
            common_groups != 0
        })
    }
}

/// Returns the bounds on one child's step, given the parent's bounds. If the split feature is monotone, neither child
/// may cross `midpoint`.
pub fn narrow_bounds<T>([low, high]: [T; 2], midpoint: T, direction: i8, side: usize) -> [T; 2] {
    match direction {
        0 => [low, high],
        // The child with the lower value: the left of an increasing feature, or the right of a decreasing one.
        _ if (direction > 0) == (side == 0) => [low, midpoint],
        _ => [midpoint, high],
    }
}
