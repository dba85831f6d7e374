//! Auto-detected properties of a file, each with the setting that overrides it.

use serde::{Deserialize, Serialize};

use crate::config::{Config, Setting};

/// The settings whose detected value can be pinned (written into a config). Each of them accepts the text in
/// [`DetectedProperty::value`] unchanged.
const PINNABLE_SETTINGS: [&str; 8] =
    ["format", "sheet", "encoding", "separator", "skip_lines", "header", "decimal", "date_order"];

/// One property of a file that was detected rather than configured.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct DetectedProperty {
    /// The property's name, such as `separator`.
    pub what: String,
    /// The value as the setting spells it, such as `semicolon`. It may be text from the user's file.
    pub value: String,
    /// The setting that overrides the property, such as `data.separator`. `None` if no setting does, as for
    /// compression.
    pub setting: Option<String>,
    /// Whether files or columns differ in this property, in which case `value` lists every value.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub varies: bool,
}

impl DetectedProperty {
    /// A detected property that the `[data]` setting of the same name overrides.
    pub(in crate::data) fn overridable(what: &str, value: impl ToString) -> Self {
        Self::overridable_by(what, value, &format!("data.{what}"))
    }

    pub(in crate::data) fn overridable_by(what: &str, value: impl ToString, setting: &str) -> Self {
        Self { setting: Some(setting.to_owned()), ..Self::without_setting(what, value) }
    }

    pub(in crate::data) fn without_setting(what: &str, value: impl ToString) -> Self {
        Self { what: what.to_owned(), value: value.to_string(), setting: None, varies: false }
    }

    /// Merges the properties of several files or columns into one entry per property.
    pub fn merge(properties: impl IntoIterator<Item = Self>) -> Vec<Self> {
        // Each merged property is paired with the distinct values that it has had.
        let mut merged: Vec<(Self, Vec<String>)> = Vec::new();
        for property in properties {
            match merged.iter_mut().find(|(existing, _)| existing.what == property.what) {
                Some((_, values)) if values.contains(&property.value) => {}
                Some((existing, values)) => {
                    existing.varies = true;
                    existing.value = format!("{}; {}", existing.value, property.value);
                    values.push(property.value);
                }
                None => merged.push((property.clone(), vec![property.value])),
            }
        }
        merged.into_iter().map(|(property, _)| property).collect()
    }

    /// Writes the value into the config, so that the config's files are always read the same way, even if a later
    /// version of Hothouse would detect another value.
    pub fn pin_in_config(&self, config: &mut Config) {
        let is_pinnable = !self.varies && PINNABLE_SETTINGS.contains(&self.what.as_str());
        if let Some(setting) = self.setting.as_deref().filter(|_| is_pinnable).and_then(Setting::find) {
            // A value that the setting refuses is left to be detected again.
            setting.set_text(config, &self.value).ok();
        }
    }
}
