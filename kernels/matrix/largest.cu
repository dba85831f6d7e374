// The largest values of each row of a sparse matrix, a block to a row.
//
// A key is a value's rank and then its column, reversed, so no two are equal. The block finds the
// least key to keep a byte at a time from the top, and writes those that reach it, in any order.
#include "math.cuh"
#include "sparse.cuh"

// `keys` is [row][count], zeroed beforehand.
KERNEL __launch_bounds__(THREADS) keep_largest(CsrView matrix, u32 count, u64* keys) {
    __shared__ u32 tallies[THREADS], chosen_digit, still_wanted, kept;
    for (u64 row = blockIdx.x; row < matrix.rows; row += gridDim.x) {
        u64 begin = matrix.starts[row], end = matrix.starts[row + 1], least = 0;
        auto key_at = [&](u64 at) { return (u64)rank_key(matrix.values[at]) << 32 | ~matrix.indices[at]; };
        u32 wanted = end - begin > count ? count : 0;
        for (int shift = 56; wanted > 0; shift -= 8) {
            tallies[threadIdx.x] = 0;
            __syncthreads();
            for (u64 at = begin + threadIdx.x; at < end; at += THREADS) {
                u64 digit = (key_at(at) ^ least) >> shift;
                if (digit < THREADS) atomicAdd(tallies + digit, 1);
            }
            __syncthreads();
            u32 digit = THREADS - 1 - threadIdx.x, own = tallies[digit], total, through = block_scan(own, total);
            if (through - own < wanted && wanted <= through) chosen_digit = digit, still_wanted = wanted == through ? 0 : wanted - (through - own);
            __syncthreads();
            least |= (u64)chosen_digit << shift, wanted = still_wanted;
        }
        if (threadIdx.x == 0) kept = 0;
        __syncthreads();
        for (u64 at = begin + threadIdx.x; at < end; at += THREADS) {
            u64 key = key_at(at);
            if (key >= least) keys[row * count + atomicAdd(&kept, 1)] = key;
        }
        __syncthreads();
    }
}
