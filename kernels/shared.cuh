// Generated from the Rust source by `UPDATE_DOCS=1 cargo test --lib kernel_header`. Do not edit it.
#pragma once

typedef unsigned char u8;
typedef unsigned short u16;
typedef unsigned int u32;
typedef unsigned long long u64;
typedef long long i64;

template <class, class> constexpr bool IS_SAME = false;
template <class T> constexpr bool IS_SAME<T, T> = true;

constexpr u32 THREADS = 256;
constexpr u32 TILE_ITEMS = 8;
constexpr u32 TILE = 2048;
constexpr u32 PHASES = 10;
constexpr u32 SORT_DIGITS = 256;
constexpr u32 SKIPPED_ROW = 4294967295;
constexpr u64 MISSING_KEY = 0;
constexpr u32 SHARED_BINS = 8192;
constexpr u32 SPARSE_BIN_ADDRESS = 7;
constexpr u32 NO_BUNDLE = 4294967295;
constexpr u32 SPARSE_LANES = 8;
constexpr u32 SQUARE_SHIFT = 14;
constexpr u32 HAS_SPLIT = 65536;
constexpr u32 MISSING_LEFT = 131072;
constexpr u32 BY_CATEGORY = 262144;
constexpr u32 TWO_BYTE_BINS = 524288;
constexpr u32 BUILT_FROM_ROWS = 1048576;
constexpr u32 SUBTRACTED = 2097152;
constexpr u32 USES_SUBTRACTION = 1;
constexpr u32 KEEPS_HISTOGRAMS = 2;
constexpr u32 IDLE = 4;
constexpr u32 MAX_TASKS = 512;
constexpr u32 CLEAR_CHUNK_WORDS = 4096;
constexpr u32 MAX_STAGED_NODES = 2048;
constexpr u32 MAX_STAGED_ROW_BYTES = 64;
constexpr u32 MAX_SPECULATED_NODES = 1024;
constexpr u32 MAX_EXPANSIONS = 512;
constexpr double MIN_RELATIVE_GAIN = 1e-10;
constexpr double CHI_SQUARED_SCALE = 1024.0;
constexpr double MAX_SCALED_CHI_SQUARED_TERM = 10000000000000.0;
constexpr double SIGNIFICANT_CHI_SQUARED = 12.0;
constexpr double JOINT_TEST_Z_SCORE = 3.0;
constexpr double SIZE_FRACTION_AT_ZERO_STRICTNESS = 0.6;
constexpr double LEVEL_COUNT_AT_FULL_STRICTNESS = 1000.0;
constexpr double MAX_JOINT_TEST_TERM = 9.0;
constexpr double MIN_SIGNIFICANT_ROWS = 2.5;
constexpr double LEVEL_COUNT_AT_FULL_EXTRA_WEIGHT = 64.0;
constexpr u64 THRESHOLD_FORK = 2;
constexpr u64 GAIN_NOISE_FORK = 3;
constexpr double GAIN_NOISE_UNIT = 2.6428997918226276e-5;
constexpr u32 GRADIENT_ROWS_PER_THREAD = 4;
constexpr u32 METRIC_ROWS_PER_THREAD = 4;
constexpr u32 BUCKETS = 16;
constexpr u32 TRUNCATION_POSITIONS = 32;
constexpr double GRADIENT_SUM_SCALE = 16777216.0;
constexpr u32 DIGIT_BITS = 4;
constexpr u32 DIGITS = 16;
constexpr u32 NONE = 4294967295;
constexpr u32 POINTS = 4;
constexpr u32 ENTERS = 1;
constexpr u32 EXITS = 2;
constexpr u32 NO_ROW = 4294967295;
constexpr u32 FRAME_WORDS = 9;
constexpr u32 WARPS_PER_BLOCK = 4;
constexpr u32 NO_COLUMN = 4294967295;
constexpr u32 MAX_PIECE_PAIRS = 256;
constexpr u32 BATCH_ROWS = 16;
constexpr u64 POSITIVE_ITEM_STRIDE = 4294967291;
constexpr u32 PIECE_TERMS = 64;
constexpr float LOSS_UNITS = 65536.0;
constexpr u32 BLOCK_QUERIES = 64;
constexpr u32 BLOCK_ITEMS = 128;
constexpr u32 MIXED_THREADS = 128;

// A loss function. Kernels and stored models' hashes use the discriminants, so never change or reuse one.
enum Objective : u32 {
    SQUARED_ERROR = 0,
    LOGISTIC = 1,
    SOFTMAX = 2,
    ABSOLUTE_ERROR = 3,
    HUBER = 4,
    QUANTILE = 5,
    POISSON = 6,
    GAMMA = 7,
    TWEEDIE = 8,
    LAMBDARANK = 9,
};
#define FOR_EACH_Objective(X) X(SQUARED_ERROR) X(LOGISTIC) X(SOFTMAX) X(ABSOLUTE_ERROR) X(HUBER) X(QUANTILE) X(POISSON) X(GAMMA) X(TWEEDIE) X(LAMBDARANK)

// A stage of a round, timed separately.
enum Phase : u32 {
    GRADIENT,
    PARTITION,
    HISTOGRAM,
    SPLIT,
    UPDATE,
    EVALUATE,
    WAIT,
    GRAM,
    USERS,
    ITEMS,
};
#define FOR_EACH_Phase(X) X(GRADIENT) X(PARTITION) X(HISTOGRAM) X(SPLIT) X(UPDATE) X(EVALUATE) X(WAIT) X(GRAM) X(USERS) X(ITEMS)

// How a column's raw values are stored. A `Text` value is the index of a category level.
enum ValueType : u32 {
    F32,
    F64,
    I64,
    TEXT,
};
#define FOR_EACH_ValueType(X) X(F32) X(F64) X(I64) X(TEXT)

// What each row adds to a metric's sum.
enum MetricTerm : u32 {
    SQUARED,
    ABSOLUTE,
    LOGLOSS,
    ACCURACY,
    PINBALL,
    DEVIANCE,
    ORDERED,
};
#define FOR_EACH_MetricTerm(X) X(SQUARED) X(ABSOLUTE) X(LOGLOSS) X(ACCURACY) X(PINBALL) X(DEVIANCE) X(ORDERED)

// A column of raw values within an upload.
struct UploadedColumn {
    // The offset of the values in the upload, in bytes.
    u64 values_offset;
    // When binning, the offset of the column's lookup table: a numeric column's cut points, or the bin of each
    // category level. When summarising a categorical column, the index of its first level among the level counts.
    u64 lookup_or_tally_offset;
    u32 lookup_len;
    // A `ValueType`.
    u32 value_type;
};

// A row of a batch that belongs in the sample.
struct SampledRow {
    // The row's index in its batch, and its position in the sample.
    u32 row;
    u32 sample_position;
};

// The number of distinct values seen in a numeric column, and 1 if any value was missing.
struct DistinctCount {
    u32 count;
    u32 any_missing;
};

// The number of training rows that have one given level, and the index of the first of them.
struct LevelTally {
    u32 rows;
    u32 first_row;
};

// Features whose bin indices are stored together, row by row.
struct Group {
    u32 first_feature;
    u32 feature_count;
    // The group's range of bins in a histogram: its start and its length.
    u32 first_bin;
    u32 bin_count;
    // The bytes per row of all earlier groups.
    u32 preceding_bytes_per_row;
    // Bytes per row: 4, 8, 16 or 32.
    u32 bytes_per_row;
    // Bytes per bin index: 1 or 2.
    u32 bin_index_bytes;
};

