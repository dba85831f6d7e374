//! Exports a model as one ONNX graph, which goes from the raw columns to the predictions.

mod calendar;
mod ensemble;
mod features;
mod graph;
mod inputs;
mod patterns;
mod proto;

use prost::Message;

use self::features::FeatureBuilder;
use self::graph::{Graph, ML_DOMAIN, Tensor};
use self::inputs::{GraphInputs, PREDICTION_OUTPUT, PROBABILITIES_OUTPUT};
use self::proto::{AttributeProto, DataType, ModelProto, OperatorSetIdProto, StringStringEntryProto, TensorProto};
use super::sort_keys::Cut;
use super::tree::SplitCondition;
use super::{Model, Tree, forest};
use crate::data::{self, ColumnType};
use crate::objective::Link;
use crate::support::error::{Error, Result};
use crate::support::warning::{Warning, WarningKind};

/// The file format version and the operator set versions of ONNX 1.16, which introduced `TreeEnsemble`. The empty
/// domain is that of the standard operators.
const IR_VERSION: i64 = 10;
const OPSETS: [(&str, i64); 2] = [("", 21), (ML_DOMAIN, 5)];
/// A decision threshold may equal some row's probability exactly. It is multiplied by this, so that the row keeps its
/// class even if the ONNX runtime rounds the probability slightly lower.
const THRESHOLD_ROUNDING_FACTOR: f64 = 1.0 - 1e-12;
/// Passed to `Graph::add_output` for an output that is a vector, and so has no second dimension.
const ONE_VALUE_PER_ROW: Option<usize> = None;

pub struct OnnxExport {
    /// The contents of the `.onnx` file.
    pub bytes: Vec<u8>,
    pub warnings: Vec<Warning>,
}

impl Model {
    pub fn to_onnx(&self) -> Result<OnnxExport> {
        // The features that the trees split on, and the table's columns that those are made from.
        let forest_inputs = forest::Inputs::new(self);
        let columns = inputs::input_columns(self, &forest_inputs.column_positions)?;
        let graph = Graph::new(&Vec::from_iter(columns.keys().copied()));
        let inputs = GraphInputs::new(&graph, self, columns);
        let margins = self.onnx_margins(&graph, &inputs, &forest_inputs.split_features)?;
        self.add_onnx_outputs(&inputs, margins);

        let mut metadata = vec![("model_hash", self.hash()), ("objective", self.target.objective.name().to_owned())];
        if !self.target.classes.is_empty() {
            metadata.push(("classes", serde_json::json!(self.target.classes).to_string()));
        }
        metadata.extend(self.threshold.map(|threshold| ("threshold", threshold.value.to_string())));
        let metadata_entry = |(key, value): (&str, String)| StringStringEntryProto { key: key.to_owned(), value };
        let proto = ModelProto {
            ir_version: IR_VERSION,
            producer_name: "hothouse".to_owned(),
            producer_version: env!("CARGO_PKG_VERSION").to_owned(),
            graph: Some(graph.into_proto()),
            opset_import: OPSETS.map(|(domain, version)| OperatorSetIdProto { domain: domain.into(), version }).into(),
            metadata_props: metadata.into_iter().map(metadata_entry).collect(),
        };
        if proto.encoded_len() > i32::MAX as usize {
            return Err(Error::input("the model is over ONNX's limit of 2 GiB. Train with fewer model.rounds"));
        }
        Ok(OnnxExport { bytes: proto.encode_to_vec(), warnings: Vec::from_iter(self.large_integer_warning()) })
    }

