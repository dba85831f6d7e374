//! Transposes the user-item CSR matrix in parallel, and counts each item's users.
//!
//! To transpose, the nonzeros are divided into *chunks*, and the columns into *blocks* of adjacent columns.

use rayon::prelude::*;

use super::StoredModelKind;
use crate::data::SparseRows;
use crate::support::slices::{exclusive_prefix_sum, split_by_lengths};

/// The approximate number of nonzeros in a chunk or a block, chosen to fit in the CPU cache.
const CHUNK_NONZEROS: usize = 1 << 17;
/// With more blocks than this, each block would get too few of a chunk's nonzeros.
const MAX_BLOCKS: usize = 1024;

/// Counts each item's users. With explicit feedback every rating counts, and with implicit feedback only positive
/// values count.
pub fn users_per_item(train: &SparseRows, model_kind: StoredModelKind) -> Vec<u32> {
    column_counts(train, |value| model_kind == StoredModelKind::ExplicitAls || value > 0.0)
}

fn column_counts(matrix: &SparseRows, is_counted: impl Fn(f32) -> bool + Sync) -> Vec<u32> {
    let count = |(indices, values): (&[u32], &[f32])| {
        let mut counts = vec![0u32; matrix.columns];
        indices.iter().zip(values).for_each(|(&index, &value)| counts[index as usize] += u32::from(is_counted(value)));
        counts
    };
    let merge = |one: Vec<u32>, other: Vec<u32>| one.into_iter().zip(other).map(|(one, other)| one + other).collect();
    // Each slice allocates a count for every column, so it gets at least that many nonzeros.
    let slice_length = matrix.nonzeros().div_ceil(rayon::current_num_threads()).max(matrix.columns).max(1);
    let slices = matrix.indices.par_chunks(slice_length).zip(matrix.values.par_chunks(slice_length));
    slices.map(count).reduce_with(merge).unwrap_or_else(|| vec![0; matrix.columns])
}

/// A nonzero's row, its column and its value's bits.
type PackedNonzero = [u32; 3];

/// Transposes by a stable two-pass counting sort. A single pass would scatter writes over every column and miss the
/// cache each time. The first pass sorts each chunk by block. The second collects each block from all the chunks, and
/// sorts it by column.
///
/// The workspace is not counted against the memory budget, so CPU matrix products instead use
/// `SparseRowsRef::transpose_into`, which needs no workspace.
pub fn transpose(matrix: &SparseRows) -> SparseRows {
    let mut column_starts = vec![0];
    column_starts.extend(column_counts(matrix, |_| true).into_iter().scan(0, |end, count| {
        *end += u64::from(count);
        Some(*end)
    }));
    let (block_bounds, block_of_column) = divide_into_blocks(&column_starts);
    let mut entries: Vec<PackedNonzero> = bytemuck::zeroed_vec(matrix.nonzeros());
    let sort = |(chunk, entries)| sort_chunk(matrix, chunk * CHUNK_NONZEROS, &block_of_column, entries);
    let block_starts_by_chunk: Vec<_> = entries.par_chunks_mut(CHUNK_NONZEROS).enumerate().map(sort).collect();

    let (mut indices, mut values) = (vec![0; entries.len()], vec![0.0; entries.len()]);
    let block_lengths =
        || block_bounds.windows(2).map(|bounds| (column_starts[bounds[1]] - column_starts[bounds[0]]) as usize);
    let block_slices =
        (split_by_lengths(&mut indices, block_lengths()), split_by_lengths(&mut values, block_lengths()))
            .into_par_iter()
            .with_max_len(8);
    block_slices.enumerate().for_each(|(block, (indices, values))| {
        let first_column = block_bounds[block];
        let mut cursors = Vec::from_iter(
            column_starts[first_column..block_bounds[block + 1]]
                .iter()
                .map(|start| start - column_starts[first_column]),
        );
        // Touching the block in order brings it into cache far sooner than the scattered writes would.
        indices.fill(0);
        values.fill(0.0);
        for (entries, block_starts) in entries.chunks(CHUNK_NONZEROS).zip(&block_starts_by_chunk) {
            for &[row, column, value_bits] in &entries[block_starts[block] as usize..block_starts[block + 1] as usize] {
                let cursor = &mut cursors[column as usize - first_column];
                (indices[*cursor as usize], values[*cursor as usize]) = (row, f32::from_bits(value_bits));
                *cursor += 1;
            }
        }
    });
    SparseRows { columns: matrix.rows(), starts: column_starts, indices, values }
}

