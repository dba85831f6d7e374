//! The table of all settings. The parser, `--set`, the workbench's form and `docs/reference/settings.md` all read this
//! table. Defaults come from [`Config::defaults`](super::Config), so a new field of `Config` needs only one entry here
//! to become a setting.

use std::ops::Bound::{Excluded, Included};

use super::GraphFilterParams;
use super::applicability::Scope;
use super::attribute::Attribute;
use super::constraints::{ClassWeightType, ColumnGroupsType, MonotoneConstraintsType};
use super::derived::{CALENDAR_PARTS, DerivationsType, EXPRESSION};
use super::half_life::HalfLifeType;
use super::interaction_roles::OPTIONAL_ROLES;
use super::keywords::{
    DeviceChoiceType, FEEDBACKS, MetricType, NEGATIVE_SAMPLINGS, OUTLIER_TREATMENTS, SIMILARITIES, SPLIT_COLUMN_USES,
    SPLIT_METHODS, VALUE_TRANSFORMS, WEIGHT_KINDS,
};
use super::min_rating::MinRatingType;
use super::model_kind::{KIND_HELP, MODEL_KINDS};
use super::name::RunName;
use super::objective::OBJECTIVES;
use super::read_settings::{
    BAD_ROW_POLICIES, DATE_ORDERS, DECIMAL_MARKS, ESCAPES, EncodingName, FILE_FORMATS, HEADER_CHOICES, SeparatorName,
};
use super::setting::{Field, Setting};
use super::split::OutOfTimeScoreType;
use super::sweep::{MAX_TRIALS, SWEEP_METHODS, SweepAxesType};
use super::tune::{EnsembleMembersType, SecondsType};
use super::value_types::{AutoOr, Boolean, ByteSize, COLUMN_NAME, FilePath, Integer, List, Optional, Real, Text};

