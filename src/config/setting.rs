//! One row of the settings table: its names, its help, and its way in and out of a [`Config`].

use toml_edit::Value;

use super::kinds::Kind;
use super::{Config, SETTINGS, SplitMethod};
use crate::error::{Error, Result};

pub struct Setting {
    /// Such as `model.rounds`.
    pub key: &'static str,
    /// Other libraries' names for it, which work in the same section.
    pub aliases: &'static [&'static str],
    pub help: &'static str,
    pub(super) field: &'static dyn Access,
}

impl Setting {
    /// The setting with this key or alias.
    pub fn find(key: &str) -> Option<&'static Self> {
        let (section, name) = split_key(key);
        SETTINGS.iter().find(|setting| setting.section() == section && setting.names().any(|known| known == name))
    }

    /// `model` for `model.rounds`, and empty for `seed`.
    pub fn section(&self) -> &'static str {
        split_key(self.key).0
    }

    /// `rounds` for `model.rounds`.
    pub fn name(&self) -> &'static str {
        split_key(self.key).1
    }

    pub(super) fn names(&self) -> impl Iterator<Item = &'static str> {
        std::iter::once(self.name()).chain(self.aliases.iter().copied())
    }

    /// What it takes, in words that complete "must be …".
    pub fn range(&self) -> String {
        self.field.range()
    }

    /// The words to pick one from; empty when the value is typed.
    pub fn choices(&self) -> Vec<&'static str> {
        self.field.choices()
    }

    /// The value as a person would type it, which [`Setting::set_text`] reads back. Empty when unset.
    pub fn text(&self, config: &Config) -> String {
        let Some(value) = self.field.get(config) else { return String::new() };
        let bare = match &value {
            Value::Array(items) => items.iter().filter_map(Value::as_str).collect::<Vec<_>>().join(", "),
            other => other.as_str().map_or_else(|| other.to_string(), str::to_owned),
        };
        let mut read_back = config.clone();
        if self.assign_text(&mut read_back, &bare).is_ok() && read_back == *config { bare } else { value.to_string() }
    }

    pub fn default_text(&self) -> String {
        self.text(&Config::default())
    }

    /// Takes what was typed in a form: TOML, a bare word, or a list with commas. Empty text restores
    /// the default. On an error `config` is unchanged.
    pub fn set_text(&self, config: &mut Config, text: &str) -> Result<()> {
        let had_leaf_limit = config.model.max_leaves > 0;
        self.assign_text(config, text).map_err(Error::input)?;
        // A form cannot tell a default from a choice, so a depth left at its default counts as not set.
        let default_depth = Config::default().model.max_depth;
        match (had_leaf_limit, config.model.max_leaves > 0) {
            (false, true) if config.model.max_depth == default_depth => config.model.max_depth = 0,
            (true, false) if config.model.max_depth == 0 => config.model.max_depth = default_depth,
            _ => {}
        }
        Ok(())
    }

    /// Why the setting has no effect in `config`, if it has none.
    pub fn ignored(&self, config: &Config) -> Option<&'static str> {
        let has_valid_file = config.data.valid.is_some();
        let unsplit = config.split.method == Some(SplitMethod::None);
        match self.key {
            "split.method" | "split.valid" if has_valid_file => Some("data.valid replaces [split]"),
            "split.valid" if unsplit => Some("split.method is none"),
            "eval.early_stopping" if unsplit && !has_valid_file && config.eval.early_stopping > 0 => {
                Some("split.method is none, which leaves no validation rows")
            }
            _ => None,
        }
    }

    pub(super) fn assign_text(&self, config: &mut Config, text: &str) -> Result<(), String> {
        match text.trim() {
            "" => {
                self.field.reset(config);
                Ok(())
            }
            text => self.assign(config, &self.field.value_of(text)),
        }
    }

    pub(super) fn assign(&self, config: &mut Config, value: &Value) -> Result<(), String> {
        self.field.set(config, value).map_err(|complaint| format!("{} {complaint}", self.key))
    }
}

pub(super) fn split_key(key: &str) -> (&str, &str) {
    key.split_once('.').unwrap_or(("", key))
}

/// A [`Field`] with its type hidden, so that one table can hold them all.
pub(super) trait Access: Sync {
    fn get(&self, config: &Config) -> Option<Value>;
    fn set(&self, config: &mut Config, value: &Value) -> Result<(), String>;
    fn reset(&self, config: &mut Config);
    fn value_of(&self, text: &str) -> Value;
    fn range(&self) -> String;
    fn choices(&self) -> Vec<&'static str>;
}

pub(super) struct Field<K: Kind> {
    pub kind: K,
    pub get: fn(&Config) -> &K::Held,
    pub get_mut: fn(&mut Config) -> &mut K::Held,
}

impl<K: Kind> Access for Field<K> {
    fn get(&self, config: &Config) -> Option<Value> {
        self.kind.write((self.get)(config))
    }

    fn set(&self, config: &mut Config, value: &Value) -> Result<(), String> {
        *(self.get_mut)(config) = self.kind.read(value).map_err(|refusal| refusal.explain(&self.range(), value))?;
        Ok(())
    }

    fn reset(&self, config: &mut Config) {
        std::mem::swap((self.get_mut)(config), (self.get_mut)(&mut Config::default()));
    }

    fn value_of(&self, text: &str) -> Value {
        self.kind.value_of(text)
    }

    fn range(&self) -> String {
        self.kind.range()
    }

    fn choices(&self) -> Vec<&'static str> {
        self.kind.choices()
    }
}
