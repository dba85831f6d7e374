// Adds the round's trees to the margins of a page (a range of rows). Each thread walks one row down one tree.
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
        // One load reads the node's first four fields, the last of which is its value.
        uint4 head = __ldg((const uint4*)(context.nodes + id));
        u32 packed_bin_address = head.x, bin_and_flags = head.y, first_child_id = head.z;
        if (!(bin_and_flags & HAS_SPLIT)) {
            value = __uint_as_float(head.w);
            break;
        }
        u32 bin = packed_bin_address == SPARSE_BIN_ADDRESS ? sparse_bin(context, page, context.features[context.nodes[id].feature], row)
                                                  : read_bin(bin_and_flags, feature_bins(page, packed_bin_address) + ((u64)row << log2_bytes_per_row(packed_bin_address)));
        u32 goes_right = !goes_left(bin_and_flags, category_set(context, id), bin);
        // Children that are certain to be leaves have no entries in `context.nodes`, so their values are stored in the
        // parent.
        if (first_child_id == 0) {
            value = __ldg(context.nodes[id].child_values + goes_right);
            break;
        }
        id = first_child_id + goes_right;
    }
    *margin = old_margin + value;
}

// `add_staged_trees` does the work of `add_trees` for small trees and short dense rows, which it first stages (copies)
// in shared memory. A warp's lanes are at different nodes and read different bytes of their rows. Through the L1 cache
// each such load takes a cycle for every cache line that it touches, and shared memory is several times quicker. One
// thread walks its row down all the trees.
constexpr u32 STAGED_THREADS = 512;

// The fields of a node that are needed to walk down the tree.
struct alignas(8) StagedSplit {
    u32 bin_and_flags;
    // The left child's id. The right child follows it. This is 0 if the children are leaves with no entries of their
    // own.
    u16 first_child_id;
    // The byte offset of the split feature's bin index from the thread's first word in `StagedTrees::row_words`.
    u16 bin_offset;
};

struct StagedTrees {
    StagedSplit splits[MAX_STAGED_NODES];
    // The values of a node's left and right leaves, used if `first_child_id` is 0. A node with no split has its own
    // value in both.
    float2 values[MAX_STAGED_NODES];
    // Each thread's row of bin indices. A thread has its own column of words, so there are no bank conflicts.
    u32 row_words[MAX_STAGED_ROW_BYTES / 4][STAGED_THREADS];
};
static_assert(sizeof(StagedTrees) == 64 << 10, "the host launches the kernel with 64 KiB");

extern __shared__ StagedTrees staged[];

// Copies a node to shared memory. Returns whether it splits on a category or on two-byte bin indices.
INLINE bool stage_node(const Node& node, u32 id) {
    // `head` is the node's `packed_bin_address`, `bin_and_flags`, `first_child_id` and `value`.
    uint4 head = __ldg((const uint4*)&node);
    float2 child_values = __ldg((const float2*)node.child_values);
    // A staged row has its feature groups one after another, and `row_byte` is the feature's offset in it.
    u32 packed_bin_address = head.x, bin_and_flags = head.y, row_byte = preceding_group_bytes(packed_bin_address) + byte_offset_in_group(packed_bin_address);
    float value = __uint_as_float(head.w);
    bool has_split = bin_and_flags & HAS_SPLIT;
    staged->splits[id] = has_split ? StagedSplit{bin_and_flags, (u16)head.z, (u16)(row_byte / 4 * sizeof(staged->row_words[0]) + row_byte % 4)} : StagedSplit{};
    staged->values[id] = has_split ? child_values : make_float2(value, value);
    return has_split && bin_and_flags & (BY_CATEGORY | TWO_BYTE_BINS);
}

// Copies a row's bin indices to the thread's column of `row_words`. Features are stored in groups, and each group has
// 4, 8, 16 or 32 bytes for a row.
INLINE void stage_row(const TreeContext& context, const PageView& page, u32 group_count, u32 row) {
    for (u32 index = 0; index < group_count; index++) {
        u32 preceding_bytes_per_row = __ldg(&context.groups[index].preceding_bytes_per_row), bytes_per_row = __ldg(&context.groups[index].bytes_per_row);
        const u8* bins = page.bins + (u64)preceding_bytes_per_row * page.padded_rows + (u64)row * bytes_per_row;
        auto store = [&](u32 word, u32 value) { staged->row_words[preceding_bytes_per_row / 4 + word][threadIdx.x] = value; };
        if (bytes_per_row < 16) {
            u32 first = __ldg((const u32*)bins), last = __ldg((const u32*)(bins + bytes_per_row - 4));
            store(0, first), store(bytes_per_row / 4 - 1, last);
        } else {
            // If `bytes_per_row` is 16, both loads read the same bytes.
            uint4 first = __ldg((const uint4*)bins), last = __ldg((const uint4*)(bins + bytes_per_row - 16));
            store(0, first.x), store(1, first.y), store(2, first.z), store(3, first.w);
            if (bytes_per_row == 32) store(4, last.x), store(5, last.y), store(6, last.z), store(7, last.w);
        }
    }
}

// The value that a tree gives the thread's staged row. With `ONLY_BYTE_THRESHOLDS`, every split must be a threshold on
// one-byte bin indices, and a step down the tree takes under half the instructions.
template <bool ONLY_BYTE_THRESHOLDS> INLINE float staged_tree_value(const TreeContext& context, u32 tree) {
    const u8* row_bins = (const u8*)&staged->row_words[0][threadIdx.x];
    for (u32 id = tree;;) {
        StagedSplit split = staged->splits[id];
        u32 bin = !ONLY_BYTE_THRESHOLDS && split.bin_and_flags & TWO_BYTE_BINS ? *(const u16*)(row_bins + split.bin_offset) : row_bins[split.bin_offset];
        // A row goes right if its bin is past the threshold, or if it is missing (bin 0) and missing values do not go
        // left. This is `is_below_threshold` negated, in the form that is shorter when every lane has a different
        // split.
        u32 goes_right = (bin > last_left_bin(split.bin_and_flags)) | ((bin | (split.bin_and_flags & MISSING_LEFT)) == 0);
        if (!ONLY_BYTE_THRESHOLDS && split.bin_and_flags & BY_CATEGORY) goes_right = !is_in_set(category_set(context, id), bin);
        if (split.first_child_id == 0) return ((const float*)staged->values)[2 * id + goes_right];
        id = split.first_child_id + goes_right;
    }
}

KERNEL __launch_bounds__(STAGED_THREADS, 3) add_staged_trees(TreeContext context, PageView page, u32 node_count, u32 group_count) {
    begin_timed_phase(context.clock, UPDATE, /* timing_thread */ STAGED_THREADS - 1);
    bool needs_general_walk = false;
    for (u32 id = threadIdx.x; id < node_count; id += STAGED_THREADS) needs_general_walk |= stage_node(context.nodes[id], id);
    needs_general_walk = __syncthreads_or(needs_general_walk);
    for (u32 row = grid_thread(); row < page.row_count; row += grid_threads()) {
        float* margins = page.margins + row;
        float margin = *margins;
        stage_row(context, page, group_count, row);
        for (u32 tree = 0; tree < context.trees_per_round; tree++, margins += page.row_count) {
            float next_margin = tree + 1 < context.trees_per_round ? margins[page.row_count] : 0.0f;
            *margins = margin + (needs_general_walk ? staged_tree_value</* ONLY_BYTE_THRESHOLDS */ false>(context, tree) : staged_tree_value</* ONLY_BYTE_THRESHOLDS */ true>(context, tree));
            margin = next_margin;
        }
    }
}
