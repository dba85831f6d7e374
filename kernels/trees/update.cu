// Adds the round's trees to the margins (the raw predictions). Each thread walks one row down one tree.
//
// Rows are read in their stored order, so one pass serves sampled, unsampled and validation rows alike, and rows need
// not be partitioned at a tree's last level. Loading a row's first bin index brings its whole 32-byte sector into the
// cache, where the loads at deeper nodes find it.
#include "sparse.cuh"

KERNEL __launch_bounds__(THREADS) add_trees(TreeContext context, PageView page) {
    begin_timed_phase(context.clock, UPDATE);
    u32 row = grid_thread();
    if (row >= page.row_count) return;
    // `blockIdx.y` is the tree's index in the round, and also the id of its root.
    float* margin = page.margins + (u64)blockIdx.y * page.row_count + row;
    float old_margin = *margin, value;
    for (u32 id = blockIdx.y;;) {
        // One load reads the node's first 16 bytes: `location` (of the feature's bin indices), `rule` (the threshold
        // and flags), `children` (the left child's id) and `value`.
        uint4 head = __ldg((const uint4*)(context.nodes + id));
        u32 location = head.x, rule = head.y, children = head.z;
        if (!(rule & SPLITS)) {
            value = __uint_as_float(head.w);
            break;
        }
        // The low three bits of `location` are log2 of the bytes from one row to the next.
        u32 bin = location == SPARSE_LOCATION ? sparse_bin(context, page, context.features[context.nodes[id].feature], row)
                                              : read_bin(rule, feature_bins(page, location) + ((u64)row << (location & 7)));
        u32 goes_right = !goes_left(rule, category_set(context, id), bin);
        // Children that are certain to be leaves have no entries in the node table, so their values are stored in the parent.
        if (children == 0) {
            value = __ldg(context.nodes[id].child_values + goes_right);
            break;
        }
        id = children + goes_right;
    }
    *margin = old_margin + value;
}

// `add_staged_trees` does the work of `add_trees` for small trees and short dense rows, which it first stages (copies)
// in shared memory. A warp's lanes are at different nodes and read different bytes of their rows. Through the L1 cache
// each such load takes a cycle for every cache line that it touches, and shared memory is several times quicker. One
// thread walks its row down all the trees.
constexpr u32 STAGED_BLOCK = 512;

// The fields of a node that are needed to walk down the tree.
struct alignas(8) StagedSplit {
    u32 rule;
    // The left child's id, which the right child's follows. 0 if the children are not in the node table.
    u16 children;
    // The byte offset of the split feature's bin index from the thread's first word in `StagedTrees::row_words`.
    u16 bin_offset;
};

struct StagedTrees {
    StagedSplit splits[MAX_STAGED_NODES];
    // The values of a node's left and right leaves, used if `children` is 0. A node with no split has its own value in
    // both.
    float2 values[MAX_STAGED_NODES];
    // Each thread has its own column, so there are no bank conflicts.
    u32 row_words[MAX_STAGED_ROW_BYTES / 4][STAGED_BLOCK];
};
static_assert(sizeof(StagedTrees) == 64 << 10, "the host launches the kernel with 64 KiB");

extern __shared__ StagedTrees staged[];

// Returns whether the node splits on a category or on two-byte bin indices.
INLINE bool stage_node(const Node& node, u32 id) {
    uint4 head = __ldg((const uint4*)&node);
    float2 child_values = __ldg((const float2*)node.child_values);
    // `row_byte` is the start of the feature's group in a row, plus the feature's byte within the group.
    u32 location = head.x, rule = head.y, row_byte = (location >> 8) + (location >> 3 & 31);
    float value = __uint_as_float(head.w);
    bool splits = rule & SPLITS;
    staged->splits[id] = splits ? StagedSplit{rule, (u16)head.z, (u16)(row_byte / 4 * sizeof(staged->row_words[0]) + row_byte % 4)} : StagedSplit{};
    staged->values[id] = splits ? child_values : make_float2(value, value);
    return splits && rule & (BY_CATEGORY | WIDE);
}

INLINE void stage_row(const TreeContext& context, const PageView& page, u32 group_count, u32 row) {
    for (u32 index = 0; index < group_count; index++) {
        // A group's `stride` is its bytes per row, and its `start` is the sum of the earlier groups' strides.
        u32 start = __ldg(&context.groups[index].start), stride = __ldg(&context.groups[index].stride);
        const u8* bins = page.bins + (u64)start * page.padded_rows + (u64)row * stride;
        auto store = [&](u32 word, u32 value) { staged->row_words[start / 4 + word][threadIdx.x] = value; };
        if (stride < 16) {
            u32 first = __ldg((const u32*)bins), last = __ldg((const u32*)(bins + stride - 4));
            store(0, first), store(stride / 4 - 1, last);
        } else {
            // If `stride` is 16, both loads read the same bytes.
            uint4 first = __ldg((const uint4*)bins), last = __ldg((const uint4*)(bins + stride - 16));
            store(0, first.x), store(1, first.y), store(2, first.z), store(3, first.w);
            if (stride == 32) store(4, last.x), store(5, last.y), store(6, last.z), store(7, last.w);
        }
    }
}

// The value that a tree gives the thread's staged row. With `ONLY_BYTE_THRESHOLDS`, every split must be a threshold on
// one-byte bin indices, and a step down the tree takes a third of the instructions.
template <bool ONLY_BYTE_THRESHOLDS> INLINE float staged_tree_value(const TreeContext& context, u32 tree) {
    const u8* row_bins = (const u8*)&staged->row_words[0][threadIdx.x];
    for (u32 id = tree;;) {
        StagedSplit split = staged->splits[id];
        u32 bin = !ONLY_BYTE_THRESHOLDS && split.rule & WIDE ? *(const u16*)(row_bins + split.bin_offset) : row_bins[split.bin_offset];
        // This is `is_below_threshold` negated, in the form that is shorter when every lane has a different rule.
        u32 goes_right = (bin > (split.rule & 0xffff)) | ((bin | (split.rule & MISSING_LEFT)) == 0);
        if (!ONLY_BYTE_THRESHOLDS && split.rule & BY_CATEGORY) goes_right = !is_in_set(category_set(context, id), bin);
        if (split.children == 0) return ((const float*)staged->values)[2 * id + goes_right];
        id = split.children + goes_right;
    }
}

KERNEL __launch_bounds__(STAGED_BLOCK, 3) add_staged_trees(TreeContext context, PageView page, u32 node_count, u32 group_count) {
    begin_timed_phase(context.clock, UPDATE, STAGED_BLOCK - 1);
    bool has_other_splits = false;
    for (u32 id = threadIdx.x; id < node_count; id += STAGED_BLOCK) has_other_splits |= stage_node(context.nodes[id], id);
    has_other_splits = __syncthreads_or(has_other_splits);
    for (u32 row = grid_thread(); row < page.row_count; row += grid_threads()) {
        float* margins = page.margins + row;
        float margin = *margins;
        stage_row(context, page, group_count, row);
        for (u32 tree = 0; tree < context.tree_count; tree++, margins += page.row_count) {
            float next_margin = tree + 1 < context.tree_count ? margins[page.row_count] : 0.0f;
            *margins = margin + (has_other_splits ? staged_tree_value<false>(context, tree) : staged_tree_value<true>(context, tree));
            margin = next_margin;
        }
    }
}
