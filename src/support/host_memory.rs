//! Finds how much host memory this process may use, given the limits of its control group (cgroup) and its ulimits.

use rustix::process::{Resource, getrlimit};

use super::cgroup::Cgroup;
use super::error::{Error, Result};
use super::units;

/// Under a cgroup limit or a ulimit, training leaves a third of the free memory, up to this much, for the rest of the
/// process. See [`HostMemory::headroom_bytes`].
const MAX_HEADROOM_BYTES: u64 = 2 << 30;

/// The total and the free bytes, within any limit on this process.
#[derive(Debug, Clone, Copy)]
pub struct HostMemory {
    pub total: u64,
    pub free: u64,
    /// The limit that leaves the least free memory. `None` if no limit leaves less than the machine has free.
    pub limit_kind: Option<MemoryLimitKind>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum MemoryLimitKind {
    Cgroup,
    /// `ulimit -v`.
    AddressSpace,
    /// `ulimit -d`.
    DataSegment,
}

pub fn host_memory() -> Result<HostMemory> {
    let mut system =
        sysinfo::System::new().map_err(|error| Error::other(format!("cannot read the host's memory: {error}")))?;
    system.refresh_memory();
    let machine = HostMemory { total: system.total_memory(), free: system.available_memory(), limit_kind: None };
    let limits = [Cgroup::of_this_process().and_then(Cgroup::memory), memory_under_ulimit()];
    Ok(limits.into_iter().flatten().fold(machine, HostMemory::limited_by))
}

/// The memory that `ulimit -v` and `ulimit -d` allow. `None` if neither is set.
pub fn memory_under_ulimit() -> Option<HostMemory> {
    // Each ulimit is listed with the field of `/proc/self/status` that says how much of it is in use.
    let limits = [
        (Resource::As, "VmSize", MemoryLimitKind::AddressSpace),
        (Resource::Data, "VmData", MemoryLimitKind::DataSegment),
    ];
    let memory = |(resource, status_field, kind)| {
        let total = getrlimit(resource).current?;
        Some(HostMemory {
            total,
            free: total.saturating_sub(process_status_bytes(status_field)),
            limit_kind: Some(kind),
        })
    };
    limits.into_iter().filter_map(memory).reduce(HostMemory::limited_by)
}

/// One of the sizes in `/proc/self/status`, such as `VmRSS`. 0 if it cannot be read.
pub fn process_status_bytes(status_field: &str) -> u64 {
    let status = std::fs::read_to_string("/proc/self/status").unwrap_or_default();
    let value = status.lines().find_map(|line| line.strip_prefix(status_field)?.strip_prefix(':')?.strip_suffix("kB"));
    value.and_then(|kibibytes| kibibytes.trim().parse::<u64>().ok()).map_or(0, |kibibytes| kibibytes << 10)
}

impl HostMemory {
    /// The memory that both `self` and `other` allow.
    pub(super) fn limited_by(self, other: Self) -> Self {
        let tighter = if other.free < self.free { other } else { self };
        Self { total: self.total.min(other.total), ..tighter }
    }

    /// The free memory that CPU training must leave for allocations outside its memory budget, such as batches of rows
    /// and the finished trees.
    pub fn headroom_bytes(&self) -> u64 {
        if self.limit_kind.is_some() { (self.free / 3).min(MAX_HEADROOM_BYTES) } else { 0 }
    }

    /// Describes the free memory in a clause, such as `ulimit -v leaves 20.0 MiB free`.
    pub fn describe_free(&self) -> String {
        let free = units::bytes(self.free);
        match self.limit_kind {
            None => format!("the host has {free} free"),
            Some(MemoryLimitKind::Cgroup) => format!("the memory limit of this job or container leaves {free} free"),
            Some(MemoryLimitKind::AddressSpace) => format!("ulimit -v leaves {free} free"),
            Some(MemoryLimitKind::DataSegment) => format!("ulimit -d leaves {free} free"),
        }
    }
}
