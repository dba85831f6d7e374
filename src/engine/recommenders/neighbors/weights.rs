//! Weights the interactions as an items × users matrix and a users × items matrix, whose product holds the item
//! similarities. Cosine, TF-IDF and BM25 treat each item as a document, and its users as its terms.

use rayon::prelude::*;

use super::random_walk;
use crate::config::{NeighborParams, Similarity};
use crate::data::SparseRows;
use crate::engine::recommenders::transpose::transpose;

/// BM25's usual constants: k1, which controls how fast a value saturates, and b, the strength of length normalisation.
const BM25_K1: f64 = 1.2;
const BM25_B: f64 = 0.75;

/// Returns two weighted matrices, one with a row per user and one with a row per item. Only user-item pairs with
/// positive values are kept, since a negative value, such as a returned purchase, says nothing about similarity.
pub fn weighted_matrices(interactions: &SparseRows, params: &NeighborParams) -> (SparseRows, SparseRows) {
    if params.similarity == Similarity::Rp3Beta {
        return random_walk::transition_matrices(interactions, params.rp3_alpha, params.rp3_beta);
    }
    let by_user = apply_term_weighting(interactions, params.similarity);
    let by_item = transpose(&by_user);
    (by_user, by_item)
}

fn apply_term_weighting(interactions: &SparseRows, similarity: Similarity) -> SparseRows {
    let mut matrix = interactions.positive_entries().into_owned();
    // Each user's inverse document frequency. Adding 1 inside the logarithm keeps it positive for a user who has every
    // item.
    let idf = |user| (interactions.columns as f64 / matrix.entry_range(user).len() as f64).ln_1p();
    let idfs: Vec<_> = (0..matrix.rows()).into_par_iter().map(idf).collect();
    let weight = |user: usize, value: f32| match similarity {
        Similarity::Tfidf => f64::from(value).sqrt() * idfs[user],
        _ => f64::from(value),
    };

    // An item's document length is the sum of its weights for BM25. For cosine and TF-IDF it is their sum of squares.
    let mut item_lengths = vec![0.0; matrix.columns];
    for user in 0..matrix.rows() {
        for entry in matrix.entry_range(user) {
            let weight = weight(user, matrix.values[entry]);
            item_lengths[matrix.indices[entry] as usize] +=
                if similarity == Similarity::Bm25 { weight } else { weight * weight };
        }
    }
    let mean_length = item_lengths.iter().sum::<f64>() / item_lengths.len() as f64;
    for (user, idf) in idfs.iter().enumerate() {
        for entry in matrix.entry_range(user) {
            let (weight, item_length) =
                (weight(user, matrix.values[entry]), item_lengths[matrix.indices[entry] as usize]);
            matrix.values[entry] = match similarity {
                Similarity::Bm25 => {
                    let length_factor = 1.0 - BM25_B + BM25_B * item_length / mean_length;
                    idf * weight * (BM25_K1 + 1.0) / (BM25_K1 * length_factor + weight)
                }
                _ => weight / item_length.sqrt(),
            } as f32;
        }
    }
    matrix
}
