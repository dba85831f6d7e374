//! Defaults for `l2` and `min_child_weight`, which are both measured as sums of hessians. The defaults scale with
//! the data, so that the trees do not depend on the units of the weights or of the target.

use super::labels::resolve_class_weights;
use super::weights::{Weights, winsorised_mean};
use crate::config::{ClassWeight, TreeParams};
use crate::data::Dataset;
use crate::objective::{Link, LossParameter, Task};
use crate::support::math;

/// The minimum number of rows in a leaf whose value is a mean.
const MIN_LEAF_ROWS: f64 = 3.0;
/// If a leaf's value is a median or another quantile, the leaf needs this many rows above that value, and below it.
const ROWS_BEYOND_QUANTILE: f64 = 5.0;
/// `MIN_LEAF_ROWS` and `ROWS_BEYOND_QUANTILE` are lowered if necessary, so that a small table can still have this many
/// leaves.
const MIN_LEAVES: f64 = 8.0;
/// The largest value that `l2` and `min_child_weight` accept.
const MAX_HESSIAN_SETTING: f64 = 1e15;

/// Gives `l2` and `min_child_weight` their values for this data, unless they are set.
pub fn resolve_defaults(data: &Dataset, params: &mut TreeParams) {
    if params.l2.is_some() && params.min_child_weight.is_some() {
        return;
    }
    let (objective, weights) = (data.target.objective, Weights::of(data, params));
    let capped_leaf_rows =
        |preferred_rows: f64| preferred_rows.min(weights.observation_count / MIN_LEAVES).floor().max(1.0);
    let definition = objective.definition();
    // A *unit* is one observation, or under a log link one row with a target above 0. `l2` defaults to the hessian of
    // one unit, and `min_child_weight` to that of the fewest units that a leaf may have.
    let (unit_hessian, min_leaf_units) = match (definition.task, definition.link) {
        // A leaf's value is the mean of its residuals.
        (Task::Regression, Link::Identity) if !objective.refits_leaves() => {
            (weights.observation_weight, capped_leaf_rows(MIN_LEAF_ROWS))
        }
        // The leaves are refitted to a quantile of their residuals, which is the median by default.
        (Task::Regression, Link::Identity) => {
            let quantile = params.quantile.filter(|_| definition.parameter == LossParameter::Quantile).unwrap_or(0.5);
            (
                weights.observation_weight,
                capped_leaf_rows((ROWS_BEYOND_QUANTILE / quantile.min(1.0 - quantile)).round()),
            )
        }
        // A log link: Poisson, gamma or Tweedie.
        (Task::Regression, _) => {
            let (hessian, event_fraction) = hessian_per_event(data, params, &weights);
            // Half a row is subtracted so that a leaf with exactly the minimum number of rows is clearly above the
            // limit, whatever the rounding error.
            let min_leaf_rows = capped_leaf_rows(MIN_LEAF_ROWS) - 0.5;
            (hessian, (min_leaf_rows * event_fraction).max(0.5))
        }
        (Task::Binary | Task::Multiclass, _) => {
            (weights.observation_weight * mean_class_weight(data, params, &weights), 1.0)
        }
        (Task::Ranking, _) => (weights.observation_weight, 1.0),
    };
    // Rounding to nine significant digits hides the sums' floating-point error, and still preserves any f32 exactly.
    let rounded = |value: f64| format!("{value:.8e}").parse().unwrap_or(value).min(MAX_HESSIAN_SETTING);
    params.l2.get_or_insert(rounded(unit_hessian));
    params.min_child_weight.get_or_insert(rounded(unit_hessian * min_leaf_units));
}

/// The first round's total hessian divided by the number of events, which are the rows with a target above 0.
/// Also returns the fraction of the rows that are events.
///
/// Let `p` be the Tweedie variance power, which is 1 for Poisson and 2 for gamma. Let a row have weight `w`, target `y`
/// and multiplier `m`, which is its exposure times the exponential of its offset. The first round predicts `rate × m`,
/// where `rate = Σ w y m^(1 − p) / Σ w m^(2 − p)`. The total hessian is then `rate^(2 − p) × Σ w m^(2 − p)`. Each sum
/// is estimated from a winsorised mean, so that a few huge values do not decide it.
fn hessian_per_event(data: &Dataset, params: &TreeParams, weights: &Weights) -> (f64, f64) {
    let variance_power = match data.target.objective.definition().parameter {
        LossParameter::FixedTweediePower(power) => power,
        _ => params.tweedie_power.unwrap_or(1.5) as f32,
    };
    let pow = |value: f64, exponent: f32| f64::from(math::capped_exp(exponent * math::ln(value as f32)));
    let multiplier_to_power = |row: usize, exponent: f32| {
        if data.has_prediction_multipliers() { pow(data.prediction_multiplier(row), exponent) } else { 1.0 }
    };
    // With frequency weights, a row stands for several observations, each of weight 1.
    let weight = |row: usize| if weights.are_frequency_weights { 1.0 } else { weights.of_row(row) };
    let targets = &data.train_targets;
    let rows = (0..targets.len()).filter(|&row| weights.of_row(row) > 0.0);
    let events = rows.clone().filter(|&row| targets[row] > 0.0);
    let event_fraction = events.clone().count() as f64 / rows.clone().count().max(1) as f64;
    // The mean of `w y m^(1 − p)` over the events, and of `w m^(2 − p)` over all the rows.
    let mean_target_term =
        winsorised_mean(events, |row| weight(row) * targets[row] * multiplier_to_power(row, 1.0 - variance_power));
    let mean_multiplier_term =
        winsorised_mean(rows, |row| weight(row) * multiplier_to_power(row, 2.0 - variance_power));
    let hessian = match mean_target_term.zip(mean_multiplier_term) {
        // At a power of 1, training uses about twice the true hessian, to limit the size of its steps.
        Some((mean_target_term, _)) if variance_power == 1.0 => 2.0 * mean_target_term,
        Some((mean_target_term, mean_multiplier_term)) => {
            let rate = mean_target_term * event_fraction / mean_multiplier_term;
            pow(rate, 2.0 - variance_power) * mean_multiplier_term / event_fraction
        }
        // Training rejects data with no events, so this value does not matter.
        None => 1.0,
    };
    (hessian, event_fraction)
}

/// The mean class weight of the training rows. It is 1 if there are no class weights. It is also 1 if they are
/// invalid, since training reports that error later.
fn mean_class_weight(data: &Dataset, params: &TreeParams, weights: &Weights) -> f64 {
    let Some(setting @ (ClassWeight::Positive(_) | ClassWeight::Named(_))) = &params.class_weight else { return 1.0 };
    let mut class_totals = vec![0.0; data.target.classes.len()];
    for (row, &class) in data.train_targets.iter().enumerate() {
        class_totals[class as usize] += weights.of_row(row);
    }
    let Ok(weight_by_class) = resolve_class_weights(setting, &data.target, &class_totals) else { return 1.0 };
    let weighted_total: f64 =
        class_totals.iter().zip(weight_by_class).map(|(total, weight)| total * f64::from(weight)).sum();
    if weighted_total > 0.0 { weighted_total / class_totals.iter().sum::<f64>() } else { 1.0 }
}
