//! The hyperparameter search loop of `hothouse tune`, which evaluates trials until its budget of time or trials is
//! spent.
//!
//! The loop is independent of the kind of model. A [`SearchProblem`] proposes and evaluates the trials, and estimates
//! how long the final model will take to train. Every finished trial is appended to a journal, from which a stopped or
//! killed search resumes.

mod budget;
mod importance;
mod journal;
mod noise;
mod report;

use std::collections::BTreeMap;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::thread::ScopedJoinHandle;
use std::time::{Duration, Instant};

pub use self::budget::{SearchBudget, TuningProgress};
pub use self::journal::{CoordinateStep, StepDirection, TrialJournal, TrialOutcome, TrialResult, score_to_loss};
use self::noise::difference_from_defaults;
pub use self::noise::{DEFAULTS_TRIAL_NUMBER, count_close_trials, winner_verdict_text};
pub use self::report::{RankedTrial, SearchReport};
use crate::config::{MAX_TRIALS, Metric, SettingMap};
use crate::engine::metrics::JackknifeEstimate;
use crate::support::error::{Error, Result};

/// In a parallel search of a fixed number of trials, trial `n` is chosen from the results of only the trials up to
/// `n - PARALLEL_LAG`. So this many trials can run at once, and the order in which they end does not affect the search.
const PARALLEL_LAG: u32 = 8;
const POLL_PERIOD: Duration = Duration::from_millis(5);
/// Estimating the final model's training time is itself slow. After each estimate, the search waits this many times the
/// estimate's duration before it makes another.
const ESTIMATE_PAUSE_MULTIPLE: u32 = 15;

/// A trial that has yet to be evaluated.
#[derive(Clone, Default)]
pub struct Proposal {
    pub name: String,
    /// The trial's value for each setting that the search varies.
    pub values: SettingMap,
    /// In a coordinate search (one setting at a time), the change that derived this trial from an earlier one.
    pub step: Option<CoordinateStep>,
    /// The lowest loss that an earlier trial had on the first cross-validation fold that it trained.
    pub best_first_fold_loss: Option<f64>,
}

/// The result of evaluating a trial.
pub struct TrialMeasurement {
    pub outcome: TrialOutcome,
    /// The score on the first cross-validation fold that was trained, which is used to prune hopeless trials.
    pub first_fold_score: Option<f64>,
    pub score: Option<f64>,
    /// The number of rounds at which the trial had its best validation score.
    pub rounds: u32,
}

impl TrialMeasurement {
    /// The result of a trial that ended without a score.
    pub fn unscored(outcome: TrialOutcome) -> Self {
        Self { outcome, first_fold_score: None, score: None, rounds: 0 }
    }
}

pub trait SearchProblem {
    /// The metric that trials are compared by.
    fn metric(&self) -> Metric;

    /// Chooses trial `number` from the results of `earlier_trials`. `None` if there is nothing left to try.
    fn propose(&self, number: u32, earlier_trials: &[TrialResult]) -> Option<Proposal>;

    /// Trains and scores trial `number`. It must return [`Error::Interrupted`] soon after `cancel` is set.
    fn evaluate(&self, number: u32, proposal: &Proposal, cancel: &AtomicBool) -> Result<TrialMeasurement>;

    /// The score of a finished trial, with its sampling error. `None` if its predictions were not kept.
    fn score_with_sampling_error(&self, number: u32) -> Option<JackknifeEstimate>;

    /// Called after each new result, to free the predictions of the trials that can no longer be in the final model.
    fn release_beaten_trials(&self, _trials: &[TrialResult]) {}

    /// Estimates the seconds needed to make the final model from `trials`, if the model is planned to take at most
    /// `allowed_seconds`.
    fn seconds_for_final_model(&self, trials: &[TrialResult], allowed_seconds: f64) -> f64;
}

pub struct Search<'a> {
    pub budget: &'a SearchBudget,
    pub journal: TrialJournal,
}

/// A callback that receives the finished trials, to show progress. It returns `true` to stop the search.
pub type ProgressCallback<'a> = &'a mut dyn FnMut(&[TrialResult]) -> bool;

