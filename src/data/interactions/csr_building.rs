//! Builds and filters CSR matrices in parallel, one block of rows per task.

use std::borrow::Cow;
use std::ops::Range;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use rayon::prelude::*;

use super::{Pair, SparseRows};
use crate::support::slices::split_by_lengths;

const ROWS_PER_BLOCK: usize = 1 << 13;

/// A range of consecutive rows of a matrix, which one thread fills in order.
pub(super) struct CsrRowBlock<'a> {
    /// Where `end_row` writes the CSR end offset of the current row, and then of each later row.
    remaining_row_ends: std::slice::IterMut<'a, u64>,
    indices: &'a mut [u32],
    values: &'a mut [f32],
    /// The offset of the block's first nonzero in the matrix.
    first_entry_offset: usize,
    /// The number of nonzeros that have been pushed.
    pub entry_count: usize,
}

impl CsrRowBlock<'_> {
    pub fn push(&mut self, column: u32, value: f32) {
        (self.indices[self.entry_count], self.values[self.entry_count]) = (column, value);
        self.entry_count += 1;
    }

    pub fn end_row(&mut self) {
        self.remaining_row_ends
            .next()
            .into_iter()
            .for_each(|end| *end = (self.first_entry_offset + self.entry_count) as u64);
    }
}

impl SparseRows {
    /// Allocates a matrix with room for `nonzeros` entries. To make it valid, fill the blocks that
    /// [`SparseRows::blocks_to_fill`] returns, and then call [`SparseRows::remove_unused_capacity`].
    pub(super) fn with_capacity(rows: usize, columns: usize, nonzeros: usize) -> Self {
        Self { columns, starts: vec![0; rows + 1], indices: vec![0; nonzeros], values: vec![0.0; nonzeros] }
    }

