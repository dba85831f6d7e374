//! The dimensions of a table's batches, which determine the size of a device's staging buffers.

use crate::data::{Batch, Nonzeros, Values};

/// The dimensions of one batch to upload.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct BatchDimensions {
    pub rows: usize,
    pub columns: usize,
    /// The size of one row: the sum of the sizes of its values.
    pub row_bytes: usize,
    /// Besides its values, a column may need a *side table* on the device. This is the total number of 8-byte entries
    /// in those tables. In binning's first pass, a table has a row count for each category level. In the second pass,
    /// it has a numeric column's cuts, or the bin of each of a categorical column's levels.
    pub side_table_words: usize,
}

impl BatchDimensions {
    /// `columns` yields each column's bytes per value and the length of its side table.
    pub fn of(rows: usize, columns: impl Iterator<Item = (usize, usize)>) -> Self {
        columns.fold(Self { rows, ..Self::default() }, |total, (value_bytes, side_table_words)| Self {
            rows,
            columns: total.columns + 1,
            row_bytes: total.row_bytes + value_bytes,
            side_table_words: total.side_table_words + side_table_words,
        })
    }
}

/// The size of one of the column's values. Text is stored as 4-byte codes.
pub fn value_bytes(values: &Values) -> usize {
    match values {
        Values::F32(_) | Values::Text { .. } => 4,
        Values::F64(_) | Values::I64(_) => 8,
    }
}

/// The number of distinct categories in the batch's column. It is 0 for a numeric column.
pub fn level_count(values: &Values) -> usize {
    if let Values::Text { levels, .. } = values { levels.len() } else { 0 }
}

/// The largest dimensions of any batch so far.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct MaxBatchDimensions {
    pub rows: usize,
    /// The maximum number of rows in one file, including skipped rows.
    pub file_rows: usize,
    pub columns: Vec<BatchColumn>,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct BatchColumn {
    pub value_bytes: usize,
    /// The most category levels in one batch.
    pub max_level_count: usize,
    /// Whether the column is read in sparse form, in which case the host summarises it instead of the device.
    pub arrives_sparse: bool,
}

impl MaxBatchDimensions {
    /// Widens the dimensions to cover this batch.
    pub fn widen_to_fit(&mut self, batch: &Batch, nonzeros: &Nonzeros) {
        let is_first_batch = self.columns.is_empty();
        self.rows = self.rows.max(batch.rows);
        // `first_row` counts from the start of the batch's file.
        self.file_rows = self.file_rows.max(batch.first_row as usize + batch.rows);
        self.columns.resize(batch.columns.len(), BatchColumn::default());
        for (position, (column, values)) in self.columns.iter_mut().zip(&batch.columns).enumerate() {
            column.value_bytes = column.value_bytes.max(value_bytes(values));
            column.max_level_count = column.max_level_count.max(level_count(values));
            column.arrives_sparse |= is_first_batch && nonzeros.column(position).is_some();
        }
    }
}
