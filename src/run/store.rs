//! The folder that keeps runs: `runs/0001/` and so on. `docs/formats.md` describes its files.

use std::fs::{self, DirBuilder, File, Permissions};
use std::io::ErrorKind;
use std::os::unix::fs::{DirBuilderExt, PermissionsExt};
use std::path::{Path, PathBuf};

use tempfile::TempDir;

use super::record::{self, Record, Status};
use super::{Tail, Versioned, check_format, input, lock};
use crate::config::Config;
use crate::error::{Error, Result};
use crate::files;

pub(super) const RECORD: &str = "run.json";
pub(super) const CONFIG: &str = "config.toml";
pub(super) const JOURNAL: &str = "journal.jsonl";
pub(super) const MODEL: &str = "model.json";
pub(super) const FACTORS: &str = "model.safetensors";
pub(super) const LOG: &str = "worker.log";
pub(super) const LOCK: &str = "worker.lock";
pub(super) const STOP: &str = "stop";
/// Holds the highest id that was ever deleted, so that no id is given out twice.
const RETIRED: &str = "retired-id";

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Store {
    root: PathBuf,
}

#[derive(Debug, Clone, PartialEq, Default)]
pub struct Listing {
    /// Oldest first.
    pub runs: Vec<Record>,
    /// The ids of runs that cannot be read, each with the reason.
    pub damaged: Vec<(String, Error)>,
}

/// A stored run that has yet to be trained. Dropped untrained, it shows as `died`.
pub struct NewRun {
    pub(super) store: Store,
    pub(super) record: Record,
    pub(super) lock: File,
}

impl Store {
    /// The store at `root`, else at `$HOTHOUSE_STORE`, else in the user's data folder. Nothing is
    /// created until a run is.
    pub fn open(root: Option<&Path>) -> Result<Self> {
        let from_environment = || std::env::var_os("HOTHOUSE_STORE").filter(|root| !root.is_empty()).map(PathBuf::from);
        let root = root
            .map(Path::to_owned)
            .or_else(from_environment)
            .or_else(|| Some(dirs::data_dir()?.join("hothouse")))
            .ok_or_else(|| Error::input("there is no home folder to keep runs in. Pass --store DIR"))?;
        let root = std::path::absolute(files::expand_home(&root)).map_err(|error| Error::io("find", &root, &error))?;
        if root.exists() && !root.is_dir() {
            return Err(Error::input(format!("the store {} is not a folder. Pass --store DIR", root.display())));
        }
        Ok(Self { root })
    }

    pub fn root(&self) -> &Path {
        &self.root
    }

    /// Stores a new run of `config`, to be trained here or detached.
    pub fn create(&self, config: &Config) -> Result<NewRun> {
        let mut config = config.clone();
        config.resolve_paths(Path::new("."));
        self.add(Record::new(&config), &config)
    }

    /// Reads each run's record and nothing else.
    pub fn list(&self) -> Result<Listing> {
        let mut listing = Listing::default();
        for id in self.ids()? {
            match self.record(&id) {
                Ok(record) => listing.runs.push(record),
                Err(error) if self.holds(&id) => listing.damaged.push((id, error)),
                Err(_deleted_meanwhile) => {}
            }
        }
        Ok(listing)
    }

    /// The run as it is now. While it trains, its record is at most about a second behind.
    pub fn record(&self, id: &str) -> Result<Record> {
        let mut record = self.read_record(id)?;
        if record.status.is_active() && !lock::is_held(&self.file(id, LOCK)?) {
            // The worker may have recorded its end between the read and the probe.
            record = self.read_record(id)?;
            if record.status.is_active() {
                record.status = Status::Died;
            }
        }
        Ok(record)
    }

    /// The run's config. From its first round on, what was left to the data is filled in.
    pub fn config(&self, id: &str) -> Result<Config> {
        Config::load(&self.file(id, CONFIG)?)
    }

    /// A reader at the start of the run's journal.
    pub fn tail(&self, id: &str) -> Result<Tail> {
        Ok(Tail::new(self.file(id, JOURNAL)?))
    }

    /// Where a detached worker's stderr goes.
    pub fn log_path(&self, id: &str) -> Result<PathBuf> {
        self.file(id, LOG)
    }

    /// Deletes a run that has ended, or one that is damaged.
    pub fn remove(&self, id: &str) -> Result<()> {
        let is_active = match self.record(id) {
            Ok(record) => record.status.is_active(),
            Err(_) => lock::is_held(&self.file(id, LOCK)?),
        };
        if is_active {
            return Err(Error::input(format!("run {id} is still going. Stop it first: hothouse stop {id}")));
        }
        let _numbering = self.lock_numbering()?;
        let retired = self.retired().max(number_of(id).unwrap_or(0));
        files::write_private(&self.runs().join(RETIRED), format!("{retired}\n").as_bytes())?;
        self.discard(id)
    }

