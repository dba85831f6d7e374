//! The sizes of streamed ALS's buffers. A side is the users or the items, and a row is one user or item. The side with
//! more rows is cut into pages, which are ranges of rows that are copied to the GPU together. The sizes are upper
//! bounds that depend only on the numbers of rows and of user-item pairs, since the memory plan does not know which
//! rows will share a page.

use super::pages::{ALIGNMENT, RowSegment};
use crate::engine::backend::cuda::factors::row_groups::{MAX_PIECE_PAIRS, MAX_SHORT_ROW_PAIRS};
use crate::engine::backend::cuda::factors::sizes::{
    GramSizes, LongRowSizes, LossSizes, TrainerSizes, scoring_work_space_size,
};
use crate::engine::backend::cuda::factors::solver::LongRow;
use crate::engine::memory::{Footprint, MemoryTradeoff, Purpose, Size, StreamingStats, sizes, streaming};
use crate::engine::progress::Side;
use crate::engine::recommenders::StoredModelKind;

/// The bytes per pair in a page: an index and a value, stored once by user and once by item.
const PAIR_BYTES: usize = 16;
/// The bytes per row besides its factors: its CSR offset, its L2 penalty, and its entry in the order of solving.
const ROW_OVERHEAD_BYTES: usize = 16;
/// An upper bound on the alignment padding after all of a page's arrays.
const MAX_PAGE_PADDING_BYTES: usize = 16 * ALIGNMENT;

/// How the side with more rows is cut into pages.
#[derive(Debug, Clone, Copy)]
pub struct Paging {
    /// Whichever of the users and the items has more rows.
    pub large_side: Side,
    pub large_side_rows: usize,
    pub small_side_rows: usize,
    /// The number of floats stored for each row's factor vector.
    pub width: usize,
    /// The number of user-item pairs.
    pair_count: usize,
    is_implicit: bool,
    /// A page ends with the row that brings its [`Paging::row_and_pair_bytes`] to at least this.
    pub target_page_bytes: usize,
}

sizes! {
    /// The smaller side's buffers, other than its factors and its conjugate gradient state.
    pub struct SmallSideSizes {
        penalties: f32,
        /// An entry for every row, since all are solved by the kernels for long rows.
        row_list: LongRow,
        /// The Gram matrix of the larger side, and that of one page.
        large_side_gram: f32,
        page_gram: f32,
    }
}

/// How the memory left after the fixed buffers is divided between scoring, the ring of transfer buffers that streamed
/// pages pass through, and the pages that stay on the GPU.
pub struct MemorySplit {
    /// The scoring work space, with the trade-off to report if it is smaller than the default.
    pub scoring: (Size<u32>, Option<MemoryTradeoff>),
    pub ring_buffer_count: usize,
    pub ring: Size<u8>,
    /// The buffer for the pages that stay on the GPU.
    pub resident_pages: Size<u8>,
}

impl Paging {
    pub fn new([users, items]: [usize; 2], pairs: usize, model_kind: StoredModelKind, width: usize) -> Self {
        let large_side = if users >= items { Side::Users } else { Side::Items };
        let (large_side_rows, small_side_rows, is_implicit) =
            (users.max(items), users.min(items), model_kind == StoredModelKind::ImplicitAls);
        let unpaged = Self {
            large_side,
            large_side_rows,
            small_side_rows,
            width,
            pair_count: pairs,
            is_implicit,
            target_page_bytes: 0,
        };
        let total_bytes = unpaged.row_and_pair_bytes(large_side_rows, pairs) as u64;
        Self { target_page_bytes: streaming::target_page_bytes(total_bytes) as usize, ..unpaged }
    }

    pub fn small_side(&self) -> Side {
        if self.large_side == Side::Users { Side::Items } else { Side::Users }
    }

    /// The bytes that this many rows and pairs take in pages. This leaves out three lists, whose sizes depend on how
    /// the pairs are distributed:
    /// - The segments. A segment is some or all of the pairs that one row of the smaller side has in one page.
    /// - The long rows, which are those with over `MAX_SHORT_ROW_PAIRS` pairs.
    /// - The pieces that long rows are cut into, each of up to `MAX_PIECE_PAIRS` pairs.
    pub fn row_and_pair_bytes(&self, rows: usize, pairs: usize) -> usize {
        rows * (size_of::<f32>() * self.width + ROW_OVERHEAD_BYTES) + PAIR_BYTES * pairs
    }

