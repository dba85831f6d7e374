//! Every setting. The parser, `--set`, the workbench's form and `docs/settings.md` all read this
//! table, and defaults come from [`Config::defaults`](super::Config), so a new setting is one entry.

use std::ops::Bound::{Excluded, Included};

use super::attribute::Attribute;
use super::constraints::{ClassWeights, ColumnGroups, Slopes};
use super::derived::{CALENDAR_PARTS, Derivations, EXPRESSION};
use super::kinds::{Auto, COLUMN, File, Flag, List, Optional, Real, Size, Text, Whole};
use super::log_roles::OPTIONAL_ROLES;
use super::name::RunName;
use super::objective::OBJECTIVES;
use super::reading::{BAD_ROWS, DAY_ORDERS, DECIMALS, EncodingName, FORMATS, HEADERS, SeparatorName};
use super::scope::Scope;
use super::setting::{Field, Setting};
use super::split::LatestScores;
use super::sweep::{Axes, MOST_TRIALS, SWEEP_METHODS};
use super::words::{
    COLUMN_USES, Device, FEEDBACKS, KINDS, Metrics, NEGATIVES, OUTLIERS, SIMILARITIES, SPLITS, TRANSFORMS, WEIGHT_KINDS,
};

/// Each entry is `#[attributes] key [aliases] for Scope: kind, help;`, and the key is also the field's path in a
/// config. With no scope it applies to every model. `key in group` is a field of that struct within its section.
macro_rules! settings {
    (@scope) => { Scope::All };
    (@scope $scope:ident) => { Scope::$scope };
    ($($(#[$($attribute:ident),*])? $first:ident $(.$second:ident)? $(in $group:ident)? [$($alias:ident),*] $(for $scope:ident)?:
        $kind:expr, $help:literal;)*) => {
        &[$(Setting {
            key: concat!(stringify!($first) $(, ".", stringify!($second))?),
            aliases: &[$(stringify!($alias)),*],
            help: $help,
            scope: settings!(@scope $($scope)?),
            attributes: &[$($(Attribute::$attribute),*)?],
            field: &Field {
                kind: $kind,
                get: |config| &config.$first$(.$group)?$(.$second)?,
                get_mut: |config| &mut config.$first$(.$group)?$(.$second)?,
            },
        }),*]
    };
}

const SHARE: Real = Real(Excluded(0.0), Included(1.0));
const AMOUNT: Real = Real(Included(0.0), Included(1e15));
pub const MOST_ROUNDS: u32 = 10_000_000;
const MOST_ROWS: u32 = 1_000_000_000;

pub static SETTINGS: &[Setting] = settings! {
    migrated_from []: Optional(Whole::between(1, 1)),
        "Marks a config that was first written in format 1, by Hothouse 0.1.0. It keeps the defaults of that version, and data that would now be read differently is refused. Remove it to use the current behaviour.";
    name []: Optional(RunName),
        "What the run is called. Unset, it is named after its data.";
    seed [random_state, random_seed]: Whole::between(0, i64::MAX as u64),
        "Decides the split and all sampling. The same seed gives the same model on one device, and the same trees on all.";
    #[Resumable]
    device [device_type]: Device,
        "Where to train. auto takes a GPU if one works and says why; cuda never falls back to the CPU. Several GPUs train trees together, over MPI.";
    #[Resumable]
    ranks [] for Trees: Optional(Whole::between(1, 1024)),
        "Processes to start on this machine, which divide the rows and give the same model. Unset, one for each GPU that device names. Under mpirun or srun, the launcher decides.";

    #[Resumable]
    data.path []: File,
        "The table to train on: a file, a folder or glob of parts, - for standard input, or a built-in demo such as demo:flights.";
    #[Resumable]
    data.valid []: Optional(File),
        "A file of validation rows with the same columns. It replaces [split].";
    #[DefinesSplit]
    data.train_on_valid []: Flag,
        "Whether the rows of data.valid are trained on too, which leaves none to validate on. refit sets it.";
    data.allow_overlap []: Flag,
        "Whether rows of data.valid that are copies of training rows are kept. By default they are left out and counted.";
    #[DefinesTarget, ChoosesKind]
    data.target [] for Trees: Optional(COLUMN),
        "The column to predict. Rows where it is missing are skipped and counted.";
    #[DefinesTarget]
    data.weight [weight_column] for Trees: Optional(COLUMN),
        "A column of how much each row counts, in training and in the scores. It is no feature.";
    #[DefinesTarget]
    data.exposure [] for Trees: Optional(COLUMN),
        "A column of how long or how much each row was at risk, which multiplies its prediction. It is no feature.";
    #[DefinesSplit]
    data.query [query_column, group_column] for Trees: Optional(COLUMN),
        "A column that says which rows are ranked against each other. They stay in one part, and it is no feature.";
    #[DefinesSplit]
    data.filter []: Optional(EXPRESSION),
        "Only rows for which this is true are trained on and scored, as in distance > 100.";
    data.derive []: Derivations,
        "New columns, which can be features or take any role. Each may use those before it.";
    data.calendar [] for Trees: Auto(List(CALENDAR_PARTS)),
        "The parts of each time that become features beside it, in UTC. auto is month, day, weekday and hour; [] is none.";
    #[Sweepable]
    data.drop [ignore_column] for Trees: List(COLUMN),
        "Columns that the model must not see.";
    data.keep [] for Trees: List(COLUMN),
        "Columns to use as features although they are left out by default: a row index, an ID, or a source of a derived target or exposure.";
    data.keep_all [] for Trees: Flag,
        "Whether every column is kept in that way, so that only data.drop and the roles leave columns out.";
    #[Sweepable]
    data.categorical [categorical_feature] for Trees: List(COLUMN),
        "Columns to treat as categories although they hold numbers. Text always is a category.";
    #[DefinesTarget]
    data.positive [] for Trees: Optional(Text("a class", 10_000)),
        "The positive one of two classes. Unset, it is 1 or true, or else the rarer class.";
    #[DefinesTarget, ChoosesKind]
    data.user [] for Logs: Optional(COLUMN),
        "The column that says who. Rows where it is missing are skipped and counted.";
    #[DefinesTarget, ChoosesKind]
    data.item [] for Logs: Optional(COLUMN),
        "The column that says what they used. Rows where it is missing are skipped and counted.";
    #[DefinesTarget]
    data.value [] for Logs: Optional(COLUMN),
        "A column of quantities, summed for each pair, or of ratings, averaged. With none, each row counts 1.";
    data.time [] for Logs: Optional(COLUMN),
        "A column of dates or numbers that orders the rows, for the splits latest and time.";
    data.label [] for Logs: Optional(COLUMN),
        "A column of readable names for the items. The model does not see it.";
    data.guess [] for Logs: Auto(List(OPTIONAL_ROLES)),
        "The roles whose columns are guessed from their names when they are not set. auto is all three; [] is none.";
    #[DefinesLoss, Sweepable]
    data.value_transform [] for Logs: TRANSFORMS,
        "What is made of a pair's sum r: raw is r, log is log2(1 + r) and binary is 1. Each keeps the sign.";
    #[DefinesLoss]
    data.value_scale [] for Logs: Auto(Real(Excluded(0.0), Included(1e15))),
        "What data.value is divided by for training. auto follows the data, so that the column's units do not matter.";
    #[DefinesSplit]
    data.min_user_count [] for Logs: Whole::between(0, MOST_ROWS),
        "Users with fewer different items than this are left out.";
    #[DefinesSplit]
    data.min_item_count [] for Logs: Whole::between(0, MOST_ROWS),
        "Items with fewer different users than this are left out.";
    #[Resumable]
    data.batch_rows []: Auto(Whole::between(1, MOST_ROWS as usize)),
        "Rows read and binned at a time. It changes memory use and never the model.";
    data.format in reading []: Auto(FORMATS),
        "The file's format. auto goes by its content. csv is any delimited text, and json includes JSON Lines.";
    data.sheet in reading []: Optional(Text("a sheet's name or number", 200)),
        "The sheet of a workbook. Unset, it is the first that is visible and holds a table.";
    data.encoding in reading []: Auto(EncodingName),
        "The encoding of a text file that has no byte-order mark. auto is UTF-8.";
    data.separator in reading [sep, delimiter]: Auto(SeparatorName),
        "What parts the cells of a line.";
    data.skip_lines in reading [skiprows]: Auto(Whole::between(0, 10_000)),
        "Lines above the table, such as a title, to leave out.";
    data.header in reading [has_header]: Auto(HEADERS),
        "Whether the table's first line names the columns.";
    data.names in reading []: List(COLUMN),
        "Names for the columns of a file that has no header. Unset, they are column_1, column_2 and so on.";
    data.decimal in reading []: Auto(DECIMALS),
        "The decimal mark in text. The other mark then parts thousands.";
    data.date_order in reading []: Auto(DAY_ORDERS),
        "How to read 01/02/2024. auto needs a date in the column that fits only one way.";
    data.missing in reading [na_values]: List(Text("a cell's text", 200)),
        "More spellings of a missing value in text, such as -999.";
    data.not_missing in reading []: List(Text("a cell's text", 200)),
        "Spellings such as NA or null that are a real level of a category.";
    data.numeric in reading []: List(COLUMN),
        "Columns to read as numbers although they look like codes or text. Their other cells are missing.";
    data.bad_rows in reading []: BAD_ROWS,
        "What a row that cannot be read for certain does. skip leaves it out and counts it.";

    #[DefinesSplit]
    split.method []: Auto(SPLITS),
        "How validation rows are chosen. auto is time for a split.column of dates, group for one of text or for a query, stratified for classes, latest for a log with times, and otherwise random. A split.column of numbers needs time or group.";
    #[DefinesSplit]
    split.valid []: Real(Excluded(0.0), Excluded(1.0)),
        "The share of rows held out for validation. To hold none out, set the method to none.";
    #[DefinesSplit]
    split.valid_from []: Optional(Text("a date or a number", 100)),
        "A cut in time: rows from this time on validate. It takes the place of the share.";
    #[DefinesSplit]
    split.test [] for Trees: Real(Included(0.0), Excluded(1.0)),
        "The share of rows kept from training and validation, and scored once at the end.";
    #[DefinesSplit]
    split.test_from [] for Trees: Optional(Text("a date or a number", 100)),
        "A cut in time: rows from this time on are the test set. It takes the place of the share.";
    #[DefinesSplit]
    split.gap [] for Trees: Optional(Text("a span such as 7d or 12h, or a number", 100)),
        "How much time before each cut is left out, for a target that is known only later.";
    #[DefinesSplit]
    split.folds [nfold] for Trees: Whole::zero_or(2, 100),
        "Cross-validation: validates on this many parts in turn, and keeps the last one's model. 0 is one split.";
    #[DefinesSplit]
    split.column [] for Trees: Optional(COLUMN),
        "The column of times for a split by time, or of groups for a split by group.";
    split.use_column [] for Trees: COLUMN_USES,
        "Whether split.column is also a feature. calendar gives the model a date's calendar parts, such as its weekday, but not the date itself.";

    #[DefinesLoss, ChoosesDefaults, ChoosesKind, NotSweepable]
    model.kind [booster, boosting]: KINDS,
        "Boosted trees for a table, or ALS, BPR, truncated SVD or item neighbours for a log. Unset, it is trees with a target, and als with a user and an item.";
    #[DefinesTarget, ChoosesDefaults, NotSweepable]
    model.feedback [] for Als: FEEDBACKS,
        "implicit ranks items by how much they were used. explicit predicts the ratings in data.value.";
    #[ChoosesMetrics, ChangesData]
    model.objective [] for Trees: Auto(OBJECTIVES),
        "The loss to minimise. auto follows the target: a number, two classes or more. It is poisson with an exposure, and lambdarank with a query.";
    #[ChoosesMetrics]
    model.quantile [quantile_alpha] for Trees: Optional(Real(Excluded(0.0), Excluded(1.0))),
        "The quantile that the quantile objective predicts. Unset, it is 0.5, the median.";
    #[ChoosesMetrics]
    model.huber_delta [] for Trees: Optional(Real(Excluded(0.0), Included(1e15))),
        "The error, in the target's units, past which Huber's loss is linear. Unset, it follows the target's spread.";
    #[ChoosesMetrics]
    model.tweedie_power [tweedie_variance_power] for Trees: Optional(Real(Included(1.0), Excluded(2.0))),
        "Tweedie's variance grows as the mean to this power: 1 is Poisson, and 2 would be gamma. Unset, it is 1.5.";
    #[ChoosesMetrics]
    model.class_weight [scale_pos_weight] for Trees: Optional(ClassWeights),
        "Makes some classes count for more in training, and not in the metrics. Predicted probabilities shift towards them.";
    model.weight_kind [] for Trees: WEIGHT_KINDS,
        "What data.weight holds. With relative, only the ratios matter. With counts, a weight of 3 is three rows. detect takes whole weights that average at most 10 for counts.";
    model.outliers [] for Trees: OUTLIERS,
        "clip limits a few numeric targets that lie far beyond the rest, unless a feature explains them. keep trains on them as they are.";
    #[Resumable]
    model.rounds [n_estimators, num_boost_round, num_round, num_iterations, iterations, epochs, n_iter] for Rounds:
        Whole::between(1, MOST_ROUNDS),
        "The most rounds. One is a tree (one for each class with softmax), an ALS iteration, a BPR epoch or a power iteration of SVD.";
    #[NotSweepable]
    model.final_fit [] for Logs: Flag,
        "Whether the run trains again on every row after validating, and serves that model. The scores stay those of validation.";
    model.factors [n_factors, no_components, n_components] for Factors: Whole::between(0, 1_024),
        "The length of each user's and each item's vector. For svd alone, 0 follows the size of the log.";
    model.neighbors [neighbours, n_neighbors] for Neighbors: Whole::between(1, 10_000),
        "The most similar items that each item keeps.";
    model.similarity [] for Neighbors: SIMILARITIES,
        "How items are compared. tfidf and bm25 count a user who has many items for less.";
    #[DefinesLoss]
    model.alpha [] for ImplicitAls: Real(Excluded(0.0), Included(1e9)),
        "A pair's confidence is this times its value, where a pair that is absent has 1.";
    #[KindSpecific]
    model.learning_rate [eta, shrinkage_rate] for TreesAndBpr: Real(Excluded(0.0), Included(10.0)),
        "How much of each tree is added, or the size of BPR's steps. Lower needs more rounds and usually scores better.";
    model.max_depth [] for Trees: Whole::between(0, 1_000),
        "The most splits from the root to a leaf. 0 or -1 is no limit.";
    model.max_leaves [num_leaves, max_leaf_nodes] for Trees: Whole::zero_or(2, 1 << 20),
        "Above 0, the best leaf splits first, up to this many. Set alone, it lifts the depth limit.";
    model.max_bins [max_bin] for Trees: Whole::between(3, 1_024),
        "The most bins of a numeric column, counting the one for missing values.";
    model.l1 [reg_alpha, lambda_l1] for Trees: AMOUNT,
        "L1 penalty on leaf values.";
    #[DefinesLoss, KindSpecific]
    model.l2 [reg_lambda, lambda, lambda_l2, regularization] for Penalised: Auto(AMOUNT),
        "L2 penalty on leaf values, or on factors. For trees, auto follows the scale of the weights and the target. For ALS, it follows the size of the log or the spread of its ratings.";
    #[DefinesLoss]
    model.l2_scaling [] for Als: Real(Included(0.0), Included(1.0)),
        "Scales l2 for each user and item by how much data it has, to this power. 0 is the same l2 for all.";
    model.cg_steps [] for Als: Whole::between(1, 1_024),
        "Steps of conjugate gradients for each user and item in each round. More come closer to an exact solve.";
    #[DefinesLoss]
    model.negatives [] for Bpr: NEGATIVES,
        "How the item that a user's own should outrank is drawn: all alike, or by popularity as implicit does.";
    model.min_gain [gamma, min_split_loss, min_gain_to_split, min_split_gain] for Trees: AMOUNT,
        "The least gain that a split must bring, on the scale of XGBoost's gamma.";
    model.min_child_weight [min_sum_hessian_in_leaf] for Trees: Auto(AMOUNT),
        "The least sum of hessians in a leaf. auto is that of a few typical rows.";
    model.min_child_rows [min_data_in_leaf, min_child_samples] for Trees: Whole::between(0, MOST_ROWS),
        "The fewest training rows in a leaf.";
    model.subsample [bagging_fraction] for Trees: SHARE,
        "The share of rows drawn for each round.";
    model.colsample [colsample_bytree, feature_fraction] for Trees: SHARE,
        "The share of columns drawn for each tree.";
    model.colsample_node [colsample_bynode, feature_fraction_bynode] for Trees: SHARE,
        "The chance that each of a tree's columns is drawn for a node.";
    // A time column that is monotone gets no calendar parts, which changes the data.
    #[ChangesData]
    model.monotone [monotone_constraints, monotonic_cst] for Trees: Slopes,
        "Columns that can only raise the prediction as they rise, or only lower it.";
    model.interactions [] for Trees: ColumnGroups,
        "The groups of columns that may share a branch of a tree. A column in no group then acts alone.";
    model.max_one_hot [max_cat_to_onehot] for Trees: Whole::between(0, 65_536),
        "A category with at most this many levels splits one level from the rest.";
    model.max_category_set [max_cat_threshold] for Trees: Whole::between(1, 256),
        "The most levels that one split of a larger category lists.";
    model.category_smoothing [] for Trees: AMOUNT,
        "Rows' worth of doubt added to each level when levels are ranked, so that rare ones do not overfit.";
    model.min_category_rows [] for Trees: Auto(Whole::between(0, MOST_ROWS)),
        "Rows' worth of weight that a level needs in a node to be listed in its split. auto is 10, or fewer where the effect is too strong to be chance.";

    eval.metrics [metric, eval_metric]: List(Metrics),
        "The scores to compute; the first drives early stopping, or under the name eval_metric the last. Empty follows the model.";
    #[Resumable, Sweepable]
    eval.early_stopping [early_stopping_rounds, early_stopping_round]: Whole::between(0, MOST_ROUNDS),
        "Rounds without a better validation score before training ends and keeps the best. 0 is off.";
    eval.every []: Whole::between(1, MOST_ROUNDS),
        "Rounds between evaluations. The last round is always evaluated.";
    eval.latest [] for Trees: LatestScores,
        "The column of times by which the last fifth of the rows is also scored, with a model trained on the earlier rows. auto picks a date column when no split was chosen.";
    #[DefinesSplit]
    eval.include_seen [] for Logs: Flag,
        "Whether an item that the user already has can be recommended, so that buying it again is a hit.";
    #[DefinesSplit]
    eval.users [] for Logs: Whole::between(1, MOST_ROWS),
        "The most users that each round's ranking is scored on. The final scores use more.";

    memory.budget []: Auto(Size),
        "The most memory that the run may hold on its device. auto is what the device has free.";
    memory.histogram_slots [] for Trees: Whole::zero_or(2, 1 << 24),
        "The most histograms held at once. It changes speed and never the model. 0 follows the budget.";

    sweep.method []: Optional(SWEEP_METHODS),
        "How trials are chosen. Unset, it is grid if there are only lists and no number of trials, and otherwise random.";
    sweep.trials [n_trials, n_iter]: Optional(Whole::between(1, MOST_TRIALS)),
        "The most trials. Unset, it is the whole grid, 20 for random and 27 for halving.";
    sweep.values []: Axes,
        "The settings that a sweep varies, and over what. A single run leaves this section out.";
};
