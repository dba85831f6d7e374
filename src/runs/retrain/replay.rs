//! A replay trains a run's stored config again, with every default filled in, and compares the new model with the
//! original.

use std::fmt;
use std::path::Path;

use serde::{Deserialize, Serialize};

use crate::config::{Config, ConfigDraft, DeviceChoice, ExportOrigin, ExportedConfig, MAX_NAME_LENGTH};
use crate::engine::backend::Session;
use crate::engine::progress::StopReason;
use crate::engine::recommenders::stored::{self, StoredModel};
use crate::runs::store::{RECOMMENDER_MODEL_FILE, input, labels};
use crate::runs::{NewRun, Record, RunId, Status, Store, is_sweep_id, summary};
use crate::support::error::{Error, Result};
use crate::support::warning::{Warning, WarningKind};
use crate::support::{text, units};

/// Devices round differently, so a factorization that is replayed on another device need not be identical. This is the
/// largest relative RMS difference that is accepted between the two models' predicted user-item scores.
const MAX_SCORE_DIFFERENCE: f64 = 0.05;

/// The details of the run that a replay is compared with. They are copied, since that run may be deleted meanwhile.
/// This is part of the replay's record, and therefore a stored format.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct ReplayOriginal {
    pub id: RunId,
    pub model_hash: String,
    pub data_hash: String,
    pub version: String,
    pub device: String,
    pub device_name: String,
    /// Whether the replay should use the original's device, if this machine has it. False if the user chose a device.
    #[serde(rename = "same_device")]
    pub prefers_same_device: bool,
    /// Whether the original streamed its data, because it did not fit on the device.
    #[serde(rename = "streamed", default, skip_serializing_if = "std::ops::Not::not")]
    pub was_out_of_core: bool,
    /// The file name of the exported config that these details came from, if any. In that case `id` may refer to a run
    /// in another store.
    #[serde(rename = "config", default, skip_serializing_if = "Option::is_none")]
    pub source_config_file: Option<String>,
}

impl ReplayOriginal {
    /// Such as `run 0003`, or `run 0003 of sales.toml`.
    pub fn name(&self) -> String {
        format!(
            "run {}{}",
            self.id,
            self.source_config_file.as_ref().map(|file_name| format!(" of {file_name}")).unwrap_or_default()
        )
    }
}

/// One difference between a replay and its original.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct ReplayChange {
    /// `data`, `version`, `device` or `model`.
    pub what: String,
    /// The original's value.
    pub was: String,
    /// The replay's value.
    pub now: String,
}

impl fmt::Display for ReplayChange {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        // Twelve digits are plenty to tell two hashes apart.
        let max_chars =
            if matches!(self.what.as_str(), "data" | "model") { 12 } else { self.was.len().max(self.now.len()) };
        write!(formatter, "the {} changed from {:.max_chars$} to {:.max_chars$}", self.what, self.was, self.now)
    }
}

impl Config {
    /// Overrides the device, if one is given. This also clears `ranks`, the number of MPI processes, since this machine
    /// may not have MPI.
    pub(super) fn override_device(&mut self, device: Option<DeviceChoice>) {
        if let Some(device) = device {
            (self.device, self.ranks) = (device, None);
        }
    }
}

/// The config that trains the run's model again: for a stopped run, it ends at the round that was reached. If the run
/// saved a model but never made its final fit on all the rows, the config has no final fit either.
pub fn config_to_repeat(store: &Store, id: &str) -> Result<Config> {
    if is_sweep_id(id) {
        return store.config(id);
    }
    let (record, mut config) = (store.record(id)?, store.config(id)?);
    record.refuse_if_imported()?;
    if record.ending == Some(StopReason::Stopped) {
        config.model.rounds = record.rounds;
    }
    if config.has_final_fit() && record.model_hash.is_some() && record.final_fit.is_none() {
        config.model.final_fit = false;
    }
    Ok(config)
}

/// The config of a run or a sweep as `export` writes it.
pub fn config_to_export(store: &Store, id: &str) -> Result<ExportedConfig> {
    let config = config_to_repeat(store, id)?;
    if is_sweep_id(id) {
        return Ok(ExportedConfig { config, explicit_keys: None, origin: None });
    }
    let record = store.record(id)?;
    let origin = record.model_hash.clone().map(|model_hash| ExportOrigin {
        run: id.to_owned(),
        version: record.version.clone(),
        device: record.device.clone().unwrap_or_default(),
        device_name: record.device_name.clone().unwrap_or_default(),
        score: summary::primary_score_text(&record).unwrap_or_default(),
        data_hash: record.data_hash.clone().unwrap_or_default(),
        model_hash,
    });
    Ok(ExportedConfig { config, explicit_keys: record.explicit_settings, origin })
}

