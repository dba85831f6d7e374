//! Starts a worker: a process that trains a run or sweep, and outlives the process that started it.

use std::io::{self, Read};
use std::path::PathBuf;
use std::process::Stdio;

use crate::runs::store::folders::EntryKind;
use crate::runs::store::lock::{self, WorkerLock};
use crate::runs::{NewRun, Record, Status, Store, hothouse_command};
use crate::support::error::{Error, Result};
use crate::support::out_of_memory;
use crate::support::verbose_flag;

/// The hidden subcommand that a detached worker runs.
pub const WORKER_COMMAND: &str = "__worker";

/// Undoes the launch of a run that was rejected before its first round, and returns `error`. A new run is deleted, and
/// a resumed one has its error cleared. `launch_record` is the run's record as it was at launch.
pub fn undo_launch(store: &Store, launch_record: &Record, error: Error) -> Error {
    let Ok(record) = store.record_without_liveness_check(&launch_record.id) else { return error };
    let is_resume = launch_record.is_starting_to_resume();
    // A resume is counted only when its first round begins.
    let has_resume_begun = record.resume_count != launch_record.resume_count;
    let is_rejection = matches!(error, Error::Input(_) | Error::Device(_));
    // Cleanup failures are ignored, because the original error is the one to report.
    if is_resume && !has_resume_begun && record.status != Status::Failed {
        store.save_record(&Record { error: None, ..record }).ok();
    } else if !is_resume && !record.has_reached_first_round() && is_rejection {
        store.delete_and_free_id(&record.id).ok();
    }
    error
}

/// Starts a worker process that inherits the lock of a run or sweep, and returns once the worker is ready.
pub fn spawn_worker(store: &Store, id: &str, lock: WorkerLock) -> Result<()> {
    let spawned = verbose_flag::forward_verbose_flag(&mut hothouse_command())
        .args([WORKER_COMMAND, id, "--store"])
        .arg(store.root())
        // The lock file becomes the worker's standard input, so the worker inherits the lock.
        .stdin(lock.hand_over())
        .stdout(Stdio::piped())
        .stderr(lock::open_private_for_append(&store.log_path(id)?)?)
        .spawn();
    let mut worker = spawned.map_err(|error| Error::other(format!("cannot start a worker for {id}: {error}")))?;
    // The worker writes to this pipe once it has its own Unix session and is safe from SIGHUP.
    if let Some(pipe) = worker.stdout.take() {
        io::copy(&mut pipe.take(1), &mut io::sink()).ok();
    }
    // Unless a thread waits for it, a worker that ends stays a zombie process for as long as this process runs.
    std::thread::spawn(move || worker.wait());
    Ok(())
}

pub fn worker_died_error(store: &Store, id: &str) -> Error {
    let noun = EntryKind::of(id).noun();
    let error_from_log_file = |log_path: PathBuf| {
        if std::fs::read(&log_path).is_ok_and(|text| text.ends_with(out_of_memory::MESSAGE.as_bytes())) {
            return Error::device(out_of_memory::MESSAGE.trim_start_matches("error: ").trim_end());
        }
        Error::other(format!("the worker of {noun} {id} died. See {}", log_path.display()))
    };
    store.log_path(id).map_or_else(|error| error, error_from_log_file)
}

impl NewRun {
    /// Undoes the run's creation or resumption (see [`undo_launch()`]), and returns `error`.
    pub fn undo_launch(self, error: Error) -> Error {
        undo_launch(&self.store, &self.record, error)
    }

    /// Hands the run to a worker, and waits until the first round begins, a tuning trial ends, or the run has to wait
    /// for a device. Bad input is therefore reported by this call, and leaves no run behind.
    pub fn detach_when_started(self) -> Result<Record> {
        let (store, launch_record) = (self.store.clone(), self.record.clone());
        self.detach()?;
        // A recommender's hyperparameter search comes before its first round, so a finished trial also counts as a
        // start.
        let trial_count = |record: &Record| record.tune.as_ref().map_or(0, |tuning| tuning.trial_count);
        let has_started = |record: &Record| {
            (record.has_reached_first_round() && !record.is_starting_to_resume())
                || trial_count(record) > trial_count(&launch_record)
        };
        let record = store.wait(&launch_record.id, |record| has_started(record) || record.wait_reason.is_some())?;
        match &record.error {
            Some(failure) => Err(undo_launch(&store, &launch_record, failure.into())),
            None if record.status == Status::Died => Err(worker_died_error(&store, &record.id)),
            None => Ok(record),
        }
    }

    /// Hands the run to a worker, and returns once the worker is up.
    pub fn detach(self) -> Result<Record> {
        let Self { store, record, lock } = self;
        spawn_worker(&store, &record.id, lock).inspect_err(|_| {
            let is_new_run = !record.is_starting_to_resume();
            if is_new_run {
                store.delete_and_free_id(&record.id).ok();
            }
        })?;
        store.record(&record.id)
    }
}
