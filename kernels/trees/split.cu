// Split finding: subtracts sibling histograms, finds each feature's best split, and writes each new node. A task
// expands one node into two children, or starts one root.
//
// Subtraction is fused with the scan, so a histogram is read once, and is written back only if the children may be
// expanded later. The scans write one candidate per feature, and `choose_splits` picks the best.
//
// `side` is 0 for the left child or a root, and 1 for the right child. `position` is an index into `context.features`.
// Rows are "counted" if the histograms hold row counts, for `min_child_rows`. Leaf values are "bounded" if they have
// limits, as under monotone constraints. Bin 0 holds the missing values. Tasks are planned before the splits are known,
// so a task has no work if its parent did not split. A split's "score" is the sum of its children's G² / (H + λ), and
// its gain is that score minus the parent's.
#include "split_choice.cuh"

// A feature's bins are scanned this many at a time, by one warp for each child.
constexpr u32 CHUNK_BINS = 256, SCAN_THREADS = 64, LANE_BINS = CHUNK_BINS / 32;
// This many blocks of `split_numeric` must fit on one multiprocessor, which limits its registers. Tables with many
// columns need that occupancy.
constexpr u32 SCAN_BLOCKS_PER_SM = 12;

// One chunk of one child's histogram, in shared memory. Each thread loads one bin from global memory, which is
// coalesced, but the scan gives each lane several consecutive bins. A gap after each lane's bins keeps both patterns
// free of bank conflicts. Bins past the feature's last are zero.
struct StagedBins {
    longlong2 gradient_pairs[32 * (LANE_BINS + 1)];
    i64 row_counts[32 * (LANE_BINS + 1)];

    INLINE void write(u32 bin, Sum sum, bool counts_rows) {
        gradient_pairs[bin + bin / LANE_BINS] = make_longlong2(sum.gradient, sum.hessian);
        if (counts_rows) row_counts[bin + bin / LANE_BINS] = sum.row_count;
    }

    // Reads the `item`-th of the consecutive bins that belong to `owner_lane`.
    INLINE Sum read(u32 owner_lane, u32 item, bool counts_rows) const {
        u32 index = owner_lane * (LANE_BINS + 1) + item;
        longlong2 pair = gradient_pairs[index];
        return {pair.x, pair.y, counts_rows ? row_counts[index] : 0};
    }
};

// One instruction. `__fdividef` takes several, because it also handles subnormal numbers.
INLINE float approximate_reciprocal(float value) {
    float reciprocal;
    asm("rcp.approx.ftz.f32 %0, %1;" : "=f"(reciprocal) : "f"(value));
    return reciprocal;
}

// Scores splits roughly, in single precision and with no branches, so that only the few that might be best need their
// exact gains. The estimate adds only positive terms, so its relative error is far below `TOLERANCE`.
struct ScoreEstimator {
    static constexpr float TOLERANCE = 1e-5f;
    // The L2 penalty and `min_child_weight`, in the hessians' fixed-point units.
    float l2;
    i64 min_hessian;
    // The estimate ignores L1 and bounds, so it is usable only without them, and only if `l2` and `min_hessian` are in
    // range.
    bool is_usable;

    INLINE ScoreEstimator(const Splitter& splitter) {
        // `hessian_unit`, the real value of a fixed-point 1, is a power of two. So negating its exponent inverts it.
        double hessian_scale = __longlong_as_double((2046ll << 52) - __double_as_longlong(splitter.hessian_unit));
        double scaled_l2 = splitter.rules.l2 * hessian_scale, scaled_min_weight = splitter.rules.min_child_weight * hessian_scale;
        is_usable = !splitter.is_bounded && splitter.rules.l1 == 0.0 && scaled_l2 < 1e24 && scaled_min_weight < 1e15;
        l2 = scaled_l2, min_hessian = max((i64)ceil(scaled_min_weight), 1ll);
    }

    // A value proportional to the split's score, or 0 if either child is too small.
    INLINE float estimate(const Splitter& splitter, Sum left, bool counts_rows) const {
        Sum right = splitter.node_sum - left;
        auto is_large_enough = [&](Sum child) { return (child.hessian >= min_hessian) & (!counts_rows || child.row_count >= splitter.rules.min_child_rows); };
        auto child_score = [&](Sum child) { return (float)child.gradient * ((float)child.gradient * approximate_reciprocal((float)child.hessian + l2)); };
        float score = child_score(left) + child_score(right);
        return is_large_enough(left) & is_large_enough(right) ? score : 0.0f;
    }
};

