//! The progress events that a trainer reports to its observer. These types are written to a run's journal file, so they
//! are a stored format: add fields with defaults, and never change a stored name.

mod products;

pub use products::{MatrixProductsReport, NeighborStats, ProductTime, Spectrum};
use serde::{Deserialize, Serialize};

use crate::config::Metric;
use crate::engine::memory::{MeasuredMemory, Usage};
use crate::engine::metrics::JackknifeEstimate;
use crate::support::warning::{Warning, WarningKind};

/// Receives a trainer's progress. It is called on the training thread between rounds, so neither method may block.
pub trait Observer {
    fn report(&mut self, progress: Progress);

    /// Once this is true, training finishes the rounds that have already started, and then ends and keeps its model.
    fn should_stop(&self) -> bool;
}

/// Ignores progress, and never stops training.
pub struct SilentObserver;

impl Observer for SilentObserver {
    fn report(&mut self, _: Progress) {}

    fn should_stop(&self) -> bool {
        false
    }
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Progress {
    /// A batch has been processed in a pass over the data. `rows` rows are done, out of `total_rows`.
    Preparing {
        pass: DataPass,
        rows: u64,
        #[serde(rename = "of")]
        total_rows: u64,
        memory: Usage,
    },
    /// Sent once, just before the first round.
    Ready(ReadyReport),
    /// Sent after every round, in order.
    Round(Round),
    /// Memory use and timings, sent at most ten times a second, less often as the run goes on, and after the last
    /// round.
    #[serde(rename = "sample")]
    ResourceSample(ResourceSample),
    /// The timings of the matrix products, for the SVD and item-neighbours models. SVD sends this after a round. An
    /// item-neighbours model sends it after comparing a block of items, unless it sent one only a moment before.
    #[serde(rename = "products")]
    MatrixProducts(MatrixProductsReport),
    /// Memory use as the GPU driver and the operating system report it. It is sent periodically by the run's worker
    /// process, and not by the trainer.
    #[serde(rename = "measured")]
    MeasuredMemory(MeasuredMemory),
    /// When training on several MPI ranks: sent about once a second, and after the last round.
    Ranks(Vec<RankLoad>),
}

/// One MPI rank's workload. Times and traffic are totals since the first round.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize, bytemuck::Pod, bytemuck::Zeroable)]
#[repr(C)]
pub struct RankLoad {
    /// The number of training and validation rows that the rank holds.
    pub rows: u64,
    pub peak_bytes: u64,
    /// Time spent waiting for the slowest rank to reach an exchange (a sum across ranks).
    pub wait_seconds: f64,
    pub exchange_seconds: f64,
    /// The size of the data that was summed across ranks. The network carries about twice that for each rank.
    pub exchanged_bytes: u64,
}

/// A pass over the data before training.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum DataPass {
    /// Summarising each column's values, to choose its bins.
    Summarising,
    Binning,
    /// An item-neighbours model is computing the similarities of items. This pass counts items instead of rows.
    Comparing,
}

impl DataPass {
    /// The verb and the noun for a progress message.
    pub fn stage_and_unit_names(self) -> (&'static str, &'static str) {
        match self {
            Self::Summarising => ("summarising", "rows"),
            Self::Binning => ("binning", "rows"),
            Self::Comparing => ("comparing", "items"),
        }
    }
}

/// What a trainer knows once the data is prepared, just before the first round.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct ReadyReport {
    /// The metrics, in the order that every list of scores follows.
    pub metrics: Vec<Metric>,
    /// The scores of a constant prediction. They are on the validation rows, or on the training rows if there are no
    /// validation rows. For a recommender that ranks items, the baseline recommends the most popular items, and is
    /// scored on the same users as the learning curves.
    pub baseline: Scores,
    /// The scores of recommending the recently popular items. Empty unless the interaction log has times.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub recent_baseline: Scores,
    /// The scores of the buy-again baseline, which recommends the items that each user has used most. Empty unless
    /// users may be recommended items that they already have.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub repeat_baseline: Scores,
    /// The number of users that the learning curves are scored on, if they are a sample of all users.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub sampled_users: Option<u32>,
    /// Matrix factorization: how the users and items were bucketed by their numbers of nonzeros.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub buckets: Vec<RowBucket>,
    /// Trees: how the columns are stored.
    #[serde(rename = "groups", default, skip_serializing_if = "Vec::is_empty")]
    pub column_groups: Vec<ColumnGroup>,
    /// The predicted peak of the allocated memory. For trees, it assumes that the pool of node histograms grows to its
    /// maximum size.
    pub predicted_bytes: u64,
    pub warnings: Vec<Warning>,
}

