//! Builds a config from a file and then from command-line flags. The draft remembers where each value was given, so
//! that errors can name the line or the flag.

use std::fs::File;
use std::io::{ErrorKind, Read};
use std::path::{Path, PathBuf};

use toml_edit::{Document, Item, TableLike, Value};

use super::derived::EXPRESSION;
use super::value_types::ValueType;
use super::{
    Attribute, Config, ConfigLayer, ExportOrigin, FORMAT_VERSION, Feedback, ModelKind, Preset, Setting, aliases,
    key_errors, migration,
};
use crate::support::error::{Error, Result};
use crate::support::{files, units};

const MAX_CONFIG_BYTES: u64 = 1 << 20;

pub fn is_config_file(path: &Path) -> bool {
    path.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("toml"))
}

impl Config {
    /// Reads a config file. The result may still lack a data path or column names: see [`Config::check_data_paths`].
    pub fn load(path: &Path) -> Result<Self> {
        ConfigDraft::read(path)?.finish()
    }

    /// Reads back what [`Config::to_toml`] wrote.
    pub fn from_toml(text: &str) -> Result<Self> {
        ConfigDraft::parse(text, Path::new("config.toml"))?.finish()
    }

    /// Checks that the config names its data, and that its paths are UTF-8.
    pub fn check_data_paths(&self) -> Result<()> {
        if self.data.path.as_os_str().is_empty() {
            return Err(Error::input("data.path is missing: name the table to train on, under [data]"));
        }
        match self.data_paths().find(|path| path.to_str().is_none()) {
            Some(path) => {
                Err(Error::input(format!("a config cannot name {}, which is not UTF-8. Rename it", path.display())))
            }
            None => Ok(()),
        }
    }
}

/// A config being built. Values stay unparsed until `finish`, since the kind of model decides which are valid.
#[derive(Default)]
pub struct ConfigDraft {
    /// The data file, if the draft started from one rather than from a config file.
    data_path: PathBuf,
    /// The values that the config file set.
    file_assignments: Vec<Assignment>,
    /// The folder that the config file's relative paths start from.
    file_folder: PathBuf,
    pub preset: Option<&'static Preset>,
    /// The values that flags set, which override the file's.
    flag_assignments: Vec<Assignment>,
    /// Its error waits until `finish`, so that the message can suggest a setting of the chosen kind of model.
    first_unknown_key: Option<UnknownKey>,
}

/// A key that names no setting.
struct UnknownKey {
    key: String,
    /// Where the key was given, such as `flights.toml, line 7` or `--set`.
    location: String,
    is_in_file: bool,
}

/// A value that the file or a flag gave to one setting.
struct Assignment {
    setting: &'static Setting,
    /// The setting's key, or the alias that the user wrote.
    key_as_written: String,
    /// Where the value was given, such as `flights.toml, line 7` or `--set`.
    location: String,
    /// `None` restores the default.
    value: Option<Value>,
}

impl Assignment {
    fn error_here(&self, why: &str) -> Error {
        Error::input(format!("{}: {why}", self.location))
    }

    fn assign(&self, config: &mut Config, layer: ConfigLayer) -> Result<()> {
        config.set(self.setting, self.value.as_ref(), layer).map_err(|why| self.error_here(&why))
    }
}

impl ConfigDraft {
    /// Starts from a config file, or from the defaults for a data file.
    pub fn from_source(source: &Path) -> Result<Self> {
        if is_config_file(source) {
            return Self::read(source);
        }
        Ok(Self { data_path: source.to_owned(), ..Self::default() })
    }

    /// Applies `KEY=VALUE`, where the value is TOML and a bare word is a string.
    pub fn set(&mut self, assignment: &str) -> Result<()> {
        let (key, text) = key_errors::split_assignment(assignment)?;
        self.set_with_location("--set", key, text)
    }