// The best threshold that one lane has seen for one child, as its warp scans the bins in ascending order.
struct ThresholdScan {
    Splitter splitter;
    int monotone_direction;
    // The sums of the missing values' bin, of the other bins in earlier chunks, and of the best split's left child.
    Sum missing_sum, earlier_chunks_sum, best_left_sum;
    // Until the lane finds a split, its lane number serves as a unique `split_id`.
    BestGain best;

    INLINE ThresholdScan(const Splitter& splitter, int monotone_direction) : splitter(splitter), monotone_direction(monotone_direction), missing_sum(), earlier_chunks_sum(), best_left_sum(), best{0.0, lane()} {}

    // Tries every threshold in a chunk, with missing values on each side. `first_bin` is the chunk's first bin within
    // the feature.
    INLINE void scan_chunk(StagedBins& bins, u32 first_bin, bool counts_rows) {
        // The missing values are taken out of the prefix sums.
        if (first_bin == 0) {
            missing_sum = bins.read(0, 0, counts_rows);
            __syncwarp();
            if (lane() == 0) bins.write(0, {}, counts_rows);
        }
        Sum lane_sum = {};
#pragma unroll
        for (u32 item = 0; item < LANE_BINS; item++) lane_sum = lane_sum + bins.read(lane(), item, counts_rows);
        Sum inclusive = earlier_chunks_sum + Sum{warp_scan(lane_sum.gradient), warp_scan(lane_sum.hessian), counts_rows ? warp_scan(lane_sum.row_count) : 0};
        earlier_chunks_sum = {__shfl_sync(FULL_WARP_MASK, inclusive.gradient, 31), __shfl_sync(FULL_WARP_MASK, inclusive.hessian, 31), __shfl_sync(FULL_WARP_MASK, inclusive.row_count, 31)};

        Sum left = inclusive - lane_sum;
        bool has_missing = !is_zero(missing_sum);
        u32 promising_mask = promising_bins(bins, left, counts_rows);
#pragma unroll 1
        for (u32 item = 0; promising_mask >> item != 0; item++) {
            // The inner loop skips ahead to the next promising bin, so that the lanes compute their gains together.
            Sum sum = bins.read(lane(), item, counts_rows);
#pragma unroll 1
            for (; !(promising_mask >> item & 1); sum = bins.read(lane(), ++item, counts_rows)) left = left + sum;
            left = left + sum;
            if (is_zero(sum)) continue;
#pragma unroll 1
            for (u32 missing_left = 0; missing_left <= has_missing; missing_left++) {
                try_split(missing_left ? left + missing_sum : left, threshold_split_id(first_bin + lane() * LANE_BINS + item, missing_left));
            }
        }
    }

    // A bit for each of the lane's bins that may have the best threshold in the chunk. `left` is the sum of the earlier
    // bins.
    INLINE u32 promising_bins(const StagedBins& bins, Sum left, bool counts_rows) const {
        ScoreEstimator estimator(splitter);
        if (!estimator.is_usable) return (1 << LANE_BINS) - 1;
        float scores[LANE_BINS] = {}, max_score = 0.0f;
#pragma unroll 1
        for (u32 missing_left = 0; missing_left <= !is_zero(missing_sum); missing_left++) {
            Sum split_left = missing_left ? left + missing_sum : left;
#pragma unroll
            for (u32 item = 0; item < LANE_BINS; item++) {
                Sum sum = bins.read(lane(), item, counts_rows);
                split_left = split_left + sum;
                float score = estimator.estimate(splitter, split_left, counts_rows);
                scores[item] = fmaxf(scores[item], is_zero(sum) ? 0.0f : score);
                max_score = fmaxf(max_score, scores[item]);
            }
        }
        // Floats that are not negative sort like their bits.
        float cutoff = __uint_as_float(warp_max(__float_as_uint(max_score))) * (1.0f - ScoreEstimator::TOLERANCE);
        u32 mask = 0;
#pragma unroll
        for (u32 item = 0; item < LANE_BINS; item++) mask |= (u32)(scores[item] > cutoff) << item;
        return mask;
    }

