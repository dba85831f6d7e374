//! Cross-validates configs of boosted trees. The folds are prepared once, and reused for every config.
//!
//! If [`Config::pools_fold_predictions`] is true, the folds are called *pooled*, and early stopping runs on the mean of
//! their learning curves, as in XGBoost's `cv`. Stopping each fold at its own best round would fit the noise in its
//! validation rows, and make the score too good. Instead, all the folds are trained up to a *common round*, which is
//! raised until the mean curve triggers early stopping. The result does not depend on how far the common round is
//! raised each time. (A [`TrainerPool`] is unrelated: it is a pool of threads.)

use serde::{Deserialize, Serialize};

use super::trainer::{FoldTrainer, PreparedFold, TrainingRows};
use super::trainer_pool::{TrainerPool, TrainerPoolPlan, TrainerWork};
use crate::config::{Config, MAX_ROUNDS, Metric, Schedule, TreeParams};
use crate::data::{LoadedDataset, RowCounts, SplitSummary, UnsplitRows};
use crate::engine::backend::Session;
use crate::engine::metrics;
use crate::engine::progress::{self, Observer, Round, StopReason, TrainingOutcome};
use crate::engine::rounds::StoppingRule;
use crate::engine::trees::initial_state::training_metrics;
use crate::engine::trees::{BinnedTable, Model, Tree, TreeScores};
use crate::runs::record::scores::ScoresBySplit;
use crate::runs::{HeldOut, Scores};
use crate::support::error::{Error, Result};

/// Each time the common round is raised, the existing trees' predictions must be recomputed. To limit that cost, the
/// common round grows by at least this fraction.
const MIN_EXTENSION_FRACTION: f64 = 0.25;

/// The results of one cross-validation fold. It is part of the run's record, and therefore a stored format.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct FoldRecord {
    /// The fold's number, starting at 1.
    pub fold: u32,
    pub rows: RowCounts,
    /// A description of the training and validation rows.
    pub parts: SplitSummary,
    pub best_round: u32,
    /// The fold's scores at `best_round`.
    pub metrics: ScoresBySplit,
}

/// One fold's training so far.
#[derive(Clone, Serialize, Deserialize)]
pub struct TrainedFold {
    pub model: Model,
    /// The scores of every round that `model` holds, from round 1.
    pub curve: Vec<Round>,
}

/// The results of validating one config on every fold.
pub struct ValidationResult {
    pub folds: Vec<FoldRecord>,
    /// The best round of the mean curve if the folds are pooled, and otherwise the last fold's.
    pub best_round: u32,
    /// Why training ended, if the folds are pooled.
    pub stop_reason: Option<StopReason>,
    /// Each fold's predictions for its validation rows, at that fold's `best_round`.
    pub held_out: HeldOut,
    /// The validation scores are computed on all of `held_out` at once, whether or not the folds are pooled for early
    /// stopping. The training scores are means over the folds.
    pub overall_scores: ScoresBySplit,
    /// The scores of a constant prediction, averaged over the folds.
    pub baseline: Scores,
    /// The last fold's curve, which may have been extended to reach the common round.
    pub last_fold_curve: Vec<Round>,
    pub round_cost: RoundCost,
}

/// The cost of one round, on average over the folds.
#[derive(Debug, Clone, Copy, Default, Serialize, Deserialize)]
pub struct RoundCost {
    pub seconds: f64,
    /// The number of nodes in the round's trees.
    pub nodes: f64,
}

/// A table's folds, each prepared when it is first needed. A single split is one fold.
pub struct Folds<'a> {
    fold_count: usize,
    pub(super) trainers: Trainers<'a>,
}

