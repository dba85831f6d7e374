//! The `[model]` section, and the parameters that the engine takes for each kind of model.

use super::interaction_defaults::FIXED_BPR_L2;
use super::{
    ClassWeight, Config, DeviceChoice, HalfLife, Metric, MinRating, ModelKind, Monotonicity, Objective,
    StreamingSupport, ValueParsingRules, ValueTransform,
};

/// The default limit on the number of users in a recommender's final evaluation. Evaluating a user means scoring
/// every item.
const DEFAULT_FINAL_EVAL_USERS: u32 = 100_000;

/// The similarity measure between two items. The measures differ in how they weight the interactions.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Similarity {
    Cosine,
    Tfidf,
    Bm25,
    /// A random walk from an item through a user to another item.
    Rp3Beta,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Feedback {
    /// Values measure how much an item was used, and an absent user-item pair is a negative signal.
    Implicit,
    /// Values are ratings, and a pair that is absent is unknown.
    Explicit,
}

/// How BPR samples negative items.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum NegativeSampling {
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
    /// The weights are treated as `Counts` if they are small integers, and otherwise as `Relative`.
    Detect,
}

/// How training treats extreme outliers in the target.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum OutlierTreatment {
    Clip,
    Keep,
}

#[derive(Debug, Clone, PartialEq)]
pub struct ModelConfig {
    pub kind: ModelKind,
    /// `None` infers the objective from the target.
    pub objective: Option<Objective>,
    /// `quantile`, `huber_delta` and `tweedie_power` each apply to one objective. `None` uses that objective's default.
    pub quantile: Option<f64>,
    pub huber_delta: Option<f64>,
    pub tweedie_power: Option<f64>,
    pub class_weight: Option<ClassWeight>,
    pub weight_kind: WeightKind,
    pub outliers: OutlierTreatment,
    /// A run or a model file to continue training from. In the config that is stored with a run, this is the path of
    /// that run's own copy of the initial model.
    pub init: Option<std::path::PathBuf>,
    /// When a recommender continues from `init`, the maximum fraction of the users' top ten items that may change. Only
    /// users with no new items are counted. `None` derives the limit from the amount of new data.
    pub max_change: Option<f64>,
    pub rounds: u32,
    /// Whether to train again on every row after validation. See [`Config::has_final_fit`].
    pub final_fit: bool,
    /// The number of whole boosted models, each with its own random seed, that the final fit averages.
    pub final_seeds: u32,
    /// Whether hyperparameters such as the learning rate default to `auto`, which chooses them from the data. If this
    /// is false, their defaults are constants.
    pub auto_defaults: bool,
    pub learning_rate: f64,
    /// 0 is no limit.
    pub max_depth: u32,
    /// If this is above 0, trees grow leaf-wise (best first) up to this many leaves.
    pub max_leaves: u32,
    /// The most bins that a numeric feature can have, including the one for missing values: 3 to 1,024.
    pub max_bins: u32,
    pub l1: f64,
    /// `None` uses the default of the kind of model. Trees, ALS and BPR derive their default from the data.
    pub l2: Option<f64>,
    /// The minimum gain of a split, like XGBoost's `gamma`. The gain is the sum of the children's G²/(H + l2), minus
    /// the parent's.
    pub min_gain: f64,
    /// `None` derives the value from the data.
    pub min_child_weight: Option<f64>,
    pub min_child_rows: u32,
    pub subsample: f64,
    pub colsample: f64,
    /// The probability that each of a tree's features is sampled for a node.
    pub colsample_node: f64,
    /// Whether a node tries only one random threshold of each numeric feature.
    pub random_thresholds: bool,
    /// The standard deviation of the noise added to each feature's split gain, in units of the gain expected by chance.
    pub random_strength: f64,
    pub monotone: Vec<(String, Monotonicity)>,
    /// Interaction constraints: groups of columns that may share a branch. Empty means no constraint.
    pub interactions: Vec<Vec<String>>,
    /// A categorical feature with at most this many levels (distinct categories) uses one-hot splits: one level against
    /// the rest.
    pub max_one_hot: u32,
    /// The maximum number of levels that one split can list, for a feature with more levels than `max_one_hot`: 1 to
    /// 256.
    pub max_category_set: u32,
    /// Smoothing prior for category levels, in rows. It is used when levels are sorted to find a split.
    pub category_smoothing: f64,
    /// The weight, in rows, that a level needs in a node in order to be in the set of a categorical split. `None` is
    /// `auto`, which requires 10 rows, or fewer for a level whose effect is statistically significant.
    pub min_category_rows: Option<u32>,
    /// The number of latent factors: 1 to 1,024. For SVD, 0 derives the number from the data.
    pub factors: u32,
    /// Implicit ALS: the confidence of a user-item pair is `alpha` times the pair's value.
    pub alpha: f64,
    pub feedback: Feedback,
    /// ALS: an exponent from 0 to 1. A user's L2 penalty is `l2 × (c / mean c) ^ l2_scaling`, where `c` is the total
    /// confidence of the user's pairs. An item's penalty is computed in the same way.
    pub l2_scaling: f64,
    /// ALS: conjugate gradient steps for each user and item in each round.
    pub cg_steps: u32,
    pub negatives: NegativeSampling,
    /// The maximum number of neighbours that each item keeps.
    pub neighbors: u32,
    pub similarity: Similarity,
    /// RP3beta: `rp3_alpha` is the exponent of the random walk's transition probabilities, and `rp3_beta` is the
    /// exponent of the penalty on an item's popularity.
    pub rp3_alpha: f64,
    pub rp3_beta: f64,
    /// Graph filter (a recommender like GF-CF): the weight of the ideal low-pass filter, which is added to a linear
    /// filter of weight 1.
    pub low_pass: f64,
    /// Graph filter: the strength of the sharpening, a step that weakens the broadest patterns, such as popularity.
    pub sharpening: f64,
    /// Graph filter: the highest power in the Taylor series that computes the sharpening.
    pub sharpening_order: u32,
    /// Graph filter: the number of iterations of the SVD that finds the low-pass filter.
    pub power_iterations: u32,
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
            outliers: OutlierTreatment::Clip,
            init: None,
            max_change: None,
            rounds: 500,
            final_fit: true,
            final_seeds: 1,
            auto_defaults: true,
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
            random_thresholds: false,
            random_strength: 0.0,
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
            negatives: NegativeSampling::Uniform,
            neighbors: 100,
            similarity: Similarity::Rp3Beta,
            rp3_alpha: 0.7,
            rp3_beta: 0.35,
            low_pass: 0.2,
            sharpening: 1.2,
            sharpening_order: 2,
            power_iterations: 10,
        }
    }
}

