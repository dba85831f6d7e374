//! Matrix products on the CPU. The order in which terms are summed never depends on the number of threads, so results
//! are exactly reproducible.

pub mod dense;
mod elementwise;
mod largest;
mod sparse;
mod sparse_dense;

use bytemuck::Pod;
use faer::{MatMut, MatRef};

use super::Cpu;
use super::buffer::Buffer;
use crate::engine::matrix::ProductKind;
use crate::engine::matrix::device::{DenseOutput, DeviceArray, DeviceCsr, DeviceDense, Entry, MatrixDevice, MatrixOps};
use crate::engine::matrix::rows::SparseRowsRef;
use crate::engine::memory::{Ledger, Purpose};
use crate::support::error::Result;

impl MatrixDevice for Cpu {
    fn matrix_ops(&self, ledger: &Ledger, workspace_bytes: u64) -> Result<Box<dyn MatrixOps>> {
        let workspace = Buffer::zeroed(ledger, Purpose::Products, workspace_bytes as usize / size_of::<u64>())?;
        Ok(Box::new(CpuMatrixOps { ledger: ledger.clone(), workspace }))
    }
}

/// Arrays of every type are stored as `u64`s, so that they are aligned for the widest type, and are cast when used.
impl DeviceArray for Buffer<u64> {
    fn write(&mut self, words: &[u32]) -> Result<()> {
        as_slice_mut(self, words.len()).map(|storage| storage.copy_from_slice(words))
    }

    fn read(&self, first_word: usize, words: &mut [u32]) -> Result<()> {
        as_slice(self, first_word + words.len()).map(|storage| words.copy_from_slice(&storage[first_word..]))
    }
}

fn as_slice<Value: Pod>(array: &dyn DeviceArray, len: usize) -> Result<&[Value]> {
    Ok(&bytemuck::cast_slice(array.downcast::<Buffer<u64>>()?)[..len])
}

fn as_slice_mut<Value: Pod>(array: &mut dyn DeviceArray, len: usize) -> Result<&mut [Value]> {
    Ok(&mut bytemuck::cast_slice_mut(array.downcast_mut::<Buffer<u64>>()?)[..len])
}

fn csr_view(matrix: &DeviceCsr) -> Result<SparseRowsRef<'_>> {
    Ok(SparseRowsRef {
        columns: matrix.columns,
        starts: as_slice(matrix.starts.as_ref(), matrix.rows + 1)?,
        indices: as_slice(matrix.indices.as_ref(), matrix.nonzeros)?,
        values: as_slice(matrix.values.as_ref(), matrix.nonzeros)?,
    })
}

/// The matrix's row starts, column indices and values.
fn csr_arrays_mut(matrix: &mut DeviceCsr) -> Result<(&mut [u64], &mut [u32], &mut [f32])> {
    Ok((
        as_slice_mut(matrix.starts.as_mut(), matrix.rows + 1)?,
        as_slice_mut(matrix.indices.as_mut(), matrix.nonzeros)?,
        as_slice_mut(matrix.values.as_mut(), matrix.nonzeros)?,
    ))
}

fn dense_view(DeviceDense { values, rows, columns, is_transposed }: DeviceDense<'_>) -> Result<MatRef<'_, f32>> {
    let from_slice = if is_transposed { MatRef::from_column_major_slice } else { MatRef::from_row_major_slice };
    Ok(from_slice(as_slice(values, rows * columns)?, rows, columns))
}

fn dense_view_mut(
    DenseOutput { values, is_transposed }: DenseOutput<'_>,
    rows: usize,
    columns: usize,
) -> Result<MatMut<'_, f32>> {
    let values = as_slice_mut(values, rows * columns)?;
    Ok(match is_transposed {
        true => MatMut::from_column_major_slice_mut(values, rows, columns),
        false => MatMut::from_column_major_slice_mut(values, columns, rows).transpose_mut(),
    })
}

struct CpuMatrixOps {
    ledger: Ledger,
    /// Scratch space for the products.
    workspace: Buffer<u64>,
}

impl MatrixOps for CpuMatrixOps {
    fn allocate(&self, purpose: Purpose, bytes: u64) -> Result<Box<dyn DeviceArray>> {
        Ok(Box::new(Buffer::<u64>::zeroed(&self.ledger, purpose, bytes as usize / size_of::<u64>())?))
    }

