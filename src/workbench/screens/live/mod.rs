//! The Live screen. One pane shows a run as it trains or after it has ended, and the other shows the run's histogram
//! pool, the memory that holds its nodes' histograms.

mod curves;
mod keys;
pub mod pool;
pub mod state;
mod update;
pub mod view;

use super::curves::CurvePlotAccessors;
use super::{Focus, Pane, Screen, runs};
use crate::runs::Record;
use crate::workbench::shell::app::State;

pub static SCREEN: Screen = Screen {
    name: "Live",
    keys: &[keys::PRIMARY_KEYS, runs::keys::KEYS, super::curves::KEYS, keys::KEYS, runs::keys::SECONDARY_KEYS],
    pane: |state| if state.pool_view().is_some() { &POOL_PANE } else { &RUN_PANE },
    text_field: |_| None,
    current_run,
    curve_plot: Some(CurvePlotAccessors {
        viewport: |state| state.live.as_mut().map(|live| &mut live.viewport),
        metric_count: |state| state.live.as_ref().map_or(0, |live| live.shown_run().scored_metric_indices().len()),
        cursor_track: |state| state.live.as_ref().map(|live| live.shown_run().cursor_track(&live.viewport)),
    }),
};

static RUN_PANE: Pane = Pane {
    focus: Focus::Live,
    help: "One run, active or ended. ◆ marks its best round, base is the score of a constant prediction, and popular \
           that of the most popular items. Ranking curves are scored on at most eval.users users, and the final \
           scores on more. Buffers is the memory that the run has allocated, and predicted is the estimate of its \
           peak. NVML and resident memory are measured from outside, and so include the runtime's overhead. A \
           round adds one tree, or one for each class. A histogram sums a node's gradients by each feature's bins, \
           and the best split is read from it. The pool is the memory that holds histograms, one to a slot. When it \
           is full one is evicted and later rebuilt, which costs time and never changes the model. A page is a block \
           of binned rows, and a rank is one process of a run on several devices. The final fit trains again on \
           every row once validation has chosen the rounds.",
    load: |_, _| None,
    cursor: |_| None,
    can_move_cursor: |_| false,
    draw: |buffer, area, state, display_options, layout| {
        view::draw(buffer, area, state, display_options.has_colour(), &mut layout.click_zones)
    },
};

static POOL_PANE: Pane = Pane {
    focus: Focus::Pool,
    help: "Each slot holds one node's histogram. A child takes over its parent's slot, and only the child with \
           less weight is summed from rows. A full pool evicts the slot that has waited longest, and that node's \
           children are then rebuilt.",
    load: |_, _| None,
    cursor: |state| Some(state.histogram_pool_view.as_mut()?.cursor_and_length()),
    can_move_cursor: |_| true,
    draw: |buffer, area, state, _, layout| view::draw_pool(buffer, area, state, &mut layout.click_zones),
};

fn current_run(state: &State) -> Option<&Record> {
    // While a new run is being launched, `state.live` still holds the previous run.
    if state.is_launching_run() {
        return None;
    }
    state.live.as_ref().map(|live| &live.latest_run.record)
}
