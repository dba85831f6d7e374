//! The public API, apart from [`matrix`](crate::engine::matrix): a thin layer that keeps the crate's own types private.

mod config;
mod model;
mod recommender;
mod training;

pub use config::Config;
pub use model::{Model, Prediction, Value};
pub use recommender::{Recommendation, Recommender};
pub use training::{Report, Round};
