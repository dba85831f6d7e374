//! The rows that quantiles are taken from.

use crate::support::random::{Purpose, Stream};

/// Summaries hold the sample for every feature at once, so very wide tables get a smaller one.
pub fn sample_size(rows: usize, features: usize) -> usize {
    rows.min(if features <= 256 { 1 << 18 } else { 1 << 15 })
}

/// Stratified sampling: one random row from each of [`sample_size`] equal ranges (strata) of the training rows. A row's
/// position in the sample depends only on the number of rows, so batches and ranks can fill it in any order.
///
/// A row that straddles two strata can be drawn in either but not in both, so that every row has the same
/// probability. That is Deville's systematic sampling, for which Hoeffding's bound holds.
pub fn sample_rows(rows: usize, features: usize) -> Vec<u32> {
    // To stay in integers, lengths are scaled so that a row is `size` units long and a stratum is `rows` units long.
    let (size, rows) = (sample_size(rows, features) as u64, rows as u64);
    // The seed is fixed, so that training runs with different seeds can share their bins.
    let stream = Stream::new(0, Purpose::SummarySample);
    let draw = |previous_row: &mut u64, stratum: u64| {
        let start = stratum * rows;
        let (straddling_row, units_before) = (start / size, start % size);
        let units_within = (size - units_before) % size;
        let draws_straddling_row =
            *previous_row != straddling_row && stream.fork(1).draw(stratum) % (rows - units_before) < units_within;
        *previous_row = if draws_straddling_row {
            straddling_row
        } else {
            (start + units_within + stream.draw(stratum) % (rows - units_within)) / size
        };
        Some(*previous_row as u32)
    };
    (0..size).scan(u64::MAX, draw).collect()
}

#[cfg(test)]
mod tests {
    use super::super::NumberSummary;
    use super::*;
    use crate::engine::trees::number::{KeySpace, integer_key};
    use crate::support::random::mix;

    #[test]
    fn a_small_table_is_its_own_sample() {
        assert_eq!(sample_rows(5, 3), [0, 1, 2, 3, 4]);
    }

    /// The bounds are those in `docs/internals/algorithms.md`.
    #[test]
    fn each_cut_is_within_the_stated_rank_error() {
        // Sorted values, noise, and values that repeat in step with the strata, which would defeat a fixed stride.
        let columns: [fn(u64) -> u64; 4] =
            [|row| row, |row| mix(row) >> 16, |row| (row % 3) << 32 | row, |row| (row % 20) << 32 | row];
        for (features, rows, bound) in [(28, 3 << 17, 0.006), (2000, 3 << 14, 0.016), (2000, 20 << 15, 0.016)] {
            let sample = sample_rows(rows, features);
            assert!(sample.is_sorted_by(|a, b| a < b) && sample.len() == sample_size(rows, features));
            for value in columns {
                let key = |row: u64| integer_key(value(row) as i64);
                let mut keys = Vec::from_iter(sample.iter().map(|&row| key(row.into())));
                keys.sort_unstable();
                let summary = NumberSummary { distinct: None, any_missing: false, sample: &keys, zeros: 0 };
                let cuts =
                    Vec::from_iter(summary.cuts(255, KeySpace::Integer).iter().map(|cut| cut.key(KeySpace::Integer)));
                let mut bin_rows = [0; 255];
                (0..rows as u64).for_each(|row| bin_rows[cuts.partition_point(|&cut| cut < key(row))] += 1);
                for bins in 1..255 {
                    let rank = bin_rows[..bins].iter().sum::<u32>() as f64 / rows as f64;
                    assert!((rank - bins as f64 / 255.0).abs() < bound, "{rows} rows, cut {bins}: {rank}");
                }
            }
        }
    }
}
