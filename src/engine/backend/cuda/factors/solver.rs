//! Launches ALS's conjugate gradient kernels on a set of rows: all the users, all the items, or one page (a range of
//! rows that is streamed from the host). Rows are grouped by their number of user-item pairs. A few lanes of a warp
//! solve a short row, whereas a long row is cut into pieces that are summed separately.

use bytemuck::{Pod, Zeroable};

use super::sizes::{LongRowSizes, LossSizes};
use super::{NO_COLUMN, VECTOR_SIZES, WARPS_PER_BLOCK, vector_size_index};
use crate::engine::backend::cuda::driver::{Buffer, ConstPtr, Ptr};
use crate::engine::backend::cuda::kernels::{AlsKernels, SizedAlsKernels};
use crate::engine::backend::cuda::{DeviceClock, Gpu};
use crate::engine::progress::{Phase, Side};
use crate::engine::recommenders::als::{Als, LossCoefficients};
use crate::engine::recommenders::device::FactorShape;
use crate::support::error::Result;

/// The number of rows that one warp solves together, for each of [`VECTOR_SIZES`]. It must match `ALS_KERNELS` in
/// `kernels/factors/als.cu`.
const ROWS_PER_WARP: [usize; VECTOR_SIZES.len()] = [4, 4, 4, 2, 1];

/// The kernel arguments for solving one side of ALS (users or items) while the other is held fixed.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct HalfStep {
    /// The user-item pairs of the side that is being solved, in CSR form, and each row's L2 penalty.
    starts: ConstPtr<u64>,
    indices: ConstPtr<u32>,
    values: ConstPtr<f32>,
    penalties: ConstPtr<f32>,
    /// The factors of the side that is being solved, and of the other side.
    solved: Ptr<f32>,
    fixed: ConstPtr<f32>,
    /// The Gram matrix of the fixed side. It is null for explicit feedback.
    gram: ConstPtr<f32>,
    /// Each row's term of the training objective, in the order in which the rows are solved. An item's term is its
    /// loss, and a user's is its L2 penalty.
    losses: Ptr<f32>,
    pub clock: Ptr<DeviceClock>,
    /// The confidence scale for implicit feedback.
    alpha: f32,
    /// The mean rating for explicit feedback.
    mean: f32,
    /// The number of floats in one row of factors.
    width: u32,
    /// The column of `solved` that is always 1, or `NO_COLUMN`.
    ones_column: u32,
    cg_steps: u32,
    /// The phase that `clock` charges the time to: `Phase::Users` or `Phase::Items`.
    phase: u32,
}

/// A range of a long row's user-item pairs, which one warp sums.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Piece {
    pub begin: u64,
    pub length: u32,
    /// The index of the piece's row among the long rows.
    pub long_row: u32,
    /// The index of the partial sum that the piece writes.
    pub output: u32,
    pub padding: u32,
}

/// A row that is summed in pieces. `first_piece` and `piece_count` give the range of its pieces' partial sums.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct LongRow {
    pub row: u32,
    pub first_piece: u32,
    pub piece_count: u32,
}

impl HalfStep {
    /// Returns a copy in which the fixed side is a single page, and the pairs are only those that refer to that page.
    pub fn with_fixed_page(self, fixed: Ptr<f32>, indices: Ptr<u32>, values: Ptr<f32>) -> Self {
        Self { fixed, indices, values, ..self }
    }

    /// Returns a copy for a later group of rows, which writes its losses after those of `row_count` earlier rows.
    pub fn with_losses_offset_by(self, row_count: usize) -> Self {
        Self { losses: self.losses.add(row_count), ..self }
    }
}

/// An array on the device, with its length.
#[derive(Clone, Copy)]
pub struct DeviceSlice<T> {
    pub address: Ptr<T>,
    pub len: usize,
}

impl<T: Pod> DeviceSlice<T> {
    pub fn of(buffer: &Buffer<T>) -> Self {
        Self { address: buffer.at(0), len: buffer.len() }
    }

    /// Converts offsets within a page to device addresses.
    pub fn at_base(self, page_address: Ptr<u8>) -> Self {
        Self { address: self.address.at_base(page_address), ..self }
    }
}