    /// Splits the matrix into blocks. `block_sizes` has each block's number of rows and its capacity in nonzeros.
    pub(super) fn blocks_to_fill(&mut self, block_sizes: &[(usize, usize)]) -> Vec<CsrRowBlock<'_>> {
        let capacities = || block_sizes.iter().map(|&(_, capacity)| capacity);
        let row_ends_by_block =
            split_by_lengths(&mut self.starts[1..], block_sizes.iter().map(|&(row_count, _)| row_count));
        let entries_by_block = split_by_lengths(&mut self.indices, capacities())
            .into_iter()
            .zip(split_by_lengths(&mut self.values, capacities()));
        let (mut blocks, mut next_offset) = (Vec::new(), 0);
        for (ends, (indices, values)) in row_ends_by_block.into_iter().zip(entries_by_block) {
            let offset = next_offset;
            next_offset += indices.len();
            blocks.push(CsrRowBlock {
                remaining_row_ends: ends.iter_mut(),
                indices,
                values,
                first_entry_offset: offset,
                entry_count: 0,
            });
        }
        blocks
    }

    /// Compacts the matrix by removing each block's unused capacity. `entry_counts` has the number of nonzeros that
    /// were pushed to each block.
    pub(super) fn remove_unused_capacity(mut self, block_sizes: &[(usize, usize)], entry_counts: &[usize]) -> Self {
        let nonzeros = entry_counts.iter().sum();
        if nonzeros == self.nonzeros() {
            return self;
        }
        let mut compacted = Self::with_capacity(self.rows(), self.columns, nonzeros);
        let exact_sizes = Vec::from_iter(
            block_sizes.iter().zip(entry_counts).map(|(&(row_count, _), &entry_count)| (row_count, entry_count)),
        );
        (compacted.blocks_to_fill(&exact_sizes), self.blocks_to_fill(block_sizes)).into_par_iter().for_each(
            |(destination, source)| {
                destination.indices.copy_from_slice(&source.indices[..destination.indices.len()]);
                destination.values.copy_from_slice(&source.values[..destination.values.len()]);
                destination.remaining_row_ends.zip(source.remaining_row_ends).for_each(|(end, old_end)| {
                    *end = *old_end - (source.first_entry_offset - destination.first_entry_offset) as u64
                });
            },
        );
        compacted
    }

    /// Builds a matrix of the same shape. `fill_row` is called for each row, and pushes some of that row's entries.
    pub(super) fn subset(&self, fill_row: impl Fn(usize, &mut CsrRowBlock) + Sync + Send) -> Self {
        let block_size = |rows: Range<usize>| (rows.len(), (self.starts[rows.end] - self.starts[rows.start]) as usize);
        let block_sizes: Vec<_> = self.row_blocks().map(block_size).collect();
        let mut subset = Self::with_capacity(self.rows(), self.columns, self.nonzeros());
        let fill_block = |(rows, mut block): (Range<usize>, CsrRowBlock)| {
            for row in rows {
                fill_row(row, &mut block);
                block.end_row();
            }
            block.entry_count
        };
        let entry_counts: Vec<_> = self.row_blocks().zip(subset.blocks_to_fill(&block_sizes)).map(fill_block).collect();
        subset.remove_unused_capacity(&block_sizes, &entry_counts)
    }

    fn row_blocks(&self) -> impl IndexedParallelIterator<Item = Range<usize>> {
        (0..self.rows())
            .into_par_iter()
            .step_by(ROWS_PER_BLOCK)
            .map(|first| first..self.rows().min(first + ROWS_PER_BLOCK))
    }

    /// The rows that have an entry, in order.
    pub(super) fn non_empty_rows(&self) -> Vec<u32> {
        let non_empty = |rows: Range<usize>| rows.filter(|&row| !self.entry_range(row).is_empty());
        let counts: Vec<_> = self.row_blocks().map(|rows| non_empty(rows).count()).collect();
        let mut row_indices = vec![0; counts.iter().sum()];
        self.row_blocks().zip(split_by_lengths(&mut row_indices, counts)).for_each(|(rows, block_indices)| {
            block_indices.iter_mut().zip(non_empty(rows)).for_each(|(index, row)| *index = row as u32);
        });
        row_indices
    }

    /// A matrix of the same shape with only the entries for which `keep(row, column, value)` is true.
    pub(super) fn retain_entries(self, keep: impl Fn(usize, u32, f32) -> bool + Sync + Send) -> Self {
        self.filter_entries(keep).unwrap_or(self)
    }

    /// The matrix with only its entries whose values are positive.
    pub fn positive_entries(&self) -> Cow<'_, Self> {
        self.filter_entries(|_, _, value| value > 0.0).map_or(Cow::Borrowed(self), Cow::Owned)
    }

    /// Returns the entries that `keep` accepts, or `None` if it accepts all of them.
    fn filter_entries(&self, keep: impl Fn(usize, u32, f32) -> bool + Sync + Send) -> Option<Self> {
        let keeps_whole_row = |row| self.entries(row).all(|(column, value)| keep(row, column, value));
        let fill_row = |row, block: &mut CsrRowBlock| {
            let kept_entries = self.entries(row).filter(|&(column, value)| keep(row, column, value));
            kept_entries.for_each(|(column, value)| block.push(column, value));
        };
        (!self.row_blocks().all(|mut rows| rows.all(keeps_whole_row))).then(|| self.subset(fill_row))
    }

    /// Counts the entries for which `matches(row, column, value)` is true.
    pub(super) fn count_entries(&self, matches: impl Fn(usize, u32, f32) -> bool + Sync + Send) -> u64 {
        let count_in_row =
            |row| self.entries(row).filter(|&(column, value)| matches(row, column, value)).count() as u64;
        self.row_blocks().map(|rows| rows.map(count_in_row).sum::<u64>()).sum()
    }

    /// The `[row, column]` positions of the entries that `predicate` accepts.
    pub(super) fn pairs_where(&self, predicate: impl Fn(usize, u32) -> bool + Sync + Send) -> Vec<Pair> {
        let pairs_in_row = |row: usize| self.column_indices(row).iter().map(move |&column| [row as u32, column]);
        let all_pairs = self.row_blocks().flat_map_iter(|rows| rows.flat_map(pairs_in_row));
        all_pairs.filter(|&[row, column]| predicate(row as usize, column)).collect()
    }

    /// The columns in which the row has an entry, in ascending order.
    pub(super) fn column_indices(&self, row: usize) -> &[u32] {
        let (indices, _) = self.row(row);
        indices
    }

    /// The column and the value of each of the row's entries.
    pub(super) fn entries(&self, row: usize) -> impl Iterator<Item = (u32, f32)> {
        let (indices, values) = self.row(row);
        indices.iter().copied().zip(values.iter().copied())
    }

    pub(super) fn contains(&self, row: usize, column: u32) -> bool {
        self.column_indices(row).binary_search(&column).is_ok()
    }

    /// Whether each column has an entry.
    pub(super) fn non_empty_column_mask(&self) -> Vec<bool> {
        let has_entry: Vec<_> = (0..self.columns).map(|_| AtomicBool::new(false)).collect();
        self.indices.par_chunks(1 << 16).for_each(|indices| {
            let flags = indices.iter().map(|&column| &has_entry[column as usize]);
            flags.filter(|flag| !flag.load(Relaxed)).for_each(|flag| flag.store(true, Relaxed));
        });
        has_entry.into_iter().map(AtomicBool::into_inner).collect()
    }
}
