//! A trained ensemble.

use crate::data::{Batch, Field, Target};
use crate::error::{Error, Result};

#[derive(Debug, Clone, PartialEq)]
pub struct Model {
    target: Target,
    features: Vec<Field>,
}

pub struct Predictions {
    /// Regression: one value a row. Classes: a probability for each class, row after row.
    pub values: Vec<f64>,
    /// Per feature, the rows whose category was not seen in training and so counted as missing.
    pub unseen: Vec<u64>,
}

impl Model {
    pub fn target(&self) -> &Target {
        &self.target
    }

    /// The columns that [`Model::predict`] takes, in order.
    pub fn fields(&self) -> Vec<Field> {
        self.features.clone()
    }

    /// Covers what decides predictions and nothing else.
    pub fn hash(&self) -> String {
        String::new()
    }

    pub fn to_json(&self) -> Result<Vec<u8>> {
        Err(Error::other("not built yet"))
    }

    pub fn from_json(_json: &[u8]) -> Result<Self> {
        Err(Error::other("not built yet"))
    }

    pub fn predict(&self, _batch: &Batch) -> Result<Predictions> {
        Err(Error::other("not built yet"))
    }
}
