//! Converts the training targets to responses, which are the values that target statistics (target encoding) add up.
//! They are centred, scaled, weighted and in fixed point.

use rayon::prelude::*;

use crate::data::Dataset;
use crate::objective::{Link, Task};

/// The integer that stands for 1.0 in fixed point. Integer sums are exact, so subtracting a fold's sums from the totals
/// leaves no trace of that fold's targets.
pub const FIXED_POINT_ONE: f64 = 16_384.0;
/// Only this many of the commonest classes get statistics.
const MAX_CLASSES: usize = 12;
/// For regression, one target in this many is clipped at each end of the range. See `robust_targets`.
const ROWS_PER_CLIPPED_TARGET: usize = 1_000;

/// The *terms* that each training row adds to a sum, in fixed point: its weight, and then its weight times each of its
/// responses.
#[derive(Clone)]
pub struct FixedPointTerms {
    /// The number of integers in each row: one more than the number of responses.
    pub terms_per_row: usize,
    pub values: Vec<i32>,
}

impl FixedPointTerms {
    pub fn rows(&self) -> usize {
        self.values.len() / self.terms_per_row
    }

    #[inline]
    pub fn row(&self, row: usize) -> &[i32] {
        &self.values[row * self.terms_per_row..][..self.terms_per_row]
    }

    pub fn gather(&self, rows: &[usize]) -> Self {
        Self {
            terms_per_row: self.terms_per_row,
            values: rows.iter().flat_map(|&row| self.row(row)).copied().collect(),
        }
    }
}

/// A response is the target itself, or for a multiclass target the 0/1 indicator of one class. Weights are scaled to a
/// mean of 1, and responses to a mean variance of 1.
pub struct Responses {
    pub terms: FixedPointTerms,
    /// The class of each response. A regression or binary target has one response, whose class is `None`.
    pub class_by_response: Vec<Option<u32>>,
    /// The variance of each response, relative to their mean variance.
    pub relative_variances: Vec<f64>,
}

impl Responses {
    pub fn new(data: &Dataset) -> Self {
        let (rows, classes) = (data.train_targets.len(), response_classes(data));
        let targets = robust_targets(data);
        let weight = |row: usize| data.weights.as_ref().map_or(1.0, |weights| weights[row]);
        // An offset column holds base margins. A statistic should measure only what they leave unexplained, so the
        // class probabilities that they predict, with fitted intercepts, are subtracted.
        let base_probabilities = (data.offsets.is_some() && data.target.objective.has_classes())
            .then(|| data.baseline_class_probabilities(&data.class_intercepts(&weight)));
        // This is 0 if there are no offsets or no classes.
        let base_probability = |class: u32, row: usize| {
            base_probabilities
                .as_ref()
                .map_or(0.0, |probabilities| f64::from(probabilities[row * data.target.classes.len() + class as usize]))
        };
        let uncentred_response = |class: Option<u32>, row: usize| match class {
            Some(class) => f64::from(targets[row] == f64::from(class)) - base_probability(class, row),
            // A binary target is the indicator of class 1. Nothing is subtracted from a regression target.
            None => targets[row] - base_probability(1, row),
        };
        // The row's exposure, times `exp(offset)` under a log link. It is 1 if the row has neither.
        let exposure = |row: usize| data.prediction_multiplier(row);
        let total_weight: f64 = (0..rows).map(|row| weight(row) * exposure(row)).sum();
        let mean = |&class: &Option<u32>| {
            (0..rows).map(|row| weight(row) * uncentred_response(class, row)).sum::<f64>() / total_weight
        };
        let means: Vec<f64> = classes.par_iter().map(mean).collect();
        // A row's weight term includes its exposure. So a category level's sum of residuals, divided by its sum of
        // weight terms, is the level's rate minus the overall rate.
        let weighted_residual = |response_index: usize, row: usize| {
            weight(row) * (uncentred_response(classes[response_index], row) - means[response_index] * exposure(row))
        };
        let variance = |response_index: usize| {
            (0..rows)
                .map(|row| weighted_residual(response_index, row) * weighted_residual(response_index, row))
                .sum::<f64>()
                / rows as f64
        };
        let variances: Vec<f64> = (0..classes.len()).into_par_iter().map(variance).collect();
        let mean_variance = (variances.iter().sum::<f64>() / classes.len() as f64).max(f64::MIN_POSITIVE);

        let (weight_scale, response_scale) =
            (FIXED_POINT_ONE * rows as f64 / total_weight, FIXED_POINT_ONE / mean_variance.sqrt());
        let terms_per_row = 1 + classes.len();
        let mut values = vec![0; rows * terms_per_row];
        values.par_chunks_mut(terms_per_row).enumerate().for_each(|(row, terms)| {
            terms[0] = (weight(row) * exposure(row) * weight_scale).round() as i32;
            for (response_index, term) in terms[1..].iter_mut().enumerate() {
                *term = (weighted_residual(response_index, row) * response_scale).round() as i32;
            }
        });
        let variances = variances.iter().map(|variance| variance / mean_variance).collect();
        Self {
            terms: FixedPointTerms { terms_per_row, values },
            class_by_response: classes,
            relative_variances: variances,
        }
    }
}

