//! Scans a file in batches, and passes each batch to a callback, the *visitor*. The file's chunks, such as Parquet row
//! groups, are decoded in parallel, one batch ahead of the visitor. The decoded chunks are then split or concatenated
//! into batches of the requested size.
//!
//! A *span* is a range of one chunk's rows that is decoded at once: either the whole chunk, or a *slice* of a large
//! chunk.

use std::borrow::Cow;
use std::collections::VecDeque;
use std::ops::Range;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc;

use rayon::prelude::*;

use super::source::{ColumnReadSpec, OpenedFile};
use crate::data::interner::Interner;
use crate::data::{Batch, Values};
use crate::support::error::{Error, Result};
use crate::support::host_memory::host_memory;
use crate::support::slices::split_by_lengths;

/// The size of a batch, unless the caller chooses its number of rows.
const BATCH_BYTES: usize = 128 << 20;
/// This limit keeps progress reports frequent and cancellation quick when few columns are read.
const MAX_BATCH_ROWS: usize = 4 << 20;
/// A typical number of rows in a Parquet page. A large chunk is decoded in slices, and slices shorter than this would
/// decompress each page several times.
const PARQUET_PAGE_ROWS: usize = 1 << 18;
/// The limit on a slice's size. To stay within it, a wide table's Parquet pages are decompressed several times.
const MAX_SLICE_BYTES: usize = 3 * BATCH_BYTES;
/// Chunks with this many rows on average are large enough to be batches by themselves.
const MIN_MEAN_ROWS_FOR_CHUNK_BATCHES: usize = 1 << 18;

/// How a scan divides its rows into batches.
#[derive(Clone, Copy)]
pub enum BatchSize {
    /// Every batch but the last has this many rows. `None` chooses the number from the size of a row.
    Rows(Option<usize>),
    /// If the file's chunks are large, each is a batch, which saves copying them. Otherwise like `Rows(None)`.
    Chunks,
}

/// How a scan decodes its spans and divides them into batches.
struct BatchPlan {
    /// The number of rows in each batch, in order.
    batch_lengths: Box<dyn Iterator<Item = usize> + Send>,
    /// When too few rows are decoded for the next batch, spans are decoded in parallel until this many rows are ready.
    rows_per_decode: usize,
    /// How many batches may wait for the visitor, besides the one that is being decoded.
    max_queued_batches: usize,
    /// Whether the buffers of a visited batch are used again for a later one.
    reuses_buffers: bool,
}

impl BatchPlan {
    fn new(batch_size: BatchSize, chunk_row_counts: &[usize], spans: &Spans, row_bytes: usize) -> Self {
        match batch_size {
            BatchSize::Chunks if chunks_can_be_batches(chunk_row_counts, row_bytes) => {
                Self::one_batch_per_span(chunk_row_counts, spans, row_bytes)
            }
            BatchSize::Chunks | BatchSize::Rows(None) => {
                Self::equal_batches(chunk_row_counts, spans, default_batch_rows(chunk_row_counts, row_bytes))
            }
            BatchSize::Rows(Some(batch_rows)) => Self::equal_batches(chunk_row_counts, spans, batch_rows),
        }
    }

    fn one_batch_per_span(chunk_row_counts: &[usize], spans: &Spans, row_bytes: usize) -> Self {
        let rows_per_decode = (BATCH_BYTES / row_bytes).max(1);
        let span_lengths: Vec<_> = spans.iter().map(|(_, rows)| rows.len()).collect();
        Self {
            batch_lengths: Box::new(span_lengths.into_iter()),
            rows_per_decode,
            // Chunks that were decoded together wait in the queue, while the next ones are decoded.
            max_queued_batches: rows_per_decode / mean_chunk_rows(chunk_row_counts),
            reuses_buffers: false,
        }
    }

    /// Every batch but the last has `batch_rows` rows.
    fn equal_batches(chunk_row_counts: &[usize], spans: &Spans, batch_rows: usize) -> Self {
        let batch_rows = batch_rows.max(1);
        let total_rows: usize = spans.iter().map(|(_, rows)| rows.len()).sum();
        let batch_starts = (0..total_rows).step_by(batch_rows);
        Self {
            batch_lengths: Box::new(batch_starts.map(move |start| batch_rows.min(total_rows - start))),
            rows_per_decode: batch_rows,
            max_queued_batches: 0,
            // A chunk that fills a batch is passed on without copying, so it needs no recycled buffers.
            reuses_buffers: chunk_row_counts.first().is_some_and(|&rows| rows < batch_rows),
        }
    }
}

