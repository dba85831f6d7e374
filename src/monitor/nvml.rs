//! Reads the GPUs' state through NVML, and turns NVML's errors into explanations.

use std::sync::OnceLock;

use nvml_wrapper::Nvml;
use nvml_wrapper::bitmasks::device::ThrottleReasons;
use nvml_wrapper::enum_wrappers::device::{Clock as ClockDomain, TemperatureSensor};
use nvml_wrapper::enums::device::UsedGpuMemory;
use nvml_wrapper::error::NvmlError;
use nvml_wrapper::struct_wrappers::device::{MemoryInfo, ProcessInfo};

use super::{ClockRate, GpuMemory, GpuSnapshot, MachineSnapshot, Process, ThrottleReason};

pub type NvmlResult<T> = Result<T, NvmlError>;

/// The NVML queries that the monitor makes. Tests replace them with recorded answers.
pub trait Driver: Send {
    fn version(&self) -> NvmlResult<String>;
    fn gpu_count(&self) -> NvmlResult<u32>;
    fn query_gpu(&self, index: u32) -> NvmlResult<GpuQueryResults>;
    /// Queries only a GPU's memory and its compute processes. It makes fewer calls than [`Driver::query_gpu`], so it
    /// suits frequent polling during training.
    fn memory_and_processes(&self, uuid: &str) -> NvmlResult<(MemoryInfo, NvmlResult<Vec<ProcessInfo>>)>;
}

/// Initialises NVML, once per process. The error says what is missing, in words that fit within a sentence.
pub fn driver() -> Result<Box<dyn Driver>, String> {
    static LIBRARY: OnceLock<Result<Nvml, String>> = OnceLock::new();
    let library = LIBRARY.get_or_init(|| Nvml::init().map_err(|error| explain_error(&error)));
    Ok(Box::new(library.as_ref().map_err(String::clone)?))
}

/// The results of the queries for one device. Each can fail separately, because many cards and containers do not
/// support every query.
pub struct GpuQueryResults {
    pub uuid: NvmlResult<String>,
    pub name: NvmlResult<String>,
    pub memory: NvmlResult<MemoryInfo>,
    pub utilization_percent: NvmlResult<u32>,
    pub celsius: NvmlResult<u32>,
    pub milliwatts: NvmlResult<u32>,
    pub limit_milliwatts: NvmlResult<u32>,
    pub sm_clock: ClockQueryResults,
    pub memory_clock: ClockQueryResults,
    pub throttle_reasons: NvmlResult<ThrottleReasons>,
    pub fan_percent: NvmlResult<u32>,
    pub compute_processes: NvmlResult<Vec<ProcessInfo>>,
    pub graphics_processes: NvmlResult<Vec<ProcessInfo>>,
}

pub struct ClockQueryResults {
    pub current_mhz: NvmlResult<u32>,
    pub max_mhz: NvmlResult<u32>,
}

impl Driver for &'static Nvml {
    fn version(&self) -> NvmlResult<String> {
        self.sys_driver_version()
    }

    fn gpu_count(&self) -> NvmlResult<u32> {
        self.device_count()
    }

    fn query_gpu(&self, index: u32) -> NvmlResult<GpuQueryResults> {
        let device = self.device_by_index(index)?;
        Ok(GpuQueryResults {
            uuid: device.uuid(),
            name: device.name(),
            memory: device.memory_info(),
            utilization_percent: device.utilization_rates().map(|rates| rates.gpu),
            celsius: device.temperature(TemperatureSensor::Gpu),
            milliwatts: device.power_usage(),
            limit_milliwatts: device.enforced_power_limit(),
            sm_clock: ClockQueryResults {
                current_mhz: device.clock_info(ClockDomain::SM),
                max_mhz: device.max_clock_info(ClockDomain::SM),
            },
            memory_clock: ClockQueryResults {
                current_mhz: device.clock_info(ClockDomain::Memory),
                max_mhz: device.max_clock_info(ClockDomain::Memory),
            },
            throttle_reasons: device.current_throttle_reasons(),
            fan_percent: device.fan_speed(/* fan_index */ 0),
            compute_processes: device.running_compute_processes(),
            graphics_processes: device.running_graphics_processes(),
        })
    }

    fn memory_and_processes(&self, uuid: &str) -> NvmlResult<(MemoryInfo, NvmlResult<Vec<ProcessInfo>>)> {
        let device = self.device_by_uuid(uuid)?;
        Ok((device.memory_info()?, device.running_compute_processes()))
    }
}

