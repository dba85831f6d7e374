//! The search space of `tune` for boosted trees, centred on the defaults that were resolved for the table. The search
//! first tries a fixed list of configurations (the portfolio), and then adaptive trials, which are chosen from the
//! earlier results.

use serde_json::{Value, json};

use super::portfolio::PORTFOLIO;
use crate::config::{Config, Metric, Setting, SettingMap, SweepAxis, propose_trial};
use crate::runs::search::{Proposal, TrialResult, score_to_loss};
use crate::support::error::{Error, Result};

/// These settings, and all of `[features]`, matter only if the table has categories or text.
const CATEGORY_KEYS: [&str; 2] = ["model.max_one_hot", "model.category_smoothing"];

/// The name of every trial after the portfolio.
const ADAPTIVE_TRIAL_NAME: &str = "adaptive";

pub struct SearchSpace {
    /// The first trials, each with its name. The first of them has the default settings.
    pub portfolio: Vec<(String, SettingMap)>,
    /// The settings that the adaptive trials vary.
    pub axes: Vec<SweepAxis>,
    pub metric: Metric,
    seed: u64,
}

impl SearchSpace {
    /// Proposes trial `number`, counted from 1. It is an entry of the portfolio while those last, and after that is
    /// chosen from the results of `earlier_trials`.
    pub(super) fn propose(&self, number: u32, earlier_trials: &[TrialResult]) -> Proposal {
        let (name, values) = self.portfolio.get(number as usize - 1).cloned().unwrap_or_else(|| {
            let values_and_losses =
                Vec::from_iter(earlier_trials.iter().map(|trial| (&trial.values, trial.loss(self.metric))));
            let values = propose_trial(&self.axes, &values_and_losses, /* pending */ &[], self.seed, number);
            // If there is nothing left to vary, repeat the defaults: with another seed, they still improve an ensemble.
            let (_, default_values) = &self.portfolio[0];
            (ADAPTIVE_TRIAL_NAME.to_owned(), values.unwrap_or_else(|| default_values.clone()))
        });
        let first_fold_losses =
            earlier_trials.iter().filter_map(|trial| Some(score_to_loss(self.metric, trial.first_fold_score?)));
        Proposal { name, values, step: None, best_first_fold_loss: first_fold_losses.min_by(f64::total_cmp) }
    }
}

/// `defaults` is the run's config, with its `auto` settings resolved. `fixed_keys` has the keys that the user set,
/// which the search never varies.
pub fn search_space(defaults: &Config, fixed_keys: &[String], has_categories: bool) -> Result<SearchSpace> {
    let may_vary = |key: &str| {
        let has_effect = has_categories || !(key.starts_with("features.") || CATEGORY_KEYS.contains(&key));
        has_effect && fixed_keys.iter().all(|fixed_key| fixed_key != key)
    };
    let axes = Vec::from_iter(adaptive_axes(defaults).into_iter().filter(|axis| may_vary(axis.key)));
    let default_values: SettingMap =
        axes.iter().filter_map(|axis| Some((axis.key.to_owned(), defaults.json_value_of(axis.key)?))).collect();

    let mut portfolio = Vec::<(String, SettingMap)>::new();
    for (name, changes) in PORTFOLIO {
        let mut values = default_values.clone();
        for change in changes.split_whitespace() {
            let (key, value) = parse_change(change, defaults)
                .ok_or_else(|| Error::other(format!("the portfolio's entry {name} has an invalid change: {change}")))?;
            if may_vary(key) {
                values.insert(key.to_owned(), value);
            }
        }
        if portfolio.iter().all(|(_, earlier)| *earlier != values) {
            portfolio.push((name.to_string(), values));
        }
    }
    let metric = *defaults.eval.metrics.first().ok_or_else(|| Error::other("the run has no metric to tune"))?;
    Ok(SearchSpace { portfolio, axes, metric, seed: defaults.seed })
}

