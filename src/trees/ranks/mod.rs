//! Distributed training: the exchanges that make the ranks grow the same trees as a single process.

mod muster;
mod quantiles;
mod scores;

pub use muster::Muster;
pub use quantiles::best_steps;
pub use scores::Scorer;

use super::demand::{Demand, RowsOutline};
use super::device::Habits;
use super::fixed_point::Gauge;
use super::room::Room;
use crate::cluster::Team;
use crate::config::Metric;
use crate::data::Dataset;
use crate::error::Result;

impl Demand {
    /// The problem size for one rank's rows. The tree shape stays that of the whole data set.
    pub fn of_share(mut self, data: &Dataset, metrics: &[Metric], habits: Habits) -> Self {
        let share = data.share();
        // Boosting may have reordered the metrics.
        self.metrics = metrics.to_vec();
        if !share.team.is_alone() {
            self.rows = RowsOutline::of_share(data, &share);
            self.pages = self.rows.pages(habits);
            self.metrics.retain(|&metric| scores::is_summed(metric));
            // Each step waits for the host, which then knows which histograms there are to exchange.
            self.would_plan_ahead = false;
        }
        self
    }
}

impl Room {
    /// Takes the smallest pool and node table of any rank. The steps depend on both, and must be the same on every
    /// rank.
    pub fn agreed(self, team: &Team) -> Result<Self> {
        let least = |room: Self, [pool_cap, nodes, has_long_steps]: [u64; 3]| Self {
            pool_cap: room.pool_cap.min(pool_cap as u32),
            nodes: room.nodes.min(nodes as usize),
            has_long_steps: room.has_long_steps || has_long_steps == 1,
            ..room
        };
        let own = [self.pool_cap.into(), self.nodes as u64, self.has_long_steps.into()];
        Ok(team.gather(&[own])?.into_iter().flatten().fold(self, least))
    }
}

/// Merges the ranks' gradient statistics after each of the two gradient passes. The first pass writes no totals, so
/// nothing is counted twice.
pub fn merge_gauges(team: &Team, gauges: &mut [Gauge]) -> Result<()> {
    if !team.is_alone() {
        let all = team.gather(gauges)?;
        for (class, gauge) in gauges.iter_mut().enumerate() {
            *gauge = all.iter().map(|own| own[class]).fold(Gauge::default(), Gauge::merge);
        }
    }
    Ok(())
}

/// How many histograms to exchange at a time, so that staging them takes about 32 MiB.
pub fn slots_at_once(slot_len: usize) -> usize {
    ((4 << 20) / slot_len).max(1)
}
