//! Offline evaluation of a stored model: its recommendations or predicted ratings are scored against held-out
//! user-item pairs, over all the pairs or over any subset of them.

use super::catalogue::Period;
use super::pairs::USERS_PER_READ;
use super::{ListRules, Recommender};
use crate::config::{Metric, ModelKind};
use crate::data::SparseRows;
use crate::engine::metrics::{JackknifeEstimate, ranking};
use crate::engine::progress::Side;
use crate::engine::recommenders::baselines::BaselineModel;
use crate::engine::recommenders::device::{RankingDevice, ScoredIndex};
use crate::support::error::Result;

/// Users are ranked this many at a time.
const USERS_PER_BATCH: usize = 1 << 16;

/// A user and an item, each given by its position in the model's sorted list of ids. The value matters only if it is a
/// rating to predict.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct HeldOutPair {
    pub user: u32,
    pub item: u32,
    pub value: f32,
}

/// What a model or a baseline predicts for a [`HeldOutPairs`].
pub enum HeldOutPredictions {
    /// The recommended items for each held-out user. An item is given by its position in the evaluated model's
    /// catalogue. An item that is not in that catalogue has the position `u32::MAX`.
    Lists(Vec<Vec<u32>>),
    /// A predicted rating for each held-out pair.
    Ratings(Vec<f64>),
}

/// Held-out pairs, with what is needed to score a model on them.
pub struct HeldOutPairs<'a> {
    pub recommender: &'a Recommender,
    /// Sorted by user and then by item, and distinct.
    pub pairs: Vec<HeldOutPair>,
    /// The users who have a pair, ascending.
    pub users: Vec<u32>,
    /// Every user's training pairs.
    histories: SparseRows,
    /// For each of `users`, the items that must not be recommended.
    seen: Vec<Vec<u32>>,
    /// For each item, the fraction of the users who have it.
    item_user_fractions: Vec<f64>,
}

impl<'a> HeldOutPairs<'a> {
    /// Uses the held-out pairs that are stored in the model's file.
    pub fn from_model_file(recommender: &'a Recommender) -> Result<Self> {
        let held_out = recommender.model.held_out_pairs(recommender.model.full_range(Side::Users))?;
        let of_user = |user: usize| {
            let (items, values) = held_out.row(user);
            items.iter().zip(values).map(move |(&item, &value)| HeldOutPair { user: user as u32, item, value })
        };
        Self::new(recommender, (0..held_out.rows()).flat_map(of_user).collect())
    }

    /// Leaves out the pairs whose user has already seen the item, unless the model recommends seen items
    /// (`include_seen`) or predicts ratings.
    pub fn new(recommender: &'a Recommender, mut pairs: Vec<HeldOutPair>) -> Result<Self> {
        let model = &recommender.model;
        let histories = model.histories(model.full_range(Side::Users))?;
        // Non-training items are those that a user has in the interaction log but not in training. They normally count
        // as seen. But if the model's file has held-out pairs, the non-training items include the held-out items, which
        // must stay recommendable. So for such a model, only the training items count as seen.
        let non_training_items =
            if model.has_held_out() { Vec::new() } else { model.non_training_items(model.full_range(Side::Users))? };
        let seen_by = |user: u32| {
            if model.scalars().include_seen || model.scalars().model_kind.predicts_ratings() {
                return Vec::new();
            }
            let (training_items, _) = histories.row(user as usize);
            let mut seen = training_items.to_vec();
            seen.extend(non_training_items.get(user as usize).into_iter().flatten());
            seen.sort_unstable();
            seen
        };
        let (mut users, mut seen, mut unseen_pairs) = (Vec::new(), Vec::new(), Vec::new());
        pairs.sort_by_key(|pair| (pair.user, pair.item));
        for user_pairs in pairs.chunk_by(|one, other| one.user == other.user) {
            let (user_seen, earlier_pair_count) = (seen_by(user_pairs[0].user), unseen_pairs.len());
            unseen_pairs.extend(user_pairs.iter().filter(|pair| user_seen.binary_search(&pair.item).is_err()));
            if unseen_pairs.len() > earlier_pair_count {
                users.push(user_pairs[0].user);
                seen.push(user_seen);
            }
        }
        let item_user_fractions = ranking::item_user_fractions(&recommender.catalogue.popularity, histories.rows());
        Ok(Self { recommender, pairs: unseen_pairs, users, histories, seen, item_user_fractions })
    }

