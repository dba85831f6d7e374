//! The first of binning's two passes over the data. It collects distinct values, sampled values and counts of category
//! levels, from which the bins are chosen. Each column is handled by one thread.

use rayon::prelude::*;
use rustc_hash::FxHashSet;

use super::buffer::Buffer;
use super::sizes;
use crate::data::{Batch, Values};
use crate::engine::memory::Ledger;
use crate::engine::trees::binning::{Bins, LevelTally, NumberSummary, SKIPPED_ROW, SampledRow};
use crate::engine::trees::device::{Summariser, SummaryShape};
use crate::engine::trees::sort_keys::{MISSING_KEY, sort_key_at};
use crate::support::error::Result;

pub struct CpuSummariser {
    shape: SummaryShape,
    columns: Vec<NumericColumn>,
}

struct NumericColumn {
    /// The distinct values, as order-preserving integer keys. The set stops growing once it holds more than
    /// `max_distinct`.
    distinct: FxHashSet<u64>,
    has_missing: bool,
    /// The keys of the sampled rows' values.
    sample: Buffer<u64>,
}

impl CpuSummariser {
    pub fn new(ledger: &Ledger, shape: SummaryShape) -> Result<Self> {
        let new_column = |_| {
            let sample = Buffer::allocate(ledger, sizes::column_sample(shape.sample_size))?;
            Ok(NumericColumn { distinct: FxHashSet::default(), has_missing: false, sample })
        };
        Ok(Self { columns: shape.numeric_columns.iter().map(new_column).collect::<Result<_>>()?, shape })
    }
}

impl Summariser for CpuSummariser {
    fn add(
        &mut self,
        batch: &Batch,
        dataset_row_indices: &[u32],
        rows_to_sample: &[SampledRow],
    ) -> Result<Vec<Vec<LevelTally>>> {
        // Each row's index in the batch, and its index in the data set.
        let included_rows =
            || dataset_row_indices.iter().copied().enumerate().filter(|&(_, dataset_row)| dataset_row != SKIPPED_ROW);
        self.columns.par_iter_mut().zip(&self.shape.numeric_columns).for_each(|(column, &position_in_batch)| {
            let values = &batch.columns[position_in_batch];
            for &SampledRow { row: batch_row, sample_position: position_in_sample } in rows_to_sample {
                column.sample[position_in_sample as usize] = sort_key_at(values, batch_row as usize);
            }
            for (row, _) in included_rows() {
                if column.distinct.len() > self.shape.max_distinct {
                    break;
                }
                match sort_key_at(values, row) {
                    MISSING_KEY => column.has_missing = true,
                    key => {
                        column.distinct.insert(key);
                    }
                }
            }
        });
        let count_levels = |values: &Values| {
            let Values::Text { codes, levels } = values else { return Vec::new() };
            let mut tallies = vec![LevelTally::NONE; levels.len()];
            for (row, dataset_row) in included_rows() {
                // A missing value's code is out of range.
                if let Some(tally) = tallies.get_mut(codes[row] as usize) {
                    tally.merge(LevelTally { rows: 1, first_row: dataset_row });
                }
            }
            tallies
        };
        Ok(batch.columns.par_iter().map(count_levels).collect())
    }

    fn finish(self: Box<Self>, choose_bins: &(dyn Fn(usize, NumberSummary) -> Bins + Sync)) -> Result<Vec<Bins>> {
        let choose_column_bins = |(numeric_column_index, mut column): (usize, NumericColumn)| {
            let mut distinct = Vec::from_iter(column.distinct);
            distinct.sort_unstable();
            column.sample.sort_unstable();
            let distinct = Some(distinct).filter(|keys| keys.len() <= self.shape.max_distinct);
            choose_bins(
                numeric_column_index,
                NumberSummary {
                    distinct_keys: distinct,
                    any_missing: column.has_missing,
                    sample: &column.sample,
                    omitted_zeros: 0,
                },
            )
        };
        Ok(self.columns.into_par_iter().enumerate().map(choose_column_bins).collect())
    }
}
