//! Takes a small sample of rows from selected columns, for drift detection, while the batches are scanned.

use crate::data::{Batch, Nonzeros, RowUse, Values};
use crate::support::random::{Purpose, Stream};

/// The sample aims for this many cells, but its row count stays between `MIN_ROWS` and `MAX_ROWS`.
const TARGET_CELLS: u64 = 1 << 20;
const MIN_ROWS: u64 = 1 << 10;
const MAX_ROWS: u64 = 1 << 14;

#[derive(Default)]
pub struct SampledColumn {
    /// The number of sampled cells that are missing.
    pub missing: u64,
    /// The sampled values of a numeric column.
    pub numbers: Vec<f64>,
    /// The sampled values of a categorical column.
    pub texts: Vec<String>,
}

impl SampledColumn {
    fn add(&mut self, values: &Values, rows: &[usize]) {
        if let Values::Text { codes, levels } = values {
            for &row in rows {
                match levels.get(codes[row] as usize) {
                    Some(level) => self.texts.push(level.clone()),
                    None => self.missing += 1,
                }
            }
        } else {
            self.add_numbers(values.gather(rows).floats());
        }
    }

    fn add_numbers(&mut self, numbers: impl Iterator<Item = f64>) {
        for number in numbers {
            if number.is_nan() {
                self.missing += 1;
            } else {
                self.numbers.push(number);
            }
        }
    }
}

/// A stratified sample: the rows are divided into equal ranges (strata), and one random row is taken from each. The
/// choice depends only on the rows' positions, so it is the same however they are divided among batches and MPI
/// ranks.
pub struct RowSample {
    /// Where each sampled column is in a batch.
    pub(super) column_positions: Vec<usize>,
    pub(super) columns: Vec<SampledColumn>,
    stratum_len: u64,
    /// The positions in the table of the first row that this sample scans, and of the next row to be scanned.
    first_row: u64,
    next_row: u64,
}

impl RowSample {
    /// An empty sample of the columns at `positions`. The table has `row_count` rows, and the scan starts at
    /// `first_row`.
    pub fn new(positions: Vec<usize>, row_count: u64, first_row: u64) -> Self {
        let sample_size = (TARGET_CELLS / positions.len().max(1) as u64).clamp(MIN_ROWS, MAX_ROWS);
        let columns = positions.iter().map(|_| SampledColumn::default()).collect();
        Self {
            column_positions: positions,
            columns,
            stratum_len: row_count.div_ceil(sample_size).max(1),
            first_row,
            next_row: first_row,
        }
    }

    /// Whether any rows have been scanned.
    pub fn has_scanned_rows(&self) -> bool {
        self.next_row > self.first_row
    }

    /// Samples from all the rows of a batch.
    pub fn add(&mut self, batch: &[Values], row_count: usize) {
        let chosen_rows = self.choose_next_rows(row_count);
        for (column, &position) in self.columns.iter_mut().zip(&self.column_positions) {
            column.add(&batch[position], &chosen_rows);
        }
    }

    /// Samples from a batch's training rows. `nonzeros` has the values of the columns that are stored sparsely.
    pub fn add_training_rows(&mut self, batch: &Batch, nonzeros: &Nonzeros, row_uses: &[RowUse]) {
        let training_row_count = row_uses.iter().filter(|row_use| **row_use == RowUse::Train).count();
        let mut training_rows = (0..row_uses.len()).filter(|&row| row_uses[row] == RowUse::Train);
        // Converts each index among the batch's training rows to an index among all its rows.
        let (mut chosen_rows, mut next_index) = (Vec::new(), 0);
        for index in self.choose_next_rows(training_row_count) {
            chosen_rows.extend(training_rows.nth(index - next_index));
            next_index = index + 1;
        }
        for (column, &position) in self.columns.iter_mut().zip(&self.column_positions) {
            let is_sparse = nonzeros.column(position).is_some();
            if is_sparse {
                column.add_numbers(chosen_rows.iter().filter_map(|&row| nonzeros.value(position, row)));
            } else {
                column.add(&batch.columns[position], &chosen_rows);
            }
        }
    }

    /// Advances past the next `row_count` rows, and returns the indices among them of those that are in the sample.
    fn choose_next_rows(&mut self, row_count: usize) -> Vec<usize> {
        let (row_range, stratum_len) = (self.next_row..self.next_row + row_count as u64, self.stratum_len);
        self.next_row = row_range.end;
        // Drift detection has no random stream of its own. It shares the one that samples rows for explanations.
        let random_stream = Stream::new(/* seed */ 0, Purpose::ExplainedRows);
        let strata = row_range.start / stratum_len..row_range.end.div_ceil(stratum_len);
        let drawn_rows = strata.map(|stratum| stratum * stratum_len + random_stream.draw(stratum) % stratum_len);
        drawn_rows.filter(|row| row_range.contains(row)).map(|row| (row - row_range.start) as usize).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_sample_is_bounded_and_does_not_depend_on_the_batches() {
        let sampled = |batch_rows: usize| {
            let (mut sample, values) =
                (RowSample::new(vec![0], /* row_count */ 100_000, /* first_row */ 0), Vec::from_iter(0..100_000_i64));
            values.chunks(batch_rows).for_each(|rows| sample.add(&[Values::I64(rows.to_vec())], rows.len()));
            sample.columns.remove(0).numbers
        };
        assert_eq!(sampled(100_000), sampled(333));
        assert!((14_000..=16_384).contains(&sampled(333).len()));
    }
}
