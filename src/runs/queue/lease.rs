//! Takes a worker through the queue: it submits a ticket (its request for a device), waits to be granted a device, and
//! opens that device.

use super::schedule::{CPU, Ticket, is_cpu};
use super::{POLL_PERIOD, Queue, TICKET_FORMAT_VERSION};
use crate::cluster::allowed_cores;
use crate::config::{Config, DeviceChoice};
use crate::engine::backend::{self, DeviceCapacity, Session};
use crate::monitor::Monitor;
use crate::runs::plan::{DataOutline, Plan};
use crate::runs::worker::stopping::StopRequests;
use crate::runs::{Record, Store};
use crate::support::error::{Error, Result};
use crate::support::host_memory::host_memory;

const RUNS_PER_DEVICE_VARIABLE: &str = "HOTHOUSE_RUNS_PER_DEVICE";
/// One run already uses every core. Allowing a second lets a quick experiment start without waiting for a long one.
const RUNS_PER_CPU: usize = 2;
/// Runs time-share a GPU, and each holds a CUDA context in its memory. With a few at once, one can train while the
/// others load or save.
const RUNS_PER_GPU: usize = 4;

/// A worker's request for a device.
pub struct DeviceRequest<'a> {
    /// The id of the run or sweep.
    id: &'a str,
    /// The position in the queue. The lowest goes first.
    position: i64,
    /// The device that was asked for, which may be `Auto`.
    choice: DeviceChoice,
    /// The devices that satisfy `choice`.
    candidates: Vec<CandidateDevice>,
    /// If the request is for the device of an earlier run, a clause that says so, or that says why that device cannot
    /// be used. It is shown as the reason for the choice of device.
    reason: Option<String>,
    /// Called if no device is granted at once.
    before_waiting: &'a dyn Fn(),
}

struct CandidateDevice {
    /// The device's name in tickets, which is the same in every process.
    name: String,
    /// The choice that opens the device in this process.
    choice: DeviceChoice,
}

/// An open device granted by the queue. Dropping it closes the device, and then removes the worker's ticket.
pub struct DeviceLease {
    pub session: Session,
    /// Why this device was chosen, as a clause to insert in a sentence.
    reason: Option<String>,
    _ticket: TicketGuard,
}

/// Removes a worker's ticket when it is dropped.
struct TicketGuard {
    queue: Queue,
    id: String,
}

impl Drop for TicketGuard {
    fn drop(&mut self) {
        self.queue.remove_ticket(&self.id);
    }
}

impl<'a> DeviceRequest<'a> {
    /// A queue position after all existing ones: the current time in microseconds.
    pub fn next_position() -> i64 {
        chrono::Utc::now().timestamp_micros()
    }

    pub fn new(id: &'a str, position: i64, choice: DeviceChoice) -> Self {
        Self { id, position, choice, candidates: candidate_devices(choice), reason: None, before_waiting: &|| () }
    }

    /// Requests the `device` that run `original_id` trained on, or any device if that one is unavailable.
    pub fn for_same_device_as(id: &'a str, position: i64, original_id: &str, device: &str) -> Self {
        let same_device = Self::new(id, position, device.parse().unwrap_or_default());
        if same_device.candidates.is_empty() {
            let reason = Some(format!("run {original_id}'s {device} is not available here"));
            return Self { reason, ..Self::new(id, position, DeviceChoice::Auto) };
        }
        Self { reason: Some(format!("run {original_id} trained there")), ..same_device }
    }

    /// Sets a `callback` that is called if no device is granted at once, before the run's memory is estimated.
    pub fn before_waiting(self, callback: &'a dyn Fn()) -> Self {
        Self { before_waiting: callback, ..self }
    }

    fn is_for_gpu(&self) -> bool {
        self.candidates.iter().all(|device| !is_cpu(&device.name))
    }

