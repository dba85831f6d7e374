//! Declares the ONNX graph's inputs, which are the table's raw columns, and converts each to numbers or category codes.

use indexmap::IndexMap;

use super::calendar;
use super::graph::{Graph, Operand, Tensor};
use super::proto::DataType;
use crate::data::{ColumnType, Values};
use crate::engine::trees::Model;
use crate::support::error::{Error, Result};
use crate::support::text::quote;

/// In a model with more features than this, a column that no tree uses is not made an input of the graph.
const MAX_FEATURES_TO_KEEP_UNUSED: usize = 1_000;
pub const PREDICTION_OUTPUT: &str = "prediction";
pub const PROBABILITIES_OUTPUT: &str = "probabilities";

/// A column that may become an input of the graph.
struct CandidateInput<'a> {
    name: &'a String,
    kind: ColumnType,
    is_used: bool,
}

/// The table's columns that become the graph's inputs, in order, with their types. A date-part feature, such as a
/// month, needs the time column that it is taken from. `used_features` has the ascending positions of the features that
/// the trees need.
pub fn input_columns<'a>(model: &'a Model, used_features: &[usize]) -> Result<IndexMap<&'a str, ColumnType>> {
    let mut candidates = Vec::new();
    for (position, feature) in model.features[..model.raw_feature_count()].iter().enumerate() {
        let is_used = used_features.binary_search(&position).is_ok();
        let date_features = &model.recipe.calendar;
        candidates.push(match date_features.iter().find(|date_feature| date_feature.name == feature.field.name) {
            Some(date_feature) => CandidateInput { name: &date_feature.column, kind: ColumnType::Time, is_used },
            None => CandidateInput { name: &feature.field.name, kind: feature.field.kind, is_used },
        });
    }
    if candidates.len() > MAX_FEATURES_TO_KEEP_UNUSED && !used_features.is_empty() {
        candidates.retain(|candidate| candidate.is_used);
    }
    let offsets_and_exposure = model.target.offset.iter().chain(&model.target.exposure);
    candidates.extend(offsets_and_exposure.map(|name| CandidateInput {
        name,
        kind: ColumnType::Number,
        is_used: true,
    }));

    let mut columns = IndexMap::new();
    for CandidateInput { name, kind, is_used } in candidates {
        let refuse = |why: &str| Err(Error::input(format!("the column {} {why}", quote(name))));
        let is_derived = model.recipe.derive.iter().any(|derivation| derivation.name == *name);
        if is_derived {
            if is_used {
                return refuse(
                    "is derived by SQL, which ONNX cannot express. Add it to the table itself, and train without its \
                     entry in data.derive",
                );
            }
            continue;
        }
        if [PREDICTION_OUTPUT, PROBABILITIES_OUTPUT].contains(&name.as_str()) {
            return refuse(
                "has the name of one of the ONNX model's outputs. Rename it or add it to data.drop, and train again",
            );
        }
        let first_kind = *columns.entry(name.as_str()).or_insert(kind);
        if data_type(first_kind) != data_type(kind) {
            return refuse("is used with two types, but an ONNX input has one. Train without it in data.categorical");
        }
    }
    if columns.is_empty() {
        return Err(Error::input("the model has no raw column to be an ONNX input. Train it without data.derive"));
    }
    Ok(columns)
}

fn data_type(kind: ColumnType) -> DataType {
    match kind {
        ColumnType::Category => DataType::String,
        ColumnType::Time => DataType::Int64,
        ColumnType::Number | ColumnType::Boolean => DataType::Double,
    }
}

/// The graph's input tensors, by column name.
pub struct GraphInputs<'g> {
    model: &'g Model,
    columns: IndexMap<&'g str, (ColumnType, Tensor<'g>)>,
}

impl<'g> GraphInputs<'g> {
    pub fn new(graph: &'g Graph, model: &'g Model, columns: IndexMap<&'g str, ColumnType>) -> Self {
        let declare_input =
            |(name, kind): (&'g str, ColumnType)| (name, (kind, graph.add_input(name, data_type(kind))));
        Self { model, columns: columns.into_iter().map(declare_input).collect() }
    }

    /// A tensor with a zero for each input row.
    pub fn zeros(&self) -> Tensor<'g> {
        let (_, first_input) = self.columns[0];
        0.0_f64.into_tensor(first_input.graph).binary("Expand", first_input.unary("Shape"))
    }

    /// A categorical column's strings. `None` for any other column, and for a date-part feature.
    pub fn text(&self, name: &str) -> Option<Tensor<'g>> {
        self.columns.get(name).filter(|(kind, _)| *kind == ColumnType::Category).map(|(_, text)| *text)
    }

    /// A numeric column, or a date-part feature such as a timestamp's month, as doubles, with NaN where it is missing.
    pub fn numbers(&self, name: &str) -> Tensor<'g> {
        let date_feature = self.model.recipe.calendar.iter().find(|feature| feature.name == name);
        let (kind, input) = self.columns[date_feature.map_or(name, |feature| feature.column.as_str())];
        match kind {
            ColumnType::Time => {
                let is_missing = input.equals(Values::MISSING_INTEGER);
                let values = date_feature.map_or(input, |date_feature| {
                    calendar::extract_date_part(date_feature.part, is_missing.if_else(0, input))
                });
                is_missing.if_else(f64::NAN, values.cast(DataType::Double))
            }
            ColumnType::Number => {
                // The numbers, such as -999, that the setting `data.missing` lists.
                let missing_markers =
                    self.model.parsing_rules.missing.iter().filter_map(|marker| marker.trim().parse::<f64>().ok());
                missing_markers.fold(input, |values, marker| values.equals(marker).if_else(f64::NAN, values))
            }
            ColumnType::Boolean | ColumnType::Category => input,
        }
    }

    /// Each row's category code: 0 if its value is missing, the value's position in `levels` plus one, or `unseen_code`
    /// if it is not there.
    pub fn category_codes(&self, name: &str, levels: &[String], unseen_code: i64) -> Tensor<'g> {
        if let Some(text) = self.text(name) {
            let codes_by_text = self.model.recipe.codes_by_level_text(name, levels, &self.model.parsing_rules.missing);
            return text.look_up_strings(codes_by_text, unseen_code);
        }
        // The input is numeric, so the levels are integers written as text.
        let numbers = self.numbers(name);
        let integers = numbers.cast(DataType::Int64);
        let codes_by_integer = levels.iter().zip(1..).filter_map(|(level, code)| Some((level.parse().ok()?, code)));
        let is_integer = integers.cast(DataType::Double).equals(numbers);
        let is_missing = numbers.unary("IsNaN");
        is_missing.if_else(0, is_integer.if_else(integers.look_up_integers(codes_by_integer, unseen_code), unseen_code))
    }
}
