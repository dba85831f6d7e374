//! Clips the few targets that lie far beyond the tail of the others, and that no feature explains.
//!
//! One such row would otherwise dominate the base score, and the predictions for every similar row. The threshold
//! is fitted to the tail of the other targets, so a heavy tail such as that of claim amounts is left as it is.

use rayon::prelude::*;

use super::weights::{Weights, sorted_sample, winsorised_mean};
use crate::config::{OutlierTreatment, TreeParams};
use crate::data::{Cell, Dataset};
use crate::support::error::Result;
use crate::support::text::quote;
use crate::support::warning::{Warning, WarningKind};
use crate::support::{math, units};

/// At most this many rows are outliers. If there are more extreme rows than that, they are part of the distribution,
/// and occur in the validation rows too.
const MAX_OUTLIERS: usize = 10;
/// A small table may have only one outlier for this many rows.
const ROWS_PER_OUTLIER: usize = 30;
/// Extreme rows are a real cluster, and are not clipped, if there are at least this many and the features separate them
/// from the rest. Such a cluster may get a leaf of its own.
pub const MIN_CLUSTER_ROWS: usize = 3;
/// The minimum and maximum number of rows that the Pareto tail is fitted to.
const MIN_TAIL_ROWS: usize = 5;
const MAX_TAIL_ROWS: usize = 40;
/// Under the fitted tail, one table in this many would have a row past the outlier threshold by chance.
const TABLES_PER_FALSE_ALARM: f32 = 1000.0;
/// However light the tail, an outlier must be this many times as far from the median as the furthest row that the tail
/// was fitted to.
const MIN_DISTANCE_RATIO: f64 = 10.0;
const CHUNK_ROWS: usize = 1 << 16;

/// The clipped targets, used for training and early stopping.
pub struct ClippedTargets {
    pub train: Vec<f64>,
    pub valid: Vec<f64>,
    pub warning: Warning,
}

/// `None` if there is nothing to clip. `is_explained(rows)` says whether the features separate those training rows from
/// the others. The validation rows have no effect on which training rows are clipped.
pub fn clip(
    data: &Dataset,
    params: &TreeParams,
    mut is_explained: impl FnMut(&[usize]) -> Result<bool>,
) -> Result<Option<ClippedTargets>> {
    let objective = data.target.objective;
    if params.outliers == OutlierTreatment::Keep
        || !(objective.is_identity_link_regression() || objective.has_log_link())
    {
        return Ok(None);
    }
    let Some(targets) = Targets::new(data, params) else { return Ok(None) };
    let train_count = data.train_targets.len();
    // This many rows are enough to allow `MAX_OUTLIERS`, so `distances` is shorter only in a small table.
    let furthest_rows = targets.furthest_from_median(0..train_count, MAX_OUTLIERS * ROWS_PER_OUTLIER);
    let distances = Vec::from_iter(furthest_rows.iter().map(|&row| targets.distance_from_median(row)));
    let largest_non_cluster = MIN_CLUSTER_ROWS - 1;
    let max_outliers = (distances.len() / ROWS_PER_OUTLIER).clamp(largest_non_cluster, MAX_OUTLIERS);
    let Some(threshold) = outlier_threshold(&distances, max_outliers) else { return Ok(None) };

    let count_beyond = |limit: f64| distances.partition_point(|&distance| distance > limit);
    let mut outlier_count = count_beyond(threshold);
    while outlier_count >= MIN_CLUSTER_ROWS && is_explained(&furthest_rows[..outlier_count])? {
        // The features explain this cluster, but some of its rows may still be outliers, far beyond the rest of it.
        let cluster_median_distance = distances[outlier_count / 2];
        outlier_count = count_beyond(MIN_DISTANCE_RATIO * cluster_median_distance);
    }
    let train_outliers = &furthest_rows[..outlier_count];
    // A validation outlier must also be far beyond the furthest training row that was left unclipped.
    let valid_threshold = threshold.max(MIN_DISTANCE_RATIO * distances[outlier_count]);
    let mut valid_outliers =
        targets.furthest_from_median(train_count..train_count + data.valid_targets.len(), MAX_OUTLIERS + 1);
    valid_outliers.retain(|&dataset_row| targets.distance_from_median(dataset_row) > valid_threshold);
    // If there are too many extreme validation rows, they are part of the distribution and not outliers.
    if valid_outliers.len() > MAX_OUTLIERS {
        valid_outliers.clear();
    }
    let Some(&example_row) = train_outliers.first().or(valid_outliers.first()) else { return Ok(None) };

    let ordinary_rows =
        (0..train_count).filter(|&row| targets.weight(row) > 0.0 && targets.distance_from_median(row) <= threshold);
    let widen = |[low, high]: [f64; 2], value: f64| [low.min(value), high.max(value)];
    let ordinary_target_range = ordinary_rows.map(|row| targets.adjusted_target(row)).fold([f64::MAX, f64::MIN], widen);
    let clipped_target = |dataset_row: usize| {
        math::clamp(targets.adjusted_target(dataset_row), ordinary_target_range) * targets.exposure_divisor(dataset_row)
            + data.additive_offset(dataset_row)
    };
    let (mut train, mut valid) = (data.train_targets.clone(), data.valid_targets.clone());
    train_outliers.iter().for_each(|&row| train[row] = clipped_target(row));
    valid_outliers.iter().for_each(|&dataset_row| valid[dataset_row - train_count] = clipped_target(dataset_row));
    let warning = Warning::new(
        WarningKind::Outliers,
        format!(
            "{} is far beyond its other values in {} (such as {}), and no feature explains why. Training, early stopping \
         and the curves use the nearest ordinary value instead, and the final scores use the real one. To train on \
         the real values, set model.outliers = \"keep\"",
            quote(&data.target.name),
            units::counted((train_outliers.len() + valid_outliers.len()) as u64, "row"),
            Cell::Number(targets.raw_target(example_row)),
        ),
    );
    Ok(Some(ClippedTargets { train, valid, warning }))
}

