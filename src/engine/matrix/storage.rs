//! Matrices in the memory of a device, and the operands that refer to them.

use std::fmt;
use std::rc::Rc;

use bytemuck::Pod;

use super::device::{DeviceArray, DeviceCsr, DeviceDense};
use super::{dense_bytes, sparse_bytes};
use crate::support::error::{Error, Result};
use crate::support::units;

/// A dense or sparse matrix on an [`Engine`](super::Engine)'s device. Dropping it frees its memory there.
pub struct Matrix {
    pub(super) rows: usize,
    pub(super) columns: usize,
    pub(super) storage: MatrixStorage,
    /// Identifies the engine that owns the matrix. Ids are compared by address.
    pub(super) engine_id: Rc<()>,
}

pub(super) enum MatrixStorage {
    Dense(Box<dyn DeviceArray>),
    Sparse(DeviceCsr, MaxLengths),
}

/// Upper bounds on the nonzeros in any one row, and in any one column, of a sparse matrix.
#[derive(Clone, Copy, Default)]
pub(super) struct MaxLengths {
    pub row: usize,
    pub column: usize,
}

impl MaxLengths {
    pub fn transposed(self) -> Self {
        Self { row: self.column, column: self.row }
    }
}

/// A matrix's values on the host.
#[derive(Debug, Clone, PartialEq)]
#[non_exhaustive]
pub enum Contents {
    /// The values, in row-major order.
    Dense(Vec<f32>),
    /// CSR, as [`Engine::sparse`](super::Engine::sparse) takes it. If the terms of one of a product's values cancel
    /// out, that value is stored as an explicit 0.
    Sparse {
        /// Where each row begins in `indices` and `values`, and then where the last row ends.
        starts: Vec<u64>,
        /// Each value's column.
        indices: Vec<u32>,
        /// The stored values, row by row.
        values: Vec<f32>,
    },
}

impl Matrix {
    /// Rows and columns.
    pub fn shape(&self) -> (usize, usize) {
        (self.rows, self.columns)
    }

    /// The matrix as a transposed operand. Nothing is copied.
    pub fn t(&self) -> Operand<'_> {
        Operand::from(self).transpose()
    }

    /// Copies the matrix to the host.
    pub fn read(&self) -> Result<Contents> {
        Ok(match &self.storage {
            MatrixStorage::Dense(_) => Contents::Dense(self.read_values()?),
            MatrixStorage::Sparse(sparse, _) => Contents::Sparse {
                starts: download(sparse.starts.as_ref(), self.rows + 1)?,
                indices: download(sparse.indices.as_ref(), sparse.nonzeros)?,
                values: self.read_values()?,
            },
        })
    }

    /// Copies the stored values to the host.
    pub(crate) fn read_values(&self) -> Result<Vec<f32>> {
        match &self.storage {
            MatrixStorage::Dense(values) => download(values.as_ref(), self.rows * self.columns),
            MatrixStorage::Sparse(sparse, _) => download(sparse.values.as_ref(), sparse.nonzeros),
        }
    }

    /// Overwrites the first `new_values.len()` stored values.
    pub(crate) fn write(&mut self, new_values: &[f32]) -> Result<()> {
        let (MatrixStorage::Dense(values) | MatrixStorage::Sparse(DeviceCsr { values, .. }, _)) = &mut self.storage;
        values.write(bytemuck::cast_slice(new_values))
    }

    /// The number of nonzeros of a sparse matrix, or of all the values of a dense one.
    pub(crate) fn stored_value_count(&self) -> usize {
        match &self.storage {
            MatrixStorage::Dense(_) => self.rows * self.columns,
            MatrixStorage::Sparse(sparse, _) => sparse.nonzeros,
        }
    }

    pub(crate) fn bytes(&self) -> u64 {
        match &self.storage {
            MatrixStorage::Dense(_) => dense_bytes(self.rows, self.columns),
            MatrixStorage::Sparse(sparse, _) => sparse_bytes(self.rows, sparse.nonzeros),
        }
    }
}

impl fmt::Debug for Matrix {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        Operand::from(self).fmt(formatter)
    }
}

/// Copies the first `count` values of a device array to the host.
pub(super) fn download<Value: Pod>(array: &dyn DeviceArray, count: usize) -> Result<Vec<Value>> {
    let mut values = bytemuck::try_zeroed_vec(count).map_err(|()| {
        let size = units::bytes((count * size_of::<Value>()) as u64);
        Error::device(format!("the host has no room for {size} of a matrix"))
    })?;
    array.read(0, bytemuck::cast_slice_mut(&mut values))?;
    Ok(values)
}

/// A matrix as it is (`&matrix`) or transposed (`matrix.t()`).
#[derive(Clone, Copy)]
pub struct Operand<'a> {
    pub(crate) matrix: &'a Matrix,
    pub(super) is_transposed: bool,
}

impl<'a> From<&'a Matrix> for Operand<'a> {
    fn from(matrix: &'a Matrix) -> Self {
        Self { matrix, is_transposed: false }
    }
}

impl<'a> Operand<'a> {
    pub(super) fn transpose(self) -> Self {
        Self { is_transposed: !self.is_transposed, ..self }
    }

    pub(super) fn rows(self) -> usize {
        if self.is_transposed { self.matrix.columns } else { self.matrix.rows }
    }

    pub(super) fn columns(self) -> usize {
        self.transpose().rows()
    }

    pub(crate) fn is_sparse(self) -> bool {
        matches!(self.matrix.storage, MatrixStorage::Sparse(..))
    }

    /// An upper bound on the values stored in one row.
    pub(super) fn max_row_length(self) -> usize {
        match self.matrix.storage {
            MatrixStorage::Dense(_) => self.columns(),
            MatrixStorage::Sparse(_, max_lengths) if self.is_transposed => max_lengths.column,
            MatrixStorage::Sparse(_, max_lengths) => max_lengths.row,
        }
    }

    /// This operand as a device takes it. `values` must be the storage of its matrix, which must be dense.
    pub(super) fn as_dense(self, values: &'a dyn DeviceArray) -> DeviceDense<'a> {
        DeviceDense { values, rows: self.rows(), columns: self.columns(), is_transposed: self.is_transposed }
    }
}

impl fmt::Debug for Operand<'_> {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        let [rows, columns] = [self.rows(), self.columns()].map(|count| units::count(count as u64));
        write!(formatter, "{} {rows} × {columns}", if self.is_sparse() { "sparse" } else { "dense" })
    }
}
