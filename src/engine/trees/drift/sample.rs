//! Takes a small sample of rows from selected columns while their batches are scanned.

use crate::data::{Batch, Nonzeros, RowUse, Values};
use crate::support::random::{Purpose, Stream};

/// The sample has about this many cells, within these numbers of rows.
const TARGET_CELLS: u64 = 1 << 20;
const ROW_LIMITS: (u64, u64) = (1 << 10, 1 << 14);

#[derive(Default)]
pub struct SampledColumn {
    pub missing: u64,
    pub numbers: Vec<f64>,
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

/// A stratified sample: the rows are divided into equal runs, and one random row is taken from each. The choice depends
/// only on the rows' positions, so it is the same however they are divided among batches and ranks.
pub struct RowSample {
    /// Where each sampled column is in a batch.
    pub(super) positions: Vec<usize>,
    pub(super) columns: Vec<SampledColumn>,
    run_length: u64,
    /// The positions of the first row to be offered, and of the next.
    first: u64,
    next: u64,
}

impl RowSample {
    /// There are `rows` in all, and the first to be offered here is at the position `first`.
    pub fn new(positions: Vec<usize>, rows: u64, first: u64) -> Self {
        let size = (TARGET_CELLS / positions.len().max(1) as u64).clamp(ROW_LIMITS.0, ROW_LIMITS.1);
        let columns = positions.iter().map(|_| SampledColumn::default()).collect();
        Self { positions, columns, run_length: rows.div_ceil(size).max(1), first, next: first }
    }

    /// Whether any rows have been offered.
    pub fn has_rows(&self) -> bool {
        self.next > self.first
    }

    /// Offers every row of a batch.
    pub fn add(&mut self, batch: &[Values], rows: usize) {
        let chosen = self.choose(rows);
        for (column, &position) in self.columns.iter_mut().zip(&self.positions) {
            column.add(&batch[position], &chosen);
        }
    }

    /// Offers a batch's training rows.
    pub fn add_training_rows(&mut self, batch: &Batch, nonzeros: &Nonzeros, uses: &[RowUse]) {
        let training = Vec::from_iter((0..batch.rows).filter(|&row| uses[row] == RowUse::Train));
        let chosen = Vec::from_iter(self.choose(training.len()).into_iter().map(|position| training[position]));
        for (column, &position) in self.columns.iter_mut().zip(&self.positions) {
            match nonzeros.column(position) {
                Some(_) => column.add_numbers(chosen.iter().filter_map(|&row| nonzeros.value(position, row))),
                None => column.add(&batch.columns[position], &chosen),
            }
        }
    }

    /// Which of the next `rows` rows are in the sample.
    fn choose(&mut self, rows: usize) -> Vec<usize> {
        let (offered, length) = (self.next..self.next + rows as u64, self.run_length);
        self.next = offered.end;
        let stream = Stream::new(0, Purpose::Explaining);
        let runs = offered.start / length..offered.end.div_ceil(length);
        let drawn = runs.map(|run| run * length + stream.draw(run) % length);
        drawn.filter(|row| offered.contains(row)).map(|row| (row - offered.start) as usize).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_sample_is_bounded_and_does_not_depend_on_the_batches() {
        let sampled = |batch_rows: usize| {
            let (mut sample, all) = (RowSample::new(vec![0], 100_000, 0), Vec::from_iter(0..100_000_i64));
            all.chunks(batch_rows).for_each(|rows| sample.add(&[Values::I64(rows.to_vec())], rows.len()));
            sample.columns.remove(0).numbers
        };
        assert_eq!(sampled(100_000), sampled(333));
        assert!((14_000..=16_384).contains(&sampled(333).len()));
    }
}
