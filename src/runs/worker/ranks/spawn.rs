//! Starts MPI ranks on this machine with `mpiexec`, and monitors the run that they train.

use std::fs::{self, File};
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal, kill_process_group};

use crate::cluster::{self, MPI_LIBRARY_VARIABLE};
use crate::runs::record::Failure;
use crate::runs::store::folders::write_json;
use crate::runs::store::{STOP_FILE, lock};
use crate::runs::worker::stopping::StopRequests;
use crate::runs::{ProgressDisplay, Status, Store, WORKER_POLL_PERIOD, hothouse_command};
use crate::support::error::{Error, Result};
use crate::support::verbose_flag;

/// The hidden subcommand that `mpiexec` runs for each rank.
pub const RANK_COMMAND: &str = "__rank";

/// Where a rank that could not join the job leaves its error.
const RANK_FAILURE_FILE: &str = "rank-failure.json";

/// Environment variables for Open MPI 4 and 5, which would otherwise refuse to run as root or with more ranks than
/// cores, and would bind each rank to one core. The ranks are the user's own program, and divide the cores themselves.
const OPEN_MPI_VARIABLES: [(&str, &str); 6] = [
    ("OMPI_ALLOW_RUN_AS_ROOT", "1"),
    ("OMPI_ALLOW_RUN_AS_ROOT_CONFIRM", "1"),
    ("OMPI_MCA_rmaps_base_oversubscribe", "1"),
    ("OMPI_MCA_hwloc_base_binding_policy", "none"),
    ("PRTE_MCA_rmaps_default_mapping_policy", ":oversubscribe"),
    ("PRTE_MCA_hwloc_default_binding_policy", "none"),
];
/// Makes MPICH and Intel MPI start the ranks directly, rather than through ssh or a scheduler.
const LOCAL_LAUNCH_VARIABLES: [(&str, &str); 2] = [("HYDRA_LAUNCHER", "fork"), ("I_MPI_HYDRA_BOOTSTRAP", "fork")];
/// Prefixes of the variables through which Slurm describes its job to MPI. The ranks are a job of their own, so
/// `mpiexec` must not see these. Slurm sets the last three to make `mpiexec` use `srun`.
const SCHEDULER_VARIABLE_PREFIXES: [&str; 6] =
    ["SLURM_", "PMI_", "PMIX_", "HYDRA_BOOTSTRAP", "HYDRA_LAUNCHER", "I_MPI_HYDRA_BOOTSTRAP"];
/// The extra time that the ranks get to report for themselves that joining the job timed out. It is also the time that
/// `mpiexec` gets to end the ranks before it is killed.
const GRACE_PERIOD: Duration = Duration::from_secs(2);

