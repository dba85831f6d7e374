//! The queue is a folder of tickets, one for each worker (a training process) that waits for a device or holds one. A
//! ticket is a JSON file with the worker's request.
//!
//! There is no daemon: the waiting workers take turns to run the scheduler. A ticket is valid only while its worker
//! holds the run's lock file, so a killed worker frees its position and its device at once.

mod lease;
mod schedule;
#[cfg(test)]
mod tests;

use std::cell::LazyCell;
use std::fs;
use std::io::Write;
use std::os::unix::fs::OpenOptionsExt;
use std::path::PathBuf;
use std::time::{Duration, SystemTime};

use serde::Serialize;

pub(super) use self::lease::{DeviceLease, DeviceRequest};
use self::schedule::{Ticket, schedule};
use super::store::{WORKER_LOCK_FILE, lock};
use super::{FormatVersionField, Store, check_format_version};
use crate::cluster::host_name;
use crate::monitor::{MachineSnapshot, Monitor};
use crate::support::error::{Error, Result};

const TICKET_FORMAT_VERSION: u32 = 1;
/// How often a waiting worker rereads its ticket. It is also the time between runs of the scheduler: the first waiting
/// worker to notice that this time has passed runs the scheduler.
const POLL_PERIOD: Duration = Duration::from_millis(50);

/// A run or a sweep that is waiting for a device.
#[derive(Debug, Clone, PartialEq, Eq, Default, Serialize)]
pub struct WaitingEntry {
    /// The id of a run or a sweep.
    pub id: String,
    /// The device memory that it needs. `None` until that has been estimated.
    pub needed_bytes: Option<u64>,
    /// Why it is waiting, as a clause to insert in a sentence.
    pub reason: Option<String>,
}

/// Where to move a waiting run in the queue.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum QueueMove {
    Up,
    Down,
    First,
    Last,
}

/// This machine's queue in a store.
#[derive(Clone)]
pub struct Queue {
    store: Store,
    folder: PathBuf,
}

impl Queue {
    /// Machines that share a store do not share their devices, so each machine has its own queue.
    pub fn of(store: &Store) -> Self {
        let host = host_name().replace(['/', '.'], "-");
        Self { store: store.clone(), folder: store.root().join("queue").join(host) }
    }

    /// The runs and sweeps that are waiting for a device, in queue order.
    pub fn waiting(&self) -> Vec<WaitingEntry> {
        let waiting = self.live_tickets().into_iter().filter(|ticket| ticket.granted_device.is_none());
        waiting.map(|Ticket { id, needed_bytes, reason, .. }| WaitingEntry { id, needed_bytes, reason }).collect()
    }

    /// Whether no worker holds a device or waits for one.
    pub(super) fn is_empty(&self) -> bool {
        self.live_tickets().is_empty()
    }

    /// Raises the device memory that the ticket of a run or a sweep asks for to at least `bytes`.
    pub(super) fn raise_needed_bytes(&self, id: &str, bytes: u64) -> Result<()> {
        if self.read_ticket(id).is_none_or(|ticket| ticket.needed_bytes >= Some(bytes)) {
            return Ok(());
        }
        let _lock_guard = self.lock()?;
        self.read_ticket(id).map_or(Ok(()), |ticket| {
            self.write_ticket(&Ticket { needed_bytes: ticket.needed_bytes.max(Some(bytes)), ..ticket })
        })
    }

    /// Moves a waiting run or sweep to another position.
    pub fn reorder(&self, id: &str, movement: QueueMove) -> Result<()> {
        let _lock_guard = self.lock()?;
        let mut waiting = self.live_tickets();
        waiting.retain(|ticket| ticket.granted_device.is_none());
        let old_index = waiting.iter().position(|ticket| ticket.id == id);
        let old_index =
            old_index.ok_or_else(|| Error::input(format!("{id} is not waiting. `hothouse queue` lists what is")))?;
        let (first_position, last_index) = (waiting[0].position, waiting.len() - 1);
        let ticket = waiting.remove(old_index);
        let new_index = match movement {
            QueueMove::Up => old_index.saturating_sub(1),
            QueueMove::Down => last_index.min(old_index + 1),
            QueueMove::First => 0,
            QueueMove::Last => last_index,
        };
        waiting.insert(new_index, ticket);
        (first_position..)
            .zip(waiting)
            .try_for_each(|(position, ticket)| self.write_ticket(&Ticket { position, ..ticket }))?;
        // Schedule again, because the reasons for waiting depend on the order.
        self.run_scheduler(|| Monitor::open().sample())
    }

    /// Adds a ticket to the queue, runs the scheduler, and returns the updated ticket.
    fn submit(&self, ticket: &Ticket, sample_machine: impl FnOnce() -> MachineSnapshot) -> Result<Option<Ticket>> {
        let _lock_guard = self.lock()?;
        self.refuse_newer_ticket_formats()?;
        // A ticket that is resubmitted with its memory estimate keeps its position, which the user may have changed.
        let has_memory_estimate = ticket.needed_bytes.is_some();
        let existing =
            self.read_ticket(&ticket.id).filter(|existing| has_memory_estimate && existing.pid == ticket.pid);
        self.write_ticket(&Ticket { needed_bytes: ticket.needed_bytes, ..existing.unwrap_or_else(|| ticket.clone()) })?;
        self.run_scheduler(sample_machine).map(|()| self.read_ticket(&ticket.id))
    }

