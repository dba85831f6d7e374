//! What `tune` tries on an interaction log: first a fixed list (the portfolio) of model kinds and settings, and then a
//! coordinate search around the best trials of the best kinds.

use serde_json::{Value, json};

use crate::config::{Config, HalfLife, Metric, ModelKind, Setting, SettingMap, ValueTransform};
use crate::runs::search::{CoordinateStep, Proposal, StepDirection, TrialResult};
use crate::support::error::{Error, Result};

const KIND_KEY: &str = "model.kind";
const HALF_LIFE_KEY: &str = "data.half_life";
const VALUE_TRANSFORM_KEY: &str = "data.value_transform";

/// The keys of `[model]` that mean the same for every model kind. If the user sets any other key of `[model]`, the
/// search is limited to the configured kind.
const KIND_INDEPENDENT_MODEL_KEYS: [&str; 2] = ["model.final_fit", "model.auto_defaults"];

type NumericSettings = &'static [(&'static str, f64)];

/// Each entry is a trial's name, its model kind and its settings. The likeliest winners come first, since the time may
/// run out before the end of the list. A recommender that is not listed is tried after these, with its defaults.
const PORTFOLIO: [(&str, ModelKind, NumericSettings); 12] = [
    ("als", ModelKind::Als, &[]),
    ("neighbors", ModelKind::Neighbors, &[]),
    ("graph", ModelKind::Graph, &[]),
    ("recent", ModelKind::Recent, &[]),
    ("buy again", ModelKind::BuyAgain, &[]),
    ("popular", ModelKind::Popular, &[]),
    ("many neighbors", ModelKind::Neighbors, &[("model.neighbors", 500.0)]),
    // BSPM is the blurring-sharpening process model, a graph filter.
    ("bspm", ModelKind::Graph, &[("model.factors", 448.0), ("model.sharpening", 2.5), ("model.sharpening_order", 4.0)]),
    ("small als", ModelKind::Als, &[("model.factors", 16.0)]),
    ("large als", ModelKind::Als, &[("model.factors", 256.0)]),
    ("svd", ModelKind::Svd, &[]),
    ("bpr", ModelKind::Bpr, &[]),
];

/// How the search moves one numeric setting.
struct StepRule {
    key: &'static str,
    /// One step multiplies or divides the value by this.
    factor: f64,
    max_value: f64,
}

/// The settings that the search varies, most important first.
const STEP_RULES: [StepRule; 9] = [
    StepRule { key: "model.l2", factor: 2.0, max_value: 1e15 },
    StepRule { key: "model.factors", factor: 2.0, max_value: 1024.0 },
    StepRule { key: "model.alpha", factor: 2.0, max_value: 1e4 },
    StepRule { key: "model.rp3_beta", factor: 1.5, max_value: 2.0 },
    StepRule { key: "model.rp3_alpha", factor: 1.3, max_value: 2.0 },
    StepRule { key: "model.neighbors", factor: 2.5, max_value: 2000.0 },
    StepRule { key: "model.low_pass", factor: 1.7, max_value: 10.0 },
    StepRule { key: "model.sharpening", factor: 1.4, max_value: 4.0 },
    StepRule { key: "model.learning_rate", factor: 2.0, max_value: 0.5 },
];

/// A new value for one setting, which is one step of the coordinate search.
struct SettingChange {
    key: &'static str,
    direction: StepDirection,
    value: Value,
}

/// Once in this many trials, the search steps from the best trial of the second best model kind.
const RUNNER_UP_PERIOD: usize = 4;

pub struct RecommenderSearchSpace<'a> {
    /// The config that every trial starts from. In `[model]` and `[eval]` it has only the user's settings, and those
    /// inherited from the warm-start model (`model.init`). It keeps the run's other sections, including the half-life
    /// of time decay that validation chose.
    base: Config,
    /// The keys that the user set, which never vary.
    fixed_keys: &'a [String],
    /// Whether the interaction log has timestamps.
    has_times: bool,
    metric: Metric,
}

