//! Recommender models, trained on a log of user-item interactions. ALS and BPR are written once against the operations
//! in [`device`]. SVD and item neighbours are written against matrix products.

mod advice;
mod algorithm;
pub mod als;
pub mod bpr;
mod buckets;
pub mod device;
mod evaluation;
mod evaluator;
mod factorization;
mod item_weights;
mod model;
pub mod neighbors;
mod outline;
mod ratings;
pub mod recommend;
mod rounds;
pub mod stored;
pub mod svd;
mod timed;
mod training;
pub mod transpose;

pub use algorithm::{Algorithm, PlanTarget};
pub use item_weights::ItemWeights;
pub use model::{FactorModel, Factors, Form, Model, Scorer};
pub use outline::{Lengths, LogOutline, keeps_best};
pub use rounds::{Snapshot, Snapshots};
pub use training::{footprint, resolve_config, train, train_from};

use self::factorization::Factorization;
use crate::config::{Feedback, ModelConfig, ModelKind};

/// The algorithm for a kind of model. Trees cannot be trained on a log, so they are planned as ALS, the default
/// recommender.
pub fn algorithm_for(model: &ModelConfig) -> &'static dyn Algorithm {
    match model.kind {
        ModelKind::Als | ModelKind::Trees => match model.feedback {
            Feedback::Implicit => &Factorization(Form::ImplicitAls),
            Feedback::Explicit => &Factorization(Form::ExplicitAls),
        },
        ModelKind::Bpr => &Factorization(Form::Bpr),
        ModelKind::Svd => &svd::TruncatedSvd,
        ModelKind::Neighbors => &neighbors::ItemNeighbors,
    }
}
