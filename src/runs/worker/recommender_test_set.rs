//! Scores a recommender on its test set, with a model that is trained on all the interactions that come before the test
//! set.

use super::later_stages::{LaterStages, StopOnlyObserver};
use crate::config::{Config, ModelKind};
use crate::data::Interactions;
use crate::engine::progress::StopReason;
use crate::engine::recommenders::stored;
use crate::engine::rounds::Checkpointing;
use crate::runs::store::TEST_MODEL_FILE;
use crate::runs::{Record, Scores};
use crate::support::error::{Error, Result};
use crate::support::warning::Warning;

impl LaterStages<'_> {
    /// Fills in `metrics.test` and the baselines' scores, and keeps the model for `evaluate` and `compare`.
    pub(super) fn score_recommender_test(
        &mut self,
        record: &mut Record,
        config: &Config,
        interactions: &Interactions,
    ) -> Result<()> {
        let _span = tracing::info_span!("test").entered();
        self.store.save_record(record)?;
        // Like a final fit, this trains for exactly the best number of rounds, without early stopping.
        let mut params = config.for_final_fit(record.best_round.unwrap_or(record.rounds)).recommender_params();
        // `config` may leave the metrics to their defaults, whereas the stored config lists those that the run used.
        params.metrics = self.store.config(&record.id)?.eval.metrics;
        let observer = &mut StopOnlyObserver(self.stop);
        let (model, outcome) =
            self.session.train_recommender(interactions, &params, Checkpointing::default(), observer)?;
        if outcome.stop_reason != StopReason::AllRounds {
            return Err(Error::Interrupted);
        }
        stored::save(&self.store.file_path(&record.id, TEST_MODEL_FILE)?, &model, interactions)?;

        // The held-out pairs of `interactions` are the test set, so `outcome.valid` holds the test scores. The loss is
        // left out, because it is computed only on training data.
        record.metrics.test = Scores::without_loss(&params.metrics, &outcome.valid);
        let baselines = [
            (if config.predicts_ratings() { "mean" } else { ModelKind::Popular.name() }, &outcome.baseline),
            (ModelKind::Recent.name(), &outcome.recent_baseline),
            (ModelKind::BuyAgain.name(), &outcome.repeat_baseline),
        ];
        for (name, scores) in baselines.into_iter().filter(|(_, scores)| !scores.is_empty()) {
            record.test_baselines.insert(name.to_owned(), Scores::without_loss(&params.metrics, scores));
        }
        let prefix_warning = |warning: &Warning| Warning::new(warning.kind, format!("on the test set, {warning}"));
        record.warnings.extend(outcome.warnings.iter().map(prefix_warning));
        self.store.save_record(record)
    }
}
