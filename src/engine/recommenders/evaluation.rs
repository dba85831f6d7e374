//! Scores a recommender and its baselines on the user-item pairs that were held out for validation.

use std::sync::OnceLock;

use rayon::prelude::*;

use super::baselines::BaselineModel;
use super::device::{ScoredIndex, Trainer};
use super::model::StoredModelKind;
use super::rating_scale::RatingUnits;
use crate::config::{Baseline, HalfLife, Metric, RankingMeasure};
use crate::data::Interactions;
use crate::engine::metrics::{JackknifeEstimate, ranking};
use crate::engine::progress::Scores;
use crate::support::error::{Error, Result};
use crate::support::random::{Purpose, Stream};

/// Validates the requested metrics, or uses the defaults if none were requested. The loss is always appended last.
pub fn resolve_metrics(requested: &[Metric], model_kind: StoredModelKind) -> Result<Vec<Metric>> {
    let (defaults, feedback_and_choices) = match model_kind {
        StoredModelKind::ExplicitAls => (vec![Metric::Rmse, Metric::Mae], "ratings. Choose from rmse, mae"),
        _ => (
            [
                RankingMeasure::Ndcg,
                RankingMeasure::Recall,
                RankingMeasure::Precision,
                RankingMeasure::Map,
                RankingMeasure::Coverage,
            ]
            .map(|measure| Metric::Ranking(measure, 10))
            .to_vec(),
            "implicit feedback. Choose from recall@K, precision@K, ndcg@K, map@K, hit_rate@K, mrr@K, popularity@K, coverage@K",
        ),
    };
    let requested: indexmap::IndexSet<_> = requested.iter().copied().filter(|&metric| metric != Metric::Loss).collect();
    // Only the enum variants are compared, so if the defaults are ranking metrics, every measure and K is supported.
    let is_supported = |metric: &Metric| {
        defaults.iter().any(|default| std::mem::discriminant(default) == std::mem::discriminant(metric))
    };
    if let Some(metric) = requested.iter().find(|metric| !is_supported(metric)) {
        return Err(Error::input(format!("eval.metrics: {} does not apply to {feedback_and_choices}", metric.name())));
    }
    let metrics = if requested.is_empty() { defaults } else { requested.into_iter().collect() };
    Ok([metrics, vec![Metric::Loss]].concat())
}

/// Like [`resolve_metrics`], but for a model that has no training loss.
pub fn resolve_metrics_without_loss(requested: &[Metric], model_kind: StoredModelKind) -> Result<Vec<Metric>> {
    let mut metrics = resolve_metrics(requested, model_kind)?;
    metrics.retain(|metric| *metric != Metric::Loss);
    Ok(metrics)
}

/// The largest K of the ranking metrics, if there are any.
pub fn largest_k(metrics: &[Metric]) -> Option<usize> {
    metrics.iter().filter_map(|metric| if let Metric::Ranking(_, k) = *metric { Some(k as usize) } else { None }).max()
}

/// A function that returns the top `k` items for each user, given the users, their items to exclude and `k`.
pub type RankItems<'a> = &'a mut dyn FnMut(&[u32], &[&[u32]], usize) -> Result<Vec<Vec<ScoredIndex>>>;

/// Computes metrics over the users who have validation pairs, or over a sample of those users.
pub struct ValidationScorer<'a> {
    interactions: &'a Interactions,
    metrics: &'a [Metric],
    /// Whether an item that the user has in the training set may be recommended.
    include_seen: bool,
    rating_units: RatingUnits,
    /// The users that are scored.
    users: Vec<u32>,
    /// Each item's number of users.
    popularity: Vec<u32>,
    /// Whether `users` has every user with a validation pair, rather than a sample.
    pub has_all_users: bool,
    /// The value and the sampling error of the first metric. They are computed only if the caller sets this to `Some`
    /// with an empty `OnceLock`, which is then filled for the first model that is scored.
    pub first_metric_estimate: Option<OnceLock<JackknifeEstimate>>,
}

