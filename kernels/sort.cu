// A segmented, stable LSD radix sort, which sorts by one 8-bit digit in each pass. Each segment has `pass.key_count`
// keys and is sorted on its own.
//
// Each warp owns one chunk (a contiguous range) of a segment's keys and keeps its 256 counters in shared memory. A pass
// is three kernels: count the digits, prefix-sum the counts across chunks, then scatter. `pass.counts` is laid out
// [segment][digit][chunk], with each digit's total after its chunks.
#include "common.cuh"

// One digit's count in each chunk of this block's segment, followed by its total. `blockIdx.y` is the segment.
INLINE u32* chunk_counts_of(const SortPass& pass, u32 digit) { return pass.counts + (u64)(blockIdx.y * SORT_DIGITS + digit) * (pass.chunk_count + 1); }

constexpr u32 CHUNKS_PER_BLOCK = THREADS / 32;
// The distance, in 32-bit words, from one chunk's counters in shared memory to the next chunk's. The padding keeps
// `for_each_counter` free of bank conflicts.
constexpr u32 COUNTER_PITCH = SORT_DIGITS + 32 / CHUNKS_PER_BLOCK;

// The block calls `visit(chunk_in_block, digit, stored_count)` once for each digit of each of its chunks.
// `chunk_in_block` is the chunk's index within the block, and `stored_count` is its entry in `pass.counts`.
// Neighbouring threads take neighbouring chunks, so that their accesses to those entries are coalesced.
template <class Visit> INLINE void for_each_counter(const SortPass& pass, Visit visit) {
    u32 chunk_in_block = threadIdx.x % CHUNKS_PER_BLOCK, chunk = blockIdx.x * CHUNKS_PER_BLOCK + chunk_in_block;
    if (chunk >= pass.chunk_count) return;
#pragma unroll
    for (u32 first_digit = 0; first_digit < SORT_DIGITS; first_digit += 32) {
        u32 digit = first_digit + threadIdx.x / CHUNKS_PER_BLOCK;
        visit(chunk_in_block, digit, chunk_counts_of(pass, digit)[chunk]);
    }
}

// The number of keys whose loads a lane has in flight at once.
constexpr u32 KEYS_PER_LANE = 4;

// Calls `visit(key, digit, has_key)` for a warp's chunk, in order, 32 keys at a time. Every lane makes every call, and
// `has_key` is false for a lane that is past the end.
template <class Key, class Visit> INLINE void for_each_key(const SortPass& pass, const Key* keys, u32 chunk, Visit visit) {
    u64 chunk_start = (u64)chunk * pass.chunk_len;
    keys += (u64)blockIdx.y * pass.key_count + chunk_start;
    u32 key_count = min((u64)pass.chunk_len, pass.key_count - chunk_start);
    for (u32 first = 0; first < key_count; first += 32 * KEYS_PER_LANE) {
        Key lane_keys[KEYS_PER_LANE];
#pragma unroll
        for (u32 item = 0; item < KEYS_PER_LANE; item++) lane_keys[item] = keys[min(first + 32 * item + lane(), key_count - 1)];
#pragma unroll
        for (u32 item = 0; item < KEYS_PER_LANE; item++) {
            visit(lane_keys[item], (u32)(lane_keys[item] >> pass.shift) % SORT_DIGITS, first + 32 * item + lane() < key_count);
        }
    }
}

// The mask of the lanes that have the same digit as this one. A ballot for each bit is several times quicker than
// `__match_any_sync`, whose time grows with the number of distinct values.
INLINE u32 lanes_with_same_digit(u32 digit) {
    u32 lanes = FULL_WARP_MASK;
#pragma unroll
    for (u32 bit = 1; bit < SORT_DIGITS; bit *= 2) {
        u32 lanes_with_bit = __ballot_sync(FULL_WARP_MASK, digit & bit);
        lanes &= digit & bit ? lanes_with_bit : ~lanes_with_bit;
    }
    return lanes;
}

template <class Key> INLINE void count_digits(const SortPass& pass, const Key* keys) {
    __shared__ u32 counters[CHUNKS_PER_BLOCK][COUNTER_PITCH];
    u32 chunk = grid_thread() / 32;
    for (u32 digit = lane(); digit < SORT_DIGITS; digit += 32) counters[warp()][digit] = 0;
    __syncwarp();
    if (chunk < pass.chunk_count) {
        for_each_key(pass, keys, chunk, [&](Key, u32 digit, bool has_key) {
            if (has_key) atomicAdd(&counters[warp()][digit], 1);
        });
    }
    __syncthreads();
    for_each_counter(pass, [&](u32 chunk_in_block, u32 digit, u32& stored_count) { stored_count = counters[chunk_in_block][digit]; });
}

