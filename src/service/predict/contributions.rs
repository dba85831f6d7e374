//! Computes the columns of SHAP values that `predict --contributions` writes.

use rayon::prelude::*;

use crate::data::{ColumnType, Field, Values};
use crate::engine::backend::Session;
use crate::engine::trees::explain::{Explainer, ShapDevice, Task};
use crate::engine::trees::{Predictions, Predictor};
use crate::support::error::Result;
use crate::support::units;
use crate::support::warning::{Warning, WarningKind};

/// If the model has at most this many features, each feature that no tree uses gets a column of zeros. Otherwise those
/// columns are left out.
const MAX_FEATURES_FOR_ZERO_COLUMNS: usize = 1_000;
/// The time that one thread's TreeSHAP takes to visit one split for one row.
const SECONDS_PER_SPLIT_VISIT: f64 = 5e-9;
const BASE_COLUMN: &str = "base";

/// Where an output column's SHAP values come from.
#[derive(Clone, Copy)]
enum ColumnSource {
    /// An index into the features that the trees use. The index after the last of them stands for SHAP's base value.
    ShapIndex(usize),
    /// No tree uses the column, so its SHAP values are 0. An exposure or an offset may still be added to them.
    Unused,
}

pub struct ContributionColumns<'a> {
    explainer: Explainer<'a>,
    /// With `None`, the values are computed on the CPU.
    gpu: Option<Box<dyn ShapDevice>>,
    column_sources: Vec<ColumnSource>,
    /// The index in `fields` of the exposure column's contribution, which includes ln(exposure).
    exposure_field_index: Option<usize>,
    /// A model with offsets has an offset column for each margin (one for each class, in softmax). These are the
    /// indices in `fields` of those columns' contributions, which include the offsets.
    offset_field_indices: Vec<usize>,
    /// The number of SHAP values that are computed for a row, including the base value.
    shap_values_per_row: usize,
    /// The index of the margin that is explained (a class, in softmax). With `None`, it is each row's predicted class.
    margin_index: Option<usize>,
    /// The columns that are written.
    pub fields: Vec<Field>,
    pub warnings: Vec<Warning>,
}

impl<'a> ContributionColumns<'a> {
    pub fn new(Predictor { model, forest }: &'a Predictor, has_exposure: bool, margin_index: Option<usize>) -> Self {
        let (features, used_features, mut warnings) = (model.fields(), forest.input_columns(), Vec::new());
        let source =
            |feature| used_features.binary_search(&feature).map_or(ColumnSource::Unused, ColumnSource::ShapIndex);
        let mut columns: Vec<_> =
            features.into_iter().enumerate().map(|(position, field)| (field.name, source(position))).collect();
        let unused_count = columns.len().saturating_sub(used_features.len());
        if columns.len() > MAX_FEATURES_FOR_ZERO_COLUMNS && unused_count > 0 {
            let unused_text = units::counted(unused_count as u64, "feature");
            warnings.push(Warning::new(
                WarningKind::Output,
                format!("the contributions leave out {unused_text} that no tree uses, whose values would be 0"),
            ));
            columns.retain(|(_, source)| matches!(source, ColumnSource::ShapIndex(_)));
        }
        let mut find_or_add_column = |name: &String| {
            columns.iter().position(|(column_name, _)| column_name == name).unwrap_or_else(|| {
                columns.push((name.clone(), ColumnSource::Unused));
                columns.len() - 1
            })
        };
        let exposure_field_index =
            model.target().exposure.as_ref().filter(|_| has_exposure).map(&mut find_or_add_column);
        let offset_field_indices = model.target().offset.iter().map(find_or_add_column).collect();
        // If a feature is itself called `base`, rename its column to the first free name of `base_2`, `base_3` and so
        // on.
        if let Some(position) = columns.iter().position(|(name, _)| name == BASE_COLUMN) {
            let mut names = (2..).map(|number| format!("{BASE_COLUMN}_{number}"));
            let new_name =
                names.find(|name| columns.iter().all(|(column_name, _)| column_name != name)).unwrap_or_default();
            warnings.push(Warning::new(
                WarningKind::Output,
                format!("the column {BASE_COLUMN} has its contributions in contribution_{new_name}"),
            ));
            let (name, _) = &mut columns[position];
            *name = new_name;
        }
        columns.push((BASE_COLUMN.to_owned(), ColumnSource::ShapIndex(used_features.len())));
        let field = |name| Field { name: format!("contribution_{name}"), kind: ColumnType::Number };
        let (fields, column_sources) = columns.into_iter().map(|(name, source)| (field(name), source)).unzip();
        let margin_index = if model.task() == Task::Multiclass { margin_index } else { Some(0) };
        Self {
            explainer: Explainer::new(model, forest),
            gpu: None,
            column_sources,
            exposure_field_index,
            offset_field_indices,
            shap_values_per_row: used_features.len() + 1,
            margin_index,
            fields,
            warnings,
        }
    }

    /// An estimate of one CPU thread's time for one row.
    pub fn seconds_per_row(&self) -> f64 {
        self.explainer.traversal.visits_per_row() * SECONDS_PER_SPLIT_VISIT
    }

    /// From now on, uses the session's GPU if it has one.
    pub fn use_gpu_of(&mut self, session: &Session) -> Result<()> {
        self.gpu = session.shap_device(&self.explainer)?;
        Ok(())
    }

    /// The values of each of `fields`, for a batch of rows.
    pub fn compute_columns(&mut self, predictions: &Predictions, predicted_classes: &[usize]) -> Result<Vec<Values>> {
        let _span = tracing::info_span!("contributions").entered();
        let row_count = predictions.encoded_rows.rows();
        let margin_indices =
            self.margin_index.map_or_else(|| predicted_classes.to_vec(), |margin_index| vec![margin_index; row_count]);
        let shap_values = match &mut self.gpu {
            Some(gpu) => gpu.contributions(&predictions.encoded_rows, &margin_indices)?,
            None => self.explainer.contributions(&predictions.encoded_rows, &margin_indices),
        };
        // A feature that was computed from several of the table's columns shares its SHAP value equally among them.
        let shap_values = self.explainer.forest.inputs.contributions_by_input(shap_values);
        let column = |(field_index, source): (usize, &ColumnSource)| {
            let mut values = match *source {
                ColumnSource::ShapIndex(shap_index) => {
                    shap_values.iter().skip(shap_index).step_by(self.shap_values_per_row).copied().collect()
                }
                ColumnSource::Unused => vec![0.0; row_count],
            };
            if self.exposure_field_index == Some(field_index) {
                let exposures = predictions.exposures.iter().flatten();
                values.iter_mut().zip(exposures).for_each(|(value, exposure)| *value += exposure.ln());
            }
            // `offsets` is row-major, with one value for each margin.
            if let Some(offsets) = &predictions.offsets {
                let margin_count = self.offset_field_indices.len();
                for (row, &margin_index) in margin_indices.iter().enumerate() {
                    if self.offset_field_indices[margin_index] == field_index {
                        values[row] += offsets[row * margin_count + margin_index];
                    }
                }
            }
            Values::F64(values)
        };
        Ok(self.column_sources.par_iter().enumerate().map(column).collect())
    }
}
