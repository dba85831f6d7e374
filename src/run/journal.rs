//! A run's history as JSON Lines: a header with the format, then one [`Entry`] a line.

use std::fs::File;
use std::io::{self, BufRead, BufReader, BufWriter, ErrorKind, Seek, SeekFrom, Write};
use std::path::PathBuf;

use chrono::{DateTime, Utc};
use serde::{Deserialize, Serialize};

use super::{Versioned, check_format, lock};
use crate::error::{Error, Result};
use crate::progress::Progress;

const FORMAT: u32 = 1;

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Entry {
    /// When the trainer reported it. Stored as milliseconds since 1970.
    #[serde(with = "chrono::serde::ts_milliseconds")]
    pub time: DateTime<Utc>,
    pub progress: Progress,
}

pub(super) struct Journal {
    path: PathBuf,
    file: BufWriter<File>,
}

impl Journal {
    pub fn create(path: PathBuf) -> Result<Self> {
        let mut journal = Self { file: BufWriter::with_capacity(1 << 16, lock::open_private(&path)?), path };
        journal.append(&[Versioned { format: FORMAT }])?;
        Ok(journal)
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

/// Follows a journal, live or finished.
#[derive(Debug, Clone)]
pub struct Tail {
    path: PathBuf,
    /// Just past the last whole line read.
    offset: u64,
}

impl Tail {
    pub(super) fn new(path: PathBuf) -> Self {
        Self { path, offset: 0 }
    }

    /// The entries written since the last call. A line cut short waits until it is whole, and one
    /// that cannot be read is passed over. To miss nothing, read the run's record first: if it has
    /// ended, this call returns all that is left.
    pub fn read(&mut self) -> Result<Vec<Entry>> {
        let unreadable = |error| Error::io("read", &self.path, &error);
        let mut reader = match File::open(&self.path) {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(Vec::new()),
            file => BufReader::new(file.map_err(unreadable)?),
        };
        reader.seek(SeekFrom::Start(self.offset)).map_err(unreadable)?;
        let (mut entries, mut line, mut offset) = (Vec::new(), Vec::new(), self.offset);
        while reader.read_until(b'\n', &mut line).map_err(unreadable)? > 0 && line.ends_with(b"\n") {
            if let Ok(entry) = serde_json::from_slice(&line) {
                entries.push(entry);
            } else if let Ok(Versioned { format }) = serde_json::from_slice(&line) {
                check_format(&self.path, format, FORMAT)?;
            }
            offset += line.len() as u64;
            line.clear();
        }
        self.offset = offset;
        Ok(entries)
    }
}
