//! Asking a run to stop, by a file in its folder or by a signal to its worker.
//!
//! `stop` uses the file, since a pid may have been reused, or belong to another container or host.

use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, Instant};

use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM};
use signal_hook::flag;

use super::store::STOP;
use super::{Record, Store, Sweep, TICK, lock};
use crate::support::error::{Error, Result};
use crate::support::files;

/// Signals this close together are one request: `timeout` sends its signal twice.
const DUPLICATE_SIGNAL_WINDOW: Duration = Duration::from_secs(1);

impl Store {
    /// Asks a run or a sweep to stop and keep its models, or to leave the queue, and returns at once.
    /// Does nothing if it has ended.
    pub fn request_stop(&self, id: &str) -> Result<()> {
        if self.status(id)?.is_active() {
            lock::open_private(&self.file(id, STOP)?)?;
        }
        Ok(())
    }

    /// Waits until the run has ended or `is_enough` says so.
    pub fn wait(&self, id: &str, is_enough: impl Fn(&Record) -> bool) -> Result<Record> {
        poll(|| self.record(id), |record| !record.status.is_active() || is_enough(record))
    }

    pub fn wait_for_sweep(&self, id: &str, is_enough: impl Fn(&Sweep) -> bool) -> Result<Sweep> {
        poll(|| self.sweep(id), |sweep| !sweep.status.is_active() || is_enough(sweep))
    }
}

fn poll<T>(read: impl Fn() -> Result<T>, is_enough: impl Fn(&T) -> bool) -> Result<T> {
    loop {
        match read()? {
            found if is_enough(&found) => return Ok(found),
            _ => std::thread::sleep(TICK / 5),
        }
    }
}

/// The worker's side.
#[derive(Default)]
pub(super) struct StopRequests {
    file: PathBuf,
    by_file: AtomicBool,
    by_signal: Arc<AtomicBool>,
    first_signal: std::sync::OnceLock<Instant>,
    /// Once set, another Ctrl-C ends the process without waiting for the round.
    exit_on_next_sigint: Arc<AtomicBool>,
}

impl StopRequests {
    /// From now on SIGINT and SIGTERM stop the run rather than the process, and a hang-up does neither.
    pub fn listen(file: PathBuf) -> Result<Self> {
        let requests = Self { file, ..Self::default() };
        flag::register_conditional_default(SIGINT, requests.exit_on_next_sigint.clone())
            .and_then(|_| flag::register(SIGINT, requests.by_signal.clone()))
            .and_then(|_| flag::register(SIGTERM, requests.by_signal.clone()))
            .and_then(|_| flag::register(SIGHUP, Arc::<AtomicBool>::default()))
            .map_err(|error| Error::other(format!("cannot listen for signals: {error}")))?;
        Ok(requests)
    }

    /// Checks for stop requests. This accesses the disk, so do not call it on the training thread.
    pub fn poll(&self) {
        // With its folder deleted, a run can be neither saved nor asked to stop.
        if self.file.exists() || matches!(files::folder_of(&self.file).try_exists(), Ok(false)) {
            self.by_file.store(true, Relaxed);
        }
        if self.is_signalled() && self.first_signal.get_or_init(Instant::now).elapsed() > DUPLICATE_SIGNAL_WINDOW {
            self.exit_on_next_sigint.store(true, Relaxed);
        }
    }

    /// Polls, and gives [`Error::Interrupted`] once a stop has been asked for.
    pub fn check(&self) -> Result<()> {
        self.poll();
        if self.is_requested() { Err(Error::Interrupted) } else { Ok(()) }
    }

    pub fn is_signalled(&self) -> bool {
        self.by_signal.load(Relaxed)
    }

    pub fn is_requested(&self) -> bool {
        self.is_signalled() || self.by_file.load(Relaxed)
    }
}
