//! Launches the product of two sparse matrices (SpGEMM). `kernels/matrix/sparse_product.cu` describes the algorithm.

use bytemuck::{Pod, Zeroable};

use super::{CsrView, WARP_LANES_LOG2, ceil_log2};
use crate::engine::backend::cuda::driver::{Buffer, MAX_GRID_X, Ptr};
use crate::engine::backend::cuda::kernels::SparseKernels;
use crate::support::error::Result;

/// The left operand's long rows are cut into chunks of nonzeros. A chunk yields about this many terms (products of two
/// values), and has at least one nonzero for each warp of a block.
const CHUNK_TERMS: usize = 1 << 16;
const MIN_CHUNK_LOG2: u32 = 3;
const MAX_CHUNK_LOG2: u32 = 12;
/// A `chunk_log2` that cuts no row, since none has 2^40 nonzeros.
const UNCUT_ROWS_LOG2: u32 = 40;

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct SparseProduct {
    left: CsrView,
    right: CsrView,
    /// The result, in CSR form.
    starts: Ptr<u64>,
    indices: Ptr<u32>,
    /// The result's values, as the bits of floats. A value is a sum of terms. Until the kernel `round_sums` writes the
    /// value, its element holds the magnitude of the largest term, which sets the fixed-point scale of the sum.
    values: Ptr<u32>,
    /// The fixed-point accumulator of each value.
    sums: Ptr<i64>,
    /// For each chunk of a long row, a bitmap of the result's columns to which the chunk adds terms.
    chunk_bitmaps: Ptr<u32>,
    /// The log2 of the number of nonzeros in a chunk.
    chunk_log2: u32,
    /// The log2 of the number of lanes that read one row of the right operand.
    group_lanes_log2: u32,
    /// The number of bits that a value's largest term takes in fixed point.
    precision_bits: i32,
    /// Whether the result is symmetric. Only the values on and above its diagonal are then summed.
    is_symmetric: u32,
}

impl SparseProduct {
    fn new([left, right]: [CsrView; 2], starts: Ptr<u64>) -> Self {
        Self {
            left,
            right,
            starts,
            chunk_log2: ceil_log2(CHUNK_TERMS / right.mean_row_length()).clamp(MIN_CHUNK_LOG2, MAX_CHUNK_LOG2),
            group_lanes_log2: ceil_log2(right.mean_row_length()).min(WARP_LANES_LOG2),
            // A sum has at most one term for each column of the left operand, so fewer than 2^(ilog2(columns) + 1). Its
            // magnitude therefore stays under 2^62, which fits an `i64`.
            precision_bits: 61 - left.columns.ilog2() as i32,
            ..Self::zeroed()
        }
    }

    /// Sets up the symbolic phase (which finds where the result's nonzeros are), with chunks long enough that every
    /// chunk's bitmap of columns fits in `work_space`.
    fn with_chunk_bitmaps(self, work_space: &Buffer<u32>) -> Self {
        let chunk_log2 = match work_space.len() / self.right.columns.div_ceil(32) as usize {
            0 => UNCUT_ROWS_LOG2,
            max_chunks => self.chunk_log2.max(ceil_log2((self.left.nonzeros as usize).div_ceil(max_chunks))),
        };
        Self { chunk_bitmaps: work_space.at(0), chunk_log2, ..self }
    }
}

impl SparseKernels {
    /// Writes the length of the result's row `i` to `starts[i + 1]`, and leaves the chunks' bitmaps in `work_space` for
    /// [`Self::fill_values`].
    pub(super) fn count_nonzeros(
        &self,
        operands: [CsrView; 2],
        starts: Ptr<u64>,
        work_space: &Buffer<u32>,
    ) -> Result<()> {
        let product = SparseProduct::new(operands, starts).with_chunk_bitmaps(work_space);
        // `mark_chunks` fills in the chunks' bitmaps, and `count_rows` counts the nonzeros in each row of the result.
        self.mark_chunks.launch((product.left.chunk_count(product.chunk_log2), 1), (product,))?;
        self.count_rows.launch((product.left.rows as usize, 1), (product,))
    }

    /// Writes the result's column indices and values.
    pub(super) fn fill_values(
        &self,
        operands: [CsrView; 2],
        is_symmetric: bool,
        result: CsrView,
        sums: Ptr<i64>,
        work_space: &Buffer<u32>,
    ) -> Result<()> {
        let CsrView { starts, indices, values, nonzeros, rows, .. } = result;
        let product = SparseProduct {
            indices,
            values: values.cast(),
            sums,
            is_symmetric: is_symmetric.into(),
            ..SparseProduct::new(operands, starts)
        };
        // `list_rows` writes the column indices of each row of the result.
        self.list_rows.launch((rows as usize, 1), (product.with_chunk_bitmaps(work_space),))?;
        // One block takes each chunk of the left operand, and another takes the head of each row. The head is all of a
        // short row, or the nonzeros before a long row's first chunk.
        let term_blocks = (product.left.chunk_count(product.chunk_log2) + rows as usize).min(MAX_GRID_X);
        self.find_largest_terms.launch((term_blocks, 1), (product,))?;
        self.add_terms.launch((term_blocks, 1), (product,))?;
        let value_blocks = self.round_sums.grid_stride_blocks(nonzeros as usize, /* grid_height */ 1);
        self.round_sums.launch((value_blocks, 1), (product, nonzeros))?;
        if is_symmetric {
            self.mirror_values.launch((value_blocks, 1), (result, values))?;
        }
        Ok(())
    }
}
