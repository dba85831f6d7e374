// Partitions each parent's row ids between its children, for all of a step's tasks in one launch. A task expands one
// node or starts one root, and a step is a batch of tasks. A page is a range of the table's rows, and a tile is the
// `TILE` rows that a block partitions at once.
//
// The host does not know which parents did split, or how many rows they have. So the grid has a fixed size, and every
// block first works out how many tiles of rows each task has.
#include "interleave.cuh"
#include "random.cuh"
#include "sparse.cuh"
#include "tile.cuh"

// Row subsampling: lists the ids of the rows in the round's sample, which every root starts from.
KERNEL sample_rows(TreeContext context, PageView page) {
    u64 stream = context.round_seeds->row_sample;
    u32 first = blockIdx.x * TILE, rows[TILE_ITEMS], sampled_mask = 0;
#pragma unroll
    for (u32 item = 0; item < TILE_ITEMS; item++) {
        rows[item] = first + tile_position(item);
        sampled_mask |= (u32)(draw(stream, page.first_row + rows[item]) < context.sample_below) << item;
    }
    partition_tile_values(rows, sampled_mask, min(TILE, page.row_count - first), page.sampled_rows, page.sample_size, /* right_begin */ nullptr,
                          /* left_origin */ 0, /* right_origin */ 0, ONLY_LEFT);
}

// A parent's rows and its split.
struct alignas(8) PartitionJob {
    // A row's bin index for the split feature is at `bins + (row << row_shift)`.
    const u8* bins;
    // `rule` is the parent's `Node::rule`, and `begin` and `end` are the parent's range in the buffer of row ids.
    u32 rule, parent, begin, end;
    // `depth` is the children's depth, reduced to 1 (a root's children), 2 (even) or 3 (odd). That is enough for
    // `row_id_buffer`, which also explains `buffer_pair`.
    u8 row_shift, depth, buffer_pair;
    // Whether the parent is itself a right child.
    bool is_right_child;
    // Bit 0 is set if the left child's row ids will be read, and bit 1 if the right child's will.
    u8 needed_sides;

    INLINE u32 tile_count() const { return (end - begin + TILE - 1) / TILE; }
};

// The job has no rows if the task starts a root or is not live (its parent did not split).
INLINE PartitionJob partition_job(const TreeContext& context, const PageView& page, const DeviceTask& task) {
    const Node& node = context.nodes[task.parent];
    uint2 range = page.node_ranges[task.parent];
    u32 location = node.location, rule = node.rule, feature = node.feature, built_side = lighter_side(node);
    if (task.depth == 0 || !is_live(context, task)) return {};
    const u8* bins = feature_bins(page, location);
    // The low three bits of a location are log2 of the bytes from one row's bin to the next. The column-major copy is
    // used if there is one, and there the bins are 1 or 2 bytes apart.
    u8 row_shift = location & 7, depth = task.depth == 1 ? 1 : 2 + task.depth % 2;
    if (page.column_bins && location != SPARSE_LOCATION) {
        bins = page.column_bins + (u64)context.features[feature].column_start * page.padded_rows;
        row_shift = rule & WIDE ? 1 : 0;
    }
    // The roots have the first ids, and pairs of a left and a right child follow.
    bool is_right_child = task.depth > 1 && (task.parent - context.tree_count) % 2 == 1;
    // If the children will not be expanded, only a child whose histogram is built from its rows needs their ids.
    bool needs_one_side = (task.flags & (SUBTRACTS | KEEPS)) == SUBTRACTS;
    u8 needed_sides = needs_one_side ? 1 << built_side : LEFT_AND_RIGHT;
    return {bins, rule, task.parent, range.x, range.y, row_shift, depth, (u8)(task.tree % context.concurrent_trees), is_right_child, needed_sides};
}

// Zeroes the slots (buffers of the histogram pool) that the step will sum into. Each task's slots are cut into
// `chunks_per_task` chunks, which are assigned to the blocks in reverse order, since the first blocks have the most
// tiles.
INLINE void clear_slots(const TreeContext& context, const PageView& page, const DeviceTask* tasks, u32 task_count, u32 chunks_per_task) {
    for (u32 chunk = gridDim.x - 1 - blockIdx.x; chunk < task_count * chunks_per_task; chunk += gridDim.x) {
        DeviceTask task = tasks[chunk / chunks_per_task];
        if (!is_live(context, task) | has_small_parent(page, task)) continue;
        // `slot_len` is the number of 64-bit words in a slot. Each thread zeroes two words at a time.
        u32 first_word = chunk % chunks_per_task * CLEAR_CHUNK_WORDS, end_word = min(first_word + CLEAR_CHUNK_WORDS, context.slot_len);
        for (u32 word = first_word + 2 * threadIdx.x; word < end_word; word += 2 * THREADS) {
            // With `SUBTRACTS`, slot 0 holds the parent's histogram, which is still needed. A root uses only slot 0.
            if (!(task.flags & SUBTRACTS)) *(uint4*)in_global_memory(task.slots[0] + word) = make_uint4(0, 0, 0, 0);
            if (task.depth > 0) *(uint4*)in_global_memory(task.slots[1] + word) = make_uint4(0, 0, 0, 0);
        }
    }
}

