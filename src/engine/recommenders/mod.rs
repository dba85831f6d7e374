//! Recommender models, trained on an interaction log (rows of users and items). ALS and BPR are written once for the
//! CPU and the GPU, against the operations in [`device`]. SVD, item neighbours and the graph filter are built from
//! general matrix products, which also run on either device.

mod advice;
mod algorithm;
pub mod als;
mod baselines;
pub mod bpr;
pub mod device;
mod evaluation;
mod evaluator;
mod factorization;
pub mod graph;
mod item_weights;
mod model;
pub mod neighbors;
mod outline;
mod rating_scale;
pub mod recommend;
mod rounds;
mod row_length_histogram;
pub mod stored;
pub mod svd;
mod timed_engine;
mod training;
pub mod transpose;
mod warm_start;

pub use algorithm::{Algorithm, DeviceBudget, TrainingInput};
pub use evaluation::{largest_k, resolve_metrics_without_loss};
pub use item_weights::ItemWeights;
#[cfg(test)]
pub use model::FactorModel;
pub use model::{Factors, LearnedParameters, Model, StoredModelKind};
pub use outline::{InteractionsOutline, RowLengths};
pub use rating_scale::RatingUnits;
pub use rounds::{FactorSnapshot, FactorSnapshots};
pub use training::{footprint, train, train_with_checkpoints};

use self::factorization::Factorization;
use crate::config::AlgorithmParams;

/// The algorithm that these parameters are for.
pub fn algorithm_for(params: AlgorithmParams) -> Box<dyn Algorithm> {
    match params {
        AlgorithmParams::Als(params) => Box::new(Factorization::Als(params)),
        AlgorithmParams::Bpr(params) => Box::new(Factorization::Bpr(params)),
        AlgorithmParams::Svd(params) => Box::new(svd::TruncatedSvd(params)),
        AlgorithmParams::Neighbors(params) => Box::new(neighbors::ItemNeighbors(params)),
        AlgorithmParams::Graph(params) => Box::new(graph::GraphFiltering(params)),
        AlgorithmParams::Baseline(baseline) => Box::new(baseline),
    }
}
