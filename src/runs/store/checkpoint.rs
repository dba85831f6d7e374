//! Reads and writes the checkpoint that a run resumes from: a line of JSON, any factor matrices as raw `f32` values,
//! and a BLAKE3 checksum.
//!
//! Once a run has ended, its checkpoint omits whatever the model file already holds.

use std::fs::{self, File};
use std::io::{self, BufRead, BufReader, ErrorKind, Read, Write};
use std::path::Path;

use serde::{Deserialize, Serialize};

use super::models::model_file_name;
use crate::engine::progress::Side;
use crate::engine::recommenders::stored::StoredModel;
use crate::engine::recommenders::{FactorSnapshot, FactorSnapshots, Factors};
use crate::engine::rounds::{Checkpoint, TrainingPosition};
use crate::engine::trees::{GrownTrees, Model};
use crate::runs::{FormatVersionField, Record, Store, check_format_version};
use crate::support::error::{Error, Result};
use crate::support::files;
use crate::support::warning::{Warning, WarningKind};

const CHECKPOINT_FILE: &str = "checkpoint.bin";
/// A hard link to the model file that an ended run's checkpoint depends on. It preserves that model while the resumed
/// run replaces the model file.
const OLD_MODEL_FILE: &str = "checkpoint.model";
const FORMAT_VERSION: u32 = 1;

/// A checkpoint of any kind of model. It has either trees or factor matrices, and the other list is empty.
pub struct StoredCheckpoint {
    /// The last round that was trained, and the best one so far.
    pub position: TrainingPosition,
    pub trees: GrownTrees,
    factor_snapshots: FactorSnapshots,
}

/// The checkpoint's line of JSON.
#[derive(Serialize, Deserialize)]
struct CheckpointHeader<Trees> {
    format: u32,
    position: TrainingPosition,
    /// `None` if the checkpoint omits nothing, and so needs no model file.
    model: Option<ModelFileIdentity>,
    trees: Trees,
    /// The shapes of the matrices that follow this line in the file.
    matrices: Vec<SnapshotShape>,
}

/// Identifies the model file that holds the data omitted from a checkpoint.
#[derive(Serialize, Deserialize)]
struct ModelFileIdentity {
    hash: String,
    /// The file's size. It is checked too, because the hash ignores the trees after the best round.
    bytes: u64,
    best_round: u32,
}

/// The dimensions of one round's user and item matrices.
#[derive(Serialize, Deserialize)]
struct SnapshotShape {
    round: u32,
    /// The number of values in a row.
    width: usize,
    /// The number of users, and then of items.
    rows: [usize; 2],
}

impl From<Checkpoint<GrownTrees>> for StoredCheckpoint {
    fn from(Checkpoint { position, state }: Checkpoint<GrownTrees>) -> Self {
        Self { position, trees: state, factor_snapshots: Vec::new() }
    }
}

impl From<Checkpoint<FactorSnapshots>> for StoredCheckpoint {
    fn from(Checkpoint { position, state }: Checkpoint<FactorSnapshots>) -> Self {
        Self { position, trees: Vec::new(), factor_snapshots: state }
    }
}

impl StoredCheckpoint {
    /// The checkpoint's round, and the training time in seconds up to that round.
    pub fn round_and_seconds(&self) -> (u32, f64) {
        (self.position.last.round, self.position.last.seconds)
    }

    pub fn into_trees(self) -> Checkpoint<GrownTrees> {
        Checkpoint { position: self.position, state: self.trees }
    }

    pub fn into_factors(self) -> Checkpoint<FactorSnapshots> {
        Checkpoint { position: self.position, state: self.factor_snapshots }
    }
}

impl Store {
    pub(in crate::runs) fn save_checkpoint(&self, id: &str, checkpoint: &StoredCheckpoint) -> Result<()> {
        let _span = tracing::info_span!("checkpoint", run = id).entered();
        write(&self.file_path(id, CHECKPOINT_FILE)?, checkpoint, /* model_identity */ None)
    }

    /// Links the model file as `OLD_MODEL_FILE`, so that the existing checkpoint stays usable if the worker dies
    /// between saving a new model and saving that model's checkpoint.
    pub(in crate::runs) fn back_up_model_for_checkpoint(&self, record: &Record) -> Result<()> {
        // Failure is ignored: the model may not exist, or an earlier crash may have left a link, which must be kept.
        fs::hard_link(
            self.file_path(&record.id, model_file_name(record))?,
            self.file_path(&record.id, OLD_MODEL_FILE)?,
        )
        .ok();
        Ok(())
    }

    /// Saves the final checkpoint, which refers to the model file. The model must have been saved first.
    pub(in crate::runs) fn save_final_checkpoint(&self, record: &Record, checkpoint: &StoredCheckpoint) -> Result<()> {
        let _span = tracing::info_span!("checkpoint", run = record.id.as_str()).entered();
        let path = self.file_path(&record.id, model_file_name(record))?;
        let model_identity = ModelFileIdentity {
            hash: record.saved_model_hash()?.to_owned(),
            bytes: fs::metadata(&path).map_err(|error| Error::io("read", &path, &error))?.len(),
            best_round: record.best_round.unwrap_or(record.rounds),
        };
        write(&self.file_path(&record.id, CHECKPOINT_FILE)?, checkpoint, Some(model_identity))?;
        fs::remove_file(self.file_path(&record.id, OLD_MODEL_FILE)?).ok();
        Ok(())
    }

