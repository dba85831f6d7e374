//! The keys that act on a run, and those of the Live and Runs tabs.

use crossterm::event::KeyCode::{self, Char, Enter, Esc};

use super::{Action, At, Binding, always, bindings};
use crate::app::{Page, State, Tab};
use crate::run::Record;

const WITH_RUN: &[At] = &[At::Live, At::Runs, At::Results];

pub(super) static KEYS: &[Binding] = bindings! {
    &[At::Live], "Enter" [Enter => Action::Show(Tab::Results)] if has_model, "results", "Show its results, once it has ended";
    &[At::Runs], "Enter" [Enter => Action::Watch] if has_run, "open", "Show the run in Live";
    WITH_RUN, "s" [Char('s') => Action::Stop] if is_going, "stop", "Stop the run and keep its model";
    WITH_RUN, "r" [Char('r') => Action::Replay] if has_model,
        "replay", "Train it again, and say whether the model is identical";
    WITH_RUN, "c" [Char('c') => Action::Clone] if has_run, "clone", "Copy its settings to Setup";
    WITH_RUN, "w" [Char('w') => Action::SaveAs] if has_run, "save", "Save its config to a file";
    &[At::Runs], "d" [Char('d') => Action::Delete, KeyCode::Delete => Action::Delete]
        if |state| state.runs.current().is_some() && !is_going(state), "delete", "Delete the run, after asking";
    &[At::Live], "f" [Char('f') => Action::Freeze] if |state| is_going(state) && !is_frozen(state),
        "freeze", "Hold the screen still while training goes on";
    &[At::Live], "f" [Char('f') => Action::Freeze] if is_frozen, "unfreeze", "";
    &[At::Live], "m" [Char('m') => Action::NextMetric]
        if |state| state.live.as_ref().is_some_and(|live| live.shown().scored_metrics().len() > 1), "metric", "Plot the next metric";
    &[At::Live], "z" [Char('z') => Action::Zoom] if has_curves, "zoom", "Leave out the first quarter of the rounds, or undo that";
    &[At::Live], "l" [Char('l') => Action::LogScale] if has_curves, "log", "Switch the curves' log scale on or off";
    &[At::Live, At::Results], "i" [Char('i') => Action::Read(Page::RunDetails)] if has_run, "info", "Read all its facts and warnings";
    &[At::Live], "Esc" [Esc => Action::Show(Tab::Runs)] if always, "", "Go to the list of runs";
};

fn run_is(state: &State, test: fn(&Record) -> bool) -> bool {
    state.run_at_hand().is_some_and(test)
}

fn has_run(state: &State) -> bool {
    state.run_at_hand().is_some()
}

fn has_model(state: &State) -> bool {
    run_is(state, |run| run.model_hash.is_some())
}

fn has_curves(state: &State) -> bool {
    state.live.as_ref().is_some_and(|live| live.shown().ready.is_some())
}

fn is_going(state: &State) -> bool {
    run_is(state, |run| run.status.is_active())
}

fn is_frozen(state: &State) -> bool {
    state.live.as_ref().is_some_and(|live| live.frozen.is_some())
}
