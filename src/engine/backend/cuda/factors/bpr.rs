//! Bayesian personalised ranking on a GPU: the buffers and launches for each wave (mini-batch) of triples. A triple is
//! a user, a positive item and a negative item, and a visit is one user's triples in a wave.
//!
//! Each item has a bucket: a fixed-capacity list of the [`GradientTerm`]s that make up its gradient. `update_users`
//! updates the users, and appends to the buckets. `update_items` then sums each bucket and updates its item.
//! `kernels/factors/bpr.cu` has the details.

use std::any::Any;
use std::cmp::Reverse;

use bytemuck::{Pod, Zeroable};
use rayon::prelude::*;

use super::sizes::BprSizes;
use super::{VECTOR_SIZES, WARPS_PER_BLOCK, vector_size_index};
use crate::config::NegativeSampling;
use crate::engine::backend::cuda::driver::{Buffer, ConstPtr, Ptr};
use crate::engine::backend::cuda::kernels::{BprKernels, SizedBprKernels};
use crate::engine::backend::cuda::transfer::Transfers;
use crate::engine::backend::cuda::{DeviceClock, Gpu};
use crate::engine::memory::Size;
use crate::engine::recommenders::RowLengths;
use crate::engine::recommenders::bpr::{Bpr, Visit};
use crate::engine::recommenders::device::FactorShape;
use crate::support::error::Result;
use crate::support::random;

/// The loss is summed in fixed point, in which 1.0 is this integer.
pub const LOSS_UNITS: f64 = 65_536.0;
/// One warp sums at most this many gradient terms. A longer bucket is cut into pieces of this size.
pub const PIECE_TERMS: usize = 64;
/// A bucket's capacity is `BUCKET_CAPACITY_FACTOR` times its item's expected number of terms in a wave, plus
/// `BUCKET_SPARE_TERMS`.
pub const BUCKET_CAPACITY_FACTOR: f64 = 1.25;
pub const BUCKET_SPARE_TERMS: usize = 8;

/// One term of an item's gradient: a multiple of one visit's user vector. `visit` is the visit's index in its wave.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C, align(8))]
pub struct GradientTerm {
    visit: u32,
    multiplier: f32,
}

/// The arguments that the kernels of every wave share.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct BprWave {
    /// The items of each user, in CSR form.
    starts: ConstPtr<u64>,
    indices: ConstPtr<u32>,
    /// The factor matrices of the users and of the items.
    users: Ptr<f32>,
    items: Ptr<f32>,
    /// Each visit's user vector, as it was when the wave began.
    visit_vectors: Ptr<f32>,
    /// The offset in `terms` at which each item's bucket starts.
    buckets: ConstPtr<u64>,
    terms: Ptr<GradientTerm>,
    /// Each item's partial gradient, as `width` 32-bit fixed-point values, two in each word. A warp normally sums an
    /// item's gradient in registers. Only the pieces of a long bucket, and terms that did not fit in their bucket, are
    /// added here.
    gradient_sums: Ptr<u64>,
    /// For each item, the number of its triples in the high bits, and the sum of their curvatures (second derivatives
    /// of the loss) in the low bits.
    item_totals: Ptr<u64>,
    /// For each item, the number of pieces of its bucket that have been added to `gradient_sums`.
    finished_pieces: Ptr<u32>,
    /// For each item, the scale that converts its gradient to fixed point. It is smaller for an item in more triples.
    scales: ConstPtr<f32>,
    /// The loss in `LOSS_UNITS`, and the number of triples.
    totals: Ptr<u64>,
    clock: Ptr<DeviceClock>,
    /// If negatives are drawn by popularity, each is the item of a random user-item pair, and this is the number of
    /// pairs. It is 0 if they are drawn uniformly.
    popularity_pair_count: u64,
    learning_rate: f32,
    l2: f32,
    item_count: u32,
    /// The number of floats in a row of either factor matrix.
    width: u32,
    /// The column that is always 1 for a user, and is the bias for an item.
    ones_column: u32,
    padding: u32,
}

