//! Generates the trials of a hyperparameter sweep, each of which is a config. The sweep's own config and its seed
//! determine the trials. In an adaptive (TPE) sweep, they also depend on the earlier trials' results.

use indexmap::IndexSet;
use serde_json::Map;
use toml_edit::Value;

use super::migration::is_format_1_auto_l2;
use super::sweep::{AxisValues, MAX_TRIALS, toml_number};
use super::tune::json_to_toml;
use super::value_types::toml_text;
use super::{Attribute, Config, ConfigLayer, Metric, Setting, SettingMap, SweepConfig, SweepMethod, propose_trial};
use crate::support::error::{Error, Result};
use crate::support::random::{Purpose, Stream};
use crate::support::units;

/// Successive halving keeps one trial in this many, and multiplies the survivors' rounds by the same factor.
pub const HALVING_FACTOR: u32 = 3;
/// With more halvings, the first rung would rank trials on too few rounds.
const MAX_HALVINGS: u32 = 3;
/// The default number of trials for each sweep method.
const RANDOM_TRIALS: u32 = 20;
const HALVING_TRIALS: u32 = 27;
const TPE_TRIALS: u32 = 40;
/// A TPE sweep proposes its trials in batches, whose trials can train concurrently. The first batch is drawn at random.
const TPE_FIRST_BATCH_TRIALS: u32 = 8;
const TPE_LATER_BATCH_TRIALS: u32 = 4;
/// Random draws that repeat an earlier one are discarded. After this many draws for each trial that was asked for, the
/// search space counts as exhausted.
const MAX_DRAWS_PER_TRIAL: u64 = 50;

#[derive(Clone)]
pub struct Trial {
    pub config: Config,
    /// This trial's value of each swept setting, by the setting's key.
    pub values: Map<String, serde_json::Value>,
}

impl Trial {
    /// Whether the data that was loaded for `other` can be reused for this trial.
    pub fn shares_data_with(&self, other: &Self) -> bool {
        self.data_setting_values().eq(other.data_setting_values())
    }

    /// This trial's values of the swept settings that affect how the data is prepared.
    fn data_setting_values(&self) -> impl Iterator<Item = String> {
        let affects_data = |key: &str| key.starts_with("data.") || Attribute::ChangesData.belongs_to_setting(key);
        self.values.iter().filter(move |(key, _)| affects_data(key)).map(|(_, value)| value.to_string())
    }
}

impl SweepConfig {
    pub fn resolved_method(&self) -> SweepMethod {
        let is_grid = self.trials.is_none() && self.value_lists().is_some();
        self.method.unwrap_or(if is_grid { SweepMethod::Grid } else { SweepMethod::Random })
    }

    /// The listed values of each swept setting, or `None` if any of them has a range instead.
    fn value_lists(&self) -> Option<Vec<&[String]>> {
        self.values
            .iter()
            .map(|axis| if let AxisValues::List(list) = &axis.axis_values { Some(&list[..]) } else { None })
            .collect()
    }

    /// The points of the search space to try. Each point has one value, as TOML text, for each axis (swept setting).
    fn points(&self, seed: u64) -> Result<Vec<Vec<String>>> {
        let grid_size = |lists: &[&[String]]| {
            lists.iter().fold(1_u64, |grid_size, list| grid_size.saturating_mul(list.len() as u64))
        };
        let method = self.resolved_method();
        let max_points = self.trials.unwrap_or(match method {
            SweepMethod::Grid => MAX_TRIALS,
            SweepMethod::Random => RANDOM_TRIALS,
            SweepMethod::Halving => HALVING_TRIALS,
            SweepMethod::Tpe => TPE_TRIALS,
        });
        match (self.value_lists(), method) {
            (Some(lists), _) if grid_size(&lists) <= max_points.into() => Ok(grid(&lists)),
            (Some(lists), SweepMethod::Grid) => Err(Error::input(format!(
                "the grid has {} combinations, and {} is {}. List fewer values, or set sweep.method to random",
                units::count(grid_size(&lists)),
                if self.trials.is_some() { "sweep.trials" } else { "the limit" },
                units::count(max_points.into()),
            ))),
            (None, SweepMethod::Grid) => {
                Err(Error::input("a grid takes only lists. List the values, or set sweep.method to random"))
            }
            (_, SweepMethod::Tpe) => Ok(self
                .draw_random_points(max_points.min(TPE_FIRST_BATCH_TRIALS), Stream::new(seed, Purpose::RandomTrials))),
            _ => Ok(self.draw_random_points(max_points, Stream::new(seed, Purpose::RandomTrials))),
        }
    }

