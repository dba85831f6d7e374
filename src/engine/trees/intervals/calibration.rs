//! Calibrates conformal prediction intervals. A scale model is a small boosted model that predicts the size of a row's
//! error. The held-out rows are divided into folds, and each fold gets a scale model that is fitted to the errors of
//! the other folds. A row's conformal score is its absolute error divided by the size that its fold's scale model
//! predicts.

use std::ops::RangeInclusive;

use super::bands::{Band, ScoredRow};
use super::{
    Calibration, LogErrorScales, conformal_quantile_rank, predict_log_scales, prediction_scale, scale_model_fold_of,
};
use crate::config::{FeaturesConfig, Objective, OutlierTreatment, Schedule, TreeParams};
use crate::data::{Batch, BatchSource, ColumnType, Dataset, Field, PreprocessingRecipe, RowUse, TargetSpec, Values};
use crate::engine::trees::forest::Inputs;
use crate::engine::trees::{Forest, Model};
use crate::support::error::{Error, Result};
use crate::support::slices::gather;
use crate::support::units;

const FOLDS: usize = 3;
const MIN_CALIBRATION_ROWS: usize = 10;
const MAX_COLUMNS: usize = 32;
/// Scale models ignore a categorical column with more levels than this, since each level would have too few rows to
/// estimate the size of its errors.
const MAX_CATEGORY_LEVELS: usize = 200;
/// The scale models learn from errors that are clamped to these multiples of the mean absolute error.
const RELATIVE_ERROR_RANGE: RangeInclusive<f64> = 0.02..=20.0;

/// The exponents that the scale models' predictions may be raised to. An exponent of 0 gives a constant width.
///
/// An exponent of 1 gives every kind of row about the same coverage. But where the scale is noisy or has a long tail,
/// that makes the average interval wider than one of constant width. So calibration uses the first of these exponents
/// that gives clearly narrower intervals than a constant width does, at both `REFERENCE_COVERAGES`. If there is none,
/// it uses the exponent with the narrowest intervals.
const EXPONENTS: [f64; 5] = [1.0, 0.75, 0.5, 0.25, 0.0];
const REFERENCE_COVERAGES: [f64; 2] = [0.8, 0.95];
/// Intervals count as clearly narrower than others if their width is at most this fraction of the others' width.
const CLEARLY_NARROWER_RATIO: f64 = 0.95;

/// Rows that were predicted by a model that did not learn from them.
pub struct CalibrationRows {
    /// The columns that the scale models read: each one's position among the model's features, and its values.
    pub columns: Vec<(usize, Values)>,
    pub predictions: Vec<f64>,
    pub targets: Vec<f64>,
    /// Each row's number in its file, or the id of its group if the split kept groups together.
    pub row_or_group_ids: Vec<u64>,
}

/// The columns that the scale models may read: those with the most gain in `model`. Fitted features, such as target
/// statistics, are not among them, since they may have been fitted on the held-out rows' targets.
pub fn choose_scale_model_columns(model: &Model) -> Vec<usize> {
    // The inputs are the table's columns that `model` reads.
    let inputs = Inputs::new(model);
    let mut gain_by_input = vec![0.0; inputs.column_positions.len()];
    for split in model.trees_up_to_best_round().iter().flat_map(|tree| tree.splits()) {
        let split_feature_index = inputs.split_features.partition_point(|&other| other < split.feature as usize);
        // A split's gain is credited to each input that its feature is made from.
        for &input_index in inputs.source_inputs[split_feature_index].iter() {
            gain_by_input[input_index] += f64::from(split.gain);
        }
    }
    let mut column_gains = Vec::from_iter(inputs.column_positions.into_iter().zip(gain_by_input));
    column_gains.retain(|&(column, _)| model.levels(column).len() <= MAX_CATEGORY_LEVELS);
    column_gains.sort_by(|(_, gain), (_, other_gain)| other_gain.total_cmp(gain));
    let mut columns = Vec::from_iter(column_gains.into_iter().take(MAX_COLUMNS).map(|(column, _)| column));
    columns.sort_unstable();
    columns
}

