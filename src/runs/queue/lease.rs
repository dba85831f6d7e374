//! Takes a worker through the queue: it submits a ticket, waits to be granted a device, and opens that device.

use super::schedule::{CPU, Ticket, is_cpu};
use super::{FORMAT, PERIOD, Queue};
use crate::cluster::allowed_cores;
use crate::config::{Config, DeviceChoice};
use crate::engine::backend::{self, DeviceCapacity, Session};
use crate::monitor::Monitor;
use crate::runs::plan::{Outline, Plan};
use crate::runs::worker::stopping::StopRequests;
use crate::runs::{Record, Store};
use crate::support::error::{Error, Result};
use crate::support::host_memory::host_memory;

const RUNS_PER_DEVICE: &str = "HOTHOUSE_RUNS_PER_DEVICE";
/// One run already uses every core. Allowing a second lets a quick experiment start without waiting for a long one.
const RUNS_PER_CPU: usize = 2;
/// Runs time-share a GPU, and each holds a CUDA context in its memory. With a few at once, one can train while the
/// others load or save.
const RUNS_PER_GPU: usize = 4;

pub struct Request<'a> {
    id: &'a str,
    /// The position in the queue. The lowest goes first.
    place: i64,
    choice: DeviceChoice,
    /// For each candidate device, its name in tickets and the choice that opens it in this process.
    devices: Vec<(String, DeviceChoice)>,
    /// Why the device differs from the config's, as a clause to insert in a sentence.
    reason: Option<String>,
}

/// An open device granted by the queue. Dropping it closes the device, and then removes the worker's ticket.
pub struct DeviceLease {
    pub session: Session,
    reason: Option<String>,
    _ticket: TicketGuard,
}

struct TicketGuard(Queue, String);

impl Drop for TicketGuard {
    fn drop(&mut self) {
        self.0.leave(&self.1);
    }
}

impl<'a> Request<'a> {
    /// A queue position after all existing ones: the current time in microseconds.
    pub fn next_position() -> i64 {
        chrono::Utc::now().timestamp_micros()
    }

    pub fn new(id: &'a str, place: i64, choice: DeviceChoice) -> Self {
        Self { id, place, choice, devices: devices(choice), reason: None }
    }

    /// Requests the `device` that run `original` trained on, or any device if that one is unavailable.
    pub fn following(id: &'a str, place: i64, original: &str, device: &str) -> Self {
        let same = Self::new(id, place, device.parse().unwrap_or_default());
        if same.devices.is_empty() {
            let reason = Some(format!("run {original}'s {device} is not available here"));
            return Self { reason, ..Self::new(id, place, DeviceChoice::Auto) };
        }
        Self { reason: Some(format!("run {original} trained there")), ..same }
    }

    fn is_for_gpu(&self) -> bool {
        self.devices.iter().all(|(name, _)| !is_cpu(name))
    }

    /// Waits for a device with enough memory for each of `configs`, and opens it. `on_wait` is called with each new
    /// reason for waiting.
    pub fn wait(
        self,
        store: &Store,
        configs: &[&Config],
        stop: &StopRequests,
        on_wait: &mut dyn FnMut(&str) -> Result<()>,
    ) -> Result<DeviceLease> {
        let guard = TicketGuard(Queue::of(store), self.id.to_owned());
        // If there is no such device, skip the queue. Opening the device then reports what is missing.
        let granted = if self.devices.is_empty() { None } else { Some(self.queue(&guard.0, configs, stop, on_wait)?) };
        let chosen = self.devices.iter().find(|(name, _)| self.devices.len() > 1 && Some(name) == granted.as_ref());
        // A choice of several GPUs reaches this point only with a single rank, which uses the first.
        let single_device =
            if let DeviceChoice::Several(gpus) = self.choice { DeviceChoice::Cuda(gpus.first()) } else { self.choice };
        let (session, reason) = match chosen.map(|(_, device)| Session::open(*device)) {
            Some(Ok(session)) => (session, Some("it had the fewest runs and the most room".to_owned())),
            Some(Err(error)) if self.choice != DeviceChoice::Auto => return Err(error),
            _ => (Session::open(single_device)?, None),
        };
        configs.iter().try_for_each(|config| session.preload_kernels(config.model.kind))?;
        Ok(DeviceLease { session, reason: self.reason.or(reason), _ticket: guard })
    }

