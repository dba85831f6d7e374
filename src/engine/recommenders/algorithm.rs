//! The interface that each kind of recommender implements. [`super::algorithm_for`] picks the implementation.

use super::device::{DeviceMemoryModel, FactorizationDevice};
use super::{FactorSnapshots, InteractionsOutline, LearnedParameters};
use crate::config::RecommenderParams;
use crate::data::Interactions;
use crate::engine::memory::{Footprint, Ledger, StreamingPolicy};
use crate::engine::progress::{Observer, TrainingOutcome};
use crate::engine::rounds::Checkpointing;
use crate::support::error::Result;

/// An implementation holds its own parameters. The parameters that all recommenders share are passed to its methods.
pub trait Algorithm {
    /// Trains on `input.interactions.train`, and scores on `input.interactions.valid`.
    fn train(&self, input: TrainingInput) -> Result<(LearnedParameters, TrainingOutcome)>;

    /// An upper bound on the peak memory that [`Self::train`] records in its memory ledger. It exceeds
    /// `budget.free_bytes` only if training cannot fit. `outline` has the dimensions of the interaction log.
    fn footprint(&self, outline: &InteractionsOutline, params: &RecommenderParams, budget: DeviceBudget) -> Footprint;

    /// The approximate number of 32-bit words that the model stores per user or item.
    fn words_per_user_or_item(&self, outline: &InteractionsOutline) -> usize;

    /// What to change when the model does not beat its baseline, in words that complete "Try …".
    fn tuning_advice(&self) -> &'static str;
}

/// What every algorithm trains with.
pub struct TrainingInput<'a, 'sink> {
    pub device: &'a dyn FactorizationDevice,
    /// Records the memory that training allocates, and enforces its budget.
    pub ledger: &'a Ledger,
    /// The interaction log, in which the values of older interactions have already been weighted down.
    pub interactions: &'a Interactions,
    pub params: &'a RecommenderParams,
    /// Saves checkpoints, and resumes from one. An algorithm that is quick to train may ignore this, in which case a
    /// resumed run starts from the beginning.
    pub checkpointing: Checkpointing<'sink, FactorSnapshots>,
    pub observer: &'a mut dyn Observer,
}

/// The device that a memory plan is made for.
#[derive(Clone, Copy)]
pub struct DeviceBudget<'a> {
    /// Says how much memory each operation needs on this kind of device.
    pub memory_model: &'a dyn DeviceMemoryModel,
    /// When the device streams data from the host rather than keeping it in its own memory.
    pub streaming_policy: StreamingPolicy,
    pub free_bytes: u64,
}
