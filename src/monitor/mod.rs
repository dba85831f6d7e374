//! Readings of the GPUs and of the host. Monitoring creates no CUDA context and takes no GPU memory.
//!
//! A value that is unavailable is `None`, never zero. The serialised field names are the keys that `hothouse gpus
//! --json` prints.

mod display;
#[cfg(test)]
pub mod fake_driver;
mod history;
mod host;
mod memory_meter;
mod nvml;
#[cfg(test)]
mod tests;

use serde::Serialize;
use strum::IntoStaticStr;

pub use display::or_unavailable;
pub use history::SnapshotHistory;
use host::HostProbe;
pub use memory_meter::MemoryMeter;
use nvml::GpuProbe;

/// The state of every GPU and of the host at one moment.
#[derive(Debug, Clone, PartialEq, Default, Serialize)]
pub struct MachineSnapshot {
    /// The NVIDIA driver's version.
    pub driver: Option<String>,
    /// If `gpus` is empty, the reason, as a clause to insert in a sentence.
    #[serde(rename = "reason")]
    pub no_gpu_reason: Option<String>,
    pub gpus: Vec<GpuSnapshot>,
    pub host: Host,
}

impl MachineSnapshot {
    /// Finds a GPU by UUID. CUDA and NVML may number devices differently, so an index would not identify one.
    pub fn gpu(&self, uuid: &str) -> Option<&GpuSnapshot> {
        self.gpus.iter().find(|gpu| gpu.uuid.as_deref() == Some(uuid))
    }

    /// Records that process `pid`, on the GPU `uuid`, is training `run`. In a container, NVML may list the process
    /// under another pid or not at all. The process is then added to the list, with no memory figure.
    pub fn link_process_to_run(&mut self, uuid: &str, pid: u32, run: LinkedRun) {
        let Some(gpu) = self.gpus.iter_mut().find(|gpu| gpu.uuid.as_deref() == Some(uuid)) else { return };
        let Some(processes) = &mut gpu.processes else { return };
        match processes.iter_mut().find(|process| process.pid == pid) {
            Some(process) => process.run = Some(run),
            None => processes.push(Process { pid, run: Some(run), ..Process::default() }),
        }
    }
}

#[derive(Debug, Clone, PartialEq, Default, Serialize)]
pub struct GpuSnapshot {
    /// NVML's number, as `nvidia-smi` shows it.
    pub index: u32,
    pub uuid: Option<String>,
    pub name: Option<String>,
    pub memory: Option<GpuMemory>,
    pub utilization_percent: Option<u32>,
    pub temperature_celsius: Option<u32>,
    pub power_watts: Option<f64>,
    pub power_limit_watts: Option<f64>,
    /// The clocks of the multiprocessors and of the memory.
    pub sm_clock: Option<ClockRate>,
    pub memory_clock: Option<ClockRate>,
    /// Why the clocks are below their maximum. Empty if they are not throttled.
    pub throttle_reasons: Option<Vec<ThrottleReason>>,
    pub fan_percent: Option<u32>,
    pub processes: Option<Vec<Process>>,
    /// If the GPU is not responding, the reason.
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

impl GpuMemory {
    pub fn used_fraction(self) -> f64 {
        self.used_bytes as f64 / self.total_bytes.max(1) as f64
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
pub struct ClockRate {
    pub mhz: u32,
    pub max_mhz: Option<u32>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, IntoStaticStr)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum ThrottleReason {
    Idle,
    #[strum(serialize = "clock setting")]
    ClockSetting,
    #[strum(serialize = "power cap")]
    PowerCap,
    #[strum(serialize = "heat")]
    Thermal,
    #[strum(serialize = "power brake")]
    PowerBrake,
    /// The card halved its clocks for heat or power, and does not say which.
    #[strum(serialize = "hardware slowdown")]
    HardwareSlowdown,
    #[strum(serialize = "sync boost")]
    SyncBoost,
    #[strum(serialize = "display clock")]
    DisplayClock,
}

/// A process that is using a GPU.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize)]
pub struct Process {
    pub pid: u32,
    pub name: Option<String>,
    pub user: Option<String>,
    pub command: Option<String>,
    /// The GPU memory that the process holds.
    pub used_bytes: Option<u64>,
    pub run: Option<LinkedRun>,
}

/// The run that a process is training.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
pub struct LinkedRun {
    pub id: String,
    pub name: String,
}

#[derive(Debug, Clone, PartialEq, Default, Serialize)]
pub struct Host {
    /// The hardware threads that this process may use.
    pub threads: Option<usize>,
    /// Averaged over all hardware threads, since the previous sample.
    pub cpu_percent: Option<f32>,
    pub memory: Option<HostMemory>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
pub struct HostMemory {
    pub total_bytes: u64,
    pub used_bytes: u64,
}

pub struct Monitor {
    gpu_probe: GpuProbe,
    host_probe: HostProbe,
}

impl Monitor {
    /// Never fails. On a machine with no driver, each sample says so in `no_gpu_reason`.
    pub fn open() -> Self {
        Self { gpu_probe: GpuProbe::new(nvml::driver()), host_probe: HostProbe::new() }
    }

    /// May block for as long as the driver takes to answer.
    pub fn sample(&mut self) -> MachineSnapshot {
        let mut snapshot = self.gpu_probe.sample();
        snapshot.host = self.host_probe.sample();
        let processes = snapshot.gpus.iter_mut().filter_map(|gpu| gpu.processes.as_mut());
        processes.flatten().for_each(|process| self.host_probe.fill_in_process_details(process));
        snapshot
    }
}