// An item is one of the `TILE_ITEMS` rows that a thread takes from a tile.
template <class Visit> INLINE void for_each_item(Visit visit) {
#pragma unroll
    for (u32 item = 0; item < TILE_ITEMS; item++) visit(item);
}

// Partitions the tile of a job's row ids that starts at `first`. The children's rows grow towards each other from the
// two ends of the parent's range. `while_loading` is called while the ids are on their way, before the block's barriers.
template <bool HAS_SPARSE, class Work>
INLINE void partition_tile(const TreeContext& context, const PageView& page, const PartitionJob& job, u32 first, Work while_loading) {
    const u32* parent_ids = row_id_buffer(page, context, job.buffer_pair, job.depth - 1);
    u32 row_count = min(TILE, job.end - first);

    // Loads all the ids and then all the bins, so that the loads' latencies overlap. Each branch is taken outside the
    // loop over the thread's rows.
    u32 rows[TILE_ITEMS], bins[TILE_ITEMS], left_mask = 0;
    for_each_item([&](u32 item) { rows[item] = min(first + tile_position(item), job.end - 1); });
    if (parent_ids) for_each_item([&](u32 item) { rows[item] = __ldg(parent_ids + rows[item]); });
    while_loading();
    u32 row_bytes = 1 << job.row_shift;
    // `SPARSE_LOCATION` is 7, so a sparse feature's `row_shift` (the low three bits of its location) equals it.
    if (HAS_SPARSE && job.row_shift == SPARSE_LOCATION) {
        Feature feature = context.features[context.nodes[job.parent].feature];
        for_each_item([&](u32 item) { bins[item] = sparse_bin(context, page, feature, rows[item]); });
    } else if (job.rule & WIDE) {
        // The feature's bin indices have two bytes.
        for_each_item([&](u32 item) { bins[item] = __ldg((const u16*)(job.bins + (u64)rows[item] * row_bytes)); });
    } else {
        for_each_item([&](u32 item) { bins[item] = __ldg(job.bins + (u64)rows[item] * row_bytes); });
    }
    if (job.rule & BY_CATEGORY) {
        const u32* set = category_set(context, job.parent);
        for_each_item([&](u32 item) { left_mask |= (u32)is_in_set(set, bins[item]) << item; });
    } else {
        for_each_item([&](u32 item) { left_mask |= (u32)is_below_threshold(job.rule, bins[item]) << item; });
    }
    uint2* counts = page.partition_counts + job.parent;
    partition_tile_values(rows, left_mask, row_count, row_id_buffer(page, context, job.buffer_pair, job.depth), &counts->x, &counts->y, job.begin, job.end, job.needed_sides);
}

// A step's jobs, in shared memory. Their tiles are numbered consecutively, job after job.
struct JobList {
    PartitionJob jobs[MAX_TASKS];
    u32 first_tiles[MAX_TASKS];

    // Makes a job for each task, and returns the total number of tiles. Every thread of the block must call it.
    INLINE u32 fill(const TreeContext& context, const PageView& page, const DeviceTask* tasks, u32 task_count) {
        u32 tile_count = 0;
        // Every thread runs the same number of iterations, because `block_scan` needs the whole block.
        for (u32 index = threadIdx.x; index - threadIdx.x < task_count; index += THREADS) {
            jobs[index] = index < task_count ? partition_job(context, page, tasks[index]) : PartitionJob{};
            u32 job_tiles = jobs[index].tile_count(), added_tiles;
            first_tiles[index] = tile_count + block_scan(job_tiles, added_tiles) - job_tiles;
            tile_count += added_tiles;
        }
        return tile_count;
    }

    // The index of the job that has this tile. Every lane of a warp must call it.
    INLINE u32 job_of(u32 tile, u32 job_count) const { return find_start(first_tiles, job_count, tile); }
};

