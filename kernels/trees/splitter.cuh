// Split gains, leaf values and the ranking of category levels. Mirrors src/engine/trees/splitter.rs, operation for
// operation.
#pragma once
#include "constraints.cuh"
#include "math.cuh"

// The exponents of the powers of two that turn a tree's gradients and hessians into fixed point.
struct FixedPointShifts {
    int gradient, hessian;
};

// Scores the splits of one node. A `weight` is a sum of hessians, and a `step` is a leaf value before the learning
// rate. A node's score is G² / (H + λ), and a split's gain is its children's scores minus its parent's. `rules` are the
// settings that decide a split.
struct Splitter {
    const Rules& rules;
    // The real value that the fixed-point integer 1 stands for.
    double gradient_unit, hessian_unit;
    Sum node_sum;
    Bounds<double> bounds;
    // Whether steps may have to be clamped to `bounds`, which needs the slower gain formula.
    bool is_bounded;
    // The node's own score, and the gain that a split must exceed. The latter includes an allowance for rounding error.
    double unsplit_score, min_gain;

    INLINE Splitter(const Rules& rules, FixedPointShifts shifts, Sum node_sum, Bounds<double> bounds, bool is_bounded)
        : rules(rules), gradient_unit(power_of_two(-shifts.gradient)), hessian_unit(power_of_two(-shifts.hessian)), node_sum(node_sum),
          bounds(bounds), is_bounded(is_bounded), unsplit_score(0.0) {
        if (node_sum.hessian > 0) unsplit_score = is_bounded ? score_of_step(node_sum, step(node_sum)) : thresholded_gradient(node_sum) * thresholded_gradient(node_sum) / (weight(node_sum) + rules.l2);
        min_gain = rules.min_gain + fabs(unsplit_score) * MIN_RELATIVE_GAIN;
    }

    INLINE double weight(Sum sum) const { return (double)sum.hessian * hessian_unit; }
    INLINE double gradient(Sum sum) const { return (double)sum.gradient * gradient_unit; }
    // The magnitude of the gradient sum after L1 soft thresholding.
    INLINE double thresholded_gradient(Sum sum) const {
        double magnitude = fabs(gradient(sum)) - rules.l1;
        return magnitude > 0.0 ? magnitude : 0.0;
    }

    // The variance of the tree's gradients, per unit of hessian.
    INLINE double gradient_variance(const GradientScale& gradient_scale) const {
        // `SQUARE_SHIFT` low bits were dropped from each gradient before it was squared. Adding 1 keeps the variance
        // above 0.
        double shifted_unit = gradient_unit * (1 << SQUARE_SHIFT);
        return (double)(gradient_scale.squared_gradient_sum + 1) * shifted_unit * shifted_unit / weight(gradient_scale.root_sum);
    }

    INLINE bool meets_child_minimums(Sum child) const {
        return child.hessian > 0 && weight(child) >= rules.min_child_weight && child.row_count >= rules.min_child_rows;
    }

    // The gain of a split times `gain_scale`, or 0 if the split is not valid. `monotone_direction` is the feature's
    // monotone constraint: 1, −1, or 0 for none.
    INLINE double gain(Sum left, double gain_scale = 1.0, int monotone_direction = 0) const {
        Sum right = node_sum - left;
        if (!meets_child_minimums(left) || !meets_child_minimums(right)) return 0.0;
        double score;
        if (is_bounded) {
            double left_step = step(left), right_step = step(right);
            if ((double)monotone_direction * (right_step - left_step) < 0.0) return 0.0;
            score = score_of_step(left, left_step) + score_of_step(right, right_step);
        } else {
            double left_hessian = weight(left) + rules.l2, right_hessian = weight(right) + rules.l2;
            // The two scores are put over a common denominator, since most GPUs divide doubles slowly.
            score = (thresholded_gradient(left) * thresholded_gradient(left) * right_hessian + thresholded_gradient(right) * thresholded_gradient(right) * left_hessian) / (left_hessian * right_hessian);
        }
        double gain = (score - unsplit_score) * gain_scale;
        return gain > min_gain ? gain : 0.0;
    }

    INLINE double step(Sum sum) const {
        return clamp_to((sum.gradient > 0 ? -thresholded_gradient(sum) : thresholded_gradient(sum)) / (weight(sum) + rules.l2), bounds.low, bounds.high);
    }

    // Twice the decrease in the regularised second-order loss when a leaf with this sum takes this step.
    INLINE double score_of_step(Sum sum, double step) const {
        double linear_term = gradient(sum) * step + rules.l1 * fabs(step);
        return -2.0 * linear_term - (weight(sum) + rules.l2) * step * step;
    }