impl<'a> ValidationScorer<'a> {
    /// `popularity` has each item's number of users.
    pub fn new(
        interactions: &'a Interactions,
        metrics: &'a [Metric],
        include_seen: bool,
        rating_units: RatingUnits,
        max_users: usize,
        popularity: Vec<u32>,
    ) -> Self {
        let all_users = (0..interactions.valid.rows() as u32).into_par_iter();
        let mut users: Vec<_> =
            all_users.filter(|&user| !interactions.valid.entry_range(user as usize).is_empty()).collect();
        let has_all_users = users.len() <= max_users;
        if !has_all_users {
            // Use a fixed seed rather than the run's, so that runs on the same split are scored on the same users.
            let random_stream = Stream::new(0, Purpose::EvaluatedUsers);
            users.select_nth_unstable_by_key(max_users, |&user| random_stream.draw(user.into()));
            users.truncate(max_users);
            users.sort_unstable();
        }
        Self {
            interactions,
            metrics,
            include_seen,
            rating_units,
            users,
            popularity,
            has_all_users,
            first_metric_estimate: None,
        }
    }

    /// Scores the trainer's current factors: by their top-k lists if there are ranking metrics, and otherwise by their
    /// predicted ratings.
    pub fn score_factors(&self, trainer: &mut dyn Trainer) -> Result<Scores> {
        if largest_k(self.metrics).is_some() || self.users.is_empty() {
            return self.score_ranking(&mut |users, excluded, k| trainer.top_k(users, excluded, k));
        }
        let validation_pairs_of = |&user: &u32| self.validation_items(user).iter().map(move |&item| [user, item]);
        let predictions = trainer.score_pairs(&Vec::from_iter(self.users.iter().flat_map(validation_pairs_of)))?;
        self.record_estimate_if_wanted(|| self.estimate_rating_metric(&predictions));
        Ok(self.score_ratings(predictions.into_iter()))
    }

    pub fn score_ranking(&self, rank_items: RankItems) -> Result<Scores> {
        let Some(k) = largest_k(self.metrics).filter(|_| !self.users.is_empty()) else { return Ok(Vec::new()) };
        let excluded: Vec<_> = self.users.iter().map(|&user| self.excluded_items(user)).collect();
        let lists = rank_items(&self.users, &excluded, k)?;
        self.record_estimate_if_wanted(|| self.estimate_ranking_metric(&lists));
        Ok(self.score_lists(&lists))
    }

    fn record_estimate_if_wanted(&self, compute_estimate: impl FnOnce() -> Option<JackknifeEstimate>) {
        if let Some(cell) = &self.first_metric_estimate
            && let Some(estimate) = compute_estimate()
        {
            cell.get_or_init(|| estimate);
        }
    }

    /// The value and sampling error of the first metric. `None` unless that metric is a mean over the users.
    fn estimate_ranking_metric(&self, lists: &[Vec<ScoredIndex>]) -> Option<JackknifeEstimate> {
        let Metric::Ranking(measure, k) = *self.metrics.first()? else { return None };
        let item_user_fractions = ranking::item_user_fractions(&self.popularity, self.interactions.train.rows());
        let score_of_user = |(&user, list): (&u32, &Vec<ScoredIndex>)| {
            let items = Vec::from_iter(list.iter().map(|&(item, _)| item));
            ranking::score_of_user(measure, k as usize, &items, self.validation_items(user), &item_user_fractions)
        };
        JackknifeEstimate::mean(&self.users.iter().zip(lists).map(score_of_user).collect::<Option<Vec<_>>>()?, None)
    }

