// Partitions each parent's row ids between its children, for all of a step's tasks in one launch. A task expands one
// node or starts one root, and a step is a batch of tasks. A task's `depth` is that of the nodes that it creates. A
// page is a range of the table's rows, and a tile is the `TILE` rows that a block partitions at once.
//
// The host does not know which parents did split, or how many rows they have. So the grid has a fixed size, and every
// block first works out how many tiles of rows each task has.
#include "interleave.cuh"
#include "random.cuh"
#include "sparse.cuh"
#include "tile.cuh"

// Row subsampling: lists the ids of the rows in the round's sample, which every root starts from.
KERNEL sample_rows(TreeContext context, PageView page) {
    u64 random_stream = context.round_seeds->row_sample_rng;
    u32 first = blockIdx.x * TILE, rows[TILE_ITEMS], sampled_mask = 0;
#pragma unroll
    for (u32 item = 0; item < TILE_ITEMS; item++) {
        rows[item] = first + tile_position(item);
        sampled_mask |= (u32)(draw(random_stream, page.first_row + rows[item]) < context.subsample_threshold) << item;
    }
    partition_tile_values(rows, sampled_mask, min(TILE, page.row_count - first), page.sampled_rows, page.sampled_row_count, /* right_begin */ nullptr,
                          /* left_origin */ 0, /* right_origin */ 0, ONLY_LEFT);
}

// A parent's rows and its split.
struct alignas(8) PartitionJob {
    // A row's bin index for the split feature is at `bins + (row << log2_row_pitch)`.
    const u8* bins;
    // `bin_and_flags` is the parent's split, and `begin` and `end` are the parent's range in the buffer of row ids.
    u32 bin_and_flags, parent, begin, end;
    // `reduced_depth` and `buffer_pair` are the arguments with which `row_id_buffer` finds the children's row ids. To
    // fit in a byte, the children's depth is reduced to 1 (a root's children), 2 (any even depth) or 3 (any other odd
    // one).
    u8 log2_row_pitch, reduced_depth, buffer_pair;
    // Whether the parent is itself a right child.
    bool is_right_child;
    // Bit 0 is set if the left child's row ids will be read, and bit 1 if the right child's will.
    u8 needed_sides;

    INLINE u32 tile_count() const { return (end - begin + TILE - 1) / TILE; }
};

// The job has no rows if the task starts a root, or has no work because its parent did not split.
INLINE PartitionJob partition_job(const TreeContext& context, const PageView& page, const DeviceTask& task) {
    const Node& node = context.nodes[task.parent];
    uint2 range = page.node_ranges[task.parent];
    u32 packed_bin_address = node.packed_bin_address, bin_and_flags = node.bin_and_flags, feature = node.feature, lighter_child_side = lighter_side(node);
    if (task.depth == 0 || !has_work(context, task)) return {};
    const u8* bins = feature_bins(page, packed_bin_address);
    // The low three bits of `packed_bin_address` are log2 of the bytes from one row's bin index to the next.
    u8 log2_row_pitch = packed_bin_address & 7, reduced_depth = task.depth == 1 ? 1 : 2 + task.depth % 2;
    // The column-major copy of the dense features is used if there is one. There, the rows' bin indices are 1 or 2
    // bytes apart.
    if (page.column_bins && packed_bin_address != SPARSE_BIN_ADDRESS) {
        bins = page.column_bins + (u64)context.features[feature].preceding_bytes_per_row * page.padded_rows;
        log2_row_pitch = bin_and_flags & TWO_BYTE_BINS ? 1 : 0;
    }
    // The roots have the first ids, and pairs of a left and a right child follow.
    bool is_right_child = task.depth > 1 && (task.parent - context.trees_per_round) % 2 == 1;
    // If the children will not be expanded, their row ids serve only to build histograms. With subtraction, only the
    // lighter child (by hessian sum) is built from its rows.
    bool needs_only_lighter_side = (task.flags & (USES_SUBTRACTION | KEEPS_HISTOGRAMS)) == USES_SUBTRACTION;
    u8 needed_sides = needs_only_lighter_side ? 1 << lighter_child_side : LEFT_AND_RIGHT;
    return {bins, bin_and_flags, task.parent, range.x, range.y, log2_row_pitch, reduced_depth, (u8)(task.tree % context.concurrent_trees), is_right_child, needed_sides};
}

