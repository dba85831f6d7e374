//! Evaluates a tree model's tuning trials by cross-validation, and chooses the members of the final ensemble. A
//! candidate is a finished trial that may become a member. Trial 1 has the default settings.
//!
//! Every trial begins with the fold that has the highest number, as any run does. So a trial's *first fold*, the one
//! that it trains first, is the same fold as the *last fold* in names such as `train_last_fold`.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError};
use std::time::{Duration, Instant};

use super::candidate::{CandidateFiles, EnsembleCandidate};
use super::ensemble::score_ensemble;
use super::selection::{EnsembleSelector, bagged_weights};
use super::space::SearchSpace;
use super::{can_share_bins, with_trial_seed};
use crate::config::{Config, EnsembleMember, Metric, SettingMap};
use crate::engine::metrics::{self, JackknifeEstimate, ScoredRows};
use crate::engine::progress::{Observer, Progress};
use crate::runs::search::{
    DEFAULTS_TRIAL_NUMBER, Proposal, SearchBudget, SearchProblem, TrialMeasurement, TrialOutcome, TrialResult,
    score_to_loss,
};
use crate::runs::stages::{Folds, TrainedFold, TrainerPool, ValidationResult, final_rounds};
use crate::runs::{HeldOut, PairedDifference, Record};
use crate::support::error::{Error, Result};

/// Besides the portfolio (the fixed list of first trials), this many of the best trials can become members.
const MAX_ADAPTIVE_CANDIDATES: usize = 16;
/// With more held-out rows than this, a single greedy selection of members is stable enough. It also has fewer members
/// than the average of several selections (bagging).
const MAX_ROWS_FOR_BAGGING: usize = 10_000;
/// A trial is pruned if its first fold's loss is above the best so far by this fraction, plus an allowance for noise.
const PRUNING_TOLERANCE: f64 = 0.05;
/// A trial's first fold may take this fraction of the time budget, or this multiple of what the default settings took,
/// whichever is longer.
const FIRST_FOLD_BUDGET_FRACTION: f64 = 0.12;
const FIRST_FOLD_MAX_SLOWDOWN: f64 = 3.0;
/// The final model may have this many tree nodes, or twice as many as the default settings' model if that is more.
const MAX_NODES: f64 = 3e6;
/// The whole final fit is assumed to take this many times as long as one fold's rounds. This is used only to decide how
/// many rounds trial 1 has time for.
const FINAL_FIT_TIME_IN_FOLDS: f64 = 1.5;
/// The time to average, hash and write one node of a model.
const SECONDS_PER_NODE: f64 = 4e-7;
/// A fold's total time as a multiple of the time of its rounds. The excess is the prediction pass that scores the fold.
const FOLD_TIME_MULTIPLE: f64 = 1.3;
/// The time of one round of the final fit, as a multiple of one round of a fold. The final fit trains on more rows, but
/// its rounds are not scored.
const FINAL_ROUND_TIME_MULTIPLE: f64 = 1.1;

pub struct TreeTuningProblem<'a> {
    pool: &'a TrainerPool,
    space: &'a SearchSpace,
    /// The run's resolved config.
    defaults: &'a Config,
    /// The run, after it has trained the defaults on the last fold.
    run: Record,
    /// The result of training the defaults on the last fold. Trial 1 takes it, to avoid training that fold again.
    defaults_last_fold: Mutex<Option<TrainedFold>>,
    /// The most rounds that trial 1 can train and still leave time to finish.
    max_default_rounds: u32,
    first_fold_time_limit: Option<Duration>,
    files: CandidateFiles,
    /// The candidates, by trial number.
    candidates: Mutex<BTreeMap<u32, Arc<EnsembleCandidate>>>,
    /// The held-out predictions of the default settings. Every candidate's margins are for the same rows.
    default_held_out: OnceLock<HeldOut>,
}

/// A candidate, with the cost of its final fit. The final fit trains one model for each of a member's random seeds,
/// and `seconds` and `nodes` are the training time and the tree nodes of one such model.
struct CostedCandidate {
    trial_number: u32,
    candidate: Arc<EnsembleCandidate>,
    /// The settings in which it differs from the defaults.
    settings: SettingMap,
    final_rounds: u32,
    seconds: f64,
    nodes: f64,
    /// Whether its settings bin the data differently from the defaults, so that the data must be prepared again.
    needs_other_bins: bool,
}

struct FinalFitCost {
    seconds: f64,
    nodes: f64,
}

