//! The layout of the store, the folder in which runs are kept. Each run or sweep is an entry: a numbered folder under
//! `runs/` or `sweeps/`, such as `runs/0001` and `sweeps/s001`.
//!
//! Folders are created and deleted atomically, and the temporary folders that a killed process left are cleaned up.

use std::fs::{self, DirBuilder, File, Permissions};
use std::io::{self, ErrorKind};
use std::os::unix::fs::{DirBuilderExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use serde::Serialize;
use serde::de::DeserializeOwned;
use tempfile::TempDir;

use super::lock::{StoreLock, WorkerLock};
use super::{CONFIG_FILE, RECORD_FILE, SWEEP_FILE, WORKER_LOCK_FILE, input, lock};
use crate::config::Config;
use crate::runs::{FormatVersionField, Status, Store, check_format_version, record};
use crate::support::error::{self, Error, Result};
use crate::support::files;

/// The file that holds the highest id that was ever deleted, so that no id is given out twice.
const HIGHEST_DELETED_ID_FILE: &str = "retired-id";
/// The name prefix of a *draft*: a folder that is still being created. A draft whose lock is free has been abandoned.
const DRAFT_PREFIX: &str = ".draft-";
/// The name prefix of a folder that is being deleted. The id follows the prefix.
const DELETED_PREFIX: &str = ".deleted-";

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum EntryKind {
    Runs,
    Sweeps,
}

pub fn is_sweep_id(id: &str) -> bool {
    EntryKind::of(id) == EntryKind::Sweeps
}

/// `run` or `sweep`.
pub fn run_or_sweep_noun(id: &str) -> &'static str {
    EntryKind::of(id).noun()
}

impl EntryKind {
    pub fn of(id: &str) -> Self {
        if id.starts_with('s') { Self::Sweeps } else { Self::Runs }
    }

    pub fn noun(self) -> &'static str {
        match self {
            Self::Runs => "run",
            Self::Sweeps => "sweep",
        }
    }

    /// Formats an id, such as `0001` or `s001`.
    pub fn id_of(self, number: u64) -> String {
        match self {
            Self::Runs => format!("{number:04}"),
            Self::Sweeps => format!("s{number:03}"),
        }
    }

    /// The inverse of [`Self::id_of`]. `None` unless `id` is written exactly as `id_of` would write it.
    pub fn number_of(self, id: &str) -> Option<u64> {
        id.trim_start_matches('s').parse().ok().filter(|number| self.id_of(*number) == id)
    }

    fn record_file_name(self) -> &'static str {
        match self {
            Self::Runs => RECORD_FILE,
            Self::Sweeps => SWEEP_FILE,
        }
    }
}

impl Store {
    /// Builds a new entry in a hidden folder and renames it into place, so that it appears complete and already locked.
    /// `make_record` is called with the new id, and returns the entry's record.
    pub(in crate::runs) fn create_entry<T: Serialize>(
        &self,
        entry_kind: EntryKind,
        config: &Config,
        make_record: impl FnOnce(String) -> T,
    ) -> Result<(T, WorkerLock)> {
        config.check_data_paths()?;
        self.make_folder(&self.parent_folder(entry_kind))?;
        let (mut draft, lock) = self.create_draft_folder(entry_kind)?;
        let mut config = input::copy_transient_data(config, draft.path(), self)?;
        self.copy_initial_trees(&mut config, draft.path())?;
        self.copy_initial_factors(&mut config, draft.path())?;
        files::write_private(&draft.path().join(CONFIG_FILE), config.to_toml().as_bytes())?;

        let _lock_guard = self.lock_ids(entry_kind)?;
        let highest_existing = self.entry_numbers(entry_kind)?.pop().unwrap_or(0);
        let highest_ever = highest_existing.max(self.highest_deleted_number(entry_kind));
        let id = entry_kind.id_of(highest_ever.saturating_add(1));
        let (folder, record) = (self.parent_folder(entry_kind).join(&id), make_record(id));
        write_json(&draft.path().join(entry_kind.record_file_name()), &record)?;
        fs::rename(draft.path(), &folder).map_err(|error| self.unwritable_error(&error))?;
        draft.disable_cleanup(true);
        // The lock stays held. A new `WorkerLock` is made so that its heartbeat uses the renamed folder.
        Ok((record, WorkerLock::new(lock.hand_over(), &folder)))
    }

