//! The folder that keeps runs and sweeps. `docs/reference/formats.md` describes its files.
//!
//! [`Store`] only finds, reads, writes and locks files. An operation on runs is a function that takes a `&Store`.

pub(super) mod checkpoint;
pub(super) mod folders;
pub(super) mod heartbeat;
pub(super) mod index;
mod initial_factors;
mod initial_trees;
pub(super) mod input;
pub(super) mod journal;
pub(super) mod labels;
pub(super) mod lock;
mod lookup;
mod models;
mod stored_config;
mod tables;
pub(super) mod threshold;

use std::collections::BTreeSet;
use std::fs::{self, File, TryLockError};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use self::folders::EntryKind;
use self::heartbeat::LatestHeartbeat;
use self::lock::WorkerLock;
use super::record::{Record, Status};
use super::{Index, JournalReader, Listing, Sweep, ValidationSplit, WORKER_POLL_PERIOD};
use crate::config::{Config, SweepConfig};
use crate::runs::{RunId, SweepId};
use crate::support::error::{Error, Result};
use crate::support::files;

// The names of the files in a run's or a sweep's folder. Only the workbench's log is in the store's root.
pub(super) const RECORD_FILE: &str = "run.json";
pub(super) const SWEEP_FILE: &str = "sweep.json";
pub(super) const CONFIG_FILE: &str = "config.toml";
pub(super) const JOURNAL_FILE: &str = "journal.jsonl";
pub(super) const TREE_MODEL_FILE: &str = "model.json";
pub(super) const RECOMMENDER_MODEL_FILE: &str = "model.safetensors";
/// The recommender that was scored on the test set.
pub(super) const TEST_MODEL_FILE: &str = "test-model.safetensors";
pub(super) const WORKER_LOG_FILE: &str = "worker.log";
const WORKBENCH_LOG_FILE: &str = "workbench.log";
pub(super) const WORKER_LOCK_FILE: &str = "worker.lock";
/// Creating this file asks the worker to stop.
pub(super) const STOP_FILE: &str = "stop";

/// How long a worker (the process that trains a run or sweep) may take to exit after it has recorded a final status.
const EXIT_TIMEOUT: Duration = Duration::from_secs(10);

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Store {
    root: PathBuf,
    is_temporary: bool,
}

/// A stored run that has yet to be trained. If this is dropped before training, the run shows as `died`.
pub struct NewRun {
    pub(super) store: Store,
    pub(super) record: Record,
    pub(super) lock: WorkerLock,
}

