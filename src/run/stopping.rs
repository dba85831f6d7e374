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
use super::{Record, Store, TICK, lock};
use crate::error::{Error, Result};
use crate::files;

/// Signals this close together are one request: `timeout` sends its signal twice.
const ECHO: Duration = Duration::from_secs(1);

impl Store {
    /// Asks the run to stop and keep its model, and returns at once. Does nothing if it has ended.
    pub fn request_stop(&self, id: &str) -> Result<()> {
        if self.record(id)?.status.is_active() {
            lock::open_private(&self.file(id, STOP)?)?;
        }
        Ok(())
    }

    /// Waits until the run has ended or `is_enough` says so.
    pub fn wait(&self, id: &str, is_enough: impl Fn(&Record) -> bool) -> Result<Record> {
        loop {
            let record = self.record(id)?;
            if !record.status.is_active() || is_enough(&record) {
                return Ok(record);
            }
            std::thread::sleep(TICK / 5);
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
    impatient: Arc<AtomicBool>,
}

impl StopRequests {
    /// From now on SIGINT and SIGTERM stop the run rather than the process, and a hang-up does neither.
    pub fn listen(file: PathBuf) -> Result<Self> {
        let requests = Self { file, ..Self::default() };
        flag::register_conditional_default(SIGINT, requests.impatient.clone())
            .and_then(|_| flag::register(SIGINT, requests.by_signal.clone()))
            .and_then(|_| flag::register(SIGTERM, requests.by_signal.clone()))
            .and_then(|_| flag::register(SIGHUP, Arc::<AtomicBool>::default()))
            .map_err(|error| Error::other(format!("cannot listen for signals: {error}")))?;
        Ok(requests)
    }

    /// Touches the disk, so it is for any thread but the one that trains.
    pub fn poll(&self) {
        // With its folder deleted, a run can be neither saved nor asked to stop.
        if self.file.exists() || matches!(files::folder_of(&self.file).try_exists(), Ok(false)) {
            self.by_file.store(true, Relaxed);
        }
        if self.is_signalled() && self.first_signal.get_or_init(Instant::now).elapsed() > ECHO {
            self.impatient.store(true, Relaxed);
        }
    }

    pub fn is_signalled(&self) -> bool {
        self.by_signal.load(Relaxed)
    }

    pub fn is_requested(&self) -> bool {
        self.is_signalled() || self.by_file.load(Relaxed)
    }
}
