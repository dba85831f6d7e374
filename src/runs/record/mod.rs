//! A run's record: its status, data, device and scores. It is serialized as `run.json` in the store, a stored format:
//! give each new field a default, and never change a serialized name. `json.rs` has what `--json` prints.

pub(super) mod comparability;
pub(super) mod json;
pub(super) mod scores;
pub(super) mod split;

use std::collections::BTreeMap;

use chrono::{DateTime, SubsecRound, Utc};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};
use strum::IntoStaticStr;

use self::scores::{Scores, ScoresBySplit};
use super::retrain::replay::{ReplayChange, ReplayOriginal};
use super::stages::FoldRecord;
use super::store::labels;
use super::store::threshold::SavedThreshold;
use super::worker::cross_validation::CrossValidation;
use super::worker::final_fit::FinalFit;
use super::{OutOfTimeEvaluation, RankRecord, ValidationSplit};
use crate::config::{Config, Metric, ModelKind, Objective, UNLIMITED_ROUNDS};
use crate::data::{DetectedProperty, InteractionCounts, RowCounts, SplitSummary};
use crate::engine::backend::DeviceInfo;
use crate::engine::memory::StreamingStats;
use crate::engine::progress::StopReason;
use crate::engine::recommenders::stored::ModelAgreement;
use crate::runs::{RunId, SweepId};
use crate::support::error::{Error, Result};
use crate::support::units;
use crate::support::warning::Warning;

pub(super) const RECORD_FORMAT_VERSION: u32 = 1;
pub(super) const HOTHOUSE_VERSION: &str = env!("CARGO_PKG_VERSION");

