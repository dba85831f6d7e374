//! The operations that a device must implement for factorization. Each device sums floats in a fixed order, but the
//! order differs between devices, so results are exactly reproducible on one device and close across devices.

use super::InteractionsOutline;
use super::als::Als;
use super::bpr::Bpr;
use super::model::{Factors, StoredModelKind};
use crate::engine::matrix;
pub(crate) use crate::engine::matrix::keys::{ScoredIndex, top_k_key, top_k_of_keys, unpack_top_k_key};
use crate::engine::memory::{Footprint, Ledger, StreamingPolicy};
use crate::engine::progress::Side;
use crate::engine::rounds::PhaseClock;
use crate::support::error::Result;
use crate::support::random::Stream;

pub trait FactorizationDevice: matrix::device::MatrixDevice {
    /// The number of pieces (work units) that ALS processes a user's or an item's row in, if it has `length` nonzeros.
    fn als_work_units(&self, shape: FactorShape, als: &Als, length: usize) -> usize;

    /// Copies the problem to the device and initialises its factors.
    fn start_trainer<'a>(&self, ledger: &Ledger, problem: &'a FactorizationProblem) -> Result<Box<dyn Trainer + 'a>>;

    /// Creates a top-k ranker over `items`. `allowed` has a flag for each item, and `None` allows them all.
    fn ranker<'a>(
        &self,
        ledger: &Ledger,
        items: &'a Factors,
        allowed: Option<&'a [bool]>,
    ) -> Result<Box<dyn Ranker + 'a>>;
}

/// The parameters that decide the size of a [`Trainer`].
#[derive(Clone, Copy)]
pub struct TrainerSpec {
    pub model_kind: StoredModelKind,
    pub factor_count: usize,
    /// The number of conjugate gradient steps for each row in each round. BPR has none.
    pub cg_steps: u32,
    pub allows_tensor_cores: bool,
    /// Whether a copy of the best round's factors is kept.
    pub keeps_best_factors: bool,
}

/// The device on which a stored model ranks items.
pub trait RankingDevice {
    /// Creates a top-k ranker over `items`. `allowed` has a flag for each item, and `None` allows them all.
    fn ranker<'a>(&self, items: &'a Factors, allowed: Option<&'a [bool]>) -> Result<Box<dyn Ranker + 'a>>;

    /// Opens an engine for a model that scores by matrix products.
    fn matrix_engine(&self) -> Result<matrix::Engine>;
}

/// The memory that a kind of device needs for its operations. A memory plan can query this without opening the device.
pub trait DeviceMemoryModel {
    /// The memory that the [`Trainer`] of ALS or BPR needs.
    fn trainer_footprint(
        &self,
        outline: &InteractionsOutline,
        spec: TrainerSpec,
        streaming_policy: StreamingPolicy,
        free_bytes: u64,
    ) -> Footprint;

    /// The memory that a [`Ranker`] needs for `items` vectors of `width` floats each.
    fn ranker_footprint(&self, items: usize, width: usize, free_bytes: u64) -> Footprint;

    /// The bytes of accumulator for each value in a product of two sparse matrices.
    fn accumulator_bytes(&self) -> u64;
}

/// Everything that a device needs to train ALS or BPR.
pub struct FactorizationProblem<'a> {
    pub shape: FactorShape,
    pub method: Method<'a>,
}

