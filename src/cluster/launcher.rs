//! Detects whether an MPI launcher or Slurm started this process, and chooses the MPI library that goes with it.
//!
//! In Slurm, a *step* is one `srun` command, and its *tasks* are the processes that it starts.

use std::ffi::OsString;
use std::path::{Path, PathBuf};

use super::mpi::{self, Mpi};
use crate::support::error::{Error, Result};

/// The environment variable that names the MPI library, or is `off` to ignore the launcher.
pub const MPI_LIBRARY_VARIABLE: &str = "HOTHOUSE_MPI";
const OPEN_MPI_LIBRARIES: &[&str] = &["libmpi.so.40", "libmpi.so"];
const MPICH_LIBRARIES: &[&str] = &["libmpi.so.12", "libmpich.so.12", "libmpi_cray.so.12", "libmpi.so"];
/// Slurm can start any MPI implementation. `libmpi.so` is tried first, to find the library that `module load` has put
/// on the path.
const ANY_MPI_LIBRARIES: &[&str] =
    &["libmpi.so", "libmpi.so.40", "libmpi.so.12", "libmpich.so.12", "libmpi_cray.so.12"];
/// Step ids from this value up are not `srun` commands. Slurm gives them to a batch script and to the shell of
/// `salloc`.
const FIRST_RESERVED_STEP_ID: u64 = 0xffff_fff0;
/// Fragments of the names of the programs that start MPI ranks, such as `orted`, `prterun` and `hydra_pmi_proxy`.
const LAUNCHER_NAMES: &[&str] = &["mpirun", "mpiexec", "orte", "prte", "hydra", "pmi_proxy"];
/// The folders in which an MPI installation keeps its libraries, relative to the parent of its `bin` folder. Intel MPI
/// uses `lib/release`.
const LIBRARY_FOLDERS: &[&str] = &["lib", "lib64", "lib/release"];

/// What the launcher's environment variables say about this process's job.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct MpiLaunch {
    /// The number of ranks, if the launcher reports it.
    pub rank_count: Option<usize>,
    /// The names of the libraries that may go with this launcher, in the order to try them.
    library_names: &'static [&'static str],
    /// The value of [`MPI_LIBRARY_VARIABLE`], if it is set.
    library_override: Option<OsString>,
}

impl MpiLaunch {
    pub fn detect() -> Option<Self> {
        Self::from_environment(
            &|name| std::env::var_os(name).filter(|value| !value.is_empty()),
            &is_under_interactive_shell,
        )
    }

    /// `None` if no launcher started this process as a rank, or if [`MPI_LIBRARY_VARIABLE`] is `off`. The two arguments
    /// are functions so that a test can replace them. `is_under_shell` stands for [`is_under_interactive_shell`].
    fn from_environment(
        read_variable: &dyn Fn(&str) -> Option<OsString>,
        is_under_shell: &dyn Fn(Option<u64>) -> bool,
    ) -> Option<Self> {
        let numeric_variable = |name| read_variable(name)?.to_str()?.parse::<u64>().ok();
        let is_set = |name| read_variable(name).is_some();
        let is_slurm_step = numeric_variable("SLURM_STEP_ID").is_some_and(|step| step < FIRST_RESERVED_STEP_ID);
        // A command that is typed in the shell of `srun --pty` runs as a single process. `SLURM_PTY_PORT` alone does
        // not identify such a command, because the tasks of a step that is started from that shell inherit the
        // variable. Those tasks have no terminal, however.
        let is_typed_in_srun_shell = is_set("SLURM_PTY_PORT") && is_under_shell(numeric_variable("SLURM_TASK_PID"));
        let slurm_task_count =
            numeric_variable("SLURM_STEP_NUM_TASKS").filter(|_| is_slurm_step && !is_typed_in_srun_shell);
        // PMI and PMIx are the protocols by which most launchers talk to their ranks.
        let pmi_rank_count = numeric_variable("PMI_SIZE");
        let is_mpich_launcher = pmi_rank_count.is_some() && is_set("MPI_LOCALNRANKS");

        let (rank_count, library_names) = if let Some(rank_count) = numeric_variable("OMPI_COMM_WORLD_SIZE") {
            (Some(rank_count), OPEN_MPI_LIBRARIES)
        } else if is_mpich_launcher {
            // This case precedes Slurm's, because MPICH's launcher (Hydra) may itself use srun to reach the nodes.
            (pmi_rank_count, MPICH_LIBRARIES)
        } else if is_typed_in_srun_shell || slurm_task_count == Some(1) {
            // This is an ordinary process, which starts its own ranks if the config asks for them.
            return None;
        } else if let Some(rank_count) = pmi_rank_count.or(slurm_task_count) {
            (Some(rank_count), ANY_MPI_LIBRARIES)
        } else if is_set("PMIX_RANK") || is_set("PMI_RANK") {
            // A rank number alone shows that there is a launcher, but not how many ranks it started.
            (None, ANY_MPI_LIBRARIES)
        } else {
            return None;
        };
        let library_override = read_variable(MPI_LIBRARY_VARIABLE);
        if library_override.as_ref().is_some_and(|name| name == "off") {
            return None;
        }
        Some(Self { rank_count: rank_count.map(|count| count as usize), library_names, library_override })
    }