#[derive(Debug, Clone, PartialEq, Default, Serialize, Deserialize)]
pub struct Record {
    pub format: u32,
    pub id: RunId,
    pub name: String,
    pub tags: Vec<String>,
    pub note: Option<String>,
    pub status: Status,
    /// Why the run is still queued, as a clause to insert in a sentence.
    #[serde(rename = "waiting", skip_serializing_if = "Option::is_none")]
    pub wait_reason: Option<String>,
    /// The number of times that the run has been resumed. Each resume may have truncated the journal, which is the
    /// run's file of progress events.
    #[serde(rename = "resumes")]
    pub resume_count: u32,
    /// The status to restore if a resumed run ends before it begins a round. It is `Some` from when the run is resumed
    /// until its next round begins.
    #[serde(rename = "resuming", skip_serializing_if = "Option::is_none")]
    pub status_before_resume: Option<Status>,
    /// The sweep that the run is a trial of, if any.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub sweep: Option<SweepId>,
    /// The run's trial number in its sweep, from 1.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub trial: Option<u32>,
    /// For a sweep's trial, the value of each swept setting, by the setting's key.
    #[serde(rename = "values", default, skip_serializing_if = "Map::is_empty")]
    pub swept_values: Map<String, Value>,
    /// Set if the `tune` command created the run. Such a run searches for good settings before it trains its model.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub tune: Option<super::search::TuningProgress>,
    /// Whether the model averages several boosted models, which the config's `tune.members` lists. Such a run first
    /// trains one model with the untuned settings. Its learning curves, `rounds`, `best_round` and
    /// `metrics.out_of_time` describe that first model.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_ensemble: bool,
    pub kind: ModelKind,
    /// `cpu` or `cuda:N`. This and the device's other details are unknown until the worker opens it.
    pub device: Option<String>,
    pub device_name: Option<String>,
    /// Why this device was chosen, as a clause to insert in a sentence.
    pub device_reason: Option<String>,
    pub device_uuid: Option<String>,
    /// The device's memory, or the host's for the CPU.
    pub device_bytes: Option<u64>,
    /// The number of ranks (processes), if an MPI launcher started the run. The device fields above describe rank 0.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub ranks: Option<u32>,
    /// Details of each rank, if there are several.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub per_rank: Vec<RankRecord>,
    /// The path of the data.
    pub data: String,
    pub target: Option<String>,
    pub objective: Option<Objective>,
    /// The user and item columns of an interaction log.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub user: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub item: Option<String>,
    /// How the validation rows were chosen, once the data has been read.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub split: Option<ValidationSplit>,
    /// The columns of an interaction log whose roles were guessed from their names. Each is keyed by its setting, such
    /// as `data.user`.
    #[serde(rename = "guessed", default, skip_serializing_if = "Map::is_empty")]
    pub guessed_columns: Map<String, Value>,
    /// The row counts, once the data has been read.
    pub rows: Option<RowCounts>,
    /// The row count, date range and positive examples of the training, validation and test sets.
    #[serde(rename = "parts", default, skip_serializing_if = "SplitSummary::is_empty")]
    pub split_summary: SplitSummary,
    /// Counts from the interaction log, once it has been read.
    #[serde(flatten)]
    pub interaction_counts: Option<InteractionCounts>,
    /// The rounds trained so far. `max_rounds` is the config's limit.
    pub rounds: u32,
    pub max_rounds: u32,
    pub best_round: Option<u32>,
    /// Why training ended.
    pub ending: Option<StopReason>,
    /// The hash of the run's model, once one has been saved.
    pub model_hash: Option<String>,
    /// Set if the saved model comes from a final fit, which trains again on every row after validation. The scores and
    /// the rounds above are then the validation stage's.
    #[serde(rename = "final", skip_serializing_if = "Option::is_none")]
    pub final_fit: Option<FinalFit>,
    /// The progress of the final fit. It is `Some` from the end of the validation stage until the final model is saved.
    #[serde(rename = "final_percent", skip_serializing_if = "Option::is_none")]
    pub final_fit_percent: Option<u8>,
    /// The scores of the saved model or, until there is one, of the latest evaluated round.
    pub metrics: ScoresBySplit,
    /// The results of each cross-validation fold, once all are trained. Unless the folds' predictions are pooled into
    /// one score, the model and `metrics` are those of the last fold.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub folds: Vec<FoldRecord>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cross_validation: Option<CrossValidation>,
    /// How the out-of-time score (from training on earlier rows and scoring later ones) was measured, if it was.
    #[serde(rename = "latest", skip_serializing_if = "Option::is_none")]
    pub out_of_time: Option<OutOfTimeEvaluation>,
    /// The number of folds that `split.folds` asked for. Until `folds` is filled in, `metrics` describes a single fold.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub planned_folds: Option<u32>,
    /// The number of the fold that is being trained, from 1. A run trains its highest-numbered fold before the others,
    /// and this is still `None` during that fold.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub current_fold: Option<u32>,
    /// A hash that is equal for runs whose first metric is measured in the same way on the same rows.
    #[serde(rename = "score_basis", skip_serializing_if = "Option::is_none")]
    pub score_conditions_hash: Option<String>,
    /// The decision threshold, which is stored in a file of its own.
    #[serde(skip)]
    pub threshold: Option<SavedThreshold>,
    /// The validation scores of a constant prediction or, for a recommender, of the most popular items.
    pub baseline: Scores,
    /// The scores of recommending the recently popular items. It is measured only if the interaction log has times.
    #[serde(default, skip_serializing_if = "Scores::is_empty")]
    pub recent_baseline: Scores,
    /// The scores of recommending to each user the items that the user has used most. It is measured only if an item
    /// from the user's history can count as a hit.
    #[serde(default, skip_serializing_if = "Scores::is_empty")]
    pub repeat_baseline: Scores,
    /// A recommender's baselines on its test set, keyed by the name of the baseline's model kind.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub test_baselines: BTreeMap<String, Scores>,
    /// SVD only: the singular values of the saved model or, until there is one, of the latest round.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub singular_values: Vec<f32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub explained_variance: Option<f64>,
    pub seconds: StageSeconds,
    pub memory: MemoryUse,
    /// Set if the data did not fit in device memory, and was streamed from the host.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub streaming: Option<StreamingStats>,
    #[serde(rename = "histograms")]
    pub histogram_pool: HistogramPoolUse,
    #[serde(flatten, with = "crate::support::warning::with_kinds")]
    pub warnings: Vec<Warning>,
    pub seed: u64,
    /// The keys of the settings that were set, rather than left to the defaults or the data. Hothouse 0.1.0 did not
    /// record them.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub explicit_settings: Option<Vec<String>>,
    pub data_hash: Option<String>,
    /// Whether the table was found in the store's cache.
    #[serde(rename = "cached", default, skip_serializing_if = "std::ops::Not::not")]
    pub was_data_cached: bool,
    /// The file format settings that were detected, which a replay uses again.
    #[serde(rename = "detected", default, skip_serializing_if = "Vec::is_empty")]
    pub detected_formats: Vec<DetectedProperty>,
    /// The version of Hothouse that trained the run.
    pub version: String,
    pub created: DateTime<Utc>,
    /// When the data was ready and the first round began.
    pub started: Option<DateTime<Utc>>,
    pub ended: Option<DateTime<Utc>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub pid: Option<u32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub error: Option<Failure>,
    /// If this run is a refit, which trains another run's config again on every row, the id of that other run.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub refit_of: Option<RunId>,
    /// The library and the file that the model came from, if it was not trained here.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub imported_from: Option<String>,
    /// Set if this run is a replay: it trains another run again to check that the model is the same.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub replay_of: Option<ReplayOriginal>,
    /// Whether a replay produced the same model as its original. Set once the replay has finished.
    #[serde(rename = "identical", skip_serializing_if = "Option::is_none")]
    pub is_replay_identical: Option<bool>,
    /// How closely a replayed factorization agrees with its original, if they are not identical.
    #[serde(rename = "closeness", skip_serializing_if = "Option::is_none")]
    pub replay_agreement: Option<ModelAgreement>,
    /// The largest [`ModelAgreement::score_difference`] accepted for a factorization replayed on another device.
    #[serde(rename = "tolerance", skip_serializing_if = "Option::is_none")]
    pub replay_tolerance: Option<f64>,
    /// How a replay differs from its original.
    #[serde(rename = "changes", skip_serializing_if = "Option::is_none")]
    pub replay_changes: Option<Vec<ReplayChange>>,
}

