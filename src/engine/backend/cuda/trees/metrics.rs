//! Accumulates each metric on the device, and decodes the results on the host.
//!
//! A metric's accumulator is called its tally. The tallies are in the device buffer `State::clock_and_metrics`, which holds the
//! timings of training's phases, then the training rows' tallies, and then the validation rows' tallies.

use bytemuck::{Pod, Zeroable};

use super::driver::{Buffer, Ptr};
use super::kernels::TILE;
use super::sort::Sorter;
use super::state::State;
use super::{Gpu, sizes};
use crate::config::Metric;
use crate::engine::backend::cuda::CLOCK_WORDS;
use crate::engine::memory::Purpose;
use crate::engine::metrics::{BUCKETS, ExactSum, MetricSums};
use crate::engine::trees::labels::Labels;
use crate::engine::trees::spec::BoostingSpec;
use crate::support::error::Result;

/// One metric's accumulator on the device, called its tally.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct DeviceTally {
    /// For an [`ExactSum`]: two words for each bucket, in which the terms' low and high 32-bit halves are added up
    /// separately. For unweighted AUC: the count of pairs, and then the left and right cursors with which
    /// `partition_by_label` partitions the keys.
    words: [u64; 2 * BUCKETS],
}

pub const TALLY_WORDS: usize = size_of::<DeviceTally>() / size_of::<u64>();
/// The number of rows whose loads a thread has in flight at once.
pub const ROWS_PER_THREAD: usize = 4;

/// Computes unweighted AUC by counting correctly ordered (positive, negative) pairs. Only the rarer class is sorted,
/// and each row of the other class is looked up in it.
pub struct AucPairCounter {
    /// The position of AUC in the list of metrics.
    metric_index: usize,
    /// The rows' margins, encoded as integers that sort in the same order.
    keys: Buffer<u32>,
    sorter: Sorter<u32>,
    train_counts: ClassCounts,
    valid_counts: ClassCounts,
}

/// The number of rows in each class of a binary target.
#[derive(Clone, Copy)]
struct ClassCounts {
    negatives: usize,
    positives: usize,
}

impl ClassCounts {
    fn of(labels: &[f32]) -> Self {
        let positives = labels.iter().filter(|&&label| label > 0.0).count();
        Self { negatives: labels.len() - positives, positives }
    }
}

impl AucPairCounter {
    /// Returns `None` if unweighted AUC is not among the metrics.
    pub fn new(gpu: &Gpu, spec: &BoostingSpec, all_labels: &Labels) -> Result<Option<Self>> {
        let metric_index = spec.metrics.iter().position(|&metric| all_labels.train.is_unweighted_auc(metric));
        let key_sizes = sizes::auc_key_sizes(&spec.problem_size);
        let (Some(metric_index), Some((keys_size, max_sorted_keys))) = (metric_index, key_sizes) else {
            return Ok(None);
        };
        Ok(Some(Self {
            metric_index,
            keys: gpu.allocate_sized(keys_size)?,
            sorter: Sorter::new(gpu, Purpose::Metrics, /* segment_count */ 1, max_sorted_keys)?,
            train_counts: ClassCounts::of(&all_labels.train.labels),
            valid_counts: ClassCounts::of(&all_labels.valid.labels),
        }))
    }

    fn class_counts(&self, is_train: bool) -> ClassCounts {
        if is_train { self.train_counts } else { self.valid_counts }
    }

    fn count_pairs(&self, state: &State, is_train: bool, tally: Ptr<DeviceTally>) -> Result<()> {
        let kernels = &state.kernels;
        let ClassCounts { negatives, positives } = self.class_counts(is_train);
        let (minority_label, minority_count, row_count) =
            (u32::from(positives < negatives), negatives.min(positives), negatives + positives);
        // `partition_by_label` puts the sort keys of the minority class's margins first, and the other keys after them.
        let keys = self.keys.at(0);
        for page in state.pages(is_train) {
            kernels
                .partition_by_label
                .launch(((page.row_count as usize).div_ceil(TILE), 1), (page, minority_label, keys, tally))?;
        }
        self.sorter.sort(keys, /* segment_count */ 1, minority_count)?;
        let blocks = kernels.count_auc_pairs.grid_stride_blocks(row_count - minority_count, 1);
        kernels.count_auc_pairs.launch((blocks, 1), (keys, minority_count as u32, row_count as u32, tally))
    }

    /// A (positive, negative) pair scores 2 points if the positive ranks higher, and 1 for a tie. The kernel's total,
    /// `majority_points`, instead gives the 2 points when the row of the majority class ranks higher.
    fn decode(&self, is_train: bool, majority_points: u64) -> MetricSums {
        let counts = self.class_counts(is_train);
        let (negatives, positives) = (counts.negatives as u64, counts.positives as u64);
        let max_points = 2 * positives * negatives;
        let points = if positives < negatives { max_points.saturating_sub(majority_points) } else { majority_points };
        MetricSums::AucPairs { points, positives, negatives }
    }
}