/// Spans in the file's order. Each is `(chunk, rows within the chunk)`.
type Spans = VecDeque<(usize, Range<usize>)>;

/// Visits `rows` in batches. Each batch has one column for each of `requests`. If `visit` does not take a batch's
/// columns, their memory is reused, which is faster than allocating.
pub fn scan(
    file: &OpenedFile,
    rows: Range<usize>,
    requests: &[ColumnReadSpec],
    batch_size: BatchSize,
    visit: &mut dyn FnMut(&mut Batch) -> Result<()>,
) -> Result<()> {
    let row_bytes = row_bytes(requests);
    let spans = plan_spans(file, &rows, row_bytes);
    let BatchPlan { batch_lengths, rows_per_decode, max_queued_batches, reuses_buffers } =
        BatchPlan::new(batch_size, &file.chunk_row_counts, &spans, row_bytes);
    // This is set once the visitor has finished or failed, so that the reading thread stops decoding.
    let is_abandoned = AtomicBool::new(false);
    let (spare_buffer_sender, spare_buffers) = mpsc::sync_channel(1);
    let batches = Batches {
        file,
        requests,
        batch_lengths,
        rows_per_decode,
        unread_spans: spans,
        decoded_spans: VecDeque::new(),
        next_row: rows.start as u64,
        is_abandoned: &is_abandoned,
        spare_buffers,
    };
    if rows.len() <= rows_per_decode {
        // All the rows are decoded at once. There is nothing to read ahead, so a thread would only add to the time.
        return batches.into_iter().try_for_each(|batch| visit(&mut batch?));
    }
    std::thread::scope(|scope| {
        // One batch is visited while the next is decoded.
        let (sender, receiver) = mpsc::sync_channel(max_queued_batches);
        scope.spawn(move || batches.into_iter().try_for_each(|batch| sender.send(batch)).is_ok());
        let result = receiver.into_iter().try_for_each(|batch| {
            let mut batch = batch?;
            visit(&mut batch)?;
            if reuses_buffers {
                spare_buffer_sender.try_send(batch.columns).ok();
            }
            Ok(())
        });
        is_abandoned.store(true, Ordering::Relaxed);
        result
    })
}

/// Divides the file into spans, for work that does not need batches and may read the rows in any order. Each is
/// `(first row in the file, chunk, rows within the chunk)`.
pub fn list_spans(file: &OpenedFile, requests: &[ColumnReadSpec]) -> Vec<(u64, usize, Range<usize>)> {
    let spans = plan_spans(file, &(0..file.rows() as usize), row_bytes(requests)).into_iter();
    spans
        .scan(0, |next_row, (chunk, rows)| {
            Some((std::mem::replace(next_row, *next_row + rows.len() as u64), chunk, rows))
        })
        .collect()
}

fn row_bytes(requests: &[ColumnReadSpec]) -> usize {
    requests.iter().map(|request| request.parse_as.bytes_per_row()).sum::<usize>().max(1)
}

/// Returns how many columns to read at once, for work that treats each column separately. The number is chosen so that
/// those columns of the largest chunk take about `BATCH_BYTES`, but is at least one for each thread. A wide table in a
/// single row group is therefore never held in memory in full.
pub fn max_columns_per_scan(chunk_row_counts: &[usize]) -> usize {
    let column_bytes = chunk_row_counts.iter().max().map_or(0, |rows| rows * size_of::<f64>());
    (BATCH_BYTES / column_bytes.max(1)).max(rayon::current_num_threads())
}

/// The default limit on the rows in a batch. `data.batch_rows` overrides it.
pub fn max_batch_rows(row_bytes: usize) -> usize {
    (BATCH_BYTES / row_bytes.max(1)).min(MAX_BATCH_ROWS)
}

/// The number of rows in a slice of a large Parquet row group. If a batch has more rows than this, slices have the size
/// of a batch instead.
pub fn max_slice_rows(row_bytes: usize) -> usize {
    PARQUET_PAGE_ROWS.min(MAX_SLICE_BYTES / row_bytes.max(1))
}

fn mean_chunk_rows(chunk_row_counts: &[usize]) -> usize {
    chunk_row_counts.iter().sum::<usize>() / chunk_row_counts.len().max(1)
}

