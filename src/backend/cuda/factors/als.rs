//! ALS's half-steps: each side's rows are bucketed by length once, and solved bucket by bucket.

use bytemuck::{Pod, Zeroable};
use rayon::prelude::*;

use super::gram::Gram;
use super::sizes::{AlsSizes, SideSizes};
use super::{Modules, NO_COLUMN, PAIRS, WARPS, size};
use crate::backend::cuda::Gpu;
use crate::backend::cuda::driver::{Buffer, Kernel};
use crate::backend::cuda::transfer::Transfers;
use crate::data::SparseRows;
use crate::error::Result;
use crate::factors::Lengths;
use crate::factors::als::{Als, AlsSide, Terms};
use crate::factors::device::Shape;
use crate::progress::{Phase, Side};

/// A longer row is cut into pieces.
pub const LONGEST_SHORT_ROW: usize = 128;
pub const LONGEST_PIECE: usize = 256;
/// The rows that a warp solves together, for each of [`PAIRS`].
const WARP_ROWS: [usize; PAIRS.len()] = [4, 4, 4, 2, 1];
pub const LOSS_BLOCKS: usize = 256;

pub fn pieces(length: usize) -> usize {
    length.div_ceil(LONGEST_PIECE).max(1)
}

/// These three are laid out, and explained, in `kernels/factors/als.cu`.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct HalfStep {
    starts: u64,
    indices: u64,
    values: u64,
    penalties: u64,
    solved: u64,
    fixed: u64,
    gram: u64,
    losses: u64,
    clock: u64,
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
    begin: u64,
    length: u32,
    slot: u32,
    output: u32,
    unused: u32,
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct LongRow {
    row: u32,
    first_piece: u32,
    pieces: u32,
}

const _: () = assert!(size_of::<HalfStep>() == 96 && size_of::<Piece>() == 24 && size_of::<LongRow>() == 12);

struct Rows {
    starts: Buffer<u64>,
    indices: Buffer<u32>,
    values: Buffer<f32>,
    penalties: Buffer<f32>,
    short: Buffer<u32>,
    long: Buffer<LongRow>,
    pieces: Buffer<Piece>,
}

impl Rows {
    fn new(transfers: &mut Transfers, side: &AlsSide, sizes: &SideSizes) -> Result<Self> {
        let (short, long, pieces) = bucket(&side.pairs);
        Ok(Self {
            starts: transfers.fill(sizes.starts, &side.pairs.starts)?,
            indices: transfers.fill(sizes.indices, &side.pairs.indices)?,
            values: transfers.fill(sizes.values, &side.pairs.values)?,
            penalties: transfers.fill(sizes.penalties, &side.penalties)?,
            short: transfers.fill(sizes.short, &short)?,
            long: transfers.fill(sizes.long, &long)?,
            pieces: transfers.fill(sizes.pieces, &pieces)?,
        })
    }
}

fn bucket(pairs: &SparseRows) -> (Vec<u32>, Vec<LongRow>, Vec<Piece>) {
    let mut by_length = vec![Vec::new(); LONGEST_SHORT_ROW + 1];
    let (mut long, mut all_pieces) = (Vec::new(), Vec::new());
    for row in 0..pairs.rows() {
        let range = pairs.range(row);
        if let Some(alike) = by_length.get_mut(range.len()) {
            alike.push(row as u32);
            continue;
        }
        let (count, slot) = (pieces(range.len()), long.len() as u32);
        long.push(LongRow { row: row as u32, first_piece: all_pieces.len() as u32, pieces: count as u32 });
        for piece in 0..count {
            let [begin, end] = [piece, piece + 1].map(|at| range.start + range.len() * at / count);
            all_pieces.push(Piece {
                begin: begin as u64,
                length: (end - begin) as u32,
                slot,
                output: all_pieces.len() as u32,
                unused: 0,
            });
        }
    }
    all_pieces.par_sort_by_cached_key(|piece| pairs.indices[piece.begin as usize]);
    by_length.reverse();
    (by_length.concat(), long, all_pieces)
}

pub struct CudaAls {
    shape: Shape,
    terms: Terms,
    cg_steps: u32,
    sides: [Rows; 2],
    gram: Option<Gram>,
    /// The arrays of `LongState` in the kernels, in order.
    long_state: Vec<Buffer<f32>>,
    /// Each user's penalty, then each item's loss.
    losses: Buffer<f32>,
    totals: Buffer<f64>,
    solve_short: Kernel,
    sum_pieces: Kernel,
    advance_long: Kernel,
    total_losses: Kernel,
}

