//! The host's memory and processors, through sysinfo.

use std::time::Instant;

use sysinfo::{MINIMUM_CPU_UPDATE_INTERVAL, Pid, ProcessRefreshKind, ProcessesToUpdate, System};

use super::{Host, HostMemory, Process};

pub struct HostProbe {
    system: Option<System>,
    cpu_read_at: Instant,
    cpu_percent: Option<f32>,
}

impl HostProbe {
    pub fn new() -> Self {
        let mut system = System::new().ok();
        if let Some(system) = &mut system {
            system.refresh_cpu_usage();
        }
        Self { system, cpu_read_at: Instant::now(), cpu_percent: None }
    }

    pub fn sample(&mut self, workers: &[u32]) -> Host {
        let workers = workers.iter().filter_map(|&pid| self.process(pid)).collect();
        let Some(system) = &mut self.system else {
            return Host::default();
        };
        // Use is the difference of two readings, and means nothing if they are too close.
        if self.cpu_read_at.elapsed() >= MINIMUM_CPU_UPDATE_INTERVAL {
            system.refresh_cpu_usage();
            self.cpu_read_at = Instant::now();
            self.cpu_percent = Some(system.global_cpu_usage()).filter(|usage| usage.is_finite());
        }
        Host {
            threads: std::thread::available_parallelism().ok().map(usize::from),
            cpu_percent: self.cpu_percent,
            memory: memory(system),
            workers,
        }
    }

    /// Its `used_bytes` is resident host memory.
    pub fn process(&mut self, pid: u32) -> Option<Process> {
        let system = self.system.as_mut()?;
        let id = Pid::from_u32(pid);
        let wanted = ProcessRefreshKind::nothing().without_tasks().with_memory();
        system.refresh_processes_specifics(ProcessesToUpdate::Some(&[id]), true, wanted);
        let process = system.process(id)?;
        Some(Process {
            pid,
            name: Some(process.name().to_string_lossy().into_owned()),
            used_bytes: Some(process.memory()).filter(|&bytes| bytes > 0),
        })
    }
}

/// In a container with a limit, the limit is what a run can have.
fn memory(system: &mut System) -> Option<HostMemory> {
    system.refresh_memory();
    let total_bytes = Some(system.total_memory()).filter(|&bytes| bytes > 0)?;
    Some(match system.cgroup_limits() {
        Some(group) if (1..total_bytes).contains(&group.total_memory) => {
            HostMemory { total_bytes: group.total_memory, used_bytes: group.rss }
        }
        _ => HostMemory { total_bytes, used_bytes: system.used_memory() },
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_worker_has_resident_memory_and_one_that_is_gone_is_left_out() {
        let ours = std::process::id();
        let host = HostProbe::new().sample(&[ours, i32::MAX as u32]);
        let [worker] = host.workers.as_slice() else { panic!("{host:?}") };
        assert_eq!(worker.pid, ours);
        let resident = worker.used_bytes.unwrap();
        assert!((1 << 20..host.memory.unwrap().total_bytes).contains(&resident), "{host:?}");
    }
}
