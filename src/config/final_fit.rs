//! The final fit: after validating, a run trains again on every row and serves that model.

use super::{Config, SplitMethod};

impl Config {
    /// Whether the run ends with a final fit. A run that holds out no rows of its training file does not need one.
    pub fn has_final_fit(&self) -> bool {
        let holds_rows_out = self.data.valid.is_none() && self.split.method != Some(SplitMethod::None);
        self.model.final_fit && holds_rows_out && self.model.kind.is_recommender()
    }

    /// The config of the final fit, which keeps every value that the validation stage resolved.
    pub fn for_final_fit(&self, best_round: u32) -> Self {
        let mut config = self.clone();
        config.model.rounds = best_round.max(1);
        config.eval.early_stopping = 0;
        config.eval.every = config.model.rounds;
        config
    }
}
