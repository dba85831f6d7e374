//! A table made ready to train on: features, a target, and the part that each row belongs to.

use serde::{Deserialize, Serialize};

use super::{Batch, Field, Nonzeros, Recipe, Share};
use crate::config::Objective;
use crate::error::Result;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Part {
    Train,
    Valid,
    Skipped,
}

#[derive(Debug, Clone, PartialEq, Default, Serialize, Deserialize)]
pub struct Target {
    pub name: String,
    pub objective: Objective,
    /// As the user spelled them; empty for regression. For logistic: negative, then positive.
    pub classes: Vec<String>,
    /// In a model, the one of these that its objective has. Training sets it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub quantile: Option<f64>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub huber_delta: Option<f64>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub tweedie_power: Option<f64>,
    /// The columns with these roles, as the training file spells them.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub weight: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub exposure: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub query: Option<String>,
}

pub type NonzeroVisitor<'a> = dyn FnMut(&Batch, &Nonzeros, &[Part]) -> Result<()> + 'a;

/// Rows that can be read more than once, a batch at a time, so that they are never held whole.
pub trait BatchSource: Send + Sync {
    /// Visits the feature columns in row order: the training file, then any validation file.
    /// The second argument has each row's part. An error from `visit` ends the scan.
    fn scan(&self, visit: &mut dyn FnMut(&Batch, &[Part]) -> Result<()>) -> Result<()>;

    /// As `scan`, but columns of a sparse file come apart from the batch, without their zeros.
    fn scan_nonzeros(&self, visit: &mut NonzeroVisitor) -> Result<()> {
        self.scan(&mut |batch, parts| visit(batch, &Nonzeros::default(), parts))
    }

    /// As [`BatchSource::scan`], with only the features at these positions.
    fn scan_columns(&self, columns: &[usize], visit: &mut dyn FnMut(&Batch, &[Part]) -> Result<()>) -> Result<()> {
        self.scan(&mut |batch, parts| {
            visit(&Batch { columns: columns.iter().map(|&at| batch.columns[at].clone()).collect(), ..*batch }, parts)
        })
    }

    /// What the first whole scan noticed that may make the scores too good.
    fn warnings(&self) -> Vec<String> {
        Vec::new()
    }

    /// On one of several ranks, scans give the others' rows as skipped, if they give them at all.
    fn share(&self) -> Option<Share> {
        None
    }
}

pub struct Dataset {
    pub features: Vec<Field>,
    pub target: Target,
    /// One finite value per training row, in row order; a class is its position in `classes`.
    /// Never empty.
    pub train_targets: Vec<f64>,
    /// Likewise, and empty when there is no validation.
    pub valid_targets: Vec<f64>,
    /// By place: the training rows, then the validation rows. Finite and never negative, and above 0
    /// somewhere in each part.
    pub weights: Option<Vec<f64>>,
    /// By place. Finite and above 0.
    pub exposures: Option<Vec<f64>>,
    /// By place, numbered from 0 in the order of their first places. A query's rows need not be
    /// neighbours, and are all in one part.
    pub queries: Option<Vec<u32>>,
    pub recipe: Recipe,
    pub source: Box<dyn BatchSource>,
}

impl Dataset {
    /// The rows whose features this process reads. All else here is of the whole table.
    pub fn share(&self) -> Share {
        self.source.share().unwrap_or_else(|| Share::whole(self))
    }
}
