//! Changes the kind of model in the Setup form. A setting's value carries over if it suits the new kind. Otherwise it
//! becomes *inactive*: it is saved, and restored when the user switches back.

use super::state::Setup;
use crate::config::{Attribute, Config, ConfigLayer, Feedback, ModelKind, Setting};

/// A value that was set for one kind of model, and is saved while the form shows another kind.
#[derive(Debug)]
pub(super) struct InactiveSetting {
    /// The kind of model that the value was set for, such as `bpr` or `als with explicit feedback`.
    model_kind_text: &'static str,
    key: &'static str,
    /// The value, as it would be typed in the form.
    text: String,
}

impl InactiveSetting {
    /// Restores the value if it suits the current kind of model, and returns whether it was restored. It does not
    /// overwrite a value that the user has set in the meantime.
    fn restore(&self, config: &mut Config) -> bool {
        // These settings exist for several kinds of model, but a value that was chosen for one does not suit another.
        let is_kind_specific = Attribute::ScaleDependsOnKind.belongs_to_setting(self.key)
            || (self.key == "eval.metrics" && !config.model.kind.is_recommender());
        let suits_kind = self.model_kind_text == config.model_kind_text() || !is_kind_specific;
        let is_restorable =
            |setting: &&Setting| suits_kind && setting.applies(config) && !differs_from_default(setting, config);
        let setting = Setting::find(self.key).filter(is_restorable);
        setting.is_some_and(|setting| {
            setting.set_text(config, &self.text).is_ok() && differs_from_default(setting, config)
        })
    }
}

impl Setup {
    /// If `uses_interactions`, switches to the kind of recommender that was last used. Otherwise switches to trees.
    pub fn set_uses_interactions(&mut self, uses_interactions: bool) {
        if uses_interactions != self.config.model.kind.uses_interactions() {
            let kind =
                if uses_interactions { self.last_recommender_kind.unwrap_or(ModelKind::Als) } else { ModelKind::Trees };
            self.set_kind(kind, self.config.model.feedback);
        }
    }

    /// Replaces the form's config with `config`, which differs from it in one setting. If that changes the kind of
    /// model, returns a notice of any settings that became inactive.
    pub(super) fn accept_config(&mut self, config: Config) -> Option<String> {
        if config.model_kind_text() == self.config.model_kind_text() {
            self.config = config;
            return None;
        }
        self.set_kind(config.model.kind, config.model.feedback)
    }

    /// Switches the kind of model, saving the values that do not carry over and restoring those that suit the new kind.
    /// Returns a notice of any settings that became inactive.
    pub(super) fn set_kind(&mut self, kind: ModelKind, feedback: Feedback) -> Option<String> {
        let (old_config, cursor_setting) = (self.config.clone(), self.current_setting());
        self.config.set_kind(kind, feedback);
        let (old_kind_text, new_kind_text) = (old_config.model_kind_text(), self.config.model_kind_text());
        if old_kind_text == new_kind_text {
            return None;
        }
        self.last_recommender_kind = [kind, old_config.model.kind].into_iter().find(|kind| kind.uses_interactions());
        let previously_inactive = std::mem::take(&mut self.inactive_settings);
        let deactivated_keys = self.save_lost_values(&old_config).join(", ");
        for inactive in previously_inactive {
            let is_restored = inactive.restore(&mut self.config);
            // A value that cannot be restored even to its own kind of model is discarded.
            if !is_restored && inactive.model_kind_text != new_kind_text {
                self.inactive_settings.push(inactive);
            }
        }
        let setting_index = self
            .settings()
            .iter()
            .position(|setting| cursor_setting.is_some_and(|cursor_setting| cursor_setting.key == setting.key));
        // Row 0 is the start button.
        self.cursor = setting_index.map_or(0, |index| index + 1);
        (!deactivated_keys.is_empty())
            .then(|| format!("Inactive until the model is {old_kind_text} again: {deactivated_keys}"))
    }

    /// Saves, as inactive, each value that the user set in `old_config` and that did not carry over to the form's
    /// config. Returns the keys of those that the new kind of model also has, since the others leave the form.
    fn save_lost_values(&mut self, old_config: &Config) -> Vec<&'static str> {
        // The value came from a config file, the command line or the form, rather than from a default or a preset.
        let is_set_by_user = |setting: &&Setting| {
            matches!(old_config.layer_that_set(setting), Some(ConfigLayer::File | ConfigLayer::Override))
        };
        let user_settings = old_config
            .applicable_settings()
            .filter(|setting| differs_from_default(setting, old_config))
            .filter(is_set_by_user);
        let model_kind_text = old_config.model_kind_text();
        let mut keys_still_in_form = Vec::new();
        for setting in user_settings.filter(|setting| !["model.kind", "model.feedback"].contains(&setting.key)) {
            let text = setting.value_text(old_config);
            let is_value_lost = setting.value_text(&self.config) != text;
            if is_value_lost {
                self.inactive_settings.push(InactiveSetting { model_kind_text, key: setting.key, text });
                if setting.applies(&self.config) {
                    keys_still_in_form.push(setting.key);
                }
            }
        }
        keys_still_in_form
    }
}

pub fn differs_from_default(setting: &Setting, config: &Config) -> bool {
    setting.value_text(config) != setting.default_text(config)
}
