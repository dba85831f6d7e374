//! Identifies a store's runs among the processes that use a GPU.

use crate::monitor::{LinkedRun, MachineSnapshot, Monitor};
use crate::runs::{Record, Status, Store};
use crate::support::error::{Error, Result};

impl Record {
    /// Labels the run's worker in the snapshot's list of GPU processes, if the run is training on a GPU.
    pub fn label_gpu_process(&self, snapshot: &mut MachineSnapshot) {
        if let (Status::Running, Some(uuid), Some(pid)) = (self.status, &self.device_uuid, self.pid) {
            snapshot.link_process_to_run(uuid, pid, LinkedRun { id: self.id.to_string(), name: self.name.clone() });
        }
    }
}

/// If `error` is a device error, such as running out of memory, adds a sentence to it that lists the processes that
/// hold the memory of the run's GPU.
pub fn add_gpu_processes_to_error(store: &Store, error: Error, record: &Record) -> Error {
    let (Error::Device(message), Some(uuid)) = (&error, &record.device_uuid) else { return error };
    let machine = sample_machine(store, &mut Monitor::open()).unwrap_or_default();
    let processes_text = machine.gpu(uuid).and_then(|gpu| gpu.memory_holders_text(std::process::id()));
    processes_text.map_or(error.clone(), |processes_text| Error::device(format!("{message}\n{processes_text}")))
}

/// Samples the machine's GPUs, and labels the processes that are the store's runs.
pub fn sample_machine(store: &Store, monitor: &mut Monitor) -> Result<MachineSnapshot> {
    let mut snapshot = monitor.sample();
    if !snapshot.gpus.is_empty() {
        store.list()?.runs.iter().for_each(|run| run.label_gpu_process(&mut snapshot));
    }
    Ok(snapshot)
}
