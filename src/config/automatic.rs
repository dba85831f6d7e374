//! Tracks which of the settings with [`Attribute::MayBeAuto`] are `auto`, and so are chosen from the training data.
//!
//! Until the data has been read, the field of such a setting holds its *fixed default*, a constant that does not depend
//! on the data. The setting keeps that value if `model.auto_defaults` is false. The rules that choose values from the
//! data are in [`tree_defaults`](super::tree_defaults) for trees, and in
//! [`interaction_defaults`](super::interaction_defaults) for recommenders.

use std::collections::BTreeSet;

use toml_edit::Value;

use super::applicability::Scope;
use super::{Attribute, Config, ModelKind, SETTINGS, Setting};

/// The keys of the settings that are `auto`.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct AutoSettings(BTreeSet<&'static str>);

impl Default for AutoSettings {
    /// The settings that are `auto` by default for trees.
    fn default() -> Self {
        let is_auto_for_trees =
            |setting: &&Setting| setting.has(Attribute::MayBeAuto) && ModelKind::Trees.has_scope(setting.scope);
        Self(SETTINGS.iter().filter(is_auto_for_trees).map(|setting| setting.key).collect())
    }
}

impl AutoSettings {
    pub const NONE: Self = Self(BTreeSet::new());

    /// The settings that are `auto` by default for the kind of model in `config`.
    pub(super) fn defaults_for(config: &Config) -> Self {
        Self(Attribute::MayBeAuto.setting_keys().filter(|key| config.has_automatic_rule(key)).collect())
    }

    pub(super) fn contains(&self, key: &str) -> bool {
        self.0.contains(key)
    }

    pub fn set_automatic(&mut self, key: &'static str, is_automatic: bool) {
        if is_automatic {
            self.0.insert(key);
        } else {
            self.0.remove(key);
        }
    }
}

impl Config {
    /// Whether the setting is `auto`. It stops being `auto` once another value is assigned to its field.
    pub fn is_automatic(&self, key: &str) -> bool {
        Setting::find(key).is_some_and(|setting| setting.field.is_automatic(self))
    }

    /// Whether this kind of model has a rule that chooses the value of the setting `key` from the data. The setting
    /// must have [`Attribute::MayBeAuto`].
    pub(super) fn has_automatic_rule(&self, key: &str) -> bool {
        match key {
            "model.factors" => Scope::AlsAndBpr.covers(self) && !self.predicts_ratings(),
            "model.alpha" => Scope::ImplicitAls.covers(self),
            _ => self.model.kind.has_trees(),
        }
    }
}

pub(super) fn is_auto_text(text: &str) -> bool {
    text.trim().trim_matches(['"', '\'']).eq_ignore_ascii_case("auto")
}

pub(super) fn is_auto_value(value: &Value) -> bool {
    value.as_str().is_some_and(is_auto_text)
}

#[cfg(test)]
mod tests {
    use crate::config::Config;
    use crate::config::tests::config_from_text;

    #[test]
    fn auto_and_a_value_equal_to_the_fixed_default_stay_distinct_when_saved() {
        let config =
            config_from_text(config_from_text("model.learning_rate = 0.1\nmodel.max_depth = 'auto'").to_toml());
        assert!(!config.is_automatic("model.learning_rate"));
        assert!(config.is_automatic("model.max_depth"));
        assert!(config.is_automatic("split.folds"));
    }

    #[test]
    fn setting_a_split_option_turns_off_automatic_folds() {
        assert!(!config_from_text("split.valid = 0.2").is_automatic("split.folds"));
        assert!(config_from_text("split.test = 0.1\nsplit.folds = 'auto'").is_automatic("split.folds"));
    }

    #[test]
    fn auto_is_off_for_format_1_for_bpr_rounds_and_for_assigned_fields() {
        // Format 1 is the config format of Hothouse 0.1.0.
        assert!(!config_from_text("format = 1").is_automatic("model.rounds"));
        let bpr_default_rounds = 200;
        assert_eq!(config_from_text("model.kind = 'bpr'\nmodel.rounds = 'auto'").model.rounds, bpr_default_rounds);
        let mut config = Config::default();
        config.model.rounds = 7;
        assert_eq!(config_from_text(config.to_toml()).model.rounds, 7);
    }
}
