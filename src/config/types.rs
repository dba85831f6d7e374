//! What a run is asked to do, with every default filled in except those that depend on the data.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use super::{CalendarPart, ClassWeight, Derivation, Metric, Objective, Slope};

#[derive(Debug, Clone, PartialEq, Default)]
pub struct Config {
    pub name: Option<String>,
    pub seed: u64,
    pub device: DeviceChoice,
    /// `None` is one for each GPU that `device` names.
    pub ranks: Option<u32>,
    pub data: DataConfig,
    pub split: SplitConfig,
    pub model: ModelConfig,
    pub eval: EvalConfig,
    pub memory: MemoryConfig,
    pub sweep: super::SweepConfig,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Default)]
pub enum DeviceChoice {
    #[default]
    Auto,
    Cpu,
    /// With no ordinal, the GPU that has the most free memory.
    Cuda(Option<usize>),
    /// A rank for each.
    Several(Gpus),
}

/// A bit for each GPU.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Gpus(pub(super) u64);

impl Gpus {
    pub(super) const ALL: Self = Self(u64::MAX);

    /// `None` for all that the machine has.
    pub fn named(self) -> Option<Vec<usize>> {
        (self != Self::ALL).then(|| (0..64).filter(|gpu| self.0 >> gpu & 1 == 1).collect())
    }

    /// For work that takes one device.
    pub fn first(self) -> Option<usize> {
        self.named()?.first().copied()
    }
}

#[derive(Debug, Clone, PartialEq, Default)]
pub struct DataConfig {
    /// A file, or a built-in demo such as `demo:flights`.
    pub path: PathBuf,
    pub valid: Option<PathBuf>,
    pub train_on_valid: bool,
    pub target: Option<String>,
    pub weight: Option<String>,
    pub exposure: Option<String>,
    pub query: Option<String>,
    pub filter: Option<String>,
    pub derive: Vec<Derivation>,
    /// `None` is [`CalendarPart::USUAL`].
    pub calendar: Option<Vec<CalendarPart>>,
    pub drop: Vec<String>,
    pub categorical: Vec<String>,
    pub positive: Option<String>,
    /// A log's columns.
    pub user: Option<String>,
    pub item: Option<String>,
    pub value: Option<String>,
    pub time: Option<String>,
    pub label: Option<String>,
    pub value_transform: ValueTransform,
    /// The fewest pairs that a user or an item needs to be kept.
    pub min_user_count: u32,
    pub min_item_count: u32,
    /// `None` sizes a batch by the table's width.
    pub batch_rows: Option<usize>,
    pub reading: super::ReadSettings,
    /// Not a setting: the memory plan reads a large file this way.
    pub sampling: Option<Sampling>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Sampling {
    pub piece_rows: usize,
    /// Whether every other piece is left out.
    pub is_halved: bool,
}

/// What is made of a pair's summed value. Each keeps the sign, and leaves 1 as it is.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Default)]
pub enum ValueTransform {
    Raw,
    #[default]
    Log,
    Binary,
}

#[derive(Debug, Clone, PartialEq)]
pub struct SplitConfig {
    /// `None` follows the target, or whether a log has times.
    pub method: Option<SplitMethod>,
    pub valid: f64,
    /// The first time that validates, as typed: only the column's type says how to read it.
    pub valid_from: Option<String>,
    pub test: f64,
    pub test_from: Option<String>,
    /// As typed, like the cuts.
    pub gap: Option<String>,
    /// 0 is one split.
    pub folds: u32,
    pub column: Option<String>,
    pub use_column: ColumnUse,
}

impl SplitConfig {
    /// Whether `test_from` takes the place of `test`.
    pub fn has_test_cut(&self) -> bool {
        self.test_from.is_some() && matches!(self.method, None | Some(SplitMethod::Time))
    }

    pub fn has_test(&self) -> bool {
        self.has_test_cut() || (self.test > 0.0 && self.method != Some(SplitMethod::None))
    }
}

/// How much of the column that splits the rows is a feature.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum ColumnUse {
    No,
    /// A time's calendar parts, and not the time itself.
    Calendar,
    Yes,
}

