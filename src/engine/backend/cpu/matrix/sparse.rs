//! Sparse × sparse products, by Gustavson's algorithm (Gustavson, 1978, "Two Fast Algorithms for Sparse Matrices:
//! Multiplication and Permuted Transposition"). A thread adds one result row's terms (products of a left and a right
//! value) into its own dense accumulator, one span of columns at a time, and marks the columns that it touches in a
//! bitmap.

use std::ops::Range;
use std::sync::{Mutex, PoisonError};

use rayon::prelude::*;

use crate::engine::matrix::rows::SparseRowsRef;
use crate::support::slices::split_by_lengths;

/// The maximum number of 64-bit words in a bitmap, which limits the length of a span of columns.
const MAX_BITMAP_WORDS: usize = 2048;
/// For every 64 columns, an accumulator has one 64-bit word of its bitmap and 64 sums.
const ACCUMULATOR_WORDS_PER_BITMAP_WORD: usize = 1 + 64;
/// Tasks have about equal numbers of the left operand's nonzeros, but their work can still differ widely. Having
/// many tasks for each thread evens out the load.
const TASKS_PER_THREAD: usize = 32;

/// The symbolic pass: writes where each row of the product starts. It finds the rows' columns, but no values.
pub fn count_nonzeros(operands: &[SparseRowsRef; 2], starts: &mut [u64], workspace: &mut [u64]) {
    let [left, right] = operands;
    let ranges = task_row_ranges(left);
    let tasks = split_by_lengths(&mut starts[1..], ranges.iter().map(Range::len)).into_iter().zip(ranges);
    run_tasks(tasks, right.columns, workspace, |accumulator, (counts, rows)| {
        for (count, row) in counts.iter_mut().zip(rows) {
            accumulator
                .sum_row::<false>(operands, row, |_, bitmap_word, _| *count += u64::from(bitmap_word.count_ones()));
        }
    });
    (1..starts.len()).for_each(|row| starts[row] += starts[row - 1]);
}

/// The numeric pass: writes the product's column indices and values.
pub fn fill_values(
    operands: &[SparseRowsRef; 2],
    starts: &[u64],
    indices: &mut [u32],
    values: &mut [f32],
    workspace: &mut [u64],
) {
    let [left, right] = operands;
    let ranges = task_row_ranges(left);
    let lengths = || ranges.iter().map(|rows| (starts[rows.end] - starts[rows.start]) as usize);
    let tasks = split_by_lengths(indices, lengths())
        .into_iter()
        .zip(split_by_lengths(values, lengths()))
        .zip(ranges.iter().cloned());
    run_tasks(tasks, right.columns, workspace, |accumulator, ((indices, values), rows)| {
        let mut position = 0;
        for row in rows {
            accumulator.sum_row::<true>(operands, row, |first_column, bitmap_word, sums| {
                for bit in set_bits(bitmap_word) {
                    (indices[position], values[position]) =
                        ((first_column + bit) as u32, std::mem::take(&mut sums[bit]) as f32);
                    position += 1;
                }
            });
        }
    });
}

/// Divides the rows into ranges with about equal numbers of nonzeros.
fn task_row_ranges(left: &SparseRowsRef) -> Vec<Range<usize>> {
    let task_count = TASKS_PER_THREAD * rayon::current_num_threads();
    // A task's first row is the first that starts at or after `task / task_count` of the nonzeros.
    let first_row_of =
        |task| left.starts.partition_point(|&start| start as usize * task_count < left.indices.len() * task);
    (0..task_count).map(|task| first_row_of(task)..first_row_of(task + 1)).filter(|rows| !rows.is_empty()).collect()
}

/// Runs the tasks from a shared queue, with one thread for each accumulator that fits in `workspace`.
fn run_tasks<Task>(
    tasks: impl Iterator<Item = Task> + Send,
    columns: usize,
    workspace: &mut [u64],
    run_task: impl Fn(&mut RowAccumulator, Task) + Sync,
) {
    let tasks = Mutex::new(tasks);
    let bitmap_words =
        columns.div_ceil(64).min(MAX_BITMAP_WORDS).min(workspace.len() / ACCUMULATOR_WORDS_PER_BITMAP_WORD);
    let accumulator_words = ACCUMULATOR_WORDS_PER_BITMAP_WORD * bitmap_words;
    let next_task = || tasks.lock().unwrap_or_else(PoisonError::into_inner).next();
    workspace.par_chunks_exact_mut(accumulator_words).take(rayon::current_num_threads()).for_each(|workspace| {
        workspace.fill(0);
        let (bitmap, sums) = workspace.split_at_mut(bitmap_words);
        let mut accumulator = RowAccumulator { bitmap, sums: bytemuck::cast_slice_mut(sums) };
        std::iter::from_fn(&next_task).for_each(|task| run_task(&mut accumulator, task));
    });
}

/// One thread's dense accumulator: a bitmap of the columns touched, and their sums. Both are all zeros between rows.
struct RowAccumulator<'a> {
    bitmap: &'a mut [u64],
    sums: &'a mut [f64],
}

impl RowAccumulator<'_> {
    /// Accumulates one row of the product, or without `HAS_VALUES` only marks its columns. Then calls `consume_word`
    /// for each nonzero word of the bitmap, in order, with the word's first column, the word, and the sums from that
    /// column on. `consume_word` must reset those sums to zero.
    fn sum_row<const HAS_VALUES: bool>(
        &mut self,
        [left, right]: &[SparseRowsRef; 2],
        row: usize,
        mut consume_word: impl FnMut(usize, u64, &mut [f64]),
    ) {
        let ((right_rows, left_values), span_columns) = (left.row(row), self.sums.len());
        for span_start in (0..right.columns).step_by(span_columns) {
            // A second-level bitmap with one bit per word of `bitmap`, so that a short row need not scan every word.
            let mut nonzero_words = [0_u64; MAX_BITMAP_WORDS / 64];
            for (&right_row, &left_value) in right_rows.iter().zip(left_values) {
                let (indices, values) = right.row(right_row as usize);
                let first_offset =
                    if span_start > 0 { indices.partition_point(|&index| (index as usize) < span_start) } else { 0 };
                for offset in first_offset..indices.len() {
                    let column_in_span = indices[offset] as usize - span_start;
                    if column_in_span >= span_columns {
                        break;
                    }
                    self.bitmap[column_in_span / 64] |= 1 << (column_in_span % 64);
                    // One word of `nonzero_words` covers 64 words of the bitmap, or 4,096 columns.
                    nonzero_words[column_in_span / 4096] |= 1 << (column_in_span / 64 % 64);
                    if HAS_VALUES {
                        self.sums[column_in_span] += f64::from(left_value) * f64::from(values[offset]);
                    }
                }
            }
            for (first_word, &nonzero_word_bits) in (0..self.bitmap.len()).step_by(64).zip(&nonzero_words) {
                for word_index in set_bits(nonzero_word_bits).map(|bit| first_word + bit) {
                    consume_word(
                        span_start + 64 * word_index,
                        std::mem::take(&mut self.bitmap[word_index]),
                        &mut self.sums[64 * word_index..],
                    );
                }
            }
        }
    }
}

/// The positions of the set bits, lowest first.
fn set_bits(mut word: u64) -> impl Iterator<Item = usize> {
    std::iter::from_fn(move || {
        let lowest = (word != 0).then_some(word.trailing_zeros() as usize)?;
        word &= word - 1;
        Some(lowest)
    })
}