impl<'a> TreeTuningProblem<'a> {
    pub fn new(
        pool: &'a TrainerPool,
        space: &'a SearchSpace,
        defaults: &'a Config,
        (run, defaults_last_fold): (Record, Option<TrainedFold>),
        budget: &SearchBudget,
        files: CandidateFiles,
    ) -> Self {
        let fold_seconds = run.seconds.train + run.seconds.evaluate;
        let is_last_fold_trained = defaults_last_fold.is_some();
        // Trial 1 still needs its untrained folds and the final fit, and the data has to be prepared (binned) for each.
        let untrained_fold_count = pool.fold_count - usize::from(is_last_fold_trained);
        let remaining_work_in_folds = untrained_fold_count as f64 * FOLD_TIME_MULTIPLE + FINAL_FIT_TIME_IN_FOLDS;
        let seconds_allowed_per_fold = budget.remaining_seconds() / remaining_work_in_folds - run.seconds.prepare;
        let affordable_rounds = seconds_allowed_per_fold / fold_seconds.max(1e-6) * f64::from(run.rounds);
        // The limit must not be below the rounds that the last fold already has.
        let min_rounds = if is_last_fold_trained { run.rounds } else { 1 };
        let first_fold_time_limit = budget.time_limit_seconds.map(|budget_seconds| {
            let max_slowdown_seconds = FIRST_FOLD_MAX_SLOWDOWN * (fold_seconds + run.seconds.prepare);
            Duration::from_secs_f64((FIRST_FOLD_BUDGET_FRACTION * budget_seconds).max(max_slowdown_seconds))
        });
        Self {
            pool,
            space,
            defaults,
            max_default_rounds: (affordable_rounds as u32).max(min_rounds).min(defaults.model.rounds),
            first_fold_time_limit,
            run,
            defaults_last_fold: Mutex::new(defaults_last_fold),
            files,
            candidates: Mutex::default(),
            default_held_out: OnceLock::new(),
        }
    }

    /// On resuming a search, loads the saved candidates among `trials`. Returns the trials, without any that must be
    /// repeated because a file was lost.
    pub fn restore(&self, mut trials: Vec<TrialResult>) -> Vec<TrialResult> {
        let Some(rows) = HeldOut::read(&self.files.held_out_rows_path()) else { return Vec::new() };
        self.default_held_out.get_or_init(|| rows);
        let candidate_numbers = self.candidate_numbers_among(&trials);
        let mut candidates = self.candidates();
        candidates
            .extend(candidate_numbers.iter().filter_map(|&number| Some((number, Arc::new(self.files.load(number)?)))));
        trials.retain(|trial| !candidate_numbers.contains(&trial.number) || candidates.contains_key(&trial.number));
        trials
    }

    /// Selects an ensemble whose final fit takes at most `allowed_seconds` seconds, and scores it.
    pub fn select_ensemble(
        &self,
        trials: &[TrialResult],
        allowed_seconds: f64,
    ) -> Result<(Vec<EnsembleMember>, ValidationResult)> {
        let (costed_candidates, rows) = self.costed_candidates(trials)?;
        let is_allowed = |is_member: &[bool]| self.is_ensemble_allowed(&costed_candidates, is_member, allowed_seconds);
        let margins = costed_candidates.iter().map(|costed| &costed.candidate.margins[..]).collect();
        let selector = EnsembleSelector { rows, margins, metric: self.space.metric, is_allowed: &is_allowed };
        let (weights, weights_by_fold) = (selector.weights(), selector.weights_by_fold());
        let averaged_weights = bagged_weights(&weights_by_fold);
        let use_bagging = rows.row_count() <= MAX_ROWS_FOR_BAGGING
            && is_allowed(&Vec::from_iter(averaged_weights.iter().map(|weight| *weight > 0.0)));
        let weights = if use_bagging { averaged_weights } else { weights };
        let seed_counts = self.allocate_seeds(&costed_candidates, &weights, allowed_seconds);

        let (mut members, mut candidates) = (Vec::new(), Vec::new());
        let mut indices_by_weight = Vec::from_iter(0..costed_candidates.len());
        indices_by_weight.sort_by(|&one, &other| weights[other].total_cmp(&weights[one]));
        for index in indices_by_weight {
            let costed = &costed_candidates[index];
            // Each fold of the held-out rows is scored with weights that were chosen without it. A candidate that has a
            // weight only there is needed to score the ensemble, so it too becomes a member.
            let held_out_weights = Vec::from_iter(weights_by_fold.iter().map(|fold_weights| fold_weights[index]));
            if weights[index] > 0.0 || held_out_weights.iter().any(|weight| *weight > 0.0) {
                candidates.push(&*costed.candidate);
                members.push(EnsembleMember {
                    trial_number: costed.trial_number,
                    weight: weights[index],
                    held_out_weights,
                    rounds: costed.candidate.summary.rounds,
                    final_rounds: costed.final_rounds,
                    seed_count: seed_counts[index].max(1),
                    settings: costed.settings.clone(),
                });
            }
        }
        let validation = score_ensemble(&members, &candidates, rows, &self.defaults.eval.metrics)?;
        Ok((members, validation))
    }

