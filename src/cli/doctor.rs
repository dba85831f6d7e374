//! `hothouse doctor`: lists the driver and the devices, and checks each device's results against the CPU's.

use std::process::ExitCode;

use serde::Serialize;

use super::{Context, output};
use crate::config::DeviceChoice;
use crate::engine::backend::{self, Check, GpuInfo, Session};
use crate::monitor::{Monitor, or_unavailable};
use crate::support::error::{Error, Result};
use crate::support::units;

/// Show the driver and the devices, and check every kernel against the CPU
#[derive(clap::Args)]
#[command(after_help = "Examples:\n  hothouse doctor\n  hothouse doctor --device cuda:1 --only softmax")]
pub struct Args {
    /// The device to check: cpu, cuda or cuda:N [default: every usable GPU, or else the CPU]
    #[arg(long)]
    device: Option<DeviceChoice>,
    /// Run only the checks whose names contain this
    #[arg(long, value_name = "TEXT")]
    only: Option<String>,
}

#[derive(Serialize)]
struct Report {
    version: &'static str,
    /// The NVIDIA driver's version.
    driver: Option<String>,
    /// The CUDA version that the driver supports.
    cuda: Option<String>,
    #[serde(rename = "reason")]
    no_gpu_reason: Option<String>,
    gpus: Vec<GpuDescription>,
    /// Whether file locks work in the store, the folder that keeps runs.
    store: StoreCheck,
    /// The devices that were checked, which may include the CPU.
    devices: Vec<DeviceReport>,
    /// Whether every check passed, on the devices and on the store.
    passed: bool,
}

#[derive(Serialize)]
struct StoreCheck {
    /// Whether the store's file system supports file locks. `None` if locking could not be tested.
    locks: Option<bool>,
    problem: Option<String>,
}

#[derive(Serialize)]
struct GpuDescription {
    id: String,
    name: String,
    uuid: String,
    compute_capability: String,
    multiprocessors: usize,
    total_bytes: u64,
    supported: bool,
}

#[derive(Serialize)]
struct DeviceReport {
    device: String,
    /// The bandwidth of copies from pinned host memory to the GPU.
    upload_bytes_per_second: Option<u64>,
    checks: Vec<Check>,
}

