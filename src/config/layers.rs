//! Tracks where each setting's value came from, and fills in the defaults of the settings that were not set.
//!
//! Each source of values is called a *layer*. From the lowest priority to the highest, the layers are:
//!
//! 1. the defaults of the kind of model (a config in format 1, which Hothouse 0.1.0 wrote, keeps that version's);
//! 2. `--preset plain`, which restores the defaults of 0.1.0;
//! 3. the config file;
//! 4. any other preset;
//! 5. `--set`, a flag, or the settings form of the workbench (the terminal UI).
//!
//! A setting is *explicit* if any of layers 2 to 5 has set it.

use std::collections::BTreeMap;

use toml_edit::Value;

use super::{Attribute, AutoSettings, Config, Feedback, ModelKind, Preset, SETTINGS, Setting, migration};

/// Where the value of a setting came from, if it is not a default.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum ConfigLayer {
    File,
    Preset,
    /// `--set`, a flag, the workbench's form, or code that assigned to the field.
    Override,
}

#[derive(Debug, Clone, Default)]
pub struct ConfigLayers {
    /// The layer that set each setting, by the setting's key. A setting that is absent has its default.
    layer_by_key: BTreeMap<&'static str, ConfigLayer>,
    /// The last preset that was applied. It is applied again when the kind of model changes.
    preset: Option<&'static Preset>,
}

/// Layers always compare equal, because two configs with the same values train the same model, wherever those values
/// came from.
impl PartialEq for ConfigLayers {
    fn eq(&self, _: &Self) -> bool {
        true
    }
}

impl Config {
    /// Where the setting's value came from, or `None` if it is a default.
    pub fn layer_that_set(&self, setting: &Setting) -> Option<ConfigLayer> {
        let mut config = self.clone();
        config.mark_non_defaults_as_explicit();
        config.layers.layer_by_key.get(setting.key).copied()
    }

    /// The keys of the settings that were set, rather than left to the defaults or the data.
    pub fn explicit_keys(&self) -> Vec<String> {
        let mut config = self.clone();
        config.mark_non_defaults_as_explicit();
        let is_explicit = |setting: &&Setting| config.layers.layer_by_key.contains_key(setting.key);
        self.applicable_settings().filter(is_explicit).map(|setting| setting.key.to_owned()).collect()
    }

    /// Resets every setting that is not in `keys` to its default.
    pub fn reset_all_except(&mut self, keys: &[String]) {
        self.edit_and_update_defaults(|config| {
            config.layers.layer_by_key.retain(|key, _| keys.iter().any(|kept_key| kept_key == key))
        });
    }

    /// Changes the kind of model. Explicit settings carry over, unless they were evidently meant for the old kind. For
    /// example, a value is dropped if the new kind refuses it, or if it came from a file and the two kinds have
    /// different defaults for the setting.
    pub fn set_kind(&mut self, kind: ModelKind, feedback: Feedback) {
        self.edit_and_update_defaults(|config| {
            let old = config.clone();
            config.model.kind = kind;
            config.model.feedback = feedback;
            // ALS counts as a different kind when it predicts ratings, and `model_kind_text` makes that distinction.
            let is_same_kind = config.model_kind_text() == old.model_kind_text();
            if is_same_kind {
                return;
            }
            let (old_defaults, new_defaults) = (old.effective_defaults(), config.effective_defaults());
            let has_different_metrics = old.predicts_ratings() != config.predicts_ratings()
                || old.model.kind.is_recommender() != kind.is_recommender();
            for setting in SETTINGS {
                let is_from_file = config.layers.layer_by_key.get(setting.key) == Some(&ConfigLayer::File);
                let is_for_old_kind = setting.has(Attribute::ScaleDependsOnKind)
                    || (setting.key == "eval.metrics" && has_different_metrics)
                    || (is_from_file && !setting.field.is_equal(&old_defaults, &new_defaults))
                    || setting.why_value_unsupported(config).is_some();
                if is_for_old_kind {
                    config.layers.layer_by_key.remove(setting.key);
                }
            }
            if let Some(preset) = config.layers.preset {
                let overrides_explicit_values = false;
                config.set_preset_values(preset, overrides_explicit_values);
            }
        });
    }

