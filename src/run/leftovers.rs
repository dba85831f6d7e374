//! Folders on their way into the store and out of it, and clearing away those that a killed process left.

use std::fs::{self, File, Permissions};
use std::io;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use tempfile::TempDir;

use super::shelf::Shelf;
use super::store::LOCK;
use super::{Store, lock};
use crate::error::{Error, Result};
use crate::files;

/// Holds the highest id that was ever deleted, so that no id is given out twice.
const RETIRED: &str = "retired-id";
/// Begins the name of a folder that is no run yet. It is somebody's for as long as its lock is held.
const DRAFT: &str = ".draft-";
/// With an id after it, names a folder that is being deleted.
const DELETED: &str = ".deleted-";

impl Store {
    /// A new folder out of sight, with its lock.
    pub(super) fn draft_folder(&self, shelf: Shelf) -> Result<(TempDir, File)> {
        let _others_wait = self.lock_shelf(shelf)?;
        for (folder, _) in self.hidden(shelf, DRAFT).filter(|(folder, _)| !lock::is_held(&folder.join(LOCK))) {
            fs::remove_dir_all(folder).ok();
        }
        self.hidden(shelf, DELETED).for_each(|(folder, id)| drop(self.finish_deleting(shelf, &folder, &id)));

        let private = Permissions::from_mode(0o700);
        let made = tempfile::Builder::new().prefix(DRAFT).permissions(private).tempdir_in(self.shelf(shelf));
        let folder = made.map_err(|error| self.unwritable(&error))?;
        let lock = lock::hold(&folder.path().join(LOCK))?;
        Ok((folder, lock))
    }

    /// Deletes a folder for good, so that its id is never given out again.
    pub(super) fn retire(&self, id: &str) -> Result<()> {
        let _numbering = self.lock_shelf(Shelf::of(id))?;
        let folder = self.hide(id, DELETED)?;
        self.finish_deleting(Shelf::of(id), &folder, id).map_err(|error| Error::io("delete", &folder, &error))
    }

    /// Deletes a folder and frees its id.
    pub(super) fn discard(&self, id: &str) -> Result<()> {
        let folder = self.hide(id, DRAFT)?;
        fs::remove_dir_all(&folder).map_err(|error| Error::io("delete", &folder, &error))
    }

    /// The highest number that was ever deleted, or 0.
    pub(super) fn retired(&self, shelf: Shelf) -> u64 {
        let noted = fs::read_to_string(self.shelf(shelf).join(RETIRED)).ok().and_then(|text| text.trim().parse().ok());
        self.hidden(shelf, DELETED).filter_map(|(_, id)| shelf.number_of(&id)).chain(noted).max().unwrap_or(0)
    }

    /// The folder leaves the list in one step, whatever happens after.
    fn hide(&self, id: &str, prefix: &str) -> Result<PathBuf> {
        let folder = self.folder(id)?;
        let hidden = folder.with_file_name(format!("{prefix}{id}"));
        fs::rename(&folder, &hidden).map_err(|error| Error::io("delete", &folder, &error))?;
        Ok(hidden)
    }

    /// Space is freed before any is needed, so this works on a full disk. Until the id can be
    /// written down, the empty folder's name keeps it.
    fn finish_deleting(&self, shelf: Shelf, folder: &Path, id: &str) -> io::Result<()> {
        if shelf.number_of(id).is_none() {
            return Ok(());
        }
        for entry in fs::read_dir(folder)? {
            let entry = entry?;
            if entry.file_type()?.is_dir() { fs::remove_dir_all(entry.path()) } else { fs::remove_file(entry.path()) }?;
        }
        // Written inside the folder, so that whatever a kill leaves of it is cleared with that.
        let note = folder.join(RETIRED);
        if files::write_private(&note, format!("{}\n", self.retired(shelf)).as_bytes()).is_err() {
            return Ok(());
        }
        fs::rename(note, self.shelf(shelf).join(RETIRED)).map_or(Ok(()), |()| fs::remove_dir(folder))
    }

    /// The folders whose names begin so, each with the rest of its name. A link is not ours to follow.
    fn hidden(&self, shelf: Shelf, prefix: &'static str) -> impl Iterator<Item = (PathBuf, String)> {
        fs::read_dir(self.shelf(shelf)).into_iter().flatten().flatten().filter_map(move |entry| {
            let rest = entry.file_name().to_str()?.strip_prefix(prefix)?.to_owned();
            entry.file_type().ok()?.is_dir().then(|| (entry.path(), rest))
        })
    }
}
