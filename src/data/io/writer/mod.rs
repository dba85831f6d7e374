//! Writes a table of results, one batch of rows at a time, in any of the output formats.

mod arrow;
mod lines;
mod parquet;

use std::io::{self, Write};
use std::path::Path;

use self::arrow::ArrowOutput;
use self::lines::{LineWriter, TextFormat};
use self::parquet::ParquetOutput;
use crate::data::{Batch, Field};
use crate::support::error::{Error, Result};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum OutputFormat {
    Csv,
    Parquet,
    /// An Arrow IPC file.
    Arrow,
    JsonLines,
    /// One array of objects.
    Json,
    /// Columns lined up for a terminal.
    Aligned,
}

impl OutputFormat {
    pub fn of_path(path: &Path) -> Result<Self> {
        match path.extension().map(|extension| extension.to_string_lossy().to_lowercase()).as_deref() {
            Some("csv") => Ok(Self::Csv),
            Some("parquet") => Ok(Self::Parquet),
            Some("jsonl") => Ok(Self::JsonLines),
            _ => Err(Error::input(format!(
                "cannot tell how to write {}. End its name in .csv, .parquet or .jsonl",
                path.display()
            ))),
        }
    }
}

/// Takes batches that have one column for each field. The table is complete only after `finish`.
pub trait TableWriter {
    fn write(&mut self, batch: &Batch) -> io::Result<()>;

    fn finish(&mut self) -> io::Result<()>;
}

pub fn table_writer<'a>(
    out: &'a mut dyn Write,
    format: OutputFormat,
    fields: &'a [Field],
) -> Box<dyn TableWriter + 'a> {
    let text_format = match format {
        OutputFormat::Parquet => return Box::new(ParquetOutput::new(out, fields)),
        OutputFormat::Arrow => return Box::new(ArrowOutput::new(out, fields)),
        OutputFormat::Csv => TextFormat::Csv,
        OutputFormat::JsonLines => TextFormat::JsonLines,
        OutputFormat::Json => TextFormat::Json,
        OutputFormat::Aligned => TextFormat::Aligned,
    };
    Box::new(LineWriter::new(out, text_format, fields))
}
