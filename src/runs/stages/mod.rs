//! The stages that follow the training of a run's first boosted model. They are cross-validation, and the final fit,
//! which retrains with the validation rows included.
//!
//! Nothing here uses the run store, so in distributed training the run's worker process and its other MPI ranks can run
//! the same code. Every rank must make the same calls.

mod final_fit;
mod folds;
mod trainer;
mod trainer_pool;

pub use final_fit::{FinalTrees, final_rounds, fit_final, params_for_each_seed};
pub use folds::{FoldRecord, Folds, RoundCost, TrainedFold, ValidationResult, predict_last_fold};
pub use trainer::max_cached_folds;
pub use trainer_pool::{TrainerPool, TrainerPoolPlan};

use crate::engine::progress::{StopReason, TrainingOutcome};
use crate::support::error::{Error, Result};

/// Fails if training was stopped or ran out of memory, since its model is then not the one that the config describes.
fn check_training_completed(outcome: &TrainingOutcome) -> Result<()> {
    match outcome.stop_reason {
        StopReason::AllRounds | StopReason::EarlyStopping => Ok(()),
        StopReason::Stopped => Err(Error::Interrupted),
        StopReason::OutOfMemory => {
            let details = outcome.out_of_memory_warning().map_or("", |warning| &warning.text);
            Err(Error::device(format!("the device ran out of memory: {details}")))
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::support::warning::{Warning, WarningKind};

    #[test]
    fn training_that_ran_out_of_memory_is_not_scored() {
        let outcome = |stop_reason| TrainingOutcome {
            rounds: 3,
            best_round: 3,
            stop_reason,
            train: Vec::new(),
            valid: Vec::new(),
            first_metric_estimate: None,
            baseline: Vec::new(),
            recent_baseline: Vec::new(),
            repeat_baseline: Vec::new(),
            valid_margins: None,
            read_seconds: 0.0,
            prepare_seconds: 0.0,
            train_seconds: 0.0,
            evaluate_seconds: 0.0,
            warnings: vec![Warning::new(WarningKind::OutOfMemory, "no room for nodes")],
        };
        assert_eq!(check_training_completed(&outcome(StopReason::EarlyStopping)), Ok(()));
        let error = check_training_completed(&outcome(StopReason::OutOfMemory)).unwrap_err();
        let device_error_exit_code = 3;
        assert_eq!(error.exit_code(), device_error_exit_code);
        assert!(error.to_string().ends_with("no room for nodes"), "{error}");
    }
}