pub fn run(args: Args, context: &Context) -> Result<ExitCode> {
    let (cuda_version, found_gpus, no_gpu_reason) = match backend::list_gpus() {
        Ok(((major, minor), found_gpus)) => (Some(format!("{major}.{minor}")), found_gpus, None),
        Err(reason) => (None, Vec::new(), Some(reason)),
    };
    let mut report = Report {
        version: env!("CARGO_PKG_VERSION"),
        driver: Monitor::open().sample().driver,
        cuda: cuda_version,
        no_gpu_reason,
        gpus: found_gpus.iter().map(GpuDescription::new).collect(),
        store: StoreCheck::new(context),
        devices: Vec::new(),
        passed: false,
    };
    print_unless_json(&report.version_and_gpus_text(), context)?;
    print_unless_json(&report.store.text(), context)?;

    let name_filter = args.only.as_deref().unwrap_or_default();
    for device in args.device.map_or_else(|| usable_gpus_or_cpu(&found_gpus), |device| vec![device]) {
        report.devices.push(check_device(device, name_filter, context)?);
    }

    let devices_passed = report.devices.iter().flat_map(|device| &device.checks).all(|check| check.passed);
    let store_lacks_locks = report.store.locks == Some(false);
    report.passed = devices_passed && !store_lacks_locks;
    if context.json {
        output::print_json(&report)?;
    }
    let verdict = if report.passed {
        "\nEvery check passed."
    } else if devices_passed {
        "\nThe devices work, but the store does not. Choose another with --store."
    } else {
        "\nA check failed: do not rely on models from that device."
    };
    print_unless_json(verdict, context)?;
    Ok(if report.passed { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

fn print_unless_json(text: &str, context: &Context) -> Result<()> {
    if context.json { Ok(()) } else { output::print(text) }
}

fn usable_gpus_or_cpu(gpus: &[GpuInfo]) -> Vec<DeviceChoice> {
    let usable_gpus = gpus.iter().filter(|gpu| gpu.is_supported());
    let devices = Vec::from_iter(usable_gpus.map(|gpu| DeviceChoice::Cuda(Some(gpu.ordinal))));
    if devices.is_empty() { vec![DeviceChoice::Cpu] } else { devices }
}

/// Runs the checks whose names contain `name_filter`, and prints each result as soon as it is known.
fn check_device(device: DeviceChoice, name_filter: &str, context: &Context) -> Result<DeviceReport> {
    let session = Session::open(device)?;
    let device_id = session.info().id.clone();
    print_unless_json(&format!("\nChecking {device_id} ({})", session.info().name), context)?;
    let upload_bytes_per_second = session.upload_rate()?;
    if let Some(rate) = upload_bytes_per_second {
        print_unless_json(&format!("  It copies from pinned host memory at {}/s", units::bytes(rate)), context)?;
    }
    let mut checks = Vec::new();
    for check in session.run_checks(name_filter) {
        let line = match &check.problem {
            None => format!("  ok      {}", check.name),
            Some(problem) => format!("  FAILED  {}: {problem}", check.name),
        };
        print_unless_json(&line, context)?;
        checks.push(check);
    }
    if checks.is_empty() {
        return Err(Error::input("no check's name contains that text. Leave out --only to see them all"));
    }
    Ok(DeviceReport { device: device_id, upload_bytes_per_second, checks })
}

impl StoreCheck {
    fn new(context: &Context) -> Self {
        let store = match context.store() {
            Ok(store) => store,
            Err(error) => return Self { locks: None, problem: Some(error.to_string()) },
        };
        match store.check_locks() {
            Ok(true) => Self { locks: Some(true), problem: None },
            // The store is read-only, so locking could not be tested.
            Ok(false) => Self { locks: None, problem: Some("its folder cannot be written".into()) },
            Err(no_locks_error) => Self { locks: Some(false), problem: Some(no_locks_error.to_string()) },
        }
    }

    fn text(&self) -> String {
        let was_tested = self.locks.is_some();
        match &self.problem {
            None => "The store's file system has locks.".into(),
            Some(problem) if was_tested => format!("FAILED: {problem}."),
            Some(problem) => format!("The store's locks were not checked: {problem}."),
        }
    }
}

impl GpuDescription {
    fn new(gpu_info: &GpuInfo) -> Self {
        let (major, minor) = gpu_info.compute_capability;
        Self {
            id: format!("cuda:{}", gpu_info.ordinal),
            name: gpu_info.name.clone(),
            uuid: gpu_info.uuid.clone(),
            compute_capability: format!("{major}.{minor}"),
            multiprocessors: gpu_info.multiprocessors,
            total_bytes: gpu_info.total_bytes,
            supported: gpu_info.is_supported(),
        }
    }
}

impl Report {
    fn version_and_gpus_text(&self) -> String {
        let driver = match &self.no_gpu_reason {
            Some(reason) => format!("No GPU: {reason}."),
            None => format!(
                "NVIDIA driver {}, CUDA {}",
                or_unavailable(self.driver.clone()),
                or_unavailable(self.cuda.clone())
            ),
        };
        let gpus = self.gpus.iter().map(|gpu| {
            let GpuDescription { id, name, compute_capability, multiprocessors, .. } = gpu;
            let (memory, note) = (units::bytes(gpu.total_bytes), if gpu.supported { "" } else { ": too old to use" });
            format!("\n{id}  {name}, {memory}, {multiprocessors} multiprocessors, compute capability {compute_capability}{note}")
        });
        format!("Hothouse {}\n{driver}{}", self.version, gpus.collect::<String>())
    }
}