impl<'a> RecommenderSearchSpace<'a> {
    pub fn new(config: &Config, fixed_keys: &'a [String], has_times: bool, metric: Metric) -> Self {
        let mut base = config.clone();
        let is_inherited = |key: &str| config.model.init.is_some() && matches!(key, "model.factors" | "model.alpha");
        let is_kept_for_every_kind =
            |key: &&str| is_inherited(key) || (!key.starts_with("model.") && !key.starts_with("eval."));
        let shared_keys =
            config.applicable_settings().map(|setting| setting.key).filter(is_kept_for_every_kind).map(str::to_owned);
        base.reset_all_except(&Vec::from_iter(shared_keys.chain(fixed_keys.iter().cloned())));
        Self { base, fixed_keys, has_times, metric }
    }

    /// The config of the trial that has these setting values. Its `auto` settings are still unresolved.
    pub fn config_of(&self, values: &SettingMap) -> Result<Config> {
        let kind = kind_of(values).ok_or_else(|| Error::other("a trial of tune has no kind"))?;
        let mut config = self.base.clone();
        config.set_kind(kind, self.base.model.feedback);
        // `set_kind` may have changed `include_seen` and the half-life, since a baseline model (such as `popular`) has
        // its own defaults for them. Restore both, so that every trial is scored alike.
        (config.eval.include_seen, config.data.half_life) = (self.base.eval.include_seen, self.base.data.half_life);
        config.with_values(values)
    }

    /// The next trial, or `None` if every step from each kind's best trial has been tried. `resolve` fills in the
    /// settings of a config that are `auto`.
    pub fn propose(&self, trials: &[TrialResult], resolve: &dyn Fn(&mut Config)) -> Option<Proposal> {
        let is_untried = |proposal: &Proposal| trials.iter().all(|trial| trial.values != proposal.values);
        let mut portfolio =
            self.portfolio().into_iter().map(|(name, values)| Proposal { name, values, ..Proposal::default() });
        if let Some(proposal) = portfolio.find(is_untried) {
            return Some(proposal);
        }
        let mut best_per_kind = self.best_trial_of_each_kind(trials);
        let is_runner_up_turn = best_per_kind.len() > 1 && trials.len().is_multiple_of(RUNNER_UP_PERIOD);
        if is_runner_up_turn {
            best_per_kind.swap(0, 1);
        }
        best_per_kind.into_iter().find_map(|best_trial| {
            let mut config = self.config_of(&best_trial.values).ok()?;
            resolve(&mut config);
            let untried_steps = self.steps_from(&best_trial.values, &config).into_iter().filter(is_untried);
            untried_steps.min_by_key(|proposal| self.count_evidence_against(proposal, trials))
        })
    }