// The targets and weights of a page, or of all the training or validation rows.
struct LabelsView {
    const float* values;
    // Null when every row counts 1.
    const float* weights;
    // Multiplies the weights wherever they are summed for a metric or a quantile, to keep the sums in range.
    float weight_scale;
    u32 padding;
};

// The arrays of one page, which is the range of rows that a kernel launch works on. If the table is streamed from the
// host, this is one slice of a stored page.
struct PageView {
    // The dense features' bin indices: feature group after feature group, and within a group row after row.
    u8* bins;
    // The sparse features in CSR form. An entry is the index of a bin in the histogram.
    const u64* row_starts;
    const u32* sparse_entries;
    // A column-major copy of `bins`, for partitioning.
    u8* column_bins;
    LabelsView labels;
    // `[tree][row]`
    float* margins;
    // `[tree][row]`: the gradient and the hessian, in fixed point.
    int2* gradients;
    // What an earlier kernel computed for each row's gradient. For softmax that is the largest margin and the sum of
    // exponentials, and for LambdaRank it is the gradient and the hessian.
    float2* precomputed;
    // `[depth % 2][concurrent tree][position]`: row ids, with each node's rows together.
    u32* row_ids;
    // The ids of the rows that the round has sampled, and their number. `sampled_rows` is null if rows are not
    // sampled.
    u32* sampled_rows;
    u32* sampled_row_count;
    // For each node, where its rows begin and end in `row_ids`.
    uint2* node_ranges;
    // For each node, the number of its rows sent left so far, and the negated (wrapping) number sent right.
    uint2* partition_counts;
    // The index of the page's first row among all rows.
    u32 first_row;
    u32 row_count;
    // The number of rows that each group of `bins` has room for.
    u32 padded_rows;
    // If a parent has fewer rows than this, then for each feature group a single thread block builds a child's
    // histogram, and also clears the group's bins. This field is 0 unless the page is the first and has no sparse
    // features.
    u32 single_block_row_limit;
};

struct Feature {
    // Its position among the data set's columns.
    u32 column;
    // Its number of bins, and the position of its first bin in a histogram.
    u32 bin_count;
    u32 first_bin;
    // Its group's `preceding_bytes_per_row` × 256, plus its byte in the row × 8, plus log2 of the group's
    // `bytes_per_row`.
    u32 packed_bin_address;
    // The bytes per row of all earlier features, which locates this one in the column-major copy.
    u32 preceding_bytes_per_row;
    // Bytes per bin index: 1 or 2, or 0 for a sparse feature.
    u32 bin_index_bytes;
    u32 is_category;
    // For a sparse feature: the bin that holds the value 0, and the index of its bundle for
    // [`Layout::feature_or_bundle`], or [`NO_BUNDLE`].
    u32 zero_bin;
    u32 bundle;
};

// One pass of a radix sort.
struct SortPass {
    // The number of keys with each digit, indexed by `[segment][digit][chunk]`. One more element follows each digit's
    // chunks, and holds their total.
    u32* counts;
    // The number of keys in a segment.
    u32 key_count;
    // The number of keys in a chunk. One warp takes each chunk.
    u32 chunk_len;
    // The number of chunks in a segment.
    u32 chunk_count;
    // The position of the digit's lowest bit.
    u32 shift;
};

// The fixed-size part of a `RoundInput`. Each `_rng` is the key of a stream of random numbers.
struct RoundSeeds {
    u64 row_sample_rng;
    // For the stochastic rounding of gradients to fixed point.
    u64 stochastic_rounding_rng;
    // For column sampling by node, and for randomised splits.
    u64 node_rng;
    // The gradients' fixed-point scale depends on the size of a typical gradient, which is estimated from the rows
    // with `row & scale_sample_mask == scale_sample_bits`.
    u32 scale_sample_mask;
    u32 scale_sample_bits;
    // The index of this MPI rank's first training row among the rows of all ranks.
    u64 first_global_row;
};

// The fixed-point sums of some rows' gradients and hessians. `row_count` is 0 unless `min_child_rows` needs it.
struct Sum {
    i64 gradient;
    i64 hessian;
    i64 row_count;
};

// One class's gradient statistics in one round. Each pair is `[gradient, hessian]`.
struct GradientScale {
    // The largest magnitudes over all training rows, as f32 bits.
    u32 max_magnitude_bits[2];
    // The largest magnitudes over a small sample of the rows (`RoundInput::gradient_scale_sample`), as f32 bits. A
    // sample seldom has an outlier, so these stand for typical values.
    u32 typical_magnitude_bits[2];
    // The totals over the round's row sample. Unlike in a node's sums, the row count is always filled in.
    Sum root_sum;
    // The sum over the rows of each row's squared gradient divided by its number of observations. A row counts as
    // several observations if its weight is a frequency (`Labels::observation_count`).
    u64 squared_gradient_sum;
    // The total number of observations.
    u64 observation_count;
};

// What a node inherits from the splits above it.
struct InheritedState {
    // A random stream that is forked at each left or right turn from the root, so that it depends only on the node's
    // place in the tree, and not on its id or slot.
    u64 random_stream;
    u32 parent;
    u32 depth;
    // The lower and upper bounds of the node's leaf value, before the learning rate is applied.
    double bounds[2];
};

// A node with its best split. Tree traversal reads only the first 16 bytes.
struct alignas(16) Node {
    // Where the split feature's bin index is stored in a row, packed as in `Feature::packed_bin_address`.
    u32 packed_bin_address;
    // The low 16 bits are the last bin that goes left. The high bits are flags, such as `Node::HAS_SPLIT`.
    u32 bin_and_flags;
    // The left child's id; the right child follows it. 0 if the children are leaves with no `Node`s of their own, and
    // so exist only in `child_values` and `child_weights`.
    u32 first_child_id;
    // The node's value if it is a leaf.
    float value;
    float child_values[2];
    // The children's hessian sums.
    float child_weights[2];
    // The split feature, as a position in `Layout::features`.
    u32 feature;
    // The sum of hessians.
    float weight;
    double gain;
    // The sums over the node's rows.
    Sum sum;
    // The sums over the rows that go left.
    Sum left_sum;
    // What the node inherits from its ancestors.
    InheritedState inherited;
};

// One feature's best split of one node.
struct SplitCandidate {
    double gain;
    Sum left_sum;
    // For a categorical split, the levels are sorted, and those that go left run from one end (see `from_highest`) up
    // to the level with this sort key. For a one-versus-rest split this is the one level's bin instead, and for a
    // sparse feature it is the feature's position.
    u64 last_key_or_index;
    // The last bin that goes left in the low 16 bits, and flags such as `Node::MISSING_LEFT` above them.
    u32 bin_and_flags;
    // 1 if the levels that go left start from the highest sort key, and 0 if from the lowest.
    u32 from_highest;
};

// One node's rows, ready to be added to its histogram.
struct HistogramJob {
    // The row ids. If this is null, they are 0, 1, 2 and so on.
    const u32* row_ids;
    i64* slot;
    u32 row_count;
    u32 tree;
};

