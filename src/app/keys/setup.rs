//! The keys of the Setup tab.

use crossterm::event::KeyCode::{Char, Enter, Left, Right};

use super::{Action, At, Binding, always, bindings};
use crate::app::State;

pub(super) static KEYS: &[Binding] = bindings! {
    &[At::Form], "Enter" [Enter => Action::Train] if |state| state.setup.cursor == 0, "train", "Train, on the button";
    &[At::Form], "Enter" [Enter => Action::Edit] if has_setting, "edit", "Edit, on a setting";
    &[At::Form], "←→" [Left => Action::Cycle(false), Char('h') => Action::Cycle(false), Right => Action::Cycle(true),
        Char('l') => Action::Cycle(true), Char(' ') => Action::Cycle(true)]
        if |state| state.setup.setting().is_some_and(|setting| !setting.choices(&state.setup.config).is_empty()),
        "choose", "Step through a setting's choices";
    &[At::Form], "/" [Char('/') => Action::Find] if always, "find", "Find a setting by any of its names";
    &[At::Form], "t" [Char('t') => Action::Train] if has_setting, "train", "Train, from anywhere in the form";
    &[At::Form], "d" [Char('d') => Action::Reset] if has_setting, "default", "Put the setting back to its default";
    &[At::Form], "w" [Char('w') => Action::SaveAs] if |state| state.setup.has_data(), "save", "Save the form as a config";
    &[At::Columns, At::Form], "o" [Char('o') => Action::Browse] if always, "open", "Open another file, or load a config";
    &[At::Find], "Enter" [Enter => Action::Edit] if has_setting, "edit", "";
    &[At::Field], "Enter" [Enter => Action::Accept] if |state| state.setup.as_typed().is_ok(), "accept", "";
};

fn has_setting(state: &State) -> bool {
    state.setup.setting().is_some()
}
