//! The Runs screen. Its panes show every run and hyperparameter sweep, one sweep's trials, the queue, or a comparison
//! of runs.

pub mod compare;
mod events;
mod filter;
pub mod keys;
pub mod order;
pub mod state;
mod update;
pub mod view;

use super::curves::{self, CurvePlotAccessors};
use super::definition::ListCursor;
use super::{Focus, Pane, Screen, TextField};
use crate::runs::Record;
use crate::workbench::shell::app::{Effect, State};
use state::RunsView;

pub static SCREEN: Screen = Screen {
    name: "Runs",
    keys: &[keys::KEYS, curves::KEYS, keys::SECONDARY_KEYS],
    pane,
    text_field,
    current_run,
    curve_plot: Some(CurvePlotAccessors {
        viewport: |state| state.runs.compare.as_mut().map(|compare| &mut compare.viewport),
        metric_count: |state| state.runs.compare.as_ref().map_or(0, |compare| compare.plottable_metrics().len()),
        cursor_track: |state| state.runs.compare.as_ref()?.cursor_track(),
    }),
};

static LIST: Pane = Pane {
    focus: Focus::Runs,
    help: "Every run and sweep, with its first metric on the validation rows. A sweep shows its best trial's. \
           The changes are from the run's parent, whose id comes first: the run that it replays or refits, or else \
           the latest earlier run on the same data.",
    // List the runs again when the user arrives from another pane.
    load: |_, previous_focus| {
        previous_focus.is_some_and(|previous_focus| previous_focus != Focus::Runs).then_some(Effect::ListRuns)
    },
    cursor: row_cursor,
    can_move_cursor: has_several_rows,
    draw: |buffer, area, state, _, drawn_layout| view::draw(buffer, area, state, &mut drawn_layout.click_zones),
};

static SWEEP: Pane = Pane {
    focus: Focus::Sweep,
    help: "A sweep's trials, best first, and each swept setting against the score: ◆ is the best trial and ○ the one \
           under the cursor. Stop, resume and export act on the whole sweep, and other keys on the trial.",
    load: |state, _| state.runs.request_trial_differences(),
    cursor: row_cursor,
    can_move_cursor: has_several_rows,
    draw: |buffer, area, state, _, drawn_layout| {
        view::sweep::draw(buffer, area, &state.runs, &mut drawn_layout.click_zones)
    },
};

static QUEUE: Pane = Pane {
    focus: Focus::Queue,
    help: "The runs that are training, then those waiting for memory. The queue advances with no workbench open.",
    load: |_, _| None,
    cursor: row_cursor,
    can_move_cursor: has_several_rows,
    draw: |buffer, area, state, _, drawn_layout| {
        view::queue::draw(buffer, area, &state.runs, &mut drawn_layout.click_zones)
    },
};

static COMPARISON: Pane = Pane {
    focus: Focus::Compare,
    help: "Each run's curve ends in its letter, and ◆ marks its best round. The legend has the scores there, or at \
           the cursor. The table lists only the settings that differ. A difference is a run's score minus A's on the \
           same rows, with its 95 % interval. It is within noise if that covers zero, and the table has ◆ only on a \
           run that is clearly better than every other.",
    load: |_, _| None,
    // The cursor is the table's scroll offset. The table's length is not known until it is drawn, so `u16::MAX` stands
    // in for it, and drawing then reports the real limit.
    cursor: |state| Some((&mut state.runs.compare.as_mut()?.scroll_offset, usize::from(u16::MAX))),
    can_move_cursor: |_| true,
    draw: |buffer, area, state, display_options, drawn_layout| {
        if let Some(compare) = &state.runs.compare {
            drawn_layout.max_scroll_offset = Some(view::compare::draw(
                buffer,
                area,
                compare,
                display_options.has_colour(),
                &mut drawn_layout.click_zones,
            ));
        }
    },
};

static FILTER: TextField = TextField { focus: Focus::RunFilter, edit: State::edit_run_filter };

fn pane(state: &State) -> &'static Pane {
    if state.runs.compare.is_some() {
        return &COMPARISON;
    }
    match state.runs.view {
        RunsView::All => &LIST,
        RunsView::Sweep(_) => &SWEEP,
        RunsView::Queue => &QUEUE,
    }
}

fn text_field(state: &State) -> Option<&'static TextField> {
    (state.runs.is_typing_filter && pane(state).focus == Focus::Runs).then_some(&FILTER)
}

fn current_run(state: &State) -> Option<&Record> {
    match &state.runs.compare {
        Some(compare) => compare.runs.get(compare.focused_run).map(|run| &run.record),
        None => state.runs.current_row()?.record(),
    }
}

fn row_cursor(state: &mut State) -> Option<ListCursor<'_>> {
    let row_count = state.runs.shown_rows().len();
    Some((&mut state.runs.cursor, row_count))
}

fn has_several_rows(state: &State) -> bool {
    state.runs.shown_rows().len() > 1
}
