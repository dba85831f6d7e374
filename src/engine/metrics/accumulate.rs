//! Computes metrics on the host: for CPU training, and for a finished model's predictions.

use std::borrow::Cow;

use multiversion::multiversion;
use rayon::prelude::*;

use super::ground_truth::MetricConstants;
use super::terms::softmax_term;
use super::{ExactSum, GroundTruth, Loss, MetricSums, descending_margin_key, estimate_metric, f32_sort_key};
use crate::config::{Metric, RankingMeasure};
use crate::data::TargetSpec;
use crate::support::math;

const CHUNK_ROWS: usize = 8192;

/// Labelled rows with a model's margins. Each optional column has one value per row.
#[derive(Debug, Clone, Copy, Default)]
pub struct ScoredRows<'a> {
    /// The sum of the base score, the trees and any per-row offset, without ln(exposure). Softmax has one margin per
    /// class, and a row's margins are adjacent.
    pub margins: &'a [f64],
    /// The labels. For classification, a label is the class's index.
    pub targets: &'a [f64],
    pub weights: Option<&'a [f64]>,
    pub exposures: Option<&'a [f64]>,
    /// Each row's query id in learning to rank. Otherwise, the id of a group of rows that are not independent, which
    /// affects only confidence intervals. The ids need not be consecutive.
    pub query_or_group_ids: Option<&'a [u32]>,
}

impl ScoredRows<'_> {
    pub fn weight(&self, row: usize) -> f64 {
        self.weights.map_or(1.0, |weights| weights[row])
    }

    pub fn exposure(&self, row: usize) -> f64 {
        self.exposures.map_or(1.0, |exposures| exposures[row])
    }
}

/// Computes each of `metrics` over `rows`. A metric that training also reports is computed exactly as training does it.
/// `target` describes the target column and the objective.
/// `None` means undefined: see [`why_undefined`](super::why_undefined).
pub fn compute_metrics(target: &TargetSpec, metrics: &[Metric], rows: ScoredRows) -> Vec<Option<f64>> {
    let is_computed_in_training = |metric: &Metric| !Metric::ONLY_AFTER_TRAINING.contains(metric);
    let mut scores_as_in_training =
        score_as_in_training(target, &Vec::from_iter(metrics.iter().copied().filter(is_computed_in_training)), rows)
            .into_iter();
    let score = |metric: &Metric| match is_computed_in_training(metric) {
        true => scores_as_in_training.next().flatten(),
        false => estimate_metric(target, *metric, rows).map(|estimate| estimate.value),
    };
    metrics.iter().map(score).collect()
}

fn score_as_in_training(target: &TargetSpec, metrics: &[Metric], rows: ScoredRows) -> Vec<Option<f64>> {
    let ScoredRows { margins, targets, weights, exposures, query_or_group_ids: queries } = rows;
    let row_count = targets.len();
    if row_count == 0 {
        return vec![None; metrics.len()];
    }
    // With an identity link, a label may be too large for f32 to keep the digits that vary. So each row's error is
    // computed in f64, and the labels are centred. The centred labels are used only for the metrics' divisors, such as
    // the variance in R².
    let is_identity_link_regression = target.objective.is_identity_link_regression();
    let weight = |row: usize| weights.map_or(1.0, |weights| weights[row]);
    let weighted_sum =
        |term: &(dyn Fn(usize) -> f64 + Sync)| math::deterministic_sum(row_count, |row| weight(row) * term(row));
    let label_mean = if is_identity_link_regression {
        weighted_sum(&|row| targets[row]) / weighted_sum(&|_| 1.0).max(f64::MIN_POSITIVE)
    } else {
        0.0
    };
    let labels = targets.par_iter().map(|label| (label - label_mean) as f32).collect();
    let mut truth = GroundTruth::new(metrics, labels, weights, queries.filter(|_| target.objective.is_ranking()));
    if is_identity_link_regression {
        // The margins below are replaced by the errors, so they are scored against labels of 0.
        truth.labels.fill(0.0);
    }
    let output_count = margins.len() / row_count;
    // Subtracts the target or adds ln(exposure), and transposes the margins from row-major to class-major.
    let adjusted_margin = |index: usize| {
        let (output, row) = (index / row_count, index % row_count);
        let offset = if is_identity_link_regression {
            -targets[row]
        } else {
            exposures.map_or(0.0, |exposures| exposures[row].ln())
        };
        (margins[row * output_count + output] + offset) as f32
    };
    let margins: Vec<_> = (0..margins.len()).into_par_iter().map(adjusted_margin).collect();
    let mut sort_scratch = vec![0; if metrics.iter().any(|metric| metric.is_rank_based()) { row_count } else { 0 }];
    let metric_sums = accumulate_metrics(Loss::of(target), output_count, &truth, &[&margins], &mut sort_scratch);
    metric_sums.iter().zip(metrics).map(|(sums, &metric)| sums.score(metric)).collect()
}

