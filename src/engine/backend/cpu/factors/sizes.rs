//! The sizes of the CPU's buffers for ALS and BPR. `Purpose::X.of(n)` is the size of a buffer of `n` elements whose
//! memory is counted under the purpose `X`.

use super::bpr::GradientTerm;
use crate::engine::memory::{Footprint, Purpose, StreamingPolicy, sizes};
use crate::engine::recommenders::device::{DeviceMemoryModel, TrainerSpec};
use crate::engine::recommenders::{InteractionsOutline, RowLengths, StoredModelKind, bpr};

sizes! {
    pub struct TrainerSizes {
        /// The user-item pairs, in 8-byte words. The trainer only borrows them, but they count towards the run's
        /// memory, as they do on a GPU.
        pairs: u64,
        /// The users' factors.
        users: f32,
        /// The items' factors.
        items: f32,
        /// ALS: the Gram matrix. BPR: a copy of each user's vector in one wave, which is a mini-batch.
        workspace: f32,
        /// BPR: the contributions to the items' gradients that an average wave records.
        gradient_terms: GradientTerm,
    }
}

impl TrainerSizes {
    /// `width` is the number of floats stored for each user or item.
    pub fn of_als(
        model_kind: StoredModelKind,
        width: usize,
        [user_count, item_count]: [usize; 2],
        pair_count: usize,
    ) -> Self {
        Self {
            // The pairs are stored by user and by item, at one word each, and each CSR row has an offset.
            pairs: Purpose::Pairs.buffer_size(2 * pair_count + user_count + item_count),
            users: Purpose::Factors.buffer_size(user_count * width),
            items: Purpose::Factors.buffer_size(item_count * width),
            workspace: Purpose::Solver.buffer_size(if model_kind == StoredModelKind::ImplicitAls {
                width * width
            } else {
                0
            }),
            gradient_terms: Purpose::Solver.buffer_size(0),
        }
    }

    /// `positives` has each user's number of pairs with a positive value.
    pub fn of_bpr(width: usize, positives: &RowLengths, item_count: usize) -> Self {
        let (user_count, pair_count) = (positives.row_count, positives.pair_count);
        // A visit is one user's turn in a wave.
        let [_, max_wave_users] = bpr::total_and_max_wave_visits(positives, item_count);
        Self {
            pairs: Purpose::Pairs.buffer_size(pair_count + user_count),
            workspace: Purpose::Solver.buffer_size(max_wave_users * width),
            // Each positive pair gives two terms: one for its own item, and one for a sampled negative item.
            gradient_terms: Purpose::Solver.buffer_size(2 * pair_count / bpr::wave_count(pair_count, item_count)),
            ..Self::of_als(StoredModelKind::Bpr, width, [user_count, item_count], /* pair_count */ 0)
        }
    }
}

pub struct CpuFactorSizes;

impl DeviceMemoryModel for CpuFactorSizes {
    fn trainer_footprint(
        &self,
        dimensions: &InteractionsOutline,
        spec: TrainerSpec,
        _: StreamingPolicy,
        _free_bytes: u64,
    ) -> Footprint {
        let TrainerSpec { model_kind, factor_count, keeps_best_factors, .. } = spec;
        let width = model_kind.vector_width(factor_count);
        let ([user_count, item_count], pair_count) = (dimensions.user_and_item_counts(), dimensions.by_user.pair_count);
        let sizes = match model_kind {
            StoredModelKind::Bpr => TrainerSizes::of_bpr(width, &dimensions.positive_by_user, item_count),
            _ => TrainerSizes::of_als(model_kind, width, [user_count, item_count], pair_count),
        };
        let best_factors_bytes = if keeps_best_factors { sizes.users.bytes() + sizes.items.bytes() } else { 0 };
        sizes.footprint() + Footprint::of(Purpose::BestFactors, best_factors_bytes)
    }

    /// The CPU's ranker borrows the item vectors, so it needs no memory of its own.
    fn ranker_footprint(&self, _item_count: usize, _width: usize, _free_bytes: u64) -> Footprint {
        Footprint::default()
    }

    /// When the CPU multiplies two sparse matrices, it needs no extra bytes per value of the result.
    fn accumulator_bytes(&self) -> u64 {
        0
    }
}
