//! Launches the product of two dense matrices (GEMM). `kernels/matrix/dense.cu` has the method.

use bytemuck::{Pod, Zeroable};

use super::{DenseView, ceil_log2};
use crate::engine::backend::cuda::driver::{Buffer, ConstPtr, Ptr};
use crate::engine::backend::cuda::kernels::DenseKernels;
use crate::engine::matrix::Kernel;
use crate::support::error::Result;

/// The most of the inner dimension, K, that any kernel keeps in shared memory at once. K may be cut into slices
/// (split-K), whose length is a multiple of this.
const MAX_PANEL_DEPTH: usize = 32;
/// The shortest slice of K that outweighs a block's fixed costs.
const MIN_K_SLICE: usize = 128;

/// The rows of the left operand, or the columns of the right one. Each of these lines has `depth` values.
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
    fn rows_of(DenseView { address, rows, strides, .. }: DenseView) -> Self {
        Self {
            values: address,
            line_count: rows as u32,
            line_stride: strides.0 as u32,
            depth_stride: strides.1 as u32,
            padding: 0,
        }
    }
}

impl DenseKernels {
    pub fn multiply<Word: Pod>(
        &self,
        kernel: Kernel,
        [left, right]: [DenseView; 2],
        result: DenseView,
        work: &Buffer<Word>,
    ) -> Result<()> {
        let (rows, columns, depth) = (left.rows, right.columns, left.columns);
        let is_vector = matches!(kernel, Kernel::Dot | Kernel::Vector);
        // Neighbouring lanes read neighbouring values: along a row if `left` is row-major, and otherwise one
        // row each.
        let group_lanes_log2 = if left.strides.1 == 1 { ceil_log2(depth.div_ceil(4)).min(5) } else { 0 };
        let tile_count = |tile_size: usize| match kernel {
            Kernel::Symmetric => (1..=rows.div_ceil(tile_size)).sum(),
            _ => rows.div_ceil(tile_size) * columns.div_ceil(tile_size),
        };
        let (device_kernel, blocks) = match kernel {
            _ if is_vector => (&self.dense_vector, 0),
            Kernel::Thin => (&self.dense_thin, rows.div_ceil(128)),
            // A small tile has a quarter of a large one's values, and takes a third of its time.
            _ if tile_count(64) < 3 * tile_count(128) => (&self.dense_small, tile_count(64)),
            _ => (&self.dense_large, tile_count(128)),
        };
        // The number of K slices that would fill the GPU.
        let target_slices = match is_vector {
            true => 2 * device_kernel.resident_blocks * device_kernel.threads as usize / (rows << group_lanes_log2),
            false => device_kernel.resident_blocks / blocks,
        };
        let max_slices = (work.len() / (rows * columns)).min(depth / MIN_K_SLICE);
        let slice_depth = depth.div_ceil(target_slices.min(max_slices).max(1)).next_multiple_of(MAX_PANEL_DEPTH);
        let slice_count = depth.div_ceil(slice_depth);

        let product = DenseProduct {
            left: DenseOperand::rows_of(left),
            right: DenseOperand::rows_of(right.transposed()),
            result: if slice_count > 1 { work.at(0).cast() } else { result.address },
            row_stride: result.strides.0 as u32,
            column_stride: result.strides.1 as u32,
            depth: depth as u32,
            slice_depth: slice_depth as u32,
            is_symmetric: (kernel == Kernel::Symmetric).into(),
            group_lanes_log2,
        };
        let vector_blocks = ((rows * slice_count) << group_lanes_log2).div_ceil(device_kernel.threads as usize);
        device_kernel.launch(if is_vector { (vector_blocks, 1) } else { (blocks, slice_count) }, (product,))?;
        let value_count = if slice_count > 1 { rows * columns } else { 0 };
        // Eight lanes add up each value. With one slice the grid is empty, and nothing is launched.
        let grid = ((8 * value_count).div_ceil(self.add_k_slices.threads as usize), 1);
        self.add_k_slices.launch(grid, (work.at(0).cast(), slice_count as u32, value_count as u32, result.address))
    }
}
