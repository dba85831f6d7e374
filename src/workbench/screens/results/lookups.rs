//! Looks up users and items in a recommender. Each result is a page, and earlier pages can be returned to, as in a
//! browser.

use crate::engine::recommenders::recommend::DisplayItem;
use crate::runs::Record;
use crate::support::error::{Error, Result};
use crate::workbench::shell::app::Effect;
use crate::workbench::widgets::cursor::wrapping_step;
use crate::workbench::widgets::line_input::LineInput;

/// The number of visited pages that are kept. Older pages are dropped.
const MAX_VISITED_PAGES: usize = 100;

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum LookupQuery {
    /// The user to show first, chosen for having a long history.
    InitialUser,
    User(String),
    /// The user at this index among the model's users.
    UserAt(usize),
    /// The items whose id or display name contains this text. With no text, the most popular items.
    ItemSearch(String),
    Item(String),
    /// A user's held-out items, beside the recommendations of the model that was trained without them.
    HeldOut(String),
    /// Recommendations for a *basket*: the items with these ids, which stand for a new user's history.
    Basket(Vec<String>),
}

#[derive(Debug, Clone, PartialEq)]
pub struct LookupResult {
    pub subject: LookupSubject,
    /// The items that the subject has: a user's training items, their held-out items, or the items in the basket.
    /// Empty for other subjects.
    pub history: Vec<DisplayItem>,
    /// The recommendations, the items that match a search, or an item's nearest neighbours, best first.
    pub suggestions: Vec<DisplayItem>,
}

/// What a page is about.
#[derive(Debug, Clone, PartialEq)]
pub enum LookupSubject {
    User {
        id: String,
        /// The user's index among the model's `user_count` users.
        position: usize,
        user_count: usize,
        /// The number of items in the user's history. Only the first items of a long history are listed.
        history_len: usize,
        has_ratings: bool,
        /// Whether the user sent back every item that they bought. If so, `suggestions` holds the most popular items.
        returned_every_item: bool,
        /// Whether `suggestions` may include items that the user already has.
        includes_seen: bool,
    },
    UnknownUser(String),
    ItemSearch(String),
    Item(DisplayItem),
    HeldOut(String),
    Basket,
}

/// One result, with the cursors of its two lists.
#[derive(Debug)]
pub struct LookupPage {
    pub result: LookupResult,
    pub is_history_focused: bool,
    pub history_cursor: usize,
    pub suggestion_cursor: usize,
}

impl LookupPage {
    fn new(result: LookupResult) -> Self {
        // A user who has every item has no recommendations, so focus the history.
        let is_history_focused = result.suggestions.is_empty() && !result.history.is_empty();
        Self { result, is_history_focused, history_cursor: 0, suggestion_cursor: 0 }
    }

