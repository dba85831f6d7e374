//! The held-out predictions of a run of boosted trees. There is one for each validation, out-of-fold and test row, made
//! by a model that did not learn from that row. Scores, thresholds and diagnostics come from these predictions, since
//! the run's final model may have been retrained with the validation rows.

mod file;

use std::fs;
use std::io::ErrorKind;
use std::path::Path;

use crate::data::{LabelledRows, LoadedDataset, ProgressFn, RowIds, RowLabels, TargetSpec, UnsplitRows};
use crate::engine::metrics::ScoredRows;
use crate::engine::trees::link::inverse_link;
use crate::runs::Store;
use crate::support::error::{Error, Result};
use crate::support::slices::gather;

const HELD_OUT_FILE: &str = "held-out.bin";

/// The predictions as parallel arrays, in the order of the rows in their file: `data.valid` if the run has one, and
/// otherwise `data.path`.
#[derive(Debug, Clone, Default)]
pub struct HeldOut {
    pub target: TargetSpec,
    /// Each row's number in its file, from 0.
    pub row_numbers: Vec<u64>,
    /// The fold in which each row was a validation row, from 1, or [`HeldOut::TEST_FOLD`]. A single split is fold 1.
    pub folds: Vec<u8>,
    /// Each margin is the sum of the base score, the trees and any offset. It does not include the exposure. For
    /// softmax, a row has one margin for each class, and they are adjacent.
    pub margins: Vec<f64>,
    /// The actual values, weights, exposures and offsets. `labels.queries` has each row's query id. If there are no
    /// queries, it has the row's group in a split by group, or its time block in a split by time.
    pub labels: RowLabels,
}

impl HeldOut {
    /// The value in `folds` that marks a test row.
    pub const TEST_FOLD: u8 = 0;

    /// The predictions for the validation rows of the fold at `fold_index`, counted from 0.
    pub(super) fn of_fold(target: &TargetSpec, fold_index: usize, loaded: &LoadedDataset, margins: Vec<f64>) -> Self {
        let data = &loaded.dataset;
        // Each of the dataset's arrays has the training rows first, and then the validation rows.
        let validation_values =
            |values: &Option<Vec<f64>>| values.as_ref().map(|values| values[data.train_targets.len()..].to_vec());
        let labels = RowLabels {
            targets: data.valid_targets.clone(),
            weights: validation_values(&data.weights),
            exposures: validation_values(&data.exposures),
            offsets: data
                .offsets
                .as_ref()
                .map(|values| values[data.train_targets.len() * target.margins_per_row()..].to_vec()),
            queries: None,
        };
        Self::new(target, fold_index as u8 + 1, loaded.valid_row_ids.clone(), labels, margins)
    }

    /// Puts all the rows in `fold`, which is a fold's number from 1 or [`HeldOut::TEST_FOLD`].
    pub(super) fn new(target: &TargetSpec, fold: u8, ids: RowIds, labels: RowLabels, margins: Vec<f64>) -> Self {
        Self {
            target: target.clone(),
            folds: vec![fold; ids.row_numbers.len()],
            row_numbers: ids.row_numbers,
            margins,
            labels: RowLabels { queries: ids.groups, ..labels },
        }
    }

    /// Joins predictions for different rows of one file, and sorts them by row number.
    pub(super) fn merge(pieces: impl IntoIterator<Item = Self>) -> Self {
        let merged = pieces.into_iter().reduce(|mut merged, piece| {
            merged.row_numbers.extend(piece.row_numbers);
            merged.folds.extend(piece.folds);
            merged.margins.extend(piece.margins);
            Self { labels: merged.labels.concat(piece.labels), ..merged }
        });
        let merged = merged.unwrap_or_default();
        let mut order = Vec::from_iter(0..merged.row_count());
        order.sort_by_key(|&position| merged.row_numbers[position]);
        merged.select(&order)
    }

    pub(super) fn write(&self, path: &Path) -> Result<()> {
        file::write(path, self)
    }

    /// `None` if the file is missing or damaged.
    pub(super) fn read(path: &Path) -> Option<Self> {
        file::decode(&fs::read(path).ok()?, path).ok()
    }

    pub fn row_count(&self) -> usize {
        self.row_numbers.len()
    }

    pub fn margins_per_row(&self) -> usize {
        self.target.margins_per_row()
    }

