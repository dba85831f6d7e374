//! The store's locks, and whether a run's worker is alive.
//!
//! A worker is the process that trains a run or a sweep. Its lock is taken before the run appears in the store, and a
//! worker that is started in the background inherits the same open file. The lock is therefore never free while the run
//! is queued or running. Nor does a new worker have to compete for it with a process that is checking whether the
//! worker is alive.
//!
//! Other machines may not see the lock, so they also look at the worker's [`Heartbeat`].

use std::fs::{self, File, OpenOptions, TryLockError};
use std::io::{self, ErrorKind};
use std::os::unix::fs::{OpenOptionsExt, symlink};
use std::path::{Path, PathBuf};
use std::time::Duration;

use rustix::io::Errno;

use super::WORKER_LOCK_FILE;
use super::heartbeat::{self, Heartbeat, LatestHeartbeat};
use crate::cluster::host_name;
use crate::support::error::{Error, Result};

const RETRY_PERIOD: Duration = Duration::from_millis(10);

/// The exclusive lock that a worker holds on a run or a sweep.
pub struct WorkerLock {
    // Declared first, so that the heartbeat's file is gone before the lock is free.
    heartbeat: Heartbeat,
    pub file: File,
}

impl WorkerLock {
    /// `file` is the locked `worker.lock` of `folder`.
    pub(super) fn new(file: File, folder: &Path) -> Self {
        Self { heartbeat: Heartbeat::start(folder), file }
    }

    /// Gives up the locked file, still locked, to a new owner that starts its own heartbeat.
    pub fn hand_over(self) -> File {
        self.heartbeat.hand_over();
        self.file
    }
}

/// A short-lived lock that excludes every process on every machine.
///
/// A file lock excludes this machine's processes. To exclude other machines, the holder then creates a symbolic link
/// whose target is its host's name. Creating a link is atomic on network file systems, and fails if the link exists.
pub struct StoreLock {
    /// `None` if the link could not be created, so that only this machine's processes are excluded.
    link: Option<PathBuf>,
    _file: File,
}

impl StoreLock {
    pub fn acquire(path: &Path) -> Result<Self> {
        let (file, link, host) = (acquire(path)?, path.with_extension("host"), host_name());
        loop {
            match symlink(&host, &link) {
                Ok(()) => return Ok(Self { link: Some(link), _file: file }),
                Err(error) if error.kind() == ErrorKind::AlreadyExists => {}
                // The file system has no symbolic links, or is full. Runs must still be deletable then.
                Err(_) => return Ok(Self { link: None, _file: file }),
            }
            // This process has the file lock, so a link that names this machine was left by a killed process.
            // So was a link that is older than the heartbeat's timeout.
            let is_abandoned = fs::read_link(&link).is_ok_and(|owner| owner == Path::new(&host))
                || link.symlink_metadata().is_ok_and(|link| !heartbeat::is_recent(&link));
            if !is_abandoned {
                std::thread::sleep(RETRY_PERIOD);
            } else if let Err(error) = fs::remove_file(&link)
                && error.kind() != ErrorKind::NotFound
            {
                return Err(Error::io("delete", &link, &error));
            }
        }
    }
}

impl Drop for StoreLock {
    fn drop(&mut self) {
        if let Some(link) = &self.link {
            fs::remove_file(link).ok();
        }
    }
}

/// Opens a file of the store for appending, and creates it with permissions for its owner only.
pub fn open_private_for_append(path: &Path) -> Result<File> {
    let opened = OpenOptions::new().create(true).append(true).mode(0o600).open(path);
    opened.map_err(|error| Error::io("write", path, &error))
}

/// Waits for the lock, which is held until every copy of the file is closed.
pub fn acquire(path: &Path) -> Result<File> {
    let file = open_private_for_append(path)?;
    file.lock().map_err(|error| lock_error(path, &error))?;
    Ok(file)
}

pub(super) fn lock_error(path: &Path, error: &io::Error) -> Error {
    if !matches!(Errno::from_io_error(error), Some(Errno::NOSYS | Errno::NOLCK | Errno::OPNOTSUPP)) {
        return Error::io("lock", path, error);
    }
    Error::other(format!(
        "the file system of {} does not support file locks, which a store needs. Keep the store on another file \
         system, or ask for this one to be mounted with locks (flock or localflock on Lustre, a lock service or \
         nolock on NFS)",
        path.display()
    ))
}

/// Whether the worker of the run or sweep in `folder` may be alive, on any machine. If that cannot be determined, the
/// worker is assumed to be alive, because a dead worker's folder may be deleted or given to another worker.
pub fn is_worker_alive(folder: &Path) -> bool {
    let is_lock_held = is_held(&folder.join(WORKER_LOCK_FILE));
    let heartbeat = LatestHeartbeat::read(folder);
    match is_lock_held {
        Ok(true) => true,
        // A lock that is held on another machine may look free here.
        Ok(false) => heartbeat.and_then(LatestHeartbeat::other_live_host).is_some(),
        Err(_) => heartbeat.is_none_or(|heartbeat| heartbeat.is_recent),
    }
}

/// Whether a worker on this machine may be alive in `folder`.
pub fn is_worker_alive_on_this_host(folder: &Path) -> bool {
    is_worker_alive(folder) && LatestHeartbeat::read(folder).is_none_or(|heartbeat| heartbeat.host == host_name())
}

/// Whether a worker holds the lock. The check takes a shared lock, so two processes that check at once do not mistake
/// each other for a worker.
fn is_held(path: &Path) -> io::Result<bool> {
    let file = match File::open(path) {
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(false),
        file => file?,
    };
    match file.try_lock_shared() {
        Ok(()) => Ok(false),
        Err(TryLockError::WouldBlock) => Ok(true),
        Err(TryLockError::Error(error)) => Err(error),
    }
}

/// Checks that a lock can be taken where `store` is or would be created. Returns false if nothing can be written there,
/// so that locks could not be tried.
pub fn check_support(store: &Path) -> Result<bool> {
    let folder = store.ancestors().find(|folder| folder.exists());
    let Some(test_file) = folder.and_then(|folder| tempfile::tempfile_in(folder).ok()) else { return Ok(false) };
    test_file.lock().map_err(|error| lock_error(store, &error))?;
    Ok(true)
}