// A list of the histograms to build from one page's sparse features. A single thread block writes the schedule, and
// the next kernel divides the scheduled work between its blocks.
struct Schedule {
    HistogramJob jobs[2 * MAX_TASKS];
    // The running total of the jobs' costs, in rows, by which a block finds its part of the work.
    u32 cost_offsets[2 * MAX_TASKS + 1];
    u32 job_count;
};

// The time spent in each phase of training, which the kernels accumulate in device memory.
struct DeviceClock {
    u64 nanoseconds[PHASES];
    // The time at which the current phase began.
    u64 since;
    // The current `Phase`.
    u64 phase;
};

// The settings that decide a split.
struct Rules {
    double learning_rate;
    double l1;
    double l2;
    double min_gain;
    double min_child_weight;
    double category_smoothing;
    double min_category_rows;
    // A categorical split sorts the node's levels by their mean gradient. A level with fewer rows than this is given
    // the node's mean gradient instead, unless its own differs significantly from that.
    double credible_rows;
    // 1 if a level with fewer than `min_category_rows` rows may still be in a split's set of levels, provided that it
    // passes a significance test.
    u64 tests_small_levels;
    // The fewest rows that a child may have. 0 means no limit, and the histograms then have no row counts.
    i64 min_child_rows;
    // 1 if a node tries only one random threshold of each numeric feature.
    u64 random_thresholds;
    // Scales the random noise that is added to each feature's gain before the best feature is chosen.
    double random_strength;
    u32 max_one_hot;
    u32 max_category_set;
};

// Monotone and interaction constraints, and column sampling by node.
struct ConstraintsView {
    // For each feature, 1 if predictions must rise with it, -1 if they must fall, and otherwise 0.
    const signed char* monotone_directions;
    // `[feature][interaction_set_words]`: a bit for each interaction group that the feature is in.
    const u64* interaction_groups;
    // The limit on a leaf's value before the learning rate.
    double max_delta_step;
    // A node samples a feature if its random number for that feature is at most this.
    u64 node_colsample_threshold;
    // The number of 64-bit words in each feature's entry of `interaction_groups`.
    u32 interaction_set_words;
    // Whether leaf values have bounds, from monotone constraints or `max_delta_step`.
    u32 has_leaf_bounds;
};

// The state of a run that all pages of rows (see [`PageView`]) share.
struct TreeContext {
    const Feature* features;
    // The groups of dense features whose bin indices are stored together.
    const Group* groups;
    // The positions of the features that are categories.
    const u32* category_features;
    const RoundSeeds* round_seeds;
    // `[tree][feature]`: 1 if column sampling lets the tree use the feature.
    const u8* feature_mask;
    // One for each tree of the round.
    GradientScale* gradient_scales;
    // Set to 1 if any row's fixed-point hessian is 0 in this round.
    u32* has_zero_hessian;
    // The counter from which the blocks of `partition_interleaved_rows` take the numbers (tickets) of their next tiles
    // of rows. It is 0 between launches.
    u32* partition_tile_counter;
    Node* nodes;
    // `[node][category_set_words]`: for a split on a category, a bit for each bin that goes left.
    u32* category_sets;
    // `[task][left or right child][dense feature, or block of sparse features]`
    SplitCandidate* candidates;
    // The list of the sparse features' histograms that the current step must build.
    Schedule* sparse_schedule;
    DeviceClock* clock;
    const float* class_weights;
    // The settings that decide a split, such as the penalties and the minimum sizes of a child.
    Rules rules;
    ConstraintsView constraints;
    // A row is in the round's sample if its random number is under this.
    u64 subsample_threshold;
    u32 feature_count;
    // The dense features come first in `features`, and the sparse ones follow.
    u32 dense_feature_count;
    // The number of thread blocks that scan one node's sparse features.
    u32 sparse_block_count;
    // The number of histogram bins of all the features together.
    u32 bin_count;
    // The number of 64-bit words in a histogram slot, which holds one node's histogram.
    u32 histogram_words;
    // The number of 32-bit words in each node's entry of `category_sets`. It is 0 if no feature is a category.
    u32 category_set_words;
    u32 trees_per_round;
    // The number of trees that grow at the same time. Each has its own buffers of row ids.
    u32 concurrent_trees;
    // An `Objective`.
    u32 objective;
    // 1 if a row's weight is a number of identical observations.
    u32 weights_are_counts;
    // The objective's quantile, Huber delta or Tweedie power.
    float objective_parameter;
    u32 has_log_link;
};

// The training or the validation rows, sorted by margin.
struct SortedRowsView {
    LabelsView labels;
    const u32* query_of_row;
    const u32* query_starts;
    // NDCG's discount for each position in a ranking.
    const float* discounts;
    // By sorted position: the sort key in the high 32 bits, and the row in the low 32.
    u64* keys;
    // With queries: the margins, in row order.
    float* margins;
    // With queries: `[margin, label]` for each sorted position.
    float2* margins_and_labels;
    // Without queries: by sorted position, the cumulative sums of the fixed-point weights of the negatives and of the
    // positives.
    ulonglong2* cumulative_weights;
    u32 first_row;
    u32 row_count;
};

// One metric's accumulator on the device, called its tally.
struct DeviceTally {
    // For an [`ExactSum`]: two words for each bucket, in which the terms' low and high 32-bit halves are added up
    // separately. For unweighted AUC: the count of pairs, and then the left and right cursors with which
    // `partition_by_label` partitions the keys.
    u64 words[2 * BUCKETS];
};

// The state of one leaf's radix select.
struct RefitLeaf {
    // For each value of the next digit, the total integer weight of the rows whose earlier digits match
    // `quantile_key`.
    u64 digit_weights[DIGITS];
    // The cumulative weight at which the quantile lies among those matching rows.
    u64 target_weight;
    // The weight of all the leaf's rows.
    u64 total_weight;
    // For Huber's loss: the weighted sum of the clipped distances from the median.
    i64 clipped_sum;
    // The digits of the quantile's sort key that are known so far.
    u32 quantile_key;
    u32 padding;
};

// A node of the tree that is being refitted. Every leaf has one of these, though not every leaf has a record.
struct RefitNode {
    // The records of this node and of its parent in the node table, or `NONE`.
    u32 table_index;
    u32 parent_table_index;
    // 0 for a left child, and 1 for a right child.
    u32 side;
    u32 depth;
    // For a split, the index of its left child. For a leaf, `NONE`.
    u32 left_child_index;
    // For a leaf, the index of its `RefitLeaf`. For a split, `NONE`.
    u32 leaf_index;
    float weight;
    float value;
    // The minimum and the maximum value that monotone constraints allow.
    float bounds[2];
};

struct RefitCounts {
    u32 node_count;
    u32 leaf_count;
    // The number of depth levels in the tree.
    u32 level_count;
};

struct RefitView {
    RefitLeaf* leaves;
    RefitNode* nodes;
    RefitCounts* counts;
    // The quantile of the residuals to find, and whether a step of Huber's loss follows.
    float quantile;
    u32 is_huber;
};

// A `Task`, with the addresses of the slots (buffers) that hold its children's histograms.
struct DeviceTask {
    i64* slots[2];
    u32 parent;
    // The id of the left child (the right one follows it), or of the root.
    u32 first_child_id;
    u32 tree;
    u32 depth;
    u32 flags;
    u32 padding;
};