    /// The rows at these positions.
    pub fn select(&self, positions: &[usize]) -> Self {
        let margins_per_row = self.margins_per_row();
        Self {
            target: self.target.clone(),
            row_numbers: gather(&self.row_numbers, positions),
            folds: gather(&self.folds, positions),
            margins: positions
                .iter()
                .flat_map(|row| &self.margins[row * margins_per_row..][..margins_per_row])
                .copied()
                .collect(),
            labels: self.labels.gather(positions),
        }
    }

    /// The validation or out-of-fold rows.
    pub fn validation_rows(&self) -> Self {
        self.select(&Vec::from_iter((0..self.row_count()).filter(|&row| self.folds[row] != Self::TEST_FOLD)))
    }

    pub fn test_rows(&self) -> Self {
        self.select(&Vec::from_iter((0..self.row_count()).filter(|&row| self.folds[row] == Self::TEST_FOLD)))
    }

    /// The margins and targets, in the form that the metrics are computed from.
    pub fn as_scored_rows(&self) -> ScoredRows<'_> {
        let RowLabels { targets, weights, exposures, queries, .. } = &self.labels;
        ScoredRows {
            margins: &self.margins,
            targets,
            weights: weights.as_deref(),
            exposures: exposures.as_deref(),
            query_or_group_ids: queries.as_deref(),
        }
    }

    /// The predictions in row-major order: one value for each row or, for classification, a probability for each class.
    pub fn predictions(&self) -> Vec<f64> {
        inverse_link(&self.target, self.margins.clone(), self.labels.exposures.as_deref())
    }

    /// Reads run `id`'s data again and selects the held-out rows, in the same order as `self`, so that the data's
    /// columns can be joined to the predictions. Fails if the data has changed.
    pub fn reread_source_rows(&self, store: &Store, id: &str, on_progress: ProgressFn) -> Result<LabelledRows> {
        let record = store.record(id)?;
        if record.imported_from.is_some() {
            let mut rows = super::import::reopen_table(store, &record, on_progress)?;
            let row_numbers = rows.row_numbers();
            let is_not_held_out = |&position: &usize| self.row_numbers.binary_search(&row_numbers[position]).is_err();
            rows.leave_out(&Vec::from_iter((0..row_numbers.len()).filter(is_not_held_out)));
            return Ok(rows);
        }
        let rows = UnsplitRows::read(&store.config(id)?, on_progress)?;
        record.check_data_unchanged(rows.data_hash())?;
        rows.held_out_rows(&self.row_numbers)
    }
}

impl Store {
    /// The held-out predictions of run `id`. The error says why a run has none.
    pub fn held_out_predictions(&self, id: &str) -> Result<HeldOut> {
        let record = self.record(id)?;
        if !record.kind.has_trees() {
            return Err(Error::input(format!(
                "run {id} was trained on a log, and only a table has held-out predictions. Its scores are in: hothouse \
                 show {id}"
            )));
        }
        // Fail unless the run has a saved model.
        record.saved_model_hash()?;
        let path = self.file_path(id, HELD_OUT_FILE)?;
        let has_no_held_out_rows = record.rows.is_some_and(|rows| rows.valid + rows.test == 0);
        match fs::read(&path) {
            Ok(bytes) => file::decode(&bytes, &path),
            Err(error) if error.kind() != ErrorKind::NotFound => Err(Error::io("read", &path, &error)),
            Err(_) if has_no_held_out_rows => Err(Error::input(format!(
                "run {id} held no rows out, so it has no held-out predictions. Train with a split or with data.valid"
            ))),
            Err(_) => Err(Error::input(format!(
                "run {id} has no stored held-out predictions. Train it again, which stores them: hothouse replay {id}"
            ))),
        }
    }

    pub(super) fn save_held_out(&self, id: &str, held_out: &HeldOut) -> Result<()> {
        file::write(&self.file_path(id, HELD_OUT_FILE)?, held_out)
    }

    /// Removes the predictions of a model that is about to be replaced.
    pub(super) fn remove_held_out(&self, id: &str) -> Result<()> {
        let path = self.file_path(id, HELD_OUT_FILE)?;
        match fs::remove_file(&path) {
            Err(error) if error.kind() != ErrorKind::NotFound => Err(Error::io("delete", &path, &error)),
            _ => Ok(()),
        }
    }
}
