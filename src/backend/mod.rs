//! The devices that train: each implements the operations that the algorithms ask for.

mod checks;
mod cpu;
#[cfg(test)]
mod tests;

use serde::{Deserialize, Serialize};

use crate::config::{Config, DeviceChoice};
use crate::data::Dataset;
use crate::error::{Error, Result};
use crate::memory::Ledger;
use crate::progress::{Observer, Outcome};
use crate::trees::{self, Model};

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct DeviceInfo {
    /// `cpu` or `cuda:N`.
    pub id: String,
    /// Such as `NVIDIA H100 80GB HBM3` or `16 threads`.
    pub name: String,
    /// Why this device, as a clause: `no NVIDIA driver is installed`.
    pub reason: String,
    /// As NVML spells it: `GPU-…`.
    pub uuid: Option<String>,
    /// The device's memory, or the host's for the CPU.
    pub total_bytes: u64,
}

/// An open device, which can train one run after another.
pub struct Session {
    info: DeviceInfo,
}

impl Session {
    pub fn open(choice: DeviceChoice) -> Result<Self> {
        match choice {
            DeviceChoice::Cpu => Self::on_cpu("the CPU was asked for".into()),
            DeviceChoice::Auto => Self::on_cpu("no NVIDIA driver is installed".into()),
            DeviceChoice::Cuda(_) => {
                Err(Error::device("cannot train on a GPU: no NVIDIA driver is installed. Use --device cpu"))
            }
        }
    }

    fn on_cpu(reason: String) -> Result<Self> {
        let name = match rayon::current_num_threads() {
            1 => "1 thread".into(),
            threads => format!("{threads} threads"),
        };
        Ok(Self {
            info: DeviceInfo { id: "cpu".into(), name, reason, uuid: None, total_bytes: cpu::host_memory()?.total },
        })
    }

    pub fn info(&self) -> &DeviceInfo {
        &self.info
    }

    /// Gives [`Error::Interrupted`] when stopped before the first round.
    pub fn train(&self, data: &Dataset, config: &Config, observer: &mut dyn Observer) -> Result<(Model, Outcome)> {
        let ledger = Ledger::new(cpu::host_memory()?.free.min(config.memory.budget.unwrap_or(u64::MAX)));
        trees::train(&cpu::Cpu, &ledger, data, config, observer)
    }
}