    /// The score of an ensemble's held-out predictions minus that of the default settings.
    pub fn difference_from_defaults(&self, ensemble: &HeldOut) -> Option<PairedDifference> {
        PairedDifference::of_predictions(self.space.metric, ensemble, self.default_held_out.get()?)
    }

    fn candidates(&self) -> MutexGuard<'_, BTreeMap<u32, Arc<EnsembleCandidate>>> {
        self.candidates.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn is_set_by_user(&self, key: &str) -> bool {
        self.run.explicit_settings.iter().flatten().any(|explicit_key| explicit_key == key)
    }

    fn config_of(&self, number: u32, proposal: &Proposal) -> Result<Config> {
        let (mut config, defaults) = (self.defaults.with_values(&proposal.values)?, self.defaults);
        if number == DEFAULTS_TRIAL_NUMBER {
            config.model.rounds = self.max_default_rounds;
        }
        if !self.is_set_by_user("eval.early_stopping") {
            // A lower learning rate needs proportionally more rounds of patience before early stopping.
            let patience_factor = defaults.model.learning_rate / config.model.learning_rate;
            config.eval.early_stopping = (f64::from(defaults.eval.early_stopping) * patience_factor).ceil() as u32;
        }
        Ok(with_trial_seed(config, number))
    }

    /// The numbers of the finished trials of the portfolio, and of the best of the later (adaptive) trials.
    fn candidate_numbers_among(&self, trials: &[TrialResult]) -> BTreeSet<u32> {
        let finished = trials.iter().filter(|trial| trial.outcome == TrialOutcome::Finished);
        let (portfolio, mut adaptive): (Vec<_>, Vec<_>) =
            finished.partition(|trial| trial.number as usize <= self.space.portfolio.len());
        adaptive.sort_by(|one, other| one.loss(self.space.metric).total_cmp(&other.loss(self.space.metric)));
        adaptive.truncate(MAX_ADAPTIVE_CANDIDATES);
        portfolio.into_iter().chain(adaptive).map(|trial| trial.number).collect()
    }

    /// The candidates among `trials`, starting with the defaults, and the rows that they predict.
    fn costed_candidates(&self, trials: &[TrialResult]) -> Result<(Vec<CostedCandidate>, &HeldOut)> {
        let (candidates, default_params) = (self.candidates().clone(), self.defaults.tree_params());
        let mut costed_candidates = Vec::new();
        for trial in trials {
            let Some(candidate) = candidates.get(&trial.number).cloned() else { continue };
            let mut settings = trial.values.clone();
            settings.retain(|key, value| self.defaults.json_value_of(key).as_ref() != Some(&*value));
            let final_rounds = final_rounds(self.defaults, candidate.summary.rounds, self.run.rows.unwrap_or_default());
            let round_cost = candidate.summary.cost;
            costed_candidates.push(CostedCandidate {
                trial_number: trial.number,
                needs_other_bins: !can_share_bins(
                    &self.defaults.with_values(&settings)?.tree_params(),
                    &default_params,
                ),
                candidate,
                settings,
                final_rounds,
                seconds: FINAL_ROUND_TIME_MULTIPLE * round_cost.seconds * f64::from(final_rounds),
                nodes: round_cost.nodes * f64::from(final_rounds),
            });
        }
        Ok((costed_candidates, self.default_held_out.get().ok_or_else(|| Error::other("no trial has finished"))?))
    }

