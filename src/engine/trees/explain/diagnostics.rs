//! Analyses a model's errors on a sample of labelled rows: calibration, confusion matrices, residuals, and the
//! relevance at each position of a ranking.

use serde::Serialize;

use super::threshold::{ThresholdCurve, checked_ratio};
use super::worst::{RowError, RowPrediction, WorstRow};
use super::{ModelAnalysis, Task};
use crate::engine::trees::link::inverse_link;
use crate::engine::trees::predictor::most_probable_class;
use crate::support::slices::similar_sized_groups;

const CALIBRATION_BINS: usize = 10;
const RESIDUAL_BINS: usize = 21;
const SCATTER_POINTS: usize = 1_500;
const MAX_RANK_POSITIONS: usize = 10;

#[derive(Debug, Clone, PartialEq)]
pub struct Diagnostics {
    pub error_analysis: ErrorAnalysis,
    /// The bins, in ascending order of prediction. Empty for ranking, whose scores have no scale.
    pub calibration: Vec<CalibrationBin>,
    /// The rows with the largest errors.
    pub worst_rows: Vec<WorstRow>,
}

/// The analysis of the errors that suits the model's task.
#[derive(Debug, Clone, PartialEq)]
pub enum ErrorAnalysis {
    Binary(ThresholdCurve),
    Multiclass(ConfusionMatrix),
    Regression(Residuals),
    Ranking(Vec<RankPosition>),
}

/// A calibration bin: rows with similar predictions. For a multiclass model, it compares the probability of the most
/// probable class with how often that class is right.
#[derive(Debug, Clone, PartialEq, Serialize)]
pub struct CalibrationBin {
    /// The lowest and highest predictions in the bin.
    pub from: f64,
    pub to: f64,
    pub rows: usize,
    /// The weighted means of the predictions and of the actual values.
    pub predicted: f64,
    pub actual: f64,
    /// For a numeric target, the weighted fraction of the rows whose actual value is at most their prediction.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub under: Option<f64>,
}

/// A confusion matrix of summed row weights, indexed by the actual class and then by the predicted class.
#[derive(Debug, Clone, PartialEq, Serialize)]
pub struct ConfusionMatrix(pub Vec<Vec<f64>>);

impl ConfusionMatrix {
    pub fn recall(&self, class: usize) -> Option<f64> {
        checked_ratio(self.0[class][class], self.0[class].iter().sum())
    }

    pub fn precision(&self, class: usize) -> Option<f64> {
        checked_ratio(self.0[class][class], self.0.iter().map(|row| row[class]).sum())
    }
}

/// The distribution of the actual value minus the prediction.
#[derive(Debug, Clone, PartialEq, Serialize)]
pub struct Residuals {
    pub mean: f64,
    /// The 1st, 10th, 50th, 90th and 99th percentiles.
    pub percentiles: [f64; 5],
    /// The fraction of the total row weight in each bin. The bins have equal widths, and span the 1st to the 99th
    /// percentile.
    pub histogram: Vec<f64>,
    /// The prediction and the residual of evenly spaced rows, for a scatter plot.
    #[serde(skip)]
    pub points: Vec<(f64, f64)>,
}

/// One position in the queries' ranked lists.
#[derive(Debug, Clone, PartialEq, Serialize)]
pub struct RankPosition {
    /// Counted from 1.
    pub position: usize,
    /// The number of queries whose lists reach this position.
    pub queries: usize,
    /// The mean relevance of the rows that the model ranks here.
    pub relevance: f64,
    /// The mean relevance here if each query's rows are sorted by relevance.
    pub ideal: f64,
}

/// The sums over queries from which a [`RankPosition`] is made.
#[derive(Clone, Default)]
struct RankTotals {
    query_count: usize,
    weight: f64,
    weighted_relevance: f64,
    weighted_ideal_relevance: f64,
}

/// One row's prediction and actual value. For a binary model, they are the probability of the positive class and
/// whether the row is positive. For a multiclass model, they are the highest probability and whether the row has that
/// class.
#[derive(Clone, Copy)]
struct WeightedPrediction {
    predicted: f64,
    actual: f64,
    weight: f64,
}

fn weighted_mean(predictions: &[WeightedPrediction], value_of: impl Fn(&WeightedPrediction) -> f64) -> f64 {
    let total = predictions.iter().map(|prediction| prediction.weight * value_of(prediction)).sum();
    checked_ratio(total, predictions.iter().map(|prediction| prediction.weight).sum()).unwrap_or(0.0)
}

