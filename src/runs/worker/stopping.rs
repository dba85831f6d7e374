//! Detects requests to stop a run, which come as a file in its folder or as a signal to its worker.
//!
//! `hothouse stop` uses the file, since a pid may have been reused, or belong to another container or host.

use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM};
use signal_hook::flag;

use crate::support::error::{Error, Result};
use crate::support::files;

/// Signals this close together are one request: the `timeout` command sends its signal twice.
const DUPLICATE_SIGNAL_WINDOW: Duration = Duration::from_secs(1);

/// The requests to stop that a worker has received.
#[derive(Default)]
pub struct StopRequests {
    /// The file that, by existing, asks the run to stop.
    stop_file: PathBuf,
    is_requested_by_file: AtomicBool,
    is_requested_by_signal: Arc<AtomicBool>,
    first_signal_time: std::sync::OnceLock<Instant>,
    /// Once set, another Ctrl-C ends the process without waiting for the current round to finish.
    exit_on_next_sigint: Arc<AtomicBool>,
}

impl StopRequests {
    /// Installs no signal handlers. Setting `flag` has the effect of a signal.
    pub fn with_flag(stop_file: PathBuf, flag: Arc<AtomicBool>) -> Self {
        Self { stop_file, is_requested_by_signal: flag, ..Self::default() }
    }

    /// From now on SIGINT and SIGTERM stop the run rather than the process, and SIGHUP is ignored.
    pub fn install_signal_handlers(stop_file: PathBuf) -> Result<Self> {
        let requests = Self::with_flag(stop_file, Arc::default());
        flag::register_conditional_default(SIGINT, requests.exit_on_next_sigint.clone())
            .and_then(|_| flag::register(SIGINT, requests.is_requested_by_signal.clone()))
            .and_then(|_| flag::register(SIGTERM, requests.is_requested_by_signal.clone()))
            .and_then(|_| flag::register(SIGHUP, Arc::<AtomicBool>::default()))
            .map_err(|error| Error::other(format!("cannot listen for signals: {error}")))?;
        Ok(requests)
    }

    /// Checks for stop requests. This accesses the disk, so do not call it on the training thread.
    pub fn poll(&self) {
        // A run also stops if its folder is deleted, since it could then be neither saved nor asked to stop.
        let is_folder_deleted = || matches!(files::folder_of(&self.stop_file).try_exists(), Ok(false));
        if self.stop_file.exists() || is_folder_deleted() {
            self.is_requested_by_file.store(true, Relaxed);
        }
        if self.is_signalled() && self.first_signal_time.get_or_init(Instant::now).elapsed() > DUPLICATE_SIGNAL_WINDOW {
            self.exit_on_next_sigint.store(true, Relaxed);
        }
    }

    /// Polls, and returns [`Error::Interrupted`] once a stop has been asked for.
    pub fn check(&self) -> Result<()> {
        self.poll();
        if self.is_requested() { Err(Error::Interrupted) } else { Ok(()) }
    }

    pub fn is_signalled(&self) -> bool {
        self.is_requested_by_signal.load(Relaxed)
    }

    /// Whether there has been a signal, or an earlier poll found the stop file. This does not access the disk.
    pub fn is_requested(&self) -> bool {
        self.is_signalled() || self.is_requested_by_file.load(Relaxed)
    }
}
