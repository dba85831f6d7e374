//! Adds columns that are mostly zero to a random table.

use super::table::Table;
use crate::data::Values;
use crate::support::random::{Purpose, Stream};

/// The first added columns form two one-hot sets, and this is their total number. In each row, one column of each set
/// is 1. The columns after them are nonzero at random. In all the columns, a few values are missing.
const ONE_HOT_COLUMNS: usize = 2 * ONE_HOT_SET_COLUMNS;
/// The number of columns in each one-hot set.
const ONE_HOT_SET_COLUMNS: usize = 24;

impl Table {
    /// Adds `column_count` columns that hold `common_value` in most rows, and makes the target depend on them.
    pub fn with_sparse_columns(mut self, column_count: usize, common_value: f64) -> Self {
        let (random_stream, rows) = (Stream::new(2, Purpose::SyntheticData), self.targets.len() as u64);
        let is_classification = self.targets.iter().all(|target| target.fract() == 0.0);
        for column in 0..column_count {
            let column_rng = random_stream.fork(column as u64);
            let is_one_hot = column < ONE_HOT_COLUMNS;
            // Each cell draws a number below 1,500. The lowest draws make the cell missing. In a column that is not
            // one-hot, the other draws below 50 (about 3 %) give it an integer from -5 to 7.
            let value = |row: u64| match (is_one_hot, column_rng.draw(row) % 1500) {
                (true, 0) => f64::NAN,
                (true, _) => {
                    // One draw for each row and one-hot set picks the column that holds the 1.
                    let (set_index, position_in_set) = (column / ONE_HOT_SET_COLUMNS, column % ONE_HOT_SET_COLUMNS);
                    let hot_position = random_stream.draw(2 * row + set_index as u64) as usize % ONE_HOT_SET_COLUMNS;
                    f64::from(position_in_set == hot_position)
                }
                (false, ..3) => f64::NAN,
                (false, draw @ ..50) => (draw % 13) as f64 - 5.0,
                (false, _) => 0.0,
            };
            let values = Vec::from_iter((0..rows).map(value));
            for (target, value) in self.targets.iter_mut().zip(&values).filter(|(_, value)| **value != 0.0) {
                let raises_target = (column % 2 == 0) == (*value > 0.0);
                match is_classification {
                    true if column % 3 == 0 => *target = f64::from(raises_target),
                    true => {}
                    false => *target += (column % 5) as f64 * if raises_target { 4.0 } else { -4.0 },
                }
            }
            self.columns.push(Values::F64(values.into_iter().map(|value| value + common_value).collect()));
        }
        self
    }
}
