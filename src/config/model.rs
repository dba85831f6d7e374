//! The `[model]` section: the kind of model, and the settings of every kind.

use super::{ClassWeight, Config, ModelKind, Monotonicity, Objective};

/// How a log is weighted before its items are compared.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Similarity {
    Cosine,
    Tfidf,
    Bm25,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Feedback {
    /// Values measure how much an item was used, and an absent pair is a negative signal.
    Implicit,
    /// Values are ratings, and a pair that is absent is unknown.
    Explicit,
}

/// How BPR samples negative items.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Negatives {
    Uniform,
    Popular,
}

/// What the values of `data.weight` mean.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum WeightKind {
    /// Each row is one observation, and only the ratios of the weights matter.
    Relative,
    /// A row of weight 3 stands for three rows.
    Counts,
    /// Treated as counts if the weights are small whole numbers.
    Detect,
}

/// How training treats extreme outliers in the target.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Outliers {
    Clip,
    Keep,
}

#[derive(Debug, Clone, PartialEq)]
pub struct ModelConfig {
    pub kind: ModelKind,
    /// `None` infers the objective from the target.
    pub objective: Option<Objective>,
    /// This and the next two each apply to one objective. `None` uses that objective's default.
    pub quantile: Option<f64>,
    pub huber_delta: Option<f64>,
    pub tweedie_power: Option<f64>,
    pub class_weight: Option<ClassWeight>,
    pub weight_kind: WeightKind,
    pub outliers: Outliers,
    pub rounds: u32,
    /// See [`Config::has_final_fit`].
    pub final_fit: bool,
    pub learning_rate: f64,
    /// 0 is no limit.
    pub max_depth: u32,
    /// Above 0, trees grow leaf-wise (best first) up to this many leaves.
    pub max_leaves: u32,
    /// Bins of a numeric feature, the one for missing values included: 3 to 1,024.
    pub max_bins: u32,
    pub l1: f64,
    /// `None` is the default for the kind of model, which for trees and ALS is derived from the data.
    pub l2: Option<f64>,
    /// On XGBoost's scale for `gamma`: the children's G²/(H + l2) less the parent's.
    pub min_gain: f64,
    /// `None` derives the value from the data.
    pub min_child_weight: Option<f64>,
    pub min_child_rows: u32,
    pub subsample: f64,
    pub colsample: f64,
    pub colsample_node: f64,
    pub monotone: Vec<(String, Monotonicity)>,
    /// Interaction constraints: groups of columns that may share a branch. Empty means no constraint.
    pub interactions: Vec<Vec<String>>,
    /// A category with at most this many levels splits one level from the rest.
    pub max_one_hot: u32,
    /// The most levels that one split of a larger category lists: 1 to 256.
    pub max_category_set: u32,
    /// Smoothing prior for category levels, in rows. It is used when levels are ranked.
    pub category_smoothing: f64,
    /// The weight, in rows, that a level needs in a node to be listed in its split. `None` tests small levels against
    /// chance.
    pub min_category_rows: Option<u32>,
    /// 1 to 1,024. For SVD, 0 derives the number from the data.
    pub factors: u32,
    /// Implicit ALS: a pair's confidence is this times its value.
    pub alpha: f64,
    pub feedback: Feedback,
    /// ALS: a row's `l2` is scaled by its total confidence over the mean row's, to this power: 0 to 1.
    pub l2_scaling: f64,
    /// ALS: conjugate gradient steps for each row in each round.
    pub cg_steps: u32,
    pub negatives: Negatives,
    /// The most neighbours that each item keeps.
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
            weight_kind: WeightKind::Relative,
            outliers: Outliers::Clip,
            rounds: 500,
            final_fit: true,
            learning_rate: 0.1,
            max_depth: 6,
            max_leaves: 0,
            max_bins: 256,
            l1: 0.0,
            l2: None,
            min_gain: 0.0,
            min_child_weight: None,
            min_child_rows: 1,
            subsample: 1.0,
            colsample: 1.0,
            colsample_node: 1.0,
            monotone: Vec::new(),
            interactions: Vec::new(),
            max_one_hot: 4,
            max_category_set: 64,
            category_smoothing: 10.0,
            min_category_rows: None,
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
    /// The L2 penalty, or `None` if it is derived from the data.
    pub fn fixed_l2(&self) -> Option<f64> {
        self.l2.or(Config::defaults(self.kind, self.feedback).model.l2)
    }
}
