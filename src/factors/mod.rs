//! Matrix factorization by ALS and BPR, written once over the coarse operations in [`device`].

pub mod device;
mod model;
pub mod recommend;
pub mod stored;

pub use model::{Factors, Form, Model};
