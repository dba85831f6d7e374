//! Starts a sweep (a set of runs that vary some settings of one config): creates a new one, or resumes an interrupted
//! one.

use crate::config::{Config, DeviceChoice};
use crate::runs::{self, NewSweep, Store, Sweep, SweepId};
use crate::support::error::{Error, Result};

pub enum SweepRequest<'a> {
    New(&'a Config),
    /// Continues the most recent sweep of exactly this config if it was interrupted, and otherwise starts a new one.
    ResumeOrNew(&'a Config),
    /// Continues the sweep `id`. A sweep's settings cannot change, so the request is refused if it has a `device`, or
    /// any `KEY=VALUE` settings in `changes`.
    Resume {
        id: &'a SweepId,
        device: Option<DeviceChoice>,
        changes: &'a [String],
    },
}

/// Checks the request and saves the sweep in the store. The caller then runs it in this process or in a worker.
pub fn create(store: &Store, request: SweepRequest) -> Result<NewSweep> {
    match request {
        SweepRequest::New(config) => NewSweep::create(store, config),
        SweepRequest::ResumeOrNew(config) => match runs::unfinished_sweep(store, config)? {
            Some(sweep) => NewSweep::resume(store, &sweep.id),
            None => NewSweep::create(store, config),
        },
        SweepRequest::Resume { id, device: None, changes: [] } => NewSweep::resume(store, id),
        SweepRequest::Resume { id, .. } => Err(Error::input(format!(
            "sweep {id} goes on with the settings that it has. To change one, start another sweep, or resume a trial"
        ))),
    }
}

/// Starts the sweep in a worker process, and returns once the worker has started. Any later failure is stored in the
/// sweep's record.
pub fn launch(store: &Store, request: SweepRequest) -> Result<Sweep> {
    create(store, request)?.detach()
}
