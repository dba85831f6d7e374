//! The keys of the Results tab for a tree model.
//!
//! A binding lists its panes, its keys and their actions, its condition, its footer label and its help text. `Hidden`
//! keeps it out of the footer, and `else` gives the message for when the condition is false. See `bindings!`.

use crossterm::event::KeyCode::{Char, Down, Enter, Esc, Left, Right, Up};

use super::{AnalysisView, EvaluationQuery, RowQuery};
use crate::engine::trees::explain::Task;
use crate::workbench::screens::Focus;
use crate::workbench::shell::app::keys::{Binding, always, bindings};
use crate::workbench::shell::app::{Action, State};

const NEXT_VIEW: Action = Action::UpdateState(|state| state.tree_analysis.step_view(/* is_forward */ true));
const PREVIOUS_VIEW: Action = Action::UpdateState(|state| state.tree_analysis.step_view(/* is_forward */ false));
const RAISE_THRESHOLD: Action = Action::UpdateState(|state| state.tree_analysis.step_threshold(/* is_up */ true));
const LOWER_THRESHOLD: Action = Action::UpdateState(|state| state.tree_analysis.step_threshold(/* is_up */ false));
const TOGGLE_BRANCH: Action = Action::UpdateState(|state| state.tree_analysis.toggle_branch());

pub static KEYS: &[Binding] = bindings! {
    &[Focus::TreeAnalysis], "←→" [Right => NEXT_VIEW, Char('l') => NEXT_VIEW, Left => PREVIOUS_VIEW, Char('h') => PREVIOUS_VIEW]
        if |state| state.tree_analysis.model.is_some(), "view", "Go to the next view, or the one before";
    &[Focus::TreeAnalysis], "Enter" [Enter => Action::UpdateState(|state| state.tree_analysis.retry())]
        if |state| state.tree_analysis.failure.is_some() && state.tree_analysis.view != AnalysisView::Trees, "read again", "";
    &[Focus::TreeAnalysis], "O" [Char('O') => Action::UpdateState(|state| state.tree_analysis.cycle_sort_measure())] if is_in_features_view,
        "sort", "Features: sort by gain, permutation importance or mean |SHAP|",
        else "It works in the Features view, once the rows have been read";
    &[Focus::TreeAnalysis], "n" [Char('n') => Action::UpdateState(|state| state.tree_analysis.step_class(/* is_forward */ true)),
        Char('p') => Action::UpdateState(|state| state.tree_analysis.step_class(/* is_forward */ false))]
        if |state| is_in_features_view(state) && state.tree_analysis.task() == Some(Task::Multiclass),
        "next class", "Features: show effects on the next class; p on the one before";
    &[Focus::TreeAnalysis], "Enter" [Enter => Action::TryUpdateState(|state| state.tree_analysis.save_threshold(state.tree_analysis.unsaved_threshold))]
        if has_unsaved_threshold,
        "save", "Threshold: save it with the run, for predict and exports";
    &[Focus::TreeAnalysis], "Esc" [Esc => Action::UpdateState(|state| state.tree_analysis.unsaved_threshold = None)] if has_unsaved_threshold, "undo", "";
    &[Focus::TreeAnalysis], "%" [Char('%') => Action::UpdateState(State::open_threshold_menu)] if is_in_threshold_view,
        "threshold by", "Threshold: choose it by precision, recall, alerts, cost or F1",
        else "Go to the Threshold view first, with ←→. Only a model of two classes has one";
    &[Focus::TreeAnalysis], "↑↓" [Up => RAISE_THRESHOLD, Char('k') => RAISE_THRESHOLD,
        Down => LOWER_THRESHOLD, Char('j') => LOWER_THRESHOLD] if is_in_threshold_view,
        "threshold", "Threshold: raise or lower it";
    &[Focus::TreeAnalysis], "Enter" [Enter => TOGGLE_BRANCH, Char(' ') => TOGGLE_BRANCH] if is_in_trees_view,
        "fold", "Tree: fold or unfold the branch";
    &[Focus::TreeAnalysis], "a" [Char('a') => Action::UpdateState(|state| state.tree_analysis.toggle_all_branches())] if is_in_trees_view,
        "all", "Tree: unfold every branch, or undo that",
        else "Go to the Trees view first, with ←→";
    &[Focus::TreeAnalysis], "n"
        [Char('n') => Action::UpdateState(|state| state.tree_analysis.show_adjacent_tree(/* is_forward */ true)),
        Char('p') => Action::UpdateState(|state| state.tree_analysis.show_adjacent_tree(/* is_forward */ false))] if is_in_trees_view,
        "next tree", "Tree: go to the next; p goes to the one before",
        else "It steps through trees, explained rows, or the classes in Features";
    &[Focus::TreeAnalysis], "/" [Char('/') => Action::UpdateState(State::ask_for_tree_number)] if is_in_trees_view, "find tree",
        "Tree: go to one by its number";
    &[Focus::TreeAnalysis], "v" [Char('v') => Action::UpdateState(toggle_partial_dependence)]
        if |state| state.tree_analysis.view == AnalysisView::Features, "view dependence",
        "Features: switch between partial dependence and the mean SHAP values",
        else "Go to the Features view first, with ←→";
    &[Focus::TreeAnalysis], "Enter" [Enter => Action::UpdateState(|state| state.tree_analysis.open_worst_segment())]
        if |state| state.tree_analysis.worst_segment_at_cursor().is_some(), "whole column",
        "Segments: show this segment among the others of its column";
    &[Focus::TreeAnalysis], "Enter" [Enter => Action::UpdateState(explain_worst_row)]
        if |state| state.tree_analysis.worst_row_at_cursor().is_some(), "all reasons", "Rows: show all the SHAP values of this row";
    &[Focus::TreeAnalysis], "Esc" [Esc => Action::UpdateState(|state| state.tree_analysis.clear_one_query_part())] if has_evaluation_query, "back",
        "Segments: clear the column, then the compared run, then the file";
    &[Focus::TreeAnalysis], "Esc" [Esc => Action::UpdateState(|state| state.tree_analysis.choose_row_to_explain(None))] if has_chosen_row,
        "worst rows", "";
    &[Focus::TreeAnalysis], "n" [Char('n') => Action::UpdateState(|state| state.tree_analysis.step_chosen_row(1)),
        Char('p') => Action::UpdateState(|state| state.tree_analysis.step_chosen_row(-1))] if has_chosen_row, "next row",
        "Rows: explain the next row; p the one before";
    &[Focus::TreeAnalysis], "@" [Char('@') => Action::UpdateState(State::ask_for_row_to_explain)]
        if |state| state.tree_analysis.view == AnalysisView::Rows, "row", "";
    &[Focus::TreeAnalysis], "/" [Char('/') => Action::UpdateState(State::open_segment_column_menu)]
        if |state| state.tree_analysis.model.is_some(), "find column",
        "Show scores, bias, and actual against predicted by any column",
        else "The model has not been read yet";
    &[Focus::TreeAnalysis], "C" [Char('C') => Action::UpdateState(State::open_comparison_menu)]
        if |state| state.comparable_runs().next().is_some(), "compare",
        "Compare with another run, segment by segment",
        else "No other run has trees for this target";
    &[Focus::TreeAnalysis], "o" [Char('o') => Action::UpdateState(State::ask_for_file_to_evaluate)] if always, "open file",
        "Evaluate on another file, and find the columns that have drifted";
    &[Focus::TreeAnalysis], "@" [Char('@') => Action::UpdateState(State::ask_for_row_to_explain)] if always, "row" Hidden,
        "Explain any row, by its number";
};

