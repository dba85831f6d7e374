//! Wraps the system allocator to request transparent huge pages for large blocks. Many Linux machines provide huge
//! pages only on request. With small pages, page faults take much of the time spent loading and preparing data.
//!
//! Rust aborts after a failed allocation. This module makes the process print advice and exit with code 3 instead.

#![allow(unsafe_code)]

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;

use super::out_of_memory;

/// The smallest block for which huge pages are requested.
const MIN_HUGE_PAGE_BLOCK_BYTES: usize = 8 << 20;
const OUT_OF_MEMORY_EXIT_CODE: libc::c_int = 3;

thread_local! {
    /// Whether an allocation has failed on this thread. The caller may recover from that, so it is not an error yet.
    static HAS_ALLOCATION_FAILED: Cell<bool> = const { Cell::new(false) };
}

/// The `hothouse` command's allocator. The library does not install it, but a program may, with `#[global_allocator]`.
pub struct HugePages;

/// Prepares the process to run under a memory limit. Call this before any thread starts.
pub fn prepare_for_memory_limit() {
    // glibc reserves 64 MiB of address space for each thread's arena, all of which counts against `ulimit -v`.
    #[cfg(target_env = "gnu")]
    if let Some(limit_bytes) = rustix::process::getrlimit(rustix::process::Resource::As).current {
        // Allow one arena for each GiB of the limit.
        let max_arenas = (limit_bytes >> 30).clamp(1, 64) as libc::c_int;
        // SAFETY: this only sets a parameter of malloc.
        unsafe { libc::mallopt(libc::M_ARENA_MAX, max_arenas) };
    }
    // Stable Rust has no hook for failed allocations. It does abort on the thread whose allocation failed, so a SIGABRT
    // handler can check that thread's flag.
    let on_abort = || {
        if HAS_ALLOCATION_FAILED.get() {
            rustix::io::write(rustix::stdio::stderr(), out_of_memory::MESSAGE.as_bytes()).ok();
            signal_hook::low_level::exit(OUT_OF_MEMORY_EXIT_CODE);
        }
        signal_hook::low_level::emulate_default_handler(libc::SIGABRT).ok();
    };
    // SAFETY: the handler reads a thread-local flag, and makes only async-signal-safe calls.
    unsafe { signal_hook::low_level::register(libc::SIGABRT, on_abort) }.ok();
}

/// Records a failed allocation, or requests huge pages for a large block. Returns `block`.
fn after_allocation(block: *mut u8, bytes: usize) -> *mut u8 {
    if block.is_null() {
        HAS_ALLOCATION_FAILED.set(true);
    } else if bytes >= MIN_HUGE_PAGE_BLOCK_BYTES {
        // Pass `madvise` whole pages, so that the mapping is not split and can still be grown in place.
        // SAFETY: the pages are mapped, and this advice does not change their contents. A failure is harmless.
        unsafe {
            let page_offset = block as usize % libc::sysconf(libc::_SC_PAGESIZE) as usize;
            libc::madvise(block.wrapping_sub(page_offset).cast(), page_offset + bytes, libc::MADV_HUGEPAGE);
        }
    }
    block
}

// SAFETY: each call is forwarded to `System` unchanged.
unsafe impl GlobalAlloc for HugePages {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        // SAFETY: as above.
        after_allocation(unsafe { System.alloc(layout) }, layout.size())
    }

    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        // SAFETY: as above.
        after_allocation(unsafe { System.alloc_zeroed(layout) }, layout.size())
    }

    unsafe fn realloc(&self, block: *mut u8, layout: Layout, bytes: usize) -> *mut u8 {
        // SAFETY: as above.
        after_allocation(unsafe { System.realloc(block, layout, bytes) }, bytes)
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        // SAFETY: as above.
        unsafe { System.dealloc(block, layout) }
    }
}