    fn multiply_dense(
        &mut self,
        kind: ProductKind,
        left: DeviceDense,
        right: DeviceDense,
        result: DenseOutput,
    ) -> Result<()> {
        let (result, workspace) =
            (dense_view_mut(result, left.rows, right.columns)?, bytemuck::cast_slice_mut(&mut self.workspace));
        let is_symmetric = kind == ProductKind::Symmetric;
        dense::multiply(dense_view(left)?, dense_view(right)?, result, is_symmetric, workspace);
        Ok(())
    }

    fn multiply_sparse_dense(&mut self, left: &DeviceCsr, right: DeviceDense, result: DenseOutput) -> Result<()> {
        let right_panel = sparse_dense::Panel::new(
            as_slice(right.values, right.rows * right.columns)?,
            right.columns,
            right.strides(),
        );
        sparse_dense::multiply(
            &csr_view(left)?,
            /* first_row */ 0,
            right_panel,
            dense_view_mut(result, left.rows, right.columns)?,
        );
        Ok(())
    }

    fn transpose(&mut self, matrix: &DeviceCsr, result: &mut DeviceCsr) -> Result<()> {
        let (starts, indices, values) = csr_arrays_mut(result)?;
        csr_view(matrix).map(|rows| rows.transpose_into(starts, indices, values))
    }

    fn count_product_nonzeros(
        &mut self,
        left: &DeviceCsr,
        right: &DeviceCsr,
        starts: &mut dyn DeviceArray,
    ) -> Result<()> {
        sparse::count_nonzeros(
            &[csr_view(left)?, csr_view(right)?],
            as_slice_mut(starts, left.rows + 1)?,
            &mut self.workspace,
        );
        Ok(())
    }

    /// A sparse product keeps its running sums in `workspace`, so it needs no extra bytes for each of its nonzeros.
    fn accumulator_bytes(&self) -> u64 {
        0
    }

    fn fill_product(
        &mut self,
        _kind: ProductKind,
        [left, right]: [&DeviceCsr; 2],
        result: &mut DeviceCsr,
        _accumulators: &mut dyn DeviceArray,
    ) -> Result<()> {
        let (starts, indices, values) = csr_arrays_mut(result)?;
        sparse::fill_values(&[csr_view(left)?, csr_view(right)?], starts, indices, values, &mut self.workspace);
        Ok(())
    }

    fn keep_largest_in_rows(&mut self, matrix: &DeviceCsr, count: usize, keys: &mut dyn DeviceArray) -> Result<()> {
        largest::keep_largest_in_rows(&csr_view(matrix)?, count, as_slice_mut(keys, matrix.rows * count)?);
        Ok(())
    }

    fn keep_largest_in_columns(
        &mut self,
        matrix: DeviceDense,
        row_biases: &dyn DeviceArray,
        count: usize,
        keys: &mut dyn DeviceArray,
    ) -> Result<()> {
        let (values, biases) =
            (as_slice(matrix.values, matrix.rows * matrix.columns)?, as_slice(row_biases, matrix.rows)?);
        largest::keep_largest_in_columns(values, biases, count, as_slice_mut(keys, matrix.columns * count)?);
        Ok(())
    }

    fn clear(&mut self, values: &mut dyn DeviceArray, count: usize) -> Result<()> {
        as_slice_mut(values, count).map(elementwise::clear)
    }

    fn set_entries(&mut self, values: &mut dyn DeviceArray, columns: usize, entries: &[Entry]) -> Result<()> {
        elementwise::set_entries(bytemuck::cast_slice_mut(values.downcast_mut::<Buffer<u64>>()?), columns, entries);
        Ok(())
    }

    fn scale_and_add(
        &mut self,
        values: &mut dyn DeviceArray,
        scale: f32,
        addends: &dyn DeviceArray,
        count: usize,
    ) -> Result<()> {
        elementwise::scale_and_add(as_slice_mut(values, count)?, scale, as_slice(addends, count)?);
        Ok(())
    }

    fn synchronize(&self) -> Result<()> {
        Ok(())
    }
}
