//! The key bindings of the Runs tab, and those that act on a run from any tab.

use crossterm::event::KeyCode::{self, Char, Down, Enter, Esc, Left, Null, Right, Up};

use super::state::RunsView;
use crate::config::{Config, Feedback, Setting};
use crate::runs::{self, Record, Status};
use crate::workbench::screens::results::analysis::AnalysisView;
use crate::workbench::screens::{Focus, Tab};
use crate::workbench::shell::app::keys::{Binding, always, bindings};
use crate::workbench::shell::app::{Action, RunLabelKind, State, TextPage};
use crate::workbench::widgets::cursor::{Move, wrapping_step};

/// The panes that have a current run for keys to act on.
const PANES_WITH_RUN: &[Focus] =
    &[Focus::Live, Focus::Runs, Focus::Sweep, Focus::Queue, Focus::Compare, Focus::Results, Focus::TreeAnalysis];
const RUN_TABLES: &[Focus] = &[Focus::Runs, Focus::Sweep];

/// The main keys. An entry lists its panes, its keys and their actions, its condition, its footer label and its help
/// text. `Hidden` keeps it out of the footer, and `else` gives the message for when the condition is false. A key that
/// has several entries goes to the first whose condition holds. See [`bindings`].
pub static KEYS: &[Binding] = bindings! {
    &[Focus::Runs, Focus::Sweep, Focus::Queue, Focus::Compare], "Enter" [Enter => Action::TryUpdateState(State::open_row)] if has_run_or_sweep,
        "open", "Show the run in Live, or the sweep's leaderboard";
    RUN_TABLES, "Space" [Char(' ') => Action::UpdateState(State::toggle_selected)] if is_cursor_on_row,
        "select", "Select the row, to compare, export or delete several";
    RUN_TABLES, "C" [Char('C') => Action::TryUpdateState(State::compare_runs)] if |state| state.runs.rows.len() > 1,
        "compare", "Compare the selection, or else this row and the next",
        else "There is no other run to compare with";
    &[Focus::Queue], "K J" [Char('K') => Action::TryUpdateState(|state| state.move_in_queue(runs::QueueMove::Up)),
        Char('J') => Action::TryUpdateState(|state| state.move_in_queue(runs::QueueMove::Down))] if is_cursor_on_queued_row, "earlier, later", "Move it up or down the queue",
        else "Only a waiting run can be moved";
    &[Focus::Queue], "<" [Char('<') => Action::TryUpdateState(|state| state.move_in_queue(runs::QueueMove::First)),
        Char('>') => Action::TryUpdateState(|state| state.move_in_queue(runs::QueueMove::Last))] if is_cursor_on_queued_row, "first", "Make it the next to start; > the last",
        else "Only a waiting run can be moved";
    &[Focus::Sweep, Focus::Queue, Focus::Compare], "Esc" [Esc => Action::UpdateState(State::back_out_in_runs)] if always, "back", "Go back";
    &[Focus::Compare], "n" [Char('n') => Action::UpdateState(|state| focus_adjacent_run(state, /* is_forward */ true)),
        Char(' ') => Action::UpdateState(|state| focus_adjacent_run(state, /* is_forward */ true)),
        Char('p') => Action::UpdateState(|state| focus_adjacent_run(state, /* is_forward */ false))] if always,
        "next run", "Go to the next run, which is drawn on top and which keys act on; p goes to the one before";
    &[Focus::Compare], "!" [Char('!') => Action::OpenPage(TextPage::RunComparison)] if always, "notes" Hidden, "Read in full which differences are significant, the warnings and the settings";

    PANES_WITH_RUN, "s" [Char('s') => Action::TryUpdateState(State::stop_run_or_sweep)] if |state| status_is(state, Status::Running),
        "stop", "Stop it and keep its model, or take it out of the queue",
        else "Nothing here is training or waiting";
    PANES_WITH_RUN, "s" [Char('s') => Action::TryUpdateState(State::stop_run_or_sweep)] if |state| status_is(state, Status::Queued), "stop waiting", "";
    PANES_WITH_RUN, "R" [Char('R') => Action::TryUpdateState(State::resume_run_or_sweep)] if |state| can_resume(state) && !status_is(state, Status::Finished),
        "resume", "Resume a run that stopped or died, or train a finished run for more rounds",
        else "Only a run that has ended can resume, and a finished one only if it can train more rounds";
    &[Focus::Runs], "Q" [Char('Q') => Action::UpdateState(|state| state.runs.open_view(RunsView::Queue))] if |state| !state.runs.waiting_ids.is_empty(),
        "queue", "Show the queue, to reorder it";
    PANES_WITH_RUN, "e" [Char('e') => Action::UpdateState(State::open_export_menu)] if is_export_a_main_key, "export", "",
        else "No run is here. Press 4 to pick one";
    PANES_WITH_RUN, "c" [Char('c') => Action::TryUpdateState(State::clone_settings)] if has_run_or_sweep, "clone", "Copy its settings to Setup",
        else "No run is here. Press 4 to pick one";
};

