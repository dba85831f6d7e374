//! The parameters that a device receives once per run, and once per round.

use bytemuck::{Pod, Zeroable};

use super::binning::Layout;
use super::constraints::Constraints;
use super::memory_plan::MemoryPlan;
use super::problem_size::ProblemSize;
use super::weights::to_training_scale;
use crate::cluster::Communicator;
use crate::config::{Metric, TreeParams};
use crate::engine::metrics::Loss;
use crate::support::random::{Purpose, Stream};

/// Lets a category level with exactly `min_category_rows` rows qualify, however its weights were rounded.
const ROUNDING_SLACK: f64 = 1.0 - 1e-6;
/// With `min_category_rows` unset, a level with fewer rows than this must pass a significance test.
const DEFAULT_MIN_CATEGORY_ROWS: u32 = 10;
/// A [`RoundInput::gradient_scale_sample`] that selects nothing, since `row & 0` never equals 1.
const EMPTY_GRADIENT_SAMPLE: (u32, u32) = (0, 1);
/// The size of a typical gradient is estimated from up to about this many rows.
const GRADIENT_SAMPLE_ROWS: usize = 512;
/// With fewer training rows than this, the size of a typical gradient is not estimated.
const MIN_ROWS_TO_SAMPLE_GRADIENTS: usize = 1 << 16;

/// The settings that decide a split.
#[derive(Debug, Clone, Copy, PartialEq, Pod, Zeroable)]
#[repr(C)]
pub struct Rules {
    pub learning_rate: f64,
    pub l1: f64,
    pub l2: f64,
    pub min_gain: f64,
    pub min_child_weight: f64,
    pub category_smoothing: f64,
    pub min_category_rows: f64,
    /// A categorical split sorts the node's levels by their mean gradient. A level with fewer rows than this is given
    /// the node's mean gradient instead, unless its own differs significantly from that.
    pub credible_rows: f64,
    /// 1 if a level with fewer than `min_category_rows` rows may still be in a split's set of levels, provided that it
    /// passes a significance test.
    pub tests_small_levels: u64,
    /// The fewest rows that a child may have. 0 means no limit, and the histograms then have no row counts.
    pub min_child_rows: i64,
    /// 1 if a node tries only one random threshold of each numeric feature.
    pub random_thresholds: u64,
    /// Scales the random noise that is added to each feature's gain before the best feature is chosen.
    pub random_strength: f64,
    pub max_one_hot: u32,
    pub max_category_set: u32,
}

impl Rules {
    /// An `l2` or `min_child_weight` that has not been resolved from the data is taken as 0.
    pub fn new(params: &TreeParams) -> Self {
        let min_category_rows =
            f64::from(params.min_category_rows.unwrap_or(DEFAULT_MIN_CATEGORY_ROWS)) * ROUNDING_SLACK;
        Self {
            learning_rate: params.learning_rate,
            l1: params.l1,
            l2: params.l2.unwrap_or_default(),
            min_gain: params.min_gain,
            min_child_weight: params.min_child_weight.unwrap_or_default(),
            category_smoothing: params.category_smoothing,
            min_category_rows,
            credible_rows: min_category_rows,
            tests_small_levels: params.min_category_rows.is_none().into(),
            // A child with any weight has at least one row, so rows are counted per bin only for a limit above 1.
            min_child_rows: if params.min_child_rows > 1 { params.min_child_rows.into() } else { 0 },
            random_thresholds: params.random_thresholds.into(),
            random_strength: params.random_strength,
            max_one_hot: params.max_one_hot,
            max_category_set: params.max_category_set,
        }
    }

    /// Multiplies `category_smoothing` and `credible_rows` by `factor`, which is above 1 if the target's events
    /// (positive values, or the minority class) are rare.
    pub fn with_rare_event_factor(self, factor: f64) -> Self {
        Self {
            category_smoothing: self.category_smoothing * factor,
            credible_rows: self.credible_rows * factor,
            ..self
        }
    }

    /// The equivalent rules for row weights that have been divided by `divisor`.
    pub fn with_weights_divided_by(self, divisor: f64) -> Self {
        Self {
            l1: to_training_scale(self.l1, divisor),
            l2: to_training_scale(self.l2, divisor),
            min_gain: to_training_scale(self.min_gain, divisor),
            min_child_weight: to_training_scale(self.min_child_weight, divisor),
            ..self
        }
    }

    pub fn counts_rows(&self) -> bool {
        self.min_child_rows > 0
    }

    /// The number of i64s in one node's histogram: a gradient and a hessian for each bin, then a row count for each bin
    /// if rows are counted, padded to a multiple of 4.
    pub fn histogram_len(&self, bin_count: usize) -> usize {
        (bin_count * (2 + usize::from(self.counts_rows()))).next_multiple_of(4).max(4)
    }
}

