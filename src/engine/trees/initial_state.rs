//! Computes the initial state of boosting: the labels as a device holds them, and the base score. The sums here do not
//! depend on the order of addition.

use std::ops::Range;

use rayon::prelude::*;

use super::hessian_defaults::resolve_defaults;
use super::labels::{Labels, resolve_class_weights};
use super::lambdarank;
use super::outliers::ClippedTargets;
use super::refit::weighted_select;
use super::spec::Rules;
use super::weights::Weights;
use crate::config::{Metric, Objective, TreeParams};
use crate::data::offsets::add_offsets;
use crate::data::{Cell, Dataset, TargetSpec};
use crate::engine::metrics::{self, GroundTruth, Loss, ScoredRows};
use crate::engine::progress::Scores;
use crate::objective::{Link, LossParameter};
use crate::support::error::{Error, Result};
use crate::support::math::{self, deterministic_sum};
use crate::support::warning::{Warning, WarningKind};

/// When the fraction of rows with an event (the minority class, or a nonzero target) is below this, a category level
/// needs proportionally more rows to be trusted.
const RARE_EVENT_RATE: f64 = 0.05;
/// The limit of an offset's magnitude under a log link. The prediction is multiplied by `exp(offset)`, and `exp(50)` is
/// already larger than any target.
const MAX_LOG_LINK_OFFSET: f64 = 50.0;
/// The most targets that are sampled to check their scale.
const MAX_SCALE_SAMPLE_SIZE: usize = 1000;

pub struct InitialState {
    /// The target, with its objective's parameter (quantile, Huber delta or Tweedie power) filled in.
    pub target: TargetSpec,
    pub loss: Loss,
    pub metrics: Vec<Metric>,
    /// The base score: the margin of each output before any tree.
    pub base_score: Vec<f64>,
    /// The constant that was subtracted from every label, so that f32 keeps the digits that vary. The device's margins
    /// are lower than the model's by the same amount.
    pub label_shift: f64,
    /// The device's initial margin for each output, before the per-row offsets in `labels` are added.
    pub initial_margins: Vec<f32>,
    pub labels: Labels,
    /// The labels before outliers were clipped, if any were.
    pub unclipped_labels: Option<Labels>,
    /// The split rules, rescaled to match the weights in `labels`.
    pub rules: Rules,
    /// The scores of the best constant prediction. `None` without class weights, since the base score is then that
    /// constant.
    pub baseline_without_class_weights: Option<Scores>,
    pub warnings: Vec<Warning>,
}

impl InitialState {
    pub fn new(data: &Dataset, params: &TreeParams) -> Result<Self> {
        Self::with_clipping(data, params, None)
    }

