//! Measures a worker's memory use through NVML and the operating system, independently of the memory ledger (Hothouse's
//! own count of its allocations).

use std::time::{Duration, Instant};

use crate::engine::memory::MeasuredMemory;
use crate::engine::progress::Progress;
use crate::monitor::MemoryMeter;
use crate::runs::record::{self, MemoryUse};
use crate::runs::{JournalEntry, Record, WORKER_POLL_PERIOD};

/// Measures memory use for the journal (the run's event log). The measurements become less frequent as the run goes on.
pub struct MemorySampler {
    meter: MemoryMeter,
    start_time: Instant,
    /// The time after `start_time` at which the next measurement is due.
    next_due: Duration,
}

impl MemorySampler {
    pub fn new(record: &Record) -> Self {
        Self {
            meter: MemoryMeter::new(record.device_uuid.as_deref()),
            start_time: Instant::now(),
            next_due: Duration::ZERO,
        }
    }

    pub fn sample_if_due(&mut self) -> Option<JournalEntry> {
        let elapsed = self.start_time.elapsed();
        (elapsed >= self.next_due).then(|| {
            self.next_due = elapsed + (elapsed / 50).max(WORKER_POLL_PERIOD);
            JournalEntry { time: record::now(), progress: Progress::MeasuredMemory(self.meter.read()) }
        })
    }
}

impl MemoryUse {
    /// Updates the peaks. A GPU reading counts only if it is for this process, and not for the whole GPU.
    pub(in crate::runs) fn record_measurement(&mut self, measured: &MeasuredMemory) {
        self.nvml_bytes = self.nvml_bytes.max(measured.gpu_bytes.filter(|_| !measured.is_whole_gpu));
        self.resident_bytes = self.resident_bytes.max(measured.resident_bytes);
    }
}