/// Everything that a device needs to set up a trainer.
#[derive(Debug, Clone)]
pub struct BoostingSpec {
    pub loss: Loss,
    /// Each class's initial margin. The length is the number of trees in a round.
    pub initial_margins: Vec<f32>,
    /// The number of trees that grow at the same time. Each has its own copy of the row ids, called a lane (unrelated
    /// to warp lanes). Class `c` uses lane `c % concurrent_trees`.
    pub concurrent_trees: usize,
    pub metrics: Vec<Metric>,
    pub rules: Rules,
    pub constraints: Constraints,
    /// A row is in a round's sample if its random u64 is below this threshold. `None` if rows are not subsampled.
    pub subsample_threshold: Option<u64>,
    /// The dimensions that determine the buffer sizes.
    pub problem_size: ProblemSize,
    pub memory_plan: MemoryPlan,
    /// Connects to the other MPI ranks, whose histograms are added to this device's.
    pub communicator: Communicator,
}

impl BoostingSpec {
    /// The number of trees in a round, which is 1 unless the objective is multiclass.
    pub fn trees_per_round(&self) -> usize {
        self.initial_margins.len()
    }
}

/// The random number streams and the column mask of one round. A stream gives a random number for each index, and can
/// be forked into independent streams.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct RoundInput {
    /// For row subsampling. Indexed by the row's index in the data set.
    pub row_sample_rng: Stream,
    /// For stochastic rounding. Forked by class, then indexed by `first_global_row` plus the row's index on this rank.
    pub stochastic_rounding_rng: Stream,
    /// The global index of this MPI rank's first training row. `row_sample_rng` and `gradient_scale_sample` are
    /// already offset by it.
    pub first_global_row: u64,
    /// For column sampling by node, and for randomised splits. Forked by class and by each left or right turn on the
    /// path to the node, then indexed by column.
    pub node_rng: Stream,
    /// A pair `(row_mask, row_bits)`. The size of a typical gradient, which sets the gradients' fixed-point scale,
    /// is estimated from the rows with `row & row_mask == row_bits`.
    pub gradient_scale_sample: (u32, u32),
    /// The column sample, indexed by class and then by feature. An entry is 1 if the class's tree may use the feature.
    pub feature_mask: Vec<u8>,
}

impl RoundInput {
    pub fn new(round: u32, params: &TreeParams, trees_per_round: usize, layout: &Layout, train_rows: usize) -> Self {
        let seed = params.seed;
        let rng_for = |purpose| Stream::new(seed, purpose).fork(round.into());
        let feature_count = layout.features.len();
        let sampled_count = ((feature_count as f64 * params.colsample).round() as usize).max(1);
        let mut feature_mask = vec![1; trees_per_round * feature_count];
        if sampled_count < feature_count {
            for (class, mask) in feature_mask.chunks_mut(feature_count).enumerate() {
                let column_sample_rng = rng_for(Purpose::ColumnSample).fork(class as u64);
                let mut shuffled_features: Vec<_> = (0..feature_count).collect();
                shuffled_features.select_nth_unstable_by_key(sampled_count, |&index| {
                    column_sample_rng.draw(layout.features[index].column.into())
                });
                shuffled_features[sampled_count..].iter().for_each(|&index| mask[index] = 0);
            }
        }
        let gradient_scale_sample = if train_rows < MIN_ROWS_TO_SAMPLE_GRADIENTS {
            // The fixed-point scale then comes from the largest gradient, which fills the whole 30-bit range. A GPU's
            // 32-bit partial sums carry into their high words more often, which costs almost nothing with so few rows.
            EMPTY_GRADIENT_SAMPLE
        } else {
            let row_stride = (train_rows / GRADIENT_SAMPLE_ROWS).next_power_of_two() as u32;
            (row_stride - 1, round % row_stride)
        };
        Self {
            row_sample_rng: rng_for(Purpose::RowSample),
            stochastic_rounding_rng: rng_for(Purpose::Rounding),
            first_global_row: 0,
            node_rng: rng_for(Purpose::NodeSample),
            gradient_scale_sample,
            feature_mask,
        }
    }

    /// Adjusts for a rank whose local row 0 is the global row `first_global_row`.
    pub fn with_first_global_row(self, first_global_row: usize) -> Self {
        let (row_mask, row_bits) = self.gradient_scale_sample;
        let is_sample_empty = row_bits > row_mask;
        let row_bits =
            if is_sample_empty { row_bits } else { row_bits.wrapping_sub(first_global_row as u32) & row_mask };
        let first_global_row = first_global_row as u64;
        Self {
            row_sample_rng: self.row_sample_rng.starting_at(first_global_row),
            first_global_row,
            gradient_scale_sample: (row_mask, row_bits),
            ..self
        }
    }

    /// The class's stream for stochastic rounding, indexed by a row's index on this rank.
    pub fn stochastic_rounding_rng_of(&self, class: usize) -> Stream {
        self.stochastic_rounding_rng.fork(class as u64).starting_at(self.first_global_row)
    }
}