/// Samples every GPU.
pub struct GpuProbe {
    driver: Result<Box<dyn Driver>, String>,
    /// The last sample, so that a device that stops answering keeps its name.
    previous_sample: Vec<GpuSnapshot>,
}

impl GpuProbe {
    pub fn new(driver: Result<Box<dyn Driver>, String>) -> Self {
        Self { driver, previous_sample: Vec::new() }
    }

    pub fn sample(&mut self) -> MachineSnapshot {
        let driver = match &self.driver {
            Ok(driver) => driver,
            Err(reason) => {
                return MachineSnapshot { no_gpu_reason: Some(reason.clone()), ..MachineSnapshot::default() };
            }
        };
        let gpu_count = driver.gpu_count();
        let read_gpu = |index| match driver.query_gpu(index) {
            Ok(results) => gpu_from_results(index, results),
            Err(error) => GpuSnapshot { index, problem: Some(explain_error(&error)), ..GpuSnapshot::default() },
        };
        let mut gpus: Vec<GpuSnapshot> = (0..*gpu_count.as_ref().unwrap_or(&0)).map(read_gpu).collect();
        self.keep_lost_gpus_listed(&mut gpus, &gpu_count);
        self.previous_sample.clone_from(&gpus);
        let no_gpu_reason = gpus
            .is_empty()
            .then(|| gpu_count.as_ref().map_or_else(explain_error, |_| "the NVIDIA driver finds no GPU".to_owned()));
        MachineSnapshot { driver: driver.version().ok(), no_gpu_reason, gpus, ..MachineSnapshot::default() }
    }

    /// Keeps each GPU of the previous sample in `gpus`, with its UUID and name, if it is now unresponsive or missing.
    fn keep_lost_gpus_listed(&self, gpus: &mut Vec<GpuSnapshot>, gpu_count: &NvmlResult<u32>) {
        for previous in self.previous_sample.iter().filter(|previous| previous.uuid.is_some()) {
            if gpus.iter().any(|gpu| gpu.uuid == previous.uuid) {
                continue;
            }
            let (index, uuid, name) = (previous.index, previous.uuid.clone(), previous.name.clone());
            match gpus.iter_mut().find(|gpu| gpu.index == index && gpu.uuid.is_none()) {
                Some(unresponsive) => (unresponsive.uuid, unresponsive.name) = (uuid, name),
                None => {
                    let problem =
                        gpu_count.as_ref().map_or_else(explain_error, |_| "the driver no longer lists it".to_owned());
                    gpus.push(GpuSnapshot { index, uuid, name, problem: Some(problem), ..GpuSnapshot::default() });
                }
            }
        }
    }
}

fn gpu_from_results(index: u32, results: GpuQueryResults) -> GpuSnapshot {
    let watts = |milliwatts: NvmlResult<u32>| milliwatts.ok().map(|power| f64::from(power) / 1e3);
    let clock = |ClockQueryResults { current_mhz, max_mhz }| {
        current_mhz.ok().map(|mhz| ClockRate { mhz, max_mhz: max_mhz.ok() })
    };
    let problem = match &results.memory {
        Err(error @ (NvmlError::GpuLost | NvmlError::ResetRequired)) => Some(explain_error(error)),
        _ => None,
    };
    let graphics = results.graphics_processes.unwrap_or_default();
    GpuSnapshot {
        index,
        uuid: results.uuid.ok(),
        name: results.name.ok(),
        memory: results.memory.ok().map(|memory| GpuMemory {
            total_bytes: memory.total,
            used_bytes: memory.used,
            reserved_bytes: memory.reserved,
            free_bytes: memory.free,
        }),
        utilization_percent: results.utilization_percent.ok(),
        temperature_celsius: results.celsius.ok(),
        power_watts: watts(results.milliwatts),
        power_limit_watts: watts(results.limit_milliwatts),
        sm_clock: clock(results.sm_clock),
        memory_clock: clock(results.memory_clock),
        throttle_reasons: results.throttle_reasons.ok().map(throttle_reasons),
        fan_percent: results.fan_percent.ok(),
        processes: results.compute_processes.ok().map(|compute| merge_processes(compute, graphics)),
        problem,
    }
}

