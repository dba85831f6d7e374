//! Runs matrix products on one device, within one memory budget.

use std::rc::Rc;

use rayon::prelude::*;

use super::device::{DenseOutput, DeviceArray, DeviceCsr, Entry, MatrixDevice, MatrixOps, wrong_engine_error};
use super::estimate::{CanonicalProduct, array_bytes};
use super::keys::{ScoredIndex, top_k_of_keys};
use super::storage::{MatrixStorage, MaxLengths, download};
use super::{Estimate, Matrix, Operand};
use crate::engine::memory::{Ledger, Purpose};
use crate::support::error::{Error, Result};
use crate::support::units;

/// An open device with a memory budget. The engine and its matrices must stay on the thread that opened the device.
pub struct Engine {
    pub(super) ops: Box<dyn MatrixOps>,
    /// The memory ledger, which counts allocations against the budget.
    ledger: Ledger,
    /// Shared with this engine's matrices, and compared by address to tell them from another engine's.
    pub(super) engine_id: Rc<()>,
}

impl Engine {
    /// The fixed work space that an engine holds from the start, within its budget.
    pub(crate) const WORK_SPACE_BYTES: u64 = 32 << 20;

    pub(crate) fn new(device: &dyn MatrixDevice, ledger: &Ledger, work_space_bytes: u64) -> Result<Self> {
        check_fits(ledger, work_space_bytes, || "the fixed work space of matrix products".to_owned())?;
        Ok(Self { ops: device.matrix_ops(ledger, work_space_bytes)?, ledger: ledger.clone(), engine_id: Rc::new(()) })
    }

