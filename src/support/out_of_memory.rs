//! The last resort when host memory runs out somewhere that cannot return an error: exit with code 3 and advice.
//!
//! This file handles two cases: a thread cannot start, or the process nears the memory limit of its cgroup, at which
//! Linux would kill it. `allocator.rs` handles allocations that fail.

use std::io::Write;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use super::cgroup::Cgroup;
use super::host_memory::{memory_under_ulimit, process_status_bytes};

/// The line that the process prints.
pub const MESSAGE: &str = include_str!("out_of_memory.txt");

/// With less than this free, a limit counts as reached.
const MIN_FREE_BYTES: u64 = 16 << 20;
/// An overestimate of how fast a process's memory can grow. The cgroup is checked again before growth at this rate
/// could use up the free memory.
const MAX_GROWTH_BYTES_PER_MILLISECOND: u64 = 16 << 20;

static IS_INSTALLED: AtomicBool = AtomicBool::new(false);

/// Installs a panic hook for threads that cannot start, and a thread that watches the cgroup's limit. Both may
/// end the process, so do not call this when Hothouse is a library in another program.
pub fn install_exit_handlers() {
    IS_INSTALLED.store(true, Relaxed);
    // rayon, polars and the standard library panic if they cannot map a new thread's stack.
    let previous_hook = std::panic::take_hook();
    std::panic::set_hook(Box::new(move |panic| {
        exit_if_panic_is_out_of_memory();
        previous_hook(panic);
    }));
    if let Some(cgroup) = Cgroup::of_this_process().filter(|cgroup| cgroup.memory().is_some()) {
        std::thread::Builder::new().name("memory limit".into()).spawn(|| monitor_cgroup(cgroup)).ok();
    }
}

/// Call this after a panic. Exits if the process is so near its `ulimit` on memory that the limit probably caused the
/// panic. Does nothing unless the handlers are installed.
pub fn exit_if_panic_is_out_of_memory() {
    if IS_INSTALLED.load(Relaxed) && memory_under_ulimit().is_some_and(|memory| memory.free < MIN_FREE_BYTES) {
        exit_out_of_memory();
    }
}

fn monitor_cgroup(cgroup: &Cgroup) {
    while let Some(memory) = cgroup.memory() {
        // At the limit, Linux kills the cgroup's largest process. So exit only if this process's resident anonymous
        // memory is over a quarter of the limit. A small process, such as `hothouse stop`, must keep working.
        let is_large_process = || process_status_bytes("RssAnon") > memory.total / 4;
        if memory.free < MIN_FREE_BYTES && is_large_process() {
            exit_out_of_memory();
        }
        std::thread::sleep(Duration::from_millis((memory.free / MAX_GROWTH_BYTES_PER_MILLISECOND).clamp(2, 500)));
    }
}

fn exit_out_of_memory() -> ! {
    std::io::stderr().write_all(MESSAGE.as_bytes()).ok();
    signal_hook::low_level::exit(3)
}