    // The leaf value: the step times the learning rate. It is never −0.
    INLINE float value(Sum sum) const {
        if (sum.hessian <= 0) return 0.0f;
        float value = (float)(step(sum) * rules.learning_rate);
        return value == 0.0f ? 0.0f : value;
    }
};

// Orders the levels of a categorical feature in one node, whose hessian sum must be above zero.
// src/engine/trees/splitter.rs explains the statistics and the constants.
//
// A level is *small* if its weight is under `credible_weight`. Its mean gradient may then be noise, so it is trusted
// only if it passes a significance test. There is a test for a single level, and a *joint* test for all the small
// levels together.
struct LevelRanker {
    const Splitter& splitter;
    // An average row's weight, the variance of the tree's gradients per unit of weight, and the node's mean gradient.
    double mean_row_weight, gradient_variance, mean_gradient;
    // Unless it is statistically significant, a level needs `min_level_weight` to be in a split's category set, and
    // `credible_weight` to be ordered by its own mean gradient.
    double credible_weight, min_level_weight;
    // For the test of a single level: the largest gradient variance that the node could have, and the weight of
    // imaginary extra rows that the test adds to the level, which make it stricter.
    double max_node_variance, extra_weight;
    bool small_levels_are_significant;

    // Every thread of the block must take part. `read(bin)` gives the node's sum in one of the feature's `bin_count`
    // bins.
    template <class Read> INLINE LevelRanker(const Splitter& splitter, const GradientScale& gradient_scale, u32 bin_count, Read read) : splitter(splitter) {
        double root_weight = splitter.weight(gradient_scale.root_sum);
        mean_row_weight = root_weight / (double)gradient_scale.observation_count;
        gradient_variance = splitter.gradient_variance(gradient_scale);
        mean_gradient = splitter.gradient(splitter.node_sum) / splitter.weight(splitter.node_sum);
        credible_weight = splitter.rules.credible_rows * mean_row_weight, min_level_weight = splitter.rules.min_category_rows * mean_row_weight;
        max_node_variance = extra_weight = 0.0, small_levels_are_significant = false;
        if (splitter.rules.tests_small_levels) test_small_levels(root_weight, bin_count, read);
    }

    // The joint test: a chi-squared test of whether the small levels differ from the node's mean by more than chance.
    // It also sets the two inputs of the test of a single level.
    template <class Read> INLINE void test_small_levels(double root_weight, u32 bin_count, Read read) {
        max_node_variance = gradient_variance * root_weight / splitter.weight(splitter.node_sum);
        u64 small_level_count = 0, scaled_chi_squared = 0;
        Sum small_levels_sum = {};
        for (u32 bin = threadIdx.x; bin < bin_count; bin += THREADS) {
            Sum level = read(bin);
            double weight = splitter.weight(level);
            if (level.hessian > 0 && weight < credible_weight) {
                small_level_count += 1;
                small_levels_sum.hessian += level.hessian;
                scaled_chi_squared += (u64)(fmin(excess_gradient(level) * excess_gradient(level) / (weight * gradient_variance), MAX_JOINT_TEST_TERM) * CHI_SQUARED_SCALE);
            }
        }
        // Every thread gets the same count, so all of them take the same branch.
        small_level_count = block_sum(small_level_count);
        if (small_level_count > 0) {
            scaled_chi_squared = block_sum(scaled_chi_squared);
            small_levels_sum.hessian = block_sum(small_levels_sum.hessian);
            double level_count = (double)small_level_count, mean_size_fraction = splitter.weight(small_levels_sum) / (level_count * credible_weight);
            // The test is stricter for lighter levels, and for more levels, as in a column of ids. At a strictness of
            // 0, the statistic need only exceed the mean that noise would give it, which is `level_count`. At 1 the
            // full test applies, and it allows for a node that holds all of the root's variance.
            double strictness = fmin(fmax(2.0 * (SIZE_FRACTION_AT_ZERO_STRICTNESS - mean_size_fraction), level_count / LEVEL_COUNT_AT_FULL_STRICTNESS), 1.0);
            double variance_inflation = 1.0 + (root_weight / splitter.weight(splitter.node_sum) - 1.0) * strictness;
            double surplus_over_noise = (double)scaled_chi_squared / CHI_SQUARED_SCALE / variance_inflation - level_count;
            // Under noise, the statistic's standard deviation is sqrt(2 × `level_count`). The full test also requires
            // more than the cap on one level's term, so that one level alone cannot pass it.
            small_levels_are_significant = surplus_over_noise > strictness * fmax(JOINT_TEST_Z_SCORE * sqrt(2.0 * level_count), MAX_JOINT_TEST_TERM);
        }
        // The more small levels there are, the more extra rows the test of a single level adds, up to
        // `credible_weight`.
        extra_weight = credible_weight - min_level_weight + min_level_weight * fmin((double)small_level_count / LEVEL_COUNT_AT_FULL_EXTRA_WEIGHT, 1.0);
    }