    pub(super) fn with_clipping(data: &Dataset, params: &TreeParams, clipped: Option<ClippedTargets>) -> Result<Self> {
        let (objective, train_count) = (data.target.objective, data.train_targets.len());
        let metrics = training_metrics(params, objective)?;
        let weights = Weights::of(data, params);
        weights.check()?;
        let scaled_weights = weights.scaled();
        let (train_targets, valid_targets) = match &clipped {
            Some(clipped) => (&clipped.train, &clipped.valid),
            None => (&data.train_targets, &data.valid_targets),
        };
        let training_targets = TrainingTargets::new(&data.target, train_targets, scaled_weights.as_deref());
        let mut warnings = Vec::from_iter(clipped.as_ref().map(|clipped| clipped.warning.clone()));
        let ResolvedObjective { target, loss, label_shift, intercept } =
            ResolvedObjective::new(data, params, &training_targets, &mut warnings)?;

        let ground_truth = |targets: &[f64], row_range: Range<usize>, weights: Option<&[f64]>| {
            let labels = targets.par_iter().map(|target| (target - label_shift) as f32).collect();
            let queries = values_in_range(&data.queries, &row_range).filter(|_| objective.is_ranking());
            GroundTruth::new(&metrics, labels, weights, queries)
        };
        let valid_range = train_count..train_count + valid_targets.len();
        let valid_weights = values_in_range(&data.weights, &valid_range);
        let train_truth = |targets: &[f64]| ground_truth(targets, 0..train_count, training_targets.weights);
        let valid_truth = |targets: &[f64]| ground_truth(targets, valid_range.clone(), valid_weights);
        let mut labels = Labels {
            train: train_truth(train_targets),
            valid: valid_truth(valid_targets),
            offsets: initial_offsets(data, intercept - label_shift)?,
            weights_are_counts: weights.are_frequency_weights,
            ..Labels::default()
        };
        labels.ideal_dcgs = lambdarank::ideal_dcgs(&labels.train);
        if objective.is_ranking() && !lambdarank::has_unequal_label_pair(&labels.train) {
            warnings.push(Warning::new(
                WarningKind::WeakModel,
                "no training query has two different grades, so there is no order to learn and every ranking \
                 scores 1. Check data.query",
            ));
        }

        let mut weight_by_class = labels.train.class_weight_totals(target.classes.len());
        // The constant margins that best fit the classes, when any offsets are added to them.
        let best_class_margins = |weight_by_class: &[f64], class_weights: &[f32]| {
            if data.offsets.is_none() {
                return training_targets.class_margins(weight_by_class);
            }
            let class_weight_of = |row: usize| class_weights.get(train_targets[row] as usize).copied().unwrap_or(1.0);
            data.class_intercepts(&|row| training_targets.weight(row) * f64::from(class_weight_of(row)))
        };
        let mut class_weight_baseline = None;
        if let Some(setting) = &params.class_weight {
            labels.class_weights = resolve_class_weights(setting, &target, &weight_by_class)?;
            let unweighted_margins = Vec::from_iter(
                best_class_margins(&weight_by_class, /* class_weights */ &[]).into_iter().map(f64::from),
            );
            class_weight_baseline = Some(score_constant(data, &target, &metrics, &unweighted_margins));
            weight_by_class
                .iter_mut()
                .zip(&labels.class_weights)
                .for_each(|(total, &weight)| *total *= f64::from(weight));
            warnings.push(Warning::new(
                WarningKind::Setting,
                "model.class_weight shifts the predicted probabilities towards the classes that it favours, so they \
                 no longer say how often a class occurs. The metrics do not use it",
            ));
        }
        let initial_margins = match objective.definition().link {
            Link::Logit | Link::Softmax => best_class_margins(&weight_by_class, &labels.class_weights),
            Link::Log => {
                let variance_power = loss.parameter;
                vec![training_targets.log_link_base_score(variance_power, &labels.offsets)?]
            }
            Link::Identity => vec![0.0],
        };
        let base_score = initial_margins.iter().map(|&margin| intercept + f64::from(margin)).collect();

        let unclipped_labels = clipped.is_some().then(|| Labels {
            train: train_truth(&data.train_targets),
            valid: valid_truth(&data.valid_targets),
            offsets: labels.offsets.clone(),
            weights_are_counts: labels.weights_are_counts,
            ..Labels::default()
        });
        let mut resolved_params = params.clone();
        resolve_defaults(data, &mut resolved_params);
        let rules = Rules::new(&resolved_params)
            .with_rare_event_factor(training_targets.rare_event_factor())
            .with_weights_divided_by(weights.training_divisor());
        Ok(Self {
            target,
            loss,
            metrics,
            base_score,
            label_shift,
            initial_margins,
            labels,
            unclipped_labels,
            rules,
            baseline_without_class_weights: class_weight_baseline,
            warnings,
        })
    }

    /// The scores of the best constant prediction, computed without a device.
    pub(super) fn baseline_on_host(self, data: &Dataset) -> Scores {
        self.baseline_without_class_weights
            .unwrap_or_else(|| score_constant(data, &self.target, &self.metrics, &self.base_score))
    }
}

/// The objective's parameter and constants, as chosen for the training targets.
struct ResolvedObjective {
    /// The target, with its objective's parameter filled in.
    target: TargetSpec,
    loss: Loss,
    /// In a regression with the identity link, the constant that best predicts the targets. Otherwise 0.
    label_shift: f64,
    /// Like `label_shift`, but for the targets minus their offsets. The two are equal if there are no offsets.
    intercept: f64,
}

