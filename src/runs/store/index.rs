//! Lists the runs and sweeps in the store, and detects changes with a few `stat` calls.
//!
//! Every write is a rename, which updates the folder's modification time, and writing a record, or a run's name, tags
//! or note, also touches `runs/` or `sweeps/`. A worker that dies changes no file, so queued and running entries are
//! always read again.

use std::collections::BTreeMap;
use std::path::Path;
use std::time::{Duration, SystemTime};

use super::folders::EntryKind;
use crate::runs::{Queue, Record, Status, Store, Sweep, WaitingEntry};
use crate::support::error::{Error, Result};

/// File systems round modification times, so a folder modified this recently may change again without a new timestamp.
const MTIME_GRANULARITY: Duration = Duration::from_secs(2);

#[derive(Debug, Clone, PartialEq, Default)]
pub struct Listing {
    /// Oldest first, as are the sweeps.
    pub runs: Vec<Record>,
    pub sweeps: Vec<Sweep>,
    /// The ids of runs and sweeps that cannot be read, each with the reason.
    pub damaged: Vec<(String, Error)>,
    /// The runs and sweeps that are waiting for a device. The next to start comes first.
    pub queue: Vec<WaitingEntry>,
}

/// A cached listing of the store.
pub struct Index {
    store: Store,
    runs: CachedEntries<Record>,
    sweeps: CachedEntries<Sweep>,
    queue: Vec<WaitingEntry>,
}

impl Index {
    /// Empty until it is refreshed.
    pub fn new(store: &Store) -> Self {
        Self {
            store: store.clone(),
            runs: CachedEntries::new(EntryKind::Runs, Store::record, |run| run.status),
            sweeps: CachedEntries::new(EntryKind::Sweeps, Store::sweep, |sweep| sweep.status),
            queue: Vec::new(),
        }
    }

    /// Reads whatever may have changed, and returns whether the listing changed.
    pub fn refresh(&mut self) -> Result<bool> {
        let has_changed = self.sweeps.refresh(&self.store)? | self.runs.refresh(&self.store)?;
        let is_any_queued = self.runs.has_queued() || self.sweeps.has_queued();
        let queue = if is_any_queued { Queue::of(&self.store).waiting() } else { Vec::new() };
        Ok((std::mem::replace(&mut self.queue, queue) != self.queue) || has_changed)
    }

    pub fn listing(&self) -> Listing {
        Listing {
            runs: self.runs.readable().cloned().collect(),
            sweeps: self.sweeps.readable().cloned().collect(),
            damaged: self.runs.damaged().chain(self.sweeps.damaged()).collect(),
            queue: self.queue.clone(),
        }
    }
}

/// The cached records of either the runs or the sweeps.
struct CachedEntries<T> {
    entry_kind: EntryKind,
    read_record: fn(&Store, &str) -> Result<T>,
    status_of: fn(&T) -> Status,
    /// The modification time of `runs/` or `sweeps/` at the last refresh. `None` if it was too recent to be reliable.
    parent_mtime: Option<SystemTime>,
    /// The key is the number in the run's or sweep's id.
    entries: BTreeMap<u64, CachedEntry<T>>,
}

struct CachedEntry<T> {
    /// The folder's modification time when the record was read. `None` if it was too recent to be reliable.
    mtime: Option<SystemTime>,
    record: Result<T>,
}

impl<T: PartialEq> CachedEntries<T> {
    fn new(entry_kind: EntryKind, read_record: fn(&Store, &str) -> Result<T>, status_of: fn(&T) -> Status) -> Self {
        Self { entry_kind, read_record, status_of, parent_mtime: None, entries: BTreeMap::new() }
    }

    /// Reads the records that may have changed, and returns whether any was added, changed or removed.
    fn refresh(&mut self, store: &Store) -> Result<bool> {
        let parent_folder = store.parent_folder(self.entry_kind);
        let (parent_mtime, previous_count) = (reliable_mtime(&parent_folder), self.entries.len());
        let is_active = |entry: &CachedEntry<T>| {
            entry.record.as_ref().is_ok_and(|record| (self.status_of)(record).is_queued_or_running())
        };
        let numbers_to_check = if is_known_unchanged(self.parent_mtime, parent_mtime) {
            self.entries.iter().filter(|(_, entry)| is_active(entry)).map(|(number, _)| *number).collect()
        } else {
            let numbers = store.entry_numbers(self.entry_kind)?;
            self.entries.retain(|number, _| numbers.binary_search(number).is_ok());
            numbers
        };
        self.parent_mtime = parent_mtime;
        let mut has_changed = self.entries.len() < previous_count;
        for number in numbers_to_check {
            let id = self.entry_kind.id_of(number);
            let (mtime, cached) = (reliable_mtime(&parent_folder.join(&id)), self.entries.get(&number));
            if cached.is_some_and(|cached| is_known_unchanged(cached.mtime, mtime) && !is_active(cached)) {
                continue;
            }
            let record = (self.read_record)(store, &id);
            if record.is_err() && !store.contains(&id) {
                has_changed |= self.entries.remove(&number).is_some();
            } else {
                has_changed |= cached.is_none_or(|cached| cached.record != record);
                self.entries.insert(number, CachedEntry { mtime, record });
            }
        }
        Ok(has_changed)
    }

    fn readable(&self) -> impl Iterator<Item = &T> {
        self.entries.values().filter_map(|entry| entry.record.as_ref().ok())
    }

    fn damaged(&self) -> impl Iterator<Item = (String, Error)> {
        self.entries
            .iter()
            .filter_map(|(number, entry)| Some((self.entry_kind.id_of(*number), entry.record.as_ref().err()?.clone())))
    }

    fn has_queued(&self) -> bool {
        self.readable().any(|record| (self.status_of)(record) == Status::Queued)
    }
}

fn is_known_unchanged(old_mtime: Option<SystemTime>, new_mtime: Option<SystemTime>) -> bool {
    new_mtime.is_some() && new_mtime == old_mtime
}

/// A folder's modification time, or `None` if it is so recent that another change might not update it.
fn reliable_mtime(folder: &Path) -> Option<SystemTime> {
    let modified = folder.metadata().and_then(|metadata| metadata.modified()).ok()?;
    let distance_from_now = modified.elapsed().unwrap_or_else(|in_future| in_future.duration());
    (distance_from_now > MTIME_GRANULARITY).then_some(modified)
}
