// Which features a node may use. Mirrors src/trees/constraints.rs.
//
// Only a candidate that would otherwise lead is asked, so the scans know nothing of this, and a node
// keeps no list of features.
#pragma once
#include "random.cuh"
#include "context.cuh"

INLINE bool may_follow(const TreeContext& context, const DeviceTask& task, u32 feature) {
    u32 words = context.constraints.group_words;
    if (words == 0 || task.depth == 0 || context.nodes[task.parent].feature == feature) return true;
    for (u32 word = 0; word < words; word++) {
        const u64* groups = context.constraints.groups + word;
        u64 shared = groups[(u64)feature * words];
        for (u32 id = task.parent, depth = task.depth; depth > 0 && shared != 0; id = context.nodes[id].descent.parent, depth--) {
            shared &= groups[(u64)context.nodes[id].feature * words];
        }
        if (shared != 0) return true;
    }
    return false;
}

// Never more than `gain`, which is above 0.
INLINE double merit(const TreeContext& context, const DeviceTask& task, u64 path, u32 feature, double gain) {
    if (!may_follow(context, task, feature)) return 0.0;
    if (context.constraints.highest_draw == ~0ull) return gain;
    u64 drawn = draw(path, context.features[feature].column);
    return drawn <= context.constraints.highest_draw ? gain : __longlong_as_double(~drawn >> 12 | 1);
}
