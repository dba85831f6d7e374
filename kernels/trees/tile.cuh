// Divides a tile of values between two ends of an array.
//
// A block claims room at each end with one atomic, so a partition is a single pass. Tiles land in
// whatever order they claim. That is harmless, because all that is summed from them is integers;
// and values keep their order within a tile, so later gathers still run forwards.
#pragma once
#include "common.cuh"

// Where a thread's item is in the tile. A warp has a run of its own, which it reads coalesced.
INLINE u32 tile_position(u32 item) { return (warp() * TILE_ITEMS + item) * 32 + lane(); }

// Bit `item` of `lefts` says that item goes left. `left_end` rises and `right_begin` falls; with
// no `right_begin`, the values that go right are dropped.
INLINE void divide_tile(const u32 (&values)[TILE_ITEMS], u32 lefts, u32 count, u32* to, u32* left_end, u32* right_begin) {
    // Aligned, so that no wide load of the one also reads the other while it is being written.
    __shared__ alignas(16) u32 of_warp[THREADS / 32];
    __shared__ alignas(16) u32 claimed[4];
    u32 votes[TILE_ITEMS], own = 0;
#pragma unroll
    for (u32 item = 0; item < TILE_ITEMS; item++) {
        votes[item] = __ballot_sync(WARP, tile_position(item) < count && lefts >> item & 1);
        own += __popc(votes[item]);
    }
    if (lane() == 0) of_warp[warp()] = own;
    __syncthreads();
    u32 before = 0, total = 0;
#pragma unroll
    for (u32 other = 0; other < THREADS / 32; other++) {
        if (other == warp()) before = total;
        total += of_warp[other];
    }
    if (threadIdx.x == 0) claimed[0] = atomicAdd(left_end, total);
    if (threadIdx.x == 32 && right_begin) claimed[1] = atomicSub(right_begin, count - total) - (count - total);
    __syncthreads();
    u32 left = claimed[0], right = right_begin ? claimed[1] : 0;
#pragma unroll
    for (u32 item = 0; item < TILE_ITEMS; item++) {
        u32 lefts_before = before + __popc(votes[item] & lanes_below());
        bool is_left = votes[item] >> lane() & 1;
        u32 position = is_left ? left + lefts_before : right + tile_position(item) - lefts_before;
        if (is_left || (right_begin && tile_position(item) < count)) to[position] = values[item];
        before += __popc(votes[item]);
    }
}