    // How far a level's gradient sum is from what the node's mean would give it.
    INLINE double excess_gradient(Sum level) const { return splitter.gradient(level) - mean_gradient * splitter.weight(level); }
    // Whether the small levels passed the joint test, or this level passes the test of a single level.
    INLINE bool is_significant(Sum level) const {
        double weight = splitter.weight(level);
        return small_levels_are_significant || (splitter.rules.tests_small_levels && weight >= MIN_SIGNIFICANT_ROWS * mean_row_weight &&
                                                excess_gradient(level) * excess_gradient(level) >= SIGNIFICANT_CHI_SQUARED * max_node_variance * (weight + extra_weight));
    }
    // Whether the level may be in a split's category set.
    INLINE bool is_eligible(Sum level) const { return level.hessian > 0 && (splitter.weight(level) >= min_level_weight || is_significant(level)); }
    // Whether the level is ordered by its own mean gradient. Otherwise it is taken to have the node's mean.
    INLINE bool is_trusted(Sum level) const {
        double weight = splitter.weight(level);
        return is_significant(level) || weight >= credible_weight || excess_gradient(level) * excess_gradient(level) >= SIGNIFICANT_CHI_SQUARED * gradient_variance * (weight + credible_weight);
    }
    // The sort key. Its high 32 bits sort like the level's smoothed mean gradient, and its low 32 bits are the bin.
    INLINE u64 key(Sum level, u32 bin) const {
        double smoothed_mean = excess_gradient(level) / (splitter.weight(level) + splitter.rules.category_smoothing * mean_row_weight);
        return (u64)rank_key(is_trusted(level) ? (float)smoothed_mean : 0.0f) << 32 | bin;
    }
    // The level's term of the chi-squared statistic, times `CHI_SQUARED_SCALE` so that terms can be summed as integers.
    // An untrusted level gets 1, which is what noise gives on average.
    INLINE u64 scaled_chi_squared_term(Sum level) const {
        if (!is_trusted(level)) return (u64)CHI_SQUARED_SCALE;
        return (u64)fmin(excess_gradient(level) * excess_gradient(level) / (splitter.weight(level) * gradient_variance) * CHI_SQUARED_SCALE, MAX_SCALED_CHI_SQUARED_TERM);
    }
};

// The one or two nodes that a task creates, with their sums and their histograms. A task expands one node into two
// children, or starts one root, in which case its `depth` is 0.
struct Children {
    const TreeContext& context;
    DeviceTask task;
    // `count` is 1 for a root and otherwise 2. `lighter_side` is the side of the child with the smaller sum of
    // hessians. Side 0 is left, and side 1 is right.
    u32 count, lighter_side;
    Sum left_sum, right_sum;
    FixedPointShifts shifts;
    bool counts_rows;

    INLINE Children(const TreeContext& context, const DeviceTask& task) : Children(context, task, context.rules.min_child_rows > 0) {}

    // When `counts_rows` is a compile-time constant, the unused loads and stores are compiled out.
    INLINE Children(const TreeContext& context, const DeviceTask& task, bool counts_rows)
        : context(context), task(task), counts_rows(counts_rows) {
        // There are no branches here, so that the latencies of all the loads overlap.
        const GradientScale& gradient_scale = context.gradient_scales[task.tree];
        const Node& parent = context.nodes[task.parent];
        bool is_root = task.depth == 0;
        Sum parent_sum = *(is_root ? &gradient_scale.root_sum : &parent.sum);
        left_sum = *(is_root ? &gradient_scale.root_sum : &parent.left_sum);
        if (!counts_rows) parent_sum.row_count = left_sum.row_count = 0;
        right_sum = parent_sum - left_sum;
        count = is_root ? 1 : 2, lighter_side = !is_root & (right_sum.hessian <= left_sum.hessian);
        shifts = {fixed_point_shift(gradient_scale, 0), fixed_point_shift(gradient_scale, 1)};
    }