    pub(super) fn load_library(&self) -> Result<Box<dyn Mpi>> {
        let default_candidates = || library_candidates(self.library_names, launcher_program().as_deref());
        let mut load_errors = Vec::new();
        for name in self.library_override.clone().map_or_else(default_candidates, |name| vec![name]) {
            match mpi::load(&name) {
                Ok(library) => return Ok(library),
                Err(reason) => load_errors.push(reason),
            }
        }
        Err(Error::device(format!(
            "a launcher started this as one of several ranks, but there is no MPI library to join them with: {}. \
             Install Open MPI or MPICH, load its module, or name the library in {MPI_LIBRARY_VARIABLE}",
            load_errors.first().map_or("", String::as_str),
        )))
    }

    /// Checks that `library_rank_count`, the number of ranks that the MPI library sees, matches the launcher's.
    pub(super) fn check_rank_count(&self, library_rank_count: usize) -> Result<()> {
        let Some(rank_count) = self.rank_count.filter(|&rank_count| rank_count != library_rank_count) else {
            return Ok(());
        };
        Err(Error::device(format!(
            "the launcher started {rank_count} ranks, but MPI sees {library_rank_count}, so the library is not the \
             launcher's own. Name the right one in {MPI_LIBRARY_VARIABLE}, or give srun --mpi=pmix or --mpi=pmi2"
        )))
    }
}

/// Whether this process was started from an interactive shell under Slurm. That is so if the Slurm task, whose process
/// id is `task_pid`, is a different process and has a terminal.
fn is_under_interactive_shell(task_pid: Option<u64>) -> bool {
    if task_pid == Some(std::process::id().into()) {
        return false;
    }
    // In a container the task may not be visible. This process is then checked instead, since it would have inherited
    // the shell's terminal.
    task_pid.and_then(|task_pid| has_terminal(&task_pid.to_string())).or_else(|| has_terminal("self")).unwrap_or(false)
}

/// Whether a process has a controlling terminal, or `None` if the process is not visible.
fn has_terminal(pid_or_self: &str) -> Option<bool> {
    let stat = std::fs::read_to_string(format!("/proc/{pid_or_self}/stat")).ok()?;
    let (_, fields_after_name) = stat.rsplit_once(')')?;
    let terminal_device_number = fields_after_name.split_whitespace().nth(4)?;
    Some(terminal_device_number != "0")
}