    INLINE void try_split(Sum left, u32 split_id) {
        double gain = splitter.gain(left, /* gain_scale */ 1.0, monotone_direction);
        if (gain > best.gain) best = {gain, split_id}, best_left_sum = left;
    }

    INLINE void write_best(SplitCandidate& candidate) const {
        // Usually only one lane has tried a split, and then the warp need not compare gains.
        bool has_one_contender = __popc(__ballot_sync(FULL_WARP_MASK, best.gain > 0.0)) == 1;
        if (has_one_contender && best.gain == 0.0) return;
        BestGain winner = has_one_contender ? best : best.best_in_warp();
        if (winner.split_id != best.split_id || winner.gain != best.gain) return;
        // If the node has no missing values, any that occur in prediction go to the child with the larger hessian sum.
        bool missing_left = is_zero(missing_sum) ? 2 * best_left_sum.hessian > splitter.node_sum.hessian : sends_missing_left(best.split_id);
        candidate = {best.gain, best_left_sum, /* last_key_or_index */ 0,
                     threshold_bin(best.split_id) | (missing_left ? MISSING_LEFT : 0), /* from_highest */ 0};
    }
};

// One block scans one numeric feature of one task. It completes both children's histograms by subtraction, and then
// each of its two warps scans one child.
template <bool BOUNDED, bool COUNTED> INLINE void scan_thresholds(const TreeContext& context, const DeviceTask* tasks) {
    __shared__ StagedBins staged[2];
    begin_timed_phase(context.clock, SPLIT);
    u32 position = blockIdx.x, side = warp();
    DeviceTask task = tasks[blockIdx.y];
    Feature feature = context.features[position];
    bool is_sampled = tree_may_use(context, task.tree, position);
    Children children(context, task, COUNTED);
    if (!has_work(context, task) | feature.is_category | !is_sampled) return;

    auto stage_chunk = [&](u32 first_bin, u32 bin_count) {
        Sum sums[CHUNK_BINS / SCAN_THREADS][2] = {};
#pragma unroll
        for (u32 item = 0, bin = threadIdx.x; item < CHUNK_BINS / SCAN_THREADS; item++, bin += SCAN_THREADS) {
            if (bin < bin_count) sums[item][0] = children.read(0, first_bin + bin);
            if (bin < bin_count && children.count == 2) sums[item][1] = children.read(1, first_bin + bin);
        }
#pragma unroll
        for (u32 item = 0, bin = threadIdx.x; item < CHUNK_BINS / SCAN_THREADS; item++, bin += SCAN_THREADS) {
            children.subtract(first_bin + bin, sums[item][0], sums[item][1], /* writes_slots */ task.flags & KEEPS_HISTOGRAMS && bin < bin_count);
            staged[0].write(bin, sums[item][0], COUNTED);
            staged[1].write(bin, sums[item][1], COUNTED);
        }
        __syncthreads();
    };
    stage_chunk(feature.first_bin, min(feature.bin_count, CHUNK_BINS));
    ThresholdScan scan(children.splitter(side, BOUNDED), BOUNDED ? monotone_direction_of(context, position) : 0);
    for (u32 first_bin = 0;;) {
        if (side < children.count) scan.scan_chunk(staged[side], first_bin, COUNTED);
        first_bin += CHUNK_BINS;
        if (first_bin >= feature.bin_count) break;
        __syncthreads();
        stage_chunk(feature.first_bin + first_bin, min(feature.bin_count - first_bin, CHUNK_BINS));
    }
    if (side < children.count) scan.write_best(candidates_of(context, blockIdx.y, side)[position]);
}

// Each combination of bounded leaf values and counted rows has its own kernel, so that the usual case needs few
// registers.
#define SCAN_KERNEL(name, BOUNDED, COUNTED) \
    KERNEL __launch_bounds__(SCAN_THREADS, BOUNDED || COUNTED ? 1 : SCAN_BLOCKS_PER_SM) name(const __grid_constant__ TreeContext context, const DeviceTask* tasks) { scan_thresholds<BOUNDED, COUNTED>(context, tasks); }

SCAN_KERNEL(split_numeric, /* BOUNDED */ false, /* COUNTED */ false)
SCAN_KERNEL(split_numeric_counted, /* BOUNDED */ false, /* COUNTED */ true)
SCAN_KERNEL(split_numeric_bounded, /* BOUNDED */ true, /* COUNTED */ false)
SCAN_KERNEL(split_numeric_bounded_counted, /* BOUNDED */ true, /* COUNTED */ true)

