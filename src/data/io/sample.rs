//! Samples a large file: finds its size without reading its rows, and builds a table from evenly spaced pieces of it.

use std::path::Path;
use std::sync::Arc;

use super::content::Content;
use super::source::{OpenContext, OpenedFile, ReadExtent};
use super::{format, multi_file};
use crate::config::{FileFormat, FileSampling};
use crate::data::{Field, ProgressFn, ReadOptions, Table};
use crate::support::error::Result;
use crate::support::files;

/// A sample is made of up to this many pieces, each of which is a range of consecutive rows.
const PIECE_COUNT: usize = 16;
/// A text file's row length is not known in advance, so this many bytes are read for each requested row.
const ASSUMED_TEXT_ROW_BYTES: usize = 64;
/// A file counts as large if it is more than this many times the size of its sample.
const MAX_FILE_TO_SAMPLE_RATIO: usize = 4;
/// A Parquet or Arrow file also counts as large if it has more than this many cells for each row of its sample.
const MAX_CELLS_PER_SAMPLED_ROW: usize = 160;
/// The number of leading bytes from which a file's format is detected.
const SNIFFED_BYTES: u64 = 4096;

/// A large file that can be sampled without reading all of it.
#[derive(Debug)]
pub enum LargeFile {
    /// Parquet or Arrow, with the number of rows in each chunk (row group or record batch).
    ParquetOrArrow {
        chunk_row_counts: Vec<usize>,
        fields: Vec<Field>,
    },
    Text {
        bytes: u64,
    },
}

impl LargeFile {
    /// `None` for a file that is read in full: a small or compressed file, a workbook, or a multi-file text table.
    /// `piece_rows` is the number of rows in each piece of the sample.
    pub fn detect(path: &Path, options: &ReadOptions, piece_rows: usize) -> Result<Option<Self>> {
        if files::is_pipe_or_stdin(path) {
            return Ok(None);
        }
        let listing = multi_file::list_table_files(path)?;
        let first_file =
            Content::open(listing.as_ref().and_then(|listing| listing.files.first()).map_or(path, |first| first))?;
        let (file_start, sampled_rows) = (first_file.read(0..SNIFFED_BYTES)?, PIECE_COUNT * piece_rows);
        if matches!(format::detect_binary_format(&file_start), Some(FileFormat::Parquet | FileFormat::Arrow)) {
            let table = Table::open(path, &ReadOptions { sampling: None, ..options.clone() }, &mut |_| Ok(()))?;
            let (rows, fields) = (table.rows() as usize, table.fields());
            let is_large = rows > MAX_FILE_TO_SAMPLE_RATIO * sampled_rows
                || rows * fields.len() > MAX_CELLS_PER_SAMPLED_ROW * sampled_rows;
            return Ok(
                is_large.then_some(Self::ParquetOrArrow { chunk_row_counts: table.file.chunk_row_counts, fields })
            );
        }
        // A compressed file or a workbook has control bytes near its start.
        let is_text = file_start.iter().all(|byte| !byte.is_ascii_control() || byte.is_ascii_whitespace());
        let is_large = first_file.len() > (MAX_FILE_TO_SAMPLE_RATIO * sampled_rows * ASSUMED_TEXT_ROW_BYTES) as u64;
        Ok((listing.is_none() && is_text && is_large).then_some(Self::Text { bytes: first_file.len() }))
    }

    /// How many times larger the file is than its sample.
    pub fn file_to_sample_ratio(&self, sampling: FileSampling) -> f64 {
        match self {
            Self::ParquetOrArrow { chunk_row_counts: chunk_sizes, .. } => {
                chunk_sizes.iter().sum::<usize>() as f64
                    / sampled_rows_per_chunk(chunk_sizes, sampling).sum::<usize>() as f64
            }
            Self::Text { bytes } => {
                *bytes as f64 / (piece_indices(sampling).len() * sampling.piece_rows * ASSUMED_TEXT_ROW_BYTES) as f64
            }
        }
    }
}

/// The sample of a large file, or `None` for one that is read whole.
pub(in crate::data) fn open(path: &Path, options: &ReadOptions, on_progress: ProgressFn) -> Result<Option<OpenedFile>> {
    let Some(sampling) = options.sampling else { return Ok(None) };
    match LargeFile::detect(path, options, sampling.piece_rows)? {
        None => Ok(None),
        Some(LargeFile::ParquetOrArrow { chunk_row_counts: chunk_sizes, .. }) => {
            let full_table = Table::open(path, &ReadOptions { sampling: None, ..options.clone() }, on_progress)?;
            // Lowering a chunk's row count makes scans read only its first rows.
            Ok(Some(OpenedFile {
                chunk_row_counts: sampled_rows_per_chunk(&chunk_sizes, sampling).collect(),
                ..full_table.file
            }))
        }
        Some(LargeFile::Text { bytes: file_bytes }) => {
            let (full_file, mut text) = (Content::open(path)?, Vec::new());
            for piece in piece_indices(sampling) {
                let start = file_bytes / PIECE_COUNT as u64 * piece as u64;
                let piece_text =
                    full_file.read(start..start + (sampling.piece_rows * ASSUMED_TEXT_ROW_BYTES) as u64)?;
                // Keep only whole lines, since a piece starts and ends in the middle of one.
                let next_line_start = |newline: Option<usize>| newline.map_or(0, |offset| offset + 1);
                let first_byte = if piece == 0 { 0 } else { next_line_start(memchr::memchr(b'\n', &piece_text)) };
                let end_byte = next_line_start(memchr::memrchr(b'\n', &piece_text));
                text.extend(&piece_text[first_byte..end_byte]);
            }
            let sample = Arc::new(Content::temporary(full_file.name(), |out| out.write_all(&text))?);
            format::open(&sample, &OpenContext::new(options, ReadExtent::WholeFile), on_progress).map(Some)
        }
    }
}

/// The pieces to read: all of them, or every second one if a half-size sample was requested.
fn piece_indices(sampling: FileSampling) -> impl ExactSizeIterator<Item = usize> {
    (0..PIECE_COUNT).step_by(if sampling.skips_alternate_pieces { 2 } else { 1 })
}

/// The number of rows to take from the start of each chunk: `piece_rows` for each piece that starts in that chunk.
fn sampled_rows_per_chunk(chunk_row_counts: &[usize], sampling: FileSampling) -> impl Iterator<Item = usize> {
    let total_rows: usize = chunk_row_counts.iter().sum();
    chunk_row_counts.iter().scan(0, move |next_row, &rows| {
        let chunk_range = *next_row..*next_row + rows;
        *next_row = chunk_range.end;
        let piece_count =
            piece_indices(sampling).filter(|piece| chunk_range.contains(&(total_rows * piece / PIECE_COUNT))).count();
        Some(rows.min(piece_count * sampling.piece_rows))
    })
}
