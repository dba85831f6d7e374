//! A `Setting`, which is one entry of the settings table (`settings_table.rs`). It has the setting's names and help,
//! and it reads and writes the setting's field of a [`Config`].

use toml_edit::Value;

use super::applicability::Scope;
use super::automatic::{is_auto_text, is_auto_value};
use super::value_types::ValueType;
use super::{Attribute, Config, ConfigLayer, Objective, SETTINGS, SplitMethod, aliases};
use crate::support::error::{Error, Result};

pub struct Setting {
    /// Such as `model.rounds`.
    pub key: &'static str,
    /// Other libraries' names for the setting. They are accepted in the same section as its own name.
    pub aliases: &'static [&'static str],
    pub help: &'static str,
    /// The kinds of model that the setting applies to.
    pub(super) scope: Scope,
    pub(super) attributes: &'static [Attribute],
    pub(super) field: &'static dyn FieldAccess,
}

impl Setting {
    /// The setting with this key or alias.
    pub fn find(key: &str) -> Option<&'static Self> {
        let (section, name) = split_key(key);
        SETTINGS
            .iter()
            .find(|setting| setting.section() == section && setting.name_and_aliases().any(|known| known == name))
    }

    /// The key's section: `model` for `model.rounds`, and empty for `seed`.
    pub fn section(&self) -> &'static str {
        split_key(self.key).0
    }

    /// The key without its section: `rounds` for `model.rounds`.
    pub fn name(&self) -> &'static str {
        split_key(self.key).1
    }

    pub fn name_and_aliases(&self) -> impl Iterator<Item = &'static str> {
        std::iter::once(self.name()).chain(self.aliases.iter().copied())
    }

    /// The valid values, in words that complete "must be …".
    pub fn valid_values_text(&self) -> String {
        self.field.valid_values_text()
    }

    /// The values to choose from for this kind of model. Empty if the value is free-form.
    pub fn choices(&self, config: &Config) -> Vec<&'static str> {
        self.field.choices().into_iter().filter(|word| self.set_text(&mut config.clone(), word).is_ok()).collect()
    }

    /// The value as a person would type it, which [`Setting::set_text`] reads back. Empty when unset.
    pub fn value_text(&self, config: &Config) -> String {
        let Some(value) = self.field.get(config) else { return String::new() };
        let unquoted = match &value {
            Value::Array(items) => items.iter().filter_map(Value::as_str).collect::<Vec<_>>().join(", "),
            other => other.as_str().map_or_else(|| other.to_string(), str::to_owned),
        };
        // Use the unquoted form only if it reads back as the same value.
        let mut read_back = config.clone();
        if self.assign_text(&mut read_back, &unquoted).is_ok() && read_back == *config {
            unquoted
        } else {
            value.to_string()
        }
    }

    /// The default for the kind of model in `config`.
    pub fn default_text(&self, config: &Config) -> String {
        match self.key {
            "model.kind" | "model.feedback" => self.value_text(&config.defaults_with_inferred_kind()),
            // The kind of model decides which settings are `auto`, so the other defaults must come from the config's
            // own kind, and not from the kind that its columns imply.
            _ => self.value_text(&Config::defaults(config.model.kind, config.model.feedback)),
        }
    }

    /// Describes the default, or each kind of model's default if they differ. Empty if the setting has no default.
    pub fn default_description(&self, format_value: impl Fn(&str) -> String) -> String {
        let model_name = |config: &Config| {
            let kind = config.model.kind.name();
            if config.predicts_ratings() { format!("explicit {kind}") } else { kind.to_owned() }
        };
        let defaults_by_model: Vec<_> = Config::defaults_of_every_model()
            .filter(|config| self.applies(config))
            .map(|config| (self.default_text(&config), model_name(&config)))
            .collect();
        let first_default = defaults_by_model.first().map_or("", |(default, _)| default);
        let differs_by_model = defaults_by_model.iter().any(|(default, _)| default != first_default);
        if differs_by_model {
            let labelled = defaults_by_model.iter().map(|(default, name)| format!("{name} {}", format_value(default)));
            Vec::from_iter(labelled).join(", ")
        } else if first_default.is_empty() {
            String::new()
        } else {
            format_value(first_default)
        }
    }

    /// The kinds of model that the setting applies to, such as `trees and bpr`.
    pub fn model_kinds_text(&self) -> String {
        self.scope.to_text()
    }

    /// Sets the value from text that was typed in a form: TOML, a bare word, or a list with commas. Empty text restores
    /// the default. Defaults that depend on this setting are updated. Changing `model.kind` or `model.feedback` also
    /// drops the values that were meant for the old kind (see [`Config::set_kind`]). On an error `config` is unchanged.
    pub fn set_text(&self, config: &mut Config, text: &str) -> Result<()> {
        let mut edited = config.clone();
        edited
            .edit_and_update_defaults(|edited| {
                edited.set(self, self.text_to_toml(text).as_ref(), ConfigLayer::Override)
            })
            .map_err(Error::input)?;
        let (kind, feedback) = (edited.model.kind, edited.model.feedback);
        if (kind, feedback) != (config.model.kind, config.model.feedback) {
            config.set_kind(kind, feedback);
            return Ok(());
        }
        if let Some(why) = self.why_value_unsupported(&edited) {
            return Err(Error::input(why));
        }
        *config = edited;
        Ok(())
    }

    /// Why the setting has no effect in `config`, if it has none.
    pub fn why_ignored(&self, config: &Config) -> Option<&'static str> {
        let has_valid_file = config.data.valid.is_some();
        // `SplitMethod::None` holds out no rows, whereas a method of `None` is chosen from the data.
        let has_no_split = config.split.method == Some(SplitMethod::None);
        let may_split_by_time = matches!(config.split.method, None | Some(SplitMethod::Time));
        let objective_is_not = |objective| config.model.objective != Some(objective);
        let has_validation_cutoff = may_split_by_time && config.split.valid_from.is_some();
        let is_random_split = matches!(config.split.method, Some(SplitMethod::Random | SplitMethod::Stratified));
        let is_cross_validated = config.split.folds > 0 && !config.model.kind.uses_interactions();
        match self.key {
            _ if !self.applies(config) => Some("this kind of model does not use it"),
            _ if self.section() == "split" && has_valid_file => Some("data.valid replaces [split]"),
            "data.train_on_valid" | "data.allow_overlap" if !has_valid_file => Some("data.valid is not set"),
            "data.half_life" if config.predicts_ratings() && config.data.half_life.is_fixed_duration() => {
                Some("explicit feedback does not weigh ratings by age")
            }
            "data.min_rating"
                if config.predicts_ratings() && matches!(config.data.min_rating, super::MinRating::AtLeast(_)) =>
            {
                Some("explicit feedback predicts every rating")
            }
            "split.valid" | "split.test" | "split.folds" if has_no_split => Some("split.method is none"),
            "split.valid" if is_cross_validated => Some("split.folds determines the size of the validation sets"),
            "split.test" if config.split.has_test_cutoff() => Some("split.test_from defines the test set"),
            "split.column" if is_random_split => Some("split.method is not time or group"),
            // This setting says whether the split column is also a feature.
            "split.use_column" if is_random_split || config.split.column.is_none() => Some("no column splits the rows"),
            "split.valid" if has_validation_cutoff => Some("split.valid_from defines the validation set"),
            "split.valid_from" | "split.test_from" | "split.gap" if !may_split_by_time => {
                Some("split.method is not time")
            }
            // This setting asks for an out-of-time score, which is measured on the latest rows.
            "eval.latest"
                if matches!(config.eval.latest, super::OutOfTimeScore::ByColumn(_))
                    && !config.has_random_validation_split() =>
            {
                Some("the validation rows are not drawn at random")
            }
            "eval.early_stopping" if config.eval.early_stopping > 0 => config.why_no_validation(),
            "model.rp3_alpha" | "model.rp3_beta" if config.model.similarity != super::Similarity::Rp3Beta => {
                Some("model.similarity is not rp3beta")
            }
            "model.final_seeds" if config.model.final_seeds > 1 && !config.model.final_fit => {
                Some("model.final_fit is false")
            }
            "model.max_change" if config.model.init.is_none() => Some("model.init is not set"),
            "model.quantile" if objective_is_not(Objective::Quantile) => Some("model.objective is not quantile"),
            "model.huber_delta" if objective_is_not(Objective::Huber) => Some("model.objective is not huber"),
            "model.tweedie_power" if objective_is_not(Objective::Tweedie) => Some("model.objective is not tweedie"),
            _ => None,
        }
    }

    /// Like [`Setting::assign`], but from typed text. Unlike [`Setting::set_text`], it updates no other setting.
    fn assign_text(&self, config: &mut Config, text: &str) -> Result<(), String> {
        self.assign(config, self.text_to_toml(text).as_ref())
    }

    /// Parses a value that was typed in a form or on the command line. Empty text gives `None`, which restores the
    /// default.
    pub(super) fn text_to_toml(&self, text: &str) -> Option<Value> {
        Some(text.trim()).filter(|text| !text.is_empty()).map(|text| self.field.text_to_toml(text))
    }

    /// Sets this setting alone. `None` restores its default.
    pub(super) fn assign(&self, config: &mut Config, value: Option<&Value>) -> Result<(), String> {
        let Some(value) = value else {
            self.field.copy(&config.defaults_with_inferred_kind(), config);
            return Ok(());
        };
        aliases::translate_foreign_value(self.key, value, config)
            .and_then(|value| self.field.set(config, &value))
            .map_err(|reason| format!("{} {reason}", self.key))
    }
}

