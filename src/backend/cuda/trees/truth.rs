//! One part's [`Truth`] in device memory.

use super::Gpu;
use super::driver::Buffer;
use super::tables::TruthView;
use crate::error::Result;
use crate::memory::Purpose;
use crate::metrics::Truth;

pub struct Part {
    /// The place of its first row.
    pub first: usize,
    labels: Buffer<f32>,
    weights: Buffer<f32>,
    weight_scale: f32,
    pub query_of_row: Buffer<u32>,
    pub query_starts: Buffer<u32>,
    pub discounts: Buffer<f32>,
    /// These two are by metric.
    pub bests: Vec<Buffer<f32>>,
    pub divisors: Vec<f64>,
}

impl Part {
    pub fn new(gpu: &Gpu, truth: &Truth, first: usize) -> Result<Self> {
        let Truth { labels, weights, weight_scale, queries, yardsticks } = truth;
        Ok(Self {
            first,
            labels: gpu.holding(Purpose::Scores, labels)?,
            weights: gpu.holding(Purpose::Scores, weights)?,
            weight_scale: *weight_scale,
            query_of_row: gpu.holding(Purpose::Scores, &queries.of_row)?,
            query_starts: gpu.holding(Purpose::Scores, &queries.starts)?,
            discounts: gpu.holding(Purpose::Scores, &queries.discounts)?,
            bests: yardsticks.iter().map(|own| gpu.holding(Purpose::Scores, &own.bests)).collect::<Result<_>>()?,
            divisors: yardsticks.iter().map(|own| own.divisor).collect(),
        })
    }

    pub fn rows(&self) -> usize {
        self.labels.len()
    }

    pub fn queries(&self) -> usize {
        self.query_starts.len().saturating_sub(1)
    }

    /// Of the rows from a place on.
    pub fn view(&self, place: usize) -> TruthView {
        let row = place - self.first;
        let weights = if self.weights.len() == 0 { 0 } else { self.weights.at(row) };
        TruthView { labels: self.labels.at(row), weights, weight_scale: self.weight_scale, unused: 0 }
    }
}
