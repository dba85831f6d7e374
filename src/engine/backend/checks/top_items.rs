//! Checks a device's top-K item search against a reference that scores and sorts every item.

use super::Check;
use crate::engine::memory::Ledger;
use crate::engine::recommenders::Factors;
use crate::engine::recommenders::device::FactorizationDevice;
use crate::support::error::Result;
use crate::support::random::{Purpose, Stream};

pub const NAME: &str = "the best items, with masks and in batches";

#[derive(Clone, Copy)]
struct SearchCase {
    query_count: usize,
    item_count: usize,
    vector_length: usize,
    k: usize,
    /// The memory budget. A small one forces the queries to be processed in batches.
    budget_bytes: u64,
}

pub fn check(device: &dyn FactorizationDevice) -> Check {
    let searches = [
        SearchCase { query_count: 70, item_count: 333, vector_length: 20, k: 10, budget_bytes: 1 << 30 },
        SearchCase { query_count: 3, item_count: 40_000, vector_length: 4, k: 100, budget_bytes: 1 << 30 },
        SearchCase { query_count: 130, item_count: 50, vector_length: 36, k: 1000, budget_bytes: 20_000 },
        SearchCase { query_count: 1, item_count: 1, vector_length: 4, k: 1, budget_bytes: 1 << 30 },
    ];
    let describe_failure = |search: SearchCase| {
        let is_correct = matches_full_sort(device, search)?;
        Ok((!is_correct).then(|| format!("the lists from {} items are wrong", search.item_count)))
    };
    Check::new(NAME, searches.into_iter().map(describe_failure).find_map(Result::transpose).transpose())
}

fn matches_full_sort(device: &dyn FactorizationDevice, search: SearchCase) -> Result<bool> {
    let SearchCase { query_count, item_count, vector_length, k, budget_bytes } = search;
    // With small integers no score has rounding error, and many scores tie.
    let random_stream = Stream::new(3, Purpose::SyntheticData);
    let random_values = |rng_index, count| {
        Vec::from_iter((0..count).map(|index| (random_stream.fork(rng_index).draw(index as u64) % 7) as f32 - 3.0))
    };
    let is_allowed = Vec::from_iter((0..item_count).map(|item| item % 5 != 1));
    let excluded_items =
        Vec::from_iter((0..query_count).map(|query| Vec::from_iter((2..item_count as u32).step_by(1 + query % 9))));
    let (queries, items) = (
        random_values(/* rng_index */ 0, query_count * vector_length),
        Factors { width: vector_length, values: random_values(/* rng_index */ 1, item_count * vector_length) },
    );
    let mut ranker = device.ranker(&Ledger::new(budget_bytes), &items, Some(&is_allowed))?;
    let lists = ranker.top_k(&queries, &Vec::from_iter(excluded_items.iter().map(Vec::as_slice)), k)?;
    let expected = queries.chunks(vector_length).zip(&excluded_items).map(|(query, excluded_items)| {
        let score = |item: u32| query.iter().zip(items.row(item as usize)).fold(0.0, |sum, (a, b)| sum + a * b);
        let candidates = (0..items.rows() as u32)
            .filter(|item| is_allowed[*item as usize] && excluded_items.binary_search(item).is_err());
        let mut scored_items: Vec<(u32, f32)> = candidates.map(|item| (item, score(item))).collect();
        scored_items.sort_by(|(_, a), (_, b)| b.total_cmp(a));
        scored_items.truncate(k);
        scored_items
    });
    Ok(lists == Vec::from_iter(expected))
}
