//! The log by item rather than by user.

use rayon::prelude::*;

use super::Form;
use crate::data::SparseRows;
use crate::matrix::rows::Rows;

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

pub fn transpose(matrix: &SparseRows) -> SparseRows {
    let mut starts = vec![0; matrix.columns + 1];
    let (mut indices, mut values) = (vec![0; matrix.nonzeros()], vec![0.0; matrix.nonzeros()]);
    Rows::from(matrix).transpose_into(&mut starts, &mut indices, &mut values);
    SparseRows { columns: matrix.rows(), starts, indices, values }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn rows_become_columns_with_empty_ones_kept() {
        let matrix = SparseRows::from_rows(5, [vec![(1, 1.0), (3, 2.0)], vec![], vec![(0, 3.0), (3, 4.0)]]);
        let expected = [vec![(2, 3.0)], vec![(0, 1.0)], vec![], vec![(0, 2.0), (2, 4.0)], vec![]];
        assert_eq!(transpose(&matrix), SparseRows::from_rows(3, expected));
        assert_eq!(transpose(&transpose(&matrix)), matrix);
    }
}
