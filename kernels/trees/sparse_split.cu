// Split finding for sparse features. It gives the same splits as split.cu would, with a layout that suits a great many
// features of a few bins each.
//
// A group of `SPARSE_LANES` lanes handles one feature, so a warp handles several at once. Each block keeps only the
// best split of all its features, and `choose_splits` then picks among the blocks.
//
// A node's histogram never stores a sparse feature's zero bin (the bin that contains the value 0). That bin is computed
// when it is needed, as the node's total minus the feature's other bins. Bin 0 is a different bin, which holds the
// missing values.
//
// A task expands one node into two children, or starts one root. `side` is 0 for the left child or a root, and 1 for
// the right child.
#include "random_splits.cuh"
#include "splitter.cuh"

// The number of lane groups in a block, and so of the features that it handles at once.
constexpr u32 LANE_GROUPS = THREADS / SPARSE_LANES;

INLINE u32 lane_group() { return threadIdx.x / SPARSE_LANES; }
INLINE u32 lane_in_group() { return threadIdx.x % SPARSE_LANES; }

// Whether any lane group of the warp has bins left. A warp's groups loop together, because they share its shuffles.
INLINE bool any_bins_left(u32 bin, u32 bin_count) { return __any_sync(FULL_WARP_MASK, bin - lane_in_group() < bin_count); }

// Applies a warp shuffle to each field of a sum. The row count is skipped unless `counts_rows`.
template <class Shuffle> INLINE Sum shuffle_sum(Sum sum, bool counts_rows, Shuffle shuffle) {
    return {shuffle(sum.gradient), shuffle(sum.hessian), counts_rows ? shuffle(sum.row_count) : 0};
}

INLINE Sum from_group_lane(Sum sum, u32 source_lane, bool counts_rows) {
    return shuffle_sum(sum, counts_rows, [=](i64 value) { return __shfl_sync(FULL_WARP_MASK, value, source_lane, SPARSE_LANES); });
}

INLINE Sum group_sum(Sum sum, bool counts_rows) {
#pragma unroll
    for (u32 offset = 1; offset < SPARSE_LANES; offset *= 2) {
        sum = sum + shuffle_sum(sum, counts_rows, [=](i64 value) { return __shfl_xor_sync(FULL_WARP_MASK, value, offset); });
    }
    return sum;
}

// An inclusive prefix sum over the lane group.
INLINE Sum group_scan(Sum sum, bool counts_rows) {
#pragma unroll
    for (u32 offset = 1; offset < SPARSE_LANES; offset *= 2) {
        Sum earlier = shuffle_sum(sum, counts_rows, [=](i64 value) { return __shfl_up_sync(FULL_WARP_MASK, value, offset, SPARSE_LANES); });
        if (lane_in_group() >= offset) sum = sum + earlier;
    }
    return sum;
}

INLINE u32 group_max(u32 value) {
    for (u32 offset = 1; offset < SPARSE_LANES; offset *= 2) value = max(value, __shfl_xor_sync(FULL_WARP_MASK, value, offset));
    return value;
}

// The highest gain in the lane group. Ties go to the lowest `split_id`.
INLINE BestGain best_in_group(BestGain best) {
    for (u32 offset = 1; offset < SPARSE_LANES; offset *= 2) {
        BestGain other = {__shfl_xor_sync(FULL_WARP_MASK, best.gain, offset), __shfl_xor_sync(FULL_WARP_MASK, best.split_id, offset)};
        if (other.gain > best.gain || (other.gain == best.gain && other.split_id < best.split_id)) best = other;
    }
    return best;
}

// Where a sparse feature's bins are in the histogram. `bin_count` is 0 if the lane group has nothing to do.
struct SparseFeature {
    // `position` is the feature's index in `context.features`. `zero_bin` counts from `first_bin`.
    u32 position, first_bin, bin_count, zero_bin;

    INLINE SparseFeature(const TreeContext& context, u32 tree, u32 position) : position(position), first_bin(0), bin_count(0), zero_bin(0) {
        if (position >= context.feature_count) return;
        const Feature& feature = context.features[position];
        first_bin = __ldg(&feature.first_bin), zero_bin = __ldg(&feature.zero_bin), bin_count = __ldg(&feature.bin_count);
        if (!tree_may_use(context, tree, position)) bin_count = 0;
    }
};