    /// Applies `preset` in place of any earlier preset. A setting that is in neither preset is unchanged.
    pub fn apply_preset(&mut self, preset: &'static Preset) {
        let overrides_explicit_values = preset.overrides_config;
        self.edit_and_update_defaults(|config| config.set_preset_values(preset, overrides_explicit_values));
    }

    fn set_preset_values(&mut self, preset: &'static Preset, overrides_explicit_values: bool) {
        self.layers.preset = Some(preset);
        self.layers.layer_by_key.retain(|_, layer| *layer != ConfigLayer::Preset);
        for (setting, value) in preset.values_for(self) {
            if overrides_explicit_values || !self.layers.layer_by_key.contains_key(setting.key) {
                // This cannot fail: a test in `presets.rs` checks that every preset's values are accepted.
                self.set(setting, value.as_ref(), ConfigLayer::Preset).ok();
            }
        }
    }

    /// Calls `change`, and then recomputes the default of every setting that is not explicitly set. Code that changes a
    /// setting by its key must do so inside `change`.
    pub(super) fn edit_and_update_defaults<T>(&mut self, change: impl FnOnce(&mut Self) -> T) -> T {
        self.mark_non_defaults_as_explicit();
        let result = change(self);
        let effective_defaults = self.effective_defaults();
        for setting in SETTINGS.iter().filter(|setting| !setting.has(Attribute::ChoosesOtherDefaults)) {
            if !self.layers.layer_by_key.contains_key(setting.key) {
                setting.field.copy(/* from */ &effective_defaults, /* to */ self);
            }
        }
        result
    }

    /// Sets one setting, or unsets it if `value` is `None`. Call it inside [`Config::edit_and_update_defaults`].
    pub(super) fn set(&mut self, setting: &Setting, value: Option<&Value>, layer: ConfigLayer) -> Result<(), String> {
        setting.assign(self, value)?;
        match value {
            Some(_) => self.layers.layer_by_key.insert(setting.key, layer),
            None => self.layers.layer_by_key.remove(setting.key),
        };
        Ok(())
    }

    /// A config with the default of every setting, given this config's kind of model and explicit settings.
    fn effective_defaults(&self) -> Self {
        let mut effective_defaults = Self::defaults(self.model.kind, self.model.feedback);
        if self.migrated_from.is_some() {
            migration::apply_format_1_defaults(&mut effective_defaults);
        }
        // Leaf-wise trees have no depth limit by default.
        if self.model.max_leaves > 0 {
            effective_defaults.model.max_depth = 0;
            effective_defaults.auto_settings.set_automatic("model.max_depth", false);
        }
        let layer_by_key = &self.layers.layer_by_key;
        // By default the number of cross-validation folds is `auto`, that is, chosen from the data. But a user who
        // configures the split gets a single split, unless they also ask for folds.
        let configures_split = |key: &str| match key {
            "split.folds" => false,
            // `None` is `auto`, which leaves the method to be chosen from the data.
            "split.method" => self.split.method.is_some(),
            _ => key.starts_with("split."),
        };
        if layer_by_key.keys().any(|key| configures_split(key)) {
            effective_defaults.auto_settings.set_automatic("split.folds", false);
        }
        // With `model.auto_defaults = false`, no setting is `auto` by default.
        let uses_auto_defaults = if layer_by_key.contains_key("model.auto_defaults") {
            self.model.auto_defaults
        } else {
            effective_defaults.model.auto_defaults
        };
        if !uses_auto_defaults {
            effective_defaults.auto_settings = AutoSettings::NONE;
        }
        effective_defaults
    }

