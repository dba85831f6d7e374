//! ALS with all its data in GPU memory. Each side's rows are bucketed by length once, and every half-step solves the
//! short rows and then the long ones.

use rayon::prelude::*;

use super::gram::Gram;
use super::sizes::{LongSizes, LossSizes, SideSizes};
use super::solver::{List, LongRow, LongState, Losses, Piece, RowsView, Solver};
use crate::data::SparseRows;
use crate::engine::backend::cuda::driver::{Buffer, Ptr};
use crate::engine::backend::cuda::transfer::Transfers;
use crate::engine::backend::cuda::{DeviceClock, Gpu};
use crate::engine::progress::Side;
use crate::engine::recommenders::Lengths;
use crate::engine::recommenders::als::{Als, AlsSide, Terms};
use crate::engine::recommenders::device::Shape;
use crate::support::error::Result;

/// A row with more pairs than this is long, and is summed in pieces of at most [`LONGEST_PIECE`] pairs.
pub const LONGEST_SHORT_ROW: usize = 128;
pub const LONGEST_PIECE: usize = 256;
/// The number of rows that one host thread buckets at a time.
const SHARE_ROWS: usize = 1 << 18;

pub fn pieces(length: usize) -> usize {
    length.div_ceil(LONGEST_PIECE).max(1)
}

/// One side's pairs in CSR form on the device, with its rows bucketed by length.
struct DeviceSide {
    starts: Buffer<u64>,
    indices: Buffer<u32>,
    values: Buffer<f32>,
    penalties: Buffer<f32>,
    short: Buffer<u32>,
    long: Buffer<LongRow>,
    pieces: Buffer<Piece>,
}

impl DeviceSide {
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

    fn view(&self) -> RowsView {
        RowsView {
            starts: self.starts.at(0),
            indices: self.indices.at(0),
            values: self.values.at(0),
            penalties: self.penalties.at(0),
            short: List::of(&self.short),
            long: List::of(&self.long),
            pieces: List::of(&self.pieces),
        }
    }
}

/// Returns the short rows (longest first), the long rows, and the long rows' pieces. The pieces are sorted by their
/// first index, so that those that run at the same time read the same part of the fixed side.
pub fn bucket(pairs: &SparseRows) -> (Vec<u32>, Vec<LongRow>, Vec<Piece>) {
    // Groups one range of the rows by length. The last bucket has all the long rows.
    let sort = |first: usize| {
        let mut by_length = vec![Vec::new(); LONGEST_SHORT_ROW + 2];
        for row in first..pairs.rows().min(first + SHARE_ROWS) {
            by_length[pairs.range(row).len().min(LONGEST_SHORT_ROW + 1)].push(row as u32);
        }
        by_length
    };
    let shares: Vec<_> = (0..pairs.rows()).into_par_iter().step_by(SHARE_ROWS).map(sort).collect();
    let of_length = |length: usize| shares.iter().map(move |share| share[length].as_slice());
    let (mut long, mut all_pieces) = (Vec::new(), Vec::new());
    for &row in of_length(LONGEST_SHORT_ROW + 1).flatten() {
        let range = pairs.range(row as usize);
        let (count, slot) = (pieces(range.len()), long.len() as u32);
        long.push(LongRow { row, first_piece: all_pieces.len() as u32, pieces: count as u32 });
        for piece in 0..count {
            let [begin, end] = [piece, piece + 1].map(|at| range.start + range.len() * at / count);
            all_pieces.push(Piece {
                begin: begin as u64,
                length: (end - begin) as u32,
                slot,
                output: all_pieces.len() as u32,
                padding: 0,
            });
        }
    }
    all_pieces.par_sort_by_cached_key(|piece| pairs.indices[piece.begin as usize]);
    (Vec::from_iter((0..=LONGEST_SHORT_ROW).rev().flat_map(of_length)).concat(), long, all_pieces)
}

pub struct CudaAls {
    solver: Solver,
    sides: [DeviceSide; 2],
    gram: Option<Gram>,
    long_state: LongState,
    pub losses: Losses,
}

impl CudaAls {
    pub fn new(gpu: &Gpu, transfers: &mut Transfers, shape: Shape, als: &Als) -> Result<Self> {
        let (width, [users, items]) = (shape.width(), shape.rows);
        let by_side = als.sides.each_ref().map(|side| SideSizes::new(&Lengths::of(&side.pairs)));
        let is_implicit = matches!(als.terms, Terms::Implicit { .. });
        Ok(Self {
            solver: Solver::new(gpu, shape, als)?,
            sides: [
                DeviceSide::new(transfers, &als.sides[0], &by_side[0])?,
                DeviceSide::new(transfers, &als.sides[1], &by_side[1])?,
            ],
            gram: is_implicit.then(|| Gram::new(gpu, width, users.max(items))).transpose()?,
            long_state: LongState::new(gpu, &LongSizes::for_both(&by_side, width))?,
            losses: Losses::new(gpu, &LossSizes::new(users + items), shape)?,
        })
    }

    pub fn gram(&self, factors: &Buffer<f32>, clock: Ptr<DeviceClock>) -> Result<()> {
        self.gram.as_ref().map_or(Ok(()), |gram| gram.compute(factors, clock))
    }

    pub fn solve(&self, side: Side, factors: &[Buffer<f32>; 2], clock: Ptr<DeviceClock>) -> Result<()> {
        let (rows, gram) =
            (self.sides[side as usize].view(), self.gram.as_ref().map_or(Ptr::NULL, |gram| gram.product.at(0)));
        let matrices = [factors[side as usize].at(0), factors[1 - side as usize].at(0), gram];
        let step = self.solver.half_step(side, &rows, matrices, self.losses.at(side, 0), clock);
        self.solver.solve(step, &rows, &self.long_state)
    }
}
