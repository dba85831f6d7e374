// A sum of floats with no rounding. Mirrors src/metrics/exact_sum.rs.
#pragma once
#include "common.cuh"

// A block's, in shared memory. A thread's buckets are a column, where they can be indexed, with no
// atomics and no two lanes in one bank.
struct Buckets {
    u64 counts[BUCKETS][THREADS];

    INLINE void clear() {
        for (u32 bucket = 0; bucket < BUCKETS; bucket++) counts[bucket][threadIdx.x] = 0;
    }

    INLINE void add(float term) {
        u32 bits = __float_as_uint(term);
        u32 exponent = bits >> 23 & 255, mantissa = (bits & 0x007fffff) | (exponent > 0) << 23;
        exponent = max(exponent, 1);
        counts[exponent / 16][threadIdx.x] += (u64)mantissa << exponent % 16;
    }

    // Every thread of the block must call it.
    INLINE void add_to(DeviceTally& tally) const {
        __syncthreads();
        for (u32 bucket = warp(); bucket < BUCKETS; bucket += THREADS / 32) {
            u64 low = 0, high = 0;
            for (u32 from = lane(); from < THREADS; from += 32) low += (u32)counts[bucket][from], high += counts[bucket][from] >> 32;
            low = warp_sum(low), high = warp_sum(high);
            if (lane() < 2 && (low | high) != 0) atomicAdd(tally.words + 2 * bucket + lane(), lane() ? high : low);
        }
    }
};
