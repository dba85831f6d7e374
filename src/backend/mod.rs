//! The devices that train: each implements the operations that the algorithms ask for.

use serde::{Deserialize, Serialize};

use crate::config::{Config, DeviceChoice};
use crate::data::Dataset;
use crate::error::{Error, Result};
use crate::progress::{Observer, Outcome};
use crate::trees::Model;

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
    pub fn open(_choice: DeviceChoice) -> Result<Self> {
        Err(Error::other("not built yet"))
    }

    pub fn info(&self) -> &DeviceInfo {
        &self.info
    }

    /// Gives [`Error::Interrupted`] when stopped before the first round.
    pub fn train(&self, _data: &Dataset, _config: &Config, _observer: &mut dyn Observer) -> Result<(Model, Outcome)> {
        Err(Error::other("not built yet"))
    }
}
