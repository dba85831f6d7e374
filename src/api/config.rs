//! The library's builder for a training config.

use std::fmt::Display;
use std::path::PathBuf;

use super::Table;
use crate::config::{self, ConfigDraft, Preset, SETTINGS, Setting};
use crate::support::error::Result;

/// What to train: a data or config file and settings, exactly as `hothouse train SOURCE --set KEY=VALUE` takes them.
///
/// Nothing is read or checked until training begins, since whether a setting is valid can depend on the others.
///
/// ```
/// use std::ops::ControlFlow::Continue;
/// use hothouse::{Config, Model};
///
/// let config = Config::new("demo:penguins").set("data.target", "species").set("model.max_dept", 4);
/// let error = Model::train(&config, |_| Continue(())).unwrap_err();
/// assert!(error.to_string().contains("The nearest is model.max_depth"));
/// ```
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Config {
    source: PathBuf,
    preset: Option<String>,
    settings: Vec<(String, String)>,
    /// Keeps the config's in-memory tables alive. `source` and `settings` refer to each table only by its virtual path,
    /// which stands for the table within this process.
    tables: Vec<Table>,
}

impl Config {
    /// Starts from a config file (`.toml`), or from the defaults for a data file or a demo such as `demo:flights`.
    pub fn new(source: impl Into<PathBuf>) -> Self {
        Self { source: source.into(), preset: None, settings: Vec::new(), tables: Vec::new() }
    }

    /// Starts from the defaults for a table or an interaction log in memory.
    pub fn from_table(table: &Table) -> Self {
        Self { tables: vec![table.clone()], ..Self::new(table.virtual_path()) }
    }

    /// Sets `data.path` to a table in memory, for a config that was read from a file.
    #[must_use]
    pub fn data(self, table: &Table) -> Self {
        self.set_table("data.path", table)
    }

    /// Sets `data.valid` to a table in memory.
    #[must_use]
    pub fn valid(self, table: &Table) -> Self {
        self.set_table("data.valid", table)
    }

    fn set_table(mut self, key: &str, table: &Table) -> Self {
        self.tables.push(table.clone());
        self.set(key, table.virtual_path().display())
    }

    /// Starts from a preset, such as `plain`, as `--preset` does.
    #[must_use]
    pub fn preset(self, name: &str) -> Self {
        Self { preset: Some(name.to_owned()), ..self }
    }

    /// Overrides one of the settings that `hothouse settings` lists, by any name that [`Config::full_key`] knows. The
    /// value is written as TOML, where a bare word is a string and `a,b` is a list. Empty text restores the default.
    #[must_use]
    pub fn set(mut self, key: &str, value: impl Display) -> Self {
        self.settings.push((key.to_owned(), value.to_string()));
        self
    }

    /// The key of the setting that `name` stands for. The section may be left out, or joined with an underscore. If two
    /// sections have a setting with this name, the one that `hothouse settings` lists first wins.
    ///
    /// ```
    /// use hothouse::Config;
    ///
    /// assert_eq!(Config::full_key("rounds").as_deref(), Some("model.rounds"));
    /// assert_eq!(Config::full_key("split_valid").as_deref(), Some("split.valid"));
    /// assert_eq!(Config::full_key("flavour"), None);
    /// ```
    pub fn full_key(name: &str) -> Option<String> {
        let name_matches = SETTINGS.iter().filter(|setting| setting.name() == name);
        let alias_matches = SETTINGS.iter().filter(|setting| setting.name_and_aliases().any(|alias| alias == name));
        // An alias is another library's name for a setting. The key is built from the alias, not from the setting's own
        // name, because the two names may imply different scales for the value.
        let with_section_added =
            name_matches.chain(alias_matches).map(|setting| format!("{}.{name}", setting.section()));
        let with_underscore_as_dot = name.replacen('_', ".", 1);
        let mut candidate_keys =
            std::iter::once(name.to_owned()).chain(with_section_added).chain([with_underscore_as_dot]);
        candidate_keys.find(|key| Setting::find(key).is_some())
    }

    pub(super) fn tables(&self) -> &[Table] {
        &self.tables
    }

    /// Builds and checks the internal config.
    pub(super) fn resolve(&self) -> Result<config::Config> {
        let mut draft = ConfigDraft::from_source(&self.source)?;
        draft.preset = self.preset.as_deref().map(Preset::find).transpose()?;
        for (name, value) in &self.settings {
            let key = Self::full_key(name).unwrap_or_else(|| name.clone());
            // The location is how an error message refers to the setting, so it is the name that the caller wrote.
            draft.set_with_location(/* location */ name, &key, value)?;
        }
        let config = draft.finish()?;
        config.check_data_paths().map(|()| config)
    }
}
