// Partitions one block's tile of values between the two ends of an output array. Each thread holds `TILE_ITEMS` of the
// tile's values, its items.
//
// A block reserves space at each end with one atomic, so a partition takes a single pass. Tiles are therefore written
// in no fixed order. That cannot change a result, because the sums that are later taken over the output are integers.
// Values keep their order within a tile, so if they are row ids, later gathers still read ascending addresses.
#pragma once
#include "common.cuh"

// The position in the tile of a thread's `item`-th value. Each warp has a contiguous range, which it reads coalesced.
INLINE u32 tile_position(u32 item) { return (warp() * TILE_ITEMS + item) * 32 + lane(); }

// Masks of the sides whose values are written. Bit 0 is the left side, and bit 1 the right.
constexpr u32 ONLY_LEFT = 1, ONLY_RIGHT = 2, LEFT_AND_RIGHT = ONLY_LEFT | ONLY_RIGHT;

// Writes the tile's first `count` values to `output`. Bit `item` of `left_mask` is set if `values[item]` goes left.
// `*left_end` and `*right_begin` are cursors that all blocks share, as offsets from `left_origin` and `right_origin`.
// The first moves up, and the second down. `right_begin` may be null if `written_sides` is `ONLY_LEFT`.
INLINE void partition_tile_values(const u32 (&values)[TILE_ITEMS], u32 left_mask, u32 count, u32* output, u32* left_end, u32* right_begin,
                        u32 left_origin = 0, u32 right_origin = 0, u32 written_sides = LEFT_AND_RIGHT) {
    // Aligned, so that a vectorised load of one array cannot also read the other while it is being written.
    __shared__ alignas(16) u32 warp_left_counts[THREADS / 32];
    // Element 0 is the start of the block's space on the left, and element 1 on the right. The rest is padding.
    __shared__ alignas(16) u32 reserved_offsets[4];
    // Bit `item` is set if the thread's `item`-th value is among the first `count`.
    // A thread's items are 32 positions apart.
    u32 valid_mask = (1 << min((count - min(tile_position(0), count) + 31) / 32, TILE_ITEMS)) - 1;
    left_mask &= valid_mask;
    u32 warp_left_count = 0;
#pragma unroll
    for (u32 item = 0; item < TILE_ITEMS; item++) warp_left_count += __popc(__ballot_sync(FULL_WARP_MASK, left_mask & 1 << item));
    if (lane() == 0) warp_left_counts[warp()] = warp_left_count;
    __syncthreads();
    u32 earlier_left_count = 0, left_count = 0;
#pragma unroll
    for (u32 other_warp = 0; other_warp < THREADS / 32; other_warp++) {
        if (other_warp == warp()) earlier_left_count = left_count;
        left_count += warp_left_counts[other_warp];
    }
    // Threads of two different warps reserve the left and the right space, so that the atomics can overlap.
    if (threadIdx.x == 0) reserved_offsets[0] = atomicAdd(left_end, left_count);
    if (threadIdx.x == 32 && right_begin) reserved_offsets[1] = atomicSub(right_begin, count - left_count) - (count - left_count);
    __syncthreads();
    // Of the values before a given one in the tile, all that did not go left went right. So a value that goes right is
    // written at its position in the tile, minus the number of earlier values that go left.
    u32 left_start = left_origin + reserved_offsets[0], right_start = (right_begin ? right_origin + reserved_offsets[1] : 0) + tile_position(0);
    u32 write_mask = (written_sides & ONLY_LEFT ? left_mask : 0) | (written_sides & ONLY_RIGHT ? valid_mask & ~left_mask : 0);
#pragma unroll
    for (u32 item = 0; item < TILE_ITEMS; item++) {
        bool is_left = left_mask & 1 << item;
        u32 left_lanes = __ballot_sync(FULL_WARP_MASK, is_left), lefts_before = earlier_left_count + __popc(left_lanes & lanes_below());
        if (write_mask & 1 << item) output[is_left ? left_start + lefts_before : right_start + 32 * item - lefts_before] = values[item];
        earlier_left_count += __popc(left_lanes);
    }
}
