//! What a trainer tells its observer. These types are written to journals, so they are a stored
//! format: add fields with defaults, and never rename one.

mod products;

pub use products::{Comparison, ProductTime, Products, Spectrum};
use serde::{Deserialize, Serialize};

use crate::config::Metric;
use crate::memory::{Measured, Usage};

/// Called on the training thread between rounds, so both methods must return at once.
pub trait Observer {
    fn report(&mut self, progress: Progress);

    /// Once this is true, training ends after the rounds in flight and keeps its model.
    fn should_stop(&self) -> bool;
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Progress {
    /// A batch has been through one of the two passes over the data.
    Preparing { pass: Pass, rows: u64, of: u64, memory: Usage },
    /// Once, just before the first round.
    Ready(Ready),
    /// Every round, in order.
    Round(Round),
    /// At most ten times a second, more seldom as the run goes on, and after the last round.
    Sample(Sample),
    /// SVD and neighbours: after a round or a block of items, as often as it can be drawn.
    Products(Products),
    /// Not from the trainer: the worker adds these as time passes.
    Measured(Measured),
    /// On several ranks: about once a second, and after the last round.
    Ranks(Vec<RankLoad>),
}

/// One rank's work. Its times and its traffic count from the first round.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize, bytemuck::Pod, bytemuck::Zeroable)]
#[repr(C)]
pub struct RankLoad {
    /// Training and validation rows.
    pub rows: u64,
    pub peak_bytes: u64,
    /// For the slowest rank to come to an exchange.
    pub wait_seconds: f64,
    pub exchange_seconds: f64,
    /// The size of what was summed. The network carries about twice that for each rank.
    pub exchanged_bytes: u64,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Pass {
    Summarising,
    Binning,
    /// Neighbours: its rows are the items.
    Comparing,
}

impl Pass {
    /// What is being done, and to what.
    pub fn words(self) -> (&'static str, &'static str) {
        match self {
            Self::Summarising => ("summarising", "rows"),
            Self::Binning => ("binning", "rows"),
            Self::Comparing => ("comparing", "items"),
        }
    }
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Ready {
    /// The order of every list of scores.
    pub metrics: Vec<Metric>,
    /// The constant prediction's scores on the validation rows, or else on the training rows.
    /// For ranking, those of the most popular items, on the users that the curves are scored on.
    pub baseline: Scores,
    /// When repeats count as hits: the scores of each user's own most used items.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub repeat_baseline: Scores,
    /// The number of users that the curves are scored on, if that leaves some out.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub sampled_users: Option<u32>,
    /// Factorization: how the rows were bucketed by length.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub buckets: Vec<RowBucket>,
    /// Trees: how the columns are stored.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub groups: Vec<ColumnGroup>,
    /// The ledger's peak if the pool grows to its cap.
    pub predicted_bytes: u64,
    pub warnings: Vec<String>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct ColumnGroup {
    pub storage: Storage,
    pub columns: u64,
    /// The first [`ColumnGroup::MOST_NAMES`].
    pub names: Vec<String>,
}

impl ColumnGroup {
    pub const MOST_NAMES: usize = 2000;
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Storage {
    /// A bin for every row.
    Dense,
    /// Only where it is not zero.
    Sparse,
    /// In one byte with other sparse columns, which are seldom nonzero in the same row.
    Bundled,
    /// Not at all, since it is the same in every training row.
    SetAside,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Side {
    Users,
    Items,
}

/// One side's rows of similar length. Buckets come users first, and shortest first.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct RowBucket {
    pub side: Side,
    /// The shortest and the longest row in it.
    pub shortest: u64,
    pub longest: u64,
    pub rows: u64,
    pub nonzeros: u64,
    /// The units of work that its rows make: more than `rows` where long ones are cut up.
    pub pieces: u64,
}

/// One value per metric; `None` where it is undefined. Empty when nothing was evaluated.
pub type Scores = Vec<Option<f64>>;

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Round {
    /// From 1.
    pub round: u32,
    /// Since the first round began.
    pub seconds: f64,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub train: Scores,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub valid: Scores,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Sample {
    pub round: u32,
    pub memory: Usage,
    /// Only trees have a pool.
    #[serde(default, skip_serializing_if = "PoolReport::is_absent")]
    pub pool: PoolReport,
    /// Mean seconds a round since the last sample, by the device's own clock.
    pub phases: Vec<(Phase, f64)>,
}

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
    /// ALS: the product of a side's factors with themselves.
    Gram,
    /// ALS's two half-steps. In BPR: the triples, which move the users, and then moving the items.
    Users,
    Items,
}

/// The histogram pool, folded from its allocator's events.
#[derive(Debug, Clone, PartialEq, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct PoolReport {
    /// Slots allocated so far, and the most that the pool may grow to.
    pub slots: u32,
    pub cap: u32,
    pub slot_bytes: u64,
    /// The most slots held at once, and the totals, over the whole run.
    pub peak: u32,
    pub evictions: u64,
    pub rebuilds: u64,
    /// One [`SlotState`] letter per slot (the first 4,096), at the latest round's fullest step.
    pub states: String,
    /// Histograms made at each depth in the latest round, from the root.
    pub by_depth: Vec<u32>,
    pub growth: Vec<PoolGrowth>,
    /// An estimate: the time spent on histograms, times the share of the rows that rebuilds summed again.
    pub rebuild_seconds: f64,
    /// In some samples: the steps of the trees that the latest round grew first.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub steps: Vec<PoolStep>,
    /// The steps of a very large tree that follow those.
    pub untraced_steps: u32,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct PoolGrowth {
    pub round: u32,
    pub slots: u32,
}

/// With a roomy pool and a limit on depth, a step is a level.
#[derive(Debug, Clone, PartialEq, Eq, Default, Serialize, Deserialize)]
pub struct PoolStep {
    /// Since the step before.
    pub freed: Vec<u32>,
    pub granted: Vec<SlotGrant>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct SlotGrant {
    pub slot: u32,
    /// Nodes are numbered within their round, in the order that they are made.
    pub node: u32,
    pub parent: Option<u32>,
    pub depth: u32,
    /// How the node's histogram was made.
    pub state: SlotState,
    /// Whether another node still needed the slot.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub evicts: bool,
}

impl PoolReport {
    pub fn is_absent(&self) -> bool {
        self.cap == 0
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[repr(u8)]
pub enum SlotState {
    Free = b'.',
    /// Summed from the node's rows.
    Built = b'b',
    /// The parent's histogram less the sibling's.
    Subtracted = b's',
    /// Summed from the node's rows, as its sibling was, because their parent had been evicted.
    Rebuilt = b'r',
    /// Taken from a node that still needed it.
    Evicted = b'x',
    /// Set aside for a node of a fixed-depth tree whose parent then did not split.
    Unused = b'u',
}

/// How a training run ended.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Outcome {
    /// Rounds trained, and how many of them the model keeps.
    pub rounds: u32,
    pub best_round: u32,
    pub ending: Ending,
    /// Of the model that was kept.
    pub train: Scores,
    pub valid: Scores,
    /// As in [`Ready`], but on the same rows or users as `valid`.
    pub baseline: Scores,
    pub repeat_baseline: Scores,
    /// Waiting for batches to be read; the rest of preparing; the rounds; their metrics.
    pub read_seconds: f64,
    pub prepare_seconds: f64,
    pub train_seconds: f64,
    pub evaluate_seconds: f64,
    pub warnings: Vec<String>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Ending {
    AllRounds,
    EarlyStopping,
    /// The observer asked.
    Stopped,
    /// A round found no room, and the outcome's first warning says for what. A record has this as stopped.
    OutOfMemory,
}
