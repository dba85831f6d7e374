//! Evaluates a recommender during a run: its baselines, its learning curve and its final scores.

use std::sync::OnceLock;
use std::time::Instant;

use super::evaluation::{RankItems, ValidationScorer};
use super::model::StoredModelKind;
use super::rating_scale::RatingUnits;
use super::transpose::users_per_item;
use super::{advice, algorithm_for};
use crate::config::{Metric, RecommenderParams};
use crate::data::Interactions;
use crate::engine::progress::{Observer, Progress, ReadyReport, Round, Scores, StopReason, TrainingOutcome};
use crate::support::error::Result;
use crate::support::units;
use crate::support::warning::{Warning, WarningKind};

pub struct RunEvaluator<'a> {
    model_kind: StoredModelKind,
    /// What to suggest if the model does not beat its baselines.
    tuning_advice: &'static str,
    metrics: &'a [Metric],
    /// Scores the users sampled for the learning curve.
    pub curve_scorer: ValidationScorer<'a>,
    /// Scores the users sampled for the final scores.
    final_scorer: ValidationScorer<'a>,
    /// The maximum number of users that each of those two scorers uses.
    max_curve_users: u32,
    max_final_users: u32,
    /// The time spent on evaluation so far.
    pub evaluate_seconds: f64,
}

impl<'a> RunEvaluator<'a> {
    pub fn new(
        interactions: &'a Interactions,
        metrics: &'a [Metric],
        params: &RecommenderParams,
        model_kind: StoredModelKind,
        rating_units: RatingUnits,
    ) -> Self {
        let started = Instant::now();
        let user_limits = [params.eval_users, params.final_eval_users];
        // Ratings are cheap to score, so they are never sampled.
        let max_users = user_limits
            .map(|limit| if model_kind == StoredModelKind::ExplicitAls { usize::MAX } else { limit as usize });
        // With `ImplicitAls`, this counts only the users whose value for the item is positive.
        let popularity = users_per_item(&interactions.train, StoredModelKind::ImplicitAls);
        let [curve_scorer, mut final_scorer] = max_users.map(|limit| {
            ValidationScorer::new(interactions, metrics, params.include_seen, rating_units, limit, popularity.clone())
        });
        final_scorer.first_metric_estimate = params.measures_sampling_error.then(OnceLock::new);
        let tuning_advice = algorithm_for(params.algorithm).tuning_advice();
        Self {
            model_kind,
            tuning_advice,
            metrics,
            curve_scorer,
            final_scorer,
            max_curve_users: params.eval_users,
            max_final_users: params.final_eval_users,
            evaluate_seconds: started.elapsed().as_secs_f64(),
        }
    }

    /// Scores the baselines, and builds the report which announces that training is about to start.
    pub fn build_ready_report(&mut self, predicted_bytes: u64, warnings: Vec<Warning>) -> ReadyReport {
        // `repeat_baseline` has the scores of the buy-again baseline.
        let [baseline, recent_baseline, repeat_baseline] =
            self.timed(|evaluator| evaluator.curve_scorer.score_baselines());
        let sampled_users = (!self.curve_scorer.has_all_users).then_some(self.max_curve_users);
        let metrics = self.metrics.to_vec();
        ReadyReport {
            metrics,
            baseline,
            recent_baseline,
            repeat_baseline,
            sampled_users,
            predicted_bytes,
            warnings,
            ..ReadyReport::default()
        }
    }

    /// Computes one point of the learning curve. `rank_items` returns users' top items.
    pub fn score_curve_point(&mut self, rank_items: RankItems) -> Result<Scores> {
        self.timed(|evaluator| evaluator.curve_scorer.score_ranking(rank_items))
    }

    /// Scores a model that is trained in one step, reports that as round 1, and builds the run's outcome. The
    /// preparation time is left at 0 for the caller to fill in.
    pub fn finish_single_round(
        mut self,
        train_seconds: f64,
        rank_items: RankItems,
        observer: &mut dyn Observer,
    ) -> Result<TrainingOutcome> {
        let round = Round {
            round: 1,
            seconds: train_seconds,
            train: Vec::new(),
            valid: self.score_curve_point(&mut *rank_items)?,
        };
        observer.report(Progress::Round(round.clone()));
        let outcome = self.build_outcome(
            /* rounds */ 1,
            round,
            StopReason::AllRounds,
            |scorer| scorer.score_ranking(rank_items),
        )?;
        Ok(TrainingOutcome { train_seconds, ..outcome })
    }

    /// Builds the run's outcome. `score` must evaluate the model of the `best` round. The preparation and training
    /// times are left at 0 for the caller to fill in.
    pub fn build_outcome(
        mut self,
        rounds: u32,
        best: Round,
        stop_reason: StopReason,
        score: impl FnOnce(&ValidationScorer) -> Result<Scores>,
    ) -> Result<TrainingOutcome> {
        let needs_sampling_error = self.final_scorer.first_metric_estimate.is_some();
        // The best round's scores are reused if they cover every user and no sampling error is needed.
        let valid = if self.curve_scorer.has_all_users && !needs_sampling_error {
            best.valid
        } else {
            self.timed(|evaluator| score(&evaluator.final_scorer))?
        };
        let [baseline, recent_baseline, repeat_baseline] =
            self.timed(|evaluator| evaluator.final_scorer.score_baselines());
        let baselines = [&baseline, &recent_baseline, &repeat_baseline];
        let weak_model_text =
            advice::weak_model_text(self.metrics[0], &valid, baselines, self.model_kind, self.tuning_advice);
        let weak_model_warning = weak_model_text.map(|text| Warning::new(WarningKind::WeakModel, text));
        let user_count_text = units::count(self.max_final_users.into());
        let sampled_users_warning = Warning::new(
            WarningKind::PartialScore,
            format!("the scores are over a sample of {user_count_text} users. Raise eval.users to score more"),
        );
        Ok(TrainingOutcome {
            rounds,
            best_round: best.round,
            stop_reason,
            train: best.train,
            valid,
            first_metric_estimate: self.final_scorer.first_metric_estimate.and_then(OnceLock::into_inner),
            baseline,
            recent_baseline,
            repeat_baseline,
            valid_margins: None,
            read_seconds: 0.0,
            prepare_seconds: 0.0,
            train_seconds: 0.0,
            evaluate_seconds: self.evaluate_seconds,
            warnings: weak_model_warning
                .into_iter()
                .chain((!self.final_scorer.has_all_users).then_some(sampled_users_warning))
                .collect(),
        })
    }

    fn timed<Output>(&mut self, work: impl FnOnce(&Self) -> Output) -> Output {
        let started = Instant::now();
        let output = work(self);
        self.evaluate_seconds += started.elapsed().as_secs_f64();
        output
    }
}
