//! The sizes of the staging buffers, which a GPU holds only during the two passes that bin a table. The first pass
//! summarises the columns: it samples the numeric values and counts each category level's rows. The second pass
//! converts values to bin indices. Numeric values are held as keys, which are integers that sort in the same order.

use std::ops::Range;

use super::Gpu;
use super::sort::Sorter;
use super::summary::DistinctCount;
use super::transfer::{Transfers, UploadedColumn};
use crate::engine::memory::{Footprint, MemoryTradeoff, Purpose, Size, sizes};
use crate::engine::trees::binning::{BatchDimensions, LayoutDimensions, LevelTally, SampledRow};
use crate::support::error::Result;

/// The columns' samples are sorted and read back about this many keys at a time.
const MAX_KEYS_PER_SORT: usize = 4 << 20;
const MAX_COLUMNS_PER_SORT: usize = 4096;
/// The minimum number of rows in each piece of a batch that is uploaded in pieces.
const MIN_PIECE_ROWS: usize = 1024;
/// The largest alignment padding after each array of an upload.
const MAX_PADDING_BYTES: usize = 32;

sizes! {
    /// The buffers that summarise the numeric columns. Each column has a sample of its keys, a count of its distinct
    /// keys with a flag for missing values, and a hash set of the distinct keys.
    pub struct SummarySizes {
        samples: u64,
        distinct_counts: DistinctCount,
        hash_sets: u64,
    }
}

impl SummarySizes {
    pub fn new(numeric_column_count: usize, sample_size: usize, max_distinct: usize) -> Self {
        Self {
            samples: Purpose::Staging.buffer_size(numeric_column_count * sample_size),
            distinct_counts: Purpose::Staging.buffer_size(numeric_column_count),
            hash_sets: Purpose::Staging.buffer_size(numeric_column_count * hash_set_capacity(max_distinct)),
        }
    }
}

/// The capacity of a column's hash set of distinct values.
pub fn hash_set_capacity(max_distinct: usize) -> usize {
    (2 * max_distinct + 2).next_power_of_two()
}

/// The size of the buffer that counts the rows in each of `total_levels` category levels.
pub fn level_tallies_size(total_levels: usize) -> Size<LevelTally> {
    Purpose::Staging.buffer_size(total_levels)
}

/// The number of numeric columns that one scan of the data can summarise. The summaries get half of `available_bytes`.
/// The other half is for uploading batches, and afterwards for sorting the samples.
pub fn columns_per_summary_pass(sample_size: usize, max_distinct: usize, available_bytes: u64) -> usize {
    (available_bytes / 2 / SummarySizes::new(1, sample_size, max_distinct).footprint().bytes()).max(1) as usize
}

fn sort_footprint(column_count: usize, sample_size: usize) -> Footprint {
    Sorter::<u64>::footprint(Purpose::Staging, column_count, sample_size)
}

/// The number of columns whose samples are sorted together.
pub fn columns_per_sort(numeric_column_count: usize, sample_size: usize, available_bytes: u64) -> usize {
    let max_columns = (MAX_KEYS_PER_SORT / sample_size).min(numeric_column_count).clamp(1, MAX_COLUMNS_PER_SORT);
    (2..=max_columns).rfind(|&count| sort_footprint(count, sample_size).bytes() <= available_bytes).unwrap_or(1)
}

/// The peak memory of the first pass, which summarises the columns.
pub fn first_pass_footprint(
    numeric_column_count: usize,
    sample_size: usize,
    max_distinct: usize,
    batch: BatchDimensions,
    available_bytes: u64,
) -> Footprint {
    let summary_footprint = SummarySizes::new(numeric_column_count, sample_size, max_distinct).footprint();
    let remaining_bytes = available_bytes.saturating_sub(summary_footprint.bytes());
    // In this pass, `side_table_words` is the number of category levels in all the batch's columns.
    let counts_size = level_tallies_size(batch.side_table_words);
    let upload_footprint = counts_size.footprint()
        + UploadPlan::for_summary(batch, remaining_bytes.saturating_sub(counts_size.bytes())).footprint();
    let sorted_column_count = columns_per_sort(numeric_column_count, sample_size, remaining_bytes);
    // The upload buffers and the sort buffers are never held together, so only the larger of the two counts.
    let work_footprint = upload_footprint.peak_with_earlier(sort_footprint(sorted_column_count, sample_size));
    // The summaries may fill half of the budget. So if the work buffers do not fit beside them, the run needs a budget
    // of twice the work buffers' size, and the result is raised to at least that.
    let min_budget_bytes = if work_footprint.bytes() > remaining_bytes { 2 * work_footprint.bytes() } else { 0 };
    (summary_footprint + work_footprint).peak_with_earlier(Footprint::of(Purpose::Staging, min_budget_bytes))
}

