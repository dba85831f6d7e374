//! The one error type. Its variant decides the exit code; its text names the cause and the fix.

use std::io;
use std::path::Path;

pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why something could not be done. Its text names the cause and the fix.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// Bad usage, config or data: the user can mend it.
    #[error("{0}")]
    Input(String),
    /// The device is missing, or the run does not fit on it.
    #[error("{0}")]
    Device(String),
    #[error("interrupted")]
    Interrupted,
    #[error("{0}")]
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
        Self::Other(format!("cannot {action} {}: {error}", path.display()))
    }

    pub(crate) fn of_exit_code(code: u8, message: String) -> Self {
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