pub(super) enum Trainers<'a> {
    /// The calling thread trains one fold after another.
    CurrentThread(FoldTrainer<'a>),
    /// A pool of threads trains several folds at once. The pool starts the jobs with the lowest `priority` first.
    Pool { pool: &'a TrainerPool, priority: u32 },
}

/// The work on one fold.
struct FoldTask {
    index: usize,
    params: TreeParams,
    /// The fold's training so far.
    trained: Option<TrainedFold>,
    /// The round at which to score the fold. `None` is the fold's own best round.
    scoring_round: Option<u32>,
}

/// One fold after it has been scored.
struct FoldResult {
    record: FoldRecord,
    scores: TreeScores,
    held_out: HeldOut,
    curve: Vec<Round>,
    cost: RoundCost,
}

/// Predicts the last fold's validation rows with `model`, which is the first model that a run trains. `None` if there
/// are no validation rows. Also `None` if training ran out of memory, since another allocation would fail too.
pub fn predict_last_fold(
    session: &Session,
    loaded: &LoadedDataset,
    binned: &BinnedTable,
    params: &TreeParams,
    model: &Model,
    outcome: &TrainingOutcome,
) -> Option<Result<HeldOut>> {
    if loaded.dataset.valid_targets.is_empty() || outcome.stop_reason == StopReason::OutOfMemory {
        return None;
    }
    // `fold_count` is 0 for a single split.
    let last_fold_index = loaded.fold_count.saturating_sub(1) as usize;
    if let Some(margins) = &outcome.valid_margins {
        return Some(Ok(HeldOut::of_fold(model.target(), last_fold_index, loaded, margins.clone())));
    }
    let fold = (last_fold_index, loaded, binned);
    Some(held_out_predictions(session, fold, params, model, model.best_round()).map(|(_, held_out)| held_out))
}

/// Predicts the validation rows of the fold at `index` with the first `rounds` rounds of `model`, and scores them.
fn held_out_predictions(
    session: &Session,
    (index, loaded, binned): (usize, &LoadedDataset, &BinnedTable),
    params: &TreeParams,
    model: &Model,
    rounds: u32,
) -> Result<(TreeScores, HeldOut)> {
    let (scores, margins) =
        session.score_trees(binned, &loaded.dataset, params, model.trees_of_first_rounds(rounds))?;
    Ok((scores, HeldOut::of_fold(model.target(), index, loaded, margins)))
}

impl<'a> Folds<'a> {
    pub fn new(rows: &'a UnsplitRows, session: &'a Session) -> Self {
        Self { fold_count: rows.fold_count(), trainers: Trainers::CurrentThread(FoldTrainer::new(rows, session)) }
    }

    /// Jobs with a lower `priority` start first.
    pub fn on_pool(pool: &'a TrainerPool, priority: u32) -> Self {
        Self { fold_count: pool.fold_count, trainers: Trainers::Pool { pool, priority } }
    }

    /// Calls `work` with folds that train on a pool of trainer threads, or on this thread if `plan` has one trainer.
    pub fn with_trainers<T>(
        rows: &UnsplitRows,
        session: &Session,
        plan: TrainerPoolPlan,
        work: impl FnOnce(&mut Folds) -> T,
    ) -> T {
        if plan.trainer_count == 1 {
            return work(&mut Folds::new(rows, session));
        }
        TrainerPool::run(rows, session, plan, |pool| work(&mut Folds::on_pool(pool, /* priority */ 0)))
    }

    /// The peak memory used in training the folds. Without a pool, this also resets the peak.
    pub fn take_peak_bytes(&self) -> u64 {
        match &self.trainers {
            Trainers::CurrentThread(trainer) => trainer.session.take_peak_bytes(),
            Trainers::Pool { pool, .. } => pool.peak_bytes(),
        }
    }

    /// Trains the last fold, with its own early stopping.
    pub fn train_last_fold(&mut self, params: &TreeParams, observer: &mut dyn Observer) -> Result<TrainedFold> {
        let task = FoldTask { index: self.fold_count - 1, params: params.clone(), trained: None, scoring_round: None };
        let trained = self.run_tasks(vec![task], train_fold, &mut |_| {}, observer)?.pop();
        trained.ok_or_else(|| Error::other("the fold was not trained"))
    }

    /// Trains and scores `config` on every fold. The config's `auto` settings must have been resolved, and it must read
    /// and split the data like the config that made the folds. Pass `last_fold` if the last fold has already been
    /// trained with `config`. `on_fold_start` is called with the index of each fold that is about to be trained.
    pub fn validate(
        &mut self,
        config: &Config,
        last_fold: Option<TrainedFold>,
        on_fold_start: &mut dyn FnMut(usize),
        observer: &mut dyn Observer,
    ) -> Result<ValidationResult> {
        let params = config.tree_params();
        let last_fold = match last_fold {
            Some(trained) => trained,
            None => {
                on_fold_start(self.fold_count - 1);
                self.train_last_fold(&params, observer)?
            }
        };
        let metrics = training_metrics(&params, last_fold.model.target().objective)?;
        let (fold_states, scoring_round, stop_reason) = if config.pools_fold_predictions() {
            let stopping_metric = metrics[0];
            let (trained_folds, best_round, stop_reason) =
                self.train_to_common_round(&params, stopping_metric, last_fold, on_fold_start, observer)?;
            (Vec::from_iter(trained_folds.into_iter().map(Some)), Some(best_round), Some(stop_reason))
        } else {
            (self.initial_fold_states(last_fold), None, None)
        };
        let to_task = |(index, trained)| FoldTask { index, params: params.clone(), trained, scoring_round };
        let tasks = fold_states.into_iter().enumerate().map(to_task).collect();
        // Pooled folds have all been trained by now. Otherwise, only the last fold has.
        let untrained_count = if config.pools_fold_predictions() { 0 } else { self.fold_count - 1 };
        let report_start_if_untrained = &mut |index| {
            if index < untrained_count {
                on_fold_start(index);
            }
        };
        let results = self.run_tasks(tasks, score_fold, report_start_if_untrained, observer)?;
        Ok(ValidationResult::from_fold_results(results, &metrics, stop_reason))
    }

    /// One entry for each fold: `None` for the folds that are not yet trained, and then `last_fold`.
    fn initial_fold_states(&self, last_fold: TrainedFold) -> Vec<Option<TrainedFold>> {
        (1..self.fold_count).map(|_| None).chain([Some(last_fold)]).collect()
    }

    /// Does `work` for each task, on this thread or on the pool, and returns the results in order.
    fn run_tasks<Output: Send + 'static>(
        &mut self,
        tasks: Vec<FoldTask>,
        work: TrainerWork<FoldTask, Output>,
        on_fold_start: &mut dyn FnMut(usize),
        observer: &mut dyn Observer,
    ) -> Result<Vec<Output>> {
        match &mut self.trainers {
            Trainers::CurrentThread(trainer) => {
                let run_task = |task: FoldTask| {
                    on_fold_start(task.index);
                    work(trainer, task, observer)
                };
                tasks.into_iter().map(run_task).collect()
            }
            Trainers::Pool { pool, priority } => {
                if let Some(first) = tasks.first() {
                    on_fold_start(first.index);
                }
                pool.map(*priority, tasks, work, observer)
            }
        }
    }

    /// Trains all the folds until their mean curve triggers early stopping, or reaches the round limit. Returns the
    /// folds, the best round, and why training ended.
    fn train_to_common_round(
        &mut self,
        params: &TreeParams,
        metric: Metric,
        last_fold: TrainedFold,
        on_fold_start: &mut dyn FnMut(usize),
        observer: &mut dyn Observer,
    ) -> Result<(Vec<TrainedFold>, u32, StopReason)> {
        let schedule = params.schedule;
        let mut common_round = last_fold.curve.len() as u32;
        let mut fold_states = self.initial_fold_states(last_fold);
        loop {
            let folds = self.train_to_round(common_round, params, fold_states, on_fold_start, observer)?;
            let curves = Vec::from_iter(folds.iter().map(|fold| &fold.curve[..]));
            let (best_round, stop_reason) = early_stop_on_mean_curve(&curves, metric, schedule);
            // Only a fold that has diverged ends before the common round.
            let has_diverged = curves.iter().any(|curve| curve.len() < common_round as usize);
            if stop_reason.is_some() || has_diverged {
                return Ok((folds, best_round, stop_reason.unwrap_or(StopReason::EarlyStopping)));
            }
            let min_next_common_round = common_round + (f64::from(common_round) * MIN_EXTENSION_FRACTION).ceil() as u32;
            let earliest_stopping_round = best_round + schedule.early_stopping_rounds;
            let target_round = earliest_stopping_round.max(min_next_common_round);
            common_round = target_round.next_multiple_of(schedule.eval_every).min(schedule.rounds);
            fold_states = folds.into_iter().map(Some).collect();
        }
    }

    /// Trains each fold that is not yet at `common_round` up to that round, and returns all the folds in order.
    fn train_to_round(
        &mut self,
        common_round: u32,
        params: &TreeParams,
        mut fold_states: Vec<Option<TrainedFold>>,
        on_fold_start: &mut dyn FnMut(usize),
        observer: &mut dyn Observer,
    ) -> Result<Vec<TrainedFold>> {
        // Early stopping stays on, with a patience that never runs out, because that lets a fold that diverges keep its
        // earlier rounds.
        let schedule = Schedule { rounds: common_round, early_stopping_rounds: MAX_ROUNDS, ..params.schedule };
        let params = TreeParams { schedule, ..params.clone() };
        let mut tasks = Vec::new();
        for (index, state) in fold_states.iter_mut().enumerate() {
            let is_at_common_round = state.as_ref().is_some_and(|fold| fold.curve.len() == common_round as usize);
            if !is_at_common_round {
                tasks.push(FoldTask { index, params: params.clone(), trained: state.take(), scoring_round: None });
            }
        }
        // Each task left a `None` in `fold_states`, which its result replaces.
        let mut task_results = self.run_tasks(tasks, train_fold, on_fold_start, observer)?.into_iter();
        Ok(fold_states.into_iter().filter_map(|state| state.or_else(|| task_results.next())).collect())
    }
}

