// Works out which rows a step sums into which histograms, once the parents' rows have been partitioned.
//
// A step is a batch of tasks, and a task expands one node or starts one root. A job is one child whose histogram is
// built from its rows rather than by subtraction. The jobs are laid end to end, and each is as long as its cost. A task
// is live if it has work to do (see `is_live`).
#pragma once
#include "context.cuh"

// Where a child's rows begin and end among the row ids of a page (a fixed range of the training rows). `side` is 0 for
// the left child and 1 for the right. A task of depth 0 starts a root, which has all the page's sampled rows.
INLINE uint2 child_range(const PageView& page, const DeviceTask& task, u32 side) {
    if (task.depth == 0) return make_uint2(0, page.sampled_rows ? *page.sample_size : page.row_count);
    uint2 parent_range = page.node_ranges[task.parent];
    u32 middle = parent_range.x + page.partition_counts[task.parent].x;
    return side == 0 ? make_uint2(parent_range.x, middle) : make_uint2(middle, parent_range.y);
}

// Stores the ranges of a task's children and clears their counts, so that a later step can partition them.
INLINE void record_child_ranges(const TreeContext& context, const PageView& page, const DeviceTask& task) {
    if (!is_live(context, task)) return;
    for (u32 side = 0; side < (task.depth == 0 ? 1 : 2); side++) {
        page.node_ranges[task.children + side] = child_range(page, task, side);
        page.partition_counts[task.children + side] = make_uint2(0, 0);
    }
}

// The job that fills a task's first or second histogram slot. Its `slot` is null if there is no such job.
INLINE HistogramJob histogram_job(const TreeContext& context, const PageView& page, const DeviceTask& task, u32 slot_index) {
    bool subtracts = task.flags & SUBTRACTS;
    // A task that subtracts builds only its second slot, and one that starts a root builds only its first.
    if (slot_index == 0 ? subtracts : task.depth == 0) return {};
    // The range is computed even for a task that is not live, so that its loads overlap with those of the parent node.
    uint2 range = child_range(page, task, subtracts ? lighter_side(context.nodes[task.parent]) : slot_index);
    // The histogram slots of a task whose parent has few rows are cleared by their jobs, so those jobs exist even with
    // no rows.
    u32 row_count = range.y - range.x;
    if (!is_live(context, task) | ((row_count == 0) & !has_small_parent(page, task))) return {};
    return {row_ids(page, context, task.tree, task.depth) + range.x, slot_index == 0 ? task.slots[0] : task.slots[1], row_count, task.tree};
}

// A job's cost, in rows. `FLUSH_ROWS` is the fixed cost of writing out its histogram.
INLINE u32 job_cost(const HistogramJob& job) { return job.slot ? job.rows + FLUSH_ROWS : 0; }
