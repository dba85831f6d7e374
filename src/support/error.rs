//! The one error type. Its variant decides the exit code; its text names the cause and the fix.

use std::io::{self, ErrorKind};
use std::path::Path;

pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why something could not be done. Its text names the cause and the fix.
///
/// A variant may gain fields, so match it with braces:
///
/// ```
/// let error = hothouse::matrix::Engine::open("abacus", None).err();
/// assert!(matches!(error, Some(hothouse::Error::Input { .. })));
/// ```
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// Bad usage, config or data, which the user can fix.
    #[error("{0}")]
    #[non_exhaustive]
    Input(String),
    /// The device is missing, or the run does not fit on it.
    #[error("{0}")]
    #[non_exhaustive]
    Device(String),
    /// The work was interrupted before it had any result to save.
    #[error("interrupted")]
    #[non_exhaustive]
    Interrupted,
    /// Anything else, such as a full disk or a fault of the GPU.
    #[error("{0}")]
    #[non_exhaustive]
    Other(String),
}

impl Error {
    pub(crate) fn input(message: impl Into<String>) -> Self {
        Self::Input(message.into())
    }

    pub(crate) fn device(message: impl Into<String>) -> Self {
        Self::Device(message.into())
    }

    pub(crate) fn other(message: impl Into<String>) -> Self {
        Self::Other(message.into())
    }

    /// `action` completes "cannot …", as in `Error::io("write", path, &error)`.
    pub(crate) fn io(action: &str, path: &Path, error: &io::Error) -> Self {
        let (cause, fix) = cause_and_fix(error);
        let fix = fix.map(|fix| format!(". {fix}")).unwrap_or_default();
        Self::Other(format!("cannot {action} {}: {cause}{fix}", path.display()))
    }

    /// The inverse of [`Self::exit_code`].
    pub(crate) fn from_exit_code(code: u8, message: String) -> Self {
        match code {
            2 => Self::Input(message),
            3 => Self::Device(message),
            130 => Self::Interrupted,
            _ => Self::Other(message),
        }
    }

    pub(crate) fn exit_code(&self) -> u8 {
        match self {
            Self::Input(_) => 2,
            Self::Device(_) => 3,
            Self::Interrupted => 130,
            Self::Other(_) => 1,
        }
    }
}

/// Describes an I/O error as a clause, with a suggested fix if its kind implies one.
pub fn cause_and_fix(error: &io::Error) -> (String, Option<&'static str>) {
    let (cause, fix) = match error.kind() {
        ErrorKind::StorageFull => ("the disk is full", "Free some space on it"),
        ErrorKind::QuotaExceeded => ("your disk quota is used up", "Free some space"),
        ErrorKind::FileTooLarge => ("the file would exceed the size limit", "Check `ulimit -f`, or use another disk"),
        ErrorKind::ReadOnlyFilesystem => ("the file system is read-only", "Use a writable location"),
        ErrorKind::PermissionDenied => ("permission denied", "Check who owns it and its folder, and their modes"),
        _ => return (error.to_string(), None),
    };
    (cause.to_owned(), Some(fix))
}