impl Record {
    /// A run about to start. The store gives it its id.
    pub(super) fn new(config: &Config) -> Self {
        let data = config.data.path.to_string_lossy();
        let uses_interactions = config.model.kind.uses_interactions();
        Self {
            format: RECORD_FORMAT_VERSION,
            name: config.name.clone().unwrap_or_else(|| labels::default_run_name(&config.data.path)),
            data: data.into_owned(),
            is_ensemble: config.is_ensemble(),
            kind: config.model.kind,
            target: config.data.target.clone().filter(|_| !uses_interactions),
            user: config.data.user.clone().filter(|_| uses_interactions),
            item: config.data.item.clone().filter(|_| uses_interactions),
            max_rounds: config.model.rounds,
            planned_folds: Some(config.split.folds).filter(|folds| *folds > 0),
            seed: config.seed,
            explicit_settings: Some(config.explicit_keys()),
            version: HOTHOUSE_VERSION.to_owned(),
            created: now(),
            ..Self::default()
        }
    }

    /// The first metric with its score: the mean over the folds if there are any, or else the validation score, or else
    /// the training score.
    pub fn primary_score(&self) -> Option<(Metric, Option<f64>)> {
        self.held_out_scores().first().or(self.metrics.train.first())
    }

    /// The means over the folds, or else the scores on the validation rows.
    pub fn held_out_scores(&self) -> &Scores {
        self.cross_validation.as_ref().map_or(&self.metrics.valid, |cross_validation| &cross_validation.mean)
    }