impl ModelConfig {
    /// The L2 penalty that was set, or else the kind of model's constant default. `None` if the penalty is to be
    /// derived from the data.
    pub fn fixed_l2(&self) -> Option<f64> {
        self.l2.or(Config::defaults(self.kind, self.feedback).model.l2)
    }
}

/// How many rounds to train, which of them to score, and when to stop early.
#[derive(Debug, Clone, Copy)]
pub struct Schedule {
    pub rounds: u32,
    /// The number of rounds from one scoring to the next.
    pub eval_every: u32,
    /// Rounds without a better validation score before training ends; 0 is off.
    pub early_stopping_rounds: u32,
    /// The fraction of the best score by which a round must beat it to count as better.
    pub min_improvement: f64,
    /// A ranking metric is undefined if no query has a relevant row. If this is true, the metric is then reported as 1,
    /// as Hothouse 0.1.0 did.
    pub undefined_ranking_metric_is_one: bool,
}

/// What the engine needs to bin a table, train trees on it, and plan their memory. A field with no comment is the
/// field of [`ModelConfig`] with the same name.
#[derive(Debug, Clone)]
pub struct TreeParams {
    pub seed: u64,
    pub schedule: Schedule,
    /// The first metric drives early stopping. If empty, the objective's default metrics are used.
    pub metrics: Vec<Metric>,
    pub quantile: Option<f64>,
    pub huber_delta: Option<f64>,
    pub tweedie_power: Option<f64>,
    pub class_weight: Option<ClassWeight>,
    pub weight_kind: WeightKind,
    pub outliers: OutlierTreatment,
    /// The model file to continue from.
    pub initial_model: Option<std::path::PathBuf>,
    pub learning_rate: f64,
    pub max_depth: u32,
    pub max_leaves: u32,
    pub max_bins: u32,
    pub l1: f64,
    pub l2: Option<f64>,
    pub min_gain: f64,
    pub min_child_weight: Option<f64>,
    pub min_child_rows: u32,
    pub subsample: f64,
    pub colsample: f64,
    pub colsample_node: f64,
    pub monotone: Vec<(String, Monotonicity)>,
    pub interactions: Vec<Vec<String>>,
    pub random_thresholds: bool,
    pub random_strength: f64,
    pub max_one_hot: u32,
    pub max_category_set: u32,
    pub category_smoothing: f64,
    pub min_category_rows: Option<u32>,
    pub features: super::FeaturesConfig,
    /// The columns of free text. `None` detects them.
    pub text_columns: Option<Vec<String>>,
    /// The device memory that training may use, in bytes. `None` is what the device has free.
    pub memory_budget: Option<u64>,
    /// The number of node histograms to keep in memory at once. 0 derives it from the memory budget.
    pub histogram_slots: u32,
    /// The number of rows that are read at a time. `None` sizes a batch by the table's number of columns.
    pub batch_rows: Option<usize>,
    /// The columns in `data.drop`. The memory plan leaves them out when it estimates a table's size from a sample.
    pub dropped_columns: Vec<String>,
    /// Stored in the model, so that new rows are read as the training rows were.
    pub parsing_rules: ValueParsingRules,
}