// What the GPU tells the host when it has finished a tree. Until then, every field is 0.
struct GrowthReport {
    u32 is_finished;
    // 1 if the tree was grown without row counts, and they might have changed it.
    u32 needs_row_counts;
    u32 expansion_count;
    // The ids of the nodes that were expanded, in order.
    u32 expanded_nodes[MAX_EXPANSIONS];
};

// What the GPU needs to plan the steps of a leaf-wise tree.
struct SpeculationView {
    // Where the next step's tasks are written.
    DeviceTask* tasks;
    // The first slot of the pool. A slot holds one node's histogram, and the other slots follow this one.
    i64* histogram_pool;
    // The number of nodes expanded so far, or `u32::MAX` (the kernels' `NONE`) once the tree is finished.
    u32* expansion_count;
    // In host memory.
    GrowthReport* report;
    // The number of tasks in the next step, including idle ones that only pad it to this length.
    u32 task_count;
    u32 max_expansions;
    u32 max_leaves;
    // 0 for no limit.
    u32 max_depth;
    // The fraction of the tree's remaining splits that may be expanded before they are certain.
    float lookahead_fraction;
    // `min_child_rows` if the tree is being grown without row counts, and otherwise 0.
    u32 unenforced_min_rows;
};

// A range of 32-bit words for the `copy_report` kernel to copy.
struct WordCopy {
    const u32* from;
    u32* to;
    u64 word_count;
};

// A `Forest` in device memory.
struct ForestView {
    // Each is a `FlatNode`, which a kernel loads whole: its column, its left child, where its split condition starts
    // in `conditions`, and the number of codes listed there.
    const uint4* nodes;
    // What each node adds to the margin if it is a leaf.
    const float* values;
    const u32* conditions;
    // The index in `nodes` of each tree's root.
    const u32* roots;
    // Each output's base score.
    const double* base_scores;
    u32 tree_count;
    u32 output_count;
};

// A split, with the edge that leads to it and the two that leave it. An edge's *fraction* is TreeSHAP's "zero
// fraction". Take the edge and every edge above it that tests the same column: the fraction is the product of their
// ratios cover(child) / cover(parent).
struct ShapSplit {
    // The fraction of the edge that leads here.
    double fraction;
    // The fraction of the nearest higher edge that tests the same column as the edge that leads here, or 1 if there is
    // none.
    double earlier_fraction;
    // `fraction` for the edge to each child.
    double child_fractions[2];
    // `earlier_fraction` for the edges to the children, which is the same for both.
    double child_earlier_fraction;
    // Each child's value if it is a leaf, and otherwise 0.
    float leaf_values[2];
    // The split's position in `Forest::nodes`.
    u32 node;
    // The root has depth 1. It is the left child of an imaginary split of depth 0, which sends every row left.
    u32 depth;
    // 0 if this split is its parent's left child, and 1 if it is the right child.
    u32 side;
    // The depth of the nearest split above that tests the same column, or 0 if there is none.
    u32 earlier_depth;
    // The child of that split that leads here: 0 for left and 1 for right.
    u32 earlier_side;
    u32 padding;
};

// The entry to or exit from a split. A split whose children are both leaves is entered and exited in one visit.
struct ShapVisit {
    // An index into `Traversal::splits`.
    u32 split;
    // `ENTERS`, `EXITS` or both.
    u32 flags;
};

// One traversal of one tree, for one batch of quadrature points.
struct ShapPass {
    double points[POINTS];
    double weights[POINTS];
    // The tree's range in `Traversal::visits`.
    u32 begin;
    u32 end;
};

// An `Explainer` in device memory.
struct ShapView {
    // The forest's nodes and their split conditions, as in `ForestView`.
    const uint4* nodes;
    const u32* conditions;
    const ShapSplit* splits;
    // The steps of the trees' traversals. Each step enters a split, leaves it, or does both.
    const ShapVisit* visits;
    const ShapPass* passes;
    // Where each output's passes start in `passes`, and then where the last ends.
    const u32* pass_starts;
    // Each output's expected margin.
    const double* base_values;
    // The number of features that the trees split on.
    u32 column_count;
    u32 max_depth;
};

// The rows of one launch, and its working memory.
struct ShapBatch {
    // The rows' encoded feature values, in row-major order.
    const u16* codes;
    // The result, in row-major order: each row's contributions, followed by the base value.
    double* contributions;
    // For each tile, a row index or `NO_ROW` for each thread.
    const u32* tile_rows;
    // The output that each tile explains.
    const u32* tile_outputs;
    // Each block's working copy of its tile's codes and contributions, indexed by block, then column, then thread.
    u16* block_codes;
    double* block_contributions;
    // The stack of frames, indexed by block, then depth, then thread.
    double* block_frames;
    // The branch that the row took at each depth. It is indexed as `block_frames` is.
    u8* block_routes;
    u32 tile_count;
    u32 padding;
};

// The state of the long rows' conjugate gradients between launches.
struct LongRowsView {
    // For each row, its search direction and its residual vector.
    float* directions;
    float* residuals;
    // For each row, the squared norm of its residual, and its loss.
    float2* scalars;
    // For each piece, its part of the matrix-vector product and of the loss.
    float* partials;
    float* partial_losses;
};

// A row that is summed in pieces. `first_piece` and `piece_count` give the range of its pieces' partial sums.
struct LongRow {
    u32 row;
    u32 first_piece;
    u32 piece_count;
};

// The kernel arguments for solving one side of ALS (users or items) while the other is held fixed.
struct HalfStep {
    // The user-item pairs of the side that is being solved, in CSR form, and each row's L2 penalty.
    const u64* starts;
    const u32* indices;
    const float* values;
    const float* penalties;
    // The factors of the side that is being solved, and of the other side.
    float* solved;
    const float* fixed;
    // The Gram matrix of the fixed side. It is null for explicit feedback.
    const float* gram;
    // Each row's term of the training objective, in the order in which the rows are solved. An item's term is its
    // loss, and a user's is its L2 penalty.
    float* losses;
    DeviceClock* clock;
    // The confidence scale for implicit feedback.
    float alpha;
    // The mean rating for explicit feedback.
    float mean;
    // The number of floats in one row of factors.
    u32 width;
    // The column of `solved` that is always 1, or `NO_COLUMN`.
    u32 ones_column;
    u32 cg_steps;
    // The phase that `clock` charges the time to: `Phase::Users` or `Phase::Items`.
    u32 phase;
};

// A range of a long row's user-item pairs, which one warp sums.
struct Piece {
    u64 begin;
    u32 length;
    // The index of the piece's row among the long rows.
    u32 long_row;
    // The index of the partial sum that the piece writes.
    u32 output;
    u32 padding;
};

// For a row of the smaller side: some or all of its pairs in one page. `begin` and `length` are their range in the
// arrays of a [`SegmentsView`].
struct RowSegment {
    u32 begin;
    u32 length;
    u32 row;
    // The index of the partial sum that the segment writes. Each row has its own partial sum, at index `row`, which a
    // row's only segment in this page uses. If the row has several, each uses a spare sum, after those of all rows.
    u32 output;
};

// The Gram matrix, copied into the fragment layouts that tensor cores use.
struct ArrangedGram {
    // For short rows: the Gram matrix in half precision, laid out as the right operand of a product. Each entry is
    // stored as an fp16 value and an fp16 rounding error.
    uint4* halves;
    // For medium rows: the Gram matrix in the tiles of `kernels/factors/symmetric_matrix.cuh`. A row's normal
    // equations start from this matrix.
    float4* tiles;
    // The Gram matrix's largest entry.
    float* max_entry;
};

