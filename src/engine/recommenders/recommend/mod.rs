//! Recommendations and similar items from a stored model. A basket is a set of items that is given at the time of the
//! request, for a new user or in addition to a known user's history. A pair is a user-item pair of the interaction log,
//! and is called positive if its value is above 0. A negative value means that the user returned the item.

mod basket;
mod catalogue;
mod lookup;
mod offline;
mod pairs;
mod reasons;
mod similar;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::OnceLock;

pub use catalogue::Catalogue;
use faer::Mat;
pub use lookup::{DisplayItem, UserLookup};
pub use offline::{HeldOutPair, HeldOutPairs, HeldOutPredictions};
use rayon::prelude::*;
pub use reasons::{MAX_REASONS, Reasons};

use self::catalogue::{Period, id_variants};
use super::baselines::{RankedItems, top_history_items};
use super::device::{Ranker, RankingDevice, ScoredIndex};
use super::graph::{FilterRanker, GraphFilter};
use super::item_weights::UserItemValues;
use super::stored::StoredModel;
use super::{Factors, ItemWeights, StoredModelKind};
use crate::engine::progress::Side;
use crate::support::error::{Error, Result};

/// An item's position in the catalogue, and its score.
pub type ScoredItem = (u32, f64);

/// One user's recommendations, best first.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct RecommendationList {
    /// The recommended items, each with its score.
    pub scored_items: Vec<ScoredItem>,
    /// Whether these are simply the most popular items, because the model knows nothing about the user. Each item's
    /// score is then its number of users. If the interaction log had times, only its last week is counted.
    pub is_fallback: bool,
}

/// A model and its catalogue of items. The model's parameters are read once, when they are first needed.
#[derive(Debug)]
pub struct Recommender {
    model: StoredModel,
    catalogue: Catalogue,
    item_factors: OnceLock<Result<Factors>>,
    item_weights: OnceLock<Result<ItemWeights>>,
    graph_filter: OnceLock<Result<GraphFilter>>,
    /// The Gram matrix of the items' vectors, which implicit ALS needs to compute a vector for a basket.
    item_gram_cache: OnceLock<Mat<f64>>,
}

/// Constraints on a list of recommendations.
#[derive(Debug, Clone, Default)]
pub struct ListRules {
    /// The maximum number of items. A list is shorter if there are fewer candidates.
    pub k: usize,
    /// Whether a user's own items, or a basket's, may be listed.
    pub include_seen: bool,
    /// Whether each item may be listed. `None` allows them all.
    pub allowed_items: Option<Vec<bool>>,
}

impl Recommender {
    pub fn new(model: StoredModel) -> Result<Self> {
        Ok(Self {
            catalogue: Catalogue::read(&model)?,
            model,
            item_factors: OnceLock::new(),
            item_weights: OnceLock::new(),
            graph_filter: OnceLock::new(),
            item_gram_cache: OnceLock::new(),
        })
    }

    pub fn model(&self) -> &StoredModel {
        &self.model
    }

    pub fn catalogue(&self) -> &Catalogue {
        &self.catalogue
    }

    /// Only a model with item vectors can use a GPU. Other models' lists are always ranked on the host.
    pub fn can_rank_on_gpu(&self) -> bool {
        self.model.scalars().model_kind.has_item_vectors()
    }

    /// Whether the model stores item neighbours rather than vectors.
    pub fn has_neighbors(&self) -> bool {
        self.model.scalars().model_kind == StoredModelKind::Neighbors
    }

    /// Whether the model can say which of a user's items led to a recommendation.
    pub fn has_reasons(&self) -> bool {
        matches!(self.model.scalars().model_kind, StoredModelKind::Neighbors | StoredModelKind::Graph)
    }

    /// The rules for lists of at most `k` items. A user's own items may be listed only if that was allowed when the
    /// model was validated.
    pub fn default_rules(&self, k: usize) -> ListRules {
        ListRules { k, include_seen: self.model.scalars().include_seen, allowed_items: None }
    }

