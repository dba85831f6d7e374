//! The baselines that a recommender has to beat: the popular items, the recently popular items, and buying again
//! (recommending the items that the user already has). Each can also be trained and used as a model, on the host.

use std::time::Instant;

use rayon::prelude::*;

use super::device::ScoredIndex;
use super::evaluator::RunEvaluator;
use super::item_weights::{UserItemValues, positive_items};
use super::rating_scale::RatingUnits;
use super::transpose::users_per_item;
use super::{
    Algorithm, DeviceBudget, InteractionsOutline, LearnedParameters, StoredModelKind, TrainingInput, evaluation,
};
use crate::config::{Baseline, HalfLife, RecommenderParams};
use crate::data::{Interactions, SparseRows};
use crate::engine::memory::Footprint;
use crate::engine::progress::{Progress, TrainingOutcome};
use crate::support::error::{Error, Result};
use crate::support::warning::WarningKind;

#[derive(Debug, Clone, PartialEq)]
pub enum BaselineModel {
    /// A score for each item, which is the same for every user.
    Popularity(Vec<f32>),
    /// The user-item pairs of the training set, each with its number of interactions as its value. The value is
    /// negative if the user returned the item.
    BuyAgain(SparseRows),
}

impl BaselineModel {
    /// `None` if the interaction log lacks what the baseline needs: times, or each pair's number of interactions.
    pub fn new(baseline: Baseline, interactions: &Interactions, half_life: HalfLife) -> Option<Self> {
        let (train, decay_weights) = (&interactions.train, interactions.decay_weights(half_life));
        let decay_weight = |pair: usize| decay_weights.as_ref().map_or(1.0, |decay_weights| decay_weights[pair]);
        Some(match baseline {
            Baseline::Popular if decay_weights.is_none() => {
                Self::from_user_counts(&users_per_item(train, StoredModelKind::Popularity))
            }
            Baseline::Popular => {
                let mut scores = vec![0.0; train.columns];
                for pair in (0..train.nonzeros()).filter(|&pair| train.values[pair] > 0.0) {
                    scores[train.indices[pair] as usize] += f64::from(decay_weight(pair));
                }
                Self::Popularity(scores.into_iter().map(|score| score as f32).collect())
            }
            Baseline::Recent => Self::Popularity(
                interactions.recent_popularity()?.iter().map(|&user_count| user_count as f32).collect(),
            ),
            Baseline::BuyAgain => {
                let (interaction_counts, mut counts_by_user) =
                    (interactions.train_interaction_counts.as_ref()?, train.clone());
                for (pair, value) in counts_by_user.values.iter_mut().enumerate() {
                    *value = (interaction_counts[pair] as f32 * decay_weight(pair)).copysign(*value);
                }
                Self::BuyAgain(counts_by_user)
            }
        })
    }

    /// The baseline that scores each item by its number of users.
    pub fn from_user_counts(user_counts: &[u32]) -> Self {
        Self::Popularity(user_counts.iter().map(|&user_count| user_count as f32).collect())
    }

    pub fn model_kind(&self) -> StoredModelKind {
        match self {
            Self::Popularity(_) => StoredModelKind::Popularity,
            Self::BuyAgain(_) => StoredModelKind::BuyAgain,
        }
    }

    /// The top `k` items for each user, best first. `excluded` has, for each user, an ascending list of items to skip.
    /// Ties are broken by `popularity`, each item's number of users.
    pub fn top_k(&self, popularity: &[u32], users: &[u32], excluded: &[&[u32]], k: usize) -> Vec<Vec<ScoredIndex>> {
        match self {
            Self::Popularity(scores) => RankedItems::new(scores, popularity, None).top_k(excluded, k),
            Self::BuyAgain(counts_by_user) => {
                let top_items_of_user = |(&user, excluded): (&u32, &&[u32])| {
                    top_history_items(
                        counts_by_user.row(user as usize),
                        popularity,
                        |item| excluded.binary_search(&item).is_err(),
                        k,
                    )
                };
                users.par_iter().zip(excluded).map(top_items_of_user).collect()
            }
        }
    }
}

