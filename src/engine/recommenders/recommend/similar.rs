//! Cosine similarity between item vectors.

use rayon::prelude::*;

use super::ScoredItem;
use crate::engine::recommenders::Factors;

/// The cosine between `item` and every other item with a nonzero vector. Only the first `factors` columns are used,
/// because the rest hold biases, which measure popularity rather than similarity.
pub fn cosines(items: &Factors, factors: usize, item: u32) -> Vec<ScoredItem> {
    let query = &items.row(item as usize)[..factors];
    let own_square = dot(query, query);
    let others = items.values.par_chunks(items.width).enumerate().filter(|(other, _)| *other != item as usize);
    let cosines = others.filter_map(|(other, row)| {
        let lengths = (own_square * dot(&row[..factors], &row[..factors])).sqrt();
        (lengths > 0.0).then(|| (other as u32, (dot(query, &row[..factors]) / lengths).clamp(-1.0, 1.0)))
    });
    cosines.collect()
}

/// A dot product in f64, so that the square of a tiny factor does not underflow. It uses eight independent sums, which
/// the compiler vectorises.
pub fn dot(one: &[f32], other: &[f32]) -> f64 {
    let ((ones, one_rest), (others, other_rest)) = (one.as_chunks::<8>(), other.as_chunks::<8>());
    let mut lanes = [0.0; 8];
    let mut add = |one: &[f32], other: &[f32]| {
        for ((lane, &x), &y) in lanes.iter_mut().zip(one).zip(other) {
            *lane += f64::from(x) * f64::from(y);
        }
    };
    ones.iter().zip(others).for_each(|(one, other)| add(one, other));
    add(one_rest, other_rest);
    lanes.iter().sum()
}
