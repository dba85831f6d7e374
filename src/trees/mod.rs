//! Histogram gradient boosting, written once over the coarse operations in [`device`].

mod binned;
pub mod binning;
mod booster;
pub mod constraints;
pub mod demand;
pub mod device;
pub mod explain;
pub mod export;
pub mod fixed_point;
pub mod forest;
mod growth;
pub mod labels;
pub mod lambdas;
pub mod link;
mod model;
pub mod node;
pub mod number;
pub mod objective;
mod outline;
mod predictor;
pub mod ranks;
pub mod refit;
mod restore;
pub mod room;
pub mod sizes;
pub mod spec;
pub mod splitter;
pub mod start;
mod training;
mod tree;

pub use binned::{Binned, bin};
pub use forest::Forest;
pub use model::Model;
pub use outline::{ColumnOutline, TableOutline};
pub use predictor::{Predictions, Predictor};
pub use training::{Grown, boost, train};