    fn item_at_cursor(&self) -> Option<&DisplayItem> {
        match self.is_history_focused {
            true => self.result.history.get(self.history_cursor),
            false => self.result.suggestions.get(self.suggestion_cursor),
        }
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum SearchKind {
    User,
    Item,
}

#[derive(Debug, Default)]
pub struct RecommenderLookups {
    /// The id and model hash of the run that `pages` belongs to.
    run_id_and_hash: Option<(String, String)>,
    /// The pages visited, ending with the current one.
    pub pages: Vec<LookupPage>,
    /// The search that is being typed, if any.
    pub search_input: Option<(SearchKind, LineInput)>,
    /// The lookup that is under way.
    pub pending_query: Option<LookupQuery>,
    pub failure: Option<Error>,
    /// The ids of the items in the basket, which stands for a new user's history.
    basket: Vec<String>,
}

impl RecommenderLookups {
    pub fn has_open_run(&self) -> bool {
        self.run_id_and_hash.is_some()
    }

    pub fn subject(&self) -> Option<&LookupSubject> {
        self.pages.last().map(|page| &page.result.subject)
    }

    pub fn item_at_cursor(&self) -> Option<&DisplayItem> {
        self.pages.last()?.item_at_cursor()
    }

    /// If `record` is another run than before, or has a new model, clears the pages and looks up the initial user.
    pub(super) fn switch_to_run(&mut self, record: Option<&Record>) -> Option<Effect> {
        let record = record.filter(|record| record.kind.is_recommender());
        let run_id_and_hash = record.and_then(|record| Some((record.id.to_string(), record.model_hash.clone()?)));
        if run_id_and_hash == self.run_id_and_hash {
            return None;
        }
        *self = Self { run_id_and_hash, ..Self::default() };
        self.send_query(LookupQuery::InitialUser)
    }

    /// Shows the answer to `query`, unless that lookup is no longer the pending one.
    pub fn receive(&mut self, run_id: &str, query: &LookupQuery, result: Result<LookupResult>) {
        let is_for_open_run = self.run_id_and_hash.as_ref().is_some_and(|(open_run_id, _)| open_run_id == run_id);
        if !is_for_open_run || self.pending_query.as_ref() != Some(query) {
            return;
        }
        self.pending_query = None;
        let result = match result {
            Ok(result) => result,
            Err(error) => return self.failure = Some(error),
        };
        // Typing another letter, stepping to the next user or changing the basket replaces the last page, and does not
        // add one.
        self.pages.pop_if(|last| {
            matches!(
                (query, &last.result.subject),
                (LookupQuery::ItemSearch(_), LookupSubject::ItemSearch(_))
                    | (LookupQuery::UserAt(_), LookupSubject::User { .. })
                    | (LookupQuery::Basket(_), LookupSubject::Basket)
            )
        });
        self.pages.drain(..self.pages.len().saturating_sub(MAX_VISITED_PAGES));
        self.pages.push(LookupPage::new(result));
    }

    pub(super) fn start_search(&mut self, kind: SearchKind) -> Option<Effect> {
        self.search_input = Some((kind, LineInput::default()));
        self.on_search_typed()
    }

    /// In a search for an item, requests the items that match the text so far. A search for a user waits for Enter.
    pub(super) fn on_search_typed(&mut self) -> Option<Effect> {
        let (_, line) = self.search_input.as_ref().filter(|(kind, _)| *kind == SearchKind::Item)?;
        self.send_query(LookupQuery::ItemSearch(line.text().trim().to_owned()))
    }

    /// Looks up the user that was typed, or else the item under the cursor.
    pub(super) fn look_up_selection(&mut self) -> Option<Effect> {
        let query = match self.search_input.take() {
            Some((SearchKind::User, line)) => LookupQuery::User(line.text().trim().to_owned()),
            // The matches on the screen are for earlier text, so look up what was typed.
            Some((SearchKind::Item, line)) if self.pending_query.is_some() => {
                LookupQuery::Item(line.text().trim().to_owned())
            }
            _ => LookupQuery::Item(self.item_at_cursor()?.id.clone()),
        };
        self.send_query(query)
    }

    /// Goes to the next or previous user, wrapping around. If an earlier step is pending, this continues from it.
    pub(super) fn step_user(&mut self, is_forward: bool) -> Option<Effect> {
        let &LookupSubject::User { position, user_count, .. } = self.subject()? else { return None };
        let from_index = match self.pending_query {
            Some(LookupQuery::UserAt(pending_index)) => pending_index,
            _ => position,
        };
        self.send_query(LookupQuery::UserAt(wrapping_step(from_index, user_count, is_forward)))
    }

    pub(super) fn show_held_out(&mut self) -> Option<Effect> {
        let LookupSubject::User { id, .. } = self.subject()? else { return None };
        self.send_query(LookupQuery::HeldOut(id.clone()))
    }

    /// Adds the item under the cursor to the basket, or removes it, and requests recommendations for the basket.
    pub(super) fn toggle_in_basket(&mut self) -> Option<Effect> {
        let id = self.item_at_cursor()?.id.clone();
        match self.basket.iter().position(|item_id| *item_id == id) {
            Some(position) => drop(self.basket.remove(position)),
            None => self.basket.push(id),
        }
        self.send_query(LookupQuery::Basket(self.basket.clone()))
    }

    /// Cancels the search or dismisses the failure, if there is one, and otherwise returns to the previous page.
    /// Cancelling an item search also leaves its page of matches.
    pub(super) fn go_back(&mut self) {
        let leaves_page = match self.search_input.take() {
            Some((kind, _)) => kind == SearchKind::Item && matches!(self.subject(), Some(LookupSubject::ItemSearch(_))),
            None => self.failure.is_none(),
        };
        if leaves_page && self.pages.len() > 1 {
            self.pages.pop();
        }
        self.pending_query = None;
        // With no page to return to, the failure stays on the screen.
        if !self.pages.is_empty() {
            self.failure = None;
        }
    }

    pub(super) fn has_two_lists(&self) -> bool {
        self.pages.last().is_some_and(|page| !page.result.history.is_empty() && !page.result.suggestions.is_empty())
    }

    pub(super) fn set_history_focused(&mut self, is_history_focused: bool) {
        if let Some(page) = self.pages.last_mut() {
            page.is_history_focused = is_history_focused;
        }
    }

    /// The cursor and length of the list that has focus.
    pub fn cursor_and_length(&mut self) -> Option<(&mut usize, usize)> {
        let page = self.pages.last_mut()?;
        Some(match page.is_history_focused {
            true => (&mut page.history_cursor, page.result.history.len()),
            false => (&mut page.suggestion_cursor, page.result.suggestions.len()),
        })
    }

    fn send_query(&mut self, query: LookupQuery) -> Option<Effect> {
        let (run_id, _) = self.run_id_and_hash.as_ref()?;
        self.pending_query = Some(query.clone());
        self.failure = None;
        Some(Effect::LookUp(run_id.clone(), query))
    }
}
