//! Computes metrics on the host: for CPU training, and for a finished model's predictions.

use std::borrow::Cow;

use multiversion::multiversion;
use rayon::prelude::*;

use super::ground_truth::Normalizer;
use super::terms::softmax_term;
use super::{ExactSum, GroundTruth, Loss, MetricSums, estimate, order_key, rank_key};
use crate::config::{Measure, Metric};
use crate::data::Target;
use crate::support::math;

const CHUNK_ROWS: usize = 8192;

/// Labelled rows with a model's margins. The optional columns have one value a row.
#[derive(Debug, Clone, Copy, Default)]
pub struct Scored<'a> {
    /// The base score, the trees and any offset, without exposure. For softmax, one per class, row-major.
    pub margins: &'a [f64],
    /// As in a data set, a class is given by its index.
    pub targets: &'a [f64],
    pub weights: Option<&'a [f64]>,
    pub exposures: Option<&'a [f64]>,
    /// Each row's query id. The ids need not be consecutive.
    pub queries: Option<&'a [u32]>,
}

impl Scored<'_> {
    pub fn weight(&self, row: usize) -> f64 {
        self.weights.map_or(1.0, |weights| weights[row])
    }

    pub fn exposure(&self, row: usize) -> f64 {
        self.exposures.map_or(1.0, |exposures| exposures[row])
    }
}

/// Computes metrics. Those that training also reports are computed in the same way as in training. `None` means
/// undefined: see [`why_undefined`](super::why_undefined).
pub fn score(target: &Target, metrics: &[Metric], rows: Scored) -> Vec<Option<f64>> {
    let is_accumulated = |metric: &Metric| !Metric::AFTER_TRAINING.contains(metric);
    let mut accumulated =
        accumulated_scores(target, &Vec::from_iter(metrics.iter().copied().filter(is_accumulated)), rows).into_iter();
    let score = |metric: &Metric| match is_accumulated(metric) {
        true => accumulated.next().flatten(),
        false => estimate(target, *metric, rows).map(|estimate| estimate.value),
    };
    metrics.iter().map(score).collect()
}

fn accumulated_scores(target: &Target, metrics: &[Metric], rows: Scored) -> Vec<Option<f64>> {
    let Scored { margins, targets, weights, exposures, queries } = rows;
    let count = targets.len();
    if count == 0 {
        return vec![None; metrics.len()];
    }
    // Compute errors in f64 and centre the labels, so that converting to f32 keeps the digits that vary.
    let (is_identity_link_regression, weight) =
        (target.objective.is_identity_link_regression(), |row: usize| weights.map_or(1.0, |all| all[row]));
    let total = |term: &(dyn Fn(usize) -> f64 + Sync)| math::deterministic_sum(count, |row| weight(row) * term(row));
    let centre = if is_identity_link_regression {
        total(&|row| targets[row]) / total(&|_| 1.0).max(f64::MIN_POSITIVE)
    } else {
        0.0
    };
    let labels = targets.par_iter().map(|target| (target - centre) as f32).collect();
    let mut truth = GroundTruth::new(metrics, labels, weights, queries.filter(|_| target.objective.is_ranking()));
    if is_identity_link_regression {
        truth.labels.fill(0.0);
    }
    let outputs = margins.len() / count;
    let margin = |at: usize| {
        let (output, row) = (at / count, at % count);
        let offset = if is_identity_link_regression {
            -targets[row]
        } else {
            exposures.map_or(0.0, |exposures| exposures[row].ln())
        };
        (margins[row * outputs + output] + offset) as f32
    };
    let margins: Vec<_> = (0..margins.len()).into_par_iter().map(margin).collect();
    let mut sort_scratch = vec![0; if metrics.iter().any(|metric| metric.orders_rows()) { count } else { 0 }];
    let metric_sums = accumulate_metrics(Loss::of(target), outputs, &truth, &[&margins], &mut sort_scratch);
    metric_sums.iter().zip(metrics).map(|(sums, &metric)| sums.score(metric)).collect()
}

