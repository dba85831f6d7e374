//! RP3beta (Paudel, Christoffel, Newell and Bernstein, 2016, "Updatable, Accurate, Diverse, and Scalable
//! Recommendations for Interactive Applications"): the probability that a random walk goes from one item through a user
//! to another item, with a penalty on the second item's popularity.
//!
//! With R the user-item matrix, d_u and d_i the sums of its row u and its column i, and n_j item j's number of users,
//! the similarity from i to j is n_j^−β Σ_u (R_ui / d_i)^α (R_uj / d_u)^α.

use rayon::prelude::*;

use crate::data::SparseRows;
use crate::engine::recommenders::transpose::transpose;
use crate::support::slices::split_by_lengths;

/// Returns the walk's transition matrices, `(by_user, by_item)`: from users to items, and from items to users. The
/// product `by_item × by_user` holds the similarities.
pub fn transition_matrices(interactions: &SparseRows, alpha: f64, beta: f64) -> (SparseRows, SparseRows) {
    let mut by_user = interactions.positive_entries().into_owned();
    let mut by_item = transpose(&by_user);
    // Popularity is the number of users, not the sum of their values. Otherwise an item whose values have decayed with
    // age would look rare, and be promoted.
    let penalties: Vec<f64> =
        (0..by_item.rows()).map(|item| (by_item.entry_range(item).len() as f64).powf(-beta)).collect();
    to_transitions(&mut by_user, alpha, |item| penalties[item as usize]);
    to_transitions(&mut by_item, alpha, |_| 1.0);
    (by_user, by_item)
}

/// Replaces each value with its fraction of its row's sum, to the power `alpha`, times `column_scale(column)`.
fn to_transitions(matrix: &mut SparseRows, alpha: f64, column_scale: impl Fn(u32) -> f64 + Sync) {
    let SparseRows { starts, indices, values, .. } = matrix;
    let rows = split_by_lengths(values, starts.windows(2).map(|bounds| (bounds[1] - bounds[0]) as usize));
    rows.into_par_iter().enumerate().for_each(|(row, values)| {
        let total: f64 = values.iter().map(|&value| f64::from(value)).sum();
        for (value, &column) in values.iter_mut().zip(&indices[starts[row] as usize..]) {
            *value = ((f64::from(*value) / total).powf(alpha) * column_scale(column)) as f32;
        }
    });
}