    /// Like [`ConfigDraft::set`], with `location` named as the source in error messages.
    pub fn set_with_location(&mut self, location: &str, key: &str, text: &str) -> Result<()> {
        if let Some(column_name) = key.trim().strip_prefix("data.derive.") {
            return self.set_derived_column(location, column_name, text.trim());
        }
        let value = Setting::find(key.trim()).and_then(|setting| setting.text_to_toml(text));
        self.add_assignment(ConfigLayer::Override, key.trim(), location.to_owned(), value)
    }

    /// Changes one entry of `data.derive`, the table of derived columns and their SQL expressions, and keeps the other
    /// entries. An empty `expression` removes the entry.
    fn set_derived_column(&mut self, location: &str, column_name: &str, expression: &str) -> Result<()> {
        let previous_table = find_assignment(&self.effective_assignments(), "data.derive")
            .and_then(|assignment| assignment.value.as_ref()?.as_inline_table().cloned());
        let mut table = previous_table.unwrap_or_default();
        if expression.is_empty() {
            table.remove(column_name);
        } else {
            table.insert(column_name, EXPRESSION.text_to_toml(expression));
        }
        self.add_assignment(ConfigLayer::Override, "data.derive", location.to_owned(), Some(table.into()))
    }

    /// Applies a flag that is shorthand for the setting `key`. `text` is taken as a string, and is not parsed as TOML.
    pub fn set_from_flag(&mut self, flag: &str, key: &str, text: &str) -> Result<()> {
        self.add_assignment(ConfigLayer::Override, key, flag.to_owned(), Some(text.into()))
    }

    /// Builds the config from the defaults, the file, the preset and the flags, in that order, and checks its values.
    pub fn finish(self) -> Result<Config> {
        let effective_assignments = self.effective_assignments();
        let defaults = defaults_of_chosen_kind(&effective_assignments);
        if let Some(UnknownKey { key, location, is_in_file }) = &self.first_unknown_key {
            let is_kind_chosen =
                Attribute::ChoosesKind.setting_keys().any(|key| find_assignment(&effective_assignments, key).is_some());
            let chosen_kind_defaults = defaults.as_ref().ok().filter(|_| is_kind_chosen);
            let why = key_errors::explain_unknown_key(key, chosen_kind_defaults, *is_in_file);
            return Err(Error::input(format!("{location}: {why}")));
        }
        let mut config = defaults?;
        if let Some(assignment) = effective_assignments.iter().find(|assignment| !assignment.setting.applies(&config)) {
            let why = key_errors::explain_inapplicable(assignment.setting, &assignment.key_as_written, &config);
            return Err(assignment.error_here(&why));
        }
        config.data.path.clone_from(&self.data_path);
        apply_layer(&mut config, &self.file_assignments, ConfigLayer::File)?;
        config.resolve_paths(&self.file_folder);
        if let Some(preset) = self.preset {
            config.apply_preset(preset);
        }
        apply_layer(&mut config, &self.flag_assignments, ConfigLayer::Override)?;
        config.resolve_paths(Path::new("."));
        for assignment in effective_assignments {
            if let Some(why) = assignment.setting.why_value_unsupported(&config) {
                return Err(assignment.error_here(&why));
            }
        }
        Ok(config)
    }

    /// The assignments that no later assignment overrides or unsets.
    fn effective_assignments(&self) -> Vec<&Assignment> {
        let mut effective_assignments = Vec::<&Assignment>::new();
        for assignment in self.file_assignments.iter().chain(&self.flag_assignments) {
            effective_assignments.retain(|earlier| earlier.setting.key != assignment.setting.key);
            if assignment.value.is_some() {
                effective_assignments.push(assignment);
            }
        }
        effective_assignments
    }

    fn read(path: &Path) -> Result<Self> {
        let path = files::expand_home(path);
        Self::parse(&read_config_text(&path)?, &path)
    }

