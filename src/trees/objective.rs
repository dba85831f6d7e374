//! Losses: where boosting starts, and each row's gradient. `kernels/trees/gradients.cu` mirrors the
//! gradients.

use rayon::prelude::*;

use crate::config::Objective;
use crate::data::{Dataset, Target};
use crate::error::{Error, Result};
use crate::math;

/// The best constant prediction, and the targets as a device holds them.
pub struct Start {
    /// Per tree of a round, the model's output before any tree.
    pub base: Vec<f64>,
    /// The same in the terms of `labels`.
    pub margins: Vec<f32>,
    /// By place. A numeric target has its mean taken off, so that f32 keeps the digits that vary.
    pub labels: Vec<f32>,
}

impl Start {
    pub fn new(data: &Dataset) -> Self {
        let mut counts = vec![0u64; data.target.classes.len()];
        if !counts.is_empty() {
            data.train_targets.iter().for_each(|&class| counts[class as usize] += 1);
        }
        let ln = |count: u64| math::ln(count.max(1) as f32);
        let (centre, margins) = match data.target.objective {
            Objective::Logistic => (0.0, vec![ln(counts[1]) - ln(counts[0])]),
            Objective::Softmax => (0.0, counts.iter().map(|&count| ln(count) - ln(counts.iter().sum())).collect()),
            _ => (order_free_mean(&data.train_targets), vec![0.0]),
        };
        let targets = data.train_targets.par_iter().chain(&data.valid_targets);
        Self {
            base: margins.iter().map(|&margin| centre + f64::from(margin)).collect(),
            margins,
            labels: targets.map(|target| (target - centre) as f32).collect(),
        }
    }
}

/// Refuses a numeric target whose squared errors f32 cannot hold, and warns of one whose outliers
/// would drown the other rows in its rounding.
pub fn check_scale(target: &Target, values: &[f64], mean: f64) -> Result<Option<String>> {
    if target.objective.has_classes() {
        return Ok(None);
    } else if target.objective != Objective::SquaredError {
        return Err(Error::input(format!("{} is not supported in this version", target.objective.name())));
    }
    let (name, largest) = (&target.name, values.par_iter().map(|value| (value - mean).abs()).reduce(|| 0.0, f64::max));
    if largest > 0.0 && largest < 1e-15 {
        return Err(Error::input(format!(
            "{name} varies by less than 1e-15, too little to train on. Scale the column up"
        )));
    }
    let mut sample = Vec::from_iter(values.iter().map(|value| value - mean).step_by(values.len().div_ceil(1000)));
    sample.sort_unstable_by(f64::total_cmp);
    let [low, middle, high] = [1, 10, 19].map(|twentieths| sample[sample.len() * twentieths / 20]);
    Ok((high > low && middle.abs() > 1000.0 * (high - low)).then(|| {
        format!("a few values of {name} lie so far out that they decide its mean and blur the rest. Mend them, or use its log")
    }))
}

/// Sums in fixed point, 62 bits below the largest value.
fn order_free_mean(values: &[f64]) -> f64 {
    let largest = values.par_iter().map(|value| value.abs()).reduce(|| 0.0, f64::max);
    let scale = math::power_of_two((61 + 1023 - (largest.to_bits() >> 52) as i32).min(1000));
    let total: i128 = values.par_iter().map(|value| i128::from((value * scale) as i64)).sum();
    total as f64 / values.len() as f64 / scale
}

/// Keeps a certain prediction from having no weight at all.
const LEAST_HESSIAN: f32 = 1e-16;

#[inline(always)]
pub fn squared_error(margin: f32, label: f32) -> [f32; 2] {
    [margin - label, 1.0]
}

/// Works from the smaller of the two probabilities, which keeps its precision as it nears zero.
#[inline(always)]
pub fn logistic(margin: f32, label: f32) -> [f32; 2] {
    let odds = math::exp(-margin.abs());
    let likely = 1.0 / (1.0 + odds);
    let unlikely = odds * likely;
    let miss = if (margin > 0.0) == (label > 0.0) { unlikely } else { likely };
    [if label > 0.0 { -miss } else { miss }, at_least(likely * unlikely, LEAST_HESSIAN)]
}

/// `top` is the row's largest margin, and `total` the sum of `exp(margin − top)` in class order.
/// The hessian is doubled, as XGBoost's is, since all the classes step at once.
#[inline(always)]
pub fn softmax(margin: f32, is_label: bool, [top, total]: [f32; 2]) -> [f32; 2] {
    let probability = math::exp(margin - top) / total;
    let gradient = if is_label { probability - 1.0 } else { probability };
    [gradient, at_least(2.0 * probability * (1.0 - probability), LEAST_HESSIAN)]
}

#[inline(always)]
fn at_least(value: f32, least: f32) -> f32 {
    if value > least { value } else { least }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn gradients_are_the_derivatives_of_the_losses() {
        for margin in [-30.0f32, -2.5, 0.0, 0.3, 17.0] {
            let (p, q) = (1.0 / (1.0 + (-f64::from(margin)).exp()), 1.0 / (1.0 + f64::from(margin).exp()));
            for (label, slope) in [(0.0, p), (1.0, -q)] {
                let [gradient, hessian] = logistic(margin, label).map(f64::from);
                assert!((gradient / slope - 1.0).abs() < 1e-6 && (hessian / (p * q) - 1.0).abs() < 1e-6, "{margin}");
            }
        }
        assert_eq!(softmax(2.0, true, [2.0, 4.0]), [-0.75, 0.375]);
    }

    #[test]
    fn the_mean_keeps_small_differences_between_large_values() {
        assert_eq!(order_free_mean(&[1.7e9 + 0.25, 1.7e9 + 0.75]), 1.7e9 + 0.5);
        assert_eq!(order_free_mean(&[0.0, 0.0]), 0.0);
    }
}
