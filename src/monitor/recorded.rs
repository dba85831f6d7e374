//! A driver that plays back answers, for tests on machines with no GPU.

use nvml_wrapper::enums::device::UsedGpuMemory;
use nvml_wrapper::struct_wrappers::device::{MemoryInfo, ProcessInfo};

use super::nvml::{Answer, Driver, GpuProbe, Reading};
use super::{Host, HostMemory, Snapshot};

pub struct Recorded {
    pub count: u32,
    pub read: fn(u32) -> Answer<Reading>,
}

impl Driver for Recorded {
    fn version(&self) -> Answer<String> {
        Ok("550.90.07".to_owned())
    }

    fn count(&self) -> Answer<u32> {
        Ok(self.count)
    }

    fn read(&self, index: u32) -> Answer<Reading> {
        (self.read)(index)
    }
}

pub fn process(pid: u32, bytes: Option<u64>) -> ProcessInfo {
    ProcessInfo {
        pid,
        used_gpu_memory: bytes.map_or(UsedGpuMemory::Unavailable, UsedGpuMemory::Used),
        gpu_instance_id: None,
        compute_instance_id: None,
    }
}

pub fn h100(index: u32) -> Reading {
    let (total, used, reserved) = (81_559 << 20, 1946 << 20, 480 << 20);
    Reading {
        uuid: Ok(format!("GPU-{index}")),
        name: Ok("NVIDIA H100 80GB HBM3".to_owned()),
        memory: Ok(MemoryInfo { total, used, reserved, free: total - used - reserved, version: 2 }),
        utilization_percent: Ok(63),
        celsius: Ok(54),
        milliwatts: Ok(412_250),
        limit_milliwatts: Ok(700_000),
        compute_processes: Ok(vec![process(4242, Some(1730 << 20)), process(977, None)]),
        graphics_processes: Ok(Vec::new()),
    }
}

pub fn snapshot(count: u32, read: fn(u32) -> Answer<Reading>) -> Snapshot {
    let memory = Some(HostMemory { total_bytes: 128 << 30, used_bytes: 9 << 30 });
    Snapshot {
        host: Host { threads: Some(16), cpu_percent: Some(12.0), memory, workers: Vec::new() },
        ..GpuProbe::new(Ok(Box::new(Recorded { count, read }))).sample()
    }
}
