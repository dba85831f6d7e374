// The histograms of sparse features: their nonzeros are summed, and their zeros are what is left.
//
// The bins are far too many for shared memory, and each is met seldom, so entries go straight to the
// slot. A warp takes 32 rows and walks their entries end to end, which keeps its lanes busy whether
// a row has two entries or two thousand.
#include "context.cuh"

KERNEL __launch_bounds__(THREADS) sum_sparse(TreeContext context, PageView page) {
    const Schedule* schedule = context.schedule;
    u32 count = schedule->histogram_count, cost = schedule->starts[count];
    // The gap before each span is wider than a warp, so a warp's rows are all of one span.
    for (u64 first = grid_thread() - lane(); first < cost; first += grid_threads()) {
        u32 index = find_start(schedule->starts, count, first);
        HistogramJob span = schedule->histograms[index];
        u32 at = (u32)first + lane() - schedule->starts[index] - FLUSH_ROWS, length = 0;
        u64 begin = 0;
        int2 pair = {};
        if (at < span.rows) {
            u32 row = span.ids ? __ldg(span.ids + at) : at;
            begin = page.starts[row];
            length = page.starts[row + 1] - begin;
            pair = __ldg(page.gradients + (u64)span.tree * page.rows + row);
        }
        u32 through = warp_scan(length), total = __shfl_sync(WARP, through, 31);
        begin -= through - length;
        for (u32 step = lane(); step - lane() < total; step += 32) {
            u32 owner = 0;
#pragma unroll
            for (u32 half = 16; half > 0; half /= 2) owner += __shfl_sync(WARP, through, owner + half - 1) <= step ? half : 0;
            u64 entry = __shfl_sync(WARP, begin, owner) + step;
            int gradient = __shfl_sync(WARP, pair.x, owner), hessian = __shfl_sync(WARP, pair.y, owner);
            if (step < total) {
                u64 bin = __ldg(page.entries + entry);
                atomic_add(span.slot + 2 * bin, gradient);
                atomic_add(span.slot + 2 * bin + 1, hessian);
                if (context.rules.min_child_rows > 0) atomic_add(span.slot + 2ull * context.bins + bin, 1);
            }
        }
    }
}

// A thread to a feature, from `first_sparse` on. `blockIdx.y` is a task and one of its two slots.
KERNEL __launch_bounds__(THREADS) fill_zeros(TreeContext context, const DeviceTask* tasks, u32 first_sparse) {
    const DeviceTask& task = tasks[blockIdx.y / 2];
    u32 position = first_sparse + grid_thread(), which = blockIdx.y % 2;
    bool is_built = task.flags & SUBTRACTS ? which == 1 : which == 0 || task.depth > 0;
    if (position >= context.feature_count || !is_built || !is_live(context, task)) return;

    Sum left = context.gauges[task.tree].total;
    if (task.depth > 0) {
        const Node& parent = context.nodes[task.parent];
        u32 side = task.flags & SUBTRACTS ? lighter_side(parent) : which;
        left = side == 0 ? parent.left : parent.sum - parent.left;
    }
    const Feature& feature = context.features[position];
    longlong2* pairs = (longlong2*)task.slots[which] + feature.first_bin;
    i64* counts = task.slots[which] + 2ull * context.bins + feature.first_bin;
    bool is_counted = context.rules.min_child_rows > 0;
    for (u32 bin = 0, bins = feature.bins; bin < bins; bin++) left = left - Sum{pairs[bin].x, pairs[bin].y, is_counted ? counts[bin] : 0};
    pairs[feature.zero_bin] = make_longlong2(left.gradient, left.hessian);
    if (is_counted) counts[feature.zero_bin] = left.rows;
}
