//! Looks up users and items, and prepares them for display in the model browser.

use rayon::prelude::*;

use super::catalogue::id_variants;
use super::{Recommender, ScoredItem, top_k_items};
use crate::data;
use crate::engine::progress::Side;
use crate::engine::recommenders::device::RankingDevice;
use crate::support::error::Result;

/// An item for display. Its text comes from the user's data, so sanitise it before writing it to a terminal.
#[derive(Debug, Clone, PartialEq)]
pub struct DisplayItem {
    pub id: String,
    pub display_name: Option<String>,
    /// A score, a cosine, a user-item pair's value or a number of users, depending on the list.
    pub value: f64,
    /// The user's items that led to this recommendation, each with its fraction of the score as its value. Only an
    /// item-neighbours model or a graph filter gives reasons.
    pub reasons: Vec<DisplayItem>,
}

#[derive(Debug, Clone, PartialEq)]
pub enum UserLookup {
    User {
        id: String,
        /// At most `k` of the user's items, with the highest values first.
        history: Vec<DisplayItem>,
        /// How many items the user has in all.
        item_count: usize,
        recommended: Vec<DisplayItem>,
        /// Whether none of the user's interactions has a positive value (as when every purchase was returned). The
        /// popular items are then recommended.
        has_only_returns: bool,
    },
    UnknownUser {
        popular: Vec<DisplayItem>,
    },
}

impl Recommender {
    /// The position of the user with this id, or with one of its `id_variants`.
    pub fn find_user(&self, typed_id: &str) -> Result<Option<usize>> {
        id_variants(typed_id).find_map(|id| self.model.position(Side::Users, id).transpose()).transpose()
    }

    /// A user's history beside their recommendations, at most `k` of each.
    pub fn look_up_user(&self, typed_id: &str, k: usize, device: &dyn RankingDevice) -> Result<UserLookup> {
        let rules = self.default_rules(k);
        let mut list_builder = self.list_builder(&rules, device)?;
        let Some(user) = self.find_user(typed_id)? else {
            return Ok(UserLookup::UnknownUser {
                popular: self.display_items(&list_builder.for_unknown_user(typed_id)?.scored_items),
            });
        };
        let history = self.model.histories(user..user + 1)?;
        let history_items = history.indices.iter().zip(&history.values).map(|(&item, &value)| (item, value.into()));
        let lists = list_builder.for_users(std::iter::once(user..user + 1))?;
        let mut recommended = self.display_items(&lists[0].scored_items);
        for (entry, reasons) in recommended.iter_mut().zip(self.reasons_for_users(user..user + 1, &lists)?) {
            entry.reasons = self.display_items(&reasons);
        }
        Ok(UserLookup::User {
            id: self.model.id(Side::Users, user)?,
            history: self.display_items(&top_k_items(history_items.collect(), k)),
            item_count: history.nonzeros(),
            recommended,
            has_only_returns: !list_builder.users_with_only_returns.is_empty(),
        })
    }

    /// Returns two lists: a user's held-out items, and the at most `k` recommendations that evaluation compares with
    /// them. Both are empty for an unknown user.
    pub fn look_up_held_out(
        &self,
        typed_id: &str,
        k: usize,
        device: &dyn RankingDevice,
    ) -> Result<(Vec<DisplayItem>, Vec<DisplayItem>)> {
        let Some(user) = self.find_user(typed_id)? else { return Ok(Default::default()) };
        let (held_out, history) = (self.model.held_out_pairs(user..user + 1)?, self.model.histories(user..user + 1)?);
        let user_vector = match self.model.scalars().model_kind.has_user_vectors() {
            true => self.model.vectors(Side::Users, user..user + 1)?.values,
            false => Vec::new(),
        };
        let rules = self.default_rules(k);
        // Only the training items count as seen, so that the held-out items can be recommended.
        let seen = std::slice::from_ref(&history.indices);
        let list = self
            .list_builder(&rules, device)?
            .rank_items(&user_vector, &[history.row(0)], seen)?
            .pop()
            .unwrap_or_default();
        let held_out = held_out.indices.into_iter().zip(held_out.values.into_iter().map(f64::from)).collect();
        Ok((self.display_items(&top_k_items(held_out, usize::MAX)), self.display_items(&list.scored_items)))
    }

    /// Returns two lists: the known items among `ids`, each with its number of users, and at most `k` recommendations
    /// for a new user who has those items.
    pub fn look_up_basket(
        &self,
        ids: &[String],
        k: usize,
        device: &dyn RankingDevice,
    ) -> Result<(Vec<DisplayItem>, Vec<DisplayItem>)> {
        let items = Vec::from_iter(ids.iter().filter_map(|id| self.catalogue.find(id)));
        let rules = self.default_rules(k);
        let list = self.list_builder(&rules, device)?.for_basket(&items)?;
        let mut recommended = self.display_items(&list.scored_items);
        for (entry, reasons) in recommended.iter_mut().zip(self.reasons_for_basket(&items, &list)?) {
            entry.reasons = self.display_items(&reasons);
        }
        let with_user_count = items.iter().map(|&item| (item, self.catalogue.popularity[item as usize].into()));
        Ok((self.display_items(&Vec::from_iter(with_user_count)), recommended))
    }

    /// The item whose id is `text`, followed by those whose id or display name contains every word of `text`, ignoring
    /// case, most popular first. Each is paired with its number of users. Empty text matches every item.
    pub fn search_items(&self, text: &str, k: usize) -> Vec<ScoredItem> {
        let (catalogue, normalised_text) = (&self.catalogue, data::normalise_name(text));
        let exact_match = catalogue.find(text);
        let matches = |&item: &u32| {
            let id = catalogue.ids.get(item as usize);
            let (id, display_name) =
                (data::normalise_name(id), data::normalise_name(catalogue.display_name(item).unwrap_or_default()));
            Some(item) != exact_match
                && normalised_text.split_whitespace().all(|word| id.contains(word) || display_name.contains(word))
        };
        let with_user_count = |item: u32| (item, catalogue.popularity[item as usize].into());
        let other_matches =
            (0..catalogue.ids.len() as u32).into_par_iter().filter(matches).map(with_user_count).collect();
        exact_match.map(with_user_count).into_iter().chain(top_k_items(other_matches, k)).take(k).collect()
    }

    /// Adds each item's id and display name.
    pub fn display_items(&self, scored_items: &[ScoredItem]) -> Vec<DisplayItem> {
        let display_item = |&(item, value): &ScoredItem| DisplayItem {
            id: self.catalogue.ids.get(item as usize).to_owned(),
            display_name: self.catalogue.display_name(item).map(str::to_owned),
            value,
            reasons: Vec::new(),
        };
        scored_items.iter().map(display_item).collect()
    }
}