    /// The ids of the runs or the sweeps, oldest first.
    pub(in crate::runs) fn ids(&self, entry_kind: EntryKind) -> Result<Vec<String>> {
        Ok(self
            .entry_numbers(entry_kind)?
            .into_iter()
            .map(|number| entry_kind.id_of(number))
            .filter(|id| self.contains(id))
            .collect())
    }

    pub(in crate::runs) fn file_path(&self, id: &str, name: &str) -> Result<PathBuf> {
        Ok(self.folder(id)?.join(name))
    }

    /// The folder of a run or sweep. Every path to an entry's files is built here, so only a valid id can reach them.
    pub(in crate::runs) fn folder(&self, id: &str) -> Result<PathBuf> {
        let entry_kind = EntryKind::of(id);
        if !self.contains(id) {
            return Err(Error::input(format!("there is no {} {id} in {}", entry_kind.noun(), self.root().display())));
        }
        Ok(self.parent_folder(entry_kind).join(id))
    }

    /// Whether `id` is an entry of this store. Symbolic links and other programs' `runs/0001` folders are not, so they
    /// are never listed or deleted.
    pub(in crate::runs) fn contains(&self, id: &str) -> bool {
        let entry_kind = EntryKind::of(id);
        let folder = self.parent_folder(entry_kind).join(id);
        entry_kind.number_of(id).is_some()
            && !folder.is_symlink()
            && [entry_kind.record_file_name(), WORKER_LOCK_FILE].iter().any(|name| folder.join(name).exists())
    }

    /// Reads one of a folder's JSON files, after checking the version number in its `format` field.
    pub(super) fn read_json<T: DeserializeOwned>(&self, id: &str, path: &Path) -> Result<T> {
        let advice = match EntryKind::of(id) {
            EntryKind::Runs => {
                format!("A model file beside it works in place of the run. `hothouse rm {id}` deletes both")
            }
            EntryKind::Sweeps => {
                format!("Its trials are runs of their own. `hothouse rm {id}` keeps them, and deletes the sweep")
            }
        };
        let json = fs::read(path).map_err(|error| match error.kind() {
            ErrorKind::NotFound => Error::other(format!("{} is missing. {advice}", path.display())),
            _ => Error::io("read", path, &error),
        })?;
        let damaged = |error| Error::other(format!("{} is damaged ({error}). {advice}", path.display()));
        let FormatVersionField { format } = serde_json::from_slice(&json).map_err(damaged)?;
        check_format_version(path, format, record::RECORD_FORMAT_VERSION)?;
        serde_json::from_slice(&json).map_err(damaged)
    }

    /// Saves the record of a run or sweep. If the run or sweep has ended, its folder is also synced to disk, to survive
    /// a power cut.
    pub(super) fn save_entry_record(&self, id: &str, record: &impl Serialize, status: Status) -> Result<()> {
        let (entry_kind, folder) = (EntryKind::of(id), self.folder(id)?);
        write_json(&folder.join(entry_kind.record_file_name()), record)?;
        self.mark_listing_stale(entry_kind);
        if !status.is_queued_or_running() {
            files::sync_folder(&folder);
            files::sync_folder(&self.parent_folder(entry_kind));
        }
        Ok(())
    }

