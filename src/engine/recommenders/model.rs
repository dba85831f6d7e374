//! The types of a trained recommender, which scores items by factors, by item weights, by a graph filter or by a
//! baseline.

use serde::{Deserialize, Serialize};

use super::ItemWeights;
use super::baselines::BaselineModel;
use super::graph::GraphFilter;
use crate::config::{HalfLife, MinRating};

#[derive(Debug, Clone, PartialEq)]
pub struct Model {
    pub parameters: LearnedParameters,
    /// Whether recommendations may include a user's own items by default.
    pub include_seen: bool,
    /// The half-life with which older interactions were weighted down in training.
    pub half_life: HalfLife,
    /// The lowest rating that counted as positive feedback.
    pub min_rating: MinRating,
}

/// The learned parameters from which a model scores items.
#[derive(Debug, Clone, PartialEq)]
pub enum LearnedParameters {
    Factors(FactorModel),
    ItemWeights(ItemWeights),
    Graph(GraphFilter),
    Baseline(BaselineModel),
}

#[cfg(test)]
impl Model {
    pub fn of_factors(factors: &FactorModel) -> Self {
        Self {
            parameters: LearnedParameters::Factors(factors.clone()),
            include_seen: false,
            half_life: HalfLife::Off,
            min_rating: MinRating::Auto,
        }
    }

    pub fn into_factors(self) -> FactorModel {
        match self.parameters {
            LearnedParameters::Factors(factors) => factors,
            _ => panic!("the model has no factors"),
        }
    }

    pub fn into_item_weights(self) -> ItemWeights {
        match self.parameters {
            LearnedParameters::ItemWeights(weights) => weights,
            _ => panic!("the model has no item weights"),
        }
    }
}

/// A row-major matrix with one vector per row. Indices are `usize` throughout, so it may hold more than 2^31 values.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Factors {
    /// The number of values in a row, including biases and padding. See [`StoredModelKind::vector_width`].
    pub width: usize,
    pub values: Vec<f32>,
}

impl Factors {
    pub fn rows(&self) -> usize {
        self.values.len() / self.width
    }

    pub fn row(&self, row: usize) -> &[f32] {
        &self.values[row * self.width..][..self.width]
    }

    /// The sum of the given rows, each multiplied by its weight.
    pub fn weighted_sum(&self, rows: impl Iterator<Item = (u32, f32)>) -> Vec<f32> {
        let mut total = vec![0.0; self.width];
        for (row, weight) in rows {
            total.iter_mut().zip(self.row(row as usize)).for_each(|(total, value)| *total += weight * value);
        }
        total
    }
}

/// A dot product in f64, so that the square of a tiny factor does not underflow. It uses eight independent sums, which
/// the compiler vectorises.
pub fn dot(left: &[f32], right: &[f32]) -> f64 {
    let ((left_chunks, left_rest), (right_chunks, right_rest)) = (left.as_chunks::<8>(), right.as_chunks::<8>());
    let mut partial_sums = [0.0; 8];
    let mut add = |left: &[f32], right: &[f32]| {
        for ((sum, &x), &y) in partial_sums.iter_mut().zip(left).zip(right) {
            *sum += f64::from(x) * f64::from(y);
        }
    };
    left_chunks.iter().zip(right_chunks).for_each(|(left, right)| add(left, right));
    add(left_rest, right_rest);
    partial_sums.iter().sum()
}

/// The kind of model, as its file records it. The kind determines which parameters are stored. For a factor model, it
/// also determines the extra columns (biases and constants) that follow the latent factors in each vector.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum StoredModelKind {
    /// No extra columns.
    ImplicitAls,
    /// A user's extra columns are its bias and then a constant 1. An item's are a constant 1 and then its bias.
    ExplicitAls,
    /// A user's extra column is a constant 1, and an item's is its bias.
    Bpr,
    /// No extra columns. The item matrix's columns are the right singular vectors V, and the user matrix is the
    /// interaction log times V.
    Svd,
    /// There are no vectors: the file holds [`ItemWeights`], whichever algorithm learned them.
    Neighbors,
    /// A [`GraphFilter`]. Only items have vectors. The graph is rebuilt from the user-item training pairs, which the
    /// file stores.
    Graph,
    /// There are no vectors: each item has one score, which is the same for every user.
    Popularity,
    /// There are no vectors: an item's score is its value in the user's stored history, which is the number of times
    /// that the user interacted with the item.
    BuyAgain,
}

impl StoredModelKind {
    pub fn is_baseline(self) -> bool {
        matches!(self, Self::Popularity | Self::BuyAgain)
    }

    /// Whether the model was trained on explicit ratings and predicts them, rather than on implicit feedback.
    pub fn predicts_ratings(self) -> bool {
        self == Self::ExplicitAls
    }

    pub fn has_item_vectors(self) -> bool {
        self != Self::Neighbors && !self.is_baseline()
    }

    pub fn has_user_vectors(self) -> bool {
        self != Self::Graph && self.has_item_vectors()
    }

    /// The number of values in a row: factors and biases, zero-padded to a multiple of four for 16-byte loads.
    pub fn vector_width(self, factor_count: usize) -> usize {
        let extra_columns = match self {
            Self::ImplicitAls | Self::Svd | Self::Neighbors | Self::Graph | Self::Popularity | Self::BuyAgain => 0,
            Self::Bpr => 1,
            Self::ExplicitAls => 2,
        };
        (factor_count + extra_columns).next_multiple_of(4)
    }
}

/// A vector for each user and each item. A user-item pair's score is always a constant plus one dot product: a bias is
/// an extra column in the user's or the item's vector, which is multiplied by a constant 1 in the other vector.
#[derive(Debug, Clone, PartialEq)]
pub struct FactorModel {
    pub model_kind: StoredModelKind,
    /// The number of latent factors, without biases or padding.
    pub factor_count: usize,
    /// Added to every score. It is the mean rating for explicit feedback, and otherwise 0.
    pub score_offset: f64,
    pub users: Factors,
    pub items: Factors,
    /// Implicit ALS's confidence multiplier, which is kept for folding in new users. A user-item pair of value `r` has
    /// confidence `alpha·|r|` and target 1 (0 if `r` is negative). An unobserved pair has confidence 1 and target 0.
    pub alpha: f64,
    /// The L2 penalty on a typical user's vector, which is also kept for folding in new users.
    pub l2: f64,
    /// The ratings were divided by this for training, and `l2` applies on that scale. The stored vectors have been
    /// converted back to the original rating units.
    pub rating_divisor: f64,
}

impl FactorModel {
    /// A model with no offset, penalty or scaling.
    pub fn new(model_kind: StoredModelKind, factor_count: usize, users: Factors, items: Factors) -> Self {
        Self { model_kind, factor_count, score_offset: 0.0, users, items, alpha: 1.0, l2: 0.0, rating_divisor: 1.0 }
    }
}
