//! Exports a model to XGBoost: its JSON, the schema of its input, and a Python scorer for raw rows.

mod booster;
mod categories;
mod thresholds;

use serde::Serialize;
use serde_json::{Value, json};

use self::booster::ExportedBooster;
use self::categories::CategoryCodes;
use self::thresholds::Thresholds;
use super::forest::Forest;
use super::model::{Model, ModelFeature};
use super::sort_keys::Cut;
use crate::config::ReadSettings;
use crate::data::{self, ColumnType, Field};
use crate::support::error::{Error, Result};
use crate::support::warning::{Warning, WarningKind};

/// The Python scorer. The script is the same for every model, so user-supplied text never becomes code.
pub const SCORER_SCRIPT: &str = include_str!("scorer.py");
const SCHEMA_FORMAT: &str = "hothouse-xgboost-schema";
/// Version 1 lacks offsets and fitted features (those learned from the training rows, such as target statistics). It is
/// still written for a model that uses neither.
const SCHEMA_VERSION: u32 = 2;
/// This is above any LibSVM index that training accepts. It ensures that an edited model cannot request a huge matrix.
const MAX_LIBSVM_INDEX: u32 = 1 << 22;

pub struct XgboostExport {
    pub model: Vec<u8>,
    pub schema: Vec<u8>,
    pub warnings: Vec<Warning>,
}

/// The model's features as XGBoost takes them.
struct XgboostInputs {
    /// The model compiled for prediction. `forest.inputs.split_features` lists the *used* features, which are those
    /// that the trees split on, and `forest.encodings` has each one's cuts (split points).
    forest: Forest,
    /// For each used feature, XGBoost's f32 thresholds that stand for Hothouse's cuts.
    thresholds: Vec<Thresholds>,
    /// Each feature's column in XGBoost's matrix. A LibSVM feature keeps its index.
    matrix_columns: Vec<usize>,
    /// The number of columns in XGBoost's matrix.
    column_count: usize,
    /// The category codes of each feature.
    category_codes: Vec<CategoryCodes>,
}

/// One entry of the schema's `features`, which tells the scorer how to fill one column of XGBoost's matrix.
#[derive(Serialize)]
struct SchemaFeature<'a> {
    #[serde(flatten)]
    field: &'a Field,
    /// Its column in XGBoost's matrix.
    position: usize,
    /// Its position among the fitted features, such as target statistics, if it is one.
    #[serde(skip_serializing_if = "Option::is_none")]
    fitted: Option<usize>,
    #[serde(skip_serializing_if = "Option::is_none")]
    categories: Option<&'a [String]>,
    /// The values that Hothouse's trees split it at, and in `thresholds` the f32 that XGBoost uses for each.
    #[serde(skip_serializing_if = "Option::is_none")]
    cuts: Option<&'a [Cut]>,
    #[serde(skip_serializing_if = "Option::is_none")]
    thresholds: Option<&'a [f32]>,
    /// Whether it is a LibSVM feature, for which an absent entry means 0 rather than missing.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    absent_is_zero: bool,
}

impl XgboostInputs {
    fn new(model: &Model) -> Self {
        let forest = Forest::new(model);
        let libsvm_indexes: Vec<_> = (0..model.features.len()).map(|feature| model.libsvm_index(feature)).collect();
        let mut column_count = libsvm_indexes.iter().flatten().max().map_or(0, |max_index| max_index + 1);
        // The other features' columns follow those of the LibSVM features.
        let mut add_column = || {
            column_count += 1;
            column_count - 1
        };
        let matrix_columns = libsvm_indexes.into_iter().map(|index| index.unwrap_or_else(&mut add_column)).collect();
        let thresholds = forest.encodings.iter().map(|encoding| Thresholds::new(&encoding.cuts)).collect();
        let category_codes = model.features.iter().map(|feature| CategoryCodes::new(&feature.levels)).collect();
        Self { forest, thresholds, matrix_columns, column_count, category_codes }
    }

    fn threshold(&self, feature: usize, cut: &Cut) -> f32 {
        let used_feature_index = self.forest.inputs.split_features.partition_point(|&other| other < feature);
        self.thresholds[used_feature_index].values[self.forest.encodings[used_feature_index].cut_index(cut)]
    }

    /// Each used feature's position among all the model's features, and its position among the used ones.
    fn used_features(&self) -> impl Iterator<Item = (usize, usize)> {
        self.forest.inputs.split_features.iter().copied().zip(0..)
    }
}

impl Model {
    /// The feature's index in a LibSVM file, if the model was trained on one.
    fn libsvm_index(&self, feature: usize) -> Option<usize> {
        let Field { name, kind } = self.field(feature);
        // The LibSVM feature with index 12 is named `f12`.
        let index = name
            .strip_prefix('f')?
            .parse::<u32>()
            .ok()
            .filter(|index| format!("f{index}") == *name && *index < MAX_LIBSVM_INDEX)?;
        let is_libsvm_number = self.recipe.is_libsvm() && *kind == ColumnType::Number;
        is_libsvm_number.then_some(index as usize)
    }