    /// The cost of a final fit that trains each candidate with the number of seeds given in `seed_counts`.
    fn final_fit_cost(&self, costed_candidates: &[CostedCandidate], seed_counts: &[u32]) -> FinalFitCost {
        let prepare_seconds = self.run.seconds.prepare;
        let (mut total_seconds, mut longest_seconds, mut nodes) = (0.0, 0.0_f64, 0.0);
        for (costed, &seed_count) in costed_candidates.iter().zip(seed_counts).filter(|(_, count)| **count > 0) {
            let rebinning_seconds = if costed.needs_other_bins { prepare_seconds } else { 0.0 };
            total_seconds += f64::from(seed_count) * costed.seconds + rebinning_seconds;
            longest_seconds = longest_seconds.max(costed.seconds);
            nodes += f64::from(seed_count) * costed.nodes;
        }
        // Scoring the test set reads the model back, which takes about twice as long as writing it.
        let has_test_set = self.run.rows.is_some_and(|rows| rows.test > 0);
        let write_time_multiple = if has_test_set { 3.0 } else { 1.0 };
        let training_seconds = (total_seconds / self.pool.trainer_count as f64).max(longest_seconds);
        FinalFitCost {
            seconds: prepare_seconds + training_seconds + write_time_multiple * SECONDS_PER_NODE * nodes,
            nodes,
        }
    }

    fn final_fit_is_within_limits(
        &self,
        costed_candidates: &[CostedCandidate],
        seed_counts: &[u32],
        allowed_seconds: f64,
    ) -> bool {
        let FinalFitCost { seconds, nodes } = self.final_fit_cost(costed_candidates, seed_counts);
        // The first candidate has the default settings.
        let default_nodes = costed_candidates[0].nodes * f64::from(self.defaults.model.final_seeds);
        seconds <= allowed_seconds && nodes <= MAX_NODES.max(2.0 * default_nodes)
    }

    /// The fewest seeds that a member may be trained with.
    fn min_seeds(&self) -> u32 {
        if self.is_set_by_user("model.final_seeds") { self.defaults.model.final_seeds } else { 1 }
    }

    /// Whether the candidates marked in `is_member` fit the time and size limits, with the fewest seeds for each.
    fn is_ensemble_allowed(
        &self,
        costed_candidates: &[CostedCandidate],
        is_member: &[bool],
        allowed_seconds: f64,
    ) -> bool {
        let seed_counts = Vec::from_iter(is_member.iter().map(|&is_chosen| u32::from(is_chosen) * self.min_seeds()));
        // A single trial that is no slower than the defaults is always allowed, since there must be a model.
        let defaults_only = &costed_candidates[..1];
        let allowed_seconds = allowed_seconds.max(self.final_fit_cost(defaults_only, &[self.min_seeds()]).seconds);
        self.final_fit_is_within_limits(costed_candidates, &seed_counts, allowed_seconds)
    }

    /// Each candidate's number of seeds. The total, `model.final_seeds`, is divided among the members by weight. A
    /// smaller total is used if that one would exceed the time or size limit.
    fn allocate_seeds(&self, costed_candidates: &[CostedCandidate], weights: &[f64], allowed_seconds: f64) -> Vec<u32> {
        let divide_by_weight = |total_seeds: u32| {
            let seed_count = |weight: f64| ((weight * f64::from(total_seeds)).round() as u32).max(self.min_seeds());
            Vec::from_iter(weights.iter().map(|&weight| if weight > 0.0 { seed_count(weight) } else { 0 }))
        };
        let mut allocations = (2..=self.defaults.model.final_seeds).rev().map(divide_by_weight);
        allocations
            .find(|seed_counts| self.final_fit_is_within_limits(costed_candidates, seed_counts, allowed_seconds))
            .unwrap_or_else(|| divide_by_weight(1))
    }

    fn should_prune(&self, number: u32, proposal: &Proposal, first_fold_score: Option<f64>) -> bool {
        let Some((score, best_loss)) = first_fold_score.zip(proposal.best_first_fold_loss) else { return false };
        let valid_row_count = self.run.rows.unwrap_or_default().valid;
        let noise_allowance = 1.0 / (valid_row_count.max(1) as f64).sqrt();
        // With a single split, pruning would save no work, and the trial may still improve an ensemble.
        number != DEFAULTS_TRIAL_NUMBER
            && self.pool.fold_count > 1
            && score_to_loss(self.space.metric, score) > best_loss * (1.0 + PRUNING_TOLERANCE + noise_allowance)
    }
}

