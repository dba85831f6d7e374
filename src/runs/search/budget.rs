//! The budget of a hyperparameter search (`hothouse tune`), in time or trials, and the search's progress through it.

use std::time::Instant;

use serde::{Deserialize, Serialize};

use super::{DEFAULTS_TRIAL_NUMBER, TrialResult, score_to_loss};
use crate::config::Metric;
use crate::runs::{PairedDifference, Record, record};
use crate::support::units;

/// A search aims to finish within this fraction of its time budget.
const USABLE_TIME_FRACTION: f64 = 0.98;
/// The largest fraction of the time budget that is reserved for training the final model after the trials.
const MAX_FINAL_MODEL_FRACTION: f64 = 0.3;
/// At most this much of the time between a search's creation and its start counts against its budget. Any longer wait
/// is taken to be time in the queue.
const MAX_STARTUP_SECONDS: f64 = 2.0;

/// The progress of a tuned run's search. It is saved in the run's record, so its fields are a stored format.
#[derive(Debug, Clone, PartialEq, Default, Serialize, Deserialize)]
pub struct TuningProgress {
    #[serde(rename = "time")]
    pub time_limit_seconds: Option<f64>,
    /// The budget in trials.
    pub planned_trials: Option<u32>,
    /// The time that the search has used, including before any resume.
    #[serde(rename = "seconds")]
    pub elapsed_seconds: f64,
    /// The number of trials that have ended.
    #[serde(rename = "trials")]
    pub trial_count: u32,
    pub metric: Option<Metric>,
    /// The score of the default settings.
    pub default_score: Option<f64>,
    /// The score of the best single trial.
    pub best_score: Option<f64>,
    /// The number of trials that the final model averages. Set once there is a final model.
    #[serde(rename = "members")]
    pub member_count: Option<u32>,
    /// The score of the model that the search chose, minus that of the default settings. Set when the search ends.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub against_defaults: Option<PairedDifference>,
    /// The number of other trials whose scores are within sampling error of the best score. Set when the search ends.
    #[serde(rename = "close_trials", skip_serializing_if = "Option::is_none")]
    pub close_trial_count: Option<u32>,
}

impl TuningProgress {
    /// Updates the elapsed time, the number of trials, and the default and best scores.
    pub fn update_progress(&mut self, budget: &SearchBudget, metric: Metric, trials: &[TrialResult]) {
        let scores = trials.iter().filter_map(|trial| trial.score);
        self.elapsed_seconds = budget.elapsed_seconds();
        self.trial_count = trials.len() as u32;
        self.metric = Some(metric);
        self.default_score =
            trials.iter().find(|trial| trial.number == DEFAULTS_TRIAL_NUMBER).and_then(|trial| trial.score);
        self.best_score =
            scores.min_by(|one, other| score_to_loss(metric, *one).total_cmp(&score_to_loss(metric, *other)));
    }

    /// The fraction of the budget that has been used, from 0 to 1.
    pub fn fraction_used(&self) -> f64 {
        let fraction_of_trials =
            self.planned_trials.map_or(0.0, |planned| f64::from(self.trial_count) / f64::from(planned));
        self.time_limit_seconds.map_or(0.0, |limit| self.elapsed_seconds / limit).max(fraction_of_trials).min(1.0)
    }

    /// Such as `the tuned model is better: -0.0031 (-0.0052 to -0.0010)`.
    pub fn defaults_comparison_text(&self) -> Option<String> {
        Some(format!("the tuned model is {}", self.against_defaults?.to_text()))
    }

    /// Such as `41 trials in 30.2 s; best rmse 1.92, defaults 2.01`.
    pub fn to_text(&self) -> String {
        let mut text =
            format!("{} in {}", units::counted(self.trial_count.into(), "trial"), units::seconds(self.elapsed_seconds));
        if let (Some(metric), Some(best), Some(default)) = (self.metric, self.best_score, self.default_score) {
            text += &format!(
                "; best {metric} {}, defaults {}",
                units::significant_digits(best),
                units::significant_digits(default)
            );
        }
        if let Some(member_count) = self.member_count {
            text += &format!("; the model averages {}", units::counted(member_count.into(), "trial"));
        }
        text
    }
}

/// The limits of a search, and the clock that measures it.
pub struct SearchBudget {
    pub time_limit_seconds: Option<f64>,
    pub max_trials: Option<u32>,
    began: Instant,
    /// The time that was used before `began`, by starting up or before a resume.
    earlier_seconds: f64,
}

impl SearchBudget {
    /// Starts the clock of a tuned run. `None` for any other run.
    pub fn start(run: &Record) -> Option<Self> {
        let tuning = run.tune.as_ref()?;
        let startup_seconds = (record::now() - run.created).as_seconds_f64().clamp(0.0, MAX_STARTUP_SECONDS);
        let is_resuming = run.status_before_resume.is_some();
        let earlier_seconds = if is_resuming { tuning.elapsed_seconds } else { startup_seconds };
        Some(Self {
            time_limit_seconds: tuning.time_limit_seconds,
            max_trials: tuning.planned_trials,
            began: Instant::now(),
            earlier_seconds,
        })
    }

    pub fn elapsed_seconds(&self) -> f64 {
        self.earlier_seconds + self.began.elapsed().as_secs_f64()
    }

    /// The seconds that are left of the usable part of the time limit. This is infinite if there is no time limit.
    pub fn remaining_seconds(&self) -> f64 {
        self.time_limit_seconds
            .map_or(f64::INFINITY, |limit| (USABLE_TIME_FRACTION * limit - self.elapsed_seconds()).max(0.0))
    }

    /// The seconds that making the final model may take, if it starts now.
    pub fn seconds_allowed_for_final_model(&self) -> f64 {
        self.time_limit_seconds
            .map_or(f64::INFINITY, |limit| self.remaining_seconds().min(MAX_FINAL_MODEL_FRACTION * limit))
    }
}