/// The items for which at least one user has a positive value, best first.
pub struct RankedItems(Vec<ScoredIndex>);

impl RankedItems {
    /// Orders by score, and then by `popularity`, each item's number of users with a positive value. `allowed` has a
    /// flag for each item, and `None` allows them all.
    pub fn new(scores: &[f32], popularity: &[u32], allowed: Option<&[bool]>) -> Self {
        let is_listed = |item: usize| popularity[item] > 0 && allowed.is_none_or(|allowed| allowed[item]);
        let items = (0..scores.len()).filter(|&item| is_listed(item));
        Self(sort_best_first(items.map(|item| (item as u32, scores[item])).collect(), popularity))
    }

    /// The first `k` items for each user. `excluded` has, for each user, an ascending list of items to skip.
    pub fn top_k(&self, excluded: &[&[u32]], k: usize) -> Vec<Vec<ScoredIndex>> {
        let top_items_of_user = |excluded: &&[u32]| {
            self.0.iter().copied().filter(|(item, _)| excluded.binary_search(item).is_err()).take(k).collect()
        };
        excluded.par_iter().map(top_items_of_user).collect()
    }
}

/// The `k` items of a user's history that have the highest positive values. Ties go to the more popular item.
pub fn top_history_items(
    history: UserItemValues,
    popularity: &[u32],
    is_eligible: impl Fn(u32) -> bool,
    k: usize,
) -> Vec<ScoredIndex> {
    let mut top_items =
        sort_best_first(positive_items(history).filter(|&(item, _)| is_eligible(item)).collect(), popularity);
    top_items.truncate(k);
    top_items
}

fn sort_best_first(mut items: Vec<ScoredIndex>, popularity: &[u32]) -> Vec<ScoredIndex> {
    let user_count = |item: u32| popularity[item as usize];
    items.sort_by(|&(item, score), &(other_item, other_score)| {
        other_score.total_cmp(&score).then(user_count(other_item).cmp(&user_count(item)))
    });
    items
}

impl Algorithm for Baseline {
    fn train(&self, input: TrainingInput) -> Result<(LearnedParameters, TrainingOutcome)> {
        let TrainingInput { interactions, params, observer, .. } = input;
        let started = Instant::now();
        let model = BaselineModel::new(*self, interactions, params.half_life)
            .ok_or_else(|| Error::input("this baseline needs the times or the rows of the log. Set data.time"))?;
        let metrics = evaluation::resolve_metrics_without_loss(&params.metrics, model.model_kind())?;
        let popularity = users_per_item(&interactions.train, model.model_kind());
        let train_seconds = started.elapsed().as_secs_f64();

        let mut evaluator = RunEvaluator::new(interactions, &metrics, params, model.model_kind(), RatingUnits::NONE);
        observer.report(Progress::Ready(evaluator.build_ready_report(/* predicted_bytes */ 0, Vec::new())));
        let mut rank_items = |users: &[u32], excluded: &[&[u32]], k| Ok(model.top_k(&popularity, users, excluded, k));
        let mut outcome = evaluator.finish_single_round(train_seconds, &mut rank_items, observer)?;
        // Drop the warning that the model does not beat a baseline, since a baseline cannot beat itself.
        outcome.warnings.retain(|warning| warning.kind != WarningKind::WeakModel);
        Ok((LearnedParameters::Baseline(model), outcome))
    }

    fn footprint(&self, _: &InteractionsOutline, _: &RecommenderParams, _: DeviceBudget) -> Footprint {
        Footprint::default()
    }

    fn words_per_user_or_item(&self, _: &InteractionsOutline) -> usize {
        1
    }

    fn tuning_advice(&self) -> &'static str {
        "another model.kind"
    }
}
