//! The keys of the Results tab for trees.

use crossterm::event::KeyCode::{Char, Down, Enter, Esc, Left, Right, Up};

use super::View;
use crate::engine::trees::explain::Task;
use crate::workbench::screens::Focus;
use crate::workbench::shell::app::keys::{Binding, bindings};
use crate::workbench::shell::app::{Action, State};

const NEXT_VIEW: Action = Action::Set(|state| state.analysis.step_view(true));
const PREVIOUS_VIEW: Action = Action::Set(|state| state.analysis.step_view(false));
const RAISE: Action = Action::Set(|state| state.analysis.step_threshold(true));
const LOWER: Action = Action::Set(|state| state.analysis.step_threshold(false));
const FOLD: Action = Action::Set(|state| state.analysis.fold());

pub static KEYS: &[Binding] = bindings! {
    &[Focus::TreeAnalysis], "←→" [Right => NEXT_VIEW, Char('l') => NEXT_VIEW, Left => PREVIOUS_VIEW, Char('h') => PREVIOUS_VIEW]
        if |state| state.analysis.model.is_some(), "view", "Go to the next view, or the one before";
    &[Focus::TreeAnalysis], "Enter" [Enter => Action::Set(|state| state.analysis.retry())]
        if |state| state.analysis.failure.is_some() && state.analysis.view != View::Trees, "read again", "";
    &[Focus::TreeAnalysis], "o" [Char('o') => Action::Set(|state| state.analysis.next_order())] if has_features,
        "order", "Features: order them by gain, by shuffling or by contribution";
    &[Focus::TreeAnalysis], "n" [Char('n') => Action::Set(|state| state.analysis.step_class(true)),
        Char('p') => Action::Set(|state| state.analysis.step_class(false))]
        if |state| has_features(state) && state.analysis.task() == Some(Task::Multiclass),
        "next class", "Features: show effects on the next class; p on the one before";
    &[Focus::TreeAnalysis], "Enter" [Enter => Action::Do(|state| state.analysis.save_threshold(state.analysis.tried))] if is_trying,
        "save", "Threshold: save it with the run, for predict and exports";
    &[Focus::TreeAnalysis], "Esc" [Esc => Action::Set(|state| state.analysis.tried = None)] if is_trying, "undo", "";
    &[Focus::TreeAnalysis], "t" [Char('t') => Action::Set(State::open_threshold_menu)] if has_threshold,
        "choose", "Threshold: choose it by precision, recall or share of alerts";
    &[Focus::TreeAnalysis], "↑↓" [Up => RAISE, Char('k') => RAISE, Down => LOWER, Char('j') => LOWER] if has_threshold,
        "threshold", "Threshold: raise or lower it";
    &[Focus::TreeAnalysis], "Enter" [Enter => FOLD, Char(' ') => FOLD] if has_tree, "fold", "Tree: fold or unfold the branch";
    &[Focus::TreeAnalysis], "a" [Char('a') => Action::Set(|state| state.analysis.fold_all())] if has_tree,
        "all", "Tree: unfold every branch, or undo that";
    &[Focus::TreeAnalysis], "n" [Char('n') => Action::Set(|state| state.analysis.step_tree(true)),
        Char('p') => Action::Set(|state| state.analysis.step_tree(false))] if has_tree,
        "next tree", "Tree: go to the next; p goes to the one before";
    &[Focus::TreeAnalysis], "/" [Char('/') => Action::Set(State::ask_for_tree)] if has_tree, "go to", "Tree: go to one by its number";
};

fn has_features(state: &State) -> bool {
    state.analysis.view == View::Features && state.analysis.evaluated.is_some()
}

fn has_threshold(state: &State) -> bool {
    state.analysis.view == View::Errors && state.analysis.ranking().is_some()
}

fn is_trying(state: &State) -> bool {
    has_threshold(state) && state.analysis.tried.is_some()
}

fn has_tree(state: &State) -> bool {
    state.analysis.view == View::Trees && state.analysis.trees() > 0
}
