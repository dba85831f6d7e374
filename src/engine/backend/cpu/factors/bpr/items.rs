//! The second phase of a BPR wave (a mini-batch): applies the wave's accumulated gradients to one range of items.
//!
//! A *term* is the contribution of one (user, positive item, negative item) triple to one item's gradient. It is the
//! user's vector times a weight. A *visit* is one user's turn in the wave.

use pulp::{Simd, WithSimd};

use super::{TermBuckets, WaveState};
use crate::engine::backend::cpu::factors::vectors::{VECTORS_AT_ONCE, add_scaled_rows, row};
use crate::engine::backend::cpu::prefetch;

/// The user and item vectors are prefetched this many gradient terms ahead.
const PREFETCH_TERMS: usize = 12;

/// One thread's task: the update of one range of items.
pub struct ItemUpdate<'a> {
    pub state: &'a WaveState<'a>,
    /// An index into `state.range_starts`.
    pub range_index: usize,
    /// The vectors of the range's items.
    pub items: &'a mut [f32],
    /// For each visit, the user's vector as it was when the visit began.
    pub visit_vectors: &'a [f32],
}

impl WithSimd for ItemUpdate<'_> {
    type Output = ();

    #[inline(always)]
    fn with_simd<S: Simd>(self, simd: S) {
        let Self {
            state: WaveState { bpr, shape, range_starts, terms_by_batch, .. },
            range_index,
            items,
            visit_vectors,
        } = self;
        let (width, first_item) = (shape.vector_width(), range_starts[range_index] as u32);
        // In an item's vector, the factors are followed by the bias.
        let bias_column = shape.factor_count;
        // In the first phase, each batch of users put its terms for this range of items into one bucket.
        let term_lists = Vec::from_iter(terms_by_batch.iter().map(|batch| batch.bucket(range_index)));
        // Prefetch the lists whole. Other threads wrote them, so they are not in this core's cache, and each is only a
        // few cache lines long.
        term_lists.iter().for_each(|terms| prefetch::slice(terms));
        let terms_by_item =
            TermBuckets::new(&term_lists, items.len() / width, |term| (term.item - first_item) as usize);
        let (mut gradient, mut prefetch_terms) = (vec![0.0; width], terms_by_item.terms.iter().skip(PREFETCH_TERMS));
        let mut prefetched_item = first_item;
        for terms in terms_by_item.terms.chunk_by(|term, next| term.item == next.item) {
            let mut curvature = 0.0;
            for terms in terms.chunks(VECTORS_AT_ONCE) {
                // If the last chunk is short, its unused entries keep a weight of 0.
                let (mut weights, mut user_vectors) =
                    ([0.0; VECTORS_AT_ONCE], [row(visit_vectors, width, terms[0].visit_index); VECTORS_AT_ONCE]);
                for (index, term) in terms.iter().enumerate() {
                    (weights[index], user_vectors[index]) = (term.weight, row(visit_vectors, width, term.visit_index));
                    curvature += term.curvature;
                    if let Some(term) = prefetch_terms.next() {
                        prefetch::slice(row(visit_vectors, width, term.visit_index));
                        if std::mem::replace(&mut prefetched_item, term.item) != term.item {
                            prefetch::slice(row(items, width, term.item - first_item));
                        }
                    }
                }
                add_scaled_rows(simd, &mut gradient, weights, user_vectors);
            }
            // The step is damped by the curvature, which sums the terms' second derivatives. The bias has a learning
            // rate of its own.
            let (vector, triple_count) =
                (&mut items[(terms[0].item - first_item) as usize * width..][..width], terms.len() as f32);
            let ([rate, bias_rate], weight_decay) =
                (bpr.item_learning_rates(triple_count, curvature, shape.factor_count), bpr.l2 * triple_count);
            let new_bias =
                vector[bias_column] + bias_rate * (gradient[bias_column] - weight_decay * vector[bias_column]);
            for (value, gradient) in vector.iter_mut().zip(&mut gradient) {
                *value += rate * (std::mem::take(gradient) - weight_decay * *value);
            }
            vector[bias_column] = new_bias;
        }
    }
}
