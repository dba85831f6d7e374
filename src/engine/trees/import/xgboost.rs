//! Parses the JSON that XGBoost's `save_model` writes.

use serde::Deserialize;
use serde_json::Value;

use super::source_tree::{SourceCondition, SourceNode, SourceSplit, SourceTree};
use super::{
    MAX_FEATURES, SourceFeature, SourceModel, damaged_file_error, set_objective_parameter, unnamed_target,
    unsupported_model_error,
};
use crate::config::{OBJECTIVES, Objective};
use crate::data::imported_model_input::{ImportedFeatureType, Library};
use crate::data::{Cell, TargetSpec};
use crate::engine::trees::model::ValueRule;
use crate::objective::Link;
use crate::support::error::Result;
use crate::support::text::quote;

const LIBRARY: Library = Library::Xgboost;

/// The top level of the JSON. This and the types below have XGBoost's field names.
#[derive(Deserialize)]
struct XgboostDocument {
    learner: Learner,
    version: [u32; 3],
}

#[derive(Deserialize)]
struct Learner {
    #[serde(default)]
    attributes: Value,
    #[serde(default)]
    feature_names: Vec<String>,
    #[serde(default)]
    feature_types: Vec<String>,
    gradient_booster: XgboostBooster,
    learner_model_param: Value,
    objective: Value,
}

#[derive(Deserialize, Default)]
#[serde(default)]
struct XgboostBooster {
    name: String,
    model: XgboostEnsemble,
    /// DART keeps its trees here, and each one's weight in `weight_drop`.
    gbtree: Option<Box<XgboostBooster>>,
    weight_drop: Vec<f64>,
}

#[derive(Deserialize, Default)]
#[serde(default)]
struct XgboostEnsemble {
    cats: Categories,
    gbtree_model_param: Value,
    /// The output that each tree adds to.
    tree_info: Vec<usize>,
    trees: Vec<XgboostTree>,
}

#[derive(Deserialize, Default)]
#[serde(default)]
struct Categories {
    /// The category names of each feature.
    enc: Vec<CategoryList>,
}

/// One feature's categories. Without `offsets`, `values` are integer categories. With `offsets`, `values` are the bytes
/// of the category names, and `offsets` says where each name starts and ends.
#[derive(Deserialize)]
struct CategoryList {
    offsets: Option<Vec<usize>>,
    values: Vec<i64>,
}

#[derive(Deserialize, Default)]
#[serde(default)]
struct XgboostTree {
    tree_param: Value,
    left_children: Vec<i64>,
    right_children: Vec<i64>,
    split_indices: Vec<usize>,
    /// A split's threshold, or a leaf's value.
    split_conditions: Vec<f32>,
    default_left: Vec<Flag>,
    /// The value that each node would have as a leaf.
    base_weights: Vec<f64>,
    /// Each split's gain.
    loss_changes: Vec<f64>,
    sum_hessian: Vec<f64>,
    /// The category codes of all categorical splits, end to end. The next three fields have an entry for each such
    /// split: its node, the start of its codes here, and their number.
    categories: Vec<u32>,
    categories_nodes: Vec<usize>,
    categories_segments: Vec<usize>,
    categories_sizes: Vec<usize>,
}

/// A boolean, which XGBoost writes as 0 or 1 since version 1.6.
#[derive(Deserialize)]
#[serde(untagged)]
enum Flag {
    Number(u8),
    Boolean(bool),
}

