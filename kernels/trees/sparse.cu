// Builds the histograms of sparse features. Only the nonzeros are summed. sparse_split.cu derives each feature's
// bin for zero from the node's total.
//
// There are far too many bins for shared memory, and each is seldom hit, so entries are added directly to the slot in
// global memory. A warp takes 32 rows and treats their entries as one list, which keeps its lanes busy whether a row
// has two entries or two thousand.
#include "context.cuh"

KERNEL __launch_bounds__(THREADS) sum_sparse(TreeContext context, PageView page) {
    const Schedule* schedule = context.schedule;
    u32 count = schedule->histogram_count, cost = schedule->starts[count];
    // In the schedule, each job's rows follow a gap of `FLUSH_ROWS`. The gap is wider than a warp, so all of a warp's
    // rows belong to one job. Within a gap `at` wraps around, and the lane has no row.
    for (u64 first = grid_thread() - lane(); first < cost; first += grid_threads()) {
        u32 index = find_start(schedule->starts, count, first);
        HistogramJob job = schedule->histograms[index];
        u32 at = (u32)first + lane() - schedule->starts[index] - FLUSH_ROWS, length = 0;
        u64 begin = 0;
        int2 pair = {};
        if (at < job.rows) {
            u32 row = job.ids ? __ldg(job.ids + at) : at;
            begin = page.starts[row];
            length = page.starts[row + 1] - begin;
            pair = __ldg(page.gradients + (u64)job.tree * page.rows + row);
        }
        u32 inclusive = warp_scan(length), total = __shfl_sync(WARP, inclusive, 31);
        // From here, `begin + step` is the index in `page.entries` of entry `step` of the warp's list, if this lane's
        // row has that entry.
        begin -= inclusive - length;
        for (u32 step = lane(); step - lane() < total; step += 32) {
            // A binary search over the lanes' prefix sums finds the lane whose row has entry `step`.
            u32 owner = 0;
#pragma unroll
            for (u32 half = 16; half > 0; half /= 2) owner += __shfl_sync(WARP, inclusive, owner + half - 1) <= step ? half : 0;
            u64 entry = __shfl_sync(WARP, begin, owner) + step;
            int gradient = __shfl_sync(WARP, pair.x, owner), hessian = __shfl_sync(WARP, pair.y, owner);
            if (step < total) {
                u64 bin = __ldg(page.entries + entry);
                atomic_add(job.slot + 2 * bin, gradient);
                atomic_add(job.slot + 2 * bin + 1, hessian);
                if (context.rules.min_child_rows > 0) atomic_add(job.slot + 2ull * context.bins + bin, 1);
            }
        }
    }
}