    /// Waits for a device with enough memory for each of `configs`, and opens it. `on_wait` is called with each new
    /// reason for waiting.
    pub fn wait_and_open(
        self,
        store: &Store,
        configs: &[&Config],
        stop: &StopRequests,
        on_wait: &mut dyn FnMut(&str) -> Result<()>,
    ) -> Result<DeviceLease> {
        let guard = TicketGuard { queue: Queue::of(store), id: self.id.to_owned() };
        // If no device satisfies the request, skip the queue. `Session::open` then reports what is missing.
        let granted_device = if self.candidates.is_empty() {
            None
        } else {
            Some(self.wait_for_grant(&guard.queue, configs, stop, on_wait)?)
        };
        // The grant decides which device to open only if there was more than one candidate.
        let had_several_candidates = self.candidates.len() > 1;
        let chosen_device = self
            .candidates
            .iter()
            .find(|device| had_several_candidates && Some(&device.name) == granted_device.as_ref());
        // A config that asks for several GPUs gets here only if the run has a single MPI rank. That rank uses the first
        // of the GPUs.
        let single_device_choice = if let DeviceChoice::SeveralGpus(gpus) = self.choice {
            DeviceChoice::Cuda(gpus.first())
        } else {
            self.choice
        };
        let (session, reason) = match chosen_device.map(|device| Session::open(device.choice)) {
            Some(Ok(session)) => (session, Some("it had the fewest runs and the most room".to_owned())),
            Some(Err(error)) if self.choice != DeviceChoice::Auto => return Err(error),
            // Either there was no choice to make, or the granted GPU failed to open and `Auto` may pick another device.
            _ => (Session::open(single_device_choice)?, None),
        };
        configs.iter().try_for_each(|config| session.preload_kernels(config.model.kind))?;
        Ok(DeviceLease { session, reason: self.reason.or(reason), _ticket: guard })
    }

    /// Returns the name of the device that was granted.
    fn wait_for_grant(
        &self,
        queue: &Queue,
        configs: &[&Config],
        stop: &StopRequests,
        on_wait: &mut dyn FnMut(&str) -> Result<()>,
    ) -> Result<String> {
        let configured_max_runs = configured_runs_per_device()?;
        // The CPU's name has a suffix, as in `cpu:0-3`, if this process may use only some of the cores.
        let is_confined_to_cores = self.candidates.iter().any(|device| is_cpu(&device.name) && device.name != CPU);
        let mut ticket_to_submit = Ticket {
            format: TICKET_FORMAT_VERSION,
            id: self.id.to_owned(),
            pid: std::process::id(),
            position: self.position,
            devices: self.candidates.iter().map(|device| device.name.clone()).collect(),
            max_runs: configured_max_runs.unwrap_or(if self.is_for_gpu() { RUNS_PER_GPU } else { RUNS_PER_CPU }),
            // A GPU in exclusive compute mode can still be shared through NVIDIA's Multi-Process Service. So if the
            // user has set a number of runs per device, exclusive mode is ignored.
            exclusive_devices: if self.is_for_gpu() && configured_max_runs.is_none() {
                exclusive_gpus()
            } else {
                Vec::new()
            },
            job_memory_limit_bytes: host_memory().ok().filter(|_| is_confined_to_cores).map(|host| host.total),
            ..Ticket::default()
        };
        let mut monitor = None;
        let mut sample_machine = || monitor.get_or_insert_with(Monitor::open).sample();
        // `ticket` is the queue's copy, to which the scheduler adds a granted device or a reason for waiting.
        let (mut ticket, mut reported_reason) = (None, None);
        loop {
            stop.check()?;
            if ticket.is_some() {
                queue.schedule_if_due(&mut sample_machine)?;
                ticket = queue.read_ticket(self.id);
            }
            // Submit the ticket, or resubmit it if it has been deleted.
            if ticket.is_none() {
                ticket = queue.submit(&ticket_to_submit, &mut sample_machine)?;
            }
            // Estimating the memory needs a read of the data, so it is done only if no device was granted at once.
            if ticket_to_submit.needed_bytes.is_none()
                && ticket.as_ref().is_some_and(|ticket| ticket.granted_device.is_none())
            {
                (self.before_waiting)();
                ticket_to_submit.needed_bytes =
                    Some(max_needed_bytes(configs, &DeviceCapacity::find(self.choice, &sample_machine())?, stop)?);
                ticket = queue.submit(&ticket_to_submit, &mut sample_machine)?;
            }
            match &ticket {
                Some(Ticket { granted_device: Some(device), .. }) => return Ok(device.clone()),
                Some(Ticket { reason: Some(reason), .. }) if reported_reason.as_ref() != Some(reason) => {
                    on_wait(reported_reason.insert(reason.clone()))?;
                }
                _ => {}
            }
            std::thread::sleep(POLL_PERIOD);
        }
    }
}