    /// The margins, with any offsets, as a matrix with a column for each output.
    fn onnx_margins<'g>(
        &'g self,
        graph: &'g Graph,
        inputs: &'g GraphInputs<'g>,
        split_features: &[usize],
    ) -> Result<Tensor<'g>> {
        let mut feature_builder = FeatureBuilder::new(self, inputs);
        let mut columns = split_features
            .iter()
            .map(|&feature| feature_builder.feature_tensor(feature))
            .collect::<Result<Vec<_>>>()?;
        // A model with no splits reads no feature, so it gets one placeholder column.
        if columns.is_empty() {
            columns.push(inputs.zeros());
        }
        let tree_sums = ensemble::sum_of_trees(self, split_features, graph.stack_columns(&columns));
        let margins = tree_sums + graph.constant(TensorProto::doubles(&self.base_score));
        if self.target.offset.is_empty() {
            return Ok(margins);
        }
        let offsets = graph.stack_columns(&Vec::from_iter(self.target.offset.iter().map(|name| inputs.numbers(name))));
        let is_finite = offsets.unary("Abs").binary("Less", f64::INFINITY);
        Ok(margins + is_finite.if_else(offsets, f64::NAN))
    }

    /// Applies the link function, the exposure and the decision threshold.
    fn add_onnx_outputs<'g>(&self, inputs: &GraphInputs<'g>, margins: Tensor<'g>) {
        let (graph, classes) = (margins.graph, &self.target.classes);
        let class_probabilities = match self.target.objective.definition().link {
            Link::Identity => {
                return graph.add_output(PREDICTION_OUTPUT, margins.column(0), DataType::Double, ONE_VALUE_PER_ROW);
            }
            Link::Log => {
                let rates = margins.column(0).unary("Exp");
                let predictions = self.target.exposure.as_ref().map_or(rates, |name| {
                    let exposures = inputs.numbers(name);
                    let is_finite = exposures.binary("Less", f64::INFINITY);
                    let is_usable = exposures.binary("GreaterOrEqual", 0.0).binary("And", is_finite);
                    is_usable.if_else(rates * exposures, f64::NAN)
                });
                return graph.add_output(PREDICTION_OUTPUT, predictions, DataType::Double, ONE_VALUE_PER_ROW);
            }
            // The sigmoid is the softmax of 0 and the margin.
            Link::Logit => graph.stack_columns(&[inputs.zeros(), margins.column(0)]).unary("Softmax"),
            Link::Softmax => margins.unary("Softmax"),
        };
        let class_indexes = match self.threshold.filter(|_| classes.len() == 2) {
            Some(threshold) => class_probabilities
                .column(1)
                .binary("GreaterOrEqual", threshold.value * THRESHOLD_ROUNDING_FACTOR)
                .cast(DataType::Int64),
            None => {
                let attributes = vec![AttributeProto::int("axis", 1), AttributeProto::int("keepdims", 0)];
                graph.apply_operator("ArgMax", &[class_probabilities], attributes)
            }
        };
        // A row whose offset is missing has NaN probabilities. It gets the index after the last class, whose name is
        // the empty string.
        let class_indexes = class_probabilities.column(0).unary("IsNaN").if_else(classes.len() as i64, class_indexes);
        let class_names = Vec::from_iter(classes.iter().cloned().chain([String::new()]));
        graph.add_output(
            PREDICTION_OUTPUT,
            class_indexes.gather_from(TensorProto::strings(&class_names)),
            DataType::String,
            ONE_VALUE_PER_ROW,
        );
        graph.add_output(PROBABILITIES_OUTPUT, class_probabilities, DataType::Double, Some(classes.len()));
    }

    /// Warns of splits on integers that the graph's doubles cannot tell apart.
    fn large_integer_warning(&self) -> Option<Warning> {
        let splits = self.trees_up_to_best_round().iter().flat_map(Tree::splits);
        // A cut is stored as an integer only if a double would round it.
        let integer_splits = splits.filter(|split| matches!(split.test, SplitCondition::AtMost(Cut::Integer(_))));
        let fields = integer_splits.map(|split| self.field(split.feature as usize));
        let names = fields.filter(|field| field.kind == ColumnType::Number).map(|field| &field.name);
        let distinct_names = Vec::from_iter(indexmap::IndexSet::<_>::from_iter(names));
        (!distinct_names.is_empty()).then(|| {
            let names = data::quoted_list(&distinct_names);
            let text = format!(
                "the trees split {names} at integers too large for a double to hold exactly, so a value near a split \
                 may go the other way. If these are codes, list them in data.categorical"
            );
            Warning::new(WarningKind::Output, text)
        })
    }
}
