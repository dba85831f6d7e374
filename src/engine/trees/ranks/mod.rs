//! Distributed training: the exchanges that make the MPI ranks grow the same trees as a single process.

mod quantiles;
mod rank_status;
mod scores;

pub use quantiles::best_steps;
pub use rank_status::RankStatus;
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
    /// The problem size for one rank's rows. The tree shape stays that of the whole data set.
    pub fn for_this_process(mut self, data: &Dataset, metrics: &[Metric], tuning: DeviceTuning) -> Self {
        let rank_rows = data.rank_rows();
        // Boosting may have reordered the metrics.
        self.metrics = metrics.to_vec();
        if !rank_rows.communicator.is_single_rank() {
            self.rows = RowsOutline::of_rank(data, &rank_rows);
            self.pages = self.rows.pages(tuning);
            self.metrics.retain(|&metric| scores::is_summed(metric));
            // Growth steps cannot be planned ahead on the device, since the host must know which histograms each step
            // has to exchange.
            self.would_plan_ahead = false;
        }
        self
    }
}

impl MemoryPlan {
    /// Takes the smallest histogram pool, number of tasks per growth step and node table of any rank, and streams if
    /// any rank does. The growth steps depend on all of these, and must be the same on every rank.
    pub fn agreed_across_ranks(self, communicator: &Communicator) -> Result<Self> {
        let take_smaller = |memory_plan: Self, [max_pool_slots, tasks, nodes, is_streamed]: [u64; 4]| Self {
            max_depth_wise_tasks: Some(memory_plan.max_depth_wise_tasks.unwrap_or(usize::MAX).min(tasks as usize)),
            max_pool_slots: memory_plan.max_pool_slots.min(max_pool_slots as u32),
            nodes: memory_plan.nodes.min(nodes as usize),
            is_streamed: memory_plan.is_streamed || is_streamed == 1,
            ..memory_plan
        };
        let tasks = self.max_depth_wise_tasks.unwrap_or(usize::MAX) as u64;
        let local_limits = [self.max_pool_slots.into(), tasks, self.nodes as u64, self.is_streamed.into()];
        Ok(communicator.gather(&[local_limits])?.into_iter().flatten().fold(self, take_smaller))
    }
}

/// Merges the ranks' gradient statistics after each of the two gradient passes. The first pass writes no totals, so
/// nothing is counted twice.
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

/// How many histograms of `slot_len` 8-byte words to exchange at a time, so that their staging buffer takes about 32
/// MiB.
pub fn slots_per_exchange(slot_len: usize) -> usize {
    ((4 << 20) / slot_len).max(1)
}