    /// Which rows the primary score was measured on: `valid`, `train`, the `mean` over folds, or `one fold`.
    pub fn primary_score_label(&self) -> &'static str {
        let one_split_label = if self.planned_folds.is_some() { "one fold" } else { "valid" };
        let held_out_label = if self.folds.is_empty() { one_split_label } else { "mean" };
        if self.metrics.valid.is_empty() { "train" } else { held_out_label }
    }

    /// Whether `metrics.valid` is the score of every fold's predictions together, rather than of the last fold's.
    pub fn has_pooled_fold_scores(&self) -> bool {
        self.cross_validation.as_ref().is_some_and(|cross_validation| cross_validation.pooled)
    }

    /// The maximum number of rounds, or `None` if only early stopping is meant to end the run.
    pub fn round_limit(&self) -> Option<u32> {
        Some(self.max_rounds).filter(|&rounds| rounds != UNLIMITED_ROUNDS)
    }

    /// Whether the run's curves are those of the untuned settings, rather than of the model that the run makes.
    pub fn has_untuned_curves(&self) -> bool {
        self.is_ensemble || (self.tune.is_some() && self.kind.has_trees())
    }

    /// The total rounds of an ensemble's members, once they have been trained.
    pub fn ensemble_rounds(&self) -> Option<u32> {
        self.final_fit.filter(|_| self.is_ensemble).map(|final_fit| final_fit.rounds)
    }

    /// The number of rounds to show for the run: its ensemble's total if it has one, and otherwise the rounds trained
    /// so far.
    pub fn rounds_to_show(&self) -> u32 {
        self.ensemble_rounds().unwrap_or(self.rounds)
    }

    /// Such as `120/500` or `120 of 500`, or `120` if there is no limit.
    pub fn rounds_and_limit_text(&self, separator: &str) -> String {
        if let Some(rounds) = self.ensemble_rounds() {
            return rounds.to_string();
        }
        let limit = self.round_limit().map(|limit| format!("{separator}{limit}"));
        format!("{}{}", self.rounds, limit.unwrap_or_default())
    }

    pub(super) fn set_device(&mut self, device: DeviceInfo) {
        (self.device, self.device_name, self.device_reason) = (Some(device.id), Some(device.name), Some(device.reason));
        (self.device_uuid, self.device_bytes) = (device.uuid, Some(device.total_bytes));
        (self.memory.context_bytes, self.ranks, self.per_rank) = (device.context_bytes, None, Vec::new());
    }

    /// Copies the device's details from `other`.
    pub(super) fn copy_device(&mut self, other: &Self) {
        self.device.clone_from(&other.device);
        self.device_name.clone_from(&other.device_name);
        self.device_reason.clone_from(&other.device_reason);
        self.device_uuid.clone_from(&other.device_uuid);
        (self.device_bytes, self.memory.context_bytes) = (other.device_bytes, other.memory.context_bytes);
        (self.ranks, self.per_rank) = (None, Vec::new());
    }

    /// Replaces all the scores, and clears the results of any folds and out-of-time fit. `train` and `valid` have a
    /// value for each of `metrics`.
    pub(super) fn set_scores(&mut self, metrics: &[Metric], train: &[Option<f64>], valid: &[Option<f64>]) {
        let is_recommender = self.kind.is_recommender();
        // A recommender measures only its loss on the training data.
        let train = Scores::new(metrics, train, |metric| !is_recommender || metric == Metric::Loss);
        self.metrics = ScoresBySplit { train, valid: Scores::without_loss(metrics, valid), ..ScoresBySplit::default() };
        (self.folds, self.cross_validation, self.out_of_time) = (Vec::new(), None, None);
    }

    pub(super) fn set_baselines(&mut self, metrics: &[Metric], [baseline, recent, repeats]: [&[Option<f64>]; 3]) {
        self.test_baselines.clear();
        self.recent_baseline = Scores::without_loss(metrics, recent);
        self.baseline = Scores::without_loss(metrics, baseline);
        self.repeat_baseline = Scores::without_loss(metrics, repeats);
    }

    /// The hash of the saved model, or an error that says why there is none.
    pub(super) fn saved_model_hash(&self) -> Result<&str, Error> {
        let id = &self.id;
        self.model_hash.as_deref().ok_or_else(|| {
            Error::input(if self.status.is_queued_or_running() {
                format!("run {id} has no model yet. Wait for it, or keep what it has so far: hothouse stop {id}")
            } else {
                format!(
                    "run {id} has no model: it {} before it had saved one. To continue it: hothouse resume {id}",
                    self.status.name()
                )
            })
        })
    }

    /// Marks `keys` as explicitly set.
    pub(super) fn add_explicit_settings<'a>(&mut self, keys: impl IntoIterator<Item = &'a str>) {
        let Some(explicit_keys) = &mut self.explicit_settings else { return };
        for key in keys {
            if !explicit_keys.iter().any(|known_key| known_key == key) {
                explicit_keys.push(key.to_owned());
            }
        }
    }

    /// Fails unless `hash` is the run's data hash. Changed data is split differently, so its validation rows would
    /// include rows that were trained on.
    pub(super) fn check_data_unchanged(&self, hash: &str) -> Result<()> {
        if self.data_hash.as_deref() == Some(hash) {
            return Ok(());
        }
        Err(Error::input("the data has changed since training, so the run's validation rows cannot be found again"))
    }

    /// The error for a run that ran out of memory and stopped early, but saved its model.
    pub(super) fn out_of_memory_error(&self, shortage: &Warning) -> Error {
        let (id, rounds) = (&self.id, units::counted(self.rounds.into(), "round"));
        Error::device(format!(
            "run {id} ran out of memory after {rounds}: {shortage}.\nIts model is kept. Once there is room: hothouse resume {id}"
        ))
    }

    /// The id that `resume` and the queue know this run by: its sweep's, if it is a trial.
    pub fn sweep_or_run_id(&self) -> &str {
        self.sweep.as_deref().unwrap_or(&self.id)
    }

    /// Whether [`create_resume`](crate::runs::create_resume) accepts this run. To resume a finished run, the user must
    /// also ask for more rounds.
    pub fn can_resume(&self) -> bool {
        !self.status.is_queued_or_running() && self.imported_from.is_none()
    }

    /// Marks an active run as having no worker. If a resume never reached its first round, the earlier status is
    /// restored.
    pub(super) fn mark_worker_gone(&mut self) {
        if self.status.is_queued_or_running() {
            (self.status, self.wait_reason) = (self.status_before_resume.take().unwrap_or(Status::Died), None);
            self.current_fold = None;
            self.warn_of_missing_final_fit();
        }
    }
}

