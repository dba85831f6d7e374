//! What a run goes on from: a line of JSON, then any matrices as they lie in memory, then a checksum.
//!
//! The checkpoint of a run that has ended leaves out whatever its model file holds.

use std::fs::{self, File};
use std::io::{self, BufRead, BufReader, ErrorKind, Read, Write};
use std::path::Path;

use serde::{Deserialize, Serialize};

use super::store::{FACTORS, MODEL};
use super::{Record, Store, Versioned, check_format};
use crate::error::{Error, Result};
use crate::factors::stored::StoredModel;
use crate::factors::{Factors, Snapshot, Snapshots};
use crate::files;
use crate::progress::Side;
use crate::rounds::{Checkpoint, Position};
use crate::trees::{Grown, Model};

const CHECKPOINT: &str = "checkpoint.bin";
/// A link to the model that the checkpoint leans on, while a newer model takes its name.
const OLD_MODEL: &str = "checkpoint.model";
const FORMAT: u32 = 1;

/// A checkpoint of any kind of model.
pub(super) struct Stored {
    pub position: Position,
    pub trees: Grown,
    factors: Snapshots,
}

#[derive(Serialize, Deserialize)]
struct Header<Trees> {
    format: u32,
    position: Position,
    model: Option<ModelFile>,
    trees: Trees,
    matrices: Vec<Matrices>,
}

/// The model file that completes a checkpoint.
#[derive(Serialize, Deserialize)]
struct ModelFile {
    hash: String,
    /// The hash leaves out the trees past the best round, and the size does not.
    bytes: u64,
    best_round: u32,
}

#[derive(Serialize, Deserialize)]
struct Matrices {
    round: u32,
    width: usize,
    /// Users, and then items.
    rows: [usize; 2],
}

impl From<Checkpoint<Grown>> for Stored {
    fn from(Checkpoint { position, state }: Checkpoint<Grown>) -> Self {
        Self { position, trees: state, factors: Vec::new() }
    }
}

impl From<Checkpoint<Snapshots>> for Stored {
    fn from(Checkpoint { position, state }: Checkpoint<Snapshots>) -> Self {
        Self { position, trees: Vec::new(), factors: state }
    }
}

impl Stored {
    /// Its round, and the seconds that training had taken by then.
    pub fn reached(&self) -> (u32, f64) {
        (self.position.last.round, self.position.last.seconds)
    }

    pub fn into_trees(self) -> Checkpoint<Grown> {
        Checkpoint { position: self.position, state: self.trees }
    }

    pub fn into_factors(self) -> Checkpoint<Snapshots> {
        Checkpoint { position: self.position, state: self.factors }
    }
}

impl Store {
    pub(super) fn save_checkpoint(&self, id: &str, checkpoint: &Stored) -> Result<()> {
        write(&self.file(id, CHECKPOINT)?, checkpoint, None)
    }

    /// Keeps the checkpoint whole should the worker die between saving a model and saving its checkpoint.
    pub(super) fn hold_old_model(&self, record: &Record) -> Result<()> {
        // There may be no such model, or a link from an earlier death, which is the one to keep.
        fs::hard_link(self.file(&record.id, model_file(record))?, self.file(&record.id, OLD_MODEL)?).ok();
        Ok(())
    }

    /// For a run whose model has just been saved.
    pub(super) fn save_last_checkpoint(&self, record: &Record, checkpoint: &Stored) -> Result<()> {
        let path = self.file(&record.id, model_file(record))?;
        let model = ModelFile {
            hash: record.kept_model()?.to_owned(),
            bytes: fs::metadata(&path).map_err(|error| Error::io("read", &path, &error))?.len(),
            best_round: record.best_round.unwrap_or(record.rounds),
        };
        write(&self.file(&record.id, CHECKPOINT)?, checkpoint, Some(model))?;
        fs::remove_file(self.file(&record.id, OLD_MODEL)?).ok();
        Ok(())
    }

