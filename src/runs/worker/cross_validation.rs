//! Cross-validates a stored run, and records the results.
//!
//! The run's main training is the last fold, so it is monitored, stopped, resumed and replayed like any other run. Its
//! model and its journal (the stored record of its rounds) are reused here, so that fold is not trained again from the
//! start.

use std::sync::{Mutex, PoisonError};

use serde::{Deserialize, Serialize};

use super::later_stage_data::LaterStageData;
use super::later_stages::{LaterStages, StopOnlyObserver};
use super::ranks::FitRequest;
use super::stopping::StopRequests;
use crate::config::{Config, Metric};
use crate::data::{self, DataStep};
use crate::engine::metrics::is_no_better_than_baseline;
use crate::engine::progress::{Progress, Round};
use crate::runs::stages::{FoldRecord, Folds, TrainedFold, TrainerPool, TrainerPoolPlan, ValidationResult};
use crate::runs::store::JOURNAL_FILE;
use crate::runs::store::journal::Journal;
use crate::runs::{JournalEntry, JournalReader, NoDisplay, ProgressDisplay, Record, Scores, Status, Store, record};
use crate::support::error::{Error, Result};
use crate::support::units;
use crate::support::warning::{Warning, WarningKind};

/// Each score's mean and standard deviation over the folds in which it is defined. It is part of the run's
/// record, and therefore a stored format.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct CrossValidation {
    pub mean: Scores,
    /// The sample standard deviation.
    pub std: Scores,
    /// Whether the folds share one best round. If so, the record's `metrics.valid` is computed from all their
    /// predictions together.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub pooled: bool,
}

impl CrossValidation {
    fn of(folds: &[FoldRecord], metrics: &[Metric], pooled: bool) -> Self {
        let summarise = |(metric_index, &metric): (usize, &Metric)| {
            let scores: Vec<_> = folds.iter().filter_map(|fold| validation_score(fold, metric_index)).collect();
            let count = scores.len() as f64;
            let mean = scores.iter().sum::<f64>() / count;
            let squared_deviations: f64 = scores.iter().map(|score| (score - mean).powi(2)).sum();
            let std = (squared_deviations / (count - 1.0).max(0.0)).sqrt();
            let if_finite = |value: f64| Some(value).filter(|value| value.is_finite());
            ((metric, if_finite(mean)), (metric, if_finite(std)))
        };
        let (mean, std) = metrics.iter().enumerate().map(summarise).unzip();
        Self { mean: Scores(mean), std: Scores(std), pooled }
    }

    /// Formats each mean and standard deviation, as in `rmse 15.213 ± 0.21, mae 9.1 ± 0.08`.
    pub fn to_text(&self) -> String {
        let score_text = |(metric, mean): &(Metric, Option<f64>), std: Option<f64>| {
            let spread = std.map(|std| format!(" ± {}", units::significant_digits(std))).unwrap_or_default();
            format!(
                "{} {}{spread}",
                metric.name(),
                mean.map_or_else(|| "undefined".to_owned(), units::significant_digits)
            )
        };
        self.mean
            .0
            .iter()
            .zip(&self.std.0)
            .map(|(mean, (_, std))| score_text(mean, *std))
            .collect::<Vec<_>>()
            .join(", ")
    }
}

/// `None` if the metric is undefined in this fold.
fn validation_score(fold: &FoldRecord, metric_index: usize) -> Option<f64> {
    let (_, score) = fold.metrics.valid.0.get(metric_index)?;
    *score
}

