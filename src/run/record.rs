//! What is known about a run: `run.json` in the store, and what `--json` prints. It is a stored
//! format: add fields with defaults, and never rename one.

use chrono::{DateTime, SubsecRound, Utc};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::final_fit::FinalFit;
use super::replay::{Change, Original};
use super::scores::{Metrics, Scores};
use super::validation::{CrossValidation, Fold};
use crate::backend::DeviceInfo;
use crate::config::{Config, Metric, ModelKind, Objective};
use crate::data::{Detected, LogCounts, PartsFacts, RowCounts};
use crate::error::Error;
use crate::factors::stored::Closeness;
use crate::memory::Streaming;
use crate::progress::Ending;

pub(super) const FORMAT: u32 = 1;
pub(super) const VERSION: &str = env!("CARGO_PKG_VERSION");

#[derive(Debug, Clone, PartialEq, Default, Serialize, Deserialize)]
pub struct Record {
    pub format: u32,
    pub id: String,
    pub name: String,
    #[serde(default)]
    pub tags: Vec<String>,
    pub note: Option<String>,
    pub status: Status,
    /// Why it is still queued, as a clause.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub waiting: Option<String>,
    /// How often it has been resumed. Its journal may have been cut short each time.
    #[serde(default)]
    pub resumes: u32,
    /// From `resume` until the next round begins: the status to go back to if none does.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub resuming: Option<Status>,
    /// For a trial: its sweep's id, its number from 1, and the swept settings by key.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub sweep: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub trial: Option<u32>,
    #[serde(default, skip_serializing_if = "Map::is_empty")]
    pub values: Map<String, Value>,
    #[serde(default)]
    pub kind: ModelKind,
    /// `cpu` or `cuda:N`. This and the device's other facts are unknown until the worker opens it.
    pub device: Option<String>,
    pub device_name: Option<String>,
    /// Why this device, as a clause.
    pub device_reason: Option<String>,
    pub device_uuid: Option<String>,
    /// The device's memory, or the host's for the CPU.
    pub device_bytes: Option<u64>,
    /// Where a launcher started the run: its number of ranks. The device above is rank 0's.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub ranks: Option<u32>,
    /// Where there are several.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub per_rank: Vec<super::Rank>,
    pub data: String,
    pub target: Option<String>,
    pub objective: Option<Objective>,
    /// A log's columns.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub user: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub item: Option<String>,
    /// How the validation rows were chosen, once the data has been read.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub split: Option<super::Split>,
    /// The columns of a log that were guessed from their names, by their settings' keys.
    #[serde(default, skip_serializing_if = "Map::is_empty")]
    pub guessed: Map<String, Value>,
    pub rows: Option<RowCounts>,
    #[serde(default, skip_serializing_if = "PartsFacts::is_empty")]
    pub parts: PartsFacts,
    /// Once a log has been read.
    #[serde(flatten)]
    pub log: Option<LogCounts>,
    /// Rounds trained so far, of the most that the config allows.
    pub rounds: u32,
    pub max_rounds: u32,
    pub best_round: Option<u32>,
    pub ending: Option<Ending>,
    /// Of the model that is served, once one has been saved.
    pub model_hash: Option<String>,
    /// Set if the served model is that of a final fit. The scores and the rounds above are the validation stage's.
    #[serde(rename = "final", skip_serializing_if = "Option::is_none")]
    pub final_fit: Option<FinalFit>,
    /// From the end of the validation stage until the final fit is saved: how much of that fit is done.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub final_percent: Option<u8>,
    /// Of the model that was kept; until then, of the latest round evaluated.
    pub metrics: Metrics,
    /// With `split.folds`, once they have all been trained. The model and `metrics` are the last one's.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub folds: Vec<Fold>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cross_validation: Option<CrossValidation>,
    /// With `metrics.latest`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub latest: Option<super::Latest>,
    /// `split.folds`. Until `folds` is filled in, `metrics` is of one fold alone.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub planned_folds: Option<u32>,
    /// The same in runs whose first metric is measured in the same way on the same rows.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub score_basis: Option<String>,
    #[serde(skip_deserializing, skip_serializing_if = "Option::is_none")]
    pub threshold: Option<super::threshold::SavedThreshold>,
    pub baseline: Scores,
    /// When repeats count as hits: the scores of each user's own most used items.
    #[serde(default, skip_serializing_if = "Scores::is_empty")]
    pub repeat_baseline: Scores,
    /// SVD: of the model that was kept, and until then of the latest round.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub singular_values: Vec<f32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub explained_variance: Option<f64>,
    pub seconds: Seconds,
    pub memory: Memory,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub streaming: Option<Streaming>,
    pub histograms: Histograms,
    pub warnings: Vec<String>,
    pub seed: u64,
    /// The keys of the settings that were set, rather than left to the defaults or the data. 0.1.0 did not record them.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub explicit_settings: Option<Vec<String>>,
    pub data_hash: Option<String>,
    /// Whether the table was found in the store's cache.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub cached: bool,
    /// How the data was read, which a replay repeats.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub detected: Vec<Detected>,
    /// Of Hothouse.
    pub version: String,
    pub created: DateTime<Utc>,
    /// When the data was ready and the first round began.
    pub started: Option<DateTime<Utc>>,
    pub ended: Option<DateTime<Utc>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub pid: Option<u32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub error: Option<Failure>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub refit_of: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub replay_of: Option<Original>,
    /// A replay's verdict, once it has run to its end.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub identical: Option<bool>,
    /// Of two factorizations that are not identical.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub closeness: Option<Closeness>,
    /// For a factorization replayed on another device: the `score_difference` that it may have.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub tolerance: Option<f64>,
    /// How a replay differs from its original.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub changes: Option<Vec<Change>>,
}

