//! Defines a sparse matrix in compressed sparse row (CSR) format.

use std::ops::Range;

#[derive(Debug, Clone, PartialEq)]
pub struct SparseRows {
    /// The number of columns.
    pub columns: usize,
    /// The offset at which each row begins in `indices` and `values`, followed by the total number of nonzeros.
    pub starts: Vec<u64>,
    /// The column indices, ascending and distinct within a row.
    pub indices: Vec<u32>,
    /// The values, all of which are finite.
    pub values: Vec<f32>,
}

impl SparseRows {
    pub fn rows(&self) -> usize {
        self.starts.len() - 1
    }

    pub fn nonzeros(&self) -> usize {
        self.indices.len()
    }

    /// The row's positions in `indices` and `values`.
    pub fn entry_range(&self, row: usize) -> Range<usize> {
        self.starts[row] as usize..self.starts[row + 1] as usize
    }

    /// The row's column indices and values.
    pub fn row(&self, row: usize) -> (&[u32], &[f32]) {
        (&self.indices[self.entry_range(row)], &self.values[self.entry_range(row)])
    }

    pub fn from_rows<Row: IntoIterator<Item = (u32, f32)>>(
        columns: usize,
        rows: impl IntoIterator<Item = Row>,
    ) -> Self {
        let mut matrix = Self { columns, starts: vec![0], indices: Vec::new(), values: Vec::new() };
        for row in rows {
            for (index, value) in row {
                matrix.indices.push(index);
                matrix.values.push(value);
            }
            matrix.starts.push(matrix.indices.len() as u64);
        }
        matrix
    }
}
