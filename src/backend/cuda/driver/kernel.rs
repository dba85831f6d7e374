//! Loading PTX and launching its kernels.

use std::ffi::{CString, c_void};
use std::rc::Rc;

use bytemuck::Pod;
use cudarc::driver::{result, sys};

use super::Stream;
use crate::error::{Error, Result};

/// The most blocks in a grid's first and second dimensions, on every card.
pub const GRID: (usize, usize) = (i32::MAX as usize, 65_535);

pub struct Module {
    raw: sys::CUmodule,
    stream: Stream,
}

impl Module {
    pub fn load(stream: &Stream, ptx: &str) -> Result<Rc<Self>> {
        let ptx = c_string(ptx)?;
        // SAFETY: the image is text that ends in a NUL.
        let raw = unsafe { result::module::load_data(ptx.as_ptr().cast()) }?;
        Ok(Self { raw, stream: stream.clone() }.into())
    }

    pub fn kernel(self: &Rc<Self>, name: &str, threads: u32, shared_bytes: u32) -> Result<Kernel> {
        // SAFETY: the module is loaded, and the kernel keeps it so.
        let (function, per_multiprocessor) = unsafe {
            let function = result::module::get_function(self.raw, c_string(name)?)?;
            let limit = sys::CUfunction_attribute::CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES;
            result::function::set_function_attribute(function, limit, shared_bytes as i32)?;
            (
                function,
                result::occupancy::max_active_block_per_multiprocessor(
                    function,
                    threads as i32,
                    shared_bytes as usize,
                )?,
            )
        };
        let resident_blocks = per_multiprocessor.max(1) as usize * self.stream.multiprocessors;
        Ok(Kernel { function, threads, shared_bytes, resident_blocks, module: self.clone() })
    }
}

fn c_string(text: &str) -> Result<CString> {
    CString::new(text).map_err(|_| Error::other("an embedded kernel is damaged"))
}

/// The driver would call a tall grid only an invalid value, and never see one that a cast had cut short.
fn checked_grid(x: usize, y: usize) -> Result<(u32, u32, u32)> {
    if x > GRID.0 || y > GRID.1 {
        return Err(Error::device(format!(
            "a kernel needs {x} × {y} blocks, which is more than a GPU can launch. Use --device cpu"
        )));
    }
    Ok((x as u32, y as u32, 1))
}

impl Drop for Module {
    fn drop(&mut self) {
        self.stream.drain();
        // SAFETY: its last kernel is gone.
        let _ = unsafe { result::module::unload(self.raw) };
    }
}

/// A kernel's argument: any plain value.
pub trait Argument {
    fn address(&self) -> *mut c_void;
}

impl<T: Pod> Argument for T {
    fn address(&self) -> *mut c_void {
        std::ptr::from_ref(self).cast_mut().cast()
    }
}

pub struct Kernel {
    function: sys::CUfunction,
    pub threads: u32,
    shared_bytes: u32,
    /// The blocks that fill the GPU once.
    pub resident_blocks: usize,
    module: Rc<Module>,
}

impl Kernel {
    /// The arguments must be those of the kernel's signature. An empty grid does nothing.
    pub fn launch(&self, (x, y): (usize, usize), arguments: &[&dyn Argument]) -> Result<()> {
        if x == 0 || y == 0 {
            return Ok(());
        }
        let mut arguments: Vec<_> = arguments.iter().map(|argument| argument.address()).collect();
        let (grid, block, stream) = (checked_grid(x, y)?, (self.threads, 1, 1), self.module.stream.raw());
        // SAFETY: the driver copies the arguments before it returns. That they match the kernel is
        // what `doctor` and the GPU tests establish, under compute-sanitizer too.
        Ok(unsafe { result::launch_kernel(self.function, grid, block, self.shared_bytes, stream, &mut arguments) }?)
    }

    /// Blocks for a loop that strides over `items`, when `sharers` rows of blocks share the GPU.
    pub fn blocks_for(&self, items: usize, sharers: usize) -> usize {
        items.div_ceil(self.threads as usize).min((self.resident_blocks / sharers.max(1)).max(1))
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
