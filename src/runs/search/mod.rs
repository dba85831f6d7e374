//! The search behind `tune`: the defaults, then a fixed portfolio, then adaptive trials, until the budget is spent.
//!
//! The search is independent of the kind of model. A [`Problem`] evaluates trials, several at once, and says how long
//! it will need afterwards. Every finished trial is appended to a journal, from which a stopped or killed search
//! resumes.

mod budget;
mod importance;
mod journal;
mod noise;
mod report;

use std::collections::BTreeMap;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::thread::{Scope, ScopedJoinHandle};
use std::time::{Duration, Instant};

pub use self::budget::{Budget, Tuning};
pub use self::journal::{TrialJournal, TrialOutcome, TrialResult, loss_of};
pub use self::noise::{DEFAULTS_TRIAL, count_close_trials, difference_from_defaults, winner_text};
pub use self::report::{RankedTrial, SearchReport};
use crate::config::{MAX_TRIALS, Metric, SettingMap, SweepAxis, propose_trial};
use crate::engine::metrics::Estimate;
use crate::support::error::{Error, Result};

/// In a search of a fixed number of trials, trial `n` depends only on the trials up to `n - LAG`. So this many can be
/// evaluated at once, and the results do not depend on the order in which they end.
const LAG: u32 = 8;
const POLL_PERIOD: Duration = Duration::from_millis(5);
/// The time needed to finish is estimated again after this multiple of the time that the last estimate took.
const ESTIMATE_COST_MULTIPLE: u32 = 15;
const ADAPTIVE: &str = "adaptive";

pub struct SearchSpace {
    /// The first trials, each with its name. The very first is the defaults.
    pub portfolio: Vec<(String, SettingMap)>,
    /// What the adaptive trials vary.
    pub axes: Vec<SweepAxis>,
    pub metric: Metric,
    pub seed: u64,
}

/// A trial that is to be evaluated.
#[derive(Clone)]
pub struct Proposal {
    pub number: u32,
    name: String,
    pub values: SettingMap,
    /// The lowest loss that an earlier trial had in its first step.
    pub best_first_loss: Option<f64>,
}

/// The result of evaluating a trial.
pub struct Measurement {
    pub outcome: TrialOutcome,
    /// The score after a first, cheap step, by which hopeless trials are dropped.
    pub first_score: Option<f64>,
    pub score: Option<f64>,
    pub rounds: u32,
}

pub trait Problem: Sync {
    /// The number of trials to evaluate at once.
    fn concurrency(&self) -> usize;

    /// Runs on a thread of its own. It must return [`Error::Interrupted`] soon after `cancel` is set.
    fn evaluate(&self, trial: &Proposal, cancel: &AtomicBool) -> Result<Measurement>;

    /// The score of a finished trial, with its sampling error. `None` if its predictions were not kept.
    fn estimate(&self, number: u32) -> Option<Estimate>;

    /// Called after each new result. Frees whatever was kept of trials that can no longer matter.
    fn prune(&self, trials: &[TrialResult]);

    /// The seconds needed to make the final model from `trials`, when it should take at most `allowed`.
    fn seconds_to_finish(&self, trials: &[TrialResult], allowed: f64) -> f64;
}

pub struct Search<'a> {
    pub space: &'a SearchSpace,
    pub budget: &'a Budget,
    pub journal: TrialJournal,
}

type Running<'scope> = BTreeMap<u32, (Proposal, Instant, ScopedJoinHandle<'scope, Result<Measurement>>)>;

