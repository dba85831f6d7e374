//! The labels (targets), weights and ranking queries of the training or the validation rows, in device memory.

use super::Gpu;
use super::arguments::LabelsView;
use super::driver::{Buffer, Ptr};
use crate::engine::metrics::GroundTruth;
use crate::engine::trees::labels::Labels;
use crate::engine::trees::problem_size::ProblemSize;
use crate::engine::trees::sizes::LabelSizes;
use crate::support::error::Result;

pub struct DeviceLabels {
    /// The position of the first of these rows among all rows. Training rows come before validation rows.
    pub first_row: usize,
    labels: Buffer<f32>,
    weights: Buffer<f32>,
    /// Multiplies the weights wherever they are summed, to keep the sums in range.
    weight_scale: f32,
    pub query_of_row: Buffer<u32>,
    pub query_starts: Buffer<u32>,
    /// The DCG discount of each position in a query.
    pub discounts: Buffer<f32>,
    /// For each metric, the best possible score of each query.
    pub ideal_scores: Vec<Buffer<f32>>,
    /// For each metric, the number that divides the sum of its per-row or per-query terms.
    pub divisors: Vec<f64>,
}

impl DeviceLabels {
    pub fn new(gpu: &Gpu, problem_size: &ProblemSize, all_labels: &Labels, is_train: bool) -> Result<Self> {
        let GroundTruth { labels, weights, weight_scale, queries, metric_constants } =
            all_labels.train_or_valid(is_train);
        let [train_set, valid_set] = &problem_size.rows.train_and_valid;
        let row_set = if is_train { train_set } else { valid_set };
        let sizes = LabelSizes::new(problem_size, row_set);
        let ideal_scores = metric_constants.iter().map(|constants| {
            gpu.allocate_with_values(LabelSizes::ideal_scores(constants.metric, row_set), &constants.ideal_query_scores)
        });
        Ok(Self {
            first_row: if is_train { 0 } else { problem_size.rows.train_count() },
            labels: gpu.allocate_with_values(sizes.labels, labels)?,
            weights: gpu.allocate_with_values(sizes.weights, weights)?,
            weight_scale: *weight_scale,
            query_of_row: gpu.allocate_with_values(sizes.query_of_row, &queries.query_of_row)?,
            query_starts: gpu.allocate_with_values(sizes.query_starts, &queries.starts)?,
            discounts: gpu.allocate_with_values(sizes.discounts, &queries.discounts)?,
            ideal_scores: ideal_scores.collect::<Result<_>>()?,
            divisors: metric_constants.iter().map(|constants| constants.divisor).collect(),
        })
    }

    pub fn row_count(&self) -> usize {
        self.labels.len()
    }

    pub fn query_count(&self) -> usize {
        self.query_starts.len().saturating_sub(1)
    }

    /// A view of the labels and weights, starting at `dataset_row`, which is a position among all rows.
    pub fn view(&self, dataset_row: usize) -> LabelsView {
        let row = dataset_row - self.first_row;
        let weights = if self.weights.len() == 0 { Ptr::NULL } else { self.weights.at(row) };
        LabelsView { values: self.labels.at(row), weights, weight_scale: self.weight_scale, padding: 0 }
    }
}