    /// The best scored trial of each model kind, best first.
    fn best_trial_of_each_kind<'t>(&self, trials: &'t [TrialResult]) -> Vec<&'t TrialResult> {
        let mut ranked = Vec::from_iter(trials.iter().filter(|trial| trial.score.is_some()));
        ranked.sort_by(|one, other| one.loss(self.metric).total_cmp(&other.loss(self.metric)));
        let mut seen_kinds = Vec::new();
        ranked.retain(|trial| {
            let is_best_of_kind = !seen_kinds.contains(&kind_of(&trial.values));
            seen_kinds.push(kind_of(&trial.values));
            is_best_of_kind
        });
        ranked
    }

    /// The names and values of the first trials, beginning with the user's own kind and settings.
    fn portfolio(&self) -> Vec<(String, SettingMap)> {
        let configured_kind = self.base.model.kind;
        let is_kind_fixed = self.base.predicts_ratings()
            || self
                .fixed_keys
                .iter()
                .any(|key| key.starts_with("model.") && !KIND_INDEPENDENT_MODEL_KEYS.contains(&key.as_str()));
        let values_of_kind = |kind: ModelKind| SettingMap::from_iter([(KIND_KEY.to_owned(), json!(kind))]);
        let mut entries = vec![("defaults".to_owned(), values_of_kind(configured_kind))];
        let is_unlisted =
            |kind: &ModelKind| kind.is_recommender() && PORTFOLIO.iter().all(|(_, listed_kind, _)| listed_kind != kind);
        let unlisted_entries = ModelKind::all().filter(is_unlisted).map(|kind| (kind.name(), kind, &[][..]));
        for (name, kind, settings) in PORTFOLIO.into_iter().chain(unlisted_entries) {
            let applies = match kind {
                _ if is_kind_fixed => kind == configured_kind,
                ModelKind::Recent => self.has_times,
                // It recommends only items that the user already has, so those must be able to count as hits.
                ModelKind::BuyAgain => self.base.eval.include_seen,
                _ => true,
            };
            if applies && settings.iter().all(|(key, _)| self.may_vary(key)) {
                let mut values = values_of_kind(kind);
                values.extend(settings.iter().map(|&(key, value)| (key.to_owned(), to_json_number(value))));
                entries.push((name.to_owned(), values));
            }
        }
        entries
    }

    /// The trials that differ from `values` in one setting. `config` is the resolved config of `values`.
    fn steps_from(&self, values: &SettingMap, config: &Config) -> Vec<Proposal> {
        let changes = self.value_transform_change(config).into_iter();
        let changes = changes.chain(half_life_changes(config)).chain(numeric_changes(config));
        let to_proposal = |SettingChange { key, direction, value }| {
            let mut values = values.clone();
            values.insert(key.to_owned(), value);
            let setting_name = key.split_once('.').map_or(key, |(_, name)| name);
            let change_name: &str = if key == VALUE_TRANSFORM_KEY { "binary" } else { direction.into() };
            let name = format!("{} {setting_name} {change_name}", config.model.kind.name());
            Proposal {
                name,
                values,
                step: Some(CoordinateStep { key: key.to_owned(), direction }),
                best_first_fold_loss: None,
            }
        };
        changes.filter(|change| self.may_vary(change.key)).map(to_proposal).collect()
    }

    /// The change from log-scaled interaction values to binary ones, if it applies. It counts as a step down.
    fn value_transform_change(&self, config: &Config) -> Option<SettingChange> {
        let has_implicit_values = config.data.value.is_some() && !config.predicts_ratings();
        let applies = has_implicit_values
            && self.base.data.value_transform == ValueTransform::Log
            && config.data.value_transform != ValueTransform::Binary;
        applies.then(|| SettingChange {
            key: VALUE_TRANSFORM_KEY,
            direction: StepDirection::Down,
            value: json!("binary"),
        })
    }

    /// Counts the trials of the proposal's kind that are evidence against its step: those that took the same step and
    /// did not improve on that kind's earlier trials, and those that took the opposite step and did improve.
    fn count_evidence_against(&self, proposal: &Proposal, trials: &[TrialResult]) -> usize {
        let Some(step) = &proposal.step else { return 0 };
        let (mut count, mut best_loss) = (0, f64::INFINITY);
        for trial in trials.iter().filter(|trial| kind_of(&trial.values) == kind_of(&proposal.values)) {
            let has_improved = trial.loss(self.metric) < best_loss;
            best_loss = best_loss.min(trial.loss(self.metric));
            if let Some(earlier_step) = trial.step.as_ref().filter(|earlier_step| earlier_step.key == step.key) {
                let is_same_direction = earlier_step.direction == step.direction;
                let is_evidence_against = if is_same_direction { !has_improved } else { has_improved };
                count += usize::from(is_evidence_against);
            }
        }
        count
    }

    fn may_vary(&self, key: &str) -> bool {
        let is_set_by_warm_start = key == "model.factors" && self.base.model.init.is_some();
        !is_set_by_warm_start && self.fixed_keys.iter().all(|fixed_key| fixed_key != key)
    }
}

