//! A run's history as JSON Lines: a header with the format, then one [`JournalEntry`] a line.

use std::fs::File;
use std::io::{self, BufRead, BufReader, BufWriter, ErrorKind, Read, Seek, SeekFrom, Write};
use std::path::{Path, PathBuf};

use chrono::{DateTime, Utc};
use rayon::prelude::*;
use serde::{Deserialize, Serialize};

use super::lock;
use crate::engine::progress::{Progress, ResourceSample, Round};
use crate::runs::{FormatVersionField, check_format_version};
use crate::support::error::{Error, Result};
use crate::support::files;

const FORMAT_VERSION: u32 = 1;
/// The minimum number of lines in one parallel parsing task.
const MIN_LINES_PER_TASK: usize = 4096;

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct JournalEntry {
    /// When the trainer reported the progress. Stored as milliseconds since 1970.
    #[serde(with = "chrono::serde::ts_milliseconds")]
    pub time: DateTime<Utc>,
    pub progress: Progress,
}

pub struct Journal {
    path: PathBuf,
    file: BufWriter<File>,
}

impl Journal {
    /// Opens the journal and truncates everything after `last_kept_round`, since those rounds will be trained again.
    /// Also returns whether any rounds remain.
    pub fn open(path: PathBuf, last_kept_round: u32) -> Result<(Self, bool)> {
        let file = lock::open_private_for_append(&path)?;
        let truncated_length =
            length_through_round(&path, last_kept_round).and_then(|length| file.set_len(length).map(|()| length));
        let has_rounds = truncated_length.map_err(|error| Error::io("write", &path, &error))? > 0;
        let mut journal = Self { file: BufWriter::with_capacity(1 << 16, file), path };
        if !has_rounds {
            journal.append(&[FormatVersionField { format: FORMAT_VERSION }])?;
        }
        Ok((journal, has_rounds))
    }

    /// Syncs the journal to disk, so that after a power cut it is not older than a checkpoint or model.
    pub fn sync(&self) {
        files::sync(self.file.get_ref(), &self.path).ok();
    }

    /// Writes the lines and makes them visible to readers.
    pub fn append(&mut self, lines: &[impl Serialize]) -> Result<()> {
        let mut write = || -> io::Result<()> {
            for line in lines {
                serde_json::to_writer(&mut self.file, line)?;
                self.file.write_all(b"\n")?;
            }
            self.file.flush()
        };
        write().map_err(|error| Error::io("write", &self.path, &error))
    }
}

/// Fails if the journal has a newer format. Called before resuming, which truncates the journal and appends to it.
pub fn refuse_newer_format(path: &Path) -> Result<()> {
    let header = File::open(path).ok().and_then(|file| BufReader::new(file).lines().next()?.ok());
    let header = header.and_then(|line| serde_json::from_str(&line).ok());
    header.map_or(Ok(()), |FormatVersionField { format }| check_format_version(path, format, FORMAT_VERSION))
}

/// The journal's length in bytes up to the last complete line that reports `last_kept_round` or an earlier round. It is
/// 0 if there is no such line.
fn length_through_round(path: &Path, last_kept_round: u32) -> io::Result<u64> {
    let mut reader = BufReader::new(File::open(path)?);
    let (mut line, mut offset, mut kept_bytes) = (Vec::new(), 0, 0);
    while reader.read_until(b'\n', &mut line)? > 0 && line.ends_with(b"\n") {
        offset += line.len() as u64;
        match serde_json::from_slice(&line).map(|entry: JournalEntry| entry.progress) {
            Ok(
                Progress::Round(Round { round: line_round, .. })
                | Progress::ResourceSample(ResourceSample { round: line_round, .. }),
            ) if line_round > last_kept_round => {
                break;
            }
            Ok(Progress::Round(_) | Progress::ResourceSample(_)) => kept_bytes = offset,
            _ => {}
        }
        line.clear();
    }
    Ok(kept_bytes)
}

/// Reads a journal incrementally, while it is being written or afterwards.
#[derive(Debug, Clone)]
pub struct JournalReader {
    path: PathBuf,
    /// The byte offset just past the last complete line that was read.
    offset: u64,
}

impl JournalReader {
    pub(in crate::runs) fn new(path: PathBuf) -> Self {
        Self { path, offset: 0 }
    }

    /// The entries written since the last call. An incomplete last line is left for the next call, and a line that
    /// cannot be parsed is skipped. To miss nothing, read the run's record first: if the run has ended, this call
    /// returns all remaining entries.
    pub fn read(&mut self) -> Result<Vec<JournalEntry>> {
        let unreadable = |error| Error::io("read", &self.path, &error);
        let mut file = match File::open(&self.path) {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(Vec::new()),
            file => file.map_err(unreadable)?,
        };
        let mut text = Vec::new();
        file.seek(SeekFrom::Start(self.offset)).and_then(|_| file.read_to_end(&mut text)).map_err(unreadable)?;
        let line_boundaries =
            Vec::from_iter(std::iter::once(0).chain(memchr::memchr_iter(b'\n', &text).map(|newline| newline + 1)));
        let line = |bounds: &[usize]| &text[bounds[0]..bounds[1]];
        // Parse in parallel, because a long journal dominates the workbench's startup time.
        let parse = |bounds: &[usize]| serde_json::from_slice(line(bounds)).ok();
        let parsed: Vec<Option<JournalEntry>> =
            line_boundaries.par_windows(2).with_min_len(MIN_LINES_PER_TASK).map(parse).collect();
        // A line that is not an entry may be the header, whose format must be checked.
        for (bounds, _) in line_boundaries.windows(2).zip(&parsed).filter(|(_, entry)| entry.is_none()) {
            if let Ok(FormatVersionField { format }) = serde_json::from_slice(line(bounds)) {
                check_format_version(&self.path, format, FORMAT_VERSION)?;
            }
        }
        self.offset += line_boundaries[line_boundaries.len() - 1] as u64;
        Ok(parsed.into_iter().flatten().collect())
    }
}
