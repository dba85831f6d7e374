//! The order of a sweep's trials. Only scores of the same kind are ranked against each other.

use std::cmp::Ordering;

use crate::runs::{Record, Status};

/// How a trial's score was measured. Trials are ordered by this first, and only then by the score.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum ScoreKind {
    MeanOfFolds,
    /// The score of the saved model, on a single split or fold.
    OneSplit,
    /// The score of the most recent round of a trial that has no saved model. A recommender may measure it on only a
    /// sample of the users.
    LatestRound,
    Missing,
}

impl Record {
    /// Orders trials best first. Ties go to the earlier trial.
    pub fn cmp_best_first(&self, other: &Self) -> Ordering {
        let loss = |run: &Self| run.trial_loss().unwrap_or(f64::INFINITY);
        let by_kind = self.score_kind().cmp(&other.score_kind());
        by_kind.then(loss(self).total_cmp(&loss(other))).then(self.trial.cmp(&other.trial))
    }

    /// Whether this trial's score is of the same kind as that of `leader`, the best trial. Only such trials get a rank
    /// on the leaderboard.
    pub fn has_score_comparable_to(&self, leader: &Self) -> bool {
        self.score_kind() != ScoreKind::Missing && self.score_kind() == leader.score_kind()
    }

    fn score_kind(&self) -> ScoreKind {
        let has_saved_model = self.model_hash.is_some();
        if self.trial_loss().is_none() {
            ScoreKind::Missing
        } else if self.cross_validation.is_some() {
            ScoreKind::MeanOfFolds
        } else if has_saved_model {
            ScoreKind::OneSplit
        } else {
            ScoreKind::LatestRound
        }
    }

    /// The score that trials are ranked by, negated if necessary so that lower is better. A user may have saved a
    /// decision threshold for one trial, which changes that trial's accuracy. The score from before the threshold is
    /// used, so that the trial has no advantage over the others.
    pub(super) fn trial_loss(&self) -> Option<f64> {
        let scores_use_threshold = self.threshold_used_for_accuracy().is_some();
        let (metric, score) = if scores_use_threshold {
            self.clone().without_threshold().primary_score()?
        } else {
            self.primary_score()?
        };
        let score = score.filter(|_| self.status != Status::Failed)?;
        Some(if metric.higher_is_better() { -score } else { score })
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn trial(number: u32, rmse: f64, fold_mean: Option<f64>, has_saved_model: bool) -> Record {
        let cross_validation = fold_mean.map(|mean| json!({"mean": {"rmse": mean}, "std": {"rmse": 0.1}}));
        Record {
            trial: Some(number),
            metrics: serde_json::from_value(json!({"train": {}, "valid": {"rmse": rmse}})).unwrap(),
            cross_validation: serde_json::from_value(json!(cross_validation)).unwrap(),
            model_hash: has_saved_model.then(String::new),
            ..Record::default()
        }
    }

    #[test]
    fn fold_means_rank_before_single_splits_and_those_before_unfinished_trials() {
        // Trial 1 is unfinished, trial 2 has a saved model, and trials 3 and 4 also have a mean over folds.
        let mut trials = [
            trial(1, 0.5, /* fold_mean */ None, /* has_saved_model */ false),
            trial(2, 1.0, /* fold_mean */ None, /* has_saved_model */ true),
            trial(3, 2.0, /* fold_mean */ Some(9.0), /* has_saved_model */ true),
            trial(4, 3.0, /* fold_mean */ Some(8.0), /* has_saved_model */ true),
        ];
        trials.sort_by(Record::cmp_best_first);
        assert_eq!(trials.each_ref().map(|run| run.trial.unwrap()), [4, 3, 2, 1]);
        assert_eq!(
            trials.each_ref().map(|trial| trial.has_score_comparable_to(&trials[0])),
            [true, true, false, false]
        );
    }
}
