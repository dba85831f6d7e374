//! Buffers that pages pass through, filled and emptied on streams of their own while kernels run.

use std::cell::Cell;
use std::ops::Range;
use std::sync::Arc;

use cudarc::driver::{CudaEvent, CudaStream, sys};

use super::{Buffer, Pinned, Ptr, Stream};
use crate::error::{Error, Result};

/// The driver refuses a strided copy whose rows are further apart.
const LARGEST_PITCH: usize = i32::MAX as usize;

/// Part of a buffer, with the stream that copies to and from it. Copies are only queued: the host's
/// memory must outlive them, and be left alone until they are done.
pub struct Route<'a> {
    stream: &'a CudaStream,
    address: u64,
    len: usize,
    copied: Cell<u64>,
}

/// Where runs of bytes lie: each `pitch` after the last.
#[derive(Clone, Copy)]
pub struct Runs {
    pub first: usize,
    pub pitch: usize,
}

impl<'a> Route<'a> {
    /// In turn with the kernels.
    pub fn direct(stream: &'a Stream, buffer: &Buffer<u8>, part: Range<usize>) -> Result<Self> {
        Self::new(&stream.inner, buffer, part)
    }

    fn new(stream: &'a CudaStream, buffer: &Buffer<u8>, part: Range<usize>) -> Result<Self> {
        within(part.end, buffer.len())?;
        Ok(Self { stream, address: buffer.at(part.start).0, len: part.len(), copied: Cell::new(0) })
    }

    pub fn upload(&self, at: usize, host: &Pinned, bytes: Range<usize>) -> Result<()> {
        self.check(at + bytes.len(), host, bytes.end)?;
        if !bytes.is_empty() {
            let (to, from) = (self.address + at as u64, host.at(bytes.start).0 as *const _);
            // SAFETY: both ranges were checked; for their lifetimes, see above.
            unsafe { sys::cuMemcpyHtoDAsync_v2(to, from, bytes.len(), self.stream.cu_stream()) }.result()?;
        }
        self.copied.set(self.copied.get() + bytes.len() as u64);
        Ok(())
    }

    /// `count` runs of `bytes` each, in one copy where the driver allows.
    pub fn upload_runs(&self, to: Runs, host: &Pinned, from: Runs, count: usize, bytes: usize) -> Result<()> {
        let start = |runs: Runs, run: usize| runs.first + run * runs.pitch;
        if count < 2 || from.pitch.max(to.pitch) > LARGEST_PITCH {
            let upload = |run| self.upload(start(to, run), host, start(from, run)..start(from, run) + bytes);
            return (0..count).try_for_each(upload);
        }
        self.check(start(to, count - 1) + bytes, host, start(from, count - 1) + bytes)?;
        let copy = sys::CUDA_MEMCPY2D {
            srcXInBytes: 0,
            srcY: 0,
            srcMemoryType: sys::CUmemorytype::CU_MEMORYTYPE_HOST,
            srcHost: host.at(from.first).0 as *const _,
            srcDevice: 0,
            srcArray: std::ptr::null_mut(),
            srcPitch: from.pitch,
            dstXInBytes: 0,
            dstY: 0,
            dstMemoryType: sys::CUmemorytype::CU_MEMORYTYPE_DEVICE,
            dstHost: std::ptr::null_mut(),
            dstDevice: self.address + to.first as u64,
            dstArray: std::ptr::null_mut(),
            dstPitch: to.pitch,
            WidthInBytes: bytes,
            Height: count,
        };
        // SAFETY: as in `upload`.
        unsafe { sys::cuMemcpy2DAsync_v2(&raw const copy, self.stream.cu_stream()) }.result()?;
        self.copied.set(self.copied.get() + (count * bytes) as u64);
        Ok(())
    }

    pub fn download(&self, at: usize, host: &Pinned, bytes: Range<usize>) -> Result<()> {
        self.check(at + bytes.len(), host, bytes.end)?;
        let (to, from) = (host.at(bytes.start).0 as *mut _, self.address + at as u64);
        // SAFETY: as in `upload`.
        Ok(unsafe { sys::cuMemcpyDtoHAsync_v2(to, from, bytes.len(), self.stream.cu_stream()) }.result()?)
    }

    fn check(&self, end: usize, host: &Pinned, host_end: usize) -> Result<()> {
        within(end, self.len).and(within(host_end, host.len()))
    }
}