impl Store {
    /// The store at `root`, else at `$HOTHOUSE_STORE`, else in the user's data folder. The folder is not
    /// created until it is needed.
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
        Ok(Self { root, is_temporary: false })
    }

    /// A store that only this process uses. Its runs can therefore refer to in-memory tables instead of saving copies.
    pub fn temporary(root: &Path) -> Result<Self> {
        Ok(Self { is_temporary: true, ..Self::open(Some(root))? })
    }

    pub fn is_temporary(&self) -> bool {
        self.is_temporary
    }

    pub fn root(&self) -> &Path {
        &self.root
    }

    /// Fails if the store's file system does not support file locks. Returns false if the store is read-only, so that
    /// locking cannot be tested.
    pub fn check_locks(&self) -> Result<bool> {
        lock::check_support(&self.root)
    }

    /// Stores a new run of `config`, to be trained in this process or by a background worker. Any
    /// `[sweep]` is left out.
    pub fn create(&self, config: &Config) -> Result<NewRun> {
        let mut config = Config { sweep: SweepConfig::default(), ..config.clone() };
        config.resolve_paths(Path::new("."));
        self.add_run(Record::new(&config), &config)
    }

    /// Reads the run's current record. While the run trains, the record is at most about a second behind.
    pub fn record(&self, id: &str) -> Result<Record> {
        let (mut record, has_died) =
            self.read_with_liveness(id, || self.record_without_liveness_check(id), |record| record.status)?;
        if has_died {
            record.mark_worker_gone();
        }
        self.apply_threshold(&mut record);
        Ok(record)
    }

    /// The status of a run or sweep.
    pub fn status(&self, id: &str) -> Result<Status> {
        Ok(match EntryKind::of(id) {
            EntryKind::Runs => self.record(id)?.status,
            EntryKind::Sweeps => self.sweep(id)?.status,
        })
    }

    /// The config of a run or sweep. From a run's first round on, it includes the values inferred from the data.
    pub fn config(&self, id: &str) -> Result<Config> {
        stored_config::load(&self.file_path(id, CONFIG_FILE)?, EntryKind::of(id))
            .map(|config| self.with_recorded_encoding(id, config))
            .map_err(|error| Error::input(format!("{error}. A model that {id} has kept works without its config")))
    }

    /// Version 0.1.0 guessed the encoding of a file that was not UTF-8, and kept the guess only in the run's record.
    fn with_recorded_encoding(&self, id: &str, mut config: Config) -> Config {
        if config.migrated_from.is_some() && config.data.read_settings.encoding.is_none() {
            let detected =
                self.record_without_liveness_check(id).map(|record| record.detected_formats).unwrap_or_default();
            let guessed_encoding =
                detected.iter().find(|property| property.what == "encoding" && property.value != "utf-8");
            if let Some(guessed_encoding) = guessed_encoding {
                guessed_encoding.pin_in_config(&mut config);
            }
        }
        config
    }

    /// A reader at the start of the run's journal, the file that records its progress.
    pub fn journal_reader(&self, id: &str) -> Result<JournalReader> {
        Ok(JournalReader::new(self.file_path(id, JOURNAL_FILE)?))
    }

    /// Where a background worker's stderr goes.
    pub fn log_path(&self, id: &str) -> Result<PathBuf> {
        self.file_path(id, WORKER_LOG_FILE)
    }

    /// Opens the file that the workbench logs to under `--verbose`, for appending.
    pub fn open_workbench_log(&self) -> Result<File> {
        self.make_folder(&self.root)?;
        lock::open_private_for_append(&self.root.join(WORKBENCH_LOG_FILE))
    }

    /// Deletes ended or damaged runs, and sweeps with their trials, and calls `on_deleted` with each id. If any of them
    /// is still queued or running, nothing is deleted.
    pub fn remove(&self, ids: &[String], on_deleted: &mut dyn FnMut(&str)) -> Result<()> {
        let mut to_delete = indexmap::IndexSet::new();
        for id in ids {
            self.check_ended(id)?;
            // The trials of an unreadable sweep are kept, since they are all that remains of it.
            if EntryKind::of(id) == EntryKind::Sweeps && self.sweep(id).is_ok() {
                to_delete.extend(BTreeSet::from_iter(self.trials(id)?.into_iter().map(|run| String::from(run.id))));
            }
            to_delete.insert(id.clone());
        }
        to_delete.iter().try_for_each(|id| self.check_ended(id))?;
        let result = to_delete.iter().try_for_each(|id| self.delete_permanently(id).map(|()| on_deleted(id)));
        // Runs share their copies of in-memory tables, so a copy is deleted only once no run uses it.
        tables::remove_unused(self.root());
        result
    }

    fn check_ended(&self, id: &str) -> Result<()> {
        let is_active = match self.status(id) {
            Ok(status) => status.is_queued_or_running(),
            Err(_) => lock::is_worker_alive(&self.folder(id)?),
        };
        if is_active {
            return Err(self.still_active_error(id));
        }
        Ok(())
    }

    fn still_active_error(&self, id: &str) -> Error {
        let (noun, advice) = (EntryKind::of(id).noun(), format!("Stop it first: hothouse stop {id}"));
        Error::input(match self.other_live_host(id) {
            None => format!("{noun} {id} is still going. {advice}"),
            Some(host) => format!(
                "{noun} {id} is still going on {host}. {advice}\nIf it was killed there, it will show as died within {} seconds",
                heartbeat::TIMEOUT.as_secs()
            ),
        })
    }

    /// The name of another machine on which the worker of this run or sweep is alive, judging by its heartbeat file.
    fn other_live_host(&self, id: &str) -> Option<String> {
        LatestHeartbeat::read(&self.folder(id).ok()?)?.other_live_host()
    }

    pub(super) fn add_run(&self, record: Record, config: &Config) -> Result<NewRun> {
        let (record, lock) =
            self.create_entry(EntryKind::Runs, config, |id| Record { id: RunId::new(id), ..record })?;
        Ok(NewRun { store: self.clone(), record, lock })
    }

    pub(super) fn save_record(&self, record: &Record) -> Result<()> {
        self.save_entry_record(&record.id, record, record.status)
    }

    /// Returns the result of `read`, and whether the run's or sweep's worker exited without recording a final status.
    fn read_with_liveness<T>(
        &self,
        id: &str,
        read: impl Fn() -> Result<T>,
        status: fn(&T) -> Status,
    ) -> Result<(T, bool)> {
        let first_read = read()?;
        if !status(&first_read).is_queued_or_running() || lock::is_worker_alive(&self.folder(id)?) {
            return Ok((first_read, false));
        }
        // The worker may have recorded a final status between the read and the lock check, and another worker may have
        // resumed the run.
        let second_read = read()?;
        let has_died = status(&second_read).is_queued_or_running() && !lock::is_worker_alive(&self.folder(id)?);
        Ok((second_read, has_died))
    }

    /// The record as stored, without checking whether its worker is alive.
    pub(super) fn record_without_liveness_check(&self, id: &str) -> Result<Record> {
        let folder = self.folder(id)?;
        if EntryKind::of(id) == EntryKind::Sweeps {
            return Err(Error::input(format!("{id} is a sweep. Name one of its trials, such as {id}/best")));
        }
        // The folder's name overrides the stored id, so that a run copied into the store never acts on another run.
        let mut record = Record { id: RunId::new(id), ..self.read_json(id, &folder.join(RECORD_FILE))? };
        // The labels are the name, tags and note that the user gave the run.
        self.apply_labels(&folder, &mut record);
        // Hothouse 0.1.0 kept the train-validation split only in the run's config.
        if record.split.is_none() && record.started.is_some() {
            record.split = Config::load(&folder.join(CONFIG_FILE)).ok().as_ref().and_then(ValidationSplit::from_config);
        }
        Ok(record)
    }

    /// Reads each run's and each sweep's record and nothing else.
    pub fn list(&self) -> Result<Listing> {
        let mut index = Index::new(self);
        index.refresh().map(|_| index.listing())
    }

    /// Reads the sweep's current record. Its status is `Died` if its worker exited without recording a final status.
    pub fn sweep(&self, id: &str) -> Result<Sweep> {
        let (sweep, has_died) =
            self.read_with_liveness(id, || self.sweep_without_liveness_check(id), |sweep| sweep.status)?;
        Ok(if has_died { Sweep { status: Status::Died, waiting: None, ..sweep } } else { sweep })
    }

    /// A sweep's trials, best first.
    pub fn trials(&self, id: &str) -> Result<Vec<Record>> {
        let mut trials = self.list()?.runs;
        trials.retain(|run| run.sweep.as_deref() == Some(id));
        trials.sort_by(Record::cmp_best_first);
        Ok(trials)
    }

    pub(super) fn sweep_without_liveness_check(&self, id: &str) -> Result<Sweep> {
        Ok(Sweep { id: SweepId::new(id), ..self.read_json(id, &self.file_path(id, SWEEP_FILE)?)? })
    }

    pub(super) fn save_sweep(&self, sweep: &Sweep) -> Result<()> {
        self.save_entry_record(&sweep.id, sweep, sweep.status)
    }

    /// Takes the lock of a run or a sweep that has ended, and withdraws any request to stop it.
    pub(super) fn lock_for_worker(&self, id: &str) -> Result<WorkerLock> {
        let start_time = Instant::now();
        // Retry, because other processes also hold the lock briefly when they check whether a worker is alive.
        let lock = loop {
            if let Some(lock) = self.try_lock_for_worker(id)? {
                break lock;
            }
            if self.status(id)?.is_queued_or_running() || start_time.elapsed() > EXIT_TIMEOUT {
                return Err(self.still_active_error(id));
            }
            std::thread::sleep(WORKER_POLL_PERIOD / 10);
        };
        // Temporary files are deleted too, because a worker killed while writing a checkpoint leaves a large one.
        let is_leftover = |name: &str| name == STOP_FILE || name.starts_with(".tmp");
        for entry in fs::read_dir(self.folder(id)?).into_iter().flatten().flatten() {
            if entry.file_name().to_str().is_some_and(is_leftover) {
                fs::remove_file(entry.path()).ok();
            }
        }
        Ok(lock)
    }

    /// `None` if another process holds the lock of the run or sweep, on this machine or another.
    fn try_lock_for_worker(&self, id: &str) -> Result<Option<WorkerLock>> {
        let path = self.file_path(id, WORKER_LOCK_FILE)?;
        let file = lock::open_private_for_append(&path)?;
        let _lock_guard = self.lock_ids(EntryKind::of(id))?;
        match file.try_lock() {
            Err(TryLockError::Error(error)) => Err(lock::lock_error(&path, &error)),
            Err(TryLockError::WouldBlock) => Ok(None),
            Ok(()) if self.other_live_host(id).is_some() => Ok(None),
            Ok(()) => Ok(Some(WorkerLock::new(file, &self.folder(id)?))),
        }
    }

    /// Reads the record of a run whose lock this process holds. No worker can be training the run then, so a status of
    /// queued or running is replaced by an ended one.
    pub(super) fn read_record_as_abandoned(&self, id: &str) -> Result<Record> {
        let mut record = self.record_without_liveness_check(id)?;
        record.mark_worker_gone();
        Ok(record)
    }

    /// Marks an ended run as queued again, so that it can be resumed.
    pub(super) fn requeue(&self, record: Record, lock: WorkerLock) -> Result<NewRun> {
        let record =
            Record { status_before_resume: Some(record.status), status: Status::Queued, error: None, ..record };
        self.save_record(&record)?;
        Ok(NewRun { store: self.clone(), record, lock })
    }

    /// Asks a run or a sweep to stop and keep its models, or to leave the queue. This returns at once, and does nothing
    /// if the run or sweep has ended.
    pub fn request_stop(&self, id: &str) -> Result<()> {
        if self.status(id)?.is_queued_or_running() {
            lock::open_private_for_append(&self.file_path(id, STOP_FILE)?)?;
        }
        Ok(())
    }

    /// Waits until the run has ended or `is_done` returns true.
    pub fn wait(&self, id: &str, is_done: impl Fn(&Record) -> bool) -> Result<Record> {
        poll(|| self.record(id), |record| !record.status.is_queued_or_running() || is_done(record))
    }

    pub fn wait_for_sweep(&self, id: &str, is_done: impl Fn(&Sweep) -> bool) -> Result<Sweep> {
        poll(|| self.sweep(id), |sweep| !sweep.status.is_queued_or_running() || is_done(sweep))
    }
}

fn poll<T>(read: impl Fn() -> Result<T>, is_done: impl Fn(&T) -> bool) -> Result<T> {
    loop {
        match read()? {
            found if is_done(&found) => return Ok(found),
            _ => std::thread::sleep(WORKER_POLL_PERIOD / 5),
        }
    }
}
