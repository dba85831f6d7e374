//! Presets: named sets of settings that trade time and memory against score.

use toml_edit::Value;

use super::ModelKind::{Bpr, Graph, Neighbors, Svd};
use super::applicability::Scope::{self, Als, Only, Trees, WithFactors};
use super::{Config, Setting};
use crate::support::error::{Error, Result};

/// Each entry is a scope (the kinds of model that the entry applies to), a setting's key, and the setting's value as
/// `--set` takes it.
pub(super) type ScopedSettingValues = &'static [(Scope, &'static str, &'static str)];

#[derive(Debug)]
pub struct Preset {
    pub name: &'static str,
    pub help: &'static str,
    /// If true, the preset's values replace even those that the user set. If false, they replace only defaults.
    pub(super) overrides_config: bool,
    /// This is `None` only for the preset named `default`, which unsets every setting that another preset sets.
    values: Option<ScopedSettingValues>,
}

/// The defaults of Hothouse 0.1.0, where they differ from today's. They train a single model, with hyperparameters that
/// do not depend on the data. These are the `plain` preset's values.
pub(super) const PLAIN_PRESET_VALUES: ScopedSettingValues = &[
    (Scope::WithL2Penalty, "model.auto_defaults", "false"),
    // The time or group column that splits the rows is not a feature.
    (Trees, "split.use_column", "no"),
    // No out-of-time score is measured on the latest rows.
    (Trees, "eval.latest", "off"),
    (Trees, "model.l2", "1.0"),
    (Trees, "model.min_child_weight", "1.0"),
    (Trees, "model.min_category_rows", "10"),
    // Sample weights are read as row counts if they are small integers.
    (Trees, "model.weight_kind", "detect"),
    (Trees, "model.outliers", "keep"),
    (Only(Neighbors), "model.similarity", "tfidf"),
    // There is no target encoding, and no column is treated as free text.
    (Trees, "features.statistics", "false"),
    (Trees, "data.text", "[]"),
    // The timestamp and item name columns are guessed from their names, but the value column is not.
    (Scope::Interactions, "data.guess", "time, label"),
    (Scope::Interactions, "data.value_scale", "1.0"),
    (Scope::Interactions, "data.half_life", "off"),
    (Scope::Interactions, "data.min_rating", "off"),
    (Scope::All, "model.final_fit", "false"),
];

pub static PRESETS: &[Preset] = &[
    Preset { name: "default", help: "Undoes any other preset", overrides_config: true, values: None },
    Preset {
        name: "quick",
        help: "A first look: few rounds of a small model",
        overrides_config: true,
        values: Some(&[
            (Trees, "model.rounds", "100"),
            (Trees, "model.learning_rate", "0.3"),
            (Trees, "eval.early_stopping", "10"),
            (Als, "model.rounds", "5"),
            (Als, "model.factors", "32"),
            (Only(Bpr), "model.rounds", "40"),
            (Only(Bpr), "model.factors", "32"),
            (Only(Svd), "model.rounds", "3"),
            (Only(Neighbors), "model.neighbors", "50"),
            (Only(Graph), "model.factors", "64"),
            (Only(Graph), "model.power_iterations", "4"),
            (Only(Graph), "model.sharpening", "0"),
        ]),
    },
    Preset {
        name: "thorough",
        help: "Many rounds of a larger model, ended by early stopping",
        overrides_config: true,
        values: Some(&[
            (Trees, "model.rounds", "20000"),
            (Trees, "model.learning_rate", "0.015"),
            (Trees, "model.subsample", "0.8"),
            (Trees, "eval.early_stopping", "300"),
            (Als, "model.rounds", "40"),
            (Als, "model.factors", "128"),
            (Only(Bpr), "model.rounds", "800"),
            (Only(Bpr), "model.factors", "128"),
            (Only(Bpr), "eval.early_stopping", "100"),
            (Only(Svd), "model.rounds", "30"),
            (Only(Neighbors), "model.neighbors", "500"),
            (Only(Graph), "model.power_iterations", "30"),
        ]),
    },
    Preset {
        name: "small",
        help: "A model that is small to keep and quick to serve",
        overrides_config: true,
        values: Some(&[
            (Trees, "model.rounds", "200"),
            (Trees, "model.learning_rate", "0.1"),
            (Trees, "model.max_depth", "4"),
            (Trees, "model.max_bins", "64"),
            (WithFactors, "model.factors", "16"),
            (Only(Neighbors), "model.neighbors", "20"),
        ]),
    },
    Preset {
        name: "plain",
        help: "One model with the fixed defaults of 0.1.0, for comparing with other libraries",
        overrides_config: false,
        values: Some(PLAIN_PRESET_VALUES),
    },
];

impl Preset {
    pub fn find(name: &str) -> Result<&'static Self> {
        PRESETS.iter().find(|preset| preset.name.eq_ignore_ascii_case(name)).ok_or_else(|| {
            let names: Vec<_> = PRESETS.iter().map(|preset| preset.name).collect();
            Error::input(format!("there is no preset \"{name}\". Choose from {}", names.join(", ")))
        })
    }

    /// The preset's values for the kind of model in `config`. `None` unsets a setting.
    pub(super) fn values_for(&self, config: &Config) -> Vec<(&'static Setting, Option<Value>)> {
        match self.values {
            Some(values) => applicable_values(config, values),
            None => {
                let other_presets = PRESETS.iter().filter_map(|preset| preset.values);
                other_presets
                    .flat_map(|values| applicable_values(config, values))
                    .map(|(setting, _)| (setting, None))
                    .collect()
            }
        }
    }
}

/// The entries of `values` that apply to the kind of model in `config`, parsed.
pub(super) fn applicable_values(
    config: &Config,
    values: &[(Scope, &str, &str)],
) -> Vec<(&'static Setting, Option<Value>)> {
    let applicable = values.iter().filter(|(scope, ..)| scope.covers(config));
    applicable
        .filter_map(|(_, key, text)| Setting::find(key).map(|setting| (setting, setting.text_to_toml(text))))
        .collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn preset_values_are_applied_and_the_default_preset_undoes_them() {
        for defaults in Config::defaults_of_every_model() {
            let mut config = defaults.clone();
            for preset in PRESETS {
                config.apply_preset(preset);
                for (_, key, text) in
                    preset.values.unwrap_or_default().iter().filter(|(scope, ..)| scope.covers(&config))
                {
                    let setting = Setting::find(key).unwrap();
                    assert!(setting.applies(&config), "{} {key}", preset.name);
                    let mut expected = config.clone();
                    setting.set_text(&mut expected, text).unwrap();
                    assert_eq!(config, expected, "{} {key}", preset.name);
                }
            }
            config.apply_preset(Preset::find("Default").unwrap());
            assert_eq!(config, defaults);
        }
    }
}
