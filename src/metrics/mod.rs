//! Scores, from tallies that do not depend on the order of the rows. Scores choose the best round,
//! so they must be the same on every device to the last bit. `kernels/trees/metrics.cu` mirrors this.

mod exact_sum;
pub mod ranking;

pub use exact_sum::{BUCKETS, ExactSum};

use crate::config::{Metric, Objective};
use crate::error::{Error, Result};
use crate::math;

/// What a device counts for one metric over one part of the rows.
#[derive(Debug, Clone, PartialEq)]
pub enum Tally {
    /// Of each row's [`row_term`] or [`softmax_term`].
    Sum { total: Box<ExactSum>, rows: u64 },
    /// Pairs of a positive and a negative row: two points if the positive is higher, one if equal.
    Pairs { points: u64, positives: u64, negatives: u64 },
}

impl Tally {
    pub fn score(&self, metric: Metric) -> Option<f64> {
        let mean = match *self {
            Self::Sum { ref total, rows } => total.value() / rows as f64,
            Self::Pairs { points, positives, negatives } => points as f64 / (2.0 * positives as f64 * negatives as f64),
        };
        Some(if metric == Metric::Rmse { mean.sqrt() } else { mean }).filter(|score| score.is_finite())
    }
}

/// The metrics asked for, once checked against the objective, or else its usual ones.
pub fn resolve(asked: &[Metric], objective: Objective) -> Result<Vec<Metric>> {
    let (suitable, task): (&[Metric], _) = match objective {
        Objective::SquaredError => (&[Metric::Rmse, Metric::Mae], "a numeric target"),
        Objective::Logistic => (&[Metric::Logloss, Metric::Auc, Metric::Accuracy], "the logistic objective"),
        Objective::Softmax => (&[Metric::Logloss, Metric::Accuracy], "the softmax objective"),
    };
    if let Some(metric) = asked.iter().find(|metric| !suitable.contains(metric)) {
        let names: Vec<_> = suitable.iter().map(|metric| metric.name()).collect();
        return Err(Error::input(format!(
            "eval.metrics: {} does not apply to {task}. Choose from {}",
            metric.name(),
            names.join(", ")
        )));
    }
    let chosen = if asked.is_empty() { &suitable[..2] } else { asked };
    Ok(indexmap::IndexSet::<_>::from_iter(chosen.iter().copied()).into_iter().collect())
}

/// Whether the first scores are both known, and the model's is not the better.
pub fn fails_baseline(metric: Metric, model: &[Option<f64>], baseline: &[Option<f64>]) -> bool {
    let ([Some(model), ..], [Some(baseline), ..]) = (model, baseline) else { return false };
    if metric.higher_is_better() { model <= baseline } else { model >= baseline }
}

/// One row's share of a metric of a model with one output: RMSE, MAE, log loss or accuracy.
#[inline(always)]
pub fn row_term(metric: Metric, margin: f32, label: f32) -> f32 {
    match metric {
        Metric::Rmse => (margin - label) * (margin - label),
        Metric::Mae => (margin - label).abs(),
        Metric::Logloss => {
            let against = if label > 0.0 { -margin } else { margin };
            (if against > 0.0 { against } else { 0.0 }) + math::ln_1p(math::exp(-margin.abs()))
        }
        _ => f32::from(u8::from((margin > 0.0) == (label > 0.0))),
    }
}

/// One row's share of log loss or accuracy. Of equal margins, the first is the prediction.
pub fn softmax_term(metric: Metric, classes: usize, margin: impl Fn(usize) -> f32, label: usize) -> f32 {
    let best = (1..classes).fold(0, |best, class| if margin(class) > margin(best) { class } else { best });
    if metric == Metric::Accuracy {
        return f32::from(u8::from(best == label));
    }
    let total = (0..classes).fold(0.0, |total, class| total + math::exp(margin(class) - margin(best)));
    math::ln(total) + (margin(best) - margin(label))
}

/// An integer that sorts as `value` does, with both zeros the same.
#[inline(always)]
pub fn rank_key(value: f32) -> u32 {
    let bits = (value + 0.0).to_bits();
    if bits >> 31 == 0 { bits | 1 << 31 } else { !bits }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn log_loss_is_minus_the_log_of_the_true_class() {
        let odds = 3f32.ln();
        assert!((row_term(Metric::Logloss, odds, 1.0) + 0.75f32.ln()).abs() < 1e-6);
        assert!((row_term(Metric::Logloss, odds, 0.0) + 0.25f32.ln()).abs() < 1e-6);
        assert_eq!(row_term(Metric::Logloss, -200.0, 1.0), 200.0);
        let margins = [1f32.ln(), 5f32.ln(), 2f32.ln()];
        assert!((softmax_term(Metric::Logloss, 3, |class| margins[class], 2) + 0.25f32.ln()).abs() < 1e-6);
    }

    #[test]
    fn auc_of_one_class_is_undefined() {
        assert_eq!(Tally::Pairs { points: 0, positives: 0, negatives: 9 }.score(Metric::Auc), None);
        assert_eq!(Tally::Pairs { points: 9, positives: 2, negatives: 3 }.score(Metric::Auc), Some(0.75));
    }

    #[test]
    fn an_unsuitable_metric_names_the_suitable_ones() {
        let error = resolve(&[Metric::Auc], Objective::SquaredError).unwrap_err();
        assert_eq!(error, Error::input("eval.metrics: auc does not apply to a numeric target. Choose from rmse, mae"));
    }
}
