//! The latest sample of the machine, and the last few minutes of it.

use std::collections::VecDeque;

use chrono::{DateTime, Utc};

use crate::monitor::Snapshot;

/// More than the widest chart has columns.
const KEPT: usize = 400;

#[derive(Debug, Default)]
pub struct Machine {
    /// Oldest first, one a second.
    samples: VecDeque<Snapshot>,
    latest_second: i64,
    /// Which GPU the screen shows in full.
    pub cursor: usize,
}

impl Machine {
    pub fn latest(&self) -> Option<&Snapshot> {
        self.samples.back()
    }

    pub fn gpu_count(&self) -> usize {
        self.latest().map_or(0, |latest| latest.gpus.len())
    }

    /// One figure from each of the last `length` samples, with gaps before the first.
    pub fn history(&self, length: usize, figure: impl Fn(&Snapshot) -> Option<f64>) -> Vec<Option<f64>> {
        let mut history: Vec<_> =
            self.samples.iter().rev().map(figure).chain(std::iter::repeat(None)).take(length).collect();
        history.reverse();
        history
    }

    pub(super) fn record(&mut self, now: DateTime<Utc>, snapshot: Snapshot) {
        self.cursor = self.cursor.min(snapshot.gpus.len().saturating_sub(1));
        if std::mem::replace(&mut self.latest_second, now.timestamp()) == now.timestamp() {
            self.samples.pop_back();
        } else if self.samples.len() == KEPT {
            self.samples.pop_front();
        }
        self.samples.push_back(snapshot);
    }
}
