//! Computes metrics over the rows of all MPI ranks.
//!
//! Most metrics are sums over rows, and each rank's device sums its own rows. AUC and PR AUC compare rows with each
//! other, so for these the ranks exchange their margins, and the hosts compute them.

use std::ops::Range;

use crate::cluster::Communicator;
use crate::config::Metric;
use crate::data::MpiRankRows;
use crate::engine::metrics::{self, ExactSum, GroundTruth, Loss, MetricSums, f32_sort_key};
use crate::engine::trees::device::{DeviceReport, Trainer};
use crate::engine::trees::labels::Labels;
use crate::support::error::Result;
use crate::support::warning::{Warning, WarningKind};

/// For AUC, each rank sorts the margins in one range of values. This many margins are sampled to choose the
/// ranges' bounds.
const SAMPLED_MARGINS: usize = 4096;
/// From this many rows on, exchanging margins takes longer than a boosting round on a GPU.
const SLOW_EXCHANGE_ROWS: usize = 1_000_000;
/// Exchanging margins is cheap enough to need no warning if at least this many rounds pass between exchanges.
const MIN_CHEAP_EXCHANGE_PERIOD: u32 = 10;

/// Whether a metric is a sum over rows, so that the ranks' results can be added.
pub fn is_sum_over_rows(metric: Metric) -> bool {
    !matches!(metric, Metric::Auc | Metric::PrAuc)
}

/// Turns each rank's metric sums into sums over all ranks.
#[derive(Default)]
pub struct GlobalScorer {
    communicator: Communicator,
    /// What AUC and PR AUC are computed from: the labels of all ranks' training rows, and of their validation rows. A
    /// `GroundTruth` also has `metric_constants`, with an entry for each metric to compute. Here it has entries only
    /// for AUC and PR AUC. If the run uses neither, both `GroundTruth`s are empty.
    auc_truths: [GroundTruth; 2],
    /// The full list of metrics for the training rows and for the validation rows. A list is empty if there are no such
    /// rows.
    metrics: [Vec<Metric>; 2],
}

impl GlobalScorer {
    /// Returns the scorer, and the labels of this rank's own rows, for its device.
    pub fn new(all_labels: Labels, rank_rows: &MpiRankRows) -> (Self, Labels) {
        if rank_rows.communicator.is_single_rank() {
            return (Self::default(), all_labels);
        }
        let Labels { train, valid, offsets, ideal_dcgs, .. } = &all_labels;
        // `offsets` has the rows' base margins: those of the training rows first, then those of the validation rows.
        let valid_rows = train.labels.len() + rank_rows.valid.start..train.labels.len() + rank_rows.valid.end;
        let output_count = offsets.len() / (train.labels.len() + valid.labels.len());
        let local_labels = Labels {
            train: train.subset(rank_rows.train.clone(), is_sum_over_rows),
            valid: valid.subset(rank_rows.valid.clone(), is_sum_over_rows),
            offsets: [rank_rows.train.clone(), valid_rows]
                .map(|rows| &offsets[rows.start * output_count..rows.end * output_count])
                .concat(),
            ideal_dcgs: ideal_dcgs[train.queries.covered_by(rank_rows.train.clone())].to_vec(),
            class_weights: all_labels.class_weights.clone(),
            weights_are_counts: all_labels.weights_are_counts,
        };
        let metrics =
            [train, valid].map(|truth| truth.metric_constants.iter().map(|constants| constants.metric).collect());
        let auc_truths = [all_labels.train, all_labels.valid].map(|mut truth| {
            truth.metric_constants.retain(|constants| !is_sum_over_rows(constants.metric));
            if truth.metric_constants.is_empty() { GroundTruth::default() } else { truth }
        });
        (Self { communicator: rank_rows.communicator.clone(), auc_truths, metrics }, local_labels)
    }

    /// A warning if exchanging margins is likely to slow training down. `period` is the number of rounds between
    /// evaluations of the metrics that need the exchange.
    pub fn slow_exchange_warning(&self, period: u32) -> Option<Warning> {
        let rows: usize = self.auc_truths.iter().map(|truth| truth.labels.len()).sum();
        let [train_truth, _] = &self.auc_truths;
        let metric = train_truth
            .metric_constants
            .first()
            .filter(|_| rows >= SLOW_EXCHANGE_ROWS && period < MIN_CHEAP_EXCHANGE_PERIOD)?
            .metric
            .name();
        Some(Warning::new(
            WarningKind::Performance,
            format!(
                "to find {metric}, the ranks exchange every row's score, which can take longer than the round. \
             Raise eval.every, or set eval.metrics = [\"logloss\"]"
            ),
        ))
    }