impl ResolvedObjective {
    fn new(
        data: &Dataset,
        params: &TreeParams,
        training_targets: &TrainingTargets,
        warnings: &mut Vec<Warning>,
    ) -> Result<Self> {
        let (mut target, objective) = (data.target.clone(), data.target.objective);
        let parameter_kind = objective.definition().parameter;
        target.quantile = (parameter_kind == LossParameter::Quantile).then(|| params.quantile.unwrap_or(0.5));
        target.tweedie_power =
            (parameter_kind == LossParameter::TweediePower).then(|| params.tweedie_power.unwrap_or(1.5));
        let quantile = target.quantile.unwrap_or(0.5);
        let label_shift = training_targets.best_constant(quantile);

        // With an offset in the target's units, the base score and the trees fit the target minus the offset.
        let targets = training_targets.targets;
        let targets_minus_offsets = (objective.is_identity_link_regression() && data.offsets.is_some())
            .then(|| Vec::from_iter((0..targets.len()).map(|row| targets[row] - data.additive_offset(row))));
        let targets_to_fit =
            TrainingTargets { targets: targets_minus_offsets.as_deref().unwrap_or(targets), ..*training_targets };
        let intercept =
            if targets_minus_offsets.is_some() { targets_to_fit.best_constant(quantile) } else { label_shift };
        target.huber_delta = (parameter_kind == LossParameter::HuberDelta)
            .then(|| params.huber_delta.unwrap_or_else(|| targets_to_fit.typical_deviation(intercept)));

        let mut loss = Loss::of(&target);
        if objective.is_identity_link_regression() {
            let max_distance =
                targets_to_fit.targets.par_iter().map(|target| (target - intercept).abs()).reduce(|| 0.0, f64::max);
            warnings.extend(check_target_scale(&target, targets_to_fit.targets, intercept, max_distance)?);
            if loss.has_huber_leaves() {
                // Huber's leaf values are computed in units of delta, so a delta that is larger than every residual
                // would only lose precision.
                let (huber_delta, residual_bound) = (loss.parameter, (4.0 * max_distance) as f32);
                loss.parameter = huber_delta.min(residual_bound).max(f32::MIN_POSITIVE);
            }
        }
        Ok(Self { target, loss, label_shift, intercept })
    }
}

/// The metrics that training reports. The first drives early stopping.
pub fn training_metrics(params: &TreeParams, objective: Objective) -> Result<Vec<Metric>> {
    let mut metrics = metrics::resolve_for_training(&params.metrics, objective)?;
    if objective.is_binary() && params.class_weight.is_some() && params.metrics.is_empty() {
        // Class weights bias the probabilities on purpose, so log loss, the first default metric, is poor for early
        // stopping. Reversing the list puts it last.
        metrics.reverse();
    }
    Ok(metrics)
}

/// Each row's offset plus ln(exposure), which the device adds to the row's initial margin. `shift` is added to every
/// offset.
fn initial_offsets(data: &Dataset, shift: f64) -> Result<Vec<f32>> {
    let log_exposures = Vec::from_iter(data.exposures.iter().flatten().map(|&exposure| math::ln(exposure as f32)));
    let Some(offsets) = &data.offsets else { return Ok(log_exposures) };
    let objective = data.target.objective;
    if let Some(&offset) = offsets.iter().find(|offset| objective.has_log_link() && offset.abs() > MAX_LOG_LINK_OFFSET)
    {
        return Err(Error::input(format!(
            "data.offset is {} in one row, but under {} it is a logarithm, and must lie within ±{MAX_LOG_LINK_OFFSET}. \
             Take the column's log with data.derive, or use it as data.exposure",
            Cell::Number(offset),
            objective.name(),
        )));
    }
    let total_offset =
        |(index, offset): (usize, &f64)| (offset + shift) as f32 + log_exposures.get(index).unwrap_or(&0.0);
    Ok(offsets.iter().enumerate().map(total_offset).collect())
}

fn values_in_range<'a, T>(column: &'a Option<Vec<T>>, row_range: &Range<usize>) -> Option<&'a [T]> {
    column.as_ref().map(|values| &values[row_range.clone()])
}