/// Accumulates the sums of every metric in `truth`. Each page of margins is class-major. If a metric sorts the rows,
/// `sort_scratch` must have an element for each row.
pub fn accumulate_metrics(
    loss: Loss,
    classes: usize,
    truth: &GroundTruth,
    pages: &[&[f32]],
    sort_scratch: &mut [u64],
) -> Vec<MetricSums> {
    accumulate_first_metrics(truth.normalizers.len(), loss, classes, truth, pages, sort_scratch)
}

/// As [`accumulate_metrics`], for only the first `count` metrics.
pub fn accumulate_first_metrics(
    count: usize,
    loss: Loss,
    classes: usize,
    truth: &GroundTruth,
    pages: &[&[f32]],
    sort_scratch: &mut [u64],
) -> Vec<MetricSums> {
    let rows = truth.labels.len();
    let accumulate = |&Normalizer { metric, divisor, ref bests }: &Normalizer| {
        let total = match metric {
            _ if truth.counts_pairs(metric) => return pairs(&joined(pages), &truth.labels, &mut sort_scratch[..rows]),
            Metric::Auc | Metric::PrAuc => area(metric, &joined(pages), truth, &mut sort_scratch[..rows]),
            Metric::Ranking(measure, k) => ranked(measure, k as usize, bests, &joined(pages), truth, sort_scratch),
            _ => {
                let mut next = 0;
                let of_page = |margins: &&[f32]| {
                    let (offset, rows) = (next, margins.len() / classes);
                    next += rows;
                    let firsts = (0..rows).into_par_iter().step_by(CHUNK_ROWS);
                    let sums = firsts.map(|first| sum(loss, metric, truth, margins, [offset, first, rows]));
                    sums.reduce(ExactSum::default, ExactSum::merge)
                };
                pages.iter().map(of_page).fold(ExactSum::default(), ExactSum::merge)
            }
        };
        MetricSums::Sum { total: Box::new(total), divisor }
    };
    truth.normalizers.iter().take(count).map(accumulate).collect()
}

pub fn joined<'a>(pages: &[&'a [f32]]) -> Cow<'a, [f32]> {
    if let [only] = pages { Cow::Borrowed(only) } else { Cow::Owned(pages.concat()) }
}

/// Sums one chunk's terms. `run` is the page's offset among the training or validation rows, the chunk's first row in
/// the page, and the page's row count.
#[multiversion(targets("x86_64+avx2"))]
fn sum(loss: Loss, metric: Metric, truth: &GroundTruth, margins: &[f32], run: [usize; 3]) -> ExactSum {
    let [offset, first, rows] = run;
    let mut terms = truth.labels[offset + first..offset + rows.min(first + CHUNK_ROWS)].to_vec();
    if margins.len() == rows {
        // The most common metrics get their own loops, since a loop that matches on the metric is not vectorised.
        let pairs = terms.iter_mut().zip(&margins[first..]);
        match metric {
            Metric::Logloss => pairs.for_each(|(term, &margin)| *term = loss.row_term(Metric::Logloss, margin, *term)),
            Metric::Rmse => pairs.for_each(|(term, &margin)| *term = loss.row_term(Metric::Rmse, margin, *term)),
            _ => pairs.for_each(|(term, &margin)| *term = loss.row_term(metric, margin, *term)),
        }
    } else {
        for (row, term) in (first..).zip(&mut terms) {
            *term = softmax_term(metric, margins.len() / rows, |class| margins[class * rows + row], *term as usize);
        }
    }
    if !truth.weights.is_empty() {
        (offset + first..).zip(&mut terms).for_each(|(row, term)| *term *= truth.weight(row));
    }
    ExactSum::of(&terms)
}

