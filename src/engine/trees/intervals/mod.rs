//! Prediction intervals for regression, by conformal prediction with normalised residuals. See Lei et al.,
//! "Distribution-Free Predictive Inference for Regression" (2018).
//!
//! An interval's *level* is the fraction of actual values that it is meant to contain. Small boosted models, the
//! *scale models*, predict how large a row's error will be if the target falls below the prediction, and how large if
//! above. A held-out row's (nonconformity) score is its error divided by that scale. An interval extends on each side
//! by the row's scale times a quantile of the scores, so it contains the prediction, and a 90 % interval contains the
//! 80 % one.

mod bands;
mod calibration;

use serde::{Deserialize, Serialize};

use self::bands::Band;
pub use self::calibration::{CalibrationRows, choose_scale_model_columns};
use super::{Forest, Model};
use crate::data::Values;
use crate::support::error::{Error, Result};
use crate::support::random::{Purpose, Stream};
use crate::support::units;

/// The level that is reported when none is asked for.
pub const DEFAULT_COVERAGE_LEVEL: f64 = 0.8;
/// The features that a scale model has after those in `Calibration::columns`: the prediction, and whether the target
/// is above it.
const EXTRA_FEATURES: usize = 2;
/// Subtracted before rounding up, so that a floating-point error cannot raise an integer to the next one.
const CEIL_TOLERANCE: f64 = 1e-9;

/// What is needed to give a model's predictions intervals of any level. It is saved in an exported model's file, so its
/// format must not change.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Calibration {
    /// The positions, among the model's features, of the columns that the scale models read.
    columns: Vec<usize>,
    /// One for each fold of the calibration rows, trained on the other folds.
    scale_models: Vec<Model>,
    /// The scale models' predictions are raised to this power. With 0 they have no effect.
    exponent: f64,
    /// The scale is also multiplied by the prediction raised to this power. For the Poisson, gamma and Tweedie
    /// objectives it is half the variance power, and for the others it is 0.
    prediction_power: f64,
    /// The calibration rows' scores, grouped into bands (ranges of the prediction) in ascending order. There are
    /// several bands only for the Poisson, gamma and Tweedie objectives.
    bands: Vec<Band>,
    /// Multiplies the scale of every row except the held-out rows. Those were predicted by validation or
    /// cross-validation models, which may have been trained on fewer rows than the final model. This factor estimates
    /// the final model's error divided by theirs.
    pub final_fit_factor: f64,
    /// Whether the target is never negative.
    is_non_negative: bool,
}

impl Calibration {
    /// Intervals that are meant to contain the fraction `level` of the actual values.
    pub fn at_coverage_level(&self, level: f64) -> Result<IntervalPredictor<'_>> {
        if !(level > 0.0 && level < 1.0) {
            return Err(Error::input(format!(
                "an interval's level must lie between 0 and 1, such as 0.8, not {level}"
            )));
        }
        let row_count: usize = self.bands.iter().map(|band| band.row_count).sum();
        if conformal_quantile_rank(row_count, level) > row_count {
            // The level needs `(rows + 1) * level <= rows`, which is `rows >= level / (1 - level)`.
            return Err(Error::input(format!(
                "an interval of level {level} needs at least {} to calibrate it, and the model has {}. Ask for a \
                 lower level",
                units::counted((level / (1.0 - level) - CEIL_TOLERANCE).ceil() as u64, "held-out row"),
                units::count(row_count as u64),
            )));
        }
        // A band with too few rows for this level uses the largest score of any band.
        let max_score = self.bands.iter().map(Band::max_score).fold(0.0, f64::max);
        let band_quantiles = self.bands.iter().map(|band| band.score_at_coverage(level).unwrap_or(max_score)).collect();
        // A `Forest` is a model's trees, prepared for fast prediction.
        let scale_forests = self.scale_models.iter().map(Forest::new).collect();
        Ok(IntervalPredictor { calibration: self, scale_forests, band_quantiles, level })
    }

    /// Whether a calibration that was read from a file is valid for `model`, which must already have been checked.
    pub fn is_valid_for(&self, model: &Model) -> bool {
        let input_columns = super::forest::Inputs::new(model).column_positions;
        let is_scale_model = |scale_model: &Model| {
            scale_model.check().is_ok()
                && scale_model.output_count() == 1
                && scale_model.raw_feature_count() == self.columns.len() + EXTRA_FEATURES
        };
        self.columns.iter().all(|column| input_columns.contains(column))
            && !self.scale_models.is_empty()
            && self.scale_models.iter().all(is_scale_model)
            && !self.bands.is_empty()
            && self.bands.iter().all(Band::is_valid)
            && self.final_fit_factor > 0.0
    }

    fn band_index(&self, prediction: f64) -> usize {
        self.bands[1..].partition_point(|band| band.min_prediction <= prediction)
    }
}

