//! What ranks do together so that their trees are those of a single process.

mod quantiles;

pub use quantiles::best_steps;

use super::fixed_point::Gauge;
use crate::cluster::Team;
use crate::error::Result;

/// After each pass over the gradients. The first leaves no totals, so nothing is counted twice.
pub fn merge_gauges(team: &Team, gauges: &mut [Gauge]) -> Result<()> {
    if !team.is_alone() {
        let all = team.gather(gauges)?;
        for (class, gauge) in gauges.iter_mut().enumerate() {
            *gauge = all.iter().map(|own| own[class]).fold(Gauge::default(), Gauge::merge);
        }
    }
    Ok(())
}

/// The histograms that go to the other ranks together, so that staging them takes about 32 MiB.
pub fn slots_at_once(slot_len: usize) -> usize {
    ((4 << 20) / slot_len).max(1)
}