// The blocks take the tiles in the order of their numbers, so one job after another.
template <bool HAS_SPARSE> INLINE void partition_job_by_job(const TreeContext& context, const PageView& page, const JobList& list, u32 job_count, u32 tile_count) {
    for (u32 tile = blockIdx.x; tile < tile_count; tile += gridDim.x) {
        u32 index = list.job_of(tile, job_count);
        PartitionJob job = list.jobs[index];
        partition_tile<HAS_SPARSE>(context, page, job, job.begin + (tile - list.first_tiles[index]) * TILE, [] {});
    }
}

// A tile's job, and the position of the tile's first row id in the buffer of row ids.
struct alignas(8) TileLocation {
    u32 job_index, first;
};

// The blocks take all the jobs' tiles in the order of their rows, as interleave.cuh describes. A tile is a chunk there.
// A *ticket* is a position in that order. After its first two tickets, a block draws each from a counter, which keeps
// the blocks together however their speeds differ.
INLINE void partition_interleaved(const TreeContext& context, const PageView& page, const JobList& list, u32 job_count, u32 tile_count) {
    constexpr u32 SLICE_TILES = 32;
    Interleaving all_tiles(tile_count, SLICE_TILES, /* offset_in_slice */ 0, /* is_reversed */ false);
    auto locate = [&](u32 ticket) {
        if (ticket >= tile_count) return TileLocation{NONE, 0};
        u32 tile = all_tiles.chunk_at(ticket), index = list.job_of(tile, job_count), job_first_tile = list.first_tiles[index];
        const PartitionJob& job = list.jobs[index];
        Interleaving job_tiles(job.tile_count(), SLICE_TILES, job_first_tile % SLICE_TILES, job.is_right_child);
        return TileLocation{index, job.begin + job_tiles.permute(tile - job_first_tile) * TILE};
    };
    // One warp locates the next tile for the whole block. It is not one of the two that reserve a tile's output. The two
    // locations are used in turn, so that one is not overwritten before every warp has read it.
    constexpr u32 LOCATING_WARP = 2;
    __shared__ TileLocation next_locations[2];
    TileLocation location = locate(blockIdx.x);
    u32 next_ticket = gridDim.x + blockIdx.x;
    for (u32 parity = 0; location.job_index != NONE; parity ^= 1) {
        auto prepare_next_tile = [&] {
            if (warp() != LOCATING_WARP) return;
            TileLocation next_location = locate(__shfl_sync(WARP, next_ticket, 0));
            if (lane() != 0) return;
            next_locations[parity] = next_location;
            // Each tile draws once, so the last draw wraps the counter to 0 for the next launch.
            next_ticket = 2 * gridDim.x + atomicInc(context.ticket_counter, tile_count - 1);
        };
        PartitionJob job = list.jobs[location.job_index];
        partition_tile</* HAS_SPARSE */ false>(context, page, job, location.first, prepare_next_tile);
        location = next_locations[parity];
    }
}

// Each method has its own kernel, so that none spends registers on what only another needs.
enum PartitionMethod { DENSE, DENSE_INTERLEAVED, WITH_SPARSE };

template <PartitionMethod METHOD> INLINE void partition(const TreeContext& context, const PageView& page, const DeviceTask* tasks, u32 task_count, u32 chunks_per_task) {
    __shared__ JobList list;
    begin_timed_phase(context.clock, PARTITION, THREADS - 1);
    bool is_idle = is_idle_step(tasks);
    u32 tile_count = list.fill(context, page, tasks, task_count);
    if (is_idle) return;
    __syncthreads();
    if (METHOD == DENSE_INTERLEAVED) partition_interleaved(context, page, list, task_count, tile_count);
    else partition_job_by_job<METHOD == WITH_SPARSE>(context, page, list, task_count, tile_count);
    clear_slots(context, page, tasks, task_count, chunks_per_task);
}

KERNEL __launch_bounds__(THREADS, 4) partition_rows(TreeContext context, PageView page, const DeviceTask* tasks, u32 task_count, u32 chunks_per_task) {
    partition<DENSE>(context, page, tasks, task_count, chunks_per_task);
}

KERNEL __launch_bounds__(THREADS, 4) partition_interleaved_rows(TreeContext context, PageView page, const DeviceTask* tasks, u32 task_count, u32 chunks_per_task) {
    partition<DENSE_INTERLEAVED>(context, page, tasks, task_count, chunks_per_task);
}

KERNEL __launch_bounds__(THREADS) partition_sparse_rows(TreeContext context, PageView page, const DeviceTask* tasks, u32 task_count, u32 chunks_per_task) {
    partition<WITH_SPARSE>(context, page, tasks, task_count, chunks_per_task);
}
