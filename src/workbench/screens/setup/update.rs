//! Updates the Setup screen: typing in the form, presets, sweeps, the editor, and starting a run.

use std::path::PathBuf;

use super::roles::Role;
use super::state::Setup;
use crate::config::{Config, PRESETS, Preset};
use crate::support::error::{Error, Result};
use crate::workbench::screens::{LineEditFn, Tab};
use crate::workbench::shell::app::{EditRequest, Effect, MenuChoice, Notice, State};

impl State {
    pub(super) fn open_preset_menu(&mut self) {
        let choice = |preset: &'static Preset| {
            let mut preset_config = self.setup.config.clone();
            preset_config.apply_preset(preset);
            let changes = Config::differences(&[self.setup.config.clone(), preset_config.clone()]);
            // Each difference has a value for each of the two configs, so `values[1]` is the preset's.
            let changes: Vec<_> =
                changes.iter().map(|change| format!("{} = {}", change.key, change.values[1])).collect();
            let message = if changes.is_empty() { "Nothing changed".to_owned() } else { changes.join(", ") };
            let apply = move |state: &mut Self| {
                (state.setup.config, state.notice) = (preset_config.clone(), Some(Notice::Done(message.clone())))
            };
            let is_in_effect = changes.is_empty();
            MenuChoice::without_effect(preset.name, preset.help, apply).ticked(is_in_effect)
        };
        let choices = PRESETS.iter().map(choice).collect();
        self.open_menu("Presets", choices);
    }

    pub(super) fn prompt_for_sweep_values(&mut self) {
        let Some(setting) = self.setup.current_setting() else { return };
        let hint = format!(
            "A list such as 4, 6, 8, a range such as 0.5..1, or log 0.01..0.3. Empty stops sweeping it.\n\
             Allowed values: {}.",
            setting.valid_values_text()
        );
        self.open_prompt(
            &format!("Sweep {} over", setting.key),
            &hint,
            &self.setup.config.sweep_text(setting),
            move |state, text| state.setup.config.set_sweep_text(setting, text).map(|()| None),
        );
    }

    pub(super) fn launch_sweep(&mut self) -> Result<Option<Effect>> {
        let config = &self.setup.config;
        if !config.is_sweep() {
            return Err(Error::input("Nothing is swept yet. Move to a setting under [model], and press ~"));
        } else if !self.setup.has_data() || Role::first_missing_required(config).is_some() {
            // `train` reports what is missing.
            return self.train();
        }
        // Check that the sweep is valid.
        config.trials_known_in_advance()?;
        Ok(self.request_launch(Effect::LaunchSweep(Box::new(config.clone()))))
    }

    pub(super) fn open_in_editor(&mut self) -> Result<Option<Effect>> {
        let Setup { config, config_file: file, .. } = &self.setup;
        Ok(Some(Effect::EditConfig(EditRequest {
            config: Box::new(config.clone()),
            file: file.clone(),
            overwrite: false,
        })))
    }

    /// Starts a run. If a required column role, such as the target, is unassigned, gives it to the column under the
    /// Data tab's cursor, or asks the user to choose one.
    pub fn train(&mut self) -> Result<Option<Effect>> {
        if !self.setup.has_data() {
            return Err(Error::input("There is no data to train on. Press o to open a file or a demo"));
        }
        if let Some(role) = Role::first_missing_required(&self.setup.config) {
            // If the user chose a role for the column under the cursor, they probably did so just now. Keep that role.
            let has_unchosen_role = |name: &str| Role::of_column(name, &self.setup.config).is_unchosen();
            let can_use_cursor_column = self.tab == Tab::Data
                && self.table.field_at_cursor().is_some_and(|field| has_unchosen_role(&field.name));
            if !can_use_cursor_column {
                self.tab = Tab::Data;
                self.file_picker.is_open = false;
                let column_description = match role {
                    Role::User => "of users",
                    Role::Item => "of items",
                    _ => "to predict",
                };
                return Err(Error::input(format!("Move to the column {column_description}, and press Enter")));
            }
            self.give_role_to_current_column(role)?;
            if Role::first_missing_required(&self.setup.config).is_some() {
                return Ok(None);
            }
        }
        Ok(self.request_launch(Effect::Launch(Box::new(self.setup.config.clone()))))
    }

    /// As [`State::train`], but searches for the best settings, within the budget of `tune.time` or `tune.trials`.
    pub fn tune(&mut self) -> Result<Option<Effect>> {
        self.setup.config.check_tunable()?;
        Ok(self.train()?.map(|effect| match effect {
            Effect::Launch(config) => Effect::LaunchTune(config),
            other => other,
        }))
    }

    /// Switches to the Setup tab, and replaces the form's config with `config`, which came from `file` if there is one.
    pub fn show_config_in_setup(&mut self, config: Config, file: Option<PathBuf>, notice: String) {
        self.reset_and_switch_to_tab(Tab::Setup);
        // Keep the cursor's position, so that a user who clones several runs to vary one setting stays on that setting.
        let is_same_form = file.is_none() && config.model_kind_text() == self.setup.config.model_kind_text();
        let cursor = if is_same_form { self.setup.cursor } else { 0 };
        self.setup = Setup { config, config_file: file, cursor, ..Setup::default() };
        self.notice = Some(Notice::Done(notice));
    }

    /// Rereads the open table if the settings for parsing it have changed, so that the form shows their effect.
    pub(super) fn refresh_table_for_form(&mut self) -> Option<Effect> {
        if self.table.path != self.setup.config.data.path {
            return None;
        }
        self.read_table_if_stale()
    }

    /// Applies a key press or a paste to the value that is being edited.
    pub(super) fn edit_setting_value(&mut self, apply_edit: LineEditFn) -> Option<Effect> {
        apply_edit(self.setup.value_being_typed.as_mut()?);
        None
    }

    pub(super) fn edit_setting_search(&mut self, apply_edit: LineEditFn) -> Option<Effect> {
        let mut line = self.setup.name_search.take().unwrap_or_default();
        apply_edit(&mut line);
        self.setup.move_to_best_match(line.text());
        self.setup.name_search = Some(line);
        None
    }
}
