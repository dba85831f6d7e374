//! Writes the output of an operation (such as `predict` or `export`) to a file, to standard output or to memory. A file
//! is written atomically.

use std::fs::File;
use std::io::{self, ErrorKind, Write};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, PoisonError};

use super::{FrontEnd, WriteProgress};
use crate::data::{self, Batch, Field, OutputFormat, Table};
use crate::runs::{self, EntryId, Store};
use crate::support::error::{Error, Result};
use crate::support::files::{self, WriteContents};
use crate::support::overwrite::FileKind;

/// Where a request asks for its data to go.
#[derive(Debug, Clone)]
pub enum Output {
    File(PathBuf),
    Stdout(StdoutKind),
    /// A buffer, to which a table is written in Arrow's IPC format.
    Memory(MemoryOutput),
}

/// The bytes that an operation wrote. Clones share them.
#[derive(Debug, Clone, Default)]
pub struct MemoryOutput(Arc<Mutex<Vec<u8>>>);

impl MemoryOutput {
    pub fn take(&self) -> Vec<u8> {
        std::mem::take(&mut self.0.lock().unwrap_or_else(PoisonError::into_inner))
    }

    fn write(&self, write_contents: WriteContents) -> Result<()> {
        let mut bytes = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        write_contents(&mut *bytes).map_err(|error| files::extract_write_error(error, Path::new("the result")))
    }
}

/// The kind of reader at the other end of standard output. It decides the format in which a table is written.
#[derive(Debug, Clone, Copy)]
pub enum StdoutKind {
    /// A program that expects one JSON document.
    Json,
    Terminal,
    Pipe,
}

pub struct WrittenTable {
    /// The file that was written. `None` if the table went to standard output or to memory.
    pub path: Option<PathBuf>,
    pub row_count: u64,
}

/// An [`Output`] that is known not to overwrite the operation's inputs.
pub(super) struct Destination<'a> {
    output: Output,
    front_end: &'a dyn FrontEnd,
}

impl<'a> Destination<'a> {
    /// Fails if `output` is a file that would overwrite `run`'s model, `run`'s data, or one of `inputs`. `run` names a
    /// run or a sweep in the store, or else is the path of a model file.
    pub fn new(
        store: &Store,
        output: &Output,
        run: &str,
        inputs: &[&Path],
        front_end: &'a dyn FrontEnd,
    ) -> Result<Self> {
        let Output::File(path) = output else {
            return Ok(Self { output: output.clone(), front_end });
        };
        let path = files::expand_home(path);
        store.refuse_to_write_inside(&path)?;
        let id = store.find_run(run).map(EntryId::Run).or_else(|_| store.find_run_or_sweep(run));
        let is_model_file = id.is_err();
        let model_file = is_model_file.then_some(Path::new(run));
        let mut inputs = inputs.iter().copied().chain(model_file);
        if inputs.any(|input| data::table_includes_file(&files::expand_home(input), &path)) {
            return Err(overwrites_input_error(&path));
        }
        if let Ok(id) = &id {
            runs::refuse_to_overwrite_data(store, id, &path)?;
        }
        Ok(Self { output: Output::File(path), front_end })
    }

    pub fn output(&self) -> &Output {
        &self.output
    }

    /// The file to write. `None` for standard output or memory.
    pub fn path(&self) -> Option<&Path> {
        match &self.output {
            Output::File(path) => Some(path),
            Output::Stdout(_) | Output::Memory(_) => None,
        }
    }

    /// Whether progress may be shown while writing. On stdout, a progress bar would be drawn among the rows.
    pub fn shows_progress(&self) -> bool {
        !matches!(self.output, Output::Stdout(_))
    }