impl ModelAnalysis {
    pub fn diagnostics(&self) -> Diagnostics {
        let (labels, task) = (&self.sample.labels, self.model.task());
        // This is row-major. Each row has one number, or a probability for each class.
        let predictions = inverse_link(self.model.target(), self.margins_for_errors(), labels.exposures.as_deref());
        let predictions_by_row: Vec<_> = predictions.chunks(predictions.len() / labels.targets.len()).collect();
        let weighted_predictions = self.weighted_predictions(&predictions_by_row);
        let (error_analysis, row_errors) = match task {
            Task::Ranking => return self.ranking_diagnostics(&predictions),
            Task::Regression => {
                (ErrorAnalysis::Regression(Residuals::new(&weighted_predictions)), self.regression_errors(&predictions))
            }
            Task::Binary => {
                let rows = weighted_predictions.iter().map(|row| (row.predicted, row.actual > 0.0, row.weight));
                (ErrorAnalysis::Binary(ThresholdCurve::new(rows)), self.classification_errors(&predictions))
            }
            Task::Multiclass => (
                ErrorAnalysis::Multiclass(self.confusion_matrix(&predictions_by_row)),
                self.classification_errors(&predictions),
            ),
        };
        Diagnostics {
            error_analysis,
            calibration: calibration_bins(weighted_predictions, task),
            worst_rows: self.worst_rows(row_errors),
        }
    }

    fn rows_with_weight(&self) -> impl Iterator<Item = usize> {
        let labels = &self.sample.labels;
        (0..labels.targets.len()).filter(|&row| labels.weight(row) > 0.0)
    }

    fn weighted_predictions(&self, predictions_by_row: &[&[f64]]) -> Vec<WeightedPrediction> {
        let (labels, task) = (&self.sample.labels, self.model.task());
        let weighted_prediction = |row: usize| {
            let (predictions, target) = (predictions_by_row[row], labels.targets[row]);
            let (predicted, actual) = if task == Task::Multiclass {
                let top_class = most_probable_class(predictions);
                (predictions[top_class], f64::from(top_class == target as usize))
            } else {
                // A binary model's last prediction is the positive class's probability. Other models have only one.
                (predictions[predictions.len() - 1], target)
            };
            WeightedPrediction { predicted, actual, weight: labels.weight(row) }
        };
        self.rows_with_weight().map(weighted_prediction).collect()
    }

    fn confusion_matrix(&self, probabilities_by_row: &[&[f64]]) -> ConfusionMatrix {
        let (labels, class_count) = (&self.sample.labels, self.forest.output_count());
        let mut matrix = vec![vec![0.0; class_count]; class_count];
        for row in self.rows_with_weight() {
            let actual_class = labels.targets[row] as usize;
            matrix[actual_class][most_probable_class(probabilities_by_row[row])] += labels.weight(row);
        }
        ConfusionMatrix(matrix)
    }

    fn regression_errors(&self, predictions: &[f64]) -> Vec<RowError> {
        let row_error = |row: usize| RowError {
            row,
            error_size: (self.sample.labels.targets[row] - predictions[row]).abs(),
            prediction: RowPrediction::Number(predictions[row]),
        };
        self.rows_with_weight().map(row_error).collect()
    }

    /// `probabilities` is row-major, with one for each class.
    fn classification_errors(&self, probabilities: &[f64]) -> Vec<RowError> {
        let (targets, predicted_classes) = (&self.sample.labels.targets, self.model.choose_classes(probabilities));
        let class_count = probabilities.len() / targets.len();
        let row_error = |row: usize| {
            let actual_class_probability = probabilities[row * class_count + targets[row] as usize];
            let prediction = RowPrediction::Class { predicted_class: predicted_classes[row], actual_class_probability };
            // The lower the probability of the actual class, the larger the error.
            RowError { row, error_size: -actual_class_probability, prediction }
        };
        self.rows_with_weight().map(row_error).collect()
    }