    fn parse(text: &str, path: &Path) -> Result<Self> {
        let location = |span: Option<std::ops::Range<usize>>| {
            let preceding_bytes = text.bytes().take(span.map_or(0, |span| span.start));
            format!("{}, line {}", path.display(), preceding_bytes.filter(|byte| *byte == b'\n').count() + 1)
        };
        let document = Document::parse(text).map_err(|error| {
            Error::input(format!("{}: this is not valid TOML: {}", location(error.span()), error.message()))
        })?;
        let format = document.get("format");
        if let Some(format) = format {
            check_format(format).map_err(|why| Error::input(format!("{}: {why}", location(format.span()))))?;
        }
        let mut draft = Self { file_folder: files::folder_of(path).to_owned(), ..Self::default() };
        // A file in format 1, from Hothouse 0.1.0, is migrated. The setting `migrated_from` records the old format.
        let is_format_1 = format.and_then(Item::as_integer) == Some(1);
        if is_format_1 {
            let format_location = location(format.and_then(Item::span));
            draft.add_assignment(ConfigLayer::File, "migrated_from", format_location, Some(1.into()))?;
        }
        for (key, span, item) in flatten_entries(document.as_table(), /* key_prefix */ "") {
            // These are not settings. The `[origin]` section describes the run that a config was exported from.
            if key == "format" || ExportOrigin::is_origin_key(&key) {
                continue;
            }
            let (key, value) = match item.clone().into_value().ok() {
                Some(value) if is_format_1 => migration::migrate_entry(&key, value),
                value => (key, value),
            };
            draft.add_assignment(ConfigLayer::File, &key, location(span), value)?;
        }
        Ok(draft)
    }

    /// Records a value from the file (`ConfigLayer::File`) or from a flag (`ConfigLayer::Override`).
    fn add_assignment(&mut self, layer: ConfigLayer, key: &str, location: String, value: Option<Value>) -> Result<()> {
        let is_in_file = layer == ConfigLayer::File;
        let Some(setting) = Setting::find(key) else {
            self.first_unknown_key.get_or_insert(UnknownKey { key: key.to_owned(), location, is_in_file });
            return Ok(());
        };
        let assignments = if is_in_file { &mut self.file_assignments } else { &mut self.flag_assignments };
        let error_here = |why| Error::input(format!("{location}: {why}"));
        // A repeated key overrides the earlier value, which scripts rely on. But giving one setting under two different
        // names is refused as a mistake.
        let is_other_name = |earlier: &&Assignment| earlier.setting.key == setting.key && earlier.key_as_written != key;
        if let Some(earlier) = assignments.iter().find(is_other_name) {
            let (earlier_key, earlier_location) = (&earlier.key_as_written, &earlier.location);
            return Err(error_here(format!(
                "{key} is the same setting as {earlier_key} ({earlier_location}). Keep one of them"
            )));
        }
        let value = value.map(|value| aliases::translate_alias_value(key, value)).transpose().map_err(error_here)?;
        assignments.push(Assignment { setting, key_as_written: key.to_owned(), location, value });
        Ok(())
    }
}

/// Sets the values of one layer (the file, or the flags), and refuses any that would have no effect.
fn apply_layer(config: &mut Config, assignments: &[Assignment], layer: ConfigLayer) -> Result<()> {
    let (kind, feedback) = (config.model.kind, config.model.feedback);
    // The objective goes first, since it decides what some metrics' names mean.
    let is_objective = |assignment: &&Assignment| assignment.setting.key == "model.objective";
    config.edit_and_update_defaults(|config| {
        let others = assignments.iter().filter(|assignment| !is_objective(assignment));
        for assignment in assignments.iter().filter(is_objective).chain(others) {
            assignment.assign(config, layer)?;
            // The kind of model was already chosen from the file and the flags together, so undo any change to it.
            config.model.kind = kind;
            config.model.feedback = feedback;
        }
        Ok::<_, Error>(())
    })?;
    for assignment in
        assignments.iter().filter(|assignment| assignment.value.is_some() && assignment.setting.applies(config))
    {
        if let Some(why) = assignment.setting.why_ignored(config) {
            return Err(assignment
                .error_here(&format!("{} would be ignored, since {why}. Remove one", assignment.key_as_written)));
        }
    }
    Ok(())
}

