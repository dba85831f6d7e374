//! Keeps CUDA contexts and loaded modules alive between sessions (separate uses of a GPU), so that a process that
//! trains many models starts CUDA once.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex, PoisonError};

use super::kernel::ModuleHandle;
use super::{GpuInfo, RetainedContext};
use crate::support::error::Result;

static KEEPS_GPUS_OPEN: AtomicBool = AtomicBool::new(false);
/// Each context with its GPU's ordinal.
static CONTEXTS: Mutex<Vec<(usize, RetainedContext)>> = Mutex::new(Vec::new());
static MODULES: Mutex<Vec<Arc<ModuleHandle>>> = Mutex::new(Vec::new());

/// From now on, a GPU that has been opened keeps its context and its kernels until the process ends.
pub fn keep_gpus_open() {
    KEEPS_GPUS_OPEN.store(true, Relaxed);
}

pub fn keeps_gpus_open() -> bool {
    KEEPS_GPUS_OPEN.load(Relaxed)
}

/// Keeps the GPU's context alive for later sessions, if GPUs are kept open.
pub(super) fn retain_context_if_kept_open(gpu_info: &GpuInfo) -> Result<()> {
    let mut contexts = CONTEXTS.lock().unwrap_or_else(PoisonError::into_inner);
    if keeps_gpus_open() && contexts.iter().all(|(ordinal, _)| *ordinal != gpu_info.ordinal) {
        contexts.push((gpu_info.ordinal, RetainedContext::new(gpu_info)?));
    }
    Ok(())
}

/// Keeps a module loaded for later sessions, if GPUs are kept open.
pub(super) fn retain_module(module: &Arc<ModuleHandle>) {
    if keeps_gpus_open() {
        MODULES.lock().unwrap_or_else(PoisonError::into_inner).push(module.clone());
    }
}
