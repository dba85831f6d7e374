//! Interprets the training rows' weights as counts (frequency weights) or as relative weights, and chooses their scale
//! for training.

use rayon::prelude::*;

use crate::config::{TreeParams, WeightKind};
use crate::data::Dataset;
use crate::support::error::{Error, Result};
use crate::support::math::deterministic_sum;

/// `WeightKind::Detect` treats integer weights as counts if their mean is at most this.
const MAX_MEAN_FREQUENCY_WEIGHT: f64 = 10.0;
/// No weight is more than this many times [`Weights::observation_weight`], so that weighted gradients stay within f32.
const MAX_WEIGHT_RATIO: f64 = 1e15;
/// Percentiles are estimated from at most this many rows.
const SAMPLE_ROWS: usize = 1 << 16;

pub struct Weights<'a> {
    raw_weights: Option<&'a [f64]>,
    kind: WeightKind,
    /// True if a row of weight 3 is three observations (frequency weights), and false if it is one observation with
    /// more importance.
    pub are_frequency_weights: bool,
    /// The weight of one observation: 1 for counts, and otherwise the weight of a typical row.
    pub observation_weight: f64,
    /// The number of observations: the total weight for counts, and otherwise the number of rows with a positive
    /// weight.
    pub observation_count: f64,
}

impl<'a> Weights<'a> {
    pub fn of(data: &'a Dataset, params: &TreeParams) -> Self {
        let (rows, kind) = (data.train_targets.len(), params.weight_kind);
        let Some(raw_weights) = data.weights.as_ref().map(|weights| &weights[..rows]) else {
            return Self {
                raw_weights: None,
                kind,
                are_frequency_weights: false,
                observation_weight: 1.0,
                observation_count: rows as f64,
            };
        };
        let total_weight = deterministic_sum(rows, |row| raw_weights[row]);
        let are_frequency_weights = match kind {
            _ if data.target.objective.is_ranking() => false,
            WeightKind::Relative => false,
            WeightKind::Counts => true,
            WeightKind::Detect => total_weight / rows as f64 <= MAX_MEAN_FREQUENCY_WEIGHT && are_integers(raw_weights),
        };
        if are_frequency_weights {
            return Self {
                raw_weights: Some(raw_weights),
                kind,
                are_frequency_weights,
                observation_weight: 1.0,
                observation_count: total_weight,
            };
        }
        let rows_with_positive_weight = (0..rows).filter(|&row| raw_weights[row] > 0.0);
        let observation_weight = winsorised_mean(rows_with_positive_weight.clone(), |row| raw_weights[row])
            .map_or(1.0, |mean| mean.max(total_weight / MAX_WEIGHT_RATIO));
        Self {
            raw_weights: Some(raw_weights),
            kind,
            are_frequency_weights,
            observation_weight,
            observation_count: rows_with_positive_weight.count() as f64,
        }
    }

    pub fn check(&self) -> Result<()> {
        let Some(raw_weights) = self.raw_weights else { return Ok(()) };
        let total_weight = deterministic_sum(raw_weights.len(), |row| raw_weights[row]);
        if total_weight / (raw_weights.len() as f64) < 1e-15 {
            let problem = if total_weight == 0.0 { "are all 0" } else { "average less than 1e-15" };
            return Err(Error::input(format!("the training rows' weights {problem}. Scale up or remove data.weight")));
        }
        if self.are_frequency_weights && !are_integers(raw_weights) {
            return Err(Error::input(
                "model.weight_kind is counts, but some weights are not whole numbers. Set it to relative",
            ));
        }
        Ok(())
    }

    pub fn of_row(&self, row: usize) -> f64 {
        self.raw_weights.map_or(1.0, |weights| weights[row])
    }

    /// What the weights are divided by for training. With `WeightKind::Relative`, the weights are scaled to a typical
    /// value of 1, so that multiplying them all by a constant changes nothing, not even the rounding.
    pub fn training_divisor(&self) -> f64 {
        if self.kind == WeightKind::Relative { self.observation_weight } else { 1.0 }
    }

    /// The weights to train with. Unless the divisor is 1, they are also rounded to f32, the type that a device stores.
    pub fn scaled(&self) -> Option<Vec<f64>> {
        let divisor = self.training_divisor();
        self.raw_weights.map(|weights| weights.par_iter().map(|&weight| to_training_scale(weight, divisor)).collect())
    }
}

/// Scales a weight, or a setting in units of weight such as `min_child_weight`, for training.
pub fn to_training_scale(amount: f64, divisor: f64) -> f64 {
    if divisor == 1.0 { amount } else { f64::from(((amount / divisor) as f32).min(f32::MAX)) }
}

fn are_integers(weights: &[f64]) -> bool {
    weights.par_iter().all(|weight| weight.fract() == 0.0)
}

/// Evaluates `value` on an evenly spaced sample of `rows`, and returns the results in ascending order.
pub fn sorted_sample(rows: impl Iterator<Item = usize> + Clone, value: impl Fn(usize) -> f64) -> Vec<f64> {
    let stride = rows.clone().count().div_ceil(SAMPLE_ROWS).max(1);
    let mut sample = Vec::from_iter(rows.step_by(stride).map(value));
    sample.sort_unstable_by(f64::total_cmp);
    sample
}

/// The mean of `value`, winsorised at the 95th percentile so that a few huge values do not decide it.
pub fn winsorised_mean(rows: impl Iterator<Item = usize> + Clone, value: impl Fn(usize) -> f64) -> Option<f64> {
    let sample = sorted_sample(rows, value);
    let percentile_95 = sample[sample.len().checked_sub(1)? * 19 / 20];
    Some(sample.iter().map(|value| value.min(percentile_95)).sum::<f64>() / sample.len() as f64)
}