/// Scores a model that gives every row `constant_margins` (one for each output) plus any offset. It is scored on the
/// validation rows, or on the training rows if there is no validation.
fn score_constant(data: &Dataset, target: &TargetSpec, metrics: &[Metric], constant_margins: &[f64]) -> Scores {
    let (targets, first_row) = match data.valid_targets.len() {
        0 => (&data.train_targets, 0),
        _ => (&data.valid_targets, data.train_targets.len()),
    };
    let offsets = data.offsets.as_ref().map(|offsets| &offsets[first_row * constant_margins.len()..]);
    let mut margins = constant_margins.repeat(targets.len());
    add_offsets(&mut margins, offsets);
    let row_range = first_row..first_row + targets.len();
    let (weights, exposures) =
        (values_in_range(&data.weights, &row_range), values_in_range(&data.exposures, &row_range));
    let queries = values_in_range(&data.queries, &row_range);
    metrics::compute_metrics(
        target,
        metrics,
        ScoredRows { margins: &margins, targets, weights, exposures, query_or_group_ids: queries },
    )
}

/// The training rows' targets and weights.
struct TrainingTargets<'a> {
    spec: &'a TargetSpec,
    targets: &'a [f64],
    weights: Option<&'a [f64]>,
    total_weight: f64,
}

impl<'a> TrainingTargets<'a> {
    fn new(spec: &'a TargetSpec, targets: &'a [f64], weights: Option<&'a [f64]>) -> Self {
        let total_weight =
            weights.map_or(targets.len() as f64, |weights| deterministic_sum(weights.len(), |row| weights[row]));
        Self { spec, targets, weights, total_weight }
    }

    fn weight(&self, row: usize) -> f64 {
        self.weights.map_or(1.0, |weights| weights[row])
    }

    fn mean_weight(&self) -> f64 {
        self.total_weight / self.targets.len() as f64
    }

    fn weighted_mean(&self, term: impl Fn(usize) -> f64 + Sync) -> f64 {
        deterministic_sum(self.targets.len(), |row| self.weight(row) * term(row)) / self.total_weight
    }

    /// In a regression with the identity link, the best constant prediction. Otherwise 0.
    fn best_constant(&self, quantile: f64) -> f64 {
        let objective = self.spec.objective;
        if !objective.is_identity_link_regression() {
            0.0
        } else if is_centred_on_quantile(objective) {
            self.quantile(quantile, |target| target)
        } else {
            self.weighted_mean(|row| self.targets[row])
        }
    }

    /// The weighted quantile of `transform(target)`: the smallest value with `fraction` of the weight at or below it.
    fn quantile(&self, fraction: f64, transform: impl Fn(f64) -> f64) -> f64 {
        // Weights are scaled to integers with a total near 2^60, so that their sums do not depend on the order.
        let scale = math::power_of_two(60 - math::floor_log2(self.total_weight));
        let with_integer_weight =
            |(row, &target): (usize, &f64)| (transform(target), (self.weight(row) * scale) as u64);
        let mut weighted_values: Vec<_> = self.targets.iter().enumerate().map(with_integer_weight).collect();
        let total: u64 = weighted_values.iter().map(|(_, weight)| weight).sum();
        let cumulative_weight = ((fraction * total as f64).ceil() as u64).clamp(1, total);
        let (value, _) = *weighted_select(
            &mut weighted_values,
            cumulative_weight,
            |(one, _), (other, _)| one.total_cmp(other),
            |(_, weight)| *weight,
        );
        // Adding 0.0 turns -0.0 into 0.0.
        value + 0.0
    }

    /// The median distance from `centre`, or the mean distance if the median one is 0. It is 1 if both are 0.
    fn typical_deviation(&self, centre: f64) -> f64 {
        let distance = |target: f64| (target - centre).abs();
        let spreads = [self.quantile(0.5, distance), self.weighted_mean(|row| distance(self.targets[row]))];
        spreads.into_iter().find(|&spread| spread > 0.0).unwrap_or(1.0)
    }

