//! Which of a user's items led to a recommendation by neighbours.

use std::ops::Range;

use rayon::prelude::*;

use super::{List, Recommender, ScoredItem, best};
use crate::engine::recommenders::item_weights::{History, ItemWeights};
use crate::support::error::Result;

/// The maximum number of reasons given for one recommendation.
pub const REASONS: usize = 3;

/// The user's items that contribute most to a score, each with its share of the score. Empty for a popularity fallback.
pub type Reasons = Vec<ScoredItem>;

impl Recommender {
    /// The reasons for each item of each user's list, in order. Empty unless this is a neighbours model.
    pub fn reasons_for_users(&self, users: Range<usize>, lists: &[List]) -> Result<Vec<Reasons>> {
        if !self.has_neighbors() {
            return Ok(Vec::new());
        }
        let (weights, histories) = (self.item_weights()?, self.model.histories(users)?);
        let lists = lists.par_iter().enumerate();
        Ok(lists.flat_map_iter(|(user, list)| reasons(weights, histories.row(user), list)).collect())
    }

    /// Likewise for the list of a new user who has these items.
    pub fn reasons_for_basket(&self, items: &[u32], list: &List) -> Result<Vec<Reasons>> {
        let (basket, values) = self.basket(items);
        Ok(if self.has_neighbors() { reasons(self.item_weights()?, (&basket, &values), list) } else { Vec::new() })
    }
}

fn reasons(weights: &ItemWeights, history: History, list: &List) -> Vec<Reasons> {
    let of_item = |&(item, _): &ScoredItem| {
        let terms: Vec<_> = weights.terms(history, item).collect();
        let total: f64 = terms.iter().map(|(_, term)| term).sum();
        best(terms, REASONS).iter().map(|&(own, term)| (own, term / total)).collect()
    };
    list.picks.iter().map(of_item).collect()
}
