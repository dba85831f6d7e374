//! Estimates the distribution of a column's values for display, from a sample of the whole table.

use std::ops::Range;

use rayon::prelude::*;
use rustc_hash::FxHashMap;

use crate::data::schema::convert::to_floats;
use crate::data::{DataStep, ProgressFn, Table, Values};
use crate::support::error::Result;

const SAMPLE_ROWS: u64 = 50_000;
/// This many quantiles are enough for a histogram as wide as any panel.
const MAX_QUANTILES: usize = 2_001;
const MAX_LEVELS: usize = 40;

#[derive(Debug, Clone, PartialEq, Default)]
pub struct Distribution {
    /// For numbers, booleans and times: evenly spaced quantiles of the finite values, from minimum to maximum.
    pub quantiles: Vec<f64>,
    /// For a category: the most common levels (distinct values), each with its fraction of the non-missing values.
    pub top_levels: Vec<(String, f64)>,
    /// The number of zeros, counted over all rows, not just the sample.
    pub zero_count: u64,
    /// Whether `quantiles` and `top_levels` come from only some of the rows.
    pub is_sampled: bool,
}

impl Table {
    /// The distribution of each column in `columns`. The range may extend past the last column.
    pub fn distributions(&self, columns: Range<usize>, on_progress: ProgressFn) -> Result<Vec<Distribution>> {
        let read_specs: Vec<_> = self
            .file
            .columns
            .iter()
            .take(columns.end)
            .skip(columns.start)
            .map(|column| column.read_spec.clone())
            .collect();
        let sampling_interval = self.rows().div_ceil(SAMPLE_ROWS).max(1);
        let mut samples: Vec<_> = read_specs.iter().map(|_| ColumnSample::default()).collect();
        self.scan_read_specs(&read_specs, &mut |batch| {
            on_progress(DataStep::Profiling.progress(batch.first_row, self.rows()))?;
            let sampled_rows = batch.sample_row_indices(sampling_interval);
            samples.par_iter_mut().zip(&batch.columns).for_each(|(sample, values)| sample.add(values, &sampled_rows));
            Ok(())
        })?;
        Ok(samples
            .into_par_iter()
            .map(|sample| Distribution { is_sampled: sampling_interval > 1, ..sample.finish() })
            .collect())
    }
}

#[derive(Default)]
struct ColumnSample {
    numbers: Vec<f64>,
    level_counts: FxHashMap<String, u64>,
    zero_count: u64,
}

impl ColumnSample {
    fn add(&mut self, values: &Values, sampled_rows: &[usize]) {
        if let Values::Text { codes, levels } = values {
            for level in sampled_rows.iter().filter_map(|&row| levels.get(codes[row] as usize)) {
                *self.level_counts.entry(level.clone()).or_default() += 1;
            }
        } else {
            let numbers: Vec<_> = to_floats(values).collect();
            self.zero_count += numbers.iter().filter(|number| **number == 0.0).count() as u64;
            self.numbers.extend(sampled_rows.iter().map(|&row| numbers[row]).filter(|number| number.is_finite()));
        }
    }

    fn finish(mut self) -> Distribution {
        self.numbers.sort_unstable_by(f64::total_cmp);
        let (number_count, quantile_count) = (self.numbers.len(), self.numbers.len().min(MAX_QUANTILES));
        let quantile_at = |index: usize| self.numbers[index * (number_count - 1) / (quantile_count - 1).max(1)];
        let quantiles = (0..quantile_count).map(quantile_at).collect();
        let present_count = self.level_counts.values().sum::<u64>() as f64;
        let mut top_levels: Vec<_> =
            self.level_counts.into_iter().map(|(level, row_count)| (level, row_count as f64 / present_count)).collect();
        top_levels.sort_unstable_by(|(level_a, fraction_a), (level_b, fraction_b)| {
            fraction_b.total_cmp(fraction_a).then_with(|| level_a.cmp(level_b))
        });
        top_levels.truncate(MAX_LEVELS);
        Distribution { quantiles, top_levels, zero_count: self.zero_count, is_sampled: false }
    }
}

impl Distribution {
    pub fn quantile(&self, fraction: f64) -> Option<f64> {
        self.quantiles.get((fraction * self.quantiles.len().checked_sub(1)? as f64).round() as usize).copied()
    }

    /// Returns the fraction of the values in each of at most `max_bins` equal-width bins, and the range that the bins
    /// cover. A long thin tail is left out of that range, since it would squeeze most values into one bin. Its values
    /// are counted in the first or last bin.
    pub fn histogram(&self, max_bins: usize) -> Option<(Vec<f64>, [f64; 2])> {
        let [min, lower_percentile, upper_percentile, max] =
            [0.0, 0.01, 0.99, 1.0].map(|fraction| self.quantile(fraction));
        let (min, lower_percentile, upper_percentile, max) = (min?, lower_percentile?, upper_percentile?, max?);
        let is_long_tail = |tail_length: f64| {
            upper_percentile > lower_percentile && tail_length > (upper_percentile - lower_percentile) / 2.0
        };
        let (range_start, range_end) = (
            if is_long_tail(lower_percentile - min) { lower_percentile } else { min },
            if is_long_tail(max - upper_percentile) { upper_percentile } else { max },
        );
        // Integers get bins of integer width; otherwise some bins would cover more integers than others.
        let are_integers = self.quantiles.iter().all(|value| value.fract() == 0.0);
        let (bin_count, bin_width) = match are_integers {
            true => {
                let integer_count = range_end - range_start + 1.0;
                let bin_width = (integer_count / max_bins as f64).ceil();
                ((integer_count / bin_width).ceil() as usize, bin_width)
            }
            false => (max_bins, (range_end - range_start) / max_bins as f64),
        };
        let mut fractions = vec![0.0; bin_count.min(max_bins)];
        let last_bin = fractions.len().checked_sub(1)?;
        // The quantiles are evenly spaced, so each stands for an equal fraction of the values.
        for value in &self.quantiles {
            fractions[(((value - range_start) / bin_width) as usize).min(last_bin)] +=
                1.0 / self.quantiles.len() as f64;
        }
        Some((fractions, [range_start, range_end]))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::data::ReadOptions;

    #[test]
    fn histogram_ignores_outliers_and_levels_are_counted() {
        let folder = tempfile::tempdir().unwrap();
        // Column `n` cycles through 0 to 3, except for one outlier in row 7.
        let row =
            |row: usize| format!("{},{}\n", if row == 7 { 1_000_000 } else { row % 4 }, ["a", "b", "b", "b"][row % 4]);
        std::fs::write(folder.path().join("t.csv"), "n,word\n".to_owned() + &(0..400).map(row).collect::<String>())
            .unwrap();
        let table = Table::open(&folder.path().join("t.csv"), &ReadOptions::default(), &mut |_| Ok(())).unwrap();
        // The range of columns may extend past the last one.
        let distributions = table.distributions(0..9, &mut |_| Ok(())).unwrap();
        let (fractions, range) = distributions[0].histogram(/* max_bins */ 10).unwrap();
        assert_eq!((fractions.len(), range, distributions[0].zero_count), (4, [0.0, 3.0], 100));
        assert!(fractions.iter().all(|fraction| (fraction - 0.25).abs() < 1e-9), "{fractions:?}");
        assert_eq!(distributions[1].top_levels, [("b".to_owned(), 0.75), ("a".to_owned(), 0.25)]);
    }
}
