//! Measures a worker's memory use through NVML and the operating system, independently of the memory ledger.

use std::time::{Duration, Instant};

use crate::engine::memory::MeasuredMemory;
use crate::engine::progress::Progress;
use crate::monitor::MemoryMeter;
use crate::runs::record::{self, Memory};
use crate::runs::{Entry, Record, TICK};

/// Takes memory readings for the journal. Like the trainer's samples, the readings become less frequent as the run goes
/// on.
pub struct Readings {
    meter: MemoryMeter,
    began: Instant,
    due: Duration,
}

impl Readings {
    pub fn new(record: &Record) -> Self {
        Self { meter: MemoryMeter::new(record.device_uuid.as_deref()), began: Instant::now(), due: Duration::ZERO }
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
    pub(in crate::runs) fn note(&mut self, measured: &MeasuredMemory) {
        self.nvml_bytes = self.nvml_bytes.max(measured.gpu_bytes.filter(|_| !measured.is_whole_gpu));
        self.resident_bytes = self.resident_bytes.max(measured.resident_bytes);
    }
}