// For random thresholds, as in extremely randomised trees. One warp takes one numeric feature of one task, and tries
// one threshold for each child. The first pass over the bins finds the child's lowest and highest occupied bins,
// between which the threshold is drawn. The second pass sums the bins up to the threshold.
KERNEL __launch_bounds__(128) split_numeric_at_random(const __grid_constant__ TreeContext context, const DeviceTask* tasks) {
    begin_timed_phase(context.clock, SPLIT);
    u32 position = grid_thread() / 32;
    DeviceTask task = tasks[blockIdx.y];
    if (position >= context.dense_feature_count || !has_work(context, task)) return;
    Feature feature = context.features[position];
    if (feature.is_category || !tree_may_use(context, task.tree, position)) return;

    Children children(context, task);
    if (task.flags & USES_SUBTRACTION) children.subtract_all(feature, lane(), 32);
    __syncwarp();

#pragma unroll 1
    for (u32 side = 0; side < children.count; side++) {
        u32 lowest_bin = ~0u, highest_bin = 0;
        for (u32 bin = 1 + lane(); bin < feature.bin_count; bin += 32) {
            if (!is_zero(children.read(side, feature.first_bin + bin))) lowest_bin = min(lowest_bin, bin), highest_bin = bin;
        }
        // The complement turns the warp's maximum into a minimum.
        lowest_bin = ~warp_max(~lowest_bin), highest_bin = warp_max(highest_bin);
        Sum missing_sum = children.read(side, feature.first_bin), left_sum = {};
        // A threshold at the highest value separates only the missing values.
        u32 threshold_count = highest_bin == 0 ? 0 : highest_bin - lowest_bin + !is_zero(missing_sum);
        SplitCandidate best = {};
        if (threshold_count > 0) {
            u32 drawn_bin = lowest_bin + random_threshold_index(children.node_random_stream(side), feature.column, threshold_count);
            for (u32 bin = lowest_bin + lane(); bin <= drawn_bin; bin += 32) left_sum = left_sum + children.read(side, feature.first_bin + bin);
            left_sum = {warp_sum(left_sum.gradient), warp_sum(left_sum.hessian), warp_sum(left_sum.row_count)};

            Splitter splitter = children.splitter(side);
            int monotone_direction = monotone_direction_of(context, position);
            // If the node has no missing values, any that occur in prediction go to the child with the larger hessian
            // sum.
            bool is_left_by_default = is_zero(missing_sum) && 2 * left_sum.hessian > splitter.node_sum.hessian;
            best = {splitter.gain(left_sum, /* gain_scale */ 1.0, monotone_direction), left_sum,
                    /* last_key_or_index */ 0, drawn_bin | (is_left_by_default ? MISSING_LEFT : 0), /* from_highest */ 0};
            double gain = is_zero(missing_sum) ? 0.0 : splitter.gain(left_sum + missing_sum, /* gain_scale */ 1.0, monotone_direction);
            if (gain > best.gain) best = {gain, left_sum + missing_sum, /* last_key_or_index */ 0, drawn_bin | MISSING_LEFT, /* from_highest */ 0};
        }
        if (lane() == 0) candidate_of(context, blockIdx.y, side, position) = best;
    }
}

// A categorical feature's levels are sorted by their smoothed mean gradient (`LevelRanker::key`), in a buffer of this
// size. It holds the `max_category_set` levels with the lowest keys, as many with the highest, and the levels added
// since the last sort.
constexpr u32 SORT_CAPACITY = 4 * THREADS;

// A bitonic sort by the whole block.
INLINE void sort_keys(u64* keys, u32 count) {
    u32 size = 2;
    while (size < count) size *= 2;
    for (u32 index = count + threadIdx.x; index < size; index += THREADS) keys[index] = ~0ull;
    __syncthreads();
    for (u32 sequence_length = 2; sequence_length <= size; sequence_length *= 2) {
        for (u32 gap = sequence_length / 2; gap > 0; gap /= 2) {
            for (u32 pair = threadIdx.x; pair < size / 2; pair += THREADS) {
                // The lower index of this thread's pair: `pair` with a 0 inserted at the bit `gap`.
                u32 low = 2 * pair - (pair & (gap - 1));
                u64 first = keys[low], second = keys[low + gap];
                if ((first > second) == ((low & sequence_length) == 0)) keys[low] = second, keys[low + gap] = first;
            }
            __syncthreads();
        }
    }
}

