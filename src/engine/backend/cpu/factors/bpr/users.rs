//! The first phase of a BPR wave (a mini-batch): updates a batch of users, and records their triples' gradient terms
//! for the items.
//!
//! A triple is a user, a positive item and a negative item, and a visit is one user's triples in the wave. Each triple
//! of a visit depends on the previous one, through a dot product and an exponential. So several visits are interleaved,
//! one triple at a time: their exponentials are computed as one SIMD vector, and each visit's next items are prefetched
//! while the other visits are processed.

use multiversion::multiversion;
use pulp::{Simd, WithSimd};

use super::{GradientTerm, TermBuckets, WaveState};
use crate::engine::backend::cpu::factors::vectors::{dot, dot_each, row};
use crate::engine::backend::cpu::prefetch;
use crate::engine::recommenders::bpr::{Bpr, Visit, curvature};
use crate::support::math;
use crate::support::random::Stream;

/// The number of visits, or of binary searches, that are interleaved.
const INTERLEAVE_COUNT: usize = 8;

/// One thread's task: consecutive visits of a wave, with their users' vectors.
pub struct UserBatch<'a> {
    pub state: &'a WaveState<'a>,
    pub random_stream: Stream,
    pub visits: &'a [Visit],
    /// The position in the wave of the batch's first visit.
    pub first_visit_index: u32,
    /// The user whose vector `users` starts with.
    pub first_user: u32,
    /// The vectors of the users from `first_user` up to the batch's last user.
    pub users: &'a mut [f32],
    /// Receives a copy of each visit's user vector, as it was before the visit.
    pub visit_vectors: &'a mut [f32],
    /// The vectors of all the items.
    pub items: &'a [f32],
}

/// A visit that is in progress.
struct ActiveVisit<'a> {
    vector: &'a mut [f32],
    squared_norm: f32,
    /// The triples still to be processed, each as the terms for its positive item and its negative item.
    triples: &'a mut [[GradientTerm; 2]],
}

impl WithSimd for UserBatch<'_> {
    /// The gradient terms, bucketed by range of items, and the batch's total loss.
    type Output = (TermBuckets, f64);

    #[inline(always)]
    fn with_simd<S: Simd>(self, simd: S) -> Self::Output {
        let Self { state, random_stream, visits, first_visit_index, first_user, mut users, visit_vectors, items } =
            self;
        let (bpr, width) = (state.bpr, state.shape.vector_width());
        // In a user's vector, the factors are followed by a constant 1, which multiplies the item's bias.
        let ones_column = state.shape.factor_count;
        let decay = 1.0 - bpr.learning_rate * bpr.l2;
        let mut triples = draw_triples(bpr, random_stream, visits, first_visit_index);
        let mut waiting_visits = triples.chunk_by_mut(|triple, next| triple[0].visit_index == next[0].visit_index);
        let (mut active_visits, mut next_user, mut loss) =
            (Vec::<ActiveVisit>::with_capacity(INTERLEAVE_COUNT), first_user, 0.0);
        loop {
            active_visits.retain(|active_visit| !active_visit.triples.is_empty());
            for triples in waiting_visits.by_ref().take(INTERLEAVE_COUNT - active_visits.len()) {
                let index = (triples[0][0].visit_index - first_visit_index) as usize;
                // Split this user's vector off the front of `users`, which then starts with the vector of `next_user`.
                let skipped_values = (visits[index].user - next_user) as usize * width;
                let vector;
                (vector, users) = users[skipped_values..].split_at_mut(width);
                next_user = visits[index].user + 1;
                visits.get(index + 1).iter().for_each(|next| prefetch::slice(row(users, width, next.user - next_user)));
                prefetch_items(triples, items, width);
                visit_vectors[index * width..][..width].copy_from_slice(vector);
                active_visits.push(ActiveVisit { squared_norm: dot(simd, vector, vector), vector, triples });
            }
            if active_visits.is_empty() {
                break;
            }
            let mut margins = [0.0; INTERLEAVE_COUNT];
            for (active_visit, margin) in active_visits.iter().zip(&mut margins) {
                prefetch_items(&active_visit.triples[1..], items, width);
                let [positive, negative] =
                    dot_each(simd, active_visit.vector, item_vectors(&active_visit.triples[0], items, width));
                *margin = positive - negative;
            }
            let [wrong_order_probabilities, losses] = probabilities_and_losses(&margins);
            for ((active_visit, probability), triple_loss) in
                active_visits.iter_mut().zip(wrong_order_probabilities).zip(losses)
            {
                let Some(triple) = active_visit.triples.split_off_first_mut() else { continue };
                let ([positive, negative], step_size) =
                    (item_vectors(triple, items, width), bpr.learning_rate * probability);
                for ((value, positive), negative) in active_visit.vector.iter_mut().zip(positive).zip(negative) {
                    *value = decay * *value + step_size * (positive - negative);
                }
                active_visit.vector[ones_column] = 1.0;
                for (term, signed_probability) in triple.iter_mut().zip([probability, -probability]) {
                    term.weight = signed_probability;
                    term.curvature = curvature(probability, active_visit.squared_norm);
                }
                loss += f64::from(triple_loss);
            }
        }
        let range_of_item = |term: &GradientTerm| state.range_of_item[term.item as usize].into();
        (TermBuckets::new(&[triples.as_flattened()], state.range_starts.len() - 1, range_of_item), loss)
    }
}

