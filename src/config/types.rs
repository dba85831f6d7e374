//! What a run is asked to do, with every default filled in except those that depend on the data.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};

#[derive(Debug, Clone, PartialEq, Default)]
pub struct Config {
    pub name: Option<String>,
    pub seed: u64,
    pub device: DeviceChoice,
    pub data: DataConfig,
    pub split: SplitConfig,
    pub model: ModelConfig,
    pub eval: EvalConfig,
    pub memory: MemoryConfig,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Default)]
pub enum DeviceChoice {
    #[default]
    Auto,
    Cpu,
    /// With no ordinal, the GPU that has the most free memory.
    Cuda(Option<usize>),
}

#[derive(Debug, Clone, PartialEq, Default)]
pub struct DataConfig {
    /// A file, or a built-in demo such as `demo:flights`.
    pub path: PathBuf,
    pub valid: Option<PathBuf>,
    pub target: Option<String>,
    pub drop: Vec<String>,
    pub categorical: Vec<String>,
    pub positive: Option<String>,
    /// `None` sizes a batch by the table's width.
    pub batch_rows: Option<usize>,
}

#[derive(Debug, Clone, PartialEq)]
pub struct SplitConfig {
    /// `None` is stratified for classes and random otherwise.
    pub method: Option<SplitMethod>,
    pub valid: f64,
}

impl Default for SplitConfig {
    fn default() -> Self {
        Self { method: None, valid: 0.2 }
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum SplitMethod {
    Random,
    Stratified,
    None,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Objective {
    SquaredError,
    Logistic,
    Softmax,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum ModelKind {
    Trees,
}

#[derive(Debug, Clone, PartialEq)]
pub struct ModelConfig {
    pub kind: ModelKind,
    /// `None` follows the target.
    pub objective: Option<Objective>,
    pub rounds: u32,
    pub learning_rate: f64,
    /// 0 is no limit.
    pub max_depth: u32,
    /// Above 0, the best leaf splits first.
    pub max_leaves: u32,
    /// Bins of a numeric feature, the one for missing values included: 3 to 1,024.
    pub max_bins: u32,
    pub l1: f64,
    pub l2: f64,
    /// On XGBoost's scale for `gamma`: the children's G²/(H + l2) less the parent's.
    pub min_gain: f64,
    pub min_child_weight: f64,
    pub min_child_rows: u32,
    pub subsample: f64,
    pub colsample: f64,
    /// A category with at most this many levels splits one level from the rest.
    pub max_one_hot: u32,
    /// The most levels that one split of a larger category lists: 1 to 256.
    pub max_category_set: u32,
    /// Rows' worth of doubt added to each level when levels are ranked.
    pub category_smoothing: f64,
    /// Rows' worth of weight that a level needs in a node to be listed in its split.
    pub min_category_rows: u32,
}

impl Default for ModelConfig {
    fn default() -> Self {
        Self {
            kind: ModelKind::Trees,
            objective: None,
            rounds: 500,
            learning_rate: 0.1,
            max_depth: 6,
            max_leaves: 0,
            max_bins: 256,
            l1: 0.0,
            l2: 1.0,
            min_gain: 0.0,
            min_child_weight: 1.0,
            min_child_rows: 1,
            subsample: 1.0,
            colsample: 1.0,
            max_one_hot: 4,
            max_category_set: 64,
            category_smoothing: 10.0,
            min_category_rows: 10,
        }
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Metric {
    Rmse,
    Mae,
    Logloss,
    Accuracy,
    Auc,
}

impl Metric {
    pub fn name(self) -> &'static str {
        match self {
            Self::Rmse => "rmse",
            Self::Mae => "mae",
            Self::Logloss => "logloss",
            Self::Accuracy => "accuracy",
            Self::Auc => "auc",
        }
    }

    pub fn higher_is_better(self) -> bool {
        matches!(self, Self::Accuracy | Self::Auc)
    }
}

#[derive(Debug, Clone, PartialEq)]
pub struct EvalConfig {
    /// The first drives early stopping. Empty follows the objective.
    pub metrics: Vec<Metric>,
    /// Rounds without a better validation score before training ends; 0 is off.
    pub early_stopping: u32,
    pub every: u32,
}

impl Default for EvalConfig {
    fn default() -> Self {
        Self { metrics: Vec::new(), early_stopping: 50, every: 1 }
    }
}

#[derive(Debug, Clone, PartialEq, Default)]
pub struct MemoryConfig {
    /// In bytes. `None` is what the device has free.
    pub budget: Option<u64>,
    /// 0 sizes the pool from the budget; otherwise at least 2.
    pub histogram_slots: u32,
}
