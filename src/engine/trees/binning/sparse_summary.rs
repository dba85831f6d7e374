//! The first binning pass over a column that arrives as nonzeros. There is little work, so the host does it.

use super::{Bins, NumberSummary, SKIPPED_ROW};
use crate::engine::trees::device::SummaryShape;
use crate::engine::trees::number::{MISSING_KEY, ZERO_KEY, float_key};

/// Produces the same summary that a device would make of the column with its zeros filled in.
#[derive(Debug, Clone, Default)]
pub struct SparseSummary {
    nonzeros: usize,
    /// The distinct keys, possibly with duplicates. No more are added once `has_too_many` is set.
    keys: Vec<u64>,
    has_too_many: bool,
    any_missing: bool,
    sample: Vec<u64>,
}

impl SparseSummary {
    pub fn add(
        &mut self,
        (rows, values): (&[u32], &[f64]),
        dataset_rows: &[u32],
        is_sampled: &[bool],
        max_distinct: usize,
    ) {
        for (&row, &value) in rows.iter().zip(values).filter(|(row, _)| dataset_rows[**row as usize] != SKIPPED_ROW) {
            let key = float_key(value);
            self.nonzeros += 1;
            self.sample.extend(is_sampled[row as usize].then_some(key));
            self.any_missing |= key == MISSING_KEY;
            self.keys.extend((key != MISSING_KEY && !self.has_too_many).then_some(key));
            if self.keys.len() > 2 * max_distinct {
                self.deduplicate(max_distinct);
            }
        }
    }

    pub fn finish(mut self, shape: &SummaryShape, train_rows: usize, cut: impl Fn(NumberSummary) -> Bins) -> Bins {
        self.keys.extend((self.nonzeros < train_rows).then_some(ZERO_KEY));
        self.deduplicate(shape.max_distinct);
        self.sample.sort_unstable();
        cut(NumberSummary {
            distinct: (!self.has_too_many).then_some(self.keys),
            any_missing: self.any_missing,
            sample: &self.sample,
            zeros: shape.sample_rows - self.sample.len(),
        })
    }

    fn deduplicate(&mut self, max_distinct: usize) {
        self.keys.sort_unstable();
        self.keys.dedup();
        if self.keys.len() > max_distinct {
            self.has_too_many = true;
            self.keys = Vec::new();
        }
    }
}
