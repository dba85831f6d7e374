//! Analyses the errors of a model that was trained on the rows being analysed. That happens after a
//! *final fit*, which retrains on the validation rows too. The errors are then measured on held-out predictions, made
//! by other models that did not train on those rows.

use rustc_hash::FxHashMap;

use super::{ModelAnalysis, PermutationImportance, importance_by_gain};
use crate::data::ProgressFn;
use crate::engine::trees::Model;
use crate::support::error::Result;

pub(super) struct HeldOutScoring {
    /// The held-out margins of the sample's rows.
    margins: Vec<f64>,
    /// The analysis of the *validation model*, which is from before the final fit, on rows that were held out from it.
    validation_analysis: Box<ModelAnalysis>,
}

impl ModelAnalysis {
    /// Makes the error analysis use the held-out `margins`, and takes permutation importance from
    /// `validation_analysis`. Feature effects and SHAP contributions still describe `self.model`. `row_numbers` says
    /// which rows `margins` belongs to. It is ascending, and must include every row of the sample.
    pub fn with_held_out_margins(mut self, row_numbers: &[u64], margins: &[f64], validation_analysis: Self) -> Self {
        let output_count = self.model.output_count();
        let margins_of_row = |row_number: &u64| {
            let position = row_numbers.partition_point(|other| other < row_number);
            &margins[position * output_count..][..output_count]
        };
        let margins = self.sample.row_numbers.iter().flat_map(margins_of_row).copied().collect();
        self.held_out = Some(HeldOutScoring { margins, validation_analysis: Box::new(validation_analysis) });
        self.sample.summary.row_set = "valid";
        self
    }

    /// The margins from which the sample's errors are computed: the held-out ones if there are any, and otherwise the
    /// model's own.
    pub(super) fn margins_for_errors(&self) -> Vec<f64> {
        match &self.held_out {
            Some(held_out) => held_out.margins.clone(),
            None => self.sample.labels.add_offsets(self.forest.margins(&self.encoded_rows)),
        }
    }
}

impl HeldOutScoring {
    /// The validation model's permutation importance. `model` may use different columns, so the score drops are matched
    /// to its columns by name, and keyed by its input indices.
    pub(super) fn permutation_importance(
        &self,
        model: &Model,
        on_progress: ProgressFn,
    ) -> Result<PermutationImportance> {
        let importance = self.validation_analysis.permutation_importance(on_progress)?;
        let gains = importance_by_gain(&self.validation_analysis.model).into_iter();
        let validation_inputs_by_name = FxHashMap::from_iter(gains.map(|gain| (gain.feature, gain.input_index)));
        let score_drops = importance_by_gain(model).into_iter().filter_map(|gain| {
            match validation_inputs_by_name.get(&gain.feature) {
                Some(validation_input) => Some((gain.input_index, *importance.score_drops.get(validation_input)?)),
                // Shuffling a feature that the validation model does not use changes nothing.
                None => importance.score.map(|_| (gain.input_index, 0.0)),
            }
        });
        Ok(PermutationImportance { score_drops: score_drops.collect(), ..importance })
    }
}