    /// Marks every field that differs from its default as explicitly set. This catches fields that code has assigned
    /// directly, as the workbench does when the user picks the target column.
    fn mark_non_defaults_as_explicit(&mut self) {
        let effective_defaults = self.effective_defaults();
        for setting in SETTINGS {
            if !setting.field.is_equal(self, &effective_defaults) {
                self.layers.layer_by_key.entry(setting.key).or_insert(ConfigLayer::Override);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::config::ConfigDraft;
    use crate::config::tests::{config_from_text, load_with_flags};

    fn with_preset(file_text: &str, preset: &str, assignments: &[&str]) -> Config {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("run.toml");
        std::fs::write(&path, file_text).unwrap();
        let mut draft = ConfigDraft::from_source(&path).unwrap();
        draft.preset = Some(Preset::find(preset).unwrap());
        assignments.iter().for_each(|assignment| draft.set(assignment).unwrap());
        draft.finish().unwrap()
    }

    fn set_from_form(config: &mut Config, key: &str, text: &str) {
        Setting::find(key).unwrap().set_text(config, text).unwrap();
    }

    /// Sweeps `model.max_leaves` over `leaf_limits`, saves and rereads the config as a worker would, and returns each
    /// trial's `max_depth`.
    fn trial_depths(mut config: Config, leaf_limits: &str) -> Vec<u32> {
        config.add_sweep_axis(&format!("model.max_leaves={leaf_limits}")).unwrap();
        config_from_text(config.to_toml())
            .trials_known_in_advance()
            .unwrap()
            .iter()
            .map(|trial| trial.config.model.max_depth)
            .collect()
    }

    #[test]
    fn explicit_max_depth_is_kept_when_max_leaves_is_set() {
        assert_eq!(trial_depths(load_with_flags("", &["model.max_depth=6"]).unwrap(), "15,31"), [6, 6]);
        assert_eq!(with_preset("model.max_depth = 6\nmodel.max_leaves = 31", "quick", &[]).model.max_depth, 6);
        let mut form_config = Config::default();
        set_from_form(&mut form_config, "model.max_depth", "6");
        set_from_form(&mut form_config, "model.max_leaves", "31");
        assert_eq!(form_config.model.max_depth, 6);
        set_from_form(&mut form_config, "model.max_depth", "0");
        set_from_form(&mut form_config, "model.max_leaves", "");
        assert_eq!(form_config.model.max_depth, 0);
    }

    #[test]
    fn a_trial_gets_the_same_depth_limit_as_a_single_run() {
        // The default depth is 6, or 0 (no limit) with a limit on leaves. The `small` preset sets a depth of 4.
        assert_eq!(trial_depths(Config::default(), "0,31"), [6, 0]);
        assert_eq!(trial_depths(with_preset("", "small", &[]), "15,31"), [4, 4]);
    }

    #[test]
    fn a_preset_changes_only_the_settings_that_it_names() {
        let file_text = "[model]\nmax_depth = 9\nsubsample = 0.5\nrounds = 7\nlearning_rate = 0.01";
        let model = with_preset(file_text, "quick", &["model.learning_rate=0.2"]).model;
        assert_eq!((model.max_depth, model.subsample), (9, 0.5));
        assert_eq!((model.rounds, model.learning_rate), (100, 0.2));
        assert_eq!(with_preset(file_text, "default", &[]), Config::default());
    }

    #[test]
    fn a_preset_replaces_an_earlier_one_and_follows_the_kind_of_model() {
        let mut form_config = with_preset("model.l1 = 3", "thorough", &[]);
        form_config.apply_preset(Preset::find("quick").unwrap());
        assert_eq!(form_config, with_preset("model.l1 = 3", "quick", &[]));
        set_from_form(&mut form_config, "model.kind", "bpr");
        // These are the `quick` preset's values for BPR.
        assert_eq!((form_config.model.rounds, form_config.model.factors), (40, 32));
    }

    #[test]
    fn changing_the_model_kind_drops_file_values_whose_default_differs() {
        let mut form_config = config_from_text("seed = 5\n[model]\nkind = 'svd'\nfactors = 3\nrounds = 7");
        set_from_form(&mut form_config, "model.kind", "als");
        assert_eq!(form_config, config_from_text("seed = 5\nmodel.kind = 'als'"));
    }
}