    /// An upper bound on the bytes that [`Self::row_and_pair_bytes`] leaves out, over `pages` pages.
    fn max_list_and_padding_bytes(&self, pages: usize, pairs: usize) -> usize {
        let segment_bytes = size_of::<RowSegment>() * pairs.min(pages * self.small_side_rows);
        // The long rows and their pieces take under half a byte per pair.
        let long_row_and_piece_bytes = pairs / 2;
        segment_bytes + long_row_and_piece_bytes + pages * MAX_PAGE_PADDING_BYTES
    }

    /// The most rows that one page can have.
    pub fn max_page_rows(&self) -> usize {
        self.large_side_rows.min(self.target_page_bytes / self.row_and_pair_bytes(/* rows */ 1, /* pairs */ 0) + 1)
    }

    /// The most user-item pairs that one page can have.
    fn max_page_pairs(&self) -> usize {
        self.pair_count.min(self.target_page_bytes / PAIR_BYTES + self.small_side_rows)
    }

    /// The size of a transfer buffer, which holds any page.
    pub fn ring_buffer_bytes(&self) -> usize {
        // The page's last row may overshoot the target size, and has at most one pair for each row of the smaller side.
        let last_row_bytes = self.row_and_pair_bytes(/* rows */ 1, self.small_side_rows);
        (self.target_page_bytes
            + last_row_bytes
            + self.max_list_and_padding_bytes(/* pages */ 1, self.max_page_pairs()))
        .next_multiple_of(ALIGNMENT)
    }

    fn page_count(&self) -> usize {
        self.row_and_pair_bytes(self.large_side_rows, self.pair_count).div_ceil(self.target_page_bytes)
    }

    fn total_page_bytes(&self) -> usize {
        self.row_and_pair_bytes(self.large_side_rows, self.pair_count)
            + self.max_list_and_padding_bytes(self.page_count(), self.pair_count)
    }

    /// The trainer's buffers. The larger side gets none, since its factors are on the device only within pages.
    pub fn trainer_sizes(&self) -> TrainerSizes {
        TrainerSizes::new(
            self.width,
            if self.large_side == Side::Users { [0, self.small_side_rows] } else { [self.small_side_rows, 0] },
        )
    }

    pub fn small_side_sizes(&self) -> SmallSideSizes {
        let gram = Purpose::Solver.buffer_size(usize::from(self.is_implicit) * self.width * self.width);
        let rows = self.small_side_rows;
        SmallSideSizes {
            penalties: Purpose::Solver.buffer_size(rows),
            row_list: Purpose::Solver.buffer_size(rows),
            large_side_gram: gram,
            page_gram: gram,
        }
    }

    /// The smaller side's conjugate gradient state. Every row is solved as a long row with one partial sum, which
    /// accumulates over all the pages. A row that has several segments in one page needs a spare partial sum for each
    /// segment, and the spare sums follow the rows' own.
    pub fn small_side_state_sizes(&self) -> LongRowSizes {
        // A row is cut into several segments only if they average over half of `MAX_PIECE_PAIRS` pairs.
        let max_spare_sums = 2 * self.max_page_pairs() / MAX_PIECE_PAIRS;
        LongRowSizes::new(self.small_side_rows, self.small_side_rows + max_spare_sums, self.width)
    }

    /// The conjugate gradient state for the long rows of one page.
    pub fn page_state_sizes(&self) -> LongRowSizes {
        // A row of the larger side has at most one pair for each row of the smaller side.
        let may_be_long = self.small_side_rows > MAX_SHORT_ROW_PAIRS;
        let max_long_row_pairs = if may_be_long { self.max_page_pairs() } else { 0 };
        let max_long_rows = self.max_page_rows().min(max_long_row_pairs / MAX_SHORT_ROW_PAIRS);
        let max_pieces = max_long_rows + max_long_row_pairs / MAX_PIECE_PAIRS;
        LongRowSizes::new(max_long_rows, max_pieces, self.width)
    }

    /// For implicit feedback: the largest number of rows whose Gram matrix is computed at once.
    pub fn max_gram_rows(&self) -> Option<usize> {
        self.is_implicit.then(|| self.small_side_rows.max(self.max_page_rows()))
    }

    pub fn loss_sizes(&self) -> LossSizes {
        LossSizes::new(self.large_side_rows + self.small_side_rows)
    }