/// Counts pairs for unweighted AUC. Sorts the rows by margin, with the label in the lowest bit, then scans each run
/// of ties.
fn pairs(margins: &[f32], labels: &[f32], sort_scratch: &mut [u64]) -> MetricSums {
    sort_scratch
        .par_iter_mut()
        .zip(margins.par_iter().zip(labels))
        .with_min_len(CHUNK_ROWS)
        .for_each(|(key, (&margin, &label))| *key = u64::from(rank_key(margin)) << 1 | u64::from(label > 0.0));
    sort_scratch.par_sort_unstable();
    let (mut points, mut positives, mut negatives) = (0, 0, 0);
    for equal in sort_scratch.chunk_by(|a, b| a >> 1 == b >> 1) {
        let tied_positives: u64 = equal.iter().map(|key| key & 1).sum();
        let tied_negatives = equal.len() as u64 - tied_positives;
        points += tied_positives * (2 * negatives + tied_negatives);
        positives += tied_positives;
        negatives += tied_negatives;
    }
    MetricSums::Pairs { points, positives, negatives }
}

/// Sums each positive row's weight times the precision at its margin (PR AUC), or times the fraction of negative
/// weight below it (AUC).
fn area(metric: Metric, margins: &[f32], truth: &GroundTruth, sort_scratch: &mut [u64]) -> ExactSum {
    let rows = sort_scratch.par_iter_mut().zip(margins).enumerate().with_min_len(CHUNK_ROWS);
    rows.for_each(|(row, (key, &margin))| *key = order_key(margin, row as u32));
    sort_scratch.par_sort_unstable();
    let is_positive = |row: &usize| truth.labels[*row] > 0.0;
    let negatives: u64 =
        (0..sort_scratch.len()).filter(|row| !is_positive(row)).map(|row| truth.integer_weight(row)).sum();
    let (mut total, mut cumulative_weights) = (ExactSum::default(), [0u64; 2]);
    for tied in sort_scratch.chunk_by(|one, other| one >> 32 == other >> 32) {
        let (rows, above) = (tied.iter().map(|&key| key as u32 as usize), cumulative_weights[0]);
        rows.clone().for_each(|row| cumulative_weights[usize::from(is_positive(&row))] += truth.integer_weight(row));
        let (numerator, denominator) = match metric {
            Metric::Auc => (2 * negatives - above - cumulative_weights[0], 2 * negatives),
            _ => (cumulative_weights[1], cumulative_weights[0] + cumulative_weights[1]),
        };
        let share = (numerator as f64 / denominator.max(1) as f64) as f32;
        rows.filter(is_positive).for_each(|row| total.add(truth.weight(row) * share));
    }
    total
}

fn ranked(
    measure: Measure,
    k: usize,
    bests: &[f32],
    margins: &[f32],
    truth: &GroundTruth,
    sort_scratch: &mut [u64],
) -> ExactSum {
    let GroundTruth { queries, labels, .. } = truth;
    let term = |(query, sort_scratch): (usize, &mut [u64])| {
        queries.rank(query, margins, sort_scratch);
        queries.score(measure, k, sort_scratch, labels, bests[query]) * truth.weight(sort_scratch[0] as u32 as usize)
    };
    let terms: Vec<_> = queries.divide(sort_scratch).into_par_iter().enumerate().map(term).collect();
    ExactSum::over(terms.len(), |query| terms[query])
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::config::Objective;

    #[test]
    fn a_huge_target_does_not_round_away_the_other_rows_errors() {
        let target = Target { objective: Objective::AbsoluteError, ..Target::default() };
        let scores = |margins: &[f64], weights| {
            let rows = Scored { margins, targets: &[1e12, 1.0, 5.0], weights, ..Scored::default() };
            score(&target, &[Metric::Mae, Metric::Pinball, Metric::R2], rows)
        };
        assert_eq!(scores(&[0.0, 2.0, 4.0], Some(&[0.0, 1.0, 1.0])), [1.0, 0.5, 0.75].map(Some));
        assert_eq!(scores(&[1e12, 2.0, 3.0], None), [1.0, 0.5, 1.0].map(Some));
        assert_eq!(scores(&[0.0; 3], Some(&[0.0; 3])), [None; 3]);
    }
}