    pub fn has_ratings(&self) -> bool {
        self.recommender.model.scalars().model_kind.predicts_ratings()
    }

    /// The user's training items.
    pub fn history(&self, user: u32) -> &[u32] {
        let (items, _) = self.histories.row(user as usize);
        items
    }

    /// The model's ratings, or its lists of at most `k` items.
    pub fn predict(&self, k: usize, device: &dyn RankingDevice) -> Result<HeldOutPredictions> {
        if self.has_ratings() {
            let pairs = Vec::from_iter(self.pairs.iter().map(|pair| [pair.user, pair.item]));
            return self.recommender.score_pairs(&pairs, device).map(HeldOutPredictions::Ratings);
        }
        self.recommender
            .recommend_items(&self.users, &self.histories, &self.seen, k, device)
            .map(HeldOutPredictions::Lists)
    }

    /// Another model's ratings for the same pairs, or its lists for the same users, with its items renumbered as this
    /// model's. A user who is not in the other model gets an empty list.
    pub fn predict_with_other_model(
        &self,
        other: &Recommender,
        k: usize,
        device: &dyn RankingDevice,
    ) -> Result<HeldOutPredictions> {
        let [other_user_positions, other_item_positions] = self.positions_in(other)?;
        if self.has_ratings() {
            let positions_in_other = |pair: &HeldOutPair| {
                (other_user_positions[pair.user as usize], other_item_positions[pair.item as usize])
            };
            // Both models sort their ids in the same way, so the pairs stay sorted.
            let known_pairs = self.pairs.iter().map(positions_in_other).filter_map(|(user, item)| Some([user?, item?]));
            let mut known_ratings = other.score_pairs(&Vec::from_iter(known_pairs), device)?.into_iter();
            let rating = |pair: &HeldOutPair| match positions_in_other(pair) {
                (Some(_), Some(_)) => Ok(known_ratings.next().unwrap_or(f64::NAN)),
                (user, item) => Ok(other.rating_of_unknown_pair(user, item)?.unwrap_or(f64::NAN)),
            };
            return self.pairs.iter().map(rating).collect::<Result<_>>().map(HeldOutPredictions::Ratings);
        }
        let (mut users, mut seen) = (Vec::new(), Vec::new());
        for (&user, user_seen) in self.users.iter().zip(&self.seen) {
            if let Some(user) = other_user_positions[user as usize] {
                users.push(user);
                seen.push(user_seen.iter().filter_map(|&item| other_item_positions[item as usize]).collect());
            }
        }
        let histories = other.model.histories(other.model.full_range(Side::Users))?;
        let mut lists = other.recommend_items(&users, &histories, &seen, k, device)?.into_iter();
        let positions_in_this_model = self.recommender.model.positions(Side::Items, &other.catalogue.ids)?;
        let renumbered_list = |&user: &u32| {
            // `lists` has an entry only for each user who is in the other model.
            let list = other_user_positions[user as usize].and_then(|_| lists.next()).unwrap_or_default();
            list.into_iter().map(|item| positions_in_this_model[item as usize].unwrap_or(u32::MAX)).collect()
        };
        Ok(HeldOutPredictions::Lists(self.users.iter().map(renumbered_list).collect()))
    }

    /// The number of the held-out pairs that `other` was trained on and this model was not.
    pub fn count_pairs_trained_only_by(&self, other: &Recommender) -> Result<usize> {
        let [other_user_positions, other_item_positions] = self.positions_in(other)?;
        let other_histories = other.model.histories(other.model.full_range(Side::Users))?;
        let mut count = 0;
        for pair in &self.pairs {
            let (Some(user), Some(item)) =
                (other_user_positions[pair.user as usize], other_item_positions[pair.item as usize])
            else {
                continue;
            };
            let (other_training_items, _) = other_histories.row(user as usize);
            let is_in_other = other_training_items.binary_search(&item).is_ok();
            count += usize::from(is_in_other && self.history(pair.user).binary_search(&pair.item).is_err());
        }
        Ok(count)
    }

