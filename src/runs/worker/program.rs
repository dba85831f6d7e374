//! How this program starts itself again, as a run's worker process or as an MPI rank.

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::OnceLock;

const OWN_EXECUTABLE: &str = "/proc/self/exe";

static REGISTERED_PROGRAM: OnceLock<Program> = OnceLock::new();

/// How to start the `hothouse` command when it is not this process's executable, as in a Python extension.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Program {
    executable: PathBuf,
    arguments: Vec<OsString>,
    code_path: PathBuf,
}

impl Program {
    /// `executable` is run with `arguments`, followed by the arguments of a `hothouse` command. It must call
    /// [`main_with`](crate::main_with). `code` is the path of the file that holds Hothouse's compiled code. That file
    /// identifies the build, so that different builds do not share caches.
    pub fn new(executable: PathBuf, arguments: Vec<OsString>, code: PathBuf) -> Self {
        Self { executable, arguments, code_path: code }
    }

    /// Makes this the program that starts this process's workers and MPI ranks. Only the first call has an effect.
    pub fn register(self) {
        REGISTERED_PROGRAM.get_or_init(|| self);
    }
}

/// The command that runs `hothouse`, to which the caller adds its arguments.
pub fn hothouse_command() -> Command {
    let Some(program) = REGISTERED_PROGRAM.get() else {
        // After an upgrade or a rebuild the original path is gone, but `/proc/self/exe` still works.
        let path = std::env::current_exe().ok().filter(|path| path.exists());
        return Command::new(path.unwrap_or_else(|| OWN_EXECUTABLE.into()));
    };
    let mut command = Command::new(&program.executable);
    command.args(&program.arguments);
    command
}

/// The file that holds this build's code.
pub fn compiled_code_path() -> &'static Path {
    REGISTERED_PROGRAM.get().map_or(Path::new(OWN_EXECUTABLE), |program| &program.code_path)
}
