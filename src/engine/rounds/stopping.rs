//! Early stopping: which round the model keeps, and when to give up looking for a better one.

use super::TrainingPosition;
use crate::config::{Metric, ROUNDS_WITHOUT_EARLY_STOPPING, Schedule, UNLIMITED_ROUNDS};
use crate::engine::progress::{Round, Scores, StopReason};

/// Tracks the best round, and decides when training ends.
pub struct StoppingRule {
    metric: Metric,
    /// The number of rounds without improvement after which training stops. 0 turns early stopping off.
    patience: u32,
    /// The fraction by which a round must improve on the best score to replace it.
    min_improvement: f64,
    eval_every: u32,
    max_rounds: u32,
    /// The value, if any, that stands in for an undefined score. It reproduces version 1 of the config format, in which
    /// a ranking metric was 1 in every round if no query had a relevant row, so that the first round was kept.
    undefined_score_fallback: Option<f64>,
    best: Option<Round>,
    /// The best round among the multiples of `eval_every`. A checkpoint stores this one.
    best_scheduled: Option<Round>,
}

impl StoppingRule {
    pub fn new(metric: Metric, schedule: Schedule, resumed_position: Option<&TrainingPosition>) -> Self {
        let (patience, eval_every) = (schedule.early_stopping_rounds, schedule.eval_every);
        let best = resumed_position.and_then(|position| position.best.clone()).filter(|_| patience > 0);
        let is_ranking_metric = matches!(metric, Metric::Ranking(..));
        let undefined_score_fallback = (is_ranking_metric && schedule.undefined_ranking_metric_is_one).then_some(1.0);
        let (max_rounds, min_improvement) = (schedule.rounds, schedule.min_improvement);
        Self {
            metric,
            patience,
            min_improvement,
            eval_every,
            max_rounds,
            undefined_score_fallback,
            best_scheduled: best.clone(),
            best,
        }
    }

    /// Replaces the scores of a checkpoint's best round, since the version of Hothouse that wrote the checkpoint may
    /// have defined the metrics differently.
    pub fn rescore_best(&mut self, train: Scores, valid: Scores) {
        self.best = self.best.take().map(|best| Round { train, valid, ..best });
        self.best_scheduled.clone_from(&self.best);
    }

    /// Whether the schedule evaluates this round. Any other round is evaluated only if training stops after it.
    pub fn is_evaluation_round(&self, round: u32) -> bool {
        round.is_multiple_of(self.eval_every) || round == self.max_rounds
    }

    /// Records a round, and returns why training ends with it, if it does. `is_last` means that no more rounds will
    /// be started. Recording the same round again changes nothing.
    pub fn record_round(&mut self, round: &Round, is_last: bool) -> Option<StopReason> {
        let is_out_of_patience = self.update_best_and_check_patience(round);
        if round.round.is_multiple_of(self.eval_every) {
            self.best_scheduled.clone_from(&self.best);
        }
        if round.round == self.max_rounds {
            Some(StopReason::AllRounds)
        } else if is_out_of_patience && self.is_evaluation_round(round.round) {
            Some(StopReason::EarlyStopping)
        } else {
            // `Stopped` means that the run was asked to stop.
            is_last.then_some(StopReason::Stopped)
        }
    }

    /// The best round so far. `None` if early stopping is off or there is no validation score. In that case the
    /// model is kept as it is after the last round.
    pub fn best(&self) -> Option<&Round> {
        self.best.as_ref()
    }

    /// What a checkpoint stores in order to resume after the round `last`.
    pub fn training_position(&self, last: &Round) -> TrainingPosition {
        TrainingPosition { last: last.clone(), best: self.best_scheduled.clone() }
    }

    /// The round's validation score on the first metric, negated if higher is better. `None` if early stopping is off,
    /// or if that score is missing or undefined.
    fn score_to_minimise(&self, round: &Round) -> Option<f64> {
        let score = round.valid.first()?.or(self.undefined_score_fallback).filter(|_| self.patience > 0)?;
        Some(if self.metric.higher_is_better() { -score } else { score })
    }

    /// Makes `round` the best if it is enough of an improvement. Returns whether the patience has run out.
    fn update_best_and_check_patience(&mut self, round: &Round) -> bool {
        let Some(loss) = self.score_to_minimise(round) else {
            // With an undefined score, a run that has no limit on its rounds would never end. So it stops at the number
            // of rounds that is the default when early stopping is off.
            return self.max_rounds == UNLIMITED_ROUNDS
                && self.patience > 0
                && round.round >= ROUNDS_WITHOUT_EARLY_STOPPING;
        };
        let is_no_better = |best_loss: f64| best_loss - self.min_improvement * best_loss.abs() <= loss;
        match &self.best {
            Some(best) if self.score_to_minimise(best).is_some_and(is_no_better) => {
                round.round - best.round >= self.patience
            }
            _ => {
                self.best = Some(round.clone());
                false
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::config::Config;

    /// Feeds one score a round to a stopping rule. Returns the round at which it stops, if any, and the best round.
    fn stop_and_best_rounds(
        metric: Metric,
        patience: u32,
        min_improvement: f64,
        scores: &[f64],
    ) -> (Option<u32>, Option<u32>) {
        let schedule = Schedule { early_stopping_rounds: patience, min_improvement, ..Config::default().schedule() };
        let mut stopping = StoppingRule::new(metric, schedule, None);
        let mut rounds = (1..).zip(scores).map(|(round, &score)| Round {
            round,
            seconds: 0.0,
            train: vec![],
            valid: vec![Some(score)],
        });
        let last = rounds.find(|round| stopping.update_best_and_check_patience(round));
        (last.map(|round| round.round), stopping.best().map(|round| round.round))
    }

    #[test]
    fn the_first_best_round_is_kept_whether_higher_or_lower_is_better() {
        let scores = [0.5, 0.4, 0.4, 0.6, 0.7, 0.1];
        assert_eq!(
            stop_and_best_rounds(Metric::Rmse, /* patience */ 3, /* min_improvement */ 0.0, &scores),
            (Some(5), Some(2))
        );
        assert_eq!(
            stop_and_best_rounds(Metric::Auc, /* patience */ 3, /* min_improvement */ 0.0, &scores),
            (None, Some(5))
        );
        assert_eq!(
            stop_and_best_rounds(Metric::Rmse, /* patience */ 0, /* min_improvement */ 0.0, &scores),
            (None, None)
        );
    }

    #[test]
    fn negligible_improvements_end_training_unless_they_add_up_within_the_patience() {
        let scores = [1.0, 0.994, 0.988, 0.987, 0.986, 0.985];
        assert_eq!(
            stop_and_best_rounds(Metric::Rmse, /* patience */ 2, /* min_improvement */ 0.01, &scores),
            (Some(5), Some(3))
        );
        assert_eq!(
            stop_and_best_rounds(Metric::Rmse, /* patience */ 2, /* min_improvement */ 0.0, &scores),
            (None, Some(6))
        );
    }
}