/// Splits a key into its section, which is empty for a top-level key, and its name.
pub(super) fn split_key(key: &str) -> (&str, &str) {
    key.split_once('.').unwrap_or(("", key))
}

/// A type-erased [`Field`], so that one table can hold fields of every type.
pub(super) trait FieldAccess: Sync {
    /// The setting's value as TOML, or `None` if it is unset.
    fn get(&self, config: &Config) -> Option<Value>;
    fn set(&self, config: &mut Config, value: &Value) -> Result<(), String>;
    /// Copies the setting's value, and whether it is `auto`, from one config to another.
    fn copy(&self, from: &Config, to: &mut Config);
    fn is_equal(&self, one: &Config, other: &Config) -> bool;
    /// Whether the setting is `auto`, so that its value is still to be chosen from the data.
    fn is_automatic(&self, config: &Config) -> bool;
    /// Parses text that the user typed.
    fn text_to_toml(&self, text: &str) -> Value;
    /// Describes the valid values.
    fn valid_values_text(&self) -> String;
    fn choices(&self) -> Vec<&'static str>;
}

/// Connects a setting to its field of [`Config`], and to the value type that parses and writes the field.
pub(super) struct Field<K: ValueType> {
    pub key: &'static str,
    /// Whether the setting has [`Attribute::MayBeAuto`].
    pub may_be_auto: bool,
    pub value_type: K,
    pub field_ref: fn(&Config) -> &K::Parsed,
    pub field_mut: fn(&mut Config) -> &mut K::Parsed,
}

