//! Scores a tree model on labelled rows, on the CPU: overall, by segment, and against another model. A segment is the
//! rows that have one value of a column, or whose values fall in one bin of a numeric column.

use serde::Serialize;

use super::lift::{ActualAndPredictedMeans, LiftTable};
use super::paired_difference::PairedDifference;
use super::predicted_rows::PredictedRows;
use super::worst_segments;
use crate::config::Metric;
use crate::data::offsets::add_offsets;
use crate::data::{Binning, Cell, LabelledRows, ProgressFn, QueryCounts, Segment};
use crate::engine::metrics::{self, ScoredRows, is_no_better_than_baseline};
use crate::engine::trees::Model;
use crate::engine::trees::drift::Drift;
use crate::engine::trees::explain::importance_by_gain;
use crate::engine::trees::intervals::Coverage;
use crate::runs::{HeldOut, Scores};
use crate::support::error::Result;
use crate::support::random::{Purpose, Stream};
use crate::support::warning::{Warning, WarningKind};

/// The search for the worst segments covers at most this many features.
const MAX_SEARCHED_COLUMNS: usize = 100;
/// The search for the worst segments samples the rows if rows × searched columns would exceed this.
const MAX_SEARCHED_CELLS: usize = 16 << 20;

/// What an evaluation measures.
#[derive(Clone, Copy, Default)]
pub struct EvaluationOptions<'a> {
    /// If this is empty, the objective's default metrics are used.
    pub metrics: &'a [Metric],
    /// A column whose values divide the rows into segments.
    pub segment_column: Option<&'a str>,
    /// How the segment column is cut into bins, if it is binned.
    pub binning: Binning,
    /// Whether to find the worst segments and the lift table.
    pub with_diagnostics: bool,
    /// Another model's name, and its predictions for the same rows.
    pub other_model: Option<(&'a str, &'a PredictedRows<'a>)>,
}

/// What `evaluate --json` prints.
#[derive(Debug, Serialize)]
pub struct TreeEvaluation {
    /// Which rows were scored: `valid` or `test` for the run's held-out rows, or `file` for a file that the user gave.
    #[serde(rename = "part")]
    pub row_source: &'static str,
    pub rows: EvaluatedRowCounts,
    #[serde(flatten)]
    pub overall: RowSetScores,
    /// The threshold that the model's accuracy and F1 are measured at.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub threshold: Option<f64>,
    /// The column whose values divide the rows into `segments`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub by: Option<String>,
    pub segments: Vec<SegmentScores>,
    /// The segments whose loss is significantly higher than that of the other rows, worst first.
    pub worst_segments: Vec<WorstSegment>,
    /// The number of rows that were searched for the worst segments, if there was a search.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub searched_rows: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub lift: Option<LiftTable>,
    /// The scored file's columns whose distribution differs from their distribution in the training data.
    pub drift: Vec<Drift>,
    /// The scored rows' margins.
    #[serde(skip)]
    pub margins: Vec<f64>,
    pub warnings: Vec<Warning>,
}

/// `read` = `skipped` + `scored`. `skipped` includes `filtered`, the rows that `data.filter` left out.
#[derive(Debug, Clone, Copy, Default, Serialize)]
pub struct EvaluatedRowCounts {
    pub read: u64,
    pub skipped: u64,
    pub filtered: u64,
    pub scored: u64,
    /// The number of scored rows that the run is known to have trained on, if there are any.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub trained: Option<u64>,
}

#[derive(Debug, Serialize)]
pub struct SegmentScores {
    /// The column's value, or the label of a bin.
    pub value: Cell,
    /// The minimum and the maximum value in a bin.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub range: Option<[Cell; 2]>,
    pub rows: u64,
    #[serde(flatten)]
    pub scores: RowSetScores,
}

#[derive(Debug, Serialize)]
pub struct WorstSegment {
    pub column: String,
    #[serde(flatten)]
    pub segment: SegmentScores,
    /// The segment's mean loss divided by that of the other rows. The loss is the objective's first default metric,
    /// with the squared error in place of RMSE.
    pub loss_ratio: f64,
    /// The segment's fraction of the total loss.
    #[serde(rename = "loss_share")]
    pub loss_fraction: f64,
}

/// The scores of a set of rows: all those evaluated, or one segment.
#[derive(Debug, Serialize)]
pub struct RowSetScores {
    /// The number of rows of the positive class, for a binary target.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub positives: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub queries: Option<QueryCounts>,
    pub metrics: Scores,
    /// The scores of a constant prediction: the model's base score, plus any offset.
    pub baseline: Scores,
    #[serde(flatten)]
    pub means: Option<ActualAndPredictedMeans>,
    /// The scores of the model that this one is compared with.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub against: Option<OtherModelScores>,
    /// How often the prediction intervals cover the actual value.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub interval: Option<Coverage>,
}

