// Predicts with a finished model. Each value of a row is encoded as a 16-bit code, which says between which split
// thresholds it lies, or which category it is. Mirrors src/engine/trees/forest/mod.rs.
//
// A thread handles one row and one output (a class, or the only margin). It sums the leaves of that output's trees in
// order in f64, so its margin equals the CPU's bit for bit. It descends several trees at once, so that their loads
// overlap. Barriers keep a block's warps in the same trees, whose nodes then stay in the L1 cache.
#include "forest.cuh"

constexpr u32 INTERLEAVED_TREES = 4;
// With up to this many columns, a block copies its rows' codes to shared memory. There a warp's lanes can read
// different columns without touching a cache line each.
constexpr u32 MAX_SHARED_COLUMNS = 48;

// The row's code for a column is `codes[column * CODE_STRIDE]`. Every thread of the block must call this.
template <u32 CODE_STRIDE> INLINE double sum_trees(const ForestView& forest, u32 output, const u16* codes) {
    double margin = forest.base_scores[output];
    for (u32 first_tree = output; first_tree < forest.tree_count; first_tree += INTERLEAVED_TREES * forest.output_count) {
        __syncthreads();
        u32 node_indices[INTERLEAVED_TREES];
#pragma unroll
        for (u32 index = 0; index < INTERLEAVED_TREES; index++) {
            // Past the last tree, `first_tree` is repeated, and its leaf is ignored.
            u32 tree = first_tree + index * forest.output_count;
            node_indices[index] = __ldg(forest.roots + (tree < forest.tree_count ? tree : first_tree));
        }

        // A leaf is its own left child and sends every code left, so a tree that has reached a leaf stays there.
        while (true) {
            FlatNode nodes[INTERLEAVED_TREES];
            bool are_all_leaves = true, has_list_condition = false;
#pragma unroll
            for (u32 index = 0; index < INTERLEAVED_TREES; index++) {
                nodes[index] = load_node(forest.nodes, node_indices[index]);
                are_all_leaves &= nodes[index].left_child_index == node_indices[index];
                has_list_condition |= nodes[index].list_length > 0;
            }
            if (are_all_leaves) break;

            // A split's condition is usually a bitset of codes, and rarely a sorted list of codes. The usual case has
            // its own loop with no branch, so that its loads can overlap.
            if (has_list_condition) {
#pragma unroll
                for (u32 index = 0; index < INTERLEAVED_TREES; index++) {
                    FlatNode node = nodes[index];
                    node_indices[index] = node.left_child_index + choose_side(node, forest.conditions, codes[node.column * CODE_STRIDE]);
                }
            } else {
#pragma unroll
                for (u32 index = 0; index < INTERLEAVED_TREES; index++) {
                    FlatNode node = nodes[index];
                    node_indices[index] = node.left_child_index + choose_side_by_bitset(node, forest.conditions, codes[node.column * CODE_STRIDE]);
                }
            }
        }

#pragma unroll
        for (u32 index = 0; index < INTERLEAVED_TREES; index++) {
            bool is_real_tree = first_tree + index * forest.output_count < forest.tree_count;
            if (is_real_tree) margin += (double)__ldg(forest.values + node_indices[index]);
        }
    }
    return margin;
}

KERNEL __launch_bounds__(THREADS) predict_margins(ForestView forest, const u16* codes, u32 row_count, u32 column_count, double* margins) {
    __shared__ u16 shared_codes[MAX_SHARED_COLUMNS * THREADS];
    u32 row = grid_thread(), output = blockIdx.y;
    // A thread past the last row repeats that row, since it must take part in the barriers.
    const u16* row_codes = codes + (u64)min(row, row_count - 1) * column_count;
    double margin;
    if (column_count <= MAX_SHARED_COLUMNS) {
        for (u32 column = 0; column < column_count; column++) shared_codes[column * THREADS + threadIdx.x] = row_codes[column];
        margin = sum_trees<THREADS>(forest, output, shared_codes + threadIdx.x);
    } else {
        margin = sum_trees<1>(forest, output, row_codes);
    }
    if (row < row_count) margins[(u64)row * forest.output_count + output] = margin;
}
