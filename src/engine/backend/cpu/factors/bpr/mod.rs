//! One wave (a mini-batch) of Bayesian Personalized Ranking, in two phases. A triple is a user, a positive item and a
//! negative item, and a visit is one user's triples in the wave.
//!
//! First, threads take batches of users, update their vectors, and record each triple's gradient terms for its two
//! items. The items are divided into ranges, and each batch sorts its terms into one bucket per range. Then threads
//! take those ranges, sort their terms by item, and update each item once. An item's terms stay in visit order however
//! the work is divided, and no atomics or locks are needed.

mod items;
mod users;

use pulp::Arch;

use crate::engine::backend::cpu::thread_pool;
use crate::engine::recommenders::bpr::Bpr;
use crate::engine::recommenders::device::FactorShape;
use crate::support::random::Stream;
use crate::support::slices::split_by_lengths;
use items::ItemUpdate;
use users::UserBatch;

/// The minimum number of visits in a batch, and the maximum number of batches in a wave.
const MIN_BATCH_VISITS: usize = 32;
const MAX_BATCHES: usize = 256;
/// A range of items has at most about this many gradient terms, so that sorting them stays in the cache.
const MAX_TERMS_PER_RANGE: usize = 1 << 15;

/// One triple's contribution to the gradient of one item.
#[derive(Clone, Copy, Default)]
pub struct GradientTerm {
    item: u32,
    /// The position in the wave of the user's visit.
    visit_index: u32,
    /// The term is the user's vector times this. It is the model's probability that the negative item outranks the
    /// positive one, negated in the term of the triple's negative item.
    weight: f32,
    /// The second derivative of the triple's loss, which damps the item's step.
    curvature: f32,
}

/// Gradient terms grouped into buckets by a stable counting sort.
pub struct TermBuckets {
    terms: Vec<GradientTerm>,
    /// Where each bucket begins, and then where the last one ends.
    starts: Vec<u32>,
}

impl TermBuckets {
    #[inline(always)]
    fn new(lists: &[&[GradientTerm]], bucket_count: usize, bucket_of: impl Fn(&GradientTerm) -> usize) -> Self {
        // The terms of bucket `b` are counted in `starts[b + 2]`. After the prefix sum, `starts[b + 1]` is the bucket's
        // start and serves as its write cursor. Filling the bucket advances that cursor to the start of bucket `b + 1`.
        let mut starts = vec![0; bucket_count + 2];
        lists.iter().copied().flatten().for_each(|term| starts[bucket_of(term) + 2] += 1);
        (1..starts.len()).for_each(|bucket| starts[bucket] += starts[bucket - 1]);
        let mut terms = vec![GradientTerm::default(); starts[bucket_count + 1] as usize];
        for term in lists.iter().copied().flatten() {
            let cursor = &mut starts[bucket_of(term) + 1];
            terms[*cursor as usize] = *term;
            *cursor += 1;
        }
        Self { terms, starts }
    }

    fn bucket(&self, bucket: usize) -> &[GradientTerm] {
        &self.terms[self.starts[bucket] as usize..self.starts[bucket + 1] as usize]
    }
}

/// The state that BPR's waves share: the division of the items into ranges, and the current wave's gradient terms.
pub struct WaveState<'a> {
    bpr: &'a Bpr<'a>,
    shape: FactorShape,
    /// Where each range of items begins, and then where the last ends.
    range_starts: Vec<usize>,
    range_of_item: Vec<u16>,
    /// The current wave's gradient terms from each batch of users, with a bucket for each range of items.
    terms_by_batch: Vec<TermBuckets>,
}

impl<'a> WaveState<'a> {
    /// Divides the items into ranges that take about equally long to update.
    pub fn new(bpr: &'a Bpr, shape: FactorShape) -> Self {
        // In a wave, an item costs one unit for each triple that it is expected to be in. Updating its vector costs two
        // more units, times the approximate chance that it is in any triple.
        let cost = |expected_triples: f32| f64::from(expected_triples + 2.0 * expected_triples.min(1.0));
        let total_cost =
            bpr.triples_per_item_per_wave.iter().map(|&expected_triples| cost(expected_triples)).sum::<f64>();
        let range_count =
            (4 * rayon::current_num_threads()).max(total_cost as usize / MAX_TERMS_PER_RANGE).min(u16::MAX.into());
        let (mut range_starts, mut range_of_item, mut cost_so_far) =
            (Vec::new(), Vec::with_capacity(bpr.triples_per_item_per_wave.len()), 0.0);
        for (item, &expected_triples) in bpr.triples_per_item_per_wave.iter().enumerate() {
            // Each range gets an equal share of the total cost.
            let earlier_ranges_are_full = cost_so_far * range_count as f64 >= total_cost * range_starts.len() as f64;
            if earlier_ranges_are_full && range_starts.len() < range_count {
                range_starts.push(item);
            }
            range_of_item.push(range_starts.len() as u16 - 1);
            cost_so_far += cost(expected_triples);
        }
        range_starts.push(range_of_item.len());
        Self { bpr, shape, range_starts, range_of_item, terms_by_batch: Vec::new() }
    }

    /// Updates the wave's users, and saves in `visit_vectors` each user's vector as it was when the visit began.
    /// `users` and `items` are the factor matrices. Returns the loss and the number of triples.
    pub fn update_users(
        &mut self,
        wave_index: usize,
        random_stream: Stream,
        users: &mut [f32],
        items: &[f32],
        visit_vectors: &mut [f32],
    ) -> (f64, u64) {
        self.terms_by_batch.clear();
        let (visits, width) = (&self.bpr.waves[wave_index], self.shape.vector_width());
        let visits_per_batch = visits.len().div_ceil(MAX_BATCHES).max(MIN_BATCH_VISITS);
        // Visits are in ascending order of user, so each batch gets a disjoint slice of `users`.
        let ends = visits.chunks(visits_per_batch).map(|batch| batch[batch.len() - 1].user as usize + 1);
        let user_starts: Vec<_> = std::iter::once(0).chain(ends).collect();
        let users = split_by_lengths(users, user_starts.windows(2).map(|bounds| (bounds[1] - bounds[0]) * width));
        let batches = visits
            .chunks(visits_per_batch)
            .zip(users)
            .zip(visit_vectors.chunks_mut(visits_per_batch * width))
            .enumerate();
        let state = &*self;
        let make_batch = |(batch_index, ((visits, users), visit_vectors))| {
            let (first_visit_index, first_user) =
                ((batch_index * visits_per_batch) as u32, user_starts[batch_index] as u32);
            UserBatch { state, random_stream, visits, first_visit_index, first_user, users, visit_vectors, items }
        };
        let losses: Vec<f64>;
        (self.terms_by_batch, losses) =
            thread_pool::map(batches.map(make_batch).collect(), |batch| Arch::new().dispatch(batch))
                .into_iter()
                .unzip();
        // A triple has two terms, one for each of its items.
        (losses.iter().sum(), self.terms_by_batch.iter().map(|batch| batch.terms.len() as u64 / 2).sum())
    }

    pub fn update_items(&self, items: &mut [f32], visit_vectors: &[f32]) {
        let ranges = split_by_lengths(
            items,
            self.range_starts.windows(2).map(|bounds| (bounds[1] - bounds[0]) * self.shape.vector_width()),
        );
        thread_pool::map(ranges.into_iter().enumerate().collect(), |(range_index, items)| {
            Arch::new().dispatch(ItemUpdate { state: self, range_index, items, visit_vectors });
        });
    }
}
