//! Finds similar items: by the cosine between item vectors, or by a graph filter's item-to-item weights.

use rayon::prelude::*;

use super::{Recommender, ScoredItem};
use crate::engine::recommenders::device::RankingDevice;
use crate::engine::recommenders::graph::GraphFilter;
use crate::engine::recommenders::model::{Factors, dot};
use crate::support::error::Result;

impl Recommender {
    /// Returns the result of [`Recommender::similar_items`] for every item, in order. For a matrix factorization,
    /// `device` finds the top `k` cosine similarities.
    pub fn similar_items_for_all(&self, k: usize, device: &dyn RankingDevice) -> Result<Vec<Vec<ScoredItem>>> {
        let item_count = self.catalogue.ids.len() as u32;
        let is_factorization = self.model.scalars().model_kind.has_user_vectors();
        if !is_factorization {
            return (0..item_count).into_par_iter().map(|item| self.similar_items(item, k)).collect();
        }
        let unit_vectors = unit_vectors(self.item_factors()?, self.model.scalars().factor_count);
        let has_nonzero_vector = |item: u32| unit_vectors.row(item as usize).iter().any(|value| *value != 0.0);
        let allowed = Vec::from_iter(
            (0..item_count).map(|item| self.catalogue.has_positive_interactions(item) && has_nonzero_vector(item)),
        );
        let all_items = Vec::from_iter(0..item_count);
        // Each item is excluded from its own list.
        let self_exclusions: Vec<&[u32]> = all_items.chunks(1).collect();
        let lists = device.ranker(&unit_vectors, Some(&allowed))?.top_k(
            &unit_vectors.values,
            &self_exclusions,
            k.min(all_items.len()),
        )?;
        // An item that is not allowed in other items' lists has no similar items itself.
        let to_scored_items = |(list, &is_allowed): (Vec<(u32, f32)>, &bool)| {
            let similar_items = list.into_iter().filter(|_| is_allowed);
            similar_items.map(|(other, cosine)| (other, f64::from(cosine).clamp(-1.0, 1.0))).collect()
        };
        Ok(lists.into_iter().zip(&allowed).map(to_scored_items).collect())
    }
}

/// Scales the first `factor_count` columns of each vector to length 1, and zeroes the biases and padding after them.
fn unit_vectors(items: &Factors, factor_count: usize) -> Factors {
    let mut unit_vectors = items.clone();
    unit_vectors.values.par_chunks_mut(items.width).for_each(|row| {
        row[factor_count..].fill(0.0);
        let length = dot(row, row).sqrt();
        row.iter_mut().filter(|_| length > 0.0).for_each(|value| *value = (f64::from(*value) / length) as f32);
    });
    unit_vectors
}

/// The cosine between `item` and every other item with a nonzero vector. Only the first `factor_count` columns are
/// used, because the rest hold biases, which measure popularity rather than similarity.
pub fn cosine_similarities(items: &Factors, factor_count: usize, item: u32) -> Vec<ScoredItem> {
    let query = &items.row(item as usize)[..factor_count];
    let query_squared_norm = dot(query, query);
    let other_items = items.values.par_chunks(items.width).enumerate().filter(|(other, _)| *other != item as usize);
    let cosines = other_items.filter_map(|(other, row)| {
        let norm_product = (query_squared_norm * dot(&row[..factor_count], &row[..factor_count])).sqrt();
        (norm_product > 0.0).then(|| (other as u32, (dot(query, &row[..factor_count]) / norm_product).clamp(-1.0, 1.0)))
    });
    cosines.collect()
}

/// The graph filter's weight from `item` to every other item, where it is positive.
pub fn filter_weights(filter: &GraphFilter, item: u32) -> Vec<ScoredItem> {
    let weights = filter.weights_of(item);
    let other_items = (0..filter.graph.item_count() as u32).into_par_iter().filter(|&other| other != item);
    other_items.map(|other| (other, weights.outgoing(other))).filter(|&(_, weight)| weight > 0.0).collect()
}
