//! Measures a worker's memory use through NVML and the operating system, independently of the memory ledger.

use std::time::{Duration, Instant};

use super::record::Memory;
use super::{Entry, Record, Status, Store, TICK, record};
use crate::engine::memory::Measured;
use crate::engine::progress::Progress;
use crate::monitor::{LinkedRun, Meter, Monitor, Snapshot};
use crate::support::error::{Error, Result};
use crate::support::units;

/// Takes memory readings for the journal. Like the trainer's samples, they become less frequent as the run gets older.
pub(super) struct Readings {
    meter: Meter,
    began: Instant,
    due: Duration,
}

impl Readings {
    pub fn new(record: &Record) -> Self {
        Self { meter: Meter::new(record.device_uuid.as_deref()), began: Instant::now(), due: Duration::ZERO }
    }

    pub fn take(&mut self) -> Option<Entry> {
        let age = self.began.elapsed();
        (age >= self.due).then(|| {
            self.due = age + (age / 50).max(TICK);
            Entry { time: record::now(), progress: Progress::Measured(self.meter.read()) }
        })
    }
}

impl Memory {
    pub(super) fn note(&mut self, measured: &Measured) {
        self.nvml_bytes = self.nvml_bytes.max(measured.gpu_bytes.filter(|_| !measured.is_whole_gpu));
        self.resident_bytes = self.resident_bytes.max(measured.resident_bytes);
    }
}

impl Record {
    /// The error for a run that ran out of memory and stopped early, but saved its model.
    pub(super) fn out_of_memory_error(&self, shortage: &str) -> Error {
        let (id, rounds) = (&self.id, units::counted(self.rounds.into(), "round"));
        Error::device(format!(
            "run {id} ran out of memory after {rounds}: {shortage}.\nIts model is kept. Once there is room: hothouse resume {id}"
        ))
    }

    /// Labels the run's worker in the snapshot's list of GPU processes, if the run is training on a GPU.
    pub fn show_in(&self, snapshot: &mut Snapshot) {
        if let (Status::Running, Some(uuid), Some(pid)) = (self.status, &self.device_uuid, self.pid) {
            snapshot.link(uuid, pid, LinkedRun { id: self.id.clone(), name: self.name.clone() });
        }
    }
}

impl Store {
    /// Appends the other processes that use the run's GPU to a device error, such as running out of memory.
    pub(super) fn add_gpu_processes(&self, error: Error, record: &Record) -> Error {
        let (Error::Device(message), Some(uuid)) = (&error, &record.device_uuid) else { return error };
        let machine = self.sample(&mut Monitor::open()).unwrap_or_default();
        let holders = machine.gpu(uuid).and_then(|gpu| gpu.holders_text(std::process::id()));
        holders.map_or(error.clone(), |holders| Error::device(format!("{message}\n{holders}")))
    }

    /// A sample of the machine, with this store's runs among the processes.
    pub fn sample(&self, monitor: &mut Monitor) -> Result<Snapshot> {
        let mut snapshot = monitor.sample();
        if !snapshot.gpus.is_empty() {
            self.list()?.runs.iter().for_each(|run| run.show_in(&mut snapshot));
        }
        Ok(snapshot)
    }
}