/// How a batch is uploaded: whole, or in pieces if the whole batch does not fit.
pub struct UploadPlan {
    row_count: usize,
    rows_per_piece: usize,
    buffer_size: Size<u8>,
}

impl UploadPlan {
    /// For the first pass. Besides the values, it uploads a descriptor of each column, and the list of rows to sample.
    pub fn for_summary(batch: BatchDimensions, available_bytes: u64) -> Self {
        Self::new(batch, size_of::<SampledRow>(), batch.columns * size_of::<UploadedColumn>(), available_bytes)
    }

    /// For the second pass. Besides the values, it uploads a descriptor of each column, and each column's lookup table,
    /// which has its cut points or the bin of each of its category levels.
    pub fn for_binning(batch: BatchDimensions, layout: &LayoutDimensions, available_bytes: u64) -> Self {
        // Descriptors are indexed by feature, and the bundles of exclusive features come after the sparse features. So
        // if there are bundles, every sparse feature has an empty descriptor.
        let descriptor_count = batch.columns + if layout.bundle_count > 0 { layout.sparse_feature_count } else { 0 };
        let lookup_table_bytes = size_of::<u64>() * batch.side_table_words;
        Self::new(batch, 0, descriptor_count * size_of::<UploadedColumn>() + lookup_table_bytes, available_bytes)
    }

    /// `metadata_bytes` is the size of the descriptors and lookup tables, which are uploaded with every piece.
    fn new(batch: BatchDimensions, extra_bytes_per_row: usize, metadata_bytes: usize, available_bytes: u64) -> Self {
        // Each row is uploaded with its index in the data set, as a `u32`.
        let bytes_per_row = batch.row_bytes + size_of::<u32>() + extra_bytes_per_row;
        // Each column has up to two arrays: its values and its lookup table. Up to four more are shared by all columns.
        let max_array_count = 2 * batch.columns + 4;
        let fixed_bytes = metadata_bytes + MAX_PADDING_BYTES * max_array_count;
        let rows_that_fit = (available_bytes as usize).saturating_sub(fixed_bytes) / bytes_per_row;
        let rows_per_piece = rows_that_fit.max(MIN_PIECE_ROWS).min(batch.rows);
        let buffer_size = Purpose::Staging.buffer_size(fixed_bytes + rows_per_piece * bytes_per_row);
        Self { row_count: batch.rows, rows_per_piece, buffer_size }
    }

    fn memory_tradeoff(&self) -> Option<MemoryTradeoff> {
        (self.rows_per_piece < self.row_count).then_some(MemoryTradeoff::SmallerUploads)
    }

    pub fn footprint(&self) -> Footprint {
        self.buffer_size.footprint() + Footprint::of_tradeoff(self.memory_tradeoff())
    }

    /// Allocates the device buffer that each piece is copied to.
    pub fn allocate_buffer(&self, gpu: &Gpu, transfers: &mut Transfers) -> Result<()> {
        gpu.ledger.record_memory_tradeoffs(self.memory_tradeoff());
        transfers.reserve(self.buffer_size)
    }

    /// Each piece's range of the batch's rows.
    pub fn pieces(&self) -> impl Iterator<Item = Range<usize>> {
        (0..self.row_count)
            .step_by(self.rows_per_piece.max(1))
            .map(|first| first..self.row_count.min(first + self.rows_per_piece))
    }
}
