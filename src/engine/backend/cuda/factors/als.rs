//! ALS with all its data in GPU memory. The rows of each side (users or items) are grouped once by their number of
//! nonzeros, into short, medium and long rows. Every half-step, which updates one side, solves one group after another.

use super::gram::Gram;
use super::row_groups::{RowGroups, RowLengthLimits};
use super::sizes::{LongRowSizes, LossSizes, SideSizes};
use super::solver::{CgSolver, DeviceSlice, HalfStepMatrices, LongRow, LongRowState, Losses, Piece, RowsView};
use super::tensor::{MediumRow, TensorCoreSolver, TensorCoreWidth};
use crate::engine::backend::cuda::driver::{Buffer, Ptr};
use crate::engine::backend::cuda::transfer::Transfers;
use crate::engine::backend::cuda::{DeviceClock, Gpu};
use crate::engine::progress::Side;
use crate::engine::recommenders::RowLengths;
use crate::engine::recommenders::als::{Als, AlsSide, LossCoefficients};
use crate::engine::recommenders::device::FactorShape;
use crate::support::error::Result;

/// One side's user-item pairs in CSR form on the device, with its rows grouped by length.
struct DeviceSide {
    starts: Buffer<u64>,
    indices: Buffer<u32>,
    values: Buffer<f32>,
    /// Each row's L2 penalty.
    penalties: Buffer<f32>,
    short_rows: Buffer<u32>,
    medium_rows: Buffer<MediumRow>,
    long_rows: Buffer<LongRow>,
    /// A long row's pairs are cut into ranges, called pieces. One warp sums each piece.
    pieces: Buffer<Piece>,
}

impl DeviceSide {
    fn new(
        transfers: &mut Transfers,
        side: &AlsSide,
        loss_coefficients: LossCoefficients,
        limits: RowLengthLimits,
        sizes: &SideSizes,
    ) -> Result<Self> {
        let RowGroups { short_rows, medium_rows, long_rows, pieces } = RowGroups::new(&side.pairs, limits);
        Ok(Self {
            starts: transfers.upload_sized(sizes.starts, &side.pairs.starts)?,
            indices: transfers.upload_sized(sizes.indices, &side.pairs.indices)?,
            values: transfers.upload_sized(sizes.values, &side.pairs.values)?,
            penalties: transfers.upload_sized(sizes.penalties, &side.penalties)?,
            short_rows: transfers.upload_sized(sizes.short_rows, &short_rows)?,
            medium_rows: transfers.upload_sized(
                sizes.medium_rows,
                &MediumRow::from_row_indices(&side.pairs, &medium_rows, loss_coefficients),
            )?,
            long_rows: transfers.upload_sized(sizes.long_rows, &long_rows)?,
            pieces: transfers.upload_sized(sizes.pieces, &pieces)?,
        })
    }

    fn view(&self) -> RowsView {
        RowsView {
            starts: self.starts.at(0),
            indices: self.indices.at(0),
            values: self.values.at(0),
            penalties: self.penalties.at(0),
            short_rows: DeviceSlice::of(&self.short_rows),
            long_rows: DeviceSlice::of(&self.long_rows),
            pieces: DeviceSlice::of(&self.pieces),
        }
    }
}

pub struct CudaAls {
    /// Solves every row that `tensor_solver` does not.
    solver: CgSolver,
    /// Solves the short and the medium rows. It is `None` if the run does not use tensor cores.
    tensor_solver: Option<TensorCoreSolver>,
    /// Users, then items.
    sides: [DeviceSide; 2],
    /// `None` for explicit feedback.
    gram: Option<Gram>,
    /// The conjugate gradient state of the long rows, which both sides use in turn.
    long_row_state: LongRowState,
    pub losses: Losses,
}

impl CudaAls {
    pub fn new(gpu: &Gpu, transfers: &mut Transfers, shape: FactorShape, als: &Als) -> Result<Self> {
        let (width, [user_count, item_count]) = (shape.vector_width(), shape.user_and_item_counts);
        let tensor_width = TensorCoreWidth::choose(shape.model_kind, width, als.allows_tensor_cores);
        let pair_count = als.sides[Side::Users as usize].pairs.nonzeros();
        let limits = RowLengthLimits::new(tensor_width, pair_count);
        let side_sizes = als.sides.each_ref().map(|side| SideSizes::new(&RowLengths::of(&side.pairs), limits));
        let is_implicit = matches!(als.loss_coefficients, LossCoefficients::Implicit { .. });
        Ok(Self {
            solver: CgSolver::new(gpu, shape, als)?,
            tensor_solver: tensor_width.map(|width| TensorCoreSolver::new(gpu, width)).transpose()?,
            sides: [
                DeviceSide::new(transfers, &als.sides[0], als.loss_coefficients, limits, &side_sizes[0])?,
                DeviceSide::new(transfers, &als.sides[1], als.loss_coefficients, limits, &side_sizes[1])?,
            ],
            gram: is_implicit.then(|| Gram::new(gpu, width, user_count.max(item_count))).transpose()?,
            long_row_state: LongRowState::new(gpu, &LongRowSizes::for_both_sides(&side_sizes, width))?,
            losses: Losses::new(gpu, &LossSizes::new(user_count + item_count), shape)?,
        })
    }

    /// Computes the Gram matrix of `factors` for the next half-step. Does nothing for explicit feedback.
    pub fn compute_gram(&self, factors: &Buffer<f32>, clock: Ptr<DeviceClock>) -> Result<()> {
        self.gram.as_ref().map_or(Ok(()), |gram| gram.compute(factors, clock))
    }

    /// Runs one half-step: updates the factors of `side`, with the other side's fixed.
    pub fn solve(&self, side: Side, factors: &[Buffer<f32>; 2], clock: Ptr<DeviceClock>) -> Result<()> {
        let rows = self.sides[side as usize].view();
        let gram = self.gram.as_ref().map_or(Ptr::NULL, |gram| gram.matrix.at(0));
        let matrices =
            HalfStepMatrices { solved: factors[side as usize].at(0), fixed: factors[1 - side as usize].at(0), gram };
        let half_step =
            self.solver.half_step_arguments(side, &rows, matrices, self.losses.address_of(side, /* row */ 0), clock);
        let Some(tensor_solver) = &self.tensor_solver else {
            return self.solver.solve(half_step, &rows, &self.long_row_state);
        };
        let medium_rows = DeviceSlice::of(&self.sides[side as usize].medium_rows);
        tensor_solver.solve(half_step, rows.short_rows, medium_rows)?;
        self.solver.solve_long_rows(
            half_step.with_losses_offset_by(rows.short_rows.len + medium_rows.len),
            &rows,
            &self.long_row_state,
        )
    }
}
