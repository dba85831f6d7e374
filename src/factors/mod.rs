//! Matrix factorization by ALS and BPR, written once over the coarse operations in [`device`].

pub mod device;
mod model;

pub use model::{Factors, Form, Model};
