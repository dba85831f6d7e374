// Picks the best of a new node's candidate splits, of which each feature has one, and writes the node. A task expands
// one node into two children, or starts one root. `side` is 0 for the left child or a root, and 1 for the right child.
#pragma once
#include "random_splits.cuh"
#include "splitter.cuh"

// Whether a task writes a node on this side.
INLINE bool creates_node(const DeviceTask& task, u32 side) { return !(task.flags & IDLE) & ((task.depth > 0) | (side == 0)); }

// The choice of one new node's split. The constructor loads all that depends only on the task, so that the latencies of
// those loads overlap.
struct SplitChoice {
    const TreeContext& context;
    Children children;
    u32 task_index, side;
    u64 node_random_stream;
    // False if the task's parent turned out to have no split.
    bool task_has_work;
    Splitter splitter;

    INLINE SplitChoice(const TreeContext& context, const DeviceTask& task, u32 task_index, u32 side)
        : context(context), children(context, task), task_index(task_index), side(side),
          node_random_stream(children.node_random_stream(side)), task_has_work(has_work(context, task)), splitter(children.splitter(side)) {}

    // The best of the candidates at the indices `first`, `first + stride` and so on, after random noise and constraints
    // are applied. Its `split_id` is the feature's position in `context.features`.
    INLINE BestGain best_of_candidates(u32 first, u32 stride) const {
        const DeviceTask& task = children.task;
        double noise_scale = context.rules.random_strength;
        if (noise_scale > 0.0) noise_scale *= splitter.gradient_variance(context.gradient_scales[task.tree]);
        BestGain best_gain = {0.0, first};
        for (u32 index = first; task_has_work && index < candidate_count(context); index += stride) {
            u32 position = candidate_feature(context, task_index, side, index);
            // The gain is 0 if column sampling left the feature out of the tree. This uses a mask rather than a branch,
            // so that the two loads overlap.
            i64 sampled_mask = -(i64)tree_may_use(context, task.tree, position);
            double gain = __longlong_as_double(__double_as_longlong(candidates_of(context, task_index, side)[index].gain) & sampled_mask);
            if (noise_scale > 0.0 && gain > 0.0) gain += noise_scale * gain_noise(node_random_stream, context.features[position].column);
            if (gain > best_gain.gain) gain = constrained_gain(context, task, node_random_stream, position, gain);
            if (gain > best_gain.gain) best_gain = {gain, position};
        }
        return best_gain;
    }

    // Writes the node, which has no split if the gain of `best_gain` is 0. Every lane of one warp must call it.
    // Returns the split's gain, or 0.
    INLINE double write_node(BestGain best_gain) const {
        const DeviceTask& task = children.task;
        Node* node = context.nodes + task.first_child_id + side;
        if (!task_has_work) {
            if (lane() == 0) *node = {};
            return 0.0;
        }
        SplitCandidate best = {};
        Feature feature = {};
        if (best_gain.gain > 0.0) best = candidate_of(context, task_index, side, best_gain.split_id), feature = context.features[best_gain.split_id];

        // Three lanes compute the values of the node and of its two children at the same time.
        Sum sum = splitter.node_sum, right_sum = sum - best.left_sum;
        float value = splitter.value(lane() == 0 ? sum : lane() == 1 ? best.left_sum : right_sum);
        float left_value = __shfl_sync(FULL_WARP_MASK, value, 1), right_value = __shfl_sync(FULL_WARP_MASK, value, 2);
        if (lane() != 0) return best.gain;
        // With subtraction, only the lighter child's histogram (by hessian sum) was built from rows.
        u32 bin_and_flags = task.flags & USES_SUBTRACTION && side != children.lighter_side ? SUBTRACTED : BUILT_FROM_ROWS;
        if (best_gain.gain > 0.0) bin_and_flags |= best.bin_and_flags | HAS_SPLIT | (feature.bin_index_bytes == 2 ? TWO_BYTE_BINS : 0);
        *node = {feature.packed_bin_address, bin_and_flags, /* first_child_id */ 0, value,
                 /* child_values */ {left_value, right_value},
                 /* child_weights */ {(float)splitter.weight(best.left_sum), (float)splitter.weight(right_sum)},
                 /* feature */ best_gain.split_id, (float)splitter.weight(sum), best.gain, sum, best.left_sum,
                 /* inherited */ {node_random_stream, task.parent, task.depth, {splitter.bounds.low, splitter.bounds.high}}};
        if (task.depth > 0 && side == 0) context.nodes[task.parent].first_child_id = task.first_child_id;
        return best.gain;
    }
};