impl LaterStages<'_> {
    /// Trains the remaining folds of a sweep's finished trials, so that the trials can be ranked by their mean scores.
    /// Trials that load the same data share the prepared folds.
    pub fn cross_validate_trials<'r>(&mut self, trials: impl Iterator<Item = &'r mut Record>) -> Result<()> {
        let (store, session, stop) = (self.store, self.session, self.stop);
        let mut pending_trials = Vec::new();
        for trial in trials.filter(|trial| trial.awaits_folds() && store.contains(&trial.id)) {
            pending_trials.push((store.config(&trial.id)?, trial));
        }
        let loads_same_data = |(config, _): &(Config, _), (other_config, _): &(Config, _)| {
            data::loading_settings(config) == data::loading_settings(other_config)
        };
        for group in pending_trials.chunk_by_mut(loads_same_data) {
            let mut data = LaterStageData::default();
            let (config, first_trial) = &group[0];
            let rows = data.rows(store, first_trial, config, &mut |_| stop.check())?;
            // A trainer is a thread that trains one fold at a time.
            let max_trainers = group.len() * rows.fold_count();
            let plan = TrainerPoolPlan::based_on_run(first_trial, rows.feature_count(), session, config, max_trainers)?;
            if plan.trainer_count > 1 {
                TrainerPool::run(rows, session, plan, |pool| cross_validate_concurrently(store, stop, pool, group))?;
                continue;
            }
            let mut folds = Folds::new(rows, session);
            for (config, trial) in group {
                self.cross_validate(trial, config, &mut folds)?;
            }
        }
        Ok(())
    }

    /// Trains every fold except the last, and records the results. `folds` builds and trains the folds.
    pub(super) fn cross_validate(&mut self, record: &mut Record, config: &Config, folds: &mut Folds) -> Result<()> {
        let last_fold = load_last_fold(self.store, record);
        // Tells any other MPI ranks to train the folds too.
        self.session.communicator.broadcast(&FitRequest::Folds(last_fold.clone().map(Box::new)))?;
        train_other_folds(self.store, self.stop, self.display, (record, last_fold), config, folds)
    }
}

/// Cross-validates as many trials at once as there are trainers.
fn cross_validate_concurrently(
    store: &Store,
    stop: &StopRequests,
    pool: &TrainerPool,
    trials: &mut [(Config, &mut Record)],
) -> Result<()> {
    // Each trial's index is its priority in the pool. Lower numbers go first, so earlier trials' folds start first.
    let pending_trials = Mutex::new((0..).zip(trials));
    let next_trial = || pending_trials.lock().unwrap_or_else(PoisonError::into_inner).next();
    let work = || -> Result<()> {
        while let Some((priority, (config, trial))) = next_trial() {
            let last_fold = load_last_fold(store, trial);
            let folds = &mut Folds::on_pool(pool, priority);
            train_other_folds(store, stop, &mut NoDisplay, (&mut **trial, last_fold), config, folds)?;
        }
        Ok(())
    };
    std::thread::scope(|scope| {
        let threads = Vec::from_iter((0..pool.trainer_count).map(|_| scope.spawn(work)));
        let mut results = threads.into_iter().map(|thread| thread.join());
        results.try_for_each(|result| result.unwrap_or_else(|_| Err(Error::other("a trial's thread failed"))))
    })
}

/// Trains every fold except the last, and stores all the folds' scores and predictions. If `last_fold` is `None`, that
/// fold is trained too.
fn train_other_folds(
    store: &Store,
    stop: &StopRequests,
    display: &mut dyn ProgressDisplay,
    (record, last_fold): (&mut Record, Option<TrainedFold>),
    config: &Config,
    folds: &mut Folds,
) -> Result<()> {
    let start_time = std::time::Instant::now();
    let on_fold = &mut |fold_index: usize| {
        let fold_number = fold_index as u32 + 1;
        record.current_fold = Some(fold_number);
        // This save only shows progress, so its error is ignored. If saving keeps failing, the last save reports it.
        store.save_record(record).ok();
        display.show_data_progress(DataStep::TrainingFolds.progress(fold_number.into(), config.split.folds.into()));
    };
    let validation_result = folds.validate(config, last_fold, on_fold, &mut StopOnlyObserver(stop));
    record.current_fold = None;
    record.memory.raise_peak_to(folds.take_peak_bytes());
    let validation_result = validation_result.map_err(|error| add_resume_advice(error, record))?;
    store.save_held_out(&record.id, &validation_result.held_out)?;
    extend_journal(store, record, &validation_result.last_fold_curve)?;
    record.seconds.train += start_time.elapsed().as_secs_f64();
    record.record_folds(validation_result);
    store.save_record(record)
}

