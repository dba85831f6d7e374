//! The keys of the Results tab.

use crossterm::event::KeyCode::{Backspace, Char, Down, Enter, Esc, Left, Right, Up};

use super::{Action, At, Binding, Move, always, bindings};
use crate::workbench::app::{SearchKind, State, Subject, Tab};

pub(super) static KEYS: &[Binding] = bindings! {
    &[At::Results], "Enter" [Enter => Action::LookUp] if has_item, "similar", "Show the items nearest to this one";
    &[At::Results], "Esc" [Esc => Action::Back] if can_go_back, "back", "Go back to the list before";
    &[At::Results, At::Insight], "Esc" [Esc => Action::Set(leave)] if always, "", "Go back to the run";
    &[At::Results], "u" [Char('u') => Action::Seek(SearchKind::User)] if has_factors, "user", "Look up a user by id";
    &[At::Results], "/" [Char('/') => Action::Seek(SearchKind::Item)] if has_factors, "item", "Find an item by id or label";
    &[At::Results], "n" [Char('n') => Action::NextUser(true), Char('p') => Action::NextUser(false)] if has_user,
        "next user", "Go to the next user; p goes to the one before";
    &[At::Results], "←→" [Left => Action::Focus(true), Char('h') => Action::Focus(true), Right => Action::Focus(false),
        Char('l') => Action::Focus(false)] if |state| state.results.has_two_lists(),
        "list", "Move between the history and the recommendations";
    &[At::Results], "←" [Left => Action::Back, Char('h') => Action::Back, Backspace => Action::Back] if can_go_back, "", "";
    &[At::Seek], "Enter" [Enter => Action::LookUp] if has_sought, "look up", "";
    &[At::Seek], "↑↓" [Up => Action::Move(Move::Up), Down => Action::Move(Move::Down)]
        if |state| !is_typing_user(state), "move", "";
};

fn leave(state: &mut State) {
    let watched = state.live.as_ref().map(|live| &live.latest.record.id);
    let is_watched = watched.is_some() && watched == state.current_run().map(|run| &run.id);
    state.tab = if is_watched { Tab::Live } else { Tab::Runs };
}

fn has_factors(state: &State) -> bool {
    state.results.is_open()
}

pub(super) fn has_item(state: &State) -> bool {
    state.results.current().is_some()
}

fn has_user(state: &State) -> bool {
    matches!(state.results.subject(), Some(Subject::User { .. }))
}

fn can_go_back(state: &State) -> bool {
    state.results.trail.len() + usize::from(state.results.failure.is_some()) > 1
}

fn is_typing_user(state: &State) -> bool {
    matches!(state.results.typing, Some((SearchKind::User, _)))
}

fn has_sought(state: &State) -> bool {
    let has_text = state.results.typing.as_ref().is_some_and(|typing| !typing.1.text().trim().is_empty());
    if is_typing_user(state) || state.results.asked.is_some() { has_text } else { has_item(state) }
}
