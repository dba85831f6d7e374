//! Divides the items into blocks whose similarities fit in memory together.

use std::ops::Range;

use rayon::prelude::*;

use crate::config::NeighborParams;
use crate::data::SparseRows;
use crate::engine::matrix::sparse_bytes;
use crate::engine::memory::{Footprint, Ledger, MemoryTradeoff, Purpose};
use crate::engine::recommenders::InteractionsOutline;
use crate::engine::recommenders::timed_engine::TimedEngine;
use crate::support::error::Result;

/// The preferred size of a block. Larger blocks are no faster.
const PREFERRED_BYTES: u64 = 256 << 20;
/// A block has two CSR matrices: its items' user-item pairs, and their similarities. These bytes cover the extra row
/// offset that ends each matrix, and the padding of their arrays.
const BLOCK_OVERHEAD_BYTES: u64 = 32;

/// The memory cost of a block: its items' user-item pairs, their similarities and accumulators, and their top-k
/// results.
#[derive(Clone, Copy)]
struct BlockMemoryCost {
    /// The number of similarities selected for each item: one for each neighbour, and one for the item itself, which is
    /// dropped later.
    top_k: usize,
    /// The work space that the sparse product needs to sum each similarity.
    accumulator_bytes: u64,
}

impl BlockMemoryCost {
    fn new(item_count: usize, params: &NeighborParams, accumulator_bytes: u64) -> Self {
        Self { top_k: item_count.min(params.neighbors as usize + 1), accumulator_bytes }
    }

    fn bytes(self, item_count: usize, pair_count: usize, similarity_count: usize) -> u64 {
        // A nonzero and a top-k result are each a 32-bit index and a 32-bit value.
        const ENTRY_BYTES: u64 = 8;
        // Each item has a row offset in both CSR matrices.
        let row_offset_bytes = (2 * item_count * size_of::<u64>()) as u64;
        let top_k_and_pair_bytes = ENTRY_BYTES * (item_count * self.top_k + pair_count) as u64;
        let similarity_bytes = (ENTRY_BYTES + self.accumulator_bytes).saturating_mul(similarity_count as u64);
        similarity_bytes.saturating_add(row_offset_bytes + top_k_and_pair_bytes)
    }
}

/// The size limit of a block, given the bytes needed by all the items and by the most expensive single item. Also
/// returns the trade-off to report, if memory is too short for the preferred size.
fn block_size_limit(total_bytes: u64, max_item_bytes: u64, free_bytes: u64) -> (u64, Option<MemoryTradeoff>) {
    let [preferred_bytes, min_bytes] = [total_bytes.min(PREFERRED_BYTES).max(max_item_bytes), max_item_bytes]
        .map(|bytes| bytes + BLOCK_OVERHEAD_BYTES);
    (
        free_bytes.clamp(min_bytes, preferred_bytes),
        (free_bytes < preferred_bytes).then_some(MemoryTradeoff::SmallerSimilarityBlocks),
    )
}

/// An upper bound on a run's memory, on a device whose accumulators take `accumulator_bytes` per similarity.
pub fn footprint(
    outline: &InteractionsOutline,
    params: &NeighborParams,
    accumulator_bytes: u64,
    free_bytes: u64,
) -> Footprint {
    let ([user_count, item_count], pair_count) = (outline.user_and_item_counts(), outline.positive_by_user.pair_count);
    let fixed_footprint =
        TimedEngine::footprint() + Footprint::of(Purpose::Pairs, sparse_bytes(user_count, pair_count));
    let cost = BlockMemoryCost::new(item_count, params, accumulator_bytes);
    // A user with n items contributes to at most n² similarities.
    let max_similarities = outline
        .positive_by_user
        .sum_over_rows(|length| length * length, /* upper_bound */ usize::MAX)
        .min(item_count * item_count);
    // `length_counts` is a histogram of the items' numbers of users, in ascending order. If it is unknown, assume that
    // some item has every user.
    let max_users_of_item = outline
        .by_item
        .length_counts
        .as_ref()
        .and_then(|counts| counts.last())
        .map_or(user_count, |&(length, _)| length);
    let total_bytes = cost.bytes(item_count, pair_count, max_similarities);
    let max_item_bytes = cost.bytes(/* item_count */ 1, max_users_of_item, /* similarity_count */ item_count);
    let (bytes, tradeoff) =
        block_size_limit(total_bytes, max_item_bytes, free_bytes.saturating_sub(fixed_footprint.bytes()));
    fixed_footprint + Footprint::of(Purpose::Products, bytes) + Footprint::of_tradeoff(tradeoff)
}

pub struct Blocks {
    /// The items of each block.
    pub ranges: Vec<Range<usize>>,
    /// The number of largest similarities selected for each item, including its similarity to itself.
    pub top_k: usize,
    /// An upper bound on the memory of any one block.
    pub max_block_bytes: u64,
}

impl Blocks {
    /// Divides the items into blocks. Fails if even a single item does not fit in the free memory that `ledger`
    /// reports.
    pub fn new(
        by_user: &SparseRows,
        by_item: &SparseRows,
        params: &NeighborParams,
        accumulator_bytes: u64,
        ledger: &Ledger,
    ) -> Result<Self> {
        let cost = BlockMemoryCost::new(by_item.rows(), params, accumulator_bytes);
        let item_bytes = |item: usize| {
            let (users, _) = by_item.row(item);
            let max_similarities: usize = users.iter().map(|&user| by_user.entry_range(user as usize).len()).sum();
            cost.bytes(/* item_count */ 1, users.len(), max_similarities.min(by_item.rows()))
        };
        let bytes_by_item: Vec<_> = (0..by_item.rows()).into_par_iter().map(item_bytes).collect();
        let (total_bytes, max_item_bytes) =
            (bytes_by_item.iter().sum(), bytes_by_item.iter().copied().max().unwrap_or(0));
        let (max_block_bytes, tradeoff) = block_size_limit(total_bytes, max_item_bytes, ledger.free_bytes());
        if max_block_bytes > ledger.free_bytes() {
            // The block does not fit, so this returns the out-of-memory error.
            ledger.reserve(Purpose::Products, max_block_bytes)?;
        }
        ledger.record_memory_tradeoffs(tradeoff);

        // Add each item to the last block if it fits there, and otherwise start a new block.
        let (mut ranges, mut remaining_bytes) = (Vec::<Range<usize>>::new(), 0);
        for (item, bytes) in bytes_by_item.into_iter().enumerate() {
            match ranges.last_mut().filter(|_| bytes <= remaining_bytes) {
                Some(last_range) => (last_range.end, remaining_bytes) = (item + 1, remaining_bytes - bytes),
                None => {
                    ranges.push(item..item + 1);
                    remaining_bytes = max_block_bytes - BLOCK_OVERHEAD_BYTES - bytes;
                }
            }
        }
        Ok(Self { ranges, top_k: cost.top_k, max_block_bytes })
    }
}
