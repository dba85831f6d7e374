//! What the Setup screen does beyond editing one value: presets, sweeps and the editor.

use super::{Choice, Edit, Effect, Notice, Role, Setup, State};
use crate::config::{Config, PRESETS, Preset};
use crate::support::error::{Error, Result};

impl Setup {
    /// How many trials the form's sweep has, or why it is refused. `None` if nothing is swept.
    pub fn trials(&self) -> Option<&Result<usize>> {
        self.counted.as_ref().map(|counted| &counted.1)
    }

    /// Caches the number of trials, since listing thousands of them on every frame is too slow.
    pub(super) fn count_trials(&mut self) {
        if self.counted.as_ref().is_none_or(|counted| counted.0 != self.config) {
            let count = |config: &Config| (config.clone(), config.trials().map(|trials| trials.len()));
            self.counted = Some(&self.config).filter(|config| config.is_sweep()).map(count);
        }
    }

    pub(super) fn step_section(&mut self, forwards: bool) {
        let sections: Vec<_> = self.settings().iter().map(|setting| setting.section()).collect();
        let mut starts = (1..=sections.len()).filter(|&row| row == 1 || sections[row - 1] != sections[row - 2]);
        self.cursor = match forwards {
            true => starts.find(|&row| row > self.cursor).unwrap_or(self.cursor),
            false => starts.rfind(|&row| row < self.cursor).unwrap_or(0),
        };
    }
}

impl State {
    pub(super) fn open_preset_menu(&mut self) {
        let choice = |preset: &'static Preset| {
            let mut applied = self.setup.config.clone();
            applied.apply_preset(preset);
            let changes = Config::differences(&[self.setup.config.clone(), applied.clone()]);
            let changes: Vec<_> =
                changes.iter().map(|change| format!("{} = {}", change.key, change.values[1])).collect();
            let news = if changes.is_empty() { "Nothing changed".to_owned() } else { changes.join(", ") };
            let apply = move |state: &mut Self| {
                (state.setup.config, state.notice) = (applied.clone(), Some(Notice::Done(news.clone())))
            };
            Choice::setting(preset.name, preset.help, apply).ticked(changes.is_empty())
        };
        let choices = PRESETS.iter().map(choice).collect();
        self.offer("Presets", choices);
    }

    pub(super) fn ask_for_values(&mut self) {
        let Some(setting) = self.setup.setting() else { return };
        let hint = format!(
            "A list such as 4, 6, 8, a range such as 0.5..1, or log 0.01..0.3. Empty stops sweeping it.\nIt takes {}.",
            setting.range()
        );
        self.ask(
            &format!("Sweep {} over", setting.key),
            &hint,
            &self.setup.config.sweep_text(setting),
            move |state, text| state.setup.config.set_sweep_text(setting, text).map(|()| None),
        );
    }

    pub(super) fn launch_sweep(&mut self) -> Result<Option<Effect>> {
        let config = &self.setup.config;
        if !config.is_sweep() {
            return Err(Error::input("Nothing is swept yet. Move to a setting under [model], and press s"));
        } else if !self.setup.has_data() || Role::missing(config).is_some() {
            // `train` reports what is missing.
            return self.train();
        }
        config.trials()?;
        Ok(self.launch(Effect::LaunchSweep(Box::new(config.clone()))))
    }

    pub(super) fn edit_elsewhere(&mut self) -> Result<Option<Effect>> {
        let Setup { config, file, .. } = &self.setup;
        Ok(Some(Effect::Edit(Edit { config: Box::new(config.clone()), file: file.clone(), overwrite: false })))
    }
}