/// Builds the table. Each entry is `#[attributes] key [aliases] for Scope: value type, help;`.
///
/// - The attributes are variants of [`Attribute`].
/// - The key is also the path of the setting's field in `Config`. The exception is `section.name in substruct`, whose
///   key is `section.name` and whose field is `config.section.substruct.name`.
/// - The [`Scope`] is the kinds of model that the setting applies to. With no scope, it applies to them all.
///   `Interactions` is every recommender, and `WithL2Penalty` is trees, ALS and BPR.
/// - The value type parses and writes the value. `Optional(T)` may be unset, and `AutoOr(T)` may be `auto`.
///   `Text(description, n)` is free text of up to `n` characters, and `Integer::zero_or(low, high)` is 0 or an integer
///   in that range.
macro_rules! settings {
    (@scope) => { Scope::All };
    (@scope $scope:ident) => { Scope::$scope };
    (@scope Only($kind:ident)) => { Scope::Only(super::ModelKind::$kind) };
    ($($(#[$($attribute:ident),*])? $section_or_name:ident $(.$name:ident)? $(in $substruct:ident)?
        [$($alias:ident),*] $(for $scope:ident $(($kind:ident))?)?: $value_type:expr, $help:expr;)*) => {
        &[$(Setting {
            key: concat!(stringify!($section_or_name) $(, ".", stringify!($name))?),
            aliases: &[$(stringify!($alias)),*],
            help: $help,
            scope: settings!(@scope $($scope $(($kind))?)?),
            attributes: &[$($(Attribute::$attribute),*)?],
            field: &Field {
                key: concat!(stringify!($section_or_name) $(, ".", stringify!($name))?),
                may_be_auto: false $($(|| matches!(Attribute::$attribute, Attribute::MayBeAuto))*)?,
                value_type: $value_type,
                field_ref: |config| &config.$section_or_name$(.$substruct)?$(.$name)?,
                field_mut: |config| &mut config.$section_or_name$(.$substruct)?$(.$name)?,
            },
        }),*]
    };
}

const POSITIVE_FRACTION: Real = Real(Excluded(0.0), Included(1.0));
const NON_NEGATIVE: Real = Real(Included(0.0), Included(1e15));
pub const MAX_ROUNDS: u32 = 10_000_000;
/// The upper limit of the settings that count rows, users, items or category levels.
const MAX_COUNT: u32 = 1_000_000_000;

// The attributes, which `Attribute` describes in full:
// - `DefinesTarget`, `DefinesScoredRows`: the scores of runs that differ in the setting cannot be compared.
// - `DefinesLoss`: the training losses of matrix factorizations that differ in the setting cannot be compared.
// - `ChoosesKind`: giving the setting a value determines the kind of model.
// - `ChoosesOtherDefaults`: the defaults of other settings depend on the setting.
// - `ChoosesMetrics`: the default metrics depend on the setting.
// - `MayBeAuto`: the setting accepts `auto`. Unlike with `AutoOr`, its field is a plain number, not an `Option`.
// - `Sweepable`, `NotSweepable`: exceptions to the rule that a sweep may vary only the settings in `[model]`.
// - `ChangesData`: the setting affects how the data is prepared, although it is outside `[data]`.
// - `Resumable`: `hothouse resume` may change the setting.
// - `ScaleDependsOnKind`: the setting's value is not carried over when the kind of model changes.
pub static SETTINGS: &[Setting] = settings! {
    migrated_from []: Optional(Integer::between(1, 1)),
        "Marks a config that was first written in format 1, by Hothouse 0.1.0. It keeps the defaults of that version, and data that would now be read differently is refused. Remove it to use the current behaviour.";
    name []: Optional(RunName),
        "The name of the run. Unset, the run is named after its data.";
    seed [random_state, random_seed]: Integer::between(0, i64::MAX as u64),
        "Random seed for the split and all sampling. The same seed gives the same model on one device, and the same trees on every device.";
    #[Resumable]
    device [device_type]: DeviceChoiceType,
        "The device to train on. auto uses a GPU if one works, and reports the reason for its choice; cuda never falls back to the CPU. Several GPUs train trees together, over MPI.";
    #[Resumable]
    ranks [] for Trees: Optional(Integer::between(1, 1024)),
        "Number of MPI processes to start on this machine. They divide the rows, and the model is the same. Unset, there is one for each GPU in device. Under mpirun or srun, the launcher sets the number.";

    #[Resumable]
    data.path []: FilePath,
        "The training data: a file, a folder or glob of files, - for standard input, or a built-in demo such as demo:flights.";
    #[Resumable]
    data.valid []: Optional(FilePath),
        "A file of validation rows with the same columns. It replaces [split].";
    #[DefinesScoredRows]
    data.train_on_valid []: Boolean,
        "Whether to train on the rows of data.valid too, which leaves no validation set. refit sets this.";
    data.allow_overlap []: Boolean,
        "Whether to keep rows of data.valid that are copies of training rows. By default they are left out and counted.";
    #[DefinesTarget, ChoosesKind]
    data.target [] for Trees: Optional(COLUMN_NAME),
        "The column to predict. Rows where it is missing are skipped and counted.";
    #[DefinesTarget]
    data.weight [weight_column] for Trees: Optional(COLUMN_NAME),
        "Sample weight column, for training and for the metrics. It is not used as a feature.";
    #[DefinesTarget]
    data.exposure [] for Trees: Optional(COLUMN_NAME),
        "Exposure column, such as the time at risk. A prediction is a rate times the row's exposure. It is not used as a feature.";
    data.offset [base_margin, init_score] for Trees: List(COLUMN_NAME),
        "A column that is added to the margin, in training and in prediction. It is on the link's scale, such as log-odds, and softmax takes one for each class. It is not used as a feature.";
    #[DefinesScoredRows]
    data.query [query_column, group_column] for Trees: Optional(COLUMN_NAME),
        "Query ID column. Rows with the same ID are ranked against each other, and stay on one side of the split. It is not used as a feature.";
    #[DefinesScoredRows]
    data.filter []: Optional(EXPRESSION),
        "An SQL condition, such as distance > 100. Only the rows that meet it are trained on and scored.";
    data.derive []: DerivationsType,
        "Derived columns, as SQL expressions. Each can be a feature or take any role, and may use the derived columns before it.";
    data.calendar [] for Trees: AutoOr(List(CALENDAR_PARTS)),
        "Calendar features to add for each date or time column, in UTC. auto is month, day, weekday and hour; [] is none.";
    #[Sweepable]
    data.drop [ignore_column] for Trees: List(COLUMN_NAME),
        "Columns that are not used as features.";
    data.keep [] for Trees: List(COLUMN_NAME),
        "Columns to use as features although they are left out by default: a row index, an ID, or a source of a derived target or exposure.";
    data.keep_all [] for Trees: Boolean,
        "Whether to keep every column that is left out by default, as if data.keep listed them all.";
    #[Sweepable]
    data.categorical [categorical_feature] for Trees: List(COLUMN_NAME),
        "Columns to treat as categorical although they hold numbers or dates. Other text is always categorical.";
    data.text [text_features] for Trees: AutoOr(List(COLUMN_NAME)),
        "Columns of free text, which get word and character n-gram features. auto detects free text and inconsistently spelled categories; [] is none.";
    #[DefinesTarget]
    data.positive [] for Trees: Optional(Text("a class", 10_000)),
        "The positive class in binary classification. Unset, it is 1 or true, or else the rarer class.";
    #[DefinesTarget, ChoosesKind]
    data.user [] for Interactions: Optional(COLUMN_NAME),
        "User ID column. Rows where it is missing are skipped and counted.";
    #[DefinesTarget, ChoosesKind]
    data.item [] for Interactions: Optional(COLUMN_NAME),
        "Item ID column. Rows where it is missing are skipped and counted.";
    #[DefinesTarget]
    data.value [] for Interactions: Optional(COLUMN_NAME),
        "Quantity or rating column. For each user and item, quantities are summed and ratings are averaged. Unset, it may be guessed (data.guess); with none, each row counts 1.";
    data.time [] for Interactions: Optional(COLUMN_NAME),
        "Timestamp column, of dates or numbers, for a split by time, for data.half_life and for recent popularity. Unset, it may be guessed (data.guess).";
    data.label [] for Interactions: Optional(COLUMN_NAME),
        "Item name column, for display. The model is not trained on it. Unset, it may be guessed (data.guess).";
    data.guess [] for Interactions: AutoOr(List(OPTIONAL_ROLES)),
        "Which of value, time and label to guess from the column names when they are not set. auto is all three; [] is none.";
    #[DefinesLoss, Sweepable]
    data.value_transform [] for Interactions: VALUE_TRANSFORMS,
        "The transform of r, the summed value of a user-item pair: raw is r, log is log2(1 + r) and binary is 1. Each keeps the sign.";
    #[DefinesLoss]
    data.value_scale [] for Interactions: AutoOr(Real(Excluded(0.0), Included(1e15))),
        "The divisor of data.value in training. auto is chosen from the data, so that the column's units do not matter.";
    #[DefinesLoss, Sweepable]
    data.half_life [] for Interactions: HalfLifeType,
        "The age at which a user-item pair's weight is halved. Age is measured from the pair's latest row. auto chooses it by validation if the interaction log has times.";
    #[DefinesTarget]
    data.min_rating [] for Interactions: MinRatingType,
        "With implicit feedback, the lowest rating that counts as liked. A lower rating is weak negative feedback, and never a hit. If the column's name suggests ratings, auto is about 3.5 on a 5-point scale. off treats the values as quantities.";
    #[DefinesScoredRows]
    data.min_user_count [] for Interactions: Integer::between(0, MAX_COUNT),
        "Minimum number of distinct items for a user. Users with fewer are left out.";
    #[DefinesScoredRows]
    data.min_item_count [] for Interactions: Integer::between(0, MAX_COUNT),
        "Minimum number of distinct users for an item. Items with fewer are left out.";
    #[Resumable]
    data.batch_rows []: AutoOr(Integer::between(1, MAX_COUNT as usize)),
        "Number of rows to read and bin at a time. It changes memory use, and never the model.";
    data.format in read_settings []: AutoOr(FILE_FORMATS),
        "File format. auto detects it from the content. csv is any delimited text, and json includes JSON Lines.";
    data.sheet in read_settings []: Optional(Text("a sheet's name or number", 200)),
        "The sheet to read from a workbook. Unset, it is the first visible sheet that holds a table.";
    data.encoding in read_settings []: AutoOr(EncodingName),
        "The encoding of a text file that has no byte-order mark. auto is UTF-8.";
    data.separator in read_settings [sep, delimiter]: AutoOr(SeparatorName),
        "Field delimiter.";
    data.escape in read_settings [escapechar]: ESCAPES,
        "What precedes a quote inside a quoted cell: another quote, or a backslash, as Spark writes.";
    data.skip_lines in read_settings [skiprows]: AutoOr(Integer::between(0, 10_000)),
        "Number of lines to skip above the table, such as a title.";
    data.header in read_settings [has_header]: AutoOr(HEADER_CHOICES),
        "Whether the first line of the table is a header with the column names.";
    data.names in read_settings []: List(COLUMN_NAME),
        "Names for the columns of a file that has no header. Unset, they are column_1, column_2 and so on.";
    data.decimal in read_settings []: AutoOr(DECIMAL_MARKS),
        "The decimal mark in text. The other mark is then the thousands separator.";
    data.date_order in read_settings []: AutoOr(DATE_ORDERS),
        "Whether a date such as 01/02/2024 has the day or the month first. auto needs a date in the column that fits only one order.";
    data.missing in read_settings [na_values]: List(Text("a cell's text", 200)),
        "Extra values to read as missing, such as -999.";
    data.not_missing in read_settings []: List(Text("a cell's text", 200)),
        "Values such as NA or null to read as category levels, and not as missing.";
    data.numeric in read_settings []: List(COLUMN_NAME),
        "Columns to read as numbers although they look like codes or text. Cells that are not numbers are read as missing.";
    data.bad_rows in read_settings []: BAD_ROW_POLICIES,
        "How to handle a malformed row. error refuses the file; skip leaves the row out and counts it.";

    #[DefinesScoredRows]
    split.method []: AutoOr(SPLIT_METHODS),
        "How validation rows are chosen. auto picks time (one cutoff for all rows) for a split.column of dates, group for a split.column of text or for a query, stratified for classification, and otherwise random. For an interaction log with times it picks time if one cutoff suits the log, or else latest (each user's most recent rows). For a split.column of numbers, set time or group.";
    #[DefinesScoredRows]
    split.valid []: Real(Excluded(0.0), Excluded(1.0)),
        "Fraction of the rows to hold out for validation. To hold none out, set split.method to none.";
    #[DefinesScoredRows]
    split.valid_from []: Optional(Text("a date or a number", 100)),
        "Start of the validation period: rows from this time on are the validation set. It replaces split.valid.";
    #[DefinesScoredRows]
    split.test []: Real(Included(0.0), Excluded(1.0)),
        "Fraction of the rows to hold out as a test set, which is scored once after training.";
    #[DefinesScoredRows]
    split.test_from []: Optional(Text("a date or a number", 100)),
        "Start of the test period: rows from this time on are the test set. It replaces split.test.";
    #[DefinesScoredRows]
    split.gap []: Optional(Text("a span such as 7d or 12h, or a number", 100)),
        "The span of time to leave out before the validation and test periods, for a target that is known only later.";
    #[DefinesScoredRows, MayBeAuto]
    split.folds [nfold] for Trees: Integer::zero_or(2, 100),
        "Number of cross-validation folds. 0 is a single split. auto is 5 for a small table, unless it is split by time or another [split] setting is given.";
    #[DefinesScoredRows]
    split.column [] for Trees: Optional(COLUMN_NAME),
        "The time column for a split by time, or the group column for a split by group.";
    split.use_column [] for Trees: SPLIT_COLUMN_USES,
        "Whether split.column is also a feature. calendar gives the model a date's calendar parts, such as its weekday, but not the date itself.";

    #[DefinesLoss, ChoosesOtherDefaults, ChoosesKind, NotSweepable]
    model.kind [booster, boosting]: MODEL_KINDS,
        KIND_HELP;
    #[DefinesTarget, ChoosesOtherDefaults, NotSweepable]
    model.feedback [] for Als: FEEDBACKS,
        "implicit ranks items by how much they were used. explicit predicts the ratings in data.value.";
    #[ChoosesMetrics, ChangesData]
    model.objective [] for Trees: AutoOr(OBJECTIVES),
        "The loss to minimise. auto chooses regression, binary or multiclass classification from the target, poisson with an exposure, and lambdarank with a query.";
    #[ChoosesMetrics]
    model.quantile [quantile_alpha] for Trees: Optional(Real(Excluded(0.0), Excluded(1.0))),
        "The quantile that the quantile objective predicts. Unset, it is 0.5, the median.";
    #[ChoosesMetrics]
    model.huber_delta [] for Trees: Optional(Real(Excluded(0.0), Included(1e15))),
        "The residual, in the target's units, beyond which the Huber loss is linear. Unset, it is the target's median absolute deviation.";
    #[ChoosesMetrics]
    model.tweedie_power [tweedie_variance_power] for Trees: Optional(Real(Included(1.0), Excluded(2.0))),
        "Tweedie variance power: 1 is Poisson, and 2 would be gamma. Unset, it is 1.5.";
    #[ChoosesMetrics]
    model.class_weight [scale_pos_weight] for Trees: Optional(ClassWeightType),
        "Class weights, for training but not for the metrics. Predicted probabilities shift towards the classes with more weight.";
    model.weight_kind [] for Trees: WEIGHT_KINDS,
        "The meaning of data.weight. With relative, only the ratios matter. With counts, a weight of 3 is three rows. detect treats whole weights that average at most 10 as counts.";
    model.outliers [] for Trees: OUTLIER_TREATMENTS,
        "How to handle outliers in a numeric target. clip limits the few values that lie far beyond the rest, unless a feature explains them. keep trains on them as they are.";
    #[NotSweepable]
    model.auto_defaults [] for WithL2Penalty: Boolean,
        "Whether the folds, rounds, learning rate, depth, sampling, patience and seeds default to auto. With false they default to one split, 500 rounds at a rate of 0.1, a depth of 6, no sampling, a patience of 50 and one seed. For ALS and BPR, false gives 64 factors, an alpha of 10 and the l2 of version 0.1.0.";
    #[Resumable, MayBeAuto]
    model.rounds [n_estimators, num_boost_round, num_round, num_iterations, iterations, epochs, n_iter] for WithRounds:
        Integer::between(1, MAX_ROUNDS),
        "Maximum number of rounds. A round is a tree (one for each class with softmax), an ALS iteration, a BPR epoch or a power iteration of SVD. For trees, auto trains until early stopping, or for 500 rounds if there is no early stopping.";
    #[NotSweepable]
    model.final_fit []: Boolean,
        "Whether to train again after validation, on all rows (for trees, all but the test set), and keep that as the final model. The reported scores are still those of validation.";
    #[NotSweepable]
    model.init [init_model, xgb_model, input_model] for WithL2Penalty: Optional(FilePath),
        "A run or a model file to continue from. New trees are trained on this run's data and added to its trees. ALS and BPR start from its factors. The original is not changed.";
    model.max_change [] for AlsAndBpr: AutoOr(Real(Included(0.0), Included(1.0))),
        "With model.init, the maximum average fraction of the top ten recommendations that may change for users with no new items. auto is the fraction of user-item pairs that are new, and at least 0.04.";
    #[NotSweepable, MayBeAuto]
    model.final_seeds [] for Trees: Integer::between(1, 100),
        "Number of forests, each with its own seed, that the final fit averages into one. auto is up to 5 on a small table, and 1 if model.rounds is set.";
    #[MayBeAuto]
    model.factors [n_factors, no_components, n_components] for WithFactors: Integer::between(0, 1_024),
        "Number of latent factors for each user and item. For implicit ALS and BPR, auto chooses it from the size of the interaction log, as 0 does for svd. For graph, it is the rank of the low-pass filter.";
    model.neighbors [neighbours, n_neighbors] for Only(Neighbors): Integer::between(1, 10_000),
        "Number of nearest neighbours to keep for each item.";
    model.similarity [] for Only(Neighbors): SIMILARITIES,
        "Similarity measure between items. rp3beta is the probability of a random walk from one item through a user to the other. All but cosine give less weight to users who have many items.";
    model.rp3_alpha [] for Only(Neighbors): Real(Included(0.0), Included(2.0)),
        "RP3beta's alpha: the exponent of the walk's transition probabilities. Higher values give less weight to users who have many items.";
    model.rp3_beta [] for Only(Neighbors): Real(Included(0.0), Included(2.0)),
        "RP3beta's beta: a neighbour's similarity is divided by its number of users to this power. Higher values recommend less popular items.";
    model.low_pass [] for Only(Graph): Real(Included(0.0), Included(100.0)),
        "Weight of the ideal low-pass filter, which captures the broad patterns in the interactions. The linear filter, which captures item co-occurrence, has a weight of 1.";
    model.sharpening [] for Only(Graph): Real(Included(0.0), Included(10.0)),
        "Strength of the sharpening, which weakens the broadest patterns in the interactions, such as popularity. 0 is none, as in GF-CF.";
    model.sharpening_order [] for Only(Graph): Integer::between(0, GraphFilterParams::MAX_SHARPENING_ORDER),
        "Highest power in the Taylor series of the sharpening. Each adds two sparse products to scoring. Stronger sharpening needs a higher order, and even orders are more stable.";
    model.power_iterations [] for Only(Graph): Integer::between(1, 1_000),
        "Iterations of the SVD that finds the low-pass filter. More come closer to the exact singular vectors.";
    #[DefinesLoss, MayBeAuto]
    model.alpha [] for ImplicitAls: Real(Excluded(0.0), Included(1e9)),
        "Confidence scale. An observed pair's confidence is alpha times its value, and an unobserved pair's is 1. auto is higher for a sparser interaction log.";
    #[ScaleDependsOnKind, MayBeAuto]
    model.learning_rate [eta, shrinkage_rate] for TreesAndBpr: Real(Excluded(0.0), Included(10.0)),
        "Shrinkage of each tree, or BPR's step size. A lower rate needs more rounds and usually scores better. For trees, auto rises with the number of rows.";
    #[MayBeAuto]
    model.max_depth [] for Trees: Integer::between(0, 1_000),
        "Maximum depth of a tree. 0 or -1 is no limit. auto is deeper for more rows and for regression.";
    model.max_leaves [num_leaves, max_leaf_nodes] for Trees: Integer::zero_or(2, 1 << 20),
        "Maximum number of leaves in a tree. Above 0, trees grow leaf-wise, with no depth limit unless max_depth is set too.";
    model.max_bins [max_bin] for Trees: Integer::between(3, 1_024),
        "Maximum number of bins for a numeric feature, including the bin for missing values.";
    model.l1 [reg_alpha, lambda_l1] for Trees: NON_NEGATIVE,
        "L1 penalty on leaf values.";
    #[DefinesLoss, ScaleDependsOnKind]
    model.l2 [reg_lambda, lambda, lambda_l2, regularization] for WithL2Penalty: AutoOr(NON_NEGATIVE),
        "L2 penalty on leaf values, or on factors. For trees, auto scales with the weights and the target. For ALS, auto depends on the size of the interaction log or the spread of its ratings. For BPR, it is lower for a sparser interaction log.";
    #[DefinesLoss]
    model.l2_scaling [] for Als: Real(Included(0.0), Included(1.0)),
        "Exponent for scaling l2 by the amount of data that each user and item has. 0 is the same l2 for all.";
    model.cg_steps [] for Als: Integer::between(1, 1_024),
        "Conjugate gradient steps for each user and item in each round. More steps come closer to an exact solve.";
    #[DefinesLoss]
    model.negatives [] for Only(Bpr): NEGATIVE_SAMPLINGS,
        "How negative items are sampled: uniformly, or by popularity as in the implicit library.";
    model.min_gain [gamma, min_split_loss, min_gain_to_split, min_split_gain] for Trees: NON_NEGATIVE,
        "Minimum gain of a split, on the scale of XGBoost's gamma.";
    model.min_child_weight [min_sum_hessian_in_leaf] for Trees: AutoOr(NON_NEGATIVE),
        "Minimum sum of hessians in a leaf. auto depends on the objective, and scales with the weights and the target.";
    model.min_child_rows [min_data_in_leaf, min_child_samples] for Trees: Integer::between(0, MAX_COUNT),
        "Minimum number of training rows in a leaf.";
    #[MayBeAuto]
    model.subsample [bagging_fraction] for Trees: POSITIVE_FRACTION,
        "Fraction of the rows to sample for each round. auto is 0.8, or 1 for a tiny or a very large table.";
    model.colsample [colsample_bytree, feature_fraction] for Trees: POSITIVE_FRACTION,
        "Fraction of the features to sample for each tree.";
    #[MayBeAuto]
    model.colsample_node [colsample_bynode, feature_fraction_bynode] for Trees: POSITIVE_FRACTION,
        "Probability that each of a tree's features is sampled for a node. auto falls to 0.4 as the features grow in number, and is 1 if model.colsample is set.";
    model.random_thresholds [extra_trees] for Trees: Boolean,
        "Try one random threshold of each numeric feature at each node, as extremely randomised trees do.";
    #[MayBeAuto]
    model.random_strength [] for Trees: NON_NEGATIVE,
        "Noise added to each feature's gain when a node chooses among them, in units of the gain expected by chance.";
    // `ChangesData`, because a time column with a monotone constraint gets no calendar features.
    #[ChangesData]
    model.monotone [monotone_constraints, monotonic_cst] for Trees: MonotoneConstraintsType,
        "Monotone constraints: features in which the prediction can only increase, or only decrease.";
    #[ChangesData]
    model.interactions [] for Trees: ColumnGroupsType,
        "Interaction constraints: the groups of features that may appear together on a branch. A feature in no group interacts with no other.";
    model.max_one_hot [max_cat_to_onehot] for Trees: Integer::between(0, 65_536),
        "A categorical feature with at most this many levels uses one-hot splits: one level against the rest.";
    model.max_category_set [max_cat_threshold] for Trees: Integer::between(1, 256),
        "Maximum number of levels in the set of one categorical split, for features with more levels than max_one_hot.";
    model.category_smoothing [] for Trees: NON_NEGATIVE,
        "Smoothing prior for category levels, in rows. It keeps rare levels from overfitting.";
    model.min_category_rows [] for Trees: AutoOr(Integer::between(0, MAX_COUNT)),
        "Minimum weight, in rows, that a level needs in a node to be in a categorical split's set. auto is 10, or fewer for a level whose effect is statistically significant.";

    #[Sweepable, ChangesData]
    features.statistics [] for Trees: Boolean,
        "Whether to add target statistics (target encoding) for categorical columns and for useful combinations of columns. They are fitted on the training rows, and no row sees its own target.";
    #[Sweepable, ChangesData]
    features.counts [] for Trees: Boolean,
        "Whether to add a count feature beside each target statistic: the number of training rows that have the level.";
    #[Sweepable, ChangesData]
    features.min_levels [] for Trees: Integer::between(1, MAX_COUNT),
        "Minimum number of levels for a categorical column to get its own target statistics. Columns with fewer levels still take part in combinations.";
    #[Sweepable, ChangesData]
    features.max_direct_levels [] for Trees: AutoOr(Integer::between(0, MAX_COUNT)),
        "Maximum number of levels for which trees also split on a categorical column directly. With more levels, they see only its target statistics and counts. auto is one for every 500 training rows, from 100 to 4,096.";
    #[Sweepable, ChangesData]
    features.prior [] for Trees: AutoOr(Real(Excluded(0.0), Included(1e9))),
        "Smoothing prior of a target statistic, in rows. auto estimates it for each feature.";
    #[Sweepable, ChangesData]
    features.inner_folds [] for Trees: Integer::between(2, 100),
        "Number of folds for computing the training rows' target statistics out of fold. A split by time uses the earlier rows instead.";
    #[Sweepable, ChangesData]
    features.statistic_bins [] for Trees: Integer::between(2, 255),
        "Maximum number of values that a target statistic is rounded to.";
    #[Sweepable, ChangesData]
    features.statistic_bin_width [] for Trees: Real(Included(0.0), Included(100.0)),
        "Minimum width of a target statistic's bins, in standard errors of a typical level's mean. Narrow bins let trees overfit the inner folds.";
    #[Sweepable, ChangesData]
    features.max_order [] for Trees: Integer::between(1, 6),
        "Maximum number of columns in a combination. 1 is no combinations.";
    #[Sweepable, ChangesData]
    features.max_combinations [] for Trees: Integer::between(0, 128),
        "Maximum number of combinations. Tables with millions of rows or many classes get fewer.";
    #[Sweepable, ChangesData]
    features.combination_threshold [] for Trees: Real(Included(0.0), Included(100.0)),
        "How far above chance the held-out gain of a combination must be, in standard errors.";
    #[Sweepable, ChangesData]
    features.fill_after [] for Trees: Integer::between(0, 1_000),
        "Once selection has picked this many combinations with a high-cardinality column, useful ones that it did not pick are added too, up to max_combinations.";
    #[Sweepable, ChangesData]
    features.max_integer_levels [] for Trees: Integer::between(0, 10_000),
        "Maximum number of distinct values for an integer column to take part in combinations. 0 combines only categorical columns.";
    #[Sweepable, ChangesData]
    features.max_ngrams [] for Trees: Integer::between(0, 1_024),
        "Maximum number of word and character n-gram features for each text column.";
    #[Sweepable, ChangesData]
    features.word_score [] for Trees: Boolean,
        "Whether a text column also gets a feature that is the prediction of a linear model on its words.";

    eval.metrics [metric, eval_metric]: List(MetricType),
        "The metrics to compute. Early stopping uses the first, or the last under the alias eval_metric. Empty uses the model's default metrics.";
    #[Resumable, Sweepable, MayBeAuto]
    eval.early_stopping [early_stopping_rounds, early_stopping_round]: Integer::between(0, MAX_ROUNDS),
        "Early stopping patience: training ends after this many rounds without a better validation score, and keeps the best round. 0 is off. For trees, auto is longer for a lower learning rate.";
    #[MayBeAuto]
    eval.min_improvement [] for Trees: Real(Included(0.0), Excluded(1.0)),
        "Fraction of the best validation score by which a round must beat it to count as better for early stopping. auto is at most 0.001, and 0 if model.rounds is set.";
    eval.every []: Integer::between(1, MAX_ROUNDS),
        "Rounds between evaluations. The last round is always evaluated.";
    // This names the column of the out-of-time score. It is unrelated to the split method `latest`.
    eval.latest [] for Trees: OutOfTimeScoreType,
        "The time column for the out-of-time score, which is measured on the last fifth of the rows with a model trained on the earlier rows. Reports label this score latest. auto picks a date column when no split was chosen.";
    #[DefinesScoredRows]
    eval.include_seen [] for Interactions: Boolean,
        "Whether items that a user already has can be recommended, so that a repeat purchase counts as a hit.";
    #[DefinesScoredRows]
    eval.users [] for Interactions: Integer::between(1, MAX_COUNT),
        "Maximum number of users for the ranking metrics of each round. The final evaluation uses up to 100,000 users, or this number if it is larger.";

    tune.time []: Optional(SecondsType),
        "How long hothouse tune may take, including its final fits. Unset, it is 60s, unless tune.trials is set. Other commands ignore it.";
    tune.trials []: Optional(Integer::between(1, MAX_TRIALS)),
        "Maximum number of trials for hothouse tune. Without tune.time, the search gives the same model every time.";
    tune.members [] for Trees: EnsembleMembersType,
        "The ensemble that hothouse tune found. If it is set, the model is the weighted average of these members, and nothing is searched.";

    memory.budget []: AutoOr(ByteSize),
        "Maximum memory that the run may use on its device. auto is the device's free memory.";
    memory.histogram_slots [] for Trees: Integer::zero_or(2, 1 << 24),
        "Maximum number of histograms in memory at once. It changes speed, and never the model. 0 chooses it from the budget.";

    sweep.method []: Optional(SWEEP_METHODS),
        "Search method. tpe chooses each trial from the results so far. Unset, it is grid if sweep.values has only lists and sweep.trials is unset, and otherwise random.";
    sweep.trials [n_trials, n_iter]: Optional(Integer::between(1, MAX_TRIALS)),
        "Maximum number of trials. Unset, it is the whole grid, 20 for random, 27 for halving and 40 for tpe.";
    sweep.values []: SweepAxesType,
        "The search space: the settings to vary, each with a list or a range. A single run ignores this section.";
};
