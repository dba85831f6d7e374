//! The interaction log as a weighted bipartite graph of users and items, with symmetric degree normalisation.

use crate::data::SparseRows;
use crate::engine::recommenders::transpose::transpose;

#[derive(Debug, Clone, PartialEq)]
pub struct InteractionGraph {
    /// R̃, the user-item matrix with each value divided by the square roots of its user's and its item's degrees.
    /// `by_item` is its transpose.
    pub(super) by_user: SparseRows,
    pub(super) by_item: SparseRows,
    /// The square root of each item's degree, which is the sum of its edges' weights.
    item_sqrt_degrees: Vec<f64>,
}

impl InteractionGraph {
    /// Each user-item pair with a positive value is an edge, weighted by that value. Pairs with negative values, such
    /// as returned purchases, are left out.
    pub fn new(interactions: &SparseRows) -> Self {
        let mut by_user = interactions.positive_entries().into_owned();
        let mut item_degrees = vec![0.0; by_user.columns];
        for (&item, &value) in by_user.indices.iter().zip(&by_user.values) {
            item_degrees[item as usize] += f64::from(value);
        }
        let sqrt_degrees: Vec<f64> = item_degrees.into_iter().map(f64::sqrt).collect();
        for user in 0..by_user.rows() {
            let (_, edge_weights) = by_user.row(user);
            let user_sqrt_degree = edge_weights.iter().map(|&value| f64::from(value)).sum::<f64>().sqrt();
            for edge in by_user.entry_range(user) {
                let item_sqrt_degree = sqrt_degrees[by_user.indices[edge] as usize];
                by_user.values[edge] = (f64::from(by_user.values[edge]) / (user_sqrt_degree * item_sqrt_degree)) as f32;
            }
        }
        Self { by_item: transpose(&by_user), by_user, item_sqrt_degrees: sqrt_degrees }
    }

    pub fn user_count(&self) -> usize {
        self.by_user.rows()
    }

    pub fn item_count(&self) -> usize {
        self.by_user.columns
    }

    pub fn edge_count(&self) -> usize {
        self.by_user.nonzeros()
    }

    pub(super) fn has_edges(&self, item: u32) -> bool {
        self.sqrt_degree(item) > 0.0
    }

    /// The item's entry in D^½, where D is the diagonal matrix of degrees.
    pub(super) fn sqrt_degree(&self, item: u32) -> f64 {
        self.item_sqrt_degrees[item as usize]
    }

    /// The item's entry in D^−½, which is 0 if it has no edges.
    pub(super) fn inverse_sqrt_degree(&self, item: u32) -> f64 {
        if self.has_edges(item) { self.sqrt_degree(item).recip() } else { 0.0 }
    }
}
