// Selects the `count` largest values of each row of a sparse matrix, with one block per row.
//
// A key has the value's sort key in its high 32 bits and the inverted column in its low 32, so no two keys are equal. A
// radix select finds the smallest key to keep, a byte at a time from the top. The block then writes every key that is
// at least that large, in any order.
#include "math.cuh"
#include "sparse.cuh"

// `keys` is [row][count], zeroed beforehand.
KERNEL __launch_bounds__(THREADS) keep_largest(CsrView matrix, u32 count, u64* keys) {
    __shared__ u32 digit_counts[THREADS], chosen_digit, still_wanted, kept;
    for (u64 row = blockIdx.x; row < matrix.rows; row += gridDim.x) {
        u64 begin = matrix.starts[row], end = matrix.starts[row + 1], threshold = 0;
        auto key_at = [&](u64 at) { return (u64)rank_key(matrix.values[at]) << 32 | ~matrix.indices[at]; };
        u32 wanted = end - begin > count ? count : 0;
        for (int shift = 56; wanted > 0; shift -= 8) {
            digit_counts[threadIdx.x] = 0;
            __syncthreads();
            for (u64 at = begin + threadIdx.x; at < end; at += THREADS) {
                // The XOR clears the bytes chosen so far if the key matches them. If not, `digit` is 256 or more.
                u64 digit = (key_at(at) ^ threshold) >> shift;
                if (digit < THREADS) atomicAdd(digit_counts + digit, 1);
            }
            __syncthreads();
            // One thread per digit, highest first. The chosen digit is the one at which the prefix sum reaches
            // `wanted`. If all of that digit's keys are wanted, the search ends.
            u32 digit = THREADS - 1 - threadIdx.x, own = digit_counts[digit], total, inclusive = block_scan(own, total);
            if (inclusive - own < wanted && wanted <= inclusive) chosen_digit = digit, still_wanted = wanted == inclusive ? 0 : wanted - (inclusive - own);
            __syncthreads();
            threshold |= (u64)chosen_digit << shift, wanted = still_wanted;
        }
        if (threadIdx.x == 0) kept = 0;
        __syncthreads();
        for (u64 at = begin + threadIdx.x; at < end; at += THREADS) {
            u64 key = key_at(at);
            if (key >= threshold) keys[row * count + atomicAdd(&kept, 1)] = key;
        }
        __syncthreads();
    }
}
