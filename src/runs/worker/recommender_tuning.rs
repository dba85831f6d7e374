//! Runs `tune` on an interaction log. The search comes before the run's own training: each trial is trained and scored
//! on the run's split, and the run then goes on as an ordinary one with the winner's config.

use std::borrow::Cow;
use std::cell::Cell;
use std::sync::atomic::AtomicBool;
use std::time::Instant;

use super::later_stages::LaterStages;
use super::stopping::StopRequests;
use crate::config::{Config, Metric};
use crate::data::{Interactions, LoadedInteractions};
use crate::engine::backend::Session;
use crate::engine::metrics::JackknifeEstimate;
use crate::engine::progress::{Observer, Progress, StopReason, TrainingOutcome};
use crate::engine::recommenders::{StoredModelKind, resolve_metrics_without_loss};
use crate::engine::rounds::Checkpointing;
use crate::runs::Record;
use crate::runs::data_defaults::resolve_defaults_from_interactions;
use crate::runs::retrain::resume::check_resume_data;
use crate::runs::search::{
    DEFAULTS_TRIAL_NUMBER, Proposal, Search, SearchBudget, SearchProblem, TrialJournal, TrialMeasurement, TrialOutcome,
    TrialResult, count_close_trials, score_to_loss,
};
use crate::runs::tune::{CandidateFiles, RecommenderSearchSpace};
use crate::support::error::{Error, Result};

/// The largest fraction of the time budget that a trial after the first may take.
const MAX_TRIAL_FRACTION: f64 = 0.25;
/// The final fit's time as a multiple of a trial's. The final fit has more rows, and its model must be saved.
const FINAL_FIT_TIME_MULTIPLE: f64 = 1.5;

impl LaterStages<'_> {
    /// Searches within `budget`, and returns the best trial's config. `config` must already have a value for
    /// `data.half_life`. Either `self.stop` or `is_cancelled` can stop the search.
    pub(super) fn tune_recommender(
        &mut self,
        record: &mut Record,
        config: &Config,
        loaded: &LoadedInteractions,
        budget: &SearchBudget,
        is_cancelled: &dyn Fn() -> bool,
    ) -> Result<Config> {
        let _span = tracing::info_span!("tune").entered();
        // Scores from before a resume can be compared with later ones only if the data is the same.
        check_resume_data(record, &loaded.hash)?;
        record.data_hash = Some(loaded.hash.clone());
        if loaded.interactions.valid.nonzeros() == 0 {
            return Err(Error::input("tune cannot compare its trials, since no pair is left to validate on"));
        }
        let model_kind =
            if config.predicts_ratings() { StoredModelKind::ExplicitAls } else { StoredModelKind::ImplicitAls };
        let metric = resolve_metrics_without_loss(&config.eval.metrics, model_kind)?[0];
        let fixed_settings = record.explicit_settings.clone().unwrap_or_default();
        let mut config = config.clone();
        loaded.write_inferred_settings(&mut config);
        let has_times = loaded.interactions.train_pair_ages.is_some();
        let space = RecommenderSearchSpace::new(&config, &fixed_settings, has_times, metric);
        let journal = TrialJournal::create(self.store, &record.id, self.store.tuning_trials(&record.id)?)?;
        let problem = RecommenderProblem {
            space: &space,
            loaded,
            config: &config,
            metric,
            budget,
            session: self.session,
            stop: self.stop,
            best_trial: Cell::new(find_best_trial(journal.trials(), metric).map(|trial| BestTrial {
                loss: trial.loss(metric),
                // This trial dates from before a resume, so only its total time is known. Validation and the test are
                // each assumed to take that long, and the final fit follows them.
                seconds_to_finish: (2.0 + FINAL_FIT_TIME_MULTIPLE) * trial.seconds,
            })),
            trial_files: CandidateFiles::new(self.store, &record.id)?,
        };

        let mut search = Search { budget, journal };
        let was_stopped = search.run_sequentially(&problem, &mut |trials: &[TrialResult]| {
            if !trials.is_empty() {
                record.tune.get_or_insert_default().update_progress(budget, metric, trials);
                self.display.show_tuning(record);
                // This save only shows progress, so an error is ignored. A later save would report it.
                self.store.save_record(record).ok();
            }
            self.stop.check().is_err() || is_cancelled()
        })?;
        if was_stopped {
            return Err(Error::Interrupted);
        }

        let winner =
            find_best_trial(search.journal.trials(), metric).ok_or_else(|| Error::other("tune made no trial"))?;
        let tuning = record.tune.get_or_insert_default();
        tuning.against_defaults = winner.against_defaults;
        tuning.close_trial_count = count_close_trials(metric, search.journal.trials(), &|trial_number| {
            problem.score_with_sampling_error(trial_number)
        });
        let config = space.config_of(&winner.values)?;
        record.kind = config.model.kind;
        record.add_explicit_settings(winner.values.keys().map(String::as_str));
        Ok(config)
    }
}