impl Record {
    /// A run about to start. The store gives it its id.
    pub(super) fn new(config: &Config) -> Self {
        let data = config.data.path.to_string_lossy();
        let is_log = config.model.kind.trains_on_logs();
        Self {
            format: FORMAT,
            name: config.name.clone().unwrap_or_else(|| super::labels::name_after(&config.data.path)),
            data: data.into_owned(),
            kind: config.model.kind,
            target: config.data.target.clone().filter(|_| !is_log),
            user: config.data.user.clone().filter(|_| is_log),
            item: config.data.item.clone().filter(|_| is_log),
            max_rounds: config.model.rounds,
            planned_folds: Some(config.split.folds).filter(|folds| *folds > 0),
            seed: config.seed,
            explicit_settings: Some(config.explicit_keys()),
            version: VERSION.to_owned(),
            created: now(),
            ..Self::default()
        }
    }

    /// The first metric: its mean over the folds, or on the validation rows, or else on the training rows.
    pub fn headline(&self) -> Option<(Metric, Option<f64>)> {
        self.held_out_scores().0.first().or(self.metrics.train.0.first()).copied()
    }

    /// The means over the folds, or else the scores on the validation rows.
    pub fn held_out_scores(&self) -> &Scores {
        self.cross_validation.as_ref().map_or(&self.metrics.valid, |folds| &folds.mean)
    }

    /// The rows that the headline is of: `valid`, `train`, the `mean` over folds, or `one fold` of them.
    pub fn headline_part(&self) -> &'static str {
        let one_split = if self.planned_folds.is_some() { "one fold" } else { "valid" };
        let held_out = if self.folds.is_empty() { one_split } else { "mean" };
        if self.metrics.valid.0.is_empty() { "train" } else { held_out }
    }

    pub(super) fn note_device(&mut self, device: DeviceInfo) {
        (self.device, self.device_name, self.device_reason) = (Some(device.id), Some(device.name), Some(device.reason));
        (self.device_uuid, self.device_bytes) = (device.uuid, Some(device.total_bytes));
        (self.memory.context_bytes, self.ranks, self.per_rank) = (device.context_bytes, None, Vec::new());
    }

    pub(super) fn set_scores(&mut self, metrics: &[Metric], train: &[Option<f64>], valid: &[Option<f64>]) {
        let is_log = self.kind.trains_on_logs();
        let train = Scores::new(metrics, train, |metric| !is_log || metric == Metric::Loss);
        self.metrics = Metrics { train, valid: Scores::held_out(metrics, valid), ..Metrics::default() };
        (self.folds, self.cross_validation, self.latest) = (Vec::new(), None, None);
    }

    pub(super) fn set_baselines(&mut self, metrics: &[Metric], baseline: &[Option<f64>], repeats: &[Option<f64>]) {
        self.baseline = Scores::held_out(metrics, baseline);
        self.repeat_baseline = Scores::held_out(metrics, repeats);
    }

    /// The hash of the model that was kept, or why there is none.
    pub(super) fn kept_model(&self) -> Result<&str, Error> {
        let id = &self.id;
        self.model_hash.as_deref().ok_or_else(|| {
            Error::input(if self.status.is_active() {
                format!("run {id} has no model yet. Wait for it, or keep what it has so far: hothouse stop {id}")
            } else {
                format!(
                    "run {id} has no model: it {} before it had saved one. To go on with it: hothouse resume {id}",
                    self.status.name()
                )
            })
        })
    }
}

pub(super) fn now() -> DateTime<Utc> {
    Utc::now().trunc_subsecs(3)
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Default, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Status {
    /// Its worker is starting, or waits for a device.
    #[default]
    Queued,
    Running,
    Finished,
    Stopped,
    Failed,
    /// The worker went away without recording an end.
    Died,
}

impl Status {
    pub fn name(self) -> &'static str {
        match self {
            Self::Queued => "queued",
            Self::Running => "running",
            Self::Finished => "finished",
            Self::Stopped => "stopped",
            Self::Failed => "failed",
            Self::Died => "died",
        }
    }

    pub fn is_active(self) -> bool {
        matches!(self, Self::Queued | Self::Running)
    }

    /// The status that work ends in, and its error. The flag says whether a stop cut it short.
    pub(super) fn after(work: Result<bool, Error>) -> (Self, Result<(), Error>) {
        match work {
            Ok(false) => (Self::Finished, Ok(())),
            Ok(true) | Err(Error::Interrupted) => (Self::Stopped, Ok(())),
            Err(error) => (Self::Failed, Err(error)),
        }
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Default, Serialize, Deserialize)]
pub struct Seconds {
    pub load: f64,
    pub prepare: f64,
    pub train: f64,
    pub evaluate: f64,
    #[serde(default)]
    pub save: f64,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub final_fit: Option<f64>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Default, Serialize, Deserialize)]
pub struct Memory {
    pub predicted_bytes: Option<u64>,
    pub peak_bytes: u64,
    /// What the worker held on its GPU before the first allocation.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub context_bytes: Option<u64>,
    /// The most that was seen in the worker's readings. NVML's is absent where it cannot tell the worker's share.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub nvml_bytes: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub resident_bytes: Option<u64>,
}

impl Memory {
    pub(super) fn note_peak(&mut self, bytes: u64) {
        self.peak_bytes = self.peak_bytes.max(bytes);
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Default, Serialize, Deserialize)]
pub struct Histograms {
    pub slots: u32,
    pub peak: u32,
    pub evictions: u64,
    pub rebuilds: u64,
}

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
        Self::of_exit_code(failure.exit_code, failure.message.clone())
    }
}