    /// Creates a [`ListBuilder`] for these rules. A neighbours model does not use the device.
    pub fn list_builder<'a>(&'a self, rules: &'a ListRules, device: &dyn RankingDevice) -> Result<ListBuilder<'a>> {
        let allowed = rules.allowed_items.as_deref();
        let scoring = match self.model.scalars().model_kind {
            StoredModelKind::Neighbors => Scoring::ItemWeights,
            StoredModelKind::Popularity => Scoring::Popularity(RankedItems::new(
                &self.model.popularity_baseline_scores()?,
                &self.catalogue.popularity,
                allowed,
            )),
            StoredModelKind::BuyAgain => Scoring::BuyAgain,
            StoredModelKind::Graph => {
                Scoring::Graph(Box::new(FilterRanker::new(device.matrix_engine()?, self.graph_filter()?, allowed)?))
            }
            StoredModelKind::ImplicitAls
            | StoredModelKind::ExplicitAls
            | StoredModelKind::Bpr
            | StoredModelKind::Svd => Scoring::Factors(device.ranker(self.item_factors()?, allowed)?),
        };
        Ok(ListBuilder {
            recommender: self,
            rules,
            scoring,
            by_popularity: OnceLock::new(),
            users_with_only_returns: Vec::new(),
        })
    }

    /// The items most similar to `item`: its stored neighbours, the items to whose scores it adds most in a graph
    /// filter, or else the nearest by cosine. An item with a zero vector or with no positive pair has no similar items.
    pub fn similar_items(&self, item: u32, k: usize) -> Result<Vec<ScoredItem>> {
        if self.model.scalars().model_kind.is_baseline() {
            return Err(Error::input("a baseline does not compare items. Train a model with model.kind=neighbors"));
        }
        if !self.catalogue.has_positive_interactions(item) {
            return Ok(Vec::new());
        }
        if self.has_neighbors() {
            let neighbors = self.model.neighbors(item as usize..item as usize + 1)?;
            return Ok(top_k_items(
                neighbors.indices.into_iter().zip(neighbors.values.into_iter().map(f64::from)).collect(),
                k,
            ));
        }
        if self.model.scalars().model_kind == StoredModelKind::Graph {
            return Ok(top_k_items(similar::filter_weights(self.graph_filter()?, item), k));
        }
        let mut other_items =
            similar::cosine_similarities(self.item_factors()?, self.model.scalars().factor_count, item);
        other_items.retain(|&(other, _)| self.catalogue.has_positive_interactions(other));
        Ok(top_k_items(other_items, k))
    }

    fn item_factors(&self) -> Result<&Factors> {
        let items =
            get_or_compute(&self.item_factors, || self.model.vectors(Side::Items, self.model.full_range(Side::Items)));
        items.as_ref().map_err(Clone::clone)
    }

    fn item_weights(&self) -> Result<&ItemWeights> {
        get_or_compute(&self.item_weights, || self.model.item_weights()).as_ref().map_err(Clone::clone)
    }

    fn graph_filter(&self) -> Result<&GraphFilter> {
        get_or_compute(&self.graph_filter, || self.model.graph_filter()).as_ref().map_err(Clone::clone)
    }

    /// A basket's items, ascending and distinct, and the interaction value that is assumed for each.
    fn basket_history(&self, items: &[u32]) -> (Vec<u32>, Vec<f32>) {
        let mut basket = items.to_vec();
        basket.sort_unstable();
        basket.dedup();
        let values = vec![self.model.scalars().basket_item_value as f32; basket.len()];
        (basket, values)
    }

    /// A known user's training history with a basket added to it. If an item is in both, its two values are summed,
    /// unless the value in the history is negative or an explicit rating. In that case the basket's value replaces it.
    fn history_with_basket(&self, user: usize, items: &[u32]) -> Result<(Vec<u32>, Vec<f32>)> {
        let (history, (basket, values)) = (self.model.histories(user..user + 1)?, self.basket_history(items));
        let mut value_by_item = BTreeMap::from_iter(history.indices.into_iter().zip(history.values));
        let is_implicit_feedback = !self.model.scalars().model_kind.predicts_ratings();
        for (item, value) in basket.into_iter().zip(values) {
            let earlier_value = match value_by_item.get(&item) {
                Some(earlier_value) if is_implicit_feedback => earlier_value.max(0.0),
                _ => 0.0,
            };
            value_by_item.insert(item, value + earlier_value);
        }
        Ok(value_by_item.into_iter().unzip())
    }
}