    /// Replaces a report's local metric sums with global ones. The device's margins must not have changed since the
    /// report.
    pub fn merge_metrics(&self, report: &mut DeviceReport, device: &mut dyn Trainer, loss: Loss) -> Result<()> {
        if self.communicator.is_single_rank() {
            return Ok(());
        }
        self.sum_across_ranks(report)?;
        let train_and_valid_sums = [(true, &mut report.train), (false, &mut report.valid)];
        for (((is_train, metric_sums), auc_truth), metrics) in
            train_and_valid_sums.into_iter().zip(&self.auc_truths).zip(&self.metrics)
        {
            if !auc_truth.metric_constants.is_empty() {
                let margins = self.communicator.gather(&device.read_margins(is_train)?)?.concat();
                // The device's list lacks the AUC metrics, so each is inserted at its position in the full list.
                let positions = (0..).zip(metrics).filter(|(_, metric)| !is_sum_over_rows(**metric));
                for ((position, _), sums) in positions.zip(self.compute_auc_sums(auc_truth, &margins, loss)?) {
                    metric_sums.insert(position, sums);
                }
            }
        }
        Ok(())
    }

    /// As [`GlobalScorer::merge_metrics`], but keeps only the first `count` metrics, which must all be sums over rows.
    pub fn merge_first_metrics(&self, report: &mut DeviceReport, count: usize) -> Result<()> {
        report.train.truncate(count);
        report.valid.truncate(count);
        if self.communicator.is_single_rank() { Ok(()) } else { self.sum_across_ranks(report) }
    }

    fn sum_across_ranks(&self, report: &mut DeviceReport) -> Result<()> {
        let totals = Vec::from_iter(report.train.iter_mut().chain(&mut report.valid).filter_map(exact_sum_of));
        let totals_by_rank = self.communicator.gather(&Vec::from_iter(totals.iter().map(|total| total.0)))?;
        for (position, total) in totals.into_iter().enumerate() {
            *total = totals_by_rank
                .iter()
                .map(|rank_totals| ExactSum(rank_totals[position]))
                .fold(ExactSum::default(), ExactSum::merge);
        }
        Ok(())
    }

    /// Computes the AUC metrics. Unweighted AUC, the usual case, is parallelised: each rank sorts one range of the
    /// margins.
    fn compute_auc_sums(&self, auc_truth: &GroundTruth, margins: &[f32], loss: Loss) -> Result<Vec<MetricSums>> {
        let accumulate = |truth: &GroundTruth, margins: &[f32]| {
            let output_count = 1;
            let mut sort_scratch = vec![0; margins.len()];
            metrics::accumulate_metrics(loss, output_count, truth, &[margins], &mut sort_scratch)
        };
        if !auc_truth.metric_constants.iter().all(|constants| auc_truth.is_unweighted_auc(constants.metric)) {
            return Ok(accumulate(auc_truth, margins));
        }
        // An integer that sorts in the same way as the margin.
        let key = |margin: &f32| u64::from(f32_sort_key(*margin));
        let mut sampled_keys = Vec::from_iter(margins.iter().step_by(margins.len().div_ceil(SAMPLED_MARGINS)).map(key));
        sampled_keys.sort_unstable();
        // This rank's range runs from the sampled key at `start` up to the one at `end`.
        let Range { start, end } = self.communicator.local_range_of(sampled_keys.len());
        // The first range and the last are extended, so that the ranges cover every key.
        sampled_keys[0] = 0;
        sampled_keys.push(u64::MAX);
        let local_keys = sampled_keys[start]..sampled_keys[end];
        let rows = margins.iter().zip(&auc_truth.labels).filter(|(margin, _)| local_keys.contains(&key(margin)));
        let (margins, labels): (Vec<f32>, Vec<f32>) = rows.unzip();
        let local_truth =
            GroundTruth { labels, metric_constants: auc_truth.metric_constants.clone(), ..GroundTruth::default() };
        let local_counts = match accumulate(&local_truth, &margins)[..] {
            [MetricSums::AucPairs { points, positives, negatives }] => [points, positives, negatives],
            _ => [0; 3],
        };
        // `points` is the numerator of AUC: a positive row earns 2 points for each negative row with a lower margin,
        // and 1 for each tie. Every positive in a range has a higher margin than every negative in the earlier ranges.
        let merge_ranges = |[points, positives, negatives]: [u64; 3], range_counts: [u64; 3]| {
            let [range_points, range_positives, range_negatives] = range_counts;
            [
                points + range_points + 2 * range_positives * negatives,
                positives + range_positives,
                negatives + range_negatives,
            ]
        };
        let [points, positives, negatives] =
            self.communicator.gather(&[local_counts])?.into_iter().flatten().fold([0; 3], merge_ranges);
        Ok(vec![MetricSums::AucPairs { points, positives, negatives }])
    }
}

fn exact_sum_of(sums: &mut MetricSums) -> Option<&mut ExactSum> {
    if let MetricSums::Sum { total, .. } = sums { Some(total) } else { None }
}
