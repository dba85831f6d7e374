//! Handles `data.offset`, a known term of each row's margin, like XGBoost's `base_margin`. Offsets are stored in
//! row-major order, as margins are. A row has one offset, or one for each class under softmax.

use rayon::prelude::*;

use super::names::quoted_list;
use super::{Dataset, TargetSpec};
use crate::support::error::{Error, Result};
use crate::support::math::{self, deterministic_sum};
use crate::support::text::quote;
use crate::support::units;

/// Fitting the class intercepts stops once every update is smaller than `TOLERANCE`, or after `MAX_ITERATIONS`.
const TOLERANCE: f32 = 1e-4;
const MAX_ITERATIONS: usize = 30;

/// Adds any offsets to the margins of the same rows.
pub fn add_offsets(margins: &mut [f64], offsets: Option<&[f64]>) {
    margins.iter_mut().zip(offsets.unwrap_or_default()).for_each(|(margin, offset)| *margin += offset);
}

/// Returns the offsets of the rows whose indices are in `rows`. `offsets` covers `row_count` rows in all.
pub fn gather_offsets(offsets: &[f64], row_count: usize, rows: &[usize]) -> Vec<f64> {
    let offsets_per_row = offsets.len() / row_count.max(1);
    rows.iter().flat_map(|row| &offsets[row * offsets_per_row..][..offsets_per_row]).copied().collect()
}

/// Interleaves columns of the same length into row-major order.
pub fn interleave(columns: &[Vec<f64>]) -> Vec<f64> {
    let row_count = columns.first().map_or(0, Vec::len);
    (0..row_count).flat_map(|row| columns.iter().map(move |column| column[row])).collect()
}

impl TargetSpec {
    /// The number of margins for each row.
    pub fn margins_per_row(&self) -> usize {
        if self.objective.is_multiclass() { self.classes.len() } else { 1 }
    }

    /// Fails unless there is an offset column for each margin, or none at all.
    pub(super) fn check_offset_columns(&self) -> Result<()> {
        // `self.offset` holds the names of the offset columns.
        if self.offset.is_empty() || self.offset.len() == self.margins_per_row() {
            return Ok(());
        }
        let explanation = if self.objective.is_multiclass() {
            format!(
                "has a margin for each class. Name a column for each, in this order: {}",
                quoted_list(&self.classes)
            )
        } else {
            "has one margin. Name one column, or add them up with data.derive".to_owned()
        };
        let columns = units::counted(self.offset.len() as u64, "column");
        Err(Error::input(format!("data.offset names {columns}, but {} {explanation}", quote(&self.name))))
    }
}

/// In these methods, `dataset_row` numbers the training rows first, and then the validation rows.
impl Dataset {
    /// Returns the row's offset for a regression with the identity link, where the offset is added directly to the
    /// prediction. Returns 0 for any other objective.
    pub fn additive_offset(&self, dataset_row: usize) -> f64 {
        self.offsets
            .as_ref()
            .filter(|_| self.target.objective.is_identity_link_regression())
            .map_or(0.0, |offsets| offsets[dataset_row])
    }

    /// Whether [`Dataset::prediction_multiplier`] differs between rows.
    pub fn has_prediction_multipliers(&self) -> bool {
        self.exposures.is_some() || (self.offsets.is_some() && self.target.objective.has_log_link())
    }

    /// Returns the factor that multiplies the row's prediction: its exposure, times `exp(offset)` under a log link. The
    /// factor is 1 if the row has neither.
    pub fn prediction_multiplier(&self, dataset_row: usize) -> f64 {
        let offsets = self.offsets.as_ref().filter(|_| self.target.objective.has_log_link());
        let offset_factor = offsets.map_or(1.0, |offsets| f64::from(math::capped_exp(offsets[dataset_row] as f32)));
        self.exposures.as_ref().map_or(1.0, |exposures| exposures[dataset_row]) * offset_factor
    }

    /// Fits one intercept for each margin, by iterative scaling (Darroch and Ratcliff, 1972). With these intercepts
    /// added to the offsets, each class's predicted total weight over the training rows equals its observed total
    /// weight.
    pub fn class_intercepts(&self, weight_of_row: &(dyn Fn(usize) -> f64 + Sync)) -> Vec<f32> {
        let (row_count, class_count) = (self.train_targets.len(), self.target.classes.len());
        let total_weight = deterministic_sum(row_count, weight_of_row);
        // The log of a class's fraction of the total weight, given each row's probability of being in that class.
        let ln_class_fraction = |row_probability: &(dyn Fn(usize) -> f64 + Sync)| {
            let class_weight = deterministic_sum(row_count, |row| weight_of_row(row) * row_probability(row));
            // Half a row is added to each class, so that a class with no rows has a finite intercept.
            let half_row_fraction = 0.5 / row_count as f64;
            math::ln((class_weight / total_weight + half_row_fraction) as f32)
        };
        let ln_observed = |class: usize| ln_class_fraction(&|row| f64::from(self.train_targets[row] as usize == class));
        let ln_observed = Vec::from_iter((0..class_count).map(ln_observed));
        let mut intercepts = vec![0.0; self.target.margins_per_row()];
        for _ in 0..MAX_ITERATIONS {
            let probabilities = self.baseline_class_probabilities(&intercepts);
            let ln_predicted = |class: usize| ln_class_fraction(&|row| probabilities[row * class_count + class].into());
            let update = |class: usize| ln_observed[class] - ln_predicted(class);
            let updates = match intercepts.len() {
                // A binary classifier has one margin, which is the log-odds of class 1 against class 0.
                1 => vec![update(1) - update(0)],
                _ => (0..class_count).map(update).collect(),
            };
            intercepts.iter_mut().zip(&updates).for_each(|(intercept, update)| *intercept += update);
            if updates.iter().all(|update| update.abs() < TOLERANCE) {
                break;
            }
        }
        intercepts
    }

    /// Each training row's probability of each class, from its offsets and these intercepts alone.
    pub fn baseline_class_probabilities(&self, intercepts: &[f32]) -> Vec<f32> {
        let (class_count, margins_per_row) = (self.target.classes.len(), intercepts.len());
        let offset = |index: usize| self.offsets.as_ref().map_or(0.0, |offsets| offsets[index] as f32);
        let mut probabilities = vec![0.0; self.train_targets.len() * class_count];
        probabilities.par_chunks_mut(class_count).enumerate().for_each(|(row, values)| {
            // `values` first receives the row's margins. With one margin for two classes, the first class's stays 0.
            for (output, value) in values[class_count - margins_per_row..].iter_mut().enumerate() {
                *value = intercepts[output] + offset(row * margins_per_row + output);
            }
            // A softmax then turns the margins into probabilities, in place.
            let max_margin = values.iter().copied().fold(f32::MIN, f32::max);
            values.iter_mut().for_each(|value| *value = math::capped_exp(*value - max_margin));
            let total: f32 = values.iter().sum();
            values.iter_mut().for_each(|value| *value /= total);
        });
        probabilities
    }
}