/// The factor of a row's scale that depends only on its prediction. It is positive even for a prediction of 0.
fn prediction_scale(prediction: f64, prediction_power: f64) -> f64 {
    prediction.max(f64::EPSILON).powf(prediction_power)
}

/// The rank, from 1, of the conformal quantile among `row_count` sorted scores. A new row's score is at most that
/// quantile with a probability of at least `level`.
fn conformal_quantile_rank(row_count: usize, level: f64) -> usize {
    (((row_count + 1) as f64 * level - CEIL_TOLERANCE).ceil() as usize).max(1)
}

/// Assigns a held-out row to one of the folds on which the scale models are cross-fitted. `id` identifies the row, or
/// its group if the split kept groups together.
fn scale_model_fold_of(id: u64, fold_count: usize) -> usize {
    (Stream::new(/* seed */ 0, Purpose::IntervalCalibration).draw(id) % fold_count as u64) as usize
}

/// The logarithms of what a scale model predicts for one row, for a target below and above the row's prediction.
#[derive(Clone, Copy, Default)]
struct LogErrorScales {
    below: f64,
    above: f64,
}

/// A scale model has the gamma objective, so its margins are the logarithms of its predictions.
fn predict_log_scales(scale_forest: &Forest, columns: &[&Values], predictions: &[f64]) -> Result<Vec<LogErrorScales>> {
    let (row_count, predictions) = (predictions.len(), Values::F64(predictions.to_vec()));
    let predict_margins = |is_above: f64| -> Result<Vec<f64>> {
        let is_above = Values::F64(vec![is_above; row_count]);
        let features = [columns, &[&predictions, &is_above]].concat();
        let used_features = scale_forest.input_columns().iter().map(|&feature| features[feature]);
        Ok(scale_forest.margins(&scale_forest.encode(used_features, row_count)?))
    };
    let (margins_below, margins_above) = (predict_margins(/* is_above */ 0.0)?, predict_margins(/* is_above */ 1.0)?);
    Ok(margins_below.into_iter().zip(margins_above).map(|(below, above)| LogErrorScales { below, above }).collect())
}

/// Computes the intervals of one level.
pub struct IntervalPredictor<'a> {
    calibration: &'a Calibration,
    /// The scale models, prepared for prediction.
    scale_forests: Vec<Forest>,
    /// For each band, the quantile of its scores at `level`.
    band_quantiles: Vec<f64>,
    level: f64,
}

/// The ends of each row's interval. Both are NaN if the row's prediction is NaN.
#[derive(Debug, Clone, Default)]
pub struct IntervalBounds {
    pub level: f64,
    pub lower: Vec<f64>,
    pub upper: Vec<f64>,
}

/// The coverage and width of some rows' intervals. Every row counts the same, whatever its weight.
#[derive(Debug, Clone, Copy, PartialEq, Serialize)]
pub struct Coverage {
    pub level: f64,
    /// The fraction of the rows whose actual value is in their interval.
    pub coverage: f64,
    /// The mean width.
    pub width: f64,
}