/// Proposes and evaluates the trials of an interaction log.
struct RecommenderProblem<'a> {
    space: &'a RecommenderSearchSpace<'a>,
    loaded: &'a LoadedInteractions,
    /// The run's own config.
    config: &'a Config,
    metric: Metric,
    budget: &'a SearchBudget,
    session: &'a Session,
    stop: &'a StopRequests,
    best_trial: Cell<Option<BestTrial>>,
    /// Each trial's score with its sampling error. They are kept in files so that a resumed search has them too.
    trial_files: CandidateFiles,
}

/// The best trial so far.
#[derive(Clone, Copy)]
struct BestTrial {
    /// The trial's score, converted so that lower is better.
    loss: f64,
    /// The estimated time to validate, test and make the final fit with this trial's settings.
    seconds_to_finish: f64,
}

impl RecommenderProblem<'_> {
    /// The time to keep back from the search, for finishing the run with the best trial's settings.
    fn reserved_seconds(&self) -> f64 {
        self.best_trial.get().map_or(0.0, |best_trial| best_trial.seconds_to_finish)
    }

    /// Trains a trial, and scores it on the sample of users that each round is scored on. Training is stopped after
    /// `allowed_seconds`.
    fn train_trial(&self, mut config: Config, allowed_seconds: Option<f64>) -> Result<TrainingOutcome> {
        let mut observer = TimeLimitObserver { stop: self.stop, start_time: Instant::now(), allowed_seconds };
        let interactions = interactions_for_trial(&config, self.loaded);
        resolve_defaults_from_interactions(&interactions, &mut config);
        let mut params = config.recommender_params();
        params.final_eval_users = params.eval_users;
        params.measures_sampling_error = true;
        Ok(self.session.train_recommender(&interactions, &params, Checkpointing::default(), &mut observer)?.1)
    }
}

