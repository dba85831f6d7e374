//! Resumes a stopped, killed or finished run, so that it produces the same model as an uninterrupted run.

use std::fs;

use super::refit;
use crate::config::{Attribute, Config, DeviceChoice, MAX_ROUNDS, UNLIMITED_ROUNDS};
use crate::engine::progress::StopReason;
use crate::runs::record::HOTHOUSE_VERSION;
use crate::runs::store::checkpoint::StoredCheckpoint;
use crate::runs::store::{JOURNAL_FILE, input, journal};
use crate::runs::worker::prepared::PreparedData;
use crate::runs::{NewRun, Record, RunId, Status, Store, ValidationSplit};
use crate::support::error::{Error, Result};
use crate::support::files;
use crate::support::warning::{Warning, WarningKind};

/// The file for the config that a run will be resumed with. That config replaces the stored one only when the resumed
/// run begins its first round.
const NEXT_CONFIG_FILE: &str = "resume.toml";

/// Reopens run `id` for more training, after applying the `KEY=VALUE` settings in `assignments`.
pub fn create_resume(
    store: &Store,
    id: &RunId,
    device: Option<DeviceChoice>,
    assignments: &[String],
) -> Result<NewRun> {
    let record = store.record(id)?;
    record.refuse_if_imported()?;
    if let Some(sweep) = record.sweep.filter(|sweep| store.status(sweep).is_ok_and(Status::is_queued_or_running)) {
        return Err(Error::input(format!("run {id} is a trial of sweep {sweep}, which is still going")));
    }
    let lock = store.lock_for_worker(id)?;
    // This process now holds the run's lock, so no worker can be training the run, whatever its record says.
    let (mut record, old_config) = (store.read_record_as_abandoned(id)?, store.config(id)?);
    let mut old_config_with_new_device = old_config.clone();
    old_config_with_new_device.override_device(device);
    let new_config = old_config_with_new_device.with_assignments(assignments)?.preserve_best_round(&old_config);
    record
        .check_resume(&old_config, &new_config)
        .map_err(|why| Error::input(format!("cannot resume run {id}: {why}")))?;
    journal::refuse_newer_format(&store.file_path(id, JOURNAL_FILE)?)?;
    input::require_data_exists(id, &new_config, &format!("hothouse resume {id}"), /* command_suffix */ "")?;
    files::write_private(&store.file_path(id, NEXT_CONFIG_FILE)?, new_config.to_toml().as_bytes())?;
    record
        .add_explicit_settings(Config::differences(&[old_config, new_config]).iter().map(|difference| difference.key));
    store.requeue(record, lock)
}

/// The config that the run is about to train with. Unlike [`take_pending_config`], this adds no file format settings.
pub fn pending_config(store: &Store, record: &Record) -> Result<Config> {
    let is_resuming = record.status_before_resume.is_some();
    if is_resuming { Config::load(&store.file_path(&record.id, NEXT_CONFIG_FILE)?) } else { store.config(&record.id) }
}

/// Returns [`pending_config`] and, for a resumed run, deletes the file that held it. If another version of Hothouse
/// began the run, the file format settings that it detected, such as the separator, are added to the config.
pub fn take_pending_config(store: &Store, record: &Record) -> Result<Config> {
    let mut config = pending_config(store, record)?;
    let is_resuming = record.status_before_resume.is_some();
    if !is_resuming {
        return Ok(config);
    }
    fs::remove_file(store.file_path(&record.id, NEXT_CONFIG_FILE)?).ok();
    if record.version != HOTHOUSE_VERSION {
        record.detected_formats.iter().for_each(|detected| detected.pin_in_config(&mut config));
    }
    Ok(config)
}

/// Copies the data's row counts, hash and split into `record`. For a resumed run, also checks that the data is
/// unchanged, and returns the checkpoint to continue from.
pub fn record_data_and_load_checkpoint(
    store: &Store,
    record: &mut Record,
    prepared: &mut PreparedData,
    config: &Config,
) -> Result<Option<StoredCheckpoint>> {
    let (has_trained_before, is_resuming) = (record.started.is_some(), record.status_before_resume.is_some());
    if has_trained_before {
        check_resume_data(record, prepared.data_hash())?;
    }
    refit::check_refit_data(record, prepared.data_hash())?;
    prepared.record_data_details(record);
    record.split = ValidationSplit::from_config(config);
    let checkpoint = if is_resuming { store.load_checkpoint(record)? } else { None };
    // Early stopping needs the best round so far, so it cannot use a checkpoint that did not record one.
    let checkpoint = checkpoint.filter(|checkpoint| checkpoint.position.has_needed_best_round(config.schedule()));
    // Check now, while a failure still leaves the run unchanged.
    checkpoint.iter().try_for_each(|checkpoint| checkpoint.position.check_round_limit(config.model.rounds))?;
    Ok(checkpoint)
}

/// Fails if the run has recorded the hash of its data, and `data_hash` differs from it.
pub fn check_resume_data(record: &Record, data_hash: &str) -> Result<()> {
    if record.data_hash.as_deref().is_none_or(|recorded_hash| recorded_hash == data_hash) {
        return Ok(());
    }
    let id = &record.id;
    Err(Error::input(format!(
        "cannot resume run {id}: its data has changed. Point data.path at the data that it had, \
         or train afresh: {}",
        input::retrain_command(id)
    )))
}

impl Config {
    /// If a resume turns early stopping off, training should continue, but the model should still keep its best round.
    /// So this function leaves early stopping on, with a patience (`eval.early_stopping`) that never runs out. A replay
    /// (retraining from the stored config) then gives the same model.
    fn preserve_best_round(mut self, old_config: &Self) -> Self {
        if old_config.eval.early_stopping > 0 && self.eval.early_stopping == 0 {
            self.eval.early_stopping = MAX_ROUNDS;
        }
        self
    }
}

