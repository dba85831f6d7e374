//! Implements the matrix operations on a GPU, by launching the kernels in `kernels/matrix/`.

pub mod dense;
pub mod mixed;
pub mod sparse;
pub mod transpose;

use bytemuck::{Pod, Zeroable};

use super::driver::{Buffer, ConstPtr, Ptr};
use super::kernels::{DenseKernels, ElementwiseKernels, MixedKernels, SparseKernels, TransposeKernels};
use super::{Cuda, Gpu};
use crate::engine::matrix::ProductKind;
use crate::engine::matrix::device::{DenseOutput, DeviceArray, DeviceCsr, DeviceDense, Entry, MatrixDevice, MatrixOps};
use crate::engine::memory::{Ledger, Purpose};
use crate::support::error::Result;

/// The size of the accumulator for each value of a sparse result, which is a 64-bit integer.
pub const ACCUMULATOR_BYTES: u64 = 8;

/// A warp has 2^5 lanes.
const WARP_LANES_LOG2: u32 = 5;

struct Kernels {
    dense: DenseKernels,
    elementwise: ElementwiseKernels,
    /// For a sparse matrix times a dense one.
    mixed: MixedKernels,
    sparse: SparseKernels,
    transpose: TransposeKernels,
}

impl MatrixDevice for Cuda {
    fn matrix_ops(&self, ledger: &Ledger, work_space_bytes: u64) -> Result<Box<dyn MatrixOps>> {
        let (gpu, modules) = (self.for_run(ledger), &self.modules);
        let kernels = Kernels {
            dense: modules.kernels()?,
            elementwise: modules.kernels()?,
            mixed: modules.kernels()?,
            sparse: modules.kernels()?,
            transpose: modules.kernels()?,
        };
        Ok(Box::new(CudaMatrixOps {
            work_space: gpu.zeroed(Purpose::Products, work_space_bytes as usize / size_of::<u32>())?,
            gpu,
            kernels,
        }))
    }
}

impl DeviceArray for Buffer<u32> {
    fn write(&mut self, words: &[u32]) -> Result<()> {
        Buffer::write(self, 0, words)
    }

    fn read(&self, first_word: usize, words: &mut [u32]) -> Result<()> {
        self.read_into(first_word, words)
    }
}

/// The device address of an array. Arrays are untyped, so the caller chooses the element type.
fn device_address<T>(array: &dyn DeviceArray) -> Result<Ptr<T>> {
    Ok(array.downcast::<Buffer<u32>>()?.at(0).cast())
}

/// The exponent of the smallest power of two that is at least `count`.
fn ceil_log2(count: usize) -> u32 {
    count.next_power_of_two().ilog2()
}

/// A sparse matrix in compressed sparse row (CSR) form.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct CsrView {
    /// The row offsets into `indices` (the column indices) and `values`.
    starts: ConstPtr<u64>,
    indices: ConstPtr<u32>,
    values: ConstPtr<f32>,
    nonzeros: u64,
    rows: u32,
    columns: u32,
}

impl CsrView {
    fn of(matrix: &DeviceCsr) -> Result<Self> {
        Ok(Self {
            starts: device_address(matrix.starts.as_ref())?,
            indices: device_address(matrix.indices.as_ref())?,
            values: device_address(matrix.values.as_ref())?,
            nonzeros: matrix.nonzeros as u64,
            rows: matrix.rows as u32,
            columns: matrix.columns as u32,
        })
    }

    /// The mean number of nonzeros in a row, rounded up and at least 1.
    fn mean_row_length(&self) -> usize {
        self.nonzeros.div_ceil(self.rows.into()).max(1) as usize
    }

    /// The number of chunks of 2^`chunk_log2` nonzeros.
    fn chunk_count(&self, chunk_log2: u32) -> usize {
        self.nonzeros.div_ceil(1 << chunk_log2) as usize
    }
}

/// A dense matrix at a device address.
#[derive(Clone, Copy)]
pub struct DenseView {
    pub address: Ptr<f32>,
    pub rows: usize,
    pub columns: usize,
    /// The strides from one row to the next, and from one column to the next. One of them is 1.
    pub strides: (usize, usize),
}

impl DenseView {
    fn of(matrix: DeviceDense) -> Result<Self> {
        Ok(Self {
            address: device_address(matrix.values)?,
            rows: matrix.rows,
            columns: matrix.columns,
            strides: matrix.strides(),
        })
    }

    fn of_output(DenseOutput { values, is_transposed }: DenseOutput, rows: usize, columns: usize) -> Result<Self> {
        Self::of(DeviceDense { values, rows, columns, is_transposed })
    }

    pub fn transposed(self) -> Self {
        Self { rows: self.columns, columns: self.rows, strides: (self.strides.1, self.strides.0), ..self }
    }

    /// The address of the first value in `column`.
    fn column_address(&self, column: usize) -> Ptr<f32> {
        let (_, column_stride) = self.strides;
        self.address.add(column * column_stride)
    }
}

struct CudaMatrixOps {
    gpu: Gpu,
    kernels: Kernels,
    /// Scratch memory of a fixed size, which every operation uses in turn.
    work_space: Buffer<u32>,
}

