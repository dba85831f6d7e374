//! Measures this process's own memory use, as the GPU driver and the operating system report it.

use super::host::HostProbe;
use super::nvml::{self, Driver};
use crate::engine::memory::MeasuredMemory;

pub struct MemoryMeter {
    /// The driver, and the UUID of the GPU that this process uses.
    driver_and_uuid: Option<(Box<dyn Driver>, String)>,
    host_probe: HostProbe,
    /// Whether the whole GPU's usage is reported in place of this process's. The first measurement decides this, so
    /// that successive measurements never mix per-process and whole-GPU figures.
    is_whole_gpu: Option<bool>,
}

/// The GPU memory in use.
#[derive(Clone, Copy)]
struct GpuUsage {
    /// `None` if NVML has no figure for this process.
    process_bytes: Option<u64>,
    whole_gpu_bytes: u64,
}

impl MemoryMeter {
    /// `uuid` names the GPU that this process uses, if it uses one.
    pub fn new(uuid: Option<&str>) -> Self {
        Self::with_driver(uuid.and_then(|uuid| Some((nvml::driver().ok()?, uuid.to_owned()))))
    }

    pub(super) fn with_driver(driver_and_uuid: Option<(Box<dyn Driver>, String)>) -> Self {
        Self { driver_and_uuid, host_probe: HostProbe::new(), is_whole_gpu: None }
    }

    pub fn read(&mut self) -> MeasuredMemory {
        let usage = self.gpu_usage();
        let process_bytes = usage.and_then(|usage| usage.process_bytes);
        let whole_gpu_bytes = usage.map(|usage| usage.whole_gpu_bytes);
        // In a container NVML may know this process by another pid, and then only the whole GPU's usage is known.
        let is_whole_gpu = whole_gpu_bytes.is_some() && *self.is_whole_gpu.get_or_insert(process_bytes.is_none());
        let resident_bytes = self.host_probe.resident_bytes(std::process::id());
        MeasuredMemory {
            gpu_bytes: if is_whole_gpu { whole_gpu_bytes } else { process_bytes },
            is_whole_gpu,
            resident_bytes,
        }
    }

    /// Runs `open`, which opens the GPU, and returns its result with the GPU memory that this process then holds. Where
    /// NVML has no per-process figure, the increase in the whole GPU's usage is used instead.
    pub fn measure_opening_gpu<T>(&self, open: impl FnOnce() -> T) -> (T, Option<u64>) {
        let (before, result, after) = (self.gpu_usage(), open(), self.gpu_usage());
        let held_bytes =
            after.and_then(|after| after.process_bytes.or(after.whole_gpu_bytes.checked_sub(before?.whole_gpu_bytes)));
        (result, held_bytes.filter(|&bytes| bytes > 0))
    }

    fn gpu_usage(&self) -> Option<GpuUsage> {
        let (driver, uuid) = self.driver_and_uuid.as_ref()?;
        let (memory, processes) = driver.memory_and_processes(uuid).ok()?;
        let processes = nvml::merge_processes(processes.unwrap_or_default(), /* graphics */ Vec::new());
        let this_process = processes.iter().find(|process| process.pid == std::process::id());
        Some(GpuUsage {
            process_bytes: this_process.and_then(|process| process.used_bytes),
            whole_gpu_bytes: memory.used,
        })
    }
}
