//! Parses the text that LightGBM's `save_model` writes: a header, the trees, the parameters and pandas' categories.

use std::str::FromStr;

use rustc_hash::FxHashMap;

use super::pandas_categories::{self, FeatureInfo};
use super::source_tree::{SourceCondition, SourceNode, SourceSplit, SourceTree};
use super::{
    SourceFeature, SourceModel, damaged_file_error, set_objective_parameter, unnamed_target, unsupported_model_error,
};
use crate::config::{OBJECTIVES, Objective};
use crate::data::imported_model_input::{ImportedFeatureType, Library};
use crate::engine::trees::model::ValueRule;
use crate::support::error::Result;
use crate::support::text::quote;

const LIBRARY: Library = Library::Lightgbm;

// The bits of a split's `decision_type`. If neither `ZERO_IS_MISSING` nor `NAN_IS_MISSING` is set, NaN is read as zero.
const IS_CATEGORICAL: u8 = 1;
const DEFAULT_LEFT: u8 = 2;
const ZERO_IS_MISSING: u8 = 4;
const NAN_IS_MISSING: u8 = 8;

/// The `key=value` lines of the header or of one tree.
struct Section<'a>(FxHashMap<&'a str, &'a str>);

/// Whether any numeric split of a feature reads zero as missing, and whether any reads it as a number.
#[derive(Clone, Copy, Default)]
struct ZeroHandling {
    as_missing: bool,
    as_number: bool,
}

pub fn parse(text: &str) -> Result<SourceModel> {
    let (body, footer) =
        text.split_once("\nend of trees").ok_or_else(|| damaged_file_error(LIBRARY, "it is cut short"))?;
    let mut sections = body.split("\nTree=").map(Section::new);
    let header = sections.next().ok_or_else(|| damaged_file_error(LIBRARY, "it has no header"))?;
    let tree_sections = Vec::from_iter(sections);
    if tree_sections.iter().any(|section| section.text("is_linear") == "1") {
        return Err(unsupported_model_error(LIBRARY, "linear trees (linear_tree)"));
    }
    let output_count: usize = header.text("num_tree_per_iteration").parse().unwrap_or(0);
    if tree_sections.is_empty() || !tree_sections.len().is_multiple_of(output_count) {
        return Err(damaged_file_error(LIBRARY, "trees are missing"));
    }
    let (objective, sigmoid_scale) = parse_objective(header.text("objective"))?;
    let mut target = unnamed_target(objective, output_count);
    // LightGBM's `alpha` is the quantile or Huber's delta.
    let parameter_name = if objective == Objective::Tweedie { "tweedie_variance_power" } else { "alpha" };
    set_objective_parameter(&mut target, footer_parameter(footer, parameter_name).and_then(|value| value.parse().ok()));

    // A random forest averages its trees, whereas Hothouse always sums them, so the node values are scaled down.
    let (round_count, is_averaged) = (tree_sections.len() / output_count, header.has_key("average_output"));
    let value_scale = if is_averaged { sigmoid_scale / round_count as f64 } else { sigmoid_scale };
    let feature_infos = Vec::from_iter(header.text("feature_infos").split(' ').map(FeatureInfo::parse));
    let mut zero_handling_by_feature = vec![ZeroHandling::default(); feature_infos.len()];
    let trees: Option<Vec<_>> =
        tree_sections.iter().map(|section| section.parse_tree(value_scale, &mut zero_handling_by_feature)).collect();
    let mut trees = trees.ok_or_else(|| damaged_file_error(LIBRARY, "a tree is damaged"))?;
    // LightGBM adds its base score to the leaves of the first round, or to every tree of a random forest.
    let mut base_score = vec![0.0; output_count];
    let trees_with_base_score = if is_averaged { trees.len() } else { output_count };
    for (position, tree) in trees.iter_mut().enumerate().take(trees_with_base_score) {
        base_score[position % output_count] += tree.subtract_leaf_mean();
    }

    let features = source_features(&feature_infos, &zero_handling_by_feature, &trees, footer)?;
    let mut feature_names = Vec::from_iter(header.text("feature_names").split(' ').map(str::to_owned));
    // These are the names that LightGBM makes up for unnamed features.
    if feature_names.iter().enumerate().all(|(position, name)| *name == format!("Column_{position}")) {
        feature_names.clear();
    }
    Ok(SourceModel { library: LIBRARY, target, feature_names, features, base_score, trees, best_round: round_count })
}

