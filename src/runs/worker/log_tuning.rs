//! Runs `tune` on an interaction log. The search comes before the run's own training: each trial is trained and scored
//! on the run's split, and the run then goes on as an ordinary one with the winner's config.

use std::borrow::Cow;
use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::sync::atomic::AtomicBool;
use std::time::Instant;

use super::stopping::StopRequests;
use super::validation::Stages;
use crate::config::{Config, Metric};
use crate::data::{Interactions, LoadedInteractions};
use crate::engine::backend::Session;
use crate::engine::metrics::Estimate;
use crate::engine::progress::{Ending, Observer, Outcome, Progress};
use crate::engine::recommenders::{Form, resolve_without_loss};
use crate::engine::rounds::Checkpointing;
use crate::runs::Record;
use crate::runs::resolve::resolve_model_defaults;
use crate::runs::search::{
    Budget, DEFAULTS_TRIAL, Measurement, Problem, Proposal, Search, TrialJournal, TrialOutcome, TrialResult,
    count_close_trials, loss_of,
};
use crate::runs::tune::LogSpace;
use crate::support::error::{Error, Result};

/// The largest fraction of the time that a trial after the first may take.
const MAX_TRIAL_FRACTION: f64 = 0.25;
/// The final fit has more rows than a trial, and its model must be saved.
const FINAL_FIT_COST: f64 = 1.5;

impl Stages<'_> {
    /// Searches within `budget`, and returns the best trial's config. `config` must have its half-life chosen.
    /// `is_cancelled` is another source of requests to stop.
    pub(super) fn tune_log(
        &mut self,
        record: &mut Record,
        config: &Config,
        loaded: &LoadedInteractions,
        budget: &Budget,
        is_cancelled: &dyn Fn() -> bool,
    ) -> Result<Config> {
        let _span = tracing::info_span!("tune").entered();
        if loaded.log.valid.nonzeros() == 0 {
            return Err(Error::input("tune cannot compare its trials, since no pair is left to validate on"));
        }
        let form = if config.has_ratings() { Form::ExplicitAls } else { Form::ImplicitAls };
        let metric = resolve_without_loss(&config.eval.metrics, form)?[0];
        let (fixed, mut config) = (record.explicit_settings.clone().unwrap_or_default(), config.clone());
        loaded.resolve_config(&mut config);
        let space = LogSpace::new(&config, &fixed, loaded.log.timeline.is_some(), metric);
        let journal = TrialJournal::create(self.store, &record.id, self.store.tune_trials(&record.id)?)?;
        let problem = LogProblem {
            space: &space,
            loaded,
            config: &config,
            metric,
            budget,
            session: self.session,
            stop: self.stop,
            leader: Cell::new(best(journal.trials(), metric).map(|trial| Leader {
                loss: trial.loss(metric),
                // A resumed search knows only the trial's time, so it allows for validation, a test and the final fit.
                seconds_to_finish: (2.0 + FINAL_FIT_COST) * trial.seconds,
            })),
            estimates: RefCell::default(),
        };

        let mut search = Search { budget, journal };
        let was_stopped = search.run_sequentially(&problem, &mut |trials: &[TrialResult]| {
            if !trials.is_empty() {
                record.tune.get_or_insert_default().update_progress(budget, metric, trials);
                self.watcher.tuning(record);
                // This only shows progress. A later save reports a failure.
                self.store.save_record(record).ok();
            }
            self.stop.check().is_err() || is_cancelled()
        })?;
        if was_stopped {
            return Err(Error::Interrupted);
        }

        let winner = best(search.journal.trials(), metric).ok_or_else(|| Error::other("tune made no trial"))?;
        let tuning = record.tune.get_or_insert_default();
        tuning.against_defaults = winner.against_defaults;
        tuning.close_trials = count_close_trials(metric, search.journal.trials(), &|number| problem.estimate(number));
        let config = space.config_of(&winner.values)?;
        record.kind = config.model.kind;
        record.add_explicit_settings(winner.values.keys().map(String::as_str));
        Ok(config)
    }
}

/// Proposes and evaluates the trials of an interaction log.
struct LogProblem<'a> {
    space: &'a LogSpace<'a>,
    loaded: &'a LoadedInteractions,
    /// The run's own config.
    config: &'a Config,
    metric: Metric,
    budget: &'a Budget,
    session: &'a Session,
    stop: &'a StopRequests,
    leader: Cell<Option<Leader>>,
    /// Each trial's score with its sampling error, by its number. Trials from before a resume have none.
    estimates: RefCell<BTreeMap<u32, Estimate>>,
}

/// The best trial so far.
#[derive(Clone, Copy)]
struct Leader {
    loss: f64,
    /// The time that it needs to become the final model.
    seconds_to_finish: f64,
}

