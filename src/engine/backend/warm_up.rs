//! Starts CUDA in the background while the caller reads its files, since start-up takes a large fraction of a second.

use std::thread::Builder;

use super::cuda::{self, RetainedContext};
use crate::config::DeviceChoice;
use crate::support::threads::JoinOnDrop;

/// Starts CUDA on a background thread. The CUDA context stays alive until this value is dropped, so a training session
/// that opens the device meanwhile waits only for the rest of the start-up. Errors are ignored here, because opening
/// the session reports them.
pub struct CudaWarmUp {
    /// Dropping this joins the thread, because the process must not exit while a thread is inside the driver.
    _thread: Option<JoinOnDrop<Option<RetainedContext>>>,
}

impl CudaWarmUp {
    pub fn start(choice: DeviceChoice) -> Self {
        let ordinal = match choice {
            DeviceChoice::Cpu | DeviceChoice::SeveralGpus(_) => return Self { _thread: None },
            DeviceChoice::Auto => None,
            DeviceChoice::Cuda(ordinal) => ordinal,
        };
        let start_cuda = move || {
            let (_cuda_version, mut gpus) = cuda::list_gpus().ok()?;
            gpus.retain(|gpu| gpu.is_supported() && ordinal.is_none_or(|ordinal| ordinal == gpu.ordinal));
            // If several GPUs qualify, the session chooses one later, by free memory, so no context is created here.
            // Listing the GPUs has at least initialised the driver.
            let [gpu] = &gpus[..] else { return None };
            RetainedContext::new(gpu).ok()
        };
        Self { _thread: JoinOnDrop::spawn(Builder::new(), start_cuda).ok() }
    }
}
