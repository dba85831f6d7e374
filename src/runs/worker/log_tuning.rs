//! Runs `tune` on an interaction log. The search comes before the run's own training: each trial is trained and scored
//! on the run's split, and the run then goes on as an ordinary one with the winner's config.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::time::Instant;

use super::stopping::StopRequests;
use super::validation::Stages;
use crate::config::{Config, Metric};
use crate::data::{LoadedLog, Log};
use crate::engine::progress::{Ending, Observer, Outcome, Progress};
use crate::engine::recommenders::{Form, resolve_without_loss};
use crate::engine::rounds::Checkpointing;
use crate::runs::Record;
use crate::runs::resolve::resolve_model_defaults;
use crate::runs::search::{
    Budget, TrialJournal, TrialOutcome, TrialResult, count_close_trials, difference_from_defaults,
};
use crate::runs::tune::LogSpace;
use crate::support::error::{Error, Result};

/// The largest share of the time that a trial after the first may take.
const TRIAL_SHARE: f64 = 0.25;
/// The final fit has more rows than a trial, and its model must be saved.
const FINAL_FIT_COST: f64 = 1.5;

impl Stages<'_> {
    /// Searches within `budget`, and returns the best trial's config. `config` must have its half-life chosen.
    /// `is_cancelled` is another source of requests to stop.
    pub(super) fn tune_log(
        &mut self,
        record: &mut Record,
        config: &Config,
        loaded: &LoadedLog,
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
        let mut journal = TrialJournal::create(self.store, &record.id, self.store.tune_trials(&record.id)?)?;
        let resolve = |config: &mut Config| resolve_model_defaults(&log_for(config, loaded), config);

        // The time that the best trial needs to become the final model.
        let mut reserved_seconds =
            best(journal.trials(), metric).map_or(0.0, |best| (2.0 + FINAL_FIT_COST) * best.seconds);
        // Each trial's score with its sampling error, by its number. Trials from before a resume have none.
        let mut estimates = BTreeMap::new();
        while let Some((name, values)) = space.next(journal.trials(), &resolve) {
            let (number, began) = (journal.trials().len() as u32 + 1, Instant::now());
            if number > 1
                && (budget.trials.is_some_and(|trials| number > trials) || budget.remaining() <= reserved_seconds)
            {
                break;
            }
            let allowed_seconds = budget
                .time
                .filter(|_| number > 1)
                .map(|time| (budget.remaining() - reserved_seconds).min(TRIAL_SHARE * time));
            let trained = space.config_of(&values).and_then(|config| self.train_trial(config, loaded, allowed_seconds));
            if self.stop.check().is_err() || is_cancelled() {
                return Err(Error::Interrupted);
            }
            let mut trial = TrialResult {
                number,
                name,
                outcome: TrialOutcome::Slow,
                score: None,
                first_score: None,
                against_defaults: None,
                rounds: 0,
                seconds: began.elapsed().as_secs_f64(),
                ended_at: budget.elapsed(),
                values,
                error: None,
            };
            match trained {
                Ok(outcome) => {
                    let needed = seconds_to_finalize(&outcome, trial.seconds, loaded, &config);
                    if outcome.ending != Ending::Stopped && (number == 1 || needed <= budget.remaining()) {
                        (trial.outcome, trial.rounds) = (TrialOutcome::Finished, outcome.best_round);
                        trial.score = outcome.valid.first().copied().flatten();
                        estimates.extend(outcome.first_metric_estimate.map(|estimate| (number, estimate)));
                        trial.against_defaults =
                            difference_from_defaults(metric, number, &|number| estimates.get(&number).cloned());
                    }
                    if best(journal.trials(), metric).is_none_or(|best| trial.loss(metric) < best.loss(metric)) {
                        reserved_seconds = needed;
                    }
                }
                Err(Error::Interrupted) => {}
                Err(Error::Input(why) | Error::Device(why)) if number > 1 => {
                    (trial.outcome, trial.error) = (TrialOutcome::Failed, Some(why));
                }
                Err(error) => return Err(error),
            }
            journal.append(trial)?;
            record.tune.get_or_insert_default().note(budget, metric, journal.trials());
            self.watcher.tuning(record);
            self.store.save_record(record)?;
        }

        let winner = best(journal.trials(), metric).ok_or_else(|| Error::other("tune made no trial"))?;
        let tuning = record.tune.get_or_insert_default();
        tuning.against_defaults = winner.against_defaults;
        tuning.close_trials = count_close_trials(metric, journal.trials(), &|number| estimates.get(&number).cloned());
        let config = space.config_of(&winner.values)?;
        record.kind = config.model.kind;
        record.add_explicit_settings(winner.values.keys().map(String::as_str));
        Ok(config)
    }

    /// Scores a trial on the users that curves are scored on. It is stopped after `allowed_seconds` seconds.
    fn train_trial(&self, mut config: Config, loaded: &LoadedLog, allowed_seconds: Option<f64>) -> Result<Outcome> {
        let mut observer = TimeLimit { stop: self.stop, began: Instant::now(), allowed_seconds };
        let log = log_for(&config, loaded);
        resolve_model_defaults(&log, &mut config);
        let mut params = config.recommender_params();
        params.final_users = params.eval_users;
        params.measures_noise = true;
        Ok(self.session.factorize_from(&log, &params, Checkpointing::default(), &mut observer)?.1)
    }
}

/// The trial with the lowest loss. A tie goes to the earliest trial.
fn best(trials: &[TrialResult], metric: Metric) -> Option<&TrialResult> {
    trials.iter().min_by(|one, other| one.loss(metric).total_cmp(&other.loss(metric)))
}

/// The interaction log as a trial sees it. The only other transform that trials have is `binary`.
fn log_for<'a>(config: &Config, loaded: &'a LoadedLog) -> Cow<'a, Log> {
    let mut log = Cow::Borrowed(&loaded.log);
    if config.data.value_transform != loaded.settings.value_transform {
        log.to_mut().train.values.iter_mut().for_each(|value| *value = value.signum());
    }
    log
}

/// Estimates the time for the validation stage, any test and the final fit, from a trial that took `seconds`.
fn seconds_to_finalize(outcome: &Outcome, seconds: f64, loaded: &LoadedLog, config: &Config) -> f64 {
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
