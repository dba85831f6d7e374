//! The keys of the curves, in Live and in a comparison.

use crossterm::event::KeyCode::{Char, Down, End, Esc, Home, Left, Right, Up};

use super::runs::status_is;
use super::{Action, At, Binding, always, bindings};
use crate::runs::Status;
use crate::workbench::app::{PlotViewport, State, Tab, ViewportAction};

const CURVES: &[At] = &[At::Live, At::Compare];

pub(super) static KEYS: &[Binding] = bindings! {
    CURVES, "←→" [Left => Action::ViewportAction(ViewportAction::By(-1)), Right => Action::ViewportAction(ViewportAction::By(1)), Char('H') => Action::ViewportAction(ViewportAction::By(-8)),
        Char('L') => Action::ViewportAction(ViewportAction::By(8)), Char(',') => Action::ViewportAction(ViewportAction::Nudge(false)), Char('.') => Action::ViewportAction(ViewportAction::Nudge(true))]
        if has_curves, "cursor", "Move a cursor. H L go further; comma and full stop go one round";
    CURVES, "b" [Char('b') => Action::ViewportAction(ViewportAction::Best)] if has_curves, "", "Put the cursor on the best round";
    CURVES, "+ -" [Char('+') => Action::ViewportAction(ViewportAction::Zoom(true)), Char('=') => Action::ViewportAction(ViewportAction::Zoom(true)),
        Char('-') => Action::ViewportAction(ViewportAction::Zoom(false))] if has_curves, "", "Zoom in on the cursor, or on the end, and out again";
    &[At::Live], "↑↓" [Up => Action::ViewportAction(ViewportAction::Zoom(true)), Down => Action::ViewportAction(ViewportAction::Zoom(false)),
        Home => Action::ViewportAction(ViewportAction::To(0.0)), End => Action::ViewportAction(ViewportAction::To(1.0))] if has_curves, "", "";
    CURVES, "z" [Char('z') => Action::Set(|state| adjust(state, PlotViewport::switch_zoom))] if has_curves,
        "zoom", "Leave out the first quarter, or show everything again";
    CURVES, "m" [Char('m') => Action::Set(State::next_metric)] if |state| state.plottable_metrics() > 1, "metric", "Plot the next metric";
    CURVES, "x" [Char('x') => Action::Set(|state| adjust(state, PlotViewport::switch_axis))] if has_curves, "time/round", "Plot by time, or by round";
    CURVES, "l" [Char('l') => Action::Set(|state| adjust(state, |viewport| viewport.is_log = !viewport.is_log))] if has_curves,
        "log", "Switch the log scale on or off";
    CURVES, "S" [Char('S') => Action::Set(|state| adjust(state, PlotViewport::next_smoothing))] if has_curves,
        "", "Smooth over 5, 25 or 125 points, or not at all";
    &[At::Live], "f" [Char('f') => Action::Set(freeze)] if |state| status_is(state, Status::Running) && !is_frozen(state),
        "freeze", "Hold the screen still while training goes on";
    &[At::Live], "f" [Char('f') => Action::Set(freeze)] if is_frozen, "unfreeze", "";
    &[At::Live], "Esc" [Esc => Action::Set(leave)] if always, "", "Drop the cursor, then the zoom, then go to Runs";
};

fn adjust(state: &mut State, change: fn(&mut PlotViewport)) {
    state.viewport().into_iter().for_each(change);
}

fn freeze(state: &mut State) {
    if let Some(live) = &mut state.live {
        live.frozen = live.frozen.is_none().then(|| live.latest.clone());
    }
}

fn leave(state: &mut State) {
    if !state.viewport().is_some_and(PlotViewport::back) {
        state.tab = Tab::Runs;
    }
}

fn has_curves(state: &State) -> bool {
    state.tab != Tab::Live || state.live.as_ref().is_some_and(|live| live.shown().ready.is_some())
}

fn is_frozen(state: &State) -> bool {
    state.live.as_ref().is_some_and(|live| live.frozen.is_some())
}