// A row whose normal equations are formed on tensor cores, by one block.
struct MediumRow {
    // The position of its first nonzero (user-item pair), and its number of nonzeros.
    u64 begin;
    u32 length;
    u32 row;
    // The largest magnitude among the weights that its pairs have in the normal equations, and at least 1.
    float max_weight;
    u32 padding;
};

// One term of an item's gradient: a multiple of one visit's user vector. `visit` is the visit's index in its wave.
struct alignas(8) GradientTerm {
    u32 visit;
    float multiplier;
};

// The arguments that the kernels of every wave share.
struct BprWave {
    // The items of each user, in CSR form.
    const u64* starts;
    const u32* indices;
    // The factor matrices of the users and of the items.
    float* users;
    float* items;
    // Each visit's user vector, as it was when the wave began.
    float* visit_vectors;
    // The offset in `terms` at which each item's bucket starts.
    const u64* buckets;
    GradientTerm* terms;
    // Each item's partial gradient, as `width` 32-bit fixed-point values, two in each word. A warp normally sums an
    // item's gradient in registers. Only the pieces of a long bucket, and terms that did not fit in their bucket, are
    // added here.
    u64* gradient_sums;
    // For each item, the number of its triples in the high bits, and the sum of their curvatures (second derivatives
    // of the loss) in the low bits.
    u64* item_totals;
    // For each item, the number of pieces of its bucket that have been added to `gradient_sums`.
    u32* finished_pieces;
    // For each item, the scale that converts its gradient to fixed point. It is smaller for an item in more triples.
    const float* scales;
    // The loss in `LOSS_UNITS`, and the number of triples.
    u64* totals;
    DeviceClock* clock;
    // If negatives are drawn by popularity, each is the item of a random user-item pair, and this is the number of
    // pairs. It is 0 if they are drawn uniformly.
    u64 popularity_pair_count;
    float learning_rate;
    float l2;
    u32 item_count;
    // The number of floats in a row of either factor matrix.
    u32 width;
    // The column that is always 1 for a user, and is the bias for an item.
    u32 ones_column;
    u32 padding;
};

// The triples of one user in one wave.
struct Visit {
    u32 user;
    // The index of this visit's first triple among all the user's triples in the epoch.
    u32 first;
    u32 triple_count;
};

// The arguments of the top-k kernel, for one batch of queries.
struct TopSearch {
    const float* queries;
    // The rows of `queries` to use. If it is null, they are 0, 1, 2 and so on.
    const u32* rows;
    const float* items;
    // A flag for each item, or null to allow all.
    const u8* allowed;
    // The items that each query must not be given, in CSR form.
    const u64* excluded_starts;
    const u32* excluded;
    // The top-k lists, by query and then by range of items. Each has `k` keys, best first, and is zeroed beforehand. A
    // key packs an item's score and its index.
    u64* lists;
    u32 query_count;
    u32 item_count;
    // The number of items in the range that one block searches.
    u32 range_items;
    u32 width;
    u32 k;
    u32 padding;
};

// The rows of the left operand, or the columns of the right one. Each is called a line, and has
// [`DenseProduct::depth`] values.
struct DenseOperand {
    const float* values;
    u32 line_count;
    // The strides from one line to the next, and along a line. One of them is 1.
    u32 line_stride;
    u32 depth_stride;
    u32 padding;
};

struct DenseProduct {
    DenseOperand left;
    DenseOperand right;
    // If there are several K slices, this holds each slice's partial result in turn.
    float* result;
    u32 row_stride;
    u32 column_stride;
    // The inner dimension, K, and the length of one slice of it.
    u32 depth;
    u32 slice_depth;
    // Whether the result is symmetric. The tiles below its diagonal are then copies of those above.
    u32 is_symmetric;
    // For a product with a vector: log2 of the number of lanes that sum one row.
    u32 group_lanes_log2;
};

// A sparse matrix in compressed sparse row (CSR) form.
struct CsrView {
    // The row offsets into `indices` (the column indices) and `values`.
    const u64* starts;
    const u32* indices;
    const float* values;
    u64 nonzeros;
    u32 rows;
    u32 columns;
};

struct MixedProduct {
    CsrView left;
    const float* right;
    u64 right_row_stride;
    u64 right_column_stride;
    float* result;
    u64 result_row_stride;
    u64 result_column_stride;
    // The partial sums of long rows, by chunk and then by column. The column count is rounded up to a multiple of 4.
    float* chunk_sums;
    u32 columns;
    // The log2 of the number of nonzeros in a chunk.
    u32 chunk_log2;
    // The log2 of the number of warp lanes that take different columns of a row.
    u32 column_lanes_log2;
    // The log2 of the number of lanes that sum one row.
    u32 group_lanes_log2;
};

struct SparseProduct {
    CsrView left;
    CsrView right;
    // The result, in CSR form.
    u64* starts;
    u32* indices;
    // The result's values, as the bits of floats. A value is a sum of terms. Until the kernel `round_sums` writes the
    // value, its element holds the magnitude of the largest term, which sets the fixed-point scale of the sum.
    u32* values;
    // The fixed-point accumulator of each value.
    i64* sums;
    // For each chunk of a long row, a bitmap of the result's columns to which the chunk adds terms.
    u32* chunk_bitmaps;
    // The log2 of the number of nonzeros in a chunk.
    u32 chunk_log2;
    // The log2 of the number of lanes that read one row of the right operand.
    u32 group_lanes_log2;
    // The number of bits that a value's largest term takes in fixed point.
    int precision_bits;
    // Whether the result is symmetric. Only the values on and above its diagonal are then summed.
    u32 is_symmetric;
};

// The transposition of one range of a matrix's columns.
struct TransposePass {
    CsrView source;
    // The result's CSR arrays. `starts` points to the offset of the result's row `first_column`.
    u64* starts;
    u32* indices;
    float* values;
    // The write cursors, by segment and then by column. They are zeroed beforehand.
    u32* cursors;
    u64 segment_length;
    u32 segment_count;
    // This pass transposes `columns` columns, starting at `first_column`. If there is no room for a cursor for every
    // column, the matrix takes several passes.
    u32 first_column;
    u32 columns;
    u32 padding;
};