// Turns the parent's and the lighter child's bins of a feature into the two children's, if the task uses histogram
// subtraction. Also sums each child's stored bins, which hold its rows with a nonzero or missing value. Most bins are
// empty or do not change, and those are not written.
INLINE void subtract_and_sum(const Children& children, const SparseFeature& feature, Sum (&nonzero_sums)[2]) {
    nonzero_sums[0] = nonzero_sums[1] = {};
    for (u32 bin = feature.first_bin + lane_in_group(); bin < feature.first_bin + feature.bin_count; bin += SPARSE_LANES) {
        Sum stored[2] = {children.read(0, bin), children.count == 2 ? children.read(1, bin) : Sum{}};
        Sum sums[2] = {stored[0], stored[1]};
        children.subtract(bin, sums[0], sums[1], /* writes_slots */ false);
#pragma unroll
        for (u32 side = 0; side < 2; side++) {
            if (!is_zero(sums[side] - stored[side])) children.write(side, bin, sums[side]);
            nonzero_sums[side] = nonzero_sums[side] + sums[side];
        }
    }
}

// The best split that one lane group has found for one child. Features are compared by `score`, which is the gain after
// random noise and constraints are applied.
struct GroupBest {
    double score;
    SplitCandidate candidate;
};

// The search for one child's best split, feature after feature.
struct ChildSearch {
    const Children& children;
    u32 side;
    Splitter splitter;

    INLINE ChildSearch(const Children& children, u32 side) : children(children), side(side), splitter(children.splitter(side)) {}

    INLINE Sum read(const SparseFeature& feature, Sum zero_bin_sum, u32 bin) const {
        if (bin >= feature.bin_count) return {};
        return bin == feature.zero_bin ? zero_bin_sum : children.read(side, feature.first_bin + bin);
    }

    // Draws the one threshold to try, from the bins between the child's lowest and highest values. Returns `~0` if
    // there is none. Mirrors `split_numeric_at_random` in split.cu.
    INLINE u32 draw_threshold(const SparseFeature& feature, Sum zero_bin_sum) const {
        u32 lowest_bin = ~0u, highest_bin = 0;
        for (u32 bin = lane_in_group(); bin < feature.bin_count; bin += SPARSE_LANES) {
            if (bin > 0 && !is_zero(read(feature, zero_bin_sum, bin))) lowest_bin = min(lowest_bin, bin), highest_bin = bin;
        }
        // The complement of the maximum of the complements is the minimum.
        lowest_bin = ~group_max(~lowest_bin), highest_bin = group_max(highest_bin);
        // Other lanes of the group may have written bin 0.
        __syncwarp();
        // A threshold at the highest value separates only the missing values, so it counts only if there are some.
        u32 threshold_count = highest_bin == 0 ? 0 : highest_bin - lowest_bin + !is_zero(read(feature, zero_bin_sum, 0));
        if (threshold_count == 0) return ~0u;
        return lowest_bin + random_threshold_index(children.node_random_stream(side), children.context.features[feature.position].column, threshold_count);
    }

    // Scans a feature's thresholds, and keeps its best split in `group_best` if it beats the earlier features.
    // `lane_nonzero_sum` is this lane's part of the sum of the stored bins.
    INLINE void try_feature(SparseFeature feature, Sum lane_nonzero_sum, GroupBest& group_best) const {
        const TreeContext& context = children.context;
        bool counts_rows = children.is_counted(), uses_random_thresholds = context.rules.random_thresholds;
        // The zeros all go to one side of a split, so the other side has only nonzero or missing values. If all of
        // those together are too few for a child, the feature has no valid split. In a small node that rules out most
        // features.
        Sum nonzero_sum = group_sum(lane_nonzero_sum, counts_rows);
        if (!splitter.meets_child_minimums(nonzero_sum)) feature.bin_count = 0;
        if (!__any_sync(FULL_WARP_MASK, feature.bin_count > 0)) return;

        Sum zero_bin_sum = splitter.node_sum - nonzero_sum, missing_sum = {}, earlier_bins_sum = {}, best_left_sum = {};
        u32 drawn_bin = uses_random_thresholds ? draw_threshold(feature, zero_bin_sum) : 0;
        int monotone_direction = feature.bin_count > 0 ? monotone_direction_of(context, feature.position) : 0;
        // Until a lane finds a split, its lane number serves as a unique `split_id`.
        BestGain best = {0.0, lane_in_group()};
        for (u32 bin = lane_in_group(); any_bins_left(bin, feature.bin_count); bin += SPARSE_LANES) {
            Sum sum = read(feature, zero_bin_sum, bin);
            // Bin 0 holds the missing values. Lane 0 reads it in the first iteration, and it is left out of the prefix
            // sums.
            if (bin < SPARSE_LANES) missing_sum = from_group_lane(sum, 0, counts_rows);
            if (bin == 0) sum = {};
            Sum inclusive = earlier_bins_sum + group_scan(sum, counts_rows);
            earlier_bins_sum = from_group_lane(inclusive, SPARSE_LANES - 1, counts_rows);
            bool is_threshold = uses_random_thresholds ? bin == drawn_bin : !is_zero(sum);
            u32 missing_direction_count = !is_threshold ? 0 : is_zero(missing_sum) ? 1 : 2;
#pragma unroll 1
            for (u32 missing_left = 0; missing_left < missing_direction_count; missing_left++) {
                Sum left = missing_left ? inclusive + missing_sum : inclusive;
                double gain = splitter.gain(left, /* gain_scale */ 1.0, monotone_direction);
                if (gain > best.gain) best = {gain, threshold_split_id(bin, missing_left)}, best_left_sum = left;
            }
        }

        BestGain winner = best_in_group(best);
        if (best.gain > 0.0 && winner.split_id == best.split_id && winner.gain == best.gain) {
            double score = score_of(feature.position, best.gain, group_best.score);
            // If the node has no missing values, any that occur in prediction go to the child with the larger hessian
            // sum.
            bool missing_left = is_zero(missing_sum) ? 2 * best_left_sum.hessian > splitter.node_sum.hessian : sends_missing_left(best.split_id);
            u32 bin_and_flags = threshold_bin(best.split_id) | (missing_left ? MISSING_LEFT : 0);
            if (score > group_best.score) group_best = {score, {best.gain, best_left_sum, /* last_key_or_index */ feature.position, bin_and_flags, /* from_highest */ 0}};
        }
        __syncwarp();
    }

