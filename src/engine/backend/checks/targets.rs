//! Adapts a random table's target to an objective, and adds weights, offsets, outliers or rare events.

use super::table::{Table, uniform};
use crate::config::Objective;
use crate::data::{RowUse, Values};
use crate::support::math;
use crate::support::random::{Purpose, Stream};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum WeightPattern {
    /// Integers from 0 to 3.
    SmallIntegers,
    /// From 0.001 to 1,000.
    LogUniform,
}

// The indices of the random streams. No table has both exposures and queries, so those share a stream.
const EXPOSURE_RNG_INDEX: u64 = 0;
const QUERY_RNG_INDICES: [u64; 2] = [0, 1];
const TARGET_NOISE_RNG_INDEX: u64 = 2;
const ZERO_TARGET_RNG_INDEX: u64 = 3;
const WEIGHT_RNG_INDEX: u64 = 4;
const RARE_EVENT_RNG_INDEX: u64 = 5;
/// Each output's offsets have their own stream, starting from this one.
const FIRST_OFFSET_RNG_INDEX: u64 = 6;

/// A reproducible random number between 0 and 1 for a row. Each `rng_index` gives an independent sequence.
fn uniform_draw(rng_index: u64, row: usize) -> f64 {
    uniform(Stream::new(3, Purpose::SyntheticData).fork(rng_index), row)
}

impl Table {
    /// Transforms a numeric target into one that suits the objective. With `None`, the table is unchanged.
    pub fn with_objective(mut self, objective: Option<Objective>) -> Self {
        let Some(objective) = objective else { return self };
        let rows = 0..self.targets.len();
        self.objective = objective;
        let exposure = |row| 0.1 + uniform_draw(EXPOSURE_RNG_INDEX, row);
        self.exposures = (objective == Objective::Poisson).then(|| rows.clone().map(exposure).collect());
        if objective == Objective::Lambdarank {
            // A query's rows are scattered, and query sizes range from a tenth of the table down to a few rows.
            let query = |row| {
                let [first_draw, second_draw] = QUERY_RNG_INDICES.map(|rng_index| uniform_draw(rng_index, row));
                // The product is usually near 0, so the queries with low ids are the largest.
                (first_draw * first_draw * second_draw * rows.len() as f64 / 8.0) as u32
            };
            let queries = self.queries.insert(rows.clone().map(query).collect());
            // One query in five is for validation.
            self.row_uses =
                queries.iter().map(|query| if query % 5 == 3 { RowUse::Valid } else { RowUse::Train }).collect();
        }
        for (row, target) in self.targets.iter_mut().enumerate() {
            // `generate_table` makes a numeric target of 1000 + 10 × a latent signal. This recovers the signal.
            let signal = (*target - 1000.0) / 10.0;
            // A positive, right-skewed value, for the objectives with a log link.
            let skewed_value =
                f64::from(math::capped_exp(signal as f32)) * (0.05 + uniform_draw(TARGET_NOISE_RNG_INDEX, row));
            *target = match objective {
                Objective::Poisson => (4.0 * skewed_value * exposure(row)).floor(),
                Objective::Tweedie if uniform_draw(ZERO_TARGET_RNG_INDEX, row) < 0.6 => 0.0,
                Objective::Gamma | Objective::Tweedie => 500.0 * skewed_value,
                Objective::Lambdarank => (2.0 * signal + 0.5).floor().clamp(0.0, 4.0),
                // The other objectives get a long tail and many ties.
                _ => (4.0 * (*target + 0.3 / (0.001 + uniform_draw(TARGET_NOISE_RNG_INDEX, row)))).round() / 4.0,
            };
        }
        self
    }

    /// Makes about one row in a hundred positive. Most positives fall in a few levels of the last categorical column.
    /// Some of those levels are common and some are rare.
    pub fn with_rare_events(mut self) -> Self {
        if let Some(Values::Text { codes, .. }) = self.columns.last() {
            let event_rate = |code: u32| if code % 37 == 5 { 0.3 } else { 0.004 };
            self.targets = codes
                .iter()
                .enumerate()
                .map(|(row, &code)| f64::from(uniform_draw(RARE_EVENT_RNG_INDEX, row) < event_rate(code)))
                .collect();
        }
        self
    }

    /// Gives eight scattered rows a target far beyond the others.
    pub fn with_outliers(mut self) -> Self {
        let stride = self.targets.len().div_ceil(8);
        self.targets.iter_mut().step_by(stride).for_each(|target| *target = 1e9);
        self
    }

    /// Gives each of a row's `output_count` margins an offset between -1 and 1.
    pub fn with_offsets(mut self, output_count: usize) -> Self {
        let rows = self.targets.len();
        let column = |output: usize| {
            Vec::from_iter((0..rows).map(|row| 2.0 * uniform_draw(FIRST_OFFSET_RNG_INDEX + output as u64, row) - 1.0))
        };
        self.offsets = (output_count > 0).then(|| (0..output_count).map(column).collect());
        self
    }

    pub fn with_weights(mut self, weights: Option<WeightPattern>) -> Self {
        let weight = |pattern, row| match pattern {
            WeightPattern::SmallIntegers => (4.0 * uniform_draw(WEIGHT_RNG_INDEX, row)).floor(),
            // 13.8 is about ln(1,000 / 0.001).
            WeightPattern::LogUniform => {
                math::capped_exp(13.8 * (uniform_draw(WEIGHT_RNG_INDEX, row) as f32 - 0.5)).into()
            }
        };
        self.weights = weights.map(|pattern| (0..self.targets.len()).map(|row| weight(pattern, row)).collect());
        self
    }
}