    /// The run's latest checkpoint. `None` if it is missing or damaged: training is deterministic, so the run can
    /// restart. Damage adds a warning to `record`.
    pub(in crate::runs) fn load_checkpoint(&self, record: &mut Record) -> Result<Option<StoredCheckpoint>> {
        let path = self.file_path(&record.id, CHECKPOINT_FILE)?;
        let mut header_line = Vec::new();
        let opened = File::open(&path).map(BufReader::new);
        let reader = match opened.and_then(|mut reader| reader.read_until(b'\n', &mut header_line).map(|_| reader)) {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
            reader => reader.map_err(|error| Error::io("read", &path, &error))?,
        };
        if let Ok(FormatVersionField { format }) = serde_json::from_slice(&header_line) {
            check_format_version(&path, format, FORMAT_VERSION)?;
        }
        // The model that the checkpoint depends on may have been replaced, and survive only as one of the two backups.
        let model_paths = [
            self.file_path(&record.id, model_file_name(record))?,
            self.file_path(&record.id, OLD_MODEL_FILE)?,
            self.validation_model_path(record)?,
        ];
        let is_recommender = record.kind.is_recommender();
        let restored = read(&header_line, reader).and_then(|(mut checkpoint, model_identity)| {
            if let Some(identity) = model_identity {
                model_paths
                    .iter()
                    .find_map(|path| identity.restore_omitted_state(&mut checkpoint, path, is_recommender))?;
            }
            Some(checkpoint)
        });
        if restored.is_none() {
            record.warnings.push(Warning::new(
                WarningKind::Storage,
                "its checkpoint was damaged, so the run was trained again from round 1",
            ));
        }
        Ok(restored)
    }
}

impl ModelFileIdentity {
    /// Adds the trees or factors of the model file at `path` to `checkpoint`. `None` if it is not the expected model.
    fn restore_omitted_state(
        &self,
        checkpoint: &mut StoredCheckpoint,
        path: &Path,
        is_recommender: bool,
    ) -> Option<()> {
        if fs::metadata(path).ok()?.len() != self.bytes {
            return None;
        }
        if !is_recommender {
            let model = Model::from_json(&fs::read(path).ok()?).ok().filter(|model| model.hash() == self.hash)?;
            checkpoint.trees = model.into_own_trees();
        } else {
            let model = StoredModel::open(path).ok().filter(|model| model.hash() == self.hash)?;
            let read_factors = |side| model.vectors(side, model.full_range(side)).ok();
            checkpoint.factor_snapshots.push(FactorSnapshot {
                round: self.best_round,
                factors: [read_factors(Side::Users)?, read_factors(Side::Items)?],
            });
        }
        Some(())
    }
}

fn write(
    path: &Path,
    StoredCheckpoint { position, trees, factor_snapshots: snapshots }: &StoredCheckpoint,
    model_identity: Option<ModelFileIdentity>,
) -> Result<()> {
    let shape = |FactorSnapshot { round, factors }: &FactorSnapshot| SnapshotShape {
        round: *round,
        width: factors[0].width,
        rows: factors.each_ref().map(Factors::rows),
    };
    let matrices = snapshots.iter().map(shape).collect();
    let header =
        CheckpointHeader { format: FORMAT_VERSION, position: position.clone(), model: model_identity, trees, matrices };
    files::write_private_with(path, &mut |out: &mut dyn Write| -> io::Result<()> {
        let (header_line, mut hasher) = (serde_json::to_vec(&header)?, blake3::Hasher::new());
        let matrix_bytes =
            snapshots.iter().flat_map(|snapshot| &snapshot.factors).map(|matrix| bytemuck::cast_slice(&matrix.values));
        for bytes in [&header_line[..], b"\n"].into_iter().chain(matrix_bytes) {
            hasher.update(bytes);
            out.write_all(bytes)?;
        }
        out.write_all(hasher.finalize().as_bytes())
    })
}

/// Parses `header_line`, and reads the rest of the file from `reader`. `None` if the file is damaged.
fn read(header_line: &[u8], mut reader: BufReader<File>) -> Option<(StoredCheckpoint, Option<ModelFileIdentity>)> {
    let CheckpointHeader::<GrownTrees> { position, model, trees, matrices, .. } =
        serde_json::from_slice(header_line).ok()?;
    let (mut hasher, mut remaining_bytes) = (blake3::Hasher::new(), reader.get_ref().metadata().ok()?.len());
    hasher.update(header_line);
    let mut read_matrix = |rows: usize, width: usize| {
        // A damaged header must not ask for more memory than the file could fill.
        let count = rows.checked_mul(width)?;
        remaining_bytes = remaining_bytes.checked_sub((count as u64).checked_mul(size_of::<f32>() as u64)?)?;
        let mut values = vec![0.0_f32; count];
        reader.read_exact(bytemuck::cast_slice_mut(&mut values)).ok()?;
        hasher.update(bytemuck::cast_slice(&values));
        Some(Factors { width, values })
    };
    let read_snapshot = |SnapshotShape { round, width, rows: [users, items] }| {
        Some(FactorSnapshot { round, factors: [read_matrix(users, width)?, read_matrix(items, width)?] })
    };
    let factors = matrices.into_iter().map(read_snapshot).collect::<Option<_>>()?;
    let mut checksum = [0; blake3::OUT_LEN];
    reader.read_exact(&mut checksum).ok()?;
    (hasher.finalize() == checksum).then_some((StoredCheckpoint { position, trees, factor_snapshots: factors }, model))
}