/// The launcher that started this process, or else the `mpiexec` on the path, with links resolved.
fn launcher_program() -> Option<PathBuf> {
    let is_launcher = |program: &PathBuf| {
        let name = program.file_name().unwrap_or_default().to_string_lossy();
        LAUNCHER_NAMES.iter().any(|fragment| name.contains(fragment))
    };
    let parent = std::fs::read_link(format!("/proc/{}/exe", std::os::unix::process::parent_id()));
    parent.ok().filter(is_launcher).or_else(|| {
        let path = std::env::var_os("PATH")?;
        std::env::split_paths(&path).find_map(|folder| folder.join("mpiexec").canonicalize().ok())
    })
}

/// The libraries to try, in order. Those in the launcher's installation come first, because an MPI from conda or pip is
/// not on the dynamic loader's path.
fn library_candidates(names: &[&str], launcher: Option<&Path>) -> Vec<OsString> {
    let mut candidates = Vec::new();
    // The launcher's path is `PREFIX/bin/PROGRAM`.
    if let Some(prefix) = launcher.and_then(|program| program.ancestors().nth(2)) {
        for name in names {
            let paths = LIBRARY_FOLDERS.iter().map(|folder| prefix.join(folder).join(name));
            candidates.extend(paths.filter(|path| path.is_file()).map(OsString::from));
        }
    }
    candidates.extend(names.iter().map(OsString::from));
    candidates
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_launch_is_detected_only_from_launcher_variables() {
        // Each case has the environment, and then the expected number of ranks and library names.
        let cases = [
            ("", None),
            (
                "OMPI_COMM_WORLD_SIZE=4 PMIX_RANK=1 SLURM_STEP_ID=0 SLURM_STEP_NUM_TASKS=2",
                Some((Some(4), OPEN_MPI_LIBRARIES)),
            ),
            ("PMI_SIZE=3 MPI_LOCALNRANKS=3", Some((Some(3), MPICH_LIBRARIES))),
            ("PMI_SIZE=3", Some((Some(3), ANY_MPI_LIBRARIES))),
            ("PMIX_RANK=0", Some((None, ANY_MPI_LIBRARIES))),
            ("SLURM_STEP_ID=0 SLURM_STEP_NUM_TASKS=8", Some((Some(8), ANY_MPI_LIBRARIES))),
            // A batch script, the shell of `salloc`, and the shell of `srun --pty`.
            ("SLURM_JOB_ID=7 SLURM_NTASKS=8 SLURM_PROCID=0", None),
            ("SLURM_STEP_ID=4294967290 SLURM_STEP_NUM_TASKS=1 SLURM_NTASKS=8", None),
            ("SLURM_STEP_ID=0 SLURM_STEP_NUM_TASKS=8 SLURM_PTY_PORT=4000 SLURM_TASK_PID=10 PMIX_RANK=0", None),
            // A step that was started from that shell, and a step of one task.
            (
                "SLURM_STEP_ID=1 SLURM_STEP_NUM_TASKS=2 SLURM_PTY_PORT=4000 SLURM_TASK_PID=20",
                Some((Some(2), ANY_MPI_LIBRARIES)),
            ),
            ("SLURM_STEP_ID=0 SLURM_STEP_NUM_TASKS=1 PMI_SIZE=1", None),
            ("SLURM_PTY_PORT=4000 OMPI_COMM_WORLD_SIZE=2", Some((Some(2), OPEN_MPI_LIBRARIES))),
            ("OMPI_COMM_WORLD_SIZE=4 HOTHOUSE_MPI=off", None),
        ];
        for (environment, expected) in cases {
            let pairs = Vec::from_iter(environment.split(' ').filter_map(|pair| pair.split_once('=')));
            let launch = MpiLaunch::from_environment(
                &|name| pairs.iter().find(|(key, _)| *key == name).map(|&(_, value)| value.into()),
                // Only process 10 has a terminal.
                &|task_pid| task_pid == Some(10),
            );
            assert_eq!(launch.map(|launch| (launch.rank_count, launch.library_names)), expected, "{environment}");
        }
    }
}
