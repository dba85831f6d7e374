//! A ring of device buffers for streaming pages (blocks of rows). Uploads and downloads have their own CUDA streams, so
//! they overlap with kernels.

use std::cell::Cell;
use std::ops::Range;
use std::sync::Arc;

use cudarc::driver::{CudaEvent, CudaStream, sys};

use super::{Buffer, Pinned, Ptr, Stream};
use crate::support::error::{Error, Result};

/// The largest pitch that the driver accepts in a 2D copy.
const MAX_PITCH: usize = i32::MAX as usize;

/// A range of a device buffer, with the stream that copies to and from it. Copies are asynchronous: the host memory
/// must outlive them, and must not be touched until they finish.
pub struct CopyRange<'a> {
    stream: &'a CudaStream,
    address: u64,
    len: usize,
    uploaded_bytes: Cell<u64>,
}

/// The layout of equally spaced rows of bytes, as in a 2D copy. `offset` is where the first row starts, and `pitch`
/// is the distance from each row to the next.
#[derive(Clone, Copy)]
pub struct PitchedLayout {
    pub offset: usize,
    pub pitch: usize,
}

impl<'a> CopyRange<'a> {
    /// A range whose copies go on the kernels' own stream, in order with the kernels.
    pub fn on_kernel_stream(stream: &'a Stream, buffer: &Buffer<u8>, range: Range<usize>) -> Result<Self> {
        Self::new(&stream.cudarc_stream, buffer, range)
    }

    fn new(stream: &'a CudaStream, buffer: &Buffer<u8>, range: Range<usize>) -> Result<Self> {
        check_fits(range.end, buffer.len())?;
        Ok(Self { stream, address: buffer.at(range.start).address, len: range.len(), uploaded_bytes: Cell::new(0) })
    }

    pub fn upload(&self, offset: usize, host: &Pinned, host_range: Range<usize>) -> Result<()> {
        self.check_bounds(offset + host_range.len(), host, host_range.end)?;
        if !host_range.is_empty() {
            let (to, from) = (self.address + offset as u64, host.at(host_range.start).address as *const _);
            // SAFETY: both ranges were checked; for their lifetimes, see `CopyRange`.
            unsafe { sys::cuMemcpyHtoDAsync_v2(to, from, host_range.len(), self.stream.cu_stream()) }.result()?;
        }
        self.uploaded_bytes.set(self.uploaded_bytes.get() + host_range.len() as u64);
        Ok(())
    }

    /// Uploads `row_count` rows of `row_bytes` bytes each, as a single 2D copy where the driver allows.
    pub fn upload_2d(
        &self,
        to: PitchedLayout,
        host: &Pinned,
        from: PitchedLayout,
        row_count: usize,
        row_bytes: usize,
    ) -> Result<()> {
        let start = |layout: PitchedLayout, row: usize| layout.offset + row * layout.pitch;
        if row_count < 2 || from.pitch.max(to.pitch) > MAX_PITCH {
            let upload = |row| self.upload(start(to, row), host, start(from, row)..start(from, row) + row_bytes);
            return (0..row_count).try_for_each(upload);
        }
        self.check_bounds(start(to, row_count - 1) + row_bytes, host, start(from, row_count - 1) + row_bytes)?;
        let copy = sys::CUDA_MEMCPY2D {
            srcXInBytes: 0,
            srcY: 0,
            srcMemoryType: sys::CUmemorytype::CU_MEMORYTYPE_HOST,
            srcHost: host.at(from.offset).address as *const _,
            srcDevice: 0,
            srcArray: std::ptr::null_mut(),
            srcPitch: from.pitch,
            dstXInBytes: 0,
            dstY: 0,
            dstMemoryType: sys::CUmemorytype::CU_MEMORYTYPE_DEVICE,
            dstHost: std::ptr::null_mut(),
            dstDevice: self.address + to.offset as u64,
            dstArray: std::ptr::null_mut(),
            dstPitch: to.pitch,
            WidthInBytes: row_bytes,
            Height: row_count,
        };
        // SAFETY: as in `upload`.
        unsafe { sys::cuMemcpy2DAsync_v2(&raw const copy, self.stream.cu_stream()) }.result()?;
        self.uploaded_bytes.set(self.uploaded_bytes.get() + (row_count * row_bytes) as u64);
        Ok(())
    }

    pub fn download(&self, offset: usize, host: &Pinned, host_range: Range<usize>) -> Result<()> {
        self.check_bounds(offset + host_range.len(), host, host_range.end)?;
        let (to, from) = (host.at(host_range.start).address as *mut _, self.address + offset as u64);
        // SAFETY: as in `upload`.
        Ok(unsafe { sys::cuMemcpyDtoHAsync_v2(to, from, host_range.len(), self.stream.cu_stream()) }.result()?)
    }

    fn check_bounds(&self, end: usize, host: &Pinned, host_end: usize) -> Result<()> {
        check_fits(end, self.len).and(check_fits(host_end, host.len()))
    }
}

fn check_fits(end: usize, len: usize) -> Result<()> {
    if end <= len { Ok(()) } else { Err(Error::other("a page is larger than its buffer")) }
}