impl DeviceLease {
    /// Stores the device, and why it was chosen, in the run's record.
    pub fn record_device(&self, record: &mut Record) {
        record.set_device(self.session.info().clone());
        record.device_reason = self.reason.clone().or(record.device_reason.take());
    }
}

/// The most memory that any of `configs` is planned to use, including any CUDA context. This reads the data, so it also
/// reports a mistake in a config before the wait rather than after it.
fn max_needed_bytes(configs: &[&Config], capacity: &DeviceCapacity, stop: &StopRequests) -> Result<u64> {
    let mut max_bytes = 0;
    // Plan as if memory were unlimited, so that the planner gives up no speed to save memory, and does not search for
    // settings that would fit.
    let capacity = &DeviceCapacity { free_bytes: u64::MAX / 2, ..capacity.clone() };
    for configs_with_same_data in configs.chunk_by(|one, other| DataOutline::is_same_for(one, other)) {
        // An outline is the summary of the data that memory planning needs.
        let outline = DataOutline::read(configs_with_same_data[0], &mut |_| stop.check())?;
        max_bytes = configs_with_same_data
            .iter()
            .map(|config| Plan::new(config, &outline, capacity).wanted_bytes)
            .fold(max_bytes, u64::max);
    }
    Ok(max_bytes + capacity.context_bytes)
}

/// The devices that satisfy `choice`. Listing them creates no CUDA context.
fn candidate_devices(choice: DeviceChoice) -> Vec<CandidateDevice> {
    let gpus = if choice == DeviceChoice::Cpu {
        Vec::new()
    } else {
        backend::list_gpus().map(|(_, gpus)| gpus).unwrap_or_default()
    };
    let mut devices = Vec::from_iter(
        gpus.into_iter()
            .filter(|gpu| gpu.is_supported())
            .map(|gpu| CandidateDevice { name: gpu.uuid, choice: DeviceChoice::Cuda(Some(gpu.ordinal)) }),
    );
    match choice {
        DeviceChoice::Cuda(Some(_)) => devices.retain(|device| device.choice == choice),
        // If the GPUs are listed by ordinal, the worker queues for the first of them.
        DeviceChoice::SeveralGpus(requested_gpus) if requested_gpus.first().is_some() => {
            return candidate_devices(DeviceChoice::Cuda(requested_gpus.first()));
        }
        DeviceChoice::Auto | DeviceChoice::Cpu if devices.is_empty() => {
            devices.push(CandidateDevice { name: cpu_name(), choice: DeviceChoice::Cpu });
        }
        _ => {}
    }
    devices
}

/// The UUIDs of the GPUs that are in exclusive compute mode.
fn exclusive_gpus() -> Vec<String> {
    let gpus = backend::list_gpus().map(|(_, gpus)| gpus).unwrap_or_default();
    gpus.into_iter().filter(|gpu| gpu.is_exclusive).map(|gpu| gpu.uuid).collect()
}

/// The CPU's device name in tickets. It lists the cores if this process may use only some of them.
fn cpu_name() -> String {
    let (allowed_cores, online_cores) = (allowed_cores(), std::fs::read_to_string("/sys/devices/system/cpu/online"));
    if online_cores.is_ok_and(|cores| cores.trim() != allowed_cores) {
        format!("{CPU}:{allowed_cores}")
    } else {
        CPU.to_owned()
    }
}

fn configured_runs_per_device() -> Result<Option<usize>> {
    let Some(text) = std::env::var(RUNS_PER_DEVICE_VARIABLE).ok().filter(|text| !text.is_empty()) else {
        return Ok(None);
    };
    let runs = text.trim().parse().ok().filter(|runs| *runs > 0);
    runs.map(Some).ok_or_else(|| {
        Error::input(format!("{RUNS_PER_DEVICE_VARIABLE} must be a whole number above 0, not \"{text}\""))
    })
}
