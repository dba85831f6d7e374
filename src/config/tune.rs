//! The `[tune]` section: the limits on a hyperparameter search, and the members of the ensemble that it found.

use std::ops::Bound::Included;

use toml_edit::{Array, InlineTable, Value};

use super::sweep::{MAX_TRIALS, entries_by_full_key};
use super::trials::toml_to_json;
use super::value_types::{Integer, InvalidValue, Real, ValueType, scalar_text};
use super::{Attribute, Config, MAX_ROUNDS, SECONDS_PER_DAY, Setting, key_errors, parse_duration_seconds};
use crate::support::error::{Error, Result};

/// Settings' values by key, in the JSON form that a trial's record stores.
pub type SettingMap = serde_json::Map<String, serde_json::Value>;

const WEIGHT_RANGE: Real = Real(Included(0.0), Included(1e9));
const MAX_SECONDS: f64 = 30.0 * SECONDS_PER_DAY;
const MAX_SEEDS: u32 = 100;

#[derive(Debug, Clone, PartialEq, Default)]
pub struct TuneConfig {
    /// The search's time limit, in seconds.
    pub time: Option<f64>,
    /// The maximum number of trials.
    pub trials: Option<u32>,
    /// Empty unless the model is an ensemble.
    pub members: Vec<EnsembleMember>,
    /// Not a setting. With `split.folds` on `auto`, a table is cross-validated only if it has at most this many rows.
    /// `hothouse tune` sets this limit, and `None` is the usual limit.
    pub max_rows_for_folds: Option<usize>,
}

/// One member of the ensemble: a config whose boosted models are averaged with those of the other members.
#[derive(Debug, Clone, PartialEq)]
pub struct EnsembleMember {
    /// The number of the trial that found this member. It also determines the member's random seed.
    pub trial_number: u32,
    /// The member's weight in the final model. A member with a weight of 0 is used only in cross-validation.
    pub weight: f64,
    /// For each cross-validation fold, the member's weight in that fold's held-out predictions. Each weight was fitted
    /// without that fold's rows. If the length is not the number of folds, `weight` is used instead.
    pub held_out_weights: Vec<f64>,
    /// The number of boosting rounds during validation.
    pub rounds: u32,
    /// The number of boosting rounds in the final fit, which also trains on the validation rows.
    pub final_rounds: u32,
    /// The number of boosted models, each with its own random seed, that the final fit trains and averages.
    pub seed_count: u32,
    /// The settings in which this member differs from the config that lists it.
    pub settings: SettingMap,
}

impl Config {
    /// Whether the final model is the average of `tune.members`.
    pub fn is_ensemble(&self) -> bool {
        !self.tune.members.is_empty() && self.model.final_fit
    }

    /// Fails with the reason if `tune` cannot search from this config.
    pub fn check_tunable(&self) -> Result<()> {
        let why = if !self.tune.members.is_empty() {
            "this config is already an ensemble. `hothouse train` trains it again. To search afresh, remove \
             tune.members"
                .to_owned()
        } else if let Some(why) = self.why_no_validation() {
            format!("tune cannot compare its trials, since {why}. Remove that setting")
        } else if !self.model.final_fit {
            "tune builds its model from the final fits of its best trials, but model.final_fit is false. Set it to true"
                .to_owned()
        } else {
            return Ok(());
        };
        Err(Error::input(why))
    }

    /// The value of a setting, or `None` if it is unset.
    pub fn json_value_of(&self, key: &str) -> Option<serde_json::Value> {
        Setting::find(key)?.field.get(self).as_ref().map(toml_to_json)
    }

    /// This config with other values for some settings. No other setting changes with them.
    pub fn with_values(&self, values: &SettingMap) -> Result<Self> {
        let mut config = self.clone();
        for (key, value) in values {
            let setting = Setting::find(key)
                .ok_or_else(|| Error::input(key_errors::explain_unknown_key(key, None, /* is_in_file */ false)))?;
            setting.assign(&mut config, Some(&json_to_toml(value))).map_err(Error::input)?;
        }
        Ok(config)
    }
}