// build.py puts each file's macro after its source.
#define CHECK_SIGNATURES_als \
    static_assert(IS_SAME<decltype(join_segments), void(LongRowsView state, const LongRow* segmented_rows, u32 width, u32 pass)>, "join_segments"); \
    static_assert(IS_SAME<decltype(add_values), void(float* totals, const float* values, u32 count)>, "add_values"); \
    static_assert(IS_SAME<decltype(total_losses), void(const float* losses, u64 count, double* totals, DeviceClock* clock)>, "total_losses"); \
    static_assert(IS_SAME<decltype(solve_short_1), void(HalfStep half_step, const u32* rows, u32 count)>, "solve_short_1"); \
    static_assert(IS_SAME<decltype(sum_pieces_1), void(HalfStep half_step, LongRowsView state, const LongRow* long_rows, const Piece* pieces, u32 count, u32 pass)>, "sum_pieces_1"); \
    static_assert(IS_SAME<decltype(sum_segments_1), void(HalfStep half_step, LongRowsView state, const RowSegment* segments, u32 count, u32 pass)>, "sum_segments_1"); \
    static_assert(IS_SAME<decltype(advance_long_1), void(HalfStep half_step, LongRowsView state, const LongRow* long_rows, u32 count, u32 pass)>, "advance_long_1"); \
    static_assert(IS_SAME<decltype(solve_short_2), void(HalfStep half_step, const u32* rows, u32 count)>, "solve_short_2"); \
    static_assert(IS_SAME<decltype(sum_pieces_2), void(HalfStep half_step, LongRowsView state, const LongRow* long_rows, const Piece* pieces, u32 count, u32 pass)>, "sum_pieces_2"); \
    static_assert(IS_SAME<decltype(sum_segments_2), void(HalfStep half_step, LongRowsView state, const RowSegment* segments, u32 count, u32 pass)>, "sum_segments_2"); \
    static_assert(IS_SAME<decltype(advance_long_2), void(HalfStep half_step, LongRowsView state, const LongRow* long_rows, u32 count, u32 pass)>, "advance_long_2"); \
    static_assert(IS_SAME<decltype(solve_short_4), void(HalfStep half_step, const u32* rows, u32 count)>, "solve_short_4"); \
    static_assert(IS_SAME<decltype(sum_pieces_4), void(HalfStep half_step, LongRowsView state, const LongRow* long_rows, const Piece* pieces, u32 count, u32 pass)>, "sum_pieces_4"); \
    static_assert(IS_SAME<decltype(sum_segments_4), void(HalfStep half_step, LongRowsView state, const RowSegment* segments, u32 count, u32 pass)>, "sum_segments_4"); \
    static_assert(IS_SAME<decltype(advance_long_4), void(HalfStep half_step, LongRowsView state, const LongRow* long_rows, u32 count, u32 pass)>, "advance_long_4"); \
    static_assert(IS_SAME<decltype(solve_short_8), void(HalfStep half_step, const u32* rows, u32 count)>, "solve_short_8"); \
    static_assert(IS_SAME<decltype(sum_pieces_8), void(HalfStep half_step, LongRowsView state, const LongRow* long_rows, const Piece* pieces, u32 count, u32 pass)>, "sum_pieces_8"); \
    static_assert(IS_SAME<decltype(sum_segments_8), void(HalfStep half_step, LongRowsView state, const RowSegment* segments, u32 count, u32 pass)>, "sum_segments_8"); \
    static_assert(IS_SAME<decltype(advance_long_8), void(HalfStep half_step, LongRowsView state, const LongRow* long_rows, u32 count, u32 pass)>, "advance_long_8"); \
    static_assert(IS_SAME<decltype(solve_short_17), void(HalfStep half_step, const u32* rows, u32 count)>, "solve_short_17"); \
    static_assert(IS_SAME<decltype(sum_pieces_17), void(HalfStep half_step, LongRowsView state, const LongRow* long_rows, const Piece* pieces, u32 count, u32 pass)>, "sum_pieces_17"); \
    static_assert(IS_SAME<decltype(sum_segments_17), void(HalfStep half_step, LongRowsView state, const RowSegment* segments, u32 count, u32 pass)>, "sum_segments_17"); \
    static_assert(IS_SAME<decltype(advance_long_17), void(HalfStep half_step, LongRowsView state, const LongRow* long_rows, u32 count, u32 pass)>, "advance_long_17");

#define CHECK_SIGNATURES_als_tensor \
    static_assert(IS_SAME<decltype(arrange_gram), void(HalfStep half_step, ArrangedGram gram, u32 padded_width)>, "arrange_gram"); \
    static_assert(IS_SAME<decltype(solve_short_batch_64), void(HalfStep half_step, ArrangedGram gram, const u32* rows, u32 row_count)>, "solve_short_batch_64"); \
    static_assert(IS_SAME<decltype(solve_short_batch_128), void(HalfStep half_step, ArrangedGram gram, const u32* rows, u32 row_count)>, "solve_short_batch_128"); \
    static_assert(IS_SAME<decltype(solve_short_batch_256), void(HalfStep half_step, ArrangedGram gram, const u32* rows, u32 row_count)>, "solve_short_batch_256"); \
    static_assert(IS_SAME<decltype(solve_medium_64), void(HalfStep half_step, ArrangedGram gram, const MediumRow* rows)>, "solve_medium_64"); \
    static_assert(IS_SAME<decltype(solve_medium_128), void(HalfStep half_step, ArrangedGram gram, const MediumRow* rows)>, "solve_medium_128"); \
    static_assert(IS_SAME<decltype(solve_medium_256), void(HalfStep half_step, ArrangedGram gram, const MediumRow* rows)>, "solve_medium_256");

#define CHECK_SIGNATURES_binning \
    static_assert(IS_SAME<decltype(bin_rows), void(const u8* upload, const UploadedColumn* columns, const u32* dataset_index_of_row, u32 row_count, const Group* groups, PageView page)>, "bin_rows"); \
    static_assert(IS_SAME<decltype(copy_to_columns), void(const Feature* features, const Group* groups, PageView page)>, "copy_to_columns");

#define CHECK_SIGNATURES_bpr \
    static_assert(IS_SAME<decltype(stop_clock), void(DeviceClock* clock)>, "stop_clock"); \
    static_assert(IS_SAME<decltype(update_users_1), void(BprWave bpr, const Visit* visits, u32 count, u64 random_key)>, "update_users_1"); \
    static_assert(IS_SAME<decltype(update_items_1), void(BprWave bpr, const uint2* later_pieces, u32 later_piece_count)>, "update_items_1"); \
    static_assert(IS_SAME<decltype(update_users_2), void(BprWave bpr, const Visit* visits, u32 count, u64 random_key)>, "update_users_2"); \
    static_assert(IS_SAME<decltype(update_items_2), void(BprWave bpr, const uint2* later_pieces, u32 later_piece_count)>, "update_items_2"); \
    static_assert(IS_SAME<decltype(update_users_4), void(BprWave bpr, const Visit* visits, u32 count, u64 random_key)>, "update_users_4"); \
    static_assert(IS_SAME<decltype(update_items_4), void(BprWave bpr, const uint2* later_pieces, u32 later_piece_count)>, "update_items_4"); \
    static_assert(IS_SAME<decltype(update_users_8), void(BprWave bpr, const Visit* visits, u32 count, u64 random_key)>, "update_users_8"); \
    static_assert(IS_SAME<decltype(update_items_8), void(BprWave bpr, const uint2* later_pieces, u32 later_piece_count)>, "update_items_8"); \
    static_assert(IS_SAME<decltype(update_users_17), void(BprWave bpr, const Visit* visits, u32 count, u64 random_key)>, "update_users_17"); \
    static_assert(IS_SAME<decltype(update_items_17), void(BprWave bpr, const uint2* later_pieces, u32 later_piece_count)>, "update_items_17");

#define CHECK_SIGNATURES_dense \
    static_assert(IS_SAME<decltype(dense_large), void(DenseProduct product)>, "dense_large"); \
    static_assert(IS_SAME<decltype(dense_small), void(DenseProduct product)>, "dense_small"); \
    static_assert(IS_SAME<decltype(dense_thin), void(DenseProduct product)>, "dense_thin"); \
    static_assert(IS_SAME<decltype(dense_vector), void(DenseProduct product)>, "dense_vector"); \
    static_assert(IS_SAME<decltype(add_k_slices), void(const float* partials, u32 slice_count, u32 value_count, float* result)>, "add_k_slices");