// One block per digit. An exclusive prefix sum replaces each chunk's count with the total of the earlier chunks.
KERNEL sort_scan(SortPass pass) {
    // Each lane holds the counts of this many chunks, and a warp scans its lanes' counts by itself, so that the block
    // needs few barriers.
    constexpr u32 CHUNKS_PER_LANE = 16;
    u32* counts = chunk_counts_of(pass, blockIdx.x);
    u32 earlier_count = 0;
    for (u32 first = 0; first < pass.chunk_count; first += THREADS * CHUNKS_PER_LANE) {
        u32 first_chunk = first + warp() * 32 * CHUNKS_PER_LANE + lane(), lane_counts[CHUNKS_PER_LANE], lane_total = 0, block_total;
#pragma unroll
        for (u32 item = 0; item < CHUNKS_PER_LANE; item++) {
            lane_counts[item] = first_chunk + 32 * item < pass.chunk_count ? counts[first_chunk + 32 * item] : 0;
            lane_total += lane_counts[item];
        }
        u32 earlier_warps_count = __shfl_sync(FULL_WARP_MASK, block_scan(lane_total, block_total) - lane_total, 0);
        u32 running_count = earlier_count + earlier_warps_count;
#pragma unroll
        for (u32 item = 0; item < CHUNKS_PER_LANE; item++) {
            u32 inclusive = warp_scan(lane_counts[item]);
            if (first_chunk + 32 * item < pass.chunk_count) counts[first_chunk + 32 * item] = running_count + inclusive - lane_counts[item];
            running_count += __shfl_sync(FULL_WARP_MASK, inclusive, 31);
        }
        earlier_count += block_total;
    }
    if (threadIdx.x == 0) counts[pass.chunk_count] = earlier_count;
}

template <class Key> INLINE void scatter_keys(const SortPass& pass, const Key* keys, Key* sorted_keys) {
    static_assert(THREADS == SORT_DIGITS, "a block must have a thread for each digit");
    // For each of the block's chunks, the position of its next key with each digit.
    __shared__ u32 next_positions[CHUNKS_PER_BLOCK][COUNTER_PITCH];
    // A chunk's keys go after those with the same digit in earlier chunks, and after all keys with a lower digit.
    u32 digit_total = chunk_counts_of(pass, threadIdx.x)[pass.chunk_count], key_count;
    for_each_counter(pass, [&](u32 chunk_in_block, u32 digit, u32 stored_count) { next_positions[chunk_in_block][digit] = stored_count; });
    u32 lower_digit_key_count = block_scan(digit_total, key_count) - digit_total;
    for (u32 chunk_in_block = 0; chunk_in_block < CHUNKS_PER_BLOCK; chunk_in_block++) next_positions[chunk_in_block][threadIdx.x] += lower_digit_key_count;
    __syncthreads();

    u32 chunk = grid_thread() / 32;
    if (chunk >= pass.chunk_count) return;
    sorted_keys += (u64)blockIdx.y * pass.key_count;
    for_each_key(pass, keys, chunk, [&](Key key, u32 digit, bool has_key) {
        // Lanes with the same digit take consecutive positions, and the first of them advances the counter for all.
        u32 same_digit_lanes = lanes_with_same_digit(digit) & __ballot_sync(FULL_WARP_MASK, has_key);
        u32 earlier_lane_count = __popc(same_digit_lanes & lanes_below()), first_position = next_positions[warp()][digit];
        __syncwarp();
        if (has_key && earlier_lane_count == 0) next_positions[warp()][digit] = first_position + __popc(same_digit_lanes);
        __syncwarp();
        if (has_key) sorted_keys[first_position + earlier_lane_count] = key;
    });
}

KERNEL sort_count_32(SortPass pass, const u32* keys) { count_digits(pass, keys); }
KERNEL sort_count_64(SortPass pass, const u64* keys) { count_digits(pass, keys); }
KERNEL sort_scatter_32(SortPass pass, const u32* keys, u32* sorted_keys) { scatter_keys(pass, keys, sorted_keys); }
KERNEL sort_scatter_64(SortPass pass, const u64* keys, u64* sorted_keys) { scatter_keys(pass, keys, sorted_keys); }
