//! The store's two folders of numbered folders: `runs/0001` and `sweeps/s001`.

use std::fs::{self, DirBuilder, File, Permissions};
use std::io::ErrorKind;
use std::os::unix::fs::{DirBuilderExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use serde::Serialize;
use serde::de::DeserializeOwned;
use tempfile::TempDir;

use super::store::{CONFIG, LOCK, RECORD, SWEEP};
use super::{Store, Versioned, check_format, input, lock, record};
use crate::config::Config;
use crate::error::{Error, Result};
use crate::files;

/// Holds the highest id that was ever deleted, so that no id is given out twice.
const RETIRED: &str = "retired-id";

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Shelf {
    Runs,
    Sweeps,
}

pub fn is_sweep(id: &str) -> bool {
    Shelf::of(id) == Shelf::Sweeps
}

/// `run` or `sweep`.
pub fn noun_of(id: &str) -> &'static str {
    Shelf::of(id).noun()
}

impl Shelf {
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
    /// Puts a folder together out of sight, so that it appears whole and already locked. `record`
    /// is given the new id.
    pub(super) fn shelve<T: Serialize>(
        &self,
        shelf: Shelf,
        config: &Config,
        record: impl FnOnce(String) -> T,
    ) -> Result<(T, File)> {
        config.check()?;
        self.make_folder(&self.shelf(shelf))?;
        let mut scratch = self.scratch_folder(shelf)?;
        let lock = lock::hold(&scratch.path().join(LOCK))?;
        let config = input::keep(config, scratch.path(), self.root())?;
        files::write_private(&scratch.path().join(CONFIG), config.to_toml().as_bytes())?;

        let _numbering = self.lock_shelf(shelf)?;
        let highest = self.numbers(shelf)?.last().map_or(0, |number| *number).max(self.retired(shelf));
        let id = shelf.id_of(highest.saturating_add(1));
        let (folder, record) = (self.shelf(shelf).join(&id), record(id));
        write_json(&scratch.path().join(shelf.record_file()), &record)?;
        fs::rename(scratch.path(), folder).map_err(|error| self.unwritable(&error))?;
        scratch.disable_cleanup(true);
        Ok((record, lock))
    }

    /// Deletes a folder for good, so that its id is never given out again.
    pub(super) fn retire(&self, id: &str) -> Result<()> {
        let shelf = Shelf::of(id);
        let _numbering = self.lock_shelf(shelf)?;
        let retired = self.retired(shelf).max(shelf.number_of(id).unwrap_or(0));
        files::write_private(&self.shelf(shelf).join(RETIRED), format!("{retired}\n").as_bytes())?;
        self.discard(id)
    }

    /// Deletes a folder and frees its id. It leaves the list in one step, whatever happens after.
    pub(super) fn discard(&self, id: &str) -> Result<()> {
        let (folder, bin) = (self.folder(id)?, self.scratch_folder(Shelf::of(id))?);
        let deleted = fs::rename(&folder, bin.path().join(id)).and_then(|()| bin.close());
        deleted.map_err(|error| Error::io("delete", &folder, &error))
    }

    /// Oldest first.
    pub(super) fn ids(&self, shelf: Shelf) -> Result<Vec<String>> {
        Ok(self.numbers(shelf)?.into_iter().map(|number| shelf.id_of(number)).filter(|id| self.holds(id)).collect())
    }

    pub(super) fn file(&self, id: &str, name: &str) -> Result<PathBuf> {
        Ok(self.folder(id)?.join(name))
    }

    /// Every path into a run or a sweep starts here, so only an id can lead to one.
    pub(super) fn folder(&self, id: &str) -> Result<PathBuf> {
        let shelf = Shelf::of(id);
        if !self.holds(id) {
            return Err(Error::input(format!("there is no {} {id} in {}", shelf.noun(), self.root().display())));
        }
        Ok(self.shelf(shelf).join(id))
    }

    /// A link, or another program's `runs/0001`, is not ours to list or delete.
    pub(super) fn holds(&self, id: &str) -> bool {
        let shelf = Shelf::of(id);
        let folder = self.shelf(shelf).join(id);
        shelf.number_of(id).is_some()
            && !folder.is_symlink()
            && [shelf.record_file(), LOCK].iter().any(|name| folder.join(name).exists())
    }

    /// Reads one of a folder's JSON files, each of which has a `format`.
    pub(super) fn read_json<T: DeserializeOwned>(&self, id: &str, path: &Path) -> Result<T> {
        let json = fs::read(path).map_err(|error| Error::io("read", path, &error))?;
        let damaged = |error| {
            let (path, noun) = (path.display(), Shelf::of(id).noun());
            Error::other(format!("{path} is damaged ({error}). `hothouse rm {id}` deletes the {noun}"))
        };
        let Versioned { format } = serde_json::from_slice(&json).map_err(damaged)?;
        check_format(path, format, record::FORMAT)?;
        serde_json::from_slice(&json).map_err(damaged)
    }

    /// An [`Index`](super::Index) looks at what has ended only when its shelf's time has changed.
    pub(super) fn touch(&self, shelf: Shelf) {
        File::open(self.shelf(shelf)).and_then(|folder| folder.set_modified(SystemTime::now())).ok();
    }

    pub(super) fn numbers(&self, shelf: Shelf) -> Result<Vec<u64>> {
        let entries = match fs::read_dir(self.shelf(shelf)) {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(Vec::new()),
            entries => entries.map_err(|error| Error::io("read", &self.shelf(shelf), &error))?,
        };
        let mut numbers: Vec<_> =
            entries.filter_map(|entry| shelf.number_of(entry.ok()?.file_name().to_str()?)).collect();
        numbers.sort_unstable();
        Ok(numbers)
    }

    pub(super) fn lock_shelf(&self, shelf: Shelf) -> Result<File> {
        lock::hold(&self.shelf(shelf).join("ids.lock"))
    }

    pub(super) fn shelf(&self, shelf: Shelf) -> PathBuf {
        self.root().join(format!("{}s", shelf.noun()))
    }

    pub(super) fn make_folder(&self, path: &Path) -> Result<()> {
        DirBuilder::new().recursive(true).mode(0o700).create(path).map_err(|error| self.unwritable(&error))
    }

    fn retired(&self, shelf: Shelf) -> u64 {
        let text = fs::read_to_string(self.shelf(shelf).join(RETIRED));
        text.ok().and_then(|text| text.trim().parse().ok()).unwrap_or(0)
    }

    fn scratch_folder(&self, shelf: Shelf) -> Result<TempDir> {
        let made = tempfile::Builder::new().permissions(Permissions::from_mode(0o700)).tempdir_in(self.shelf(shelf));
        made.map_err(|error| self.unwritable(&error))
    }

    fn unwritable(&self, error: &std::io::Error) -> Error {
        let root = self.root().display();
        Error::other(format!("cannot write to the store {root}: {error}. Choose another with --store"))
    }
}

pub(super) fn write_json(path: &Path, value: &impl Serialize) -> Result<()> {
    let json = serde_json::to_string_pretty(value).map_err(|error| Error::other(error.to_string()))?;
    files::write_private(path, (json + "\n").as_bytes())
}