#define CHECK_SIGNATURES_elementwise \
    static_assert(IS_SAME<decltype(set_entries), void(const u32* entries, u32 entry_count, u32 column_count, float* matrix)>, "set_entries"); \
    static_assert(IS_SAME<decltype(scale_and_add), void(float* values, float scale, const float* addends, u64 count)>, "scale_and_add");

#define CHECK_SIGNATURES_forest \
    static_assert(IS_SAME<decltype(predict_margins), void(ForestView forest, const u16* codes, u32 row_count, u32 column_count, double* margins)>, "predict_margins");

#define CHECK_SIGNATURES_gradients \
    static_assert(IS_SAME<decltype(compute_softmax_normalisers), void(TreeContext context, PageView page)>, "compute_softmax_normalisers"); \
    static_assert(IS_SAME<decltype(find_gradient_range_specialised), void(TreeContext context, PageView page)>, "find_gradient_range_specialised"); \
    static_assert(IS_SAME<decltype(quantise_gradients_specialised), void(TreeContext context, PageView page)>, "quantise_gradients_specialised"); \
    static_assert(IS_SAME<decltype(find_gradient_range), void(TreeContext context, PageView page)>, "find_gradient_range"); \
    static_assert(IS_SAME<decltype(quantise_gradients), void(TreeContext context, PageView page)>, "quantise_gradients");

#define CHECK_SIGNATURES_histogram \
    static_assert(IS_SAME<decltype(schedule_histograms), void(TreeContext context, PageView page, const DeviceTask* tasks, u32 task_count)>, "schedule_histograms"); \
    static_assert(IS_SAME<decltype(sum_histograms), void(TreeContext context, PageView page, const DeviceTask* tasks, u32 task_count, u32 group_count, u32 row_bytes)>, "sum_histograms"); \
    static_assert(IS_SAME<decltype(sum_interleaved_histograms), void(TreeContext context, PageView page, const DeviceTask* tasks, u32 task_count, u32 group_count, u32 row_bytes)>, "sum_interleaved_histograms"); \
    static_assert(IS_SAME<decltype(sum_many_group_histograms), void(TreeContext context, PageView page, const DeviceTask* tasks, u32 task_count, u32 group_count, u32 row_bytes)>, "sum_many_group_histograms"); \
    static_assert(IS_SAME<decltype(count_histograms), void(TreeContext context, PageView page, const DeviceTask* tasks, u32 task_count, u32 group_count, u32 row_bytes)>, "count_histograms"); \
    static_assert(IS_SAME<decltype(sum_and_count_histograms), void(TreeContext context, PageView page, const DeviceTask* tasks, u32 task_count, u32 group_count, u32 row_bytes)>, "sum_and_count_histograms");

#define CHECK_SIGNATURES_largest \
    static_assert(IS_SAME<decltype(keep_largest), void(CsrView matrix, u32 count, u64* keys)>, "keep_largest"); \
    static_assert(IS_SAME<decltype(keep_largest_in_columns), void(const float* matrix, const float* row_biases, u32 row_count, u32 column_count, u32 count, u64* keys)>, "keep_largest_in_columns");

#define CHECK_SIGNATURES_metrics \
    static_assert(IS_SAME<decltype(reset_tallies), void(TreeContext context, u32 auc_index, DeviceTally* tallies, u32 row_count)>, "reset_tallies"); \
    static_assert(IS_SAME<decltype(sum_metric_terms_specialised), void(TreeContext context, PageView page, u32 packed_metrics, DeviceTally* tallies)>, "sum_metric_terms_specialised"); \
    static_assert(IS_SAME<decltype(sum_metric_terms), void(TreeContext context, PageView page, u32 packed_metrics, DeviceTally* tallies)>, "sum_metric_terms"); \
    static_assert(IS_SAME<decltype(partition_by_label), void(PageView page, u32 front_label, u32* keys, DeviceTally* tally)>, "partition_by_label"); \
    static_assert(IS_SAME<decltype(count_auc_pairs), void(const u32* keys, u32 sorted_count, u32 row_count, DeviceTally* tally)>, "count_auc_pairs");

#define CHECK_SIGNATURES_mixed \
    static_assert(IS_SAME<decltype(sum_chunks_1), void(MixedProduct product)>, "sum_chunks_1"); \
    static_assert(IS_SAME<decltype(sum_chunks_4), void(MixedProduct product)>, "sum_chunks_4"); \
    static_assert(IS_SAME<decltype(sum_rows_1), void(MixedProduct product)>, "sum_rows_1"); \
    static_assert(IS_SAME<decltype(sum_rows_4), void(MixedProduct product)>, "sum_rows_4"); \
    static_assert(IS_SAME<decltype(transpose_panel), void(const float* matrix, u32 row_count, u32 column_count, float* panel)>, "transpose_panel");

#define CHECK_SIGNATURES_partition \
    static_assert(IS_SAME<decltype(sample_rows), void(TreeContext context, PageView page)>, "sample_rows"); \
    static_assert(IS_SAME<decltype(partition_rows), void(TreeContext context, PageView page, const DeviceTask* tasks, u32 task_count, u32 chunks_per_task)>, "partition_rows"); \
    static_assert(IS_SAME<decltype(partition_interleaved_rows), void(TreeContext context, PageView page, const DeviceTask* tasks, u32 task_count, u32 chunks_per_task)>, "partition_interleaved_rows"); \
    static_assert(IS_SAME<decltype(partition_sparse_rows), void(TreeContext context, PageView page, const DeviceTask* tasks, u32 task_count, u32 chunks_per_task)>, "partition_sparse_rows");

#define CHECK_SIGNATURES_ranking \
    static_assert(IS_SAME<decltype(key_by_margin), void(SortedRowsView sorted_rows, PageView page, DeviceClock* clock, u32 is_for_gradients)>, "key_by_margin"); \
    static_assert(IS_SAME<decltype(key_by_query), void(SortedRowsView sorted_rows)>, "key_by_query"); \
    static_assert(IS_SAME<decltype(gather_ranked), void(SortedRowsView sorted_rows)>, "gather_ranked"); \
    static_assert(IS_SAME<decltype(compute_lambdas), void(SortedRowsView sorted_rows, const float* ideal_dcgs, float2* lambdas, u64* lambda_sums)>, "compute_lambdas"); \
    static_assert(IS_SAME<decltype(scatter_lambdas), void(SortedRowsView sorted_rows, PageView page, const float2* lambdas, const u64* lambda_sums)>, "scatter_lambdas"); \
    static_assert(IS_SAME<decltype(score_queries), void(SortedRowsView sorted_rows, const float* ideal_scores, u32 query_count, u32 is_ndcg, u32 k, DeviceTally* tally)>, "score_queries"); \
    static_assert(IS_SAME<decltype(sum_chunk_weights), void(SortedRowsView sorted_rows, u32 chunk_rows, ulonglong2* chunk_totals)>, "sum_chunk_weights"); \
    static_assert(IS_SAME<decltype(accumulate_weights), void(SortedRowsView sorted_rows, u32 chunk_rows, const ulonglong2* chunk_totals)>, "accumulate_weights"); \
    static_assert(IS_SAME<decltype(sum_curve_area), void(SortedRowsView sorted_rows, u32 is_auc, DeviceTally* tally)>, "sum_curve_area");

