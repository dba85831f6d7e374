//! Times the phases of a round, such as building histograms. Also decides when to take a
//! [`ResourceSample`](crate::engine::progress::ResourceSample), a periodic report of those timings and of memory use.

use std::time::{Duration, Instant};

use crate::engine::progress::Phase;

/// Every phase, in the order of their discriminants. `kernels/clock.cuh` uses the same order.
const ALL_PHASES: [Phase; PhaseClock::PHASES] = {
    use Phase::*;
    [Gradient, Partition, Histogram, Split, Update, Evaluate, Wait, Gram, Users, Items]
};

/// The nanoseconds spent so far in each phase, indexed by [`Phase`].
#[derive(Debug, Clone, Copy, Default)]
pub struct PhaseClock(pub [u64; Self::PHASES]);

impl PhaseClock {
    /// The number of phases.
    pub const PHASES: usize = 10;

    /// Charges the time since `start_time` to `phase`.
    pub fn add_time_since(&mut self, phase: Phase, start_time: Instant) {
        self.0[phase as usize] += start_time.elapsed().as_nanos() as u64;
    }

    pub fn seconds_since(&self, earlier_clock: &Self, phase: Phase) -> f64 {
        (self.0[phase as usize] - earlier_clock.0[phase as usize]) as f64 / 1e9
    }
}

/// Decides when a resource sample is due. It holds the round, training time and phase clock of the previous sample.
pub struct PhaseSampler {
    round: u32,
    elapsed: Duration,
    clock: PhaseClock,
}

impl PhaseSampler {
    /// `clock` is the phase clock as it was after `round` rounds had been trained.
    pub fn new(round: u32, clock: PhaseClock) -> Self {
        Self { round, elapsed: Duration::ZERO, clock }
    }

    /// Returns each phase's mean seconds per round, if a sample is due. Samples become less frequent as a run goes
    /// on, so that their number grows only with the logarithm of its duration. A fast run also takes one whenever
    /// its round count has doubled, so that the workbench has a sample near any round that the user selects on the
    /// learning curve.
    pub fn sample_if_due(
        &mut self,
        round: u32,
        elapsed: Duration,
        clock: PhaseClock,
        is_last_round: bool,
    ) -> Option<Vec<(Phase, f64)>> {
        let is_first_sample = self.elapsed.is_zero();
        // Samples are spaced by 0.5 % of the training time so far, and by at least 100 ms.
        let interval = (elapsed / 200).max(Duration::from_millis(100));
        let is_due_by_time = is_first_sample || elapsed - self.elapsed >= interval;
        let has_round_doubled = round / 2 >= self.round;
        if !is_last_round && !is_due_by_time && !has_round_doubled {
            return None;
        }
        let previous_sample = std::mem::replace(self, Self { round, elapsed, clock });
        let mean_seconds_per_round = |phase| {
            (phase, clock.seconds_since(&previous_sample.clock, phase) / f64::from(round - previous_sample.round))
        };
        Some(ALL_PHASES.into_iter().map(mean_seconds_per_round).filter(|(_, seconds)| *seconds > 0.0).collect())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_quick_run_is_sampled_as_its_rounds_double_and_then_by_time() {
        let mut sampler = PhaseSampler::new(0, PhaseClock::default());
        // Each round takes a millisecond.
        let sampled = (1..=350_u32).filter(|&round| {
            sampler
                .sample_if_due(round, Duration::from_millis(round.into()), PhaseClock::default(), round == 350)
                .is_some()
        });
        assert_eq!(Vec::from_iter(sampled), [1, 2, 4, 8, 16, 32, 64, 128, 228, 328, 350]);
    }
}