// Zeroes the slots (histogram buffers) that the step will sum into, except those of a parent with few rows, which the
// histogram kernel clears. Each task's slots are cut into `chunks_per_task` chunks. The last blocks take the first
// chunks, since the first blocks have the most tiles to partition.
INLINE void clear_slots(const TreeContext& context, const PageView& page, const DeviceTask* tasks, u32 task_count, u32 chunks_per_task) {
    for (u32 chunk = gridDim.x - 1 - blockIdx.x; chunk < task_count * chunks_per_task; chunk += gridDim.x) {
        DeviceTask task = tasks[chunk / chunks_per_task];
        if (!has_work(context, task) | has_small_parent(page, task)) continue;
        // Each thread zeroes two 64-bit words at a time.
        u32 first_word = chunk % chunks_per_task * CLEAR_CHUNK_WORDS, end_word = min(first_word + CLEAR_CHUNK_WORDS, context.histogram_words);
        for (u32 word = first_word + 2 * threadIdx.x; word < end_word; word += 2 * THREADS) {
            // With subtraction, slot 0 holds the parent's histogram, which is still needed. A root uses only slot 0.
            if (!(task.flags & USES_SUBTRACTION)) *(uint4*)in_global_memory(task.slots[0] + word) = make_uint4(0, 0, 0, 0);
            if (task.depth > 0) *(uint4*)in_global_memory(task.slots[1] + word) = make_uint4(0, 0, 0, 0);
        }
    }
}

// An item is one of the `TILE_ITEMS` rows that a thread takes from a tile.
template <class Visit> INLINE void for_each_item(Visit visit) {
#pragma unroll
    for (u32 item = 0; item < TILE_ITEMS; item++) visit(item);
}

// Partitions the tile of a job's row ids that starts at index `first` of the buffer. The children's rows grow towards
// each other from the two ends of the parent's range. `while_loading` is called while the loads of the ids are in
// flight, before the block's barriers.
template <bool HAS_SPARSE, class Work>
INLINE void partition_tile(const TreeContext& context, const PageView& page, const PartitionJob& job, u32 first, Work while_loading) {
    const u32* parent_ids = row_id_buffer(page, context, job.buffer_pair, job.reduced_depth - 1);
    u32 row_count = min(TILE, job.end - first);

    // Loads all the ids and then all the bins, so that the loads' latencies overlap. Each branch is taken outside the
    // loop over the thread's rows.
    u32 rows[TILE_ITEMS], bins[TILE_ITEMS], left_mask = 0;
    for_each_item([&](u32 item) { rows[item] = min(first + tile_position(item), job.end - 1); });
    // `parent_ids` is null for a root without row sampling, whose ids are 0, 1, 2 and so on.
    if (parent_ids) for_each_item([&](u32 item) { rows[item] = __ldg(parent_ids + rows[item]); });
    while_loading();
    u32 row_pitch = 1 << job.log2_row_pitch;
    // A sparse feature's `packed_bin_address` is `SPARSE_BIN_ADDRESS`, which fits in the three bits of
    // `log2_row_pitch`.
    if (HAS_SPARSE && job.log2_row_pitch == SPARSE_BIN_ADDRESS) {
        Feature feature = context.features[context.nodes[job.parent].feature];
        for_each_item([&](u32 item) { bins[item] = sparse_bin(context, page, feature, rows[item]); });
    } else if (job.bin_and_flags & TWO_BYTE_BINS) {
        for_each_item([&](u32 item) { bins[item] = __ldg((const u16*)(job.bins + (u64)rows[item] * row_pitch)); });
    } else {
        for_each_item([&](u32 item) { bins[item] = __ldg(job.bins + (u64)rows[item] * row_pitch); });
    }
    if (job.bin_and_flags & BY_CATEGORY) {
        const u32* set = category_set(context, job.parent);
        for_each_item([&](u32 item) { left_mask |= (u32)is_in_set(set, bins[item]) << item; });
    } else {
        for_each_item([&](u32 item) { left_mask |= (u32)is_below_threshold(job.bin_and_flags, bins[item]) << item; });
    }
    // `x` is the cursor of the left child's rows, and `y` that of the right child's.
    uint2* cursors = page.partition_counts + job.parent;
    partition_tile_values(rows, left_mask, row_count, row_id_buffer(page, context, job.buffer_pair, job.reduced_depth), &cursors->x, &cursors->y, job.begin, job.end, job.needed_sides);
}