impl Default for TreeParams {
    fn default() -> Self {
        Config::default().tree_params()
    }
}

/// What the engine needs to train any recommender, score it, and plan its memory.
#[derive(Debug, Clone)]
pub struct RecommenderParams {
    pub algorithm: AlgorithmParams,
    pub seed: u64,
    pub schedule: Schedule,
    /// The first metric drives early stopping. If empty, the algorithm's default metrics are used.
    pub metrics: Vec<Metric>,
    /// Whether an item that the user already has can be recommended, and so count as a hit in ranking metrics.
    pub include_seen: bool,
    /// The maximum number of users that each round is scored on.
    pub eval_users: u32,
    /// The maximum number of users in the final evaluation.
    pub final_eval_users: u32,
    /// Whether the final evaluation also measures the first metric's sampling error.
    pub measures_sampling_error: bool,
    /// How quickly older interactions lose weight.
    pub half_life: HalfLife,
    /// The lowest rating that counts as liked, when ratings are used as implicit feedback.
    pub min_rating: MinRating,
    /// The model file that ALS or BPR continues from.
    pub initial_model: Option<std::path::PathBuf>,
    /// See [`ModelConfig::max_change`].
    pub max_change: Option<f64>,
    /// Whether the memory plan must also cover a fit to the whole interaction log.
    pub has_final_fit: bool,
    /// The device memory that training may use, in bytes. `None` is what the device has free.
    pub memory_budget: Option<u64>,
}

/// A recommender algorithm with its own parameters. In each variant's struct, a field with no comment is the field of
/// [`ModelConfig`] with the same name.
#[derive(Debug, Clone, Copy)]
pub enum AlgorithmParams {
    Als(AlsParams),
    Bpr(BprParams),
    Svd(SvdParams),
    Neighbors(NeighborParams),
    Graph(GraphParams),
    Baseline(Baseline),
}

/// A rule that recommends without learning anything.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Baseline {
    /// The items with the most users.
    Popular,
    /// The items with the most users in the interaction log's last week.
    Recent,
    /// The items that each user has interacted with most often.
    BuyAgain,
}

/// The parameters of alternating least squares.
#[derive(Debug, Clone, Copy)]
pub struct AlsParams {
    pub factors: u32,
    pub feedback: Feedback,
    pub alpha: f64,
    /// `None` derives the penalty from the interaction log.
    pub l2: Option<f64>,
    /// If this is false, an `l2` of `None` is derived by the rule of Hothouse 0.1.0.
    pub auto_defaults: bool,
    pub l2_scaling: f64,
    pub cg_steps: u32,
    /// Tensor cores round differently, so they are off for a config from 0.1.0, to keep its model the same.
    pub allows_tensor_cores: bool,
    /// The divisor for ratings. `None` derives it from the interaction log.
    pub rating_scale: Option<f64>,
}

