//! Lists the rows on which a model makes its largest errors, each with its largest SHAP contributions.

use serde::Serialize;

use super::formatting::{NumberColumnFormat, format_cell};
use super::{Explainer, ModelAnalysis, Task};
use crate::data::Cell;

const MAX_LISTED_ROWS: usize = 50;
/// The maximum number of SHAP contributions that are listed for one row.
const MAX_REASONS: usize = 12;

#[derive(Debug, Clone, PartialEq, Serialize)]
pub struct WorstRow {
    /// The row's number in its file, from 1, not counting a header.
    pub row: u64,
    pub actual: Cell,
    pub prediction: Cell,
    /// For classification, the predicted probability of the actual class.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub probability: Option<f64>,
    /// For ranking, the row's position within its query, from 1.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub position: Option<usize>,
    /// The largest SHAP contributions to the row's margin. A multiclass model uses the predicted class's margin.
    pub reasons: Vec<FeatureContribution>,
    /// The model output that `reasons` explain: the predicted class in a multiclass model, and otherwise 0.
    #[serde(skip)]
    pub output: usize,
}

impl WorstRow {
    pub fn headers(task: Task) -> &'static [&'static str] {
        match task {
            Task::Regression => &["row", "actual", "predicted"],
            Task::Ranking => &["row", "actual", "score", "position"],
            Task::Binary | Task::Multiclass => &["row", "actual", "predicted", "p(actual)"],
        }
    }

    /// Formats the rows as table cells, in the column order of [`WorstRow::headers`].
    pub fn table_cells(rows: &[Self]) -> Vec<Vec<String>> {
        let number = |cell: &Cell| if let Cell::Number(number) = cell { Some(*number) } else { None };
        let column_format = NumberColumnFormat::of(rows.iter().filter_map(|row| number(&row.prediction)));
        let cells = |row: &Self| {
            let prediction = number(&row.prediction)
                .map_or_else(|| format_cell(&row.prediction), |number| column_format.format(number));
            let probability = row.probability.map(|probability| format!("{probability:.4}"));
            let position = row.position.map(|position| position.to_string());
            let row_number = row.row.to_string();
            [row_number, format_cell(&row.actual), prediction].into_iter().chain(probability.or(position)).collect()
        };
        rows.iter().map(cells).collect()
    }
}

/// One feature's value in a row, and its SHAP contribution to that row's margin.
#[derive(Debug, Clone, PartialEq, Serialize)]
pub struct FeatureContribution {
    pub feature: String,
    pub value: Cell,
    pub contribution: f64,
}

/// How wrong the model is about one row.
pub(super) struct RowError {
    /// The row's index in the sample.
    pub row: usize,
    /// Larger is worse. It is used only for sorting, and may be negative.
    pub error_size: f64,
    pub prediction: RowPrediction,
}

#[derive(Clone, Copy)]
pub(super) enum RowPrediction {
    Number(f64),
    Class {
        predicted_class: usize,
        actual_class_probability: f64,
    },
    /// `rank` is the row's rank within its query, from 0.
    Ranked {
        score: f64,
        rank: usize,
    },
}

impl ModelAnalysis {
    pub(super) fn worst_rows(&self, mut row_errors: Vec<RowError>) -> Vec<WorstRow> {
        row_errors.sort_by(|one, other| other.error_size.total_cmp(&one.error_size));
        row_errors.truncate(MAX_LISTED_ROWS);
        let (model, sample, task) = (&self.model, &self.sample, self.model.task());
        let output_to_explain = |row_error: &RowError| match row_error.prediction {
            RowPrediction::Class { predicted_class, .. } if task == Task::Multiclass => predicted_class,
            _ => 0,
        };
        let (rows, outputs): (Vec<_>, Vec<_>) =
            row_errors.iter().map(|row_error| (row_error.row, output_to_explain(row_error))).unzip();
        let contributions =
            Explainer::new(model, &self.forest).contributions(&self.encoded_rows.gather(&rows), &outputs);
        let contributions = self.forest.inputs.contributions_by_input(contributions);
        let class_name = |class: usize| Cell::Text(model.target().classes[class].clone());
        let has_classes = matches!(task, Task::Binary | Task::Multiclass);

        let to_worst_row = |(row_error, row_contributions): (&RowError, &[f64])| {
            let target = sample.labels.targets[row_error.row];
            let (prediction, probability, position) = match row_error.prediction {
                RowPrediction::Number(number) => (Cell::Number(number), None, None),
                RowPrediction::Class { predicted_class, actual_class_probability } => {
                    (class_name(predicted_class), Some(actual_class_probability), None)
                }
                RowPrediction::Ranked { score, rank } => (Cell::Number(score), None, Some(rank + 1)),
            };
            WorstRow {
                row: sample.row_numbers[row_error.row] + 1,
                actual: if has_classes { class_name(target as usize) } else { Cell::Number(target) },
                prediction,
                probability,
                position,
                reasons: self.largest_contributions(row_error.row, row_contributions),
                output: output_to_explain(row_error),
            }
        };
        // Each row has a contribution for each of the sample's columns, and then SHAP's base value.
        row_errors.iter().zip(contributions.chunks(sample.columns.len() + 1)).map(to_worst_row).collect()
    }

    /// Lists the largest of one sampled row's `contributions`, which are in the order of the sample's columns.
    fn largest_contributions(&self, row: usize, contributions: &[f64]) -> Vec<FeatureContribution> {
        let mut columns: Vec<_> =
            (0..self.sample.columns.len()).filter(|&column| contributions[column] != 0.0).collect();
        columns.sort_by(|&one, &other| contributions[other].abs().total_cmp(&contributions[one].abs()));
        let describe = |&column: &usize| {
            let field = self.model.field(self.forest.input_columns()[column]);
            let value = Cell::of(&self.sample.columns[column], row, field.kind);
            FeatureContribution { feature: field.name.clone(), value, contribution: contributions[column] }
        };
        columns.iter().take(MAX_REASONS).map(describe).collect()
    }
}