    /// The position in `other` of each of this model's users, and of each of its items. It is `None` for a user or an
    /// item that `other` lacks.
    fn positions_in(&self, other: &Recommender) -> Result<[Vec<Option<u32>>; 2]> {
        let Recommender { model, catalogue, .. } = self.recommender;
        let user_positions =
            other.model.positions(Side::Users, &model.ids(Side::Users, model.full_range(Side::Users))?)?;
        Ok([user_positions, other.model.positions(Side::Items, &catalogue.ids)?])
    }

    /// The predictions of each baseline that applies, by name.
    pub fn baselines(&self, k: usize) -> Result<Vec<(&'static str, HeldOutPredictions)>> {
        let Recommender { model, catalogue, .. } = self.recommender;
        if self.has_ratings() {
            return Ok(vec![(
                "mean",
                HeldOutPredictions::Ratings(vec![model.scalars().score_offset; self.pairs.len()]),
            )]);
        }
        let seen = Vec::from_iter(self.seen.iter().map(Vec::as_slice));
        let mut lists =
            vec![(ModelKind::Popular, catalogue.by_popularity(Period::AllTime, /* allowed */ None).top_k(&seen, k))];
        if catalogue.recent_popularity.is_some() {
            lists
                .push((ModelKind::Recent, catalogue.by_popularity(Period::Recent, /* allowed */ None).top_k(&seen, k)));
        }
        // The buy-again baseline recommends a user's own items, so it applies only if seen items may be recommended.
        if let Some(interaction_counts) = model.history_interaction_counts()?.filter(|_| model.scalars().include_seen) {
            // Each pair's value becomes its number of interactions. It keeps its sign, which is negative for a return.
            let mut pair_counts = self.histories.clone();
            pair_counts
                .values
                .iter_mut()
                .zip(interaction_counts)
                .for_each(|(value, count)| *value = (count as f32).copysign(*value));
            let buy_again_lists =
                BaselineModel::BuyAgain(pair_counts).top_k(&catalogue.popularity, &self.users, &seen, k);
            lists.push((ModelKind::BuyAgain, buy_again_lists));
        }
        let items = |list: Vec<ScoredIndex>| Vec::from_iter(list.into_iter().map(|(item, _)| item));
        let predictions =
            |lists: Vec<Vec<ScoredIndex>>| HeldOutPredictions::Lists(lists.into_iter().map(items).collect());
        Ok(lists.into_iter().map(|(kind, lists)| (kind.name(), predictions(lists))).collect())
    }

    /// The metric's value on a subset of the pairs. `pair_indices` has their indices in `self.pairs`, ascending.
    pub fn score(&self, metric: Metric, predictions: &HeldOutPredictions, pair_indices: &[usize]) -> Option<f64> {
        let (Metric::Ranking(measure, k), HeldOutPredictions::Lists(lists)) = (metric, predictions) else {
            return self.score_with_standard_error(metric, predictions, pair_indices).map(|estimate| estimate.value);
        };
        let (lists, relevant): (Vec<_>, Vec<_>) =
            self.group_by_user(pair_indices).map(|(user_index, items)| (lists[user_index].clone(), items)).unzip();
        let relevant = Vec::from_iter(relevant.iter().map(Vec::as_slice));
        ranking::score(measure, k as usize, &lists, &relevant, &self.item_user_fractions)
    }

