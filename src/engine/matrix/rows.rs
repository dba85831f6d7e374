//! A borrowed view of a CSR matrix in host memory, and its transposition.

use rayon::prelude::*;

use crate::data::SparseRows;
use crate::support::slices::{exclusive_prefix_sum, split_by_lengths};

/// The fields of [`SparseRows`], borrowed.
#[derive(Debug, Clone, Copy)]
pub struct SparseRowsRef<'a> {
    pub columns: usize,
    pub starts: &'a [u64],
    pub indices: &'a [u32],
    pub values: &'a [f32],
}

impl<'a> From<&'a SparseRows> for SparseRowsRef<'a> {
    fn from(SparseRows { columns, starts, indices, values }: &'a SparseRows) -> Self {
        Self { columns: *columns, starts, indices, values }
    }
}

impl<'a> SparseRowsRef<'a> {
    pub fn row_count(&self) -> usize {
        self.starts.len() - 1
    }

    /// The column indices and the values of a row's nonzeros.
    #[inline(always)]
    pub fn row(&self, row: usize) -> (&'a [u32], &'a [f32]) {
        let (start, end) = (self.starts[row] as usize, self.starts[row + 1] as usize);
        (&self.indices[start..end], &self.values[start..end])
    }

    /// Writes the CSR arrays of the transpose to `starts`, `indices` and `values`, by a parallel counting sort. Each
    /// thread reads all the nonzeros and keeps those in its own range of columns. Sequential reads are cheap compared
    /// with the scattered writes, and no two threads write near each other.
    ///
    /// The argument `starts` must be zeroed. It doubles as the write cursors, because scratch memory would count
    /// against the memory budget. In contrast, `recommenders::transpose` uses scratch memory so that its writes stay in
    /// the CPU cache. It can afford to, since the budget does not cover the interaction data that it works on.
    pub fn transpose_into(&self, starts: &mut [u64], indices: &mut [u32], values: &mut [f32]) {
        // Column c's cursor is `starts[c + 1]`. The scatter advances it to the column's end, which is the next one's
        // start.
        let (threads, cursors) = (rayon::current_num_threads(), &mut starts[1..]);
        let columns_per_thread = self.columns.div_ceil(threads).max(1);
        cursors.par_chunks_mut(columns_per_thread).enumerate().for_each(|(thread, counts)| {
            for &index in self.indices {
                // A column outside this thread's range gives an index that is out of bounds, and is skipped.
                if let Some(count) = counts.get_mut((index as usize).wrapping_sub(thread * columns_per_thread)) {
                    *count += 1;
                }
            }
        });
        exclusive_prefix_sum(cursors);

        // For the scatter, the columns are divided again so that each thread gets a similar number of nonzeros.
        let nonzeros = self.indices.len();
        let first_column_of_thread =
            |thread| cursors.partition_point(|&start| start as usize * threads < nonzeros * thread);
        let column_boundaries: Vec<_> = (0..=threads).map(first_column_of_thread).collect();
        let nonzero_boundaries: Vec<_> = column_boundaries
            .iter()
            .map(|&column| cursors.get(column).map_or(nonzeros, |&first_nonzero| first_nonzero as usize))
            .collect();
        let lengths = |boundaries: &[usize]| Vec::from_iter(boundaries.windows(2).map(|pair| pair[1] - pair[0]));
        let thread_slices = (
            split_by_lengths(cursors, lengths(&column_boundaries)),
            split_by_lengths(indices, lengths(&nonzero_boundaries)),
            split_by_lengths(values, lengths(&nonzero_boundaries)),
        );
        thread_slices.into_par_iter().enumerate().for_each(|(thread, (cursors, indices, values))| {
            let (mut row, first_column, first_nonzero) = (0, column_boundaries[thread], nonzero_boundaries[thread]);
            for (position, &index) in self.indices.iter().enumerate() {
                if let Some(cursor) = cursors.get_mut((index as usize).wrapping_sub(first_column)) {
                    while self.starts[row + 1] <= position as u64 {
                        row += 1;
                    }
                    let destination = *cursor as usize - first_nonzero;
                    (indices[destination], values[destination]) = (row as u32, self.values[position]);
                    *cursor += 1;
                }
            }
        });
    }
}
