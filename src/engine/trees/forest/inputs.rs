//! Relates the features that trees split on to the table's columns that they come from. Some features are fitted: they
//! are computed from columns by a transform that training learned, such as a target encoding.

use std::collections::BTreeSet;

use super::encoding::{self, ColumnEncoding, EncodedRows};
use crate::data::Values;
use crate::data::transform::Transforms;
use crate::engine::trees::Model;
use crate::support::error::{Error, Result};

/// The table's columns that a model needs for prediction, and how its split features are made from them.
#[derive(Debug)]
pub struct Inputs {
    /// The inputs: the table's columns that the trees up to the best round need, as ascending positions among the
    /// model's features.
    pub column_positions: Vec<usize>,
    /// The features that those trees split on, also as ascending positions among the model's features. Each has one
    /// column in [`EncodedRows`].
    pub split_features: Vec<usize>,
    /// For each split feature, the inputs that it is made from, as indices into `column_positions`.
    pub source_inputs: Vec<Vec<usize>>,
    /// The model's features are the table's columns and then the fitted features. This is the position of the first
    /// fitted one.
    first_fitted_feature: usize,
    transforms: Transforms,
}

impl Inputs {
    pub fn new(model: &Model) -> Self {
        let mut is_split_feature = vec![false; model.features.len()];
        for split in model.trees_up_to_best_round().iter().flat_map(|tree| tree.splits()) {
            is_split_feature[split.feature as usize] = true;
        }
        let split_features = Vec::from_iter((0..is_split_feature.len()).filter(|&feature| is_split_feature[feature]));
        let (first_fitted_feature, sources_by_fitted_feature) =
            (model.raw_feature_count(), model.transforms.source_columns());
        let source_columns_of = |&feature: &usize| match feature.checked_sub(first_fitted_feature) {
            Some(fitted_index) => sources_by_fitted_feature[fitted_index].to_vec(),
            None => vec![feature],
        };
        let column_positions = Vec::from_iter(BTreeSet::from_iter(split_features.iter().flat_map(source_columns_of)));
        let input_of = |column: usize| column_positions.partition_point(|&other| other < column);
        let source_inputs =
            split_features.iter().map(|feature| source_columns_of(feature).into_iter().map(input_of).collect());
        Self {
            source_inputs: source_inputs.collect(),
            column_positions,
            split_features,
            first_fitted_feature,
            transforms: model.transforms.clone(),
        }
    }

    /// Whether any tree splits on a fitted feature.
    pub fn has_fitted_features(&self) -> bool {
        self.split_features.last().is_some_and(|&last| last >= self.first_fitted_feature)
    }

    /// Encodes every split feature. `values` has the values of each input, in the order of `column_positions`.
    pub(super) fn encode(
        &self,
        encodings: &[ColumnEncoding],
        values: &[&Values],
        row_count: usize,
    ) -> Result<EncodedRows> {
        if values.len() != self.column_positions.len() {
            return Err(Error::input(format!(
                "the model takes {} columns, not {}",
                self.column_positions.len(),
                values.len()
            )));
        }
        self.encode_subset(&Vec::from_iter(0..encodings.len()), encodings, values, row_count)
    }

    /// Brings `encoded_rows` up to date after a change to `values[input]`. `values` has the values of each input.
    pub fn reencode(
        &self,
        input: usize,
        encodings: &[ColumnEncoding],
        values: &[Values],
        encoded_rows: &mut EncodedRows,
    ) -> Result<()> {
        // The split features that are made from the changed input, as positions in `split_features`. These are also
        // their columns in `encoded_rows`.
        let changed_features =
            Vec::from_iter((0..encodings.len()).filter(|&column| self.source_inputs[column].contains(&input)));
        let new_codes =
            self.encode_subset(&changed_features, encodings, &Vec::from_iter(values), encoded_rows.rows())?;
        for (position, &column) in changed_features.iter().enumerate() {
            encoded_rows.set_column(column, (0..new_codes.rows()).map(|row| new_codes.row(row)[position]));
        }
        Ok(())
    }

    /// Encodes some of the split features. `positions` are ascending positions in `split_features`.
    fn encode_subset(
        &self,
        positions: &[usize],
        encodings: &[ColumnEncoding],
        values: &[&Values],
        row_count: usize,
    ) -> Result<EncodedRows> {
        let input_of = |column: usize| self.column_positions.partition_point(|&other| other < column);
        let features = Vec::from_iter(positions.iter().map(|&position| self.split_features[position]));
        let (table_features, fitted_features) =
            features.split_at(features.partition_point(|&feature| feature < self.first_fitted_feature));
        let fitted_indices = Vec::from_iter(fitted_features.iter().map(|feature| feature - self.first_fitted_feature));
        let transformed = self.transforms.apply(&fitted_indices, &|column| values[input_of(column)]);

        let feature_values =
            Vec::from_iter(table_features.iter().map(|&column| values[input_of(column)]).chain(&transformed.features));
        let feature_encodings = Vec::from_iter(positions.iter().map(|&position| &encodings[position]));
        let (encoded_rows, unseen_counts_by_feature) =
            encoding::encode(&feature_encodings, &feature_values, row_count)?;
        // For each input, count the rows with a category level that was not seen in training. The transforms report
        // this for the columns that they read, and the encoder for the columns that the trees split on directly.
        let mut unseen_counts_by_input = vec![0; self.column_positions.len()];
        let counts_from_encoder = table_features.iter().copied().zip(unseen_counts_by_feature);
        for (column, unseen_count) in transformed.rows_with_unseen_level.into_iter().chain(counts_from_encoder) {
            unseen_counts_by_input[input_of(column)] = unseen_count;
        }
        Ok(EncodedRows { unseen_category_counts: unseen_counts_by_input, ..encoded_rows })
    }

    /// Turns each row's SHAP contributions by split feature into contributions by input column. Each row ends with
    /// SHAP's base value. A feature made from several columns divides its contribution equally among them.
    pub fn contributions_by_input(&self, contributions: Vec<f64>) -> Vec<f64> {
        if !self.has_fitted_features() {
            return contributions;
        }
        let (mut by_input, split_feature_count) = (Vec::new(), self.split_features.len());
        for row_contributions in contributions.chunks(split_feature_count + 1) {
            let row_start = by_input.len();
            by_input.resize(row_start + self.column_positions.len(), 0.0);
            for (sources, contribution) in self.source_inputs.iter().zip(row_contributions) {
                sources.iter().for_each(|input| by_input[row_start + input] += contribution / sources.len() as f64);
            }
            let base_value = row_contributions[split_feature_count];
            by_input.push(base_value);
        }
        by_input
    }
}