pub struct CudaBpr {
    arguments: BprWave,
    /// The visits of every wave in turn. Within a wave, those with the most triples come first, since a long visit that
    /// started late would delay the wave's end.
    visits: Buffer<Visit>,
    /// Where each wave begins in `visits`, and then where the last one ends.
    wave_starts: Vec<usize>,
    /// For each piece of a bucket after the first: the item, and the piece's offset in the bucket.
    later_pieces: Buffer<[u32; 2]>,
    later_piece_count: usize,
    /// Two sums over the epoch so far: the loss in `LOSS_UNITS`, and the number of triples.
    epoch_totals: Buffer<u64>,
    kernels: BprKernels,
    /// The kernels that are compiled for the length of this model's factor vectors.
    sized_kernels: SizedBprKernels,
    /// Keeps alive the buffers that `arguments` points to.
    _buffers: Box<dyn Any>,
}

impl CudaBpr {
    pub fn new(
        gpu: &Gpu,
        transfers: &mut Transfers,
        shape: FactorShape,
        bpr: &Bpr,
        factors: &[Buffer<f32>; 2],
        clock: Ptr<DeviceClock>,
    ) -> Result<Self> {
        let (width, [_, item_count]) = (shape.vector_width(), shape.user_and_item_counts);
        let sizes = BprSizes::new(&RowLengths::of(&bpr.pairs), item_count, width);
        let mut waves = bpr.waves.clone();
        waves.par_iter_mut().for_each(|visits| visits.sort_by_key(|visit| Reverse(visit.triple_count)));
        let mut wave_starts = vec![0];
        waves.iter().for_each(|visits| wave_starts.push(wave_starts[wave_starts.len() - 1] + visits.len()));
        let visits = gpu.allocate_sized(sizes.visits)?;
        transfers.write(&visits, &Vec::from_iter(waves.iter().map(Vec::as_slice)))?;

        let scales = Vec::from_iter(bpr.triples_per_item_per_wave.iter().copied().map(fixed_point_scale));
        let (bucket_starts, later_pieces) = lay_out_buckets(&bpr.triples_per_item_per_wave);
        // The memory plan's sizes should be large enough, but chance or rounding could make the true sizes larger.
        let max_wave_visits = waves.iter().map(Vec::len).max().unwrap_or(0);
        let visit_vectors = gpu.allocate_sized(with_min_len(sizes.visit_vectors, max_wave_visits * width))?;
        let terms = gpu.allocate_sized(with_min_len(sizes.terms, bucket_starts[item_count] as usize))?;
        let bucket_starts = transfers.upload_sized(sizes.bucket_starts, &bucket_starts)?;
        let finished_pieces = gpu.allocate_sized(sizes.finished_pieces)?;
        let starts = transfers.upload_sized(sizes.starts, &bpr.pairs.starts)?;
        let indices = transfers.upload_sized(sizes.indices, &bpr.pairs.indices)?;
        let gradient_sums = gpu.allocate_sized(sizes.gradient_sums)?;
        let item_totals = gpu.allocate_sized(sizes.item_totals)?;
        let scales = transfers.upload_sized(sizes.scales, &scales)?;
        let totals = gpu.allocate_sized(sizes.totals)?;
        let arguments = BprWave {
            starts: starts.at(0),
            indices: indices.at(0),
            users: factors[0].at(0),
            items: factors[1].at(0),
            visit_vectors: visit_vectors.at(0),
            buckets: bucket_starts.at(0),
            terms: terms.at(0),
            gradient_sums: gradient_sums.at(0),
            item_totals: item_totals.at(0),
            finished_pieces: finished_pieces.at(0),
            scales: scales.at(0),
            totals: totals.at(0),
            clock,
            popularity_pair_count: if bpr.negative_sampling == NegativeSampling::Popular {
                indices.len() as u64
            } else {
                0
            },
            learning_rate: bpr.learning_rate,
            l2: bpr.l2,
            item_count: item_count as u32,
            width: width as u32,
            ones_column: shape.factor_count as u32,
            padding: 0,
        };
        Ok(Self {
            arguments,
            visits,
            wave_starts,
            later_pieces: transfers
                .upload_sized(with_min_len(sizes.later_pieces, later_pieces.len()), &later_pieces)?,
            later_piece_count: later_pieces.len(),
            epoch_totals: totals,
            kernels: gpu.modules.kernels()?,
            sized_kernels: gpu.modules.kernels_of_size(VECTOR_SIZES[vector_size_index(width)])?,
            _buffers: Box::new((
                starts,
                indices,
                visit_vectors,
                bucket_starts,
                terms,
                gradient_sums,
                item_totals,
                finished_pieces,
                scales,
            )),
        })
    }

