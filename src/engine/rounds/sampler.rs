//! Decides when to take a [`Sample`](crate::engine::progress::Sample), and computes the time per phase since the previous
//! one.

use std::time::{Duration, Instant};

use crate::engine::progress::Phase;

/// In the order of their discriminants, which `kernels/clock.cuh` shares.
const PHASES: [Phase; Clock::PHASES] = {
    use Phase::*;
    [Gradient, Partition, Histogram, Split, Update, Evaluate, Wait, Gram, Users, Items]
};

/// Nanoseconds so far in each phase.
#[derive(Debug, Clone, Copy, Default)]
pub struct Clock(pub [u64; Self::PHASES]);

impl Clock {
    pub const PHASES: usize = 10;

    pub fn add(&mut self, phase: Phase, since: Instant) {
        self.0[phase as usize] += since.elapsed().as_nanos() as u64;
    }

    pub fn seconds_since(&self, before: &Self, phase: Phase) -> f64 {
        (self.0[phase as usize] - before.0[phase as usize]) as f64 / 1e9
    }
}

pub struct Sampler {
    round: u32,
    at: Duration,
    clock: Clock,
}

impl Sampler {
    /// `clock` is the phase clock as it was after `round` rounds had been trained.
    pub fn new(round: u32, clock: Clock) -> Self {
        Self { round, at: Duration::ZERO, clock }
    }

    /// Returns each phase's mean seconds per round, if a sample is due. Samples become less frequent as a run goes
    /// on, so that their number grows only with the logarithm of its duration. A fast run also takes one whenever
    /// its round count has doubled, so that there is always a sample near the cursor on the training curve.
    pub fn take(&mut self, round: u32, at: Duration, clock: Clock, is_last: bool) -> Option<Vec<(Phase, f64)>> {
        let is_due = self.at.is_zero() || at - self.at >= (at / 200).max(Duration::from_millis(100));
        if !is_last && !is_due && round / 2 < self.round {
            return None;
        }
        let last = std::mem::replace(self, Self { round, at, clock });
        let mean = |phase| (phase, clock.seconds_since(&last.clock, phase) / f64::from(round - last.round));
        Some(PHASES.into_iter().map(mean).filter(|(_, seconds)| *seconds > 0.0).collect())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_quick_run_is_sampled_as_its_rounds_double_and_then_by_time() {
        let mut sampler = Sampler::new(0, Clock::default());
        let sampled = (1..=350_u32).filter(|&round| {
            sampler.take(round, Duration::from_millis(round.into()), Clock::default(), round == 350).is_some()
        });
        assert_eq!(Vec::from_iter(sampled), [1, 2, 4, 8, 16, 32, 64, 128, 228, 328, 350]);
    }
}