/// The less common keys. In the footer they come after the keys that control the learning curves, so they are the
/// first to be left out when the footer is full. An entry whose key is `Null` is reached only through the command
/// palette.
pub static SECONDARY_KEYS: &[Binding] = bindings! {
    &[Focus::Runs], "/" [Char('/') => Action::UpdateState(|state| state.runs.is_typing_filter = true)] if |state| !state.runs.rows.is_empty(),
        "find", "Filter by words, #tag or rmse<15; -word leaves out. It finds trials too",
        else "There are no runs yet";
    &[Focus::Runs], "O" [Char('O') => Action::UpdateState(State::open_sort_menu)] if is_cursor_on_row, "sort", "Sort, as a click on a heading does",
        else "There are no runs to sort";
    &[Focus::Sweep], "←→" [Right => Action::UpdateState(|state| scroll_sweep_plots(state, /* is_forward */ true)),
        Char('l') => Action::UpdateState(|state| scroll_sweep_plots(state, /* is_forward */ true)),
        Left => Action::UpdateState(|state| scroll_sweep_plots(state, /* is_forward */ false)),
        Char('h') => Action::UpdateState(|state| scroll_sweep_plots(state, /* is_forward */ false))]
        if |state| state.runs.sweep_in_view().is_some(), "plots", "Plot other settings, the best score so far, or which settings matter most";
    PANES_WITH_RUN, "e" [Char('e') => Action::UpdateState(State::open_export_menu)] if |state| has_run_or_sweep(state) && !is_export_a_main_key(state),
        "export", "Export a report, the curves, the model, or its predictions or recommendations";
    PANES_WITH_RUN, "V" [Char('V') => Action::TryUpdateState(State::replay)] if has_model, "replay", "Train it again, and say whether the model is identical",
        else "It needs a run that has a model";
    PANES_WITH_RUN, "w" [Char('w') => Action::UpdateState(State::ask_where_to_save_config)] if has_run, "save", "Save its config to a file",
        else "No run is here. Press 4 to pick one";
    PANES_WITH_RUN, "R" [Char('R') => Action::TryUpdateState(State::resume_run_or_sweep)]
        if |state| can_resume(state) && status_is(state, Status::Finished), "resume for longer", "";
    &[Focus::Live, Focus::Runs, Focus::Sweep], "N" [Char('N') => Action::UpdateState(|state| state.ask_for_run_label(RunLabelKind::Name))] if has_run, "name", "Rename the run",
        else "No run is here. Press 4 to pick one";
    &[Focus::Live, Focus::Runs, Focus::Sweep], "#" [Char('#') => Action::UpdateState(|state| state.ask_for_run_label(RunLabelKind::Tags))] if has_run, "tags", "Tag it",
        else "No run is here. Press 4 to pick one";
    &[Focus::Live, Focus::Runs, Focus::Sweep], "\"" [Char('"') => Action::UpdateState(|state| state.ask_for_run_label(RunLabelKind::Note))] if has_run, "note", "Write a note on it",
        else "No run is here. Press 4 to pick one";
    RUN_TABLES, "D" [Char('D') => Action::TryUpdateState(State::ask_to_delete), KeyCode::Delete => Action::TryUpdateState(State::ask_to_delete)]
        if |state| state.runs.current_row().is_some_and(|row| !row.is_queued_or_running() || !state.runs.selected_ids.is_empty()),
        "delete", "Delete the selection, or else this row, after asking",
        else "An active run cannot be deleted. Press s to stop it first";
    RUN_TABLES, "a" [Char('a') => Action::UpdateState(State::toggle_select_all)] if is_cursor_on_row, "all" Hidden, "Select every row, or none",
        else "There are no runs to select";
    PANES_WITH_RUN, "I" [Char('I') => Action::OpenPage(TextPage::RunDetails)] if has_run, "info", "Read all its details and warnings",
        else "No run is here. Press 4 to pick one";
    PANES_WITH_RUN, "" [Null => Action::TryUpdateState(State::refit)] if has_model, "refit",
        "Train its settings again on every row, the test rows too",
        else "It needs a run that has a model";
    PANES_WITH_RUN, "" [Null => Action::UpdateState(State::ask_for_file_to_evaluate)] if has_trees, "evaluate",
        "Score it on another file, and find the columns that have drifted",
        else "It needs a run that has trees. For a recommender, use: hothouse evaluate RUN LOG";
    PANES_WITH_RUN, "" [Null => Action::TryUpdateState(|state| Ok(state.show_analysis(AnalysisView::Segments)))] if has_trees, "segments",
        "Find the worst segments, or score by a column",
        else "It needs a run that has trees";
    PANES_WITH_RUN, "" [Null => Action::TryUpdateState(|state| Ok(state.show_analysis(AnalysisView::Lift)))] if has_trees, "lift",
        "Show lift and Gini",
        else "It needs a run that has trees";
    PANES_WITH_RUN, "" [Null => Action::UpdateState(State::ask_for_row_to_explain)] if has_trees, "explain",
        "Show the reasons for one row's prediction",
        else "It needs a run that has trees";
    &[Focus::Runs], "Q" [Char('Q') => Action::UpdateState(|state| state.runs.open_view(RunsView::Queue))] if always,
        "queue" Hidden, "";
    &[Focus::Runs], "Esc" [Esc => Action::UpdateState(State::back_out_in_runs)] if always, "", "Clear the selection, or else the filter";
    &[Focus::RunFilter], "Enter" [Enter => Action::UpdateState(|state| state.runs.is_typing_filter = false)] if always, "keep", "";
    &[Focus::RunFilter], "↑↓" [Up => Action::Move(Move::Up), Down => Action::Move(Move::Down)] if always, "move", "";
    &[Focus::RunFilter], "Esc" [Esc => Action::UpdateState(State::back_out_in_runs)] if always, "clear", "";
};