/// A queue of pages on their way to the device. Pages are received in the order in which they were sent, and no
/// more may be in flight than there are buffers. The host never blocks: CUDA events delay each copy until its
/// buffer is free, and delay kernels until their page has arrived.
pub struct Ring {
    stream: Stream,
    upload_stream: Arc<CudaStream>,
    download_stream: Arc<CudaStream>,
    memory: Buffer<u8>,
    slots: Vec<Slot>,
    /// The numbers of pages that have been sent and received.
    sent_count: Cell<usize>,
    received_count: Cell<usize>,
    received_bytes: Cell<u64>,
}

/// The state of one buffer of the ring: its events, and the number of bytes that were last uploaded to it.
struct Slot {
    filled_event: CudaEvent,
    freed_event: CudaEvent,
    uploaded_bytes: Cell<u64>,
}

impl Ring {
    /// Divides `memory` into `buffer_count` equal parts.
    pub fn new(stream: &Stream, memory: Buffer<u8>, buffer_count: usize) -> Result<Self> {
        let context = stream.cudarc_stream.context();
        let new_slot = |_| {
            let slot = Slot {
                filled_event: context.new_event(None)?,
                freed_event: context.new_event(None)?,
                uploaded_bytes: Cell::new(0),
            };
            // The first upload must wait: `memory` may still be being zeroed, and kernels may still be writing the
            // data to be sent.
            slot.freed_event.record(&stream.cudarc_stream)?;
            Ok(slot)
        };
        Ok(Self {
            stream: stream.clone(),
            upload_stream: context.new_stream()?,
            download_stream: context.new_stream()?,
            memory,
            slots: (0..buffer_count).map(new_slot).collect::<Result<_>>()?,
            sent_count: Cell::new(0),
            received_count: Cell::new(0),
            received_bytes: Cell::new(0),
        })
    }

    pub fn buffer_count(&self) -> usize {
        self.slots.len()
    }

    pub fn received_bytes(&self) -> u64 {
        self.received_bytes.get()
    }

    /// The slot of the next page to send or to receive. `page_count` is `sent_count` or `received_count`, and is
    /// incremented.
    fn next_slot(&self, page_count: &Cell<usize>) -> (&Slot, Range<usize>) {
        self.slot(page_count.replace(page_count.get() + 1))
    }

    /// The slot that a page uses, and its range of `memory`. Pages are numbered from 0 in the order that they are sent.
    fn slot(&self, page_number: usize) -> (&Slot, Range<usize>) {
        let (index, buffer_bytes) = (page_number % self.buffer_count(), self.memory.len() / self.buffer_count());
        (&self.slots[index], index * buffer_bytes..(index + 1) * buffer_bytes)
    }

    /// Queues the upload of the next page. `fill` queues the copies into the page's buffer.
    pub fn send(&self, fill: impl FnOnce(&CopyRange) -> Result<()>) -> Result<()> {
        let (slot, range) = self.next_slot(&self.sent_count);
        let copy_range = CopyRange::new(&self.upload_stream, &self.memory, range)?;
        self.upload_stream.wait(&slot.freed_event)?;
        fill(&copy_range)?;
        slot.uploaded_bytes.set(copy_range.uploaded_bytes.get());
        Ok(slot.filled_event.record(&self.upload_stream)?)
    }

    /// Takes the next page. `work` receives its device address, and launches the kernels that use it.
    pub fn receive(&self, work: impl FnOnce(Ptr<u8>) -> Result<()>) -> Result<()> {
        let (slot, range) = self.next_slot(&self.received_count);
        self.stream.cudarc_stream.wait(&slot.filled_event)?;
        self.received_bytes.set(self.received_bytes.get() + slot.uploaded_bytes.get());
        work(self.memory.at(range.start))?;
        Ok(slot.freed_event.record(&self.stream.cudarc_stream)?)
    }

    /// Downloads from the page that was received last, once its kernels have finished. Its buffer is free after
    /// that.
    pub fn download_last(&self, queue_copies: impl FnOnce(&CopyRange) -> Result<()>) -> Result<()> {
        let (slot, range) = self.slot(self.received_count.get() - 1);
        self.download_from(&self.memory, range, queue_copies)?;
        Ok(slot.freed_event.record(&self.download_stream)?)
    }

    /// Downloads from any buffer, after the kernels launched so far and concurrently with later kernels.
    pub fn download_from(
        &self,
        buffer: &Buffer<u8>,
        range: Range<usize>,
        queue_copies: impl FnOnce(&CopyRange) -> Result<()>,
    ) -> Result<()> {
        // `join` makes one stream wait for the work queued so far on another. It does not block the host.
        self.download_stream.join(&self.stream.cudarc_stream)?;
        queue_copies(&CopyRange::new(&self.download_stream, buffer, range)?)
    }

    /// Makes later uploads wait until every download queued so far has finished.
    pub fn order_uploads_after_downloads(&self) -> Result<()> {
        Ok(self.upload_stream.join(&self.download_stream)?)
    }

    /// Waits for every copy.
    pub fn finish(&self) -> Result<()> {
        Ok(self.upload_stream.synchronize().and(self.download_stream.synchronize())?)
    }
}

impl Drop for Ring {
    fn drop(&mut self) {
        // After a GPU fault nothing is running, so an error can be ignored.
        let _ = self.finish();
    }
}
