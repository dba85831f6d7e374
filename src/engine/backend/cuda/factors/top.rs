//! Finds each query's top k items on a GPU, in batches of queries that fit a work space of fixed size. A query is a
//! vector of factors, such as a user's.

use std::ops::Range;

use bytemuck::{Pod, Zeroable};
use rayon::prelude::*;

use super::sizes;
use crate::engine::backend::cuda::Gpu;
use crate::engine::backend::cuda::driver::{Buffer, ConstPtr, Ptr};
use crate::engine::backend::cuda::kernels::TopKernels;
use crate::engine::backend::cuda::transfer::Transfers;
use crate::engine::memory::{MemoryTradeoff, Purpose, Size};
use crate::engine::recommenders::Factors;
use crate::engine::recommenders::device::{Ranker, ScoredIndex, top_k_of_keys};
use crate::support::error::Result;

/// The number of queries that a thread block takes, and the number of items that it scores at a time.
pub const BLOCK_QUERIES: usize = 64;
pub const BLOCK_ITEMS: usize = 128;
/// The items are divided into ranges, and a thread block searches one range. With fewer items than this in a range, the
/// block would spend more time filling its top-k lists than scoring.
const MIN_RANGE_ITEMS: usize = 32 * BLOCK_ITEMS;
/// The words of the work space that are set aside for alignment, and for the last CSR offset of the excluded items.
const RESERVED_WORDS: usize = 8;

/// The arguments of the top-k kernel, for one batch of queries.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct TopSearch {
    queries: ConstPtr<f32>,
    /// The rows of `queries` to use. If it is null, they are 0, 1, 2 and so on.
    rows: ConstPtr<u32>,
    items: ConstPtr<f32>,
    /// A flag for each item, or null to allow all.
    allowed: ConstPtr<u8>,
    /// The items that each query must not be given, in CSR form.
    excluded_starts: ConstPtr<u64>,
    excluded: ConstPtr<u32>,
    /// The top-k lists, by query and then by range of items. Each has `k` keys, best first, and is zeroed beforehand. A
    /// key packs an item's score and its index.
    lists: Ptr<u64>,
    query_count: u32,
    item_count: u32,
    /// The number of items in the range that one block searches.
    range_items: u32,
    width: u32,
    k: u32,
    padding: u32,
}

/// The vectors for which items are ranked.
pub enum Queries<'a> {
    HostVectors(&'a [f32]),
    /// A matrix that is already on the device, and the indices of the rows to use.
    DeviceRows(&'a Buffer<f32>, &'a [u32]),
}

/// The inputs for one batch of queries, as they are laid out at the start of the work space.
struct BatchInputs {
    /// The queries' vectors or row indices, the CSR offsets of their excluded items, and then those items.
    words: Vec<u32>,
    excluded_starts_offset: usize,
    excluded_items_offset: usize,
}

/// Ranks items for queries, and scores user-item pairs.
pub struct GpuItemScorer {
    gpu: Gpu,
    /// The number of floats in each vector.
    width: usize,
    /// A batch's inputs, and then its results.
    work_space: Buffer<u32>,
    kernels: TopKernels,
}

impl GpuItemScorer {
    pub fn new(gpu: &Gpu, width: usize, items: usize) -> Result<Self> {
        Self::with_work_space(gpu, width, sizes::scoring_work_space_size(items, gpu.ledger.free_bytes()))
    }

    /// Creates a scorer with a work space of the given size, and records `tradeoff`, which is set if the work space was
    /// made smaller to save memory.
    pub fn with_work_space(
        gpu: &Gpu,
        width: usize,
        (size, tradeoff): (Size<u32>, Option<MemoryTradeoff>),
    ) -> Result<Self> {
        gpu.ledger.record_memory_tradeoffs(tradeoff);
        Ok(Self { work_space: gpu.allocate_sized(size)?, kernels: gpu.modules.kernels()?, gpu: gpu.clone(), width })
    }

