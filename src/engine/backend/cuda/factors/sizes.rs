//! The sizes of the GPU's buffers for ALS and BPR. The memory plan and the allocations both use these sizes, so they
//! agree. `Purpose::X.of(n)` is the size of a buffer of n elements, whose memory is reported under X.

use super::bpr::{BUCKET_CAPACITY_FACTOR, BUCKET_SPARE_TERMS, GradientTerm, PIECE_TERMS};
use super::gram;
use super::row_groups::{MAX_PIECE_PAIRS, RowLengthLimits, piece_count};
use super::solver::{LongRow, Piece};
use super::streamed::Paging;
use super::tensor::{MediumRow, TensorCoreWidth};
use crate::engine::backend::cuda::{ACCUMULATOR_BYTES, DeviceClock};
use crate::engine::memory::{Footprint, MemoryTradeoff, Purpose, Size, StreamingPolicy, sizes};
use crate::engine::recommenders::bpr::{self, Visit};
use crate::engine::recommenders::device::{DeviceMemoryModel, TrainerSpec};
use crate::engine::recommenders::{InteractionsOutline, RowLengths, StoredModelKind};

/// The default size of the scoring work space, in 32-bit words. Larger batches of users score no faster.
const DEFAULT_SCORING_WORDS: usize = 8 << 20;
/// The number of blocks that sum the rows' losses.
const LOSS_BLOCKS: usize = 256;

sizes! {
    /// The users' and the items' factor matrices, and the profiling clock.
    pub struct TrainerSizes {
        users: f32,
        items: f32,
        clock: DeviceClock,
    }
}

impl TrainerSizes {
    /// `width` is the number of floats stored for each vector.
    pub fn new(width: usize, user_and_item_counts: [usize; 2]) -> Self {
        let [users, items] = user_and_item_counts.map(|count| Purpose::Factors.buffer_size(count * width));
        Self { users, items, clock: Purpose::Metrics.buffer_size(1) }
    }
}

sizes! {
    /// The buffers of one side of ALS (users or items): its user-item pairs in CSR form, each row's L2 penalty, and the
    /// lists of its short, medium and long rows, by their numbers of pairs. `pieces` lists the ranges that the long
    /// rows are cut into.
    pub struct SideSizes {
        starts: u64,
        indices: u32,
        values: f32,
        penalties: f32,
        short_rows: u32,
        medium_rows: MediumRow,
        long_rows: LongRow,
        pieces: Piece,
    }
}

impl SideSizes {
    pub fn new(lengths: &RowLengths, limits: RowLengthLimits) -> Self {
        let (row_count, pair_count) = (lengths.row_count, lengths.pair_count);
        // Each sum falls back on its `max_` bound if the individual rows' lengths are not known.
        let max_long_rows = row_count.min(pair_count / limits.max_medium_length);
        let long_row_count = lengths.sum_over_rows(|length| usize::from(limits.is_long(length)), max_long_rows);
        let max_pieces = long_row_count + pair_count / MAX_PIECE_PAIRS;
        let total_pieces =
            lengths.sum_over_rows(|length| if limits.is_long(length) { piece_count(length) } else { 0 }, max_pieces);
        let may_be_medium = limits.max_medium_length > limits.max_short_length;
        let max_medium_rows =
            if may_be_medium { (pair_count / limits.max_short_length).min(row_count - long_row_count) } else { 0 };
        let medium_row_count = lengths.sum_over_rows(|length| usize::from(limits.is_medium(length)), max_medium_rows);
        Self {
            starts: Purpose::Pairs.buffer_size(row_count + 1),
            indices: Purpose::Pairs.buffer_size(pair_count),
            values: Purpose::Pairs.buffer_size(pair_count),
            penalties: Purpose::Solver.buffer_size(row_count),
            short_rows: Purpose::Solver.buffer_size(row_count - medium_row_count - long_row_count),
            medium_rows: Purpose::Solver.buffer_size(medium_row_count),
            long_rows: Purpose::Solver.buffer_size(long_row_count),
            pieces: Purpose::Solver.buffer_size(total_pieces),
        }
    }
}

sizes! {
    /// The conjugate gradient state of the long rows: the arrays of `LongRowState`.
    pub struct LongRowSizes {
        directions: f32,
        residuals: f32,
        /// For each row, its squared residual norm and its loss.
        norms_and_losses: f32,
        partials: f32,
        partial_losses: f32,
    }
}

impl LongRowSizes {
    pub fn new(long_row_count: usize, piece_count: usize, width: usize) -> Self {
        Self {
            residuals: Purpose::Solver.buffer_size(long_row_count * width),
            directions: Purpose::Solver.buffer_size(long_row_count * width),
            norms_and_losses: Purpose::Solver.buffer_size(2 * long_row_count),
            partials: Purpose::Solver.buffer_size(piece_count * width),
            partial_losses: Purpose::Solver.buffer_size(piece_count),
        }
    }

