//! A matrix of factors times itself.

use super::Modules;
use super::sizes::GramSizes;
use crate::backend::cuda::Gpu;
use crate::backend::cuda::driver::{Buffer, Kernel};
use crate::error::Result;

/// As in `kernels/factors/gram.cu`.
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
    most_shares: usize,
    tiles: usize,
    width: usize,
    sum_shares: Kernel,
    total: Kernel,
}

impl Gram {
    pub fn new(gpu: &Gpu, modules: &Modules, width: usize, most_rows: usize) -> Result<Self> {
        let sum_shares = modules.gram.kernel("gram_shares", 256, 0)?;
        let sizes = GramSizes::new(width, most_rows);
        Ok(Self {
            product: gpu.sized(sizes.product)?,
            shares: gpu.sized(sizes.shares)?,
            total: modules.gram.kernel("gram_total", 256, 0)?,
            most_shares: most_shares(width, most_rows, sum_shares.resident_blocks.min(MOST_BLOCKS)),
            tiles: tiles(width),
            width,
            sum_shares,
        })
    }

    pub fn compute(&self, factors: &Buffer<f32>, clock: u64) -> Result<()> {
        let rows = factors.len() / self.width;
        let share_rows = rows.div_ceil(self.most_shares).max(LEAST_SHARE_ROWS);
        let count = rows.div_ceil(share_rows);
        let (width, shares) = (self.width as u32, self.shares.at(0));
        self.sum_shares.launch(
            (self.tiles, count),
            &[&factors.at(0), &(rows as u32), &width, &(share_rows as u32), &shares, &clock],
        )?;
        let blocks = self.product.len().div_ceil(self.total.threads as usize);
        self.total.launch((blocks, 1), &[&shares, &(count as u32), &width, &self.product.at(0)])
    }
}
