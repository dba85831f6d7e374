//! The config of the next run, and the form that edits it.

use std::path::PathBuf;

use super::LineInput;
use crate::config::{Config, SETTINGS, Setting};
use crate::error::Result;

#[derive(Debug, Default)]
pub struct Setup {
    pub config: Config,
    /// The config file last loaded or saved.
    pub file: Option<PathBuf>,
    /// 0 is the button that starts training; the settings follow.
    pub cursor: usize,
    pub editing: Option<LineInput>,
    /// Part of a setting's name, which the cursor follows.
    pub finding: Option<LineInput>,
}

impl Setup {
    pub const ROWS: usize = 1 + SETTINGS.len();

    pub fn setting(&self) -> Option<&'static Setting> {
        SETTINGS.get(self.cursor.checked_sub(1)?)
    }

    pub fn has_data(&self) -> bool {
        !self.config.data.path.as_os_str().is_empty()
    }

    /// The config as it would be with what is being typed, or why that is refused.
    pub fn as_typed(&self) -> Result<Config> {
        let mut config = self.config.clone();
        if let Some((setting, line)) = self.setting().zip(self.editing.as_ref()) {
            setting.set_text(&mut config, line.text())?;
        }
        Ok(config)
    }

    /// Moves to the setting that is called this, else one whose name starts so, else one that holds it.
    pub(super) fn find(&mut self, typed: &str) {
        let typed = typed.trim().to_lowercase();
        let has_name = |setting: &Setting, test: fn(&str, &str) -> bool| {
            [setting.name(), setting.key].iter().chain(setting.aliases).any(|name| test(name, &typed))
        };
        let tests: [fn(&str, &str) -> bool; 3] =
            [|name, typed| name == typed, |name, typed| name.starts_with(typed), |name, typed| name.contains(typed)];
        let found = tests.into_iter().find_map(|test| SETTINGS.iter().position(|setting| has_name(setting, test)));
        self.cursor = found.map_or(0, |index| index + 1);
    }

    pub(super) fn edit(&mut self) {
        self.finding = None;
        self.editing = self.setting().map(|setting| LineInput::selecting(setting.text(&self.config)));
    }

    /// A value that is refused stays in the field, to be mended.
    pub(super) fn accept(&mut self) {
        if let Ok(config) = self.as_typed() {
            (self.config, self.editing) = (config, None);
        }
    }

    pub(super) fn set(&mut self, text: &str) -> Result<()> {
        self.setting().map_or(Ok(()), |setting| setting.set_text(&mut self.config, text))
    }

    pub(super) fn cycle(&mut self, forwards: bool) -> Result<()> {
        let Some(setting) = self.setting() else { return Ok(()) };
        let (mut choices, held) = (setting.choices(&self.config), setting.text(&self.config));
        if !forwards {
            choices.reverse();
        }
        let next = choices.iter().skip_while(|choice| **choice != held).nth(1);
        next.or(choices.first()).map_or(Ok(()), |choice| self.set(choice))
    }
}
