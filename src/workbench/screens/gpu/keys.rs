//! The keys of the GPU screen.
//!
//! A binding lists its panes, its keys and their actions, its condition, its footer label and its help text. `Hidden`
//! keeps it out of the footer, and `else` gives the message for when the condition is false. See `bindings!`.

use crossterm::event::KeyCode::{Char, Enter, Esc};

use crate::workbench::screens::Focus;
use crate::workbench::shell::app::Action;
use crate::workbench::shell::app::keys::{Binding, bindings};

pub(super) static KEYS: &[Binding] = bindings! {
    &[Focus::Gpu], "Enter" [Enter => Action::TryUpdateState(|state| Ok(state.open_selected_gpu_run()))]
        if |state| state.selected_gpu_run().is_some(), "open run", "Show the process's run in Live";
    &[Focus::Gpu], "v" [Char('v') => Action::UpdateState(|state| state.machine.process_cursor = Some(0))]
        if |state| !state.machine.is_process_list_focused() && !state.machine.processes().is_empty(),
        "view processes", "List all of this GPU's processes",
        else "There are no more processes to list";
    &[Focus::Gpu], "Esc" [Esc => CLOSE_PROCESSES] if |state| state.machine.is_process_list_focused(),
        "charts", "Go back to the charts";
};

const CLOSE_PROCESSES: Action = Action::UpdateState(|state| state.machine.process_cursor = None);