impl Calibration {
    /// Calibrates the intervals of `model`. `train` trains a scale model.
    pub fn fit(
        model: &Model,
        rows: &CalibrationRows,
        train: &mut dyn FnMut(&Dataset, &TreeParams) -> Result<Model>,
    ) -> Result<Self> {
        let row_count = rows.targets.len();
        let variance_power = variance_power(model.target());
        let prediction_power = variance_power.map_or(0.0, |power| power / 2.0);
        // With the Poisson, gamma and Tweedie objectives, each error is divided by a power of the prediction. That
        // makes it a Pearson residual, so the scale models need not learn how the noise grows with the prediction.
        let error = |(target, &prediction): (&f64, &f64)| {
            (target - prediction) / prediction_scale(prediction, prediction_power)
        };
        let errors = Vec::from_iter(rows.targets.iter().zip(&rows.predictions).map(error));
        let mut scale_models = Vec::new();
        let mut log_scales = vec![LogErrorScales::default(); row_count];
        for fold in 0..FOLDS {
            let (fold_rows, training_rows): (Vec<_>, Vec<_>) =
                (0..row_count).partition(|&row| scale_model_fold_of(rows.row_or_group_ids[row], FOLDS) == fold);
            if row_count < MIN_CALIBRATION_ROWS || training_rows.is_empty() {
                return Err(Error::input(format!(
                    "{} cannot calibrate intervals. Hold out more rows or groups, as with split.folds",
                    units::counted(row_count as u64, "held-out row")
                )));
            }
            let scale_model = train(
                &rows.scale_model_dataset(model, &errors, &training_rows),
                &scale_model_params(training_rows.len()),
            )?;
            let columns = Vec::from_iter(rows.columns.iter().map(|(_, values)| values.gather(&fold_rows)));
            let predictions = gather(&rows.predictions, &fold_rows);
            let fold_scales = predict_log_scales(&Forest::new(&scale_model), &Vec::from_iter(&columns), &predictions)?;
            for (&row, scales) in fold_rows.iter().zip(fold_scales) {
                log_scales[row] = scales;
            }
            scale_models.push(scale_model);
        }

        let exponent = choose_exponent(&errors, &log_scales);
        let scored_row = |(row, conformal_score): (usize, f64)| ScoredRow {
            prediction: rows.predictions[row],
            target: rows.targets[row],
            conformal_score,
        };
        let scores = conformal_scores(&errors, &log_scales, exponent);
        let scored_rows = Vec::from_iter(scores.into_iter().enumerate().map(scored_row));
        Ok(Self {
            columns: rows.columns.iter().map(|(column, _)| *column).collect(),
            scale_models,
            exponent,
            prediction_power,
            bands: match variance_power {
                Some(_) => Band::group_by_prediction(scored_rows),
                None => vec![Band::of_rows(&scored_rows)],
            },
            final_fit_factor: 1.0,
            is_non_negative: rows.targets.iter().all(|&target| target >= 0.0),
        })
    }
}

/// The power `p` for which the objective assumes that the variance is proportional to `mean^p`. `None` if the objective
/// makes no such assumption.
fn variance_power(target: &TargetSpec) -> Option<f64> {
    match target.objective {
        Objective::Poisson => Some(1.0),
        Objective::Gamma => Some(2.0),
        Objective::Tweedie => target.tweedie_power,
        _ => None,
    }
}

impl CalibrationRows {
    /// The training data of a scale model: the rows at `row_indices`, with the size of their errors as the target.
    fn scale_model_dataset(&self, model: &Model, errors: &[f64], row_indices: &[usize]) -> Dataset {
        // The mean is over all the rows, so that every fold's scale model predicts in the same unit.
        let mean_error =
            (errors.iter().map(|error| error.abs()).sum::<f64>() / errors.len() as f64).max(f64::MIN_POSITIVE);
        let errors = gather(errors, row_indices);
        let error_size =
            |error: &f64| (error.abs() / mean_error).clamp(*RELATIVE_ERROR_RANGE.start(), *RELATIVE_ERROR_RANGE.end());

        // `is_above` says whether the target is above the prediction, so that each sign of error gets its own scale.
        let extra_fields =
            ["prediction", "is_above"].map(|name| Field { name: name.to_owned(), kind: ColumnType::Number });
        let features =
            self.columns.iter().map(|(column, _)| model.field(*column).clone()).chain(extra_fields).collect();
        let mut columns = Vec::from_iter(self.columns.iter().map(|(_, values)| values.gather(row_indices)));
        columns.push(Values::F64(gather(&self.predictions, row_indices)));
        columns.push(Values::F64(errors.iter().map(|&error| f64::from(error > 0.0)).collect()));
        Dataset {
            features,
            target: TargetSpec { name: "error".to_owned(), objective: Objective::Gamma, ..TargetSpec::default() },
            train_targets: errors.iter().map(error_size).collect(),
            valid_targets: Vec::new(),
            weights: None,
            exposures: None,
            offsets: None,
            queries: None,
            recipe: PreprocessingRecipe::default(),
            source: Box::new(TrainingBatch(Batch { first_row: 0, rows: row_indices.len(), columns })),
        }
    }
}

