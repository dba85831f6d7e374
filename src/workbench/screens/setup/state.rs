//! The config of the next run, and the form that edits it.

use std::path::PathBuf;

use super::kinds::{InactiveSetting, differs_from_default};
use crate::config::{Config, ModelKind, Setting};
use crate::data::Demo;
use crate::support::error::Result;
use crate::workbench::widgets::line_input::LineInput;

/// The config's sections, in the form's order. The empty name stands for the top-level settings.
const SECTIONS: [&str; 7] = ["", "model", "eval", "split", "features", "sweep", "data"];

#[derive(Debug, Default)]
pub struct Setup {
    pub config: Config,
    /// The config file last loaded or saved.
    pub config_file: Option<PathBuf>,
    /// The form's row under the cursor. Row 0 is the button that starts training, and the settings follow from row 1.
    pub cursor: usize,
    /// The value that is being typed for the setting under the cursor.
    pub value_being_typed: Option<LineInput>,
    /// The search text for a setting's name. The cursor moves to the best match.
    pub name_search: Option<LineInput>,
    /// The config whose trials were last counted, and the count or error.
    pub(super) trial_count_cache: Option<(Config, Result<usize>)>,
    /// Values that were set for another kind of model, kept while the form shows this kind.
    pub(super) inactive_settings: Vec<InactiveSetting>,
    pub(super) last_recommender_kind: Option<ModelKind>,
    /// The column that was guessed, from its name alone, to hold an interaction log's ratings or quantities.
    pub(super) guessed_value_column: Option<String>,
}

impl Setup {
    /// The settings in the form's order: the most often changed come first, and `[data]` last, since it has its own
    /// screen.
    pub fn settings(&self) -> Vec<&'static Setting> {
        let mut settings: Vec<_> = self.config.applicable_settings().collect();
        settings.sort_by_key(|setting| {
            SECTIONS.iter().position(|section| *section == setting.section()).unwrap_or(usize::MAX)
        });
        settings
    }

    pub fn row_count(&self) -> usize {
        1 + self.config.applicable_settings().count()
    }

    pub fn current_setting(&self) -> Option<&'static Setting> {
        self.settings().get(self.cursor.checked_sub(1)?).copied()
    }

    pub fn has_data(&self) -> bool {
        !self.config.data.path.as_os_str().is_empty()
    }

    /// The config with the value that is being typed applied, or an error if the value is invalid.
    pub fn config_with_typed_value(&self) -> Result<Config> {
        let mut config = self.config.clone();
        if let Some((setting, line)) = self.current_setting().zip(self.value_being_typed.as_ref()) {
            setting.set_text(&mut config, line.text())?;
        }
        Ok(config)
    }

    /// Moves the cursor to the setting that best matches: an exact name, then a prefix, then a substring.
    pub fn move_to_best_match(&mut self, query: &str) {
        let settings = self.settings();
        let names = settings
            .iter()
            .map(|setting| [setting.name(), setting.key].into_iter().chain(setting.aliases.iter().copied()));
        self.cursor = crate::workbench::widgets::line_input::best_match(query, names).map_or(0, |index| index + 1);
    }

    pub fn start_editing(&mut self) {
        self.name_search = None;
        self.value_being_typed =
            self.current_setting().map(|setting| LineInput::with_selected_text(setting.value_text(&self.config)));
    }

    /// Accepts the typed value. An invalid value stays in the field to be corrected. Like the other methods here that
    /// change a setting, it returns a notice if a change of model kind made some settings inactive.
    pub(super) fn accept_typed_value(&mut self) -> Option<String> {
        let config = self.config_with_typed_value().ok()?;
        self.value_being_typed = None;
        self.accept_config(config)
    }

    pub(super) fn set_current_setting(&mut self, text: &str) -> Result<Option<String>> {
        let mut config = self.config.clone();
        self.current_setting().map_or(Ok(()), |setting| setting.set_text(&mut config, text))?;
        Ok(self.accept_config(config))
    }

    /// Resets the setting under the cursor to its default, and stops sweeping it.
    pub(super) fn reset_current_setting(&mut self) -> Result<Option<String>> {
        // An empty list of sweep values means "not swept", and an empty value means the default.
        self.current_setting().map_or(Ok(()), |setting| self.config.set_sweep_text(setting, ""))?;
        self.set_current_setting("")
    }

    pub(super) fn cycle_choice(&mut self, forwards: bool) -> Result<Option<String>> {
        let Some(setting) = self.current_setting() else { return Ok(None) };
        let (mut choices, current_text) = (setting.choices(&self.config), setting.value_text(&self.config));
        if !forwards {
            choices.reverse();
        }
        let next_choice = choices.iter().skip_while(|choice| **choice != current_text).nth(1);
        next_choice.or(choices.first()).map_or(Ok(None), |choice| self.set_current_setting(choice))
    }

    /// Makes the file at `path` the training data. If another file was open, every setting is reset except the device,
    /// the MPI ranks and the memory settings. Returns a notice of any settings that were reset.
    pub fn open_data(&mut self, path: PathBuf) -> Option<String> {
        let mut notice = None;
        if self.has_data() {
            let old_config = std::mem::take(self).config;
            self.config.device = old_config.device;
            self.config.ranks = old_config.ranks;
            self.config.memory = old_config.memory.clone();
            let is_table_specific =
                |setting: &&Setting| ["model", "features", "eval", "split", "sweep"].contains(&setting.section());
            let reset_settings = old_config
                .applicable_settings()
                .filter(is_table_specific)
                .filter(|setting| differs_from_default(setting, &old_config));
            let reset_keys: Vec<_> = reset_settings.map(|setting| setting.key).collect();
            notice = (!reset_keys.is_empty())
                .then(|| format!("Reset to the defaults for this table: {}", reset_keys.join(", ")));
        }
        if let Some(demo) = Demo::find(&path).ok().flatten() {
            self.set_uses_interactions(demo.user_item_columns.is_some());
            let data = &mut self.config.data;
            data.target = demo.target.map(str::to_owned);
            (data.user, data.item) =
                demo.user_item_columns.map(|(user, item)| (user.to_owned(), item.to_owned())).unzip();
        }
        self.config.data.path = path;
        self.config_file = None;
        notice
    }

    /// The number of trials in the form's sweep, or the reason why the sweep is invalid. `None` if nothing is swept.
    pub fn trial_count(&self) -> Option<&Result<usize>> {
        self.trial_count_cache.as_ref().map(|(_, count)| count)
    }

    /// Caches the number of trials, since listing thousands of them on every frame is too slow.
    pub fn update_trial_count(&mut self) {
        if self.trial_count_cache.as_ref().is_none_or(|(config, _)| *config != self.config) {
            let cache_entry =
                |config: &Config| (config.clone(), config.trials_known_in_advance().map(|trials| trials.len()));
            self.trial_count_cache = Some(&self.config).filter(|config| config.is_sweep()).map(cache_entry);
        }
    }

    /// Moves the cursor to the first setting of the next or previous section.
    pub(super) fn step_section(&mut self, forwards: bool) {
        let sections: Vec<_> = self.settings().iter().map(|setting| setting.section()).collect();
        let starts_section = |&index: &usize| index == 0 || sections[index] != sections[index - 1];
        // Row 0 is the start button, so a setting's row is its index plus 1.
        let mut section_start_rows = (0..sections.len()).filter(starts_section).map(|index| index + 1);
        self.cursor = match forwards {
            true => section_start_rows.find(|&row| row > self.cursor).unwrap_or(self.cursor),
            false => section_start_rows.rfind(|&row| row < self.cursor).unwrap_or(0),
        };
    }
}
