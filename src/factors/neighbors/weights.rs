//! Weights a log so that the dot product of two items' columns is their similarity. An item is taken
//! as a document, and its users as its words.

use rayon::prelude::*;

use crate::config::Similarity;
use crate::data::SparseRows;

/// BM25's usual constants: how soon a value stops counting for more, and how far an item's total counts against it.
const SATURATION: f64 = 1.2;
const LENGTH_SHARE: f64 = 0.75;

/// Only the wanted pairs are kept: a return says nothing of what an item is like.
pub fn weigh(log: &SparseRows, similarity: Similarity) -> SparseRows {
    let mut matrix = log.wanted().into_owned();
    // The 1 keeps it positive for a user who has every item.
    let rarity = |user| (log.columns as f64 / matrix.range(user).len() as f64).ln_1p();
    let rarities: Vec<_> = (0..matrix.rows()).into_par_iter().map(rarity).collect();
    let weight = |user: usize, value: f32| match similarity {
        Similarity::Tfidf => f64::from(value).sqrt() * rarities[user],
        Similarity::Cosine | Similarity::Bm25 => f64::from(value),
    };

    // BM25 goes by each item's total, and the others by its sum of squares.
    let mut sizes = vec![0.0; matrix.columns];
    for user in 0..matrix.rows() {
        for at in matrix.range(user) {
            let weight = weight(user, matrix.values[at]);
            sizes[matrix.indices[at] as usize] += if similarity == Similarity::Bm25 { weight } else { weight * weight };
        }
    }
    let mean_size = sizes.iter().sum::<f64>() / sizes.len() as f64;
    for (user, rarity) in rarities.iter().enumerate() {
        for at in matrix.range(user) {
            let (weight, size) = (weight(user, matrix.values[at]), sizes[matrix.indices[at] as usize]);
            matrix.values[at] = match similarity {
                Similarity::Bm25 => {
                    let length = 1.0 - LENGTH_SHARE + LENGTH_SHARE * size / mean_size;
                    rarity * weight * (SATURATION + 1.0) / (SATURATION * length + weight)
                }
                Similarity::Cosine | Similarity::Tfidf => weight / size.sqrt(),
            } as f32;
        }
    }
    matrix
}
