//! Starts a run: a new one, or a replay, continuation or refit of a stored one.

use std::path::Path;

use crate::config::{Config, DeviceChoice};
use crate::engine::backend::several_devices_error;
use crate::runs::{self, NewRun, Record, RunId, Store};
use crate::support::error::{Error, Result};

/// What to train. A `device` of `None` keeps the device of the stored run.
pub enum TrainRequest<'a> {
    New(&'a Config),
    /// Searches for hyperparameters within the budget of `tune.time` or `tune.trials`, and builds an ensemble of the
    /// best trials.
    Tune(&'a Config),
    /// Trains a stored run again from the start, to check that it is reproducible. When it ends,
    /// [`Record::replay_verdict`] says whether the model is the same.
    Replay {
        id: &'a RunId,
        device: Option<DeviceChoice>,
        /// `KEY=VALUE` settings that say where the data is now.
        path_overrides: &'a [String],
    },
    /// Like [`TrainRequest::Replay`], but the run is described by an exported config file.
    ReplayConfig {
        path: &'a Path,
        device: Option<DeviceChoice>,
        path_overrides: &'a [String],
    },
    /// Continues a run, after applying the `KEY=VALUE` settings in `changes`.
    Resume {
        id: &'a RunId,
        device: Option<DeviceChoice>,
        changes: &'a [String],
    },
    /// Trains a run's config again on all the rows, for the number of rounds that was best in validation.
    Refit {
        id: &'a RunId,
        device: Option<DeviceChoice>,
    },
}

/// Checks the request and saves the run in the store. The caller then trains it in this process or in a worker.
pub fn create_run(store: &Store, request: TrainRequest) -> Result<NewRun> {
    match request {
        TrainRequest::New(config) => {
            if store.is_temporary() {
                require_single_process(config)?;
            }
            store.create(config)
        }
        TrainRequest::Tune(config) => runs::create_tuned_run(store, config),
        TrainRequest::Replay { id, device, path_overrides } => runs::create_replay(store, id, device, path_overrides),
        TrainRequest::ReplayConfig { path, device, path_overrides } => {
            runs::create_config_replay(store, path, device, path_overrides)
        }
        TrainRequest::Resume { id, device, changes } => runs::create_resume(store, id, device, changes),
        TrainRequest::Refit { id, device } => runs::create_refit(store, id, device),
    }
}

/// Starts the run in a worker process, and returns once the worker has started. Any later failure, including bad data,
/// is stored in the run's record.
pub fn launch(store: &Store, request: TrainRequest) -> Result<Record> {
    create_run(store, request)?.detach()
}

/// Refuses distributed training. A run in a temporary store needs this check, since the other processes (MPI ranks)
/// would be unable to read its input tables.
fn require_single_process(config: &Config) -> Result<()> {
    if config.ranks.is_some_and(|ranks| ranks > 1) {
        return Err(Error::input("a run that is not stored trains on one device. Unset ranks, or train in a store"));
    }
    match config.device {
        DeviceChoice::SeveralGpus(_) => Err(several_devices_error(config.device)),
        _ => Ok(()),
    }
}
