//! Samples the host's memory and CPUs, through sysinfo.

use std::time::Instant;

use sysinfo::{MINIMUM_CPU_UPDATE_INTERVAL, Pid, ProcessRefreshKind, ProcessesToUpdate, System, UpdateKind};

use super::{Host, HostMemory, Process};
use crate::support::host_memory::host_memory;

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

    pub fn sample(&mut self) -> Host {
        let Some(system) = &mut self.system else {
            return Host::default();
        };
        // CPU usage is the difference between two measurements, and is meaningless if they are too close together.
        if self.cpu_read_at.elapsed() >= MINIMUM_CPU_UPDATE_INTERVAL {
            system.refresh_cpu_usage();
            self.cpu_read_at = Instant::now();
            self.cpu_percent = Some(system.global_cpu_usage()).filter(|usage| usage.is_finite());
        }
        Host {
            threads: std::thread::available_parallelism().ok().map(usize::from),
            cpu_percent: self.cpu_percent,
            memory: memory_within_limits(),
        }
    }

    /// Fills in the process's user, name and command, if the process is visible to us.
    pub fn fill_in_process_details(&mut self, process: &mut Process) {
        let refresh_kind = ProcessRefreshKind::nothing().with_user(UpdateKind::Always).with_cmd(UpdateKind::Always);
        let Some(system_process) = refresh_process(&mut self.system, process.pid, refresh_kind) else { return };
        let arguments: Vec<_> = system_process.cmd().iter().map(|argument| argument.to_string_lossy()).collect();
        let user_name_of = |uid| Some(uzers::get_user_by_uid(uid)?.name().to_string_lossy().into_owned());
        process.user = system_process.user_id().map(|uid| user_name_of(**uid).unwrap_or_else(|| (**uid).to_string()));
        process.name = Some(system_process.name().to_string_lossy().into_owned());
        process.command = Some(arguments.join(" ")).filter(|command| !command.is_empty());
    }

    pub fn resident_bytes(&mut self, pid: u32) -> Option<u64> {
        let system_process = refresh_process(&mut self.system, pid, ProcessRefreshKind::nothing().with_memory())?;
        Some(system_process.memory()).filter(|&bytes| bytes > 0)
    }
}

fn refresh_process(
    system: &mut Option<System>,
    pid: u32,
    refresh_kind: ProcessRefreshKind,
) -> Option<&sysinfo::Process> {
    let (system, pid) = (system.as_mut()?, Pid::from_u32(pid));
    system.refresh_processes_specifics(
        ProcessesToUpdate::Some(&[pid]),
        /* remove_dead_processes */ true,
        refresh_kind.without_tasks(),
    );
    system.process(pid)
}

/// The host's total and used memory. Both are counted within this process's memory limits, since a run cannot use more.
fn memory_within_limits() -> Option<HostMemory> {
    let host = host_memory().ok().filter(|host| host.total > 0)?;
    Some(HostMemory { total_bytes: host.total, used_bytes: host.total.saturating_sub(host.free) })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_process_has_a_user_a_command_and_resident_memory_unless_it_is_gone() {
        let mut probe = HostProbe::new();
        let [mut own_process, mut ended_process] =
            [std::process::id(), i32::MAX as u32].map(|pid| Process { pid, ..Process::default() });
        probe.fill_in_process_details(&mut own_process);
        probe.fill_in_process_details(&mut ended_process);
        assert!(
            own_process.user.is_some() && own_process.command.unwrap().starts_with(&std::env::args().next().unwrap())
        );
        assert_eq!(ended_process, Process { pid: ended_process.pid, ..Process::default() });
        let total = probe.sample().memory.unwrap().total_bytes;
        assert!((1 << 20..total).contains(&probe.resident_bytes(own_process.pid).unwrap()));
        assert_eq!(probe.resident_bytes(ended_process.pid), None);
    }
}
