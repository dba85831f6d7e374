//! Connects the service layer to the terminal: shows progress bars and warnings, handles signals, and reports where
//! results were written.

use std::io::{self, IsTerminal};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use serde_json::{Value, json};
use signal_hook::consts::{SIGINT, SIGTERM};

use super::progress_bar::{TerminalProgressBar, reading_progress_bar};
use super::{Context, output};
use crate::data::StepProgress;
use crate::service::{FrontEnd, Output, StdoutKind, WriteProgress, WrittenTable};
use crate::support::error::{Error, Result};
use crate::support::units;
use crate::support::warning::Warning;

pub struct Console;

impl FrontEnd for Console {
    fn progress_callback(&self) -> Box<dyn FnMut(StepProgress) -> Result<()>> {
        Box::new(reading_progress_bar())
    }

    fn write_progress_callback(&self) -> Box<dyn FnMut(WriteProgress) -> Result<()>> {
        let bar = TerminalProgressBar::new();
        Box::new(move |progress| {
            bar.show_writing(progress.written_batches, progress.total_batches, progress.written_rows);
            Ok(())
        })
    }

    fn interrupt_flag(&self) -> Result<Arc<AtomicBool>> {
        let signalled = Arc::new(AtomicBool::new(false));
        // The first signal sets the flag, and a second ends the process. SIGHUP is not handled, since a handler would
        // undo `nohup`.
        for signal in [SIGINT, SIGTERM] {
            signal_hook::flag::register_conditional_default(signal, signalled.clone())
                .and_then(|_| signal_hook::flag::register(signal, signalled.clone()))
                .map_err(|error| Error::other(format!("cannot listen for signals: {error}")))?;
        }
        Ok(signalled)
    }

    fn warn(&self, warning: &Warning) {
        warning.log();
        output::warn(warning);
    }

    fn note(&self, remark: &str) {
        output::note(remark);
    }
}

/// The destination that `-o` selects: a file, or stdout.
pub fn file_or_stdout(path: Option<PathBuf>, context: &Context) -> Output {
    match path {
        Some(path) if !is_stdout_path(&path) => Output::File(path),
        _ if context.json => Output::Stdout(StdoutKind::Json),
        _ if io::stdout().is_terminal() => Output::Stdout(StdoutKind::Terminal),
        _ => Output::Stdout(StdoutKind::Pipe),
    }
}

fn is_stdout_path(path: &Path) -> bool {
    matches!(path.to_str(), Some("-" | "/dev/stdout" | "/dev/fd/1" | "/proc/self/fd/1"))
}

/// If the table was written to a file, reports its path and row count. With `--json`, `extra_fields` are printed too.
pub fn report_written_table(table: &WrittenTable, extra_fields: Value, context: &Context) -> Result<()> {
    let Some(path) = &table.path else { return Ok(()) };
    output::note(&format!("Wrote {} to {}", units::counted(table.row_count, "row"), path.display()));
    let mut report = json!({ "path": path.to_string_lossy(), "rows": table.row_count });
    for (key, value) in extra_fields.as_object().into_iter().flatten() {
        report[key] = value.clone();
    }
    if context.json { output::print_json(&report) } else { Ok(()) }
}
