//! Device memory and pinned host memory.

use std::marker::PhantomData;
use std::mem::MaybeUninit;

use bytemuck::Pod;
use cudarc::driver::{CudaEvent, result, sys};
use rayon::prelude::*;

use super::spares::MemoryKind;
use super::{Ptr, Stream};
use crate::engine::memory::{Ledger, Purpose, Reservation};
use crate::support::error::{Error, Result};
use crate::support::units;

/// The bytes of new pinned memory that one thread zeroes at a time.
const ZEROING_CHUNK_BYTES: usize = 16 << 20;

/// Device memory that is reserved in the memory ledger, Hothouse's own record of what a run holds. It is allocated
/// directly from the driver rather than from a pool, so the usage that NVML reports follows the ledger's. An empty
/// buffer is a null pointer.
pub struct Buffer<T> {
    address: u64,
    len: usize,
    stream: Stream,
    _reservation: Reservation,
    _element: PhantomData<T>,
}

impl<T: Pod> Buffer<T> {
    pub fn zeroed(stream: &Stream, ledger: &Ledger, purpose: Purpose, len: usize) -> Result<Self> {
        let bytes = len * size_of::<T>();
        let reservation = ledger.reserve(purpose, bytes as u64)?;
        // SAFETY: the memory is set before anything reads it.
        let allocate = |bytes| unsafe { result::malloc_sync(bytes) };
        let address = if bytes == 0 { Ok(0) } else { stream.allocate(MemoryKind::Device, bytes, allocate) };
        let address = address.map_err(|error| match error.into() {
            Error::Device(text) => {
                Error::device(format!("no room for {} of {}: {text}", units::bytes(bytes as u64), purpose.name()))
            }
            other => other,
        })?;
        let buffer = Self { address, len, stream: stream.clone(), _reservation: reservation, _element: PhantomData };
        buffer.fill(0..len, 0)?;
        Ok(buffer)
    }

    pub fn len(&self) -> usize {
        self.len
    }

    /// The device address of an element.
    pub fn at(&self, index: usize) -> Ptr<T> {
        Ptr::new(self.address).add(index)
    }

    /// Sets every 32-bit word of the elements in `range` to `word`. If the element size is not a multiple of 4, sets
    /// every byte to the low byte of `word` instead.
    pub fn fill(&self, range: std::ops::Range<usize>, word: u32) -> Result<()> {
        let (address, bytes, stream) = (self.at(range.start).address, range.len() * size_of::<T>(), self.stream.raw());
        self.check_bounds(range.end)?;
        if bytes == 0 {
            return Ok(());
        }
        // SAFETY: the range is within the buffer.
        unsafe {
            if size_of::<T>().is_multiple_of(4) {
                Ok(sys::cuMemsetD32Async(address, word, bytes / 4, stream).result()?)
            } else {
                Ok(result::memset_d8_async(address, word as u8, bytes, stream)?)
            }
        }
    }

    /// Queues a copy to the device. If `values` is pageable memory, the driver has copied it by the time this
    /// returns. If it is in a [`Pinned`] buffer the copy may still be pending, so call [`Pinned::record_event`] next.
    pub fn write(&self, index: usize, values: &[T]) -> Result<()> {
        self.check_bounds(index + values.len())?;
        if !values.is_empty() {
            // SAFETY: the range is within the buffer; the doc comment says how long `values` must live.
            unsafe { result::memcpy_htod_async(self.at(index).address, values, self.stream.raw()) }?;
        }
        Ok(())
    }

    /// Copies elements to the host, starting at `index`, and synchronises the stream.
    pub fn read_into(&self, index: usize, values: &mut [T]) -> Result<()> {
        self.check_bounds(index + values.len())?;
        if !values.is_empty() {
            // SAFETY: the range is within the buffer, and `values` stays borrowed until it is filled.
            unsafe { result::memcpy_dtoh_async(values, self.at(index).address, self.stream.raw()) }?;
        }
        Ok(self.stream.cudarc_stream.synchronize()?)
    }

    /// Queues a copy into `destination`, starting at byte `offset`. Call [`Pinned::record_event`] next.
    pub fn read_async(&self, range: std::ops::Range<usize>, destination: &mut Pinned, offset: usize) -> Result<()> {
        let bytes = range.len() * size_of::<T>();
        self.check_bounds(range.end)?;
        check_fits(offset + bytes, destination.len)?;
        // SAFETY: both ranges are within their buffers, and the host waits for the copy before it reads `destination`.
        let queued = unsafe {
            sys::cuMemcpyDtoHAsync_v2(
                destination.pointer.add(offset).cast(),
                self.at(range.start).address,
                bytes,
                self.stream.raw(),
            )
        };
        Ok(queued.result()?)
    }

