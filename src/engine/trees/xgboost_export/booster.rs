//! Writes XGBoost's JSON model format. In that format every parameter is a string, and a float must not be written as
//! an integer.

use serde::Serialize;
use serde_json::{Value, json};

use super::XgboostInputs;
use super::categories::Categories;
use super::thresholds::ALL_LEFT_THRESHOLD;
use crate::data::{ColumnType, TargetSpec};
use crate::engine::metrics::Loss;
use crate::engine::trees::Model;
use crate::engine::trees::sort_keys::{KeySpace, float_key};
use crate::engine::trees::tree::{Split, SplitCondition, Tree, TreeNode};
use crate::objective::Link;

const NO_CHILD: i32 = -1;
const NO_PARENT: i32 = i32::MAX;
/// The XGBoost version that the file claims to be from.
const XGBOOST_VERSION: [u32; 3] = [2, 1, 0];

#[derive(Serialize)]
pub struct ExportedBooster {
    learner: Learner,
    version: [u32; 3],
}

#[derive(Serialize)]
struct Learner {
    attributes: Value,
    feature_names: Vec<String>,
    feature_types: Vec<&'static str>,
    gradient_booster: GradientBooster,
    learner_model_param: Value,
    objective: Value,
}

#[derive(Serialize)]
struct GradientBooster {
    name: &'static str,
    model: ExportedEnsemble,
}

#[derive(Serialize)]
struct ExportedEnsemble {
    cats: Categories,
    gbtree_model_param: Value,
    /// Where each round's trees start in `trees`, and where the last round's end.
    iteration_indptr: Vec<usize>,
    /// The output (class) that each tree adds to.
    tree_info: Vec<usize>,
    trees: Vec<FlatTree>,
}

/// One tree, with XGBoost's field names. `categories` has the category codes of all the categorical splits, end to end.
/// The next three lists have each such split's node id, the start of its codes, and their number. `parents` and the
/// lists after it have an entry for every node.
#[derive(Serialize, Default)]
struct FlatTree {
    id: usize,
    tree_param: Value,
    categories: Vec<u32>,
    categories_nodes: Vec<usize>,
    categories_segments: Vec<usize>,
    categories_sizes: Vec<usize>,
    parents: Vec<i32>,
    left_children: Vec<i32>,
    right_children: Vec<i32>,
    split_indices: Vec<usize>,
    split_type: Vec<u8>,
    split_conditions: Vec<f32>,
    default_left: Vec<u8>,
    base_weights: Vec<f32>,
    loss_changes: Vec<f32>,
    sum_hessian: Vec<f32>,
}

impl ExportedBooster {
    /// The base score is exported as a first round of single-leaf trees, and XGBoost's `base_score` is left
    /// neutral. If the score were stored in `base_score`, it would lose digits as a probability, and XGBoost would
    /// ignore it whenever a `base_margin` is given for exposure.
    pub fn new(model: &Model, inputs: &XgboostInputs) -> Self {
        let base_tree = |&base_score: &f64| Tree(vec![TreeNode { value: base_score as f32, weight: 1.0, split: None }]);
        let (base_trees, output_count) =
            (Vec::from_iter(model.base_score.iter().map(base_tree)), model.base_score.len());
        let trees = base_trees.iter().chain(model.trees_up_to_best_round()).enumerate();
        let trees: Vec<_> = trees.map(|(id, tree)| FlatTree::new(id, tree, model, inputs)).collect();
        // Each of these values is a margin of 0 under its link function.
        let base_score = match model.target.objective.definition().link {
            Link::Logit => "5E-1",
            Link::Log => "1E0",
            Link::Identity | Link::Softmax => "0E0",
        };
        let is_category = |feature: &super::ModelFeature| feature.field.kind == ColumnType::Category;
        let mut feature_types = vec!["float"; inputs.column_count];
        for (_, &column) in
            model.features.iter().zip(&inputs.matrix_columns).filter(|(feature, _)| is_category(feature))
        {
            feature_types[column] = "c";
        }
        let ensemble = ExportedEnsemble {
            cats: Categories::new(model, inputs),
            gbtree_model_param: json!({ "num_parallel_tree": "1", "num_trees": trees.len().to_string() }),
            iteration_indptr: (0..=trees.len()).step_by(output_count).collect(),
            tree_info: (0..trees.len()).map(|tree| tree % output_count).collect(),
            trees,
        };
        let learner = Learner {
            attributes: json!({ "hothouse_model_hash": model.hash() }),
            feature_names: feature_names(model).unwrap_or_default(),
            feature_types,
            gradient_booster: GradientBooster { name: "gbtree", model: ensemble },
            learner_model_param: json!({
                "base_score": base_score,
                "boost_from_average": "0",
                "num_class": (if output_count > 1 { output_count } else { 0 }).to_string(),
                "num_feature": inputs.column_count.to_string(),
                "num_target": "1",
            }),
            objective: objective_json(&model.target),
        };
        Self { learner, version: XGBOOST_VERSION }
    }
}

