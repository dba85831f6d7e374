//! The first pass over a CSV file. It validates and parses blocks in parallel, gathers statistics for type inference,
//! and caches the parsed columns for later scans while the memory budget lasts. A block is a range of the file that one
//! thread parses, and each block is one chunk of the resulting [`Source`].

use std::borrow::Cow;
use std::ops::Range;
use std::sync::Arc;

use polars_arrow::array::Array;
use rayon::prelude::*;

use super::block::{BlockSummary, Dialect, ParseTypes, ValidatedBlock};
use super::file_stats::FileStats;
use super::lines::{self, MAX_RECORD_BYTES};
use super::parsed::ParsedColumn;
use crate::data::io::content::Content;
use crate::data::io::scan::concat_row_ranges;
use crate::data::io::source::{ColumnReadSpec, OpenContext, ReadExtent, Source};
use crate::data::schema::text::{MissingMarkers, TypeStats};
use crate::data::{DataStep, ProgressFn, Values};
use crate::support::error::{Error, Result};

/// The minimum size of a block after the first. It is small in tests, so that small files have many blocks.
const MIN_BLOCK_BYTES: u64 = if cfg!(test) { 1 << 10 } else { 1 << 20 };
/// The minimum size of the first block, which is read as text to find the columns that polars can parse as floats.
const MIN_FIRST_BLOCK_BYTES: u64 = if cfg!(test) { 1 << 9 } else { 128 << 10 };
/// Wide tables get larger blocks, since each block has a fixed cost per column.
const BLOCK_BYTES_PER_COLUMN: u64 = if cfg!(test) { 1 } else { 4 << 10 };
const MAX_BLOCK_BYTES: u64 = 32 << 20;
/// The number of minimum-size blocks that each thread parses between two progress reports.
const BLOCKS_PER_THREAD: u64 = 32;

pub struct CsvFile {
    content: Arc<Content>,
    dialect: Dialect,
    /// The texts, such as `-999`, that `data.missing` lists as missing values. If there are any, every column is parsed
    /// as text.
    missing_markers: MissingMarkers,
    /// The column types that make polars parse every column as text.
    text_types: ParseTypes,
    /// `None` until the first block has been read, and always `None` if there are `missing_markers`.
    guessed_types: Option<GuessedTypes>,
    blocks: Vec<BlockEntry>,
}

/// The column types guessed from the first block.
struct GuessedTypes {
    types: ParseTypes,
    /// For each column, whether it is parsed as floats rather than as text.
    is_float: Vec<bool>,
}

/// A block's byte range in the file, and its parsed columns if they are cached.
struct BlockEntry {
    byte_range: Range<u64>,
    row_count: usize,
    cached_columns: Option<Vec<ParsedColumn>>,
}

struct ParsedBlock {
    /// The byte offset in the file from which the block was parsed.
    start: u64,
    summary: BlockSummary,
    columns: Vec<ParsedColumn>,
    column_stats: Vec<TypeStats>,
}

impl CsvFile {
    /// Runs the first pass. `start` is the byte offset at which the rows begin.
    pub fn run_first_pass(
        content: Arc<Content>,
        dialect: Dialect,
        start: u64,
        file_stats: &mut FileStats,
        context: &OpenContext,
        on_progress: ProgressFn,
    ) -> Result<Self> {
        let (end, column_count) = (content.len(), dialect.column_count as u64);
        let (missing_markers, text_types) =
            (MissingMarkers::new(&context.settings().missing), ParseTypes::new(&vec![None; dialect.column_count]));
        let mut file = Self { content, dialect, missing_markers, text_types, guessed_types: None, blocks: Vec::new() };
        let block_bytes = (column_count * BLOCK_BYTES_PER_COLUMN).clamp(MIN_BLOCK_BYTES, MAX_BLOCK_BYTES);
        let first_block_bytes = MIN_FIRST_BLOCK_BYTES.max(block_bytes / 8);
        on_progress(DataStep::CheckingRows.progress(start, end))?;
        let mut next_row_offset = file.add_block(
            start..end.min(start + first_block_bytes),
            /* speculative */ None,
            file_stats,
            context,
        )?;
        if context.read_extent == ReadExtent::Preview {
            return Ok(file);
        }
        // Each column that certainly holds floats gets the text, such as `NA`, that polars must read as missing. Any
        // other column gets `None`.
        let float_missing_markers: Vec<_> =
            file_stats.resolve_decimal_marks().iter().map(TypeStats::missing_marker_if_floats).collect();
        file.guessed_types = file.missing_markers.is_empty().then(|| GuessedTypes {
            types: ParseTypes::new(&float_missing_markers),
            is_float: float_missing_markers.iter().map(Option::is_some).collect(),
        });

        // The rest of the file is cut at equal intervals, and a block has the rows that start between two cuts. The
        // cuts depend only on the file, never on the number of threads.
        let cut_offsets: Vec<_> = (next_row_offset..end).step_by(block_bytes as usize).collect();
        let block_end = |cut_offset: u64| end.min(cut_offset + block_bytes);
        let blocks_per_batch =
            rayon::current_num_threads() * (BLOCKS_PER_THREAD * MIN_BLOCK_BYTES / block_bytes).max(1) as usize;
        for batch_cut_offsets in cut_offsets.chunks(blocks_per_batch) {
            on_progress(DataStep::CheckingRows.progress(next_row_offset, end))?;
            // Blocks are parsed speculatively, assuming that a row starts after the first line break that follows the
            // cut. That holds unless the line break is inside quotes, in which case `add_block` parses the block again
            // from the correct offset.
            let parse_speculatively = |&cut_offset: &u64| {
                let guessed_start = lines::next_line_start(&file.content, cut_offset).ok()??;
                file.parse_block(guessed_start..block_end(cut_offset)).ok()
            };
            let speculative_blocks: Vec<_> =
                batch_cut_offsets.par_iter().with_max_len(1).map(parse_speculatively).collect();
            for (&cut_offset, speculative) in batch_cut_offsets.iter().zip(speculative_blocks) {
                next_row_offset =
                    file.add_block(next_row_offset..block_end(cut_offset), speculative, file_stats, context)?;
            }
        }
        Ok(file)
    }

