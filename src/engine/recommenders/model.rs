//! A trained factorization. A pair's score is always `offset` plus one dot product: a bias is an extra column on one
//! side, which is multiplied by a constant 1 on the other.

use serde::{Deserialize, Serialize};

use crate::data::SparseRows;

/// A row-major matrix with one vector per row. Indices are `usize` throughout, so it may hold more than 2^31 values.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Factors {
    /// The number of values in a row, including biases and padding. See [`Form::width`].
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

/// The kind of model, which determines the columns that follow a vector's `factors` learned ones.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Form {
    /// No extra columns.
    ImplicitAls,
    /// A user has its bias and then 1; an item has 1 and then its bias.
    ExplicitAls,
    /// A user has 1; an item has its bias.
    Bpr,
    /// No extra columns. The item matrix's columns are the right singular vectors V, and the user matrix is the log
    /// times V.
    Svd,
    /// There are no vectors: [`Model::neighbors`] takes their place.
    Neighbors,
}

impl Form {
    /// The number of values in a row: factors and biases, zero-padded to a multiple of four for 16-byte loads.
    pub fn width(self, factors: usize) -> usize {
        let biases = match self {
            Self::ImplicitAls | Self::Svd | Self::Neighbors => 0,
            Self::Bpr => 1,
            Self::ExplicitAls => 2,
        };
        (factors + biases).next_multiple_of(4)
    }
}

#[derive(Debug, Clone, PartialEq)]
pub struct Model {
    pub form: Form,
    pub factors: usize,
    /// The mean rating for explicit feedback, and otherwise 0.
    pub offset: f64,
    pub users: Factors,
    pub items: Factors,
    /// For folding in a new user. In implicit ALS a pair of value `r` has confidence `alpha·|r|`
    /// and target 1 (0 if `r` is negative), and every other pair has confidence 1 and target 0.
    pub alpha: f64,
    /// The L2 penalty on a typical user's vector.
    pub l2: f64,
    /// The divisor of the ratings during training, which `l2` is relative to. The vectors are in the original rating
    /// units.
    pub rating_scale: f64,
    /// Whether recommendations may include a user's own items by default.
    pub include_seen: bool,
    /// For [`Form::Neighbors`]: each item's most similar other items, with their positive similarities.
    pub neighbors: Option<SparseRows>,
}

impl Model {
    /// A model with no offset, penalty or vectors, for the caller to fill in.
    pub fn plain(form: Form, factors: usize) -> Self {
        let (users, items) = Default::default();
        Self {
            form,
            factors,
            offset: 0.0,
            users,
            items,
            alpha: 1.0,
            l2: 0.0,
            rating_scale: 1.0,
            include_seen: false,
            neighbors: None,
        }
    }
}
