// Helpers shared by the tree kernels: indexing into the structs of shared.cuh, and routing a row through a split.
//
// Trees grow in steps. A step is a batch of tasks, and a task expands one node into two children, or starts one root. A
// task's `depth` is that of the nodes that it creates, so it is 0 for a root. A page is a range of the table's rows,
// and a group is a few features whose bin indices are stored together, row by row. A `side` is 0 for the left child and
// 1 for the right.
#pragma once
#include "clock.cuh"

INLINE bool is_zero(Sum sum) { return (sum.gradient | sum.hessian | sum.row_count) == 0; }
INLINE Sum operator+(Sum a, Sum b) { return {a.gradient + b.gradient, a.hessian + b.hessian, a.row_count + b.row_count}; }
INLINE Sum operator-(Sum a, Sum b) { return {a.gradient - b.gradient, a.hessian - b.hessian, a.row_count - b.row_count}; }

// The exponent of the power of two that turns gradients (channel 0) or hessians (channel 1) into fixed point. Mirrors
// `GradientScale::scale_exponents`. The largest magnitude of any row must fit in 30 bits, and a typical one (the
// largest in a small sample of rows) in 23. The cap of 120 keeps the power of two within a float.
INLINE int fixed_point_shift(const GradientScale& gradient_scale, int channel) {
    // The magnitudes are held as the bits of floats, so `(bits >> 23) - 127` is the exponent.
    int shift_for_largest = 29 - ((int)(gradient_scale.max_magnitude_bits[channel] >> 23) - 127);
    int shift_for_typical = 22 - ((int)(gradient_scale.typical_magnitude_bits[channel] >> 23) - 127);
    return min(min(shift_for_largest, shift_for_typical), 120);
}

// The minimum and maximum value that a node may take.
template <class T> struct Bounds {
    T low, high;

    INLINE static Bounds from_limits(const T (&limits)[2]) { return {limits[0], limits[1]}; }

    // The bounds of one child. If the split's feature has a monotone constraint, neither child may cross `middle`.
    // `monotone_direction` is 1, -1, or 0 for no constraint.
    INLINE Bounds narrow(T middle, int monotone_direction, u32 side) const {
        if (monotone_direction == 0) return *this;
        return (monotone_direction > 0) == (side == 0) ? Bounds{low, middle} : Bounds{middle, high};
    }
};

// The side of the child with the smaller sum of hessians. Its histogram is built from rows, and its sibling's by
// subtraction.
INLINE u32 lighter_side(const Node& node) { return node.sum.hessian - node.left_sum.hessian <= node.left_sum.hessian; }

// A split's `bin_and_flags` has the last bin that goes left in its low 16 bits, and flags such as `MISSING_LEFT` above.
INLINE u32 last_left_bin(u32 bin_and_flags) { return bin_and_flags & 0xffff; }

// Whether a numeric split sends a bin left. Bin 0 holds the missing values. If they go right, the subtraction wraps
// their bin around to the largest number.
INLINE bool is_below_threshold(u32 bin_and_flags, u32 bin) {
    u32 first_left_bin = bin_and_flags & MISSING_LEFT ? 0 : 1;
    return bin - first_left_bin < last_left_bin(bin_and_flags) + 1 - first_left_bin;
}

// `set` is a categorical split's bitset of the bins that go left.
INLINE bool is_in_set(const u32* set, u32 bin) { return set[bin / 32] >> bin % 32 & 1; }
INLINE bool goes_left(u32 bin_and_flags, const u32* set, u32 bin) { return bin_and_flags & BY_CATEGORY ? is_in_set(set, bin) : is_below_threshold(bin_and_flags, bin); }

INLINE u32 read_bin(u32 bin_and_flags, const u8* address) { return bin_and_flags & TWO_BYTE_BINS ? __ldg((const u16*)address) : __ldg(address); }

// An atomic add to a word of a slot, which is a buffer for one node's histogram. Kernels load the slots' pointers from
// memory, so the compiler cannot tell that they point to global memory. An ordinary atomic would wait for a reply, to
// learn whether it must be retried in shared memory.
INLINE void add_to_slot(i64* word, i64 value) {
    asm volatile("red.global.add.u64 [%0], %1;" : : "l"(__cvta_generic_to_global(word)), "l"(value));
}

// Tells the compiler that a pointer is to global memory, which makes loads and stores through it quicker.
template <class T> INLINE T* in_global_memory(T* pointer) {
    __builtin_assume(__isGlobal(pointer));
    return pointer;
}

// The time that a block takes to finish one node's histogram and start on another, measured in rows. Much of it is
// spent waiting for dependent loads. When work is divided among thread blocks, each node counts as this many extra rows,
// placed before its own.
constexpr u32 FLUSH_COST_ROWS = 3072;

// 1 if predictions must rise with the feature, -1 if they must fall, and otherwise 0.
INLINE int monotone_direction_of(const TreeContext& context, u32 feature) {
    return context.constraints.monotone_directions ? context.constraints.monotone_directions[feature] : 0;
}

