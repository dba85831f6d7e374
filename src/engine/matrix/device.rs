//! The traits that a device implements for matrix products. The matrix [`Engine`](super::Engine) requests every
//! allocation, so an operation allocates nothing itself. Sums have a fixed order on each device, but the order differs
//! between devices.

use std::any::Any;

use bytemuck::{Pod, Zeroable};

use super::ProductKind;
use crate::engine::memory::{Ledger, Purpose};
use crate::support::error::{Error, Result};

/// A device that can multiply matrices.
pub trait MatrixDevice {
    /// Creates the device's operations, and immediately reserves their work space in the memory ledger. The work space
    /// is the only scratch memory that the operations have of their own.
    fn matrix_ops(&self, ledger: &Ledger, work_space_bytes: u64) -> Result<Box<dyn MatrixOps>>;
}

/// Memory on one device, in 32-bit words.
pub trait DeviceArray: Any {
    fn write(&mut self, words: &[u32]) -> Result<()>;

    fn read(&self, first_word: usize, words: &mut [u32]) -> Result<()>;
}

impl dyn DeviceArray {
    /// Downcasts to the array type of the back end that allocated it.
    pub fn downcast<Concrete: DeviceArray>(&self) -> Result<&Concrete> {
        (self as &dyn Any).downcast_ref().ok_or_else(wrong_engine_error)
    }

    pub fn downcast_mut<Concrete: DeviceArray>(&mut self) -> Result<&mut Concrete> {
        (self as &mut dyn Any).downcast_mut().ok_or_else(wrong_engine_error)
    }
}

pub(super) fn wrong_engine_error() -> Error {
    Error::input(
        "a matrix belongs to another engine. Copy it to the host with `read`, and make it again on this engine",
    )
}

/// A dense operand. Its values are row-major, or column-major if it is transposed. `rows` and `columns` are its shape
/// after any transposition.
#[derive(Clone, Copy)]
pub struct DeviceDense<'a> {
    pub values: &'a dyn DeviceArray,
    pub rows: usize,
    pub columns: usize,
    pub is_transposed: bool,
}

impl DeviceDense<'_> {
    /// The strides, in values, from one row to the next and from one column to the next.
    pub fn strides(&self) -> (usize, usize) {
        if self.is_transposed { (1, self.rows) } else { (self.columns, 1) }
    }
}

/// The destination of a dense result. It is written row-major, or column-major if it is transposed.
pub struct DenseOutput<'a> {
    pub values: &'a mut dyn DeviceArray,
    pub is_transposed: bool,
}

/// A CSR matrix, with 64-bit row starts, and column indices that ascend within each row.
pub struct DeviceCsr {
    pub rows: usize,
    pub columns: usize,
    pub nonzeros: usize,
    /// The offset at which each row starts in `indices` and `values`, followed by the number of nonzeros.
    pub starts: Box<dyn DeviceArray>,
    pub indices: Box<dyn DeviceArray>,
    pub values: Box<dyn DeviceArray>,
}

/// One value of a dense matrix, with its position.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Entry {
    pub row: u32,
    pub column: u32,
    pub value: f32,
}

/// A device's matrix operations. No dimension is 0, and new arrays are zeroed. An operation may be asynchronous,
/// and [`MatrixOps::synchronize`] waits for it.
pub trait MatrixOps {
    /// `bytes` must be a multiple of eight. The memory ledger counts the array under `purpose`.
    fn allocate(&self, purpose: Purpose, bytes: u64) -> Result<Box<dyn DeviceArray>>;

    /// Dense × dense. The caller ensures that `right` has no more columns than `left` has rows.
    fn multiply_dense(
        &mut self,
        kind: ProductKind,
        left: DeviceDense,
        right: DeviceDense,
        result: DenseOutput,
    ) -> Result<()>;

    /// Sparse × dense.
    fn multiply_sparse_dense(&mut self, left: &DeviceCsr, right: DeviceDense, result: DenseOutput) -> Result<()>;

    /// Writes the transpose into `result`, which must be newly allocated.
    fn transpose(&mut self, matrix: &DeviceCsr, result: &mut DeviceCsr) -> Result<()>;

    /// The symbolic pass of sparse × sparse: writes the product's CSR row starts into `starts`, which must be newly
    /// allocated.
    fn count_product_nonzeros(
        &mut self,
        left: &DeviceCsr,
        right: &DeviceCsr,
        starts: &mut dyn DeviceArray,
    ) -> Result<()>;

    /// The size of one accumulator. [`MatrixOps::fill_product`] needs one for each nonzero of its result.
    fn accumulator_bytes(&self) -> u64;

    /// The numeric pass: writes the product's indices and values into newly allocated arrays. It must directly
    /// follow [`MatrixOps::count_product_nonzeros`].
    fn fill_product(
        &mut self,
        kind: ProductKind,
        operands: [&DeviceCsr; 2],
        result: &mut DeviceCsr,
        accumulators: &mut dyn DeviceArray,
    ) -> Result<()>;

    /// Writes each row's `count` largest values, in any order, into `keys`, which must be newly allocated. Each is
    /// written as a 64-bit [sort key](super::keys) that packs the value with its column index.
    fn keep_largest_in_rows(&mut self, matrix: &DeviceCsr, count: usize, keys: &mut dyn DeviceArray) -> Result<()>;

    /// As [`MatrixOps::keep_largest_in_rows`], but for each column of a row-major matrix. `row_biases[r]` is
    /// added to the values of row `r` before they are compared. Values that are not finite may be left out.
    fn keep_largest_in_columns(
        &mut self,
        matrix: DeviceDense,
        row_biases: &dyn DeviceArray,
        count: usize,
        keys: &mut dyn DeviceArray,
    ) -> Result<()>;

    /// Sets the first `count` values to 0.
    fn clear(&mut self, values: &mut dyn DeviceArray, count: usize) -> Result<()>;

    /// Writes entries into a row-major matrix. They must lie within it, at distinct positions.
    fn set_entries(&mut self, values: &mut dyn DeviceArray, columns: usize, entries: &[Entry]) -> Result<()>;

    /// Sets `values[i] = values[i] * scale + addends[i]` for each `i` below `count`.
    fn scale_and_add(
        &mut self,
        values: &mut dyn DeviceArray,
        scale: f32,
        addends: &dyn DeviceArray,
        count: usize,
    ) -> Result<()>;

    /// Waits for all the operations so far.
    fn synchronize(&self) -> Result<()>;
}