/// The parameters of Bayesian personalized ranking.
#[derive(Debug, Clone, Copy)]
pub struct BprParams {
    pub factors: u32,
    pub learning_rate: f64,
    pub l2: f64,
    pub negatives: NegativeSampling,
    /// ALS's confidence scale. BPR does not train with it, but every factor model's file records a value for it.
    pub alpha: f64,
}

/// The parameters of truncated SVD.
#[derive(Debug, Clone, Copy)]
pub struct SvdParams {
    pub factors: u32,
    /// The transform of the interaction values. It is used only to word the advice that is shown if the SVD finds too
    /// few components.
    pub value_transform: ValueTransform,
}

/// The parameters of item-based nearest neighbours.
#[derive(Debug, Clone, Copy)]
pub struct NeighborParams {
    pub neighbors: u32,
    pub similarity: Similarity,
    pub rp3_alpha: f64,
    pub rp3_beta: f64,
}

/// The parameters of a graph filter.
#[derive(Debug, Clone, Copy)]
pub struct GraphParams {
    /// The rank of the ideal low-pass filter.
    pub factors: u32,
    pub power_iterations: u32,
    pub filter: GraphFilterParams,
}

/// The parameters that a graph filter needs when it scores items. They are stored in the model's file.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct GraphFilterParams {
    pub low_pass_weight: f64,
    pub sharpening: f64,
    pub sharpening_order: u32,
}

impl GraphFilterParams {
    pub const MAX_SHARPENING_ORDER: u32 = 16;
}

/// What the engine needs to plan a run's memory. `trees` is used if the data is a table, and `recommender` if it is an
/// interaction log.
#[derive(Debug, Clone)]
pub struct MemoryPlanParams {
    pub device: DeviceChoice,
    /// The number of MPI ranks. `None` is one for each GPU that `device` names.
    pub rank_count: Option<u32>,
    /// Whether this kind of model can train on several MPI ranks.
    pub supports_mpi: bool,
    /// False if the data file's extension shows that it is Parquet or Arrow.
    pub may_be_text_file: bool,
    /// Whether this kind of model can stream its data from the host when the data does not fit on a GPU.
    pub streaming: StreamingSupport,
    /// The device memory that each MPI rank may use, in bytes. `None` is what the device has free.
    pub memory_budget: Option<u64>,
    pub trees: TreeParams,
    pub recommender: RecommenderParams,
}

/// The conversions to the engine's parameters. The engine never sees a `Config`.
impl Config {
    /// Whether the config was first written in format 1, by Hothouse 0.1.0.
    fn is_from_format_1(&self) -> bool {
        self.migrated_from == Some(1)
    }

    pub fn schedule(&self) -> Schedule {
        Schedule {
            rounds: self.model.rounds,
            eval_every: self.eval.every,
            early_stopping_rounds: self.eval.early_stopping,
            min_improvement: self.eval.min_improvement,
            undefined_ranking_metric_is_one: self.model.kind.has_trees() && self.is_from_format_1(),
        }
    }

    pub fn tree_params(&self) -> TreeParams {
        let model = &self.model;
        TreeParams {
            seed: self.seed,
            schedule: self.schedule(),
            metrics: self.eval.metrics.clone(),
            quantile: model.quantile,
            huber_delta: model.huber_delta,
            tweedie_power: model.tweedie_power,
            class_weight: model.class_weight.clone(),
            weight_kind: model.weight_kind,
            outliers: model.outliers,
            initial_model: model.init.clone(),
            learning_rate: model.learning_rate,
            max_depth: model.max_depth,
            max_leaves: model.max_leaves,
            max_bins: model.max_bins,
            l1: model.l1,
            l2: model.l2,
            min_gain: model.min_gain,
            min_child_weight: model.min_child_weight,
            min_child_rows: model.min_child_rows,
            subsample: model.subsample,
            colsample: model.colsample,
            colsample_node: model.colsample_node,
            monotone: model.monotone.clone(),
            interactions: model.interactions.clone(),
            random_thresholds: model.random_thresholds,
            random_strength: model.random_strength,
            max_one_hot: model.max_one_hot,
            max_category_set: model.max_category_set,
            category_smoothing: model.category_smoothing,
            min_category_rows: model.min_category_rows,
            features: self.features.clone(),
            text_columns: self.data.text.clone(),
            memory_budget: self.memory.budget,
            histogram_slots: self.memory.histogram_slots,
            batch_rows: self.data.batch_rows,
            dropped_columns: self.data.drop.clone(),
            parsing_rules: self.data.read_settings.value_parsing_rules(),
        }
    }

