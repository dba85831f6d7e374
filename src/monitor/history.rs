//! The last few minutes of monitor samples, one per second.

use std::collections::VecDeque;

use super::{GpuSnapshot, MachineSnapshot};

/// How long samples are kept. A chart draws one second per column, and no chart has this many columns.
const HISTORY_SECONDS: i64 = 400;
/// Samples are not exactly one second apart, so now and then a second has none. The previous sample is repeated for up
/// to this long, so that such a second is not shown as a gap.
const MAX_REPEAT_SECONDS: i64 = 1;

#[derive(Debug, Default)]
pub struct SnapshotHistory {
    /// Oldest first, each with its time in seconds.
    samples: VecDeque<(i64, MachineSnapshot)>,
}

impl SnapshotHistory {
    /// Adds a sample. It replaces any sample of the same second. If the system clock was set back, the samples with
    /// later times are dropped too.
    pub fn record(&mut self, second: i64, snapshot: MachineSnapshot) {
        self.samples.retain(|(time, _)| (second - HISTORY_SECONDS..second).contains(time));
        self.samples.push_back((second, snapshot));
    }

    pub fn latest(&self) -> Option<&MachineSnapshot> {
        self.samples.back().map(|(_, snapshot)| snapshot)
    }

    /// One value for each of the last `seconds` seconds, oldest first, with `None` where there is no value.
    pub fn series(&self, seconds: usize, value_of: impl Fn(&MachineSnapshot) -> Option<f64>) -> Vec<Option<f64>> {
        let now = self.samples.back().map_or(0, |&(time, _)| time);
        let value_at_age = |age: usize| {
            let second = now - age as i64;
            // The newest sample at or before `second`.
            let index = self.samples.partition_point(|&(time, _)| time <= second).checked_sub(1)?;
            self.samples
                .get(index)
                .filter(|&&(time, _)| second - time <= MAX_REPEAT_SECONDS)
                .and_then(|(_, snapshot)| value_of(snapshot))
        };
        (0..seconds).rev().map(value_at_age).collect()
    }

    /// Like [`SnapshotHistory::series`], for one GPU. The GPU is found in each sample by its UUID, or by its index if
    /// it has no UUID.
    pub fn gpu_series(
        &self,
        gpu: &GpuSnapshot,
        seconds: usize,
        value_of: impl Fn(&GpuSnapshot) -> Option<f64>,
    ) -> Vec<Option<f64>> {
        self.series(seconds, |sample| match &gpu.uuid {
            Some(uuid) => value_of(sample.gpu(uuid)?),
            None => value_of(sample.gpus.iter().find(|other| other.index == gpu.index)?),
        })
    }
}