/// Samples the batch's triples, and drops any whose negative item is one that the user has interacted with. It makes
/// three passes, so that the cache misses within a pass overlap. The first draws random positions in the arrays that
/// items are sampled from, the second reads the items there, and the third checks the negative items.
#[inline(always)]
fn draw_triples(bpr: &Bpr, random_stream: Stream, visits: &[Visit], first_visit_index: u32) -> Vec<[GradientTerm; 2]> {
    let mut positions = Vec::with_capacity(visits.iter().map(|visit| visit.triple_count as usize).sum());
    visits.iter().for_each(|&visit| positions.extend(bpr.draw_triples(random_stream, visit)));
    let drawn_items = Vec::from_iter(positions.iter().map(|&positions| bpr.items_at(positions)));
    let (mut unchecked_items, mut valid_triples) = (&drawn_items[..], Vec::with_capacity(drawn_items.len()));
    for (visit_index, &Visit { user, triple_count, .. }) in (first_visit_index..).zip(visits) {
        let (user_items, _) = bpr.pairs.row(user as usize);
        for chunk in unchecked_items.split_off(..triple_count as usize).unwrap_or_default().chunks(INTERLEAVE_COUNT) {
            let mut negative_items = [0; INTERLEAVE_COUNT];
            negative_items.iter_mut().zip(chunk).for_each(|(negative, &[_, negative_item])| *negative = negative_item);
            let user_has_negative = contains_each(negative_items, user_items);
            for (items, _) in chunk.iter().zip(user_has_negative).filter(|(_, has_negative)| !has_negative) {
                valid_triples.push(items.map(|item| GradientTerm { item, visit_index, ..GradientTerm::default() }));
            }
        }
    }
    valid_triples
}

/// Whether each item is in `sorted`, by interleaved branchless binary searches. `sorted` must not be empty.
#[inline(always)]
fn contains_each(items: [u32; INTERLEAVE_COUNT], sorted: &[u32]) -> [bool; INTERLEAVE_COUNT] {
    // If an item is in `sorted`, it is within `span` positions of its search's start.
    let (mut search_starts, mut span) = ([0; INTERLEAVE_COUNT], sorted.len());
    while span > 1 {
        let half = span / 2;
        for (start, item) in search_starts.iter_mut().zip(items) {
            *start = std::hint::select_unpredictable(sorted[*start + half] <= item, *start + half, *start);
        }
        span -= half;
    }
    std::array::from_fn(|index| sorted[search_starts[index]] == items[index])
}

/// A margin is the positive item's score minus the negative item's. For each margin, returns the probability of the
/// wrong order, `sigmoid(-margin)`, and the loss, `-ln sigmoid(margin)`.
#[multiversion(targets("x86_64+avx2"))]
fn probabilities_and_losses(margins: &[f32; INTERLEAVE_COUNT]) -> [[f32; INTERLEAVE_COUNT]; 2] {
    let (mut probabilities, mut losses) = ([0.0; INTERLEAVE_COUNT], [0.0; INTERLEAVE_COUNT]);
    for ((&margin, probability), loss) in margins.iter().zip(&mut probabilities).zip(&mut losses) {
        // The odds of the less likely order are at most 1, so they cannot overflow.
        let odds = math::exp(-margin.abs());
        *probability = if margin > 0.0 { odds } else { 1.0 } / (1.0 + odds);
        *loss = math::ln_1p(odds) + (margin.abs() - margin) / 2.0;
    }
    [probabilities, losses]
}

#[inline(always)]
fn item_vectors<'a>([positive, negative]: &[GradientTerm; 2], items: &'a [f32], width: usize) -> [&'a [f32]; 2] {
    [row(items, width, positive.item), row(items, width, negative.item)]
}

/// Prefetches the item vectors of the first triple.
#[inline(always)]
fn prefetch_items(triples: &[[GradientTerm; 2]], items: &[f32], width: usize) {
    if let Some(triple) = triples.first() {
        item_vectors(triple, items, width).into_iter().for_each(prefetch::slice);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn interleaved_searches_match_a_linear_search() {
        for length in 1..20 {
            let sorted = Vec::from_iter((0..length).map(|index| 1 + 3 * index));
            for first in 0..60 {
                let items = std::array::from_fn(|index| first + index as u32);
                assert_eq!(contains_each(items, &sorted), items.map(|item| sorted.contains(&item)));
            }
        }
    }
}