/// The changes that halve and double the half-life of time decay, if `config` has one.
fn half_life_changes(config: &Config) -> Vec<SettingChange> {
    if config.model.kind == ModelKind::Recent {
        return Vec::new();
    }
    let to_change = |(direction, factor): (StepDirection, f64)| {
        let half_life = match config.data.half_life {
            HalfLife::Days(days) => HalfLife::Days(days * factor),
            HalfLife::TimeColumnUnits(units) => HalfLife::TimeColumnUnits(units * factor),
            HalfLife::Auto | HalfLife::Off => return None,
        };
        Some(SettingChange { key: HALF_LIFE_KEY, direction, value: json!(half_life.to_string()) })
    };
    [(StepDirection::Down, 0.5), (StepDirection::Up, 2.0)].into_iter().filter_map(to_change).collect()
}

/// A step up and a step down for each setting of `STEP_RULES` that has an effect and a positive value in `config`.
fn numeric_changes(config: &Config) -> Vec<SettingChange> {
    let mut changes = Vec::new();
    for StepRule { key, factor, max_value } in STEP_RULES {
        let has_effect = Setting::find(key).is_some_and(|setting| setting.why_ignored(config).is_none());
        let Some(json_value) = config.json_value_of(key).filter(|_| has_effect) else { continue };
        let Some(current_value) = json_value.as_f64().filter(|current_value| *current_value > 0.0) else { continue };
        for (direction, next_value) in [
            (StepDirection::Up, (current_value * factor).min(max_value)),
            (StepDirection::Down, current_value / factor),
        ] {
            // A float setting is rounded to three significant digits, and an integer setting to a whole number.
            let next_value = if json_value.is_f64() {
                format!("{next_value:.2e}").parse().unwrap_or(next_value)
            } else {
                next_value.round()
            };
            if next_value > 0.0 && next_value != current_value {
                changes.push(SettingChange { key, direction, value: to_json_number(next_value) });
            }
        }
    }
    changes
}

fn kind_of(values: &SettingMap) -> Option<ModelKind> {
    serde_json::from_value(values.get(KIND_KEY)?.clone()).ok()
}

/// A value with no fractional part is written as an integer, so that equal settings compare equal.
fn to_json_number(value: f64) -> Value {
    if value.fract() == 0.0 { json!(value as i64) } else { json!(value) }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::config::{Feedback, RankingMeasure};
    use crate::runs::search::TrialOutcome;

    fn finished_trial(proposal: Proposal, score: f64) -> TrialResult {
        TrialResult {
            number: 0,
            name: "any name".to_owned(),
            outcome: TrialOutcome::Finished,
            score: Some(score),
            first_fold_score: None,
            against_defaults: None,
            rounds: 1,
            seconds: 0.0,
            ended_at_seconds: 0.0,
            values: proposal.values,
            step: proposal.step,
            error: None,
        }
    }

    #[test]
    fn a_step_that_helps_is_repeated_and_one_that_hurts_is_not() {
        let config = Config::defaults(ModelKind::Svd, Feedback::Implicit);
        let fixed_keys = ["model.kind".to_owned()];
        let space = RecommenderSearchSpace::new(
            &config,
            &fixed_keys,
            /* has_times */ false,
            Metric::Ranking(RankingMeasure::Ndcg, 10),
        );
        let resolve = |config: &mut Config| {
            // While `model.factors` is `auto`, the field holds 0.
            if config.model.factors == 0 {
                config.model.factors = 16;
            }
        };
        let (mut trials, mut steps) = (Vec::new(), Vec::new());
        // The defaults score 0.2. Doubling the factors then scores worse, and halving them scores better.
        for score in [0.2, 0.1, 0.3, 0.4] {
            let proposal = space.propose(&trials, &resolve).unwrap();
            steps.extend(proposal.step.as_ref().map(|step| (step.direction, proposal.values[&step.key].clone())));
            trials.push(finished_trial(proposal, score));
        }
        assert_eq!(
            steps,
            [(StepDirection::Up, json!(32)), (StepDirection::Down, json!(8)), (StepDirection::Down, json!(4))]
        );
    }
}