fn within(end: usize, len: usize) -> Result<()> {
    if end <= len { Ok(()) } else { Err(Error::other("a page is larger than its buffer")) }
}

/// Pages are received in the order that they were sent, and no more may be on their way than there
/// are buffers. The host waits for nothing: events hold a copy back until its buffer is free, and
/// kernels until their page has come.
pub struct Ring {
    stream: Stream,
    up: Arc<CudaStream>,
    down: Arc<CudaStream>,
    memory: Buffer<u8>,
    buffers: Vec<Turn>,
    sent: Cell<usize>,
    received: Cell<usize>,
    received_bytes: Cell<u64>,
}

struct Turn {
    filled: CudaEvent,
    freed: CudaEvent,
    bytes: Cell<u64>,
}

impl Ring {
    /// `memory` is divided equally.
    pub fn new(stream: &Stream, memory: Buffer<u8>, buffers: usize) -> Result<Self> {
        let context = stream.inner.context();
        let turn = |_| {
            let turn = Turn { filled: context.new_event(None)?, freed: context.new_event(None)?, bytes: Cell::new(0) };
            // The memory is still being zeroed, and kernels may still be writing what is to be sent.
            turn.freed.record(&stream.inner)?;
            Ok(turn)
        };
        Ok(Self {
            stream: stream.clone(),
            up: context.new_stream()?,
            down: context.new_stream()?,
            memory,
            buffers: (0..buffers).map(turn).collect::<Result<_>>()?,
            sent: Cell::new(0),
            received: Cell::new(0),
            received_bytes: Cell::new(0),
        })
    }

    pub fn buffers(&self) -> usize {
        self.buffers.len()
    }

    pub fn received_bytes(&self) -> u64 {
        self.received_bytes.get()
    }

    fn next(&self, count: &Cell<usize>) -> (&Turn, Range<usize>) {
        self.turn(count.replace(count.get() + 1))
    }

    fn turn(&self, number: usize) -> (&Turn, Range<usize>) {
        let (buffer, bytes) = (number % self.buffers(), self.memory.len() / self.buffers());
        (&self.buffers[buffer], buffer * bytes..(buffer + 1) * bytes)
    }

    pub fn send(&self, fill: impl FnOnce(&Route) -> Result<()>) -> Result<()> {
        let (turn, part) = self.next(&self.sent);
        let route = Route::new(&self.up, &self.memory, part)?;
        self.up.wait(&turn.freed)?;
        fill(&route)?;
        turn.bytes.set(route.copied.get());
        Ok(turn.filled.record(&self.up)?)
    }

    /// `work` launches kernels on the page at an address.
    pub fn receive(&self, work: impl FnOnce(Ptr<u8>) -> Result<()>) -> Result<()> {
        let (turn, part) = self.next(&self.received);
        self.stream.inner.wait(&turn.filled)?;
        self.received_bytes.set(self.received_bytes.get() + turn.bytes.get());
        work(self.memory.at(part.start))?;
        Ok(turn.freed.record(&self.stream.inner)?)
    }

    /// Copies out of the page last received, once the kernels are done with it. Its buffer is free after that.
    pub fn return_last(&self, empty: impl FnOnce(&Route) -> Result<()>) -> Result<()> {
        let (turn, part) = self.turn(self.received.get() - 1);
        self.return_from(&self.memory, part, empty)?;
        Ok(turn.freed.record(&self.down)?)
    }

    /// Copies out of any buffer, after the kernels launched so far and beside later ones.
    pub fn return_from(
        &self,
        buffer: &Buffer<u8>,
        part: Range<usize>,
        empty: impl FnOnce(&Route) -> Result<()>,
    ) -> Result<()> {
        self.down.join(&self.stream.inner)?;
        empty(&Route::new(&self.down, buffer, part)?)
    }

    /// Holds later pages back until all that is on its way to the host has got there.
    pub fn send_after_returns(&self) -> Result<()> {
        Ok(self.up.join(&self.down)?)
    }

    /// Waits for every copy.
    pub fn finish(&self) -> Result<()> {
        Ok(self.up.synchronize().and(self.down.synchronize())?)
    }
}

impl Drop for Ring {
    fn drop(&mut self) {
        // After a fault nothing is running, so errors can pass.
        let _ = self.finish();
    }
}