pub fn parse(json: &[u8]) -> Result<SourceModel> {
    let XgboostDocument { learner, version } = serde_json::from_slice(&replace_non_finite_numbers(json))
        .map_err(|error| damaged_file_error(LIBRARY, error))?;
    let (booster, parameters) = (&learner.gradient_booster, &learner.learner_model_param);
    if !matches!(booster.name.as_str(), "gbtree" | "dart") {
        return Err(unsupported_model_error(LIBRARY, &format!("the booster {}", quote(&booster.name))));
    }
    let ensemble = &booster.gbtree.as_deref().unwrap_or(booster).model;
    if parse_count(&parameters["num_target"]) > 1 {
        return Err(unsupported_model_error(LIBRARY, "several targets or quantiles"));
    }
    if ensemble.trees.iter().any(|tree| parse_count(&tree.tree_param["size_leaf_vector"]) > 1) {
        return Err(unsupported_model_error(LIBRARY, "vector leaves (multi_output_tree)"));
    }
    let (output_count, feature_count) =
        (parse_count(&parameters["num_class"]).max(1), parse_count(&parameters["num_feature"]));
    // Both counts decide the sizes of allocations, so a count that only a damaged file could have is refused first.
    if output_count > ensemble.trees.len() || feature_count > MAX_FEATURES {
        return Err(damaged_file_error(LIBRARY, "trees are missing"));
    }
    let target = parse_target(&learner.objective, output_count)?;
    let trees = ensemble.trees_by_round(output_count, &booster.weight_drop);
    let trees = trees.ok_or_else(|| damaged_file_error(LIBRARY, "a tree is damaged"))?;

    let mut features = Vec::new();
    for (position, codes) in SourceTree::category_codes_in_splits(&trees, feature_count).into_iter().enumerate() {
        let is_category = !codes.is_empty() || learner.feature_types.get(position).is_some_and(|kind| kind == "c");
        features.push(match ensemble.cats.enc.get(position).and_then(|list| list.names(version)) {
            Some(names) => SourceFeature { feature_type: ImportedFeatureType::CategoryNames(names), value_rule: None },
            // The file has no category names. The codes that no split lists share one extra level, which comes last.
            None if is_category => SourceFeature {
                feature_type: ImportedFeatureType::CategoryCodes(codes.into_iter().collect()),
                value_rule: Some(ValueRule::LastLevelIsCatchAll),
            },
            None => SourceFeature { feature_type: ImportedFeatureType::Numbers, value_rule: None },
        });
    }
    // One of XGBoost's iterations may have several trees for each output (`num_parallel_tree`). A Hothouse round has
    // one tree for each output, so such an iteration becomes several rounds.
    let (round_count, rounds_per_iteration) =
        (trees.len() / output_count, parse_count(&ensemble.gbtree_model_param["num_parallel_tree"]).max(1));
    let best_iteration = parse_numbers(&learner.attributes["best_iteration"]).first().copied();
    // XGBoost's `best_iteration` counts from 0, and Hothouse's `best_round` from 1.
    let best_round = best_iteration
        .map_or(round_count, |best| (((best + 1.0) * rounds_per_iteration as f64) as usize).min(round_count));
    let base_score = base_margins(&parameters["base_score"], &target, output_count)?;
    Ok(SourceModel {
        library: LIBRARY,
        target,
        feature_names: learner.feature_names,
        features,
        base_score,
        trees,
        best_round,
    })
}

/// XGBoost writes `NaN` and `Infinity`, which are not JSON. They become 0 and the largest f32. That loses nothing,
/// since `NaN` is only ever a placeholder.
fn replace_non_finite_numbers(json: &[u8]) -> Vec<u8> {
    let (mut finite_json, mut position, mut is_in_string) = (Vec::with_capacity(json.len()), 0, false);
    while let Some(&byte) = json.get(position) {
        let remaining_bytes = &json[position..];
        let (replacement, consumed_length): (&[u8], usize) = match byte {
            // An escape is copied whole, so that an escaped quote does not end the string.
            b'\\' => (&remaining_bytes[..remaining_bytes.len().min(2)], 2),
            b'N' if !is_in_string && remaining_bytes.starts_with(b"NaN") => (b"0", 3),
            b'I' if !is_in_string && remaining_bytes.starts_with(b"Infinity") => (b"3.4028234e38", 8),
            _ => (&remaining_bytes[..1], 1),
        };
        is_in_string ^= byte == b'"';
        finite_json.extend_from_slice(replacement);
        position += consumed_length;
    }
    finite_json
}

/// XGBoost writes each parameter as a string that holds a number, or a list of numbers in brackets.
fn parse_numbers(parameter: &Value) -> Vec<f64> {
    let list = parameter.as_str().unwrap_or_default().trim_matches(['[', ']', '(', ')']);
    list.split(',').filter_map(|number| number.trim().parse().ok()).collect()
}

/// An integer parameter, or 0 if it is absent.
fn parse_count(parameter: &Value) -> usize {
    parse_numbers(parameter).first().map_or(0, |&number| number as usize)
}

fn parse_target(objective: &Value, output_count: usize) -> Result<TargetSpec> {
    let name = objective["name"].as_str().unwrap_or_default();
    let hothouse_objective = match name {
        "reg:linear" => Some(Objective::SquaredError),
        "reg:logistic" => Some(Objective::Logistic),
        "reg:pseudohubererror" => Some(Objective::Huber),
        "rank:pairwise" | "rank:map" => Some(Objective::Lambdarank),
        _ => OBJECTIVES.names_by_value.iter().find(|(_, names)| names.contains(&name)).map(|(objective, _)| *objective),
    };
    let hothouse_objective = hothouse_objective
        .ok_or_else(|| unsupported_model_error(LIBRARY, &format!("the objective {}", quote(name))))?;
    let parameter = match hothouse_objective {
        Objective::Quantile => &objective["quantile_loss_param"]["quantile_alpha"],
        Objective::Huber => &objective["pseudo_huber_param"]["huber_slope"],
        _ => &objective["tweedie_regression_param"]["tweedie_variance_power"],
    };
    let mut target = unnamed_target(hothouse_objective, output_count);
    set_objective_parameter(&mut target, parse_numbers(parameter).first().copied());
    Ok(target)
}