    /// The memory that does not depend on the budget.
    fn fixed_footprint(&self) -> Footprint {
        let gram = self.max_gram_rows().map(|rows| GramSizes::new(self.width, rows).footprint()).unwrap_or_default();
        let states = self.small_side_state_sizes().footprint() + self.page_state_sizes().footprint();
        self.trainer_sizes().footprint()
            + self.small_side_sizes().footprint()
            + states
            + self.loss_sizes().footprint()
            + gram
    }

    pub fn split_memory(&self, free_bytes: u64) -> MemorySplit {
        let buffer_bytes = self.ring_buffer_bytes() as u64;
        let (min_buffer_count, _) = streaming::choose_buffer_count(buffer_bytes, /* spare_bytes */ 0);
        let min_ring_bytes = min_buffer_count as u64 * buffer_bytes;
        let spare_bytes = free_bytes.saturating_sub(self.fixed_footprint().bytes() + min_ring_bytes);
        // If the items are streamed, scoring takes one page of items at a time.
        let scored_items = if self.large_side == Side::Items { self.max_page_rows() } else { self.small_side_rows };
        // If the users are streamed, the work space must also hold a user's vector. Counting `width` more items leaves
        // room for it.
        let (work_space_size, scoring_tradeoff) = scoring_work_space_size(scored_items + self.width, spare_bytes / 4);
        // Whatever the ring does not take is left for resident pages.
        let (ring_buffer_count, resident_bytes) =
            streaming::choose_buffer_count(buffer_bytes, spare_bytes.saturating_sub(work_space_size.bytes()));
        let resident_pages = Purpose::Factors.buffer_size(resident_bytes.min(self.total_page_bytes() as u64) as usize);
        MemorySplit {
            scoring: (work_space_size, scoring_tradeoff),
            ring_buffer_count,
            ring: Purpose::Buffers.buffer_size(ring_buffer_count * self.ring_buffer_bytes()),
            resident_pages,
        }
    }

    /// The number of passes over the pages in a round. One pass solves the larger side. The smaller side takes one for
    /// its initial residual, and one for each conjugate gradient step. If users are the larger side, the pass that
    /// solves them is also the items' first pass.
    pub fn pass_count(&self, cg_steps: u32) -> usize {
        cg_steps as usize + if self.large_side == Side::Users { 1 } else { 2 }
    }

    /// The GPU memory that streamed ALS takes, given `free_bytes`. `cg_steps` is the number of conjugate gradient steps
    /// per solve. `keeps_best` is whether a copy of the best round's factors is kept.
    pub fn footprint(&self, cg_steps: u32, keeps_best: bool, free_bytes: u64) -> Footprint {
        let MemorySplit { scoring: (work_space_size, scoring_tradeoff), ring, resident_pages, .. } =
            self.split_memory(free_bytes);
        let (total_bytes, pages) = (self.total_page_bytes(), self.page_count() as u64);
        let factor_bytes = size_of::<f32>() * self.width * self.large_side_rows;
        // Scales `bytes` by the fraction of the pages' bytes that does not stay on the GPU.
        let streamed_portion =
            |bytes: usize| (bytes as u128 * (total_bytes - resident_pages.len) as u128 / total_bytes as u128) as u64;
        // Only one pass of a round uploads the pairs grouped by the larger side.
        let by_large_side_bytes = ROW_OVERHEAD_BYTES * self.large_side_rows + PAIR_BYTES / 2 * self.pair_count;
        let streaming_stats = StreamingStats {
            pages,
            resident_pages: pages * resident_pages.bytes() / total_bytes as u64,
            page_bytes: total_bytes as u64 / pages,
            pinned_bytes: factor_bytes as u64 + streamed_portion(total_bytes - factor_bytes),
            bytes_copied_per_round: streamed_portion(
                self.pass_count(cg_steps) * (total_bytes - by_large_side_bytes) + by_large_side_bytes,
            ),
            bytes_per_second: None,
        };
        let tradeoffs = [
            Some(MemoryTradeoff::StreamsFactors(streaming_stats)),
            scoring_tradeoff,
            keeps_best.then_some(MemoryTradeoff::BestFactorsOnHost),
        ];
        let split_footprint = work_space_size.footprint() + ring.footprint() + resident_pages.footprint();
        self.fixed_footprint() + split_footprint + tradeoffs.into_iter().map(Footprint::of_tradeoff).sum()
    }
}