fn focus_adjacent_run(state: &mut State, is_forward: bool) {
    state.runs.compare.iter_mut().for_each(|compare| compare.focus_adjacent_run(is_forward));
}

fn scroll_sweep_plots(state: &mut State, is_forward: bool) {
    let plot_count = state.runs.sweep_in_view().map_or(1, |sweep| sweep.plot_count());
    state.runs.first_sweep_plot_index = wrapping_step(state.runs.first_sweep_plot_index, plot_count, is_forward);
}

fn is_cursor_on_row(state: &State) -> bool {
    state.runs.current_row().is_some()
}

fn has_run(state: &State) -> bool {
    state.current_run().is_some()
}

fn has_run_or_sweep(state: &State) -> bool {
    state.current_run_or_sweep().is_some()
}

pub fn has_model(state: &State) -> bool {
    state.current_run().is_some_and(|run| run.model_hash.is_some())
}

/// Whether the footer lists the export key with the main keys, which it does for a run that has a model, except on
/// the Runs tab.
fn is_export_a_main_key(state: &State) -> bool {
    has_model(state) && state.tab != Tab::Runs
}

pub fn status_is(state: &State, status: Status) -> bool {
    state.current_run_or_sweep().is_some_and(|(_, current_status)| current_status == status)
}

fn is_cursor_on_queued_row(state: &State) -> bool {
    state.runs.current_row().is_some_and(|row| state.runs.queue_position(row.id()).is_some())
}

fn can_resume(state: &State) -> bool {
    match state.current_sweep() {
        Some(sweep) => sweep.can_resume(),
        None => state
            .current_run()
            .is_some_and(|run| run.can_resume() && (run.status != Status::Finished || can_add_rounds(run))),
    }
}

/// Whether more rounds can be trained. They cannot for a tuned run, for an ensemble, or for a kind of model that has no
/// `model.rounds` setting because it is computed in one step.
fn can_add_rounds(run: &Record) -> bool {
    let defaults_for_kind = Config::defaults(run.kind, Feedback::Implicit);
    run.tune.is_none()
        && !run.is_ensemble
        && Setting::find("model.rounds").is_some_and(|setting| setting.applies(&defaults_for_kind))
}

fn has_trees(state: &State) -> bool {
    state.current_run().is_some_and(|run| run.model_hash.is_some() && run.kind.has_trees())
}
