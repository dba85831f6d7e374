//! The device memory that a graph filter needs for training and for ranking.

use super::GraphFilter;
use crate::engine::matrix::{dense_bytes, sparse_bytes};
use crate::engine::memory::{Footprint, MemoryTradeoff, Purpose};
use crate::engine::recommenders::StoredModelKind;
use crate::engine::recommenders::svd::subspace;
use crate::engine::recommenders::timed_engine::TimedEngine;

/// The maximum number of users in a block, which is a batch of users that are scored together. Larger blocks are no
/// faster.
const MAX_BLOCK_USERS: usize = 256;
/// A block is a multiple of this many users, so that a GPU reads its rows in 16-byte loads.
const BLOCK_ALIGNMENT: usize = 4;

#[derive(Clone, Copy)]
pub struct GraphFilterSizes {
    pub users: usize,
    pub items: usize,
    /// The number of user-item pairs in the graph.
    pub edges: usize,
    /// The number of singular vectors that the filter keeps.
    pub svd_rank: usize,
}

impl GraphFilterSizes {
    /// `factors` is the requested rank of the SVD. It is limited to the number of singular vectors that exist.
    pub fn new([users, items]: [usize; 2], edges: usize, factors: u32) -> Self {
        Self { users, items, edges, svd_rank: (factors as usize).min(users).min(items) }
    }

    pub fn of(filter: &GraphFilter) -> Self {
        let graph = &filter.graph;
        Self {
            users: graph.user_count(),
            items: graph.item_count(),
            edges: graph.edge_count(),
            svd_rank: filter.svd_rank,
        }
    }

    /// The number of floats in an item's vector, including padding.
    pub fn vector_width(&self) -> usize {
        StoredModelKind::Graph.vector_width(self.svd_rank)
    }

    /// A run's peak memory. The run computes an SVD, frees that memory, and then finds each user's top `k` items.
    /// `k` is `None` if the run has no validation, and so ranks nothing.
    pub fn footprint(&self, k: Option<usize>, free_bytes: u64) -> Footprint {
        let svd_footprint =
            subspace::SubspaceSizes::new([self.users, self.items], self.edges, self.svd_rank).footprint();
        let Some(k) = k else { return svd_footprint };
        let ranker_footprint = self.ranker_footprint();
        let block_users = self.users_per_block(self.users, k, free_bytes.saturating_sub(ranker_footprint.bytes()));
        let is_block_reduced = block_users < self.users_per_block(self.users, k, u64::MAX);
        let block_footprint = Footprint::of(Purpose::Products, block_users as u64 * self.bytes_per_user(k));
        svd_footprint.max_with(
            ranker_footprint
                + block_footprint
                + Footprint::of_tradeoff(is_block_reduced.then_some(MemoryTradeoff::SmallerScoringBatches)),
        )
    }

    /// The number of users in a block, when ranking `k` items for each of `total_users` users.
    pub fn users_per_block(&self, total_users: usize, k: usize, free_bytes: u64) -> usize {
        let preferred_users = total_users.clamp(1, MAX_BLOCK_USERS).next_multiple_of(BLOCK_ALIGNMENT);
        let users_that_fit = (free_bytes / self.bytes_per_user(k)).min(preferred_users as u64) as usize;
        (users_that_fit - users_that_fit % BLOCK_ALIGNMENT).max(BLOCK_ALIGNMENT)
    }

    fn ranker_footprint(&self) -> Footprint {
        let graph_bytes = sparse_bytes(self.users, self.edges) + sparse_bytes(self.items, self.edges);
        TimedEngine::footprint()
            + Footprint::of(Purpose::Pairs, graph_bytes)
            + Footprint::of(Purpose::Factors, dense_bytes(self.items, self.vector_width()))
            // The mask of the items that may be recommended.
            + Footprint::of(Purpose::Metrics, dense_bytes(self.items, 1))
    }

    /// Each user in a block needs two floats for each item, one for each training user, and one for each singular
    /// vector. Each of the user's top `k` results takes 64 bits.
    fn bytes_per_user(&self, k: usize) -> u64 {
        (size_of::<f32>() * (2 * self.items + self.users + self.vector_width()) + size_of::<u64>() * k.min(self.items))
            as u64
    }
}