    /// The factor by which to multiply the rows that a category level needs in order to be trusted. It is 1 unless
    /// events are rare. A single event among a level's few rows would otherwise look highly significant.
    fn rare_event_factor(&self) -> f64 {
        let positive_fraction = || self.weighted_mean(|row| f64::from(self.targets[row] > 0.0));
        let event_rate = match self.spec.objective {
            // The rarer class's fraction of the weight.
            objective if objective.is_binary() => 0.5 - (positive_fraction() - 0.5).abs(),
            objective if objective.definition().target_may_be_mostly_zero => positive_fraction(),
            _ => 1.0,
        };
        if event_rate > 0.0 { (RARE_EVENT_RATE / event_rate).max(1.0) } else { 1.0 }
    }

    /// The initial margins from each class's total weight. A class with no weight counts as one row.
    fn class_margins(&self, weight_by_class: &[f64]) -> Vec<f32> {
        let ln = |total: f64| math::ln(if total > 0.0 { total } else { self.mean_weight() } as f32);
        match self.spec.objective {
            objective if objective.is_binary() => vec![ln(weight_by_class[1]) - ln(weight_by_class[0])],
            _ => weight_by_class.iter().map(|&total| ln(total) - ln(weight_by_class.iter().sum())).collect(),
        }
    }

    /// The base score under a log link: ln(rate), for the rate per unit of exposure that makes the gradients sum to
    /// zero. `variance_power` is Tweedie's, which is 1 for Poisson and 2 for gamma. `log_exposures` include any
    /// offsets, and may be empty.
    fn log_link_base_score(&self, variance_power: f32, log_exposures: &[f32]) -> Result<f32> {
        let exposure_raised_to = |row: usize, exponent: f32| {
            log_exposures.get(row).map_or(1.0, |log_exposure| math::capped_exp(exponent * log_exposure).into())
        };
        let observed = self.weighted_mean(|row| self.targets[row] * exposure_raised_to(row, 1.0 - variance_power));
        let rate = observed / self.weighted_mean(|row| exposure_raised_to(row, 2.0 - variance_power));
        let (name, objective) = (&self.spec.name, self.spec.objective.name());
        if rate == 0.0 {
            Err(Error::input(format!("{name} is 0 in every training row, so {objective} has no rate to learn")))
        } else if !(1e-15..=1e20).contains(&rate) {
            Err(Error::input(format!(
                "{name} averages {rate:.1e} for each unit of exposure, outside the 1e-15 to 1e20 that {objective} can \
                 train on. Scale the column"
            )))
        } else {
            Ok(math::ln(rate as f32))
        }
    }
}

/// Whether a regression starts from the median or another quantile of the targets, and not from their mean. These are
/// the objectives whose leaf values are refitted from the residuals, in place of a Newton step.
fn is_centred_on_quantile(objective: Objective) -> bool {
    objective.refits_leaves()
}

/// Refuses a numeric target whose squared errors are too small for f32, and warns if outliers would make the other
/// rows' differences vanish in rounding. `max_distance` is the greatest distance of a value from `centre`.
fn check_target_scale(target: &TargetSpec, values: &[f64], centre: f64, max_distance: f64) -> Result<Option<Warning>> {
    let name = &target.name;
    if max_distance > 0.0 && max_distance < 1e-15 {
        return Err(Error::input(format!(
            "{name} varies by less than 1e-15, too little to train on. Scale the column up"
        )));
    }
    let sample_step = values.len().div_ceil(MAX_SCALE_SAMPLE_SIZE);
    let mut sample = Vec::from_iter(values.iter().map(|value| value - centre).step_by(sample_step));
    sample.sort_unstable_by(f64::total_cmp);
    // The 5th, 50th and 95th percentiles, relative to `centre`. If the median is much further from `centre` than the
    // values are from each other, outliers have pulled `centre` away.
    let [low, middle, high] = [1, 10, 19].map(|twentieths| sample[sample.len() * twentieths / 20]);
    let loses_precision =
        !is_centred_on_quantile(target.objective) && high > low && middle.abs() > 1000.0 * (high - low);
    Ok(loses_precision.then(|| {
        Warning::new(
            WarningKind::Outliers,
            format!(
                "a few values of {name} lie so far out that they decide its mean and blur the rest. Fix them, use its \
             log, or set model.objective = \"huber\""
            ),
        )
    }))
}
