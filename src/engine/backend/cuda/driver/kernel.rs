//! Loads modules and launches their kernels.

use std::ffi::{CString, c_void};
use std::marker::PhantomData;
use std::rc::Rc;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, Weak};
use std::thread::JoinHandle;

use bytemuck::Pod;
use cudarc::driver::{CudaContext, result, sys};

use super::Stream;
use super::{context_cache, machine_code};
use crate::support::error::{Error, Result};

/// The maximum number of blocks in a grid's first and second dimensions, on every card.
pub const MAX_GRID_X: usize = i32::MAX as usize;
pub const MAX_GRID_Y: usize = 65_535;

/// The driver's compiler runs on the thread that loads a module, and may expect a stack as large as a main thread's.
const COMPILER_STACK_BYTES: usize = 8 << 20;

/// The embedded code of one `.cu` file.
#[derive(Clone, Copy)]
pub struct ModuleCode {
    pub ptx: &'static str,
    /// Machine code for common cards, in the format that `machine_code.rs` reads.
    pub cubin_archive: &'static [u8],
}

/// A loaded module, with the stream that its kernels are launched on.
pub struct Module {
    handle: Arc<ModuleHandle>,
    stream: Stream,
}

/// A module that another thread is loading. If no machine code is embedded for the card, that may mean compiling the
/// PTX.
pub struct LoadingModule {
    thread: Option<JoinHandle<Result<Arc<ModuleHandle>>>>,
    stream: Stream,
}

/// A loaded module, which every stream on its GPU shares. Looking up a kernel sets its shared memory limit for all of
/// them. That is safe because every stream asks for the same limit.
pub(super) struct ModuleHandle {
    raw: sys::CUmodule,
    context: Arc<CudaContext>,
    ptx: &'static str,
}

// SAFETY: a module belongs to its context, and may be used by any thread on which that context is current.
unsafe impl Send for ModuleHandle {}
// SAFETY: the driver's calls on a module are thread-safe.
unsafe impl Sync for ModuleHandle {}

fn loaded_modules() -> MutexGuard<'static, Vec<Weak<ModuleHandle>>> {
    static LOADED_MODULES: Mutex<Vec<Weak<ModuleHandle>>> = Mutex::new(Vec::new());
    LOADED_MODULES.lock().unwrap_or_else(PoisonError::into_inner)
}

impl ModuleHandle {
    fn find_or_load(context: Arc<CudaContext>, ModuleCode { ptx, cubin_archive }: ModuleCode) -> Result<Arc<Self>> {
        let is_match = |module: &Arc<Self>| module.context.ordinal() == context.ordinal() && module.ptx == ptx;
        if let Some(module) = loaded_modules().iter().filter_map(Weak::upgrade).find(is_match) {
            return Ok(module);
        }
        if let Some(raw) = load_machine_code(&context, ptx, cubin_archive) {
            return Ok(Self { raw, context, ptx }.register());
        }
        let _span = tracing::info_span!("load_kernels", ptx_bytes = ptx.len()).entered();
        let image = c_string(ptx)?;
        context.bind_to_thread()?;
        // SAFETY: the image is text that ends in a NUL.
        let raw = unsafe { result::module::load_data(image.as_ptr().cast()) }?;

        Ok(Self { raw, context, ptx }.register())
    }

    /// Makes the module available to the other streams of its GPU.
    fn register(self) -> Arc<Self> {
        let module = Arc::new(self);
        let mut modules = loaded_modules();
        modules.retain(|module| module.strong_count() > 0);
        modules.push(Arc::downgrade(&module));
        context_cache::retain_module(&module);
        module
    }
}

/// `None` if there is no machine code for the card, or if the driver refuses it. The driver must then compile the PTX.
fn load_machine_code(context: &CudaContext, ptx: &str, cubin_archive: &[u8]) -> Option<sys::CUmodule> {
    // This is CUDA's own variable for ignoring machine code.
    if std::env::var_os("CUDA_FORCE_PTX_JIT").is_some_and(|value| value == "1") {
        return None;
    }
    let _span = tracing::info_span!("load_machine_code").entered();
    let cubin = machine_code::find_cubin(cubin_archive, ptx, context.compute_capability().ok()?)?;
    context.bind_to_thread().ok()?;
    // SAFETY: the image is a complete cubin, which the driver copies.
    unsafe { result::module::load_data(cubin.as_ptr().cast()) }.ok()
}

impl Drop for ModuleHandle {
    fn drop(&mut self) {
        if self.context.bind_to_thread().is_ok() {
            // SAFETY: each `Module` holds this handle until it has synchronised its stream, so no kernel is still
            // running.
            let _ = unsafe { result::module::unload(self.raw) };
        }
    }
}

impl LoadingModule {
    pub fn start(stream: &Stream, code: ModuleCode) -> Result<Self> {
        let context = stream.cudarc_stream.context().clone();
        let load = move || ModuleHandle::find_or_load(context, code);
        let thread = std::thread::Builder::new().stack_size(COMPILER_STACK_BYTES).spawn(load);
        let thread = thread.map_err(|error| Error::other(format!("cannot start a thread to load kernels: {error}")))?;
        Ok(Self { thread: Some(thread), stream: stream.clone() })
    }

    pub fn finish(mut self) -> Result<Rc<Module>> {
        self.join().map(Rc::new)
    }

