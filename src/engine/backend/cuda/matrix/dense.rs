//! Launches the product of two dense matrices (GEMM). `kernels/matrix/dense.cu` describes the algorithm.

use bytemuck::{Pod, Zeroable};

use super::{DenseView, WARP_LANES_LOG2, ceil_log2};
use crate::engine::backend::cuda::driver::{Buffer, ConstPtr, Ptr};
use crate::engine::backend::cuda::kernels::DenseKernels;
use crate::engine::matrix::ProductKind;
use crate::support::error::Result;

/// The longest range of the inner dimension (the depth, or K) that any kernel keeps in shared memory at once. K may be
/// cut into slices that are summed separately (split-K), and the length of a slice is a multiple of this.
const MAX_PANEL_DEPTH: usize = 32;
/// The minimum length of a K slice. With a shorter one, a block's fixed costs would outweigh its work.
const MIN_K_SLICE: usize = 128;
/// The edge lengths of the square tiles of the result that the blocks of `dense_small` and `dense_large` compute.
const SMALL_TILE_SIZE: usize = 64;
const LARGE_TILE_SIZE: usize = 128;
/// The number of rows in a tile of `dense_thin`, the kernel for a result with at most 32 columns.
const THIN_TILE_ROWS: usize = 128;

/// The rows of the left operand, or the columns of the right one. Each is called a line, and has
/// [`DenseProduct::depth`] values.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct DenseOperand {
    values: ConstPtr<f32>,
    line_count: u32,
    /// The strides from one line to the next, and along a line. One of them is 1.
    line_stride: u32,
    depth_stride: u32,
    padding: u32,
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct DenseProduct {
    left: DenseOperand,
    right: DenseOperand,
    /// If there are several K slices, this holds each slice's partial result in turn.
    result: Ptr<f32>,
    row_stride: u32,
    column_stride: u32,
    /// The inner dimension, K, and the length of one slice of it.
    depth: u32,
    slice_depth: u32,
    /// Whether the result is symmetric. The tiles below its diagonal are then copies of those above.
    is_symmetric: u32,
    /// For a product with a vector: log2 of the number of lanes that sum one row.
    group_lanes_log2: u32,
}

impl DenseOperand {
    fn rows_of(DenseView { address, rows, strides: (row_stride, column_stride), .. }: DenseView) -> Self {
        Self {
            values: address,
            line_count: rows as u32,
            line_stride: row_stride as u32,
            depth_stride: column_stride as u32,
            padding: 0,
        }
    }
}

impl DenseKernels {
    pub fn multiply<Word: Pod>(
        &self,
        product_kind: ProductKind,
        [left, right]: [DenseView; 2],
        result: DenseView,
        work_space: &Buffer<Word>,
    ) -> Result<()> {
        let (rows, columns, depth) = (left.rows, right.columns, left.columns);
        let is_matrix_vector = matches!(product_kind, ProductKind::Dot | ProductKind::Vector);
        let (_, left_column_stride) = left.strides;
        // For a matrix-vector product, adjacent lanes should read adjacent values. If `left` is row-major, a group of
        // lanes sums each row: about one lane for every four values, up to a warp. Otherwise each lane takes its own
        // row.
        let group_lanes_log2 =
            if left_column_stride == 1 { ceil_log2(depth.div_ceil(4)).min(WARP_LANES_LOG2) } else { 0 };
        let tile_count = |tile_size: usize| match product_kind {
            ProductKind::Symmetric => (1..=rows.div_ceil(tile_size)).sum(),
            _ => rows.div_ceil(tile_size) * columns.div_ceil(tile_size),
        };
        let (kernel, blocks_per_slice) = match product_kind {
            // This kernel has no tiles. Its number of blocks is computed below.
            _ if is_matrix_vector => (&self.dense_vector, 0),
            ProductKind::Thin => (&self.dense_thin, rows.div_ceil(THIN_TILE_ROWS)),
            // A small tile has a quarter of a large one's values, and takes a third of its time.
            _ if tile_count(SMALL_TILE_SIZE) < 3 * tile_count(LARGE_TILE_SIZE) => {
                (&self.dense_small, tile_count(SMALL_TILE_SIZE))
            }
            _ => (&self.dense_large, tile_count(LARGE_TILE_SIZE)),
        };
        // The number of K slices that would fill the GPU.
        let target_slices = match is_matrix_vector {
            true => 2 * kernel.resident_blocks * kernel.threads_per_block as usize / (rows << group_lanes_log2),
            false => kernel.resident_blocks / blocks_per_slice,
        };
        let max_slices = (work_space.len() / (rows * columns)).min(depth / MIN_K_SLICE);
        let slice_depth = depth.div_ceil(target_slices.min(max_slices).max(1)).next_multiple_of(MAX_PANEL_DEPTH);
        let slice_count = depth.div_ceil(slice_depth);

        let (row_stride, column_stride) = result.strides;
        let product = DenseProduct {
            left: DenseOperand::rows_of(left),
            right: DenseOperand::rows_of(right.transposed()),
            result: if slice_count > 1 { work_space.at(0).cast() } else { result.address },
            row_stride: row_stride as u32,
            column_stride: column_stride as u32,
            depth: depth as u32,
            slice_depth: slice_depth as u32,
            is_symmetric: (product_kind == ProductKind::Symmetric).into(),
            group_lanes_log2,
        };
        let vector_blocks = ((rows * slice_count) << group_lanes_log2).div_ceil(kernel.threads_per_block as usize);
        kernel
            .launch(if is_matrix_vector { (vector_blocks, 1) } else { (blocks_per_slice, slice_count) }, (product,))?;
        if slice_count <= 1 {
            return Ok(());
        }
        // Eight lanes add up the slices' partial results for each value.
        let value_count = rows * columns;
        let grid = ((8 * value_count).div_ceil(self.add_k_slices.threads_per_block as usize), 1);
        self.add_k_slices
            .launch(grid, (work_space.at(0).cast(), slice_count as u32, value_count as u32, result.address))
    }
}
