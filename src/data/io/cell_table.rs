//! Builds a table from cells that are read one at a time, from JSON or a spreadsheet.
//!
//! Rows are gathered into blocks of dictionary-encoded columns that hold only the cells that are present. Blocks that
//! exceed the memory budget are spilled to a temporary file. Each block is one chunk of the resulting [`Source`].
//!
//! The CSV reader's [`FileStats`] infers the types and writes the warnings, and it counts in lines. A "line" here is a
//! line of JSON Lines, a JSON record or a sheet's row, whether or not it becomes a row of the table.

use std::borrow::Cow;
use std::fs::File;
use std::io;
use std::ops::Range;
use std::os::unix::fs::FileExt;

use rayon::prelude::*;
use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};

use super::content::Content;
use super::csv::{BlockSummary, CsvLayout, FileStats, SourceFormat};
use super::scan::concat_row_ranges;
use super::source::{ColumnReadSpec, OpenContext, OpenedFile, Source};
use crate::data::schema::text::{self, MissingMarkers, UnparsedCells};
use crate::data::{ProgressFn, Values};
use crate::support::error::Result;

/// A block ends when it reaches `BLOCK_ROWS` rows or `BLOCK_BYTES` bytes. Blocks are small in tests, so that small
/// files have many.
const BLOCK_ROWS: usize = if cfg!(test) { 8 } else { 1 << 14 };
const BLOCK_BYTES: usize = 16 << 20;

/// A row's cells, each with its column's position, sorted by position.
pub type SparseRow = Vec<(usize, String)>;

pub struct CellTableBuilder<'a> {
    context: &'a OpenContext<'a>,
    /// The kind of file that the cells come from, such as JSON or a spreadsheet.
    source_format: SourceFormat,
    file_stats: FileStats,
    table: CellTable,
    /// The summary of the block that is being gathered.
    block_summary: BlockSummary,
    /// That block's columns, by position. Each column has two parallel lists: the rows that have a cell in the column,
    /// and the text of those cells.
    block_columns: FxHashMap<usize, (Vec<u32>, Vec<String>)>,
    /// The memory that the block's cells take.
    block_bytes: usize,
}

struct CellTable {
    blocks: Vec<StoredCellBlock>,
    missing_markers: MissingMarkers,
    /// The temporary file and its length, once it is needed.
    spill_file: Option<(File, u64)>,
}

struct StoredCellBlock {
    row_count: usize,
    /// The columns by position. A column with no cell in this block is left out.
    columns: FxHashMap<usize, StoredColumn>,
}

enum StoredColumn {
    InMemory(SparseColumn),
    /// The column's byte range in the temporary file.
    Spilled(Range<u64>),
}

#[derive(Default, Serialize, Deserialize)]
struct SparseColumn {
    /// For each cell, the index of its row in the block.
    rows: Vec<u32>,
    cells: UnparsedCells,
}

impl<'a> CellTableBuilder<'a> {
    pub fn new(file_name: &str, layout: &CsvLayout, source_format: SourceFormat, context: &'a OpenContext<'a>) -> Self {
        let settings = context.settings();
        Self {
            context,
            source_format,
            file_stats: FileStats::new(file_name, layout, source_format, settings),
            table: CellTable {
                blocks: Vec::new(),
                missing_markers: MissingMarkers::new(&settings.missing),
                spill_file: None,
            },
            block_summary: BlockSummary::default(),
            block_columns: FxHashMap::default(),
            block_bytes: 0,
        }
    }

    /// How many lines or rows of the file have been added or skipped.
    pub fn line_count(&self) -> u64 {
        self.file_stats.line_count + self.block_summary.line_count
    }

    pub fn add_row(&mut self, cells: SparseRow) -> Result<()> {
        let row = self.block_summary.row_start_lines.len() as u32;
        self.block_summary.row_start_lines.push(self.block_summary.line_count);
        self.block_summary.line_count += 1;
        let first_cell = cells.iter().map(|(_, cell)| text::trim(cell)).find(|cell| !cell.is_empty());
        first_cell.unwrap_or_default().clone_into(&mut self.block_summary.last_row_first_cell);
        for (position, cell) in cells {
            self.block_bytes += size_of::<String>() + cell.len();
            let (rows, cells) = self.block_columns.entry(position).or_default();
            rows.push(row);
            cells.push(cell);
        }
        if self.block_summary.row_start_lines.len() >= BLOCK_ROWS || self.block_bytes >= BLOCK_BYTES {
            self.end_block()?;
        }
        Ok(())
    }

