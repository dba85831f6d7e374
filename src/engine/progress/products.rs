//! The progress of the models that are built from matrix products (SVD and neighbours). Like all progress events,
//! this is a stored format.

use serde::{Deserialize, Serialize};

use crate::support::units;

/// The timings of the matrix products so far, with the statistics of the model that they build.
#[derive(Debug, Clone, PartialEq, Default, Serialize, Deserialize)]
pub struct MatrixProductsReport {
    /// In the order in which the products first ran.
    pub times: Vec<ProductTime>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub spectrum: Option<Spectrum>,
    #[serde(rename = "comparison", default, skip_serializing_if = "Option::is_none")]
    pub neighbor_stats: Option<NeighborStats>,
}

/// The totals for one product of an algorithm, over the whole run so far.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct ProductTime {
    /// The product's formula, such as `XᵀY`.
    pub name: String,
    /// The kinds of its operands, such as `sparse × dense`.
    #[serde(rename = "form")]
    pub operand_kinds: String,
    pub calls: u64,
    pub seconds: f64,
    /// The size of the operands and the result, in the largest call.
    pub bytes: u64,
}

/// The singular values of a truncated SVD after one round.
#[derive(Debug, Clone, PartialEq, Default, Serialize, Deserialize)]
pub struct Spectrum {
    pub round: u32,
    /// One for each factor, largest first.
    pub singular_values: Vec<f32>,
    /// The fraction of the variance between users that the factors explain. `None` if there is no variance.
    pub explained_variance: Option<f64>,
}

impl Spectrum {
    /// A line of text such as `64 singular values from 90.443 to 23.102, explaining 12.5 % of the variance`.
    pub fn summary(singular_values: &[f32], explained_variance: Option<f64>) -> Option<String> {
        let [first, last] =
            [singular_values.first()?, singular_values.last()?].map(|&value| units::significant_digits(value.into()));
        let count = units::counted(singular_values.len() as u64, "singular value");
        let variance_text =
            explained_variance.map(|fraction| format!(", explaining {:.1} % of the variance", 100.0 * fraction));
        Some(format!("{count} from {first} to {last}{}", variance_text.unwrap_or_default()))
    }
}

/// Statistics of an item-neighbours model, over the items compared so far.
#[derive(Debug, Clone, PartialEq, Default, Serialize, Deserialize)]
pub struct NeighborStats {
    pub items: u64,
    /// The number of blocks so far. Items are compared a block at a time, so that their similarities fit in memory.
    pub blocks: u64,
    /// The number of ordered pairs of different items that share a user, and how many of those pairs were kept.
    #[serde(rename = "found")]
    pub found_pairs: u64,
    #[serde(rename = "kept")]
    pub kept_pairs: u64,
    /// The mean similarity of an item's nearest neighbour, of its second nearest, and so on up to the 200th.
    #[serde(rename = "by_rank")]
    pub mean_similarity_by_rank: Vec<f32>,
}