pub enum Method<'a> {
    Als(Als<'a>),
    Bpr(Bpr<'a>),
}

/// The dimensions of the user and item matrices, and how they are initialised.
#[derive(Debug, Clone, Copy)]
pub struct FactorShape {
    pub model_kind: StoredModelKind,
    pub factor_count: usize,
    /// The number of users, and the number of items.
    pub user_and_item_counts: [usize; 2],
    /// The random stream for the initial factors. It is forked for users and for items, and then indexed by row and
    /// column.
    pub initial_random_stream: Stream,
}

impl FactorShape {
    /// The number of floats stored for each user or item, including any bias and padding.
    pub fn vector_width(&self) -> usize {
        self.model_kind.vector_width(self.factor_count)
    }

    /// The column that is always 1 in the users' or the items' vectors, and multiplies the other vector's bias.
    pub fn ones_column(&self, side: Side) -> Option<usize> {
        match (self.model_kind, side) {
            (StoredModelKind::ExplicitAls, Side::Users) => Some(self.factor_count + 1),
            (StoredModelKind::ExplicitAls, Side::Items) | (StoredModelKind::Bpr, Side::Users) => {
                Some(self.factor_count)
            }
            _ => None,
        }
    }

    /// The initial factors are uniform in ±0.5 divided by this. BPR's gradient steps are proportional to the factors'
    /// values. If it started from values as small as ALS's, it would spend tens of epochs learning only the biases.
    pub fn initial_divisor(&self) -> f32 {
        if self.model_kind == StoredModelKind::Bpr {
            (self.factor_count as f32).sqrt()
        } else {
            self.factor_count as f32
        }
    }

    /// Fills in a row's initial factors. Biases start at 0. `kernels/factors/start.cu` mirrors this.
    pub fn fill_initial(&self, side: Side, row: usize, vector: &mut [f32]) {
        let (random_stream, divisor) = (self.initial_random_stream.fork(side as u64), self.initial_divisor());
        for (column, value) in vector[..self.factor_count].iter_mut().enumerate() {
            let random_counter = (row as u64) << 16 | column as u64;
            *value = random_stream.centred_uniform(random_counter) / divisor;
        }
        self.ones_column(side).into_iter().for_each(|column| vector[column] = 1.0);
    }
}

/// One operation of a round. A [`Side`] is the users or the items.
#[derive(Debug, Clone, Copy)]
pub enum Step {
    /// Implicit ALS: computes the Gram matrix YᵀY of this side's factors.
    Gram(Side),
    /// ALS: improves each row of this side, with the other side fixed.
    Solve(Side),
    /// BPR: processes one batch (a wave) of (user, positive item, negative item) triples. It updates the users and
    /// accumulates the items' gradients.
    ProcessWave {
        wave: usize,
        /// The epoch's random numbers, from which the triples are drawn.
        random_stream: Stream,
    },
    /// BPR: applies the accumulated gradients to the items.
    UpdateItems,
}

#[derive(Debug, Clone, Copy, Default)]
pub struct RoundReport {
    /// For ALS, the whole objective after the round. For BPR, the loss summed over the round's triples.
    pub loss: f64,
    /// BPR: the number of (user, positive item, negative item) triples processed.
    pub triple_count: u64,
    /// The time spent in each phase.
    pub phase_times: PhaseClock,
}

/// The user and item factor matrices on a device, with the operations that train and score them.
pub trait Trainer {
    /// Runs the steps and waits for them to finish.
    fn run_round(&mut self, steps: &[Step]) -> Result<RoundReport>;

    /// As [`Ranker::top_k`], for these users' own vectors.
    fn top_k(&mut self, users: &[u32], excluded: &[&[u32]], k: usize) -> Result<Vec<Vec<ScoredIndex>>>;

    /// The dot product for each `[user, item]` pair.
    fn score_pairs(&mut self, pairs: &[[u32; 2]]) -> Result<Vec<f32>>;

    /// Saves a copy of the current factors, replacing any earlier copy.
    fn save_best(&mut self) -> Result<()>;

    /// Restores the factors that [`Self::save_best`] last saved.
    fn restore_best(&mut self) -> Result<()>;

    /// Returns the current factors, or the saved copy if `is_saved_copy` is true.
    fn read_factors(&mut self, is_saved_copy: bool) -> Result<[Factors; 2]>;

    /// Overwrites the current factors. Both matrices must have the problem's shape.
    fn write_factors(&mut self, factors: &[Factors; 2]) -> Result<()>;

    /// Returns the current user and item factors.
    fn finish(self: Box<Self>) -> Result<[Factors; 2]>;
}

/// Finds the top-scoring items for query vectors, among the items that the ranker was created with.
pub trait Ranker {
    /// The top `k` items for each query. `queries` holds rows as wide as the item vectors, and `excluded` has an
    /// ascending list of items to skip for each. A result is best first, with ties going to the lower item index. It
    /// is shorter than `k` if too few items are left.
    fn top_k(&mut self, queries: &[f32], excluded: &[&[u32]], k: usize) -> Result<Vec<Vec<ScoredIndex>>>;
}
