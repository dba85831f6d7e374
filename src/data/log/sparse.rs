//! A sparse matrix, row by row.

use std::ops::Range;

#[derive(Debug, Clone, PartialEq)]
pub struct SparseRows {
    pub columns: usize,
    /// Where each row begins, and last where the final one ends.
    pub starts: Vec<u64>,
    /// Ascending and distinct within a row.
    pub indices: Vec<u32>,
    /// Finite.
    pub values: Vec<f32>,
}

impl SparseRows {
    pub fn rows(&self) -> usize {
        self.starts.len() - 1
    }

    pub fn nonzeros(&self) -> usize {
        self.indices.len()
    }

    pub fn range(&self, row: usize) -> Range<usize> {
        self.starts[row] as usize..self.starts[row + 1] as usize
    }

    pub fn row(&self, row: usize) -> (&[u32], &[f32]) {
        (&self.indices[self.range(row)], &self.values[self.range(row)])
    }

    pub fn from_rows<Row: IntoIterator<Item = (u32, f32)>>(
        columns: usize,
        rows: impl IntoIterator<Item = Row>,
    ) -> Self {
        let mut matrix = Self::with_room(columns, 0);
        for row in rows {
            row.into_iter().for_each(|(index, value)| matrix.push(index, value));
            matrix.end_row();
        }
        matrix
    }

    /// It has no rows yet.
    pub(super) fn with_room(columns: usize, nonzeros: usize) -> Self {
        Self { columns, starts: vec![0], indices: Vec::with_capacity(nonzeros), values: Vec::with_capacity(nonzeros) }
    }

    pub(super) fn push(&mut self, index: u32, value: f32) {
        self.indices.push(index);
        self.values.push(value);
    }

    pub(super) fn end_row(&mut self) {
        self.starts.push(self.indices.len() as u64);
    }
}
