//! Measures this process's own memory use, as the GPU driver and the operating system report it.

use super::host::HostProbe;
use super::nvml::{self, Driver};
use crate::engine::memory::Measured;

pub struct Meter {
    gpu: Option<(Box<dyn Driver>, String)>,
    host: HostProbe,
    /// Fixed by the first reading, so that one series never mixes per-process and whole-GPU figures.
    is_whole_gpu: Option<bool>,
}

impl Meter {
    /// `uuid` names the GPU that this process uses, if it uses one.
    pub fn new(uuid: Option<&str>) -> Self {
        Self::with_driver(uuid.and_then(|uuid| Some((nvml::driver().ok()?, uuid.to_owned()))))
    }

    pub(super) fn with_driver(gpu: Option<(Box<dyn Driver>, String)>) -> Self {
        Self { gpu, host: HostProbe::new(), is_whole_gpu: None }
    }

    pub fn read(&mut self) -> Measured {
        let (own, whole) = self.gpu_bytes().unzip();
        let own = own.flatten();
        // In a container NVML may know this process by another pid.
        let is_whole_gpu = whole.is_some() && *self.is_whole_gpu.get_or_insert(own.is_none());
        let resident_bytes = self.host.resident_bytes(std::process::id());
        Measured { gpu_bytes: if is_whole_gpu { whole } else { own }, is_whole_gpu, resident_bytes }
    }

    /// Runs `open`, and returns its result with the GPU memory that this process then holds. Where NVML has no
    /// per-process figure, the increase in the whole GPU's usage is used instead.
    pub fn across<T>(&self, open: impl FnOnce() -> T) -> (T, Option<u64>) {
        let (before, opened, after) = (self.gpu_bytes(), open(), self.gpu_bytes());
        let held = after.and_then(|(own, whole)| own.or(whole.checked_sub(before?.1)));
        (opened, held.filter(|&bytes| bytes > 0))
    }

    /// The GPU memory that this process uses, and the total in use on the GPU.
    fn gpu_bytes(&self) -> Option<(Option<u64>, u64)> {
        let (driver, uuid) = self.gpu.as_ref()?;
        let (memory, listed) = driver.memory_and_processes(uuid).ok()?;
        let listed = nvml::processes(listed.unwrap_or_default(), Vec::new());
        let own = listed.iter().find(|process| process.pid == std::process::id());
        Some((own.and_then(|process| process.used_bytes), memory.used))
    }
}
