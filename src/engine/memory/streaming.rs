//! Streaming: data that stays in pinned host memory and passes through the GPU one page (block of rows) at a time.

use std::fmt;

use serde::{Deserialize, Serialize};

use super::Ledger;
use crate::support::units;

/// Data is normally cut into this many pages, so that the ring of GPU buffers that they pass through is small compared
/// with the data.
const TARGET_PAGE_COUNT: u64 = 32;
/// Larger pages are copied no faster.
const MAX_PAGE_BYTES: u64 = 256 << 20;
/// The ring needs two buffers, so that one page is copied while another is processed.
const MIN_BUFFERS: usize = 2;

/// When a device streams its data from the host.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum StreamingPolicy {
    Never,
    IfOutOfMemory,
    /// Always streams, but keeps half of the pages on the GPU. Only tests and `doctor` use this.
    Always,
}

/// How a run streams, and what that costs. This is saved with the run, so its stored names must not change.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct StreamingStats {
    pub pages: u64,
    /// The pages that stay on the GPU.
    pub resident_pages: u64,
    /// The typical size of one page.
    pub page_bytes: u64,
    /// The pinned host memory in use.
    pub pinned_bytes: u64,
    /// Bytes copied from the host to the GPU per round: an estimate until a round has ended, and then the measured
    /// mean.
    #[serde(rename = "round_bytes")]
    pub bytes_copied_per_round: u64,
    /// The bytes copied, divided by the total time of the rounds.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub bytes_per_second: Option<u64>,
}

impl fmt::Display for StreamingStats {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let [streamed_pages, pages] = [self.pages - self.resident_pages, self.pages].map(units::count);
        let [pinned_size, size_per_round] = [self.pinned_bytes, self.bytes_copied_per_round].map(units::bytes);
        write!(
            formatter,
            "{streamed_pages} of {pages} pages stream from {pinned_size} of pinned host memory, \
             about {size_per_round} a round"
        )?;
        self.bytes_per_second.map_or(Ok(()), |rate| write!(formatter, " at {}/s", units::bytes(rate)))
    }
}

/// The size of a page. It depends only on the data's size, never on the memory budget. Otherwise the budget would
/// change the order of floating-point sums, and so the model.
pub fn target_page_bytes(total_bytes: u64) -> u64 {
    total_bytes.div_ceil(TARGET_PAGE_COUNT).clamp(1, MAX_PAGE_BYTES)
}

/// Returns the number of buffers in the ring, and the bytes that are still free with that many. `spare_bytes` is the
/// memory that is free with `MIN_BUFFERS` buffers. One more buffer is used if it fits, because it evens out pages that
/// take unequal times.
pub fn choose_buffer_count(buffer_bytes: u64, spare_bytes: u64) -> (usize, u64) {
    spare_bytes
        .checked_sub(buffer_bytes)
        .map_or((MIN_BUFFERS, spare_bytes), |remaining_bytes| (MIN_BUFFERS + 1, remaining_bytes))
}

/// The largest count up to `max_count` that fits, or 0, by binary search. If a count fits, every smaller count must
/// too.
pub fn largest_that_fits(max_count: usize, fits: impl Fn(usize) -> bool) -> usize {
    let (mut low, mut high) = (0, max_count);
    while low < high {
        let middle = (low + high).div_ceil(2);
        (low, high) = if fits(middle) { (middle, high) } else { (low, middle - 1) };
    }
    low
}

/// Keeps the memory ledger's streaming statistics up to date during a run, and clears them when dropped.
pub struct StreamingMeter {
    ledger: Ledger,
    /// The statistics as they were estimated before the first round.
    estimate: StreamingStats,
    /// The number of rounds so far, with their total bytes copied and their total time.
    rounds: u64,
    total_bytes: u64,
    total_seconds: f64,
}

impl StreamingMeter {
    pub fn new(ledger: &Ledger, streaming: StreamingStats) -> Self {
        ledger.lock().streaming = Some(streaming);
        Self { ledger: ledger.clone(), estimate: streaming, rounds: 0, total_bytes: 0, total_seconds: 0.0 }
    }

    pub fn add_round(&mut self, bytes: u64, seconds: f64) {
        self.rounds += 1;
        self.total_bytes += bytes;
        self.total_seconds += seconds;
        let bytes_per_second =
            (self.total_seconds > 0.0).then(|| (self.total_bytes as f64 / self.total_seconds) as u64);
        let measured = StreamingStats {
            bytes_copied_per_round: self.total_bytes / self.rounds,
            bytes_per_second,
            ..self.estimate
        };
        self.ledger.lock().streaming = Some(measured);
    }
}

impl Drop for StreamingMeter {
    fn drop(&mut self) {
        self.ledger.lock().streaming = None;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_meter_reports_an_estimate_and_then_the_measured_mean() {
        let ledger = Ledger::new(0);
        let reported_stats = || {
            ledger
                .usage()
                .streaming
                .map(|streaming| (streaming.pages, streaming.bytes_copied_per_round, streaming.bytes_per_second))
        };
        let mut meter = StreamingMeter::new(
            &ledger,
            StreamingStats { pages: 8, bytes_copied_per_round: 900, ..StreamingStats::default() },
        );
        assert_eq!(reported_stats(), Some((8, 900, None)));
        meter.add_round(500, 0.5);
        meter.add_round(700, 1.5);
        assert_eq!(reported_stats(), Some((8, 600, Some(600))));
        drop(meter);
        assert_eq!(reported_stats(), None);
    }
}
