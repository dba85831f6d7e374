//! The figures as people read them, the same on the screen and on the command line.

use super::{Gpu, Host, Process};
use crate::units;

pub fn or_unavailable(figure: Option<String>) -> String {
    figure.unwrap_or_else(|| "unavailable".to_owned())
}

fn used_of(used: u64, total: u64) -> String {
    format!("{} of {}", units::bytes(used), units::bytes(total))
}

impl Gpu {
    pub fn title(&self) -> String {
        format!("GPU {} {}", self.index, self.name.as_deref().unwrap_or("(name unavailable)"))
    }

    pub fn memory_text(&self) -> Option<String> {
        self.memory.map(|memory| used_of(memory.used_bytes, memory.total_bytes))
    }

    pub fn spare_memory_text(&self) -> Option<String> {
        let memory = self.memory?;
        Some(format!("{} reserved, {} free", units::bytes(memory.reserved_bytes), units::bytes(memory.free_bytes)))
    }

    pub fn utilization_text(&self) -> Option<String> {
        self.utilization_percent.map(|percent| format!("{percent} %"))
    }

    pub fn temperature_text(&self) -> Option<String> {
        self.temperature_celsius.map(|celsius| format!("{celsius} °C"))
    }

    pub fn power_text(&self) -> Option<String> {
        let limit = self.power_limit_watts.map(|limit| format!(" of {limit:.0}")).unwrap_or_default();
        self.power_watts.map(|watts| format!("{watts:.0}{limit} W"))
    }
}

impl Process {
    /// Lines up under [`Process::HEADING`].
    pub fn row(&self) -> String {
        let name = self.name.as_deref().unwrap_or("(not visible from here)");
        format!("{:>8}  {:>11}  {name}", self.pid, or_unavailable(self.used_bytes.map(units::bytes)))
    }

    pub const HEADING: &str = "     pid       memory  name";
}

impl Host {
    pub fn memory_text(&self) -> Option<String> {
        self.memory.map(|memory| used_of(memory.used_bytes, memory.total_bytes))
    }

    pub fn cpu_text(&self) -> Option<String> {
        self.cpu_percent.map(|percent| format!("{percent:.0} %"))
    }
}