/// Loads the run's main training as its last fold. Returns `None` if its model or its journal is incomplete, in which
/// case it is trained again.
pub(super) fn load_last_fold(store: &Store, record: &Record) -> Option<TrainedFold> {
    let model = store.validation_model(record).ok()?;
    let entries = JournalReader::new(store.file_path(&record.id, JOURNAL_FILE).ok()?).read().ok()?;
    let rounds = entries.into_iter().filter_map(|entry| match entry.progress {
        Progress::Round(round) => Some(round),
        _ => None,
    });
    let curve = Vec::from_iter(rounds.take(model.rounds()));
    let has_every_round = curve.iter().map(|round| round.round).eq(1..=model.rounds() as u32);
    has_every_round.then_some(TrainedFold { model, curve })
}

/// Cross-validation may train the last fold further, to reach the best round of all the folds together. This appends
/// those extra rounds of `curve` to the journal, so that the run's learning curves reach that round.
fn extend_journal(store: &Store, record: &mut Record, curve: &[Round]) -> Result<()> {
    let Some(added_rounds) = curve.get(record.rounds as usize..).filter(|added_rounds| !added_rounds.is_empty()) else {
        return Ok(());
    };
    let entries =
        added_rounds.iter().map(|round| JournalEntry { time: record::now(), progress: Progress::Round(round.clone()) });
    let (mut journal, _) = Journal::open(store.file_path(&record.id, JOURNAL_FILE)?, record.rounds)?;
    journal.append(&Vec::from_iter(entries))?;
    record.rounds = curve.len() as u32;
    Ok(())
}

fn add_resume_advice(error: Error, record: &Record) -> Error {
    let Error::Device(cause) = error else { return error };
    let (id, id_to_resume) = (&record.id, record.sweep_or_run_id());
    Error::device(format!(
        "a fold of run {id} failed: {cause}.\nThe model was kept. Once there is room: hothouse resume {id_to_resume}"
    ))
}

impl Record {
    /// Whether the run's main training (its last fold) has finished, and its other folds have yet to be trained.
    pub(in crate::runs) fn awaits_folds(&self) -> bool {
        self.status == Status::Finished && self.planned_folds.is_some() && self.folds.is_empty()
    }

    /// Stores the folds' scores, and warns of any metric that is undefined in some folds.
    pub(super) fn record_folds(&mut self, validation_result: ValidationResult) {
        let ValidationResult { folds, best_round, stop_reason, overall_scores: pooled_scores, baseline, .. } =
            validation_result;
        // The result has a stop reason only if the folds share one best round.
        let folds_share_best_round = stop_reason.is_some();
        let metrics = Vec::from_iter(pooled_scores.valid.0.iter().map(|(metric, _)| *metric));
        for (metric_index, metric) in metrics.iter().enumerate() {
            let undefined_count = folds.iter().filter(|fold| validation_score(fold, metric_index).is_none()).count();
            let warning = Warning::new(
                WarningKind::UndefinedMetric,
                format!("{} is undefined in {undefined_count} of the folds, which its mean leaves out", metric.name()),
            );
            self.warnings.extend((undefined_count > 0).then_some(warning));
        }
        self.cross_validation = Some(CrossValidation::of(&folds, &metrics, folds_share_best_round));
        self.folds = folds;
        if folds_share_best_round {
            (self.best_round, self.ending) = (Some(best_round), stop_reason);
            // The scores of all the folds' predictions together replace the last fold's scores.
            (self.metrics, self.baseline) = (pooled_scores, baseline);
            self.update_baseline_warning();
        }
    }

    /// Adds or removes the warning that the model is no better than a constant, using the scores of all the folds.
    fn update_baseline_warning(&mut self) {
        let Some((&(metric, score), &(_, baseline))) = self.metrics.valid.0.first().zip(self.baseline.0.first()) else {
            return;
        };
        let was_warned = self.warnings.iter().any(|warning| warning.kind == WarningKind::NoBetterThanBaseline);
        if !is_no_better_than_baseline(metric, &[score], &[baseline]) {
            self.warnings.retain(|warning| warning.kind != WarningKind::NoBetterThanBaseline);
        } else if !was_warned && self.warnings.iter().all(|warning| warning.kind != WarningKind::WeakModel) {
            let text = format!(
                "the model's validation {} is no better than a constant's. Look for more informative features",
                metric.name()
            );
            self.warnings.push(Warning::new(WarningKind::NoBetterThanBaseline, text));
        }
    }
}
