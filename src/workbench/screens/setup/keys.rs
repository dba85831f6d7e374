//! The key bindings of the Setup tab, whose form edits the next run's settings. [`bindings`] describes the syntax of an
//! entry.

use crossterm::event::KeyCode::{Char, Enter, Esc, Left, Right};

use crate::workbench::screens::Focus;
use crate::workbench::shell::app::keys::{Binding, always, bindings};
use crate::workbench::shell::app::{Action, State};
use crate::workbench::shell::app::{ActionResult, Notice};
use crate::workbench::widgets::line_input::LineInput;

const NEXT_CHOICE: Action = Action::TryUpdateState(|state| cycle_choice(state, /* forwards */ true));
const PREVIOUS_CHOICE: Action = Action::TryUpdateState(|state| cycle_choice(state, /* forwards */ false));

/// A key goes to the first entry whose condition holds. The two strings after a condition are the action's name in the
/// footer (where `Hidden` leaves it out) and its help. The string after `else` is shown if the condition does not hold.
pub(super) static KEYS: &[Binding] = bindings! {
    &[Focus::Form], "Enter" [Enter => Action::TryUpdateState(State::launch_sweep)] if |state| is_on_start_button(state) && is_sweep(state), "start sweep", "";
    &[Focus::Form], "Enter" [Enter => Action::TryUpdateState(State::train)] if |state| is_on_start_button(state) && !is_sweep(state), "train", "On the button: start training";
    &[Focus::Form], "Enter" [Enter => Action::UpdateState(|state| state.setup.start_editing())] if is_on_setting, "edit", "On a setting: edit its value";
    &[Focus::Form], "S" [Char('S') => Action::TryUpdateState(State::launch_sweep)] if |state| is_on_setting(state) && is_sweep(state), "start sweep", "";
    &[Focus::Form], "←→" [Left => PREVIOUS_CHOICE, Char('h') => PREVIOUS_CHOICE, Right => NEXT_CHOICE,
        Char('l') => NEXT_CHOICE, Char(' ') => NEXT_CHOICE]
        if |state| state.setup.current_setting().is_some_and(|setting| !setting.choices(&state.setup.config).is_empty()),
        "choose", "Step through a setting's choices";
    &[Focus::Form], "/" [Char('/') => Action::UpdateState(start_search)] if always, "find", "Find a setting by any of its names";
    &[Focus::Form], "t" [Char('t') => Action::TryUpdateState(State::train)] if |state| is_on_setting(state) && !is_sweep(state), "train", "Train one run, from anywhere in the form";
    &[Focus::Form], "t" [Char('t') => Action::TryUpdateState(State::train)] if always, "train" Hidden, "";
    &[Focus::Form], "t" [Char('t') => Action::TryUpdateState(State::train)] if is_sweep, "train one run", "";
    &[Focus::Form], "U" [Char('U') => Action::TryUpdateState(State::tune)] if always, "tune", "Search for the best model, for tune.time or a minute";
    &[Focus::Form], "~" [Char('~') => Action::UpdateState(State::prompt_for_sweep_values)] if |state| state.setup.current_setting().is_some_and(|setting| setting.can_sweep()),
        "sweep", "Give the setting a list or a range of values to try",
        else "Move to a setting that can be swept";
    &[Focus::Form], "S" [Char('S') => Action::TryUpdateState(State::launch_sweep)] if always, "start sweep" Hidden, "Start the sweep over the values given with ~";
    &[Focus::Form], "d" [Char('d') => Action::TryUpdateState(reset_setting)] if is_on_setting, "drop change", "Reset the setting to its default, and stop sweeping it",
        else "Move to the setting that you want to reset";
    &[Focus::Form], "P" [Char('P') => Action::UpdateState(State::open_preset_menu)] if always, "preset", "Start from a preset";
    &[Focus::Form], "w" [Char('w') => Action::UpdateState(State::ask_where_to_save_config)] if has_data, "save", "Save the form as a config. A file keeps its comments",
        else "There is no table yet. Press o to open one";
    &[Focus::Form], "E" [Char('E') => Action::TryUpdateState(State::open_in_editor)] if has_data, "editor", "Open the config in $EDITOR",
        else "There is no table yet. Press o to open one";
    &[Focus::Form], "o" [Char('o') => Action::UpdateState(State::open_picker)] if always, "open", "Open another file, or load a config";
    &[Focus::Form], "] [" [Char(']') => Action::UpdateState(|state| state.setup.step_section(/* forwards */ true)),
        Char('[') => Action::UpdateState(|state| state.setup.step_section(/* forwards */ false))] if always, "section", "Go to the next or previous section";
    &[Focus::Form], "A" [Char('A') => Action::TryUpdateState(State::apply_memory_advice)] if State::has_memory_advice,
        "make it fit", "Apply the memory plan's advice",
        else "The memory plan has no advice to apply";

    &[Focus::SettingSearch], "Enter" [Enter => Action::UpdateState(|state| state.setup.start_editing())] if is_on_setting, "edit", "";
    &[Focus::SettingValue], "Enter" [Enter => Action::UpdateState(accept_typed_value)] if |state| state.setup.config_with_typed_value().is_ok(), "accept", "";
    &[Focus::SettingSearch, Focus::SettingValue], "Esc" [Esc => Action::UpdateState(stop_typing)] if always, "cancel", "";
};

fn start_search(state: &mut State) {
    state.setup.name_search = Some(LineInput::default());
}

fn stop_typing(state: &mut State) {
    state.setup.name_search = None;
    state.setup.value_being_typed = None;
}

fn accept_typed_value(state: &mut State) {
    let notice_text = state.setup.accept_typed_value();
    state.notice = notice_text.map(Notice::Done);
}

fn cycle_choice(state: &mut State, forwards: bool) -> ActionResult {
    let notice_text = state.setup.cycle_choice(forwards)?;
    state.notice = notice_text.map(Notice::Done);
    Ok(None)
}

fn reset_setting(state: &mut State) -> ActionResult {
    let notice_text = state.setup.reset_current_setting()?;
    state.notice = notice_text.map(Notice::Done);
    Ok(None)
}

/// Whether the cursor is on the form's first row, the button that starts a run or a sweep.
fn is_on_start_button(state: &State) -> bool {
    state.setup.cursor == 0
}

fn is_on_setting(state: &State) -> bool {
    state.setup.current_setting().is_some()
}

fn has_data(state: &State) -> bool {
    state.setup.has_data()
}

fn is_sweep(state: &State) -> bool {
    state.setup.config.is_sweep()
}
