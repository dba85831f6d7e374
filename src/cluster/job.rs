//! Joins the MPI job that this process belongs to, and leaves it at the end. A launcher, such as `mpirun` or `srun`,
//! starts the job's processes, which are called ranks.

use std::sync::Arc;
use std::sync::mpsc::{self, RecvTimeoutError, Sender};
use std::thread::JoinHandle;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::launcher::MPI_LIBRARY_VARIABLE;
use super::mpi_transport::MpiTransport;
use super::{Communicator, MpiLaunch};
use crate::support::error::{Error, Result};

const TIMEOUT_VARIABLE: &str = "HOTHOUSE_MPI_TIMEOUT";
/// Lists one weight for each rank, separated by commas. A rank's fraction of the rows is proportional to its weight.
const WORK_WEIGHTS_VARIABLE: &str = "HOTHOUSE_SHARES";
const DEFAULT_TIMEOUT_SECONDS: u64 = 60;

/// This process's membership of an MPI job.
pub struct MpiJob {
    pub communicator: Communicator,
    transport: Arc<MpiTransport>,
    /// Dropping this sender tells the heartbeat thread, which watches for dead ranks, that this rank's work is over.
    work_guard: Sender<()>,
    heartbeat_thread: JoinHandle<()>,
}

/// What each rank sends to all the others when it joins.
#[derive(Serialize, Deserialize)]
struct Handshake {
    /// The program's version, followed by its arguments.
    command: Vec<String>,
    /// The host's name, and the cores that the rank may use on that host.
    host_and_cores: (String, String),
    /// The value of [`WORK_WEIGHTS_VARIABLE`], or empty if it is not set.
    work_weights_text: String,
}

impl MpiJob {
    /// Initialises MPI and joins the other ranks. Call this before any parallel work, because it sizes rayon's global
    /// thread pool.
    ///
    /// If the other ranks do not arrive in time, `on_timeout` is called on another thread. It must end the process,
    /// because `MPI_Init` cannot be interrupted.
    pub fn join(launch: &MpiLaunch, on_timeout: impl FnOnce(Error) + Send + 'static) -> Result<Self> {
        let timeout = rank_timeout()?;
        let mut mpi = launch.load_library()?;
        // Dropping `join_guard` cancels the timeout.
        let (join_guard, join_ended) = mpsc::channel::<()>();
        std::thread::spawn(move || {
            if join_ended.recv_timeout(timeout) == Err(RecvTimeoutError::Timeout) {
                on_timeout(join_timeout_error(timeout));
            }
        });
        let (rank, rank_count) = mpi.init()?;
        drop(join_guard);
        let transport = Arc::new(MpiTransport::new(mpi, timeout));
        let (work_guard, work_ended) = mpsc::channel();
        let heartbeat_thread = std::thread::spawn({
            let transport = transport.clone();
            move || transport.run_heartbeat(&work_ended)
        });
        let communicator = if rank_count > 1 {
            let equal_weights = vec![1; rank_count];
            Communicator::new(transport.clone(), rank, equal_weights)
        } else {
            Communicator::default()
        };
        let job = Self { communicator, transport, work_guard, heartbeat_thread };
        match launch.check_rank_count(rank_count).and_then(|()| exchange_handshakes(&job.communicator)) {
            // The user's work weights replace the equal ones.
            Ok(Some(work_weights)) if rank_count > 1 => {
                Ok(Self { communicator: Communicator::new(job.transport.clone(), rank, work_weights), ..job })
            }
            Ok(_) => Ok(job),
            Err(error) => job.leave(Some(&error)).and(Err(error)),
        }
    }

    /// Tells the other ranks how this rank ended, and waits for them. Fails only if a rank has stopped responding.
    pub fn leave(self, error: Option<&Error>) -> Result<()> {
        self.communicator.finish(error);
        drop(self.work_guard);
        self.heartbeat_thread.join().ok();
        self.transport.check_timeout()
    }
}

pub fn host_name() -> String {
    sysinfo::System::host_name().unwrap_or_default()
}

/// Checks that every rank runs the same command. Sizes rayon's pool so that ranks on the same cores share them equally.
/// Returns the ranks' work weights, if `HOTHOUSE_SHARES` is set on rank 0.
fn exchange_handshakes(communicator: &Communicator) -> Result<Option<Vec<u32>>> {
    let arguments = std::env::args_os().skip(1).map(|argument| argument.to_string_lossy().into_owned());
    let local_handshake = Handshake {
        command: std::iter::once(env!("CARGO_PKG_VERSION").to_owned()).chain(arguments).collect(),
        host_and_cores: (host_name(), allowed_cores()),
        work_weights_text: std::env::var(WORK_WEIGHTS_VARIABLE).unwrap_or_default(),
    };
    let handshakes = communicator.gather_json(&local_handshake)?;
    if let Some(rank) = handshakes.iter().position(|other| other.command != handshakes[0].command) {
        return Err(Error::input(format!(
            "ranks train one model together, but rank {rank} has different arguments or a different version from rank 0. \
             To run a separate command in each task, set {MPI_LIBRARY_VARIABLE}=off"
        )));
    }
    if std::env::var_os("RAYON_NUM_THREADS").is_none() {
        let ranks_on_same_cores =
            handshakes.iter().filter(|other| other.host_and_cores == local_handshake.host_and_cores).count();
        let threads = (std::thread::available_parallelism().map_or(1, usize::from) / ranks_on_same_cores).max(1);
        rayon::ThreadPoolBuilder::new().num_threads(threads).build_global().ok();
    }
    match handshakes[0].work_weights_text.as_str() {
        "" => Ok(None),
        text => parse_work_weights(text, communicator.rank_count()).map(Some),
    }
}

/// The cores that this process may run on, such as `0-3,8`.
pub fn allowed_cores() -> String {
    let status = std::fs::read_to_string("/proc/self/status").unwrap_or_default();
    status.lines().find_map(|line| line.strip_prefix("Cpus_allowed_list:")).unwrap_or_default().trim().to_owned()
}

fn parse_work_weights(text: &str, rank_count: usize) -> Result<Vec<u32>> {
    let weights: Option<Vec<u32>> = text.split(',').map(|weight| weight.trim().parse().ok()).collect();
    weights.filter(|weights| weights.len() == rank_count && weights.iter().any(|&weight| weight > 0)).ok_or_else(|| {
        Error::input(format!(
            "{WORK_WEIGHTS_VARIABLE} must be {rank_count} whole numbers with commas between, one for each rank and \
             not all 0, not \"{text}\""
        ))
    })
}

pub fn join_timeout_error(time_limit: Duration) -> Error {
    Error::device(format!(
        "the ranks did not all join within {} seconds. Check that the launcher can start a simple MPI program here, \
         and that {MPI_LIBRARY_VARIABLE} does not name another MPI's library. For a slow start, \
         raise {TIMEOUT_VARIABLE}",
        time_limit.as_secs()
    ))
}

/// How long a rank may take to join the job, and how long it may then go without answering the heartbeat.
pub fn rank_timeout() -> Result<Duration> {
    let text = std::env::var(TIMEOUT_VARIABLE).ok().filter(|text| !text.is_empty());
    let seconds = text.as_ref().map_or(Some(DEFAULT_TIMEOUT_SECONDS), |text| text.trim().parse().ok());
    seconds.filter(|&seconds| seconds >= 3).map(Duration::from_secs).ok_or_else(|| {
        Error::input(format!("{TIMEOUT_VARIABLE} must be 3 or more seconds, not \"{}\"", text.unwrap_or_default()))
    })
}
