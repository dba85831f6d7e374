//! Looks up users and items in a run's stored recommender, for the Results screen.

use std::sync::{Mutex, PoisonError};

use super::reply::ReplySender;
use crate::config::DeviceChoice;
use crate::engine::backend::Session;
use crate::engine::progress::Side;
use crate::engine::recommenders::StoredModelKind;
use crate::engine::recommenders::recommend::{Recommender, UserLookup};
use crate::runs::Store;
use crate::support::error::Result;
use crate::workbench::screens::results::lookups::{LookupQuery, LookupResult, LookupSubject};

const MAX_LIST_LENGTH: usize = 99;
/// The number of users that [`choose_initial_user`] chooses among.
const INITIAL_USER_CANDIDATES: usize = 50;
/// A history of this many items fills the screen, so a longer one is no better as an example.
const SCREEN_FILLING_HISTORY_LEN: usize = 12;

/// The recommender that was last queried, with its run's id.
#[derive(Default)]
pub struct RecommenderCache(Mutex<Option<(String, Recommender)>>);

impl RecommenderCache {
    /// Queries run one at a time. A query that was superseded while it waited is skipped.
    pub fn answer(
        &self,
        store: &Store,
        run_id: &str,
        query: &LookupQuery,
        reply: &ReplySender,
    ) -> Result<LookupResult> {
        if let LookupQuery::HeldOut(user) = query {
            return look_up_held_out(
                &Recommender::new(store.held_out_recommender(run_id, /* is_test */ false)?)?,
                user,
            );
        }
        let mut cached = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        reply.check_cancelled()?;
        let cache_entry = match cached.take().filter(|(cached_id, _)| cached_id == run_id) {
            Some(cache_entry) => cache_entry,
            None => (run_id.to_owned(), Recommender::new(store.recommender(run_id)?)?),
        };
        let (_, recommender) = cached.insert(cache_entry);
        answer(recommender, query)
    }
}

fn answer(recommender: &Recommender, query: &LookupQuery) -> Result<LookupResult> {
    let model = recommender.model();
    let item_list_result = |subject, scored_items: Vec<_>| LookupResult {
        subject,
        history: Vec::new(),
        suggestions: recommender.display_items(&scored_items),
    };
    match query {
        LookupQuery::InitialUser => answer(recommender, &LookupQuery::UserAt(choose_initial_user(recommender)?)),
        LookupQuery::UserAt(user_index) => look_up_user(recommender, &model.id(Side::Users, *user_index)?),
        LookupQuery::User(search_text) => look_up_user(recommender, search_text),
        LookupQuery::ItemSearch(search_text) => Ok(item_list_result(
            LookupSubject::ItemSearch(search_text.clone()),
            recommender.search_items(search_text, MAX_LIST_LENGTH),
        )),
        LookupQuery::HeldOut(user) => look_up_held_out(recommender, user),
        LookupQuery::Basket(item_ids) => look_up_basket(recommender, item_ids),
        LookupQuery::Item(search_text) => {
            let best_matches = recommender.search_items(search_text, 1);
            Ok(match best_matches.first().zip(recommender.display_items(&best_matches).pop()) {
                Some((scored_item, item)) => {
                    let item_index = scored_item.0;
                    item_list_result(LookupSubject::Item(item), recommender.similar_items(item_index, MAX_LIST_LENGTH)?)
                }
                None => item_list_result(LookupSubject::ItemSearch(search_text.clone()), Vec::new()),
            })
        }
    }
}

/// Returns the index of the user to show first: the one with the longest history among some evenly spaced users.
fn choose_initial_user(recommender: &Recommender) -> Result<usize> {
    let model = recommender.model();
    let user_count = model.count(Side::Users);
    let history_length_and_user = |user: usize| {
        let history_length = model.histories(user..user + 1)?.nonzeros();
        Ok((history_length.min(SCREEN_FILLING_HISTORY_LEN), user))
    };
    let candidates = (0..user_count)
        .step_by(user_count.div_ceil(INITIAL_USER_CANDIDATES).max(1))
        .map(history_length_and_user)
        .collect::<Result<Vec<_>>>()?;
    // `max_by_key` returns the last of equal maxima, so reversing makes the first user win a tie.
    let longest = candidates.into_iter().rev().max_by_key(|&(history_length, _)| history_length);
    Ok(longest.map_or(0, |(_, user)| user))
}

/// Returns a user's held-out items and recommendations. `recommender` must be the validation model, which did not train
/// on the held-out items.
fn look_up_held_out(recommender: &Recommender, user: &str) -> Result<LookupResult> {
    let (held_out_items, suggestions) =
        recommender.look_up_held_out(user, MAX_LIST_LENGTH, &Session::open(DeviceChoice::Cpu)?)?;
    Ok(LookupResult { subject: LookupSubject::HeldOut(user.to_owned()), history: held_out_items, suggestions })
}

/// Recommends items for a new user whose history is the given basket of items.
fn look_up_basket(recommender: &Recommender, item_ids: &[String]) -> Result<LookupResult> {
    let (basket_items, suggestions) =
        recommender.look_up_basket(item_ids, MAX_LIST_LENGTH, &Session::open(DeviceChoice::Cpu)?)?;
    Ok(LookupResult { subject: LookupSubject::Basket, history: basket_items, suggestions })
}

fn look_up_user(recommender: &Recommender, search_text: &str) -> Result<LookupResult> {
    // Use the CPU, so that browsing takes no GPU memory. The CPU computes one user's list quickly.
    let session = Session::open(DeviceChoice::Cpu)?;
    Ok(match recommender.look_up_user(search_text, MAX_LIST_LENGTH, &session)? {
        // `has_only_returns` means that the user sent back every item that they bought.
        UserLookup::User { id, history, item_count, recommended, has_only_returns } => {
            let (position, user_count) =
                (recommender.find_user(&id)?.unwrap_or(0), recommender.model().count(Side::Users));
            let has_ratings = recommender.model().scalars().model_kind == StoredModelKind::ExplicitAls;
            let includes_seen = recommender.model().scalars().include_seen;
            let subject = LookupSubject::User {
                id,
                position,
                user_count,
                history_len: item_count,
                has_ratings,
                returned_every_item: has_only_returns,
                includes_seen,
            };
            LookupResult { subject, history, suggestions: recommended }
        }
        UserLookup::UnknownUser { popular } => LookupResult {
            subject: LookupSubject::UnknownUser(search_text.to_owned()),
            history: Vec::new(),
            suggestions: popular,
        },
    })
}
