//! Sparse matrices that are built a block of rows at a time, on every core.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use rayon::prelude::*;

use super::SparseRows;

const ROWS_PER_BLOCK: usize = 1 << 13;

impl SparseRows {
    /// `fill` pushes the entries of one row.
    pub(super) fn build(rows: usize, columns: usize, fill: impl Fn(usize, &mut Self) + Sync + Send) -> Self {
        let block = |index: usize| {
            let mut block = Self::with_room(columns, 0);
            for row in (index * ROWS_PER_BLOCK..rows).take(ROWS_PER_BLOCK) {
                fill(row, &mut block);
                block.end_row();
            }
            block
        };
        Self::stack(columns, (0..rows.div_ceil(ROWS_PER_BLOCK)).into_par_iter().map(block).collect())
    }

    /// The same shape, with the entries that `keep` wants, by their row, index and value.
    pub(super) fn retained(self, keep: impl Fn(usize, u32, f32) -> bool + Sync + Send) -> Self {
        if self.count(|row, index, value| !keep(row, index, value)) == 0 {
            return self;
        }
        Self::build(self.rows(), self.columns, |row, block| {
            self.entries(row)
                .filter(|&(index, value)| keep(row, index, value))
                .for_each(|(index, value)| block.push(index, value));
        })
    }

    pub(super) fn count(&self, counts: impl Fn(usize, u32, f32) -> bool + Sync + Send) -> u64 {
        let in_row = |row| self.entries(row).filter(|&(index, value)| counts(row, index, value)).count() as u64;
        (0..self.rows()).into_par_iter().map(in_row).sum()
    }

    pub(super) fn entries(&self, row: usize) -> impl Iterator<Item = (u32, f32)> {
        let (indices, values) = self.row(row);
        indices.iter().copied().zip(values.iter().copied())
    }

    pub(super) fn has(&self, row: usize, index: u32) -> bool {
        self.row(row).0.binary_search(&index).is_ok()
    }

    /// Whether each column has an entry.
    pub(super) fn used_columns(&self) -> Vec<bool> {
        let used: Vec<_> = (0..self.columns).map(|_| AtomicBool::new(false)).collect();
        self.indices.par_chunks(1 << 16).for_each(|indices| {
            let flags = indices.iter().map(|&index| &used[index as usize]);
            flags.filter(|flag| !flag.load(Relaxed)).for_each(|flag| flag.store(true, Relaxed));
        });
        used.into_iter().map(AtomicBool::into_inner).collect()
    }

    /// One block of rows under another.
    pub(super) fn stack(columns: usize, blocks: Vec<Self>) -> Self {
        let (rows, nonzeros) = (blocks.iter().map(Self::rows).sum::<usize>(), blocks.iter().map(Self::nonzeros).sum());
        let mut whole =
            Self { columns, starts: vec![0; rows + 1], indices: vec![0; nonzeros], values: vec![0.0; nonzeros] };
        let (mut ends, mut indices, mut values) =
            (&mut whole.starts[1..], &mut whole.indices[..], &mut whole.values[..]);
        let mut places = Vec::new();
        for block in &blocks {
            let (before, own) = ((nonzeros - indices.len()) as u64, block.nonzeros());
            places.push((before, take(&mut ends, block.rows()), take(&mut indices, own), take(&mut values, own)));
        }
        blocks.into_par_iter().zip(places).for_each(|(block, (before, ends, indices, values))| {
            ends.iter_mut().zip(&block.starts[1..]).for_each(|(end, own)| *end = before + own);
            indices.copy_from_slice(&block.indices);
            values.copy_from_slice(&block.values);
        });
        whole
    }
}

fn take<'a, T>(rest: &mut &'a mut [T], count: usize) -> &'a mut [T] {
    rest.split_off_mut(..count).unwrap_or_default()
}
