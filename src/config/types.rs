//! The `Config` struct, which describes a training run, and its smaller sections. Most fields are settings of the same
//! name, which `settings_table.rs` describes. Every default is filled in, except those that depend on the data.

use std::path::PathBuf;

use super::{CalendarPart, Derivation, Feedback, Metric, ModelConfig, ModelKind, SplitConfig};

#[derive(Debug, Clone, PartialEq, Default)]
pub struct Config {
    /// For a config that was first written in an older file format, the version of that format. The config keeps that
    /// version's defaults.
    pub migrated_from: Option<u32>,
    pub name: Option<String>,
    pub seed: u64,
    pub device: DeviceChoice,
    /// The number of MPI processes. `None` means one for each GPU that `device` names.
    pub ranks: Option<u32>,
    pub data: DataConfig,
    pub split: SplitConfig,
    pub model: ModelConfig,
    pub features: super::FeaturesConfig,
    pub eval: EvalConfig,
    pub memory: MemoryConfig,
    pub sweep: super::SweepConfig,
    pub tune: super::TuneConfig,
    /// Not a setting: which of the settings are `auto`.
    pub auto_settings: super::AutoSettings,
    /// Not a setting: which of the settings were set, and where their values came from.
    pub layers: super::ConfigLayers,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Default)]
pub enum DeviceChoice {
    #[default]
    Auto,
    Cpu,
    /// With no ordinal, the GPU that has the most free memory.
    Cuda(Option<usize>),
    /// Several GPUs, with one MPI rank on each.
    SeveralGpus(GpuSet),
}

/// A set of GPUs, as a bit mask of their ordinals.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct GpuSet(pub(super) u64);

impl GpuSet {
    pub(super) const ALL: Self = Self(u64::MAX);

    /// The ordinals in the set, or `None` for all of the machine's GPUs.
    pub fn ordinals(self) -> Option<Vec<usize>> {
        (self != Self::ALL).then(|| (0..64).filter(|gpu| self.0 >> gpu & 1 == 1).collect())
    }

    /// The first GPU named, for work that uses only one device.
    pub fn first(self) -> Option<usize> {
        self.ordinals()?.first().copied()
    }
}

#[derive(Debug, Clone, PartialEq, Default)]
pub struct DataConfig {
    /// A file, or a built-in demo such as `demo:flights`.
    pub path: PathBuf,
    /// A separate file of validation rows.
    pub valid: Option<PathBuf>,
    /// Whether to train on the rows of `valid` too, which leaves no validation set.
    pub train_on_valid: bool,
    /// Whether to keep the rows of `valid` that are copies of training rows.
    pub allow_overlap: bool,
    pub target: Option<String>,
    pub weight: Option<String>,
    pub exposure: Option<String>,
    /// The column that is added to the margin, like XGBoost's `base_margin`. Softmax takes one for each class.
    pub offset: Vec<String>,
    /// The column of query ids, for learning to rank.
    pub query: Option<String>,
    /// An SQL condition that selects the rows to use.
    pub filter: Option<String>,
    /// New columns, each computed by an SQL expression.
    pub derive: Vec<Derivation>,
    /// The features, such as the weekday, to add for each time column. `None` is [`CalendarPart::DEFAULTS`].
    pub calendar: Option<Vec<CalendarPart>>,
    pub drop: Vec<String>,
    /// Columns that are features although they would be left out by default.
    pub keep: Vec<String>,
    pub keep_all: bool,
    pub categorical: Vec<String>,
    /// Columns of free text. `None` detects them.
    pub text: Option<Vec<String>>,
    /// The class of a binary target that counts as positive.
    pub positive: Option<String>,
    /// `user`, `item`, `value` and `time` name the columns of an interaction log.
    pub user: Option<String>,
    pub item: Option<String>,
    pub value: Option<String>,
    pub time: Option<String>,
    /// The column of the items' display names. It is not trained on.
    pub label: Option<String>,
    /// Which of `value`, `time` and `label` to guess from the column names if they are unset. `None` is all three.
    pub guess: Option<Vec<super::InteractionRole>>,
    pub value_transform: ValueTransform,
    /// The divisor for the interaction values. `None` derives it from the data.
    pub value_scale: Option<f64>,
    /// The age at which an interaction's weight is halved.
    pub half_life: super::HalfLife,
    /// The lowest rating that counts as liked, when ratings are used as implicit feedback.
    pub min_rating: super::MinRating,
    /// A user is kept only with at least this many distinct items.
    pub min_user_count: u32,
    /// An item is kept only with at least this many distinct users.
    pub min_item_count: u32,
    /// The rows read at a time. `None` chooses that from the table's number of columns.
    pub batch_rows: Option<usize>,
    pub read_settings: super::ReadSettings,
    /// Not a setting: the memory planner sets this to read only a sample of a large file.
    pub file_sampling: Option<FileSampling>,
}