/// Divides the columns into blocks with about equal numbers of nonzeros, since popular items often have adjacent ids.
/// `column_starts` has the offset of each column's nonzeros, and then their total. Returns the column at which each
/// block starts, followed by the number of columns, and also each column's block.
fn divide_into_blocks(column_starts: &[u64]) -> (Vec<usize>, Vec<u16>) {
    let columns = column_starts.len() - 1;
    let min_nonzeros = (column_starts[columns] / MAX_BLOCKS as u64 + 1).max(CHUNK_NONZEROS as u64);
    let (mut block_bounds, mut block_of_column) = (vec![0], Vec::with_capacity(columns));
    for column in 0..columns {
        if column_starts[column] - column_starts[block_bounds[block_bounds.len() - 1]] >= min_nonzeros {
            block_bounds.push(column);
        }
        block_of_column.push(block_bounds.len() as u16 - 1);
    }
    block_bounds.push(columns);
    (block_bounds, block_of_column)
}

/// Fills `entries` with the nonzeros from index `first_nonzero` on, sorted by block. Returns the block boundaries
/// within `entries`.
fn sort_chunk(
    matrix: &SparseRows,
    first_nonzero: usize,
    block_of_column: &[u16],
    entries: &mut [PackedNonzero],
) -> Vec<u32> {
    let (columns, values) = (&matrix.indices[first_nonzero..][..entries.len()], &matrix.values[first_nonzero..]);
    let blocks = Vec::from_iter(columns.iter().map(|&column| block_of_column[column as usize]));
    let last_block = block_of_column.last().map_or(0, |&last| usize::from(last));
    // `bounds[block + 1]` holds the block's count, then its write cursor, and finally its end.
    let mut bounds = vec![0_u32; last_block + 2];
    blocks.iter().for_each(|&block| bounds[usize::from(block) + 1] += 1);
    exclusive_prefix_sum(&mut bounds);
    // As in `transpose`, this brings the entries into cache before the scattered writes.
    entries.fill([0; 3]);
    let mut row = matrix.starts.partition_point(|&start| start as usize <= first_nonzero) - 1;
    for (index, ((&block, &column), value)) in blocks.iter().zip(columns).zip(values).enumerate() {
        while matrix.starts[row + 1] as usize <= first_nonzero + index {
            row += 1;
        }
        let cursor = &mut bounds[usize::from(block) + 1];
        entries[*cursor as usize] = [row as u32, column, value.to_bits()];
        *cursor += 1;
    }
    bounds
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;
    use crate::support::random::mix;

    #[test]
    fn rows_become_columns_with_empty_ones_kept() {
        let matrix = SparseRows::from_rows(5, [vec![(1, 1.0), (3, 2.0)], vec![], vec![(0, 3.0), (3, 4.0)]]);
        let expected = [vec![(2, 3.0)], vec![(0, 1.0)], vec![], vec![(0, 2.0), (2, 4.0)], vec![]];
        assert_eq!(transpose(&matrix), SparseRows::from_rows(3, expected));
        assert_eq!(transpose(&transpose(&matrix)), matrix);
    }

    #[test]
    fn several_chunks_and_blocks_match_a_single_sort() {
        // Low columns are far more common, and some rows and columns are empty.
        let entries_of_row = |row: u32| {
            let column = |index: u32| (mix(u64::from(row << 8 | index)) % (1 << (index + 1))) as u32;
            BTreeSet::from_iter((0..row % 19).map(column)).into_iter().map(move |index| (index, row as f32))
        };
        let transposed = transpose(&SparseRows::from_rows(1 << 18, (0..40_000).map(entries_of_row)));
        let mut entries: Vec<_> =
            (0..40_000).flat_map(|row| entries_of_row(row).map(move |entry| (entry, row))).collect();
        entries.sort_by_key(|&((column, _), _)| column);
        assert!(entries.len() > 2 * CHUNK_NONZEROS && transposed.nonzeros() == entries.len());
        for (index, ((column, value), row)) in entries.into_iter().enumerate() {
            assert!(transposed.entry_range(column as usize).contains(&index));
            assert_eq!((transposed.indices[index], transposed.values[index]), (row, value));
        }
    }
}
