//! The decision threshold that is saved with a binary classifier's run, and the run's accuracy at that threshold.

use std::fs;
use std::io::ErrorKind;

use serde::{Deserialize, Serialize};

use super::folders::{EntryKind, write_json};
use crate::config::{Metric, Objective};
use crate::engine::trees::Model;
use crate::engine::trees::explain::formatting::format_number;
use crate::engine::trees::explain::{Task, Threshold};
use crate::runs::record::scores::ScoresBySplit;
use crate::runs::{FormatVersionField, Record, Store, check_format_version};
use crate::support::error::{Error, Result};
use crate::support::warning::{Warning, WarningKind};

const THRESHOLD_FILE: &str = "threshold.json";
const FORMAT_VERSION: u32 = 1;

#[derive(Serialize, Deserialize)]
struct ThresholdFile {
    format: u32,
    /// The hash of the model that the threshold was chosen for.
    model_hash: String,
    #[serde(flatten)]
    threshold: Threshold,
    /// That model's accuracy at the threshold, if the run reports accuracy.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    accuracy: Option<ScoresBySplit>,
}

/// A run's saved threshold, as it is attached to the run's record once the record has been read. It is never written to
/// `run.json`.
#[derive(Debug, Clone, PartialEq, Serialize)]
pub struct SavedThreshold {
    pub value: f64,
    /// The scores that training recorded. This is set only if the record's accuracies have been replaced by those at
    /// the threshold.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[serde(rename = "metrics_without")]
    metrics_without_threshold: Option<ScoresBySplit>,
}

impl Record {
    /// The saved threshold, if the accuracies in `metrics` were measured at it.
    pub fn threshold_used_for_accuracy(&self) -> Option<f64> {
        let saved = self.threshold.as_ref()?;
        let were_accuracies_replaced = saved.metrics_without_threshold.is_some();
        were_accuracies_replaced.then_some(saved.value)
    }

    /// The saved threshold, and whether the accuracies that are shown use it.
    pub fn threshold_text(&self) -> Option<String> {
        let value = format_number(self.threshold.as_ref()?.value);
        let remark = match self.threshold_used_for_accuracy() {
            Some(_) if self.folds.is_empty() && self.out_of_time.is_none() => " (accuracy is at this threshold)",
            Some(_) => " (accuracy is at this threshold, except that of the folds or the latest rows)",
            None if self.metrics.train.has(Metric::Accuracy) => " (accuracy was measured without it)",
            None => "",
        };
        Some(value + remark)
    }

    /// The record as training wrote it, with the threshold and its accuracies removed.
    pub(in crate::runs) fn without_threshold(mut self) -> Self {
        if let Some(metrics) = self.threshold.take().and_then(|saved| saved.metrics_without_threshold) {
            self.metrics = metrics;
        }
        self
    }
}

impl Store {
    /// Saves a threshold with the hash of the model that it was chosen for, and that model's accuracy at it.
    pub(in crate::runs) fn save_threshold(
        &self,
        id: &str,
        model_hash: String,
        threshold: Threshold,
        accuracy: Option<ScoresBySplit>,
    ) -> Result<()> {
        self.write_threshold(id, ThresholdFile { format: FORMAT_VERSION, model_hash, threshold, accuracy })
    }

    pub(in crate::runs) fn remove_threshold(&self, id: &str) -> Result<()> {
        let path = self.file_path(id, THRESHOLD_FILE)?;
        let removed = fs::remove_file(&path);
        self.mark_listing_stale(EntryKind::Runs);
        match removed {
            Err(error) if error.kind() != ErrorKind::NotFound => Err(Error::io("delete", &path, &error)),
            _ => Ok(()),
        }
    }

    /// Adds any saved threshold to the record of an ended run, and replaces its accuracies with those at the threshold.
    pub(super) fn apply_threshold(&self, record: &mut Record) {
        if record.objective != Some(Objective::Logistic) || record.status.is_queued_or_running() {
            return;
        }
        let Ok(Some(threshold_file)) = self.read_threshold_file(&record.id) else { return };
        let is_same_model = record.model_hash.as_ref() == Some(&threshold_file.model_hash);
        let accuracy = threshold_file.accuracy.filter(|_| is_same_model);
        let metrics_without_threshold = accuracy.is_some().then(|| record.metrics.clone());
        if let Some(accuracy) = accuracy {
            record.metrics.train.update(&accuracy.train);
            record.metrics.valid.update(&accuracy.valid);
            record.metrics.test.update(&accuracy.test);
        }
        record.threshold = Some(SavedThreshold { value: threshold_file.threshold.value, metrics_without_threshold });
    }

    /// Copies a threshold to a refit (a run retrained on all the rows), which has no held-out rows to choose one on.
    /// The value is kept, but the goal that it was chosen for, such as a precision, is dropped because the new model
    /// may not meet it.
    pub(in crate::runs) fn copy_threshold(&self, from_id: &str, to_id: &str) -> Result<()> {
        let Some(threshold_file) = self.read_threshold_file(from_id)? else { return Ok(()) };
        self.write_threshold(
            to_id,
            ThresholdFile {
                threshold: Threshold::at(threshold_file.threshold.value),
                accuracy: None,
                ..threshold_file
            },
        )
    }

    fn write_threshold(&self, id: &str, threshold_file: ThresholdFile) -> Result<()> {
        write_json(&self.file_path(id, THRESHOLD_FILE)?, &threshold_file)
            .map(|()| self.mark_listing_stale(EntryKind::Runs))
    }

    /// A warning if the run has trained more rounds since its threshold was chosen.
    pub fn stale_threshold_warning(&self, id: &str) -> Option<Warning> {
        let (threshold_file, record) = (self.read_threshold_file(id).ok()??, self.record(id).ok()?);
        // Only a threshold that was chosen to meet a goal, such as a precision, can go stale. A typed value cannot.
        let was_chosen_for_goal = threshold_file.threshold.goal.is_some();
        let has_model_changed = record.model_hash != Some(threshold_file.model_hash);
        (was_chosen_for_goal && has_model_changed).then(|| {
            Warning::new(WarningKind::StaleThreshold, format!(
                "the threshold was chosen before run {id} was resumed. Choose it again with `hothouse threshold {id}`"
            ))
        })
    }

    /// Gives a binary model the threshold that is saved with run `id`, if any.
    pub(super) fn with_saved_threshold(&self, id: &str, mut model: Model) -> Result<Model> {
        let threshold_file = self.read_threshold_file(id)?.filter(|_| model.task() == Task::Binary);
        model.threshold = threshold_file.map(|threshold_file| threshold_file.threshold);
        Ok(model)
    }

    fn read_threshold_file(&self, id: &str) -> Result<Option<ThresholdFile>> {
        let path = self.file_path(id, THRESHOLD_FILE)?;
        let json = match fs::read(&path) {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
            json => json.map_err(|error| Error::io("read", &path, &error))?,
        };
        let damaged =
            || Error::other(format!("{} is damaged. `hothouse threshold {id} --clear` removes it", path.display()));
        let FormatVersionField { format } = serde_json::from_slice(&json).map_err(|_| damaged())?;
        check_format_version(&path, format, FORMAT_VERSION)?;
        let threshold_file = serde_json::from_slice::<ThresholdFile>(&json)
            .ok()
            .filter(|threshold_file| (0.0..=1.0).contains(&threshold_file.threshold.value));
        threshold_file.map(Some).ok_or_else(damaged)
    }
}
