//! Predicts from a table, one batch at a time.

use super::Model;
use super::forest::{EncodedRows, Forest, MarginPredictor};
use super::link::inverse_link;
use crate::data::offsets::{add_offsets, interleave};
use crate::data::{Batch, ColumnSelection, ColumnType, Field, ProgressFn, Table, Values};
use crate::support::error::{Error, Result};
use crate::support::text::quote;

pub struct Predictor {
    pub model: Model,
    /// The model's trees, laid out for fast prediction.
    pub forest: Forest,
}

pub struct Predictions {
    /// The rows' features, as the codes that the trees test.
    pub encoded_rows: EncodedRows,
    /// NaN where a row's exposure is missing or negative. `None` if the model or the table has no exposure column.
    pub exposures: Option<Vec<f64>>,
    /// The offset that was added to each margin, in row-major order. NaN where it is missing. `None` if the model has
    /// no offset.
    pub offsets: Option<Vec<f64>>,
    /// The predictions, in row-major order: one value per row, or a probability for each class.
    pub values: Vec<f64>,
}

impl Predictor {
    pub fn new(model: Model) -> Self {
        let _span = tracing::info_span!("lay_out_trees").entered();
        Self { forest: Forest::new(&model), model }
    }

    /// Checks that the table has every feature. Selects the features that the trees use, followed by any offset and
    /// exposure columns. `passthrough_names` are further columns that the caller will select itself, to copy to its
    /// output. If the model derives one of those from other columns, it is added to the table here.
    pub fn select_inputs(
        &self,
        table: &mut Table,
        passthrough_names: &[String],
        on_progress: ProgressFn,
    ) -> Result<ColumnSelection> {
        let (model, used_features) = (&self.model, self.forest.input_columns());
        // A sparse file has every column implicitly, and may have very many, so only the used ones are checked.
        let features_to_check = if table.absent_features_are_zero() {
            used_features.to_vec()
        } else {
            (0..model.raw_feature_count()).collect()
        };
        let fields: Vec<_> = features_to_check.iter().map(|&feature| model.field(feature).clone()).collect();
        let is_derived = |name: &String| model.recipe.derive.iter().any(|derivation| derivation.name == *name);
        let exposure_column = model.target.exposure.as_ref().filter(|name| is_derived(name) || table.has_column(name));
        // A passthrough column that is an ordinary column of the table is only copied, so it need not match the model's
        // schema.
        let passthrough_names_to_add =
            passthrough_names.iter().filter(|name| is_derived(name) || !table.has_column(name));
        let offset_columns = &model.target.offset;
        if let Some(name) = offset_columns.iter().find(|name| !is_derived(name) && !table.has_column(name)) {
            return Err(Error::input(format!(
                "the table has no column {}, which is the model's offset. Add it, with 0 in rows that have no offset",
                quote(name),
            )));
        }
        let names = fields
            .iter()
            .map(|field| &field.name)
            .chain(offset_columns)
            .chain(exposure_column)
            .chain(passthrough_names_to_add)
            .map(String::as_str);
        let names = Vec::from_iter(names);
        table.add_columns_needed_by(&model.recipe, &names, on_progress)?;

        // Every checked feature is looked up, but only the used ones are read. `index` is an index into `fields`.
        let is_used = |index: usize| used_features.binary_search(&features_to_check[index]).is_ok();
        let levels_of = |index: usize| {
            if is_used(index) { model.levels(features_to_check[index]).to_vec() } else { Vec::new() }
        };
        let mut selection = table
            .select_model_fields(&fields, &levels_of, on_progress)?
            .keep_only((0..features_to_check.len()).filter(|&index| is_used(index)));
        for name in offset_columns.iter().chain(exposure_column) {
            let field = Field { name: name.clone(), kind: ColumnType::Number };
            let no_levels = |_: usize| Vec::new();
            selection.append(table.select_model_fields(&[field], &no_levels, on_progress)?);
        }
        Ok(selection)
    }

    /// `batch` has the columns of [`Predictor::select_inputs`].
    pub fn predict(&self, batch: &Batch, margin_predictor: &mut dyn MarginPredictor) -> Result<Predictions> {
        self.predict_encoded(batch, self.encode(batch)?, margin_predictor)
    }

    /// The first half of [`Predictor::predict`]: converts the features to codes. It always runs on the CPU.
    pub fn encode(&self, batch: &Batch) -> Result<EncodedRows> {
        let _span = tracing::info_span!("encode_batch").entered();
        self.forest.encode(&batch.columns[..self.forest.input_columns().len()], batch.rows)
    }

    /// The second half of [`Predictor::predict`]: sums the trees, adds any offsets, and applies the inverse link.
    pub fn predict_encoded(
        &self,
        batch: &Batch,
        encoded_rows: EncodedRows,
        margin_predictor: &mut dyn MarginPredictor,
    ) -> Result<Predictions> {
        let _span = tracing::info_span!("predict_batch").entered();
        let columns_after_features = &batch.columns[self.forest.input_columns().len()..];
        let offset_column_count = self.model.target.offset.len().min(columns_after_features.len());
        let (offset_columns, columns_after_offsets) = columns_after_features.split_at(offset_column_count);
        let exposure_column = columns_after_offsets.first();
        let finite_or_nan = |offset: f64| if offset.is_finite() { offset } else { f64::NAN };
        let offsets_by_output = Vec::from_iter(
            offset_columns.iter().map(|values| Vec::from_iter(Values::floats(values).map(finite_or_nan))),
        );
        let offsets = (!offsets_by_output.is_empty()).then(|| interleave(&offsets_by_output));
        let valid_or_nan = |exposure: f64| if (0.0..f64::INFINITY).contains(&exposure) { exposure } else { f64::NAN };
        let exposures: Option<Vec<_>> =
            exposure_column.map(|values| Values::floats(values).map(valid_or_nan).collect());
        let mut margins = margin_predictor.predict_margins(&encoded_rows)?;
        add_offsets(&mut margins, offsets.as_deref());
        let values = inverse_link(&self.model.target, margins, exposures.as_deref());
        Ok(Predictions { encoded_rows, exposures, offsets, values })
    }
}

/// The index of the highest probability. Ties go to the first.
pub fn most_probable_class(probabilities: &[f64]) -> usize {
    (1..probabilities.len())
        .fold(0, |best, class| if probabilities[class] > probabilities[best] { class } else { best })
}

impl Model {
    /// Each row's predicted class: the most probable, unless there is a threshold. Empty if there are no classes.
    /// `probabilities` is row-major, with one for each class.
    pub fn choose_classes(&self, probabilities: &[f64]) -> Vec<usize> {
        match (self.target.classes.len(), self.threshold) {
            (0, _) => Vec::new(),
            (2, Some(threshold)) => {
                let positive_probabilities = probabilities.chunks(2).map(|pair| pair[1]);
                positive_probabilities.map(|probability| usize::from(probability >= threshold.value)).collect()
            }
            (class_count, _) => probabilities.chunks(class_count).map(most_probable_class).collect(),
        }
    }
}

#[cfg(test)]
impl Model {
    /// Predicts a batch that has every feature, for one unit of exposure.
    pub fn predict(&self, batch: &Batch) -> Result<Predictions> {
        let predictor = Predictor::new(self.clone());
        let columns = predictor.forest.input_columns().iter().map(|&feature| batch.columns[feature].clone()).collect();
        predictor.predict(&Batch { columns, ..*batch }, &mut &predictor.forest)
    }
}
