//! The rows that quantiles are taken from.

use crate::random::{Purpose, Stream};

/// Summaries hold the sample for every feature at once, so very wide tables get a smaller one.
pub fn sample_size(rows: usize, features: usize) -> usize {
    rows.min(if features <= 256 { 1 << 18 } else { 1 << 15 })
}

/// One row at random from each of `size` equal runs of the training rows. A row's place in the
/// sample depends on nothing but its number, so batches and ranks fill it in any order.
pub fn sample_rows(rows: usize, features: usize) -> Vec<u32> {
    let size = sample_size(rows, features) as u64;
    // Bins do not follow the run's seed, so that runs can share them.
    let stream = Stream::new(0, Purpose::SummarySample);
    let start = |run: u64| run * rows as u64 / size;
    (0..size).map(|run| (start(run) + stream.draw(run) % (start(run + 1) - start(run))) as u32).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_small_table_is_its_own_sample() {
        assert_eq!(sample_rows(5, 3), [0, 1, 2, 3, 4]);
    }

    #[test]
    fn ranks_in_the_sample_are_within_the_stated_bound() {
        // Values that repeat with a period near the runs' length, which would defeat a fixed stride.
        let (rows, period) = (3_276_800, 100);
        let sample = sample_rows(rows, 2000);
        assert!(sample.is_sorted_by(|a, b| a < b) && sample.len() == 1 << 15);
        for value in 1..period {
            let share = sample.iter().filter(|&&row| row % period < value).count() as f64 / sample.len() as f64;
            assert!((share - f64::from(value) / f64::from(period)).abs() < 0.015, "{value}: {share}");
        }
    }
}
