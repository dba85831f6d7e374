//! Defines the column types, and batches of consecutive rows in columnar form.

use serde::{Deserialize, Serialize};
use strum::IntoStaticStr;

use super::io::scan;
use super::schema::convert::to_floats;
use crate::support::random::mix;
use crate::support::slices::gather;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, IntoStaticStr)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum ColumnType {
    Number,
    Category,
    Time,
    Boolean,
}

impl ColumnType {
    pub fn name(self) -> &'static str {
        self.into()
    }
}

/// A column's name and type.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Field {
    pub name: String,
    #[serde(rename = "type")]
    pub kind: ColumnType,
}

/// One column of a batch. Only categorical columns use the `Text` variant. Within one file, a column has the same
/// variant in every batch.
#[derive(Debug, Clone, PartialEq)]
pub enum Values {
    /// NaN marks a missing value.
    F32(Vec<f32>),
    /// NaN marks a missing value.
    F64(Vec<f64>),
    /// Holds integers, booleans as 0 and 1, and times as microseconds since 1970 in UTC. [`Values::MISSING_INTEGER`]
    /// marks a missing value.
    I64(Vec<i64>),
    /// Each code is a position in `levels`, or [`Values::MISSING_CODE`]. The levels (category names) are distinct, in
    /// any order, and belong to this batch alone.
    Text { codes: Vec<u32>, levels: Vec<String> },
}

impl Values {
    pub const MISSING_INTEGER: i64 = i64::MIN;
    pub const MISSING_CODE: u32 = u32::MAX;

    /// The values as floats. Missing values and text become NaN.
    pub fn floats(&self) -> impl Iterator<Item = f64> {
        to_floats(self)
    }

    pub fn gather(&self, rows: &[usize]) -> Self {
        match self {
            Self::F32(numbers) => Self::F32(gather(numbers, rows)),
            Self::F64(numbers) => Self::F64(gather(numbers, rows)),
            Self::I64(integers) => Self::I64(gather(integers, rows)),
            Self::Text { codes, levels } => Self::Text { codes: gather(codes, rows), levels: levels.clone() },
        }
    }

    /// Concatenates chunks of one column.
    pub fn concat(chunks: &[Self]) -> Self {
        let row_count = |chunk: &Self| chunk.floats().count();
        scan::concat_row_ranges(&Vec::from_iter(chunks.iter().map(|chunk| (chunk, 0..row_count(chunk)))))
    }
}

#[derive(Debug, Clone, PartialEq)]
pub struct Batch {
    /// The first row's number in its file, from 0. Skipped rows are counted too.
    pub first_row: u64,
    /// The number of rows.
    pub rows: usize,
    pub columns: Vec<Values>,
}

impl Batch {
    /// Chooses about one row in `interval`, by a hash of its row number in the file. Returns their positions in this
    /// batch.
    pub(super) fn sample_row_indices(&self, interval: u64) -> Vec<usize> {
        (0..self.rows).filter(|&row| mix(self.first_row + row as u64).is_multiple_of(interval)).collect()
    }

    /// Returns a batch of no rows, with a column for each field.
    pub fn empty(fields: &[Field]) -> Self {
        let column = |field: &Field| match field.kind {
            ColumnType::Number => Values::F64(Vec::new()),
            ColumnType::Category => Values::Text { codes: Vec::new(), levels: Vec::new() },
            ColumnType::Time | ColumnType::Boolean => Values::I64(Vec::new()),
        };
        Self { first_row: 0, rows: 0, columns: fields.iter().map(column).collect() }
    }
}