/// How to read a sample of a large file, in pieces that are spread evenly through it.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct FileSampling {
    /// The sample consists of pieces of this many consecutive rows.
    pub piece_rows: usize,
    /// Whether every second piece is left out.
    pub skips_alternate_pieces: bool,
}

/// The transform of a user-item pair's summed value. Each keeps the sign, and maps 1 to 1.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Default)]
pub enum ValueTransform {
    Raw,
    #[default]
    /// log2(1 + value).
    Log,
    Binary,
}

impl Config {
    /// The defaults of one kind of model.
    pub fn defaults(kind: ModelKind, feedback: Feedback) -> Self {
        let mut config = Self::default();
        config.model.kind = kind;
        config.model.feedback = feedback;
        (kind.descriptor().set_defaults)(&mut config);
        config.auto_settings = super::AutoSettings::defaults_for(&config);
        if config.predicts_ratings() {
            config.data.value_transform = ValueTransform::Raw;
        }
        config
    }

    /// A default config for each kind of model. A kind that can predict ratings also gets a second one, with explicit
    /// feedback.
    pub fn defaults_of_every_model() -> impl Iterator<Item = Self> {
        ModelKind::all().flat_map(|kind| {
            let explicit = Some(Self::defaults(kind, Feedback::Explicit)).filter(Self::predicts_ratings);
            std::iter::once(Self::defaults(kind, Feedback::Implicit)).chain(explicit)
        })
    }
}

#[derive(Debug, Clone, PartialEq)]
pub struct EvalConfig {
    /// The first metric drives early stopping. If empty, the objective's default metrics are used.
    pub metrics: Vec<Metric>,
    /// Rounds without a better validation score before training ends; 0 is off.
    pub early_stopping: u32,
    /// The fraction of the best score by which a round must beat it to count as better.
    pub min_improvement: f64,
    /// The number of rounds between evaluations.
    pub every: u32,
    /// For recommenders: whether an item that the user already has can be recommended, and so be a hit.
    pub include_seen: bool,
    /// For recommenders: the maximum number of users that each round is scored on. The final evaluation uses up to
    /// 100,000, or this number if it is larger.
    pub users: u32,
    /// Whether to also compute an out-of-time score, on the latest rows.
    pub latest: super::OutOfTimeScore,
}

impl Default for EvalConfig {
    fn default() -> Self {
        Self {
            metrics: Vec::new(),
            early_stopping: 50,
            min_improvement: 0.0,
            every: 1,
            include_seen: false,
            users: 5000,
            latest: super::OutOfTimeScore::Auto,
        }
    }
}

#[derive(Debug, Clone, PartialEq, Default)]
pub struct MemoryConfig {
    /// In bytes. `None` is what the device has free.
    pub budget: Option<u64>,
    /// The number of gradient histograms that are kept in memory at once, at least 2. With 0, it is chosen from the
    /// budget.
    pub histogram_slots: u32,
}