    INLINE bool is_counted() const { return counts_rows; }
    // The buffer that holds the child's histogram.
    INLINE i64* slot(u32 side) const { return in_global_memory(side ? task.slots[1] : task.slots[0]); }
    INLINE Splitter splitter(u32 side) const { return splitter(side, context.constraints.has_leaf_bounds); }

    // When `is_bounded` is a compile-time constant, the unused arithmetic is compiled out.
    INLINE Splitter splitter(u32 side, bool is_bounded) const {
        Bounds<double> bounds = {-context.constraints.max_delta_step, context.constraints.max_delta_step};
        if (is_bounded && task.depth > 0) {
            const Node& node = context.nodes[task.parent];
            Splitter parent(context.rules, shifts, node.sum, Bounds<double>::from_limits(node.inherited.bounds), /* is_bounded */ true);
            bounds = parent.bounds.narrow((parent.step(left_sum) + parent.step(right_sum)) * 0.5, monotone_direction_of(context, node.feature), side);
        }
        return Splitter(context.rules, shifts, side ? right_sum : left_sum, bounds, is_bounded);
    }

    // The child's own stream of random numbers, for column sampling and randomised splits. It is derived from its
    // parent's.
    INLINE u64 node_random_stream(u32 side) const {
        const u64* parent_rng = task.depth == 0 ? &context.round_seeds->node_rng : &context.nodes[task.parent].inherited.random_stream;
        return fork_random_stream(*parent_rng, task.depth == 0 ? task.tree : side);
    }

    // A slot holds a (gradient, hessian) pair for every bin, followed by the row counts if rows are counted.
    INLINE Sum read(u32 side, u32 bin) const {
        longlong2 pair = ((const longlong2*)slot(side))[bin];
        return {pair.x, pair.y, is_counted() ? slot(side)[2ull * context.bin_count + bin] : 0};
    }

    INLINE void write(u32 side, u32 bin, Sum sum) const {
        ((longlong2*)slot(side))[bin] = make_longlong2(sum.gradient, sum.hessian);
        if (is_counted()) slot(side)[2ull * context.bin_count + bin] = sum.row_count;
    }

    // Histogram subtraction. On entry, `first` is the parent's bin and `second` is the lighter child's. On return
    // they are the left and right children's bins, which are also written to the slots if `writes_slots` is set.
    INLINE void subtract(u32 bin, Sum& first, Sum& second, bool writes_slots) const {
        if (!(task.flags & USES_SUBTRACTION)) return;
        Sum built_sum = second, subtracted_sum = first - second;
        first = lighter_side == 0 ? built_sum : subtracted_sum;
        second = lighter_side == 0 ? subtracted_sum : built_sum;
        if (writes_slots) write(0, bin, first);
        if (writes_slots && lighter_side == 0) write(1, bin, second);
    }

    // Subtracts and writes one thread's part of a feature's bins: the one at `thread_offset`, and every `stride`th
    // after it.
    INLINE void subtract_all(const Feature& feature, u32 thread_offset, u32 stride) const {
        for (u32 bin = feature.first_bin + thread_offset; bin < feature.first_bin + feature.bin_count; bin += stride) {
            Sum first = read(0, bin), second = read(1, bin);
            subtract(bin, first, second, /* writes_slots */ true);
        }
    }
};

// The `split_id` of a numeric split whose last left bin is `bin`. Ties in gain then go to the lowest bin, and next to
// sending missing values right.
INLINE u32 threshold_split_id(u32 bin, u32 missing_left) { return 2 * bin + missing_left; }
INLINE u32 threshold_bin(u32 split_id) { return split_id / 2; }
INLINE u32 sends_missing_left(u32 split_id) { return split_id % 2; }

// An argmax reduction: the highest gain wins, and ties go to the lowest `split_id`. The caller chooses how to number
// its splits, and no two threads may have the same number.
struct BestGain {
    double gain;
    u32 split_id;

    INLINE BestGain best_in_warp() const {
        BestGain best = *this;
        for (int distance = 16; distance > 0; distance >>= 1) {
            BestGain other = {__shfl_xor_sync(FULL_WARP_MASK, best.gain, distance), __shfl_xor_sync(FULL_WARP_MASK, best.split_id, distance)};
            if (other.gain > best.gain || (other.gain == best.gain && other.split_id < best.split_id)) best = other;
        }
        return best;
    }

    INLINE BestGain best_in_block() const {
        __shared__ BestGain warp_bests[THREADS / 32];
        BestGain best = best_in_warp();
        __syncthreads();
        if (lane() == 0) warp_bests[warp()] = best;
        __syncthreads();
        return warp_bests[lane() % (THREADS / 32)].best_in_warp();
    }
};