INLINE bool tree_may_use(const TreeContext& context, u32 tree, u32 feature) { return context.feature_mask[(u64)tree * context.feature_count + feature]; }
INLINE u32* category_set(const TreeContext& context, u32 node) { return context.category_sets + (u64)node * context.category_set_words; }

// Whether a task has anything to do. Tasks are planned before the splits are known, so its parent may turn out to have
// no split. A step that the device plans has a fixed length, and is padded with `IDLE` tasks.
INLINE bool has_work(const TreeContext& context, const DeviceTask& task) {
    bool parent_has_split = context.nodes[task.parent].bin_and_flags & HAS_SPLIT;
    return (task.depth == 0) | (parent_has_split & !(task.flags & IDLE));
}

// Whether a step has only `IDLE` tasks. Those come last, so it is enough to test the first task.
INLINE bool is_idle_step(const DeviceTask* tasks) { return tasks[0].flags & IDLE; }

// Whether a task's parent has so few rows that, for each feature group, a single block builds a child's histogram. That
// block also clears the group's bins. See `PageView::single_block_row_limit`.
INLINE bool has_small_parent(const PageView& page, const DeviceTask& task) {
    uint2 range = task.depth == 0 ? make_uint2(0, page.row_count) : page.node_ranges[task.parent];
    return range.y - range.x < page.single_block_row_limit;
}

// A node has one candidate split for each dense feature, and then one for each thread block of `split_sparse`, which
// keeps the best of the sparse features that it scans.
INLINE u32 candidate_count(const TreeContext& context) { return context.dense_feature_count + context.sparse_block_count; }
INLINE SplitCandidate* candidates_of(const TreeContext& context, u32 task_index, u32 side) {
    return context.candidates + (u64)(2 * task_index + side) * candidate_count(context);
}

// The feature that a node's `index`-th candidate splits on, as an index into `context.features`.
INLINE u32 candidate_feature(const TreeContext& context, u32 task_index, u32 side, u32 index) {
    // A candidate from `split_sparse` stores its feature in `last_key_or_index`.
    return index < context.dense_feature_count ? index : candidates_of(context, task_index, side)[index].last_key_or_index;
}

// A dense feature's own candidate, or the candidate of the block that scans a sparse feature.
INLINE SplitCandidate& candidate_of(const TreeContext& context, u32 task_index, u32 side, u32 feature) {
    SplitCandidate* candidates = candidates_of(context, task_index, side);
    if (feature < context.dense_feature_count) return candidates[feature];
    // `SPARSE_LANES` threads scan each sparse feature, and the blocks take turns at `THREADS / SPARSE_LANES`
    // consecutive features.
    return candidates[context.dense_feature_count + (feature - context.dense_feature_count) / (THREADS / SPARSE_LANES) % context.sparse_block_count];
}

INLINE float row_weight(const LabelsView& labels, u32 row) { return labels.weights ? labels.weights[row] * labels.weight_scale : 1.0f; }

// A row's weight in fixed point: the scaled weight times 2^40, or 2^28 where rows have no weights.
INLINE u64 integer_weight(const LabelsView& labels, u32 row) {
    return labels.weights ? (u64)(row_weight(labels, row) * 1099511627776.0f) : 1 << 28;
}

// The start of a group's bin indices. A page stores one group after another, each with room for `padded_rows` rows.
INLINE u8* group_bins(const PageView& page, const Group& group) { return page.bins + (u64)group.preceding_bytes_per_row * page.padded_rows; }

// A feature's `packed_bin_address` packs three numbers: the bytes per row of the groups before its own, the offset of
// its bin index within a row of its group, and log2 of its group's bytes per row.
INLINE u32 preceding_group_bytes(u32 packed_bin_address) { return packed_bin_address >> 8; }
INLINE u32 byte_offset_in_group(u32 packed_bin_address) { return packed_bin_address >> 3 & 31; }
INLINE u32 log2_bytes_per_row(u32 packed_bin_address) { return packed_bin_address & 7; }

// The address of a feature's bin index in the page's first row.
INLINE u8* feature_bins(const PageView& page, u32 packed_bin_address) {
    return page.bins + (u64)preceding_group_bytes(packed_bin_address) * page.padded_rows + byte_offset_in_group(packed_bin_address);
}

// The buffer that holds the row ids of a tree's nodes at one depth. The ids alternate between two buffers from one
// depth to the next. A root has the round's row sample instead, which is null if rows are not sampled. Each of the
// trees that grow at the same time has its own pair of buffers, and `buffer_pair` says which.
INLINE u32* row_id_buffer(const PageView& page, const TreeContext& context, u32 buffer_pair, u32 depth) {
    return depth == 0 ? page.sampled_rows : page.row_ids + (u64)(depth % 2 * context.concurrent_trees + buffer_pair) * page.row_count;
}

INLINE u32* row_ids(const PageView& page, const TreeContext& context, u32 tree, u32 depth) {
    return row_id_buffer(page, context, tree % context.concurrent_trees, depth);
}