impl Default for SplitConfig {
    fn default() -> Self {
        Self {
            method: None,
            valid: 0.2,
            valid_from: None,
            test: 0.0,
            test_from: None,
            gap: None,
            folds: 0,
            column: None,
            use_column: ColumnUse::No,
        }
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum SplitMethod {
    Random,
    Stratified,
    /// Each user's latest rows.
    Latest,
    /// One cut in time for everyone.
    Time,
    /// Rows that share a value stay together.
    Group,
    None,
}

impl SplitMethod {
    pub fn needs_times(self) -> bool {
        matches!(self, Self::Latest | Self::Time)
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Default, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ModelKind {
    #[default]
    Trees,
    Als,
    Bpr,
    Svd,
    Neighbors,
}

/// How a log is weighted before its items are compared.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Similarity {
    Cosine,
    Tfidf,
    Bm25,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Feedback {
    /// Values say how much an item was used, and a pair that is absent counts against it.
    Implicit,
    /// Values are ratings, and a pair that is absent is unknown.
    Explicit,
}

/// How BPR draws the item that a user's own should outrank.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Negatives {
    Uniform,
    Popular,
}

#[derive(Debug, Clone, PartialEq)]
pub struct ModelConfig {
    pub kind: ModelKind,
    /// `None` follows the target.
    pub objective: Option<Objective>,
    /// Each is for one objective, and `None` is its default.
    pub quantile: Option<f64>,
    pub huber_delta: Option<f64>,
    pub tweedie_power: Option<f64>,
    pub class_weight: Option<ClassWeight>,
    pub rounds: u32,
    pub learning_rate: f64,
    /// 0 is no limit.
    pub max_depth: u32,
    /// Above 0, the best leaf splits first.
    pub max_leaves: u32,
    /// Bins of a numeric feature, the one for missing values included: 3 to 1,024.
    pub max_bins: u32,
    pub l1: f64,
    /// `None` is the kind's default, which for implicit ALS follows the log.
    pub l2: Option<f64>,
    /// On XGBoost's scale for `gamma`: the children's G²/(H + l2) less the parent's.
    pub min_gain: f64,
    pub min_child_weight: f64,
    pub min_child_rows: u32,
    pub subsample: f64,
    pub colsample: f64,
    pub colsample_node: f64,
    pub monotone: Vec<(String, Slope)>,
    /// Groups of columns that may share a branch. Empty lets all do so.
    pub interactions: Vec<Vec<String>>,
    /// A category with at most this many levels splits one level from the rest.
    pub max_one_hot: u32,
    /// The most levels that one split of a larger category lists: 1 to 256.
    pub max_category_set: u32,
    /// Rows' worth of doubt added to each level when levels are ranked.
    pub category_smoothing: f64,
    /// Rows' worth of weight that a level needs in a node to be listed in its split.
    pub min_category_rows: u32,
    /// 1 to 1,024. For SVD, 0 follows the log.
    pub factors: u32,
    /// Implicit ALS: a pair's confidence is this times its value.
    pub alpha: f64,
    pub feedback: Feedback,
    /// ALS: a row's `l2` is scaled by its total confidence over the mean row's, to this power: 0 to 1.
    pub l2_scaling: f64,
    /// ALS: steps of conjugate gradients for each row in each round.
    pub cg_steps: u32,
    pub negatives: Negatives,
    /// The most that each item keeps.
    pub neighbors: u32,
    pub similarity: Similarity,
}

impl Default for ModelConfig {
    fn default() -> Self {
        Self {
            kind: ModelKind::Trees,
            objective: None,
            quantile: None,
            huber_delta: None,
            tweedie_power: None,
            class_weight: None,
            rounds: 500,
            learning_rate: 0.1,
            max_depth: 6,
            max_leaves: 0,
            max_bins: 256,
            l1: 0.0,
            l2: Some(1.0),
            min_gain: 0.0,
            min_child_weight: 1.0,
            min_child_rows: 1,
            subsample: 1.0,
            colsample: 1.0,
            colsample_node: 1.0,
            monotone: Vec::new(),
            interactions: Vec::new(),
            max_one_hot: 4,
            max_category_set: 64,
            category_smoothing: 10.0,
            min_category_rows: 10,
            factors: 64,
            alpha: 10.0,
            feedback: Feedback::Implicit,
            l2_scaling: 0.0,
            cg_steps: 3,
            negatives: Negatives::Uniform,
            neighbors: 100,
            similarity: Similarity::Tfidf,
        }
    }
}

impl ModelConfig {
    /// `None` only where it follows the data.
    pub fn fixed_l2(&self) -> Option<f64> {
        self.l2.or(Config::defaults(self.kind, self.feedback).model.l2)
    }
}

impl Config {
    /// The defaults of one kind of model.
    pub fn defaults(kind: ModelKind, feedback: Feedback) -> Self {
        let mut config = Self::default();
        let Self { model, eval, .. } = &mut config;
        (model.kind, model.feedback) = (kind, feedback);
        (model.rounds, model.learning_rate, model.l2, eval.every, eval.early_stopping) = match (kind, feedback) {
            (ModelKind::Trees, _) => return config,
            (ModelKind::Als, Feedback::Implicit) => (15, model.learning_rate, None, 1, 5),
            (ModelKind::Als, Feedback::Explicit) => (15, model.learning_rate, Some(10.0), 1, 5),
            (ModelKind::Bpr, _) => (200, 0.05, Some(0.01), 5, 40),
            (ModelKind::Svd, _) => (7, model.learning_rate, Some(0.0), 3, 0),
            (ModelKind::Neighbors, _) => (1, model.learning_rate, Some(0.0), 1, 0),
        };
        if kind == ModelKind::Svd {
            model.factors = 0;
        }
        if config.has_ratings() {
            config.data.value_transform = ValueTransform::Raw;
        }
        config
    }
}

#[derive(Debug, Clone, PartialEq)]
pub struct EvalConfig {
    /// The first drives early stopping. Empty follows the objective.
    pub metrics: Vec<Metric>,
    /// Rounds without a better validation score before training ends; 0 is off.
    pub early_stopping: u32,
    pub every: u32,
    /// Logs: whether an item that the user already has can be recommended, and so be a hit.
    pub include_seen: bool,
    /// Logs: the most users that the curves are scored on. The final scores use more.
    pub users: u32,
}

impl Default for EvalConfig {
    fn default() -> Self {
        Self { metrics: Vec::new(), early_stopping: 50, every: 1, include_seen: false, users: 5000 }
    }
}

#[derive(Debug, Clone, PartialEq, Default)]
pub struct MemoryConfig {
    /// In bytes. `None` is what the device has free.
    pub budget: Option<u64>,
    /// 0 sizes the pool from the budget; otherwise at least 2.
    pub histogram_slots: u32,
}
