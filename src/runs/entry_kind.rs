//! The layout of the store: numbered folders under `runs/` and `sweeps/`, such as `runs/0001` and `sweeps/s001`.

use std::fs::{self, DirBuilder, File};
use std::io::ErrorKind;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::store::{CONFIG, LOCK, RECORD, SWEEP};
use super::{Status, Store, Versioned, check_format, input, lock, record};
use crate::config::Config;
use crate::support::error::{self, Error, Result};
use crate::support::files;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum EntryKind {
    Runs,
    Sweeps,
}

pub fn is_sweep(id: &str) -> bool {
    EntryKind::of(id) == EntryKind::Sweeps
}

/// `run` or `sweep`.
pub fn noun_of(id: &str) -> &'static str {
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

    pub fn id_of(self, number: u64) -> String {
        match self {
            Self::Runs => format!("{number:04}"),
            Self::Sweeps => format!("s{number:03}"),
        }
    }

    pub fn number_of(self, id: &str) -> Option<u64> {
        id.trim_start_matches('s').parse().ok().filter(|number| self.id_of(*number) == id)
    }

    fn record_file(self) -> &'static str {
        match self {
            Self::Runs => RECORD,
            Self::Sweeps => SWEEP,
        }
    }
}

impl Store {
    /// Builds a new entry in a hidden folder and renames it into place, so that it appears complete and already locked.
    /// `record` is called with the new id.
    pub(super) fn create_entry<T: Serialize>(
        &self,
        entry_kind: EntryKind,
        config: &Config,
        record: impl FnOnce(String) -> T,
    ) -> Result<(T, File)> {
        config.check()?;
        self.make_folder(&self.entry_kind(entry_kind))?;
        let (mut scratch, lock) = self.draft_folder(entry_kind)?;
        let config = input::keep(config, scratch.path(), self.root())?;
        files::write_private(&scratch.path().join(CONFIG), config.to_toml().as_bytes())?;

        let _numbering = self.lock_entries(entry_kind)?;
        let highest = self.numbers(entry_kind)?.last().map_or(0, |number| *number).max(self.retired(entry_kind));
        let id = entry_kind.id_of(highest.saturating_add(1));
        let (folder, record) = (self.entry_kind(entry_kind).join(&id), record(id));
        write_json(&scratch.path().join(entry_kind.record_file()), &record)?;
        fs::rename(scratch.path(), folder).map_err(|error| self.unwritable(&error))?;
        scratch.disable_cleanup(true);
        Ok((record, lock))
    }

    /// Oldest first.
    pub(super) fn ids(&self, entry_kind: EntryKind) -> Result<Vec<String>> {
        Ok(self
            .numbers(entry_kind)?
            .into_iter()
            .map(|number| entry_kind.id_of(number))
            .filter(|id| self.holds(id))
            .collect())
    }

    pub(super) fn file(&self, id: &str, name: &str) -> Result<PathBuf> {
        Ok(self.folder(id)?.join(name))
    }

    /// The folder of a run or sweep. Every path to an entry's files is built here, so only a valid id can reach them.
    pub(super) fn folder(&self, id: &str) -> Result<PathBuf> {
        let entry_kind = EntryKind::of(id);
        if !self.holds(id) {
            return Err(Error::input(format!("there is no {} {id} in {}", entry_kind.noun(), self.root().display())));
        }
        Ok(self.entry_kind(entry_kind).join(id))
    }

    /// Whether `id` is an entry of this store. Symbolic links and other programs' `runs/0001` folders are not, so they
    /// are never listed or deleted.
    pub(super) fn holds(&self, id: &str) -> bool {
        let entry_kind = EntryKind::of(id);
        let folder = self.entry_kind(entry_kind).join(id);
        entry_kind.number_of(id).is_some()
            && !folder.is_symlink()
            && [entry_kind.record_file(), LOCK].iter().any(|name| folder.join(name).exists())
    }

    /// Reads one of a folder's JSON files, each of which has a `format`.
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
        let Versioned { format } = serde_json::from_slice(&json).map_err(damaged)?;
        check_format(path, format, record::FORMAT)?;
        serde_json::from_slice(&json).map_err(damaged)
    }

    /// Saves the record of a run or sweep. A final status is also synced to disk, to survive a power cut.
    pub(super) fn save_json(&self, id: &str, record: &impl Serialize, status: Status) -> Result<()> {
        let (entry_kind, folder) = (EntryKind::of(id), self.folder(id)?);
        write_json(&folder.join(entry_kind.record_file()), record)?;
        self.touch(entry_kind);
        if !status.is_active() {
            files::sync_folder(&folder);
            files::sync_folder(&self.entry_kind(entry_kind));
        }
        Ok(())
    }

    /// Updates the modification time of `runs/` or `sweeps/`. An [`Index`](super::Index) rechecks ended entries only
    /// when that time changes.
    pub(super) fn touch(&self, entry_kind: EntryKind) {
        File::open(self.entry_kind(entry_kind)).and_then(|folder| folder.set_modified(SystemTime::now())).ok();
    }

    pub(super) fn numbers(&self, entry_kind: EntryKind) -> Result<Vec<u64>> {
        let entries = match fs::read_dir(self.entry_kind(entry_kind)) {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(Vec::new()),
            entries => entries.map_err(|error| Error::io("read", &self.entry_kind(entry_kind), &error))?,
        };
        let mut numbers: Vec<_> =
            entries.filter_map(|entry| entry_kind.number_of(entry.ok()?.file_name().to_str()?)).collect();
        numbers.sort_unstable();
        Ok(numbers)
    }

    pub(super) fn lock_entries(&self, entry_kind: EntryKind) -> Result<File> {
        lock::hold(&self.entry_kind(entry_kind).join("ids.lock")).map_err(|error| match error {
            Error::Other(why) => Error::other(format!("{why}. --store chooses another store")),
            other => other,
        })
    }

    pub(super) fn entry_kind(&self, entry_kind: EntryKind) -> PathBuf {
        self.root().join(format!("{}s", entry_kind.noun()))
    }

    pub(super) fn make_folder(&self, path: &Path) -> Result<()> {
        DirBuilder::new().recursive(true).mode(0o700).create(path).map_err(|error| self.unwritable(&error))
    }

    pub(super) fn unwritable(&self, error: &std::io::Error) -> Error {
        let (root, (cause, _)) = (self.root().display(), error::explain(error));
        Error::other(format!("cannot write to the store {root}: {cause}. Fix that, or choose another with --store"))
    }
}

pub(super) fn write_json(path: &Path, value: &impl Serialize) -> Result<()> {
    let json = serde_json::to_string_pretty(value).map_err(|error| Error::other(error.to_string()))?;
    files::write_private(path, (json + "\n").as_bytes())
}
