//! The keys of the Results tab for trees.

use crossterm::event::KeyCode::{Char, Down, Enter, Esc, Left, Right, Up};

use super::View;
use crate::engine::trees::explain::Task;
use crate::workbench::screens::Place as At;
use crate::workbench::shell::app::keys::{Binding, bindings};
use crate::workbench::shell::app::{Action, State};

const NEXT_VIEW: Action = Action::Set(|state| state.insight.step_view(true));
const PREVIOUS_VIEW: Action = Action::Set(|state| state.insight.step_view(false));
const RAISE: Action = Action::Set(|state| state.insight.step_threshold(true));
const LOWER: Action = Action::Set(|state| state.insight.step_threshold(false));
const FOLD: Action = Action::Set(|state| state.insight.fold());

pub static KEYS: &[Binding] = bindings! {
    &[At::Insight], "←→" [Right => NEXT_VIEW, Char('l') => NEXT_VIEW, Left => PREVIOUS_VIEW, Char('h') => PREVIOUS_VIEW]
        if |state| state.insight.model.is_some(), "view", "Go to the next view, or the one before";
    &[At::Insight], "Enter" [Enter => Action::Set(|state| state.insight.retry())]
        if |state| state.insight.failure.is_some() && state.insight.view != View::Trees, "read again", "";
    &[At::Insight], "o" [Char('o') => Action::Set(|state| state.insight.next_order())] if has_features,
        "order", "Features: order them by gain, by shuffling or by contribution";
    &[At::Insight], "n" [Char('n') => Action::Set(|state| state.insight.step_class(true)),
        Char('p') => Action::Set(|state| state.insight.step_class(false))]
        if |state| has_features(state) && state.insight.task() == Some(Task::Multiclass),
        "next class", "Features: show effects on the next class; p on the one before";
    &[At::Insight], "Enter" [Enter => Action::Do(|state| state.insight.save_threshold(state.insight.tried))] if is_trying,
        "save", "Threshold: save it with the run, for predict and exports";
    &[At::Insight], "Esc" [Esc => Action::Set(|state| state.insight.tried = None)] if is_trying, "undo", "";
    &[At::Insight], "t" [Char('t') => Action::Set(State::open_threshold_menu)] if has_threshold,
        "choose", "Threshold: choose it by precision, recall or share of alerts";
    &[At::Insight], "↑↓" [Up => RAISE, Char('k') => RAISE, Down => LOWER, Char('j') => LOWER] if has_threshold,
        "threshold", "Threshold: raise or lower it";
    &[At::Insight], "Enter" [Enter => FOLD, Char(' ') => FOLD] if has_tree, "fold", "Tree: fold or unfold the branch";
    &[At::Insight], "a" [Char('a') => Action::Set(|state| state.insight.fold_all())] if has_tree,
        "all", "Tree: unfold every branch, or undo that";
    &[At::Insight], "n" [Char('n') => Action::Set(|state| state.insight.step_tree(true)),
        Char('p') => Action::Set(|state| state.insight.step_tree(false))] if has_tree,
        "next tree", "Tree: go to the next; p goes to the one before";
    &[At::Insight], "/" [Char('/') => Action::Set(State::ask_for_tree)] if has_tree, "go to", "Tree: go to one by its number";
};

fn has_features(state: &State) -> bool {
    state.insight.view == View::Features && state.insight.judged.is_some()
}

fn has_threshold(state: &State) -> bool {
    state.insight.view == View::Errors && state.insight.ranking().is_some()
}

fn is_trying(state: &State) -> bool {
    has_threshold(state) && state.insight.tried.is_some()
}

fn has_tree(state: &State) -> bool {
    state.insight.view == View::Trees && state.insight.trees() > 0
}