// A step's jobs, in shared memory. Their tiles are numbered consecutively, job after job.
struct PartitionJobList {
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
template <bool HAS_SPARSE> INLINE void partition_job_by_job(const TreeContext& context, const PageView& page, const PartitionJobList& job_list, u32 job_count, u32 tile_count) {
    for (u32 tile = blockIdx.x; tile < tile_count; tile += gridDim.x) {
        u32 index = job_list.job_of(tile, job_count);
        PartitionJob job = job_list.jobs[index];
        partition_tile<HAS_SPARSE>(context, page, job, job.begin + (tile - job_list.first_tiles[index]) * TILE, [] {});
    }
}

// A tile's job, and the position of the tile's first row id in the buffer of row ids.
struct alignas(8) TileLocation {
    u32 job_index, first;
};

// The blocks take all the jobs' tiles in roughly the order of the table's rows, as interleave.cuh describes. Its chunks
// are tiles here. A *ticket* is a position in that order. A block's first two tickets follow from its index. It takes
// each later one from a shared counter, which keeps the blocks at nearby rows even if their speeds differ.
INLINE void partition_interleaved(const TreeContext& context, const PageView& page, const PartitionJobList& job_list, u32 job_count, u32 tile_count) {
    constexpr u32 SLICE_TILES = 32;
    Interleaving all_tiles(tile_count, SLICE_TILES, /* offset_in_slice */ 0, /* is_reversed */ false);
    auto locate = [&](u32 ticket) {
        if (ticket >= tile_count) return TileLocation{NONE, 0};
        u32 tile = all_tiles.chunk_at(ticket), index = job_list.job_of(tile, job_count), job_first_tile = job_list.first_tiles[index];
        const PartitionJob& job = job_list.jobs[index];
        Interleaving job_tiles(job.tile_count(), SLICE_TILES, job_first_tile % SLICE_TILES, job.is_right_child);
        return TileLocation{index, job.begin + job_tiles.permute(tile - job_first_tile) * TILE};
    };
    // One warp locates the next tile for the whole block. Warps 0 and 1 are avoided, since they reserve space for a
    // tile's output (see tile.cuh). The two `next_locations` are used in turn, so that one is not overwritten before
    // every warp has read it.
    constexpr u32 LOCATING_WARP = 2;
    __shared__ TileLocation next_locations[2];
    TileLocation location = locate(blockIdx.x);
    u32 next_ticket = gridDim.x + blockIdx.x;
    for (u32 parity = 0; location.job_index != NONE; parity ^= 1) {
        auto prepare_next_tile = [&] {
            if (warp() != LOCATING_WARP) return;
            TileLocation next_location = locate(__shfl_sync(FULL_WARP_MASK, next_ticket, 0));
            if (lane() != 0) return;
            next_locations[parity] = next_location;
            // The counter is incremented once for each tile, so the last increment wraps it to 0 for the next launch.
            next_ticket = 2 * gridDim.x + atomicInc(context.partition_tile_counter, tile_count - 1);
        };
        PartitionJob job = job_list.jobs[location.job_index];
        partition_tile</* HAS_SPARSE */ false>(context, page, job, location.first, prepare_next_tile);
        location = next_locations[parity];
    }
}

// Each method has its own kernel, so that none spends registers on what only another needs.
enum PartitionMethod { DENSE, DENSE_INTERLEAVED, WITH_SPARSE };

template <PartitionMethod METHOD> INLINE void partition(const TreeContext& context, const PageView& page, const DeviceTask* tasks, u32 task_count, u32 chunks_per_task) {
    __shared__ PartitionJobList job_list;
    begin_timed_phase(context.clock, PARTITION, /* timing_thread */ THREADS - 1);
    bool is_idle = is_idle_step(tasks);
    u32 tile_count = job_list.fill(context, page, tasks, task_count);
    if (is_idle) return;
    __syncthreads();
    if (METHOD == DENSE_INTERLEAVED) partition_interleaved(context, page, job_list, task_count, tile_count);
    else partition_job_by_job<METHOD == WITH_SPARSE>(context, page, job_list, task_count, tile_count);
    clear_slots(context, page, tasks, task_count, chunks_per_task);
}

// More resident blocks hide more latency. The interleaved kernel has fewer, which keeps its tiles closer to their order.
KERNEL __launch_bounds__(THREADS, 6) partition_rows(TreeContext context, PageView page, const DeviceTask* tasks, u32 task_count, u32 chunks_per_task) {
    partition<DENSE>(context, page, tasks, task_count, chunks_per_task);
}

KERNEL __launch_bounds__(THREADS, 4) partition_interleaved_rows(TreeContext context, PageView page, const DeviceTask* tasks, u32 task_count, u32 chunks_per_task) {
    partition<DENSE_INTERLEAVED>(context, page, tasks, task_count, chunks_per_task);
}

KERNEL __launch_bounds__(THREADS) partition_sparse_rows(TreeContext context, PageView page, const DeviceTask* tasks, u32 task_count, u32 chunks_per_task) {
    partition<WITH_SPARSE>(context, page, tasks, task_count, chunks_per_task);
}