// Finds the best set of levels to send left. A set is up to `max_category_set` levels from one end of the sorted order.
// So levels stream through a buffer that is sorted and trimmed to its two ends whenever it fills, which handles any
// number of levels. A later level enters only if it belongs to one of those ends, so the buffer seldom fills twice.
// Each thread leaves the best set that it tried in `thread_best`, and that set's gain in `best_gain`.
INLINE void find_best_category_set(const Children& children, u32 side, const Feature& feature, BestGain& best_gain, SplitCandidate& thread_best) {
    __shared__ u64 keys[SORT_CAPACITY];
    Splitter splitter = children.splitter(side);
    if (splitter.node_sum.hessian <= 0) return;
    LevelRanker ranker(splitter, children.context.gradient_scales[children.task.tree], feature.bin_count, [&](u32 bin) { return children.read(side, feature.first_bin + bin); });
    u32 max_set_size = splitter.rules.max_category_set, buffered_count = 0, level_count = 0;
    u64 scaled_chi_squared = 0, low_cutoff = ~0ull, high_cutoff = 0;
    for (u32 bin = threadIdx.x; bin - threadIdx.x < feature.bin_count; bin += THREADS) {
        if (buffered_count > SORT_CAPACITY - THREADS) {
            sort_keys(keys, buffered_count);
            low_cutoff = keys[max_set_size - 1], high_cutoff = keys[buffered_count - max_set_size];
            if (threadIdx.x < max_set_size) keys[max_set_size + threadIdx.x] = keys[buffered_count - max_set_size + threadIdx.x];
            buffered_count = 2 * max_set_size;
        }
        Sum level = bin < feature.bin_count ? children.read(side, feature.first_bin + bin) : Sum{};
        u64 key = 0;
        u32 is_buffered = 0, added_count;
        if (ranker.is_eligible(level)) {
            key = ranker.key(level, bin), scaled_chi_squared += ranker.scaled_chi_squared_term(level), level_count += 1;
            is_buffered = key < low_cutoff || key > high_cutoff;
        }
        u32 inclusive = block_scan(is_buffered, added_count);
        if (is_buffered) keys[buffered_count + inclusive - 1] = key;
        buffered_count += added_count;
    }
    level_count = block_sum(level_count);
    // Sorting finds a good-looking split even in pure noise. So the gain is scaled by the fraction of the levels'
    // chi-squared statistic that noise cannot explain. Noise is taken to give the number of levels minus 2.
    double gain_scale = 1.0 - (double)(max(level_count, 2) - 2) * CHI_SQUARED_SCALE / (double)(block_sum(scaled_chi_squared) + 1);
    if (gain_scale <= 0.0) return;

    sort_keys(keys, buffered_count);
    for (u32 from_highest = 0; from_highest < 2; from_highest++) {
        // Thread i tries the set of the first i + 1 levels from this end. A key has its level's bin in its low 32 bits.
        bool has_level = threadIdx.x < min(max_set_size, buffered_count);
        u64 key = has_level ? keys[from_highest ? buffered_count - 1 - threadIdx.x : threadIdx.x] : 0;
        Sum level = has_level ? children.read(side, feature.first_bin + (u32)key) : Sum{}, left = {};
        i64 total;
        left.gradient = block_scan(level.gradient, total);
        left.hessian = block_scan(level.hessian, total);
        if (children.is_counted()) left.row_count = block_scan(level.row_count, total);
        double gain = has_level ? splitter.gain(left, gain_scale) : 0.0;
        if (gain > best_gain.gain) best_gain = {gain, from_highest * THREADS + threadIdx.x}, thread_best = {gain, left, key, BY_CATEGORY, from_highest};
    }
}

// Completes both children's histograms of one categorical feature of one task, so that a separate block can then search
// each child.
KERNEL __launch_bounds__(THREADS) subtract_category_histograms(const __grid_constant__ TreeContext context, const DeviceTask* tasks) {
    begin_timed_phase(context.clock, SPLIT);
    u32 position = context.category_features[blockIdx.x];
    DeviceTask task = tasks[blockIdx.y];
    if (!(task.flags & USES_SUBTRACTION) || !has_work(context, task) || !tree_may_use(context, task.tree, position)) return;
    Children(context, task).subtract_all(context.features[position], threadIdx.x, THREADS);
}

