//! Partial dependence: the mean prediction when one feature is given the same value in every row (Friedman, "Greedy
//! Function Approximation: A Gradient Boosting Machine", 2001).

use std::cmp::Reverse;

use serde::Serialize;

use super::{ModelAnalysis, Task};
use crate::data::{Cell, ColumnType};
use crate::engine::trees::Model;
use crate::engine::trees::link::inverse_link;
use crate::engine::trees::sort_keys::{MISSING_KEY, sort_key_at};
use crate::support::error::Result;
use crate::support::slices::similar_sized_groups;

/// The maximum number of the feature's values (grid points) that are tried, not counting the missing value.
const MAX_GRID_POINTS: usize = 14;
/// The number of tree traversal steps to spend on one grid point, which determines how many rows are used.
const WORK_BUDGET: u64 = 4_000_000;
/// The bounds on that number of rows.
const MIN_ROWS: usize = 200;
const MAX_ROWS: usize = 2_000;

#[derive(Debug, Clone, PartialEq, Serialize)]
pub struct DependencePoint {
    pub value: Cell,
    /// The weighted mean prediction. [`Model::prediction_name`] names this quantity.
    pub prediction: f64,
}

impl Model {
    /// Names the quantity that partial dependence shows for one output, such as "probability of yes".
    pub fn prediction_name(&self, output: usize) -> String {
        let target = self.target();
        match (self.task(), &target.exposure) {
            (Task::Binary, _) => format!("probability of {}", target.classes[1]),
            (Task::Multiclass, _) => format!("probability of {}", target.classes[output]),
            (Task::Ranking, _) => "score".to_owned(),
            (Task::Regression, Some(exposure)) => format!("{} per unit of {exposure}", target.name),
            (Task::Regression, None) => target.name.clone(),
        }
    }
}

impl ModelAnalysis {
    /// The partial dependence on one input, which is a table column that the trees need. It is computed at evenly
    /// spaced quantiles of a numeric input, or at the commonest levels of a categorical one. `output` is the class to
    /// show in a multiclass model.
    pub fn partial_dependence(&self, input: usize, output: usize) -> Result<Vec<DependencePoint>> {
        let (forest, sample) = (&self.forest, &self.sample);
        let rows_in_budget = WORK_BUDGET / forest.total_depth(0..forest.tree_count()).max(1);
        let rows = sample.subsample((rows_in_budget as usize).clamp(MIN_ROWS, MAX_ROWS));
        let labels = sample.labels.gather(&rows);
        let weights = Vec::from_iter((0..rows.len()).map(|row| labels.weight(row)));
        let total_weight = weights.iter().sum::<f64>().max(f64::MIN_POSITIVE);
        let (mut columns, mut encoded_rows) =
            (Vec::from_iter(sample.columns.iter().map(|values| values.gather(&rows))), self.encoded_rows.gather(&rows));
        let kind = self.model.field(forest.input_columns()[input]).kind;
        // A binary model predicts a probability for each class, and the positive class is the second.
        let prediction_index = if self.model.task() == Task::Binary { 1 } else { output };

        let mut points = Vec::new();
        for representative_row in self.representative_rows(input, kind) {
            // Give every row the value that `representative_row` has.
            columns[input] = sample.columns[input].gather(&vec![representative_row; rows.len()]);
            forest.inputs.reencode(input, &forest.encodings, &columns, &mut encoded_rows)?;
            let predictions = inverse_link(
                self.model.target(),
                labels.add_offsets(forest.margins(&encoded_rows)),
                /* exposures */ None,
            );
            let predictions_per_row = predictions.len() / rows.len();
            let shown_predictions =
                predictions.chunks(predictions_per_row).map(|row_predictions| row_predictions[prediction_index]);
            let weighted_sum: f64 =
                shown_predictions.zip(&weights).map(|(prediction, weight)| prediction * weight).sum();
            let prediction = weighted_sum / total_weight;
            points.push(DependencePoint {
                value: Cell::of(&sample.columns[input], representative_row, kind),
                prediction,
            });
        }
        if kind == ColumnType::Category {
            points.sort_by(|one, other| other.prediction.total_cmp(&one.prediction));
        }
        Ok(points)
    }

    /// For each grid point, the index of a row in the sample that has that value of the input.
    fn representative_rows(&self, input: usize, kind: ColumnType) -> Vec<usize> {
        let values = &self.sample.columns[input];
        let mut keyed_rows =
            Vec::from_iter((0..self.sample.row_numbers.len()).map(|row| (sort_key_at(values, row), row)));
        keyed_rows.sort_unstable();
        let (missing, present) = keyed_rows.split_at(keyed_rows.partition_point(|(key, _)| *key == MISSING_KEY));
        let groups = if kind == ColumnType::Category {
            let mut rows_by_level =
                Vec::from_iter(present.chunk_by(|(one_key, _), (other_key, _)| one_key == other_key));
            rows_by_level.sort_by_key(|rows| Reverse(rows.len()));
            rows_by_level.truncate(MAX_GRID_POINTS);
            rows_by_level
        } else {
            similar_sized_groups(present, MAX_GRID_POINTS, |(one_key, _), (other_key, _)| one_key == other_key)
        };
        let median_rows = groups.into_iter().map(|rows| rows[rows.len() / 2]).map(|(_, row)| row);
        median_rows.chain(missing.first().map(|&(_, row)| row)).collect()
    }
}