/// Parses a line such as `binary sigmoid:1`. Returns the objective, and the factor by which LightGBM's raw score is
/// multiplied to give the margin.
fn parse_objective(line: &str) -> Result<(Objective, f64)> {
    let (name, options) = line.split_once(' ').unwrap_or((line, ""));
    let objective = match name {
        "" | "custom" => return Err(unsupported_model_error(LIBRARY, "a custom objective")),
        // With `reg_sqrt`, the trees predict the square root of the target.
        _ if options.contains("sqrt") => return Err(unsupported_model_error(LIBRARY, "reg_sqrt")),
        "cross_entropy" => Some(Objective::Logistic),
        "rank_xendcg" => Some(Objective::Lambdarank),
        // The aliases of Hothouse's objectives include LightGBM's names.
        _ => OBJECTIVES.names_by_value.iter().find(|(_, names)| names.contains(&name)).map(|(objective, _)| *objective),
    };
    let objective =
        objective.ok_or_else(|| unsupported_model_error(LIBRARY, &format!("the objective {}", quote(name))))?;
    let sigmoid_scale = options.strip_prefix("sigmoid:").map_or(Ok(1.0), str::parse);
    Ok((objective, sigmoid_scale.map_err(|_| damaged_file_error(LIBRARY, "its sigmoid is not a number"))?))
}

/// The value in a line such as `[alpha: 0.9]`.
fn footer_parameter<'a>(footer: &'a str, key: &str) -> Option<&'a str> {
    footer.lines().find_map(|line| line.strip_prefix('[')?.strip_prefix(key)?.strip_prefix(": ")?.strip_suffix(']'))
}

/// Works out whether each feature is numeric or categorical, what its categories are, and how it reads zero.
fn source_features(
    feature_infos: &[FeatureInfo],
    zero_handling_by_feature: &[ZeroHandling],
    trees: &[SourceTree],
    footer: &str,
) -> Result<Vec<SourceFeature>> {
    let declared_categoricals = footer_parameter(footer, "categorical_feature").unwrap_or_default().split(',');
    let declared_categoricals: Vec<usize> =
        declared_categoricals.filter_map(|position| position.parse().ok()).collect();
    let pandas_lists = footer.lines().find_map(|line| line.strip_prefix("pandas_categorical:")).unwrap_or("null");
    let category_names = pandas_categories::categories_by_feature(pandas_lists, feature_infos, &declared_categoricals)?;
    let codes_in_splits_by_feature = SourceTree::category_codes_in_splits(trees, feature_infos.len());
    let mut features = Vec::new();
    for (position, (names, mut category_codes)) in
        category_names.into_iter().zip(codes_in_splits_by_feature).enumerate()
    {
        let ZeroHandling { as_missing, as_number } = zero_handling_by_feature[position];
        // A feature that has both category names and numeric splits is an ordered category.
        if as_missing && (as_number || names.is_some()) {
            return Err(unsupported_model_error(
                LIBRARY,
                "zero_as_missing in only some trees, or on an ordered category",
            ));
        }
        let feature_type = match (names, &feature_infos[position]) {
            (Some(names), _) => ImportedFeatureType::CategoryNames(names),
            (None, FeatureInfo::Codes(training_codes)) => {
                category_codes.extend(training_codes);
                ImportedFeatureType::CategoryCodes(category_codes.into_iter().collect())
            }
            // Otherwise, a feature is categorical only if some split lists categories for it.
            (None, _) if category_codes.is_empty() => ImportedFeatureType::Numbers,
            (None, _) => ImportedFeatureType::CategoryCodes(category_codes.into_iter().collect()),
        };
        features.push(SourceFeature { feature_type, value_rule: as_missing.then_some(ValueRule::ZeroIsMissing) });
    }
    Ok(features)
}

impl<'a> Section<'a> {
    fn new(text: &'a str) -> Self {
        Self(text.lines().map(|line| line.trim_end()).map(|line| line.split_once('=').unwrap_or((line, ""))).collect())
    }

    fn has_key(&self, key: &str) -> bool {
        self.0.contains_key(key)
    }

