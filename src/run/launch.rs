//! Starts a worker process that outlives its launcher.

use std::io::{self, Read};
use std::path::PathBuf;
use std::process::{Command, Stdio};

use super::{NewRun, Record, Status, Store, lock};
use crate::config::{Config, DeviceChoice};
use crate::error::{Error, Result};

/// The hidden subcommand that a detached worker runs.
pub const WORKER_COMMAND: &str = "__worker";

impl Store {
    /// Starts a detached run, and returns once its worker is up. Whatever goes wrong after that,
    /// bad data included, shows in the run's record.
    pub fn launch(&self, config: &Config) -> Result<Record> {
        self.create(config)?.detach()
    }

    /// Starts a detached replay. When it ends, [`Record::verdict`] tells how it went.
    pub fn launch_replay(&self, id: &str, device: Option<DeviceChoice>) -> Result<Record> {
        self.create_replay(id, device)?.detach()
    }

    /// Deletes a run that was refused before its first round, and gives back what ended it.
    pub(super) fn withdraw(&self, record: &Record, error: Error) -> Error {
        if record.started.is_none() && matches!(error, Error::Input(_) | Error::Device(_)) {
            // The refusal matters more than a folder left behind.
            self.discard(&record.id).ok();
        }
        error
    }
}

impl NewRun {
    /// Detaches, but stays until the first round begins, so that bad input is an error here and
    /// leaves no run behind.
    pub fn detach_when_started(self) -> Result<Record> {
        let store = self.store.clone();
        let id = self.detach()?.id;
        let record = store.wait(&id, |record| record.started.is_some())?;
        match &record.error {
            Some(failure) => Err(store.withdraw(&record, failure.into())),
            None if record.status == Status::Died => {
                Err(Error::other(format!("the worker of run {id} died. See {}", store.log_path(&id)?.display())))
            }
            None => Ok(record),
        }
    }

    fn detach(self) -> Result<Record> {
        let Self { store, record, lock } = self;
        let log = lock::open_private(&store.log_path(&record.id)?)?;
        let spawned = Command::new(own_program())
            .args([WORKER_COMMAND, &record.id, "--store"])
            .arg(store.root())
            // The worker holds the run's lock by having it as its standard input.
            .stdin(lock)
            .stdout(Stdio::piped())
            .stderr(log)
            .spawn();
        let mut worker = spawned.map_err(|error| {
            store.discard(&record.id).ok();
            Error::other(format!("cannot start a worker: {error}"))
        })?;
        // The worker lets go of this pipe once it has its own session and is safe from a hang-up.
        if let Some(pipe) = worker.stdout.take() {
            io::copy(&mut pipe.take(1), &mut io::sink()).ok();
        }
        // Without a waiter, each ended worker would be a zombie for as long as the workbench is open.
        std::thread::spawn(move || worker.wait());
        store.record(&record.id)
    }
}

/// After an upgrade or a rebuild the old path is gone, but Linux still has the running program.
fn own_program() -> PathBuf {
    std::env::current_exe().ok().filter(|path| path.exists()).unwrap_or_else(|| "/proc/self/exe".into())
}
