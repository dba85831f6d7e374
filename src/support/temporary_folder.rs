//! Folders that last only as long as the process needs them. Code that writes files asks [`is_temporary`], since files
//! in such a folder need not be synced to disk.

use std::path::{Path, PathBuf};
use std::sync::{Mutex, PoisonError};

use super::error::{Error, Result};

/// The path of each [`TemporaryFolder`] that has not been dropped.
static LIVE_FOLDERS: Mutex<Vec<PathBuf>> = Mutex::new(Vec::new());

/// A folder that is deleted when this value is dropped. Dropping it in a forked child process deletes nothing.
#[derive(Debug)]
pub struct TemporaryFolder {
    path: PathBuf,
    owner_pid: u32,
}

impl TemporaryFolder {
    pub fn new() -> Result<Self> {
        let folder = tempfile::Builder::new().prefix("hothouse-").tempdir();
        let path = folder.map_err(|error| Error::io("write in", &std::env::temp_dir(), &error))?.keep();
        LIVE_FOLDERS.lock().unwrap_or_else(PoisonError::into_inner).push(path.clone());
        Ok(Self { path, owner_pid: std::process::id() })
    }

    pub fn path(&self) -> &Path {
        &self.path
    }
}

impl Drop for TemporaryFolder {
    fn drop(&mut self) {
        if self.owner_pid == std::process::id() {
            LIVE_FOLDERS.lock().unwrap_or_else(PoisonError::into_inner).retain(|path| *path != self.path);
            std::fs::remove_dir_all(&self.path).ok();
        }
    }
}

/// Whether `path` is in a [`TemporaryFolder`] that has not been dropped.
pub fn is_temporary(path: &Path) -> bool {
    LIVE_FOLDERS.lock().unwrap_or_else(PoisonError::into_inner).iter().any(|folder| path.starts_with(folder))
}
