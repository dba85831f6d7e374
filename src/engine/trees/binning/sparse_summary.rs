//! The first binning pass over a column that arrives in sparse form, as a list of its nonzeros. There is little work,
//! so the host does it.

use super::{Bins, NumberSummary, SKIPPED_ROW};
use crate::engine::trees::sort_keys::{MISSING_KEY, ZERO_KEY, float_key};

/// Produces the same summary that a device would make of the column with its zeros filled in.
#[derive(Debug, Clone, Default)]
pub struct SparseSummary {
    nonzero_count: usize,
    /// The values seen so far, as keys (integers that sort as the values do). Duplicates are removed only now and then.
    /// Once `has_too_many_distinct` is set, the list is emptied and no longer used.
    keys: Vec<u64>,
    has_too_many_distinct: bool,
    any_missing: bool,
    /// The keys of the nonzeros in the rows that are sampled for quantiles.
    sample: Vec<u64>,
}

impl SparseSummary {
    /// Adds one batch's nonzeros. `dataset_row_indices` and `is_sampled` are indexed by the batch's rows, and a row
    /// that `dataset_row_indices` maps to [`SKIPPED_ROW`] is ignored.
    pub fn add(
        &mut self,
        (rows, values): (&[u32], &[f64]),
        dataset_row_indices: &[u32],
        is_sampled: &[bool],
        max_distinct: usize,
    ) {
        for (&row, &value) in
            rows.iter().zip(values).filter(|(row, _)| dataset_row_indices[**row as usize] != SKIPPED_ROW)
        {
            let key = float_key(value);
            self.nonzero_count += 1;
            self.sample.extend(is_sampled[row as usize].then_some(key));
            self.any_missing |= key == MISSING_KEY;
            self.keys.extend((key != MISSING_KEY && !self.has_too_many_distinct).then_some(key));
            if self.keys.len() > 2 * max_distinct {
                self.deduplicate(max_distinct);
            }
        }
    }

    /// Chooses the column's bins. `train_rows` and `sample_size` include the rows in which the column is zero.
    pub fn finish(
        mut self,
        train_rows: usize,
        sample_size: usize,
        max_distinct: usize,
        make_bins: impl Fn(NumberSummary) -> Bins,
    ) -> Bins {
        let has_zeros = self.nonzero_count < train_rows;
        self.keys.extend(has_zeros.then_some(ZERO_KEY));
        self.deduplicate(max_distinct);
        self.sample.sort_unstable();
        make_bins(NumberSummary {
            distinct_keys: (!self.has_too_many_distinct).then_some(self.keys),
            any_missing: self.any_missing,
            sample: &self.sample,
            omitted_zeros: sample_size - self.sample.len(),
        })
    }

    fn deduplicate(&mut self, max_distinct: usize) {
        self.keys.sort_unstable();
        self.keys.dedup();
        if self.keys.len() > max_distinct {
            self.has_too_many_distinct = true;
            self.keys = Vec::new();
        }
    }
}
