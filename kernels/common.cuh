// Sums and scans over a warp or a block. NVRTC has no headers of its own.
#pragma once
#include "shared.cuh"

#define KERNEL extern "C" __global__ void
#define INLINE __device__ __forceinline__

constexpr u32 WARP = 0xffffffff;

INLINE u32 lane() { return threadIdx.x & 31; }
INLINE u32 warp() { return threadIdx.x >> 5; }
INLINE u32 lanes_below() { return (1u << lane()) - 1; }

// For loops in which the whole grid strides over a range.
INLINE u32 grid_thread() { return blockIdx.x * blockDim.x + threadIdx.x; }
INLINE u32 grid_threads() { return gridDim.x * blockDim.x; }

INLINE void atomic_add(i64* total, i64 value) { atomicAdd((u64*)total, (u64)value); }

template <class T> INLINE T warp_sum(T value) {
    for (int step = 16; step > 0; step >>= 1) value += __shfl_xor_sync(WARP, value, step);
    return value;
}

INLINE u32 warp_max(u32 value) {
    for (int step = 16; step > 0; step >>= 1) value = max(value, __shfl_xor_sync(WARP, value, step));
    return value;
}

// Inclusive.
template <class T> INLINE T warp_scan(T value) {
#pragma unroll
    for (int step = 1; step < 32; step <<= 1) {
        T below = __shfl_up_sync(WARP, value, step);
        if (lane() >= step) value += below;
    }
    return value;
}

// Inclusive. Every thread of the block must call it.
template <class T> INLINE T block_scan(T value, T& total) {
    __shared__ T of_warp[32];
    value = warp_scan(value);
    __syncthreads();
    if (lane() == 31) of_warp[warp()] = value;
    __syncthreads();
    T own = lane() < blockDim.x / 32 ? of_warp[lane()] : 0;
    T through = warp_scan(own);
    total = __shfl_sync(WARP, through, 31);
    return value + __shfl_sync(WARP, through - own, warp());
}

template <class T> INLINE T block_sum(T value) {
    T total;
    block_scan(value, total);
    return total;
}

// The last of up to 1,024 ascending `starts` that is at most `at`, in two loads by a whole warp.
INLINE u32 find_start(const u32* starts, u32 count, u32 at) {
    u32 coarse = lane() * 32;
    u32 first = (__popc(__ballot_sync(WARP, coarse < count && starts[coarse] <= at)) - 1) * 32;
    u32 fine = first + lane();
    return first + __popc(__ballot_sync(WARP, fine < count && starts[fine] <= at)) - 1;
}

// The number of `sorted` keys that are under `key`.
template <class Key> INLINE u32 count_below(const Key* sorted, u32 count, Key key) {
    u32 below = 0;
    for (u32 span = count + 1; span > 1; span -= span / 2) {
        if (sorted[below + span / 2 - 1] < key) below += span / 2;
    }
    return below;
}
