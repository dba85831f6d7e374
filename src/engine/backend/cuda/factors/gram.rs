//! The Gram matrix YᵀY of the users' or the items' factors, which implicit ALS needs. Y has `width` columns.

use super::sizes::GramSizes;
use crate::engine::backend::cuda::driver::{Buffer, Ptr};
use crate::engine::backend::cuda::kernels::{DenseKernels, StartKernels};
use crate::engine::backend::cuda::matrix::DenseView;
use crate::engine::backend::cuda::{DeviceClock, Gpu};
use crate::engine::matrix::ProductKind::Symmetric;
use crate::engine::progress::Phase;
use crate::support::error::Result;

/// One thread block computes a square tile of the Gram matrix. This is the edge length of the smaller of the two square
/// tiles that `kernels/matrix/dense.cu` has.
const TILE_SIZE: usize = 64;
/// Y's rows are cut into split-K slices, which are summed separately. A slice has at least this many rows.
const MIN_SLICE_ROWS: usize = 256;
/// The buffer of partial sums is sized for this many thread blocks, so that its size does not depend on the GPU.
pub const MAX_BLOCKS: usize = 1024;

/// The number of tiles on and above the diagonal.
fn tile_count(width: usize) -> usize {
    (1..=width.div_ceil(TILE_SIZE)).sum()
}

/// The number of split-K slices that it takes to keep `block_count` thread blocks busy, if Y has `max_rows` rows.
pub fn max_k_slices(width: usize, max_rows: usize, block_count: usize) -> usize {
    (block_count / tile_count(width)).clamp(1, max_rows.div_ceil(MIN_SLICE_ROWS))
}

/// A Gram matrix on the device, with the work space for its partial sums.
pub struct Gram {
    /// The Gram matrix itself.
    pub matrix: Buffer<f32>,
    partials: Buffer<f32>,
    width: usize,
    dense_kernels: DenseKernels,
    /// Used only for `begin_phase`, which starts the profiling clock.
    start_kernels: StartKernels,
}

impl Gram {
    pub fn new(gpu: &Gpu, width: usize, max_rows: usize) -> Result<Self> {
        let sizes = GramSizes::new(width, max_rows);
        Ok(Self {
            matrix: gpu.allocate_sized(sizes.matrix)?,
            partials: gpu.allocate_sized(sizes.partials)?,
            width,
            dense_kernels: gpu.modules.kernels()?,
            start_kernels: gpu.modules.kernels()?,
        })
    }

    pub fn compute(&self, factors: &Buffer<f32>, clock: Ptr<DeviceClock>) -> Result<()> {
        self.compute_into(&self.matrix, factors.at(0), factors.len() / self.width, clock)
    }

    /// Writes the Gram matrix of the `rows` rows at `factors` to `gram_matrix`.
    pub fn compute_into(
        &self,
        gram_matrix: &Buffer<f32>,
        factors: Ptr<f32>,
        rows: usize,
        clock: Ptr<DeviceClock>,
    ) -> Result<()> {
        let row_major = |address, rows| DenseView { address, rows, columns: self.width, strides: (self.width, 1) };
        self.start_kernels.begin_phase.launch((1, 1), (clock, Phase::Gram as u32))?;
        let operands = [row_major(factors, rows).transposed(), row_major(factors, rows)];
        self.dense_kernels.multiply(Symmetric, operands, row_major(gram_matrix.at(0), self.width), &self.partials)
    }
}
