//! Trains for the library's caller, and reports each round and the final results.

use std::collections::BTreeMap;
use std::ops::ControlFlow;

use serde::Serialize;

use crate::config::{Config, Metric};
use crate::engine::progress::{Observer, Progress};
use crate::runs::{NoDisplay, Record, Scores, Store, TrainingHooks, ValidationSplit};
use crate::service::train::{TrainRequest, create_run};
use crate::support::error::Result;
use crate::support::warning::{Warning, WarningKind};

/// A round that has just been trained.
#[derive(Debug, Clone, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Round {
    /// The round's number, counted from 1.
    pub number: u32,
    /// The time since the first round began.
    pub seconds: f64,
    /// Scores on the training rows, by the metric's name. Empty for a round that `eval.every` skips. With 250,000 or
    /// more training rows, `auc` and `pr_auc` are computed only every tenth round, unless listed as the first metric.
    pub train: BTreeMap<String, f64>,
    /// The scores on the validation rows.
    pub valid: BTreeMap<String, f64>,
}

/// The results of training. A score that is undefined is left out.
#[derive(Debug, Clone, PartialEq)]
#[non_exhaustive]
pub struct Report {
    /// `cpu` or `cuda:N`.
    pub device: String,
    /// The number of rounds that were trained.
    pub rounds: u32,
    /// The round with the best validation score. With cross-validation, the scores are first averaged over the folds.
    pub best_round: u32,
    /// The number of rows in the final fit, which trains again with the validation rows included. `None` if there was
    /// no final fit. If there was one, the scores are still those of the model that was validated.
    pub final_rows: Option<u64>,
    /// The model's scores on the training rows, by the metric's name.
    pub train: BTreeMap<String, f64>,
    /// The scores on the validation rows.
    pub valid: BTreeMap<String, f64>,
    /// With `split.folds`, the means over the folds. Otherwise empty.
    pub cross_validation: BTreeMap<String, f64>,
    /// The scores on the test rows, if the split has any.
    pub test: BTreeMap<String, f64>,
    /// How the validation rows were chosen, such as `random split` or `time split by day`.
    pub split: String,
    /// The out-of-time scores: the most recent fifth of the rows is scored by a model that was trained on the earlier
    /// rows. Empty unless the table has dates and the split was left at its default, which is random.
    pub latest: BTreeMap<String, f64>,
    /// The scores of a constant prediction or, for a recommender, of recommending the most popular items.
    pub baseline: BTreeMap<String, f64>,
    /// The columns of an interaction log whose roles were guessed from their names. It maps a setting's key, such as
    /// `data.time`, to the column.
    pub guessed: BTreeMap<String, String>,
    /// The warnings that `hothouse train` would print, such as rows that were skipped or a column that leaks the
    /// target.
    pub warnings: Vec<String>,
}

/// Trains `config` as `hothouse train` would, in a temporary store. Before the store is deleted, `load_model` is called
/// with it and the run's id.
pub(super) fn train<Model>(
    config: &Config,
    on_round: &mut dyn FnMut(&Round) -> ControlFlow<()>,
    load_model: impl FnOnce(&Store, &str) -> Result<Model>,
) -> Result<(Model, Report)> {
    let store = super::Store::temporary()?;
    let observer = &mut CallbackObserver::new(on_round);
    let hooks = TrainingHooks { observer, display: &mut NoDisplay, stop: Default::default() };
    let record = create_run(&store.inner, TrainRequest::New(config))?.train_in_process(hooks)?;
    let mut report = Report::new(&record, &store.inner);
    if config.is_sweep() {
        report.warnings.push("[sweep] was left out. `hothouse sweep` runs it".to_owned());
    }
    Ok((load_model(&store.inner, &record.id)?, report))
}

impl Report {
    fn new(record: &Record, store: &Store) -> Self {
        let guessed_columns =
            record.guessed_columns.iter().filter_map(|(key, column)| Some((key.clone(), column.as_str()?.to_owned())));
        Self {
            device: record.device.clone().unwrap_or_default(),
            rounds: record.rounds,
            best_round: record.best_round.unwrap_or(record.rounds),
            final_rows: record.final_fit.as_ref().map(|fit| fit.rows),
            train: scores_by_name(&record.metrics.train),
            valid: scores_by_name(&record.metrics.valid),
            cross_validation: record
                .cross_validation
                .as_ref()
                .map(|cross_validation| scores_by_name(&cross_validation.mean))
                .unwrap_or_default(),
            test: scores_by_name(&record.metrics.test),
            split: record.split.as_ref().map(ValidationSplit::to_text).unwrap_or_default(),
            latest: scores_by_name(&record.metrics.out_of_time),
            baseline: scores_by_name(&record.baseline),
            guessed: guessed_columns.collect(),
            warnings: warnings(record, store).into_iter().map(|warning| warning.text).collect(),
        }
    }
}

pub(super) fn scores_by_name(Scores(scores): &Scores) -> BTreeMap<String, f64> {
    scores.iter().filter_map(|(metric, score)| Some((metric.name(), (*score)?))).collect()
}

/// The run's warnings, with one added if the device ran out of memory.
pub(super) fn warnings(record: &Record, store: &Store) -> Vec<Warning> {
    let mut warnings = record.warnings.clone();
    let is_final_fit_unfinished = record.final_fit_percent.is_some();
    if store.is_temporary() && is_final_fit_unfinished {
        // The usual text advises resuming the run, but the command line cannot resume a run in a temporary store.
        for warning in warnings.iter_mut().filter(|warning| warning.kind == WarningKind::NoFinalFit) {
            warning.text = "training was stopped before the final fit, so this is the validation model".to_owned();
        }
    }
    // Running out of device memory is the only error after which training still returns a run.
    let ran_out_of_memory = record.error.is_some();
    if ran_out_of_memory {
        let text = "the device ran out of memory, so this is the model that had been trained by then";
        warnings.push(Warning::new(WarningKind::OutOfMemory, text));
    }
    warnings
}

/// Passes each round to the caller's callback.
pub(super) struct CallbackObserver<'a> {
    on_round: &'a mut dyn FnMut(&Round) -> ControlFlow<()>,
    metrics: Vec<Metric>,
    is_stopped: bool,
}

impl<'a> CallbackObserver<'a> {
    pub fn new(on_round: &'a mut dyn FnMut(&Round) -> ControlFlow<()>) -> Self {
        Self { on_round, metrics: Vec::new(), is_stopped: false }
    }

    /// `scores` are in the order of `self.metrics`.
    fn scores_by_metric_name(&self, scores: &[Option<f64>]) -> BTreeMap<String, f64> {
        self.metrics.iter().zip(scores).filter_map(|(metric, score)| Some((metric.name(), (*score)?))).collect()
    }
}

impl Observer for CallbackObserver<'_> {
    fn report(&mut self, progress: Progress) {
        match progress {
            // This is sent once, just before the first round.
            Progress::Ready(ready) => self.metrics = ready.metrics,
            Progress::Round(event) => {
                let round = Round {
                    number: event.round,
                    seconds: event.seconds,
                    train: self.scores_by_metric_name(&event.train),
                    valid: self.scores_by_metric_name(&event.valid),
                };
                self.is_stopped |= (self.on_round)(&round).is_break();
            }
            _ => {}
        }
    }

    fn should_stop(&self) -> bool {
        self.is_stopped
    }
}
