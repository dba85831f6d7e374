//! The scheduler, which assigns devices to waiting workers. It does no I/O.

use std::ops::Deref;

use serde::{Deserialize, Serialize};

use crate::monitor::MachineSnapshot;
use crate::support::units;

/// The CPU's name among devices. A GPU is named by its UUID, since two workers may number the GPUs differently.
/// If a worker may use only some of the cores, as in a Slurm job, those cores count as a separate device, with a name
/// such as `cpu:0-3`.
pub const CPU: &str = "cpu";

pub fn is_cpu(device: &str) -> bool {
    device.starts_with(CPU)
}

/// A worker's claim on a device, from when it starts to wait until it ends.
#[derive(Debug, Clone, PartialEq, Default, Serialize, Deserialize)]
pub struct Ticket {
    /// The version of the ticket's format.
    pub format: u32,
    /// The id of the worker's run or sweep.
    pub id: String,
    pub pid: u32,
    /// The position in the queue. The lowest goes first.
    #[serde(rename = "place")]
    pub position: i64,
    /// The devices that the worker can use. It needs one of them.
    pub devices: Vec<String>,
    /// The device memory needed. Estimating it means reading the data, so a run whose devices are idle starts without
    /// an estimate, and fills this in when its first round begins.
    #[serde(rename = "bytes")]
    pub needed_bytes: Option<u64>,
    /// The run starts only on a device that has fewer runs than this.
    #[serde(rename = "most_runs")]
    pub max_runs: usize,
    /// Those of `devices` that admit only one process at a time.
    #[serde(default, rename = "exclusive")]
    pub exclusive_devices: Vec<String>,
    /// The host memory available to a worker that is confined to some of the cores. It is recorded here because the
    /// worker that runs the scheduler may be in another Slurm job, with another limit.
    #[serde(default, rename = "job_bytes")]
    pub job_memory_limit_bytes: Option<u64>,
    /// The device that the worker has been given.
    #[serde(rename = "granted")]
    pub granted_device: Option<String>,
    /// Why the worker is waiting, as a clause to insert in a sentence.
    pub reason: Option<String>,
}

/// Grants devices to `tickets`, which are in queue order. `machine` may be a lazy measurement: it is dereferenced only
/// if free memory affects a decision.
pub fn schedule(tickets: &mut [Ticket], machine: &impl Deref<Target = MachineSnapshot>) {
    // No ticket takes a device that an earlier one waits for, so small runs cannot starve a large one.
    let mut awaited_devices = Vec::<String>::new();
    for index in 0..tickets.len() {
        if tickets[index].granted_device.is_some() {
            continue;
        }
        let device_or_reason = choose_device(&tickets[index], tickets, &awaited_devices, machine);
        let ticket = &mut tickets[index];
        (ticket.granted_device, ticket.reason) = (device_or_reason.clone().ok(), device_or_reason.err());
        if ticket.granted_device.is_none() {
            awaited_devices.extend(Vec::from_iter(
                ticket.devices.iter().filter(|device| !awaited_devices.contains(device)).cloned(),
            ));
        }
    }
}

/// Chooses the device with the fewest runs, and breaks ties by the most spare memory. The error is the reason why no
/// device can be granted.
fn choose_device(
    ticket: &Ticket,
    all_tickets: &[Ticket],
    awaited_devices: &[String],
    machine: &impl Deref<Target = MachineSnapshot>,
) -> Result<String, String> {
    let devices_text = match &ticket.devices[..] {
        [device] if is_cpu(device) => "the CPU",
        [_] => "the GPU",
        _ => "every GPU",
    };
    // Each candidate device is paired with its holders: the tickets to which it is already granted.
    let mut candidates: Vec<_> = (ticket.devices.iter().filter(|device| !awaited_devices.contains(device)))
        .map(|device| {
            (device, Vec::from_iter(all_tickets.iter().filter(|other| other.granted_device.as_ref() == Some(device))))
        })
        .collect();
    if candidates.is_empty() {
        return Err("earlier runs are waiting".into());
    }
    candidates.retain(|(device, holders)| holders.is_empty() || !ticket.exclusive_devices.contains(device));
    if candidates.is_empty() {
        return Err(format!("{devices_text} is in exclusive compute mode, and busy with a run"));
    }
    candidates.retain(|(_, holders)| holders.len() < ticket.max_runs);
    match &candidates[..] {
        [] => return Err(format!("{devices_text} is busy with {}", units::counted(ticket.max_runs as u64, "run"))),
        [(device, holders)] if holders.is_empty() && ticket.devices.len() == 1 => return Ok(device.to_string()),
        _ => {}
    }
    // If no run in this queue holds any of the ticket's devices, waiting cannot free any memory. The run is then
    // started even if it does not fit, and will itself report the shortage and what to change.
    let are_devices_idle = !all_tickets
        .iter()
        .filter_map(|other| other.granted_device.as_ref())
        .any(|device| ticket.devices.contains(device));
    let needed_bytes = ticket.needed_bytes.or(are_devices_idle.then_some(0)).ok_or("its memory is being planned")?;
    candidates.retain(|(_, holders)| holders.iter().all(|holder| holder.needed_bytes.is_some()));
    if candidates.is_empty() {
        return Err("an earlier run is still reading its data".into());
    }
    let loads = candidates.iter().map(|(device, holders)| DeviceLoad {
        device,
        run_count: holders.len(),
        spare_bytes: spare_bytes(ticket, device, holders, machine),
    });
    let best_that_fits = loads
        .clone()
        .filter(|load| load.spare_bytes.is_none_or(|spare_bytes| spare_bytes >= needed_bytes))
        .min_by_key(|load| (load.run_count, std::cmp::Reverse(load.spare_bytes)));
    best_that_fits
        .or_else(|| loads.max_by_key(|load| load.spare_bytes).filter(|_| are_devices_idle))
        .map(|load| load.device.to_owned())
        .ok_or_else(|| format!("it needs {}, and {devices_text} has less to spare", units::bytes(needed_bytes)))
}

/// How busy a device is.
struct DeviceLoad<'a> {
    device: &'a str,
    run_count: usize,
    /// `None` if the device's free memory is unknown.
    spare_bytes: Option<u64>,
}

/// The device's free memory, less what its runs have reserved but not yet allocated. `None` if the free memory is
/// unknown.
fn spare_bytes(ticket: &Ticket, device: &str, holders: &[&Ticket], machine: &MachineSnapshot) -> Option<u64> {
    // Only a GPU reports how much each process has allocated. On the CPU, a run's whole reservation is subtracted.
    let (free_bytes, gpu_processes) = if let Some(job_limit_bytes) = ticket.job_memory_limit_bytes {
        (job_limit_bytes, None)
    } else if device == CPU {
        let memory = machine.host.memory?;
        (memory.total_bytes.saturating_sub(memory.used_bytes), None)
    } else {
        let gpu = machine.gpu(device)?;
        (gpu.memory?.free_bytes, gpu.processes.as_deref())
    };
    let bytes_allocated_by = |pid| gpu_processes?.iter().find(|process| process.pid == pid)?.used_bytes;
    let unallocated_bytes = holders
        .iter()
        .map(|holder| holder.needed_bytes.unwrap_or(0).saturating_sub(bytes_allocated_by(holder.pid).unwrap_or(0)));
    Some(unallocated_bytes.fold(free_bytes, u64::saturating_sub))
}
