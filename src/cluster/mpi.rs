//! Bindings for the few MPI calls that we make. The library is loaded at run time, when a launcher has started us.
//!
//! MPI libraries agree on the functions but differ in their handles: Open MPI's are the addresses of its symbols,
//! and those of MPICH and its derivatives are fixed integers.

#![allow(unsafe_code)]

use std::ffi::{CStr, OsStr, c_int, c_void};
use std::ptr::{null_mut, without_provenance_mut};

use libloading::os::unix::{Library, RTLD_GLOBAL, RTLD_NOW};

use crate::support::error::{Error, Result};

/// `MPI_THREAD_SERIALIZED`: any thread may call MPI, but only one at a time.
const THREAD_SERIALIZED: c_int = 2;
/// The larger of Open MPI's and MPICH's `MPI_MAX_LIBRARY_VERSION_STRING`.
const MAX_VERSION_BYTES: usize = 8192;
/// A library whose version string contains one of these names has MPICH's handles.
const MPICH_FAMILY: [&str; 3] = ["MPICH", "MVAPICH", "Intel(R) MPI"];

/// Which MPI communicator to use. The heartbeat, which watches for dead ranks, has its own communicator, so that its
/// allreduces and those of training may happen in any order.
#[derive(Clone, Copy)]
pub enum CommunicatorKind {
    Training,
    Heartbeat,
}

/// A loaded MPI library.
pub trait Mpi: Send {
    /// Initialises MPI. Returns this process's MPI rank, and the number of ranks.
    fn init(&mut self) -> Result<(usize, usize)>;

    /// A blocking, in-place allreduce on the training communicator. There must be fewer than 2^31 words.
    fn sum(&mut self, words: &mut [i64]) -> Result<()>;

    /// Starts a non-blocking allreduce. [`Mpi::poll_sum`] returns its result.
    fn start_sum(&mut self, kind: CommunicatorKind, words: &[i64]) -> Result<()>;

    /// The result of the allreduce that was started on this communicator, or `None` if it has not finished.
    fn poll_sum(&mut self, kind: CommunicatorKind) -> Result<Option<Vec<i64>>>;

    fn finalize(&mut self);
}

/// Loads an MPI library. The error says why it cannot be used.
pub fn load(name: &OsStr) -> Result<Box<dyn Mpi>, String> {
    // SAFETY: an MPI library's initialisers are harmless. Its plug-ins need its symbols to be global.
    let library = unsafe { Library::open(Some(name), RTLD_NOW | RTLD_GLOBAL) }.map_err(load_error_text)?;
    // The library is never unloaded, because it starts threads.
    let library = &*Box::leak(Box::new(library));
    let (mut version_bytes, mut version_length) = (vec![0u8; MAX_VERSION_BYTES + 1], 0);
    // SAFETY: this is the standard's signature, it may be called before MPI_Init, and `version_bytes` is long enough.
    unsafe {
        find_symbol::<unsafe extern "C" fn(*mut u8, *mut c_int) -> c_int>(library, "MPI_Get_library_version")?(
            version_bytes.as_mut_ptr(),
            &raw mut version_length,
        )
    };
    let version = CStr::from_bytes_until_nul(&version_bytes).unwrap_or_default().to_string_lossy();
    if version.contains("Open MPI") {
        // SAFETY: only the symbol's address is taken.
        let address = |name| unsafe { find_symbol::<usize>(library, name) };
        let constants = MpiConstants {
            comm_world: address("ompi_mpi_comm_world")?,
            int64: address("ompi_mpi_int64_t")?,
            sum_op: address("ompi_mpi_op_sum")?,
            in_place: 1,
            status_ignore: 0,
        };
        Ok(Box::new(MpiLibrary::<usize>::new(library, constants)?))
    } else if MPICH_FAMILY.iter().any(|vendor| version.contains(vendor)) {
        let constants = MpiConstants {
            comm_world: 0x4400_0000,
            int64: 0x4c00_083a,
            sum_op: 0x5800_0003,
            in_place: usize::MAX,
            status_ignore: 1,
        };
        Ok(Box::new(MpiLibrary::<c_int>::new(library, constants)?))
    } else {
        Err(format!("{} is like neither Open MPI nor MPICH", version.lines().next().unwrap_or_default()))
    }
}

/// # Safety
/// `T` must be the symbol's type.
unsafe fn find_symbol<T: Copy>(library: &'static Library, name: &str) -> Result<T, String> {
    // SAFETY: the caller vouches for the type, and the library stays loaded.
    unsafe { library.get::<T>(name) }.map(|symbol| *symbol).map_err(load_error_text)
}

fn load_error_text(error: libloading::Error) -> String {
    std::error::Error::source(&error).map_or_else(|| error.to_string(), ToString::to_string)
}

/// A library's values of `MPI_COMM_WORLD`, `MPI_INT64_T`, `MPI_SUM`, `MPI_IN_PLACE` and `MPI_STATUS_IGNORE`, as its
/// `mpi.h` defines them. `H` is the type of the library's handles.
struct MpiConstants<H> {
    comm_world: H,
    int64: H,
    sum_op: H,
    in_place: usize,
    status_ignore: usize,
}