    /// Each query's best `k` items. `allowed` has a flag for each item, or is null. `excluded` has a list of items for
    /// each query.
    pub fn top_k(
        &mut self,
        queries: &Queries,
        (item_factors, item_count): (Ptr<f32>, usize),
        allowed: Ptr<u8>,
        excluded: &[&[u32]],
        k: usize,
    ) -> Result<Vec<Vec<ScoredIndex>>> {
        let (k, query_count) = (k.min(item_count), excluded.len());
        if k == 0 || query_count == 0 {
            return Ok(vec![Vec::new(); query_count]);
        }
        let items_per_range = self.items_per_range(query_count, item_count, k);
        let range_count = item_count.div_ceil(items_per_range);
        // A query has a top-k list for each range of items. An entry is a 64-bit key that packs a score and an item.
        let keys_per_query = range_count * k;

        let mut top_lists = Vec::with_capacity(query_count);
        while top_lists.len() < query_count {
            let first_query = top_lists.len();
            let batch_query_count = self.fit_next_batch(queries, &excluded[first_query..], keys_per_query)?;
            let inputs = self.pack_inputs(queries, excluded, first_query..first_query + batch_query_count);
            // In the work space, the keys follow the inputs.
            let keys_offset = inputs.words.len();
            let mut keys = vec![0u64; batch_query_count * keys_per_query];
            self.work_space.write(0, &inputs.words)?;
            self.work_space.fill(keys_offset..keys_offset + 2 * keys.len(), 0)?;

            let (query_matrix, row_indices) = match queries {
                Queries::HostVectors(_) => (self.work_space.at(0).cast(), Ptr::NULL),
                Queries::DeviceRows(matrix, _) => (matrix.at(0), self.work_space.at(0)),
            };
            let search = TopSearch {
                queries: query_matrix,
                rows: row_indices,
                items: item_factors,
                allowed,
                excluded_starts: self.work_space.at(inputs.excluded_starts_offset).cast(),
                excluded: self.work_space.at(inputs.excluded_items_offset),
                lists: self.work_space.at(keys_offset).cast(),
                query_count: batch_query_count as u32,
                item_count: item_count as u32,
                range_items: items_per_range as u32,
                width: self.width as u32,
                k: k as u32,
                padding: 0,
            };
            self.kernels.top_items.launch((batch_query_count.div_ceil(BLOCK_QUERIES), range_count), (search,))?;
            self.work_space.read_into(keys_offset, bytemuck::cast_slice_mut(&mut keys))?;
            top_lists.par_extend(keys.par_chunks(keys_per_query).map(|keys| top_k_of_keys(keys.to_vec(), k)));
        }
        Ok(top_lists)
    }

    /// The number of items that one block searches. With few queries, the items are divided into several ranges, so
    /// that there are enough blocks to fill the GPU.
    fn items_per_range(&self, query_count: usize, item_count: usize, k: usize) -> usize {
        let target_blocks = 2 * self.kernels.top_items.resident_blocks;
        let target_ranges = target_blocks.div_ceil(query_count.div_ceil(BLOCK_QUERIES));
        let min_items = MIN_RANGE_ITEMS.max(8 * k);
        item_count.div_ceil(target_ranges).max(min_items).next_multiple_of(BLOCK_ITEMS)
    }

    /// Returns how many of the remaining queries fit in the work space, which first grows if not even one would.
    /// `remaining_excluded` has each remaining query's excluded items.
    fn fit_next_batch(
        &mut self,
        queries: &Queries,
        remaining_excluded: &[&[u32]],
        keys_per_query: usize,
    ) -> Result<usize> {
        // A query takes 32-bit words for its vector or row index, a 64-bit offset, its excluded items and its keys.
        let vector_or_index_words = if matches!(queries, Queries::HostVectors(_)) { self.width } else { 1 };
        let words_for_query = |excluded: &[u32]| vector_or_index_words + 2 + excluded.len() + 2 * keys_per_query;
        let min_words = RESERVED_WORDS + words_for_query(remaining_excluded[0]);
        self.gpu.grow(&mut self.work_space, Purpose::Metrics, min_words)?;
        let mut used_words = RESERVED_WORDS;
        let fitting_queries = remaining_excluded.iter().take_while(|excluded| {
            used_words += words_for_query(excluded);
            used_words <= self.work_space.len()
        });
        Ok(fitting_queries.count())
    }