/// How far trials may overlap in time.
#[derive(Clone, Copy)]
struct TrialOverlap {
    /// The maximum number of trials that are evaluated at once.
    concurrency: usize,
    /// In a search of a fixed number of trials, trial `n` is chosen from the trials up to `n - dependency_lag`.
    dependency_lag: u32,
}

/// A trial that has started, and is not yet in the journal.
struct StartedTrial<'scope> {
    proposal: Proposal,
    began: Instant,
    evaluation: TrialEvaluation<'scope>,
}

enum TrialEvaluation<'scope> {
    OnThread(ScopedJoinHandle<'scope, Result<TrialMeasurement>>),
    Finished(Result<TrialMeasurement>),
}

impl TrialEvaluation<'_> {
    fn is_finished(&self) -> bool {
        match self {
            Self::OnThread(thread) => thread.is_finished(),
            Self::Finished(_) => true,
        }
    }

    fn into_result(self) -> Result<TrialMeasurement> {
        match self {
            Self::OnThread(thread) => thread.join().unwrap_or_else(|_| Err(Error::other("a trial's thread failed"))),
            Self::Finished(result) => result,
        }
    }
}

impl Search<'_> {
    /// Evaluates up to `concurrency` trials at once, each on a thread of its own. `on_progress` is called often.
    ///
    /// Returns whether `on_progress` stopped the search. If it does so while trial 1 (the default settings) has no
    /// result yet, this returns [`Error::Interrupted`] instead.
    pub fn run_in_parallel(
        &mut self,
        problem: &(impl SearchProblem + Sync),
        concurrency: usize,
        on_progress: ProgressCallback,
    ) -> Result<bool> {
        let cancel = &AtomicBool::new(false);
        std::thread::scope(|scope| {
            let start_trial = |number, proposal: Proposal| {
                TrialEvaluation::OnThread(scope.spawn(move || problem.evaluate(number, &proposal, cancel)))
            };
            let was_stopped =
                self.run(problem, TrialOverlap { concurrency, dependency_lag: PARALLEL_LAG }, start_trial, on_progress);
            cancel.store(true, Relaxed);
            was_stopped
        })
    }

    /// Evaluates one trial at a time on the calling thread. `on_progress` is called only between trials. It returns
    /// the same as [`Self::run_in_parallel`].
    pub fn run_sequentially(&mut self, problem: &impl SearchProblem, on_progress: ProgressCallback) -> Result<bool> {
        let never_cancelled = AtomicBool::new(false);
        let start_trial = |number, proposal: Proposal| {
            TrialEvaluation::Finished(problem.evaluate(number, &proposal, &never_cancelled))
        };
        self.run(problem, TrialOverlap { concurrency: 1, dependency_lag: 1 }, start_trial, on_progress)
    }

    /// Returns whether `on_progress` stopped the search.
    fn run<'scope>(
        &mut self,
        problem: &impl SearchProblem,
        overlap: TrialOverlap,
        start_trial: impl Fn(u32, Proposal) -> TrialEvaluation<'scope>,
        on_progress: ProgressCallback,
    ) -> Result<bool> {
        let mut started_trials = BTreeMap::<u32, StartedTrial>::new();
        let mut next_number = 1;
        let mut final_model_reserve =
            TimeReservedForFinalModel { seconds: 0.0, trial_count: 0, next_estimate_at: Instant::now() };
        loop {
            while let Some((&number, _)) = started_trials.iter().find(|(_, trial)| trial.evaluation.is_finished()) {
                if let Some(trial) = started_trials.remove(&number) {
                    self.record_trial(problem, number, trial)?;
                    problem.release_beaten_trials(self.journal.trials());
                }
            }
            let has_default_result = self.journal.contains(DEFAULTS_TRIAL_NUMBER);
            if on_progress(self.journal.trials()) {
                return if has_default_result { Ok(true) } else { Err(Error::Interrupted) };
            }
            if has_default_result {
                final_model_reserve.update_if_due(problem, self.budget, self.journal.trials());
                if self.budget.remaining_seconds() <= final_model_reserve.seconds {
                    return Ok(false);
                }
            }
            while started_trials.len() < overlap.concurrency {
                while self.journal.contains(next_number) {
                    next_number += 1;
                }
                let oldest_running_number = started_trials.keys().next().copied();
                let Some(proposal) = self.propose(problem, next_number, overlap.dependency_lag, oldest_running_number)
                else {
                    break;
                };
                let began = Instant::now();
                let evaluation = start_trial(next_number, proposal.clone());
                started_trials.insert(next_number, StartedTrial { proposal, began, evaluation });
                next_number += 1;
            }
            if started_trials.is_empty() {
                return Ok(false);
            }
            if !started_trials.values().any(|trial| trial.evaluation.is_finished()) {
                std::thread::sleep(POLL_PERIOD);
            }
        }
    }

    /// Proposes trial `number`. `None` if there is to be no such trial, or if it depends on one that is still running.
    fn propose(
        &self,
        problem: &impl SearchProblem,
        number: u32,
        dependency_lag: u32,
        oldest_running_number: Option<u32>,
    ) -> Option<Proposal> {
        // A search with a time limit is not repeatable anyway, so it uses every result so far and never waits.
        let is_repeatable = self.budget.time_limit_seconds.is_none();
        let last_usable_number = if is_repeatable { number.saturating_sub(dependency_lag) } else { u32::MAX };
        let must_wait = is_repeatable && oldest_running_number.is_some_and(|oldest| oldest <= last_usable_number);
        if must_wait || number > self.budget.max_trials.unwrap_or(MAX_TRIALS) {
            return None;
        }
        let trials = self.journal.trials();
        let usable_count = trials.partition_point(|trial| trial.number <= last_usable_number);
        problem.propose(number, &trials[..usable_count])
    }

    /// Appends a trial to the journal. A trial that diverges (an input error) or runs out of memory (a device error) is
    /// recorded as failed. The exception is trial 1, with the default settings, whose failure is returned as an error.
    fn record_trial(&mut self, problem: &impl SearchProblem, number: u32, trial: StartedTrial) -> Result<()> {
        let Proposal { name, values, step, .. } = trial.proposal;
        let (TrialMeasurement { outcome, first_fold_score, score, rounds }, error) =
            match trial.evaluation.into_result() {
                Ok(measurement) => (measurement, None),
                Err(Error::Input(message) | Error::Device(message)) if number != DEFAULTS_TRIAL_NUMBER => {
                    (TrialMeasurement::unscored(TrialOutcome::Failed), Some(message))
                }
                Err(error) => return Err(error),
            };
        let (seconds, ended_at) = (trial.began.elapsed().as_secs_f64(), self.budget.elapsed_seconds());
        tracing::info!(number, name, ?outcome, score, rounds, seconds, "tried");
        let score_minus_defaults = |number: u32| {
            difference_from_defaults(problem.metric(), number, &|number| problem.score_with_sampling_error(number))
        };
        if number == DEFAULTS_TRIAL_NUMBER && !self.journal.trials().is_empty() {
            // These trials finished before there was a default score to compare them with.
            self.journal.update_each(|trial| trial.against_defaults = score_minus_defaults(trial.number))?;
        }
        let against_defaults = score_minus_defaults(number);
        self.journal.append(TrialResult {
            number,
            name,
            outcome,
            score,
            first_fold_score,
            against_defaults,
            rounds,
            seconds,
            ended_at_seconds: ended_at,
            values,
            step,
            error,
        })
    }
}

/// The time that is reserved for training the final model after the trials.
struct TimeReservedForFinalModel {
    seconds: f64,
    /// The number of trials that had finished when `seconds` was estimated.
    trial_count: usize,
    /// The earliest time for the next estimate.
    next_estimate_at: Instant,
}

impl TimeReservedForFinalModel {
    /// Estimates `seconds` again, if more trials have finished and it is time for another estimate.
    fn update_if_due(&mut self, problem: &impl SearchProblem, budget: &SearchBudget, trials: &[TrialResult]) {
        let (has_time_limit, has_new_trials) = (budget.time_limit_seconds.is_some(), trials.len() != self.trial_count);
        if has_time_limit && has_new_trials && Instant::now() >= self.next_estimate_at {
            let began = Instant::now();
            self.seconds = problem.seconds_for_final_model(trials, budget.seconds_allowed_for_final_model());
            self.trial_count = trials.len();
            self.next_estimate_at = Instant::now() + ESTIMATE_PAUSE_MULTIPLE * began.elapsed();
        }
    }
}