/// Accumulates the sums of every metric in `truth`. The rows are divided into blocks called pages, and each slice in
/// `pages` has one page's margins in class-major order. If a metric needs a sort, `sort_scratch` must have an element
/// for each row.
pub fn accumulate_metrics(
    loss: Loss,
    margins_per_row: usize,
    truth: &GroundTruth,
    pages: &[&[f32]],
    sort_scratch: &mut [u64],
) -> Vec<MetricSums> {
    accumulate_first_metrics(truth.metric_constants.len(), loss, margins_per_row, truth, pages, sort_scratch)
}

/// As [`accumulate_metrics`], for only the first `metric_count` metrics.
pub fn accumulate_first_metrics(
    metric_count: usize,
    loss: Loss,
    margins_per_row: usize,
    truth: &GroundTruth,
    pages: &[&[f32]],
    sort_scratch: &mut [u64],
) -> Vec<MetricSums> {
    let row_count = truth.labels.len();
    let accumulate = |&MetricConstants { metric, divisor, ideal_query_scores: ref ideal_scores }: &MetricConstants| {
        let total = match metric {
            _ if truth.is_unweighted_auc(metric) => {
                return count_auc_pairs(&concatenate_pages(pages), &truth.labels, &mut sort_scratch[..row_count]);
            }
            Metric::Auc | Metric::PrAuc => {
                sum_roc_or_pr_area(metric, &concatenate_pages(pages), truth, &mut sort_scratch[..row_count])
            }
            Metric::Ranking(measure, k) => {
                sum_ranking_metric(measure, k as usize, ideal_scores, &concatenate_pages(pages), truth, sort_scratch)
            }
            _ => {
                let mut next_page_start = 0;
                let sum_page = |margins: &&[f32]| {
                    let (page_start, page_rows) = (next_page_start, margins.len() / margins_per_row);
                    next_page_start += page_rows;
                    let chunks = (0..page_rows).into_par_iter().step_by(CHUNK_ROWS);
                    let chunks = chunks.map(|first_row| PageChunk { page_start, page_rows, first_row });
                    let sums = chunks.map(|chunk| sum_chunk(loss, metric, truth, margins, chunk));
                    sums.reduce(ExactSum::default, ExactSum::merge)
                };
                pages.iter().map(sum_page).fold(ExactSum::default(), ExactSum::merge)
            }
        };
        MetricSums::Sum { total: Box::new(total), divisor }
    };
    truth.metric_constants.iter().take(metric_count).map(accumulate).collect()
}

/// All the pages' margins as one slice. A single page is not copied.
pub fn concatenate_pages<'a>(pages: &[&'a [f32]]) -> Cow<'a, [f32]> {
    if let [page] = pages { Cow::Borrowed(page) } else { Cow::Owned(pages.concat()) }
}

/// Up to `CHUNK_ROWS` consecutive rows of a page, which one thread sums.
#[derive(Clone, Copy)]
struct PageChunk {
    /// The index of the page's first row among the training or validation rows.
    page_start: usize,
    /// The number of rows in the page.
    page_rows: usize,
    /// The index of the chunk's first row within the page.
    first_row: usize,
}

/// Sums a metric's terms over one chunk. `margins` covers the chunk's entire page.
#[multiversion(targets("x86_64+avx2"))]
fn sum_chunk(loss: Loss, metric: Metric, truth: &GroundTruth, margins: &[f32], chunk: PageChunk) -> ExactSum {
    let PageChunk { page_start, page_rows, first_row } = chunk;
    // `terms` starts as a copy of the chunk's labels. Each label is then overwritten with its row's term.
    let mut terms = truth.labels[page_start + first_row..page_start + page_rows.min(first_row + CHUNK_ROWS)].to_vec();
    let has_one_margin_per_row = margins.len() == page_rows;
    if has_one_margin_per_row {
        // The most common metrics get their own loops, since a loop that matches on the metric is not vectorised.
        let terms_and_margins = terms.iter_mut().zip(&margins[first_row..]);
        match metric {
            Metric::Logloss => {
                terms_and_margins.for_each(|(term, &margin)| *term = loss.row_term(Metric::Logloss, margin, *term))
            }
            Metric::Rmse => {
                terms_and_margins.for_each(|(term, &margin)| *term = loss.row_term(Metric::Rmse, margin, *term))
            }
            _ => terms_and_margins.for_each(|(term, &margin)| *term = loss.row_term(metric, margin, *term)),
        }
    } else {
        for (row, term) in (first_row..).zip(&mut terms) {
            *term = softmax_term(
                metric,
                margins.len() / page_rows,
                |class| margins[class * page_rows + row],
                *term as usize,
            );
        }
    }
    if !truth.weights.is_empty() {
        // Every weight is scaled by the same power of two, which cancels out in the mean.
        (page_start + first_row..).zip(&mut terms).for_each(|(row, term)| *term *= truth.scaled_weight(row));
    }
    ExactSum::of(&terms)
}

