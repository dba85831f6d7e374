//! The keys of the Setup tab.

use crossterm::event::KeyCode::{Char, Enter, Left, Right};

use super::{Action, At, Binding, always, bindings};
use crate::workbench::app::State;

pub(super) static KEYS: &[Binding] = bindings! {
    &[At::Form], "Enter" [Enter => Action::Do(State::launch_sweep)] if |state| state.setup.cursor == 0 && is_sweep(state), "start sweep", "";
    &[At::Form], "Enter" [Enter => Action::Train] if |state| state.setup.cursor == 0 && !is_sweep(state), "train", "Train, on the button";
    &[At::Form], "Enter" [Enter => Action::Edit] if has_setting, "edit", "Edit, on a setting";
    &[At::Form], "S" [Char('S') => Action::Do(State::launch_sweep)] if |state| has_setting(state) && is_sweep(state), "start sweep", "";
    &[At::Form], "←→" [Left => Action::Cycle(false), Char('h') => Action::Cycle(false), Right => Action::Cycle(true),
        Char('l') => Action::Cycle(true), Char(' ') => Action::Cycle(true)]
        if |state| state.setup.setting().is_some_and(|setting| !setting.choices(&state.setup.config).is_empty()),
        "choose", "Step through a setting's choices";
    &[At::Form], "/" [Char('/') => Action::Find] if always, "find", "Find a setting by any of its names";
    &[At::Form], "t" [Char('t') => Action::Train] if |state| has_setting(state) && !is_sweep(state), "train", "Train one run, from anywhere in the form";
    &[At::Form], "t" [Char('t') => Action::Train] if always, "", "";
    &[At::Form], "t" [Char('t') => Action::Train] if is_sweep, "one run", "";
    &[At::Form], "s" [Char('s') => Action::Set(State::ask_for_values)] if |state| state.setup.setting().is_some_and(|it| it.can_sweep()),
        "sweep", "Give the setting a list or a range of values to try";
    &[At::Form], "S" [Char('S') => Action::Do(State::launch_sweep)] if always, "", "Start the sweep over those values";
    &[At::Form], "d" [Char('d') => Action::Reset] if has_setting, "default", "Put the setting back to its default, unswept";
    &[At::Form], "p" [Char('p') => Action::Set(State::open_preset_menu)] if always, "preset", "Start from a preset";
    &[At::Form], "w" [Char('w') => Action::SaveAs] if has_data, "save", "Save the form as a config. A file keeps its comments";
    &[At::Form], "e" [Char('e') => Action::Do(State::edit_elsewhere)] if has_data, "editor", "Open the config in $EDITOR";
    &[At::Columns, At::Form], "o" [Char('o') => Action::Browse] if always, "open", "Open another file, or load a config";
    &[At::Form], "] [" [Char(']') => Action::Set(|state| state.setup.step_section(true)),
        Char('[') => Action::Set(|state| state.setup.step_section(false))] if always, "section", "Go to the next section, or the one before";
    &[At::Find], "Enter" [Enter => Action::Edit] if has_setting, "edit", "";
    &[At::Field], "Enter" [Enter => Action::Accept] if |state| state.setup.as_typed().is_ok(), "accept", "";
};

fn has_setting(state: &State) -> bool {
    state.setup.setting().is_some()
}

fn has_data(state: &State) -> bool {
    state.setup.has_data()
}

fn is_sweep(state: &State) -> bool {
    state.setup.config.is_sweep()
}