/// Starts the ranks and waits for them to exit. Rank 0 writes the run's record. It is an error if the ranks exit and
/// leave the run queued or running.
pub fn run_ranks(
    store: &Store,
    id: &str,
    rank_count: usize,
    lock_file: File,
    stop: &StopRequests,
    display: &mut dyn ProgressDisplay,
) -> Result<()> {
    let (join_timeout, start_time) = (cluster::rank_timeout()?, Instant::now());
    let log_path = store.log_path(id)?;
    let failure_path = store.file_path(id, RANK_FAILURE_FILE)?;
    fs::remove_file(&failure_path).ok();
    let mut command = Command::new("mpiexec");
    command.args(["-n", &rank_count.to_string(), "-host", "localhost"]);
    let rank_command = hothouse_command();
    command
        .arg(rank_command.get_program())
        .args(rank_command.get_args())
        .args([RANK_COMMAND, id, "--store"])
        .arg(store.root());
    verbose_flag::forward_verbose_flag(&mut command);
    for (name, _) in std::env::vars_os() {
        let text = name.to_string_lossy();
        // PMIx's own parameters are kept, since the user sets them and the scheduler does not.
        if SCHEDULER_VARIABLE_PREFIXES.iter().any(|prefix| text.starts_with(prefix)) && !text.starts_with("PMIX_MCA_") {
            command.env_remove(&name);
        }
    }
    command.envs(OPEN_MPI_VARIABLES.into_iter().filter(|(name, _)| std::env::var_os(name).is_none()));
    command.envs(LOCAL_LAUNCH_VARIABLES);
    // This variable names the MPI library, or is `off` to make a process ignore its launcher. The ranks must not do so.
    if std::env::var_os(MPI_LIBRARY_VARIABLE).is_some_and(|library| library == "off") {
        command.env_remove(MPI_LIBRARY_VARIABLE);
    }
    // The launcher (`mpiexec`) inherits the run's lock file as its standard output, so the run stays locked, and counts
    // as alive, until the ranks exit. The launcher gets its own process group, because on Ctrl-C it would kill the
    // ranks before they had saved the model.
    command.stdin(Stdio::null()).stdout(lock_file).stderr(lock::open_private_for_append(&log_path)?).process_group(0);
    let mut launcher = command.spawn().map_err(|error| {
        Error::device(format!(
            "cannot start {rank_count} ranks, which takes MPI's mpiexec: {error}. Install Open MPI or MPICH \
             (apt install openmpi-bin), or train on one device: refit, replay and resume take --device cpu or \
             --device cuda, and train also needs --set ranks=1"
        ))
    })?;

    let (mut journal_reader, mut has_shown_device) = (store.journal_reader(id)?, false);
    while matches!(launcher.try_wait(), Ok(None)) {
        std::thread::sleep(WORKER_POLL_PERIOD / 2);
        if stop.check().is_err() {
            // Creating this file asks the ranks to stop.
            store.file_path(id, STOP_FILE).and_then(|path| lock::open_private_for_append(&path)).ok();
        }
        let Ok(record) = store.record_without_liveness_check(id) else { continue };
        // Once all the ranks have joined, rank 0 replaces this process's id in the record with its own.
        let is_waiting_for_ranks = record.pid == Some(std::process::id());
        if is_waiting_for_ranks && start_time.elapsed() > join_timeout + GRACE_PERIOD {
            kill_launcher(&mut launcher);
            return Err(cluster::join_timeout_error(join_timeout));
        }
        if record.status != Status::Running {
            continue;
        }
        if !std::mem::replace(&mut has_shown_device, true) {
            display.show_device_opened(&record);
        }
        if let Some(newest_entry) = journal_reader.read().unwrap_or_default().last() {
            display.show_training_progress(&record, &newest_entry.progress);
        }
    }
    match store.record_without_liveness_check(id)?.status {
        Status::Queued => Err(read_join_failure(&failure_path, &log_path)),
        Status::Running => Err(Error::other(format!(
            "a rank died. See {}. To go on from the last checkpoint: hothouse resume {id}",
            log_path.display()
        ))),
        _ => Ok(()),
    }
}

/// Asks `mpiexec` to end its ranks, and then kills whatever is left of its process group.
fn kill_launcher(launcher: &mut Child) {
    let group = Pid::from_child(launcher);
    kill_process_group(group, Signal::TERM).ok();
    std::thread::sleep(GRACE_PERIOD);
    kill_process_group(group, Signal::KILL).ok();
    launcher.wait().ok();
}

/// Leaves a rank's error for the worker that started the ranks, unless rank 0 has already started the run.
pub fn save_rank_failure(store: &Store, id: &str, error: &Error) {
    if store.record_without_liveness_check(id).is_ok_and(|record| record.status == Status::Queued) {
        // If this fails, the worker points to the log file, which has the error too.
        store.file_path(id, RANK_FAILURE_FILE).and_then(|path| write_json(&path, &Failure::from(error))).ok();
    }
}

/// The error of ranks that failed before joining the job. `path` is where [`save_rank_failure`] writes.
fn read_join_failure(path: &Path, log_path: &Path) -> Error {
    let failure = fs::read(path).ok().and_then(|json| serde_json::from_slice::<Failure>(&json).ok());
    fs::remove_file(path).ok();
    match failure.as_ref().map(Error::from) {
        Some(error @ Error::Input(_)) => error,
        Some(error) => Error::device(error.to_string()),
        None => Error::other(format!("mpiexec could not start the ranks. See {}", log_path.display())),
    }
}
