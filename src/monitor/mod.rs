//! Samples of the GPUs and of the host. Watching creates no CUDA context and takes no GPU memory.
//!
//! A figure that cannot be had is `None`, never zero. The field names are those of `gpus --json`.

mod host;
mod nvml;
#[cfg(test)]
pub mod recorded;
mod words;

use serde::Serialize;

use host::HostProbe;
use nvml::{Driver, GpuProbe};
pub use words::or_unavailable;

#[derive(Debug, Clone, PartialEq, Default, Serialize)]
pub struct Snapshot {
    /// The NVIDIA driver's version.
    pub driver: Option<String>,
    /// Why `gpus` is empty, as a clause.
    pub reason: Option<String>,
    pub gpus: Vec<Gpu>,
    pub host: Host,
}

impl Snapshot {
    /// CUDA may number devices otherwise than NVML does, so only the UUID tells which is which.
    pub fn gpu(&self, uuid: &str) -> Option<&Gpu> {
        self.gpus.iter().find(|gpu| gpu.uuid.as_deref() == Some(uuid))
    }
}

#[derive(Debug, Clone, PartialEq, Default, Serialize)]
pub struct Gpu {
    /// NVML's number, as `nvidia-smi` shows it.
    pub index: u32,
    pub uuid: Option<String>,
    pub name: Option<String>,
    pub memory: Option<GpuMemory>,
    pub utilization_percent: Option<u32>,
    pub temperature_celsius: Option<u32>,
    pub power_watts: Option<f64>,
    pub power_limit_watts: Option<f64>,
    pub processes: Option<Vec<Process>>,
    /// Why the device does not answer.
    pub problem: Option<String>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
pub struct GpuMemory {
    pub total_bytes: u64,
    pub used_bytes: u64,
    /// Set aside by the driver; neither used nor free.
    pub reserved_bytes: u64,
    pub free_bytes: u64,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
pub struct Process {
    pub pid: u32,
    pub name: Option<String>,
    pub used_bytes: Option<u64>,
}

#[derive(Debug, Clone, PartialEq, Default, Serialize)]
pub struct Host {
    pub threads: Option<usize>,
    /// Over all threads, since the sample before.
    pub cpu_percent: Option<f32>,
    pub memory: Option<HostMemory>,
    /// The workers that were asked for and still exist, each with its resident memory.
    #[serde(skip)]
    pub workers: Vec<Process>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
pub struct HostMemory {
    pub total_bytes: u64,
    pub used_bytes: u64,
}

pub struct Monitor {
    gpus: GpuProbe,
    host: HostProbe,
}

impl Monitor {
    /// Never fails: a machine with no driver gives samples that say so.
    pub fn open() -> Self {
        let driver = nvml_wrapper::Nvml::init().map(|nvml| Box::new(nvml) as Box<dyn Driver>);
        Self { gpus: GpuProbe::new(driver), host: HostProbe::new() }
    }

    /// May block for as long as the driver takes to answer.
    pub fn sample(&mut self, workers: &[u32]) -> Snapshot {
        let mut snapshot = self.gpus.sample();
        snapshot.host = self.host.sample(workers);
        let processes = snapshot.gpus.iter_mut().filter_map(|gpu| gpu.processes.as_mut());
        for process in processes.flatten() {
            process.name = self.host.process(process.pid).and_then(|found| found.name);
        }
        snapshot
    }
}