    pub fn chunk_row_counts(&self) -> Vec<usize> {
        self.blocks.iter().map(|block| block.row_count).collect()
    }

    /// Adds the rows that start in `range`, and returns the offset of the next row. `speculative` is the block as
    /// parsed from a guessed start. It is used only if the guess was `range.start`.
    fn add_block(
        &mut self,
        range: Range<u64>,
        speculative: Option<ParsedBlock>,
        file_stats: &mut FileStats,
        context: &OpenContext,
    ) -> Result<u64> {
        if range.is_empty() {
            return Ok(range.start);
        }
        let ParsedBlock { start, summary, columns, column_stats } = speculative
            .filter(|speculative| speculative.start == range.start)
            .map_or_else(|| self.parse_block(range.clone()), Ok)?;
        let (byte_range, row_count) = (start..start + summary.byte_count as u64, summary.row_start_lines.len());
        file_stats.add_block(summary, column_stats.into_iter().enumerate())?;
        // `parse_block` stops short of the range's end only if it reaches a row whose end it cannot find.
        if byte_range.end < range.end {
            return Err(lines::row_too_long_error(&self.content, file_stats.line_count + 1));
        }
        let fits_in_cache =
            context.try_reserve_cache(columns.iter().map(|column| column.memory_bytes(row_count)).sum());
        self.blocks.extend((row_count > 0).then(|| BlockEntry {
            byte_range: byte_range.clone(),
            row_count,
            cached_columns: fits_in_cache.then_some(columns),
        }));
        Ok(byte_range.end)
    }

    /// Reads, validates and parses the rows that start in `range`, and gathers their type statistics.
    fn parse_block(&self, range: Range<u64>) -> Result<ParsedBlock> {
        let range_bytes = range.end.saturating_sub(range.start);
        // The last row may end past `range`, so read further, and retry with more if that is not enough.
        let mut extra_bytes = MIN_BLOCK_BYTES / 64;
        loop {
            let (text, reaches_file_end) =
                lines::read_complete_lines(&self.content, range.start, range_bytes + extra_bytes)?;
            let can_read_more = !reaches_file_end && extra_bytes < MAX_RECORD_BYTES;
            let Some(block) = self.dialect.validate_block(&text, range_bytes as usize, can_read_more) else {
                extra_bytes *= 4;
                continue;
            };
            str::from_utf8(&text[..block.summary.byte_count]).map_err(|_| lines::not_utf8_error(&self.content))?;
            let columns = self.parse_with_guessed_types(&block, &(0..self.dialect.column_count).collect::<Vec<_>>())?;
            // There are no guessed types yet during the first block. The other threads are idle then, so its columns
            // are processed in parallel.
            let min_columns_per_task = if self.guessed_types.is_some() { usize::MAX } else { 1 };
            let column_stats = columns
                .par_iter()
                .with_min_len(min_columns_per_task)
                .map(|column| column.gather_type_stats(&block.summary.row_start_lines))
                .collect();
            return Ok(ParsedBlock { start: range.start, summary: block.summary, columns, column_stats });
        }
    }

