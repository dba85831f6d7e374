//! Counter-based random numbers. A draw depends on the seed, a [`Purpose`] and a counter such as a row number, and
//! never on the order of drawing. `kernels/random.cuh` has identical versions of `mix` and `draw`.

/// SplitMix64's increment: 2^64 divided by the golden ratio.
const STRIDE: u64 = 0x9e37_79b9_7f4a_7c15;

/// What a stream of random numbers is for. Never change these numbers, since that would change the models that a seed
/// gives.
#[derive(Debug, Clone, Copy)]
pub enum Purpose {
    /// The split of the data into training, validation and test sets, or into folds.
    DataSplit = 1,
    /// The rows that bin boundaries are computed from.
    BinningSample = 2,
    RowSample = 3,
    ColumnSample = 4,
    /// Stochastic rounding of gradients.
    Rounding = 5,
    /// Synthetic data, for `hothouse doctor` and for tests.
    SyntheticData = 6,
    InitialFactors = 7,
    /// BPR's samples of a user, a positive item and a negative item.
    BprTriples = 8,
    /// The users that a recommender is evaluated on.
    EvaluatedUsers = 9,
    /// The user-item pairs that BPR keeps when `data.half_life` makes older ones count less.
    DecayedPairs = 90,
    /// The rows that a model is explained on.
    ExplainedRows = 30,
    /// The shuffles of permutation importance.
    PermutationImportance = 31,
    /// The random start of an SVD.
    InitialSvdBasis = 50,
    /// The values of a random sweep.
    RandomTrials = 20,
    /// The trials of an adaptive search.
    AdaptiveTrials = 21,
    /// The features and random thresholds of one node.
    NodeSample = 40,
    /// The folds for out-of-fold target encoding.
    TargetEncodingFolds = 70,
    /// The sample of rows that is used to choose which columns to combine into new features.
    CombinationSample = 71,
    /// The rows that calibrate prediction intervals, and their division into folds.
    IntervalCalibration = 85,
}

/// A sequence of random numbers, any of which can be computed directly from its counter.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, bytemuck::Pod, bytemuck::Zeroable)]
#[repr(transparent)]
pub struct Stream(u64);

impl Stream {
    pub fn new(seed: u64, purpose: Purpose) -> Self {
        Self(mix(seed)).fork(purpose as u64)
    }

    /// An independent stream, for one round, class or node.
    pub fn fork(self, index: u64) -> Self {
        Self(mix(self.draw(index)))
    }

    /// The random number for `counter`. Distinct counters give distinct values, so sorting by them has no ties.
    #[inline(always)]
    pub fn draw(self, counter: u64) -> u64 {
        mix(self.0.wrapping_add(counter.wrapping_mul(STRIDE)))
    }

    /// A uniform number in `[-0.5, 0.5)`, from the top 24 bits of a draw divided by 2^24.
    pub fn centred_uniform(self, counter: u64) -> f32 {
        (self.draw(counter) >> 40) as f32 / 16_777_216.0 - 0.5
    }

    /// The same stream, offset so that its counter 0 is this stream's counter `first`.
    pub fn starting_at(self, first: u64) -> Self {
        Self(self.0.wrapping_add(first.wrapping_mul(STRIDE)))
    }

    /// The key of the counter-based generator, from which a GPU kernel can compute the same draws.
    pub fn key(self) -> u64 {
        self.0
    }
}

/// SplitMix64's finaliser, a bijection.
#[inline(always)]
pub fn mix(value: u64) -> u64 {
    let value = (value ^ (value >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    let value = (value ^ (value >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb);
    value ^ (value >> 31)
}