    /// Refuses to overwrite the file that `table` was piped from, as in `cat f | hothouse predict RUN - -o f`. A pipe
    /// does not reveal its source, so the contents' hashes are compared.
    pub fn refuse_to_overwrite_piped_input(&self, input: &Path, table: &Table) -> Result<()> {
        let Some(path) = self.path().filter(|path| files::is_pipe_or_stdin(input) && path.is_file()) else {
            return Ok(());
        };
        let mut hasher = blake3::Hasher::new();
        File::open(path)
            .and_then(|file| hasher.update_reader(file).map(drop))
            .map_err(|error| Error::io("read", path, &error))?;
        if hasher.finalize().to_string() == table.hash(&mut |_| Ok(()))? {
            return Err(overwrites_input_error(path));
        }
        Ok(())
    }

    pub fn table_format(&self) -> Result<OutputFormat> {
        match &self.output {
            Output::File(path) => OutputFormat::of_path(path),
            Output::Stdout(StdoutKind::Json) => Ok(OutputFormat::Json),
            Output::Stdout(StdoutKind::Terminal) => Ok(OutputFormat::Aligned),
            Output::Stdout(StdoutKind::Pipe) => Ok(OutputFormat::Csv),
            Output::Memory(_) => Ok(OutputFormat::Arrow),
        }
    }

    /// Calls `write_contents` to write the data. An existing file is replaced only if it is of this `kind`.
    ///
    /// If `write_contents` fails for a reason other than a failed write, it must wrap its error in an `io::Error`. A
    /// closed pipe is not an error. After an interrupt, the next write to a file fails, so that no partial file is left
    /// behind.
    pub fn write(&self, kind: FileKind, write_contents: WriteContents) -> Result<()> {
        if let Output::Memory(memory) = &self.output {
            return memory.write(write_contents);
        }
        let Some(path) = self.path() else {
            let mut out = io::stdout().lock();
            return match write_contents(&mut out).and_then(|()| out.flush()) {
                Err(error) if error.kind() == ErrorKind::BrokenPipe => Ok(()),
                write_result => {
                    write_result.map_err(|error| files::extract_write_error(error, Path::new("to standard output")))
                }
            };
        };
        let interrupted = self.front_end.interrupt_flag()?;
        let write_result = files::write_output_with(path, kind, &mut |out| {
            write_contents(&mut InterruptibleWriter { out, interrupted: &interrupted })
        });
        write_result.map_err(|error| if interrupted.load(Ordering::Relaxed) { Error::Interrupted } else { error })
    }

    /// Writes a table. Progress is reported if there are several batches, unless they go to standard output.
    pub fn write_table(
        &self,
        format: OutputFormat,
        fields: &[Field],
        mut batches: impl ExactSizeIterator<Item = Result<Batch>>,
    ) -> Result<WrittenTable> {
        let total_batches = batches.len() as u64;
        let mut on_progress =
            (self.shows_progress() && total_batches > 1).then(|| self.front_end.write_progress_callback());
        let mut written_rows = 0;
        self.write(FileKind::Table, &mut |out| {
            let mut writer = data::table_writer(out, format, fields);
            for (written_batches, batch) in (1..).zip(&mut batches) {
                let batch = batch.map_err(io::Error::other)?;
                writer.write(&batch)?;
                written_rows += batch.rows as u64;
                if let Some(on_progress) = &mut on_progress {
                    on_progress(WriteProgress { written_batches, total_batches, written_rows })
                        .map_err(io::Error::other)?;
                }
            }
            writer.finish()
        })?;
        Ok(self.table_result(written_rows))
    }

    /// The result to report once `row_count` rows have been written here.
    pub fn table_result(&self, row_count: u64) -> WrittenTable {
        WrittenTable { path: self.path().map(Path::to_owned), row_count }
    }
}

fn overwrites_input_error(path: &Path) -> Error {
    Error::input(format!("{} is the data being read. Write to another file", path.display()))
}

/// Fails every write once `interrupted` is set.
struct InterruptibleWriter<'a> {
    out: &'a mut dyn Write,
    interrupted: &'a AtomicBool,
}

impl Write for InterruptibleWriter<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        if self.interrupted.load(Ordering::Relaxed) {
            return Err(io::Error::other(Error::Interrupted));
        }
        self.out.write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.out.flush()
    }
}