impl MatrixOps for CudaMatrixOps {
    fn allocate(&self, purpose: Purpose, bytes: u64) -> Result<Box<dyn DeviceArray>> {
        Ok(Box::new(self.gpu.zeroed::<u32>(purpose, bytes as usize / size_of::<u32>())?))
    }

    fn multiply_dense(
        &mut self,
        product_kind: ProductKind,
        left: DeviceDense,
        right: DeviceDense,
        result: DenseOutput,
    ) -> Result<()> {
        let result = DenseView::of_output(result, left.rows, right.columns)?;
        self.kernels.dense.multiply(
            product_kind,
            [DenseView::of(left)?, DenseView::of(right)?],
            result,
            &self.work_space,
        )
    }

    fn multiply_sparse_dense(&mut self, left: &DeviceCsr, right: DeviceDense, result: DenseOutput) -> Result<()> {
        let result = DenseView::of_output(result, left.rows, right.columns)?;
        self.kernels.mixed.multiply(CsrView::of(left)?, DenseView::of(right)?, result, &self.work_space)
    }

    fn transpose(&mut self, matrix: &DeviceCsr, result: &mut DeviceCsr) -> Result<()> {
        self.kernels.transpose.transpose(CsrView::of(matrix)?, CsrView::of(result)?, &self.work_space)
    }

    fn count_product_nonzeros(
        &mut self,
        left: &DeviceCsr,
        right: &DeviceCsr,
        starts: &mut dyn DeviceArray,
    ) -> Result<()> {
        self.kernels.sparse.count_nonzeros(
            [CsrView::of(left)?, CsrView::of(right)?],
            device_address(starts)?,
            &self.work_space,
        )?;
        // `starts` now holds row lengths. The kernel that turns them into offsets is shared with transposition.
        self.kernels.transpose.lengths_to_starts(device_address(starts)?, left.rows)
    }

    fn accumulator_bytes(&self) -> u64 {
        ACCUMULATOR_BYTES
    }

    /// The numeric phase of a sparse product: writes the column indices and values of `result`.
    fn fill_product(
        &mut self,
        product_kind: ProductKind,
        operands: [&DeviceCsr; 2],
        result: &mut DeviceCsr,
        accumulators: &mut dyn DeviceArray,
    ) -> Result<()> {
        let (operands, is_symmetric) =
            ([CsrView::of(operands[0])?, CsrView::of(operands[1])?], product_kind == ProductKind::Symmetric);
        self.kernels.sparse.fill_values(
            operands,
            is_symmetric,
            CsrView::of(result)?,
            device_address(accumulators)?,
            &self.work_space,
        )
    }

    /// Writes each row's `count` largest values to `result_keys`. A key packs a value and its index.
    fn keep_largest_in_rows(
        &mut self,
        matrix: &DeviceCsr,
        count: usize,
        result_keys: &mut dyn DeviceArray,
    ) -> Result<()> {
        self.kernels
            .sparse
            .keep_largest
            .launch((matrix.rows, 1), (CsrView::of(matrix)?, count as u32, device_address(result_keys)?))
    }

    fn keep_largest_in_columns(
        &mut self,
        matrix: DeviceDense,
        row_biases: &dyn DeviceArray,
        count: usize,
        result_keys: &mut dyn DeviceArray,
    ) -> Result<()> {
        let (rows, columns) = (matrix.rows as u32, matrix.columns as u32);
        let arguments = (
            device_address(matrix.values)?,
            device_address(row_biases)?,
            rows,
            columns,
            count as u32,
            device_address(result_keys)?,
        );
        self.kernels.sparse.keep_largest_in_columns.launch((matrix.columns, 1), arguments)
    }

    fn clear(&mut self, values: &mut dyn DeviceArray, count: usize) -> Result<()> {
        values.downcast_mut::<Buffer<u32>>()?.fill(0..count, 0)
    }

    fn set_entries(&mut self, values: &mut dyn DeviceArray, columns: usize, entries: &[Entry]) -> Result<()> {
        let kernel = &self.kernels.elementwise.set_entries;
        // The entries pass through the work space. Reusing it is safe, because the stream runs each copy after the
        // previous kernel.
        for entries in entries.chunks(self.work_space.len() * size_of::<u32>() / size_of::<Entry>()) {
            self.work_space.write(0, bytemuck::cast_slice(entries))?;
            let arguments = (self.work_space.at(0), entries.len() as u32, columns as u32, device_address(values)?);
            kernel.launch((kernel.grid_stride_blocks(entries.len(), /* grid_height */ 1), 1), arguments)?;
        }
        Ok(())
    }

    fn scale_and_add(
        &mut self,
        values: &mut dyn DeviceArray,
        scale: f32,
        addends: &dyn DeviceArray,
        count: usize,
    ) -> Result<()> {
        let kernel = &self.kernels.elementwise.scale_and_add;
        kernel.launch(
            (kernel.grid_stride_blocks(count, /* grid_height */ 1), 1),
            (device_address(values)?, scale, device_address(addends)?, count as u64),
        )
    }

    fn synchronize(&self) -> Result<()> {
        self.gpu.stream.finish()
    }
}