impl<K: ValueType> FieldAccess for Field<K> {
    fn get(&self, config: &Config) -> Option<Value> {
        if self.is_automatic(config) { Some("auto".into()) } else { self.value_type.write((self.field_ref)(config)) }
    }

    fn set(&self, config: &mut Config, value: &Value) -> Result<(), String> {
        if self.may_be_auto && is_auto_value(value) {
            // Restore the default, which is `auto` for each kind of model that can choose the value from the data.
            self.copy(&config.defaults_with_inferred_kind(), config);
            return Ok(());
        }
        *(self.field_mut)(config) =
            self.value_type.read(value).map_err(|invalid| invalid.explain(&self.valid_values_text(), value))?;
        config.auto_settings.set_automatic(self.key, false);
        Ok(())
    }

    fn copy(&self, from: &Config, to: &mut Config) {
        (self.field_mut)(to).clone_from((self.field_ref)(from));
        to.auto_settings.set_automatic(self.key, from.auto_settings.contains(self.key));
    }

    fn is_equal(&self, one: &Config, other: &Config) -> bool {
        (self.field_ref)(one) == (self.field_ref)(other) && self.is_automatic(one) == self.is_automatic(other)
    }

    fn is_automatic(&self, config: &Config) -> bool {
        // While a setting is `auto`, its field holds the value from `Config::default()` as a placeholder. If the field
        // holds another value, code has assigned to it without updating `auto_settings`.
        let holds_placeholder = || (self.field_ref)(config) == (self.field_ref)(&Config::default());
        // A setting is never `auto` for a kind of model that has no rule for choosing it from the data.
        config.auto_settings.contains(self.key) && config.has_automatic_rule(self.key) && holds_placeholder()
    }

    fn text_to_toml(&self, text: &str) -> Value {
        if self.may_be_auto && is_auto_text(text) { "auto".into() } else { self.value_type.text_to_toml(text) }
    }

    fn valid_values_text(&self) -> String {
        if self.may_be_auto {
            format!("{}, or auto", self.value_type.valid_values_text())
        } else {
            self.value_type.valid_values_text()
        }
    }

    fn choices(&self) -> Vec<&'static str> {
        self.value_type.choices()
    }
}