    fn draw_random_points(&self, max_points: u32, random_stream: Stream) -> Vec<Vec<String>> {
        let mut points = IndexSet::new();
        for attempt in 0..MAX_DRAWS_PER_TRIAL * u64::from(max_points) {
            let fraction = |axis_index| random_fraction(random_stream.fork(attempt), axis_index);
            points.insert(Vec::from_iter(
                (0..).zip(&self.values).map(|(index, axis)| axis.axis_values.value_at_fraction(fraction(index))),
            ));
            if points.len() == max_points as usize {
                break;
            }
        }
        points.into_iter().collect()
    }
}

/// A uniform number in [0, 1), made from the top 53 bits of one of the stream's draws.
pub(super) fn random_fraction(random_stream: Stream, draw_index: u64) -> f64 {
    (random_stream.draw(draw_index) >> 11) as f64 / (1_u64 << 53) as f64
}

/// Every combination of one value from each list. The last list varies fastest.
fn grid(lists: &[&[String]]) -> Vec<Vec<String>> {
    lists.iter().fold(vec![Vec::new()], |points, list| {
        points
            .iter()
            .flat_map(|point| list.iter().map(|value| [&point[..], std::slice::from_ref(value)].concat()))
            .collect()
    })
}

impl AxisValues {
    /// The value, as TOML text, that lies `fraction` of the way through the list or range. `fraction` is in `[0, 1)`.
    pub(super) fn value_at_fraction(&self, fraction: f64) -> String {
        let (low, high, is_logarithmic, is_integer) = match *self {
            Self::List(ref list) => return list[(fraction * list.len() as f64) as usize].clone(),
            Self::Range { low, high, is_logarithmic, is_integer } => (low, high, is_logarithmic, is_integer),
        };
        // An integer n stands for the interval from n to n + 1.
        let end = if is_integer { high + 1.0 } else { high };
        let unrounded = if is_logarithmic { low * (end / low).powf(fraction) } else { low + fraction * (end - low) };
        // Round to four significant digits of the value, or of the range's width if that is smaller. This keeps values
        // readable, and hides the last-bit differences between `powf` implementations.
        let magnitude = if unrounded > 0.0 { unrounded.min(high - low) } else { high - low };
        let digits_after_first = 3.0;
        let decimals = (digits_after_first - magnitude.log10().floor()).max(0.0) as usize;
        let rounded =
            if is_integer { unrounded.floor() } else { format!("{unrounded:.decimals$}").parse().unwrap_or(unrounded) };
        toml_text(&toml_number(rounded.clamp(low, high), is_integer))
    }
}