/// How a model scores items.
enum Scoring<'a> {
    /// On a device, from the users' vectors.
    Factors(Box<dyn Ranker + 'a>),
    /// On the host, from the users' histories and the similarities between neighbouring items.
    ItemWeights,
    /// On a device, from the users' histories.
    Graph(Box<FilterRanker<'a>>),
    /// A baseline that ranks the items in the same order for every user.
    Popularity(RankedItems),
    /// A baseline that recommends the user's own items again.
    BuyAgain,
}

/// Makes lists of recommendations under one set of rules.
pub struct ListBuilder<'a> {
    recommender: &'a Recommender,
    rules: &'a ListRules,
    scoring: Scoring<'a>,
    /// Every allowed item that has a positive pair, most popular first.
    by_popularity: OnceLock<RankedItems>,
    /// The users for whom `for_users` has fallen back to the popular items. They have no positive pair (only returned
    /// items), and so no meaningful vector.
    pub users_with_only_returns: Vec<usize>,
}

impl ListBuilder<'_> {
    /// A list for each user of each range, in order.
    pub fn for_users(&mut self, ranges: impl IntoIterator<Item = Range<usize>>) -> Result<Vec<RecommendationList>> {
        let model = &self.recommender.model;
        let (mut user_vectors, mut history_blocks, mut user_positions) = (Vec::new(), Vec::new(), Vec::new());
        // All the items that each user has in the interaction log. The training items are added after this loop.
        let mut seen: Vec<Vec<u32>> = Vec::new();
        for users in ranges {
            if let Scoring::Factors(_) = self.scoring {
                user_vectors.extend(model.vectors(Side::Users, users.clone())?.values);
            }
            history_blocks.push(model.histories(users.clone())?);
            seen.extend(model.non_training_items(users.clone())?);
            user_positions.extend(users);
        }
        let histories: Vec<_> =
            history_blocks.iter().flat_map(|block| (0..block.rows()).map(|row| block.row(row))).collect();
        seen.par_iter_mut().zip(&histories).for_each(|(seen, (trained_items, _))| {
            seen.extend_from_slice(trained_items);
            // Both parts of the list are already sorted. The stable sort detects that, and only merges them.
            seen.sort();
        });
        let mut lists = self.rank_items(&user_vectors, &histories, &seen)?;
        for (index, (_, values)) in histories.iter().enumerate() {
            let is_implicit_feedback = !model.scalars().model_kind.predicts_ratings();
            if is_implicit_feedback && values.iter().all(|value| *value <= 0.0) {
                lists[index] = self.popular_fallback(&seen[index]);
                self.users_with_only_returns.push(user_positions[index]);
            }
        }
        Ok(lists)
    }

    /// Recommends for a user whom the model was not trained on: the popular items, without any that the user has in the
    /// interaction log. `typed_id` is the user's id as it was typed.
    pub fn for_unknown_user(&self, typed_id: &str) -> Result<RecommendationList> {
        let model = &self.recommender.model;
        let seen = id_variants(typed_id).find_map(|id| model.items_of_non_training_user(id).transpose()).transpose()?;
        Ok(self.popular_fallback(&seen.unwrap_or_default()))
    }

    /// Recommends for a new user who has these items, in any order. If none of the items has a positive pair in the
    /// interaction log, returns the popular items.
    pub fn for_basket(&mut self, items: &[u32]) -> Result<RecommendationList> {
        let (basket, values) = self.recommender.basket_history(items);
        let usable_items: Vec<_> =
            basket.iter().copied().filter(|&item| self.recommender.catalogue.has_positive_interactions(item)).collect();
        if usable_items.is_empty() {
            return Ok(self.popular_fallback(&basket));
        }
        let user_vector = match self.scoring {
            Scoring::Factors(_) => {
                // Every item of a basket has the same value, so any of the values will do.
                let usable_values = &values[..usable_items.len()];
                let Recommender { model, item_gram_cache, .. } = self.recommender;
                basket::fold_in(
                    model.scalars(),
                    self.recommender.item_factors()?,
                    item_gram_cache,
                    (&usable_items, usable_values),
                )?
            }
            _ => Vec::new(),
        };
        Ok(self
            .rank_items(&user_vector, &[(&basket, &values)], std::slice::from_ref(&basket))?
            .pop()
            .unwrap_or_default())
    }

    /// Recommends for a known user who has just added these items to their history.
    pub fn for_user_with_basket(&mut self, user: usize, items: &[u32]) -> Result<RecommendationList> {
        if items.is_empty() {
            return Ok(self.for_users(std::iter::once(user..user + 1))?.pop().unwrap_or_default());
        }
        let Recommender { model, item_gram_cache, .. } = self.recommender;
        let (history_items, values) = self.recommender.history_with_basket(user, items)?;
        let mut seen = [history_items.clone(), model.non_training_items(user..user + 1)?.concat()].concat();
        seen.sort_unstable();
        seen.dedup();
        let user_vector = match self.scoring {
            Scoring::Factors(_) => basket::fold_in(
                model.scalars(),
                self.recommender.item_factors()?,
                item_gram_cache,
                (&history_items, &values),
            )?,
            _ => Vec::new(),
        };
        Ok(self.rank_items(&user_vector, &[(&history_items, &values)], &[seen])?.pop().unwrap_or_default())
    }

    /// The most popular items, for a user whom the model cannot score. `seen` is ascending.
    fn popular_fallback(&self, seen: &[u32]) -> RecommendationList {
        let ListRules { k, include_seen, allowed_items } = self.rules;
        let ranked_items = get_or_compute(&self.by_popularity, || {
            self.recommender.catalogue.by_popularity(Period::Recent, allowed_items.as_deref())
        });
        let excluded = if *include_seen { &[] } else { seen };
        let list = ranked_items.top_k(&[excluded], *k).into_iter().flatten();
        RecommendationList {
            scored_items: list.map(|(item, user_count)| (item, user_count.into())).collect(),
            is_fallback: true,
        }
    }

    /// Ranks the items for several users. `user_vectors` has their vectors, if the model has factors. `seen` has all of
    /// each user's items, ascending, and `histories` only those that were trained on.
    fn rank_items(
        &mut self,
        user_vectors: &[f32],
        histories: &[UserItemValues],
        seen: &[Vec<u32>],
    ) -> Result<Vec<RecommendationList>> {
        let (model, ListRules { k, include_seen, allowed_items }) = (&self.recommender.model, self.rules);
        let excluded: Vec<&[u32]> = seen.iter().map(|items| if *include_seen { &[] } else { &items[..] }).collect();
        let k = model.count(Side::Items).min(*k);
        let lists = match &mut self.scoring {
            Scoring::Factors(ranker) => ranker.top_k(user_vectors, &excluded, k)?,
            Scoring::ItemWeights => {
                self.recommender.item_weights()?.top_k(histories, &excluded, allowed_items.as_deref(), k)
            }
            Scoring::Graph(ranker) => ranker.top_k(histories, &excluded, k)?,
            Scoring::Popularity(ranked_items) => ranked_items.top_k(&excluded, k),
            Scoring::BuyAgain => {
                let popularity = &self.recommender.catalogue.popularity;
                let is_allowed = |item: u32| allowed_items.as_ref().is_none_or(|allowed| allowed[item as usize]);
                let top_items_of_user = |(&history, excluded): (&UserItemValues, &&[u32])| {
                    top_history_items(
                        history,
                        popularity,
                        |item| is_allowed(item) && excluded.binary_search(&item).is_err(),
                        k,
                    )
                };
                histories.par_iter().zip(&excluded).map(top_items_of_user).collect()
            }
        };
        let with_offset = |(item, score): ScoredIndex| (item, model.scalars().score_offset + f64::from(score));
        let to_list = |scored: Vec<ScoredIndex>| RecommendationList {
            scored_items: scored.into_iter().map(with_offset).collect(),
            is_fallback: false,
        };
        Ok(lists.into_iter().map(to_list).collect())
    }
}

/// The cell's value, which `make` computes if there is none yet. `make` runs outside the cell's lock. While `make`
/// waits for its parallel work, rayon may give this thread another request for the same value, and that would deadlock
/// if the lock were held.
fn get_or_compute<Value>(cell: &OnceLock<Value>, make: impl FnOnce() -> Value) -> &Value {
    cell.get().unwrap_or_else(|| {
        let value = make();
        cell.get_or_init(|| value)
    })
}

/// The `k` highest-scoring items, best first. Ties go to the item with the lower position.
fn top_k_items(mut scored_items: Vec<ScoredItem>, k: usize) -> Vec<ScoredItem> {
    let best_first = |(item, score): &ScoredItem, (other_item, other_score): &ScoredItem| {
        other_score.total_cmp(score).then(item.cmp(other_item))
    };
    if k < scored_items.len() {
        scored_items.select_nth_unstable_by(k, best_first);
        scored_items.truncate(k);
    }
    scored_items.sort_unstable_by(best_first);
    scored_items
}
