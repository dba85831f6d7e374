//! A dense matrix times a dense one.

use std::rc::Rc;

use bytemuck::{Pod, Zeroable};

use super::{Code, Strided, shift};
use crate::backend::cuda::driver::{Buffer, Module};
use crate::error::Result;
use crate::matrix::Kernel;

/// A share is a whole number of the deepest panel, and not so short that it only starts and ends.
const PANEL: usize = 32;
const LEAST_SHARE: usize = 128;

/// Laid out, and explained, in `kernels/matrix/dense.cu`.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Lines {
    values: u64,
    count: u32,
    line_step: u32,
    depth_step: u32,
    unused: u32,
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Product {
    left: Lines,
    right: Lines,
    result: u64,
    row_step: u32,
    column_step: u32,
    depth: u32,
    share_depth: u32,
    is_symmetric: u32,
    team_shift: u32,
}

const _: () = assert!(size_of::<Product>() == 80);

impl Lines {
    fn rows_of(Strided { address, rows, steps, .. }: Strided) -> Self {
        Self { values: address, count: rows as u32, line_step: steps.0 as u32, depth_step: steps.1 as u32, unused: 0 }
    }
}

pub struct Kernels {
    large: Code,
    small: Code,
    thin: Code,
    vector: Code,
    add_shares: Code,
}

impl Kernels {
    pub(super) fn new(module: &Rc<Module>) -> Result<Self> {
        let kernel = |name| module.kernel(name, 256, 0);
        Ok(Self {
            large: kernel("dense_large")?,
            small: kernel("dense_small")?,
            thin: kernel("dense_thin")?,
            vector: kernel("dense_vector")?,
            add_shares: kernel("add_shares")?,
        })
    }

    pub fn multiply<Word: Pod>(
        &self,
        kernel: Kernel,
        [left, right]: [Strided; 2],
        result: Strided,
        work: &Buffer<Word>,
    ) -> Result<()> {
        let (rows, columns, depth) = (left.rows, right.columns, left.columns);
        let is_vector = matches!(kernel, Kernel::Dot | Kernel::Vector);
        // Neighbouring lanes read neighbouring values, whichever way the left lies.
        let team_shift = if left.steps.1 == 1 { shift(depth.div_ceil(4)).min(5) } else { 0 };
        let tiles = |side: usize| match kernel {
            Kernel::Symmetric => (1..=rows.div_ceil(side)).sum(),
            _ => rows.div_ceil(side) * columns.div_ceil(side),
        };
        let (code, blocks) = match kernel {
            _ if is_vector => (&self.vector, 0),
            Kernel::Thin => (&self.thin, rows.div_ceil(128)),
            // A small tile has a quarter of a large one's values, and takes a third of its time.
            _ if tiles(64) < 3 * tiles(128) => (&self.small, tiles(64)),
            _ => (&self.large, tiles(128)),
        };
        let wanted = match is_vector {
            true => 2 * code.resident_blocks * code.threads as usize / (rows << team_shift),
            false => code.resident_blocks / blocks,
        };
        let most = (work.len() / (rows * columns)).min(depth / LEAST_SHARE);
        let share_depth = depth.div_ceil(wanted.min(most).max(1)).next_multiple_of(PANEL);
        let shares = depth.div_ceil(share_depth);

        let product = Product {
            left: Lines::rows_of(left),
            right: Lines::rows_of(right.transposed()),
            result: if shares > 1 { work.at(0) } else { result.address },
            row_step: result.steps.0 as u32,
            column_step: result.steps.1 as u32,
            depth: depth as u32,
            share_depth: share_depth as u32,
            is_symmetric: (kernel == Kernel::Symmetric).into(),
            team_shift,
        };
        let teams = ((rows * shares) << team_shift).div_ceil(code.threads as usize);
        code.launch(if is_vector { (teams, 1) } else { (blocks, shares) }, &[&product])?;
        let values = if shares > 1 { rows * columns } else { 0 };
        let grid = ((8 * values).div_ceil(self.add_shares.threads as usize), 1);
        self.add_shares.launch(grid, &[&work.at(0), &(shares as u32), &(values as u32), &result.address])
    }
}
