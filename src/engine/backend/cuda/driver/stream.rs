//! A CUDA context with its compute stream, and the graphs captured from that stream.

use std::rc::Rc;
use std::sync::Arc;

use cudarc::driver::{CudaContext, CudaStream, DriverError, result, sys};

use super::GpuInfo;
use super::spares::{self, MemoryKind, Spares};
use crate::support::error::Result;

/// The compute stream. Its context is current only on the thread that opened it, so this type is not `Send`.
#[derive(Clone)]
pub struct Stream {
    pub(super) cudarc_stream: Arc<CudaStream>,
    pub(super) multiprocessors: usize,
    /// Freed allocations that are kept for reuse. Only a stream that runs concurrently with others keeps any.
    spares: Option<Rc<Spares>>,
}

/// Lets another thread open a stream of its own in the same context.
pub struct SharedContext {
    context: Arc<CudaContext>,
    multiprocessors: usize,
}

impl SharedContext {
    /// Opens a stream. If `recycles_memory` is set, it keeps freed allocations for reuse. The stream does not
    /// synchronise with the default stream, and its graphs are captured in thread-local mode, so one thread may
    /// allocate or copy while another captures. No thread may synchronise the whole context.
    pub fn open_stream(&self, recycles_memory: bool) -> Result<Stream> {
        self.context.bind_to_thread()?;
        let spares = recycles_memory.then(|| Rc::new(Spares::new(self.context.clone())));
        Ok(Stream { cudarc_stream: self.context.new_stream()?, multiprocessors: self.multiprocessors, spares })
    }
}

impl Stream {
    pub fn open(gpu_info: &GpuInfo) -> Result<Self> {
        let context = CudaContext::new(gpu_info.ordinal)?;
        // While cudarc tracks events, it synchronises the whole context when the first stream is opened, and that
        // invalidates any graph that another thread is capturing.
        // SAFETY: the tracking only orders the use of cudarc's own buffer type, which is never used here.
        unsafe { context.disable_event_tracking() };
        let cudarc_stream = context.new_stream()?;
        super::context_cache::retain_context_if_kept_open(gpu_info)?;
        Ok(Self { cudarc_stream, multiprocessors: gpu_info.multiprocessors, spares: None })
    }

    pub fn shared_context(&self) -> SharedContext {
        SharedContext { context: self.cudarc_stream.context().clone(), multiprocessors: self.multiprocessors }
    }

    /// Returns the address of an allocation of at least `bytes` bytes. It reuses a spare one if it can, and otherwise
    /// calls `allocate`.
    pub(super) fn allocate(
        &self,
        memory_kind: MemoryKind,
        bytes: usize,
        allocate: impl FnOnce(usize) -> Result<u64, DriverError>,
    ) -> Result<u64, DriverError> {
        let Some(spares) = &self.spares else { return allocate(bytes) };
        let capacity = Spares::rounded_capacity(bytes);
        spares.take(memory_kind, capacity).map_or_else(|| allocate(capacity), Ok)
    }

    /// Waits for the queued work, and then frees or recycles the allocation at `address`. `memory_kind` and `bytes`
    /// must be those that were passed to [`Stream::allocate`].
    pub(super) fn release(&self, memory_kind: MemoryKind, bytes: usize, address: u64) {
        self.finish_ignoring_errors();
        match &self.spares {
            Some(spares) => spares.keep(memory_kind, Spares::rounded_capacity(bytes), address),
            None => spares::free(memory_kind, address),
        }
    }

    pub fn free_bytes(&self) -> Result<u64> {
        let (free_bytes, _total_bytes) = self.cudarc_stream.context().mem_get_info()?;
        Ok(free_bytes as u64)
    }

    /// The maximum shared memory per block on this GPU, for a kernel that opts in to more than the default limit.
    pub fn max_shared_bytes(&self) -> Result<u32> {
        let attribute = sys::CUdevice_attribute::CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN;
        Ok(self.cudarc_stream.context().attribute(attribute)? as u32)
    }

    /// Waits for the work queued so far.
    pub fn finish(&self) -> Result<()> {
        Ok(self.cudarc_stream.synchronize()?)
    }

    pub(super) fn raw(&self) -> sys::CUstream {
        self.cudarc_stream.cu_stream()
    }

    /// Synchronises before memory or a module is freed. After a fault nothing is running, so an error can be
    /// ignored.
    pub(super) fn finish_ignoring_errors(&self) {
        let _ = self.cudarc_stream.synchronize();
    }

    /// Captures the launches that `work` makes as a CUDA graph, without running them.
    pub fn capture(&self, work: impl FnOnce() -> Result<()>) -> Result<Graph> {
        let mut executable = std::ptr::null_mut();
        // SAFETY: the stream is live, capture is ended whether or not `work` fails, and the graph
        // is destroyed once, after its last use.
        unsafe {
            result::stream::begin_capture(self.raw(), sys::CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_THREAD_LOCAL)?;
            let work_result = work();
            let graph = result::stream::end_capture(self.raw())?;
            let instantiation_result = work_result
                .and_then(|()| Ok(sys::cuGraphInstantiateWithFlags(&raw mut executable, graph, 0).result()?));
            result::graph::destroy(graph)?;
            instantiation_result?;
        }
        Ok(Graph { executable, stream: self.clone() })
    }
}

/// Keeps a GPU's context alive, so that opening a stream on it is quick. Any thread may create one.
pub struct RetainedContext {
    _context: Arc<CudaContext>,
}

impl RetainedContext {
    pub fn new(gpu_info: &GpuInfo) -> Result<Self> {
        Ok(Self { _context: CudaContext::new(gpu_info.ordinal)? })
    }
}

/// A captured sequence of launches, which can be launched again as one.
pub struct Graph {
    executable: sys::CUgraphExec,
    stream: Stream,
}

impl Graph {
    pub fn launch(&self) -> Result<()> {
        // SAFETY: both handles live as long as `self`.
        Ok(unsafe { result::graph::launch(self.executable, self.stream.raw()) }?)
    }
}

impl Drop for Graph {
    fn drop(&mut self) {
        self.stream.finish_ignoring_errors();
        // SAFETY: the graph is not running, and is never used again.
        let _ = unsafe { result::graph::exec_destroy(self.executable) };
    }
}
