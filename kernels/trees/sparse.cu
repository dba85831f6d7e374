// Builds the histograms of sparse features, for one page (a range of rows). Only the nonzeros are summed.
// sparse_split.cu derives the sum of each feature's zero values from the node's total.
//
// The rows are in CSR form, and each entry is the index of a bin in the histogram. There are far too many bins for
// shared memory, and each is seldom hit, so entries are added directly to the node's histogram (its slot) in global
// memory. A warp takes 32 rows and treats their entries as one list, which keeps its lanes busy whether a row has two
// entries or two thousand.
#include "context.cuh"

KERNEL __launch_bounds__(THREADS) sum_sparse_histograms(TreeContext context, PageView page) {
    const Schedule* schedule = context.sparse_schedule;
    u32 job_count = schedule->job_count, schedule_length = schedule->cost_offsets[job_count];
    // The schedule lays the jobs end to end, and a job is one node's rows. Before each job's rows is a gap of
    // `FLUSH_COST_ROWS` positions. The gap is wider than a warp, so all of a warp's rows belong to one job. Within a
    // gap, `index_in_job` wraps around, and the lane has no row.
    for (u64 warp_first = grid_thread() - lane(); warp_first < schedule_length; warp_first += grid_threads()) {
        // This finds the last job that starts at or before `warp_first`.
        u32 job_index = find_start(schedule->cost_offsets, job_count, warp_first);
        HistogramJob job = schedule->jobs[job_index];
        u32 index_in_job = (u32)warp_first + lane() - schedule->cost_offsets[job_index] - FLUSH_COST_ROWS, entry_count = 0;
        u64 entry_offset = 0;
        int2 gradient_pair = {};
        if (index_in_job < job.row_count) {
            u32 row = job.row_ids ? __ldg(job.row_ids + index_in_job) : index_in_job;
            entry_offset = page.row_starts[row];
            entry_count = page.row_starts[row + 1] - entry_offset;
            gradient_pair = __ldg(page.gradients + (u64)job.tree * page.row_count + row);
        }
        u32 entries_through_lane = warp_scan(entry_count), warp_entry_count = __shfl_sync(FULL_WARP_MASK, entries_through_lane, 31);
        // Shift `entry_offset`, so that for an entry of this lane's row, `entry_offset + list_index` is its index in
        // `page.sparse_entries`.
        entry_offset -= entries_through_lane - entry_count;
        for (u32 list_index = lane(); list_index - lane() < warp_entry_count; list_index += 32) {
            // A binary search over the lanes' prefix sums finds the lane whose row has entry `list_index`.
            u32 owner_lane = 0;
#pragma unroll
            for (u32 stride = 16; stride > 0; stride /= 2) {
                owner_lane += __shfl_sync(FULL_WARP_MASK, entries_through_lane, owner_lane + stride - 1) <= list_index ? stride : 0;
            }
            u64 entry = __shfl_sync(FULL_WARP_MASK, entry_offset, owner_lane) + list_index;
            int gradient = __shfl_sync(FULL_WARP_MASK, gradient_pair.x, owner_lane), hessian = __shfl_sync(FULL_WARP_MASK, gradient_pair.y, owner_lane);
            if (list_index < warp_entry_count) {
                u64 bin = __ldg(page.sparse_entries + entry);
                // A slot has each bin's gradient and hessian sums, followed by any row counts.
                add_to_slot(job.slot + 2 * bin, gradient);
                add_to_slot(job.slot + 2 * bin + 1, hessian);
                if (context.rules.min_child_rows > 0) add_to_slot(job.slot + 2ull * context.bin_count + bin, 1);
            }
        }
    }
}
