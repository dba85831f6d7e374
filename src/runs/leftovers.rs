//! Creates and deletes run and sweep folders atomically, and cleans up the temporary folders that a killed process
//! left.

use std::fs::{self, File, Permissions};
use std::io;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use tempfile::TempDir;

use super::entry_kind::EntryKind;
use super::store::LOCK;
use super::{Store, lock};
use crate::support::error::{Error, Result};
use crate::support::files;

/// Holds the highest id that was ever deleted, so that no id is given out twice.
const RETIRED: &str = "retired-id";
/// The name prefix of a folder that is still being created. The folder is in use for as long as its lock is held.
const DRAFT: &str = ".draft-";
/// The name prefix of a folder that is being deleted. The id follows the prefix.
const DELETED: &str = ".deleted-";

impl Store {
    /// Creates a hidden draft folder and returns it with its lock. Abandoned hidden folders are removed first.
    pub(super) fn draft_folder(&self, entry_kind: EntryKind) -> Result<(TempDir, File)> {
        let _others_wait = self.lock_entries(entry_kind)?;
        for (folder, _) in self.hidden(entry_kind, DRAFT).filter(|(folder, _)| !lock::is_held(&folder.join(LOCK))) {
            fs::remove_dir_all(folder).ok();
        }
        self.hidden(entry_kind, DELETED).for_each(|(folder, id)| drop(self.finish_deleting(entry_kind, &folder, &id)));

        let private = Permissions::from_mode(0o700);
        let made = tempfile::Builder::new().prefix(DRAFT).permissions(private).tempdir_in(self.entry_kind(entry_kind));
        let folder = made.map_err(|error| self.unwritable(&error))?;
        let lock = lock::hold(&folder.path().join(LOCK))?;
        Ok((folder, lock))
    }

    /// Deletes a folder for good, so that its id is never given out again.
    pub(super) fn retire(&self, id: &str) -> Result<()> {
        let _numbering = self.lock_entries(EntryKind::of(id))?;
        let folder = self.hide(id, DELETED)?;
        self.finish_deleting(EntryKind::of(id), &folder, id).map_err(|error| Error::io("delete", &folder, &error))
    }

    /// Deletes a folder and frees its id.
    pub(super) fn discard(&self, id: &str) -> Result<()> {
        let folder = self.hide(id, DRAFT)?;
        fs::remove_dir_all(&folder).map_err(|error| Error::io("delete", &folder, &error))
    }

    /// The highest number that was ever deleted, or 0.
    pub(super) fn retired(&self, entry_kind: EntryKind) -> u64 {
        let noted = fs::read_to_string(self.entry_kind(entry_kind).join(RETIRED))
            .ok()
            .and_then(|text| text.trim().parse().ok());
        self.hidden(entry_kind, DELETED).filter_map(|(_, id)| entry_kind.number_of(&id)).chain(noted).max().unwrap_or(0)
    }

    /// Renames the folder to a hidden name, which removes it from listings atomically even if deleting it then fails.
    fn hide(&self, id: &str, prefix: &str) -> Result<PathBuf> {
        let folder = self.folder(id)?;
        let hidden = folder.with_file_name(format!("{prefix}{id}"));
        fs::rename(&folder, &hidden).map_err(|error| Error::io("delete", &folder, &error))?;
        Ok(hidden)
    }

    /// Deletes the contents before writing anything, so this works on a full disk. Until the retired id can be written
    /// to its file, the empty folder's name records it.
    fn finish_deleting(&self, entry_kind: EntryKind, folder: &Path, id: &str) -> io::Result<()> {
        if entry_kind.number_of(id).is_none() {
            return Ok(());
        }
        for entry in fs::read_dir(folder)? {
            let entry = entry?;
            if entry.file_type()?.is_dir() { fs::remove_dir_all(entry.path()) } else { fs::remove_file(entry.path()) }?;
        }
        // Write inside the folder, so that a partial file left by a kill is removed along with the folder.
        let note = folder.join(RETIRED);
        if files::write_private(&note, format!("{}\n", self.retired(entry_kind)).as_bytes()).is_err() {
            return Ok(());
        }
        fs::rename(note, self.entry_kind(entry_kind).join(RETIRED)).map_or(Ok(()), |()| fs::remove_dir(folder))
    }

    /// The folders whose names start with `prefix`, each with the rest of its name. Symbolic links are not followed.
    fn hidden(&self, entry_kind: EntryKind, prefix: &'static str) -> impl Iterator<Item = (PathBuf, String)> {
        fs::read_dir(self.entry_kind(entry_kind)).into_iter().flatten().flatten().filter_map(move |entry| {
            let rest = entry.file_name().to_str()?.strip_prefix(prefix)?.to_owned();
            entry.file_type().ok()?.is_dir().then(|| (entry.path(), rest))
        })
    }
}
