//! A candidate is a trial of `tune` that has been scored on every fold, and may become a member of the final ensemble.
//! Each is kept in a file until the search has finished.

use std::fs;
use std::path::PathBuf;

use crate::engine::metrics::JackknifeEstimate;
use crate::runs::stages::ValidationResult;
use crate::runs::{HeldOut, Store};
use crate::support::binary_io::{BinaryWrite, get_json, get_list, put_json, put_list};
use crate::support::error::Result;
use crate::support::files;

use super::ensemble::ValidationSummary;

const FILE_PREFIX: &str = "trial-";

pub struct EnsembleCandidate {
    pub summary: ValidationSummary,
    /// The trial's raw predictions, in the order of the run's held-out rows.
    pub margins: Vec<f64>,
}

impl EnsembleCandidate {
    /// Makes a candidate from a trial's validation results. Also returns the held-out rows that its margins are for.
    pub fn from_validation(validation: ValidationResult) -> (Self, HeldOut) {
        let ValidationResult {
            folds, best_round, held_out, overall_scores: pooled_scores, baseline, round_cost, ..
        } = validation;
        let summary =
            ValidationSummary { rounds: best_round, folds, train: pooled_scores.train, baseline, cost: round_cost };
        (Self { summary, margins: held_out.margins.clone() }, held_out)
    }
}

/// The files in a run's folder from which a stopped search recovers its candidates. A search over recommenders instead
/// keeps each trial's score and sampling error in them.
pub struct CandidateFiles {
    folder: PathBuf,
}

impl CandidateFiles {
    pub fn new(store: &Store, id: &str) -> Result<Self> {
        Ok(Self { folder: store.folder(id)? })
    }

    fn path(&self, trial_number: u32) -> PathBuf {
        self.folder.join(format!("{FILE_PREFIX}{trial_number}.bin"))
    }

    pub(super) fn save(&self, trial_number: u32, candidate: &EnsembleCandidate) -> Result<()> {
        let mut bytes = Vec::new();
        put_json(&mut bytes, &candidate.summary)?;
        put_list(&mut bytes, &candidate.margins)?;
        self.write_with_checksum(trial_number, bytes)
    }

    /// `None` if the file is missing or damaged.
    pub(super) fn load(&self, trial_number: u32) -> Option<EnsembleCandidate> {
        let bytes = self.read_if_intact(trial_number)?;
        let mut body = bytes.as_slice();
        Some(EnsembleCandidate { summary: get_json(&mut body).ok()?, margins: get_list(&mut body).ok()? })
    }

    pub fn save_estimate(&self, trial_number: u32, estimate: &JackknifeEstimate) -> Result<()> {
        let mut bytes = Vec::<u8>::new();
        estimate.write_to(&mut bytes)?;
        self.write_with_checksum(trial_number, bytes)
    }

    /// `None` if the file is missing or damaged.
    pub fn load_estimate(&self, trial_number: u32) -> Option<JackknifeEstimate> {
        let bytes = self.read_if_intact(trial_number)?;
        JackknifeEstimate::read_from(&mut bytes.as_slice()).ok()
    }

    fn write_with_checksum(&self, trial_number: u32, mut bytes: Vec<u8>) -> Result<()> {
        let checksum = blake3::hash(&bytes);
        bytes.put(checksum.as_bytes())?;
        files::write_private(&self.path(trial_number), &bytes)
    }

    /// The file's contents without its checksum.
    fn read_if_intact(&self, trial_number: u32) -> Option<Vec<u8>> {
        let bytes = fs::read(self.path(trial_number)).ok()?;
        let (body, checksum) = bytes.split_last_chunk::<{ blake3::OUT_LEN }>()?;
        (blake3::hash(body) == *checksum).then(|| body.to_vec())
    }

    /// The path of the file that stores the held-out rows. Every candidate's margins are for these rows.
    pub(super) fn held_out_rows_path(&self) -> PathBuf {
        self.folder.join(format!("{FILE_PREFIX}rows.bin"))
    }

    /// Failures are ignored here and in `remove_all`, because a leftover file only wastes space.
    pub(super) fn remove(&self, trial_number: u32) {
        fs::remove_file(self.path(trial_number)).ok();
    }

    pub fn remove_all(&self) {
        for entry in fs::read_dir(&self.folder).into_iter().flatten().flatten() {
            if entry.file_name().to_str().is_some_and(|name| name.starts_with(FILE_PREFIX)) {
                fs::remove_file(entry.path()).ok();
            }
        }
    }
}