#define CHECK_SIGNATURES_refit \
    static_assert(IS_SAME<decltype(tag_leaves), void(TreeContext context, RefitView refit)>, "tag_leaves"); \
    static_assert(IS_SAME<decltype(sum_digit_weights), void(TreeContext context, PageView page, RefitView refit, u32 shift)>, "sum_digit_weights"); \
    static_assert(IS_SAME<decltype(choose_digits), void(TreeContext context, RefitView refit, u32 shift)>, "choose_digits"); \
    static_assert(IS_SAME<decltype(sum_clipped_distances), void(TreeContext context, PageView page, RefitView refit)>, "sum_clipped_distances"); \
    static_assert(IS_SAME<decltype(write_leaf_values), void(TreeContext context, RefitView refit)>, "write_leaf_values");

#define CHECK_SIGNATURES_report \
    static_assert(IS_SAME<decltype(copy_report), void(WordCopy clock_and_metrics, WordCopy nodes, WordCopy category_sets)>, "copy_report");

#define CHECK_SIGNATURES_shap \
    static_assert(IS_SAME<decltype(explain_rows), void(ShapView shap, ShapBatch batch)>, "explain_rows");

#define CHECK_SIGNATURES_sort \
    static_assert(IS_SAME<decltype(sort_count_32), void(SortPass pass, const u32* keys)>, "sort_count_32"); \
    static_assert(IS_SAME<decltype(sort_count_64), void(SortPass pass, const u64* keys)>, "sort_count_64"); \
    static_assert(IS_SAME<decltype(sort_scan), void(SortPass pass)>, "sort_scan"); \
    static_assert(IS_SAME<decltype(sort_scatter_32), void(SortPass pass, const u32* keys, u32* sorted_keys)>, "sort_scatter_32"); \
    static_assert(IS_SAME<decltype(sort_scatter_64), void(SortPass pass, const u64* keys, u64* sorted_keys)>, "sort_scatter_64");

#define CHECK_SIGNATURES_sparse \
    static_assert(IS_SAME<decltype(sum_sparse_histograms), void(TreeContext context, PageView page)>, "sum_sparse_histograms");

#define CHECK_SIGNATURES_sparse_product \
    static_assert(IS_SAME<decltype(mark_chunks), void(SparseProduct product)>, "mark_chunks"); \
    static_assert(IS_SAME<decltype(count_rows), void(SparseProduct product)>, "count_rows"); \
    static_assert(IS_SAME<decltype(list_rows), void(SparseProduct product)>, "list_rows"); \
    static_assert(IS_SAME<decltype(find_largest_terms), void(SparseProduct product)>, "find_largest_terms"); \
    static_assert(IS_SAME<decltype(add_terms), void(SparseProduct product)>, "add_terms"); \
    static_assert(IS_SAME<decltype(round_sums), void(SparseProduct product, u64 nonzeros)>, "round_sums"); \
    static_assert(IS_SAME<decltype(mirror_values), void(CsrView result, float* values)>, "mirror_values");

#define CHECK_SIGNATURES_sparse_split \
    static_assert(IS_SAME<decltype(split_sparse), void(TreeContext context, const DeviceTask* tasks)>, "split_sparse");

#define CHECK_SIGNATURES_speculation \
    static_assert(IS_SAME<decltype(plan_speculation), void(TreeContext context, SpeculationView speculation, const DeviceTask* pending_tasks, u32 pending_task_count, u32 is_first_step)>, "plan_speculation");

#define CHECK_SIGNATURES_split \
    static_assert(IS_SAME<decltype(split_numeric), void(TreeContext context, const DeviceTask* tasks)>, "split_numeric"); \
    static_assert(IS_SAME<decltype(split_numeric_counted), void(TreeContext context, const DeviceTask* tasks)>, "split_numeric_counted"); \
    static_assert(IS_SAME<decltype(split_numeric_bounded), void(TreeContext context, const DeviceTask* tasks)>, "split_numeric_bounded"); \
    static_assert(IS_SAME<decltype(split_numeric_bounded_counted), void(TreeContext context, const DeviceTask* tasks)>, "split_numeric_bounded_counted"); \
    static_assert(IS_SAME<decltype(split_numeric_at_random), void(TreeContext context, const DeviceTask* tasks)>, "split_numeric_at_random"); \
    static_assert(IS_SAME<decltype(subtract_category_histograms), void(TreeContext context, const DeviceTask* tasks)>, "subtract_category_histograms"); \
    static_assert(IS_SAME<decltype(split_categories), void(TreeContext context, const DeviceTask* tasks)>, "split_categories"); \
    static_assert(IS_SAME<decltype(choose_splits), void(TreeContext context, const DeviceTask* tasks)>, "choose_splits"); \
    static_assert(IS_SAME<decltype(make_leaves), void(TreeContext context, const u32* node_ids, u32 count)>, "make_leaves");

#define CHECK_SIGNATURES_start \
    static_assert(IS_SAME<decltype(begin_phase), void(DeviceClock* clock, u32 phase)>, "begin_phase"); \
    static_assert(IS_SAME<decltype(initialise_factors), void(float* matrix, u32 row_count, u32 width, u32 factor_count, u32 ones_column, float divisor, u64 random_key)>, "initialise_factors");

#define CHECK_SIGNATURES_summary \
    static_assert(IS_SAME<decltype(summarise_numeric_columns), void(const u8* upload, const UploadedColumn* columns, const u32* dataset_index_of_row, u32 row_count, const SampledRow* rows_to_sample, u32 rows_to_sample_count, u64* samples, u32 sample_size, DistinctCount* distinct_counts, u64* hash_sets, u32 set_capacity, u32 max_distinct)>, "summarise_numeric_columns"); \
    static_assert(IS_SAME<decltype(count_levels), void(const u8* upload, const UploadedColumn* columns, const u32* dataset_index_of_row, u32 row_count, LevelTally* tallies)>, "count_levels");

#define CHECK_SIGNATURES_top \
    static_assert(IS_SAME<decltype(top_items), void(TopSearch search)>, "top_items"); \
    static_assert(IS_SAME<decltype(score_pairs), void(const float* users, const float* items, u32 width, const uint2* pairs, u32 pair_count, float* scores)>, "score_pairs");

#define CHECK_SIGNATURES_transpose \
    static_assert(IS_SAME<decltype(count_columns), void(TransposePass pass)>, "count_columns"); \
    static_assert(IS_SAME<decltype(total_columns), void(TransposePass pass)>, "total_columns"); \
    static_assert(IS_SAME<decltype(lengths_to_starts), void(u64* starts, u32 count)>, "lengths_to_starts"); \
    static_assert(IS_SAME<decltype(scatter_nonzeros), void(TransposePass pass)>, "scatter_nonzeros");

#define CHECK_SIGNATURES_update \
    static_assert(IS_SAME<decltype(add_trees), void(TreeContext context, PageView page)>, "add_trees"); \
    static_assert(IS_SAME<decltype(add_staged_trees), void(TreeContext context, PageView page, u32 node_count, u32 group_count)>, "add_staged_trees");
