//! Starts a run: a new one, or a replay, continuation or refit of a stored one.

use crate::config::{Config, DeviceChoice};
use crate::runs::{self, NewRun, Record, Store};
use crate::support::error::Result;

/// A `device` of `None` keeps the stored run's.
pub enum TrainRequest<'a> {
    New(&'a Config),
    /// Trains a run again. When it ends, [`Record::verdict`] says whether the model is the same.
    Replay {
        id: &'a str,
        device: Option<DeviceChoice>,
    },
    /// Continues a run, after applying the `KEY=VALUE` settings in `changes`.
    Resume {
        id: &'a str,
        device: Option<DeviceChoice>,
        changes: &'a [String],
    },
    /// Trains a run's config on all the rows, for its best number of rounds.
    Refit {
        id: &'a str,
        device: Option<DeviceChoice>,
    },
}

/// Checks the request and stores the run, which the caller then trains in this process or in a worker.
pub fn create(store: &Store, request: TrainRequest) -> Result<NewRun> {
    match request {
        TrainRequest::New(config) => store.create(config),
        TrainRequest::Replay { id, device } => runs::create_replay(store, id, device),
        TrainRequest::Resume { id, device, changes } => runs::create_resume(store, id, device, changes),
        TrainRequest::Refit { id, device } => runs::create_refit(store, id, device),
    }
}

/// Starts the run in a worker, and returns once the worker is up. Whatever goes wrong after that, bad data included,
/// shows in the run's record.
pub fn launch(store: &Store, request: TrainRequest) -> Result<Record> {
    create(store, request)?.detach()
}