    pub fn recommender_params(&self) -> RecommenderParams {
        let algorithm = match self.model.kind {
            // `MemoryPlanParams` holds recommender parameters even if the kind is trees. They are then those of ALS,
            // the default recommender.
            ModelKind::Als | ModelKind::Trees => AlgorithmParams::Als(self.als_params()),
            ModelKind::Bpr => AlgorithmParams::Bpr(self.bpr_params()),
            ModelKind::Svd => AlgorithmParams::Svd(self.svd_params()),
            ModelKind::Neighbors => AlgorithmParams::Neighbors(self.neighbor_params()),
            ModelKind::Graph => AlgorithmParams::Graph(self.graph_params()),
            ModelKind::Popular => AlgorithmParams::Baseline(Baseline::Popular),
            ModelKind::Recent => AlgorithmParams::Baseline(Baseline::Recent),
            ModelKind::BuyAgain => AlgorithmParams::Baseline(Baseline::BuyAgain),
        };
        RecommenderParams {
            algorithm,
            seed: self.seed,
            schedule: self.schedule(),
            metrics: self.eval.metrics.clone(),
            include_seen: self.eval.include_seen,
            eval_users: self.eval.users,
            final_eval_users: self.eval.users.max(DEFAULT_FINAL_EVAL_USERS),
            measures_sampling_error: false,
            half_life: self.data.half_life,
            min_rating: self.data.min_rating,
            initial_model: self.model.init.clone(),
            max_change: self.model.max_change,
            has_final_fit: self.has_final_fit(),
            memory_budget: self.memory.budget,
        }
    }

    pub fn als_params(&self) -> AlsParams {
        let ModelConfig { factors, feedback, alpha, auto_defaults, l2_scaling, cg_steps, .. } = self.model;
        let (l2, rating_scale) = (self.model.fixed_l2(), self.data.value_scale);
        let allows_tensor_cores = !self.is_from_format_1();
        AlsParams {
            factors,
            feedback,
            alpha,
            l2,
            auto_defaults,
            l2_scaling,
            cg_steps,
            allows_tensor_cores,
            rating_scale,
        }
    }

    pub fn bpr_params(&self) -> BprParams {
        let ModelConfig { factors, learning_rate, negatives, alpha, .. } = self.model;
        BprParams { factors, learning_rate, l2: self.model.fixed_l2().unwrap_or(FIXED_BPR_L2), negatives, alpha }
    }

    pub fn svd_params(&self) -> SvdParams {
        SvdParams { factors: self.model.factors, value_transform: self.data.value_transform }
    }

    pub fn neighbor_params(&self) -> NeighborParams {
        let ModelConfig { neighbors, similarity, rp3_alpha, rp3_beta, .. } = self.model;
        NeighborParams { neighbors, similarity, rp3_alpha, rp3_beta }
    }

    pub fn graph_params(&self) -> GraphParams {
        let ModelConfig { factors, power_iterations, low_pass, sharpening, sharpening_order, .. } = self.model;
        GraphParams {
            factors,
            power_iterations,
            filter: GraphFilterParams { low_pass_weight: low_pass, sharpening, sharpening_order },
        }
    }

    pub fn memory_plan_params(&self) -> MemoryPlanParams {
        let descriptor = self.model.kind.descriptor();
        let extension = self.data.path.extension().and_then(|extension| extension.to_str());
        MemoryPlanParams {
            may_be_text_file: !matches!(extension, Some("parquet" | "arrow" | "feather")),
            device: self.device,
            rank_count: self.ranks,
            supports_mpi: descriptor.supports_mpi,
            streaming: descriptor.streaming,
            memory_budget: self.memory.budget,
            trees: self.tree_params(),
            recommender: self.recommender_params(),
        }
    }
}