    /// Handles a sheet's row with no values. The row is kept only with `keep_empty_rows`, which prediction sets so that
    /// every input row gets a result.
    pub fn add_empty_row(&mut self) -> Result<()> {
        self.block_summary.empty_row_lines.push(self.block_summary.line_count);
        if self.context.options.keep_empty_rows {
            return self.add_row(SparseRow::new());
        }
        self.skip_line();
        Ok(())
    }

    pub fn skip_line(&mut self) {
        self.block_summary.line_count += 1;
    }

    pub fn skip_repeated_header(&mut self) {
        self.block_summary.repeated_header_lines.push(self.block_summary.line_count);
        self.skip_line();
    }

    /// Skips a malformed row, or fails if `data.bad_rows` does not allow that.
    pub fn skip_bad_row(&mut self, reason: &str) -> Result<()> {
        self.skip_line();
        let line = self.line_count();
        self.file_stats.bad_rows.add(line, reason)
    }

    pub fn finish(mut self, layout: CsvLayout, on_progress: ProgressFn) -> Result<OpenedFile> {
        self.end_block()?;
        let chunk_row_counts = self.table.blocks.iter().map(|block| block.row_count).collect();
        let opened = OpenedFile::new(self.table, chunk_row_counts, /* columns */ Vec::new());
        self.file_stats.fill_in_columns_and_warnings(opened, layout, self.source_format, self.context, on_progress)
    }

    fn end_block(&mut self) -> Result<()> {
        let (summary, missing_markers) = (std::mem::take(&mut self.block_summary), &self.table.missing_markers);
        let to_sparse_column = |(position, (rows, cells)): (usize, (Vec<u32>, Vec<String>))| {
            let cells = UnparsedCells::of(cells.iter().map(String::as_str), missing_markers);
            let type_stats = cells.gather_type_stats(rows.iter().map(|&row| summary.row_start_lines[row as usize]));
            ((position, SparseColumn { rows, cells }), (position, type_stats))
        };
        let (columns, column_stats): (Vec<_>, Vec<_>) =
            Vec::from_iter(self.block_columns.drain()).into_par_iter().map(to_sparse_column).unzip();
        let mut block = StoredCellBlock { row_count: summary.row_start_lines.len(), columns: FxHashMap::default() };
        self.file_stats.add_block(summary, column_stats)?;
        for (position, column) in columns {
            let column_bytes = size_of_val(&column.rows[..]) + column.cells.memory_bytes();
            let stored = if self.context.try_reserve_cache(column_bytes) {
                StoredColumn::InMemory(column)
            } else {
                StoredColumn::Spilled(self.table.write_spilled(&column).map_err(Content::temporary_file_error)?)
            };
            block.columns.insert(position, stored);
        }
        if block.row_count > 0 {
            self.table.blocks.push(block);
        }
        self.block_bytes = 0;
        Ok(())
    }
}

impl CellTable {
    fn write_spilled(&mut self, column: &SparseColumn) -> io::Result<Range<u64>> {
        let (file, start) = match self.spill_file.take() {
            Some(spill_file) => spill_file,
            None => (tempfile::tempfile()?, 0),
        };
        let bytes = serde_json::to_vec(column)?;
        file.write_all_at(&bytes, start)?;
        let end = start + bytes.len() as u64;
        self.spill_file = Some((file, end));
        Ok(start..end)
    }

    fn read_spilled(&self, byte_range: &Range<u64>) -> io::Result<SparseColumn> {
        let (file, _) = self.spill_file.as_ref().ok_or(io::ErrorKind::NotFound)?;
        let mut bytes = vec![0; (byte_range.end - byte_range.start) as usize];
        file.read_exact_at(&mut bytes, byte_range.start)?;
        Ok(serde_json::from_slice(&bytes)?)
    }
}

impl Source for CellTable {
    fn can_decode_row_ranges(&self) -> bool {
        true
    }

    fn read(&self, chunk: usize, rows: Range<usize>, read_specs: &[ColumnReadSpec]) -> Result<Vec<Cow<'_, Values>>> {
        let block = &self.blocks[chunk];
        let read = |ColumnReadSpec { position, parse_as }: &ColumnReadSpec| {
            let decode =
                |column: &SparseColumn| column.cells.parse_and_scatter(&column.rows, block.row_count, parse_as);
            let mut values = match block.columns.get(position) {
                Some(StoredColumn::InMemory(column)) => decode(column),
                Some(StoredColumn::Spilled(byte_range)) => {
                    decode(&self.read_spilled(byte_range).map_err(Content::temporary_file_error)?)
                }
                None => decode(&SparseColumn::default()),
            };
            self.missing_markers.set_missing_in_parsed_column(&mut values, parse_as);
            Ok(Cow::Owned(if rows.len() == block.row_count {
                values
            } else {
                concat_row_ranges(&[(&values, rows.clone())])
            }))
        };
        read_specs.iter().map(read).collect()
    }
}
