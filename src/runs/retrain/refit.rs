//! A refit trains a run's config again on every row, for the number of rounds that validation found best.

use crate::config::{DeviceChoice, SplitConfig, SplitMethod};
use crate::runs::store::input;
use crate::runs::{NewRun, Record, RunId, Store};
use crate::support::error::{Error, Result};

/// The original run's name is shortened to this length, so that adding `-refit` does not exceed the limit on names.
const MAX_ORIGINAL_NAME_LENGTH: usize = 190;

/// Creates a refit of run `id`. If `device` is `None`, the refit uses the device in the run's config.
pub fn create_refit(store: &Store, id: &RunId, device: Option<DeviceChoice>) -> Result<NewRun> {
    let (record, mut config) = (store.record(id)?, store.config(id)?);
    record.refuse_if_imported()?;
    // Fail unless the run has a saved model.
    record.saved_model_hash()?;
    input::require_data_exists(
        id,
        &config,
        &input::retrain_command(id),
        /* command_suffix */ " && hothouse refit last",
    )?;
    // Reuse the file format settings that the original run detected.
    record.detected_formats.iter().for_each(|detected| detected.pin_in_config(&mut config));
    config.name = Some(format!("{}-refit", crate::support::text::shorten(&record.name, MAX_ORIGINAL_NAME_LENGTH)));
    config.override_device(device);
    let (best_round, row_counts) = (record.mean_best_round().max(1), record.rows.unwrap_or_default());
    // `model.final_fit` retrains on all the rows at the end of a run, with more rounds to match the extra rows. If the
    // config has that setting on, the refit scales its rounds in the same way.
    config.model.rounds = if config.model.kind.has_trees() && config.model.final_fit {
        config.rounds_scaled_to_rows(
            best_round,
            row_counts.train,
            row_counts.train + row_counts.valid + row_counts.test,
        )
    } else {
        best_round
    };
    config.eval.early_stopping = 0;
    config.data.train_on_valid = config.data.valid.is_some();
    // Keep the split column's name and `use_column`, which together decide whether that column is a feature.
    let SplitConfig { column, use_column, .. } = config.split;
    config.split = SplitConfig { method: Some(SplitMethod::None), column, use_column, ..SplitConfig::default() };
    let mut refit_record = Record {
        refit_of: Some(id.clone()),
        data_hash: record.data_hash,
        explicit_settings: record.explicit_settings,
        ..Record::new(&config)
    };
    refit_record.add_explicit_settings(["model.rounds", "eval.early_stopping", "data.train_on_valid", "split.method"]);
    let refit = store.add_run(refit_record, &config)?;
    store.copy_threshold(id, &refit.record.id).map(|()| refit)
}

/// Fails if a refit's data has changed, since the original's round count and scores would no longer apply. `hash`
/// is the hash of the data that was read.
pub fn check_refit_data(refit: &Record, hash: &str) -> Result<()> {
    let has_changed = refit.data_hash.as_deref().is_some_and(|original_hash| original_hash != hash);
    let Some(id) = refit.refit_of.as_ref().filter(|_| has_changed) else {
        return Ok(());
    };
    Err(Error::input(format!(
        "cannot refit run {id}: its data has changed, so its scores and its number of rounds no longer apply. \
         Put the data back, or validate on the new data first: {} && hothouse refit last",
        input::retrain_command(id)
    )))
}

impl Record {
    /// The best number of rounds. With cross-validation, this is the mean over the folds.
    fn mean_best_round(&self) -> u32 {
        match self.folds.len() {
            0 => self.best_round.unwrap_or(self.rounds),
            fold_count => (self.folds.iter().map(|fold| f64::from(fold.best_round)).sum::<f64>() / fold_count as f64)
                .round() as u32,
        }
    }
}
