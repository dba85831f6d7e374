//! What a setting affects. Each entry of the settings table lists its own attributes.

use super::{SETTINGS, Setting};

/// In each variant's comment, "it" is the setting that has the attribute.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Attribute {
    /// It decides what is predicted, or how much each row counts. Scores are comparable only between runs that have the
    /// same value.
    DefinesTarget,
    /// It decides which rows are scored. Scores are comparable only between runs with the same value.
    DefinesSplit,
    /// It is part of a factorization's training loss. Losses are comparable only between runs with the same value.
    DefinesLoss,
    /// It has no effect on the rounds already trained, so `resume` may change it. `resume` may also change any setting
    /// in `[memory]`.
    Resumable,
    /// It may be `auto`, which chooses its value from the data. That is the default for each kind of model that has a
    /// rule for choosing it.
    Automatic,
    /// Setting it determines which kind of model a config is for.
    ChoosesKind,
    /// The defaults of the other settings depend on it, so it is resolved before them.
    ChoosesDefaults,
    /// The default metrics depend on it.
    ChoosesMetrics,
    /// Its scale differs so much between kinds of model that a value set for one kind is not carried to another.
    KindSpecific,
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
    pub fn keys(self) -> impl Iterator<Item = &'static str> {
        SETTINGS.iter().filter(move |setting| setting.has(self)).map(|setting| setting.key)
    }

    /// Whether the setting with this key has this attribute.
    pub fn applies_to_key(self, key: &str) -> bool {
        Setting::find(key).is_some_and(|setting| setting.has(self))
    }
}