fn find_assignment<'a>(assignments: &[&'a Assignment], key: &str) -> Option<&'a Assignment> {
    assignments.iter().copied().find(|assignment| assignment.setting.key == key)
}

/// The defaults of the kind of model that `model.kind` names, or else of the kind that the other settings imply.
fn defaults_of_chosen_kind(effective_assignments: &[&Assignment]) -> Result<Config> {
    let (tree_defaults, als_defaults) = (Config::default(), Config::defaults(ModelKind::Als, Feedback::Implicit));
    let is_only_for_recommenders = |assignment: &&Assignment| {
        assignment.setting.applies(&als_defaults) && !assignment.setting.applies(&tree_defaults)
    };
    // With no target column, any setting that only recommenders have implies ALS. This holds even if the user and item
    // columns are not named, since they may be chosen later in the workbench (the terminal UI).
    let implies_als = find_assignment(effective_assignments, "data.target").is_none()
        && effective_assignments.iter().any(is_only_for_recommenders);
    let mut config = if implies_als { als_defaults } else { tree_defaults };
    for key in ["model.kind", "model.feedback"] {
        if let Some(assignment) = find_assignment(effective_assignments, key) {
            assignment.assign(&mut config, ConfigLayer::Override)?;
        }
    }
    Ok(Config::defaults(config.model.kind, config.model.feedback))
}

/// Lists every entry under its full key, such as `model.rounds`, with the key's span in the text. `key_prefix` is empty
/// at the top level, and is `model.` inside `[model]`. The entries of unknown sections are included, so that the error
/// for a misspelled section can suggest the right key.
fn flatten_entries<'a>(
    table: &'a dyn TableLike,
    key_prefix: &str,
) -> Vec<(String, Option<std::ops::Range<usize>>, &'a Item)> {
    let is_top_level = key_prefix.is_empty();
    let mut entries = Vec::new();
    for (name, item) in table.iter() {
        let is_unknown_section = |inner: &dyn TableLike| !inner.is_empty() && Setting::find(name).is_none();
        match item.as_table_like() {
            Some(inner) if is_top_level && (key_errors::is_section(name) || is_unknown_section(inner)) => {
                entries.extend(flatten_entries(inner, &format!("{name}.")));
            }
            _ => entries.push((format!("{key_prefix}{name}"), table.key(name).and_then(|key| key.span()), item)),
        }
    }
    entries
}

/// Checks that this program can read a config whose `format` key (its format version) has this value.
pub(super) fn check_format(format: &Item) -> Result<(), String> {
    match format.as_integer() {
        Some(1..=FORMAT_VERSION) => Ok(()),
        Some(newer @ 1..) => Err(format!(
            "this config has format {newer}, from a newer Hothouse; this one reads up to {FORMAT_VERSION}. \
             Upgrade Hothouse"
        )),
        _ => Err(format!(
            "format is the version of the config's layout. Write format = {FORMAT_VERSION}, or leave it out"
        )),
    }
}

pub(super) fn read_config_text(path: &Path) -> Result<String> {
    let read_error = |why: String| Error::input(format!("cannot read the config {}: {why}", path.display()));
    let mut bytes = Vec::new();
    File::open(path).and_then(|file| file.take(MAX_CONFIG_BYTES + 1).read_to_end(&mut bytes)).map_err(|error| {
        read_error(match error.kind() {
            ErrorKind::NotFound => "there is no such file. Check its path".to_owned(),
            _ => error.to_string(),
        })
    })?;
    if bytes.len() as u64 > MAX_CONFIG_BYTES {
        return Err(read_error(format!("it is larger than the limit of {}", units::bytes(MAX_CONFIG_BYTES))));
    }
    // `decode` switches encoding if it finds a byte order mark, so the UTF-16 that PowerShell writes is read too.
    let (text, _encoding, has_invalid_bytes) = encoding_rs::UTF_8.decode(&bytes);
    if has_invalid_bytes {
        return Err(read_error("it is not UTF-8 text. Save it as UTF-8".to_owned()));
    }
    Ok(text.into_owned())
}