    /// As [`Self::score`], with a standard error that treats each user as one observation. `None` for coverage, which
    /// is not a mean.
    pub fn score_with_standard_error(
        &self,
        metric: Metric,
        predictions: &HeldOutPredictions,
        pair_indices: &[usize],
    ) -> Option<JackknifeEstimate> {
        match (metric, predictions) {
            (Metric::Ranking(measure, k), HeldOutPredictions::Lists(lists)) => {
                let score_of_user = |(user_index, items): (usize, Vec<u32>)| {
                    ranking::score_of_user(measure, k as usize, &lists[user_index], &items, &self.item_user_fractions)
                };
                JackknifeEstimate::mean(
                    &self.group_by_user(pair_indices).map(score_of_user).collect::<Option<Vec<_>>>()?,
                    /* weights */ None,
                )
            }
            (Metric::Rmse | Metric::Mae, HeldOutPredictions::Ratings(ratings)) => {
                let power = if metric == Metric::Rmse { 2 } else { 1 };
                let error = |&index: &usize| (ratings[index] - f64::from(self.pairs[index].value)).abs().powi(power);
                let users = Vec::from_iter(pair_indices.iter().map(|&index| self.pairs[index].user));
                let mean =
                    JackknifeEstimate::mean(&Vec::from_iter(pair_indices.iter().map(error)), /* weights */ None)?
                        .grouped(Some(&users));
                if metric == Metric::Mae {
                    return Some(mean);
                }
                let rmse = mean.value.sqrt();
                // The delta method: `0.5 / rmse` is the derivative of the square root.
                Some(mean.transformed(rmse, 0.5 / rmse))
            }
            _ => None,
        }
    }

    /// A hash of the held-out pairs. Two models of the same interaction log have equal hashes if they held out the same
    /// pairs.
    pub fn pairs_hash(&self) -> blake3::Hash {
        let pairs = Vec::from_iter(self.pairs.iter().map(|pair| [pair.user, pair.item]));
        blake3::hash(bytemuck::cast_slice(&pairs))
    }

    /// The index of every pair in `self.pairs`.
    pub fn all_pair_indices(&self) -> Vec<usize> {
        (0..self.pairs.len()).collect()
    }

    /// For each user with pairs at these indices: the user's index in `self.users`, and those pairs' items.
    pub fn group_by_user(&self, pair_indices: &[usize]) -> impl Iterator<Item = (usize, Vec<u32>)> {
        pair_indices.chunk_by(|&one, &other| self.pairs[one].user == self.pairs[other].user).map(|user_pair_indices| {
            let user_index = self.users.partition_point(|&user| user < self.pairs[user_pair_indices[0]].user);
            (user_index, user_pair_indices.iter().map(|&index| self.pairs[index].item).collect())
        })
    }
}

impl Recommender {
    /// The top `k` items for each of `users`, which must be in ascending order. `seen` has the items to skip for each.
    fn recommend_items(
        &self,
        users: &[u32],
        histories: &SparseRows,
        seen: &[Vec<u32>],
        k: usize,
        device: &dyn RankingDevice,
    ) -> Result<Vec<Vec<u32>>> {
        let rules = ListRules { k, ..ListRules::default() };
        let mut list_builder = self.list_builder(&rules, device)?;
        let mut lists = Vec::with_capacity(users.len());
        for (users, seen) in users.chunks(USERS_PER_BATCH).zip(seen.chunks(USERS_PER_BATCH)) {
            let mut user_vectors = Vec::new();
            // The vectors of nearby users are read from the model's file together.
            let blocks = users.chunk_by(|one, other| one / USERS_PER_READ == other / USERS_PER_READ);
            for block in blocks.filter(|_| self.model.scalars().model_kind.has_user_vectors()) {
                let first_user = block[0] as usize;
                let vectors = self.model.vectors(Side::Users, first_user..block[block.len() - 1] as usize + 1)?;
                block.iter().for_each(|&user| user_vectors.extend_from_slice(vectors.row(user as usize - first_user)));
            }
            let user_histories = Vec::from_iter(users.iter().map(|&user| histories.row(user as usize)));
            let ranked_lists = list_builder.rank_items(&user_vectors, &user_histories, seen)?;
            lists.extend(
                ranked_lists
                    .into_iter()
                    .map(|list| Vec::from_iter(list.scored_items.into_iter().map(|(item, _)| item))),
            );
        }
        Ok(lists)
    }
}