impl Config {
    /// The sweep's trials, in an order that reads and bins the data as few times as possible. For an adaptive (TPE)
    /// sweep this is only the first batch, and [`Config::next_trials`] gives the rest.
    pub fn trials_known_in_advance(&self) -> Result<Vec<Trial>> {
        self.check_sweep().map_err(Error::input)?;
        let points = self.sweep.points(self.seed)?.into_iter();
        let trials = points.map(|point| self.build_trial(point.iter().map(|value| value.parse().ok())));
        let mut trials = trials.collect::<Result<Vec<_>>>()?;
        for setting in self.swept_settings() {
            let is_always_ignored = trials.iter().all(|trial| setting.why_ignored(&trial.config).is_some());
            let first_reason = trials.first().and_then(|trial| setting.why_ignored(&trial.config));
            if let Some(why) = first_reason.filter(|_| is_always_ignored) {
                return Err(Error::input(format!("sweeping {} would change nothing, since {why}", setting.key)));
            }
        }
        trials.sort_by_cached_key(|trial| (Vec::from_iter(trial.data_setting_values()), trial.config.model.max_bins));
        Ok(trials)
    }

    /// The number of trials that the sweep will run in total, given the number that are known in advance.
    pub fn planned_trial_count(&self, known_trial_count: u32) -> u32 {
        let is_adaptive = self.sweep.resolved_method() == SweepMethod::Tpe;
        if is_adaptive { self.sweep.trials.unwrap_or(TPE_TRIALS).max(known_trial_count) } else { known_trial_count }
    }

    /// The next batch of an adaptive sweep, of at most `max_trials` trials. `results` has the values and the loss of
    /// each trial so far. Given a trial's number, `stored_values` returns its values if the trial was already proposed
    /// before the sweep was resumed.
    pub fn next_trials(
        &self,
        results: &[(&SettingMap, f64)],
        max_trials: u32,
        stored_values: impl Fn(u32) -> Option<SettingMap>,
    ) -> Result<Vec<Trial>> {
        let mut trials = Vec::<Trial>::new();
        let batch_size = max_trials.min(TPE_LATER_BATCH_TRIALS) as usize;
        for trial_number in (results.len() as u32 + 1..).take(batch_size) {
            let pending = Vec::from_iter(trials.iter().map(|trial| &trial.values));
            let proposed = || propose_trial(&self.sweep.values, results, &pending, self.seed, trial_number);
            let Some(values) = stored_values(trial_number).or_else(proposed) else { break };
            trials.push(
                self.build_trial(self.swept_settings().map(|setting| values.get(setting.key).map(json_to_toml)))?,
            );
        }
        Ok(trials)
    }