fn throttle_reasons(flags: ThrottleReasons) -> Vec<ThrottleReason> {
    use ThrottleReasons as Flags;
    // The driver sets the general `HW_SLOWDOWN` flag along with the more specific thermal or power brake flag. The
    // general reason is listed only if neither of those is set.
    let has_specific_flag = flags.intersects(Flags::HW_THERMAL_SLOWDOWN | Flags::HW_POWER_BRAKE_SLOWDOWN);
    let reasons_by_flags = [
        (Flags::SW_THERMAL_SLOWDOWN | Flags::HW_THERMAL_SLOWDOWN, ThrottleReason::Thermal),
        (Flags::SW_POWER_CAP, ThrottleReason::PowerCap),
        (Flags::HW_POWER_BRAKE_SLOWDOWN, ThrottleReason::PowerBrake),
        (if has_specific_flag { Flags::empty() } else { Flags::HW_SLOWDOWN }, ThrottleReason::HardwareSlowdown),
        (Flags::APPLICATIONS_CLOCKS_SETTING, ThrottleReason::ClockSetting),
        (Flags::SYNC_BOOST, ThrottleReason::SyncBoost),
        (Flags::DISPLAY_CLOCK_SETTING, ThrottleReason::DisplayClock),
        (Flags::GPU_IDLE, ThrottleReason::Idle),
    ];
    reasons_by_flags
        .into_iter()
        .filter(|&(reason_flags, _)| flags.intersects(reason_flags))
        .map(|(_, reason)| reason)
        .collect()
}

/// Merges NVML's two process lists, largest memory use first. A process that does both compute and graphics is in
/// both lists with the same memory, and is kept once.
pub fn merge_processes(compute: Vec<ProcessInfo>, mut graphics: Vec<ProcessInfo>) -> Vec<Process> {
    graphics
        .retain(|graphics_process| compute.iter().all(|compute_process| compute_process.pid != graphics_process.pid));
    let to_process = |info: ProcessInfo| Process {
        pid: info.pid,
        used_bytes: match info.used_gpu_memory {
            UsedGpuMemory::Used(bytes) => Some(bytes),
            UsedGpuMemory::Unavailable => None,
        },
        ..Process::default()
    };
    let mut processes: Vec<Process> = compute.into_iter().chain(graphics).map(to_process).collect();
    processes.sort_by_key(|process| std::cmp::Reverse(process.used_bytes));
    processes
}

/// Says what an NVML error means, in words that fit within a sentence.
pub fn explain_error(error: &NvmlError) -> String {
    match error {
        NvmlError::LibloadingError(_) | NvmlError::LibraryNotFound => {
            "no NVIDIA driver is installed (libnvidia-ml.so.1 was not found)"
        }
        NvmlError::DriverNotLoaded => "the NVIDIA driver is installed but not loaded",
        NvmlError::LibRmVersionMismatch => {
            "the NVIDIA driver and its library differ in version, which a reboot usually fixes"
        }
        NvmlError::NoPermission | NvmlError::OperatingSystem => "this user or container may not open the GPU",
        NvmlError::GpuLost => "the GPU has fallen off the bus",
        NvmlError::ResetRequired => "the GPU needs a reset",
        other => return format!("NVML failed: {other}"),
    }
    .to_owned()
}
