// Works out which rows a step sums into which histograms, once the parents' rows have been partitioned.
//
// A step is a batch of tasks, and a task expands one node into two children, or starts one root. Each task has two
// slots, which are buffers for its children's histograms. A job is one child whose histogram is built from its rows
// rather than by subtraction.
#pragma once
#include "context.cuh"

// Where a child's rows begin and end among the row ids of a page (a fixed range of the training rows). `side` is 0 for
// the left child and 1 for the right. A task of depth 0 starts a root, which has all the page's sampled rows.
INLINE uint2 child_range(const PageView& page, const DeviceTask& task, u32 side) {
    if (task.depth == 0) return make_uint2(0, page.sampled_rows ? *page.sampled_row_count : page.row_count);
    uint2 parent_range = page.node_ranges[task.parent];
    // `x` is the start of a range, and in `partition_counts` it is the number of rows that went left.
    u32 middle = parent_range.x + page.partition_counts[task.parent].x;
    return side == 0 ? make_uint2(parent_range.x, middle) : make_uint2(middle, parent_range.y);
}

// Stores the ranges of a task's children and clears their partition counters, so that a later step can partition them.
INLINE void record_child_ranges(const TreeContext& context, const PageView& page, const DeviceTask& task) {
    if (!has_work(context, task)) return;
    for (u32 side = 0; side < (task.depth == 0 ? 1 : 2); side++) {
        page.node_ranges[task.first_child_id + side] = child_range(page, task, side);
        page.partition_counts[task.first_child_id + side] = make_uint2(0, 0);
    }
}

// The job that fills a task's first or second histogram slot. Its `slot` is null if there is no such job.
INLINE HistogramJob histogram_job(const TreeContext& context, const PageView& page, const DeviceTask& task, u32 slot_index) {
    bool uses_subtraction = task.flags & USES_SUBTRACTION;
    // With subtraction, the first slot holds the parent's histogram, and the lighter child (by hessian sum) is built in
    // the second. A root is built in the first slot.
    if (slot_index == 0 ? uses_subtraction : task.depth == 0) return {};
    // The range is computed even for a task that has no work, so that its loads overlap with those of the parent node.
    uint2 range = child_range(page, task, uses_subtraction ? lighter_side(context.nodes[task.parent]) : slot_index);
    // If the parent has few rows, each job also clears its slot, so the job is needed even if it has no rows.
    u32 row_count = range.y - range.x;
    if (!has_work(context, task) | ((row_count == 0) & !has_small_parent(page, task))) return {};
    return {row_ids(page, context, task.tree, task.depth) + range.x, slot_index == 0 ? task.slots[0] : task.slots[1], row_count, task.tree};
}

// A job's cost, in rows, including the fixed cost of writing out its histogram.
INLINE u32 job_cost(const HistogramJob& job) { return job.slot ? job.row_count + FLUSH_COST_ROWS : 0; }