/// Whether the chunks are neither too small nor too large to be batches.
fn chunks_can_be_batches(chunk_row_counts: &[usize], row_bytes: usize) -> bool {
    mean_chunk_rows(chunk_row_counts) >= MIN_MEAN_ROWS_FOR_CHUNK_BATCHES
        && chunk_row_counts.iter().all(|&rows| rows <= max_batch_rows(row_bytes))
}

/// If the first chunk fits in a batch, the batch size is a multiple of that chunk's size, since a batch that is exactly
/// one chunk is never copied.
fn default_batch_rows(chunk_row_counts: &[usize], row_bytes: usize) -> usize {
    let rows = max_batch_rows(row_bytes);
    match chunk_row_counts.first() {
        Some(&chunk_rows) if (1..=rows).contains(&chunk_rows) => rows - rows % chunk_rows,
        _ => rows,
    }
}

/// The most rows to decode at once. A chunk larger than a batch is decoded in slices. Some formats must decode the
/// whole chunk to get any slice of it. Their slices are made as large as a quarter of the free memory allows.
fn max_span_rows(file: &OpenedFile, row_bytes: usize) -> usize {
    let batch_rows = (BATCH_BYTES / row_bytes).max(1);
    let every_chunk_fits_in_batch = file.chunk_row_counts.iter().all(|&rows| rows <= batch_rows);
    if file.source.is_sparse() || every_chunk_fits_in_batch {
        return batch_rows;
    }
    let preferred_slice_rows = if file.source.can_decode_row_ranges() { max_slice_rows(row_bytes) } else { usize::MAX };
    preferred_slice_rows.min(free_memory_bytes() / 4 / row_bytes).max(batch_rows)
}

/// Divides `row_range`, which is numbered from the start of the file, into spans to decode.
fn plan_spans(file: &OpenedFile, row_range: &Range<usize>, row_bytes: usize) -> Spans {
    let max_span_rows = max_span_rows(file, row_bytes);
    let mut chunk_first_row = 0;
    let spans_of_chunk = |(chunk, &row_count): (usize, &usize)| {
        let to_chunk_row = |file_row: usize| file_row.saturating_sub(chunk_first_row).min(row_count);
        let [from, to] = [row_range.start, row_range.end].map(to_chunk_row);
        chunk_first_row += row_count;
        (from..to).step_by(max_span_rows).map(move |start| (chunk, start..to.min(start + max_span_rows)))
    };
    file.chunk_row_counts.iter().enumerate().flat_map(spans_of_chunk).collect()
}

/// The host's free memory in bytes, or 0 if it is unknown.
pub fn free_memory_bytes() -> usize {
    host_memory().map_or(0, |memory| memory.free as usize)
}

/// Copies any borrowed columns in parallel. If there are none, it avoids the cost of starting parallel work.
fn into_owned(columns: Vec<Cow<'_, Values>>) -> Vec<Values> {
    if columns.iter().all(|column| matches!(column, Cow::Owned(_))) {
        return columns.into_iter().map(Cow::into_owned).collect();
    }
    columns.into_par_iter().map(Cow::into_owned).collect()
}

struct DecodedSpan<'a> {
    columns: Vec<Cow<'a, Values>>,
    /// The rows of `columns` that have not yet been put in a batch.
    remaining_rows: Range<usize>,
}

/// An iterator that decodes spans as they are needed, and assembles their rows into batches.
struct Batches<'a> {
    file: &'a OpenedFile,
    requests: &'a [ColumnReadSpec],
    /// The number of rows in each remaining batch.
    batch_lengths: Box<dyn Iterator<Item = usize> + Send>,
    rows_per_decode: usize,
    unread_spans: Spans,
    decoded_spans: VecDeque<DecodedSpan<'a>>,
    next_row: u64,
    /// Whether the visitor has finished or failed, so that no more batches are needed.
    is_abandoned: &'a AtomicBool,
    /// The columns of batches that have been visited, whose memory can be reused.
    spare_buffers: mpsc::Receiver<Vec<Values>>,
}

impl Iterator for Batches<'_> {
    type Item = Result<Batch>;

    fn next(&mut self) -> Option<Result<Batch>> {
        let batch_rows = self.batch_lengths.next()?;
        if let Err(error) = self.decode_for_batch(batch_rows) {
            // The rows that failed are lost, so no later batch can be made.
            self.batch_lengths = Box::new(std::iter::empty());
            return Some(Err(error));
        }
        Some(Ok(self.take_batch(batch_rows)))
    }
}