    /// The run's latest checkpoint. Training is deterministic, so without a whole one it starts again.
    pub(super) fn checkpoint(&self, record: &mut Record) -> Result<Option<Stored>> {
        let path = self.file(&record.id, CHECKPOINT)?;
        let mut line = Vec::new();
        let opened = File::open(&path).map(BufReader::new);
        let reader = match opened.and_then(|mut reader| reader.read_until(b'\n', &mut line).map(|_| reader)) {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
            reader => reader.map_err(|error| Error::io("read", &path, &error))?,
        };
        if let Ok(Versioned { format }) = serde_json::from_slice(&line) {
            check_format(&path, format, FORMAT)?;
        }
        let models = [
            self.file(&record.id, model_file(record))?,
            self.file(&record.id, OLD_MODEL)?,
            self.validation_model(record)?,
        ];
        let is_log = record.kind.trains_on_logs();
        let whole = read(&line, reader).and_then(|(mut stored, model)| match model {
            Some(model) => models.iter().find_map(|path| model.complete(&mut stored, path, is_log)).map(|()| stored),
            None => Some(stored),
        });
        if whole.is_none() {
            record.warnings.push("its checkpoint was damaged, so the run was trained again from round 1".into());
        }
        Ok(whole)
    }
}

pub(super) fn model_file(record: &Record) -> &'static str {
    if record.kind.trains_on_logs() { FACTORS } else { MODEL }
}

impl ModelFile {
    fn complete(&self, stored: &mut Stored, path: &Path, is_log: bool) -> Option<()> {
        (fs::metadata(path).ok()?.len() == self.bytes).then_some(())?;
        if !is_log {
            let model = Model::from_json(&fs::read(path).ok()?).ok().filter(|model| model.hash() == self.hash)?;
            stored.trees = model.into_trees();
        } else {
            let model = StoredModel::open(path).ok().filter(|model| model.hash() == self.hash)?;
            let side = |side| model.vectors(side, model.all(side)).ok();
            stored.factors.push(Snapshot { round: self.best_round, factors: [side(Side::Users)?, side(Side::Items)?] });
        }
        Some(())
    }
}

fn write(path: &Path, Stored { position, trees, factors }: &Stored, model: Option<ModelFile>) -> Result<()> {
    let shape = |Snapshot { round, factors }: &Snapshot| Matrices {
        round: *round,
        width: factors[0].width,
        rows: factors.each_ref().map(Factors::rows),
    };
    let matrices = factors.iter().map(shape).collect();
    let header = Header { format: FORMAT, position: position.clone(), model, trees, matrices };
    files::fill_private(path, &mut |out: &mut dyn Write| -> io::Result<()> {
        let (line, mut hasher) = (serde_json::to_vec(&header)?, blake3::Hasher::new());
        let values =
            factors.iter().flat_map(|snapshot| &snapshot.factors).map(|side| bytemuck::cast_slice(&side.values));
        for bytes in [&line[..], b"\n"].into_iter().chain(values) {
            hasher.update(bytes);
            out.write_all(bytes)?;
        }
        out.write_all(hasher.finalize().as_bytes())
    })
}

fn read(line: &[u8], mut reader: BufReader<File>) -> Option<(Stored, Option<ModelFile>)> {
    let Header::<Grown> { position, model, trees, matrices, .. } = serde_json::from_slice(line).ok()?;
    let (mut hasher, mut left) = (blake3::Hasher::new(), reader.get_ref().metadata().ok()?.len());
    hasher.update(line);
    let mut matrix = |rows: usize, width: usize| {
        // A damaged header must not ask for more memory than the file could fill.
        let count = rows.checked_mul(width)?;
        left = left.checked_sub((count as u64).checked_mul(4)?)?;
        let mut values = vec![0.0_f32; count];
        reader.read_exact(bytemuck::cast_slice_mut(&mut values)).ok()?;
        hasher.update(bytemuck::cast_slice(&values));
        Some(Factors { width, values })
    };
    let snapshot = |Matrices { round, width, rows: [users, items] }| {
        Some(Snapshot { round, factors: [matrix(users, width)?, matrix(items, width)?] })
    };
    let factors = matrices.into_iter().map(snapshot).collect::<Option<_>>()?;
    let mut checksum = [0; blake3::OUT_LEN];
    reader.read_exact(&mut checksum).ok()?;
    (hasher.finalize() == checksum).then_some((Stored { position, trees, factors }, model))
}