/// The inverse of [`toml_to_json`].
pub(super) fn json_to_toml(value: &serde_json::Value) -> Value {
    match value {
        serde_json::Value::String(text) => text.into(),
        serde_json::Value::Array(items) => items.iter().map(json_to_toml).collect(),
        serde_json::Value::Object(table) => {
            table.iter().map(|(key, value)| (key.as_str(), json_to_toml(value))).collect()
        }
        // JSON and TOML spell numbers and booleans alike.
        other => other.to_string().parse().unwrap_or_else(|_| "".into()),
    }
}

/// The value type of `tune.time`.
pub struct SecondsType;

impl ValueType for SecondsType {
    type Parsed = f64;

    fn read(&self, value: &Value) -> Result<f64, InvalidValue> {
        let text = scalar_text(value)?;
        // A bare number is a count of seconds.
        let seconds = text.trim().parse().ok().or_else(|| parse_duration_seconds(text.trim()));
        seconds.filter(|seconds| (1.0..=MAX_SECONDS).contains(seconds)).ok_or(InvalidValue::NotAllowed)
    }

    fn write(&self, seconds: &f64) -> Option<Value> {
        Some(format!("{seconds}s").into())
    }

    fn valid_values_text(&self) -> String {
        "a time from 1s to 30d, such as 60s, 10m or 2h".to_owned()
    }
}

/// The value type of `tune.members`.
pub struct EnsembleMembersType;

impl ValueType for EnsembleMembersType {
    type Parsed = Vec<EnsembleMember>;

    fn read(&self, value: &Value) -> Result<Vec<EnsembleMember>, InvalidValue> {
        let mut members = Vec::new();
        for (number, item) in (1..).zip(value.as_array().ok_or(InvalidValue::NotAllowed)?) {
            let table = item.as_inline_table().ok_or(InvalidValue::NotAllowed)?;
            let refuse = |why| InvalidValue::Because(format!("is refused, since in member {number}, {why}"));
            members.push(EnsembleMember::read(table).map_err(refuse)?);
        }
        if !members.is_empty() && members.iter().all(|member| member.weight == 0.0) {
            return Err(InvalidValue::Because("needs a member whose weight is above 0".to_owned()));
        }
        Ok(members)
    }

    fn write(&self, members: &Vec<EnsembleMember>) -> Option<Value> {
        let mut list = Array::new();
        for member in members {
            list.push_formatted(Value::from(member.write()).decorated("\n    ", ""));
        }
        list.set_trailing_comma(true);
        list.set_trailing("\n");
        (!members.is_empty()).then(|| list.into())
    }

    fn valid_values_text(&self) -> String {
        "a list of tables, each with weight, rounds and settings".to_owned()
    }
}

impl EnsembleMember {
    /// The keys of a member's TOML table, in the order in which `write` lists their values.
    const FIELDS: [&str; 7] = ["trial", "weight", "rounds", "final_rounds", "seeds", "held_out_weights", "settings"];

    fn read(table: &InlineTable) -> Result<Self, String> {
        if let Some((name, _)) = table.iter().find(|(name, _)| !Self::FIELDS.contains(name)) {
            return Err(format!("{name} is unknown. Use {}", Self::FIELDS.join(", ")));
        }
        let read_integer = |name: &str, max_value: u32| {
            table.get(name).map(|value| read_field(name, &Integer::between(1, max_value), value)).transpose()
        };
        let rounds = read_integer("rounds", MAX_ROUNDS)?.ok_or("rounds is missing")?;
        let held_out_weights = match table.get("held_out_weights") {
            Some(list) => Vec::from_iter(list.as_array().ok_or("held_out_weights must be a list")?),
            None => Vec::new(),
        };
        let held_out_weights = held_out_weights.into_iter().map(|value| read_field("a weight", &WEIGHT_RANGE, value));
        Ok(Self {
            trial_number: read_integer("trial", MAX_TRIALS)?.unwrap_or(1),
            weight: read_field("weight", &WEIGHT_RANGE, table.get("weight").ok_or("weight is missing")?)?,
            held_out_weights: held_out_weights.collect::<Result<_, String>>()?,
            rounds,
            final_rounds: read_integer("final_rounds", MAX_ROUNDS)?.unwrap_or(rounds),
            seed_count: read_integer("seeds", MAX_SEEDS)?.unwrap_or(1),
            settings: table.get("settings").map(read_member_settings).transpose()?.unwrap_or_default(),
        })
    }

