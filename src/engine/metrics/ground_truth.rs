//! The labels, weights and queries that predictions are scored against, and each metric's normalising constants.

use std::ops::Range;

use rayon::prelude::*;

use super::{ExactSum, Queries};
use crate::config::Metric;
use crate::support::math;

/// The multiplier that converts a [`GroundTruth::scaled_weight`] to fixed point. The scaled weights sum to about
/// 2^20, so their fixed-point total fits in 61 bits.
const FIXED_POINT_SCALE: f32 = (1u64 << 40) as f32;
/// A row's fixed-point weight when there are no weights.
const UNWEIGHTED_ROW_WEIGHT: u64 = 1 << 28;

/// The ground truth of the training rows or of the validation rows.
#[derive(Debug, Clone, Default)]
pub struct GroundTruth {
    pub labels: Vec<f32>,
    /// Empty if the rows are unweighted. With queries, each row has its query's mean weight.
    pub weights: Vec<f32>,
    /// The power of two that brings the total weight to about 2^20, so that no product overflows.
    pub weight_scale: f32,
    /// The groups of rows that are ranked together, in learning to rank.
    pub queries: Queries,
    /// One for each metric. Empty if there are no rows.
    pub metric_constants: Vec<MetricConstants>,
}

/// The constants of a metric that depend only on the ground truth.
#[derive(Debug, Clone)]
pub struct MetricConstants {
    pub metric: Metric,
    /// The sum of the metric's per-row or per-query terms is divided by this. It is 0 if the metric is undefined.
    pub divisor: f64,
    /// For a ranking metric, each query's score if its rows were in the best order, such as the ideal DCG.
    pub ideal_query_scores: Vec<f32>,
}

impl GroundTruth {
    pub fn new(metrics: &[Metric], labels: Vec<f32>, weights: Option<&[f64]>, queries: Option<&[u32]>) -> Self {
        let queries = queries.map(Queries::new).unwrap_or_default();
        // Adding 0.0 turns -0.0 into 0.0.
        let mut weights: Vec<_> = weights.unwrap_or_default().par_iter().map(|&weight| weight as f32 + 0.0).collect();
        queries.average_weights_by_query(&mut weights);
        let total_weight = ExactSum::of_terms(weights.len(), |row| weights[row]).value();
        let weight_scale = math::power_of_two((20 - math::floor_log2(total_weight)).clamp(-100, 100)) as f32;
        let mut truth = Self { labels, weights, weight_scale, queries, metric_constants: Vec::new() };
        if !truth.labels.is_empty() {
            truth.metric_constants = metrics.iter().map(|&metric| truth.compute_constants(metric)).collect();
        }
        truth
    }

    /// The ground truth of a range of the rows, for only some of the metrics. Each metric keeps the divisor that was
    /// computed from all the rows. The range must not split a query.
    pub fn subset(&self, rows: Range<usize>, includes_metric: impl Fn(Metric) -> bool) -> Self {
        let query_range = self.queries.covered_by(rows.clone());
        let with_only_these_queries = |constants: &MetricConstants| MetricConstants {
            ideal_query_scores: constants.ideal_query_scores.get(query_range.clone()).unwrap_or_default().to_vec(),
            ..*constants
        };
        Self {
            labels: self.labels[rows.clone()].to_vec(),
            weights: self.weights.get(rows.clone()).unwrap_or_default().to_vec(),
            weight_scale: self.weight_scale,
            queries: if query_range.is_empty() {
                Queries::default()
            } else {
                Queries::new(&self.queries.query_of_row[rows])
            },
            metric_constants: self
                .metric_constants
                .iter()
                .filter(|constants| includes_metric(constants.metric))
                .map(with_only_these_queries)
                .collect(),
        }
    }

    /// A row's weight times `weight_scale`, as metrics use it.
    #[inline(always)]
    pub fn scaled_weight(&self, row: usize) -> f32 {
        self.weights.get(row).map_or(1.0, |weight| weight * self.weight_scale)
    }

