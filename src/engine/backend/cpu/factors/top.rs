//! Finds each query's top-k items. Scores are computed one small block at a time, and each score is first compared
//! with the worst in the query's list, so the full score matrix is never stored.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::ops::Range;

use multiversion::multiversion;
use rayon::prelude::*;

use super::vectors::{multiply, row_major};
use crate::engine::recommenders::device::{Ranker, ScoredIndex, top_k_key, top_k_of_keys, unpack_top_k_key};
use crate::support::error::Result;

const QUERIES_PER_BLOCK: usize = 128;
const ITEMS_PER_BLOCK: usize = 512;
/// When there are too few queries to occupy the threads, the items are also divided, into ranges of this size.
const ITEMS_PER_RANGE: usize = 64 * ITEMS_PER_BLOCK;
/// With more queries than this, the items are not divided into ranges.
const MAX_QUERIES_FOR_ITEM_RANGES: usize = 32 * QUERIES_PER_BLOCK;
/// The number of scores that are compared with a list's threshold in one vectorised test.
const SCORES_PER_CHUNK: usize = 32;

pub struct CpuRanker<'a> {
    /// The items' vectors, row-major, with `width` values each.
    pub items: &'a [f32],
    pub width: usize,
    /// Whether each item may be recommended. `None` allows all.
    pub allowed: Option<&'a [bool]>,
}

impl Ranker for CpuRanker<'_> {
    /// `queries` has a vector for each query, and `excluded` has an ascending list of the items that it must skip.
    fn top_k(&mut self, queries: &[f32], excluded: &[&[u32]], k: usize) -> Result<Vec<Vec<ScoredIndex>>> {
        let (item_count, query_count) = (self.items.len() / self.width, excluded.len());
        let has_enough_queries = query_count > MAX_QUERIES_FOR_ITEM_RANGES;
        let items_per_range = if has_enough_queries { item_count } else { ITEMS_PER_RANGE };
        let rank_block = |(queries, excluded): (&[f32], &[&[u32]])| {
            let range_starts = (0..item_count).into_par_iter().step_by(items_per_range);
            let lists_by_range: Vec<_> = range_starts
                .map(|first_item| {
                    self.search_range(queries, excluded, first_item..item_count.min(first_item + items_per_range), k)
                })
                .collect();
            let keys_from_all_ranges = |query: usize| {
                lists_by_range.iter().flat_map(|lists| &lists[query].keys).map(|&Reverse(key)| key).collect()
            };
            (0..excluded.len()).map(|query| top_k_of_keys(keys_from_all_ranges(query), k)).collect::<Vec<_>>()
        };
        Ok(queries
            .par_chunks(QUERIES_PER_BLOCK * self.width)
            .zip(excluded.par_chunks(QUERIES_PER_BLOCK))
            .flat_map_iter(rank_block)
            .collect())
    }
}

/// One query's best items so far, in a min-heap.
struct TopList {
    /// Each item and its score, packed by [`top_k_key`] into an integer that is larger for a better item.
    keys: BinaryHeap<Reverse<u64>>,
    /// The score that an item must beat: the worst in the list once it is full, and negative infinity until then.
    threshold: f32,
}

impl CpuRanker<'_> {
    /// Each query's top `k` items within a range of the items.
    fn search_range(&self, queries: &[f32], excluded: &[&[u32]], range: Range<usize>, k: usize) -> Vec<TopList> {
        let mut lists: Vec<_> =
            excluded.iter().map(|_| TopList { keys: BinaryHeap::new(), threshold: f32::NEG_INFINITY }).collect();
        let mut scores = vec![0.0; excluded.len() * ITEMS_PER_BLOCK];
        let blocks = self.items[range.start * self.width..range.end * self.width].chunks(ITEMS_PER_BLOCK * self.width);
        for (first_item, block) in range.step_by(ITEMS_PER_BLOCK).zip(blocks) {
            let (block, scores) =
                (row_major(block, self.width), &mut scores[..excluded.len() * block.len() / self.width]);
            multiply(scores, row_major(queries, self.width), block.transpose());
            for ((list, scores), excluded) in lists.iter_mut().zip(scores.chunks(block.nrows())).zip(excluded) {
                insert_candidates(list, first_item, scores, k, excluded, self.allowed);
            }
        }
        lists
    }
}

/// Adds to `list` the items from `first_item` on whose scores beat its threshold. A vectorised comparison first skips
/// each chunk of scores that has no such item.
#[multiversion(targets("x86_64+avx2"))]
fn insert_candidates(
    list: &mut TopList,
    first_item: usize,
    scores: &[f32],
    k: usize,
    excluded: &[u32],
    allowed: Option<&[bool]>,
) {
    for (first_item, scores) in (first_item..).step_by(SCORES_PER_CHUNK).zip(scores.chunks(SCORES_PER_CHUNK)) {
        if !scores.iter().fold(false, |any_beats, &score| any_beats | (score > list.threshold)) {
            continue;
        }
        for (item, &score) in (first_item as u32..).zip(scores) {
            if score > list.threshold
                && allowed.is_none_or(|allowed| allowed[item as usize])
                && excluded.binary_search(&item).is_err()
            {
                list.keys.push(Reverse(top_k_key((item, score))));
                if list.keys.len() > k {
                    list.keys.pop();
                }
                if let Some(&Reverse(worst_key)) = list.keys.peek().filter(|_| list.keys.len() == k) {
                    (_, list.threshold) = unpack_top_k_key(worst_key);
                }
            }
        }
    }
}