/// Another model's scores on the same rows.
#[derive(Debug, Serialize)]
pub struct OtherModelScores {
    /// The other model's name.
    pub run: String,
    pub metrics: Scores,
    #[serde(flatten)]
    pub means: Option<ActualAndPredictedMeans>,
    /// The evaluated model's score minus this other model's, on the first of the evaluated metrics.
    #[serde(flatten)]
    pub difference: Option<PairedDifference>,
}

impl TreeEvaluation {
    /// Just the overall scores of `model` on some rows.
    pub(in crate::runs) fn of_labelled_rows(
        model: &Model,
        labelled: LabelledRows,
        metrics: &[Metric],
        on_progress: ProgressFn,
    ) -> Result<Self> {
        let rows = PredictedRows::of_labelled_rows(model, labelled, on_progress)?;
        Self::new(rows, EvaluationOptions { metrics, ..EvaluationOptions::default() }, on_progress)
    }

    pub fn new(predicted: PredictedRows, options: EvaluationOptions, on_progress: ProgressFn) -> Result<Self> {
        let (model, rows) = (predicted.model, &predicted.rows);
        let metrics = metrics::resolve_for_evaluation(options.metrics, model.target().objective)?;
        if let Some((name, other)) = options.other_model {
            predicted.check_comparable(name, other, &metrics)?;
        }
        let scorer = SubsetScorer { predicted: &predicted, metrics: &metrics, other_model: options.other_model };
        let mut overall = scorer.score(rows, options.other_model.map(|(_, other)| &other.rows));
        overall.interval = scorer.interval_coverage(0..rows.row_count());
        let mut warnings = [predicted.warnings.clone(), overall.warnings()].concat();
        if let Some((name, other)) = options.other_model {
            // If the other model was trained on some of these rows, the comparison is unfair.
            let overlap_warnings =
                other.warnings.iter().filter(|warning| warning.kind == WarningKind::TrainedRowsScored);
            warnings.extend(
                overlap_warnings.map(|warning| Warning::new(warning.kind, format!("against {name}: {warning}"))),
            );
        }

        let segments = match options.segment_column {
            Some(column) => predicted.source_rows()?.segments_by(column, options.binning, on_progress)?,
            None => Vec::new(),
        };
        let (mut worst_segments, mut searched_rows) = (Vec::new(), None);
        // Ranking has no search for the worst segments, because its loss is defined per query and not per row.
        if options.with_diagnostics && !model.target().objective.is_ranking() {
            match predicted.source_rows() {
                Ok(source_rows) => {
                    let (worst, searched_count) = scorer.worst_segments(source_rows, on_progress)?;
                    (worst_segments, searched_rows) = (worst, Some(searched_count));
                }
                Err(why) => warnings
                    .push(Warning::new(WarningKind::NoEvaluationRows, format!("no segments were searched: {why}"))),
            }
        }
        Ok(Self {
            row_source: predicted.row_source,
            rows: predicted.counts,
            overall,
            threshold: model.threshold_affecting(&metrics),
            by: options.segment_column.map(str::to_owned),
            segments: segments.into_iter().map(|segment| scorer.score_segment(segment)).collect(),
            worst_segments,
            searched_rows,
            lift: options.with_diagnostics.then(|| LiftTable::of(model.target(), rows.as_scored_rows())).flatten(),
            warnings,
            drift: predicted.drift,
            margins: predicted.rows.margins,
        })
    }
}

/// Scores any subset of the predicted rows.
struct SubsetScorer<'a> {
    predicted: &'a PredictedRows<'a>,
    metrics: &'a [Metric],
    other_model: Option<(&'a str, &'a PredictedRows<'a>)>,
}