/// Scores the positive-negative pairs for unweighted AUC: 2 points for a pair in the right order, and 1 for a tie.
/// Sorts the rows by margin, with the label in the lowest bit, then scans each group of ties.
fn count_auc_pairs(margins: &[f32], labels: &[f32], sort_scratch: &mut [u64]) -> MetricSums {
    sort_scratch
        .par_iter_mut()
        .zip(margins.par_iter().zip(labels))
        .with_min_len(CHUNK_ROWS)
        .for_each(|(key, (&margin, &label))| *key = u64::from(f32_sort_key(margin)) << 1 | u64::from(label > 0.0));
    sort_scratch.par_sort_unstable();
    let (mut points, mut positives, mut negatives) = (0, 0, 0);
    for tied_keys in sort_scratch.chunk_by(|a, b| a >> 1 == b >> 1) {
        let tied_positives: u64 = tied_keys.iter().map(|key| key & 1).sum();
        let tied_negatives = tied_keys.len() as u64 - tied_positives;
        points += tied_positives * (2 * negatives + tied_negatives);
        positives += tied_positives;
        negatives += tied_negatives;
    }
    MetricSums::AucPairs { points, positives, negatives }
}

/// Computes a weighted sum over the positive rows. For PR AUC, a row's term is the precision at its margin. For AUC, it
/// is the fraction of the negative rows' weight that has a lower margin.
fn sum_roc_or_pr_area(metric: Metric, margins: &[f32], truth: &GroundTruth, sort_scratch: &mut [u64]) -> ExactSum {
    let keys_and_margins = sort_scratch.par_iter_mut().zip(margins).enumerate().with_min_len(CHUNK_ROWS);
    keys_and_margins.for_each(|(row, (key, &margin))| *key = descending_margin_key(margin, row as u32));
    sort_scratch.par_sort_unstable();
    let is_positive = |row: &usize| truth.labels[*row] > 0.0;
    let total_negative_weight: u64 =
        (0..sort_scratch.len()).filter(|row| !is_positive(row)).map(|row| truth.fixed_point_weight(row)).sum();
    let mut total = ExactSum::default();
    // The total weights of the negative and the positive rows whose margins are at least the current one.
    let (mut negative_weight_so_far, mut positive_weight_so_far) = (0u64, 0u64);
    // A key's high 32 bits encode the margin, and its low 32 bits are the row.
    for tied_keys in sort_scratch.chunk_by(|a, b| a >> 32 == b >> 32) {
        let tied_rows = tied_keys.iter().map(|&key| key as u32 as usize);
        let negative_weight_above_tie = negative_weight_so_far;
        for row in tied_rows.clone() {
            let weight_so_far =
                if is_positive(&row) { &mut positive_weight_so_far } else { &mut negative_weight_so_far };
            *weight_so_far += truth.fixed_point_weight(row);
        }
        let (numerator, denominator) = match metric {
            // The numerator is the negative rows' weight below this margin, plus half of their weight at it. The
            // numerator and the denominator are doubled, to stay integers.
            Metric::Auc => (
                2 * total_negative_weight - negative_weight_above_tie - negative_weight_so_far,
                2 * total_negative_weight,
            ),
            // PR AUC uses the precision.
            _ => (positive_weight_so_far, negative_weight_so_far + positive_weight_so_far),
        };
        let fraction = (numerator as f64 / denominator.max(1) as f64) as f32;
        tied_rows.filter(is_positive).for_each(|row| total.add(truth.scaled_weight(row) * fraction));
    }
    total
}

/// Sums each query's weighted NDCG or average precision.
fn sum_ranking_metric(
    measure: RankingMeasure,
    k: usize,
    ideal_scores: &[f32],
    margins: &[f32],
    truth: &GroundTruth,
    sort_scratch: &mut [u64],
) -> ExactSum {
    let GroundTruth { queries, labels, .. } = truth;
    let term = |(query, sort_scratch): (usize, &mut [u64])| {
        queries.sort_by_margin(query, margins, sort_scratch);
        // A key's low 32 bits are its row, and all the rows of a query have the same weight.
        let top_row = sort_scratch[0] as u32 as usize;
        queries.score_query(measure, k, sort_scratch, labels, ideal_scores[query]) * truth.scaled_weight(top_row)
    };
    let terms: Vec<_> = queries.split_by_query(sort_scratch).into_par_iter().enumerate().map(term).collect();
    ExactSum::of_terms(terms.len(), |query| terms[query])
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::config::Objective;

    #[test]
    fn a_huge_target_does_not_round_away_the_other_rows_errors() {
        let target = TargetSpec { objective: Objective::AbsoluteError, ..TargetSpec::default() };
        let scores = |margins: &[f64], weights| {
            let rows = ScoredRows { margins, targets: &[1e12, 1.0, 5.0], weights, ..ScoredRows::default() };
            compute_metrics(&target, &[Metric::Mae, Metric::Pinball, Metric::R2], rows)
        };
        assert_eq!(scores(&[0.0, 2.0, 4.0], Some(&[0.0, 1.0, 1.0])), [1.0, 0.5, 0.75].map(Some));
        assert_eq!(scores(&[1e12, 2.0, 3.0], None), [1.0, 0.5, 1.0].map(Some));
        assert_eq!(scores(&[0.0; 3], Some(&[0.0; 3])), [None; 3]);
    }
}