impl Batches<'_> {
    /// Decodes more spans, unless `batch_rows` rows are ready.
    fn decode_for_batch(&mut self, batch_rows: usize) -> Result<()> {
        let mut ready_rows: usize = self.decoded_spans.iter().map(|decoded| decoded.remaining_rows.len()).sum();
        if ready_rows >= batch_rows {
            return Ok(());
        }
        let mut spans = Vec::new();
        while ready_rows < self.rows_per_decode
            && let Some((chunk, rows)) = self.unread_spans.pop_front()
        {
            ready_rows += rows.len();
            spans.push((chunk, rows));
        }
        let file = self.file;
        let decode = |(chunk, rows): (usize, Range<usize>)| {
            if self.is_abandoned.load(Ordering::Relaxed) {
                return Err(Error::Interrupted);
            }
            Ok(DecodedSpan { remaining_rows: 0..rows.len(), columns: file.read(chunk, rows, self.requests)? })
        };
        let results: Vec<_> = spans.into_par_iter().map(decode).collect();
        for result in results {
            self.decoded_spans.push_back(result?);
        }
        Ok(())
    }

    /// Makes a batch from the next `row_count` decoded rows.
    fn take_batch(&mut self, row_count: usize) -> Batch {
        let first_row = self.next_row;
        self.next_row += row_count as u64;
        let spare_buffers = self.spare_buffers.try_recv().unwrap_or_default();
        let is_exactly_this_batch = |decoded: &mut DecodedSpan| decoded.remaining_rows == (0..row_count);
        if let Some(whole_span) = self.decoded_spans.pop_front_if(is_exactly_this_batch) {
            return Batch { first_row, rows: row_count, columns: into_owned(whole_span.columns) };
        }
        // A segment is a span's columns, and the range of their rows that goes into this batch.
        let (mut needed_count, mut segments) = (row_count, Vec::new());
        for decoded in &mut self.decoded_spans {
            let (start, taken_count) = (decoded.remaining_rows.start, decoded.remaining_rows.len().min(needed_count));
            segments.push((&decoded.columns, start..start + taken_count));
            decoded.remaining_rows.start += taken_count;
            needed_count -= taken_count;
        }
        let concat_column = |(column, spare_buffer): (usize, Option<Values>)| {
            let column_segments: Vec<_> =
                segments.iter().map(|(columns, rows)| (&*columns[column], rows.clone())).collect();
            concat_into(spare_buffer, &column_segments)
        };
        let mut spare_buffers: Vec<_> = spare_buffers.into_iter().map(Some).collect();
        spare_buffers.resize(self.requests.len(), None);
        let columns = spare_buffers.into_par_iter().enumerate().map(concat_column).collect();
        let exhausted_spans: VecDeque<_>;
        (exhausted_spans, self.decoded_spans) =
            self.decoded_spans.drain(..).partition(|decoded| decoded.remaining_rows.is_empty());
        // Freeing the distinct strings of text columns is slow, so it is done in parallel.
        exhausted_spans.into_par_iter().for_each(drop);
        Batch { first_row, rows: row_count, columns }
    }
}

/// Concatenates row ranges of one column. All must have the same [`Values`] variant.
pub fn concat_row_ranges(segments: &[(&Values, Range<usize>)]) -> Values {
    concat_into(None, segments)
}

/// Concatenates row ranges of one column. Numbers go into the memory of `spare_buffer`, if it has the same type.
fn concat_into(spare_buffer: Option<Values>, segments: &[(&Values, Range<usize>)]) -> Values {
    fn refill<T: Copy>(mut numbers: Vec<T>, segments: &[&[T]]) -> Vec<T> {
        numbers.clear();
        numbers.reserve_exact(segments.iter().map(|segment| segment.len()).sum());
        segments.iter().for_each(|segment| numbers.extend_from_slice(segment));
        numbers
    }
    let (mut f32_segments, mut f64_segments, mut i64_segments) = (Vec::new(), Vec::new(), Vec::new());
    let mut text_segments = Vec::new();
    for (values, rows) in segments {
        match values {
            Values::F32(numbers) => f32_segments.push(&numbers[rows.clone()]),
            Values::F64(numbers) => f64_segments.push(&numbers[rows.clone()]),
            Values::I64(numbers) => i64_segments.push(&numbers[rows.clone()]),
            Values::Text { codes, levels } => text_segments.push((&codes[rows.clone()], &levels[..])),
        }
    }
    match (segments.first().map(|(values, _)| values), spare_buffer) {
        (Some(Values::F32(_)), Some(Values::F32(spare_buffer))) => Values::F32(refill(spare_buffer, &f32_segments)),
        (Some(Values::F64(_)), Some(Values::F64(spare_buffer))) => Values::F64(refill(spare_buffer, &f64_segments)),
        (Some(Values::I64(_)), Some(Values::I64(spare_buffer))) => Values::I64(refill(spare_buffer, &i64_segments)),
        (Some(Values::F32(_)), _) => Values::F32(f32_segments.concat()),
        (Some(Values::F64(_)), _) => Values::F64(f64_segments.concat()),
        (Some(Values::I64(_)), _) => Values::I64(i64_segments.concat()),
        _ => concat_texts(&text_segments),
    }
}

