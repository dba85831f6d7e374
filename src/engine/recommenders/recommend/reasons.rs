//! Finds which of a user's items led to a recommendation by an item-neighbours model or a graph filter. Those items are
//! called its reasons.

use std::ops::Range;

use rayon::prelude::*;

use super::{RecommendationList, Recommender, ScoredItem, top_k_items};
use crate::engine::recommenders::StoredModelKind;
use crate::engine::recommenders::graph::GraphFilter;
use crate::engine::recommenders::item_weights::UserItemValues;
use crate::support::error::Result;

/// The maximum number of reasons given for one recommendation.
pub const MAX_REASONS: usize = 3;

/// The user's items that contribute most to a score, each with its fraction of the positive contributions. There are
/// none if the model could not score the user, and so recommended the popular items instead.
pub type Reasons = Vec<ScoredItem>;

impl Recommender {
    /// The reasons for each item of each user's list, in order. Empty unless [`Self::has_reasons`].
    pub fn reasons_for_users(&self, users: Range<usize>, lists: &[RecommendationList]) -> Result<Vec<Reasons>> {
        if !self.has_reasons() {
            return Ok(Vec::new());
        }
        let histories = self.model.histories(users)?;
        let mut recommendations = Vec::new();
        for (row, list) in lists.iter().enumerate() {
            recommendations.extend(list.scored_items.iter().map(|&(item, _)| (histories.row(row), item)));
        }
        self.reasons(&recommendations)
    }

    /// The reasons for each item in the list of a new user who has these items.
    pub fn reasons_for_basket(&self, items: &[u32], list: &RecommendationList) -> Result<Vec<Reasons>> {
        let (basket, values) = self.basket_history(items);
        self.reasons(&Vec::from_iter(list.scored_items.iter().map(|&(item, _)| ((&basket[..], &values[..]), item))))
    }

    /// The reasons for each item in the list of a known user who has added these items.
    pub fn reasons_for_user_with_basket(
        &self,
        user: usize,
        items: &[u32],
        list: &RecommendationList,
    ) -> Result<Vec<Reasons>> {
        let (history_items, values) = self.history_with_basket(user, items)?;
        self.reasons(&Vec::from_iter(
            list.scored_items.iter().map(|&(item, _)| ((&history_items[..], &values[..]), item)),
        ))
    }

    /// Each recommendation is a user's history and an item that was recommended for it.
    fn reasons(&self, recommendations: &[(UserItemValues, u32)]) -> Result<Vec<Reasons>> {
        Ok(match self.model.scalars().model_kind {
            StoredModelKind::Neighbors => {
                let weights = self.item_weights()?;
                recommendations
                    .par_iter()
                    .map(|&(history, item)| top_reasons(weights.score_contributions(history, item).collect()))
                    .collect()
            }
            StoredModelKind::Graph => graph_filter_reasons(self.graph_filter()?, recommendations),
            StoredModelKind::ImplicitAls
            | StoredModelKind::ExplicitAls
            | StoredModelKind::Bpr
            | StoredModelKind::Svd
            | StoredModelKind::Popularity
            | StoredModelKind::BuyAgain => Vec::new(),
        })
    }
}

/// The weights between one item and all the others are costly to compute, so recommendations are grouped by item.
fn graph_filter_reasons(filter: &GraphFilter, recommendations: &[(UserItemValues, u32)]) -> Vec<Reasons> {
    let item_at = |index: usize| {
        let (_, item) = recommendations[index];
        item
    };
    let mut indices_by_item = Vec::from_iter(0..recommendations.len());
    indices_by_item.par_sort_unstable_by_key(|&index| item_at(index));
    let reasons_for_item = |group: &[usize]| {
        let weights = filter.weights_of(item_at(group[0]));
        Vec::from_iter(group.iter().map(|&index| {
            let (history, _) = recommendations[index];
            (index, top_reasons(weights.score_contributions(history)))
        }))
    };
    let groups = indices_by_item.par_chunk_by(|&one, &other| item_at(one) == item_at(other));
    let mut indexed_reasons: Vec<_> = groups.flat_map_iter(reasons_for_item).collect();
    indexed_reasons.par_sort_unstable_by_key(|&(index, _)| index);
    indexed_reasons.into_iter().map(|(_, reasons)| reasons).collect()
}

/// `contributions` has the contribution of each of the user's items to one score.
fn top_reasons(contributions: Vec<ScoredItem>) -> Reasons {
    let total: f64 = contributions.iter().map(|(_, contribution)| contribution).sum();
    top_k_items(contributions, MAX_REASONS).iter().map(|&(item, contribution)| (item, contribution / total)).collect()
}