impl SearchProblem for RecommenderProblem<'_> {
    fn metric(&self) -> Metric {
        self.metric
    }

    fn propose(&self, _: u32, earlier_trials: &[TrialResult]) -> Option<Proposal> {
        self.space.propose(earlier_trials, &|config| {
            resolve_defaults_from_interactions(&interactions_for_trial(config, self.loaded), config)
        })
    }

    /// Trials run one at a time on the worker's own thread, so nothing sets `_cancel`. This polls `self.stop` instead.
    fn evaluate(&self, trial_number: u32, trial: &Proposal, _cancel: &AtomicBool) -> Result<TrialMeasurement> {
        let (is_defaults_trial, start_time) = (trial_number == DEFAULTS_TRIAL_NUMBER, Instant::now());
        let time_limit = |budget_seconds: f64| {
            (self.budget.remaining_seconds() - self.reserved_seconds()).min(MAX_TRIAL_FRACTION * budget_seconds)
        };
        let allowed_seconds = self.budget.time_limit_seconds.filter(|_| !is_defaults_trial).map(time_limit);
        let trained = self.train_trial(self.space.config_of(&trial.values)?, allowed_seconds);
        self.stop.check()?;
        // The run was not asked to stop, so a trial that ended early must have run out of time.
        let outcome = match trained {
            Err(Error::Interrupted) => return Ok(TrialMeasurement::unscored(TrialOutcome::Slow)),
            trained => trained?,
        };
        let seconds_to_finish =
            estimate_seconds_to_finish(&outcome, start_time.elapsed().as_secs_f64(), self.loaded, self.config);
        if outcome.stop_reason == StopReason::Stopped
            || (!is_defaults_trial && seconds_to_finish > self.budget.remaining_seconds())
        {
            return Ok(TrialMeasurement::unscored(TrialOutcome::Slow));
        }
        let score = outcome.valid.first().copied().flatten();
        let loss = score.map_or(f64::INFINITY, |score| score_to_loss(self.metric, score));
        if self.best_trial.get().is_none_or(|best_trial| loss < best_trial.loss) {
            self.best_trial.set(Some(BestTrial { loss, seconds_to_finish }));
        }
        if let Some(score_with_error) = &outcome.first_metric_estimate {
            self.trial_files.save_estimate(trial_number, score_with_error)?;
        }
        Ok(TrialMeasurement {
            outcome: TrialOutcome::Finished,
            first_fold_score: None,
            score,
            rounds: outcome.best_round,
        })
    }

    fn score_with_sampling_error(&self, trial_number: u32) -> Option<JackknifeEstimate> {
        self.trial_files.load_estimate(trial_number)
    }

    fn seconds_for_final_model(&self, _: &[TrialResult], _: f64) -> f64 {
        self.reserved_seconds()
    }
}

/// The trial with the lowest loss. A tie goes to the earliest trial.
fn find_best_trial(trials: &[TrialResult], metric: Metric) -> Option<&TrialResult> {
    trials.iter().min_by(|one, other| one.loss(metric).total_cmp(&other.loss(metric)))
}

/// The interaction log as a trial's config transforms it. A trial's `data.value_transform` is either the run's own,
/// which has been applied already, or `binary`, which keeps only each value's sign.
fn interactions_for_trial<'a>(config: &Config, loaded: &'a LoadedInteractions) -> Cow<'a, Interactions> {
    let mut interactions = Cow::Borrowed(&loaded.interactions);
    if config.data.value_transform != loaded.data_config.value_transform {
        interactions.to_mut().train.values.iter_mut().for_each(|value| *value = value.signum());
    }
    interactions
}

/// Estimates the time for the validation stage, any test and the final fit, from a trial that took `trial_seconds`.
fn estimate_seconds_to_finish(
    outcome: &TrainingOutcome,
    trial_seconds: f64,
    loaded: &LoadedInteractions,
    config: &Config,
) -> f64 {
    let valid = &loaded.interactions.valid;
    let valid_user_count = (0..valid.rows()).filter(|&user| !valid.entry_range(user).is_empty()).count() as f64;
    // A trial's rounds are scored on a sample of `eval.users` users, and a stage's final evaluation may use more. This
    // is the ratio of the final evaluation's users to the sample's.
    let user_count_ratio =
        valid_user_count.min(config.recommender_params().final_eval_users.into()) / f64::from(config.eval.users);
    let final_evaluation_seconds = if user_count_ratio > 1.0 {
        user_count_ratio * outcome.evaluate_seconds / f64::from(outcome.rounds.max(1))
    } else {
        0.0
    };
    let scored_stage_count = if loaded.test_stage.is_some() { 2.0 } else { 1.0 };
    scored_stage_count * (trial_seconds + final_evaluation_seconds)
        + FINAL_FIT_TIME_MULTIPLE * (trial_seconds - outcome.evaluate_seconds)
}

/// Stops a trial when its time is up or the run is asked to stop.
struct TimeLimitObserver<'a> {
    stop: &'a StopRequests,
    start_time: Instant,
    allowed_seconds: Option<f64>,
}

impl Observer for TimeLimitObserver<'_> {
    fn report(&mut self, _: Progress) {
        self.stop.poll();
    }

    fn should_stop(&self) -> bool {
        self.stop.check().is_err()
            || self
                .allowed_seconds
                .is_some_and(|allowed_seconds| self.start_time.elapsed().as_secs_f64() > allowed_seconds)
    }
}
