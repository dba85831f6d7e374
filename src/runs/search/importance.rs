//! Estimates each setting's (hyperparameter's) importance from a search's trials.
//!
//! The trials are ranked by loss, so that one terrible trial cannot dominate the result. For each setting, trials with
//! equal or similar values form a group. A trial's rank is then modelled as a sum of effects, one for its group under
//! each setting, which are fitted by backfitting. These are the main effects of functional ANOVA (Hutter et al., 2014,
//! "An Efficient Approach for Assessing Hyperparameter Importance").
//!
//! A setting's importance is the variance that its effect explains, minus what it would explain by chance. The
//! importances are then scaled to sum to 1.

use indexmap::{IndexMap, IndexSet};
use serde::Serialize;
use serde_json::Value;

use crate::config::SettingMap;

const MIN_TRIALS: usize = 4;
/// A numeric setting with more distinct values than this is divided into this many groups by quantile.
const MAX_GROUPS: usize = 4;
const BACKFITTING_PASSES: usize = 10;

#[derive(Debug, Clone, PartialEq, Serialize)]
pub struct SettingImportance {
    pub key: String,
    /// From 0 to 1. The fractions sum to 1, unless no setting has any effect.
    #[serde(rename = "share")]
    pub fraction: f64,
}

/// Returns the settings' importances, highest first. A setting is included only if every trial has a value for it, and
/// the values differ. `trials` has each trial's setting values and its loss.
pub fn setting_importances(trials: &[(&SettingMap, f64)]) -> Vec<SettingImportance> {
    if trials.len() < MIN_TRIALS {
        return Vec::new();
    }
    // For each setting, the group number of each trial. Groups are numbered from 0.
    let mut groups_by_setting = IndexMap::new();
    let (first_trial_values, _) = trials[0];
    for key in first_trial_values.keys() {
        let values: Option<Vec<&Value>> = trials.iter().map(|(values, _)| values.get(key)).collect();
        let has_several_groups = |groups: &Vec<usize>| groups.iter().any(|group| *group > 0);
        if let Some(groups) = values.map(|values| group_of_each(&values)).filter(has_several_groups) {
            groups_by_setting.insert(key, groups);
        }
    }
    let trial_count = trials.len() as f64;
    let ranks = rank_of_each(&Vec::from_iter(trials.iter().map(|(_, loss)| *loss)));
    let mean_rank = (trial_count - 1.0) / 2.0;
    let mut residuals = Vec::from_iter(ranks.iter().map(|rank| rank - mean_rank));
    // For each setting, its effect on the rank of each trial.
    let mut effects = vec![vec![0.0; trials.len()]; groups_by_setting.len()];
    for _ in 0..BACKFITTING_PASSES {
        for (groups, effect) in groups_by_setting.values().zip(&mut effects) {
            for (trial, mean) in group_means(groups, &residuals).into_iter().enumerate() {
                effect[trial] += mean;
                residuals[trial] -= mean;
            }
        }
    }

    let sum_of_squares = |values: &[f64]| values.iter().map(|value| value * value).sum::<f64>();
    // The number of groups minus one.
    let degrees_of_freedom = |groups: &Vec<usize>| groups.iter().copied().max().unwrap_or(0) as f64;
    // The divisor is the residual degrees of freedom, but at least half the number of trials. With many settings and
    // few trials the fit leaves almost no degrees of freedom, and every effect would otherwise look like noise.
    let noise_variance = sum_of_squares(&residuals)
        / (trial_count - 1.0 - groups_by_setting.values().map(degrees_of_freedom).sum::<f64>()).max(trial_count / 2.0);
    let variance_beyond_chance = |(groups, effect): (&Vec<usize>, &Vec<f64>)| {
        (sum_of_squares(effect) - degrees_of_freedom(groups) * noise_variance).max(0.0)
    };
    let explained = Vec::from_iter(groups_by_setting.values().zip(&effects).map(variance_beyond_chance));
    let total = explained.iter().sum::<f64>().max(f64::MIN_POSITIVE);
    let to_importance =
        |(key, explained): (&&String, &f64)| SettingImportance { key: key.to_string(), fraction: explained / total };
    let mut importances = Vec::from_iter(groups_by_setting.keys().zip(&explained).map(to_importance));
    importances.sort_by(|one, other| other.fraction.total_cmp(&one.fraction));
    importances
}

/// Each value's rank from 0. Equal values share the mean of their ranks.
fn rank_of_each(values: &[f64]) -> Vec<f64> {
    let mut sorted = values.to_vec();
    sorted.sort_by(f64::total_cmp);
    let rank = |value: &f64| {
        let (smaller_count, smaller_or_equal_count) =
            (sorted.partition_point(|other| other < value), sorted.partition_point(|other| other <= value));
        // This is the mean of the ranks in `smaller_count..smaller_or_equal_count`.
        (smaller_count + smaller_or_equal_count) as f64 / 2.0 - 0.5
    };
    values.iter().map(rank).collect()
}

/// Each value's group, numbered by first appearance. A group is a distinct value, or a quantile range of numbers.
fn group_of_each(values: &[&Value]) -> Vec<usize> {
    let mut group_keys = Vec::from_iter(values.iter().map(|value| value.to_string()));
    let numbers: Option<Vec<f64>> = values.iter().map(|value| value.as_f64()).collect();
    if let Some(numbers) = numbers.filter(|_| IndexSet::<_>::from_iter(&group_keys).len() > MAX_GROUPS) {
        let group = |rank: f64| (rank as usize * MAX_GROUPS / numbers.len()).to_string();
        group_keys = rank_of_each(&numbers).into_iter().map(group).collect();
    }
    let mut distinct_keys = IndexSet::new();
    group_keys.into_iter().map(|group_key| distinct_keys.insert_full(group_key).0).collect()
}

/// For each value, the mean of its group.
fn group_means(groups: &[usize], values: &[f64]) -> Vec<f64> {
    let (mut sums, mut counts) = (vec![0.0; groups.len()], vec![0.0; groups.len()]);
    for (&group, value) in groups.iter().zip(values) {
        sums[group] += value;
        counts[group] += 1.0;
    }
    groups.iter().map(|&group| sums[group] / counts[group]).collect()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::support::random::mix;

    #[test]
    fn a_strong_nonmonotone_effect_ranks_above_a_weak_effect_and_noise() {
        let trial = |number: u64| {
            // Three pseudorandom numbers from 0 to 1.
            let [strong, weak, irrelevant] = [1, 2, 3].map(|setting| (mix(4 * number + setting) % 100) as f64 / 100.0);
            let values = json!({"irrelevant": irrelevant, "weak": weak > 0.5, "strong": strong, "fixed": 1});
            let loss = (strong - 0.5).abs() + 0.1 * f64::from(weak > 0.5);
            (values.as_object().unwrap().clone(), loss)
        };
        let trials = Vec::from_iter((0..120).map(trial));
        let importances = setting_importances(&Vec::from_iter(trials.iter().map(|(values, loss)| (values, *loss))));
        assert_eq!(
            Vec::from_iter(importances.iter().map(|setting| setting.key.as_str())),
            ["strong", "weak", "irrelevant"]
        );
        assert!(importances[2].fraction < 0.05, "{importances:?}");
    }
}
