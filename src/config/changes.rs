//! Lists the settings that differ between configs, and applies `--set` assignments to a config.

use serde::Serialize;

use super::{Config, ConfigLayer, SETTINGS, Setting, aliases, key_errors};
use crate::support::error::{Error, Result};

#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
pub struct SettingDifference {
    pub key: &'static str,
    /// The value in each config, as a person would type it. Empty where the setting is unset or has no effect.
    pub values: Vec<String>,
}

impl Config {
    /// The settings that are not the same in all of `configs`, in the order of `SETTINGS`.
    pub fn differences(configs: &[Self]) -> Vec<SettingDifference> {
        let text_unless_ignored = |setting: &Setting, config| {
            if setting.why_ignored(config).is_some() { String::new() } else { setting.value_text(config) }
        };
        let per_setting = SETTINGS.iter().map(|setting| SettingDifference {
            key: setting.key,
            values: configs.iter().map(|config| text_unless_ignored(setting, config)).collect(),
        });
        per_setting.filter(|difference| difference.values.iter().any(|value| *value != difference.values[0])).collect()
    }

    /// Applies each `KEY=VALUE` of `--set`. Relative paths are resolved from the current folder.
    pub fn with_assignments(mut self, assignments: &[String]) -> Result<Self> {
        let to_error = |why: String| Error::input(format!("--set: {why}"));
        for assignment in assignments {
            let (key, text) = key_errors::split_assignment(assignment)?;
            let setting = Setting::find(key).ok_or_else(|| {
                to_error(key_errors::explain_unknown_key(key, Some(&self), /* is_in_file */ false))
            })?;
            if !setting.applies(&self) {
                return Err(to_error(key_errors::explain_inapplicable(setting, key, &self)));
            }
            let value = setting.text_to_toml(text).map(|value| aliases::translate_alias_value(key, value));
            let value = value.transpose().map_err(to_error)?;
            self.edit_and_update_defaults(|config| config.set(setting, value.as_ref(), ConfigLayer::Override))
                .map_err(to_error)?;
        }
        self.resolve_paths(".".as_ref());
        Ok(self)
    }
}
