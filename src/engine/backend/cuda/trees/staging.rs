//! The sizes of the buffers that a GPU holds only while a table is summarised and binned.

use std::ops::Range;

use super::Gpu;
use super::sort::Sorter;
use super::summary::DistinctCount;
use super::transfer::{Transfers, UploadedColumn};
use crate::engine::memory::{Footprint, MemorySaving, Purpose, Size, sizes};
use crate::engine::trees::binning::{BatchDimensions, LayoutDimensions, LevelCount, Pick};
use crate::support::error::Result;

/// Samples are sorted and read back this many keys at a time.
const SORTED_AT_ONCE: usize = 4 << 20;
const LEAST_PIECE_ROWS: usize = 1024;
/// The most alignment padding after each array of an upload. An upload has two arrays per column, and four more.
const PADDING: usize = 32;

sizes! {
    /// For each numeric column: its sample, its count of distinct keys with a flag for missing values, and its hash
    /// set of keys.
    pub struct SummarySizes {
        samples: u64,
        distincts: DistinctCount,
        sets: u64,
    }
}

impl SummarySizes {
    pub fn new(numbers: usize, sample_rows: usize, max_distinct: usize) -> Self {
        Self {
            samples: Purpose::Staging.of(numbers * sample_rows),
            distincts: Purpose::Staging.of(numbers),
            sets: Purpose::Staging.of(numbers * set_slots(max_distinct)),
        }
    }
}

pub fn set_slots(max_distinct: usize) -> usize {
    (2 * max_distinct + 2).next_power_of_two()
}

pub fn level_counts(levels: usize) -> Size<LevelCount> {
    Purpose::Staging.of(levels)
}

/// The number of columns to summarise in one pass. Summaries get half of `available_bytes`, and batches or sorting get the
/// rest.
pub fn summarised_at_once(sample_rows: usize, max_distinct: usize, available_bytes: u64) -> usize {
    (available_bytes / 2 / SummarySizes::new(1, sample_rows, max_distinct).footprint().bytes()).max(1) as usize
}

fn sorting(at_once: usize, sample_rows: usize) -> Footprint {
    Sorter::<u64>::footprint(Purpose::Staging, at_once, sample_rows)
}

/// The number of columns whose samples are sorted together.
pub fn sorted_at_once(numbers: usize, sample_rows: usize, available_bytes: u64) -> usize {
    let most = (SORTED_AT_ONCE / sample_rows).min(numbers).clamp(1, 4096);
    (2..=most).rfind(|&count| sorting(count, sample_rows).bytes() <= available_bytes).unwrap_or(1)
}

/// The peak memory of the first pass.
pub fn first_pass(
    numbers: usize,
    sample_rows: usize,
    max_distinct: usize,
    load: BatchDimensions,
    available_bytes: u64,
) -> Footprint {
    let held = SummarySizes::new(numbers, sample_rows, max_distinct).footprint();
    let (left, counts) = (available_bytes.saturating_sub(held.bytes()), level_counts(load.table_words));
    let reading = counts.footprint() + Upload::to_summarise(load, left.saturating_sub(counts.bytes())).footprint();
    let rest = reading.after(sorting(sorted_at_once(numbers, sample_rows, left), sample_rows));
    // Summaries may fill half of the budget. So if the rest does not fit, the run needs twice the size of the rest.
    let least = if rest.bytes() > left { 2 * rest.bytes() } else { 0 };
    (held + rest).after(Footprint::of(Purpose::Staging, least))
}

/// How a batch is uploaded: whole, or in pieces if the whole batch does not fit.
pub struct Upload {
    rows: usize,
    piece_rows: usize,
    device_buffer: Size<u8>,
}

impl Upload {
    pub fn to_summarise(load: BatchDimensions, available_bytes: u64) -> Self {
        Self::new(load, size_of::<Pick>(), load.columns * size_of::<UploadedColumn>(), available_bytes)
    }

    /// If there are bundles, the list of columns also has an entry for every sparse feature.
    pub fn to_bin(load: BatchDimensions, layout: &LayoutDimensions, available_bytes: u64) -> Self {
        let listed = load.columns + if layout.bundles > 0 { layout.sparse } else { 0 };
        Self::new(load, 0, listed * size_of::<UploadedColumn>() + 8 * load.table_words, available_bytes)
    }

    fn new(load: BatchDimensions, extra_row_bytes: usize, table_bytes: usize, available_bytes: u64) -> Self {
        // The 4 bytes per row are the row's position in the table.
        let (row_bytes, fixed) =
            (load.value_bytes + 4 + extra_row_bytes, table_bytes + PADDING * (2 * load.columns + 4));
        let piece_rows =
            ((available_bytes as usize).saturating_sub(fixed) / row_bytes).max(LEAST_PIECE_ROWS).min(load.rows);
        Self { rows: load.rows, piece_rows, device_buffer: Purpose::Staging.of(fixed + piece_rows * row_bytes) }
    }

    fn concession(&self) -> Option<MemorySaving> {
        (self.piece_rows < self.rows).then_some(MemorySaving::SmallerUploads)
    }

    pub fn footprint(&self) -> Footprint {
        self.device_buffer.footprint() + Footprint::conceding(self.concession())
    }

    /// Allocates the device buffer that uploads are copied to, and returns the rows of each piece.
    pub fn pieces(self, gpu: &Gpu, transfers: &mut Transfers) -> Result<impl Iterator<Item = Range<usize>> + use<>> {
        gpu.ledger.record_savings(self.concession());
        transfers.expect(self.device_buffer)?;
        Ok((0..self.rows)
            .step_by(self.piece_rows.max(1))
            .map(move |first| first..self.rows.min(first + self.piece_rows)))
    }
}