/// Concatenates segments of dictionary-encoded text. Each segment has its codes and its own levels (the dictionary's
/// strings). The result has only the levels that occur, in order of first appearance.
fn concat_texts(segments: &[(&[u32], &[String])]) -> Values {
    let renumbered: Vec<_> = segments.par_iter().map(|&(codes, levels)| compact_levels(codes, levels)).collect();
    let mut interner = Interner::default();
    // This has a code for each used level of each segment. Equal strings get the same code in every segment.
    let mut merged_codes =
        interner.intern(&Vec::from_iter(renumbered.iter().flat_map(|(_, used_levels)| used_levels).copied()));
    let code_maps_by_segment =
        split_by_lengths(&mut merged_codes, renumbered.iter().map(|(_, used_levels)| used_levels.len()));
    let recoded: Vec<_> = (renumbered.into_par_iter().zip(code_maps_by_segment))
        .map(|((mut codes, _), merged_code_of)| {
            codes
                .iter_mut()
                .for_each(|code| *code = *merged_code_of.get(*code as usize).unwrap_or(&Values::MISSING_CODE));
            codes
        })
        .collect();
    Values::Text { codes: recoded.concat(), levels: interner.into_texts() }
}

/// Drops the unused levels. Returns the renumbered codes, and the remaining levels in order of first appearance.
fn compact_levels<'a>(codes: &[u32], levels: &'a [String]) -> (Vec<u32>, Vec<&'a str>) {
    // Maps each old code to its new code plus one. Zero means unseen, so the memory of unused levels is never touched.
    let (mut new_codes_plus_one, mut used_levels) = (vec![0; levels.len()], Vec::new());
    let new_code = |&old_code: &u32| {
        let Some(code_plus_one) = new_codes_plus_one.get_mut(old_code as usize) else { return Values::MISSING_CODE };
        if *code_plus_one == 0 {
            used_levels.push(levels[old_code as usize].as_str());
            *code_plus_one = used_levels.len() as u32;
        }
        *code_plus_one - 1
    };
    let codes = codes.iter().map(new_code).collect();
    (codes, used_levels)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_large_chunks_become_batches() {
        let batch_lengths = |batch_size, chunk_row_counts: &[usize]| {
            let spans = chunk_row_counts.iter().map(|&rows| 0..rows).enumerate().collect();
            Vec::from_iter(BatchPlan::new(batch_size, chunk_row_counts, &spans, size_of::<f64>()).batch_lengths)
        };
        assert_eq!(batch_lengths(BatchSize::Chunks, &[300_000, 400_000]), [300_000, 400_000]);
        assert_eq!(batch_lengths(BatchSize::Chunks, &[300, 400]), [700]);
        assert_eq!(batch_lengths(BatchSize::Rows(None), &[300_000, 400_000]), [700_000]);
        assert_eq!(batch_lengths(BatchSize::Rows(Some(250)), &[300, 400]), [250, 250, 200]);
        assert!(batch_lengths(BatchSize::Chunks, &[]).is_empty());
    }

    #[test]
    fn slice_rows_are_limited_by_page_size_and_memory() {
        let [narrow_row_bytes, wide_row_bytes] = [28, 2048].map(|columns| columns * size_of::<f32>());
        assert_eq!(max_slice_rows(narrow_row_bytes), 262_144);
        assert_eq!(max_slice_rows(wide_row_bytes), 3 * max_batch_rows(wide_row_bytes));
    }
}