    /// The memory that [`Engine::multiply`] would need. Nothing is computed or allocated.
    pub fn estimate<'a>(&self, left: impl Into<Operand<'a>>, right: impl Into<Operand<'a>>) -> Result<Estimate> {
        let canonical = self.canonical_product(left.into(), right.into())?;
        Ok(canonical.estimate(canonical.max_nonzeros(), self.ops.accumulator_bytes()))
    }

    /// Computes the product, and waits for it to finish. On one device, the result is exactly reproducible.
    ///
    /// A product that does not fit the budget is refused before it starts. The estimate for a sparse result is only an
    /// upper bound. So such a product's nonzeros are counted first, and it is refused only if the actual result would
    /// not fit.
    pub fn multiply<'a>(&mut self, left: impl Into<Operand<'a>>, right: impl Into<Operand<'a>>) -> Result<Matrix> {
        let (left, right) = (left.into(), right.into());
        let canonical = self.canonical_product(left, right)?;
        let describe_operation = || format!("{left:?} times {right:?}");
        // A sparse result's nonzeros are not counted yet, so this checks only the rest of the memory.
        self.check_fits(canonical.estimate(/* nonzeros */ 0, /* accumulator_bytes */ 0).bytes(), describe_operation)?;
        match (&canonical.left.matrix.storage, &canonical.right.matrix.storage) {
            (MatrixStorage::Sparse(left, _), MatrixStorage::Sparse(right, _)) => {
                self.sparse_product(canonical, left, right, &describe_operation)
            }
            _ => {
                let (rows, columns) = canonical.shape();
                let mut result = self.zeros(Purpose::Products, rows, columns)?;
                self.multiply_into(&mut result, left, right).map(|()| result)
            }
        }
    }

    /// Like [`Engine::multiply`], but replaces `result`. A dense result of the same shape reuses its memory, since
    /// allocating takes longer than a small product does.
    pub fn multiply_into<'a>(
        &mut self,
        result: &mut Matrix,
        left: impl Into<Operand<'a>>,
        right: impl Into<Operand<'a>>,
    ) -> Result<()> {
        let (left, right) = (left.into(), right.into());
        let canonical = self.canonical_product(left, right)?;
        let has_same_shape_and_engine =
            result.shape() == canonical.shape() && Rc::ptr_eq(&result.engine_id, &self.engine_id);
        // A canonical product is dense exactly when its right operand is.
        let (result_values, right_values) = match (&mut result.storage, &canonical.right.matrix.storage) {
            (MatrixStorage::Dense(result_values), MatrixStorage::Dense(right_values)) if has_same_shape_and_engine => {
                (result_values, right_values)
            }
            _ => return self.multiply(left, right).map(|product| *result = product),
        };
        // The result is already allocated, so only the product's temporary memory has to fit.
        self.check_fits(canonical.estimate(/* nonzeros */ 0, /* accumulator_bytes */ 0).work_bytes, || {
            format!("{left:?} times {right:?}")
        })?;
        let right = canonical.right.as_dense(right_values.as_ref());
        let output = DenseOutput { values: result_values.as_mut(), is_transposed: canonical.is_swapped };
        match &canonical.left.matrix.storage {
            // An empty sum is 0.
            _ if canonical.has_zero_dimension() => {
                output.values.write(&vec![0; canonical.left.rows() * right.columns])?
            }
            MatrixStorage::Dense(left) => {
                self.ops.multiply_dense(canonical.kind(), canonical.left.as_dense(left.as_ref()), right, output)?
            }
            MatrixStorage::Sparse(left, _) => {
                let transposed_copy = self.transposed_copy_if(canonical.left.is_transposed, left)?;
                self.ops.multiply_sparse_dense(transposed_copy.as_ref().unwrap_or(left), right, output)?;
            }
        }
        self.ops.synchronize()
    }

    /// The maximum memory that the engine has held on its device at once.
    pub fn peak_bytes(&self) -> u64 {
        self.ledger.usage().peak_bytes
    }

    /// The bytes of the budget that are not in use.
    pub(crate) fn free_bytes(&self) -> u64 {
        self.ledger.free_bytes()
    }

    /// The size of one accumulator. A sparse product needs one temporary accumulator for each of its nonzeros.
    pub(crate) fn accumulator_bytes(&self) -> u64 {
        self.ops.accumulator_bytes()
    }

    /// Makes a transposed copy of a sparse matrix. If many products use the transpose, this saves each from making its
    /// own copy.
    pub(crate) fn transposed(&mut self, purpose: Purpose, matrix: &Matrix) -> Result<Matrix> {
        // A sparse matrix carries `max_lengths`: upper bounds on the nonzeros in any one row and in any one column.
        let (sparse, max_lengths) = csr_and_max_lengths(matrix)?;
        self.transpose_csr(purpose, sparse)
            .map(|transposed_copy| self.wrap_sparse(transposed_copy, max_lengths.transposed()))
    }

    /// The `count` largest values in each row of a sparse matrix, with their column indices, largest first. The device
    /// packs each value and its index into a 64-bit sort key, so this needs `8 * count` bytes per row.
    pub(crate) fn largest_in_rows(&mut self, matrix: &Matrix, count: usize) -> Result<Vec<Vec<ScoredIndex>>> {
        let mut keys = self.ops.allocate(Purpose::Products, 8 * (matrix.rows * count) as u64)?;
        let (csr, _) = csr_and_max_lengths(matrix)?;
        self.ops.keep_largest_in_rows(csr, count, keys.as_mut())?;
        let keys: Vec<u64> = download(keys.as_ref(), matrix.rows * count)?;
        Ok(keys.par_chunks(count).map(|keys| top_k_of_keys(keys.to_vec(), count)).collect())
    }

    /// The `count` largest finite values in each column of a dense matrix, with their row indices, largest first. Each
    /// row's entry of `row_biases` is first added to the row's values, so a bias of negative infinity masks the row.
    /// This needs `8 * count` bytes per column.
    pub(crate) fn largest_in_columns(
        &mut self,
        matrix: &Matrix,
        row_biases: &Matrix,
        count: usize,
    ) -> Result<Vec<Vec<ScoredIndex>>> {
        if row_biases.shape() != (matrix.rows, 1) {
            return Err(Error::other(format!("{row_biases:?} does not have one offset for each row of {matrix:?}")));
        }
        let mut keys = self.ops.allocate(Purpose::Products, 8 * (matrix.columns * count) as u64)?;
        let dense = Operand::from(matrix).as_dense(dense_array(matrix)?);
        self.ops.keep_largest_in_columns(dense, dense_array(row_biases)?, count, keys.as_mut())?;
        let keys: Vec<u64> = download(keys.as_ref(), matrix.columns * count)?;
        let finite_largest = |keys: &[u64]| {
            let mut largest = top_k_of_keys(keys.to_vec(), count);
            largest.retain(|(_, value)| value.is_finite());
            largest
        };
        Ok(keys.par_chunks(count).map(finite_largest).collect())
    }

    /// Sets every value of a dense matrix to 0.
    pub(crate) fn clear(&mut self, matrix: &mut Matrix) -> Result<()> {
        let count = matrix.stored_value_count();
        self.ops.clear(dense_array_mut(matrix)?, count)
    }

    /// Overwrites some values of a dense matrix. The entries must be at distinct positions.
    pub(crate) fn set_entries(&mut self, matrix: &mut Matrix, entries: &[Entry]) -> Result<()> {
        let (rows, columns) = matrix.shape();
        if entries.iter().any(|entry| entry.row as usize >= rows || entry.column as usize >= columns) {
            return Err(Error::other(format!("an entry lies outside {matrix:?}")));
        }
        self.ops.set_entries(dense_array_mut(matrix)?, columns, entries)
    }

    /// Replaces a dense matrix with `scale * matrix + addend`.
    pub(crate) fn scale_and_add(&mut self, matrix: &mut Matrix, scale: f32, addend: &Matrix) -> Result<()> {
        if matrix.shape() != addend.shape() {
            return Err(Error::other(format!("cannot add {addend:?} to {matrix:?}")));
        }
        self.ops.scale_and_add(dense_array_mut(matrix)?, scale, dense_array(addend)?, addend.stored_value_count())
    }

    /// Checks the operands, and puts their product in the form that devices compute.
    fn canonical_product<'a>(&self, left: Operand<'a>, right: Operand<'a>) -> Result<CanonicalProduct<'a>> {
        let belongs_to_engine =
            [left, right].iter().all(|operand| Rc::ptr_eq(&operand.matrix.engine_id, &self.engine_id));
        if belongs_to_engine { CanonicalProduct::new(left, right) } else { Err(wrong_engine_error()) }
    }

    fn sparse_product(
        &mut self,
        canonical: CanonicalProduct,
        left: &DeviceCsr,
        right: &DeviceCsr,
        describe_operation: &dyn Fn() -> String,
    ) -> Result<Matrix> {
        let free_bytes_before_product = self.ledger.free_bytes();
        let max_lengths = canonical.max_lengths();
        if canonical.has_zero_dimension() {
            let (rows, columns) = canonical.shape();
            return self
                .allocate_csr(Purpose::Products, rows, columns, /* nonzeros */ 0)
                .map(|result| self.wrap_sparse(result, MaxLengths::default()));
        }
        let left_copy = self.transposed_copy_if(canonical.left.is_transposed, left)?;
        let right_copy = self.transposed_copy_if(canonical.right.is_transposed, right)?;
        let (left, right) = (left_copy.as_ref().unwrap_or(left), right_copy.as_ref().unwrap_or(right));

        // Arrays are addressed in 32-bit words, so each 64-bit CSR row start takes two. The last start is the number of
        // nonzeros.
        let (mut starts, mut last_start_words) = (self.allocate_words(2 * (left.rows + 1))?, [0; 2]);
        self.ops.count_product_nonzeros(left, right, starts.as_mut())?;
        starts.read(2 * left.rows, &mut last_start_words)?;
        let nonzeros = bytemuck::cast::<_, u64>(last_start_words) as usize;
        let needed_bytes = canonical.estimate(nonzeros, self.accumulator_bytes()).bytes();
        if needed_bytes > free_bytes_before_product {
            return Err(out_of_memory_error(
                &format!("{}, with {} nonzeros,", describe_operation(), units::count(nonzeros as u64)),
                needed_bytes,
                free_bytes_before_product,
            ));
        }

        let (indices, values) = (self.allocate_words(nonzeros)?, self.allocate_words(nonzeros)?);
        let mut result = DeviceCsr { rows: left.rows, columns: right.columns, nonzeros, starts, indices, values };
        let mut accumulators = self.ops.allocate(Purpose::Products, self.accumulator_bytes() * nonzeros as u64)?;
        self.ops.fill_product(canonical.kind(), [left, right], &mut result, accumulators.as_mut())?;
        drop(accumulators);
        let (result, max_lengths) = match canonical.is_swapped {
            true => (self.transpose_csr(Purpose::Products, &result)?, max_lengths.transposed()),
            false => (result, max_lengths),
        };
        self.ops.synchronize().map(|()| self.wrap_sparse(result, max_lengths))
    }

    fn transposed_copy_if(&mut self, is_needed: bool, matrix: &DeviceCsr) -> Result<Option<DeviceCsr>> {
        Ok(if is_needed { Some(self.transpose_csr(Purpose::Products, matrix)?) } else { None })
    }

    fn transpose_csr(&mut self, purpose: Purpose, matrix: &DeviceCsr) -> Result<DeviceCsr> {
        let mut transposed_copy = self.allocate_csr(purpose, matrix.columns, matrix.rows, matrix.nonzeros)?;
        if matrix.nonzeros > 0 {
            self.ops.transpose(matrix, &mut transposed_copy)?;
        }
        Ok(transposed_copy)
    }

    fn allocate_words(&self, words: usize) -> Result<Box<dyn DeviceArray>> {
        self.ops.allocate(Purpose::Products, array_bytes(words))
    }

    pub(super) fn allocate_csr(
        &self,
        purpose: Purpose,
        rows: usize,
        columns: usize,
        nonzeros: usize,
    ) -> Result<DeviceCsr> {
        let allocate = |words| self.ops.allocate(purpose, array_bytes(words));
        let (starts, indices, values) = (allocate(2 * (rows + 1))?, allocate(nonzeros)?, allocate(nonzeros)?);
        Ok(DeviceCsr { rows, columns, nonzeros, starts, indices, values })
    }

    pub(super) fn wrap_sparse(&self, sparse: DeviceCsr, max_lengths: MaxLengths) -> Matrix {
        let (rows, columns) = (sparse.rows, sparse.columns);
        Matrix { rows, columns, storage: MatrixStorage::Sparse(sparse, max_lengths), engine_id: self.engine_id.clone() }
    }

    pub(super) fn check_fits(&self, bytes: u64, describe_operation: impl Fn() -> String) -> Result<()> {
        check_fits(&self.ledger, bytes, describe_operation)
    }
}