    /// Sizes that suit either side, since the two sides use the same buffers in turn.
    pub fn for_both_sides([users, items]: &[SideSizes; 2], width: usize) -> Self {
        Self::new(users.long_rows.len.max(items.long_rows.len), users.pieces.len.max(items.pieces.len), width)
    }
}

sizes! {
    /// Each row's loss, and each thread block's partial sum of those losses.
    pub struct LossSizes {
        losses: f32,
        block_totals: f64,
    }
}

impl LossSizes {
    pub fn new(rows: usize) -> Self {
        Self { losses: Purpose::Solver.buffer_size(rows), block_totals: Purpose::Metrics.buffer_size(LOSS_BLOCKS) }
    }
}

sizes! {
    /// The Gram matrix, and the partial sums from which it is added up.
    pub struct GramSizes {
        matrix: f32,
        partials: f32,
    }
}

impl GramSizes {
    pub fn new(width: usize, max_rows: usize) -> Self {
        let slice_count = gram::max_k_slices(width, max_rows, gram::MAX_BLOCKS);
        Self {
            matrix: Purpose::Solver.buffer_size(width * width),
            partials: Purpose::Solver.buffer_size(slice_count * width * width),
        }
    }
}

sizes! {
    /// The arrays of `ArrangedGram`, which is the Gram matrix in the layouts that tensor cores read.
    pub struct ArrangedGramSizes {
        /// The matrix in half precision, for short rows.
        halves: [u32; 4],
        /// The matrix in 16 × 16 tiles of `f32`, for medium rows.
        tiles: [f32; 4],
        max_entry: f32,
    }
}

impl ArrangedGramSizes {
    pub fn new(width: TensorCoreWidth) -> Self {
        let width = width as usize;
        Self {
            // An element holds four entries, each as an fp16 value and an fp16 remainder.
            halves: Purpose::Solver.buffer_size(width * width / 4),
            // The matrix is symmetric, so each row stores only half of its columns, plus one tile of 16. An element
            // holds four entries.
            tiles: Purpose::Solver.buffer_size(width * (width / 2 + 16) / 4),
            max_entry: Purpose::Solver.buffer_size(1),
        }
    }
}

sizes! {
    /// The buffers of BPR, which `BprWave` and `CudaBpr` describe. An epoch is cut into waves of (user, positive item,
    /// negative item) triples, and the items are updated after each wave. A visit is one user's triples in one wave. An
    /// item's bucket collects its gradient terms, and one warp sums each piece of a bucket.
    pub struct BprSizes {
        starts: u64,
        indices: u32,
        visits: Visit,
        visit_vectors: f32,
        bucket_starts: u64,
        terms: GradientTerm,
        /// The pieces that are not the first of their bucket.
        later_pieces: [u32; 2],
        gradient_sums: u64,
        item_totals: u64,
        finished_pieces: u32,
        scales: f32,
        /// The epoch's loss and its number of triples.
        totals: u64,
    }
}

impl BprSizes {
    pub fn new(positives: &RowLengths, items: usize, width: usize) -> Self {
        let wave_count = bpr::wave_count(positives.pair_count, items);
        let [visits, max_wave_visits] = bpr::total_and_max_wave_visits(positives, items);
        // Each positive pair gives one triple per epoch, and each triple adds a gradient term to two items.
        let terms = (BUCKET_CAPACITY_FACTOR * (2 * positives.pair_count) as f64 / wave_count as f64) as usize
            + BUCKET_SPARE_TERMS * items;
        Self {
            starts: Purpose::Pairs.buffer_size(positives.row_count + 1),
            indices: Purpose::Pairs.buffer_size(positives.pair_count),
            visits: Purpose::Solver.buffer_size(visits),
            visit_vectors: Purpose::Solver.buffer_size(max_wave_visits * width),
            bucket_starts: Purpose::Solver.buffer_size(items + 1),
            terms: Purpose::Solver.buffer_size(terms),
            later_pieces: Purpose::Solver.buffer_size(terms / PIECE_TERMS),
            // Each `u64` holds two 32-bit sums.
            gradient_sums: Purpose::Solver.buffer_size(items * width / 2),
            item_totals: Purpose::Solver.buffer_size(items),
            finished_pieces: Purpose::Solver.buffer_size(items),
            scales: Purpose::Solver.buffer_size(items),
            totals: Purpose::Metrics.buffer_size(2),
        }
    }
}

/// The size of the work space for scoring a batch of users, with the trade-off to report if it is smaller than the
/// default. It takes at most half of `free_bytes`, but always has room for one user.
pub fn scoring_work_space_size(items: usize, free_bytes: u64) -> (Size<u32>, Option<MemoryTradeoff>) {
    let affordable_words = (free_bytes / 2) as usize / size_of::<u32>();
    // In the worst case, every item is excluded and the user's top-k list has room for every item.
    let one_user_words = 4 * items + 16;
    let words = DEFAULT_SCORING_WORDS.min(affordable_words).max(one_user_words);
    (
        Purpose::Metrics.buffer_size(words),
        (words < DEFAULT_SCORING_WORDS).then_some(MemoryTradeoff::SmallerScoringBatches),
    )
}

