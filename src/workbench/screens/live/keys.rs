//! The keys of the Live screen. It also has the keys that act on a run (`runs/keys.rs`) and those that move the plot
//! (`screens/curves.rs`). The *pool* is the set of memory slots that hold histograms while a tree grows.
//!
//! A binding lists its panes, its keys and their actions, its condition, its footer label and its help text. `Hidden`
//! keeps it out of the footer, and `else` gives the message for when the condition is false. See `bindings!`.

use crossterm::event::KeyCode::{Char, Enter, Esc, Left, Right};

use crate::runs::Status;
use crate::workbench::screens::runs::keys::{has_model, status_is};
use crate::workbench::screens::{Focus, Tab};
use crate::workbench::shell::app::keys::{Binding, always, bindings};
use crate::workbench::shell::app::{Action, State};
use crate::workbench::widgets::viewport::PlotViewport;

const NEXT_STEP: Action = Action::UpdateState(|state| state.move_pool_view_by(1));
const PREVIOUS_STEP: Action = Action::UpdateState(|state| state.move_pool_view_by(-1));
const CLOSE_POOL: Action = Action::UpdateState(|state| state.histogram_pool_view = None);

/// These come first in the footer.
pub(super) static PRIMARY_KEYS: &[Binding] = bindings! {
    &[Focus::Live], "Enter" [Enter => Action::ShowTab(Tab::Results)] if has_model, "results", "Show the run's results, once it has ended";
    &[Focus::Live], "M" [Char('M') => Action::UpdateState(maximise_next_panel)] if |state| state.live.is_some(), "maximise",
        "Fill the screen with each panel in turn",
        else "No run is open. Press 4 to open one";
};

pub(super) static KEYS: &[Binding] = bindings! {
    &[Focus::Live], "F" [Char('F') => Action::UpdateState(toggle_freeze)] if |state| status_is(state, Status::Running) && !is_frozen(state),
        "freeze", "Pause screen updates while training continues",
        else "Only a run that is training can be frozen";
    &[Focus::Live], "F" [Char('F') => Action::UpdateState(toggle_freeze)] if is_frozen, "freeze off", "";
    &[Focus::Live], "Esc" [Esc => Action::UpdateState(go_back)] if always, "", "In turn: restore the panels, clear the cursor, unzoom, go to Runs";
    &[Focus::Live], "v" [Char('v') => Action::UpdateState(State::open_pool_view)] if has_recorded_tree,
        "view pool", "Step through one tree's histogram slots",
        else "This run has recorded no tree";
    &[Focus::Pool], "←→" [Right => NEXT_STEP, Char('l') => NEXT_STEP, Left => PREVIOUS_STEP, Char('h') => PREVIOUS_STEP]
        if always, "step", "Go to the next or previous step of the tree";
    &[Focus::Pool], "n" [Char('n') => Action::UpdateState(State::open_pool_view)] if has_newer_tree, "next tree", "Show the latest tree",
        else "This is the latest tree";
    &[Focus::Pool], "Esc" [Esc => CLOSE_POOL] if always, "back", "Go back to the run";
};

/// Pauses or resumes the screen's updates. Training continues either way.
fn toggle_freeze(state: &mut State) {
    if let Some(live) = &mut state.live {
        live.frozen_run = live.frozen_run.is_none().then(|| live.latest_run.clone());
    }
}

fn maximise_next_panel(state: &mut State) {
    if let Some(live) = &mut state.live {
        let next = live.maximised_panel.map_or(0, |panel| panel + 1);
        live.maximised_panel = (next < super::view::panel_count(live.shown_run())).then_some(next);
    }
}

fn go_back(state: &mut State) {
    let was_maximised = state.live.as_mut().and_then(|live| live.maximised_panel.take()).is_some();
    if was_maximised {
        return;
    }
    let had_cursor_or_zoom = state.viewport().is_some_and(PlotViewport::clear_cursor_or_zoom);
    if !had_cursor_or_zoom {
        state.tab = Tab::Runs;
    }
}

fn is_frozen(state: &State) -> bool {
    state.live.as_ref().is_some_and(|live| live.frozen_run.is_some())
}

/// The round of the most recent recorded tree. Only occasional progress reports (samples) record, step by step, how a
/// tree's growth used the histogram pool.
fn recorded_tree_round(state: &State) -> Option<u32> {
    Some(state.live.as_ref()?.shown_run().sample_with_pool_steps.as_ref()?.round)
}

fn has_recorded_tree(state: &State) -> bool {
    recorded_tree_round(state).is_some()
}

fn has_newer_tree(state: &State) -> bool {
    recorded_tree_round(state) > state.pool_view().map(|view| view.resource_sample.round)
}
