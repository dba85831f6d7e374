//! NVML's answers, and what its failures mean.

use nvml_wrapper::Nvml;
use nvml_wrapper::enum_wrappers::device::TemperatureSensor;
use nvml_wrapper::enums::device::UsedGpuMemory;
use nvml_wrapper::error::NvmlError;
use nvml_wrapper::struct_wrappers::device::{MemoryInfo, ProcessInfo};

use super::{Gpu, GpuMemory, Process, Snapshot};

pub type Answer<T> = Result<T, NvmlError>;

pub trait Driver: Send {
    fn version(&self) -> Answer<String>;
    fn count(&self) -> Answer<u32>;
    fn read(&self, index: u32) -> Answer<Reading>;
}

/// One device's answers. Each can fail alone: many cards and containers lack one or another.
pub struct Reading {
    pub uuid: Answer<String>,
    pub name: Answer<String>,
    pub memory: Answer<MemoryInfo>,
    pub utilization_percent: Answer<u32>,
    pub celsius: Answer<u32>,
    pub milliwatts: Answer<u32>,
    pub limit_milliwatts: Answer<u32>,
    pub compute_processes: Answer<Vec<ProcessInfo>>,
    pub graphics_processes: Answer<Vec<ProcessInfo>>,
}

impl Driver for Nvml {
    fn version(&self) -> Answer<String> {
        self.sys_driver_version()
    }

    fn count(&self) -> Answer<u32> {
        self.device_count()
    }

    fn read(&self, index: u32) -> Answer<Reading> {
        let device = self.device_by_index(index)?;
        Ok(Reading {
            uuid: device.uuid(),
            name: device.name(),
            memory: device.memory_info(),
            utilization_percent: device.utilization_rates().map(|rates| rates.gpu),
            celsius: device.temperature(TemperatureSensor::Gpu),
            milliwatts: device.power_usage(),
            limit_milliwatts: device.enforced_power_limit(),
            compute_processes: device.running_compute_processes(),
            graphics_processes: device.running_graphics_processes(),
        })
    }
}

pub struct GpuProbe {
    driver: Answer<Box<dyn Driver>>,
    /// The last sample, so that a device that stops answering keeps its name.
    known: Vec<Gpu>,
}

impl GpuProbe {
    pub fn new(driver: Answer<Box<dyn Driver>>) -> Self {
        Self { driver, known: Vec::new() }
    }

    pub fn sample(&mut self) -> Snapshot {
        let driver = match &self.driver {
            Ok(driver) => driver,
            Err(error) => return Snapshot { reason: Some(explain(error)), ..Snapshot::default() },
        };
        let count = driver.count();
        let read = |index| match driver.read(index) {
            Ok(reading) => gpu(index, reading),
            Err(error) => Gpu { index, problem: Some(explain(&error)), ..Gpu::default() },
        };
        let mut gpus: Vec<Gpu> = (0..*count.as_ref().unwrap_or(&0)).map(read).collect();
        for (gpu, before) in gpus.iter_mut().zip(&self.known) {
            if gpu.uuid.is_none() {
                gpu.uuid.clone_from(&before.uuid);
                gpu.name.clone_from(&before.name);
            }
        }
        self.known.clone_from(&gpus);
        let reason = match count {
            Ok(0) => Some("the NVIDIA driver finds no GPU".to_owned()),
            Ok(_) => None,
            Err(error) => Some(explain(&error)),
        };
        Snapshot { driver: driver.version().ok(), reason, gpus, ..Snapshot::default() }
    }
}

fn gpu(index: u32, reading: Reading) -> Gpu {
    let watts = |milliwatts: Answer<u32>| milliwatts.ok().map(|power| f64::from(power) / 1e3);
    let problem = match &reading.memory {
        Err(error @ (NvmlError::GpuLost | NvmlError::ResetRequired)) => Some(explain(error)),
        _ => None,
    };
    let graphics = reading.graphics_processes.unwrap_or_default();
    Gpu {
        index,
        uuid: reading.uuid.ok(),
        name: reading.name.ok(),
        memory: reading.memory.ok().map(|memory| GpuMemory {
            total_bytes: memory.total,
            used_bytes: memory.used,
            reserved_bytes: memory.reserved,
            free_bytes: memory.free,
        }),
        utilization_percent: reading.utilization_percent.ok(),
        temperature_celsius: reading.celsius.ok(),
        power_watts: watts(reading.milliwatts),
        power_limit_watts: watts(reading.limit_milliwatts),
        processes: reading.compute_processes.ok().map(|compute| processes(compute, graphics)),
        problem,
    }
}

