//! Distributed training: the exchanges that make the MPI ranks grow the same trees as a single process.

mod quantiles;
mod rank_status;
mod scores;

pub use quantiles::best_leaf_values;
pub use rank_status::RankStatusExchange;
pub use scores::GlobalScorer;

use super::device::DeviceTuning;
use super::fixed_point::GradientScale;
use super::memory_plan::MemoryPlan;
use super::problem_size::{ProblemSize, RowsOutline};
use crate::cluster::Communicator;
use crate::config::Metric;
use crate::data::Dataset;
use crate::support::error::Result;

impl ProblemSize {
    /// The problem size for the rows of this process (MPI rank). The limits on tree size are still those for the whole
    /// data set.
    pub fn for_this_process(mut self, data: &Dataset, metrics: &[Metric], tuning: DeviceTuning) -> Self {
        let rank_rows = data.rank_rows();
        // `metrics` is in the order that training uses, which may differ from the order in the config.
        self.metrics = metrics.to_vec();
        if !rank_rows.communicator.is_single_rank() {
            self.rows = RowsOutline::of_mpi_rank(data, &rank_rows);
            self.pages = self.rows.pages(tuning);
            // The device computes only the metrics that are sums over rows. The host computes the others.
            self.metrics.retain(|&metric| scores::is_sum_over_rows(metric));
            // A tree grows in steps, each of which expands a batch of nodes. The steps cannot be queued in advance,
            // since the host must know which histograms each step has to exchange.
            self.prefers_planning_ahead = false;
        }
        self
    }
}

impl MemoryPlan {
    /// Returns a plan that suits every rank. It has the smallest of the ranks' histogram pools, node tables and limits
    /// on tasks (nodes to expand) per growth step. It counts as streamed if any rank streams its bins from the host.
    /// The growth steps depend on all of these, and must be the same on every rank.
    pub fn agreed_across_ranks(self, communicator: &Communicator) -> Result<Self> {
        let apply_rank_limits =
            |memory_plan: Self, [max_pool_slots, max_tasks, node_capacity, is_streamed]: [u64; 4]| Self {
                max_depth_wise_tasks: Some(
                    memory_plan.max_depth_wise_tasks.unwrap_or(usize::MAX).min(max_tasks as usize),
                ),
                max_pool_slots: memory_plan.max_pool_slots.min(max_pool_slots as u32),
                node_capacity: memory_plan.node_capacity.min(node_capacity as usize),
                any_rank_streams: memory_plan.any_rank_streams || is_streamed == 1,
                ..memory_plan
            };
        let max_tasks = self.max_depth_wise_tasks.unwrap_or(usize::MAX) as u64;
        let local_limits =
            [self.max_pool_slots.into(), max_tasks, self.node_capacity as u64, self.any_rank_streams.into()];
        Ok(communicator.gather(&[local_limits])?.into_iter().flatten().fold(self, apply_rank_limits))
    }
}

/// Merges the ranks' gradient statistics. Gradients are computed in two passes: the first finds their magnitudes, which
/// set the fixed-point scale, and the second converts and sums them. This function is called after each pass. The
/// first pass writes no sums, so nothing is counted twice.
pub fn merge_gradient_scales(communicator: &Communicator, gradient_scales: &mut [GradientScale]) -> Result<()> {
    if !communicator.is_single_rank() {
        let scales_by_rank = communicator.gather(gradient_scales)?;
        for (class, gradient_scale) in gradient_scales.iter_mut().enumerate() {
            *gradient_scale = scales_by_rank
                .iter()
                .map(|rank_scales| rank_scales[class])
                .fold(GradientScale::default(), GradientScale::merge);
        }
    }
    Ok(())
}

/// How many histograms of `histogram_len` 8-byte words to exchange at a time, so that their staging buffer takes about
/// 32 MiB.
pub fn histograms_per_exchange(histogram_len: usize) -> usize {
    const STAGING_WORDS: usize = (32 << 20) / size_of::<i64>();
    (STAGING_WORDS / histogram_len).max(1)
}