impl<T> Default for DeviceSlice<T> {
    fn default() -> Self {
        Self { address: Ptr::NULL, len: 0 }
    }
}

/// The device addresses of some rows' pairs in CSR form, and of the lists that group those rows by length.
#[derive(Clone, Copy, Default)]
pub struct RowsView {
    pub starts: Ptr<u64>,
    pub indices: Ptr<u32>,
    pub values: Ptr<f32>,
    pub penalties: Ptr<f32>,
    pub short_rows: DeviceSlice<u32>,
    pub long_rows: DeviceSlice<LongRow>,
    pub pieces: DeviceSlice<Piece>,
}

impl RowsView {
    /// Converts offsets within a page to device addresses.
    pub fn at_base(self, page_address: Ptr<u8>) -> Self {
        Self {
            starts: self.starts.at_base(page_address),
            indices: self.indices.at_base(page_address),
            values: self.values.at_base(page_address),
            penalties: self.penalties.at_base(page_address),
            short_rows: self.short_rows.at_base(page_address),
            long_rows: self.long_rows.at_base(page_address),
            pieces: self.pieces.at_base(page_address),
        }
    }
}

/// The state of the long rows' conjugate gradients between launches.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct LongRowsView {
    /// For each row, its search direction and its residual vector.
    directions: Ptr<f32>,
    residuals: Ptr<f32>,
    /// For each row, the squared norm of its residual, and its loss.
    scalars: Ptr<[f32; 2]>,
    /// For each piece, its part of the matrix-vector product and of the loss.
    partials: Ptr<f32>,
    partial_losses: Ptr<f32>,
}

/// Owns the buffers that a [`LongRowsView`] points to.
pub struct LongRowState {
    directions: Buffer<f32>,
    residuals: Buffer<f32>,
    norms_and_losses: Buffer<f32>,
    partials: Buffer<f32>,
    partial_losses: Buffer<f32>,
}

impl LongRowState {
    pub fn new(gpu: &Gpu, sizes: &LongRowSizes) -> Result<Self> {
        Ok(Self {
            directions: gpu.allocate_sized(sizes.directions)?,
            residuals: gpu.allocate_sized(sizes.residuals)?,
            norms_and_losses: gpu.allocate_sized(sizes.norms_and_losses)?,
            partials: gpu.allocate_sized(sizes.partials)?,
            partial_losses: gpu.allocate_sized(sizes.partial_losses)?,
        })
    }

    pub fn view(&self) -> LongRowsView {
        LongRowsView {
            directions: self.directions.at(0),
            residuals: self.residuals.at(0),
            scalars: self.norms_and_losses.at(0).cast(),
            partials: self.partials.at(0),
            partial_losses: self.partial_losses.at(0),
        }
    }

    /// Zeroes the first `count` partial sums, each a vector of `width` values, and as many partial losses.
    pub fn clear_partial_sums(&self, count: usize, width: usize) -> Result<()> {
        self.partials.fill(0..count * width, 0).and_then(|()| self.partial_losses.fill(0..count, 0))
    }
}

/// The terms of the training objective: each user's L2 penalty, followed by each item's loss.
pub struct Losses {
    losses: Buffer<f32>,
    user_count: usize,
    block_totals: Buffer<f64>,
    kernels: AlsKernels,
}

impl Losses {
    pub fn new(gpu: &Gpu, sizes: &LossSizes, shape: FactorShape) -> Result<Self> {
        Ok(Self {
            losses: gpu.allocate_sized(sizes.losses)?,
            user_count: shape.user_and_item_counts[0],
            block_totals: gpu.allocate_sized(sizes.block_totals)?,
            kernels: gpu.modules.kernels()?,
        })
    }

    /// The address of a user's or an item's term of the objective.
    pub fn address_of(&self, side: Side, row: usize) -> Ptr<f32> {
        self.losses.at(row + if side == Side::Users { 0 } else { self.user_count })
    }

