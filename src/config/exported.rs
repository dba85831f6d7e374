//! Exports a run's config for sharing. The file is short enough to review. It records the hashes of the run's data and
//! model, so that `hothouse replay` on any machine can check that it trains the same model.
//!
//! A setting at its default is left out. That is safe because the file's `format` version determines the defaults.

use std::path::Path;

use toml_edit::visit_mut::VisitMut;
use toml_edit::{DocumentMut, Item, Table, value};

use super::draft::read_config_text;
use super::merge::merge_adding_only_if;
use super::save::UnprintableEscaper;
use super::{Config, FORMAT_VERSION, SETTINGS, Setting};
use crate::support::error::{Error, Result};
use crate::support::files;

/// The section that describes the run that the config was exported from. It holds no settings, and training ignores it.
const ORIGIN_SECTION: &str = "origin";
const ORIGIN_KEYS: [&str; 7] = ["run", "version", "device", "device_name", "score", "data_hash", "model_hash"];

const FILE_HEADING: &str = "# A Hothouse config. Settings that are not listed have their defaults.";
const EXPLICIT_HEADING: &str = "# Chosen by hand";
const INFERRED_HEADING: &str = "# Worked out from the data";
const ORIGIN_COMMENT: &str =
    "# The run that this came from. `hothouse replay` on this file checks that it gives the same model.";

/// The run that a config was exported from.
#[derive(Debug, Clone, PartialEq, Eq, Default)]
pub struct ExportOrigin {
    pub run: String,
    /// The version of Hothouse that trained the run.
    pub version: String,
    pub device: String,
    pub device_name: String,
    /// The run's primary score, for people to read.
    pub score: String,
    pub data_hash: String,
    pub model_hash: String,
}

impl ExportOrigin {
    /// Reads the `[origin]` section of a config file. `None` if the file records no model hash.
    pub fn read(path: &Path) -> Result<Option<Self>> {
        let document = read_config_text(&files::expand_home(path))?.parse::<DocumentMut>();
        let document = document.map_err(|error| Error::input(format!("{}: {}", path.display(), error.message())))?;
        let field_text = |key| {
            document.get(ORIGIN_SECTION).and_then(|origin| origin.get(key)?.as_str()).unwrap_or_default().to_owned()
        };
        let [run, version, device, device_name, score, data_hash, model_hash] = ORIGIN_KEYS.map(field_text);
        let origin = Self { run, version, device, device_name, score, data_hash, model_hash };
        Ok(Some(origin).filter(|origin| !origin.model_hash.is_empty()))
    }

    /// Whether a config's full key, such as `origin.run`, names a field of the `[origin]` section.
    pub(super) fn is_origin_key(key: &str) -> bool {
        key.split_once('.').is_some_and(|(section, name)| section == ORIGIN_SECTION && ORIGIN_KEYS.contains(&name))
    }

    fn to_toml(&self) -> String {
        let Self { run, version, device, device_name, score, data_hash, model_hash } = self;
        let values = ORIGIN_KEYS.into_iter().zip([run, version, device, device_name, score, data_hash, model_hash]);
        let lines = values.filter(|(_, text)| !text.is_empty()).map(|(key, text)| toml_line(key, value(text.as_str())));
        format!("\n{ORIGIN_COMMENT}\n[{ORIGIN_SECTION}]\n{}", String::from_iter(lines))
    }
}

pub struct ExportedConfig {
    /// The config, including every value that was inferred from the data.
    pub config: Config,
    /// The keys of the settings that the user set. If this is `None`, they are not known, and every setting is written.
    pub explicit_keys: Option<Vec<String>>,
    /// `None` if the run has no model for a replay to be checked against.
    pub origin: Option<ExportOrigin>,
}

impl ExportedConfig {
    /// The file's text, with the config's paths as they are.
    pub fn to_toml(&self) -> String {
        self.text_of(&self.config)
    }

    /// Writes the file, with the config's paths relative to the file's folder where possible. An existing file keeps
    /// its comments and layout, unless it is an earlier export to which nobody has added a comment.
    pub fn save(&self, path: &Path) -> Result<()> {
        self.config.save_with(path, |config, old_text| {
            match old_text.filter(|old_text| !is_untouched_export(old_text)) {
                None => Ok(self.text_of(config)),
                Some(old_text) => {
                    let keys = self.keys_to_write();
                    let should_add = |setting: &Setting| keys.as_ref().is_none_or(|keys| keys.contains(&setting.key));
                    let merged = merge_adding_only_if(config, &without_origin(old_text), &should_add)?;
                    Ok(merged + &self.origin.as_ref().map(ExportOrigin::to_toml).unwrap_or_default())
                }
            }
        })
    }