/// The feature names, or `None` if XGBoost would refuse one of them. A model trained on LibSVM data also gets `None`,
/// because LibSVM files have no names, and XGBoost would refuse those files if the model had names.
fn feature_names(model: &Model) -> Option<Vec<String>> {
    let is_refused = |character: char| "[]<".contains(character) || character.is_control();
    let names = model.features.iter().map(|feature| &feature.field.name);
    names.map(|name| (!model.recipe.is_libsvm() && !name.contains(is_refused)).then(|| name.clone())).collect()
}

fn objective_json(target: &TargetSpec) -> Value {
    (target.objective.definition().xgboost_objective_json)(
        &Loss::of(target).parameter.to_string(),
        target.classes.len(),
    )
}

impl FlatTree {
    fn new(id: usize, tree: &Tree, model: &Model, inputs: &XgboostInputs) -> Self {
        let tree_param = json!({
            "num_deleted": "0", "num_feature": inputs.column_count.to_string(), "num_nodes": tree.0.len().to_string(),
            "size_leaf_vector": "1",
        });
        let mut flat_tree = Self { id, tree_param, parents: vec![NO_PARENT], ..Self::default() };
        let covers = tree.covers();
        // This is a breadth-first queue. It has the index in `tree` of each node, in the order of XGBoost's node ids.
        let mut source_indices = vec![0];
        let mut node_id = 0;
        while let Some(&source_index) = source_indices.get(node_id) {
            let node = &tree.0[source_index];
            let split = node.split.as_ref();
            let is_category = split.is_some_and(|split| matches!(split.test, SplitCondition::OneOf(_)));
            flat_tree.base_weights.push(node.value);
            flat_tree.sum_hessian.push(covers[source_index] as f32);
            flat_tree.left_children.push(split.map_or(NO_CHILD, |_| source_indices.len() as i32));
            flat_tree.right_children.push(split.map_or(NO_CHILD, |_| source_indices.len() as i32 + 1));
            flat_tree.split_indices.push(split.map_or(0, |split| inputs.matrix_columns[split.feature as usize]));
            flat_tree.split_type.push(is_category.into());
            flat_tree.loss_changes.push(split.map_or(0.0, |split| split.gain));
            let (threshold_or_leaf_value, default_left) =
                split.map_or((node.value, false), |split| flat_tree.add_split_condition(node_id, split, model, inputs));
            flat_tree.split_conditions.push(threshold_or_leaf_value);
            flat_tree.default_left.push(default_left.into());
            if let Some(left) = split.map(|split| split.left as usize) {
                // XGBoost sends the listed category levels right, whereas Hothouse sends them left.
                source_indices.extend(if is_category { [left + 1, left] } else { [left, left + 1] });
                flat_tree.parents.extend([node_id as i32; 2]);
            }
            node_id += 1;
        }
        flat_tree
    }

    /// Returns a split's threshold and `default_left`, and for a categorical split also stores its category codes.
    /// An absent LibSVM value is 0 to Hothouse but missing to XGBoost, so for a LibSVM feature the default child is the
    /// one that 0 goes to.
    fn add_split_condition(
        &mut self,
        node_id: usize,
        split: &Split,
        model: &Model,
        inputs: &XgboostInputs,
    ) -> (f32, bool) {
        let feature = split.feature as usize;
        let (threshold, zero_goes_left) = match &split.test {
            SplitCondition::AtMost(cut) => {
                (inputs.threshold(feature, cut), float_key(0.0) <= cut.sort_key(KeySpace::Float))
            }
            SplitCondition::Present => (ALL_LEFT_THRESHOLD, true),
            SplitCondition::OneOf(levels) => {
                let codes = inputs.category_codes[feature].codes_of(levels);
                self.categories_nodes.push(node_id);
                self.categories_segments.push(self.categories.len());
                self.categories_sizes.push(codes.len());
                self.categories.extend(codes);
                // XGBoost ignores the threshold of a categorical split, and the children are swapped in the export.
                return (0.0, !split.missing_left);
            }
        };
        (threshold, if model.libsvm_index(feature).is_some() { zero_goes_left } else { split.missing_left })
    }
}
