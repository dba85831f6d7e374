//! Predictions for raw rows.

use rayon::prelude::*;

use super::binning::LevelIndex;
use super::link::link;
use super::model::{Model, ModelFeature};
use super::number::{KeySpace, MISSING_KEY, key_at};
use super::tree::{Test, Tree};
use crate::data::{Batch, ColumnType, Values};
use crate::error::{Error, Result};

/// Rows that go through each tree together, while it is in the cache.
const BLOCK_ROWS: usize = 512;

pub struct Predictions {
    /// Regression: one value a row. Classes: a probability for each class, row after row.
    pub values: Vec<f64>,
    /// Per feature, the rows whose category was not seen in training and so counted as missing.
    pub unseen: Vec<u64>,
}

/// A column as the trees test it: a number's key, or a category's bin.
struct Input<'a> {
    values: &'a Values,
    bins_by_key: Option<Vec<u64>>,
}

impl<'a> Input<'a> {
    fn new(feature: &ModelFeature, values: &'a Values) -> Result<Self> {
        let bins_by_key = match (values, feature.field.kind == ColumnType::Category) {
            (Values::Text { levels, .. }, true) => Some(LevelIndex::new(&feature.levels).bins_by_key(levels)),
            (Values::Text { .. }, false) | (_, true) => {
                return Err(Error::input(format!(
                    "{} does not have the type that it had in training",
                    feature.field.name
                )));
            }
            _ => None,
        };
        Ok(Self { values, bins_by_key })
    }

    fn at(&self, row: usize) -> u64 {
        let key = key_at(self.values, row);
        self.bins_by_key.as_ref().map_or(key, |bins| bins[key as usize])
    }

    fn unseen(&self, rows: usize) -> u64 {
        (0..rows).filter(|&row| key_at(self.values, row) != MISSING_KEY && self.at(row) == MISSING_KEY).count() as u64
    }
}

impl Model {
    /// `batch` has the columns of [`Model::fields`].
    pub fn predict(&self, batch: &Batch) -> Result<Predictions> {
        if batch.columns.len() != self.features.len() {
            return Err(Error::input(format!(
                "the model takes {} columns, not {}",
                self.features.len(),
                batch.columns.len()
            )));
        }
        let inputs = self.features.iter().zip(&batch.columns).map(|(feature, values)| Input::new(feature, values));
        let inputs = inputs.collect::<Result<Vec<_>>>()?;
        // A constant column was set aside with no levels, and no value in it matters.
        let unseen = |(input, feature): (&Input, &ModelFeature)| {
            if feature.levels.is_empty() { 0 } else { input.unseen(batch.rows) }
        };

        let outputs = self.base.len();
        let mut margins = self.base.repeat(batch.rows);
        margins.par_chunks_mut(BLOCK_ROWS * outputs).enumerate().for_each(|(block, margins)| {
            for (tree, output) in self.kept_trees().iter().zip((0..outputs).cycle()) {
                for (row, margins) in (block * BLOCK_ROWS..).zip(margins.chunks_exact_mut(outputs)) {
                    margins[output] += f64::from(leaf_value(tree, &inputs, row));
                }
            }
        });
        let values = link(&self.target, margins, None);
        Ok(Predictions { values, unseen: inputs.iter().zip(&self.features).map(unseen).collect() })
    }
}

#[cfg(test)]
impl Model {
    /// What each tree adds for each row.
    pub fn leaf_values(&self, batch: &Batch) -> Vec<Vec<f32>> {
        let inputs: Vec<_> = self.features.iter().zip(&batch.columns).map(|(f, v)| Input::new(f, v).unwrap()).collect();
        self.trees.iter().map(|tree| (0..batch.rows).map(|row| leaf_value(tree, &inputs, row)).collect()).collect()
    }
}

fn leaf_value(tree: &Tree, inputs: &[Input], row: usize) -> f32 {
    let mut node = &tree.0[0];
    while let Some(split) = &node.split {
        let input = &inputs[split.feature as usize];
        let goes_left = match (input.at(row), &split.test) {
            (MISSING_KEY, _) => split.missing_left,
            (key, Test::AtMost(cut)) => key <= cut.key(KeySpace::of(input.values)),
            (_, Test::Present) => true,
            (bin, Test::OneOf(levels)) => levels.binary_search(&(bin as u32 - 1)).is_ok(),
        };
        node = &tree.0[split.left as usize + usize::from(!goes_left)];
    }
    node.value
}