    /// The file's text. `config` is `self.config`, possibly with its paths made relative.
    fn text_of(&self, config: &Config) -> String {
        let settings = match self.keys_to_write() {
            Some(keys) => self.grouped_settings_text(config, &keys),
            None => config.to_toml(),
        };
        settings + &self.origin.as_ref().map(ExportOrigin::to_toml).unwrap_or_default()
    }

    /// The keys of the settings that the file must list. These are the settings that the user set, a recommender's
    /// `model.kind`, and any others that differ from their defaults.
    ///
    /// `None` means that every setting must be written. Either `explicit_keys` is not known, or a file with only some
    /// settings would read back as a different config.
    fn keys_to_write(&self) -> Option<Vec<&'static str>> {
        let (config, explicit_keys) = (&self.config, self.explicit_keys.as_ref()?);
        let is_always_written = |setting: &&Setting| {
            explicit_keys.iter().any(|key| key == setting.key)
                || (setting.key == "model.kind" && config.model.kind.uses_interactions())
        };
        let mut keys = Vec::from_iter(SETTINGS.iter().filter(is_always_written).map(|setting| setting.key));
        loop {
            // Listing one setting can change the default of another, so this repeats until nothing differs.
            let read_back = Config::from_toml(&self.grouped_settings_text(config, &keys)).ok()?;
            let differing = Config::differences(&[config.clone(), read_back]);
            if differing.is_empty() {
                return Some(keys);
            }
            let previous_count = keys.len();
            keys.extend(Vec::from_iter(
                differing.iter().map(|difference| difference.key).filter(|key| !keys.contains(key)),
            ));
            if keys.len() == previous_count {
                return None;
            }
        }
    }

    /// Writes the settings in `keys` in two groups: those that the user set, and those inferred from the data. Keys are
    /// written in full (`model.rounds`), since a TOML section can appear only once but may have settings in both
    /// groups.
    fn grouped_settings_text(&self, config: &Config, keys: &[&str]) -> String {
        let mut text = format!("{FILE_HEADING}\nformat = {FORMAT_VERSION}\n");
        for (title, is_explicit_group) in [(EXPLICIT_HEADING, true), (INFERRED_HEADING, false)] {
            let is_in_group = |setting: &&Setting| {
                let is_explicit = self.explicit_keys.iter().flatten().any(|key| key == setting.key);
                keys.contains(&setting.key) && is_explicit == is_explicit_group && setting.why_ignored(config).is_none()
            };
            let setting_line = |setting: &Setting| Some(toml_line(setting.key, value(setting.field.get(config)?)));
            let lines = String::from_iter(SETTINGS.iter().filter(is_in_group).filter_map(setting_line));
            if !lines.is_empty() {
                text += &format!("\n{title}\n{lines}");
            }
        }
        text
    }
}

fn toml_line(key: &str, mut item: Item) -> String {
    UnprintableEscaper.visit_item_mut(&mut item);
    format!("{key} = {}\n", item.to_string().trim())
}

/// Whether `text` is an earlier export to which nobody has added a comment, so that replacing it loses nothing.
fn is_untouched_export(text: &str) -> bool {
    let is_generated_comment =
        |line: &str| [FILE_HEADING, EXPLICIT_HEADING, INFERRED_HEADING, ORIGIN_COMMENT].contains(&line);
    let has_current_format =
        |document: DocumentMut| document.get("format").and_then(Item::as_integer) == Some(FORMAT_VERSION);
    text.starts_with(FILE_HEADING)
        && text.lines().filter(|line| line.contains('#')).all(is_generated_comment)
        && text.parse().is_ok_and(has_current_format)
}

/// Removes the `[origin]` section. Text that is not TOML is returned as it is, for the merge to report.
fn without_origin(text: &str) -> String {
    let Ok(mut document) = text.parse::<DocumentMut>() else { return text.to_owned() };
    let Some(origin) = document.remove(ORIGIN_SECTION) else { return text.to_owned() };
    // The comments above the section were removed with it. Put back all but the generated one.
    let comments_above =
        origin.as_table().and_then(|table: &Table| table.decor().prefix()?.as_str()).unwrap_or_default();
    let user_comments = comments_above.lines().filter(|line| !line.trim().is_empty() && *line != ORIGIN_COMMENT);
    document.to_string() + &String::from_iter(user_comments.map(|line| format!("{line}\n")))
}