/// Fails if any of the `KEY=VALUE` assignments sets a key other than `data.path` or `data.valid`.
fn check_sets_only_data_paths(assignments: &[String]) -> Result<()> {
    let sets_data_path = |assignment: &&String| {
        assignment.split_once('=').is_some_and(|(key, _)| ["data.path", "data.valid"].contains(&key.trim()))
    };
    match assignments.iter().find(|assignment| !sets_data_path(assignment)) {
        Some(assignment) => Err(Error::input(format!(
            "a replay keeps every setting, so --set takes only data.path=PATH and data.valid=PATH, and not \
             {assignment}. To change another, use `hothouse train` on the exported config"
        ))),
        None => Ok(()),
    }
}

/// Creates a replay from the exported config at `path`, which records the run that it came from. The other arguments
/// are as for [`create_replay`].
pub fn create_config_replay(
    store: &Store,
    path: &Path,
    device: Option<DeviceChoice>,
    path_overrides: &[String],
) -> Result<NewRun> {
    check_sets_only_data_paths(path_overrides)?;
    let mut draft = ConfigDraft::from_source(path)?;
    path_overrides.iter().try_for_each(|assignment| draft.set(assignment))?;
    let (mut config, path_text) = (draft.finish()?, path.display());
    let origin = ExportOrigin::read(path)?.ok_or_else(|| {
        Error::input(format!(
            "{path_text} records no model to compare with, as a config from `hothouse export` does. To train it: \
             hothouse train {path_text}"
        ))
    })?;
    config.check_data_paths()?;
    input::require_data_exists(
        &origin.run,
        &config,
        &format!("hothouse replay {path_text}"),
        /* command_suffix */ "",
    )?;
    // One character is left for the `…` that `shorten` may append.
    config.name = Some(text::shorten(&format!("replay-{}", labels::default_run_name(path)), MAX_NAME_LENGTH - 1));
    config.override_device(device);
    let has_valid_origin_device = origin.device.parse::<DeviceChoice>().is_ok();
    let original = ReplayOriginal {
        id: RunId::new(origin.run),
        model_hash: origin.model_hash,
        data_hash: origin.data_hash,
        version: origin.version,
        prefers_same_device: device.is_none() && has_valid_origin_device,
        device: origin.device,
        device_name: origin.device_name,
        was_out_of_core: false,
        source_config_file: path.file_name().map(|name| name.to_string_lossy().into_owned()),
    };
    store.add_run(Record { replay_of: Some(original), ..Record::new(&config) }, &config)
}

/// Creates a replay of a run that has a model. If `device` is `None`, the replay uses the original's device.
/// `path_overrides` can set `data.path` and `data.valid`, as `KEY=VALUE`.
pub fn create_replay(
    store: &Store,
    id: &RunId,
    device: Option<DeviceChoice>,
    path_overrides: &[String],
) -> Result<NewRun> {
    check_sets_only_data_paths(path_overrides)?;
    let record = store.record(id)?;
    let original = ReplayOriginal {
        id: id.clone(),
        model_hash: record.saved_model_hash()?.to_owned(),
        data_hash: record.data_hash.unwrap_or_default(),
        version: record.version,
        device: record.device.unwrap_or_default(),
        device_name: record.device_name.unwrap_or_default(),
        prefers_same_device: device.is_none(),
        was_out_of_core: record.streaming.is_some(),
        source_config_file: None,
    };
    let mut config = config_to_repeat(store, id)?.with_assignments(path_overrides)?;
    input::require_data_exists(id, &config, &format!("hothouse replay {id}"), /* command_suffix */ "")?;
    record.detected_formats.iter().for_each(|detected| detected.pin_in_config(&mut config));
    config.name = Some(format!("replay-{id}"));
    config.override_device(device);
    store.add_run(
        Record { replay_of: Some(original), explicit_settings: record.explicit_settings, ..Record::new(&config) },
        &config,
    )
}

