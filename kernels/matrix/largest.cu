// Selects the `count` largest values of each row of a sparse matrix, or of each column of a dense one, with one block
// per row or column.
//
// A 64-bit key has `rank_key(value)`, an integer that sorts as the value does, in its high half. Its low half is the
// bitwise complement of the value's index in its row or column, so no two keys are equal. A radix select finds the
// smallest key to keep, a byte at a time from the top. The block then writes every key that is at least that large, in
// any order.
#include "math.cuh"
#include "sparse.cuh"

// Writes the `count` largest of `key_at(begin)` to `key_at(end - 1)`. Every thread of the block must call it. `THREADS`
// is 256, so there is one thread for each value of a byte (a digit).
template <class KeyAt> INLINE void select_keys(u64 begin, u64 end, u32 count, u64* keys, KeyAt key_at) {
    __shared__ u32 digit_counts[THREADS], chosen_digit, next_remaining_count, written_count;
    u64 min_kept_key = 0;
    // The number of keys still to select. With at most `count` keys, `min_kept_key` stays 0 and all are written.
    u32 remaining_count = end - begin > count ? count : 0;
    for (int shift = 56; remaining_count > 0; shift -= 8) {
        digit_counts[threadIdx.x] = 0;
        __syncthreads();
        for (u64 position = begin + threadIdx.x; position < end; position += THREADS) {
            // The XOR clears the bytes chosen so far if the key matches them. If not, `digit` is 256 or more.
            u64 digit = (key_at(position) ^ min_kept_key) >> shift;
            if (digit < THREADS) atomicAdd(digit_counts + digit, 1);
        }
        __syncthreads();
        // One thread per digit, highest first. The chosen digit is the one at which the prefix sum reaches
        // `remaining_count`. If all of that digit's keys are selected, the search ends.
        u32 digit = THREADS - 1 - threadIdx.x, digit_count = digit_counts[digit], total, inclusive_sum = block_scan(digit_count, total);
        if (inclusive_sum - digit_count < remaining_count && remaining_count <= inclusive_sum) chosen_digit = digit, next_remaining_count = remaining_count == inclusive_sum ? 0 : remaining_count - (inclusive_sum - digit_count);
        __syncthreads();
        min_kept_key |= (u64)chosen_digit << shift, remaining_count = next_remaining_count;
    }
    if (threadIdx.x == 0) written_count = 0;
    __syncthreads();
    for (u64 position = begin + threadIdx.x; position < end; position += THREADS) {
        u64 key = key_at(position);
        if (key >= min_kept_key) keys[atomicAdd(&written_count, 1)] = key;
    }
    __syncthreads();
}

// Selects from each row of a sparse matrix. `keys` has `count` entries for each row, and is zeroed beforehand.
KERNEL __launch_bounds__(THREADS) keep_largest(CsrView matrix, u32 count, u64* keys) {
    auto key_at = [&](u64 position) { return (u64)rank_key(matrix.values[position]) << 32 | ~matrix.indices[position]; };
    for (u64 row = blockIdx.x; row < matrix.rows; row += gridDim.x) {
        select_keys(matrix.starts[row], matrix.starts[row + 1], count, keys + row * count, key_at);
    }
}

// Selects from each column of a row-major dense matrix. `keys` has `count` zeroed entries for each column.
// `row_biases[row]` is added to each value of that row before it is ranked. A block's reads are strided, but the blocks
// of adjacent columns run together and share cache lines in L2.
KERNEL __launch_bounds__(THREADS) keep_largest_in_columns(const float* matrix, const float* row_biases, u32 row_count, u32 column_count, u32 count, u64* keys) {
    u64 column = blockIdx.x;
    auto key_at = [&](u64 row) {
        float value = __ldg(matrix + row * column_count + column) + __ldg(row_biases + row);
        return (u64)rank_key(value) << 32 | ~(u32)row;
    };
    select_keys(0, row_count, count, keys + column * count, key_at);
}