    // The score that `choose_splits` gives a feature's best split. Constraints can only lower it, so they are not
    // evaluated unless the noisy gain beats `best_score`.
    INLINE double score_of(u32 position, double gain, double best_score) const {
        const TreeContext& context = children.context;
        if (context.rules.random_strength > 0.0) {
            double noise_scale = context.rules.random_strength * splitter.gradient_variance(context.gradient_scales[children.task.tree]);
            if (noise_scale > 0.0) gain += noise_scale * gain_noise(children.node_random_stream(side), context.features[position].column);
        }
        return gain > best_score ? constrained_gain(context, children.task, children.node_random_stream(side), position, gain) : gain;
    }
};

// `blockIdx.y` is the task's index. The sparse features are assigned to its blocks round-robin, `LANE_GROUPS` at a
// time, because the common features, which have the most bins, are often neighbours.
KERNEL __launch_bounds__(THREADS, 2) split_sparse(const __grid_constant__ TreeContext context, const DeviceTask* tasks) {
    begin_timed_phase(context.clock, SPLIT);
    __shared__ GroupBest group_bests[2][LANE_GROUPS];
    DeviceTask task = tasks[blockIdx.y];
    if (!has_work(context, task)) return;
    Children children(context, task);
    ChildSearch left_search(children, /* side */ 0), right_search(children, /* side */ 1);

    u32 block_first_feature = context.dense_feature_count + blockIdx.x * LANE_GROUPS, stride = gridDim.x * LANE_GROUPS;
    if (lane_in_group() < 2) group_bests[lane_in_group()][lane_group()] = {/* score */ 0.0, {/* gain */ 0.0, {}, /* last_key_or_index */ block_first_feature, 0, 0}};
    __syncwarp();
    SparseFeature next_feature(context, task.tree, block_first_feature + lane_group());
    for (u32 first = block_first_feature; first < context.feature_count; first += stride) {
        SparseFeature feature = next_feature;
        next_feature = SparseFeature(context, task.tree, feature.position + stride);
        Sum nonzero_sums[2];
        subtract_and_sum(children, feature, nonzero_sums);
        left_search.try_feature(feature, nonzero_sums[0], group_bests[0][lane_group()]);
        if (children.count == 2) right_search.try_feature(feature, nonzero_sums[1], group_bests[1][lane_group()]);
    }
    __syncthreads();

    // One warp for each child picks the best of the lane groups. Groups that found no split all have the same
    // candidate.
    static_assert(LANE_GROUPS == 32, "a warp must have one lane for each lane group");
    if (warp() >= children.count) return;
    const GroupBest& group_best = group_bests[warp()][lane()];
    // `last_key_or_index` holds the feature's position, so ties go to the earlier feature.
    BestGain best = {group_best.score, (u32)group_best.candidate.last_key_or_index};
    BestGain winner = best.best_in_warp();
    u32 winning_lanes = __ballot_sync(FULL_WARP_MASK, winner.gain == best.gain && winner.split_id == best.split_id);
    if (lane() == __ffs(winning_lanes) - 1) candidate_of(context, blockIdx.y, warp(), block_first_feature) = group_best.candidate;
}