/// Largest first. A process that both computes and draws is in both lists, with the same memory.
fn processes(compute: Vec<ProcessInfo>, mut graphics: Vec<ProcessInfo>) -> Vec<Process> {
    graphics.retain(|drawing| compute.iter().all(|computing| computing.pid != drawing.pid));
    let process = |info: ProcessInfo| Process {
        pid: info.pid,
        name: None,
        used_bytes: match info.used_gpu_memory {
            UsedGpuMemory::Used(bytes) => Some(bytes),
            UsedGpuMemory::Unavailable => None,
        },
    };
    let mut all: Vec<Process> = compute.into_iter().chain(graphics).map(process).collect();
    all.sort_by_key(|process| std::cmp::Reverse(process.used_bytes));
    all
}

fn explain(error: &NvmlError) -> String {
    match error {
        NvmlError::LibloadingError(_) | NvmlError::LibraryNotFound => {
            "no NVIDIA driver is installed (libnvidia-ml.so.1 was not found)"
        }
        NvmlError::DriverNotLoaded => "the NVIDIA driver is installed but not loaded",
        NvmlError::LibRmVersionMismatch => {
            "the NVIDIA driver and its library differ in version, which a reboot usually mends"
        }
        NvmlError::NoPermission | NvmlError::OperatingSystem => "this user or container may not open the GPU",
        NvmlError::GpuLost => "the GPU has fallen off the bus",
        NvmlError::ResetRequired => "the GPU needs a reset",
        other => return format!("NVML failed: {other}"),
    }
    .to_owned()
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::{AtomicBool, Ordering};

    use super::super::recorded::{self, Recorded, h100, process};
    use super::*;

    #[test]
    fn eight_devices_are_found_by_uuid_with_their_units_converted() {
        let snapshot = recorded::snapshot(8, |index| Ok(h100(index)));
        let gpu = snapshot.gpu("GPU-5").unwrap();
        assert_eq!((snapshot.gpus.len(), gpu.index, &snapshot.reason), (8, 5, &None));
        assert_eq!((gpu.power_watts, gpu.power_limit_watts), (Some(412.25), Some(700.0)));
        let memory = gpu.memory.unwrap();
        assert_eq!((memory.used_bytes, memory.reserved_bytes), (1946 << 20, 480 << 20));
        assert_eq!(snapshot.gpu("GPU-8"), None);
    }

    #[test]
    fn what_the_driver_cannot_give_is_null_and_the_rest_is_kept() {
        let snapshot = recorded::snapshot(1, |index| {
            Ok(Reading {
                milliwatts: Err(NvmlError::NotSupported),
                memory: Err(NvmlError::FailedToLoadSymbol("nvmlDeviceGetMemoryInfo_v2".into())),
                compute_processes: Err(NvmlError::NoPermission),
                ..h100(index)
            })
        });
        let json = serde_json::to_value(&snapshot.gpus[0]).unwrap();
        for field in ["power_watts", "memory", "processes", "problem"] {
            assert_eq!(json.get(field), Some(&serde_json::Value::Null), "{field}");
        }
        assert_eq!(json["temperature_celsius"], 54);
    }

    #[test]
    fn a_process_is_listed_once_and_hidden_memory_is_not_zero() {
        let all =
            processes(vec![process(7, None), process(8, Some(5))], vec![process(8, Some(5)), process(9, Some(6))]);
        let listed: Vec<_> = all.iter().map(|process| (process.pid, process.used_bytes)).collect();
        assert_eq!(listed, [(9, Some(6)), (8, Some(5)), (7, None)]);
    }

    #[test]
    fn a_device_that_vanishes_keeps_its_name_and_hides_no_other() {
        static LOST: AtomicBool = AtomicBool::new(false);
        let read = |index| match index {
            0 if LOST.load(Ordering::Relaxed) => Err(NvmlError::GpuLost),
            _ => Ok(h100(index)),
        };
        let mut probe = GpuProbe::new(Ok(Box::new(Recorded { count: 2, read })));
        let before = probe.sample();
        LOST.store(true, Ordering::Relaxed);
        let after = probe.sample();
        let lost = after.gpu("GPU-0").unwrap();
        assert_eq!((&lost.name, lost.memory), (&before.gpus[0].name, None));
        assert_eq!(lost.problem.as_deref(), Some("the GPU has fallen off the bus"));
        assert_eq!(after.gpus[1], before.gpus[1]);
    }

    #[test]
    fn having_no_gpu_is_a_state_with_a_reason() {
        let no_library = Nvml::builder().lib_path("libno-such-driver.so".as_ref()).init().unwrap_err();
        for (error, reason) in
            [(no_library, "no NVIDIA driver is installed"), (NvmlError::DriverNotLoaded, "not loaded")]
        {
            let snapshot = GpuProbe::new(Err(error)).sample();
            assert!(snapshot.gpus.is_empty() && snapshot.reason.unwrap().contains(reason), "{reason}");
        }
        let empty = recorded::snapshot(0, |index| Ok(h100(index)));
        assert_eq!(empty.reason.as_deref(), Some("the NVIDIA driver finds no GPU"));
    }
}