    fn join(&mut self) -> Result<Module> {
        let result = self.thread.take().and_then(|thread| thread.join().ok());
        let handle = result.ok_or_else(|| Error::other("the thread that was loading kernels failed"))??;
        Ok(Module { handle, stream: self.stream.clone() })
    }
}

impl Drop for LoadingModule {
    /// If `finish` was never called, waits for the loading thread and drops the module.
    fn drop(&mut self) {
        drop(self.join());
    }
}

impl Module {
    /// Looks up a kernel by name. `Args` must be the tuple of its parameters' types, which a test checks against the
    /// PTX. `threads` and `shared_bytes` are for each block.
    pub fn kernel<Args>(self: &Rc<Self>, name: &str, threads: u32, shared_bytes: u32) -> Result<Kernel<Args>> {
        // SAFETY: the module is loaded, and the kernel's `Rc` keeps it loaded.
        let (function, blocks_per_multiprocessor) = unsafe {
            let function = result::module::get_function(self.handle.raw, c_string(name)?)?;
            let shared_memory_limit = sys::CUfunction_attribute::CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES;
            result::function::set_function_attribute(function, shared_memory_limit, shared_bytes as i32)?;
            (
                function,
                result::occupancy::max_active_block_per_multiprocessor(
                    function,
                    threads as i32,
                    shared_bytes as usize,
                )?,
            )
        };
        let resident_blocks = blocks_per_multiprocessor.max(1) as usize * self.stream.multiprocessors;
        Ok(Kernel {
            function,
            threads_per_block: threads,
            shared_bytes,
            resident_blocks,
            module: self.clone(),
            _arguments: PhantomData,
        })
    }
}

fn c_string(text: &str) -> Result<CString> {
    CString::new(text).map_err(|_| Error::other("an embedded kernel is damaged"))
}

/// Checks the grid against CUDA's limits. The driver would report too large a `y` only as an invalid value, and
/// could not detect a size that the cast to `u32` had truncated.
fn checked_grid(x: usize, y: usize) -> Result<(u32, u32, u32)> {
    if x > MAX_GRID_X || y > MAX_GRID_Y {
        return Err(Error::device(format!(
            "a kernel needs {x} × {y} blocks, which is more than a GPU can launch. Use --device cpu"
        )));
    }
    Ok((x as u32, y as u32, 1))
}

impl Drop for Module {
    fn drop(&mut self) {
        self.stream.finish_ignoring_errors();
    }
}

/// A kernel's arguments: a tuple of `Pod` values.
pub trait Arguments {
    /// The host address of each argument, as `cuLaunchKernel` takes them.
    fn addresses(&self) -> Vec<*mut c_void>;
}

/// Implements [`Arguments`] for tuples of this length and of every shorter one.
macro_rules! impl_arguments_for_tuples {
    () => {};
    ($first:ident $($rest:ident)*) => {
        impl<$first: Pod, $($rest: Pod),*> Arguments for ($first, $($rest),*) {
            #[allow(non_snake_case)]
            fn addresses(&self) -> Vec<*mut c_void> {
                let ($first, $($rest),*) = self;
                vec![std::ptr::from_ref($first).cast_mut().cast(), $(std::ptr::from_ref($rest).cast_mut().cast()),*]
            }
        }
        impl_arguments_for_tuples!($($rest)*);
    };
}
impl_arguments_for_tuples!(A B C D E F G H I J K L);

pub struct Kernel<Args> {
    function: sys::CUfunction,
    /// The number of threads in each block.
    pub threads_per_block: u32,
    /// The dynamic shared memory of each block.
    shared_bytes: u32,
    /// The number of blocks that can be resident on the whole GPU at once (one wave).
    pub resident_blocks: usize,
    module: Rc<Module>,
    _arguments: PhantomData<fn(Args)>,
}

impl<Args: Arguments> Kernel<Args> {
    /// Queues the kernel on a grid of `x` by `y` blocks. An empty grid does nothing.
    pub fn launch(&self, (x, y): (usize, usize), arguments: Args) -> Result<()> {
        if x == 0 || y == 0 {
            return Ok(());
        }
        let mut addresses = arguments.addresses();
        let (grid, block, stream) = (checked_grid(x, y)?, (self.threads_per_block, 1, 1), self.module.stream.raw());
        // SAFETY: the driver copies the arguments before it returns, and their types are the kernel's. The GPU tests,
        // which also run under compute-sanitizer, and `hothouse doctor` check that kernels stay within their pointers'
        // bounds.
        Ok(unsafe { result::launch_kernel(self.function, grid, block, self.shared_bytes, stream, &mut addresses) }?)
    }

    /// The grid's `x` size for a grid-stride loop over `item_count` items, where `grid_height` is the grid's `y` size.
    /// The whole grid is limited to about `resident_blocks` blocks.
    pub fn grid_stride_blocks(&self, item_count: usize, grid_height: usize) -> usize {
        item_count.div_ceil(self.threads_per_block as usize).min((self.resident_blocks / grid_height.max(1)).max(1))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_grid_past_cudas_limits_is_refused() {
        assert_eq!(checked_grid((1 << 31) - 1, 65_535).unwrap(), ((1 << 31) - 1, 65_535, 1));
        for (x, y) in [(1, 65_536), (1 << 31, 1), ((1 << 32) + 1, 1)] {
            assert!(checked_grid(x, y).unwrap_err().to_string().contains(&format!("{x} × {y} blocks")));
        }
    }
}