fn train_fold(trainer: &mut FoldTrainer, task: FoldTask, observer: &mut dyn Observer) -> Result<TrainedFold> {
    trainer.train_fold(task.index, &task.params, task.trained, observer)
}

/// Scores a fold, after training it if that has not been done.
fn score_fold(trainer: &mut FoldTrainer, task: FoldTask, observer: &mut dyn Observer) -> Result<FoldResult> {
    let FoldTask { index, params, trained, scoring_round } = task;
    let TrainedFold { model, curve } =
        trained.map_or_else(|| trainer.train_fold(index, &params, None, observer), Ok)?;
    let (session, best_round) = (trainer.session, scoring_round.unwrap_or(model.best_round()));
    let PreparedFold { loaded, binned, .. } = trainer.load_and_bin(TrainingRows::Fold(index), &params, observer)?;
    let (scores, held_out) = held_out_predictions(session, (index, loaded, binned), &params, &model, best_round)?;

    let metrics = training_metrics(&params, model.target().objective)?;
    let record = FoldRecord {
        fold: index as u32 + 1,
        rows: loaded.row_counts,
        parts: loaded.split_summary.clone(),
        best_round,
        metrics: ScoresBySplit {
            train: to_scores(&metrics, &scores.train),
            valid: to_scores(&metrics, &scores.valid),
            ..ScoresBySplit::default()
        },
    };
    let node_count: usize = model.trees_of_first_rounds(best_round).iter().map(|Tree(nodes)| nodes.len()).sum();
    let cost = RoundCost {
        seconds: curve.last().map_or(0.0, |last| last.seconds / f64::from(last.round)),
        nodes: node_count as f64 / f64::from(best_round.max(1)),
    };
    Ok(FoldResult { record, scores, held_out, curve, cost })
}

