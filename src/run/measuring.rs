//! A worker's memory as it is seen from outside its ledger.

use std::time::{Duration, Instant};

use super::record::Memory;
use super::{Entry, Record, Status, Store, TICK, record};
use crate::error::Result;
use crate::memory::Measured;
use crate::monitor::{LinkedRun, Meter, Monitor, Snapshot};
use crate::progress::Progress;

/// Takes readings for the journal. They thin out as a run goes on, as its samples do.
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
    /// Marks its worker among its GPU's processes, if it is training there.
    pub fn show_in(&self, snapshot: &mut Snapshot) {
        if let (Status::Running, Some(uuid), Some(pid)) = (self.status, &self.device_uuid, self.pid) {
            snapshot.link(uuid, pid, LinkedRun { id: self.id.clone(), name: self.name.clone() });
        }
    }
}

impl Store {
    /// A sample of the machine, with this store's runs among the processes.
    pub fn sample(&self, monitor: &mut Monitor) -> Result<Snapshot> {
        let mut snapshot = monitor.sample();
        if !snapshot.gpus.is_empty() {
            self.list()?.runs.iter().for_each(|run| run.show_in(&mut snapshot));
        }
        Ok(snapshot)
    }
}
