//! Wraps the system allocator to request transparent huge pages for large blocks. Many Linux machines provide them only
//! on request, and page faults on small pages are a large part of the time to load and prepare data.

#![allow(unsafe_code)]

use std::alloc::{GlobalAlloc, Layout, System};

const LARGE_BYTES: usize = 8 << 20;

pub struct HugePages;

fn advised(block: *mut u8, bytes: usize) -> *mut u8 {
    if bytes >= LARGE_BYTES && !block.is_null() {
        // Advise whole pages, so that the mapping is not split and can still be grown in place.
        // SAFETY: the pages are mapped, and this advice does not change their contents. A failure is harmless.
        unsafe {
            let before = block as usize % libc::sysconf(libc::_SC_PAGESIZE) as usize;
            libc::madvise(block.wrapping_sub(before).cast(), before + bytes, libc::MADV_HUGEPAGE);
        }
    }
    block
}

// SAFETY: each call is forwarded to `System` unchanged.
unsafe impl GlobalAlloc for HugePages {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        // SAFETY: as above.
        advised(unsafe { System.alloc(layout) }, layout.size())
    }

    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        // SAFETY: as above.
        advised(unsafe { System.alloc_zeroed(layout) }, layout.size())
    }

    unsafe fn realloc(&self, block: *mut u8, layout: Layout, bytes: usize) -> *mut u8 {
        // SAFETY: as above.
        advised(unsafe { System.realloc(block, layout, bytes) }, bytes)
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        // SAFETY: as above.
        unsafe { System.dealloc(block, layout) }
    }
}