    /// The key's value, which is empty if the key is absent.
    fn text(&self, key: &str) -> &'a str {
        self.0.get(key).copied().unwrap_or_default()
    }

    fn parse_list<T: FromStr>(&self, key: &str) -> Option<Vec<T>> {
        self.text(key).split_ascii_whitespace().map(|item| item.parse().ok()).collect()
    }

    /// Parses a tree, and multiplies every node's value by `value_scale`. In the result, the splits come before the
    /// leaves. Records in `zero_handling_by_feature` how each split treats zero. A node's cover is its number of rows,
    /// as in LightGBM's SHAP values.
    fn parse_tree(&self, value_scale: f64, zero_handling_by_feature: &mut [ZeroHandling]) -> Option<SourceTree> {
        let (features, decision_types) =
            (self.parse_list::<usize>("split_feature")?, self.parse_list::<u8>("decision_type")?);
        let (thresholds, gains) = (self.parse_list::<f64>("threshold")?, self.parse_list::<f64>("split_gain")?);
        let (left_children, right_children) =
            (self.parse_list::<i32>("left_child")?, self.parse_list::<i32>("right_child")?);
        let (internal_values, internal_row_counts) =
            (self.parse_list::<f64>("internal_value")?, self.parse_list::<f64>("internal_count")?);
        let (bitset_starts, bitset_words) =
            (self.parse_list::<usize>("cat_boundaries")?, self.parse_list::<u32>("cat_threshold")?);
        // A child that is a leaf is written as the bitwise complement of its index.
        let child_position = |&child: &i32| if child < 0 { features.len() + !child as usize } else { child as usize };

        let mut nodes = Vec::new();
        for (position, &feature) in features.iter().enumerate() {
            let (decision_type, threshold) = (*decision_types.get(position)?, *thresholds.get(position)?);
            let (condition, missing_goes_to_first_child) = if decision_type & IS_CATEGORICAL != 0 {
                // A categorical split's threshold is the index of its bitset, which has a bit for each category code.
                let bitset_index = threshold as usize;
                let bounds = bitset_starts.get(bitset_index..)?.get(..2)?;
                let left_codes = positions_of_set_bits(bitset_words.get(bounds[0]..bounds[1])?);
                (SourceCondition::OneOf(left_codes), /* missing_goes_to_first_child */ false)
            } else {
                let zero_handling = zero_handling_by_feature.get_mut(feature)?;
                zero_handling.as_missing |= decision_type & ZERO_IS_MISSING != 0;
                zero_handling.as_number |= decision_type & ZERO_IS_MISSING == 0;
                // With no default direction, NaN is read as 0, and so goes left if 0 <= threshold.
                let has_default_direction = decision_type & (ZERO_IS_MISSING | NAN_IS_MISSING) != 0;
                (
                    SourceCondition::AtMost(threshold),
                    if has_default_direction { decision_type & DEFAULT_LEFT != 0 } else { threshold >= 0.0 },
                )
            };
            let children =
                [child_position(left_children.get(position)?), child_position(right_children.get(position)?)];
            let split = Some(SourceSplit {
                feature,
                condition,
                children,
                missing_goes_to_first_child,
                gain: *gains.get(position)?,
            });
            nodes.push(SourceNode {
                value: internal_values.get(position)? * value_scale,
                cover: *internal_row_counts.get(position)?,
                split,
            });
        }
        let leaf_row_counts = self.parse_list::<f64>("leaf_count")?;
        for (leaf, value) in self.parse_list::<f64>("leaf_value")?.into_iter().enumerate() {
            let is_only_node = features.is_empty();
            let cover = if is_only_node { 1.0 } else { *leaf_row_counts.get(leaf)? };
            nodes.push(SourceNode { value: value * value_scale, cover, split: None });
        }
        Some(SourceTree(nodes))
    }
}

/// The positions of the bits that are set.
fn positions_of_set_bits(bitset: &[u32]) -> Vec<u32> {
    let words = (0..).step_by(32).zip(bitset).filter(|(_, word)| **word != 0);
    words
        .flat_map(|(first_bit, &word): (u32, &u32)| {
            (0..32).filter(move |bit| word >> bit & 1 == 1).map(move |bit| first_bit + bit)
        })
        .collect()
}
