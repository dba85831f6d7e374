//! Attributes of settings, which say what a setting affects and when it may change. Each entry of the settings table
//! (`settings_table.rs`) lists its own attributes.

use super::{SETTINGS, Setting};

/// In each variant's comment, "it" is the setting that has the attribute.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Attribute {
    /// It decides what is predicted, or how much each row counts. Scores are comparable only between runs that have the
    /// same value.
    DefinesTarget,
    /// It decides which rows are scored. Scores are comparable only between runs with the same value.
    DefinesScoredRows,
    /// It is part of the training loss of a matrix factorization. Losses are comparable only between runs with the same
    /// value.
    DefinesLoss,
    /// It has no effect on the rounds already trained, so `hothouse resume` may change it. The settings in `[memory]`
    /// may be changed on resuming even without this attribute.
    Resumable,
    /// It may be `auto`, which means that its value is chosen from the data. It defaults to `auto` if the kind of model
    /// has a rule for choosing the value.
    MayBeAuto,
    /// Giving it a value determines which kind of model (trees, ALS and so on) a config is for.
    ChoosesKind,
    /// The defaults of the other settings depend on it, so it is resolved before them.
    ChoosesOtherDefaults,
    /// The default metrics depend on it.
    ChoosesMetrics,
    /// Its scale differs so much between kinds of model that a value set for one kind is not carried to another.
    ScaleDependsOnKind,
    /// A sweep may vary it although it is outside `[model]`.
    Sweepable,
    /// A sweep may not vary it although it is in `[model]`.
    NotSweepable,
    /// It changes how the data is prepared although it is outside `[data]`, so a sweep prepares the data again for each
    /// of its values.
    ChangesData,
}

impl Setting {
    pub fn has(&self, attribute: Attribute) -> bool {
        self.attributes.contains(&attribute)
    }
}

impl Attribute {
    /// The keys of the settings that have this attribute, in the table's order.
    pub fn setting_keys(self) -> impl Iterator<Item = &'static str> {
        SETTINGS.iter().filter(move |setting| setting.has(self)).map(|setting| setting.key)
    }

    /// Whether the setting with this key has this attribute.
    pub fn belongs_to_setting(self, key: &str) -> bool {
        Setting::find(key).is_some_and(|setting| setting.has(self))
    }
}
