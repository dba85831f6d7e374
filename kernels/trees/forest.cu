// Predicts with a finished model, from rows whose values are encoded as 16-bit codes. Mirrors
// src/engine/trees/forest/mod.rs.
//
// A thread takes one row and one output through that output's trees in order, and sums in f64, so its margin equals the
// CPU's bit for bit. A warp's lanes are in the same tree at about the same time, and a row's codes are contiguous, so
// nearly every load hits the cache.
#include "forest.cuh"

KERNEL __launch_bounds__(THREADS) predict_margins(ForestView forest, const u16* codes, u32 rows, u32 width, double* margins) {
    u32 row = grid_thread(), output = blockIdx.y;
    if (row >= rows) return;
    codes += (u64)row * width;
    double margin = forest.base[output];
    for (u32 tree = output; tree < forest.tree_count; tree += forest.output_count) {
        u32 position = __ldg(forest.roots + tree);
        FlatNode node = load_node(forest.nodes, position);
        // A leaf is its own left child.
        while (node.left != position) {
            position = node.left + choose_side(node, forest.conditions, __ldg(codes + node.column));
            node = load_node(forest.nodes, position);
        }
        margin += (double)__ldg(forest.values + position);
    }
    margins[(u64)row * forest.output_count + output] = margin;
}
