// Scores coded rows with a finished model, as src/trees/forest/mod.rs does.
//
// A thread takes one row and one output through that output's trees in order, and sums in f64, so
// its margin is the CPU's to the last bit. A warp is in the same tree at about the same time, and
// a row's codes lie together, so nearly every load comes from the cache.
#include "common.cuh"

INLINE u32 side(const u32* test, u32 listed, u32 code) {
    if (listed == 0) return __ldg(test + code / 32) >> (code % 32) & 1;
    u32 below = count_below(test, listed, code);
    return below == listed || test[below] != code;
}

KERNEL __launch_bounds__(THREADS) walk_forest(ForestView forest, const u16* codes, u32 rows, u32 width, double* margins) {
    u32 row = grid_thread(), output = blockIdx.y;
    if (row >= rows) return;
    codes += (u64)row * width;
    double margin = forest.base[output];
    for (u32 tree = output; tree < forest.trees; tree += forest.outputs) {
        u32 node = __ldg(forest.roots + tree);
        for (uint4 step = __ldg(forest.steps + node); step.y != node; step = __ldg(forest.steps + node)) {
            node = step.y + side(forest.tables + step.z, step.w, __ldg(codes + step.x));
        }
        margin += (double)__ldg(forest.values + node);
    }
    margins[(u64)row * forest.outputs + output] = margin;
}
