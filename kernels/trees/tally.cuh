// Sums the absolute values of floats without rounding, so that the result is the same in any order. Each term is added
// as an integer to one of 16 buckets, chosen by its exponent. Mirrors src/engine/metrics/exact_sum.rs.
#pragma once
#include "common.cuh"

// One block's buckets. They are in shared memory because registers cannot be indexed at run time. Each thread has its
// own column, so there are no atomics and no bank conflicts.
struct ExactSumBuckets {
    u64 sums[BUCKETS][THREADS];

    INLINE void clear() {
        for (u32 bucket = 0; bucket < BUCKETS; bucket++) sums[bucket][threadIdx.x] = 0;
    }

    INLINE void add(float term) {
        u32 bits = __float_as_uint(term);
        // A normal float has an implicit leading 1 in bit 23. A subnormal has none, and has the scale of exponent 1.
        u32 exponent = bits >> 23 & 255, mantissa = (bits & 0x007fffff) | (exponent > 0) << 23;
        exponent = max(exponent, 1);
        // A bucket covers 16 exponents, and its unit is the last mantissa bit of a float with the lowest of them.
        sums[exponent / 16][threadIdx.x] += (u64)mantissa << exponent % 16;
    }

    // Adds the block's buckets to `tally`, which is the whole grid's sum in global memory. The low and high 32 bits are
    // summed separately, to avoid overflow. Every thread of the block must call it.
    INLINE void add_to(DeviceTally& tally) const {
        __syncthreads();
        for (u32 bucket = warp(); bucket < BUCKETS; bucket += THREADS / 32) {
            u64 low = 0, high = 0;
            for (u32 thread = lane(); thread < THREADS; thread += 32) low += (u32)sums[bucket][thread], high += sums[bucket][thread] >> 32;
            low = warp_sum(low), high = warp_sum(high);
            // `tally` has two words for each bucket. Lane 0 adds the low sum, and lane 1 the high one.
            if (lane() < 2 && (low | high) != 0) atomicAdd(tally.words + 2 * bucket + lane(), lane() ? high : low);
        }
    }
};
