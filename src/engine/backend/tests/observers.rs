//! Observers that cut a run short.

use crate::engine::memory::{Ledger, Purpose, Reservation};
use crate::engine::progress::{Observer, Progress};

/// Asks to stop after this many rounds.
pub struct StopAfterRounds(pub u32);

impl Observer for StopAfterRounds {
    fn report(&mut self, progress: Progress) {
        if matches!(progress, Progress::Round(_)) {
            self.0 = self.0.saturating_sub(1);
        }
    }

    fn should_stop(&self) -> bool {
        self.0 == 0
    }
}

/// Asks to stop once it has had this many reports of any kind.
pub struct StopAfterReports(pub usize);

impl Observer for StopAfterReports {
    fn report(&mut self, _: Progress) {
        self.0 = self.0.saturating_sub(1);
    }

    fn should_stop(&self) -> bool {
        self.0 == 0
    }
}

/// Once the first round has been reported, reserves all that is left of the run's memory budget, so that the run's next
/// allocation fails. `ledger` is the run's record of reserved memory.
pub struct MemoryHog {
    ledger: Ledger,
    reservation: Option<Reservation>,
}

impl MemoryHog {
    pub fn new(ledger: &Ledger) -> Self {
        Self { ledger: ledger.clone(), reservation: None }
    }
}

impl Observer for MemoryHog {
    fn report(&mut self, progress: Progress) {
        if matches!(progress, Progress::Round(_)) && self.reservation.is_none() {
            self.reservation = self.ledger.reserve(Purpose::Staging, self.ledger.free_bytes()).ok();
        }
    }

    fn should_stop(&self) -> bool {
        false
    }
}
