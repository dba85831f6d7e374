// Decides which features a node may split on, under interaction constraints and column sampling by node. Mirrors
// src/engine/trees/constraints.rs.
//
// These checks run only for a candidate that would otherwise be the best so far. So the histogram scans ignore them,
// and a node needs no list of allowed features.
#pragma once
#include "random.cuh"
#include "context.cuh"

// Whether a node that `task` creates may split on `feature`. One interaction group must contain that feature and the
// split features of all the node's ancestors. The parent's own feature is always allowed.
INLINE bool interaction_is_allowed(const TreeContext& context, const DeviceTask& task, u32 feature) {
    // Each feature has a bitset, `word_count` u64s long, of the interaction groups that it belongs to.
    u32 word_count = context.constraints.interaction_set_words;
    if (word_count == 0 || task.depth == 0 || context.nodes[task.parent].feature == feature) return true;
    for (u32 word = 0; word < word_count; word++) {
        const u64* interaction_groups = context.constraints.interaction_groups + word;
        u64 common_groups = interaction_groups[(u64)feature * word_count];
        // Walks up to the root.
        for (u32 id = task.parent, depth = task.depth; depth > 0 && common_groups != 0; id = context.nodes[id].inherited.parent, depth--) {
            common_groups &= interaction_groups[(u64)context.nodes[id].feature * word_count];
        }
        if (common_groups != 0) return true;
    }
    return false;
}

// The score by which a feature's best split competes: its `gain`, or 0 if interaction constraints forbid the feature.
// If the node did not sample the feature, the score is a random subnormal number, so the feature wins only if no
// sampled feature can split. `gain` must be above 0, and the result never exceeds it.
INLINE double constrained_gain(const TreeContext& context, const DeviceTask& task, u64 node_random_stream, u32 feature, double gain) {
    if (!interaction_is_allowed(context, task, feature)) return 0.0;
    // A node samples a feature if its random number is at most the threshold, so ~0 means that it samples them
    // all.
    if (context.constraints.node_colsample_threshold == ~0ull) return gain;
    // `draw` gives the random number at an index of a stream. The index here is the feature's data set column.
    u64 random_bits = draw(node_random_stream, context.features[feature].column);
    // The shift clears a double's sign and exponent, and the lowest bit keeps it above 0.
    return random_bits <= context.constraints.node_colsample_threshold ? gain : __longlong_as_double(~random_bits >> 12 | 1);
}