/// Measures how close a replay's factorization is to its original's, unless the two are identical.
pub fn measure_replay_agreement(store: &Store, replay: &mut Record, session: &Session) {
    let has_different_model = |original: &&ReplayOriginal| Some(&original.model_hash) != replay.model_hash.as_ref();
    let original = replay.replay_of.as_ref().filter(|_| replay.kind.is_recommender());
    let Some(original) = original.filter(has_different_model) else { return };
    let (id, name) = (&original.id, original.name());
    let measure_agreement = || {
        let is_in_store = store.record(id).is_ok_and(|run| run.model_hash.as_ref() == Some(&original.model_hash));
        let is_from_exported_config = original.source_config_file.is_some();
        if is_from_exported_config && !is_in_store {
            return Err(Error::input(
                "that model is not in this store. Devices round differently, so compare the score with origin.score",
            ));
        }
        let replay_model = StoredModel::open(&store.file_path(&replay.id, RECOMMENDER_MODEL_FILE)?)?;
        stored::measure_agreement(&store.recommender(id)?, &replay_model, session)
    };
    match measure_agreement() {
        Ok(agreement) => replay.replay_agreement = agreement,
        Err(error) => replay.warnings.push(Warning::new(
            WarningKind::NotComparable,
            format!("the model could not be compared with that of {name}: {error}"),
        )),
    }
}

impl Record {
    /// Records how a finished replay differs from its original.
    pub(in crate::runs) fn compare_replay_with_original(&mut self) {
        let Some(original) = self.replay_of.as_ref().filter(|_| self.status == Status::Finished) else { return };
        // On two machines, cuda:0 may be different models of GPU.
        let is_on_gpu = self.device_uuid.is_some();
        let is_other_gpu_model = is_on_gpu && self.device_name.as_ref() != Some(&original.device_name);
        let comparisons = [
            ("data", &original.data_hash, self.data_hash.as_ref()),
            ("version", &original.version, Some(&self.version)),
            if is_other_gpu_model && self.device.as_ref() == Some(&original.device) {
                ("device", &original.device_name, self.device_name.as_ref())
            } else {
                ("device", &original.device, self.device.as_ref())
            },
            ("model", &original.model_hash, self.model_hash.as_ref()),
        ];
        let changes = comparisons.into_iter().filter_map(|(what, was, now)| {
            now.filter(|now| *now != was).map(|now| ReplayChange {
                what: what.to_owned(),
                was: was.clone(),
                now: now.clone(),
            })
        });
        self.replay_changes = Some(changes.collect());
        self.is_replay_identical = Some(self.model_hash.as_ref() == Some(&original.model_hash));
        // Streaming the data from the host changes floating-point rounding, as using another device does.
        let streaming_differs = self.streaming.is_some() != original.was_out_of_core;
        let may_round_differently =
            self.device.as_ref() != Some(&original.device) || is_other_gpu_model || streaming_differs;
        let has_same_data = self.data_hash.as_ref() == Some(&original.data_hash);
        self.replay_tolerance =
            (!self.kind.descriptor().is_identical_on_all_devices && may_round_differently && has_same_data)
                .then_some(MAX_SCORE_DIFFERENCE);
    }

    /// Whether a replay produced the original model, or one within the tolerance for another device. `None` unless the
    /// run is a finished replay.
    pub fn did_replay_reproduce_original(&self) -> Option<bool> {
        let is_close = self
            .replay_agreement
            .zip(self.replay_tolerance)
            .is_some_and(|(agreement, tolerance)| agreement.score_difference <= tolerance);
        self.is_replay_identical.map(|identical| identical || is_close)
    }

    /// How a replay compares with its original, as a clause, such as `identical to run 0003`.
    pub fn replay_verdict(&self) -> Option<String> {
        let original = self.replay_of.as_ref()?.name();
        let changes: Vec<_> = self.replay_changes.iter().flatten().map(ReplayChange::to_string).collect();
        let tolerance_text =
            self.replay_tolerance.map(|tolerance| format!(" (another device may differ by {} %)", tolerance * 100.0));
        let agreement_text = self.replay_agreement.map(|agreement| {
            let (difference, top_ten_overlap) =
                (units::significant_digits(agreement.score_difference * 100.0), agreement.top_overlap * 100.0);
            format!(
                "; scores differ by {difference} %{}, and top tens share {top_ten_overlap:.1} %",
                tolerance_text.unwrap_or_default()
            )
        });
        let relation = if self.did_replay_reproduce_original()? { "close to" } else { "differs from" };
        Some(match (self.is_replay_identical?, changes.join("; ")) {
            (true, changes) if changes.is_empty() => format!("identical to {original}"),
            (true, changes) => format!("identical to {original}, although {changes}"),
            (false, changes) => format!("{relation} {original}: {changes}{}", agreement_text.unwrap_or_default()),
        })
    }
}
