//! A trained graph filter, and its item-to-item weights, which are computed for one item at a time.
//!
//! The filter smooths a user's history (the user's row of the interaction matrix) by multiplying it by P + βF, and then
//! sharpens the result by a series in P. As in the parent module, P is the linear filter, F the ideal low-pass filter
//! and β its weight. V has the leading singular vectors of the normalised interaction matrix, and D is the diagonal
//! matrix of item degrees.

use rayon::prelude::*;

use super::InteractionGraph;
use crate::config::GraphFilterParams;
use crate::engine::recommenders::Factors;
use crate::engine::recommenders::item_weights::{UserItemValues, positive_items};
use crate::engine::recommenders::model::dot;

#[derive(Debug, Clone, PartialEq)]
pub struct GraphFilter {
    pub params: GraphFilterParams,
    pub graph: InteractionGraph,
    /// The number of singular vectors in V, which is the rank of the ideal low-pass filter.
    pub svd_rank: usize,
    /// V, with a row for each item.
    pub singular_vectors: Factors,
}

impl GraphFilter {
    /// The history's coordinates in the low-pass subspace: r D^−½ V, where r is the history as a row vector.
    pub(super) fn project(&self, history: UserItemValues) -> Vec<f32> {
        let scale_by_degree =
            |(item, value): (u32, f32)| (item, (f64::from(value) * self.graph.inverse_sqrt_degree(item)) as f32);
        self.singular_vectors.weighted_sum(positive_items(history).map(scale_by_degree))
    }

    /// D^½ V, which maps coordinates in the low-pass subspace back to items.
    pub(super) fn scaled_vectors(&self) -> Vec<f32> {
        let mut values = self.singular_vectors.values.clone();
        values.par_chunks_mut(self.singular_vectors.width).enumerate().for_each(|(item, row)| {
            let sqrt_degree = self.graph.sqrt_degree(item as u32) as f32;
            row.iter_mut().for_each(|value| *value *= sqrt_degree);
        });
        values
    }

    /// The weights between `item` and the other items.
    pub fn weights_of(&self, item: u32) -> WeightsOfItem<'_> {
        let mut linear_weights = vec![0.0; self.graph.item_count()];
        let (users, item_edge_weights) = self.graph.by_item.row(item as usize);
        for (&user, item_edge_weight) in users.iter().zip(item_edge_weights) {
            let (other_items, other_edge_weights) = self.graph.by_user.row(user as usize);
            for (&other, other_edge_weight) in other_items.iter().zip(other_edge_weights) {
                linear_weights[other as usize] += item_edge_weight * other_edge_weight;
            }
        }
        WeightsOfItem { filter: self, item, linear_weights }
    }
}

/// One item's row and column of P + βF, the filter before sharpening. Sharpening is left out, since even for a single
/// item it would take several passes over the whole interaction log.
pub struct WeightsOfItem<'a> {
    filter: &'a GraphFilter,
    item: u32,
    /// The item's row of P, which is also its column.
    linear_weights: Vec<f32>,
}

impl WeightsOfItem<'_> {
    /// The amount that having this item adds to the score of `other`.
    pub fn outgoing(&self, other: u32) -> f64 {
        f64::from(self.linear_weights[other as usize]) + self.low_pass_term(self.item, other)
    }

    /// The amount that having `other` adds to the score of this item.
    pub fn incoming(&self, other: u32) -> f64 {
        f64::from(self.linear_weights[other as usize]) + self.low_pass_term(other, self.item)
    }

    /// The history's items that add to this item's score, each with what it adds.
    pub fn score_contributions(&self, history: UserItemValues) -> Vec<(u32, f64)> {
        let terms = positive_items(history)
            .map(|(history_item, value)| (history_item, f64::from(value) * self.incoming(history_item)));
        terms.filter(|&(_, term)| term > 0.0).collect()
    }

    /// The entry of βF in row `source` and column `target`.
    fn low_pass_term(&self, source: u32, target: u32) -> f64 {
        let GraphFilter { params, graph, singular_vectors: vectors, .. } = self.filter;
        let product = dot(vectors.row(source as usize), vectors.row(target as usize));
        params.low_pass_weight * graph.inverse_sqrt_degree(source) * product * graph.sqrt_degree(target)
    }
}
