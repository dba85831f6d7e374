//! Histogram gradient boosting, written once over a trait of coarse device operations.

mod model;

pub use model::{Model, Predictions};
