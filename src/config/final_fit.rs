//! The final fit. A run first trains with validation rows held out. It then trains again on every row but the test set,
//! and the result is the run's final model.

use super::{Config, SplitMethod};

impl Config {
    /// Whether the run ends with a final fit. A run that holds out no rows of its training file needs a final fit
    /// only to average the models of several random seeds, or the members of an ensemble.
    pub fn has_final_fit(&self) -> bool {
        let averages_seeds = self.model.kind.has_trees() && self.model.final_seeds > 1;
        self.model.final_fit && (self.splits_training_file() || averages_seeds || self.is_ensemble())
    }

    /// Whether the run has a test set, which is scored once after validation.
    pub fn has_test_set(&self) -> bool {
        self.splits_training_file() && self.split.defines_test_set()
    }

    /// Whether some rows of the training file are held out from training.
    pub fn splits_training_file(&self) -> bool {
        let has_validation_file = self.data.valid.is_some();
        !has_validation_file && self.split.method != Some(SplitMethod::None)
    }

    /// Whether cross-validation chooses one best round for all the folds, and reports the scores of their pooled
    /// out-of-fold predictions. This needs a final fit. Without one, the last fold's model becomes the final model, and
    /// the run reports that model's best round and scores.
    pub fn pools_fold_predictions(&self) -> bool {
        self.split.folds > 0 && self.has_final_fit()
    }

    /// The config of the final fit. Each `auto` setting keeps the value that was chosen for the validation stage. The
    /// fit trains for exactly `rounds` rounds, with no early stopping, and scores only the last round.
    pub fn for_final_fit(&self, rounds: u32) -> Self {
        let mut config = self.clone();
        config.model.rounds = rounds.max(1);
        config.eval.early_stopping = 0;
        config.eval.every = config.model.rounds;
        config
    }
}
