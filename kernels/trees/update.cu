// Adds the round's trees to the margins (the raw predictions). Each thread walks one row down one tree.
//
// Rows are read in their stored order, so one pass serves sampled, unsampled and validation rows alike, and the last
// level of a tree needs no partition. Loading a row's first bin brings its whole 32-byte sector into the cache, where
// the loads at deeper nodes find it.
#include "sparse.cuh"

KERNEL __launch_bounds__(THREADS) add_trees(TreeContext context, PageView page) {
    tick(context.clock, UPDATE);
    u32 row = grid_thread();
    if (row >= page.rows) return;
    float* margin = page.margins + (u64)blockIdx.y * page.rows + row;
    float before = *margin, value;
    for (u32 id = blockIdx.y;;) {
        // One load reads the node's first 16 bytes: `location`, `rule`, `children` and `value`.
        uint4 head = __ldg((const uint4*)(context.nodes + id));
        u32 location = head.x, rule = head.y, children = head.z;
        if (!(rule & SPLITS)) {
            value = __uint_as_float(head.w);
            break;
        }
        u32 bin = location == SPARSE_LOCATION ? sparse_bin(context, page, context.features[context.nodes[id].feature], row)
                                              : read_bin(rule, feature_bins(page, location) + ((u64)row << (location & 7)));
        u32 side = !goes_left(rule, category_set(context, id), bin);
        // Children that are certain to be leaves have no records, so their values are stored in the parent.
        if (children == 0) {
            value = __ldg(context.nodes[id].child_values + side);
            break;
        }
        id = children + side;
    }
    *margin = before + value;
}