/// Applies early stopping to the mean of the curves. Returns the best round so far, and why training ends if it does.
fn early_stop_on_mean_curve(curves: &[&[Round]], metric: Metric, schedule: Schedule) -> (u32, Option<StopReason>) {
    let mut stopping = StoppingRule::new(metric, schedule, /* resumed_position */ None);
    let common_length = curves.iter().map(|curve| curve.len()).min().unwrap_or(0) as u32;
    let (mut last_round, mut stop_reason) = (0, None);
    while last_round < common_length && stop_reason.is_none() {
        last_round += 1;
        if stopping.is_evaluation_round(last_round) {
            let valid = mean_scores(curves.iter().map(|curve| &curve[last_round as usize - 1].valid));
            stop_reason = stopping.record_round(
                &Round { round: last_round, seconds: 0.0, train: Vec::new(), valid },
                /* is_last */ false,
            );
        }
    }
    (stopping.best().map_or(last_round, |best| best.round), stop_reason)
}

/// Each metric's mean over the folds in which it is defined.
fn mean_scores<'a>(scores_by_fold: impl Iterator<Item = &'a progress::Scores> + Clone) -> progress::Scores {
    let mean = |metric_index: usize| {
        let defined_scores = Vec::from_iter(scores_by_fold.clone().filter_map(|scores| *scores.get(metric_index)?));
        (!defined_scores.is_empty()).then(|| defined_scores.iter().sum::<f64>() / defined_scores.len() as f64)
    };
    let metric_count = scores_by_fold.clone().map(Vec::len).max().unwrap_or(0);
    (0..metric_count).map(mean).collect()
}

