//! What every training loop shares: early stopping, checkpoints, and periodic reports of the time spent in each
//! phase.

mod checkpoint;
mod sampler;
mod stopping;

pub use checkpoint::{Checkpoint, CheckpointSink, Checkpointing, Position, mismatch};
pub use sampler::{Clock, Sampler};
pub use stopping::Stopping;
