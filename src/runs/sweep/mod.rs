//! A sweep is a set of runs, called trials, that share one config but vary some of its settings. One worker process
//! trains them all.

mod defaults;
mod ranking;
mod sweep_worker;
mod trials;

use std::path::Path;

use chrono::{DateTime, Utc};
use serde::{Deserialize, Serialize};

pub(super) use self::sweep_worker::SweepWorker;
use super::record::{self, Failure};
use super::store::folders::EntryKind;
use super::store::lock::WorkerLock;
use super::worker::{launch, ranks};
use super::{PairedDifference, ProgressDisplay, Record, Status, Store};
use crate::config::{Config, SweepMethod};
use crate::runs::{RunId, SweepId};
use crate::support::error::{Error, Result};

/// The contents of `sweep.json`, so its fields are a stored format. The trials are ordinary runs, whose records have
/// the sweep's id.
#[derive(Debug, Clone, PartialEq, Default, Serialize, Deserialize)]
pub struct Sweep {
    /// The version of the stored format.
    pub format: u32,
    pub id: SweepId,
    pub name: String,
    pub status: Status,
    pub method: SweepMethod,
    /// The total number of trials planned.
    pub trials: u32,
    /// The settings that are swept.
    pub axes: Vec<SweptKey>,
    /// The keys of the settings that the user set, rather than left to their defaults.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub explicit_settings: Option<Vec<String>>,
    /// For successive halving, the number of rounds that a trial has trained by the end of each rung (stage).
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub rungs: Vec<u32>,
    /// For successive halving, the numbers of the trials that were promoted to each rung after the first.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub promoted: Vec<Vec<u32>>,
    /// The winner's id, once the sweep has finished.
    pub best: Option<RunId>,
    /// The score of the sweep's config with none of the swept settings changed. Set once the trials have been trained.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub default_score: Option<f64>,
    /// The best trial's score minus `default_score`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub against_defaults: Option<PairedDifference>,
    /// Set once the data has been read.
    pub data_hash: Option<String>,
    pub created: DateTime<Utc>,
    pub ended: Option<DateTime<Utc>>,
    /// Why the sweep is waiting in the queue, if it is.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub waiting: Option<String>,
    /// The worker's process id.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub pid: Option<u32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub error: Option<Failure>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct SweptKey {
    pub key: String,
    /// Whether the values were drawn on a log scale, and so are best plotted on one.
    #[serde(rename = "log")]
    pub is_log_scale: bool,
}

/// A stored sweep, new or resumed, that is locked and ready to be run.
pub struct NewSweep {
    store: Store,
    sweep: Sweep,
    lock: WorkerLock,
    is_resumed: bool,
}

impl Sweep {
    /// This sweep's trials among `runs`, best first. Trials with no score yet come last.
    pub fn leaderboard<'a>(&self, runs: &'a [Record]) -> Vec<&'a Record> {
        let mut trials = Vec::from_iter(runs.iter().filter(|run| run.sweep.as_ref() == Some(&self.id)));
        trials.sort_by(|one, other| one.cmp_best_first(other));
        trials
    }

    /// Whether the sweep ended without finishing.
    pub fn can_resume(&self) -> bool {
        !self.status.is_queued_or_running() && self.status != Status::Finished
    }
}

impl Record {
    /// The value that this trial has for a swept setting, as a person would type it.
    pub fn swept_value_text(&self, key: &str) -> String {
        self.swept_values
            .get(key)
            .map(|value| value.as_str().map_or_else(|| value.to_string(), str::to_owned))
            .unwrap_or_default()
    }
}

/// The most recent sweep with exactly this config, if it ended without finishing.
pub fn unfinished_sweep(store: &Store, config: &Config) -> Result<Option<Sweep>> {
    let config_toml = with_absolute_paths(config).to_toml();
    let has_same_config = |id: &String| store.config(id).is_ok_and(|stored| stored.to_toml() == config_toml);
    let most_recent =
        store.ids(EntryKind::Sweeps)?.into_iter().rfind(has_same_config).and_then(|id| store.sweep(&id).ok());
    Ok(most_recent.filter(Sweep::can_resume))
}

