//! The file lock that shows whether a run's worker is alive.
//!
//! The lock is taken before the run appears in the store, and a detached worker inherits the same open file. The lock
//! is therefore never free while the run is active, and a worker never races with a liveness check to acquire it.

use std::fs::{File, OpenOptions, TryLockError};
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;

use crate::support::error::{Error, Result};

/// Opens a file of the store for appending, creating it for its user alone.
pub fn open_private(path: &Path) -> Result<File> {
    let opened = OpenOptions::new().create(true).append(true).mode(0o600).open(path);
    opened.map_err(|error| Error::io("write", path, &error))
}

/// Waits for the lock, which is held until every copy of the file is closed.
pub fn hold(path: &Path) -> Result<File> {
    let file = open_private(path)?;
    file.lock().map_err(|error| Error::io("lock", path, &error))?;
    Ok(file)
}

/// Whether a worker holds the lock. The check takes a shared lock, so two viewers do not mistake each other for a
/// worker.
pub fn is_held(path: &Path) -> bool {
    File::open(path).is_ok_and(|file| matches!(file.try_lock_shared(), Err(TryLockError::WouldBlock)))
}