impl Search<'_> {
    /// Evaluates trials until the budget is spent. `tick` is called often, and returns whether to stop. Returns whether
    /// the search was stopped, or [`Error::Interrupted`] if the defaults have no result yet.
    pub fn run(&mut self, problem: &dyn Problem, tick: &mut dyn FnMut(&[TrialResult]) -> bool) -> Result<bool> {
        let cancel = AtomicBool::new(false);
        std::thread::scope(|scope| {
            let was_stopped = self.supervise(scope, problem, &cancel, tick);
            cancel.store(true, Relaxed);
            was_stopped
        })
    }

    fn supervise<'scope>(
        &mut self,
        scope: &'scope Scope<'scope, '_>,
        problem: &'scope dyn Problem,
        cancel: &'scope AtomicBool,
        tick: &mut dyn FnMut(&[TrialResult]) -> bool,
    ) -> Result<bool> {
        let (mut running, mut next) = (Running::new(), 1);
        let mut reserve = FinishingTime { seconds: 0.0, trials: 0, due: Instant::now() };
        loop {
            while let Some(number) = running.iter().find(|(_, trial)| trial.2.is_finished()).map(|(number, _)| *number)
            {
                if let Some((proposal, began, thread)) = running.remove(&number) {
                    let measured = thread.join().unwrap_or_else(|_| Err(Error::other("a trial's thread failed")));
                    self.record(problem, proposal, began, measured)?;
                    problem.prune(self.journal.trials());
                }
            }
            let has_defaults = self.journal.has(1);
            if tick(self.journal.trials()) {
                return if has_defaults { Ok(true) } else { Err(Error::Interrupted) };
            }
            if has_defaults && reserve.is_reached(problem, self.budget, self.journal.trials()) {
                return Ok(false);
            }
            while running.len() < problem.concurrency() {
                while self.journal.has(next) {
                    next += 1;
                }
                let Some(proposal) = self.propose(next, &running) else { break };
                let trial = proposal.clone();
                running.insert(next, (proposal, Instant::now(), scope.spawn(move || problem.evaluate(&trial, cancel))));
                next += 1;
            }
            if running.is_empty() {
                return Ok(false);
            }
            std::thread::sleep(POLL_PERIOD);
        }
    }

    /// Trial `number`. `None` if there is to be no such trial, or if it depends on one that is still running.
    fn propose(&self, number: u32, running: &Running) -> Option<Proposal> {
        let SearchSpace { portfolio, axes, metric, seed } = self.space;
        let is_repeatable = self.budget.time.is_none();
        let last_known = if is_repeatable { number.saturating_sub(LAG) } else { u32::MAX };
        let is_waiting = is_repeatable && running.keys().next().is_some_and(|&oldest| oldest <= last_known);
        if is_waiting || number > self.budget.trials.unwrap_or(MAX_TRIALS) {
            return None;
        }
        let known = || self.journal.trials().iter().filter(|trial| trial.number <= last_known);
        let (name, values) = portfolio.get(number as usize - 1).cloned().unwrap_or_else(|| {
            let results = Vec::from_iter(known().map(|trial| (&trial.values, trial.loss(*metric))));
            // With nothing left to vary, another seed of the defaults still adds to an ensemble.
            let values = propose_trial(axes, &results, &[], *seed, number);
            (ADAPTIVE.to_owned(), values.unwrap_or_else(|| portfolio[0].1.clone()))
        });
        let first_losses = known().filter_map(|trial| trial.first_score).map(|score| loss_of(*metric, score));
        Some(Proposal { number, name, values, best_first_loss: first_losses.min_by(f64::total_cmp) })
    }

    /// A trial that diverges or runs out of memory is recorded as failed. Only a failure of the default-settings trial
    /// is an error.
    fn record(
        &mut self,
        problem: &dyn Problem,
        proposal: Proposal,
        began: Instant,
        measured: Result<Measurement>,
    ) -> Result<()> {
        let Proposal { number, name, values, .. } = proposal;
        let (Measurement { outcome, first_score, score, rounds }, error) = match measured {
            Ok(measured) => (measured, None),
            Err(Error::Input(why) | Error::Device(why)) if number > 1 => {
                (Measurement { outcome: TrialOutcome::Failed, first_score: None, score: None, rounds: 0 }, Some(why))
            }
            Err(error) => return Err(error),
        };
        let (seconds, ended_at) = (began.elapsed().as_secs_f64(), self.budget.elapsed());
        tracing::info!(number, name, ?outcome, score, rounds, seconds, "tried");
        let metric = self.space.metric;
        let compare = |number: u32| difference_from_defaults(metric, number, &|number| problem.estimate(number));
        if number == DEFAULTS_TRIAL && !self.journal.trials().is_empty() {
            // These trials finished before there was a default score to compare them with.
            self.journal.update(|trial| trial.against_defaults = compare(trial.number))?;
        }
        let against_defaults = compare(number);
        self.journal.append(TrialResult {
            number,
            name,
            outcome,
            score,
            first_score,
            against_defaults,
            rounds,
            seconds,
            ended_at,
            values,
            error,
        })
    }
}

/// The time that is kept back for making the final model.
struct FinishingTime {
    seconds: f64,
    /// The number of trials that it was estimated from.
    trials: usize,
    due: Instant,
}

impl FinishingTime {
    fn is_reached(&mut self, problem: &dyn Problem, budget: &Budget, trials: &[TrialResult]) -> bool {
        if budget.time.is_some() && trials.len() != self.trials && Instant::now() >= self.due {
            let began = Instant::now();
            self.seconds = problem.seconds_to_finish(trials, budget.allowed_to_finish());
            self.trials = trials.len();
            self.due = Instant::now() + ESTIMATE_COST_MULTIPLE * began.elapsed();
        }
        budget.remaining() <= self.seconds
    }
}
