//! The keys that move and scale a plot of metric curves, which the Live screen and the comparison of runs share.
//!
//! A binding lists its panes, its keys and their actions, its condition, its footer label and its help text. `Hidden`
//! keeps it out of the footer, and `else` gives the message for when the condition is false. See `bindings!`.

use crossterm::event::KeyCode::{Char, Down, End, Home, Left, Right, Up};

use crate::workbench::screens::{Focus, Tab};
use crate::workbench::shell::app::keys::{Binding, bindings};
use crate::workbench::shell::app::{Action, State};
use crate::workbench::widgets::cursor::wrapping_step;
use crate::workbench::widgets::viewport::CursorTrack;
use crate::workbench::widgets::viewport::{PlotViewport, ViewportAction};

/// The functions through which the shared keys reach one screen's plot of metric curves.
pub struct CurvePlotAccessors {
    /// The plot's zoom, cursor and scales.
    pub viewport: fn(&mut State) -> Option<&mut PlotViewport>,
    /// How many metrics can be plotted.
    pub metric_count: fn(&State) -> usize,
    /// The x range of the curves, and the positions that the cursor can take.
    pub(super) cursor_track: fn(&State) -> Option<CursorTrack>,
}

const CURVE_PANES: &[Focus] = &[Focus::Live, Focus::Compare];

pub(super) static KEYS: &[Binding] = bindings! {
    CURVE_PANES, "←→" [Left => Action::Viewport(ViewportAction::MoveBy(-1)), Right => Action::Viewport(ViewportAction::MoveBy(1)), Char('H') => Action::Viewport(ViewportAction::MoveBy(-8)),
        Char('L') => Action::Viewport(ViewportAction::MoveBy(8)), Char(',') => Action::Viewport(ViewportAction::PreviousPoint), Char('.') => Action::Viewport(ViewportAction::NextPoint)]
        if has_curves, "cursor", "Move the cursor. H L move further; comma and full stop, one round";
    CURVE_PANES, "b" [Char('b') => Action::Viewport(ViewportAction::MoveToBest)] if has_curves, "best round" Hidden, "Put the cursor on the best round",
        else "The curves appear after the first evaluated round";
    CURVE_PANES, "+ -" [Char('+') => Action::Viewport(ViewportAction::ZoomIn),
        Char('-') => Action::Viewport(ViewportAction::ZoomOut)] if has_curves, "zoom in" Hidden, "Zoom in on the cursor, or on the end, and out again",
        else "The curves appear after the first evaluated round";
    &[Focus::Live], "↑↓" [Up => Action::Viewport(ViewportAction::ZoomIn), Down => Action::Viewport(ViewportAction::ZoomOut),
        Home => Action::Viewport(ViewportAction::MoveTo(0.0)), End => Action::Viewport(ViewportAction::MoveTo(1.0))] if has_curves, "", "";
    CURVE_PANES, "z" [Char('z') => Action::UpdateState(|state| update_viewport(state, PlotViewport::toggle_zoom))] if has_curves,
        "zoom", "Hide the first quarter of the curves, or show it again",
        else "The curves appear after the first evaluated round";
    CURVE_PANES, "m" [Char('m') => Action::UpdateState(State::next_metric)] if |state| state.plottable_metric_count() > 1, "metric", "Plot the next metric",
        else "There is no other metric to plot";
    CURVE_PANES, "x" [Char('x') => Action::UpdateState(|state| update_viewport(state, PlotViewport::toggle_x_axis))] if has_curves, "time/round", "Plot by time, or by round",
        else "The curves appear after the first evaluated round";
    CURVE_PANES, "Y" [Char('Y') => Action::UpdateState(|state| update_viewport(state, |viewport| viewport.is_log_scale = !viewport.is_log_scale))] if has_curves,
        "log scale", "Switch the log scale on or off",
        else "The curves appear after the first evaluated round";
    CURVE_PANES, "W" [Char('W') => Action::UpdateState(|state| update_viewport(state, PlotViewport::cycle_smoothing))] if has_curves,
        "smooth" Hidden, "Smooth over 5, 25 or 125 points, or not at all",
        else "The curves appear after the first evaluated round";
};

impl State {
    /// The viewport (zoom, cursor and scales) of the curves on the current screen.
    pub fn viewport(&mut self) -> Option<&mut PlotViewport> {
        (self.tab.screen().curve_plot.as_ref()?.viewport)(self)
    }

    fn plottable_metric_count(&self) -> usize {
        self.tab.screen().curve_plot.as_ref().map_or(0, |plot| (plot.metric_count)(self))
    }

    fn next_metric(&mut self) {
        let metric_count = self.plottable_metric_count();
        if let Some(viewport) = self.viewport() {
            viewport.metric_index = wrapping_step(viewport.metric_index, metric_count, /* forwards */ true);
        }
    }

    pub fn apply_viewport_action(&mut self, action: ViewportAction) {
        let cursor_track = self.tab.screen().curve_plot.as_ref().and_then(|plot| (plot.cursor_track)(self));
        if let Some((cursor_track, viewport)) = cursor_track.zip(self.viewport()) {
            viewport.apply_action(action, &cursor_track);
        }
    }
}

fn update_viewport(state: &mut State, change: fn(&mut PlotViewport)) {
    state.viewport().into_iter().for_each(change);
}

/// A comparison of runs always has curves. The Live screen has them once its run has prepared the data.
fn has_curves(state: &State) -> bool {
    state.tab != Tab::Live || state.live.as_ref().is_some_and(|live| live.shown_run().ready_report.is_some())
}