impl LogProblem<'_> {
    fn reserved_seconds(&self) -> f64 {
        self.leader.get().map_or(0.0, |leader| leader.seconds_to_finish)
    }

    /// Scores a trial on the users that curves are scored on. It is stopped after `allowed_seconds` seconds.
    fn train_trial(&self, mut config: Config, allowed_seconds: Option<f64>) -> Result<Outcome> {
        let mut observer = TimeLimit { stop: self.stop, began: Instant::now(), allowed_seconds };
        let log = log_for(&config, self.loaded);
        resolve_model_defaults(&log, &mut config);
        let mut params = config.recommender_params();
        params.final_users = params.eval_users;
        params.measures_noise = true;
        Ok(self.session.factorize_from(&log, &params, Checkpointing::default(), &mut observer)?.1)
    }
}

impl Problem for LogProblem<'_> {
    fn metric(&self) -> Metric {
        self.metric
    }

    fn propose(&self, _: u32, earlier_trials: &[TrialResult]) -> Option<Proposal> {
        self.space.propose(earlier_trials, &|config| resolve_model_defaults(&log_for(config, self.loaded), config))
    }

    /// This runs on the worker's own thread, and so checks for requests to stop itself.
    fn evaluate(&self, number: u32, trial: &Proposal, _: &AtomicBool) -> Result<Measurement> {
        let (is_defaults, began) = (number == DEFAULTS_TRIAL, Instant::now());
        let time_limit = |time: f64| (self.budget.remaining() - self.reserved_seconds()).min(MAX_TRIAL_FRACTION * time);
        let allowed_seconds = self.budget.time.filter(|_| !is_defaults).map(time_limit);
        let trained = self.train_trial(self.space.config_of(&trial.values)?, allowed_seconds);
        self.stop.check()?;
        let outcome = match trained {
            Err(Error::Interrupted) => return Ok(Measurement::unscored(TrialOutcome::Slow)),
            trained => trained?,
        };
        let seconds_to_finish = seconds_to_finalize(&outcome, began.elapsed().as_secs_f64(), self.loaded, self.config);
        if outcome.ending == Ending::Stopped || (!is_defaults && seconds_to_finish > self.budget.remaining()) {
            return Ok(Measurement::unscored(TrialOutcome::Slow));
        }
        let score = outcome.valid.first().copied().flatten();
        let loss = score.map_or(f64::INFINITY, |score| loss_of(self.metric, score));
        if self.leader.get().is_none_or(|leader| loss < leader.loss) {
            self.leader.set(Some(Leader { loss, seconds_to_finish }));
        }
        self.estimates.borrow_mut().extend(outcome.first_metric_estimate.map(|estimate| (number, estimate)));
        Ok(Measurement { outcome: TrialOutcome::Finished, first_score: None, score, rounds: outcome.best_round })
    }

    fn estimate(&self, number: u32) -> Option<Estimate> {
        self.estimates.borrow().get(&number).cloned()
    }

    fn seconds_to_finish(&self, _: &[TrialResult], _: f64) -> f64 {
        self.reserved_seconds()
    }
}

/// The trial with the lowest loss. A tie goes to the earliest trial.
fn best(trials: &[TrialResult], metric: Metric) -> Option<&TrialResult> {
    trials.iter().min_by(|one, other| one.loss(metric).total_cmp(&other.loss(metric)))
}

/// The interaction log as a trial sees it. The only other transform that trials have is `binary`.
fn log_for<'a>(config: &Config, loaded: &'a LoadedInteractions) -> Cow<'a, Interactions> {
    let mut log = Cow::Borrowed(&loaded.log);
    if config.data.value_transform != loaded.settings.value_transform {
        log.to_mut().train.values.iter_mut().for_each(|value| *value = value.signum());
    }
    log
}

/// Estimates the time for the validation stage, any test and the final fit, from a trial that took `seconds`.
fn seconds_to_finalize(outcome: &Outcome, seconds: f64, loaded: &LoadedInteractions, config: &Config) -> f64 {
    let valid = &loaded.log.valid;
    let users = (0..valid.rows()).filter(|&user| !valid.range(user).is_empty()).count() as f64;
    let samples = users.min(config.recommender_params().final_users.into()) / f64::from(config.eval.users);
    let full_scoring =
        if samples > 1.0 { samples * outcome.evaluate_seconds / f64::from(outcome.rounds.max(1)) } else { 0.0 };
    let scored_stages = if loaded.test.is_some() { 2.0 } else { 1.0 };
    scored_stages * (seconds + full_scoring) + FINAL_FIT_COST * (seconds - outcome.evaluate_seconds)
}

struct TimeLimit<'a> {
    stop: &'a StopRequests,
    began: Instant,
    /// In seconds.
    allowed_seconds: Option<f64>,
}

impl Observer for TimeLimit<'_> {
    fn report(&mut self, _: Progress) {
        self.stop.poll();
    }

    fn should_stop(&self) -> bool {
        self.stop.check().is_err()
            || self.allowed_seconds.is_some_and(|allowed_seconds| self.began.elapsed().as_secs_f64() > allowed_seconds)
    }
}