/// The settings that the adaptive trials vary. Settings that change the bins have few values, since the folds must be
/// binned again for each value.
fn adaptive_axes(defaults: &Config) -> Vec<SweepAxis> {
    const LINEAR: bool = false;
    const LOGARITHMIC: bool = true;
    const INTEGER: bool = true;
    const REAL: bool = false;
    let integer_range = |key, low, high, is_log_scale| SweepAxis::over_range(key, low, high, is_log_scale, INTEGER);
    let linear_range = |key, low, high| SweepAxis::over_range(key, low, high, LINEAR, REAL);
    let log_range = |key, low, high| SweepAxis::over_range(key, low, high, LOGARITHMIC, REAL);
    let range_around_default = |key, low_factor: f64, high_factor: f64| {
        let default = numeric_value(defaults, key).filter(|default| *default > 0.0).unwrap_or(1.0);
        log_range(key, round_to_four_digits(low_factor * default), round_to_four_digits(high_factor * default))
    };
    let default_or_alternative = |key, alternative: Value| {
        SweepAxis::over_list(key, defaults.json_value_of(key).into_iter().chain([alternative]))
    };
    vec![
        range_around_default("model.learning_rate", 0.25, 2.0),
        integer_range("model.max_depth", 2.0, 12.0, LINEAR),
        default_or_alternative("model.max_leaves", json!(63)),
        range_around_default("model.l2", 0.03, 100.0),
        range_around_default("model.min_child_weight", 0.03, 10.0),
        integer_range("model.min_child_rows", 1.0, 60.0, LOGARITHMIC),
        linear_range("model.subsample", 0.45, 1.0),
        linear_range("model.colsample", 0.35, 1.0),
        log_range("model.colsample_node", 0.1, 1.0),
        default_or_alternative("model.random_thresholds", json!(!defaults.model.random_thresholds)),
        linear_range("model.random_strength", 0.0, 3.0),
        default_or_alternative("model.max_bins", json!(1024)),
        log_range("model.category_smoothing", 1.0, 200.0),
        default_or_alternative("features.statistics", json!(!defaults.features.statistics)),
        default_or_alternative("features.max_direct_levels", json!(0)),
    ]
}

/// Parses `key=value`, or `key*factor`, which multiplies the value in `defaults`. The new value is stored in a config
/// and read back, so that equal values, such as 1 and 1.0, compare equal.
fn parse_change(change: &str, defaults: &Config) -> Option<(&'static str, Value)> {
    let (name, text) = change.split_once(['=', '*'])?;
    let key = Setting::find(name).or_else(|| Setting::find(&format!("model.{name}")))?.key;
    let is_factor = change.contains('*');
    let mut value: Value = text.parse().ok()?;
    if is_factor {
        value = json!(round_to_four_digits(numeric_value(defaults, key).unwrap_or(1.0) * value.as_f64()?));
    }
    // If the multiplied value is outside the setting's range, the default is kept.
    let changed = defaults.with_values(&SettingMap::from_iter([(key.to_owned(), value)]));
    let config = if is_factor { changed.unwrap_or_else(|_| defaults.clone()) } else { changed.ok()? };
    Some((key, config.json_value_of(key)?))
}

fn numeric_value(config: &Config, key: &str) -> Option<f64> {
    config.json_value_of(key)?.as_f64()
}

/// Rounds to four significant digits, to keep the saved config readable.
fn round_to_four_digits(value: f64) -> f64 {
    format!("{value:.3e}").parse().unwrap_or(value)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::config::AutoSettings;

    fn defaults() -> Config {
        let mut config = Config { auto_settings: AutoSettings::NONE, ..Config::default() };
        (config.model.l2, config.model.min_child_weight) = (Some(2.0), Some(1.0));
        config.eval.metrics = vec![Metric::Rmse];
        config
    }

    #[test]
    fn every_entry_of_the_portfolio_is_valid_and_the_first_is_the_defaults() {
        let space = search_space(&defaults(), &[], /* has_categories */ true).unwrap();
        assert_eq!(space.portfolio.len(), PORTFOLIO.len());
        assert_eq!(defaults().with_values(&space.portfolio[0].1).unwrap(), defaults());
        // The second entry triples `l2`.
        assert_eq!(defaults().with_values(&space.portfolio[1].1).unwrap().model.l2, Some(6.0));
    }

    #[test]
    fn explicit_settings_are_never_varied() {
        let space = search_space(&defaults(), &["model.max_depth".to_owned()], /* has_categories */ false).unwrap();
        let portfolio_keys = space.portfolio.iter().flat_map(|(_, values)| values.keys().map(String::as_str));
        let mut keys = space.axes.iter().map(|axis| axis.key).chain(portfolio_keys);
        assert_eq!(keys.find(|key| *key == "model.max_depth" || key.starts_with("features.")), None);
    }
}