    /// Updates the modification time of `runs/` or `sweeps/`. An [`Index`](crate::runs::Index) caches the listing, and
    /// reads an ended run or sweep again only when that time changes.
    pub(super) fn mark_listing_stale(&self, entry_kind: EntryKind) {
        File::open(self.parent_folder(entry_kind)).and_then(|folder| folder.set_modified(SystemTime::now())).ok();
    }

    /// The numbers of the folders in `runs/` or `sweeps/` that are named like ids, ascending.
    pub(super) fn entry_numbers(&self, entry_kind: EntryKind) -> Result<Vec<u64>> {
        let entries = match fs::read_dir(self.parent_folder(entry_kind)) {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(Vec::new()),
            entries => entries.map_err(|error| Error::io("read", &self.parent_folder(entry_kind), &error))?,
        };
        let mut numbers: Vec<_> =
            entries.filter_map(|entry| entry_kind.number_of(entry.ok()?.file_name().to_str()?)).collect();
        numbers.sort_unstable();
        Ok(numbers)
    }

    /// Takes the lock under which ids are given out and deleted.
    pub(super) fn lock_ids(&self, entry_kind: EntryKind) -> Result<StoreLock> {
        StoreLock::acquire(&self.parent_folder(entry_kind).join("ids.lock")).map_err(|error| match error {
            Error::Other(why) => Error::other(format!("{why}. --store chooses another store")),
            other => other,
        })
    }

    /// The path of `runs/` or `sweeps/`.
    pub(super) fn parent_folder(&self, entry_kind: EntryKind) -> PathBuf {
        self.root().join(format!("{}s", entry_kind.noun()))
    }

    pub(in crate::runs) fn make_folder(&self, path: &Path) -> Result<()> {
        DirBuilder::new().recursive(true).mode(0o700).create(path).map_err(|error| self.unwritable_error(&error))
    }

    pub(super) fn unwritable_error(&self, error: &std::io::Error) -> Error {
        let (root, (cause, _)) = (self.root().display(), error::cause_and_fix(error));
        Error::other(format!("cannot write to the store {root}: {cause}. Fix that, or choose another with --store"))
    }

    /// Creates a hidden draft folder and returns it with its lock. Abandoned hidden folders are removed first.
    fn create_draft_folder(&self, entry_kind: EntryKind) -> Result<(TempDir, WorkerLock)> {
        let _lock_guard = self.lock_ids(entry_kind)?;
        for (folder, _) in
            self.hidden_folders(entry_kind, DRAFT_PREFIX).filter(|(folder, _)| !lock::is_worker_alive(folder))
        {
            fs::remove_dir_all(folder).ok();
        }
        self.hidden_folders(entry_kind, DELETED_PREFIX)
            .for_each(|(folder, id)| drop(self.finish_deleting(entry_kind, &folder, &id)));

        let private = Permissions::from_mode(0o700);
        let created = tempfile::Builder::new()
            .prefix(DRAFT_PREFIX)
            .permissions(private)
            .tempdir_in(self.parent_folder(entry_kind));
        let folder = created.map_err(|error| self.unwritable_error(&error))?;
        let lock = WorkerLock::new(lock::acquire(&folder.path().join(WORKER_LOCK_FILE))?, folder.path());
        Ok((folder, lock))
    }

    /// Deletes a folder, and records its id so that the id is never reused.
    pub(super) fn delete_permanently(&self, id: &str) -> Result<()> {
        let _lock_guard = self.lock_ids(EntryKind::of(id))?;
        let folder = self.hide_folder(id, DELETED_PREFIX)?;
        self.finish_deleting(EntryKind::of(id), &folder, id).map_err(|error| Error::io("delete", &folder, &error))
    }

    /// Deletes a folder without recording its id, so that the id may be given out again.
    pub(in crate::runs) fn delete_and_free_id(&self, id: &str) -> Result<()> {
        // If deleting fails, what is left looks like an abandoned draft, and is removed later without recording its id.
        let folder = self.hide_folder(id, DRAFT_PREFIX)?;
        fs::remove_dir_all(&folder).map_err(|error| Error::io("delete", &folder, &error))
    }

