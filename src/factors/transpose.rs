//! The log by item rather than by user.

use rayon::prelude::*;

use super::Form;
use crate::data::SparseRows;
use crate::slices::carve;

/// Few enough that a thread's place in each stays in its cache.
const BLOCKS: usize = 256;

/// Each item's number of users: those who rated it, or who used it and did not return it.
pub fn popularity(train: &SparseRows, form: Form) -> Vec<u32> {
    column_counts(train, |value| form == Form::ExplicitAls || value > 0.0)
}

fn column_counts(matrix: &SparseRows, counts_value: impl Fn(f32) -> bool + Sync) -> Vec<u32> {
    let count = |(indices, values): (&[u32], &[f32])| {
        let mut counts = vec![0u32; matrix.columns];
        indices
            .iter()
            .zip(values)
            .for_each(|(&index, &value)| counts[index as usize] += u32::from(counts_value(value)));
        counts
    };
    let merge = |one: Vec<u32>, other: Vec<u32>| one.into_iter().zip(other).map(|(one, other)| one + other).collect();
    let share = matrix.nonzeros().div_ceil(rayon::current_num_threads()).max(matrix.columns).max(1);
    let shares = matrix.indices.par_chunks(share).zip(matrix.values.par_chunks(share));
    shares.map(count).reduce_with(merge).unwrap_or_else(|| vec![0; matrix.columns])
}

/// A stable counting sort in two passes: into blocks of neighbouring columns, and then within each
/// block. One pass would write to every column at once, and miss the cache each time.
pub fn transpose(matrix: &SparseRows) -> SparseRows {
    let (nonzeros, columns) = (matrix.nonzeros(), matrix.columns);
    let shift = columns.div_ceil(BLOCKS).next_power_of_two().ilog2().min(u16::BITS);
    let (mut indices, mut values, mut offsets) = (vec![0; nonzeros], vec![0.0; nonzeros], vec![0; nonzeros]);
    let lengths = deal_into_blocks(matrix, shift, (&mut indices, &mut values, &mut offsets));

    let lengths = || lengths.iter().copied();
    let firsts = Vec::from_iter(lengths().scan(0, |first, length| Some(std::mem::replace(first, *first + length))));
    let mut starts = vec![0; columns + 1];
    let blocks = (carve(&mut indices, lengths()), carve(&mut values, lengths()), carve(&mut offsets, lengths()));
    let ends = starts[1..].par_chunks_mut(1 << shift);
    blocks.into_par_iter().zip(ends).zip(firsts).for_each_init(Vec::new, |spare, ((block, ends), first)| {
        sort_block(block, ends, spare);
        ends.iter_mut().for_each(|end| *end += first as u64);
    });
    SparseRows { columns: matrix.rows(), starts, indices, values }
}

/// Some nonzeros: each one's row, its value, and its column's offset within its block.
type Entries<'a> = (&'a mut [u32], &'a mut [f32], &'a mut [u16]);

/// Gives each block's length. A thread takes a share of the nonzeros, and has its own part of each block.
fn deal_into_blocks(matrix: &SparseRows, shift: u32, (indices, values, offsets): Entries) -> Vec<usize> {
    let blocks = matrix.columns.div_ceil(1 << shift);
    let share = matrix.nonzeros().div_ceil(rayon::current_num_threads()).max(1);
    let count = |columns: &[u32]| {
        let mut counts = vec![0; blocks];
        columns.iter().for_each(|&column| counts[column as usize >> shift] += 1);
        counts
    };
    let counts: Vec<Vec<usize>> = matrix.indices.par_chunks(share).map(count).collect();
    let lengths = || (0..blocks).flat_map(|block| counts.iter().map(move |counts| counts[block]));
    let mut parts: Vec<Vec<_>> = counts.iter().map(|_| Vec::new()).collect();
    let carved = carve(indices, lengths()).into_iter().zip(carve(values, lengths())).zip(carve(offsets, lengths()));
    for (position, ((indices, values), offsets)) in carved.enumerate() {
        parts[position % counts.len()].push(indices.iter_mut().zip(values).zip(offsets));
    }
    parts.into_par_iter().enumerate().for_each(|(thread, mut parts)| {
        let own = thread * share..matrix.nonzeros().min((thread + 1) * share);
        let first_row = matrix.starts.partition_point(|&start| start as usize <= own.start) - 1;
        for row in (first_row..matrix.rows()).take_while(|&row| matrix.range(row).start < own.end) {
            let range = matrix.range(row).start.max(own.start)..matrix.range(row).end.min(own.end);
            for (&column, &own_value) in matrix.indices[range.clone()].iter().zip(&matrix.values[range]) {
                if let Some(((index, value), offset)) = parts[column as usize >> shift].next() {
                    (*index, *value, *offset) = (row as u32, own_value, (column & ((1 << shift) - 1)) as u16);
                }
            }
        }
    });
    (0..blocks).map(|block| counts.iter().map(|counts| counts[block]).sum()).collect()
}

/// `ends` comes zeroed, and is left with where each of the block's columns ends.
fn sort_block((indices, values, offsets): Entries, ends: &mut [u64], sorted: &mut Vec<(u32, f32)>) {
    offsets.iter().for_each(|&offset| ends[usize::from(offset)] += 1);
    ends.iter_mut().fold(0, |start, count| start + std::mem::replace(count, start));
    sorted.resize(offsets.len(), (0, 0.0));
    for ((&index, &value), &offset) in indices.iter().zip(&*values).zip(&*offsets) {
        let next = &mut ends[usize::from(offset)];
        sorted[*next as usize] = (index, value);
        *next += 1;
    }
    indices.iter_mut().zip(values).zip(&*sorted).for_each(|((index, value), entry)| (*index, *value) = *entry);
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;
    use crate::random::mix;

    #[test]
    fn rows_become_columns_with_empty_ones_kept() {
        let matrix = SparseRows::from_rows(5, [vec![(1, 1.0), (3, 2.0)], vec![], vec![(0, 3.0), (3, 4.0)]]);
        let expected = [vec![(2, 3.0)], vec![(0, 1.0)], vec![], vec![(0, 2.0), (2, 4.0)], vec![]];
        assert_eq!(transpose(&matrix), SparseRows::from_rows(3, expected));
        assert_eq!(transpose(&transpose(&matrix)), matrix);
    }

    #[test]
    fn blocks_of_any_width_give_what_one_pass_gives() {
        for columns in [1, 300, 70_000, 17_000_000] {
            let row = |row: u64| {
                let indices = BTreeSet::from_iter((0..row % 9).map(|at| (mix(row << 8 | at) % columns) as u32));
                indices.into_iter().map(move |index| (index, row as f32))
            };
            let matrix = SparseRows::from_rows(columns as usize, (0..500).map(row));
            let found = transpose(&matrix);
            let mut entries: Vec<_> = (0..500).flat_map(|at| row(at).map(move |entry| (entry, at as u32))).collect();
            entries.sort_by_key(|&((column, _), _)| column);
            for (at, ((column, value), row)) in entries.into_iter().enumerate() {
                assert!(found.range(column as usize).contains(&at));
                assert_eq!((found.indices[at], found.values[at]), (row, value));
            }
        }
    }
}