/// The distance from the median past which a row is an outlier. `distances` are positive and in descending order, and
/// the first `max_outliers` are ignored. A Pareto tail is fitted to the following distances with Hill's estimator: the
/// tail index is the mean of `k × ln(d[k] / d[k + 1])`, where `d[k]` is the k-th largest distance.
fn outlier_threshold(distances: &[f64], max_outliers: usize) -> Option<f64> {
    let tail_end = (distances.len() / 2).min(max_outliers + MAX_TAIL_ROWS);
    if tail_end < max_outliers + MIN_TAIL_ROWS {
        return None;
    }
    let spacing = |index: usize| (index + 1) as f32 * math::ln((distances[index] / distances[index + 1]) as f32);
    let mut spacings = Vec::from_iter((max_outliers..tail_end).map(spacing));
    if spacings.len() == MAX_TAIL_ROWS {
        // Drop the widest spacing: it may be the gap below a real cluster of extreme rows, and not part of the
        // tail.
        spacings.sort_unstable_by(f32::total_cmp);
        spacings.pop();
    }
    let tail_index = spacings.iter().sum::<f32>() / spacings.len() as f32;
    // About `max_outliers` rows lie beyond the start of the tail. Under the fitted tail, one table in
    // `TABLES_PER_FALSE_ALARM` has a row that is this many times as far out as that start.
    let distance_ratio = math::capped_exp(tail_index * math::ln(max_outliers as f32 * TABLES_PER_FALSE_ALARM));
    Some(distances[max_outliers] * f64::from(distance_ratio).max(MIN_DISTANCE_RATIO))
}

/// Looks up targets by `dataset_row`, which numbers the training rows first and then the validation rows.
struct Targets<'a> {
    data: &'a Dataset,
    /// Whether the weights are frequency weights, with which a row of weight 3 is three observations.
    weights_are_counts: bool,
    /// The winsorised mean of the rows' exposures. In this file, a row's exposure includes `exp(offset)` under a log
    /// link, which is what `Dataset::prediction_multiplier` returns.
    typical_exposure: f64,
    /// The median of the training rows' adjusted targets, estimated from a sample.
    median: f64,
}

