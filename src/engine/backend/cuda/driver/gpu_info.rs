//! Finds the NVIDIA driver and lists its GPUs.

use std::sync::OnceLock;

use cudarc::driver::sys::{self, CUdevice_attribute as Attribute};
use cudarc::driver::{CudaContext, DriverError, result};
use libloading::Library;

use super::describe_driver_error;

/// The minimum for the precompiled kernels (the PTX in the repository): CUDA 12.0, which is driver 525, and a Turing
/// card. CUDA encodes a version as `1000 * major + 10 * minor`.
const MIN_CUDA_VERSION: i32 = 12_000;
const MIN_COMPUTE_CAPABILITY: (i32, i32) = (7, 5);

/// A GPU that the driver lists. Querying one creates no CUDA context.
#[derive(Debug, Clone)]
pub struct GpuInfo {
    pub ordinal: usize,
    pub name: String,
    /// The UUID in NVML's format: `GPU-…`, or `MIG-…` for a MIG instance, which counts as a separate device.
    pub uuid: String,
    /// The compute capability's major and minor numbers.
    pub compute_capability: (i32, i32),
    pub multiprocessors: usize,
    pub total_bytes: u64,
    /// Whether its compute mode admits only one process at a time.
    pub is_exclusive: bool,
    /// Whether it uses the host's memory, having none of its own.
    pub is_integrated: bool,
}

/// Whether the driver's library is installed. This loads the library, but does not start the driver.
pub fn has_gpu_driver() -> bool {
    // `is_culib_present` loads the library and then unloads it. Holding it open here saves the next call from loading
    // it again.
    static LIBRARY: OnceLock<Option<Library>> = OnceLock::new();
    // SAFETY: these calls only try to load the library. Any other cudarc call would panic if it were missing.
    unsafe {
        LIBRARY.get_or_init(|| Library::new("libcuda.so.1").ok());
        sys::is_culib_present()
    }
}

/// The CUDA version (major, minor) that the driver supports, and its GPUs. The error says what is missing, in words
/// that fit into a longer message.
pub fn list_gpus() -> Result<((i32, i32), Vec<GpuInfo>), String> {
    if !has_gpu_driver() {
        return Err("no NVIDIA driver is installed (libcuda.so.1 was not found)".into());
    }
    let describe_failure = |error: DriverError| match error.0 {
        sys::CUresult::CUDA_ERROR_NO_DEVICE if std::env::var_os("CUDA_VISIBLE_DEVICES").is_some() => {
            "the NVIDIA driver finds no GPU that CUDA_VISIBLE_DEVICES allows".into()
        }
        sys::CUresult::CUDA_ERROR_NO_DEVICE => "the NVIDIA driver finds no GPU".into(),
        _ => format!("the NVIDIA driver did not start: {}", describe_driver_error(error)),
    };
    let mut version = 0;
    // SAFETY: the pointer is to a live integer.
    unsafe { sys::cuDriverGetVersion(&raw mut version) }.result().map_err(describe_failure)?;
    let (major, minor) = (version / 1000, version % 1000 / 10);
    if version < MIN_CUDA_VERSION {
        return Err(format!("the NVIDIA driver supports CUDA {major}.{minor}, and 12.0 (driver 525) is needed"));
    }
    let count = CudaContext::device_count().map_err(describe_failure)?;
    Ok(((major, minor), (0..count).map(GpuInfo::new).collect::<Result<_, _>>().map_err(describe_failure)?))
}

impl GpuInfo {
    fn new(ordinal: i32) -> Result<Self, DriverError> {
        let device = result::device::get(ordinal)?;
        // SAFETY: the device came from the driver just now.
        let attribute = |attribute| unsafe { result::device::get_attribute(device, attribute) };
        // cudarc calls version 1 of `cuDeviceGetUuid`, which gives every MIG instance the UUID of its whole card.
        let card_uuid = result::device::get_uuid(device)?;
        let mut device_uuid = card_uuid;
        // SAFETY: the pointer is to a live UUID, and every driver for CUDA 12.0 has the function.
        let status = unsafe { sys::cuDeviceGetUuid_v2(&raw mut device_uuid, device) }.result();
        let is_mig_instance = status.is_ok() && device_uuid.bytes != card_uuid.bytes;
        Ok(Self {
            ordinal: ordinal as usize,
            name: result::device::get_name(device)?,
            uuid: if is_mig_instance { format_uuid("MIG", device_uuid) } else { format_uuid("GPU", card_uuid) },
            compute_capability: (
                attribute(Attribute::CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR)?,
                attribute(Attribute::CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR)?,
            ),
            multiprocessors: attribute(Attribute::CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT)? as usize,
            // SAFETY: as above.
            total_bytes: unsafe { result::device::total_mem(device) }? as u64,
            is_exclusive: attribute(Attribute::CU_DEVICE_ATTRIBUTE_COMPUTE_MODE)?
                == sys::CUcomputemode::CU_COMPUTEMODE_EXCLUSIVE_PROCESS as i32,
            is_integrated: attribute(Attribute::CU_DEVICE_ATTRIBUTE_INTEGRATED)? == 1,
        })
    }

    pub fn is_supported(&self) -> bool {
        self.compute_capability >= MIN_COMPUTE_CAPABILITY
    }
}

fn format_uuid(prefix: &str, uuid: sys::CUuuid) -> String {
    let digit_pairs = uuid.bytes.map(|byte| format!("{:02x}", byte.to_ne_bytes()[0]));
    format!("{prefix}-{}", [0..4, 4..6, 6..8, 8..10, 10..16].map(|group| digit_pairs[group].concat()).join("-"))
}
