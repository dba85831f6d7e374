//! Scoring by a sparse item-item matrix of weights. For user u and item j, score(u, j) = Σ value(u, i) × weight(i, j),
//! over the items i with value(u, i) > 0. Few items get a nonzero score, so this is fast on the host.

use rayon::prelude::*;

use super::evaluator::RunEvaluator;
use super::rating_scale::RatingUnits;
use super::training::report_memory;
use super::{StoredModelKind, evaluation};
use crate::config::{Metric, RecommenderParams};
use crate::data::{Interactions, SparseRows};
use crate::engine::matrix::keys::{ScoredIndex, top_k_key, top_k_of_keys};
use crate::engine::memory::Ledger;
use crate::engine::progress::{Observer, Progress, TrainingOutcome};
use crate::support::error::Result;

/// A user's items, ascending, and their values.
pub type UserItemValues<'a> = (&'a [u32], &'a [f32]);

/// The minimum number of users per parallel task. Each task allocates a score for every item, so it should
/// serve many users.
const MIN_USERS_PER_TASK: usize = 64;

#[derive(Debug, Clone, PartialEq)]
pub struct ItemWeights {
    /// Row i has the items j for which weight(i, j) is positive, in ascending order, and those weights.
    pub matrix: SparseRows,
}

/// The time and memory that learning a set of weights took.
pub struct TrainingCost {
    pub prepare_seconds: f64,
    pub train_seconds: f64,
    /// The predicted peak memory use, an upper bound.
    pub predicted_bytes: u64,
}

impl ItemWeights {
    /// The top `k` items for each history, best first. `excluded` has the items to skip for each history, and `allowed`
    /// says whether each item may be listed at all. An item with a score of zero is never listed.
    pub fn top_k(
        &self,
        histories: &[UserItemValues],
        excluded: &[&[u32]],
        allowed: Option<&[bool]>,
        k: usize,
    ) -> Vec<Vec<ScoredIndex>> {
        // A task reuses `scores` and `touched_items` for all its users, and every score is reset to 0 after each user.
        let top_items_of_user = |(scores, touched_items): &mut (Vec<f32>, Vec<u32>),
                                 (&history, &excluded): (&UserItemValues, &&[u32])| {
            for (history_item, value) in positive_items(history) {
                let (target_items, weights) = self.matrix.row(history_item as usize);
                for (&target_item, weight) in target_items.iter().zip(weights) {
                    if scores[target_item as usize] == 0.0 {
                        touched_items.push(target_item);
                    }
                    scores[target_item as usize] += value * weight;
                }
            }
            excluded.iter().for_each(|&item| scores[item as usize] = 0.0);
            let scored_items = touched_items.drain(..).map(|item| (item, std::mem::take(&mut scores[item as usize])));
            let eligible_items = scored_items
                .filter(|&(item, score)| score > 0.0 && allowed.is_none_or(|allowed| allowed[item as usize]));
            let mut top_items = top_k_of_keys(eligible_items.map(top_k_key).collect(), k);
            top_items.shrink_to_fit();
            top_items
        };
        let users = histories.par_iter().zip(excluded).with_min_len(MIN_USERS_PER_TASK);
        users.map_init(|| (vec![0.0; self.matrix.columns], Vec::new()), top_items_of_user).collect()
    }

    /// The user's items that add to `item`'s score, each with what it adds.
    pub fn score_contributions<'a>(
        &'a self,
        history: UserItemValues<'a>,
        item: u32,
    ) -> impl Iterator<Item = (u32, f64)> {
        positive_items(history).filter_map(move |(history_item, value)| {
            let (target_items, weights) = self.matrix.row(history_item as usize);
            Some((history_item, f64::from(value) * f64::from(weights[target_items.binary_search(&item).ok()?])))
        })
    }

    /// The metrics to pass to [`Self::evaluate`]. Resolve them before training, so that an unsuitable one fails early.
    pub fn resolve_metrics(params: &RecommenderParams) -> Result<Vec<Metric>> {
        evaluation::resolve_metrics_without_loss(&params.metrics, StoredModelKind::Neighbors)
    }

    /// Scores the finished weights on the validation pairs, and reports the result as the run's only round.
    pub fn evaluate(
        &self,
        ledger: &Ledger,
        interactions: &Interactions,
        params: &RecommenderParams,
        metrics: &[Metric],
        cost: TrainingCost,
        observer: &mut dyn Observer,
    ) -> Result<TrainingOutcome> {
        let TrainingCost { prepare_seconds, train_seconds, predicted_bytes } = cost;
        let mut evaluator =
            RunEvaluator::new(interactions, metrics, params, StoredModelKind::Neighbors, RatingUnits::NONE);
        observer.report(Progress::Ready(
            evaluator.build_ready_report(predicted_bytes, Vec::from_iter(ledger.take_tradeoff_warning())),
        ));
        let mut rank_items = |users: &[u32], excluded: &[&[u32]], k| {
            let histories: Vec<_> = users.iter().map(|&user| interactions.train.row(user as usize)).collect();
            Ok(self.top_k(&histories, excluded, /* allowed */ None, k))
        };
        let outcome = evaluator.finish_single_round(train_seconds, &mut rank_items, observer)?;
        report_memory(ledger, /* round */ 1, /* phases */ Vec::new(), observer);
        Ok(TrainingOutcome { prepare_seconds, ..outcome })
    }
}

/// The history's items that have a positive value, with that value.
pub(super) fn positive_items((items, values): UserItemValues<'_>) -> impl Iterator<Item = (u32, f32)> {
    items.iter().copied().zip(values.iter().copied()).filter(|&(_, value)| value > 0.0)
}
