//! A matrix of factors times itself.

use super::sizes::GramSizes;
use crate::backend::cuda::driver::{Buffer, Ptr};
use crate::backend::cuda::kernels::{DenseKernels, StartKernels};
use crate::backend::cuda::matrix::Strided;
use crate::backend::cuda::{DeviceClock, Gpu};
use crate::error::Result;
use crate::matrix::Kernel::Symmetric;
use crate::progress::Phase;

/// The smaller square tile of `kernels/matrix/dense.cu`.
const TILE_SIDE: usize = 64;
const LEAST_SHARE_ROWS: usize = 256;
/// Room is set aside for this many, so that the size does not depend on the card.
pub const MOST_BLOCKS: usize = 1024;

fn tiles(width: usize) -> usize {
    (1..=width.div_ceil(TILE_SIDE)).sum()
}

/// The shares of the rows that keep `blocks` busy.
pub fn most_shares(width: usize, most_rows: usize, blocks: usize) -> usize {
    (blocks / tiles(width)).clamp(1, most_rows.div_ceil(LEAST_SHARE_ROWS))
}

pub struct Gram {
    pub product: Buffer<f32>,
    shares: Buffer<f32>,
    width: usize,
    dense: DenseKernels,
    start: StartKernels,
}

impl Gram {
    pub fn new(gpu: &Gpu, width: usize, most_rows: usize) -> Result<Self> {
        let sizes = GramSizes::new(width, most_rows);
        Ok(Self {
            product: gpu.sized(sizes.product)?,
            shares: gpu.sized(sizes.shares)?,
            width,
            dense: gpu.modules.kernels()?,
            start: gpu.modules.kernels()?,
        })
    }

    pub fn compute(&self, factors: &Buffer<f32>, clock: Ptr<DeviceClock>) -> Result<()> {
        self.compute_into(&self.product, factors.at(0), factors.len() / self.width, clock)
    }

    /// Of the rows at an address.
    pub fn compute_into(
        &self,
        product: &Buffer<f32>,
        factors: Ptr<f32>,
        rows: usize,
        clock: Ptr<DeviceClock>,
    ) -> Result<()> {
        let view = |address, rows| Strided { address, rows, columns: self.width, steps: (self.width, 1) };
        self.start.begin_phase.launch((1, 1), (clock, Phase::Gram as u32))?;
        let operands = [view(factors, rows).transposed(), view(factors, rows)];
        self.dense.multiply(Symmetric, operands, view(product.at(0), self.width), &self.shares)
    }
}
