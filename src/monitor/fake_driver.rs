//! A fake NVML driver that plays back recorded answers, for tests on machines with no GPU.

use nvml_wrapper::bitmasks::device::ThrottleReasons;
use nvml_wrapper::enums::device::UsedGpuMemory;
use nvml_wrapper::error::NvmlError;
use nvml_wrapper::struct_wrappers::device::{MemoryInfo, ProcessInfo};

use super::nvml::{ClockQueryResults, Driver, GpuProbe, GpuQueryResults, NvmlResult};
use super::{Host, HostMemory, MachineSnapshot};

pub struct FakeDriver<CountFn> {
    pub count_gpus: CountFn,
    /// Returns the results for the GPU at an index.
    pub read_gpu: fn(u32) -> NvmlResult<GpuQueryResults>,
}

impl<CountFn: Fn() -> NvmlResult<u32> + Send> Driver for FakeDriver<CountFn> {
    fn version(&self) -> NvmlResult<String> {
        Ok("550.90.07".to_owned())
    }

    fn gpu_count(&self) -> NvmlResult<u32> {
        (self.count_gpus)()
    }

    fn query_gpu(&self, index: u32) -> NvmlResult<GpuQueryResults> {
        (self.read_gpu)(index)
    }

    fn memory_and_processes(&self, uuid: &str) -> NvmlResult<(MemoryInfo, NvmlResult<Vec<ProcessInfo>>)> {
        let mut all_results = (0..self.gpu_count()?).flat_map(self.read_gpu);
        let gpu_results = all_results.find(|results| results.uuid.as_ref().is_ok_and(|candidate| candidate == uuid));
        let gpu_results = gpu_results.ok_or(NvmlError::NotFound)?;
        Ok((gpu_results.memory?, gpu_results.compute_processes))
    }
}

pub fn process_info(pid: u32, bytes: Option<u64>) -> ProcessInfo {
    ProcessInfo {
        pid,
        used_gpu_memory: bytes.map_or(UsedGpuMemory::Unavailable, UsedGpuMemory::Used),
        gpu_instance_id: None,
        compute_instance_id: None,
    }
}

/// The readings of a busy H100 at this index.
pub fn busy_h100(index: u32) -> GpuQueryResults {
    let (total, used, reserved) = (81_559 << 20, 1946 << 20, 480 << 20);
    GpuQueryResults {
        uuid: Ok(format!("GPU-{index}")),
        name: Ok("NVIDIA H100 80GB HBM3".to_owned()),
        memory: Ok(MemoryInfo { total, used, reserved, free: total - used - reserved, version: 2 }),
        utilization_percent: Ok(63),
        celsius: Ok(54),
        milliwatts: Ok(412_250),
        limit_milliwatts: Ok(700_000),
        sm_clock: ClockQueryResults { current_mhz: Ok(1755), max_mhz: Ok(1980) },
        memory_clock: ClockQueryResults { current_mhz: Ok(2619), max_mhz: Ok(2619) },
        throttle_reasons: Ok(ThrottleReasons::SW_POWER_CAP),
        fan_percent: Err(NvmlError::NotSupported),
        compute_processes: Ok(vec![process_info(4242, Some(1730 << 20)), process_info(977, None)]),
        graphics_processes: Ok(Vec::new()),
    }
}

/// A snapshot of a machine with `count` GPUs, whose readings come from `read`.
pub fn fake_snapshot(count: u32, read: fn(u32) -> NvmlResult<GpuQueryResults>) -> MachineSnapshot {
    let memory = Some(HostMemory { total_bytes: 128 << 30, used_bytes: 9 << 30 });
    MachineSnapshot {
        host: Host { threads: Some(16), cpu_percent: Some(12.0), memory },
        ..GpuProbe::new(Ok(Box::new(FakeDriver { count_gpus: move || Ok(count), read_gpu: read }))).sample()
    }
}
