//! Launches the product of two sparse matrices (SpGEMM). `kernels/matrix/sparse_product.cu` has the method.

use bytemuck::{Pod, Zeroable};

use super::{CsrView, ceil_log2};
use crate::engine::backend::cuda::driver::{Buffer, GRID, Ptr};
use crate::engine::backend::cuda::kernels::SparseKernels;
use crate::support::error::Result;

/// A chunk of a long row yields about this many terms (products of two values), and has at least one nonzero per warp.
const CHUNK_TERMS: usize = 1 << 16;
const CHUNK_SHIFTS: (u32, u32) = (3, 12);
/// A `chunk_shift` that cuts no row, since none has 2^40 nonzeros.
const WHOLE_ROWS: u32 = 40;

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct SparseProduct {
    left: CsrView,
    right: CsrView,
    starts: Ptr<u64>,
    indices: Ptr<u32>,
    /// The result's values as bits. Until the last kernel, each is the magnitude of its largest term.
    values: Ptr<u32>,
    /// The values in fixed point.
    sums: Ptr<i64>,
    /// [chunk][word]: a bitmap of the columns that each chunk of a long row reaches.
    marks: Ptr<u32>,
    /// Each is a log2: of the nonzeros in a chunk, and of the lanes that share a row of the right operand.
    chunk_shift: u32,
    team_shift: u32,
    /// The bits of fixed point that a value's largest term is given.
    precision: i32,
    /// If so, only the values on and over the diagonal are summed.
    is_symmetric: u32,
}

impl SparseProduct {
    fn new([left, right]: [CsrView; 2], starts: Ptr<u64>) -> Self {
        Self {
            left,
            right,
            starts,
            chunk_shift: ceil_log2(CHUNK_TERMS / right.mean_length()).clamp(CHUNK_SHIFTS.0, CHUNK_SHIFTS.1),
            team_shift: ceil_log2(right.mean_length()).min(5),
            // A sum has at most one term for each of the left's columns, and must stay within 63 bits.
            precision: 61 - left.columns.ilog2() as i32,
            ..Self::zeroed()
        }
    }

    /// Sets up the symbolic phase, with chunks long enough that every chunk's bitmap of columns fits in `work`.
    fn marking(self, work: &Buffer<u32>) -> Self {
        let chunk_shift = match work.len() / self.right.columns.div_ceil(32) as usize {
            0 => WHOLE_ROWS,
            chunks => self.chunk_shift.max(ceil_log2((self.left.nonzeros as usize).div_ceil(chunks))),
        };
        Self { marks: work.at(0), chunk_shift, ..self }
    }
}

impl SparseKernels {
    /// Writes the length of the result's row `i` to `starts[i + 1]`, and leaves the chunks' bitmaps in `work` for
    /// [`Self::fill`].
    pub(super) fn count(&self, operands: [CsrView; 2], starts: Ptr<u64>, work: &Buffer<u32>) -> Result<()> {
        let product = SparseProduct::new(operands, starts).marking(work);
        self.mark_chunks.launch((product.left.chunks(product.chunk_shift), 1), (product,))?;
        self.count_rows.launch((product.left.rows as usize, 1), (product,))
    }

    pub(super) fn fill(
        &self,
        operands: [CsrView; 2],
        is_symmetric: bool,
        result: CsrView,
        sums: Ptr<i64>,
        work: &Buffer<u32>,
    ) -> Result<()> {
        let CsrView { starts, indices, values, nonzeros, rows, .. } = result;
        let is_symmetric = is_symmetric.into();
        let product = SparseProduct {
            indices,
            values: values.cast(),
            sums,
            is_symmetric,
            ..SparseProduct::new(operands, starts)
        };
        self.list_rows.launch((rows as usize, 1), (product.marking(work),))?;
        let pieces = (product.left.chunks(product.chunk_shift) + rows as usize).min(GRID.0);
        self.find_largest_terms.launch((pieces, 1), (product,))?;
        self.add_terms.launch((pieces, 1), (product,))?;
        let blocks = self.round_sums.blocks_for(nonzeros as usize, 1);
        self.round_sums.launch((blocks, 1), (product, nonzeros))?;
        self.mirror_values.launch((blocks, is_symmetric as usize), (result, values))
    }
}
