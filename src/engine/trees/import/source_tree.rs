//! A tree as XGBoost or LightGBM stores it, before conversion. Its nodes may be in any order, and its categories are
//! integer codes.

use std::collections::BTreeSet;

use super::SourceFeature;
use crate::data::imported_model_input::ImportedFeatureType;
use crate::engine::trees::sort_keys::Cut;
use crate::engine::trees::tree::{Split, SplitCondition, Tree, TreeNode};

/// The tree's nodes. The root is first.
pub struct SourceTree(pub Vec<SourceNode>);

pub struct SourceNode {
    pub value: f64,
    /// The node's cover (its hessian sum or its row count), as the library uses it for SHAP values.
    pub cover: f64,
    pub split: Option<SourceSplit>,
}

pub struct SourceSplit {
    pub feature: usize,
    pub condition: SourceCondition,
    /// The index of the child for values that meet the condition, and then that of the child for all other values.
    pub children: [usize; 2],
    /// Whether a missing value goes to the first child.
    pub missing_goes_to_first_child: bool,
    pub gain: f64,
}

/// A split's condition: a number is at most a threshold, or a category code is in a list.
pub enum SourceCondition {
    AtMost(f64),
    OneOf(Vec<u32>),
}

impl SourceTree {
    pub fn splits(&self) -> impl Iterator<Item = &SourceSplit> {
        self.0.iter().filter_map(|node| node.split.as_ref())
    }

    /// For each feature, every category code that a split in `trees` lists.
    pub fn category_codes_in_splits(trees: &[Self], feature_count: usize) -> Vec<BTreeSet<u32>> {
        let mut codes_by_feature = vec![BTreeSet::new(); feature_count];
        for split in trees.iter().flat_map(Self::splits) {
            if let (SourceCondition::OneOf(codes), Some(feature_codes)) =
                (&split.condition, codes_by_feature.get_mut(split.feature))
            {
                feature_codes.extend(codes);
            }
        }
        codes_by_feature
    }

    /// Subtracts the cover-weighted mean of the leaves from every node's value, and returns that mean. A cover
    /// under 1 counts as 1.
    pub fn subtract_leaf_mean(&mut self) -> f64 {
        let leaves = || self.0.iter().filter(|node| node.split.is_none());
        let total_cover: f64 = leaves().map(|leaf| leaf.cover.max(1.0)).sum();
        let mean = leaves().map(|leaf| leaf.value * leaf.cover.max(1.0)).sum::<f64>() / total_cover;
        self.0.iter_mut().for_each(|node| node.value -= mean);
        mean
    }

    /// Converts the nodes that are reachable from the root to Hothouse's breadth-first layout. `None` if they do not
    /// form a tree, or if a split does not match `features`.
    pub fn convert(&self, features: &[SourceFeature]) -> Option<Tree> {
        // `queue` has indices into `source_nodes`, in breadth-first order. Its first `nodes.len()` entries have been
        // converted.
        let Self(source_nodes) = self;
        let (mut queue, mut nodes) = (vec![0], Vec::new());
        while let Some(&source_index) = queue.get(nodes.len()) {
            let source = source_nodes.get(source_index)?;
            let mut node = TreeNode { value: source.value as f32, weight: source.cover as f32, split: None };
            if let Some(split) = &source.split {
                node.split = Some(Split {
                    feature: split.feature as u32,
                    test: split.condition.convert(&features.get(split.feature)?.feature_type)?,
                    missing_left: split.missing_goes_to_first_child,
                    left: queue.len() as u32,
                    gain: (split.gain as f32).clamp(0.0, f32::MAX),
                });
                queue.extend(split.children);
            }
            // If the queue is longer than `source_nodes`, some node was reached twice, so this is not a tree.
            if queue.len() > source_nodes.len() {
                return None;
            }
            nodes.push(node);
        }
        Some(Tree(nodes))
    }
}

impl SourceCondition {
    /// `None` if the condition does not suit the feature's type, or if its threshold is NaN.
    fn convert(&self, feature_type: &ImportedFeatureType) -> Option<SplitCondition> {
        let mut left_levels: Vec<u32> = match (self, feature_type) {
            (Self::AtMost(threshold), _) if threshold.is_nan() => return None,
            // Every number meets this condition, so it tests only whether the value is present.
            (Self::AtMost(threshold), ImportedFeatureType::Numbers) if *threshold == f64::INFINITY => {
                return Some(SplitCondition::Present);
            }
            (Self::AtMost(threshold), ImportedFeatureType::Numbers) => {
                // Hothouse's thresholds are finite, so −∞ becomes the lowest f64.
                return Some(SplitCondition::AtMost(Cut::Float(threshold.max(f64::MIN))));
            }
            // An ordered category is split on its codes.
            (Self::AtMost(threshold), ImportedFeatureType::CategoryNames(names)) => {
                (0..names.len() as u32).filter(|&code| f64::from(code) <= *threshold).collect()
            }
            (Self::OneOf(codes), ImportedFeatureType::CategoryNames(names)) => {
                codes.iter().copied().filter(|&code| (code as usize) < names.len()).collect()
            }
            // A category's level is the position of its code in `known_codes`.
            (Self::OneOf(codes), ImportedFeatureType::CategoryCodes(known_codes)) => {
                codes.iter().filter_map(|code| known_codes.binary_search(code).ok()).map(|level| level as u32).collect()
            }
            (Self::AtMost(_), ImportedFeatureType::CategoryCodes(_))
            | (Self::OneOf(_), ImportedFeatureType::Numbers) => {
                return None;
            }
        };
        left_levels.sort_unstable();
        Some(SplitCondition::OneOf(left_levels))
    }
}
