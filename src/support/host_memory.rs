//! How much memory this process may use.

use crate::support::error::{Error, Result};

pub struct HostMemory {
    pub total: u64,
    pub free: u64,
}

/// The host's total and free memory, or the cgroup's limits in a container.
pub fn host_memory() -> Result<HostMemory> {
    let mut system =
        sysinfo::System::new().map_err(|error| Error::other(format!("cannot read the host's memory: {error}")))?;
    system.refresh_memory();
    let host = HostMemory { total: system.total_memory(), free: system.available_memory() };
    // A cgroup counts the page cache as used, but the cache is reclaimable, so only RSS is subtracted.
    Ok(match system.cgroup_limits() {
        Some(limits) if limits.total_memory < host.total => HostMemory {
            total: limits.total_memory,
            free: host.free.min(limits.total_memory.saturating_sub(limits.rss)),
        },
        _ => host,
    })
}
