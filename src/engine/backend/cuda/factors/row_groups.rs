//! Groups the rows of one side of ALS (the users or the items) by their length, which is their number of user-item
//! pairs. Each group has its own kernels.
//!
//! | Group | How a row is solved |
//! |---|---|
//! | Short | A few lanes of a warp run all its conjugate gradient steps, and reread its pairs in each step |
//! | Medium | A block reads its pairs once, and forms its normal equations on tensor cores |
//! | Long | Its pairs are cut into pieces, and in each step a separate warp sums each piece |

use std::cmp::Reverse;

use rayon::prelude::*;

use super::solver::{LongRow, Piece};
use super::tensor::TensorCoreWidth;
use crate::data::SparseRows;

/// The most pairs that a short row can have when tensor cores are not used.
pub const MAX_SHORT_ROW_PAIRS: usize = 128;
/// With tensor cores, a row of up to this many pairs is never long, however small the interaction log is.
const MEDIUM_LIMIT_FLOOR: usize = 4096;
/// The most pairs in one piece of a long row.
pub const MAX_PIECE_PAIRS: usize = 256;
/// The number of rows that one host thread groups at a time.
const ROWS_PER_TASK: usize = 1 << 18;

/// The number of pieces that a long row of `length` pairs is cut into.
pub fn piece_count(length: usize) -> usize {
    length.div_ceil(MAX_PIECE_PAIRS).max(1)
}

/// The most pairs that a short row and a medium row can have.
#[derive(Debug, Clone, Copy)]
pub struct RowLengthLimits {
    pub max_short_length: usize,
    pub max_medium_length: usize,
}

impl RowLengthLimits {
    /// Without tensor cores, no row is medium.
    pub const WITHOUT_TENSOR_CORES: Self =
        Self { max_short_length: MAX_SHORT_ROW_PAIRS, max_medium_length: MAX_SHORT_ROW_PAIRS };

    pub fn new(tensor_width: Option<TensorCoreWidth>, pair_count: usize) -> Self {
        // `tensor_width` is the padded length of a factor vector. With more factors, the normal equations cost more to
        // form, so only longer rows gain from forming them. The limit on short rows is therefore higher.
        //
        // A single block solves each medium row. So the limit on medium rows is the number of pairs divided by the
        // number of blocks that run at once. A longer row would leave the rest of the GPU waiting.
        let (max_short_length, concurrent_blocks) = match tensor_width {
            None => return Self::WITHOUT_TENSOR_CORES,
            Some(TensorCoreWidth::Narrow) => (64, 1024),
            Some(TensorCoreWidth::Middle) => (64, 384),
            Some(TensorCoreWidth::Wide) => (256, 256),
        };
        Self { max_short_length, max_medium_length: MEDIUM_LIMIT_FLOOR.max(pair_count / concurrent_blocks) }
    }

    pub fn is_medium(self, length: usize) -> bool {
        self.max_short_length < length && length <= self.max_medium_length
    }

    pub fn is_long(self, length: usize) -> bool {
        length > self.max_medium_length
    }
}

pub struct RowGroups {
    /// Longest first, so that the rows which are solved together have about the same length.
    pub short_rows: Vec<u32>,
    /// Longest first, so that the launch does not end with a slow block.
    pub medium_rows: Vec<u32>,
    pub long_rows: Vec<LongRow>,
    /// The long rows' pieces, sorted by the column index of their first pair. Pieces that run at the same time then
    /// read nearby rows of the other side's factors.
    pub pieces: Vec<Piece>,
}

