//! Allocations that a CUDA stream keeps for reuse.
//!
//! Freeing device or pinned memory waits for every stream of the context. When several streams each train one small
//! model after another, those waits would take longer than the training. So such streams recycle their allocations.

use std::cell::RefCell;
use std::sync::Arc;

use cudarc::driver::{CudaContext, result};

/// The most memory that one stream keeps for reuse, counting device and pinned memory together.
pub const MAX_SPARE_BYTES: usize = 384 << 20;
/// Larger allocations are not recycled.
const MAX_RECYCLED_ALLOCATION_BYTES: usize = 128 << 20;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum MemoryKind {
    Device,
    Pinned,
}

/// An allocation that is no longer in use.
struct Spare {
    memory_kind: MemoryKind,
    /// In bytes.
    capacity: usize,
    address: u64,
}

pub(super) struct Spares {
    allocations: RefCell<Vec<Spare>>,
    _context: Arc<CudaContext>,
}

impl Spares {
    pub fn new(context: Arc<CudaContext>) -> Self {
        Self { allocations: RefCell::default(), _context: context }
    }

    /// The size to allocate for `bytes`. It is rounded up, by at most a quarter, so that similar requests match.
    pub fn rounded_capacity(bytes: usize) -> usize {
        if bytes > MAX_RECYCLED_ALLOCATION_BYTES {
            bytes
        } else {
            bytes.next_multiple_of((bytes.next_power_of_two() / 8).max(512))
        }
    }

    /// Removes the newest spare of exactly this kind and capacity, and returns its address.
    pub fn take(&self, memory_kind: MemoryKind, capacity: usize) -> Option<u64> {
        let mut allocations = self.allocations.borrow_mut();
        let position =
            allocations.iter().rposition(|spare| spare.memory_kind == memory_kind && spare.capacity == capacity)?;
        Some(allocations.remove(position).address)
    }

    /// Keeps an allocation for reuse. No queued work may be using it. If the spares then total more than
    /// [`MAX_SPARE_BYTES`], the oldest are freed.
    pub fn keep(&self, memory_kind: MemoryKind, capacity: usize, address: u64) {
        if capacity > MAX_RECYCLED_ALLOCATION_BYTES {
            return free(memory_kind, address);
        }
        let mut allocations = self.allocations.borrow_mut();
        allocations.push(Spare { memory_kind, capacity, address });
        while allocations.iter().map(|spare| spare.capacity).sum::<usize>() > MAX_SPARE_BYTES {
            let oldest = allocations.remove(0);
            free(oldest.memory_kind, oldest.address);
        }
    }
}

impl Drop for Spares {
    fn drop(&mut self) {
        self.allocations.get_mut().drain(..).for_each(|spare| free(spare.memory_kind, spare.address));
    }
}

/// Frees an allocation that no queued work uses, and that is never used again.
pub(super) fn free(memory_kind: MemoryKind, address: u64) {
    // SAFETY: the address came from the driver's allocator for that kind of memory, and its owner has given it up.
    let _ = unsafe {
        match memory_kind {
            MemoryKind::Device => result::free_sync(address),
            MemoryKind::Pinned => result::free_host(address as *mut _),
        }
    };
}