impl CudaAls {
    pub fn new(gpu: &Gpu, modules: &Modules, transfers: &mut Transfers, shape: Shape, als: &Als) -> Result<Self> {
        let (width, [users, items]) = (shape.width(), shape.rows);
        let by_side = als.sides.each_ref().map(|side| SideSizes::new(&Lengths::of(&side.pairs)));
        let sizes = AlsSizes::new(&by_side, width);
        let sides =
            [Rows::new(transfers, &als.sides[0], &by_side[0])?, Rows::new(transfers, &als.sides[1], &by_side[1])?];
        let long_state = [sizes.directions, sizes.residuals, sizes.scalars, sizes.partials, sizes.partial_losses];
        let long_state = long_state.map(|size| gpu.sized(size));
        let kernel = |name| modules.als.kernel(&format!("{name}_{}", PAIRS[size(width)]), 32 * WARPS as u32, 0);
        let is_implicit = matches!(als.terms, Terms::Implicit { .. });
        Ok(Self {
            shape,
            terms: als.terms,
            cg_steps: als.cg_steps,
            sides,
            gram: is_implicit.then(|| Gram::new(gpu, modules, width, users.max(items))).transpose()?,
            long_state: long_state.into_iter().collect::<Result<_>>()?,
            losses: gpu.sized(sizes.losses)?,
            totals: gpu.sized(sizes.totals)?,
            solve_short: kernel("solve_short")?,
            sum_pieces: kernel("sum_pieces")?,
            advance_long: kernel("advance_long")?,
            total_losses: modules.als.kernel("total_losses", 256, 0)?,
        })
    }

    pub fn gram(&self, factors: &Buffer<f32>, clock: u64) -> Result<()> {
        self.gram.as_ref().map_or(Ok(()), |gram| gram.compute(factors, clock))
    }

    pub fn solve(&self, side: Side, factors: &[Buffer<f32>; 2], clock: u64) -> Result<()> {
        let rows = &self.sides[side as usize];
        let (first_loss, phase) =
            if side == Side::Users { (0, Phase::Users) } else { (self.shape.rows[0], Phase::Items) };
        let (alpha, mean) = match self.terms {
            Terms::Implicit { alpha } => (alpha, 0.0),
            Terms::Explicit { mean } => (0.0, mean),
        };
        let mut step = HalfStep {
            starts: rows.starts.at(0),
            indices: rows.indices.at(0),
            values: rows.values.at(0),
            penalties: rows.penalties.at(0),
            solved: factors[side as usize].at(0),
            fixed: factors[1 - side as usize].at(0),
            gram: self.gram.as_ref().map_or(0, |gram| gram.product.at(0)),
            losses: self.losses.at(first_loss),
            clock,
            alpha,
            mean,
            width: self.shape.width() as u32,
            constant: self.shape.constant(side).map_or(NO_COLUMN, |column| column as u32),
            steps: self.cg_steps,
            phase: phase as u32,
        };
        let (short, long, pieces) = (rows.short.len(), rows.long.len(), rows.pieces.len());
        let block_rows = WARPS * WARP_ROWS[size(self.shape.width())];
        self.solve_short.launch((short.div_ceil(block_rows), 1), &[&step, &rows.short.at(0), &(short as u32)])?;

        step.losses = self.losses.at(first_loss + short);
        let state: [u64; 5] = std::array::from_fn(|at| self.long_state[at].at(0));
        for pass in 0..=self.cg_steps {
            self.sum_pieces.launch(
                (pieces.div_ceil(WARPS), 1),
                &[&step, &state, &rows.long.at(0), &rows.pieces.at(0), &(pieces as u32), &pass],
            )?;
            self.advance_long
                .launch((long.div_ceil(block_rows), 1), &[&step, &state, &rows.long.at(0), &(long as u32), &pass])?;
        }
        Ok(())
    }

    /// Waits for the round.
    pub fn loss(&self, clock: u64) -> Result<f64> {
        self.total_losses
            .launch((LOSS_BLOCKS, 1), &[&self.losses.at(0), &(self.losses.len() as u64), &self.totals.at(0), &clock])?;
        Ok(self.totals.read(LOSS_BLOCKS)?.iter().sum())
    }
}
