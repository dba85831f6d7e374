// A segmented, stable LSD radix sort, eight bits per pass. Each segment has `pass.key_count` keys and is sorted on its
// own.
//
// Each warp owns one chunk (a contiguous range) of a segment's keys and keeps its 256 counters in shared memory, so
// counting and scattering need no barrier between warps. A pass is three kernels: count the digits, prefix-sum the
// counts across chunks, then scatter. `pass.counts` is laid out [segment][digit][chunk], with each digit's total after
// its chunks.
#include "common.cuh"

// One digit's count in each chunk of this block's segment, followed by its total. `blockIdx.y` is the segment.
INLINE u32* counts_of(const SortPass& pass, u32 digit) { return pass.counts + (u64)(blockIdx.y * SORT_DIGITS + digit) * (pass.chunk_count + 1); }

// Calls `visit(key, position)` for each key of a warp's chunk, in order. `counters` has a counter for each digit. A
// key's position is the value of its digit's counter, which is then incremented.
template <class Key, class Visit> INLINE void assign_positions(const SortPass& pass, const Key* keys, u32 chunk, u32* counters, Visit visit) {
    keys += (u64)blockIdx.y * pass.key_count;
    u64 end = min((u64)pass.key_count, (u64)(chunk + 1) * pass.chunk_len);
    u64 index = (u64)chunk * pass.chunk_len + lane();
    Key next_key = index < end ? keys[index] : 0;
    for (; index - lane() < end; index += 32) {
        Key key = next_key;
        if (index + 32 < end) next_key = keys[index + 32];
        // A lane past the end gets a digit that no key has.
        u32 digit = index < end ? (u32)(key >> pass.shift) % SORT_DIGITS : SORT_DIGITS;
        // Lanes with the same digit take consecutive positions, and the first of them advances the counter for all.
        u32 same_digit_lanes = __match_any_sync(WARP, digit), earlier_lane_count = __popc(same_digit_lanes & lanes_below());
        u32 first_position = index < end ? counters[digit] : 0;
        __syncwarp();
        if (index < end && earlier_lane_count == 0) counters[digit] = first_position + __popc(same_digit_lanes);
        __syncwarp();
        if (index < end) visit(key, first_position + earlier_lane_count);
    }
}

template <class Key> INLINE void count_digits(const SortPass& pass, const Key* keys) {
    __shared__ u32 counters[THREADS / 32][SORT_DIGITS];
    u32 chunk = grid_thread() / 32;
    if (chunk >= pass.chunk_count) return;
    for (u32 digit = lane(); digit < SORT_DIGITS; digit += 32) counters[warp()][digit] = 0;
    __syncwarp();
    // The positions are ignored. Since the counters start at 0, they end as the digits' counts.
    assign_positions(pass, keys, chunk, counters[warp()], [](Key, u32) {});
    for (u32 digit = lane(); digit < SORT_DIGITS; digit += 32) counts_of(pass, digit)[chunk] = counters[warp()][digit];
}

// One block per digit. An exclusive prefix sum replaces each chunk's count with the total of the earlier chunks.
KERNEL sort_scan(SortPass pass) {
    u32* counts = counts_of(pass, blockIdx.x);
    u32 earlier_count = 0;
    for (u32 first = 0; first < pass.chunk_count; first += THREADS) {
        u32 chunk = first + threadIdx.x, digit_count = chunk < pass.chunk_count ? counts[chunk] : 0, total;
        u32 inclusive = block_scan(digit_count, total);
        if (chunk < pass.chunk_count) counts[chunk] = earlier_count + inclusive - digit_count;
        earlier_count += total;
    }
    if (threadIdx.x == 0) counts[pass.chunk_count] = earlier_count;
}

template <class Key> INLINE void scatter_keys(const SortPass& pass, const Key* keys, Key* sorted) {
    __shared__ u32 counters[THREADS / 32][SORT_DIGITS];
    u32 chunk = grid_thread() / 32;
    if (chunk >= pass.chunk_count) return;
    u32 lower_digit_key_count = 0;
    // A counter starts after all keys with a lower digit, and after the keys with the same digit in earlier chunks.
    for (u32 digit = lane(); digit < SORT_DIGITS; digit += 32) {
        u32 digit_count = counts_of(pass, digit)[pass.chunk_count], inclusive = warp_scan(digit_count);
        counters[warp()][digit] = lower_digit_key_count + inclusive - digit_count + counts_of(pass, digit)[chunk];
        lower_digit_key_count += __shfl_sync(WARP, inclusive, 31);
    }
    __syncwarp();
    sorted += (u64)blockIdx.y * pass.key_count;
    assign_positions(pass, keys, chunk, counters[warp()], [=](Key key, u32 position) { sorted[position] = key; });
}

KERNEL sort_count_32(SortPass pass, const u32* keys) { count_digits(pass, keys); }
KERNEL sort_count_64(SortPass pass, const u64* keys) { count_digits(pass, keys); }
KERNEL sort_scatter_32(SortPass pass, const u32* keys, u32* sorted) { scatter_keys(pass, keys, sorted); }
KERNEL sort_scatter_64(SortPass pass, const u64* keys, u64* sorted) { scatter_keys(pass, keys, sorted); }