// One block handles one categorical feature of one child.
KERNEL __launch_bounds__(THREADS) split_categories(const __grid_constant__ TreeContext context, const DeviceTask* tasks) {
    u32 position = context.category_features[blockIdx.x / 2], side = blockIdx.x % 2;
    DeviceTask task = tasks[blockIdx.y];
    if ((task.depth == 0 && side == 1) || !has_work(context, task) || !tree_may_use(context, task.tree, position)) return;
    Feature feature = context.features[position];
    Children children(context, task);
    BestGain best_gain = {0.0, threadIdx.x};
    SplitCandidate thread_best = {};
    // With few levels, try each one against the rest. Every bin but the one for missing values is a level.
    if (feature.bin_count - 1 <= context.rules.max_one_hot) {
        Splitter splitter = children.splitter(side);
        for (u32 bin = threadIdx.x; bin < feature.bin_count; bin += THREADS) {
            Sum level = children.read(side, feature.first_bin + bin);
            double gain = splitter.gain(level);
            if (gain > best_gain.gain) best_gain = {gain, bin}, thread_best = {gain, level, /* last_key_or_index */ bin, BY_CATEGORY, /* from_highest */ 0};
        }
    } else {
        find_best_category_set(children, side, feature, best_gain, thread_best);
    }
    // Only the thread that found the block's best split writes it.
    if (best_gain.best_in_block().split_id == best_gain.split_id) candidate_of(context, blockIdx.y, side, position) = thread_best;
}

// Writes the bitset of the bins that go left, by computing the levels' sort keys again. `best.last_key_or_index` is the
// key of the last level in the set, counting from the lowest or the highest end. For a one-versus-rest split it is the
// one level's bin instead.
INLINE void write_category_set(const Children& children, u32 side, const Feature& feature, const SplitCandidate& best, u32* set) {
    const TreeContext& context = children.context;
    Splitter splitter = children.splitter(side);
    LevelRanker ranker(splitter, context.gradient_scales[children.task.tree], feature.bin_count, [&](u32 bin) { return children.read(side, feature.first_bin + bin); });
    for (u32 bin = threadIdx.x; bin < 32 * context.category_set_words; bin += THREADS) {
        bool is_in_left_set = bin == best.last_key_or_index;
        if (feature.bin_count - 1 > context.rules.max_one_hot) {
            Sum level = bin < feature.bin_count ? children.read(side, feature.first_bin + bin) : Sum{};
            is_in_left_set = ranker.is_eligible(level) &&
                        (best.from_highest ? ranker.key(level, bin) >= best.last_key_or_index : ranker.key(level, bin) <= best.last_key_or_index);
        }
        u32 word = __ballot_sync(FULL_WARP_MASK, is_in_left_set);
        if (lane() == 0) set[bin / 32] = word;
    }
}

// Picks each child's best feature and writes its node. One block handles one child, and `blockIdx.x` is its side.
KERNEL __launch_bounds__(THREADS) choose_splits(const __grid_constant__ TreeContext context, const DeviceTask* tasks) {
    u32 side = blockIdx.x;
    DeviceTask task = tasks[blockIdx.y];
    if (!creates_node(task, side)) return;
    SplitChoice choice(context, task, blockIdx.y, side);
    BestGain best_gain = choice.best_of_candidates(threadIdx.x, THREADS).best_in_block();
    // `category_set_words` is 0 if there are no categorical features.
    if (context.category_set_words > 0 && best_gain.gain > 0.0) {
        u32 best_position = best_gain.split_id;
        Feature feature = context.features[best_position];
        SplitCandidate best = candidate_of(context, blockIdx.y, side, best_position);
        if (feature.is_category) write_category_set(choice.children, side, feature, best, category_set(context, task.first_child_id + side));
    }
    if (warp() == 0) choice.write_node(best_gain);
}

// Turns nodes into leaves, although a split was found for them.
KERNEL make_leaves(TreeContext context, const u32* node_ids, u32 count) {
    if (grid_thread() < count) context.nodes[node_ids[grid_thread()]].bin_and_flags &= ~HAS_SPLIT;
}