    /// Deletes a run and frees its id. It leaves the list in one step, whatever happens after.
    pub(super) fn discard(&self, id: &str) -> Result<()> {
        let (folder, bin) = (self.folder(id)?, self.scratch_folder()?);
        let deleted = fs::rename(&folder, bin.path().join(id)).and_then(|()| bin.close());
        deleted.map_err(|error| Error::io("delete", &folder, &error))
    }

    /// The run is put together out of sight, and appears whole and already locked.
    pub(super) fn add(&self, mut record: Record, config: &Config) -> Result<NewRun> {
        config.check()?;
        let runs = self.runs();
        DirBuilder::new().recursive(true).mode(0o700).create(&runs).map_err(|error| self.unwritable(&error))?;
        let mut scratch = self.scratch_folder()?;
        let lock = lock::hold(&scratch.path().join(LOCK))?;
        let config = input::keep(config, scratch.path(), &runs)?;
        files::write_private(&scratch.path().join(CONFIG), config.to_toml().as_bytes())?;

        let _numbering = self.lock_numbering()?;
        let highest = self.numbers()?.last().map_or(0, |number| *number).max(self.retired());
        record.id = id_of(highest.saturating_add(1));
        write_record(scratch.path(), &record)?;
        fs::rename(scratch.path(), runs.join(&record.id)).map_err(|error| self.unwritable(&error))?;
        scratch.disable_cleanup(true);
        Ok(NewRun { store: self.clone(), record, lock })
    }

    pub(super) fn save_record(&self, record: &Record) -> Result<()> {
        write_record(&self.folder(&record.id)?, record)
    }

    /// Oldest first.
    pub(super) fn ids(&self) -> Result<Vec<String>> {
        Ok(self.numbers()?.into_iter().map(id_of).filter(|id| self.holds(id)).collect())
    }

    pub(super) fn file(&self, id: &str, name: &str) -> Result<PathBuf> {
        Ok(self.folder(id)?.join(name))
    }

    /// Every path into a run starts here, so only an id can lead to one.
    fn folder(&self, id: &str) -> Result<PathBuf> {
        if !self.holds(id) {
            return Err(Error::input(format!("there is no run {id} in {}", self.root.display())));
        }
        Ok(self.runs().join(id))
    }

    /// A link, or another program's `runs/0001`, is not ours to list or delete.
    fn holds(&self, id: &str) -> bool {
        let folder = self.runs().join(id);
        number_of(id).is_some() && !folder.is_symlink() && [RECORD, LOCK].iter().any(|name| folder.join(name).exists())
    }

    fn read_record(&self, id: &str) -> Result<Record> {
        let path = self.file(id, RECORD)?;
        let json = fs::read(&path).map_err(|error| Error::io("read", &path, &error))?;
        let damaged = |error| {
            Error::other(format!("{} is damaged ({error}). `hothouse rm {id}` deletes the run", path.display()))
        };
        let Versioned { format } = serde_json::from_slice(&json).map_err(damaged)?;
        check_format(&path, format, record::FORMAT)?;
        // The folder has the last word, so a run that was copied in never acts on another.
        Ok(Record { id: id.to_owned(), ..serde_json::from_slice(&json).map_err(damaged)? })
    }

    fn numbers(&self) -> Result<Vec<u64>> {
        let entries = match fs::read_dir(self.runs()) {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(Vec::new()),
            entries => entries.map_err(|error| Error::io("read", &self.runs(), &error))?,
        };
        let mut numbers: Vec<_> = entries.filter_map(|entry| number_of(entry.ok()?.file_name().to_str()?)).collect();
        numbers.sort_unstable();
        Ok(numbers)
    }

    fn retired(&self) -> u64 {
        fs::read_to_string(self.runs().join(RETIRED)).ok().and_then(|text| text.trim().parse().ok()).unwrap_or(0)
    }

    fn lock_numbering(&self) -> Result<File> {
        lock::hold(&self.runs().join("ids.lock"))
    }

    fn scratch_folder(&self) -> Result<TempDir> {
        let made = tempfile::Builder::new().permissions(Permissions::from_mode(0o700)).tempdir_in(self.runs());
        made.map_err(|error| self.unwritable(&error))
    }

    fn unwritable(&self, error: &std::io::Error) -> Error {
        Error::other(format!("cannot write to the store {}: {error}. Choose another with --store", self.root.display()))
    }

    fn runs(&self) -> PathBuf {
        self.root.join("runs")
    }
}

pub(super) fn id_of(number: u64) -> String {
    format!("{number:04}")
}

fn number_of(id: &str) -> Option<u64> {
    id.parse().ok().filter(|number| id_of(*number) == id)
}

fn write_record(folder: &Path, record: &Record) -> Result<()> {
    let json = serde_json::to_string_pretty(record).map_err(|error| Error::other(error.to_string()))?;
    files::write_private(&folder.join(RECORD), (json + "\n").as_bytes())
}