/// The columns that are stored in the same way.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct ColumnGroup {
    pub storage: BinStorage,
    pub columns: u64,
    /// The names of the first [`ColumnGroup::MAX_NAMES`] columns.
    pub names: Vec<String>,
}

impl ColumnGroup {
    pub const MAX_NAMES: usize = 2000;
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum BinStorage {
    /// A bin index is stored for every row.
    Dense,
    /// A bin index is stored only for the rows that are not zero.
    Sparse,
    /// Shares one byte with other sparse columns that are seldom nonzero in the same row (exclusive feature
    /// bundling).
    Bundled,
    /// Not stored, because the value is the same in every training row.
    #[serde(rename = "set_aside")]
    SkippedConstant,
}

/// One of a recommender's two factor matrices.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Side {
    Users,
    Items,
}

/// A group of users, or of items, whose rows of the interaction matrix have similar numbers of nonzeros. In a list of
/// buckets the users' come first, and each side's are in order of row length.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct RowBucket {
    pub side: Side,
    /// The numbers of nonzeros in the bucket's shortest and longest rows.
    pub shortest: u64,
    pub longest: u64,
    /// The number of users or items in the bucket.
    pub rows: u64,
    pub nonzeros: u64,
    /// The number of pieces that the rows are processed in. It exceeds `rows` where long rows are cut up.
    #[serde(rename = "pieces")]
    pub work_units: u64,
}

/// One value per metric; `None` where it is undefined. Empty when nothing was evaluated.
pub type Scores = Vec<Option<f64>>;

/// The scores after one round.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Round {
    /// Numbered from 1.
    pub round: u32,
    /// The time since the first round began.
    pub seconds: f64,
    /// A score for each metric, or for only the first ones if the others were not computed in this round.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub train: Scores,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub valid: Scores,
}

/// A periodic snapshot of memory use and timings.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct ResourceSample {
    pub round: u32,
    pub memory: Usage,
    /// Only tree models have a histogram pool.
    #[serde(default, skip_serializing_if = "PoolReport::is_absent")]
    pub pool: PoolReport,
    /// Each phase's mean seconds per round since the last sample, by the device's own clock.
    pub phases: Vec<(Phase, f64)>,
}

/// A stage of a round, timed separately.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[repr(u32)]
pub enum Phase {
    Gradient,
    Partition,
    Histogram,
    Split,
    /// Adding the new trees to the margins.
    Update,
    Evaluate,
    /// The device is waiting for the host.
    Wait,
    /// ALS: computing the Gram matrix of one side's factors.
    Gram,
    /// `Users` and `Items` are ALS's two half-steps. In BPR, `Users` is processing the (user, positive item, negative
    /// item) triples, which updates the users, and `Items` is applying the items' gradients.
    Users,
    Items,
}

/// The state of the histogram pool, accumulated from its allocator's events. A slot holds one node's histogram, and a
/// step is a batch of nodes that are grown together.
#[derive(Debug, Clone, PartialEq, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct PoolReport {
    /// Slots allocated so far, and the maximum that the pool may grow to.
    pub slots: u32,
    #[serde(rename = "cap")]
    pub max_slots: u32,
    pub slot_bytes: u64,
    /// The maximum number of slots held at once. This, `evictions` and `rebuilds` cover the whole run.
    #[serde(rename = "peak")]
    pub peak_slots: u32,
    /// How often a slot was taken from a node that still needed it.
    pub evictions: u64,
    /// How often a node's histogram had to be summed from its rows instead of found by subtraction, because its
    /// parent's histogram had been evicted. This is called a rebuild.
    pub rebuilds: u64,
    /// One [`SlotState`] letter per slot (the first 4,096). It shows the most recent round, at the step when the most
    /// slots were held.
    pub states: String,
    /// The number of histograms made at each depth in the latest round, starting at the root.
    #[serde(rename = "by_depth")]
    pub histograms_by_depth: Vec<u32>,
    /// Each time that the pool grew.
    pub growth: Vec<PoolGrowth>,
    /// The estimated time lost to rebuilds. It is the total time spent on histograms, multiplied by the rebuilds'
    /// fraction of all the rows that were added to histograms.
    pub rebuild_seconds: f64,
    /// A trace of the steps that grew the first trees of the latest round. Only some reports include it.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub steps: Vec<PoolStep>,
    /// For a very large tree, the number of further steps that were left out of `steps`.
    pub untraced_steps: u32,
}

