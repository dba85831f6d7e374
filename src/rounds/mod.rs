//! What every training loop shares: when to stop, how to go on later, and when to report where its time went.

mod checkpoint;
mod sampler;
mod stopping;

pub use checkpoint::{Checkpoint, Continuity, Keeper, Position, mismatch};
pub use sampler::{Clock, Sampler};
pub use stopping::Stopping;