/// XGBoost stores its base score as a prediction, not a margin, except with softmax. Before version 3.1 the classes
/// share one score.
fn base_margins(base_score: &Value, target: &TargetSpec, output_count: usize) -> Result<Vec<f64>> {
    let margin = |score: f64| {
        let score = f64::from(score as f32);
        match target.objective.definition().link {
            Link::Identity | Link::Softmax => score,
            Link::Log => score.ln(),
            Link::Logit => (score / (1.0 - score)).ln(),
        }
    };
    let margins = Vec::from_iter(parse_numbers(base_score).into_iter().map(margin));
    if margins.is_empty() || margins.iter().any(|margin| !margin.is_finite()) {
        return Err(damaged_file_error(LIBRARY, "its base_score does not suit its objective"));
    }
    Ok(if margins.len() == 1 { margins.repeat(output_count) } else { margins })
}

/// XGBoost rounds a value to f32, and sends it left if that is below the threshold. Returns the largest f64 that goes
/// left.
pub(super) fn largest_value_below(threshold: f32) -> f64 {
    let halfway = f64::from(threshold.next_down()).midpoint(f64::from(threshold));
    if (halfway as f32) < threshold { halfway } else { halfway.next_down() }
}

impl XgboostEnsemble {
    /// Orders the trees by round, and within a round by output. `None` if the outputs have unequal numbers of trees.
    fn trees_by_round(&self, output_count: usize, dart_weights: &[f64]) -> Option<Vec<SourceTree>> {
        let (mut tree_count_by_output, mut trees_with_sort_keys) = (vec![0; output_count], Vec::new());
        for (position, tree) in self.trees.iter().enumerate() {
            let output = *self.tree_info.get(position)?;
            let round = *tree_count_by_output.get(output)?;
            let dart_weight = dart_weights.get(position).copied().unwrap_or(1.0);
            trees_with_sort_keys.push(((round, output), tree.to_source_tree(dart_weight)?));
            tree_count_by_output[output] += 1;
        }
        trees_with_sort_keys.sort_by_key(|(round_and_output, _)| *round_and_output);
        tree_count_by_output
            .iter()
            .all(|&count| count == tree_count_by_output[0])
            .then(|| trees_with_sort_keys.into_iter().map(|(_, tree)| tree).collect())
    }
}

impl XgboostTree {
    fn to_source_tree(&self, dart_weight: f64) -> Option<SourceTree> {
        let node = |position: usize| {
            let (threshold_or_value, cover) = (*self.split_conditions.get(position)?, *self.sum_hessian.get(position)?);
            let is_leaf = self.left_children[position] < 0;
            if is_leaf {
                return Some(SourceNode { value: f64::from(threshold_or_value) * dart_weight, cover, split: None });
            }
            let value = self.base_weights.get(position)? * dart_weight;
            Some(SourceNode { value, cover, split: Some(self.split(position, threshold_or_value)?) })
        };
        (0..self.left_children.len()).map(node).collect::<Option<_>>().map(SourceTree)
    }

    fn split(&self, node: usize, threshold: f32) -> Option<SourceSplit> {
        let (left, right) = (self.left_children[node] as usize, *self.right_children.get(node)? as usize);
        let default_left = matches!(self.default_left.get(node)?, Flag::Number(1) | Flag::Boolean(true));
        let (condition, children, missing_goes_to_first_child) =
            match self.categories_nodes.iter().position(|&category_node| category_node == node) {
                // In XGBoost the listed categories go right, so the right child comes first.
                Some(list_index) => {
                    let codes = self.categories.get(*self.categories_segments.get(list_index)?..)?;
                    let codes = codes.get(..*self.categories_sizes.get(list_index)?)?;
                    (SourceCondition::OneOf(codes.to_vec()), [right, left], !default_left)
                }
                None => (SourceCondition::AtMost(largest_value_below(threshold)), [left, right], default_left),
            };
        let (feature, gain) = (*self.split_indices.get(node)?, *self.loss_changes.get(node)?);
        Some(SourceSplit { feature, condition, children, missing_goes_to_first_child, gain })
    }
}

impl CategoryList {
    /// The categories' names. `None` if the list is empty or cannot be trusted.
    ///
    /// XGBoost 3.1 and 3.2 measure pandas' strings in characters, but use those lengths as byte counts. So if a name is
    /// not ASCII, part of the list is lost.
    fn names(&self, xgboost_version: [u32; 3]) -> Option<Vec<Cell>> {
        if self.values.is_empty() {
            return None;
        }
        let Some(offsets) = &self.offsets else {
            return Some(self.values.iter().map(|&value| Cell::Integer(value)).collect());
        };
        let bytes = Vec::from_iter(self.values.iter().map(|&byte| byte as u8));
        if !bytes.is_ascii() && matches!(xgboost_version, [3, 1 | 2, _]) {
            return None;
        }
        let name =
            |bounds: &[usize]| Some(Cell::Text(String::from_utf8_lossy(bytes.get(bounds[0]..bounds[1])?).into()));
        offsets.windows(2).map(name).collect()
    }
}