    /// For ranking, a row's error is the discounted gain (as in DCG) that is lost by ranking the row below its ideal
    /// position.
    fn ranking_diagnostics(&self, scores: &[f64]) -> Diagnostics {
        let (labels, relevances) = (&self.sample.labels, &self.sample.labels.targets);
        let query = |row: usize| labels.queries.as_ref().map_or(0, |queries| queries[row]);
        let mut rows: Vec<_> = (0..scores.len()).collect();
        rows.sort_by(|&one, &other| query(one).cmp(&query(other)).then(scores[other].total_cmp(&scores[one])));
        let (mut totals_by_rank, mut row_errors) = (vec![RankTotals::default(); MAX_RANK_POSITIONS], Vec::new());
        // The discount of DCG, for a rank that counts from 0.
        let discount = |rank: usize| 1.0 / (rank as f64 + 2.0).log2();
        for ranked_rows in rows.chunk_by(|&one, &other| query(one) == query(other)) {
            let query_weight =
                ranked_rows.iter().map(|&row| labels.weight(row)).sum::<f64>() / ranked_rows.len() as f64;
            if query_weight == 0.0 {
                continue;
            }
            // Pairs of (rank under the model, row), sorted by descending relevance.
            let mut ideal_order: Vec<_> = ranked_rows.iter().copied().enumerate().collect();
            ideal_order.sort_by(|&(_, one), &(_, other)| relevances[other].total_cmp(&relevances[one]));
            for (ideal_rank, &(rank, row)) in ideal_order.iter().enumerate() {
                let lost_gain = (relevances[row].exp2() - 1.0) * (discount(ideal_rank) - discount(rank));
                if lost_gain > 0.0 {
                    let prediction = RowPrediction::Ranked { score: scores[row], rank };
                    row_errors.push(RowError { row, error_size: lost_gain, prediction });
                }
            }
            for ((totals, &row), &(_, ideal_row)) in totals_by_rank.iter_mut().zip(ranked_rows).zip(&ideal_order) {
                totals.query_count += 1;
                totals.weight += query_weight;
                totals.weighted_relevance += query_weight * relevances[row];
                totals.weighted_ideal_relevance += query_weight * relevances[ideal_row];
            }
        }
        let to_rank_position = |(position, totals): (usize, &RankTotals)| RankPosition {
            position,
            queries: totals.query_count,
            relevance: checked_ratio(totals.weighted_relevance, totals.weight).unwrap_or(0.0),
            ideal: checked_ratio(totals.weighted_ideal_relevance, totals.weight).unwrap_or(0.0),
        };
        let nonempty_totals = totals_by_rank.iter().filter(|totals| totals.query_count > 0);
        Diagnostics {
            error_analysis: ErrorAnalysis::Ranking((1..).zip(nonempty_totals).map(to_rank_position).collect()),
            calibration: Vec::new(),
            worst_rows: self.worst_rows(row_errors),
        }
    }
}

fn calibration_bins(mut predictions: Vec<WeightedPrediction>, task: Task) -> Vec<CalibrationBin> {
    predictions.sort_by(|one, other| one.predicted.total_cmp(&other.predicted));
    let to_bin = |predictions: &[WeightedPrediction]| CalibrationBin {
        from: predictions[0].predicted,
        to: predictions[predictions.len() - 1].predicted,
        rows: predictions.len(),
        predicted: weighted_mean(predictions, |prediction| prediction.predicted),
        actual: weighted_mean(predictions, |prediction| prediction.actual),
        under: (task == Task::Regression)
            .then(|| weighted_mean(predictions, |prediction| f64::from(prediction.actual <= prediction.predicted))),
    };
    similar_sized_groups(&predictions, CALIBRATION_BINS, |one, other| one.predicted == other.predicted)
        .into_iter()
        .map(to_bin)
        .collect()
}

impl Residuals {
    fn new(predictions: &[WeightedPrediction]) -> Self {
        let residual = |prediction: &WeightedPrediction| prediction.actual - prediction.predicted;
        let mut sorted_residuals: Vec<_> =
            predictions.iter().map(|prediction| (residual(prediction), prediction.weight)).collect();
        sorted_residuals.sort_by(|(one, _), (other, _)| one.total_cmp(other));
        let total_weight: f64 = sorted_residuals.iter().map(|(_, weight)| weight).sum();
        let percentiles = [0.01, 0.1, 0.5, 0.9, 0.99].map(|fraction| {
            let mut remaining_weight = fraction * total_weight;
            let reaches_percentile = |&&(_, weight): &&(f64, f64)| {
                remaining_weight -= weight;
                remaining_weight <= 0.0
            };
            sorted_residuals.iter().find(reaches_percentile).map_or(0.0, |&(residual, _)| residual)
        });
        let ([low, .., high], mut histogram) = (percentiles, vec![0.0; RESIDUAL_BINS]);
        for (residual, weight) in sorted_residuals.iter().filter(|(residual, _)| (low..=high).contains(residual)) {
            let fraction_of_range = checked_ratio(residual - low, high - low).unwrap_or(0.5);
            histogram[((fraction_of_range * RESIDUAL_BINS as f64) as usize).min(RESIDUAL_BINS - 1)] +=
                weight / total_weight;
        }
        let plotted_rows = predictions.iter().step_by(predictions.len().div_ceil(SCATTER_POINTS).max(1));
        let points = plotted_rows.map(|prediction| (prediction.predicted, residual(prediction))).collect();
        Self { mean: weighted_mean(predictions, residual), percentiles, histogram, points }
    }
}