/// The memory that ALS needs without streaming, not counting the scoring work space.
fn in_core_footprint(
    sides: [&RowLengths; 2],
    model_kind: StoredModelKind,
    width: usize,
    tensor_width: Option<TensorCoreWidth>,
) -> Footprint {
    let ([users, items], limits) =
        (sides.map(|side| side.row_count), RowLengthLimits::new(tensor_width, sides[0].pair_count));
    let sides = sides.map(|side| SideSizes::new(side, limits));
    let arranged_gram = tensor_width.map(|width| ArrangedGramSizes::new(width).footprint());
    let gram =
        (model_kind == StoredModelKind::ImplicitAls).then(|| GramSizes::new(width, users.max(items)).footprint());
    let solver_state =
        LongRowSizes::for_both_sides(&sides, width).footprint() + LossSizes::new(users + items).footprint();
    TrainerSizes::new(width, [users, items]).footprint()
        + sides.iter().map(SideSizes::footprint).chain(gram).chain(arranged_gram).sum()
        + solver_state
}

/// Returns how to stream ALS, if it does not fit in `free_bytes` and streaming needs less memory.
pub fn choose_paging(
    sides: [&RowLengths; 2],
    model_kind: StoredModelKind,
    width: usize,
    tensor_width: Option<TensorCoreWidth>,
    free_bytes: u64,
) -> Option<Paging> {
    let [users, items] = sides;
    // Passing 0 as `free_bytes` gives the smallest possible size. `cg_steps` and `keeps_best` do not affect the size.
    let (min_scoring_size, _) = scoring_work_space_size(items.row_count, /* free_bytes */ 0);
    let min_in_core_bytes =
        in_core_footprint(sides, model_kind, width, tensor_width).bytes() + min_scoring_size.bytes();
    let min_streamed_bytes =
        |paging: &Paging| paging.footprint(/* cg_steps */ 0, /* keeps_best */ false, /* free_bytes */ 0).bytes();
    (min_in_core_bytes > free_bytes)
        .then(|| Paging::new([users.row_count, items.row_count], users.pair_count, model_kind, width))
        .filter(|paging| min_streamed_bytes(paging) < min_in_core_bytes)
}

pub struct CudaFactorSizes;

impl DeviceMemoryModel for CudaFactorSizes {
    fn trainer_footprint(
        &self,
        outline: &InteractionsOutline,
        spec: TrainerSpec,
        streaming_policy: StreamingPolicy,
        free_bytes: u64,
    ) -> Footprint {
        let TrainerSpec { cg_steps, allows_tensor_cores, keeps_best_factors: keeps_best, .. } = spec;
        let model_kind = spec.model_kind;
        let sides = [&outline.by_user, &outline.by_item];
        let (width, items) = (model_kind.vector_width(spec.factor_count), outline.by_item.row_count);
        let tensor_width = TensorCoreWidth::choose(model_kind, width, allows_tensor_cores);
        let trainer = TrainerSizes::new(width, outline.user_and_item_counts());
        let mut total = match model_kind {
            StoredModelKind::Bpr => {
                trainer.footprint() + BprSizes::new(&outline.positive_by_user, items, width).footprint()
            }
            _ => match choose_paging(sides, model_kind, width, tensor_width, free_bytes)
                .filter(|_| streaming_policy != StreamingPolicy::Never)
            {
                Some(paging) => return paging.footprint(cg_steps, keeps_best, free_bytes),
                None => in_core_footprint(sides, model_kind, width, tensor_width),
            },
        };
        let (work_space, tradeoff) = scoring_work_space_size(items, free_bytes.saturating_sub(total.bytes()));
        total = total + work_space.footprint() + Footprint::of_tradeoff(tradeoff);
        if keeps_best {
            // Each side's factors from the best round are kept on the GPU if they fit, and otherwise on the host.
            for copy_bytes in [trainer.users.bytes(), trainer.items.bytes()] {
                total = match total.bytes().saturating_add(copy_bytes) <= free_bytes {
                    true => total + Footprint::of(Purpose::BestFactors, copy_bytes),
                    false => total + Footprint::of_tradeoff(Some(MemoryTradeoff::BestFactorsOnHost)),
                };
            }
        }
        total
    }

    /// The memory needed for ranking when the items' factors are uploaded from the host.
    fn ranker_footprint(&self, items: usize, width: usize, free_bytes: u64) -> Footprint {
        let factors = Purpose::Factors.buffer_size::<f32>(items * width);
        let (work_space, tradeoff) = scoring_work_space_size(items, free_bytes.saturating_sub(factors.bytes()));
        factors.footprint() + work_space.footprint() + Footprint::of_tradeoff(tradeoff)
    }

    fn accumulator_bytes(&self) -> u64 {
        ACCUMULATOR_BYTES
    }
}