    /// Waits for the round to end, and returns the sum of the terms.
    pub fn total(&self, clock: Ptr<DeviceClock>) -> Result<f64> {
        let (blocks, count) = (self.block_totals.len(), self.losses.len() as u64);
        self.kernels.total_losses.launch((blocks, 1), (self.losses.at(0), count, self.block_totals.at(0), clock))?;
        Ok(self.block_totals.read(blocks)?.iter().sum())
    }
}

/// The addresses of the matrices in a [`HalfStep`]: the factors that are being solved, the other side's factors, and
/// the other side's Gram matrix.
#[derive(Clone, Copy)]
pub struct HalfStepMatrices {
    pub solved: Ptr<f32>,
    pub fixed: Ptr<f32>,
    pub gram: Ptr<f32>,
}

/// Solves rows without tensor cores.
pub struct CgSolver {
    shape: FactorShape,
    loss_coefficients: LossCoefficients,
    cg_steps: u32,
    pub kernels: SizedAlsKernels,
}

impl CgSolver {
    pub fn new(gpu: &Gpu, shape: FactorShape, als: &Als) -> Result<Self> {
        Ok(Self {
            shape,
            loss_coefficients: als.loss_coefficients,
            cg_steps: als.cg_steps,
            kernels: gpu.modules.kernels_of_size(VECTOR_SIZES[vector_size_index(shape.vector_width())])?,
        })
    }

    /// The number of blocks for a kernel that gives each row a group of lanes.
    pub fn blocks_for_rows(&self, rows: usize) -> usize {
        rows.div_ceil(WARPS_PER_BLOCK * ROWS_PER_WARP[vector_size_index(self.shape.vector_width())])
    }

    /// The arguments that all the kernels of one half-step share.
    pub fn half_step_arguments(
        &self,
        side: Side,
        rows: &RowsView,
        HalfStepMatrices { solved, fixed, gram }: HalfStepMatrices,
        losses: Ptr<f32>,
        clock: Ptr<DeviceClock>,
    ) -> HalfStep {
        let (alpha, mean) = match self.loss_coefficients {
            LossCoefficients::Implicit { alpha } => (alpha, 0.0),
            LossCoefficients::Explicit { mean } => (0.0, mean),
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
            width: self.shape.vector_width() as u32,
            ones_column: self.shape.ones_column(side).map_or(NO_COLUMN, |column| column as u32),
            cg_steps: self.cg_steps,
            phase: (if side == Side::Users { Phase::Users } else { Phase::Items }) as u32,
        }
    }

    /// Solves the short rows and then the long rows, without tensor cores.
    pub fn solve(&self, half_step: HalfStep, rows: &RowsView, state: &LongRowState) -> Result<()> {
        let short_rows = rows.short_rows;
        self.kernels.solve_short.launch(
            (self.blocks_for_rows(short_rows.len), 1),
            (half_step, short_rows.address, short_rows.len as u32),
        )?;
        self.solve_long_rows(half_step.with_losses_offset_by(short_rows.len), rows, state)
    }

    /// Solves the long rows in two launches per pass. Pass 0 computes the initial residual, and each later pass is one
    /// conjugate gradient step.
    pub fn solve_long_rows(&self, half_step: HalfStep, rows: &RowsView, state: &LongRowState) -> Result<()> {
        let RowsView { long_rows, pieces, .. } = *rows;
        (0..=self.cg_steps).try_for_each(|pass| {
            self.kernels.sum_pieces.launch(
                (pieces.len.div_ceil(WARPS_PER_BLOCK), 1),
                (half_step, state.view(), long_rows.address, pieces.address, pieces.len as u32, pass),
            )?;
            self.advance_long_rows(&half_step, state, long_rows, pass)
        })
    }

    /// Finishes one conjugate gradient pass for the long rows, from their partial sums.
    pub fn advance_long_rows(
        &self,
        half_step: &HalfStep,
        state: &LongRowState,
        long_rows: DeviceSlice<LongRow>,
        pass: u32,
    ) -> Result<()> {
        let grid = (self.blocks_for_rows(long_rows.len), 1);
        self.kernels
            .advance_long
            .launch(grid, (*half_step, state.view(), long_rows.address, long_rows.len as u32, pass))
    }
}