    /// Fails if a live worker's ticket has a newer format, since ignoring that ticket could give the worker's device to
    /// another run.
    fn refuse_newer_ticket_formats(&self) -> Result<()> {
        for path in self.ticket_ids().iter().filter(|id| self.has_live_worker(id)).map(|id| self.ticket_path(id)) {
            if let Some(FormatVersionField { format }) =
                fs::read(&path).ok().and_then(|json| serde_json::from_slice(&json).ok())
            {
                check_format_version(&path, format, TICKET_FORMAT_VERSION)?;
            }
        }
        Ok(())
    }

    /// Runs the scheduler, unless another worker is running it or has run it within the last [`POLL_PERIOD`].
    fn schedule_if_due(&self, sample_machine: impl FnOnce() -> MachineSnapshot) -> Result<()> {
        let lock_file = lock::open_private_for_append(&self.lock_path())?;
        // The lock file's modification time records when this function last ran the scheduler.
        let time_since_scheduling =
            lock_file.metadata().and_then(|metadata| metadata.modified()).ok().and_then(|time| time.elapsed().ok());
        if time_since_scheduling.is_some_and(|elapsed| elapsed < POLL_PERIOD) || lock_file.try_lock().is_err() {
            return Ok(());
        }
        lock_file.set_modified(SystemTime::now()).ok();
        self.run_scheduler(sample_machine)
    }

    /// Removes dead workers' tickets and runs the scheduler. The caller must hold the queue's lock.
    fn run_scheduler(&self, sample_machine: impl FnOnce() -> MachineSnapshot) -> Result<()> {
        self.ticket_ids().iter().filter(|id| !self.has_live_worker(id)).for_each(|id| self.remove_ticket(id));
        let old_tickets = self.live_tickets();
        let mut new_tickets = old_tickets.clone();
        schedule(&mut new_tickets, &LazyCell::new(sample_machine));
        new_tickets
            .iter()
            .zip(&old_tickets)
            .filter(|(new, old)| new != old)
            .try_for_each(|(new, _)| self.write_ticket(new))
    }

    fn remove_ticket(&self, id: &str) {
        fs::remove_file(self.ticket_path(id)).ok();
    }

    /// The tickets of live workers, in queue order.
    fn live_tickets(&self) -> Vec<Ticket> {
        let mut tickets = Vec::from_iter(
            self.ticket_ids().iter().filter(|id| self.has_live_worker(id)).filter_map(|id| self.read_ticket(id)),
        );
        tickets.sort_by(|one, other| (one.position, &one.id).cmp(&(other.position, &other.id)));
        tickets
    }

    /// The ids of all the ticket files, including those of dead workers.
    fn ticket_ids(&self) -> Vec<String> {
        let names = fs::read_dir(&self.folder).into_iter().flatten().flatten().map(|entry| entry.file_name());
        names.filter_map(|name| Some(name.to_str()?.strip_suffix(".json")?.to_owned())).collect()
    }

    fn has_live_worker(&self, id: &str) -> bool {
        self.store.folder(id).is_ok_and(|folder| lock::is_worker_alive_on_this_host(&folder))
    }

    fn read_ticket(&self, id: &str) -> Option<Ticket> {
        let ticket: Ticket = serde_json::from_slice(&fs::read(self.ticket_path(id)).ok()?).ok()?;
        (ticket.format <= TICKET_FORMAT_VERSION && ticket.id == id).then_some(ticket)
    }

    /// A ticket means nothing after a power cut, so it is written without `fsync`.
    fn write_ticket(&self, ticket: &Ticket) -> Result<()> {
        let path = self.ticket_path(&ticket.id);
        // Every writer holds the queue's lock, so one temporary name is enough, and killed writers cannot pile up
        // files.
        let temporary_path = self.folder.join(".draft");
        let opened = fs::File::options().write(true).create(true).truncate(true).mode(0o600).open(&temporary_path);
        let written = opened
            .and_then(|mut file| file.write_all(&serde_json::to_vec(ticket)?))
            .and_then(|()| fs::rename(&temporary_path, &path));
        written.map_err(|error| Error::io("write", &path, &error))
    }

    fn lock(&self) -> Result<fs::File> {
        self.store.make_folder(&self.folder)?;
        lock::acquire(&self.lock_path())
    }

    /// The lock file of the whole queue. It has the same name as a run's lock file, but is in the queue's folder.
    fn lock_path(&self) -> PathBuf {
        self.folder.join(WORKER_LOCK_FILE)
    }

    fn ticket_path(&self, id: &str) -> PathBuf {
        self.folder.join(format!("{id}.json"))
    }
}
