//! Launches ALS's kernels on rows, wherever those lie.

use bytemuck::{Pod, Zeroable};

use super::sizes::{LongSizes, LossSizes};
use super::{Modules, NO_COLUMN, PAIRS, WARPS, size};
use crate::backend::cuda::Gpu;
use crate::backend::cuda::driver::{Buffer, Kernel};
use crate::error::Result;
use crate::factors::als::{Als, Terms};
use crate::factors::device::Shape;
use crate::progress::{Phase, Side};

/// The rows that a warp solves together, for each of [`PAIRS`].
const WARP_ROWS: [usize; PAIRS.len()] = [4, 4, 4, 2, 1];

/// These three are laid out, and explained, in `kernels/factors/als.cu`.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct HalfStep {
    starts: u64,
    indices: u64,
    values: u64,
    penalties: u64,
    solved: u64,
    fixed: u64,
    gram: u64,
    losses: u64,
    pub clock: u64,
    alpha: f32,
    mean: f32,
    width: u32,
    constant: u32,
    steps: u32,
    phase: u32,
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Piece {
    pub begin: u64,
    pub length: u32,
    pub slot: u32,
    pub output: u32,
    pub unused: u32,
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct LongRow {
    pub row: u32,
    pub first_piece: u32,
    pub pieces: u32,
}

const _: () = assert!(size_of::<HalfStep>() == 96 && size_of::<Piece>() == 24 && size_of::<LongRow>() == 12);

impl HalfStep {
    /// With one page of the fixed side, and the pairs that it is in.
    pub fn against(self, fixed: u64, indices: u64, values: u64) -> Self {
        Self { fixed, indices, values, ..self }
    }
}

#[derive(Clone, Copy, Default)]
pub struct List {
    pub address: u64,
    pub len: usize,
}

impl List {
    pub fn of<T: Pod>(buffer: &Buffer<T>) -> Self {
        Self { address: buffer.at(0), len: buffer.len() }
    }

    /// For one whose address counts from `first`.
    pub fn after(self, first: u64) -> Self {
        Self { address: first + self.address, ..self }
    }
}

/// Rows with their pairs, bucketed by length.
#[derive(Clone, Copy, Default)]
pub struct RowsView {
    pub starts: u64,
    pub indices: u64,
    pub values: u64,
    pub penalties: u64,
    pub short: List,
    pub long: List,
    pub pieces: List,
}

impl RowsView {
    /// As [`List::after`].
    pub fn after(self, first: u64) -> Self {
        let [starts, indices, values, penalties] =
            [self.starts, self.indices, self.values, self.penalties].map(|address| first + address);
        let [short, long, pieces] = [self.short, self.long, self.pieces].map(|list| list.after(first));
        Self { starts, indices, values, penalties, short, long, pieces }
    }
}

/// As in the kernels.
pub struct LongState {
    directions: Buffer<f32>,
    residuals: Buffer<f32>,
    scalars: Buffer<f32>,
    partials: Buffer<f32>,
    partial_losses: Buffer<f32>,
}

impl LongState {
    pub fn new(gpu: &Gpu, sizes: &LongSizes) -> Result<Self> {
        Ok(Self {
            directions: gpu.sized(sizes.directions)?,
            residuals: gpu.sized(sizes.residuals)?,
            scalars: gpu.sized(sizes.scalars)?,
            partials: gpu.sized(sizes.partials)?,
            partial_losses: gpu.sized(sizes.partial_losses)?,
        })
    }

    pub fn addresses(&self) -> [u64; 5] {
        [&self.directions, &self.residuals, &self.scalars, &self.partials, &self.partial_losses].map(|it| it.at(0))
    }

    pub fn clear_sums(&self, rows: usize, width: usize) -> Result<()> {
        self.partials.fill(0..rows * width, 0).and_then(|()| self.partial_losses.fill(0..rows, 0))
    }
}

/// Each user's penalty, then each item's loss.
pub struct Losses {
    losses: Buffer<f32>,
    users: usize,
    totals: Buffer<f64>,
    total_losses: Kernel,
}

impl Losses {
    pub fn new(gpu: &Gpu, modules: &Modules, sizes: &LossSizes, shape: Shape) -> Result<Self> {
        Ok(Self {
            losses: gpu.sized(sizes.losses)?,
            users: shape.rows[0],
            totals: gpu.sized(sizes.totals)?,
            total_losses: modules.als.kernel("total_losses", 256, 0)?,
        })
    }

    pub fn at(&self, side: Side, row: usize) -> u64 {
        self.losses.at(row + if side == Side::Users { 0 } else { self.users })
    }

    /// Waits for the round.
    pub fn total(&self, clock: u64) -> Result<f64> {
        let (blocks, count) = (self.totals.len(), self.losses.len() as u64);
        self.total_losses.launch((blocks, 1), &[&self.losses.at(0), &count, &self.totals.at(0), &clock])?;
        Ok(self.totals.read(blocks)?.iter().sum())
    }
}

pub struct Solver {
    shape: Shape,
    terms: Terms,
    cg_steps: u32,
    solve_short: Kernel,
    sum_pieces: Kernel,
    advance_long: Kernel,
}

impl Solver {
    pub fn new(modules: &Modules, shape: Shape, als: &Als) -> Result<Self> {
        Ok(Self {
            shape,
            terms: als.terms,
            cg_steps: als.cg_steps,
            solve_short: Self::kernel(modules, shape, "solve_short")?,
            sum_pieces: Self::kernel(modules, shape, "sum_pieces")?,
            advance_long: Self::kernel(modules, shape, "advance_long")?,
        })
    }

    /// The size of a kernel that suits the shape.
    pub fn kernel(modules: &Modules, shape: Shape, name: &str) -> Result<Kernel> {
        modules.als.kernel(&format!("{name}_{}", PAIRS[size(shape.width())]), 32 * WARPS as u32, 0)
    }

    /// For a kernel that gives a team of lanes to each row.
    pub fn blocks_for(&self, rows: usize) -> usize {
        rows.div_ceil(WARPS * WARP_ROWS[size(self.shape.width())])
    }

    pub fn half_step(
        &self,
        side: Side,
        rows: &RowsView,
        [solved, fixed, gram]: [u64; 3],
        losses: u64,
        clock: u64,
    ) -> HalfStep {
        let (alpha, mean) = match self.terms {
            Terms::Implicit { alpha } => (alpha, 0.0),
            Terms::Explicit { mean } => (0.0, mean),
        };
        let RowsView { starts, indices, values, penalties, .. } = *rows;
        HalfStep {
            starts,
            indices,
            values,
            penalties,
            solved,
            fixed,
            gram,
            losses,
            clock,
            alpha,
            mean,
            width: self.shape.width() as u32,
            constant: self.shape.constant(side).map_or(NO_COLUMN, |column| column as u32),
            steps: self.cg_steps,
            phase: (if side == Side::Users { Phase::Users } else { Phase::Items }) as u32,
        }
    }

    pub fn solve(&self, step: HalfStep, rows: &RowsView, state: &LongState) -> Result<()> {
        let RowsView { short, long, pieces, .. } = *rows;
        self.solve_short.launch((self.blocks_for(short.len), 1), &[&step, &short.address, &(short.len as u32)])?;
        let step = HalfStep { losses: step.losses + 4 * short.len as u64, ..step };
        (0..=self.cg_steps).try_for_each(|pass| {
            self.sum_pieces.launch(
                (pieces.len.div_ceil(WARPS), 1),
                &[&step, &state.addresses(), &long.address, &pieces.address, &(pieces.len as u32), &pass],
            )?;
            self.advance(&step, state, long, pass)
        })
    }

    /// One pass of the long rows, from their partial sums.
    pub fn advance(&self, step: &HalfStep, state: &LongState, long: List, pass: u32) -> Result<()> {
        let grid = (self.blocks_for(long.len), 1);
        self.advance_long.launch(grid, &[step, &state.addresses(), &long.address, &(long.len as u32), &pass])
    }
}