impl<'a> Targets<'a> {
    /// `None` if no training row has any weight.
    fn new(data: &'a Dataset, params: &TreeParams) -> Option<Self> {
        let weights = Weights::of(data, params);
        let rows = (0..data.train_targets.len()).filter(|&row| weights.of_row(row) > 0.0);
        let typical_exposure = data
            .has_prediction_multipliers()
            .then(|| winsorised_mean(rows.clone(), |row| data.prediction_multiplier(row)))
            .flatten();
        let weights_are_counts = weights.are_frequency_weights;
        let mut targets =
            Self { data, weights_are_counts, typical_exposure: typical_exposure.unwrap_or(1.0), median: 0.0 };
        let sample = sorted_sample(rows, |row| targets.adjusted_target(row));
        targets.median = *sample.get(sample.len() / 2)?;
        Some(targets)
    }

    fn raw_target(&self, dataset_row: usize) -> f64 {
        let Dataset { train_targets, valid_targets, .. } = self.data;
        train_targets.get(dataset_row).copied().unwrap_or_else(|| valid_targets[dataset_row - train_targets.len()])
    }

    fn weight(&self, dataset_row: usize) -> f64 {
        self.data.weights.as_ref().map_or(1.0, |weights| weights[dataset_row])
    }

    /// The row's exposure relative to the typical one, by which its target is divided. A long exposure explains a large
    /// target, but a short one does not make an ordinary target an outlier, so the divisor is at least 1.
    fn exposure_divisor(&self, dataset_row: usize) -> f64 {
        (self.data.prediction_multiplier(dataset_row) / self.typical_exposure).max(1.0)
    }

    /// The target with its offset and exposure taken out, so that rows can be compared.
    fn adjusted_target(&self, dataset_row: usize) -> f64 {
        (self.raw_target(dataset_row) - self.data.additive_offset(dataset_row)) / self.exposure_divisor(dataset_row)
    }

    /// The distance from the median. It is 0 for a row that cannot be an outlier: one with no weight, or one whose
    /// frequency weight is at least `MIN_CLUSTER_ROWS`.
    fn distance_from_median(&self, dataset_row: usize) -> f64 {
        let weight = self.weight(dataset_row);
        if weight == 0.0 || (self.weights_are_counts && weight >= MIN_CLUSTER_ROWS as f64) {
            return 0.0;
        }
        (self.adjusted_target(dataset_row) - self.median).abs()
    }

    /// The `count` rows of `row_range` that are furthest from the median, furthest first. Rows at distance 0 are
    /// left out.
    fn furthest_from_median(&self, row_range: std::ops::Range<usize>, count: usize) -> Vec<usize> {
        // A candidate is `(distance, row)`. Ties go to the earlier row.
        let furthest_first = |(distance, row): &(f64, usize), (other_distance, other_row): &(f64, usize)| {
            other_distance.total_cmp(distance).then(row.cmp(other_row))
        };
        let keep_furthest = |mut candidates: Vec<(f64, usize)>| {
            if candidates.len() > count {
                candidates.select_nth_unstable_by(count, furthest_first);
                candidates.truncate(count);
            }
            candidates
        };
        let furthest_in_chunk = |first_row: usize| {
            let chunk = (first_row..row_range.end.min(first_row + CHUNK_ROWS))
                .map(|dataset_row| (self.distance_from_median(dataset_row), dataset_row));
            keep_furthest(chunk.filter(|(distance, _)| *distance > 0.0).collect())
        };
        let chunks = row_range.clone().into_par_iter().step_by(CHUNK_ROWS).map(furthest_in_chunk);
        let mut candidates = chunks.reduce(Vec::new, |one, other| keep_furthest([one, other].concat()));
        candidates.sort_unstable_by(furthest_first);
        candidates.into_iter().map(|(_, dataset_row)| dataset_row).collect()
    }
}