/// Returns an error that names the operation, if `bytes` exceeds what is left of the budget.
fn check_fits(ledger: &Ledger, bytes: u64, describe_operation: impl Fn() -> String) -> Result<()> {
    let free_bytes = ledger.free_bytes();
    if bytes <= free_bytes { Ok(()) } else { Err(out_of_memory_error(&describe_operation(), bytes, free_bytes)) }
}

fn out_of_memory_error(operation: &str, bytes: u64, free_bytes: u64) -> Error {
    let (bytes, free) = (units::bytes(bytes), units::bytes(free_bytes));
    Error::device(format!(
        "{operation} does not fit: it needs {bytes}, but only {free} of the budget is left. Raise the budget, or free \
         memory on the device"
    ))
}

fn csr_and_max_lengths(matrix: &Matrix) -> Result<(&DeviceCsr, MaxLengths)> {
    match &matrix.storage {
        MatrixStorage::Sparse(sparse, max_lengths) => Ok((sparse, *max_lengths)),
        MatrixStorage::Dense(_) => {
            Err(Error::other("a dense matrix was given to an operation that needs a sparse one"))
        }
    }
}

fn dense_array(matrix: &Matrix) -> Result<&dyn DeviceArray> {
    match &matrix.storage {
        MatrixStorage::Dense(values) => Ok(values.as_ref()),
        MatrixStorage::Sparse(..) => Err(not_dense_error()),
    }
}

fn dense_array_mut(matrix: &mut Matrix) -> Result<&mut dyn DeviceArray> {
    match &mut matrix.storage {
        MatrixStorage::Dense(values) => Ok(values.as_mut()),
        MatrixStorage::Sparse(..) => Err(not_dense_error()),
    }
}

fn not_dense_error() -> Error {
    Error::other("a sparse matrix was given to an operation that needs a dense one")
}