    /// `file_name` is the name under which the caller will save the XGBoost model. The schema refers to it.
    pub fn to_xgboost(&self, file_name: &str) -> Result<XgboostExport> {
        // Only a model that was imported from another library has an `origin`.
        if let Some(origin) = &self.recipe.origin {
            let library = origin.library.name();
            return Err(Error::input(format!(
                "this model is from {library}, and is not converted for XGBoost. Use its own file, or --format onnx"
            )));
        }
        let inputs = XgboostInputs::new(self);
        let schema_feature = |(feature, used_feature_index): (usize, usize)| {
            let is_category = self.field(feature).kind == ColumnType::Category;
            SchemaFeature {
                field: self.field(feature),
                position: inputs.matrix_columns[feature],
                // The fitted features come after the table's columns.
                fitted: feature.checked_sub(self.raw_feature_count()),
                categories: is_category.then(|| &inputs.category_codes[feature].levels[..]),
                cuts: (!is_category).then(|| &inputs.forest.encodings[used_feature_index].cuts[..]),
                thresholds: (!is_category).then(|| &inputs.thresholds[used_feature_index].values[..]),
                absent_is_zero: self.libsvm_index(feature).is_some(),
            }
        };
        let has_fitted_features = inputs.forest.inputs.has_fitted_features();
        let has_offsets = !self.target.offset.is_empty();
        let decision_threshold = self.threshold.map(|threshold| threshold.value);
        let mut schema = json!({
            "format": SCHEMA_FORMAT,
            "version": if has_fitted_features || has_offsets { SCHEMA_VERSION } else { 1 },
            "model": file_name,
            "target": self.target,
            "threshold": decision_threshold,
            "missing": self.parsing_rules.missing,
            "numeric": ReadSettings::from(self.parsing_rules.clone()).forced_numeric_in_training,
            "table": self.recipe.schema,
            "derive": self.recipe.derive,
            "calendar": self.recipe.calendar,
            "width": inputs.column_count,
        });
        let encoding_error = |error| Error::other(format!("cannot encode the model: {error}"));
        schema["features"] = inputs
            .used_features()
            .map(schema_feature)
            .map(serde_json::to_value)
            .collect::<Result<Value, _>>()
            .map_err(encoding_error)?;
        let schema_bytes = if has_fitted_features {
            schema["inputs"] = json!(self.fields());
            schema["transforms"] = json!(self.transforms);
            // Not pretty-printed, since each entry of the transforms' lookup tables would then take a line.
            serde_json::to_vec(&schema)
        } else {
            serde_json::to_vec_pretty(&schema)
        };
        Ok(XgboostExport {
            model: serde_json::to_vec(&ExportedBooster::new(self, &inputs)).map_err(encoding_error)?,
            schema: schema_bytes.map_err(encoding_error)?,
            warnings: self.export_warnings(&inputs),
        })
    }

    fn export_warnings(&self, inputs: &XgboostInputs) -> Vec<Warning> {
        let quoted_if_any = |names: Vec<&String>| (!names.is_empty()).then(|| data::quoted_list(&names));
        let imprecise_names = inputs
            .used_features()
            .filter(|&(_, used_feature_index)| inputs.thresholds[used_feature_index].are_imprecise)
            .map(|(feature, _)| &self.field(feature).name);
        let imprecise_warning = quoted_if_any(imprecise_names.collect()).map(|names| {
            format!(
                "XGBoost's f32 thresholds cannot say exactly where the trees cut {names}. The scorer makes up for \
                 that, but a value near a cut that is given to XGBoost directly may go the other way"
            )
        });
        let is_derived = |&name: &&String| {
            // A derived column is computed with SQL. A calendar part (such as the weekday) counts as derived if its
            // time column is derived.
            let source = self.recipe.calendar.iter().find(|part| part.name == *name).map_or(name, |part| &part.column);
            self.recipe.derive.iter().any(|derivation| derivation.name == *source)
        };
        let input_names = inputs.forest.input_columns().iter().map(|&feature| &self.field(feature).name);
        let needed_names =
            indexmap::IndexSet::<_>::from_iter(input_names.chain(&self.target.exposure).chain(&self.target.offset));
        let derived_warning = quoted_if_any(needed_names.into_iter().filter(is_derived).collect()).map(|names| {
            format!("the scorer cannot derive {names}. Add those columns to its rows: the schema has their SQL")
        });
        let exposure_warning = self.target.exposure.as_ref().map(|exposure| {
            format!(
                "without the scorer, give XGBoost the log of {} as base_margin",
                crate::support::text::quote(exposure)
            )
        });
        let offset_warning = quoted_if_any(self.target.offset.iter().collect())
            .map(|names| format!("without the scorer, add {names} to XGBoost's base_margin"));
        let non_ascii_features =
            self.features.iter().filter(|feature| feature.levels.iter().any(|level| !level.is_ascii()));
        let non_ascii_warning =
            quoted_if_any(non_ascii_features.map(|feature| &feature.field.name).collect()).map(|names| {
                format!(
                    "{names} has categories that are not ASCII, which XGBoost 3.2 may mix up when they come from \
                 pandas. Use the scorer, or give XGBoost an Arrow table"
                )
            });
        let fitted_warning = inputs.forest.inputs.has_fitted_features().then(|| {
            "the trees use fitted features, so XGBoost cannot use this model without the scorer. For a model that \
             stands alone, train with --set features.statistics=false --set data.text=[]"
                .to_owned()
        });
        Warning::from_texts(
            WarningKind::Output,
            [imprecise_warning, derived_warning, exposure_warning, offset_warning, non_ascii_warning, fitted_warning]
                .into_iter()
                .flatten(),
        )
    }
}