    fn write(&self) -> InlineTable {
        let settings =
            InlineTable::from_iter(self.settings.iter().map(|(key, value)| (key.as_str(), json_to_toml(value))));
        let values: [Value; 7] = [
            i64::from(self.trial_number).into(),
            self.weight.into(),
            i64::from(self.rounds).into(),
            i64::from(self.final_rounds).into(),
            i64::from(self.seed_count).into(),
            self.held_out_weights.iter().copied().collect(),
            settings.into(),
        ];
        Self::FIELDS.into_iter().zip(values).collect()
    }
}

fn read_field<K: ValueType>(name: &str, value_type: &K, value: &Value) -> Result<K::Parsed, String> {
    value_type
        .read(value)
        .map_err(|invalid| format!("{name} {}", invalid.explain(&value_type.valid_values_text(), value)))
}

fn read_member_settings(value: &Value) -> Result<SettingMap, String> {
    let mut settings = SettingMap::new();
    for (key, value) in entries_by_full_key(value.as_inline_table().ok_or("settings must be a table")?, "") {
        let setting = Setting::find(&key)
            .ok_or_else(|| key_errors::explain_unknown_key(&key, None, /* is_in_file */ false))?;
        if !setting.may_differ_between_members() {
            return Err(format!("{key} is set, which all the members must share"));
        }
        setting.assign(&mut Config::default(), Some(value))?;
        settings.insert(setting.key.to_owned(), toml_to_json(value));
    }
    Ok(settings)
}

impl Setting {
    /// Whether ensemble members may have different values of this setting. They must all predict the same thing from
    /// the same rows, under the same constraints.
    fn may_differ_between_members(&self) -> bool {
        // The settings that choose the default metrics are the objective, its parameters and the class weights.
        let changes_loss = self.has(Attribute::ChoosesMetrics);
        let changes_task = changes_loss || self.has(Attribute::ChangesData);
        let is_hyperparameter = self.section() == "model" && self.can_sweep() && !changes_task;
        // A member's rounds are in `EnsembleMember::rounds`, not among its settings.
        (is_hyperparameter && self.key != "model.rounds") || self.section() == "features"
    }
}

#[cfg(test)]
mod tests {
    use crate::config::tests::{config_from_text, load_with_flags};

    #[test]
    fn members_survive_being_saved() {
        let config = config_from_text(
            "[tune]\ntime = '1.5m'\n[[tune.members]]\nweight = 0.75\nrounds = 30\nheld_out_weights = [0.5, 0.5]\n\
             settings = { model.max_depth = 3, 'features.max_direct_levels' = 'auto' }\n\
             [[tune.members]]\nweight = 0.25\nrounds = 9",
        );
        assert_eq!(config.tune.time, Some(90.0));
        assert_eq!(config.with_values(&config.tune.members[0].settings).unwrap().model.max_depth, 3);
        assert_eq!(config_from_text(config.to_toml()), config);
    }

    #[test]
    fn the_time_takes_the_units_of_any_other_duration() {
        let time =
            |text: &str| load_with_flags("", &[&format!("tune.time={text}")]).ok().and_then(|config| config.tune.time);
        assert_eq!(["45", "45s", "2min", "1H", "1w"].map(time), [45.0, 45.0, 120.0, 3_600.0, 604_800.0].map(Some));
        assert_eq!(["3M", "0", "31d", "nan"].map(time), [None; 4]);
    }

    #[test]
    fn a_member_cannot_change_what_is_predicted() {
        let members = "tune.members=[{ weight = 1, rounds = 2, settings = { model.objective = 'huber' } }]";
        let refusal = load_with_flags("", &[members]).unwrap_err().to_string();
        assert!(refusal.contains("model.objective is set, which all the members must share"), "{refusal}");
    }
}