impl Record {
    /// Commits a resume by clearing the earlier results. After this, the run's previous state cannot be restored.
    pub(in crate::runs) fn commit_resume(&mut self, config: &Config, from_round: u32) {
        let Some(previous_status) = self.status_before_resume.take() else { return };
        self.resume_count += 1;
        (self.rounds, self.max_rounds) = (from_round, config.model.rounds);
        self.data = config.data.path.to_string_lossy().into_owned();
        (self.model_hash, self.best_round, self.ending, self.ended) = (None, None, None, None);
        (self.final_fit, self.final_fit_percent) = (None, None);
        if previous_status == Status::Finished {
            // If this run was a replay of another run, it now trains more rounds than that original, so the two are no
            // longer compared.
            (self.replay_of, self.is_replay_identical, self.replay_changes) = (None, None, None);
            (self.replay_agreement, self.replay_tolerance) = (None, None);
        }
        let old_version = std::mem::replace(&mut self.version, HOTHOUSE_VERSION.to_owned());
        if old_version != HOTHOUSE_VERSION && from_round > 0 {
            self.warnings.push(Warning::new(
                WarningKind::Version,
                format!("its first {from_round} rounds were trained by Hothouse {old_version}"),
            ));
        }
    }

    /// A resumed run may have to stay on the device that it began on, and a replay on the device of its original. If
    /// so, returns the id of the run that used the device, and the device.
    pub(in crate::runs) fn device_to_reuse(&self, config: &Config) -> Option<(&str, &str)> {
        // A factorization's floating-point rounding differs between devices, whereas trees are identical on all of
        // them.
        let must_keep_device = !self.kind.descriptor().is_identical_on_all_devices;
        // A config that names a particular device overrides the previous one.
        let config_allows = |device: &str| match config.device {
            DeviceChoice::Auto => true,
            DeviceChoice::Cuda(None) => device != "cpu",
            _ => false,
        };
        let previous_device = self.device.as_deref().filter(|device| must_keep_device && config_allows(device));
        match (self.status_before_resume, &self.replay_of) {
            (Some(_), _) => previous_device.map(|device| (self.id.as_str(), device)),
            (None, Some(original)) if original.prefers_same_device => Some((&original.id, &original.device)),
            (None, _) => None,
        }
    }

    /// Fails with the reason if the run cannot be resumed with `new_config`.
    fn check_resume(&self, old_config: &Config, new_config: &Config) -> Result<(), String> {
        let differences = Config::differences(&[old_config.clone(), new_config.clone()]);
        let cannot_change = |key: &&str| !Attribute::Resumable.belongs_to_setting(key) && !key.starts_with("memory.");
        let (old_patience, new_patience) = (old_config.eval.early_stopping, new_config.eval.early_stopping);
        let (id, trained_rounds) = (&self.id, self.rounds);
        // If the run had no limit on its rounds, setting any limit counts as a request to train further.
        let has_more_rounds = match old_config.model.rounds {
            UNLIMITED_ROUNDS => new_config.model.rounds != UNLIMITED_ROUNDS,
            limit => new_config.model.rounds > limit,
        };
        let has_saved_model = self.model_hash.is_some();
        // A patience as long as the whole run can never stop it.
        let is_early_stopping_off = new_patience >= new_config.model.rounds && has_saved_model;
        let is_patience_changed = new_patience != old_patience;
        // A patience of 0 means no early stopping, so any change from 0 turns it on.
        let may_stop_sooner =
            is_patience_changed && !is_early_stopping_off && (old_patience == 0 || new_patience < old_patience);
        // `preserve_best_round` sets the patience to `MAX_ROUNDS` when the user turns early stopping off.
        let would_never_end =
            is_patience_changed && new_patience == MAX_ROUNDS && new_config.model.rounds == UNLIMITED_ROUNDS;
        let is_tuned = self.tune.is_some();
        let is_ensemble = (is_tuned && self.kind.has_trees()) || old_config.is_ensemble();
        let is_round_limit_changed = old_config.model.rounds != new_config.model.rounds;
        if is_ensemble && (self.status == Status::Finished || is_round_limit_changed || is_patience_changed) {
            Err("its model is an ensemble, whose members have their own rounds, so it cannot be extended. \
                 To search for longer, run hothouse tune again with more --time"
                .into())
        } else if let Some(key) = differences.iter().map(|difference| difference.key).find(cannot_change) {
            Err(format!(
                "{key} cannot change once a run has begun; {} and [memory] can. To start afresh: {} --set {key}=…",
                Vec::from_iter(Attribute::Resumable.setting_keys()).join(", "),
                input::retrain_command(id)
            ))
        } else if may_stop_sooner {
            Err("eval.early_stopping can only be raised or turned off, or the run might have ended sooner".into())
        } else if would_never_end {
            Err(format!("without early stopping it needs a limit. Add --set model.rounds={}", 2 * trained_rounds))
        } else if new_config.model.rounds < trained_rounds && has_saved_model {
            Err(format!("it has trained {trained_rounds} rounds already. Set model.rounds to {trained_rounds} or more"))
        } else if self.status != Status::Finished || has_more_rounds {
            Ok(())
        } else if !old_config.has_rounds() {
            Err("it has finished".into())
        } else if self.ending == Some(StopReason::EarlyStopping) {
            if !is_patience_changed {
                return Err(format!(
                    "early stopping ended it. To look further, add --set eval.early_stopping={}",
                    2 * old_patience
                ));
            }
            Ok(())
        } else {
            Err(format!("it has finished. To extend it, add --set model.rounds={}", 2 * trained_rounds))
        }
    }
}
