//! The typed, validated description of a run.

mod types;

pub use types::*;
