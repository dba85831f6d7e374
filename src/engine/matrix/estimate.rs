//! Chooses how a product is computed, and estimates the memory that it needs.

use super::Operand;
use super::storage::MaxLengths;
use crate::support::error::{Error, Result};

/// The most rows or columns that the result of a [`ProductKind::Thin`] product has on its shorter side.
const MAX_THIN_DIMENSION: usize = 32;

/// The method that computes a matrix product. It is chosen from the operands' shapes.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum ProductKind {
    /// The result is one value.
    Dot,
    /// A matrix times a dense vector, or a dense vector times a matrix.
    Vector,
    /// The right operand is dense with at most 32 columns, or the left operand is dense with at most 32 rows.
    Thin,
    /// The product is XᵀX or XXᵀ, so only one triangle of it needs computing.
    Symmetric,
    /// Any other shape.
    General,
}

/// What a product needs on its device, beyond its operands and the engine's fixed work space.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub struct Estimate {
    /// The method that suits the operands' shapes and formats.
    pub(crate) product_kind: ProductKind,
    /// Exact for a dense result, and an upper bound for a sparse one.
    pub result_bytes: u64,
    /// The memory that is held only during the product. It includes the transposed copies of sparse operands. For a
    /// sparse result, it also includes one buffer that is at most the result's size.
    pub work_bytes: u64,
}

impl Estimate {
    /// An upper bound on the memory that the product adds to what the engine already holds.
    pub fn bytes(&self) -> u64 {
        self.result_bytes.saturating_add(self.work_bytes)
    }
}

/// The bytes of an array of 32-bit values, rounded up to a multiple of eight.
pub(super) fn array_bytes(value_count: usize) -> u64 {
    (value_count as u64).div_ceil(2).saturating_mul(8)
}

pub(crate) fn dense_bytes(rows: usize, columns: usize) -> u64 {
    array_bytes(rows.saturating_mul(columns))
}

/// The bytes of a CSR matrix: its values, its column indices and its 64-bit row starts.
pub(crate) fn sparse_bytes(rows: usize, nonzeros: usize) -> u64 {
    array_bytes(nonzeros).saturating_mul(2).saturating_add(8 * (rows as u64 + 1))
}

/// A product in the form that devices compute. If only one operand is sparse, it is on the left. If both are dense,
/// `right` has no more columns than `left` has rows. Since AB = (BᵀAᵀ)ᵀ, every product can be put in that form.
#[derive(Clone, Copy)]
pub(super) struct CanonicalProduct<'a> {
    pub left: Operand<'a>,
    pub right: Operand<'a>,
    /// Whether `left * right` is the transpose of the product that was asked for.
    pub is_swapped: bool,
}

impl<'a> CanonicalProduct<'a> {
    pub fn new(left: Operand<'a>, right: Operand<'a>) -> Result<Self> {
        if left.columns() != right.rows() {
            return Err(Error::input(format!(
                "cannot multiply {left:?} by {right:?}: the first must have as many columns as the second has rows"
            )));
        }
        let is_swapped = match (left.is_sparse(), right.is_sparse()) {
            (false, false) => right.columns() > left.rows(),
            // A sparse matrix must be copied to be transposed. Computing AᵀBᵀ as (BA)ᵀ makes one copy instead of two.
            (true, true) => left.is_transposed && right.is_transposed,
            (_, is_right_sparse) => is_right_sparse,
        };
        let (left, right) = if is_swapped { (right.transpose(), left.transpose()) } else { (left, right) };
        Ok(Self { left, right, is_swapped })
    }

    /// The shape of the result that was asked for.
    pub fn shape(&self) -> (usize, usize) {
        let (rows, columns) = (self.left.rows(), self.right.columns());
        if self.is_swapped { (columns, rows) } else { (rows, columns) }
    }

    pub fn has_sparse_result(&self) -> bool {
        // The result is sparse if both operands are. In this form, `right` is sparse only if `left` is too.
        self.right.is_sparse()
    }

    /// Whether any dimension is 0, so that there is nothing to sum.
    pub fn has_zero_dimension(&self) -> bool {
        [self.left.rows(), self.left.columns(), self.right.columns()].contains(&0)
    }

    pub fn kind(&self) -> ProductKind {
        let Self { left, right, .. } = self;
        let is_gram_matrix = std::ptr::eq(left.matrix, right.matrix) && left.is_transposed != right.is_transposed;
        match right.columns() {
            1 if left.rows() == 1 => ProductKind::Dot,
            _ if is_gram_matrix => ProductKind::Symmetric,
            _ if self.has_sparse_result() => ProductKind::General,
            1 => ProductKind::Vector,
            ..=MAX_THIN_DIMENSION => ProductKind::Thin,
            _ => ProductKind::General,
        }
    }

    /// Upper bounds on the number of nonzeros in a row and in a column of `left` times `right`.
    pub fn max_lengths(&self) -> MaxLengths {
        let max_row_length =
            |left: Operand, right: Operand| (left.max_row_length() * right.max_row_length()).min(right.columns());
        MaxLengths {
            row: max_row_length(self.left, self.right),
            // The product's columns are the rows of its transpose.
            column: max_row_length(self.right.transpose(), self.left.transpose()),
        }
    }

    /// An upper bound on a sparse result's nonzeros.
    pub fn max_nonzeros(&self) -> usize {
        // Each nonzero of the result takes at least one scalar multiplication. Each stored value of `left` is
        // multiplied by the values of one row of `right`. The transposed product gives a second bound.
        let max_multiplications =
            |left: Operand, right: Operand| left.matrix.stored_value_count().saturating_mul(right.max_row_length());
        let max_lengths = self.max_lengths();
        let multiplication_count = max_multiplications(self.left, self.right)
            .min(max_multiplications(self.right.transpose(), self.left.transpose()));
        multiplication_count.min(max_lengths.row * self.left.rows()).min(max_lengths.column * self.right.columns())
    }

    /// The product's memory estimate. The arguments matter only if the result is sparse. They are its number of
    /// nonzeros, and the work space that each nonzero needs.
    pub fn estimate(&self, nonzeros: usize, accumulator_bytes: u64) -> Estimate {
        let copied_operands =
            [self.left, self.right].into_iter().filter(|operand| operand.is_sparse() && operand.is_transposed);
        let copy_bytes: u64 =
            copied_operands.map(|operand| sparse_bytes(operand.rows(), operand.matrix.stored_value_count())).sum();
        let (rows, columns) = self.shape();
        let (result_bytes, temporary_bytes) = match (self.has_sparse_result(), self.is_swapped) {
            (false, _) => (dense_bytes(rows, columns), 0),
            (true, false) => (sparse_bytes(rows, nonzeros), accumulator_bytes.saturating_mul(nonzeros as u64)),
            // The product is held both before and after it is transposed. The accumulators, which take less memory than
            // that second copy, have been freed by then.
            (true, true) => (sparse_bytes(rows, nonzeros), sparse_bytes(columns, nonzeros)),
        };
        Estimate { product_kind: self.kind(), result_bytes, work_bytes: copy_bytes.saturating_add(temporary_bytes) }
    }
}
