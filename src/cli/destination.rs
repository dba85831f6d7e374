//! Where a command's result goes: a file that appears whole or not at all, or else stdout.

use std::fs::File;
use std::io::{self, ErrorKind, IsTerminal, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use serde_json::{Value, json};
use signal_hook::consts::{SIGINT, SIGTERM};

use super::progress_bar::Bar;
use super::{Context, output};
use crate::data::{self, Batch, Field, Format, Table};
use crate::support::error::{Error, Result};
use crate::support::files::{self, Fill};
use crate::support::overwrite::FileKind;
use crate::support::units;

pub struct Destination {
    /// `None` is stdout.
    pub path: Option<PathBuf>,
}

impl Destination {
    /// Refuses a file that would take the place of `run`'s model, of its data or of one of `inputs`.
    pub fn new(output: Option<&Path>, run: &str, inputs: &[&Path], context: &Context) -> Result<Self> {
        let is_stdout =
            |path: &&Path| matches!(path.to_str(), Some("-" | "/dev/stdout" | "/dev/fd/1" | "/proc/self/fd/1"));
        let path = output.filter(|path| !is_stdout(path)).map(files::expand_home);
        if let Some(path) = &path {
            let store = context.store()?;
            store.refuse_to_write_inside(path)?;
            let id = store.find(run).or_else(|_| store.find_any(run));
            let mut inputs = inputs.iter().copied().chain(id.is_err().then_some(Path::new(run)));
            if inputs.any(|input| data::is_read_from(&files::expand_home(input), path)) {
                return Err(being_read(path));
            }
            id.iter().try_for_each(|id| store.refuse_to_overwrite_data(id, path))?;
        }
        Ok(Self { path })
    }

    /// Refuses to overwrite the file that `table` was piped from, as in `cat f | hothouse predict RUN - -o f`. A pipe
    /// does not reveal its source, so the contents' hashes are compared.
    pub fn refuse_piped_input(&self, input: &Path, table: &Table) -> Result<()> {
        let Some(path) = self.path.as_deref().filter(|path| files::is_stream(input) && path.is_file()) else {
            return Ok(());
        };
        let mut hasher = blake3::Hasher::new();
        File::open(path)
            .and_then(|file| hasher.update_reader(file).map(drop))
            .map_err(|error| Error::io("read", path, &error))?;
        if hasher.finalize().to_string() == table.hash(&mut |_| Ok(()))? {
            return Err(being_read(path));
        }
        Ok(())
    }

    pub fn table_format(&self, context: &Context) -> Result<Format> {
        Ok(match &self.path {
            Some(path) => Format::of_path(path)?,
            None if context.json => Format::Json,
            None if io::stdout().is_terminal() => Format::Aligned,
            None => Format::Csv,
        })
    }

    /// Writes a table.
    pub fn write(&self, fill: Fill) -> Result<()> {
        self.write_as(FileKind::Table, fill)
    }

    /// `fill` wraps any error that is not from the output in an `io::Error`. A closed pipe is not an error. A signal
    /// fails the next write to a file, so that no partial file is left behind.
    pub fn write_as(&self, kind: FileKind, fill: Fill) -> Result<()> {
        let Some(path) = &self.path else {
            let mut out = io::stdout().lock();
            return match fill(&mut out).and_then(|()| out.flush()) {
                Err(error) if error.kind() == ErrorKind::BrokenPipe => Ok(()),
                written => written.map_err(|error| files::unwrap_error(error, Path::new("to standard output"))),
            };
        };
        let signalled = Arc::new(AtomicBool::new(false));
        // Not SIGHUP, since a handler would undo `nohup`.
        for signal in [SIGINT, SIGTERM] {
            signal_hook::flag::register_conditional_default(signal, signalled.clone())
                .and_then(|_| signal_hook::flag::register(signal, signalled.clone()))
                .map_err(|error| Error::other(format!("cannot listen for signals: {error}")))?;
        }
        let written = files::write_whole(path, kind, &mut |out| fill(&mut UntilSignal { out, signalled: &signalled }));
        written.map_err(|error| if signalled.load(Ordering::Relaxed) { Error::Interrupted } else { error })
    }

    /// Writes a table, with a bar while it goes to a file, and returns its number of rows.
    pub fn write_table(
        &self,
        format: Format,
        fields: &[Field],
        mut batches: impl ExactSizeIterator<Item = Result<Batch>>,
    ) -> Result<u64> {
        let (mut rows, count) = (0, batches.len());
        let bar = (self.path.is_some() && count > 1).then(Bar::new);
        self.write(&mut |out| {
            let mut writer = data::table_writer(out, format, fields);
            for (done, batch) in (1..).zip(&mut batches) {
                let batch = batch.map_err(io::Error::other)?;
                writer.write(&batch)?;
                rows += batch.rows as u64;
                bar.iter().for_each(|bar| bar.writing(done, count as u64, rows));
            }
            writer.finish()
        })?;
        Ok(rows)
    }

    /// Says where the result went, if that was a file. `--json` prints the same, after the fields of `facts`.
    pub fn report_file(&self, mut facts: Value, context: &Context) -> Result<()> {
        let Some(path) = &self.path else { return Ok(()) };
        output::note(&format!("Wrote {}", path.display()));
        facts["path"] = path.to_string_lossy().into();
        if context.json { output::print_json(&facts) } else { Ok(()) }
    }

    /// Says where a table went, if that was a file. `--json` prints the same, and the fields of `more`.
    pub fn report_table(&self, rows: u64, more: Value, context: &Context) -> Result<()> {
        let Some(path) = &self.path else { return Ok(()) };
        output::note(&format!("Wrote {} to {}", units::counted(rows, "row"), path.display()));
        let mut report = json!({ "path": path.to_string_lossy(), "rows": rows });
        more.as_object().into_iter().flatten().for_each(|(key, value)| report[key] = value.clone());
        if context.json { output::print_json(&report) } else { Ok(()) }
    }
}

fn being_read(path: &Path) -> Error {
    Error::input(format!("{} is the data being read. Write to another file", path.display()))
}

struct UntilSignal<'a> {
    out: &'a mut dyn Write,
    signalled: &'a AtomicBool,
}

impl Write for UntilSignal<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        if self.signalled.load(Ordering::Relaxed) {
            return Err(io::Error::other(Error::Interrupted));
        }
        self.out.write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.out.flush()
    }
}
