// Helpers for all kernels: thread indices, sums and prefix sums over a warp or a block, and searches. They are written
// here because NVRTC ships no headers.
#pragma once
#include "shared.cuh"

#define KERNEL extern "C" __global__ void
#define INLINE __device__ __forceinline__

// The mask of all 32 lanes, for the `_sync` intrinsics.
constexpr u32 FULL_WARP_MASK = 0xffffffff;

// The thread's index in its warp, and the warp's index in its block.
INLINE u32 lane() { return threadIdx.x & 31; }
INLINE u32 warp() { return threadIdx.x >> 5; }
// A mask of the lanes before this one. With a ballot, `__popc(ballot & lanes_below())` is the number of earlier lanes
// that voted true.
INLINE u32 lanes_below() { return (1u << lane()) - 1; }

// The first index and the stride of a grid-stride loop.
INLINE u32 grid_thread() { return blockIdx.x * blockDim.x + threadIdx.x; }
INLINE u32 grid_threads() { return gridDim.x * blockDim.x; }

INLINE void atomic_add(i64* total, i64 value) { atomicAdd((u64*)total, (u64)value); }

template <class T> INLINE T warp_sum(T value) {
    for (int offset = 16; offset > 0; offset >>= 1) value += __shfl_xor_sync(FULL_WARP_MASK, value, offset);
    return value;
}

INLINE u32 warp_max(u32 value) {
    for (int offset = 16; offset > 0; offset >>= 1) value = max(value, __shfl_xor_sync(FULL_WARP_MASK, value, offset));
    return value;
}

// An inclusive prefix sum over the warp.
template <class T> INLINE T warp_scan(T value) {
#pragma unroll
    for (int offset = 1; offset < 32; offset <<= 1) {
        T below = __shfl_up_sync(FULL_WARP_MASK, value, offset);
        if (lane() >= offset) value += below;
    }
    return value;
}

// An inclusive prefix sum over the block, which also sets `total` to the block's sum. Every thread of the block must
// call it.
template <class T> INLINE T block_scan(T value, T& total) {
    __shared__ T warp_totals[32];
    value = warp_scan(value);
    __syncthreads();
    if (lane() == 31) warp_totals[warp()] = value;
    __syncthreads();
    T warp_total = lane() < blockDim.x / 32 ? warp_totals[lane()] : 0;
    T inclusive = warp_scan(warp_total);
    total = __shfl_sync(FULL_WARP_MASK, inclusive, 31);
    return value + __shfl_sync(FULL_WARP_MASK, inclusive - warp_total, warp());
}

template <class T> INLINE T block_sum(T value) {
    T total;
    block_scan(value, total);
    return total;
}

// Returns the last index whose entry in `starts` is at most `target`. `starts` is ascending, with up to 1,024 entries.
// The whole warp searches in two loads: first every 32nd entry, then the 32 entries from the one it found.
INLINE u32 find_start(const u32* starts, u32 count, u32 target) {
    u32 coarse = lane() * 32;
    u32 first = (__popc(__ballot_sync(FULL_WARP_MASK, coarse < count && starts[coarse] <= target)) - 1) * 32;
    u32 fine = first + lane();
    return first + __popc(__ballot_sync(FULL_WARP_MASK, fine < count && starts[fine] <= target)) - 1;
}

// A binary search for the lower bound: returns the number of `sorted` keys that are less than `key`.
template <class Key> INLINE u32 count_below(const Key* sorted, u32 count, Key key) {
    u32 below = 0;
    for (u32 span = count + 1; span > 1; span -= span / 2) {
        if (sorted[below + span / 2 - 1] < key) below += span / 2;
    }
    return below;
}
