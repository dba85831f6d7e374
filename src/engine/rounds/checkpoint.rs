//! Checkpoints: the state that a trainer saves so that a later run can resume as if it had never been interrupted.

use serde::{Deserialize, Serialize};

use crate::config::Schedule;
use crate::engine::progress::Round;
use crate::support::error::{Error, Result};

/// How far training has come. It is stored with checkpoints.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct TrainingPosition {
    /// The last round that was completed.
    pub last: Round,
    /// The best round among those at multiples of the setting `eval.every`. A round that was scored only because
    /// training stopped there does not count, since an uninterrupted run would not have scored it.
    pub best: Option<Round>,
}

impl TrainingPosition {
    /// False if `schedule` has early stopping, which needs the best round so far, but the checkpoint did not record
    /// one.
    pub fn has_needed_best_round(&self, schedule: Schedule) -> bool {
        // Early stopping watches the first metric, whose score is `None` if it is undefined.
        let has_validation_score = matches!(self.last.valid.first(), Some(Some(_)));
        let needs_best =
            has_validation_score && schedule.early_stopping_rounds > 0 && self.last.round >= schedule.eval_every;
        self.best.is_some() || !needs_best
    }

    /// Fails if more than `rounds` rounds have already been trained.
    pub fn check_round_limit(&self, rounds: u32) -> Result<()> {
        match self.last.round {
            trained_rounds if trained_rounds > rounds => Err(Error::input(format!(
                "the run has trained {trained_rounds} rounds already. Set model.rounds to {trained_rounds} or more"
            ))),
            _ => Ok(()),
        }
    }
}

#[derive(Debug, Clone, PartialEq)]
pub struct Checkpoint<State> {
    pub position: TrainingPosition,
    /// The model so far, such as its trees or its factors.
    pub state: State,
}

/// Receives checkpoints. It is called on the training thread between rounds.
pub trait CheckpointSink<State> {
    /// Whether to take a checkpoint now. `device_bytes` is its cost: the bytes that would be copied off the device
    /// while training waits.
    fn is_due(&self, device_bytes: u64) -> bool;

    fn save(&mut self, checkpoint: Checkpoint<State>);

    /// Called after the last round. The state leaves out whatever the returned model already holds.
    fn save_final(&mut self, checkpoint: Checkpoint<State>);
}

/// Where a run starts from, and where its checkpoints go.
#[derive(Default)]
pub struct Checkpointing<'a, State> {
    pub resume_from: Option<Checkpoint<State>>,
    pub save_to: Option<&'a mut dyn CheckpointSink<State>>,
}

pub fn checkpoint_mismatch_error() -> Error {
    Error::input("the checkpoint does not suit the run's data and settings. Replay the run to train it afresh")
}
