//! Formats the monitor's measurements as text, the same way for the screen and for the command line.

use super::{ClockRate, GpuSnapshot, Host, Process, ThrottleReason};
use crate::support::units;

const MAX_LISTED_PROCESSES: usize = 4;

pub fn or_unavailable(text: Option<String>) -> String {
    text.unwrap_or_else(|| "unavailable".to_owned())
}

fn usage_text(used_bytes: u64, total_bytes: u64) -> String {
    format!("{} of {}", units::bytes(used_bytes), units::bytes(total_bytes))
}

impl GpuSnapshot {
    pub fn title(&self) -> String {
        format!("GPU {} {}", self.index, self.name.as_deref().unwrap_or("(name unavailable)"))
    }

    pub fn memory_text(&self) -> Option<String> {
        self.memory.map(|memory| usage_text(memory.used_bytes, memory.total_bytes))
    }

    pub fn reserved_and_free_text(&self) -> Option<String> {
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

    pub fn sm_clock_text(&self) -> Option<String> {
        self.sm_clock.map(ClockRate::text)
    }

    pub fn memory_clock_text(&self) -> Option<String> {
        self.memory_clock.map(ClockRate::text)
    }

    pub fn fan_text(&self) -> Option<String> {
        self.fan_percent.map(|percent| format!("{percent} %"))
    }

    pub fn throttle_text(&self) -> Option<String> {
        let names: Vec<_> = self.throttle_reasons.as_ref()?.iter().map(|reason| reason.name()).collect();
        Some(if names.is_empty() { "none".to_owned() } else { names.join(", ") })
    }

    /// Whether the GPU is throttled for any reason other than being idle.
    pub fn is_throttled(&self) -> bool {
        self.throttle_reasons.iter().flatten().any(|reason| *reason != ThrottleReason::Idle)
    }

    /// A sentence, without its full stop, that says which processes hold the GPU's memory. `own_pid` is this process's
    /// pid.
    pub fn memory_holders_text(&self, own_pid: u32) -> Option<String> {
        let (memory, processes) = (self.memory?, self.processes.as_deref().unwrap_or_default());
        let describe_holder = |process: &Process| {
            let amount = process.used_bytes.map_or("an amount that NVML does not tell".to_owned(), units::bytes);
            let owner = match (&process.run, &process.name, &process.user) {
                _ if process.pid == own_pid => "this run".to_owned(),
                (Some(run), ..) => format!("run {}", run.id),
                (None, Some(name), Some(user)) => format!("{user}'s {name}"),
                _ => "a process not visible from here".to_owned(),
            };
            format!("{owner} (pid {}) holds {amount}", process.pid)
        };
        let mut holders: Vec<_> = processes.iter().take(MAX_LISTED_PROCESSES).map(describe_holder).collect();
        holders.extend(
            (processes.len() > MAX_LISTED_PROCESSES)
                .then(|| format!("{} more hold less", processes.len() - MAX_LISTED_PROCESSES)),
        );
        holders.extend(processes.is_empty().then(|| "NVML does not say by whom".to_owned()));
        let usage = usage_text(memory.used_bytes, memory.total_bytes);
        Some(format!("GPU {} has {usage} in use: {}", self.index, holders.join(", ")))
    }
}

impl ClockRate {
    fn text(self) -> String {
        format!("{}{} MHz", self.mhz, self.max_mhz.map(|max_mhz| format!(" of {max_mhz}")).unwrap_or_default())
    }
}

impl ThrottleReason {
    fn name(self) -> &'static str {
        self.into()
    }
}

impl Process {
    pub const HEADINGS: [&str; 5] = ["pid", "user", "memory", "run", "command"];

    /// The process's table row: one cell for each of [`Process::HEADINGS`].
    pub fn cells(&self) -> [String; 5] {
        // A run's process that NVML does not list is added to the snapshot without a memory figure.
        let is_unlisted_run = self.run.is_some() && self.used_bytes.is_none();
        let unknown_command_text = if is_unlisted_run { "(not listed by NVML)" } else { "(not visible from here)" };
        [
            self.pid.to_string(),
            self.user.clone().unwrap_or_else(|| "?".to_owned()),
            or_unavailable(self.used_bytes.map(units::bytes)),
            self.run.as_ref().map(|run| format!("{} {}", run.id, run.name)).unwrap_or_default(),
            self.command.as_deref().or(self.name.as_deref()).unwrap_or(unknown_command_text).to_owned(),
        ]
    }
}

impl Host {
    pub fn memory_text(&self) -> Option<String> {
        self.memory.map(|memory| usage_text(memory.used_bytes, memory.total_bytes))
    }

    pub fn cpu_text(&self) -> Option<String> {
        self.cpu_percent.map(|percent| format!("{percent:.0} %"))
    }
}
