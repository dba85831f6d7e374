//! Defines a dataset, which is a table that is ready for training. It has features, a target, and each row's assignment
//! to training or validation.

pub mod audit;
pub mod excluded_columns;
pub mod features;
pub mod groups;
pub mod guess;
pub mod identifiers;
pub mod labelled;
pub mod load;
pub mod local_rows;
pub mod objective;
pub mod roles;
pub mod row_labels;
pub mod split;
pub mod target;
pub mod time_keys;

use serde::{Deserialize, Serialize};

use super::transform::RowDependence;
use super::{Batch, Field, MpiRankRows, Nonzeros, PreprocessingRecipe};
use crate::config::Objective;
use crate::support::error::Result;
use crate::support::warning::Warning;

/// Whether a row is used for training, for validation or not at all.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum RowUse {
    Train,
    Valid,
    Skipped,
}

/// Describes what a model predicts: the target column, the objective, and the other columns that are not features.
#[derive(Debug, Clone, PartialEq, Default, Serialize, Deserialize)]
pub struct TargetSpec {
    pub name: String,
    pub objective: Objective,
    /// The class names as the user spelled them, or empty for regression. For logistic, the negative class is first.
    pub classes: Vec<String>,
    /// `quantile`, `huber_delta` and `tweedie_power` are parameters of objectives. Training sets the one that this
    /// objective uses, if any.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub quantile: Option<f64>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub huber_delta: Option<f64>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub tweedie_power: Option<f64>,
    /// The names of the weight, exposure and query columns, as spelled in the training file.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub weight: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub exposure: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub query: Option<String>,
    /// The names of the offset (base margin) columns: one for each model output, or none.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub offset: Vec<String>,
}

/// A callback that receives a batch, the batch's sparse columns, and how each of its rows is used.
pub type NonzeroVisitor<'a> = dyn FnMut(&Batch, &Nonzeros, &[RowUse]) -> Result<()> + 'a;

/// Rows that can be read more than once, a batch at a time, so that they are never all in memory.
pub trait BatchSource: Send + Sync {
    /// Visits the feature columns in row order: the training file, then any validation file. The second argument of
    /// `visit` says how each row is used. An error from `visit` ends the scan.
    fn scan(&self, visit: &mut dyn FnMut(&Batch, &[RowUse]) -> Result<()>) -> Result<()>;

    /// Like `scan`, but a sparse file's columns are passed separately from the batch, as nonzero entries.
    fn scan_nonzeros(&self, visit: &mut NonzeroVisitor) -> Result<()> {
        self.scan(&mut |batch, row_uses| visit(batch, &Nonzeros::default(), row_uses))
    }

    /// Like [`BatchSource::scan`], but reads only the features at these positions.
    fn scan_columns(&self, columns: &[usize], visit: &mut dyn FnMut(&Batch, &[RowUse]) -> Result<()>) -> Result<()> {
        self.scan(&mut |batch, row_uses| {
            visit(
                &Batch { columns: columns.iter().map(|&index| batch.columns[index].clone()).collect(), ..*batch },
                row_uses,
            )
        })
    }

    /// Warnings from the first complete scan about possible leakage, which would inflate the scores.
    fn warnings(&self) -> Vec<Warning> {
        Vec::new()
    }

    /// The training rows' groups or times, if the split is by group or by time. It covers the rows of every MPI rank.
    fn row_dependence(&self) -> Result<RowDependence> {
        Ok(RowDependence::Independent)
    }

    /// This MPI rank's rows in a distributed run. Scans omit other ranks' rows or mark them as skipped.
    fn rank_rows(&self) -> Option<MpiRankRows> {
        None
    }
}

/// The input to a trainer. Targets and weights are in memory, and features are scanned from `source`.
pub struct Dataset {
    pub features: Vec<Field>,
    pub target: TargetSpec,
    /// One finite value per training row, in row order. For classification, the value is an index into
    /// `target.classes`. Never empty.
    pub train_targets: Vec<f64>,
    /// As `train_targets`, for the validation rows. Empty when there is no validation.
    pub valid_targets: Vec<f64>,
    /// One weight per row: the training rows, then the validation rows. Weights are finite and non-negative, and each
    /// of the two sets has a positive one.
    pub weights: Option<Vec<f64>>,
    /// In the same order as `weights`. Finite and positive.
    pub exposures: Option<Vec<f64>>,
    /// The base margins, in the same row order as `weights`. Each row has one finite value for each model output.
    pub offsets: Option<Vec<f64>>,
    /// Query ids in the same order as `weights`, numbered from 0 by first appearance. A query's rows need not be
    /// adjacent, but are all training rows or all validation rows.
    pub queries: Option<Vec<u32>>,
    /// The derived columns, filter and schema with which another file can be read in the same way.
    pub recipe: PreprocessingRecipe,
    pub source: Box<dyn BatchSource>,
}

impl Dataset {
    /// The rows whose features this process (MPI rank) reads. In contrast, the fields of `Dataset` always cover the
    /// rows of all ranks.
    pub fn rank_rows(&self) -> MpiRankRows {
        self.source.rank_rows().unwrap_or_else(|| MpiRankRows::all(self))
    }
}
