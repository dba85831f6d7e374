//! Launches the product of a sparse matrix and a dense one (SpMM), which is called a mixed product here. Each pass
//! takes as many of the dense matrix's columns as fit the work space. `kernels/matrix/mixed.cu` describes the
//! algorithm.

use bytemuck::{Pod, Zeroable};

use super::{CsrView, DenseView, WARP_LANES_LOG2, ceil_log2};
use crate::engine::backend::cuda::driver::{Buffer, ConstPtr, MAX_GRID_Y, Ptr};
use crate::engine::backend::cuda::kernels::MixedKernels;
use crate::support::error::Result;

/// The threads in a block. A small block spends less time waiting for its longest row.
pub const MIXED_THREADS: u32 = 128;
/// The sparse matrix's long rows are cut into chunks of at least this many nonzeros. Each chunk has a partial sum for
/// each column in the pass.
const MIN_CHUNK_NONZEROS: usize = 256;
/// Chunks are made long enough, and so few enough, that the work space can hold this many partial sums for each.
const MIN_SUMS_PER_CHUNK: usize = 256;
/// A pass handles as many of the dense operand's columns as fit. Their number is a multiple of this, so that the next
/// pass starts at an aligned address.
const PASS_COLUMN_MULTIPLE: usize = 16;

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct MixedProduct {
    left: CsrView,
    right: ConstPtr<f32>,
    right_row_stride: u64,
    right_column_stride: u64,
    result: Ptr<f32>,
    result_row_stride: u64,
    result_column_stride: u64,
    /// The partial sums of long rows, by chunk and then by column. The column count is rounded up to a multiple of 4.
    chunk_sums: Ptr<f32>,
    columns: u32,
    /// The log2 of the number of nonzeros in a chunk.
    chunk_log2: u32,
    /// The log2 of the number of warp lanes that take different columns of a row.
    column_lanes_log2: u32,
    /// The log2 of the number of lanes that sum one row.
    group_lanes_log2: u32,
}

impl MixedKernels {
    pub(super) fn multiply(
        &self,
        left: CsrView,
        right: DenseView,
        result: DenseView,
        work_space: &Buffer<u32>,
    ) -> Result<()> {
        let max_chunks = work_space.len() / MIN_SUMS_PER_CHUNK;
        let chunk_log2 = ceil_log2((left.nonzeros as usize).div_ceil(max_chunks).max(MIN_CHUNK_NONZEROS));
        let chunk_count = left.chunk_count(chunk_log2);
        // In the work space, a column takes one word for each chunk, and room for its values if they are copied.
        let columns_that_fit = |words_per_column: usize| {
            (work_space.len() / words_per_column.max(1)).min(MAX_GRID_Y) / PASS_COLUMN_MULTIPLE * PASS_COLUMN_MULTIPLE
        };
        // A panel is the right operand's columns for one pass. Transposing a column-major panel is worthwhile if each
        // of its rows is used at least once on average, and if the copy fits the work space.
        let (_, right_column_stride) = right.strides;
        let is_column_major = right_column_stride != 1 && right.columns > 1;
        let should_transpose =
            is_column_major && left.nonzeros as usize >= right.rows && columns_that_fit(chunk_count + right.rows) > 0;
        let columns_per_pass = columns_that_fit(chunk_count + if should_transpose { right.rows } else { 0 });

        for first_column in (0..right.columns).step_by(columns_per_pass) {
            let columns = columns_per_pass.min(right.columns - first_column);
            let mut panel = DenseView { address: right.column_address(first_column), columns, ..right };
            if should_transpose {
                // The copy follows the chunks' sums in the work space. Each block transposes a tile of 32 × 32.
                let row_major = work_space.at(chunk_count * columns_per_pass).cast();
                let grid = (right.rows.div_ceil(32), columns.div_ceil(32));
                self.transpose_panel.launch(grid, (panel.address, right.rows as u32, columns as u32, row_major))?;
                panel = DenseView { address: row_major, strides: (columns.next_multiple_of(4), 1), ..panel };
            }
            // A lane takes four columns at once if the panel is row-major (its column stride is 1) and its rows are
            // aligned for `float4` loads. Up to 2^4 such lanes then share a row's columns. If the panel is
            // column-major, one lane takes one column and its neighbours take other nonzeros or rows.
            let (columns_per_lane, column_lanes_log2) = match panel.strides {
                (row_stride, 1) if row_stride.is_multiple_of(4) => (4, ceil_log2(columns.div_ceil(4)).min(4)),
                (_, 1) => (1, ceil_log2(columns).min(WARP_LANES_LOG2)),
                _ => (1, 0),
            };
            // The lanes that sum one row: about one for every eight nonzeros of an average row, up to a warp.
            let group_lanes_log2 =
                ceil_log2(left.mean_row_length().div_ceil(8)).clamp(column_lanes_log2, WARP_LANES_LOG2);
            let (panel_row_stride, panel_column_stride) = panel.strides;
            let (result_row_stride, result_column_stride) = result.strides;
            let product = MixedProduct {
                left,
                right: panel.address,
                right_row_stride: panel_row_stride as u64,
                right_column_stride: panel_column_stride as u64,
                result: result.column_address(first_column),
                result_row_stride: result_row_stride as u64,
                result_column_stride: result_column_stride as u64,
                chunk_sums: work_space.at(0).cast(),
                columns: columns as u32,
                chunk_log2,
                column_lanes_log2,
                group_lanes_log2,
            };
            let (chunk_kernel, row_kernel) = match columns_per_lane {
                4 => (&self.sum_chunks_4, &self.sum_rows_4),
                _ => (&self.sum_chunks_1, &self.sum_rows_1),
            };
            let column_blocks = columns.div_ceil(columns_per_lane << column_lanes_log2);
            // A warp of 32 threads sums each chunk.
            chunk_kernel.launch(((32 * chunk_count).div_ceil(MIXED_THREADS as usize), column_blocks), (product,))?;
            row_kernel.launch(
                ((result.rows << group_lanes_log2).div_ceil(MIXED_THREADS as usize), column_blocks),
                (product,),
            )?;
        }
        Ok(())
    }
}