/// What each row adds to a metric's sum.
#[derive(Clone, Copy)]
#[repr(u32)]
enum MetricTerm {
    Squared,
    Absolute,
    Logloss,
    Accuracy,
    Pinball,
    Deviance,
    /// The metric depends on the order of the rows, so other kernels tally it.
    Ordered,
}

fn metric_term(metric: Metric) -> MetricTerm {
    match metric {
        Metric::Rmse | Metric::R2 => MetricTerm::Squared,
        Metric::Mae => MetricTerm::Absolute,
        Metric::Logloss => MetricTerm::Logloss,
        Metric::Accuracy => MetricTerm::Accuracy,
        Metric::Pinball => MetricTerm::Pinball,
        Metric::Deviance => MetricTerm::Deviance,
        Metric::Auc | Metric::PrAuc | Metric::Ranking(..) | Metric::Loss => MetricTerm::Ordered,
        // Training refuses these, so no kernel computes them.
        Metric::F1 | Metric::Mape | Metric::Gini => MetricTerm::Ordered,
    }
}

/// Where the training or the validation tallies start in `State::clock_and_metrics`.
fn first_tally_word(state: &State, is_train: bool) -> usize {
    CLOCK_WORDS + usize::from(!is_train) * state.spec.metrics.len() * TALLY_WORDS
}

/// Launches the kernels that accumulate every metric, on the training and the validation rows. The rank-based metrics,
/// such as AUC, need a sort of the rows, and are skipped unless `includes_rank_based` is true.
pub fn tally(state: &State, includes_rank_based: bool) -> Result<()> {
    let (kernels, context, metrics) = (&state.kernels, state.context(), &state.spec.metrics);
    // Each metric's `MetricTerm` is packed into 4 bits, the first metric lowest. The terms are used only if some
    // metric is a sum over rows. The run then has at most four metrics, so the terms fit.
    let packed_terms =
        metrics.iter().rev().fold(0u32, |packed_terms, &metric| packed_terms << 4 | metric_term(metric) as u32);
    let summed_metric_count = metrics.iter().filter(|metric| !metric.is_rank_based()).count();
    // `sum_metric_terms_specialised` is the version of `sum_metric_terms` for the commonest objectives, without
    // weights.
    let sum_terms = if state.uses_specialised_kernels() {
        &kernels.sum_metric_terms_specialised
    } else {
        &kernels.sum_metric_terms
    };
    // Without unweighted AUC, this index is past the end of the list, so it matches no metric.
    let auc_index = state.auc_counter.as_ref().map_or(metrics.len(), |counter| counter.metric_index);
    for is_train in [true, false].into_iter().filter(|&is_train| state.labels(is_train).row_count() > 0) {
        let tally_at = |metric_index: usize| {
            state.clock_and_metrics.at(first_tally_word(state, is_train) + metric_index * TALLY_WORDS).cast()
        };
        let row_count = state.labels(is_train).row_count() as u32;
        kernels.reset_tallies.launch((metrics.len(), 1), (context, auc_index as u32, tally_at(0), row_count))?;
        for page in state.pages(is_train).filter(|_| summed_metric_count > 0) {
            let blocks =
                sum_terms.grid_stride_blocks((page.row_count as usize).div_ceil(ROWS_PER_THREAD), summed_metric_count);
            sum_terms.launch((blocks, metrics.len()), (context, page, packed_terms, tally_at(0)))?;
        }
        if !includes_rank_based {
            continue;
        }
        if let Some(counter) = &state.auc_counter {
            counter.count_pairs(state, is_train, tally_at(auc_index))?;
        }
        if let Some(margin_sorter) = &state.margin_sorter {
            let other_rank_based =
                (0..metrics.len()).filter(|&index| index != auc_index && metrics[index].is_rank_based());
            margin_sorter.tally(state, is_train, other_rank_based.map(|index| (index, tally_at(index))))?;
        }
    }
    Ok(())
}

/// Decodes the training or the validation tallies from a host copy of `State::clock_and_metrics`.
pub fn decode_tallies(state: &State, status: &[u64], is_train: bool) -> Vec<MetricSums> {
    let decode = |(metric_index, (&divisor, words)): (usize, (&f64, &[u64]))| match &state.auc_counter {
        Some(counter) if metric_index == counter.metric_index => counter.decode(is_train, words[0]),
        _ => {
            let bucket_total = |bucket: usize| {
                let (low_half_sum, high_half_sum) = (words[2 * bucket], words[2 * bucket + 1]);
                u128::from(low_half_sum) + (u128::from(high_half_sum) << 32)
            };
            MetricSums::Sum { total: Box::new(ExactSum(std::array::from_fn(bucket_total))), divisor }
        }
    };
    let tallies = status[first_tally_word(state, is_train)..].chunks(TALLY_WORDS);
    state.labels(is_train).divisors.iter().zip(tallies).enumerate().map(decode).collect()
}
