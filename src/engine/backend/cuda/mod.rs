//! The CUDA back end: one file per operation, each launching the kernels of the matching file in `kernels/`.

mod driver;
pub mod factors;
mod forest;
mod kernels;
mod matrix;
mod preload;
mod shap;
mod sort;
mod transfer;
pub mod trees;

use std::rc::Rc;
use std::time::Instant;

use bytemuck::{Pod, Zeroable};
pub use driver::{
    GpuInfo, MAX_SPARE_BYTES, RetainedContext, has_gpu_driver, keep_gpus_open, keeps_gpus_open, list_gpus,
};
pub use matrix::ACCUMULATOR_BYTES;

use crate::engine::memory::{Ledger, Purpose, Size};
use crate::engine::rounds::PhaseClock;
use crate::support::error::{Error, Result};
use crate::support::host_memory::host_memory;
use crate::support::units;
use driver::{Buffer, CopyRange, Pinned, SharedContext, Stream};
use kernels::Modules;

/// The time spent in each phase of training, which the kernels accumulate in device memory.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct DeviceClock {
    nanoseconds: [u64; PhaseClock::PHASES],
    /// The time at which the current phase began.
    since: u64,
    /// The current `Phase`.
    phase: u64,
}

/// The size of a `DeviceClock` in 64-bit words.
const CLOCK_WORDS: usize = size_of::<DeviceClock>() / size_of::<u64>();

/// Device memory that is left out of the budget, for CUDA graphs and for the driver's rounding of each allocation.
pub const HEADROOM_BYTES: u64 = 128 << 20;

/// An estimate of the memory that a CUDA context takes. Most of it is a stack for every thread that the card can
/// run at once.
pub fn context_bytes(card: &GpuInfo) -> u64 {
    let mebibytes = 64 + 4 * card.multiprocessors as u64;
    mebibytes << 20
}

/// An open GPU: its context, its stream and its loaded kernels.
pub struct Cuda {
    stream: Stream,
    modules: Rc<Modules>,
    /// Whether the GPU shares the host's memory.
    is_integrated: bool,
}

/// Lets another thread use an open GPU, on a stream of its own.
pub struct SharedCuda {
    context: SharedContext,
    is_integrated: bool,
}

impl SharedCuda {
    /// With `recycles_memory`, the new stream keeps freed allocations for reuse.
    pub fn open(&self, recycles_memory: bool) -> Result<Cuda> {
        let stream = self.context.open_stream(recycles_memory)?;
        Ok(Cuda { modules: Rc::new(Modules::new(&stream)), stream, is_integrated: self.is_integrated })
    }
}

impl Cuda {
    pub fn open(card: &GpuInfo) -> Result<Self> {
        let stream = Stream::open(card)?;
        let modules = Rc::new(Modules::new(&stream));
        // Load one small module now, so that a driver that cannot load our kernels fails while training can still fall
        // back to the CPU.
        modules.kernels::<kernels::StartKernels>()?;
        Ok(Self { modules, stream, is_integrated: card.is_integrated })
    }

    /// A handle from which other threads can open streams on this GPU.
    pub fn share(&self) -> SharedCuda {
        SharedCuda { context: self.stream.shared_context(), is_integrated: self.is_integrated }
    }

    pub fn free_bytes(&self) -> Result<u64> {
        // For an integrated GPU the driver counts the page cache as used, although Linux frees it on demand.
        if self.is_integrated { Ok(host_memory()?.free) } else { self.stream.free_bytes() }
    }

    /// Measures the bandwidth from pinned host memory to the otherwise idle GPU, in bytes per second. It is the best of
    /// four measurements.
    pub fn upload_rate(&self) -> Result<u64> {
        const BYTES: usize = 64 << 20;
        const COPIES: usize = 8;
        let gpu = self.for_run(&Ledger::new(u64::MAX));
        let (pinned, buffer) = (gpu.pinned(BYTES as u64)?, gpu.zeroed(Purpose::Buffers, BYTES)?);
        let copy_range = CopyRange::on_kernel_stream(&self.stream, &buffer, 0..BYTES)?;
        (0..4).try_fold(0, |best_rate, _| {
            let started = Instant::now();
            (0..COPIES).try_for_each(|_| copy_range.upload(0, &pinned, 0..BYTES))?;
            self.stream.finish()?;
            Ok(u64::max(best_rate, ((COPIES * BYTES) as f64 / started.elapsed().as_secs_f64()) as u64))
        })
    }

    fn for_run(&self, ledger: &Ledger) -> Gpu {
        Gpu { stream: self.stream.clone(), modules: self.modules.clone(), ledger: ledger.clone() }
    }
}

/// A handle to the device for one run. Allocations through it are charged to that run's memory ledger, which keeps the
/// run within its memory budget.
#[derive(Clone)]
struct Gpu {
    stream: Stream,
    modules: Rc<Modules>,
    ledger: Ledger,
}

impl Gpu {
    fn zeroed<T: Pod>(&self, purpose: Purpose, len: usize) -> Result<Buffer<T>> {
        Buffer::zeroed(&self.stream, &self.ledger, purpose, len)
    }

    /// A zeroed buffer with the length and the purpose that the memory plan gave it in `size`.
    fn allocate_sized<T: Pod>(&self, size: Size<T>) -> Result<Buffer<T>> {
        self.zeroed(size.purpose, size.len)
    }

    /// A new buffer that holds exactly `values`.
    fn copy_to_device<T: Pod>(&self, purpose: Purpose, values: &[T]) -> Result<Buffer<T>> {
        self.allocate_with_values(purpose.buffer_size(values.len()), values)
    }

    /// A new buffer of `size` that starts with `values`, and is zero after them.
    fn allocate_with_values<T: Pod>(&self, size: Size<T>, values: &[T]) -> Result<Buffer<T>> {
        let buffer = self.allocate_sized(size)?;
        buffer.write(0, values)?;
        Ok(buffer)
    }

    /// Allocates pinned host memory for streamed data, after checking that the host has that much free.
    fn pinned(&self, bytes: u64) -> Result<Pinned> {
        check_host_memory(bytes).and_then(|()| Pinned::new(&self.stream, bytes as usize))
    }

    /// Makes `buffer` at least `len` long, and keeps its contents.
    fn grow<T: Pod>(&self, buffer: &mut Buffer<T>, purpose: Purpose, len: usize) -> Result<()> {
        if len > buffer.len() {
            let larger_buffer = self.zeroed(purpose, len.max(2 * buffer.len()))?;
            larger_buffer.copy_from(buffer)?;
            *buffer = larger_buffer;
        }
        Ok(())
    }
}

/// Pinned memory cannot be swapped out, so asking for more than is free could bring the machine down.
fn check_host_memory(pinned_bytes: u64) -> Result<()> {
    match host_memory() {
        Ok(host) if host.free < pinned_bytes => Err(Error::device(format!(
            "the run does not fit: streaming needs {} of pinned host memory, and the host has {} free",
            units::bytes(pinned_bytes),
            units::bytes(host.free)
        ))),
        _ => Ok(()),
    }
}