    /// The highest number that was ever deleted, or 0.
    fn highest_deleted_number(&self, entry_kind: EntryKind) -> u64 {
        let stored_number = fs::read_to_string(self.parent_folder(entry_kind).join(HIGHEST_DELETED_ID_FILE))
            .ok()
            .and_then(|text| text.trim().parse().ok());
        self.hidden_folders(entry_kind, DELETED_PREFIX)
            .filter_map(|(_, id)| entry_kind.number_of(&id))
            .chain(stored_number)
            .max()
            .unwrap_or(0)
    }

    /// Renames the folder to a hidden name, which removes it from listings atomically even if deleting it then fails.
    fn hide_folder(&self, id: &str, prefix: &str) -> Result<PathBuf> {
        let folder = self.folder(id)?;
        let hidden = folder.with_file_name(format!("{prefix}{id}"));
        fs::rename(&folder, &hidden).map_err(|error| Error::io("delete", &folder, &error))?;
        Ok(hidden)
    }

    /// Deletes a folder that was renamed with `DELETED_PREFIX`, and updates `HIGHEST_DELETED_ID_FILE`. The folder's
    /// contents are deleted before anything is written, so this works on a full disk. If that file cannot be updated,
    /// the empty folder is kept, so that its name records the id.
    fn finish_deleting(&self, entry_kind: EntryKind, folder: &Path, id: &str) -> io::Result<()> {
        if entry_kind.number_of(id).is_none() {
            return Ok(());
        }
        for entry in fs::read_dir(folder)? {
            let entry = entry?;
            if entry.file_type()?.is_dir() { fs::remove_dir_all(entry.path()) } else { fs::remove_file(entry.path()) }?;
        }
        // The new file is written inside the folder, so that a partial file left by a kill is removed with the folder.
        let new_file = folder.join(HIGHEST_DELETED_ID_FILE);
        let text = format!("{}\n", self.highest_deleted_number(entry_kind));
        let is_id_recorded = files::write_private(&new_file, text.as_bytes()).is_ok()
            && fs::rename(&new_file, self.parent_folder(entry_kind).join(HIGHEST_DELETED_ID_FILE)).is_ok();
        if is_id_recorded { fs::remove_dir(folder) } else { Ok(()) }
    }

    /// The folders whose names start with `prefix`, each with the rest of its name. Symbolic links are not followed.
    fn hidden_folders(&self, entry_kind: EntryKind, prefix: &'static str) -> impl Iterator<Item = (PathBuf, String)> {
        fs::read_dir(self.parent_folder(entry_kind)).into_iter().flatten().flatten().filter_map(move |entry| {
            let rest = entry.file_name().to_str()?.strip_prefix(prefix)?.to_owned();
            entry.file_type().ok()?.is_dir().then(|| (entry.path(), rest))
        })
    }

    /// Refuses an output path that is in the folder of a run or a sweep, where the output could overwrite a model.
    pub fn refuse_to_write_inside(&self, output: &Path) -> Result<()> {
        let Ok(folder) = files::folder_of(&files::resolve_symlinks(output)).canonicalize() else { return Ok(()) };
        let id = folder.file_name().and_then(|name| name.to_str()).unwrap_or_default();
        if self.folder(id).is_ok_and(|entry_folder| files::is_same_file(&entry_folder, &folder)) {
            let (output, noun) = (output.display(), run_or_sweep_noun(id));
            return Err(Error::input(format!("{output} is among the files of {noun} {id}. Write to another folder")));
        }
        Ok(())
    }
}

pub fn write_json(path: &Path, value: &impl Serialize) -> Result<()> {
    let json = serde_json::to_string_pretty(value).map_err(|error| Error::other(error.to_string()))?;
    files::write_private(path, (json + "\n").as_bytes())
}
