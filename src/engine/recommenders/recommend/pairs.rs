//! Computes the model's score for each user-item pair that the caller asks for.

use super::{ListRules, Recommender};
use crate::engine::progress::Side;
use crate::engine::recommenders::StoredModelKind;
use crate::engine::recommenders::device::RankingDevice;
use crate::engine::recommenders::model::dot;
use crate::support::error::Result;

/// Users are read from the model's file in blocks of at most this many.
pub(super) const USERS_PER_READ: u32 = 1024;

impl Recommender {
    /// The score of each `[user, item]`, as a recommendation list would show it. The pairs must be sorted.
    pub fn score_pairs(&self, pairs: &[[u32; 2]], device: &dyn RankingDevice) -> Result<Vec<f64>> {
        let scalars = self.model.scalars();
        if scalars.model_kind == StoredModelKind::Graph {
            return self.score_by_ranking(pairs, device);
        }
        let popularity_scores = if scalars.model_kind == StoredModelKind::Popularity {
            self.model.popularity_baseline_scores()?
        } else {
            Vec::new()
        };
        let mut scores = Vec::with_capacity(pairs.len());
        for block in pairs.chunk_by(|[user, _], [next_user, _]| user / USERS_PER_READ == next_user / USERS_PER_READ) {
            let ([first_user, _], [last_user, _]) = (block[0], block[block.len() - 1]);
            let users = first_user as usize..last_user as usize + 1;
            // A row is a user's index within the range `users`.
            let rows_and_items = block.iter().map(|&[user, item]| (user as usize - users.start, item));
            if scalars.model_kind.has_user_vectors() {
                let (vectors, items) = (self.model.vectors(Side::Users, users.clone())?, self.item_factors()?);
                scores.extend(
                    rows_and_items
                        .map(|(row, item)| scalars.score_offset + dot(vectors.row(row), items.row(item as usize))),
                );
                continue;
            }
            let histories = self.model.histories(users.clone())?;
            for (row, item) in rows_and_items {
                let (history_items, values) = histories.row(row);
                scores.push(match scalars.model_kind {
                    StoredModelKind::Neighbors => self
                        .item_weights()?
                        .score_contributions((history_items, values), item)
                        .fold(0.0, |sum, (_, term)| sum + term),
                    StoredModelKind::Popularity => popularity_scores[item as usize].into(),
                    // The buy-again baseline scores an item by its value in the user's history.
                    _ => history_items.binary_search(&item).map_or(0.0, |index| values[index].max(0.0).into()),
                });
            }
        }
        Ok(scores)
    }

    /// The rating of a pair whose user or item is unknown: the mean rating, plus the bias of whichever is known.
    /// `None` unless the model predicts ratings.
    pub fn rating_of_unknown_pair(&self, user: Option<u32>, item: Option<u32>) -> Result<Option<f64>> {
        let scalars = self.model.scalars();
        if !scalars.model_kind.predicts_ratings() {
            return Ok(None);
        }
        // After the factors come two bias columns: the first holds a user's bias, and the second an item's.
        let bias = match (user.map(|user| user as usize), item) {
            (Some(user), _) => self.model.vectors(Side::Users, user..user + 1)?.values[scalars.factor_count],
            (None, Some(item)) => self.item_factors()?.row(item as usize)[scalars.factor_count + 1],
            (None, None) => 0.0,
        };
        Ok(Some(scalars.score_offset + f64::from(bias)))
    }

    /// A graph filter scores all of a user's items at once, so this builds each user's ranked list, and excludes
    /// from it every item that is not in the user's pairs.
    fn score_by_ranking(&self, pairs: &[[u32; 2]], device: &dyn RankingDevice) -> Result<Vec<f64>> {
        const USERS_PER_BATCH: usize = 256;
        let pairs_by_user: Vec<&[[u32; 2]]> = pairs.chunk_by(|[user, _], [next_user, _]| user == next_user).collect();
        let rules = ListRules {
            k: pairs_by_user.iter().map(|user_pairs| user_pairs.len()).max().unwrap_or(1),
            ..ListRules::default()
        };
        let mut list_builder = self.list_builder(&rules, device)?;
        let histories = self.model.histories(self.model.full_range(Side::Users))?;
        let excluded_items = |user_pairs: &&[[u32; 2]]| {
            let items = 0..self.catalogue.ids.len() as u32;
            Vec::from_iter(items.filter(|item| user_pairs.binary_search_by_key(item, |&[_, item]| item).is_err()))
        };
        let mut scores = Vec::with_capacity(pairs.len());
        for batch in pairs_by_user.chunks(USERS_PER_BATCH) {
            let user_histories = Vec::from_iter(batch.iter().map(|user_pairs| {
                let [user, _] = user_pairs[0];
                histories.row(user as usize)
            }));
            let lists = list_builder.rank_items(
                /* user_vectors */ &[],
                &user_histories,
                &Vec::from_iter(batch.iter().map(excluded_items)),
            )?;
            for (user_pairs, mut list) in batch.iter().zip(lists) {
                list.scored_items.sort_unstable_by_key(|&(item, _)| item);
                let index_in_list = |item: &u32| list.scored_items.binary_search_by_key(item, |&(item, _)| item);
                scores.extend(
                    user_pairs
                        .iter()
                        .map(|[_, item]| index_in_list(item).map_or(0.0, |index| list.scored_items[index].1)),
                );
            }
        }
        Ok(scores)
    }
}
