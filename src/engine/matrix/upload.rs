//! Validates a matrix on the host, and copies it to the device.

use rayon::prelude::*;

use super::rows::SparseRowsRef;
use super::storage::{MatrixStorage, MaxLengths};
use super::{Engine, Matrix, dense_bytes, sparse_bytes};
use crate::engine::memory::Purpose;
use crate::support::error::{Error, Result};
use crate::support::units;

/// Indices within a row or column are 32-bit, and this limit lets a loop counter pass the last index without
/// overflowing.
const MAX_DIMENSION: usize = i32::MAX as usize;
/// The maximum number of counters used to count each column's nonzeros. If there are more columns, several share a
/// counter, which still gives an upper bound on the longest column.
const MAX_COLUMN_COUNTERS: usize = 1 << 22;

impl Engine {
    /// Copies a dense matrix to the device. `values` must be finite, and in row-major order.
    pub fn dense(&self, rows: usize, columns: usize, values: &[f32]) -> Result<Matrix> {
        check_shape(rows, columns)?;
        if values.len() != rows * columns {
            let (expected_count, given_count) = (rows * columns, values.len());
            return Err(Error::input(format!(
                "a {rows} × {columns} matrix has {expected_count} values, but {given_count} were given"
            )));
        }
        check_finite(values)?;
        self.check_fits(dense_bytes(rows, columns), || format!("a dense {rows} × {columns} matrix"))?;
        // Memory is accounted by purpose. A dense matrix is counted with the factors of recommenders.
        let mut matrix = self.zeros(Purpose::Factors, rows, columns)?;
        matrix.write(values)?;
        Ok(matrix)
    }

    /// Copies a CSR matrix to the device. Row `r` is the range `starts[r]..starts[r + 1]` of `indices`, which must
    /// be ascending column numbers, and of `values`, which must be finite. For a CSC matrix, pass its arrays
    /// unchanged and use [`Matrix::t`].
    pub fn sparse(&self, columns: usize, starts: &[u64], indices: &[u32], values: &[f32]) -> Result<Matrix> {
        if indices.len() != values.len() {
            return Err(Error::input(format!("there are {} indices but {} values", indices.len(), values.len())));
        }
        if starts.first() != Some(&0) || starts.last() != Some(&(values.len() as u64)) || !starts.is_sorted() {
            return Err(Error::input(format!("starts must ascend from 0 to {}, the number of values", values.len())));
        }
        let csr = SparseRowsRef { columns, starts, indices, values };
        let is_invalid = |&row: &usize| {
            let (indices, _) = csr.row(row);
            !indices.is_sorted_by(|a, b| a < b) || indices.last().is_some_and(|&last| last as usize >= columns)
        };
        if let Some(row) = (0..csr.row_count()).into_par_iter().find_first(is_invalid) {
            return Err(Error::input(format!(
                "row {row}'s indices must ascend, with no repeats, and be under {columns}"
            )));
        }
        check_finite(values)?;
        self.check_fits(sparse_bytes(csr.row_count(), values.len()), || {
            format!("a sparse {} × {columns} matrix", csr.row_count())
        })?;

        let mut column_lengths = vec![0_u64; columns.min(MAX_COLUMN_COUNTERS)];
        indices.iter().for_each(|&index| column_lengths[index as usize % MAX_COLUMN_COUNTERS] += 1);
        let longest_row = starts.windows(2).map(|pair| pair[1] - pair[0]).max().unwrap_or(0);
        let longest_column = column_lengths.into_iter().max().unwrap_or(0).min(csr.row_count() as u64);
        // A sparse matrix is counted with the user-item pairs of recommenders.
        self.upload_sparse(
            Purpose::Pairs,
            csr,
            MaxLengths { row: longest_row as usize, column: longest_column as usize },
        )
    }

    /// Uploads a sparse matrix without validating it. The longest row and column are not measured, but assumed to be
    /// completely full. So [`Engine::estimate`] would greatly overestimate a sparse product with this matrix.
    pub(crate) fn upload_without_validation(&self, purpose: Purpose, csr: SparseRowsRef) -> Result<Matrix> {
        self.upload_sparse(purpose, csr, MaxLengths { row: csr.columns, column: csr.row_count() })
    }

    pub(crate) fn zeros(&self, purpose: Purpose, rows: usize, columns: usize) -> Result<Matrix> {
        let storage = MatrixStorage::Dense(self.ops.allocate(purpose, dense_bytes(rows, columns))?);
        Ok(Matrix { rows, columns, storage, engine_id: self.engine_id.clone() })
    }

    fn upload_sparse(&self, purpose: Purpose, csr: SparseRowsRef, max_lengths: MaxLengths) -> Result<Matrix> {
        check_shape(csr.row_count(), csr.columns)?;
        let mut sparse = self.allocate_csr(purpose, csr.row_count(), csr.columns, csr.indices.len())?;
        sparse.starts.write(bytemuck::cast_slice(csr.starts))?;
        sparse.indices.write(csr.indices)?;
        sparse.values.write(bytemuck::cast_slice(csr.values))?;
        Ok(self.wrap_sparse(sparse, max_lengths))
    }
}

fn check_shape(rows: usize, columns: usize) -> Result<()> {
    if rows.max(columns) > MAX_DIMENSION {
        let max_dimension = units::count(MAX_DIMENSION as u64);
        return Err(Error::input(format!(
            "a matrix has at most {max_dimension} rows and columns, and this is {rows} × {columns}"
        )));
    }
    Ok(())
}

fn check_finite(values: &[f32]) -> Result<()> {
    match values.par_iter().position_first(|value| !value.is_finite()) {
        Some(position) => {
            Err(Error::input(format!("value {position} is {}, and a matrix's values must be finite", values[position])))
        }
        None => Ok(()),
    }
}