fn toggle_partial_dependence(state: &mut State) {
    state.tree_analysis.shows_partial_dependence = !state.tree_analysis.shows_partial_dependence;
}

/// Explains the row under the cursor in the list of the rows with the largest errors.
fn explain_worst_row(state: &mut State) {
    let query = state.tree_analysis.worst_row_at_cursor().map(|row| RowQuery { file: None, row });
    state.tree_analysis.choose_row_to_explain(query);
}

/// Whether the user has chosen something that Esc can clear: a column to group by, a run to compare with, or a file to
/// evaluate on.
fn has_evaluation_query(state: &State) -> bool {
    let analysis = &state.tree_analysis;
    matches!(analysis.view, AnalysisView::Segments | AnalysisView::Lift | AnalysisView::Drift)
        && analysis.evaluation_query != EvaluationQuery::default()
}

fn has_chosen_row(state: &State) -> bool {
    state.tree_analysis.view == AnalysisView::Rows && state.tree_analysis.chosen_row.is_some()
}

/// Whether the Features view is shown, and the sample of rows that it needs has been analysed.
fn is_in_features_view(state: &State) -> bool {
    state.tree_analysis.view == AnalysisView::Features && state.tree_analysis.sample_analysis.is_some()
}

/// For a binary classifier, the Errors view is titled Threshold, and shows the decision threshold.
fn is_in_threshold_view(state: &State) -> bool {
    state.tree_analysis.view == AnalysisView::Errors && state.tree_analysis.threshold_curve().is_some()
}

fn has_unsaved_threshold(state: &State) -> bool {
    is_in_threshold_view(state) && state.tree_analysis.unsaved_threshold.is_some()
}

fn is_in_trees_view(state: &State) -> bool {
    state.tree_analysis.view == AnalysisView::Trees && state.tree_analysis.tree_count() > 0
}
