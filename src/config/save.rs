//! Writes a config with every setting spelled out, so that it means the same if Hothouse's defaults change.

use std::path::Path;

use toml_edit::visit_mut::VisitMut;
use toml_edit::{DocumentMut, Formatted, Value, table, value};

use super::draft::read_config_text;
use super::merge::merge;
use super::{Config, FORMAT_VERSION, SETTINGS, Setting};
use crate::support::error::{Error, Result};
use crate::support::overwrite::FileKind;
use crate::support::{files, text};

impl Config {
    /// Writes the config with its paths relative to the file's folder where possible. If the file exists, its comments
    /// are kept.
    pub fn save(&self, path: &Path) -> Result<()> {
        self.save_with(path, |config, old_text| {
            old_text.map_or_else(|| Ok(config.to_toml()), |old_text| merge(config, old_text))
        })
    }

    /// Like `save`, but `make_text` makes the new contents from the config and the file's old contents, if any. An
    /// error from `make_text` says why the old contents cannot be kept.
    pub(super) fn save_with(
        &self,
        path: &Path,
        make_text: impl FnOnce(&Self, Option<&str>) -> Result<String, String>,
    ) -> Result<()> {
        let path = files::expand_home(path);
        let mut config = self.clone();
        config.resolve_paths(Path::new("."));
        config.check_data_paths()?;
        config.refuse_to_overwrite_data(&path)?;
        FileKind::Config.check_replaceable(&path)?;
        // When writing to a pipe or a device, the folder that the config will end up in is unknown, so its paths stay
        // absolute.
        let is_pipe_or_device = path.exists() && !path.is_file();
        if !is_pipe_or_device {
            config.make_paths_relative(files::folder_of(&path));
        }
        let old_text = path.is_file().then(|| read_config_text(&path)).transpose()?;
        let text = make_text(&config, old_text.as_deref()).map_err(|why| {
            Error::input(format!(
                "cannot save over {} without losing what it holds: {why}. Fix or delete it, or save to another file",
                path.display()
            ))
        })?;
        files::write_output(&path, FileKind::Config, text.as_bytes())
    }

    /// The config as TOML. Unlike `save`, this leaves the paths as they are.
    pub fn to_toml(&self) -> String {
        let mut document = DocumentMut::new();
        document["format"] = value(FORMAT_VERSION);
        // An unset `model.max_depth` is not saved if `model.max_leaves` is swept, since its default varies by trial.
        let should_save =
            |setting: &&Setting| setting.why_ignored(self).is_none() && !self.is_depth_derived_per_trial(setting);
        for setting in SETTINGS.iter().filter(should_save) {
            let Some(setting_value) = setting.field.get(self) else { continue };
            match setting.section() {
                "" => document[setting.name()] = value(setting_value),
                section => document.entry(section).or_insert_with(table)[setting.name()] = value(setting_value),
            }
        }
        UnprintableEscaper.visit_document_mut(&mut document);
        document.to_string()
    }
}

/// Rewrites each string that has unprintable characters as a double-quoted string with escapes. Left alone, `toml_edit`
/// would write text that contains a quote as a TOML literal string, which has no escapes.
pub(super) struct UnprintableEscaper;

impl VisitMut for UnprintableEscaper {
    fn visit_string_mut(&mut self, string: &mut Formatted<String>) {
        if string.value().contains(|character| character != '\n' && text::is_unprintable(character)) {
            // TOML accepts the quotes and escapes of a JSON string.
            let json = serde_json::Value::from(string.value().as_str()).to_string();
            if let Ok(Value::String(escaped)) = text::escape_unprintable_in_strings(&json).parse::<Value>() {
                let decor = string.decor().clone();
                *string = escaped;
                *string.decor_mut() = decor;
            }
        }
    }
}