impl RowGroups {
    pub fn new(pairs: &SparseRows, limits: RowLengthLimits) -> Self {
        let length_of = |row: u32| pairs.entry_range(row as usize).len();
        // Each task makes one list of rows for each length that a short row can have, and a last list that holds all
        // its medium and long rows.
        let last_list_index = limits.max_short_length + 1;
        let list_by_length = |first_row: usize| {
            let mut lists = vec![Vec::new(); last_list_index + 1];
            for row in first_row..pairs.rows().min(first_row + ROWS_PER_TASK) {
                lists[pairs.entry_range(row).len().min(last_list_index)].push(row as u32);
            }
            lists
        };
        let lists_by_task: Vec<_> =
            (0..pairs.rows()).into_par_iter().step_by(ROWS_PER_TASK).map(list_by_length).collect();
        let lists_at = |index: usize| lists_by_task.iter().map(move |lists| lists[index].as_slice());
        let short_rows = Vec::from_iter((0..=limits.max_short_length).rev().flat_map(lists_at)).concat();
        let (long_row_indices, mut medium_rows): (Vec<u32>, Vec<u32>) =
            lists_at(last_list_index).flatten().partition(|&&row| limits.is_long(length_of(row)));
        medium_rows.par_sort_by_cached_key(|&row| Reverse(length_of(row)));
        let (long_rows, pieces) = cut_into_pieces(pairs, &long_row_indices);
        Self { short_rows, medium_rows, long_rows, pieces }
    }
}

fn cut_into_pieces(pairs: &SparseRows, rows: &[u32]) -> (Vec<LongRow>, Vec<Piece>) {
    let (mut long_rows, mut pieces) = (Vec::new(), Vec::new());
    for (long_row_index, &row) in (0..).zip(rows) {
        let range = pairs.entry_range(row as usize);
        let count = piece_count(range.len());
        long_rows.push(LongRow { row, first_piece: pieces.len() as u32, piece_count: count as u32 });
        for piece in 0..count {
            let [begin, end] = [piece, piece + 1].map(|boundary| range.start + range.len() * boundary / count);
            let (length, partial_sum_index) = ((end - begin) as u32, pieces.len() as u32);
            pieces.push(Piece {
                begin: begin as u64,
                length,
                long_row: long_row_index,
                output: partial_sum_index,
                padding: 0,
            });
        }
    }
    pieces.par_sort_by_cached_key(|piece| pairs.indices[piece.begin as usize]);
    (long_rows, pieces)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::engine::backend::cuda::factors::sizes::SideSizes;
    use crate::engine::recommenders::RowLengths;

    const LIMITS: RowLengthLimits = RowLengthLimits { max_short_length: 4, max_medium_length: 300 };

    fn example_rows() -> SparseRows {
        let lengths = [5, 0, 301, 4, 300, 2, 600, 40];
        SparseRows::from_rows(600, lengths.map(|length| (0..length).map(|item| (item, 1.0))))
    }

    #[test]
    fn each_row_is_in_the_group_for_its_length() {
        let groups = RowGroups::new(&example_rows(), LIMITS);
        assert_eq!(groups.short_rows, [3, 5, 1]);
        assert_eq!(groups.medium_rows, [4, 7, 0]);
        assert_eq!(Vec::from_iter(groups.long_rows.iter().map(|long| (long.row, long.piece_count))), [(2, 2), (6, 3)]);
        // The two long rows have 301 and 600 pairs.
        assert_eq!(groups.pieces.iter().map(|piece| piece.length).sum::<u32>(), 301 + 600);
    }

    #[test]
    fn the_memory_plan_has_the_size_of_each_group() {
        let pairs = example_rows();
        for limits in [LIMITS, RowLengthLimits::WITHOUT_TENSOR_CORES] {
            let (groups, sizes) = (RowGroups::new(&pairs, limits), SideSizes::new(&RowLengths::of(&pairs), limits));
            assert_eq!(sizes.short_rows.len, groups.short_rows.len());
            assert_eq!(sizes.medium_rows.len, groups.medium_rows.len());
            assert_eq!(sizes.long_rows.len, groups.long_rows.len());
            assert_eq!(sizes.pieces.len, groups.pieces.len());
        }
    }

    #[test]
    fn the_plan_for_unknown_lengths_is_an_upper_bound() {
        let lengths = RowLengths::of(&example_rows());
        let unknown_lengths = RowLengths { length_counts: None, ..lengths.clone() };
        let bytes = |lengths| SideSizes::new(lengths, LIMITS).footprint().bytes();
        assert!(bytes(&unknown_lengths) >= bytes(&lengths));
    }
}
