//! Chooses the bin boundaries (cuts) of a numeric feature.

use crate::engine::trees::sort_keys::{Cut, KeySpace, MISSING_KEY, ZERO_KEY};

/// A device's summary of one numeric column's training rows. Values are held as keys, which are order-preserving u64
/// encodings. Summaries of any two sets of rows merge exactly, by taking the union of their distinct keys and pooling
/// their samples.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct NumberSummary<'a> {
    /// Every distinct key in order, or `None` if there are too many for each to have its own bin.
    pub distinct_keys: Option<Vec<u64>>,
    /// Whether any row's value is missing. It is meaningful only if `distinct_keys` is `Some`.
    pub any_missing: bool,
    /// The sampled rows' keys in order, missing ones first.
    pub sample: &'a [u64],
    /// The number of sampled zeros that are left out of `sample`.
    pub omitted_zeros: usize,
}

impl NumberSummary<'_> {
    /// Chooses at most `value_bins − 1` cuts. `value_bins` does not count the bin for missing values.
    pub fn cuts(&self, value_bins: usize, key_space: KeySpace) -> Vec<Cut> {
        let keys_to_cut_between = match &self.distinct_keys {
            Some(keys) => keys.windows(2).map(|pair| (pair[0], pair[1])).collect(),
            None => {
                let missing_count = self.sample.partition_point(|&key| key == MISSING_KEY);
                let mut values = key_counts(&self.sample[missing_count..]);
                if self.omitted_zeros > 0 {
                    let zero_position = values.partition_point(|value| value.key < ZERO_KEY);
                    values.insert(zero_position, SampledValueCount { key: ZERO_KEY, row_count: self.omitted_zeros });
                }
                equal_frequency_gaps(&values, value_bins)
            }
        };
        keys_to_cut_between.into_iter().filter_map(|(low, high)| Cut::between(low, high, key_space)).collect()
    }
}

/// The bin that zero falls in. Bin 0 is for missing values.
pub fn zero_bin(cuts: &[Cut]) -> usize {
    1 + cuts.partition_point(|cut| cut.sort_key(KeySpace::Float) < ZERO_KEY)
}

/// Reduces `cuts` to at most `max_cuts`, which must be at least 2. It keeps the cuts on either side of zero, and an
/// evenly spaced selection of the others.
pub fn thin_cuts(cuts: &mut Vec<Cut>, max_cuts: usize) {
    if cuts.len() > max_cuts {
        let first_cut_above_zero = zero_bin(cuts) - 1;
        let mut kept_positions =
            Vec::from_iter(first_cut_above_zero.saturating_sub(1)..(first_cut_above_zero + 1).min(cuts.len()));
        // The other cuts that are kept divide the list into this many equal intervals.
        let intervals = max_cuts - kept_positions.len() + 1;
        kept_positions.extend((1..intervals).map(|index| index * cuts.len() / intervals));
        kept_positions.sort_unstable();
        kept_positions.dedup();
        *cuts = kept_positions.into_iter().map(|index| cuts[index]).collect();
    }
}

/// A distinct value, and the number of sampled rows that have it.
#[derive(Clone, Copy)]
struct SampledValueCount {
    key: u64,
    row_count: usize,
}

fn key_counts(sorted_keys: &[u64]) -> Vec<SampledValueCount> {
    let to_count = |equal_keys: &[u64]| SampledValueCount { key: equal_keys[0], row_count: equal_keys.len() };
    sorted_keys.chunk_by(|a, b| a == b).map(to_count).collect()
}

/// Equal-frequency binning: returns the *gaps* to cut in, each of which is a pair of adjacent keys. A value is *common*
/// if it has enough rows to fill a bin, and *rare* otherwise. Each common value gets its own bin, and the rare values'
/// rows are divided evenly among the other bins.
fn equal_frequency_gaps(values: &[SampledValueCount], bins: usize) -> Vec<(u64, u64)> {
    let rows: usize = values.iter().map(|value| value.row_count).sum();
    let is_common = |value: SampledValueCount| value.row_count * bins >= rows;
    let mut remaining_common_values = values.iter().filter(|value| is_common(**value)).count();
    let mut remaining_rare_rows: usize =
        values.iter().filter(|value| !is_common(**value)).map(|value| value.row_count).sum();
    let mut gaps = Vec::with_capacity(bins);
    let mut rare_rows_in_bin = 0;
    for (index, pair) in values.windows(2).enumerate() {
        let (value, next_value) = (pair[0], pair[1]);
        let remaining_bins = bins - gaps.len();
        if remaining_bins == 1 {
            break;
        }
        let ends_bin = if is_common(value) {
            remaining_common_values -= 1;
            true
        } else {
            rare_rows_in_bin += value.row_count;
            let bins_for_rare_values = remaining_bins.saturating_sub(remaining_common_values);
            // The bin is full if adding half of the next value's rows would reach the mean size of the remaining bins.
            let is_full =
                (2 * rare_rows_in_bin + next_value.row_count) * bins_for_rare_values >= 2 * remaining_rare_rows;
            bins_for_rare_values > 1 && (is_full || is_common(next_value))
        };
        // Also cut if there are enough bins left for every remaining value to have its own.
        if ends_bin || values.len() - index <= remaining_bins {
            gaps.push((value.key, next_value.key));
            remaining_rare_rows -= rare_rows_in_bin;
            rare_rows_in_bin = 0;
        }
    }
    gaps
}

#[cfg(test)]
mod tests {
    use super::*;

    fn bin_sizes(sorted_keys: &[u64], bins: usize) -> Vec<usize> {
        let mut bin_bounds: Vec<_> = equal_frequency_gaps(&key_counts(sorted_keys), bins)
            .iter()
            .map(|&(key_below, _)| sorted_keys.partition_point(|&key| key <= key_below))
            .collect();
        bin_bounds.insert(0, 0);
        bin_bounds.push(sorted_keys.len());
        bin_bounds.windows(2).map(|pair| pair[1] - pair[0]).collect()
    }

    #[test]
    fn distinct_values_fill_the_bins_evenly() {
        assert_eq!(bin_sizes(&Vec::from_iter(1..=1000), 10), [100; 10]);
        assert_eq!(bin_sizes(&[1, 2, 2, 3], 10), [1, 2, 1]);
        assert_eq!(bin_sizes(&[], 10), [0]);
    }

    #[test]
    fn thinning_keeps_zero_in_a_bin_of_its_own() {
        let mut cuts = Vec::from_iter((-3..9).map(|integer| Cut::Float(f64::from(integer) + 0.5)));
        thin_cuts(&mut cuts, 4);
        assert_eq!((zero_bin(&cuts), cuts), (2, [-0.5, 0.5, 1.5, 5.5].map(Cut::Float).to_vec()));
    }

    #[test]
    fn a_common_value_takes_one_bin_and_leaves_the_rest() {
        let keys: Vec<u64> = (1..=20).chain([50; 900]).chain(101..=160).collect();
        assert_eq!(bin_sizes(&keys, 5), [20, 900, 20, 20, 20]);
    }
}
