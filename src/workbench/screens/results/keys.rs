//! The keys of the Results tab for a recommender, whose users and items can be looked up.
//!
//! A binding lists its panes, its keys and their actions, its condition, its footer label and its help text. `Hidden`
//! keeps it out of the footer, and `else` gives the message for when the condition is false. See `bindings!`.

use crossterm::event::KeyCode::{Backspace, Char, Down, Enter, Esc, Left, Right, Up};

use super::lookups::{LookupSubject, SearchKind};
use crate::workbench::screens::{Focus, Tab};
use crate::workbench::shell::app::keys::{Binding, always, bindings};
use crate::workbench::shell::app::{Action, State};
use crate::workbench::widgets::cursor::Move;

const LOOK_UP: Action = Action::TryUpdateState(|state| Ok(state.lookups.look_up_selection()));
const BACK: Action = Action::UpdateState(|state| state.lookups.go_back());
const SEARCH_USERS: Action = Action::TryUpdateState(|state| Ok(state.lookups.start_search(SearchKind::User)));
const SEARCH_ITEMS: Action = Action::TryUpdateState(|state| Ok(state.lookups.start_search(SearchKind::Item)));
const NEXT_USER: Action = Action::TryUpdateState(|state| Ok(state.lookups.step_user(/* is_forward */ true)));
const PREVIOUS_USER: Action = Action::TryUpdateState(|state| Ok(state.lookups.step_user(/* is_forward */ false)));
const SHOW_HELD_OUT: Action = Action::TryUpdateState(|state| Ok(state.lookups.show_held_out()));
const TOGGLE_IN_BASKET: Action = Action::TryUpdateState(|state| Ok(state.lookups.toggle_in_basket()));
const FOCUS_HISTORY: Action =
    Action::UpdateState(|state| state.lookups.set_history_focused(/* is_history_focused */ true));
const FOCUS_SUGGESTIONS: Action =
    Action::UpdateState(|state| state.lookups.set_history_focused(/* is_history_focused */ false));

/// `Focus::Results` is the recommender's pane, and `Focus::TreeAnalysis` is the pane for a tree model.
pub(super) static KEYS: &[Binding] = bindings! {
    &[Focus::Results], "Enter" [Enter => LOOK_UP] if is_cursor_on_item, "similar", "Show the items nearest to this one";
    &[Focus::Results], "Esc" [Esc => BACK] if can_go_back, "back", "Go back to the previous lookup";
    &[Focus::Results, Focus::TreeAnalysis], "Esc" [Esc => Action::UpdateState(leave_results)] if always, "", "Go back to the run";
    &[Focus::Results], "u" [Char('u') => SEARCH_USERS] if has_recommender, "user", "Look up a user by id",
        else "It needs a recommender that has a model";
    &[Focus::Results], "/" [Char('/') => SEARCH_ITEMS] if has_recommender, "find item", "Find an item by id or label",
        else "It needs a recommender that has a model";
    &[Focus::Results], "n" [Char('n') => NEXT_USER, Char('p') => PREVIOUS_USER] if is_showing_user,
        "next user", "Go to the next user; p goes to the one before",
        else "Look up a user first, with u";
    &[Focus::Results], "v" [Char('v') => SHOW_HELD_OUT] if is_showing_user,
        "view held out", "Show the user's held-out items beside the validation model's list, with the hits marked",
        else "Look up a user first, with u";
    &[Focus::Results], "B" [Char('B') => TOGGLE_IN_BASKET] if is_cursor_on_item,
        "basket", "Put this item into a basket, or take it out, and recommend for the basket",
        else "Move to an item first";
    &[Focus::Results], "←→" [Left => FOCUS_HISTORY, Char('h') => FOCUS_HISTORY, Right => FOCUS_SUGGESTIONS,
        Char('l') => FOCUS_SUGGESTIONS] if |state| state.lookups.has_two_lists(),
        "list", "Move between the history and the recommendations";
    &[Focus::Results], "←" [Left => BACK, Char('h') => BACK, Backspace => BACK] if can_go_back, "", "";
    &[Focus::LookupSearch], "Enter" [Enter => LOOK_UP] if can_look_up, "look up", "";
    &[Focus::LookupSearch], "↑↓" [Up => Action::Move(Move::Up), Down => Action::Move(Move::Down)]
        if |state| !is_typing_user_id(state), "move", "";
    &[Focus::LookupSearch], "Esc" [Esc => BACK] if always, "cancel", "";
};

/// Goes back to the Live tab if it shows this run, and otherwise to the Runs tab.
fn leave_results(state: &mut State) {
    let live_run_id = state.live.as_ref().map(|live| &live.latest_run.record.id);
    let is_shown_in_live_tab = live_run_id.is_some() && live_run_id == state.current_run().map(|run| &run.id);
    state.tab = if is_shown_in_live_tab { Tab::Live } else { Tab::Runs };
}

fn has_recommender(state: &State) -> bool {
    state.lookups.has_open_run()
}

pub(super) fn is_cursor_on_item(state: &State) -> bool {
    state.lookups.item_at_cursor().is_some()
}

fn is_showing_user(state: &State) -> bool {
    matches!(state.lookups.subject(), Some(LookupSubject::User { .. }))
}

/// Whether there is an earlier lookup to return to. The error from a failed lookup is shown in place of the last page
/// of results, so going back then returns to that page.
fn can_go_back(state: &State) -> bool {
    let min_page_count = if state.lookups.failure.is_some() { 1 } else { 2 };
    state.lookups.pages.len() >= min_page_count
}

fn is_typing_user_id(state: &State) -> bool {
    matches!(state.lookups.search_input, Some((SearchKind::User, _)))
}

/// Whether Enter in the search field has something to look up. It looks up the typed text in a search for a user, or
/// while the matching items have not arrived. Otherwise it looks up the item under the cursor.
fn can_look_up(state: &State) -> bool {
    let has_text = state.lookups.search_input.as_ref().is_some_and(|(_, line)| !line.text().trim().is_empty());
    let looks_up_typed_text = is_typing_user_id(state) || state.lookups.pending_query.is_some();
    if looks_up_typed_text { has_text } else { is_cursor_on_item(state) }
}
