//! Reads the models of other libraries. Each library's file is parsed into a [`SourceModel`], which becomes an ordinary
//! [`Model`] with the same margins and SHAP values.

mod lightgbm;
mod pandas_categories;
mod roles;
mod source_tree;
#[cfg(test)]
mod tests;
mod xgboost;

use self::source_tree::SourceTree;
use super::drift::TrainingProfile;
use super::model::{Model, ModelFeature, ValueRule};
use crate::config::{Objective, ValueParsingRules};
use crate::data::imported_model_input::{ImportOrigin, ImportedFeatureType, Library};
use crate::data::transform::Transforms;
use crate::data::{PreprocessingRecipe, TargetSpec};
use crate::objective::Task;
use crate::support::error::{Error, Result};

/// The most features that a model's file may declare. It is far above any real model's feature count, and exists
/// so that a damaged file cannot request a huge allocation.
const MAX_FEATURES: usize = 1 << 22;
/// The default in both XGBoost and LightGBM.
const DEFAULT_TWEEDIE_POWER: f64 = 1.5;
/// Under [`ValueRule::LastLevelIsCatchAll`], a categorical feature gets an extra level with this name. It stands for all
/// the category codes that appear in no split.
const OTHER_CODES_LEVEL: &str = "(other)";

/// A model as its own library describes it.
struct SourceModel {
    library: Library,
    target: TargetSpec,
    /// Empty if the features have no names.
    feature_names: Vec<String>,
    features: Vec<SourceFeature>,
    /// The margin of each output before any tree.
    base_score: Vec<f64>,
    /// The trees, ordered by round and then by class.
    trees: Vec<SourceTree>,
    /// Predictions use this many rounds.
    best_round: usize,
}

/// A feature's type and categories, and any special way in which its library reads its values.
#[derive(Clone)]
struct SourceFeature {
    feature_type: ImportedFeatureType,
    value_rule: Option<ValueRule>,
}

/// The model in `bytes`, or `None` if the bytes do not look like another library's model file.
pub(super) fn read(bytes: &[u8]) -> Option<Result<Model>> {
    let byte_order_mark = "\u{feff}".as_bytes();
    let bytes = bytes.strip_prefix(byte_order_mark).unwrap_or(bytes);
    // The format is recognised by how the file starts, ignoring whitespace.
    let first_bytes = Vec::from_iter(bytes.iter().copied().filter(|byte| !byte.is_ascii_whitespace()).take(24));
    let refuse = |message: &str| Some(Err(Error::input(message)));
    let source_model = if first_bytes.starts_with(br#"{"learner":"#) || first_bytes.starts_with(br#"{"version":["#) {
        xgboost::parse(bytes)
    } else if first_bytes.starts_with(b"treeversion=") {
        lightgbm::parse(&String::from_utf8_lossy(bytes))
    } else if first_bytes.starts_with(b"{L\0") || first_bytes.starts_with(b"binf") {
        return refuse("this is XGBoost's binary format. In XGBoost, load it and call save_model(\"model.json\")");
    } else if first_bytes.starts_with(br#"[{"nodeid""#) || first_bytes.starts_with(b"booster[0]") {
        return refuse("this is from XGBoost's dump_model, which is incomplete. Use save_model(\"model.json\")");
    } else if first_bytes.starts_with(br#"{"name":"tree""#) {
        return refuse("this is from LightGBM's dump_model. Use save_model(\"model.txt\")");
    } else if matches!(bytes, [0x80, 2..=5, ..]) {
        // A pickle starts with the byte 0x80 and its protocol version.
        return refuse(
            "this is a Python pickle. Load it in Python, and call XGBoost's save_model(\"model.json\") or \
             LightGBM's save_model(\"model.txt\") on its booster",
        );
    } else {
        return None;
    };
    Some(source_model.and_then(SourceModel::into_model))
}

fn damaged_file_error(library: Library, cause: impl std::fmt::Display) -> Error {
    Error::input(format!("this is not a whole {} model ({cause}). Save it again with save_model", library.name()))
}

/// `description` completes "a model with …".
fn unsupported_model_error(library: Library, description: &str) -> Error {
    Error::input(format!(
        "Hothouse cannot read a model from {0} with {description}. Predict with {0} itself, or train one without that",
        library.name()
    ))
}

/// A target with no name, and with classes numbered from 0.
fn unnamed_target(objective: Objective, output_count: usize) -> TargetSpec {
    let class_count = match objective.task() {
        Task::Binary => 2,
        Task::Multiclass => output_count,
        Task::Regression | Task::Ranking => 0,
    };
    TargetSpec {
        objective,
        classes: (0..class_count).map(|class| class.to_string()).collect(),
        ..TargetSpec::default()
    }
}

/// Sets the parameter of the target's objective, if it has one.
fn set_objective_parameter(target: &mut TargetSpec, value: Option<f64>) {
    match target.objective {
        Objective::Quantile => target.quantile = value,
        Objective::Huber => target.huber_delta = value,
        Objective::Tweedie => target.tweedie_power = value.or(Some(DEFAULT_TWEEDIE_POWER)),
        _ => {}
    }
}

impl SourceModel {
    fn into_model(self) -> Result<Model> {
        let (library, has_names) = (self.library, !self.feature_names.is_empty());
        if has_names && self.feature_names.len() != self.features.len() {
            return Err(damaged_file_error(library, "its feature names do not match its features"));
        }
        // The file does not name the non-feature columns (`other_columns`) or the positive class (`positive`). The user
        // can name them later, through `Model::with_column_roles`.
        let origin = ImportOrigin { library, has_names, other_columns: Vec::new(), positive: None };
        // The recipe says how to read a table's columns for this model.
        let mut recipe = PreprocessingRecipe { origin: Some(origin), ..PreprocessingRecipe::default() };
        let mut features = Vec::new();
        for (position, feature) in self.features.iter().enumerate() {
            let name = self.feature_names.get(position).cloned().unwrap_or_else(|| format!("f{position}"));
            feature.feature_type.add_to_schema(&name, recipe.schema.get_or_insert_default());
            let mut levels = feature.feature_type.levels();
            if feature.value_rule == Some(ValueRule::LastLevelIsCatchAll) {
                levels.push(OTHER_CODES_LEVEL.to_owned());
            }
            features.push(ModelFeature { field: feature.feature_type.field(name), levels, rule: feature.value_rule });
        }
        let trees: Option<Vec<_>> = self.trees.iter().map(|tree| tree.convert(&self.features)).collect();
        let model = Model {
            target: self.target,
            features,
            transforms: Transforms::default(),
            base_score: self.base_score,
            best_round_with_inherited: self.best_round as u32,
            inherited_rounds: 0,
            trees: trees.ok_or_else(|| damaged_file_error(library, "a tree is damaged"))?,
            parsing_rules: ValueParsingRules::default(),
            recipe,
            threshold: None,
            intervals: None,
            profile: TrainingProfile::default(),
        };
        model.check().map_err(|cause| damaged_file_error(library, cause))?;
        Ok(model)
    }
}