    /// A row's weight in fixed point, for cumulative sums that must not depend on order.
    #[inline(always)]
    pub fn fixed_point_weight(&self, row: usize) -> u64 {
        if self.weights.is_empty() {
            UNWEIGHTED_ROW_WEIGHT
        } else {
            (self.scaled_weight(row) * FIXED_POINT_SCALE) as u64
        }
    }

    /// The total weight of each class, in the units of the user's weight column.
    pub fn class_weight_totals(&self, class_count: usize) -> Vec<f64> {
        const ROWS_PER_TASK: usize = 1 << 16;
        // `class_count` is 0 if the task is not classification.
        if class_count == 0 {
            return Vec::new();
        }
        let sum_chunk = |(chunk, labels): (usize, &[f32])| {
            let mut totals = vec![0; class_count];
            for (row, &class) in (chunk * ROWS_PER_TASK..).zip(labels) {
                totals[class as usize] += self.fixed_point_weight(row);
            }
            totals
        };
        let mut totals = vec![0; class_count];
        for chunk_totals in self.labels.par_chunks(ROWS_PER_TASK).enumerate().map(sum_chunk).collect::<Vec<_>>() {
            totals.iter_mut().zip(chunk_totals).for_each(|(total, chunk_total)| *total += chunk_total);
        }
        let fixed_point_per_unit_weight = if self.weights.is_empty() {
            UNWEIGHTED_ROW_WEIGHT as f64
        } else {
            f64::from(self.weight_scale) * f64::from(FIXED_POINT_SCALE)
        };
        totals.into_iter().map(|total| total as f64 / fixed_point_per_unit_weight).collect()
    }

    /// Whether the metric is AUC and the rows have no weights. Such an AUC needs only a count of the correctly ordered
    /// pairs of a positive and a negative row.
    pub fn is_unweighted_auc(&self, metric: Metric) -> bool {
        metric == Metric::Auc && self.weights.is_empty()
    }

    fn compute_constants(&self, metric: Metric) -> MetricConstants {
        let (row_count, labels) = (self.labels.len(), &self.labels);
        let total_weight_where = |includes_row: &(dyn Fn(usize) -> bool + Sync)| {
            ExactSum::of_terms(row_count, |row| if includes_row(row) { self.scaled_weight(row) } else { 0.0 }).value()
        };
        let mut ideal_scores = Vec::new();
        let divisor = match metric {
            // AUC is undefined if there are no negative rows.
            Metric::Auc if total_weight_where(&|row| labels[row] == 0.0) == 0.0 => 0.0,
            Metric::Auc | Metric::PrAuc => total_weight_where(&|row| labels[row] > 0.0),
            Metric::Ranking(measure, k) => {
                ideal_scores = self.queries.ideal_scores(labels, measure, k as usize);
                // All the rows of a query have the same weight. A query with no relevant row is left out.
                let weight = |query: usize| self.scaled_weight(self.queries.rows_of(query)[0] as usize);
                ExactSum::of_terms(
                    ideal_scores.len(),
                    |query| if ideal_scores[query] > 0.0 { weight(query) } else { 0.0 },
                )
                .value()
            }
            Metric::R2 => self.total_sum_of_squares(),
            _ if self.weights.is_empty() => row_count as f64,
            _ => total_weight_where(&|_| true),
        };
        MetricConstants { metric, divisor, ideal_query_scores: ideal_scores }
    }

    /// The weighted sum of squared deviations from the mean. One of the labels is first subtracted from them all, so
    /// that equal labels give exactly 0.
    fn total_sum_of_squares(&self) -> f64 {
        let row_count = self.labels.len();
        let reference_label =
            (0..row_count).find(|&row| self.scaled_weight(row) > 0.0).map_or(0.0, |row| f64::from(self.labels[row]));
        let weighted_sum = |term: &(dyn Fn(f64) -> f64 + Sync)| {
            math::deterministic_sum(row_count, |row| {
                f64::from(self.scaled_weight(row)) * term(f64::from(self.labels[row]) - reference_label)
            })
        };
        let mean = weighted_sum(&|label| label) / weighted_sum(&|_| 1.0);
        if mean.is_finite() { weighted_sum(&|label| (label - mean) * (label - mean)) } else { 0.0 }
    }
}