    pub fn update_users(&self, wave: usize, random_stream: random::Stream) -> Result<()> {
        let first_visit = self.wave_starts[wave];
        let visit_count = self.wave_starts[wave + 1] - first_visit;
        // One warp takes each visit. The grid has up to 8 times as many blocks as can be resident, so that blocks with
        // long visits delay no others.
        let blocks = visit_count.div_ceil(WARPS_PER_BLOCK).min(8 * self.sized_kernels.update_users.resident_blocks);
        self.sized_kernels
            .update_users
            .launch((blocks, 1), (self.arguments, self.visits.at(first_visit), visit_count as u32, random_stream.key()))
    }

    pub fn update_items(&self) -> Result<()> {
        // One warp takes each piece, and every item has a first piece.
        let piece_count = self.arguments.item_count as usize + self.later_piece_count;
        let blocks = piece_count.div_ceil(WARPS_PER_BLOCK);
        self.sized_kernels
            .update_items
            .launch((blocks, 1), (self.arguments, self.later_pieces.at(0), self.later_piece_count as u32))
    }

    /// Waits for the epoch to end, returns its total loss and its number of triples, and resets both.
    pub fn take_totals(&self) -> Result<(f64, u64)> {
        self.kernels.stop_clock.launch((1, 1), (self.arguments.clock,))?;
        let totals = self.epoch_totals.read(2)?;
        let (fixed_point_loss, triple_count) = (totals[0], totals[1]);
        self.epoch_totals.fill(0..2, 0)?;
        Ok((fixed_point_loss as f64 / LOSS_UNITS, triple_count))
    }
}

/// The scale that converts an item's gradient to 32-bit fixed point, given the item's expected number of triples in a
/// wave. It allows for more terms than expected, and their sum fits even if all have a magnitude of 8 and the same
/// sign, since 2^28 × 8 = 2^31.
fn fixed_point_scale(expected_triples: f32) -> f32 {
    let max_terms = 2.0 * expected_triples + 64.0;
    (1 << 28) as f32 / max_terms
}

/// Raises a planned size to `len` if it is less.
fn with_min_len<T>(mut size: Size<T>, len: usize) -> Size<T> {
    size.len = size.len.max(len);
    size
}

/// Sizes each item's bucket from the item's expected number of triples in a wave. Returns the buckets' offsets in the
/// array of all terms, and an `[item, first term]` for each piece that is not the first of its bucket.
fn lay_out_buckets(expected_triples: &[f32]) -> (Vec<u64>, Vec<[u32; 2]>) {
    let (mut starts, mut later_pieces) = (vec![0], Vec::new());
    for (item, &expected_triples) in expected_triples.iter().enumerate() {
        let capacity = (BUCKET_CAPACITY_FACTOR * f64::from(expected_triples)) as usize + BUCKET_SPARE_TERMS;
        starts.push(starts[item] + capacity as u64);
        later_pieces
            .extend((PIECE_TERMS..capacity).step_by(PIECE_TERMS).map(|first_term| [item as u32, first_term as u32]));
    }
    (starts, later_pieces)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::engine::backend::checks::factors::{FactorizationCase, synthetic_interactions};

    #[test]
    fn the_crowded_self_check_case_has_multi_piece_buckets_and_visits_longer_than_a_warp() {
        let FactorizationCase { config, user_and_item_counts: [user_count, item_count], .. } =
            FactorizationCase::crowded_bpr();
        let interactions = synthetic_interactions(user_count, item_count, config.model.feedback);
        let bpr = Bpr::new(
            &interactions.train,
            /* weights */ None,
            &crate::config::BprParams { l2: 0.01, ..config.bpr_params() },
            /* seed */ 0,
        )
        .unwrap();
        assert!(bpr.triples_per_item_per_wave.iter().any(|&expected_triples| expected_triples > PIECE_TERMS as f32));
        assert!(bpr.waves.iter().flatten().any(|visit| visit.triple_count > 32));
    }

    #[test]
    fn buckets_have_spare_capacity_and_are_cut_into_pieces() {
        // The capacities are 8, 133 and 64 terms, so only item 1 has more than one piece.
        let (bucket_starts, later_pieces) = lay_out_buckets(&[0.5, 100.0, 44.9]);
        assert_eq!(bucket_starts, [0, 8, 141, 205]);
        assert_eq!(later_pieces, [[1, 64], [1, 128]]);
    }
}