/// The current time, truncated to milliseconds.
pub(super) fn now() -> DateTime<Utc> {
    Utc::now().trunc_subsecs(3)
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Default, Serialize, Deserialize, IntoStaticStr)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum Status {
    /// Its worker is starting, or waits for a device.
    #[default]
    Queued,
    Running,
    Finished,
    Stopped,
    Failed,
    /// The worker exited without recording a final status.
    Died,
}

impl Status {
    pub fn name(self) -> &'static str {
        self.into()
    }

    pub fn is_queued_or_running(self) -> bool {
        matches!(self, Self::Queued | Self::Running)
    }

    /// The final status and error of a run or sweep. `was_stopped` says whether it was stopped before its end, or has
    /// the error that ended it.
    pub(super) fn from_result(was_stopped: Result<bool, Error>) -> (Self, Result<(), Error>) {
        match was_stopped {
            Ok(false) => (Self::Finished, Ok(())),
            Ok(true) | Err(Error::Interrupted) => (Self::Stopped, Ok(())),
            Err(error) => (Self::Failed, Err(error)),
        }
    }
}

/// The time that each stage of a run took.
#[derive(Debug, Clone, Copy, PartialEq, Default, Serialize, Deserialize)]
pub struct StageSeconds {
    pub load: f64,
    pub prepare: f64,
    pub train: f64,
    pub evaluate: f64,
    pub save: f64,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub final_fit: Option<f64>,
}

/// A run's memory use. The predicted and peak bytes are on the training device.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Default, Serialize, Deserialize)]
pub struct MemoryUse {
    pub predicted_bytes: Option<u64>,
    pub peak_bytes: u64,
    /// The GPU memory that the worker held before its first allocation, which is mainly the CUDA context.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub context_bytes: Option<u64>,
    /// The worker's peak GPU memory according to NVML. It is absent if NVML cannot report per-process memory.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub nvml_bytes: Option<u64>,
    /// The worker's peak resident host memory.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub resident_bytes: Option<u64>,
}

impl MemoryUse {
    pub(super) fn raise_peak_to(&mut self, bytes: u64) {
        self.peak_bytes = self.peak_bytes.max(bytes);
    }
}

/// How a run used its histogram pool, in which each slot holds one tree node's histogram.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Default, Serialize, Deserialize)]
pub struct HistogramPoolUse {
    pub slots: u32,
    /// The maximum number of slots in use at once.
    pub peak: u32,
    pub evictions: u64,
    /// How often a node's histogram was summed from its rows instead of found by subtraction, because its parent's
    /// histogram had been evicted.
    pub rebuilds: u64,
}

/// The stored form of the error that ended a run or a sweep.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Failure {
    pub message: String,
    pub exit_code: u8,
}

impl From<&Error> for Failure {
    fn from(error: &Error) -> Self {
        Self { message: error.to_string(), exit_code: error.exit_code() }
    }
}

impl From<&Failure> for Error {
    fn from(failure: &Failure) -> Self {
        Self::from_exit_code(failure.exit_code, failure.message.clone())
    }
}