impl SearchProblem for TreeTuningProblem<'_> {
    fn metric(&self) -> Metric {
        self.space.metric
    }

    fn propose(&self, number: u32, earlier_trials: &[TrialResult]) -> Option<Proposal> {
        Some(self.space.propose(number, earlier_trials))
    }

    fn evaluate(&self, number: u32, proposal: &Proposal, cancel: &AtomicBool) -> Result<TrialMeasurement> {
        let (config, mut folds) = (self.config_of(number, proposal)?, Folds::on_pool(self.pool, /* priority */ number));
        let is_default_trial = number == DEFAULTS_TRIAL_NUMBER;
        let defaults_last_fold =
            is_default_trial.then(|| self.defaults_last_fold.lock().unwrap_or_else(PoisonError::into_inner).take());
        let time_limit = self.first_fold_time_limit.filter(|_| !is_default_trial);
        let first_fold = match defaults_last_fold.flatten() {
            Some(fold) => fold,
            None => match folds.train_last_fold(&config.tree_params(), &mut TrialObserver::new(cancel, time_limit)) {
                // The search was not cancelled, so the trial reached its own time limit.
                Err(Error::Interrupted) if !cancel.load(Relaxed) => {
                    return Ok(TrialMeasurement::unscored(TrialOutcome::Slow));
                }
                fold => fold?,
            },
        };
        let rounds = first_fold.model.best_round();
        let first_fold_score = first_fold.curve.get(rounds as usize - 1).and_then(|round| *round.valid.first()?);
        if self.should_prune(number, proposal, first_fold_score) {
            return Ok(TrialMeasurement { outcome: TrialOutcome::Pruned, first_fold_score, score: None, rounds });
        }

        let validation = folds.validate(
            &config,
            Some(first_fold),
            &mut |_| {},
            &mut TrialObserver::new(cancel, /* time_limit */ None),
        )?;
        let (score, rounds) =
            (validation.overall_scores.valid.0.first().and_then(|(_, score)| *score), validation.best_round);
        let (candidate, rows) = EnsembleCandidate::from_validation(validation);
        if is_default_trial {
            rows.write(&self.files.held_out_rows_path())?;
            self.default_held_out.get_or_init(|| rows);
        }
        self.files.save(number, &candidate)?;
        self.candidates().insert(number, Arc::new(candidate));
        Ok(TrialMeasurement { outcome: TrialOutcome::Finished, first_fold_score, score, rounds })
    }

    fn score_with_sampling_error(&self, number: u32) -> Option<JackknifeEstimate> {
        let (candidate, rows) = (self.candidates().get(&number).cloned()?, self.default_held_out.get()?);
        metrics::estimate_metric(
            &rows.target,
            self.space.metric,
            ScoredRows { margins: &candidate.margins, ..rows.as_scored_rows() },
        )
    }

    fn release_beaten_trials(&self, trials: &[TrialResult]) {
        let candidate_numbers = self.candidate_numbers_among(trials);
        let mut candidates = self.candidates();
        for trial in trials.iter().filter(|trial| !candidate_numbers.contains(&trial.number)) {
            if candidates.remove(&trial.number).is_some() {
                self.files.remove(trial.number);
            }
        }
    }

    fn seconds_for_final_model(&self, trials: &[TrialResult], allowed_seconds: f64) -> f64 {
        let start_time = Instant::now();
        // A failure here is reported later, by `select_ensemble`.
        let Ok((costed_candidates, rows)) = self.costed_candidates(trials) else { return 0.0 };
        let is_allowed = |is_member: &[bool]| self.is_ensemble_allowed(&costed_candidates, is_member, allowed_seconds);
        let margins = costed_candidates.iter().map(|costed| &costed.candidate.margins[..]).collect();
        let weights = EnsembleSelector { rows, margins, metric: self.space.metric, is_allowed: &is_allowed }.weights();
        // `select_ensemble` takes about three times as long as the selection above. It repeats the selection for each
        // fold of the held-out rows, but by then it no longer competes with trials for the CPU.
        let selection_seconds = 3.0 * start_time.elapsed().as_secs_f64();
        let seed_counts = self.allocate_seeds(&costed_candidates, &weights, allowed_seconds);
        selection_seconds + self.final_fit_cost(&costed_candidates, &seed_counts).seconds
    }
}

/// Stops a trial when the search is cancelled, or when the trial runs out of time.
struct TrialObserver<'a> {
    cancel: &'a AtomicBool,
    /// How long the trial's rounds may take. Waiting for a trainer and binning do not count.
    time_limit: Option<Duration>,
    deadline: Option<Instant>,
}

impl<'a> TrialObserver<'a> {
    fn new(cancel: &'a AtomicBool, time_limit: Option<Duration>) -> Self {
        Self { cancel, time_limit, deadline: None }
    }
}

impl Observer for TrialObserver<'_> {
    fn report(&mut self, progress: Progress) {
        // `Ready` is sent just before the first round.
        if matches!(progress, Progress::Ready(_)) {
            self.deadline = self.time_limit.map(|time_limit| Instant::now() + time_limit);
        }
    }

    fn should_stop(&self) -> bool {
        self.cancel.load(Relaxed) || self.deadline.is_some_and(|deadline| Instant::now() > deadline)
    }
}