/// In round `round`, the pool grew to `slots` slots.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct PoolGrowth {
    pub round: u32,
    pub slots: u32,
}

/// The changes to the pool in one step. With enough slots and a depth limit, a step is one level of the tree.
#[derive(Debug, Clone, PartialEq, Eq, Default, Serialize, Deserialize)]
pub struct PoolStep {
    /// The slots freed since the previous step.
    pub freed: Vec<u32>,
    pub granted: Vec<SlotGrant>,
}

/// The assignment of a histogram slot to a node.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct SlotGrant {
    pub slot: u32,
    /// Nodes are numbered within their round, in the order that they are made.
    pub node: u32,
    pub parent: Option<u32>,
    pub depth: u32,
    /// How the node's histogram was made.
    pub state: SlotState,
    /// Whether the slot was taken from a node that still needed it.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub evicts: bool,
}

impl PoolReport {
    /// Whether the model has no histogram pool.
    pub fn is_absent(&self) -> bool {
        self.max_slots == 0
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[repr(u8)]
pub enum SlotState {
    Free = b'.',
    /// Summed from the node's rows.
    Built = b'b',
    /// The parent's histogram minus the sibling's.
    Subtracted = b's',
    /// Summed from the node's rows, as its sibling was, because their parent had been evicted.
    Rebuilt = b'r',
    /// Taken from a node that still needed it.
    #[serde(rename = "evicted")]
    TakenByEviction = b'x',
    /// Held but never filled: it was reserved for a node of a fixed-depth tree whose parent then did not split.
    #[serde(rename = "unused")]
    ReservedUnfilled = b'u',
}

/// How a training run ended.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct TrainingOutcome {
    /// The number of rounds trained.
    pub rounds: u32,
    /// The model is kept as it was after this round.
    pub best_round: u32,
    #[serde(rename = "ending")]
    pub stop_reason: StopReason,
    /// For trees, the kept model's margins for the validation rows, if the device still held those margins when
    /// training ended.
    #[serde(skip)]
    pub valid_margins: Option<Vec<f64>>,
    /// The scores of the model that was kept.
    pub train: Scores,
    pub valid: Scores,
    /// The first score in `valid`, with its sampling error. Only a recommender computes this, and only if its
    /// parameters have `measures_sampling_error` set.
    #[serde(skip)]
    pub first_metric_estimate: Option<JackknifeEstimate>,
    /// The three baselines' scores, as in [`ReadyReport`] but on the same rows or users as `valid`.
    pub baseline: Scores,
    #[serde(default)]
    pub recent_baseline: Scores,
    pub repeat_baseline: Scores,
    /// The time spent waiting for batches to be read.
    pub read_seconds: f64,
    /// The rest of the time before the first round.
    pub prepare_seconds: f64,
    /// The time spent on the rounds, apart from their metrics.
    pub train_seconds: f64,
    /// The time spent computing metrics.
    pub evaluate_seconds: f64,
    pub warnings: Vec<Warning>,
}

impl TrainingOutcome {
    /// The warning that says what did not fit, if training ended because it ran out of memory.
    pub fn out_of_memory_warning(&self) -> Option<&Warning> {
        self.warnings.iter().find(|warning| warning.kind == WarningKind::OutOfMemory)
    }
}

/// Why training ended.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum StopReason {
    AllRounds,
    EarlyStopping,
    /// The observer asked for training to stop.
    Stopped,
    /// A round ran out of memory, and the outcome's first warning says what did not fit. The run's saved status is then
    /// "stopped".
    OutOfMemory,
}