    /// Parses the columns at `positions` with the guessed types. If the block does not fit those types, polars parses
    /// the columns as text instead.
    fn parse_with_guessed_types(&self, block: &ValidatedBlock, positions: &[usize]) -> Result<Vec<ParsedColumn>> {
        let has_rows = !block.summary.row_start_lines.is_empty();
        let Some(GuessedTypes { types, is_float }) = self.guessed_types.as_ref().filter(|_| has_rows) else {
            return self.parse_text(block, positions);
        };
        // This gives `None` if a column's floats are so large that its text is needed to keep every digit.
        let to_parsed = |arrays: Vec<_>| {
            arrays
                .into_iter()
                .zip(positions)
                .map(|(array, &position)| ParsedColumn::from_array(array, is_float[position]))
                .collect()
        };
        match self.dialect.parse(block, types, positions).ok().and_then(to_parsed) {
            Some(columns) => Ok(columns),
            None => to_parsed(self.parse_string_arrays(block, positions)?).ok_or_else(|| self.content.changed_error()),
        }
    }

    fn parse_text(&self, block: &ValidatedBlock, positions: &[usize]) -> Result<Vec<ParsedColumn>> {
        let arrays = self.parse_string_arrays(block, positions)?;
        let columns: Option<_> =
            arrays.par_iter().map(|array| ParsedColumn::of_text(array.as_ref(), &self.missing_markers)).collect();
        columns.ok_or_else(|| self.content.changed_error())
    }

    fn parse_string_arrays(&self, block: &ValidatedBlock, positions: &[usize]) -> Result<Vec<Box<dyn Array>>> {
        let arrays = self.dialect.parse(block, &self.text_types, positions);
        arrays.map_err(|error| Error::other(format!("cannot parse rows that were well formed: {error}")))
    }

    /// Parses a block again to fill in the entries of `columns` that are `None`. The cache could not supply those,
    /// either because the block is not cached, or because the requested type needs the cells' original text.
    fn reparse_uncached(
        &self,
        entry: &BlockEntry,
        read_specs: &[ColumnReadSpec],
        columns: &mut [Option<Cow<Values>>],
    ) -> Result<()> {
        let text = self.content.read(entry.byte_range.clone())?;
        let block = self.dialect.validate_block(&text, text.len(), /* file_continues */ false);
        let block = block
            .filter(|block| block.summary.row_start_lines.len() == entry.row_count && str::from_utf8(&text).is_ok());
        let block = block.ok_or_else(|| self.content.changed_error())?;
        // There are up to two attempts. An uncached block is first parsed with the guessed types, and any column that
        // is still `None` is then parsed as text. For a cached block, the guessed types would only give the cached
        // columns again, so it is parsed as text at once.
        let first_attempt_is_text = entry.cached_columns.is_some();
        for as_text in [first_attempt_is_text, true] {
            let mut uncached_columns: Vec<_> =
                read_specs.iter().zip(columns.iter_mut()).filter(|(_, values)| values.is_none()).collect();
            let mut positions: Vec<_> = uncached_columns.iter().map(|(read_spec, _)| read_spec.position).collect();
            positions.sort_unstable();
            positions.dedup();
            if positions.is_empty() {
                break;
            }
            let parsed = if as_text {
                self.parse_text(&block, &positions)
            } else {
                self.parse_with_guessed_types(&block, &positions)
            }?;
            for (read_spec, values) in &mut uncached_columns {
                let column = &parsed[positions.partition_point(|&position| position < read_spec.position)];
                **values = column.convert(&read_spec.parse_as).map(|values| Cow::Owned(values.into_owned()));
            }
        }
        Ok(())
    }
}

impl Source for CsvFile {
    fn read(&self, chunk: usize, rows: Range<usize>, read_specs: &[ColumnReadSpec]) -> Result<Vec<Cow<'_, Values>>> {
        let entry = &self.blocks[chunk];
        let from_cache = |read_spec: &ColumnReadSpec| {
            entry.cached_columns.as_ref()?[read_spec.position].convert(&read_spec.parse_as)
        };
        let mut columns: Vec<_> = read_specs.iter().map(from_cache).collect();
        if columns.iter().any(Option::is_none) {
            self.reparse_uncached(entry, read_specs, &mut columns)?;
        }
        let columns = columns.into_iter().flatten().zip(read_specs).map(|(mut values, read_spec)| {
            if !self.missing_markers.is_empty() {
                self.missing_markers.set_missing_in_parsed_column(values.to_mut(), &read_spec.parse_as);
            }
            values
        });
        Ok(match rows.len() == entry.row_count {
            true => columns.collect(),
            false => columns.map(|values| Cow::Owned(concat_row_ranges(&[(&values, rows.clone())]))).collect(),
        })
    }
}
