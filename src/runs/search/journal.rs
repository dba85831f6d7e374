//! Reads and writes `trials.jsonl`, which has one line for each trial that a tuned run's search has finished. Stored
//! runs depend on its format.

use std::fs::File;
use std::io::{ErrorKind, Write};
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};
use strum::IntoStaticStr;

use crate::config::{Metric, SettingMap};
use crate::runs::store::lock;
use crate::runs::{PairedDifference, Store};
use crate::support::error::{Error, Result};
use crate::support::files;

const JOURNAL_FILE: &str = "trials.jsonl";

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, IntoStaticStr)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum TrialOutcome {
    Finished,
    /// The trial was ended early, because its score on the first fold was far worse than the best so far.
    #[serde(rename = "dropped")]
    #[strum(serialize = "dropped")]
    Pruned,
    /// The trial was ended because it took too much of the time budget.
    Slow,
    Failed,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct TrialResult {
    /// Counted from 1. Trial 1 has the default settings.
    pub number: u32,
    /// Every search starts with a fixed list of named trials. For those this is the name, and for later trials it says
    /// how the trial was chosen.
    pub name: String,
    pub outcome: TrialOutcome,
    pub score: Option<f64>,
    /// The trial's score on the first fold that was trained. `None` for a recommender.
    #[serde(rename = "first_score")]
    pub first_fold_score: Option<f64>,
    /// The trial's score minus the score of the default settings.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub against_defaults: Option<PairedDifference>,
    /// The trial's best round. When a sweep is reported as a search, this is the number of rounds trained instead.
    pub rounds: u32,
    pub seconds: f64,
    /// The search's elapsed seconds when the trial ended.
    #[serde(rename = "ended_at")]
    pub ended_at_seconds: f64,
    /// The trial's value for each setting that the search varies, by the setting's key.
    pub values: SettingMap,
    /// In a coordinate search, the change that derived this trial from an earlier one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub step: Option<CoordinateStep>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub error: Option<String>,
}

/// One move of a coordinate search, which changes one setting at a time.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct CoordinateStep {
    /// The key of the setting that was changed.
    pub key: String,
    pub direction: StepDirection,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, IntoStaticStr)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum StepDirection {
    Up,
    Down,
}

impl TrialResult {
    /// The trial's score converted by [`score_to_loss`], so that lower is better. Infinite if it has no score.
    pub fn loss(&self, metric: Metric) -> f64 {
        self.score.map_or(f64::INFINITY, |score| score_to_loss(metric, score))
    }
}

/// Converts a score to its distance from a perfect score, so that lower is better. If higher is better for a metric,
/// its perfect score is 1.
pub fn score_to_loss(metric: Metric, score: f64) -> f64 {
    if metric.higher_is_better() { 1.0 - score } else { score }
}

pub struct TrialJournal {
    path: PathBuf,
    file: File,
    /// Sorted by trial number.
    trials: Vec<TrialResult>,
}

impl TrialJournal {
    /// Replaces the journal of run `id` with these trials, which also removes any line that was left
    /// incomplete when the process was killed.
    pub fn create(store: &Store, id: &str, trials: Vec<TrialResult>) -> Result<Self> {
        let path = store.file_path(id, JOURNAL_FILE)?;
        Ok(Self { file: rewrite_journal(&path, &trials)?, path, trials })
    }

    pub fn trials(&self) -> &[TrialResult] {
        &self.trials
    }

    pub(super) fn contains(&self, number: u32) -> bool {
        self.trials.binary_search_by_key(&number, |trial| trial.number).is_ok()
    }

    /// Changes every trial, and writes the file again.
    pub(super) fn update_each(&mut self, change: impl FnMut(&mut TrialResult)) -> Result<()> {
        self.trials.iter_mut().for_each(change);
        self.file = rewrite_journal(&self.path, &self.trials)?;
        Ok(())
    }

    pub(super) fn append(&mut self, trial: TrialResult) -> Result<()> {
        self.file.write_all(&to_json_line(&trial)?).map_err(|error| Error::io("write", &self.path, &error))?;
        self.trials.insert(self.trials.partition_point(|earlier| earlier.number < trial.number), trial);
        Ok(())
    }
}

/// Replaces the file with these trials, and opens it for appending.
fn rewrite_journal(path: &Path, trials: &[TrialResult]) -> Result<File> {
    let lines = trials.iter().map(to_json_line).collect::<Result<Vec<_>>>()?;
    files::write_private(path, &lines.concat())?;
    lock::open_private_for_append(path)
}

fn to_json_line(trial: &TrialResult) -> Result<Vec<u8>> {
    let mut line = serde_json::to_vec(trial).map_err(|error| Error::other(error.to_string()))?;
    line.push(b'\n');
    Ok(line)
}

impl Store {
    /// The trials that the search of run `id` has finished, sorted by trial number. A line that cannot be read is
    /// skipped.
    pub fn tuning_trials(&self, id: &str) -> Result<Vec<TrialResult>> {
        let path = self.file_path(id, JOURNAL_FILE)?;
        let bytes = match std::fs::read(&path) {
            Err(error) if error.kind() == ErrorKind::NotFound => Vec::new(),
            bytes => bytes.map_err(|error| Error::io("read", &path, &error))?,
        };
        let lines = bytes.split(|&byte| byte == b'\n');
        let mut trials: Vec<TrialResult> = lines.filter_map(|line| serde_json::from_slice(line).ok()).collect();
        trials.sort_by_key(|trial| trial.number);
        trials.dedup_by_key(|trial| trial.number);
        Ok(trials)
    }
}