/// The parameters of a scale model. A single error says little about the typical error, so the trees are shallow, with
/// large leaves. With fewer rows, there are fewer trees.
fn scale_model_params(row_count: usize) -> TreeParams {
    let (rounds, max_depth) = match row_count {
        ..500 => (20, 2),
        500..4_000 => (40, 3),
        _ => (80, 4),
    };
    let defaults = TreeParams::default();
    TreeParams {
        schedule: Schedule { rounds, eval_every: rounds, early_stopping_rounds: 0, ..defaults.schedule },
        learning_rate: 0.1,
        max_depth,
        max_leaves: 0,
        max_bins: 64,
        l2: Some(20.0),
        min_child_weight: Some(1.0),
        min_child_rows: (row_count / 200).max(20) as u32,
        subsample: 0.7,
        colsample: 1.0,
        random_thresholds: false,
        random_strength: 0.0,
        outliers: OutlierTreatment::Keep,
        // No fitted features, such as target statistics, are added.
        features: FeaturesConfig::off(),
        text_columns: Some(Vec::new()),
        ..defaults
    }
}

/// The size of each row's error, divided by the row's scale for errors of that sign.
fn conformal_scores(errors: &[f64], log_scales: &[LogErrorScales], exponent: f64) -> Vec<f64> {
    let score = |(&error, log_scales): (&f64, &LogErrorScales)| {
        let log_scale = if error > 0.0 { log_scales.above } else { log_scales.below };
        error.abs() / (exponent * log_scale).exp()
    };
    errors.iter().zip(log_scales).map(score).collect()
}

/// Chooses one of [`EXPONENTS`], by the rule that is described there.
fn choose_exponent(errors: &[f64], log_scales: &[LogErrorScales]) -> f64 {
    // The sum of all the rows' interval widths, at each reference coverage.
    let total_widths = |exponent: f64| {
        let mut scores = conformal_scores(errors, log_scales, exponent);
        scores.sort_unstable_by(f64::total_cmp);
        let sum_of_both_scales =
            |scales: &LogErrorScales| (exponent * scales.below).exp() + (exponent * scales.above).exp();
        let total_scale: f64 = log_scales.iter().map(sum_of_both_scales).sum();
        REFERENCE_COVERAGES
            .map(|coverage| total_scale * scores[conformal_quantile_rank(scores.len(), coverage).min(scores.len()) - 1])
    };
    let unscaled_widths = total_widths(/* exponent */ 0.0).map(|width| width.max(f64::MIN_POSITIVE));
    let (mut narrowest_exponent, mut min_ratio) = (0.0, f64::INFINITY);
    for exponent in EXPONENTS {
        let width_ratios = total_widths(exponent)
            .into_iter()
            .zip(unscaled_widths)
            .map(|(width, unscaled_width)| width / unscaled_width);
        let worst_ratio = width_ratios.fold(0.0, f64::max);
        if worst_ratio <= CLEARLY_NARROWER_RATIO {
            return exponent;
        }
        if worst_ratio < min_ratio {
            (narrowest_exponent, min_ratio) = (exponent, worst_ratio);
        }
    }
    narrowest_exponent
}

/// A source with a single batch, whose rows are all training rows.
struct TrainingBatch(Batch);

impl BatchSource for TrainingBatch {
    fn scan(&self, visit: &mut dyn FnMut(&Batch, &[RowUse]) -> Result<()>) -> Result<()> {
        visit(&self.0, &vec![RowUse::Train; self.0.rows])
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Errors that are spread evenly between minus and plus each row's `true_scale`. `row * 37 % 101` visits 0 to 100
    /// in a scrambled order.
    fn errors(true_scale: impl Fn(usize) -> f64) -> Vec<f64> {
        Vec::from_iter((0..1000).map(|row| true_scale(row) * ((row * 37 % 101) as f64 / 50.0 - 1.0)))
    }

    #[test]
    fn the_scale_models_are_used_only_if_they_predict_the_error_size() {
        let scale = |row: usize| if row < 500 { 1.0_f64 } else { 10.0 };
        let log_scales =
            Vec::from_iter((0..1000).map(|row| LogErrorScales { below: scale(row).ln(), above: scale(row).ln() }));
        assert_eq!(choose_exponent(&errors(scale), &log_scales), 1.0);
        assert_eq!(choose_exponent(&errors(|_| 1.0), &log_scales), 0.0);
    }
}
