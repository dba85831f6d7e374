//! Installs the `tracing` subscriber for `--verbose`.

use std::sync::Mutex;

use tracing::Level;
use tracing_subscriber::fmt::format::FmtSpan;
use tracing_subscriber::fmt::writer::BoxMakeWriter;

use super::Cli;
use crate::support::error::{Error, Result};

/// Commands log to stderr. For a run that trains in a background process, stderr goes to the run's `worker.log`, as
/// does that of any MPI ranks that the process starts. The workbench (the terminal UI) draws on the terminal, so it
/// logs to a file in the run store instead.
pub fn start(cli: &Cli) -> Result<()> {
    if !cli.context.verbose {
        return Ok(());
    }
    let writer = match cli.command {
        Some(_) => BoxMakeWriter::new(std::io::stderr),
        // With no subcommand, the workbench opens.
        None => BoxMakeWriter::new(Mutex::new(cli.context.store()?.open_workbench_log()?)),
    };
    let subscriber = tracing_subscriber::fmt()
        .with_max_level(Level::DEBUG)
        .with_span_events(FmtSpan::NEW | FmtSpan::CLOSE)
        .with_target(false)
        // A failure to write the log would otherwise be printed on stderr, and garble the workbench's screen.
        .log_internal_errors(false)
        .with_writer(writer)
        .finish();
    tracing::subscriber::set_global_default(subscriber)
        .map_err(|error| Error::other(format!("cannot start the log: {error}")))?;
    tracing::info!(version = env!("CARGO_PKG_VERSION"), pid = std::process::id(), "started");
    Ok(())
}