/// The class of each response: the commonest classes of a multiclass target, and otherwise a single `None`.
fn response_classes(data: &Dataset) -> Vec<Option<u32>> {
    if data.target.objective.task() != Task::Multiclass || data.target.classes.len() <= 2 {
        return vec![None];
    }
    let mut counts = vec![0; data.target.classes.len()];
    data.train_targets.iter().for_each(|&class| counts[class as usize] += 1);
    super::training_columns::positions_of_highest_counts(&counts, MAX_CLASSES)
        .into_iter()
        .map(|class| Some(class as u32))
        .collect()
}

/// The targets minus any additive offset, clipped so that outliers do not decide a level's mean. For an objective that
/// estimates a median or a quantile, the targets are replaced by their ranks. Under a log link the targets are not
/// clipped, since their tails are what is being modelled.
fn robust_targets(data: &Dataset) -> Vec<f64> {
    let targets =
        Vec::from_iter(data.train_targets.iter().enumerate().map(|(row, target)| target - data.additive_offset(row)));
    let objective = data.target.objective;
    if objective.task() != Task::Regression || objective.definition().link != Link::Identity {
        return targets;
    }
    // A row with no weight must not move the clipping limits or the ranks.
    let has_weight = |row: &usize| data.weights.as_ref().is_none_or(|weights| weights[*row] > 0.0);
    let mut sorted = Vec::from_iter((0..targets.len()).filter(has_weight).map(|row| targets[row]));
    sorted.par_sort_unstable_by(f64::total_cmp);
    // The objectives that refit their leaves are the robust ones: absolute error, Huber and quantile.
    if objective.refits_leaves() {
        let twice_the_midrank = |target: &f64| {
            (sorted.partition_point(|other| other < target) + sorted.partition_point(|other| other <= target)) as f64
        };
        return targets.par_iter().map(twice_the_midrank).collect();
    }
    let (last_index, clipped_count) =
        (sorted.len() - 1, sorted.len().div_ceil(ROWS_PER_CLIPPED_TARGET).min(sorted.len() / 4));
    let (mut low, mut high) = (sorted[clipped_count], sorted[last_index - clipped_count]);
    // If clipping would make every target equal, the whole range is kept.
    if low == high {
        (low, high) = (sorted[0], sorted[last_index]);
    }
    // Dividing by the largest magnitude keeps the squares finite.
    let max_magnitude = low.abs().max(high.abs()).max(f64::MIN_POSITIVE);
    targets.iter().map(|target| target.max(low).min(high) / max_magnitude).collect()
}