/// Deletes sweep `id` and its trials if it could not start: the sweep is new, `error` is about its input or its device,
/// and no trial has begun a round. Always returns `error`.
fn discard_if_rejected(store: &Store, id: &str, is_resumed: bool, error: Error) -> Error {
    let Ok(trials) = store.trials(id) else { return error };
    let is_rejected = matches!(error, Error::Input(_) | Error::Device(_));
    if is_rejected && !is_resumed && trials.iter().all(|trial| trial.started.is_none()) {
        for entry_id in trials.iter().map(|trial| trial.id.as_str()).chain([id]) {
            store.delete_and_free_id(entry_id).ok();
        }
    }
    error
}

impl NewSweep {
    pub fn create(store: &Store, config: &Config) -> Result<Self> {
        // A sweep cannot be distributed over several MPI ranks.
        ranks::require_single_rank(config, "a sweep")?;
        let config = with_absolute_paths(config);
        let known_trial_count = config.trials_known_in_advance()?.len() as u32;
        let trial_count = config.planned_trial_count(known_trial_count);
        let axes = config
            .sweep
            .values
            .iter()
            .map(|axis| SweptKey { key: axis.key.to_owned(), is_log_scale: axis.is_logarithmic() });
        let sweep = Sweep {
            format: record::RECORD_FORMAT_VERSION,
            name: Record::new(&config).name,
            method: config.sweep.resolved_method(),
            trials: trial_count,
            axes: axes.collect(),
            explicit_settings: Some(config.explicit_keys()),
            rungs: config.rounds_per_rung(trial_count),
            created: record::now(),
            ..Sweep::default()
        };
        let (sweep, lock) =
            store.create_entry(EntryKind::Sweeps, &config, |id| Sweep { id: SweepId::new(id), ..sweep })?;
        Ok(Self { store: store.clone(), sweep, lock, is_resumed: false })
    }

    pub fn resume(store: &Store, id: &SweepId) -> Result<Self> {
        let lock = store.lock_for_worker(id)?;
        let sweep = store.sweep_without_liveness_check(id)?;
        if sweep.status == Status::Finished {
            return Err(Error::input(format!(
                "sweep {id} has finished. To extend its winner: hothouse resume {id}/best --set model.rounds=N"
            )));
        }
        let sweep = Sweep { status: Status::Queued, waiting: None, error: None, ended: None, ..sweep };
        store.save_sweep(&sweep)?;
        Ok(Self { store: store.clone(), sweep, lock, is_resumed: true })
    }

    /// The sweep's id, if it is being resumed.
    pub fn resumed_id(&self) -> Option<&SweepId> {
        self.is_resumed.then_some(&self.sweep.id)
    }

    /// Runs the sweep in this process, and installs signal handlers that stop it. Returns the sweep, and whether a
    /// signal stopped it.
    pub fn run_in_foreground(self, display: &mut dyn ProgressDisplay) -> Result<(Sweep, bool)> {
        let mut worker = SweepWorker::in_this_process(&self.store, self.sweep.clone())?;
        worker
            .run(display)
            .map_err(|error| discard_if_rejected(&self.store, &self.sweep.id, self.is_resumed, error))?;
        Ok(worker.into_result())
    }

    /// Hands the sweep to a background worker, and waits until the data has been read or the sweep has to wait for a
    /// device. Bad input is therefore reported by this call.
    pub fn detach_when_started(self) -> Result<Sweep> {
        let (store, is_resumed) = (self.store.clone(), self.is_resumed);
        let id = self.detach()?.id;
        // The data's hash is recorded once the data has been read.
        let has_read_data = |sweep: &Sweep| sweep.status == Status::Running && sweep.data_hash.is_some();
        let sweep = store.wait_for_sweep(&id, |sweep| has_read_data(sweep) || sweep.waiting.is_some())?;
        match &sweep.error {
            Some(failure) => Err(discard_if_rejected(&store, &id, is_resumed, failure.into())),
            None if sweep.status == Status::Died => Err(launch::worker_died_error(&store, &id)),
            None => Ok(sweep),
        }
    }

    /// Hands the sweep to a background worker, and returns once the worker has started.
    pub fn detach(self) -> Result<Sweep> {
        launch::spawn_worker(&self.store, &self.sweep.id, self.lock)?;
        self.store.sweep(&self.sweep.id)
    }
}

fn with_absolute_paths(config: &Config) -> Config {
    let mut config = config.clone();
    config.resolve_paths(Path::new("."));
    config
}
