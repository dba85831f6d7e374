//! Sparse × dense products. The rows are split recursively into two parts with about as many nonzeros each, until a
//! task is small. A long row's nonzeros are also halved recursively. This is pairwise summation, so it keeps the row's
//! sum accurate.

use faer::MatMut;
use multiversion::multiversion;

use crate::engine::matrix::rows::SparseRowsRef;

/// The maximum number of columns that are summed at once.
const MAX_PANEL_COLUMNS: usize = 256;
/// A task is split if its number of rows plus its number of nonzeros exceeds this. A single row is split if it has more
/// nonzeros than this.
const MAX_TASK_SIZE: usize = 4096;

/// A strided view of a range of a dense matrix's columns.
#[derive(Clone, Copy)]
pub struct Panel<'a> {
    values: &'a [f32],
    columns: usize,
    row_stride: usize,
    column_stride: usize,
}

impl<'a> Panel<'a> {
    pub fn new(values: &'a [f32], columns: usize, (row_stride, column_stride): (usize, usize)) -> Self {
        Self { values, columns, row_stride, column_stride }
    }

    fn split_at_column(self, column: usize) -> (Self, Self) {
        let remainder =
            Self { values: &self.values[column * self.column_stride..], columns: self.columns - column, ..self };
        (Self { columns: column, ..self }, remainder)
    }
}

/// Fills `result` with rows of `left` × `right`, starting at `first_row`.
pub fn multiply(left: &SparseRowsRef, first_row: usize, right: Panel, mut result: MatMut<f32>) {
    let starts = &left.starts[first_row..=first_row + result.nrows()];
    let (first_nonzero, nonzero_count) = (starts[0], starts[result.nrows()] - starts[0]);
    if right.columns > MAX_PANEL_COLUMNS {
        // The split is at a multiple of 16 columns, because 16 `f32`s fill a cache line.
        let half = (right.columns / 2).next_multiple_of(16);
        let ((first_panel, second_panel), (first_result, second_result)) =
            (right.split_at_column(half), result.split_at_col_mut(half));
        rayon::join(
            || multiply(left, first_row, first_panel, first_result),
            || multiply(left, first_row, second_panel, second_result),
        );
    } else if result.nrows() > 1 && nonzero_count as usize + result.nrows() > MAX_TASK_SIZE {
        let middle_row = starts.partition_point(|&start| start < first_nonzero + nonzero_count / 2);
        // Each half keeps at least an eighth of the rows, so that empty rows cannot make the recursion deep.
        let min_rows = result.nrows().div_ceil(8);
        let middle_row = middle_row.clamp(min_rows, result.nrows() - min_rows);
        let (upper_rows, lower_rows) = result.split_at_row_mut(middle_row);
        rayon::join(
            || multiply(left, first_row, right, upper_rows),
            || multiply(left, first_row + middle_row, right, lower_rows),
        );
    } else {
        let sums = &mut [0.0; MAX_PANEL_COLUMNS][..right.columns];
        for row in 0..result.nrows() {
            sum_row(left.row(first_row + row), right, sums);
            sums.iter().enumerate().for_each(|(column, &sum)| result[(row, column)] = sum);
        }
    }
}

/// Sets `sums` to the product of one sparse row and `right`.
fn sum_row((indices, values): (&[u32], &[f32]), right: Panel, sums: &mut [f32]) {
    if indices.len() <= MAX_TASK_SIZE {
        return sum_sequentially(indices, values, right, sums);
    }
    let (half, second_half_sums) = (indices.len() / 2, &mut [0.0; MAX_PANEL_COLUMNS][..right.columns]);
    rayon::join(
        || sum_row((&indices[..half], &values[..half]), right, sums),
        || sum_row((&indices[half..], &values[half..]), right, second_half_sums),
    );
    sums.iter_mut().zip(&*second_half_sums).for_each(|(sum, addend)| *sum += addend);
}

#[multiversion(targets("x86_64+avx2"))]
fn sum_sequentially(indices: &[u32], values: &[f32], right: Panel, sums: &mut [f32]) {
    let is_column_major = right.row_stride == 1;
    if is_column_major {
        for (column, sum) in sums.iter_mut().enumerate() {
            let column = &right.values[column * right.column_stride..];
            *sum = indices.iter().zip(values).fold(0.0, |sum, (&index, value)| sum + value * column[index as usize]);
        }
        return;
    }
    sums.fill(0.0);
    for (&index, value) in indices.iter().zip(values) {
        for (sum, right_value) in sums.iter_mut().zip(&right.values[index as usize * right.row_stride..]) {
            *sum += value * right_value;
        }
    }
}