    /// Lays out the inputs of the queries whose indices are in `batch`.
    fn pack_inputs(&self, queries: &Queries, excluded: &[&[u32]], batch: Range<usize>) -> BatchInputs {
        let batch_excluded = &excluded[batch.clone()];
        let mut words: Vec<u32> = match queries {
            Queries::HostVectors(values) => {
                bytemuck::cast_slice(&values[batch.start * self.width..batch.end * self.width]).to_vec()
            }
            Queries::DeviceRows(_, rows) => rows[batch].to_vec(),
        };
        align_for_u64(&mut words);
        let excluded_starts_offset = words.len();
        let ends = batch_excluded.iter().scan(0, |end, items| {
            *end += items.len() as u64;
            Some(*end)
        });
        words.extend(std::iter::once(0).chain(ends).flat_map(bytemuck::cast::<u64, [u32; 2]>));
        let excluded_items_offset = words.len();
        batch_excluded.iter().for_each(|items| words.extend(*items));
        align_for_u64(&mut words);
        BatchInputs { words, excluded_starts_offset, excluded_items_offset }
    }

    pub fn score_pairs(&mut self, [users, items]: [Ptr<f32>; 2], pairs: &[[u32; 2]]) -> Result<Vec<f32>> {
        // Each pair takes three words: its user, its item and its score.
        let (mut scores, pairs_per_batch) = (vec![0.0; pairs.len()], self.work_space.len() / 3);
        for (pairs, scores) in pairs.chunks(pairs_per_batch).zip(scores.chunks_mut(pairs_per_batch)) {
            self.work_space.write(0, pairs.as_flattened())?;
            // Eight lanes score each pair.
            let blocks = (8 * pairs.len()).div_ceil(self.kernels.score_pairs.threads_per_block as usize);
            let (width, count, results) = (self.width as u32, pairs.len() as u32, self.work_space.at(2 * pairs.len()));
            self.kernels
                .score_pairs
                .launch((blocks, 1), (users, items, width, self.work_space.at(0).cast(), count, results.cast()))?;
            self.work_space.read_into(2 * pairs.len(), bytemuck::cast_slice_mut(scores))?;
        }
        Ok(scores)
    }
}

/// Pads `words` to an even length, so that a `u64` can follow.
fn align_for_u64(words: &mut Vec<u32>) {
    words.resize(words.len().next_multiple_of(2), 0);
}

pub struct CudaRanker {
    items: Buffer<f32>,
    /// A flag for each item. It is empty if every item is allowed.
    allowed: Buffer<u8>,
    scorer: GpuItemScorer,
}

impl CudaRanker {
    pub fn new(gpu: Gpu, items: &Factors, allowed: Option<&[bool]>) -> Result<Self> {
        Ok(Self {
            items: Transfers::new(&gpu)?.upload(Purpose::Factors, &items.values)?,
            allowed: gpu.copy_to_device(Purpose::Metrics, bytemuck::cast_slice(allowed.unwrap_or_default()))?,
            scorer: GpuItemScorer::new(&gpu, items.width, items.rows())?,
        })
    }
}

impl Ranker for CudaRanker {
    fn top_k(&mut self, queries: &[f32], excluded: &[&[u32]], k: usize) -> Result<Vec<Vec<ScoredIndex>>> {
        let item_count = self.items.len() / self.scorer.width;
        self.scorer.top_k(
            &Queries::HostVectors(queries),
            (self.items.at(0), item_count),
            self.allowed.at(0),
            excluded,
            k,
        )
    }
}