impl SubsetScorer<'_> {
    /// `rows` has the subset's labels and the evaluated model's margins. `other_rows` has the other model's margins for
    /// the same rows. Despite the name of their type, the rows may come from any labelled file.
    fn score(&self, rows: &HeldOut, other_rows: Option<&HeldOut>) -> RowSetScores {
        let (model, metrics, scored) = (self.predicted.model, self.metrics, rows.as_scored_rows());
        let mut baseline_margins = model.base_score().repeat(rows.row_count());
        add_offsets(&mut baseline_margins, rows.labels.offsets.as_deref());
        let to_scores = |scores: Vec<Option<f64>>| Scores(metrics.iter().copied().zip(scores).collect());
        let is_binary = model.target().classes.len() == 2;
        let count_positives = || scored.targets.iter().filter(|class| **class == 1.0).count() as u64;
        let other_model_scores = self.other_model.zip(other_rows).map(|((name, other), other_rows)| {
            // Confidence intervals treat each query or group of rows as one observation. The evaluated model's groups
            // are used for both models, even if the other model's split grouped the rows differently.
            let other_scored =
                ScoredRows { query_or_group_ids: scored.query_or_group_ids, ..other_rows.as_scored_rows() };
            let estimates =
                model.estimate_metric(metrics[0], scored).zip(other.model.estimate_metric(metrics[0], other_scored));
            OtherModelScores {
                run: name.to_owned(),
                metrics: to_scores(other.model.score(metrics, other_scored)),
                means: ActualAndPredictedMeans::of(other.model.target(), other_scored),
                difference: estimates.and_then(|(estimate, other_estimate)| {
                    PairedDifference::new(metrics[0], &estimate, &other_estimate)
                }),
            }
        });
        RowSetScores {
            positives: is_binary.then(count_positives),
            queries: QueryCounts::of(model.target(), &rows.labels),
            metrics: to_scores(model.score(metrics, scored)),
            baseline: to_scores(metrics::compute_metrics(
                model.target(),
                metrics,
                ScoredRows { margins: &baseline_margins, ..scored },
            )),
            means: ActualAndPredictedMeans::of(model.target(), scored),
            against: other_model_scores,
            interval: None,
        }
    }

    fn interval_coverage(&self, rows: impl IntoIterator<Item = usize>) -> Option<Coverage> {
        self.predicted.interval_bounds.as_ref()?.coverage(&self.predicted.rows.labels.targets, rows)
    }

    fn score_segment(&self, Segment { value, range, rows }: Segment) -> SegmentScores {
        let other_rows = self.other_model.map(|(_, other)| other.rows.select(&rows));
        let mut scores = self.score(&self.predicted.rows.select(&rows), other_rows.as_ref());
        scores.interval = self.interval_coverage(rows.iter().copied());
        SegmentScores { value, range, rows: rows.len() as u64, scores }
    }

    /// Searches the model's features for segments with a high loss. `source_rows` reads the features' values from the
    /// data file. Also returns the number of rows searched.
    fn worst_segments(&self, source_rows: &LabelledRows, on_progress: ProgressFn) -> Result<(Vec<WorstSegment>, u64)> {
        let (model, all_rows) = (self.predicted.model, &self.predicted.rows);
        let column_names = columns_to_search(model, source_rows);
        if column_names.is_empty() {
            return Ok((Vec::new(), 0));
        }
        let random_stream = Stream::new(/* seed */ 0, Purpose::ExplainedRows);
        let max_rows = (MAX_SEARCHED_CELLS / column_names.len()) as u64;
        // Each row is kept with probability `max_rows` / the number of rows.
        let is_sampled = |row: &usize| random_stream.draw(*row as u64) % (all_rows.row_count() as u64) < max_rows;
        let sampled_positions = Vec::from_iter((0..all_rows.row_count()).filter(is_sampled));
        let sample = all_rows.select(&sampled_positions);

        let columns = source_rows.read_columns_at(&column_names, &sample.row_numbers, on_progress)?;
        let loss_metric = model.target().objective.definition().suitable_metrics[0];
        let losses = metrics::row_losses(model.target(), loss_metric, sample.as_scored_rows());
        let worst = worst_segments::find(sample.as_scored_rows(), &losses, &columns).into_iter().map(|high_loss| {
            // Convert positions in the sample to positions among all the rows.
            let rows = high_loss.segment.rows.iter().map(|&row| sampled_positions[row]).collect();
            WorstSegment {
                column: high_loss.column,
                segment: self.score_segment(Segment { rows, ..high_loss.segment }),
                loss_ratio: high_loss.loss_ratio,
                loss_fraction: high_loss.loss_fraction,
            }
        });
        Ok((worst.collect(), sampled_positions.len() as u64))
    }
}

/// The names of the model's features to search for the worst segments, starting with those that have the most gain.
fn columns_to_search(model: &Model, source_rows: &LabelledRows) -> Vec<String> {
    let names_by_gain = importance_by_gain(model).into_iter().map(|importance| importance.feature);
    let all_names = model.fields().into_iter().map(|field| field.name);
    let distinct_names = indexmap::IndexSet::<String>::from_iter(names_by_gain.chain(all_names));
    distinct_names.into_iter().filter(|name| source_rows.table.has_column(name)).take(MAX_SEARCHED_COLUMNS).collect()
}

impl RowSetScores {
    /// Warns of each undefined metric. Also warns if the model is no better than the baseline on the first metric.
    pub(in crate::runs) fn warnings(&self) -> Vec<Warning> {
        let undefined_warnings = self.metrics.0.iter().filter(|(_, score)| score.is_none()).map(|(metric, _)| {
            Warning::new(
                WarningKind::UndefinedMetric,
                format!("{} is undefined because the rows {}", metric.name(), metrics::why_undefined(*metric)),
            )
        });
        let first_metric_scores = self.metrics.0.first().zip(self.baseline.0.first());
        let weak_scores = first_metric_scores.filter(|((metric, model_score), (_, baseline_score))| {
            is_no_better_than_baseline(*metric, &[*model_score], &[*baseline_score])
        });
        let baseline_warning = weak_scores.map(|((metric, _), _)| {
            Warning::new(
                WarningKind::WeakModel,
                format!("the model's {} is no better than the baseline, a constant prediction", metric.name()),
            )
        });
        undefined_warnings.chain(baseline_warning).collect()
    }
}