/// Pairs every metric with its score.
fn to_scores(metrics: &[Metric], scores: &[Option<f64>]) -> Scores {
    let keep_all = |_| true;
    Scores::new(metrics, scores, keep_all)
}

impl ValidationResult {
    fn from_fold_results(mut results: Vec<FoldResult>, metrics: &[Metric], stop_reason: Option<StopReason>) -> Self {
        let held_out = HeldOut::merge(results.iter_mut().map(|result| std::mem::take(&mut result.held_out)));
        let train = to_scores(metrics, &mean_scores(results.iter().map(|result| &result.scores.train)));
        let valid = to_scores(metrics, &metrics::compute_metrics(&held_out.target, metrics, held_out.as_scored_rows()));
        let fold_count = results.len() as f64;
        Self {
            best_round: results.last().map_or(0, |result| result.record.best_round),
            stop_reason,
            held_out,
            overall_scores: ScoresBySplit { train, valid, ..ScoresBySplit::default() },
            baseline: to_scores(metrics, &mean_scores(results.iter().map(|result| &result.scores.baseline))),
            round_cost: RoundCost {
                seconds: results.iter().map(|result| result.cost.seconds / fold_count).sum(),
                nodes: results.iter().map(|result| result.cost.nodes / fold_count).sum(),
            },
            last_fold_curve: results.last_mut().map(|result| std::mem::take(&mut result.curve)).unwrap_or_default(),
            folds: results.into_iter().map(|result| result.record).collect(),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn curve(scores: &[f64]) -> Vec<Round> {
        let round = |(round, &score)| Round { round, seconds: 0.0, train: Vec::new(), valid: vec![Some(score)] };
        (1..).zip(scores).map(round).collect()
    }

    #[test]
    fn early_stopping_uses_the_mean_curve() {
        let (best_at_2, best_at_4) = (curve(&[5.0, 1.0, 2.0, 6.0, 9.0]), curve(&[9.0, 6.0, 2.0, 1.0, 5.0]));
        // The mean curve is 7, 3.5, 2, 3.5, 7. Its best round is 3, and with a patience of 2 it stops at round 5.
        let schedule = Schedule { early_stopping_rounds: 2, ..Config::default().schedule() };
        assert_eq!(
            early_stop_on_mean_curve(&[&best_at_2, &best_at_4], Metric::Rmse, schedule),
            (3, Some(StopReason::EarlyStopping))
        );
        assert_eq!(early_stop_on_mean_curve(&[&best_at_2, &best_at_4[..4]], Metric::Rmse, schedule), (3, None));
    }
}
