//! What every training loop shares: when to stop, and when to report where its time went.

mod sampler;
mod stopping;

pub use sampler::{Clock, Sampler};
pub use stopping::Stopping;
