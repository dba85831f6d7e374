//! Computes metrics over the rows of all ranks.
//!
//! Most metrics are sums, which each device takes over its own rows. AUC and PR AUC compare rows with each other,
//! so for these the ranks exchange their margins, and the hosts compute them.

use crate::cluster::Communicator;
use crate::config::Metric;
use crate::data::RankRows;
use crate::engine::metrics::{self, ExactSum, GroundTruth, Loss, MetricSums, rank_key};
use crate::engine::trees::device::{Report, Trainer};
use crate::engine::trees::labels::Labels;
use crate::support::error::Result;
use crate::support::warning::{Warning, WarningKind};

/// The number of margins sampled to choose each rank's range of margins.
const SAMPLED_MARGINS: usize = 4096;
/// From this many rows on, exchanging margins takes longer than a GPU's round.
const COSTLY_ROWS: usize = 1_000_000;

pub fn is_summed(metric: Metric) -> bool {
    !matches!(metric, Metric::Auc | Metric::PrAuc)
}

#[derive(Default)]
pub struct Scorer {
    communicator: Communicator,
    /// The training and validation labels of all ranks, with only the metrics that are not sums.
    global_truths: [GroundTruth; 2],
    /// The full list of metrics for the training rows and for the validation rows. Empty for a part with no rows.
    metrics: [Vec<Metric>; 2],
}

impl Scorer {
    /// Also returns the labels of this rank's own rows, for its device.
    pub fn new(all: Labels, rank_rows: &RankRows) -> (Self, Labels) {
        if rank_rows.communicator.is_single_rank() {
            return (Self::default(), all);
        }
        let Labels { train, valid, offsets, ideals, .. } = &all;
        let valid_rows = train.labels.len() + rank_rows.valid.start..train.labels.len() + rank_rows.valid.end;
        let outputs = offsets.len() / (train.labels.len() + valid.labels.len());
        let local_labels = Labels {
            train: train.subset(rank_rows.train.clone(), is_summed),
            valid: valid.subset(rank_rows.valid.clone(), is_summed),
            offsets: [rank_rows.train.clone(), valid_rows]
                .map(|rows| &offsets[rows.start * outputs..rows.end * outputs])
                .concat(),
            ideals: ideals[train.queries.covered_by(rank_rows.train.clone())].to_vec(),
            class_weights: all.class_weights.clone(),
            weights_are_counts: all.weights_are_counts,
        };
        let metrics =
            [train, valid].map(|truth| truth.normalizers.iter().map(|normalizer| normalizer.metric).collect());
        let global_truths = [all.train, all.valid].map(|mut truth| {
            truth.normalizers.retain(|normalizer| !is_summed(normalizer.metric));
            if truth.normalizers.is_empty() { GroundTruth::default() } else { truth }
        });
        (Self { communicator: rank_rows.communicator.clone(), global_truths, metrics }, local_labels)
    }

    /// `every` is the number of rounds between evaluations of the metrics that are not sums.
    pub fn warning(&self, every: u32) -> Option<Warning> {
        let rows: usize = self.global_truths.iter().map(|truth| truth.labels.len()).sum();
        let metric =
            self.global_truths[0].normalizers.first().filter(|_| rows >= COSTLY_ROWS && every < 10)?.metric.name();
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
    pub fn complete(&self, report: &mut Report, device: &mut dyn Trainer, loss: Loss) -> Result<()> {
        if self.communicator.is_single_rank() {
            return Ok(());
        }
        self.sum_across_ranks(report)?;
        for (part, metric_sums) in [&mut report.train, &mut report.valid].into_iter().enumerate() {
            let global_truth = &self.global_truths[part];
            if !global_truth.normalizers.is_empty() {
                let margins = self.communicator.gather(&device.read_margins(part == 0)?)?.concat();
                let positions = (0..).zip(&self.metrics[part]).filter(|(_, metric)| !is_summed(**metric));
                for ((position, _), sums) in positions.zip(self.areas(global_truth, &margins, loss)?) {
                    metric_sums.insert(position, sums);
                }
            }
        }
        Ok(())
    }

    /// As [`Scorer::complete`], but keeps only the first `count` metrics, which must be sums.
    pub fn complete_first(&self, report: &mut Report, count: usize) -> Result<()> {
        report.train.truncate(count);
        report.valid.truncate(count);
        if self.communicator.is_single_rank() { Ok(()) } else { self.sum_across_ranks(report) }
    }

    fn sum_across_ranks(&self, report: &mut Report) -> Result<()> {
        let totals = Vec::from_iter(report.train.iter_mut().chain(&mut report.valid).filter_map(total_of));
        let all = self.communicator.gather(&Vec::from_iter(totals.iter().map(|total| total.0)))?;
        for (position, total) in totals.into_iter().enumerate() {
            *total = all
                .iter()
                .map(|rank_totals| ExactSum(rank_totals[position]))
                .fold(ExactSum::default(), ExactSum::merge);
        }
        Ok(())
    }

    /// Computes the AUC metrics. Unweighted AUC, the usual case, is parallelised: each rank sorts one range of the
    /// margins.
    fn areas(&self, global_truth: &GroundTruth, margins: &[f32], loss: Loss) -> Result<Vec<MetricSums>> {
        let accumulate = |truth: &GroundTruth, margins: &[f32]| {
            metrics::accumulate_metrics(loss, 1, truth, &[margins], &mut vec![0; margins.len()])
        };
        if !global_truth.normalizers.iter().all(|normalizer| global_truth.counts_pairs(normalizer.metric)) {
            return Ok(accumulate(global_truth, margins));
        }
        let key = |margin: &f32| u64::from(rank_key(*margin));
        let mut ends = Vec::from_iter(margins.iter().step_by(margins.len().div_ceil(SAMPLED_MARGINS)).map(key));
        ends.sort_unstable();
        let local_range = self.communicator.rank_range_of(ends.len());
        ends[0] = 0;
        ends.push(u64::MAX);
        let rows = margins
            .iter()
            .zip(&global_truth.labels)
            .filter(|(margin, _)| (ends[local_range.start]..ends[local_range.end]).contains(&key(margin)));
        let (margins, labels): (Vec<f32>, Vec<f32>) = rows.unzip();
        let counted = match accumulate(
            &GroundTruth { labels, normalizers: global_truth.normalizers.clone(), ..GroundTruth::default() },
            &margins,
        )[..]
        {
            [MetricSums::Pairs { points, positives, negatives }] => [points, positives, negatives],
            _ => [0; 3],
        };
        // A range's positives are above all the negatives of the ranges before it.
        let join = |[points, positives, negatives]: [u64; 3], range_counts: [u64; 3]| {
            [
                points + range_counts[0] + 2 * range_counts[1] * negatives,
                positives + range_counts[1],
                negatives + range_counts[2],
            ]
        };
        let [points, positives, negatives] =
            self.communicator.gather(&[counted])?.into_iter().flatten().fold([0; 3], join);
        Ok(vec![MetricSums::Pairs { points, positives, negatives }])
    }
}

fn total_of(sums: &mut MetricSums) -> Option<&mut ExactSum> {
    if let MetricSums::Sum { total, .. } = sums { Some(total) } else { None }
}
