//! Evaluation metrics, computed from sums that do not depend on the order of the rows. Metrics choose the best
//! round, so they must be the same on every device to the last bit.

mod accumulate;
mod exact_sum;
mod ground_truth;
mod influence;
mod jackknife;
mod queries;
pub mod ranking;
mod terms;

pub use accumulate::{ScoredRows, accumulate_first_metrics, accumulate_metrics, compute_metrics, concatenate_pages};
pub use exact_sum::{BUCKETS, ExactSum};
pub use ground_truth::GroundTruth;
pub use influence::{estimate_metric, row_losses};
pub use jackknife::JackknifeEstimate;
pub use queries::{Queries, dcg_gain};
pub use terms::Loss;

use crate::config::{Metric, Objective};
use crate::objective::Task;
use crate::support::error::{Error, Result};

/// What a device accumulates for one metric over the training or validation rows.
#[derive(Debug, Clone, PartialEq)]
pub enum MetricSums {
    /// The sum of each row's or query's weighted term, and the number that turns it into a mean.
    Sum { total: Box<ExactSum>, divisor: f64 },
    /// For AUC. Each pair of a positive and a negative row scores two points if the positive is higher, and one if
    /// they tie.
    AucPairs { points: u64, positives: u64, negatives: u64 },
}

impl MetricSums {
    /// The metric's value, or `None` if it is undefined.
    pub fn score(&self, metric: Metric) -> Option<f64> {
        let mean = match *self {
            Self::Sum { ref total, divisor } => total.value() / divisor,
            Self::AucPairs { points, positives, negatives } => {
                points as f64 / (2.0 * positives as f64 * negatives as f64)
            }
        };
        let score = match metric {
            Metric::Rmse => mean.sqrt(),
            // R²'s divisor is the total sum of squares, so `mean` is the unexplained fraction of the variance.
            Metric::R2 => 1.0 - mean,
            _ => mean,
        };
        Some(score).filter(|score| score.is_finite())
    }
}

/// Why a metric has no value, in words that complete "The metric is undefined because the rows …".
pub fn why_undefined(metric: Metric) -> &'static str {
    match metric {
        Metric::Auc => "have only one class",
        Metric::PrAuc => "have no positive class",
        Metric::F1 => "have no positive class, and none is predicted",
        Metric::Mape => "all have a target of 0",
        Metric::R2 | Metric::Gini => "all have the same target",
        Metric::Ranking(..) => "have no query with a relevant row",
        _ => "all have a weight of 0",
    }
}

/// Checks the requested metrics against the objective. If none is requested, returns the objective's defaults.
pub fn resolve_for_training(requested_metrics: &[Metric], objective: Objective) -> Result<Vec<Metric>> {
    check_or_default(requested_metrics, objective, objective.definition().suitable_metrics)
        .map_err(|message| Error::input(format!("eval.metrics: {message}")))
}

/// As [`resolve_for_training`], for a finished model, which also accepts the metrics in
/// [`Metric::ONLY_AFTER_TRAINING`] that suit its task.
pub fn resolve_for_evaluation(requested_metrics: &[Metric], objective: Objective) -> Result<Vec<Metric>> {
    let extra_metrics: &[Metric] = match objective.task() {
        Task::Regression => &[Metric::Mape, Metric::Gini],
        Task::Binary => &[Metric::F1, Metric::Gini],
        Task::Multiclass => &[Metric::F1],
        Task::Ranking => &[],
    };
    check_or_default(requested_metrics, objective, &[objective.definition().suitable_metrics, extra_metrics].concat())
        .map_err(Error::input)
}

fn check_or_default(
    requested_metrics: &[Metric],
    objective: Objective,
    suitable_metrics: &[Metric],
) -> Result<Vec<Metric>, String> {
    use Metric::Ranking;
    // The lists of suitable metrics have each ranking metric at K = 10, which stands for any K.
    let with_default_k =
        |&metric: &Metric| if let Ranking(measure, _) = metric { Ranking(measure, 10) } else { metric };
    if let Some(metric) = requested_metrics.iter().find(|metric| !suitable_metrics.contains(&with_default_k(metric))) {
        let names: Vec<_> = suitable_metrics.iter().map(|metric| metric.name().replace("@10", "@K")).collect();
        let (metric, objective, names) = (metric.name(), objective.name(), names.join(", "));
        return Err(format!("{metric} does not apply to the {objective} objective. Choose from {names}"));
    }
    // The defaults are the first two suitable metrics.
    let metrics = if requested_metrics.is_empty() { &suitable_metrics[..2] } else { requested_metrics };
    // Drop repeated metrics, keeping the order.
    Ok(indexmap::IndexSet::<_>::from_iter(metrics.iter().copied()).into_iter().collect())
}

/// Whether the model is no better than the baseline on `metric`, which is the first in both lists of scores. False if
/// either score is undefined.
pub fn is_no_better_than_baseline(
    metric: Metric,
    model_scores: &[Option<f64>],
    baseline_scores: &[Option<f64>],
) -> bool {
    let ([Some(model), ..], [Some(baseline), ..]) = (model_scores, baseline_scores) else { return false };
    if metric.higher_is_better() { model <= baseline } else { model >= baseline }
}

/// A sort key: an integer that sorts as `value` does, with −0 equal to 0.
#[inline(always)]
pub fn f32_sort_key(value: f32) -> u32 {
    // Adding 0.0 turns -0.0 into 0.0. Flipping a positive float's sign bit, and all of a negative float's bits, makes
    // the bits sort as an unsigned integer.
    let bits = (value + 0.0).to_bits();
    if bits >> 31 == 0 { bits | 1 << 31 } else { !bits }
}

/// The inverse of [`f32_sort_key`].
pub fn from_f32_sort_key(key: u32) -> f32 {
    f32::from_bits(if key >> 31 == 1 { key ^ 1 << 31 } else { !key })
}

/// A key that sorts by descending margin, then by ascending row. The row is in the low 32 bits.
#[inline(always)]
fn descending_margin_key(margin: f32, row: u32) -> u64 {
    u64::from(!f32_sort_key(margin)) << 32 | u64::from(row)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_error_for_an_unsuitable_metric_lists_the_suitable_ones() {
        let message = "eval.metrics: auc does not apply to the lambdarank objective. Choose from ndcg@K, map@K";
        assert_eq!(resolve_for_training(&[Metric::Auc], Objective::Lambdarank), Err(Error::input(message)));
    }
}
