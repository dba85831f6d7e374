//! Chooses the sample of rows whose quantiles give the bin boundaries.

use crate::support::random::{Purpose, Stream};

/// The number of rows to sample. Every feature's sampled values are held in memory at once, so a table with very many
/// features gets a smaller sample.
pub fn sample_size(row_count: usize, feature_count: usize) -> usize {
    row_count.min(if feature_count <= 256 { 1 << 18 } else { 1 << 15 })
}

/// Stratified sampling: one random row from each of [`sample_size`] equal ranges (strata) of the training rows. A row's
/// position in the sample depends only on the number of rows, so batches and MPI ranks can fill it in any order.
///
/// A row that straddles two strata can be drawn in either but not in both, so that every row has the same
/// probability. That is Deville's systematic sampling, for which Hoeffding's bound holds.
///
/// Returns the indices of the sampled rows, in ascending order.
pub fn choose_sample_rows(row_count: usize, feature_count: usize) -> Vec<u32> {
    // To stay in integers, lengths are scaled so that a row is `sample_len` units long and a stratum `row_count`
    // units.
    let (sample_len, row_count) = (sample_size(row_count, feature_count) as u64, row_count as u64);
    // The seed is fixed, so that training runs with different seeds can share their bins.
    let random_stream = Stream::new(0, Purpose::BinningSample);
    let draw = |previous_row: &mut u64, stratum: u64| {
        let start = stratum * row_count;
        // The row that contains the stratum's start lies partly before the stratum and partly in it. Both parts are 0
        // units if the stratum starts at a row boundary.
        let (straddling_row, units_before_stratum) = (start / sample_len, start % sample_len);
        let units_in_stratum = (sample_len - units_before_stratum) % sample_len;
        let draws_straddling_row = *previous_row != straddling_row
            && random_stream.fork(1).draw(stratum) % (row_count - units_before_stratum) < units_in_stratum;
        *previous_row = if draws_straddling_row {
            straddling_row
        } else {
            (start + units_in_stratum + random_stream.draw(stratum) % (row_count - units_in_stratum)) / sample_len
        };
        Some(*previous_row as u32)
    };
    let no_previous_row = u64::MAX;
    (0..sample_len).scan(no_previous_row, draw).collect()
}

#[cfg(test)]
mod tests {
    use super::super::NumberSummary;
    use super::*;
    use crate::engine::trees::sort_keys::{KeySpace, integer_key};
    use crate::support::random::mix;

    #[test]
    fn a_small_table_is_its_own_sample() {
        assert_eq!(choose_sample_rows(5, 3), [0, 1, 2, 3, 4]);
    }

    /// The bounds are those in `docs/internals/algorithms.md`.
    #[test]
    fn each_cut_is_within_the_stated_rank_error() {
        // Sorted values, noise, and values that repeat in step with the strata, which would defeat a fixed stride.
        let columns: [fn(u64) -> u64; 4] =
            [|row| row, |row| mix(row) >> 16, |row| (row % 3) << 32 | row, |row| (row % 20) << 32 | row];
        for (feature_count, row_count, bound) in [(28, 3 << 17, 0.006), (2000, 3 << 14, 0.016), (2000, 20 << 15, 0.016)]
        {
            let sample = choose_sample_rows(row_count, feature_count);
            assert!(sample.is_sorted_by(|a, b| a < b) && sample.len() == sample_size(row_count, feature_count));
            for value_of_row in columns {
                let key = |row: u64| integer_key(value_of_row(row) as i64);
                let mut keys = Vec::from_iter(sample.iter().map(|&row| key(row.into())));
                keys.sort_unstable();
                let summary =
                    NumberSummary { distinct_keys: None, any_missing: false, sample: &keys, omitted_zeros: 0 };
                let cuts = Vec::from_iter(
                    summary.cuts(255, KeySpace::Integer).iter().map(|cut| cut.sort_key(KeySpace::Integer)),
                );
                let mut bin_rows = [0; 255];
                (0..row_count as u64).for_each(|row| bin_rows[cuts.partition_point(|&cut| cut < key(row))] += 1);
                for bins in 1..255 {
                    let fraction_below = bin_rows[..bins].iter().sum::<u32>() as f64 / row_count as f64;
                    assert!(
                        (fraction_below - bins as f64 / 255.0).abs() < bound,
                        "{row_count} rows, cut {bins}: {fraction_below}"
                    );
                }
            }
        }
    }
}
