//! How an operation reports to its front end while it runs, and learns that it has been cancelled.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use crate::data::StepProgress;
use crate::support::error::Result;
use crate::support::warning::Warning;

/// How much of a table has been written.
#[derive(Debug, Clone, Copy)]
pub struct WriteProgress {
    pub batches: u64,
    pub total_batches: u64,
    pub rows: u64,
}

/// The command line, the workbench or the API, as an operation sees it.
pub trait FrontEnd {
    /// A progress callback for one stage of the work, which is dropped when that stage ends. An error from the
    /// callback cancels the operation.
    fn progress_callback(&self) -> Box<dyn FnMut(StepProgress) -> Result<()>>;

    /// As [`FrontEnd::progress_callback`], for writing a table to a file.
    fn write_progress_callback(&self) -> Box<dyn FnMut(WriteProgress) -> Result<()>>;

    /// Called just before a file is written. Once the flag is set, the next write fails and leaves no partial file.
    fn interrupt_flag(&self) -> Result<Arc<AtomicBool>>;

    /// Receives a warning as soon as it is known, before slow work that may follow. The operation's result has it too.
    fn warn(&self, warning: &Warning);

    /// Receives a remark that is not a warning, and is not in the result.
    fn note(&self, remark: &str);
}