impl IntervalPredictor<'_> {
    /// The positions, among the model's features, of the columns that are read.
    pub fn columns(&self) -> &[usize] {
        &self.calibration.columns
    }

    /// The intervals of new rows. `forest` made the predictions, and `inputs` has the values of its input columns.
    pub fn bounds_of_batch(&self, forest: &Forest, inputs: &[Values], predictions: &[f64]) -> Result<IntervalBounds> {
        let values_of = |column: &usize| &inputs[forest.input_columns().partition_point(|other| other < column)];
        let no_held_out_id = |_: usize| None;
        self.bounds(&Vec::from_iter(self.columns().iter().map(values_of)), predictions, &no_held_out_id)
    }

    /// Each row's interval. `columns` has the values of each of [`IntervalPredictor::columns`]. For a validation or
    /// out-of-fold row, `held_out_id` must return the id of the row or of its group, since the row may have been used
    /// for calibration. Its scale then comes only from the scale model that was not trained on that row.
    pub fn bounds(
        &self,
        columns: &[&Values],
        predictions: &[f64],
        held_out_id: &dyn Fn(usize) -> Option<u64>,
    ) -> Result<IntervalBounds> {
        let calibration = self.calibration;
        let log_scales_by_fold =
            self.scale_forests.iter().map(|forest| predict_log_scales(forest, columns, predictions));
        let log_scales_by_fold = log_scales_by_fold.collect::<Result<Vec<_>>>()?;
        let mean_log_scales = |row: usize| LogErrorScales {
            below: log_scales_by_fold.iter().map(|scales| scales[row].below).sum::<f64>()
                / log_scales_by_fold.len() as f64,
            above: log_scales_by_fold.iter().map(|scales| scales[row].above).sum::<f64>()
                / log_scales_by_fold.len() as f64,
        };
        let mut bounds = IntervalBounds { level: self.level, ..IntervalBounds::default() };
        for (row, &prediction) in predictions.iter().enumerate() {
            let (log_scales, final_fit_factor) = match held_out_id(row) {
                Some(id) => (log_scales_by_fold[scale_model_fold_of(id, log_scales_by_fold.len())][row], 1.0),
                None => (mean_log_scales(row), calibration.final_fit_factor),
            };
            let band = calibration.band_index(prediction);
            let base_distance = self.band_quantiles[band]
                * final_fit_factor
                * prediction_scale(prediction, calibration.prediction_power);
            let distance = |log_scale: f64| base_distance * (calibration.exponent * log_scale).exp();
            let lower = prediction - distance(log_scales.below);
            let has_zero_lower_bound = calibration.bands[band].has_zero_lower_bound && prediction >= 0.0;
            let is_clamped_at_zero = calibration.is_non_negative && lower < 0.0;
            // The interval must contain the prediction, even a negative one.
            bounds.lower.push(if has_zero_lower_bound || is_clamped_at_zero { prediction.min(0.0) } else { lower });
            bounds.upper.push(prediction + distance(log_scales.above));
        }
        Ok(bounds)
    }
}

impl IntervalBounds {
    /// The coverage of the rows at these positions, if there are any. `targets` has every row's actual value.
    pub fn coverage(&self, targets: &[f64], rows: impl IntoIterator<Item = usize>) -> Option<Coverage> {
        let (mut row_count, mut covered_count, mut total_width) = (0.0, 0.0, 0.0);
        for row in rows {
            row_count += 1.0;
            covered_count += f64::from((self.lower[row]..=self.upper[row]).contains(&targets[row]));
            total_width += self.upper[row] - self.lower[row];
        }
        let (coverage, width) = (covered_count / row_count, total_width / row_count);
        (row_count > 0.0).then_some(Coverage { level: self.level, coverage, width })
    }
}

impl Coverage {
    /// Such as `80 % intervals cover 79.4 % of the rows, and are 12.5 wide on average`.
    pub fn to_text(self) -> String {
        // Both become percentages. The level is rounded to four decimal places, to hide floating-point error.
        let (level, coverage) = ((1e6 * self.level).round() / 1e4, 100.0 * self.coverage);
        format!(
            "{level} % intervals cover {coverage:.1} % of the rows, and are {} wide on average",
            units::significant_digits(self.width)
        )
    }
}
