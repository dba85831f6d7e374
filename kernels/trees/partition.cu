// Moves each parent's row ids to its children, for all of a step's tasks in one launch.
//
// The host does not know which tasks are live or how many rows they have. So one block first turns
// the tasks into a schedule of tiles, and a grid of fixed size then works through it.
#include "random.cuh"
#include "sparse.cuh"
#include "tile.cuh"

// The round's sample of rows, which every root starts from.
KERNEL sample_rows(TreeContext context, PageView page) {
    u64 stream = context.round->row_sample;
    u32 first = blockIdx.x * TILE, rows[TILE_ITEMS], taken = 0;
#pragma unroll
    for (u32 item = 0; item < TILE_ITEMS; item++) {
        rows[item] = first + tile_position(item);
        taken |= (u32)(draw(stream, page.first + rows[item]) < context.sample_below) << item;
    }
    divide_tile(rows, taken, min(TILE, page.rows - first), page.sample, page.sample_size, nullptr);
}

// Gives the task's tiles. The children start empty, at either end of their parent's range.
INLINE u32 prepare(const TreeContext& context, const PageView& page, const DeviceTask& task, PartitionJob& division) {
    if (task.depth == 0) {
        page.ranges[task.children] = make_uint2(0, page.sample ? *page.sample_size : page.rows);
        return 0;
    }
    const Node& node = context.nodes[task.parent];
    if (!(node.rule & SPLITS)) return 0;
    uint2 range = page.ranges[task.parent];
    page.ranges[task.children] = make_uint2(range.x, range.x);
    page.ranges[task.children + 1] = make_uint2(range.y, range.y);
    const u8* bins = feature_bins(page, node.location);
    u32 row_shift = node.location & 7;
    if (page.columns && node.location != SPARSE_LOCATION) {
        bins = page.columns + (u64)context.features[node.feature].column_start * page.padded_rows;
        row_shift = node.rule & WIDE ? 1 : 0;
    }
    division = {row_ids(page, context, task.tree, task.depth - 1), row_ids(page, context, task.tree, task.depth), bins, row_shift,
                node.rule, task.parent, task.children, range.x, range.y};
    return (range.y - range.x + TILE - 1) / TILE;
}

// Block 0 makes the schedule, a thread to a task. The other blocks, `clearers` to a task, empty the
// slots that are about to be summed into.
KERNEL open_step(TreeContext context, PageView page, const DeviceTask* tasks, u32 count, u32 clearers) {
    tick(context.clock, PARTITION);
    if (blockIdx.x == 0) {
        Schedule* schedule = context.schedule;
        u32 at = threadIdx.x, total;
        u32 tiles = at < count ? prepare(context, page, tasks[at], schedule->partitions[at]) : 0;
        u32 through = block_scan(tiles, total);
        if (at < count) schedule->starts[at + 1] = through;
        if (at == 0) schedule->starts[0] = 0;
        return;
    }
    DeviceTask task = tasks[(blockIdx.x - 1) / clearers];
    if (!is_live(context, task)) return;
    for (u32 at = (blockIdx.x - 1) % clearers * blockDim.x + threadIdx.x; at < context.slot_len / 2; at += clearers * blockDim.x) {
        if (!(task.flags & SUBTRACTS)) ((uint4*)task.slots[0])[at] = make_uint4(0, 0, 0, 0);
        if (task.depth > 0) ((uint4*)task.slots[1])[at] = make_uint4(0, 0, 0, 0);
    }
}

template <bool HAS_SPARSE> INLINE void partition(const TreeContext& context, const PageView& page, u32 count) {
    const Schedule* schedule = context.schedule;
    for (u32 tile = blockIdx.x, tiles = schedule->starts[count]; tile < tiles; tile += gridDim.x) {
        u32 task = find_start(schedule->starts, count, tile);
        PartitionJob division = schedule->partitions[task];
        u32 first = division.begin + (tile - schedule->starts[task]) * TILE;
        u32 size = min(TILE, division.end - first);

        // All the ids are asked for, then all the bins, so that the waits overlap.
        u32 rows[TILE_ITEMS], bins[TILE_ITEMS], lefts = 0;
#pragma unroll
        for (u32 item = 0; item < TILE_ITEMS; item++) {
            u32 at = first + min(tile_position(item), size - 1);
            rows[item] = division.from ? __ldg(division.from + at) : at;
        }
        if (HAS_SPARSE && division.row_shift == SPARSE_LOCATION) {
            Feature feature = context.features[context.nodes[division.parent].feature];
#pragma unroll
            for (u32 item = 0; item < TILE_ITEMS; item++) bins[item] = sparse_bin(context, page, feature, rows[item]);
        } else {
#pragma unroll
            for (u32 item = 0; item < TILE_ITEMS; item++) {
                bins[item] = read_bin(division.rule, division.bins + ((u64)rows[item] << division.row_shift));
            }
        }
#pragma unroll
        for (u32 item = 0; item < TILE_ITEMS; item++) {
            lefts |= (u32)goes_left(division.rule, category_set(context, division.parent), bins[item]) << item;
        }
        uint2* children = page.ranges + division.children;
        divide_tile(rows, lefts, size, division.to, &children[0].y, &children[1].x);
    }
}

// Two kernels, so that a dense table's pays no registers for searching.
KERNEL __launch_bounds__(THREADS) partition_rows(TreeContext context, PageView page, u32 count) { partition<false>(context, page, count); }
KERNEL __launch_bounds__(THREADS) partition_sparse_rows(TreeContext context, PageView page, u32 count) { partition<true>(context, page, count); }
