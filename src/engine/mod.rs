//! Training and scoring. Each algorithm is written once, over traits that [`backend`] implements for the CPU and CUDA.

pub mod backend;
pub mod matrix;
pub mod memory;
pub mod metrics;
pub mod progress;
pub mod recommenders;
pub mod rounds;
pub mod trees;