    fn queue(
        &self,
        queue: &Queue,
        configs: &[&Config],
        stop: &StopRequests,
        on_wait: &mut dyn FnMut(&str) -> Result<()>,
    ) -> Result<String> {
        let configured_runs = runs_per_device()?;
        let is_confined = self.devices.iter().any(|(name, _)| is_cpu(name) && name != CPU);
        let mut new_ticket = Ticket {
            format: FORMAT,
            id: self.id.to_owned(),
            pid: std::process::id(),
            place: self.place,
            devices: self.devices.iter().map(|(name, _)| name.clone()).collect(),
            max_runs: configured_runs.unwrap_or(if self.is_for_gpu() { RUNS_PER_GPU } else { RUNS_PER_CPU }),
            // NVIDIA's Multi-Process Service shares a GPU that is in exclusive mode, so the user's number is trusted.
            exclusive: if self.is_for_gpu() && configured_runs.is_none() { exclusive_gpus() } else { Vec::new() },
            job_bytes: host_memory().ok().filter(|_| is_confined).map(|host| host.total),
            ..Ticket::default()
        };
        let mut monitor = None;
        let mut sample = || monitor.get_or_insert_with(Monitor::open).sample();
        let (mut ticket, mut reported_reason) = (None, None);
        loop {
            stop.check()?;
            if ticket.is_some() {
                queue.schedule_if_due(&mut sample)?;
                ticket = queue.read(self.id);
            }
            // Submit the ticket, or resubmit it if it has been deleted.
            if ticket.is_none() {
                ticket = queue.join(&new_ticket, &mut sample)?;
            }
            if new_ticket.bytes.is_none() && ticket.as_ref().is_some_and(|ticket| ticket.granted.is_none()) {
                new_ticket.bytes =
                    Some(max_needed_bytes(configs, &DeviceCapacity::find(self.choice, &sample())?, stop)?);
                ticket = queue.join(&new_ticket, &mut sample)?;
            }
            match &ticket {
                Some(Ticket { granted: Some(device), .. }) => return Ok(device.clone()),
                Some(Ticket { reason: Some(reason), .. }) if reported_reason.as_ref() != Some(reason) => {
                    on_wait(reported_reason.insert(reason.clone()))?;
                }
                _ => {}
            }
            std::thread::sleep(PERIOD);
        }
    }
}

impl DeviceLease {
    pub fn describe(&self, record: &mut Record) {
        record.set_device(self.session.info().clone());
        record.device_reason = self.reason.clone().or(record.device_reason.take());
    }
}

/// The most memory that any of `configs` is planned to use. Reading the data also reports a mistake in a config now,
/// rather than after the wait.
fn max_needed_bytes(configs: &[&Config], capacity: &DeviceCapacity, stop: &StopRequests) -> Result<u64> {
    let mut max_bytes = 0;
    // With unlimited memory, the plan applies no memory savings and computes no advice.
    let capacity = &DeviceCapacity { free_bytes: u64::MAX / 2, ..capacity.clone() };
    for same_data in configs.chunk_by(|single_device, other| Outline::is_shared(single_device, other)) {
        let outline = Outline::read(same_data[0], &mut |_| stop.check())?;
        max_bytes =
            same_data.iter().map(|config| Plan::new(config, &outline, capacity).wanted_bytes).fold(max_bytes, u64::max);
    }
    Ok(max_bytes + capacity.context_bytes)
}

/// The devices that satisfy `choice`. Listing them creates no CUDA context.
fn devices(choice: DeviceChoice) -> Vec<(String, DeviceChoice)> {
    let cards = if choice == DeviceChoice::Cpu {
        Vec::new()
    } else {
        backend::list_gpus().map(|found| found.1).unwrap_or_default()
    };
    let gpus = cards.into_iter().filter(|card| card.is_supported());
    let mut devices = Vec::from_iter(gpus.map(|card| (card.uuid, DeviceChoice::Cuda(Some(card.ordinal)))));
    match choice {
        DeviceChoice::Cuda(Some(_)) => devices.retain(|(_, device)| *device == choice),
        DeviceChoice::Several(gpus) if gpus.first().is_some() => {
            return self::devices(DeviceChoice::Cuda(gpus.first()));
        }
        DeviceChoice::Auto | DeviceChoice::Cpu if devices.is_empty() => devices.push((cpu_name(), DeviceChoice::Cpu)),
        _ => {}
    }
    devices
}

fn exclusive_gpus() -> Vec<String> {
    let cards = backend::list_gpus().map(|found| found.1).unwrap_or_default();
    cards.into_iter().filter(|card| card.is_exclusive).map(|card| card.uuid).collect()
}

/// The name in tickets of the cores that this process may use.
fn cpu_name() -> String {
    let (allowed, online) = (allowed_cores(), std::fs::read_to_string("/sys/devices/system/cpu/online"));
    if online.is_ok_and(|online| online.trim() != allowed) { format!("{CPU}:{allowed}") } else { CPU.to_owned() }
}

fn runs_per_device() -> Result<Option<usize>> {
    let Some(text) = std::env::var(RUNS_PER_DEVICE).ok().filter(|text| !text.is_empty()) else { return Ok(None) };
    let runs = text.trim().parse().ok().filter(|runs| *runs > 0);
    runs.map(Some)
        .ok_or_else(|| Error::input(format!("{RUNS_PER_DEVICE} must be a whole number above 0, not \"{text}\"")))
}
