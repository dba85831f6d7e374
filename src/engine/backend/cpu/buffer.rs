//! Host buffers that hold a reservation in the memory ledger for as long as they live. The ledger counts a run's
//! memory against its budget.

use std::ops::{Deref, DerefMut, Range};

use bytemuck::Pod;
use memmap2::MmapMut;

use crate::engine::memory::{Ledger, Purpose, Reservation, Size};
use crate::support::error::{Error, Result};
use crate::support::units;

/// Buffers of at least this size are mapped in huge pages where the system has them. Huge pages take far fewer page
/// faults to fill, and scattered reads miss the TLB less often. The global allocator cannot be relied on for this:
/// in the `hothouse` binary it requests huge pages only for larger blocks, and a program that uses the library chooses
/// its own allocator.
const HUGE_PAGE_BYTES: usize = 2 << 20;
const CACHE_LINE_BYTES: usize = 64;

/// A fixed-length, zero-initialised array, with its reservation in the ledger.
pub struct Buffer<T> {
    storage: BufferBacking<T>,
    _reservation: Reservation,
}

enum BufferBacking<T> {
    /// A padded vector, and the range of it that holds the values. The range starts at a cache line boundary, so that
    /// no SIMD load straddles two lines.
    Heap(Vec<T>, Range<usize>),
    Mapped(MmapMut),
}

impl<T: Pod> Buffer<T> {
    /// `purpose` is the category under which the ledger counts the memory.
    pub fn zeroed(ledger: &Ledger, purpose: Purpose, len: usize) -> Result<Self> {
        let size: Size<T> = purpose.buffer_size(len);
        if len * size_of::<T>() < HUGE_PAGE_BYTES {
            return Self::on_heap(ledger, size);
        }
        Self::new(ledger, size, || {
            let map = MmapMut::map_anon(len * size_of::<T>()).ok()?;
            #[cfg(target_os = "linux")]
            map.advise(memmap2::Advice::HugePage).ok();
            Some(BufferBacking::Mapped(map))
        })
    }

    /// As `zeroed`, with the purpose and the length taken from `size`.
    pub fn allocate(ledger: &Ledger, size: Size<T>) -> Result<Self> {
        Self::zeroed(ledger, size.purpose, size.len)
    }

    /// Allocates on the heap, even for a large buffer, so that `into_vec` needs no second allocation.
    pub fn on_heap(ledger: &Ledger, size: Size<T>) -> Result<Self> {
        Self::new(ledger, size, || {
            let padding = CACHE_LINE_BYTES / size_of::<T>();
            let values = bytemuck::try_zeroed_vec::<T>(size.len.checked_add(padding)?).ok()?;
            let start = values.as_ptr().align_offset(CACHE_LINE_BYTES).min(padding);
            Some(BufferBacking::Heap(values, start..start + size.len))
        })
    }

    fn new(ledger: &Ledger, size: Size<T>, allocate: impl FnOnce() -> Option<BufferBacking<T>>) -> Result<Self> {
        let reservation = ledger.reserve(size.purpose, size.bytes())?;
        let storage = allocate().ok_or_else(|| {
            let (size, purpose) = (units::bytes(size.bytes()), size.purpose.name());
            Error::device(format!(
                "the host refused {size} for {purpose}. Free some memory, or train on fewer rows or columns"
            ))
        })?;
        Ok(Self { storage, _reservation: reservation })
    }

    pub fn into_vec(self) -> Vec<T> {
        match self.storage {
            BufferBacking::Heap(mut values, range) => {
                values.truncate(range.end);
                values.drain(..range.start);
                values
            }
            BufferBacking::Mapped(_) => self.to_vec(),
        }
    }
}

impl<T: Pod> Deref for Buffer<T> {
    type Target = [T];

    #[inline]
    fn deref(&self) -> &[T] {
        match &self.storage {
            BufferBacking::Heap(values, range) => &values[range.clone()],
            BufferBacking::Mapped(bytes) => bytemuck::cast_slice(bytes),
        }
    }
}

impl<T: Pod> DerefMut for Buffer<T> {
    #[inline]
    fn deref_mut(&mut self) -> &mut [T] {
        match &mut self.storage {
            BufferBacking::Heap(values, range) => &mut values[range.clone()],
            BufferBacking::Mapped(bytes) => bytemuck::cast_slice_mut(bytes),
        }
    }
}