    fn swept_settings(&self) -> impl Iterator<Item = &'static Setting> {
        self.sweep.values.iter().filter_map(|axis| Setting::find(axis.key))
    }

    /// Builds a trial from one value for each swept setting, in the order of the axes. `None` unsets the setting.
    fn build_trial(&self, values: impl Iterator<Item = Option<Value>>) -> Result<Trial> {
        let refuse = |why: String| Error::input(format!("sweep.values: {why}"));
        let mut trial = Trial { config: Self { sweep: SweepConfig::default(), ..self.clone() }, values: Map::new() };
        for (setting, value) in self.swept_settings().zip(values) {
            trial.values.insert(setting.key.to_owned(), value.as_ref().map(toml_to_json).unwrap_or_default());
            // In version 1 of the config format, `l2 = "auto"` meant the same as leaving `l2` unset.
            let means_unset = |value: &Value| self.migrated_from.is_some() && is_format_1_auto_l2(setting.key, value);
            let value = value.filter(|value| !means_unset(value));
            trial
                .config
                .edit_and_update_defaults(|config| config.set(setting, value.as_ref(), ConfigLayer::Override))
                .map_err(refuse)?;
        }
        match self.swept_settings().find_map(|setting| setting.why_value_unsupported(&trial.config)) {
            Some(why) => Err(refuse(why)),
            None => Ok(trial),
        }
    }

    /// The number of rounds at each rung of successive halving, starting from `trial_count` trials. Empty for the
    /// other sweep methods.
    pub fn rounds_per_rung(&self, trial_count: u32) -> Vec<u32> {
        if self.sweep.resolved_method() != SweepMethod::Halving {
            return Vec::new();
        }
        let halvings = trial_count.min(self.model.rounds).max(1).ilog(HALVING_FACTOR).min(MAX_HALVINGS);
        (0..=halvings)
            .rev()
            .map(|remaining_halvings| self.model.rounds.div_ceil(HALVING_FACTOR.pow(remaining_halvings)))
            .collect()
    }

    pub fn has_rounds(&self) -> bool {
        Setting::find("model.rounds").is_some_and(|setting| setting.applies(self))
    }

    fn is_swept(&self, key: &str) -> bool {
        self.sweep.values.iter().any(|axis| axis.key == key)
    }

    /// If a swept setting changes the formula of the metric that trials are compared by, returns the metric and the
    /// setting's key.
    fn metric_redefined_by_sweep(&self) -> Option<(Metric, &'static str)> {
        let mut metrics_and_keys = vec![
            (Metric::Pinball, "model.quantile"),
            (Metric::Deviance, "model.tweedie_power"),
            (Metric::Deviance, "model.objective"),
        ];
        // `model.quantile` takes effect only with the quantile objective. If it is set, the objective therefore changes
        // which quantile the pinball loss uses.
        if self.model.quantile.is_some() {
            metrics_and_keys.push((Metric::Pinball, "model.objective"));
        }
        metrics_and_keys
            .into_iter()
            .find(|(metric, key)| self.eval.metrics.first() == Some(metric) && self.is_swept(key))
    }

    fn check_sweep(&self) -> Result<(), String> {
        let key_changing_default_metric =
            Attribute::ChoosesMetrics.setting_keys().find(|key| self.is_swept(key) && self.eval.metrics.is_empty());
        Err(if !self.is_sweep() {
            "there is nothing to sweep. Under [sweep], add a line such as values = { \"model.max_depth\" = [4, 6, 8] }"
                .into()
        } else if !self.tune.members.is_empty() {
            "this config is an ensemble, whose members have their own settings, so it cannot be swept. \
             To sweep one model, remove tune.members"
                .into()
        } else if let Some(why) = self.why_no_validation() {
            format!("a sweep cannot compare its trials, since {why}. Remove that setting")
        } else if self.sweep.resolved_method() == SweepMethod::Halving && self.is_swept("model.rounds") {
            "halving chooses each trial's rounds itself. Set model.rounds once, to the maximum for a trial".into()
        } else if self.sweep.resolved_method() == SweepMethod::Halving && !self.has_rounds() {
            format!("halving allocates rounds, and {} has none. Set sweep.method to random", self.model_kind_text())
        } else if let Some((metric, key)) = self.metric_redefined_by_sweep() {
            format!("{} means something else for each {key}. Put another metric first in eval.metrics", metric.name())
        } else if self.predicts_ratings() && self.is_swept("data.value_transform") {
            "each data.value_transform puts the ratings and their errors on another scale. Set it once".into()
        } else if let Some(key) = key_changing_default_metric {
            format!("trials that differ in {key} need one metric to be compared by. Set eval.metrics")
        } else {
            return self.why_swept_setting_inapplicable().map_or(Ok(()), Err);
        })
    }
}