    /// Copies the first `len` elements to the host.
    pub fn read(&self, len: usize) -> Result<Vec<T>> {
        let mut values = bytemuck::zeroed_vec(len);
        self.read_into(0, &mut values)?;
        Ok(values)
    }

    pub fn copy_from(&self, source: &Self) -> Result<()> {
        self.check_bounds(source.len)?;
        if source.len > 0 {
            // SAFETY: both ranges are within their buffers, and dropping either buffer waits for the copy.
            unsafe {
                result::memcpy_dtod_async(self.address, source.address, source.len * size_of::<T>(), self.stream.raw())
            }?;
        }
        Ok(())
    }

    fn check_bounds(&self, end: usize) -> Result<()> {
        check_fits(end, self.len)
    }
}

fn check_fits(end: usize, len: usize) -> Result<()> {
    if end <= len { Ok(()) } else { Err(Error::other("a transfer is larger than its device buffer")) }
}

impl<T> Drop for Buffer<T> {
    fn drop(&mut self) {
        if self.address != 0 {
            self.stream.release(MemoryKind::Device, self.len * size_of::<T>(), self.address);
        }
    }
}

/// Page-locked host memory that the GPU reads and writes asynchronously. It is cached, not write-combined, so the
/// host can read it back at full speed.
pub struct Pinned {
    pointer: *mut u8,
    len: usize,
    /// Recorded after the last queued work that uses this memory.
    event: CudaEvent,
    stream: Stream,
}

impl Pinned {
    pub fn new(stream: &Stream, len: usize) -> Result<Self> {
        let event = stream.cudarc_stream.context().new_event(None)?;
        // SAFETY: the allocation is `len` bytes, and they are set before use.
        let bytes = unsafe {
            let allocate = |bytes| result::malloc_host(bytes, 0).map(|pointer| pointer as u64);
            let address =
                stream.allocate(MemoryKind::Pinned, len.max(1), allocate).map_err(|error| match error.into() {
                    Error::Device(_) => Error::device(format!("the host could not pin {}", units::bytes(len as u64))),
                    other => other,
                })?;
            let uninitialised_bytes = std::slice::from_raw_parts_mut(address as *mut MaybeUninit<u8>, len);
            uninitialised_bytes.par_chunks_mut(ZEROING_CHUNK_BYTES).for_each(|chunk| chunk.fill(MaybeUninit::new(0)));
            address as *mut u8
        };
        Ok(Self { pointer: bytes, len, event, stream: stream.clone() })
    }

    pub fn len(&self) -> usize {
        self.len
    }

    /// The address of the byte at `offset`. With unified addressing, a kernel can use the host's own pointer.
    pub fn at(&self, offset: usize) -> Ptr<u8> {
        Ptr::new(self.pointer as u64).add(offset)
    }

    /// Records an event after the work queued so far, which uses this memory. [`Pinned::wait_for_bytes`] waits for that
    /// event.
    pub fn record_event(&self) -> Result<()> {
        Ok(self.event.record(&self.stream.cudarc_stream)?)
    }

    /// Synchronises the stream, and returns the contents. No work that writes to this memory may be queued while
    /// the returned slice is in use.
    pub fn read<T: Pod>(&self) -> Result<&[T]> {
        self.stream.finish()?;
        // SAFETY: the bytes are initialised, the GPU is done with them, and `self` stays borrowed.
        Ok(bytemuck::cast_slice(unsafe { std::slice::from_raw_parts(self.pointer, self.len) }))
    }

    /// Waits for the event that [`Pinned::record_event`] last recorded, and returns the bytes.
    pub fn wait_for_bytes(&mut self) -> Result<&mut [u8]> {
        self.event.synchronize()?;
        // SAFETY: the bytes are initialised, the GPU is done with them, and `self` stays borrowed.
        Ok(unsafe { std::slice::from_raw_parts_mut(self.pointer, self.len) })
    }
}

impl Drop for Pinned {
    fn drop(&mut self) {
        self.stream.release(MemoryKind::Pinned, self.len.max(1), self.pointer as u64);
    }
}