    /// The value and sampling error of the first metric (RMSE or MAE). Each user's ratings are one sampling unit.
    fn estimate_rating_metric(&self, predictions: &[f32]) -> Option<JackknifeEstimate> {
        let is_rmse = *self.metrics.first()? == Metric::Rmse;
        let ratings_of = |&user: &u32| self.validation_ratings(user).iter().map(move |&rating| (user, rating));
        let (mut users, mut losses) = (Vec::new(), Vec::new());
        for ((user, rating), &prediction) in self.users.iter().flat_map(ratings_of).zip(predictions) {
            let error = self.rating_units.to_rating(prediction) - f64::from(rating);
            users.push(user);
            losses.push(if is_rmse { error * error } else { error.abs() });
        }
        let mean_loss = JackknifeEstimate::mean(&losses, None)?.grouped(Some(&users));
        let rmse = mean_loss.value.sqrt();
        // The delta method: the square root's slope is 0.5 / `rmse`.
        Some(if is_rmse { mean_loss.transformed(rmse, 0.5 / rmse) } else { mean_loss })
    }

    /// The scores of three baselines: the most popular items (for ratings, the mean rating), the recently popular
    /// items, and each user's own earlier items. The second is empty unless the interaction log has times. The
    /// third is empty unless `include_seen` is set. No model setting affects them.
    pub fn score_baselines(&self) -> [Scores; 3] {
        let k = match largest_k(self.metrics) {
            _ if self.users.is_empty() => return Default::default(),
            Some(k) => k,
            // With no ranking metric, the model predicts ratings. A prediction of 0 stands for the mean rating.
            None => return [self.score_ratings(std::iter::repeat(0.0)), Vec::new(), Vec::new()],
        };
        let excluded: Vec<_> = self.users.iter().map(|&user| self.excluded_items(user)).collect();
        [Baseline::Popular, Baseline::Recent, Baseline::BuyAgain].map(|baseline| {
            let model = match baseline {
                Baseline::Popular => Some(BaselineModel::from_user_counts(&self.popularity)),
                Baseline::BuyAgain if !self.include_seen => None,
                _ => BaselineModel::new(baseline, self.interactions, HalfLife::Off),
            };
            let lists = model.map(|model| model.top_k(&self.popularity, &self.users, &excluded, k));
            lists.map(|lists| self.score_lists(&lists)).unwrap_or_default()
        })
    }

    fn validation_items(&self, user: u32) -> &'a [u32] {
        let (items, _) = self.interactions.valid.row(user as usize);
        items
    }

    fn validation_ratings(&self, user: u32) -> &'a [f32] {
        let (_, ratings) = self.interactions.valid.row(user as usize);
        ratings
    }

    fn excluded_items(&self, user: u32) -> &'a [u32] {
        let (seen_items, _) = self.interactions.train.row(user as usize);
        if self.include_seen { &[] } else { seen_items }
    }

    fn score_lists(&self, lists: &[Vec<ScoredIndex>]) -> Scores {
        let lists: &Vec<Vec<u32>> = &lists.iter().map(|list| list.iter().map(|&(item, _)| item).collect()).collect();
        let relevant: Vec<_> = self.users.iter().map(|&user| self.validation_items(user)).collect();
        let item_user_fractions = ranking::item_user_fractions(&self.popularity, self.interactions.train.rows());
        let score = |metric: &Metric| match *metric {
            Metric::Ranking(measure, k) => ranking::score(measure, k as usize, lists, &relevant, &item_user_fractions),
            _ => None,
        };
        self.metrics.par_iter().map(score).collect()
    }

    fn score_ratings(&self, predictions: impl Iterator<Item = f32>) -> Scores {
        let ratings = self.users.iter().flat_map(|&user| self.validation_ratings(user));
        let errors = ratings
            .zip(predictions)
            .map(|(&rating, prediction)| self.rating_units.to_rating(prediction) - f64::from(rating));
        let [count, absolute_sum, squared_sum] = errors.fold([0.0; 3], |[count, absolute_sum, squared_sum], error| {
            [count + 1.0, absolute_sum + error.abs(), squared_sum + error * error]
        });
        let score = |metric: &Metric| match metric {
            Metric::Rmse => Some((squared_sum / count).sqrt()),
            Metric::Mae => Some(absolute_sum / count),
            _ => None,
        };
        self.metrics.iter().map(score).collect()
    }
}