/// The functions and constants of a library whose handles have type `H`.
struct MpiLibrary<H> {
    init_thread: unsafe extern "C" fn(*mut c_void, *mut c_void, c_int, *mut c_int) -> c_int,
    comm_rank: unsafe extern "C" fn(H, *mut c_int) -> c_int,
    comm_size: unsafe extern "C" fn(H, *mut c_int) -> c_int,
    comm_dup: unsafe extern "C" fn(H, *mut H) -> c_int,
    allreduce: unsafe extern "C" fn(*mut c_void, *mut i64, c_int, H, H, H) -> c_int,
    iallreduce: unsafe extern "C" fn(*mut c_void, *mut i64, c_int, H, H, H, *mut H) -> c_int,
    test_request: unsafe extern "C" fn(*mut H, *mut c_int, *mut c_void) -> c_int,
    finalize: unsafe extern "C" fn() -> c_int,
    int64: H,
    sum_op: H,
    in_place: usize,
    status_ignore: usize,
    /// The communicator of each [`CommunicatorKind`].
    communicators: [H; 2],
    /// Each communicator's unfinished allreduce: its request handle and its buffer. The buffer of an abandoned
    /// allreduce is leaked, since MPI may still write to it.
    pending: [Option<(H, std::mem::ManuallyDrop<Vec<i64>>)>; 2],
}

impl<H: Copy> MpiLibrary<H> {
    fn new(library: &'static Library, constants: MpiConstants<H>) -> Result<Self, String> {
        let MpiConstants { comm_world, int64, sum_op, in_place, status_ignore } = constants;
        // SAFETY: the fields' types are the standard's signatures, and the library's version string determined `H`.
        unsafe {
            Ok(Self {
                init_thread: find_symbol(library, "MPI_Init_thread")?,
                comm_rank: find_symbol(library, "MPI_Comm_rank")?,
                comm_size: find_symbol(library, "MPI_Comm_size")?,
                comm_dup: find_symbol(library, "MPI_Comm_dup")?,
                allreduce: find_symbol(library, "MPI_Allreduce")?,
                iallreduce: find_symbol(library, "MPI_Iallreduce")?,
                test_request: find_symbol(library, "MPI_Test")?,
                finalize: find_symbol(library, "MPI_Finalize")?,
                int64,
                sum_op,
                in_place,
                status_ignore,
                communicators: [comm_world; 2],
                pending: [None, None],
            })
        }
    }
}

impl<H: Copy + Default + Send> Mpi for MpiLibrary<H> {
    fn init(&mut self) -> Result<(usize, usize)> {
        let (mut thread_level, mut rank, mut rank_count) = (0, 0, 0);
        let world = self.communicators[CommunicatorKind::Training as usize];
        // SAFETY: MPI_Init_thread accepts null for argc and argv. Every other pointer is to a value that MPI may set.
        unsafe {
            check_return_code((self.init_thread)(null_mut(), null_mut(), THREAD_SERIALIZED, &raw mut thread_level))?;
            check_return_code((self.comm_rank)(world, &raw mut rank))?;
            check_return_code((self.comm_size)(world, &raw mut rank_count))?;
            check_return_code((self.comm_dup)(
                world,
                &raw mut self.communicators[CommunicatorKind::Heartbeat as usize],
            ))?;
        }
        if thread_level < THREAD_SERIALIZED {
            return Err(Error::device("the MPI library lacks MPI_THREAD_SERIALIZED. Use a build that has threads"));
        }
        Ok((rank as usize, rank_count as usize))
    }

    fn sum(&mut self, words: &mut [i64]) -> Result<()> {
        let (in_place, count) = (without_provenance_mut(self.in_place), words.len() as c_int);
        let communicator = self.communicators[CommunicatorKind::Training as usize];
        // SAFETY: the call touches `count` words, and is done with them when it returns.
        check_return_code(unsafe {
            (self.allreduce)(in_place, words.as_mut_ptr(), count, self.int64, self.sum_op, communicator)
        })
    }

    fn start_sum(&mut self, kind: CommunicatorKind, words: &[i64]) -> Result<()> {
        let (request, words) =
            self.pending[kind as usize].insert((H::default(), std::mem::ManuallyDrop::new(words.to_vec())));
        let (in_place, count, communicator) =
            (without_provenance_mut(self.in_place), words.len() as c_int, self.communicators[kind as usize]);
        // SAFETY: the words are neither read nor freed until the request is complete.
        check_return_code(unsafe {
            (self.iallreduce)(in_place, words.as_mut_ptr(), count, self.int64, self.sum_op, communicator, request)
        })
    }

    fn poll_sum(&mut self, kind: CommunicatorKind) -> Result<Option<Vec<i64>>> {
        let (pending, mut is_done) = (&mut self.pending[kind as usize], 0);
        if let Some((request, _)) = pending {
            // SAFETY: the request is one that `start_sum` made, and is not yet complete.
            check_return_code(unsafe {
                (self.test_request)(request, &raw mut is_done, without_provenance_mut(self.status_ignore))
            })?;
        }
        Ok(pending.take_if(|_| is_done != 0).map(|(_, words)| std::mem::ManuallyDrop::into_inner(words)))
    }

    fn finalize(&mut self) {
        // SAFETY: the call takes no arguments, and MPI itself refuses any later call.
        unsafe { (self.finalize)() };
    }
}

fn check_return_code(code: c_int) -> Result<()> {
    if code == 0 { Ok(()) } else { Err(Error::other(format!("an MPI call failed with code {code}"))) }
}