pub(super) fn toml_to_json(value: &Value) -> serde_json::Value {
    match value {
        Value::Integer(integer) => (*integer.value()).into(),
        Value::Float(real) => (*real.value()).into(),
        Value::Boolean(flag) => (*flag.value()).into(),
        Value::String(text) => text.value().as_str().into(),
        Value::Array(items) => items.iter().map(toml_to_json).collect(),
        Value::InlineTable(table) => table.iter().map(|(key, value)| (key, toml_to_json(value))).collect(),
        Value::Datetime(_) => toml_text(value).into(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn sweep(method: SweepMethod, trials: u32, swept: &[&str]) -> Config {
        let mut config = Config::default();
        config.sweep.method = Some(method);
        config.sweep.trials = Some(trials);
        swept.iter().for_each(|assignment| config.add_sweep_axis(assignment).unwrap());
        config
    }

    #[test]
    fn draws_are_uniform_or_log_uniform_and_include_both_bounds() {
        let swept = ["model.eta=log 0.001..1", "model.subsample=0.9998..1", "model.max_depth=3..6"];
        let models = Vec::from_iter(
            sweep(SweepMethod::Random, 900, &swept)
                .trials_known_in_advance()
                .unwrap()
                .into_iter()
                .map(|trial| trial.config.model),
        );
        // Each pair is the expected and the actual number of the 900 trials that meet a condition.
        let counts = [
            (300, models.iter().filter(|model| model.learning_rate < 0.01).count()),
            (300, models.iter().filter(|model| model.learning_rate > 0.1).count()),
            (450, models.iter().filter(|model| model.subsample < 0.9999).count()),
            (225, models.iter().filter(|model| model.max_depth <= 3).count()),
            (225, models.iter().filter(|model| model.max_depth >= 6).count()),
        ];
        assert!(counts.iter().all(|(expected, count)| count.abs_diff(*expected) < 45), "{counts:?}");
    }

    /// A resumed sweep regenerates its trials from its seed, so the draws must never change.
    #[test]
    fn the_draws_of_a_seed_never_change() {
        let trials = sweep(SweepMethod::Random, 2, &["model.eta=log 0.01..0.3", "model.max_depth=4,6,8"])
            .trials_known_in_advance()
            .unwrap();
        let values = Vec::from_iter(trials.iter().flat_map(|trial| trial.values.values()).map(ToString::to_string));
        assert_eq!(values.join(" "), "0.2612 8 0.01003 8");
    }

    #[test]
    fn trials_are_never_compared_on_their_training_rows() {
        let mut config = sweep(SweepMethod::Grid, 2, &["model.max_depth=2,3"]);
        config.data.valid = Some("later.csv".into());
        config.data.train_on_valid = true;
        assert!(
            config
                .trials_known_in_advance()
                .err()
                .unwrap()
                .to_string()
                .contains("data.train_on_valid leaves no validation rows")
        );
    }

    #[test]
    fn no_trial_is_drawn_twice() {
        // There are four depths and two distinct penalties.
        assert_eq!(
            sweep(SweepMethod::Random, 50, &["model.max_depth=2..5", "model.l1=0,1,1.0"])
                .trials_known_in_advance()
                .unwrap()
                .len(),
            8
        );
    }

    #[test]
    fn trials_share_data_unless_they_would_load_it_differently() {
        for (swept, is_shared) in [("model.max_depth=4,6", true), ("model.monotone=[{ x = 1 }, { day = 1 }]", false)] {
            let trials = sweep(SweepMethod::Random, 2, &[swept]).trials_known_in_advance().unwrap();
            assert_eq!(trials[0].shares_data_with(&trials[1]), is_shared, "{swept}");
        }
    }

    #[test]
    fn rungs_triple_up_to_the_configs_rounds() {
        let mut config = sweep(SweepMethod::Halving, 27, &[]);
        assert_eq!(
            [2, 9, 5_000].map(|trials| config.rounds_per_rung(trials)),
            [vec![500], vec![56, 167, 500], vec![19, 56, 167, 500]]
        );
        config.model.rounds = 5;
        assert_eq!(config.rounds_per_rung(27), [2, 5]);
    }

    #[test]
    fn sweep_text_round_trips() {
        let swept =
            ["model.eta=log 0.01..0.3", "model.num_leaves=8..64", "model.l2=auto,.5", "data.drop=[['a', 'b'], []]"];
        let config = sweep(SweepMethod::Random, 5, &swept);
        let mut reparsed = sweep(SweepMethod::Random, 5, &[]);
        for setting in config.sweep.values.iter().filter_map(|axis| Setting::find(axis.key)) {
            reparsed.set_sweep_text(setting, &config.sweep_text(setting)).unwrap();
        }
        assert_eq!(reparsed, config);
    }
}
