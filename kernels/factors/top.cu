// Each query's best items: scoring, masking and selection in one kernel, so no score is stored.
//
// A block scores 64 queries against a range of the items, 128 at a time, 4 × 8 to a thread. A warp
// holds every score of its own eight queries, so it keeps their lists with no locks. Nearly every
// score is under its list's worst and is dropped in registers; only the others are looked up in the
// query's exclusions. The host merges the lists of the ranges.
#include "math.cuh"

constexpr u32 DEPTH = 16;

// The whole warp puts a key into a list, whose worst drops out. Gives the new worst.
__device__ u64 insert(u64* list, u32 k, u64 key) {
    u64 worst = 0;
    for (int at = (k - 1) / 32 * 32 + lane(); at >= 0; at -= 32) {
        u64 own = at < k ? list[at] : 0, better = at > 0 && at < k ? list[at - 1] : ~0ull;
        u64 placed = own > key ? own : min(better, key);
        __syncwarp();
        if (at < k && own < key) list[at] = placed;
        if (at / 32 == (k - 1) / 32) worst = __shfl_sync(WARP, placed, (k - 1) % 32);
        if (__any_sync(WARP, own > key)) break;
    }
    __syncwarp();
    return worst;
}

KERNEL __launch_bounds__(THREADS, 2) top_items(TopSearch search) {
    // Rows are padded so that the transposing stores spread over the banks.
    __shared__ alignas(16) float query_panel[DEPTH][BLOCK_QUERIES + 4], item_panel[DEPTH][BLOCK_ITEMS + 4];
    __shared__ float passed[32][THREADS];
    __shared__ u64 worst_keys[BLOCK_QUERIES];
    __shared__ float worst_scores[BLOCK_QUERIES];
    u32 across = threadIdx.x % 16, down = threadIdx.x / 16, first_query = blockIdx.x * BLOCK_QUERIES;
    u64 begin = (u64)blockIdx.y * search.range_items, end = min(begin + search.range_items, (u64)search.item_count);
    if (threadIdx.x < BLOCK_QUERIES) worst_keys[threadIdx.x] = 0, worst_scores[threadIdx.x] = __uint_as_float(0xff800000);

    u32 fetched_row = threadIdx.x / 4, fetched_column = threadIdx.x % 4 * 4;
    u32 query = min(first_query + fetched_row, search.query_count - 1);
    const float* query_values = search.queries + (u64)(search.rows ? search.rows[query] : query) * search.width;
    float4 next[3];
    auto fetch = [&](u64 first_item, u32 first_column) {
        u32 column = first_column + fetched_column;
#pragma unroll
        for (u32 at = 0; at < 3; at++) {
            const float* values = at == 2 ? query_values : search.items + min(first_item + 64 * at + fetched_row, end - 1) * search.width;
            next[at] = column < search.width ? __ldg((const float4*)(values + column)) : make_float4(0, 0, 0, 0);
        }
    };

    fetch(begin, 0);
    for (u64 first_item = begin; first_item < end; first_item += BLOCK_ITEMS) {
        float scores[4][8] = {};
        for (u32 first_column = 0; first_column < search.width; first_column += DEPTH) {
            __syncthreads();
#pragma unroll
            for (u32 at = 0; at < 12; at++) {
                float values[] = {next[at / 4].x, next[at / 4].y, next[at / 4].z, next[at / 4].w};
                float* panel_row = at / 4 == 2 ? query_panel[fetched_column + at % 4] : item_panel[fetched_column + at % 4] + at / 4 * 64;
                panel_row[fetched_row] = values[at % 4];
            }
            __syncthreads();
            if (first_column + DEPTH < search.width) fetch(first_item, first_column + DEPTH);
            else fetch(first_item + BLOCK_ITEMS, 0);
#pragma unroll
            for (u32 column = 0; column < DEPTH; column++) {
                float4 a = ((float4*)query_panel[column])[down], b = ((float4*)item_panel[column])[across], c = ((float4*)item_panel[column])[16 + across];
                float left[] = {a.x, a.y, a.z, a.w}, right[] = {b.x, b.y, b.z, b.w, c.x, c.y, c.z, c.w};
#pragma unroll
                for (u32 at = 0; at < 32; at++) scores[at / 8][at % 8] = fmaf(left[at / 8], right[at % 8], scores[at / 8][at % 8]);
            }
        }

        // Items come in order, so one that only equals the worst so far is no better than it.
        u32 waiting = 0;
#pragma unroll
        for (u32 at = 0; at < 32; at++) {
            if (scores[at / 8][at % 8] > worst_scores[4 * down + at / 8]) waiting |= 1u << at, passed[at][threadIdx.x] = scores[at / 8][at % 8];
        }
        for (; __any_sync(WARP, waiting != 0); waiting &= waiting - 1) {
            u32 at = (__ffs(waiting) - 1) % 32, local = 4 * down + at / 8;
            u64 item = first_item + at % 8 / 4 * 64 + 4 * across + at % 4;
            bool enters = waiting != 0 && item < end && first_query + local < search.query_count;
            float score = enters ? passed[at][threadIdx.x] : 0.0f;
            u64 key = (u64)rank_key(score) << 32 | ~(u32)item;
            enters = enters && key > worst_keys[local] && (!search.allowed || search.allowed[item]);
            if (enters) {
                const u32* excluded = search.excluded + search.excluded_starts[first_query + local];
                u32 count = search.excluded_starts[first_query + local + 1] - search.excluded_starts[first_query + local];
                u32 below = count_below(excluded, count, (u32)item);
                enters = below == count || excluded[below] != item;
            }
            __syncwarp();
            for (u32 entering = __ballot_sync(WARP, enters); entering != 0; entering &= entering - 1) {
                u32 source = __ffs(entering) - 1, its_query = __shfl_sync(WARP, local, source);
                u64 its_key = __shfl_sync(WARP, key, source);
                if (its_key < worst_keys[its_query]) continue;
                u64 worst = insert(search.lists + ((u64)(first_query + its_query) * gridDim.y + blockIdx.y) * search.k, search.k, its_key);
                u32 rank = worst >> 32;
                if (lane() == 0 && worst != 0) worst_keys[its_query] = worst, worst_scores[its_query] = __uint_as_float(rank >> 31 ? rank ^ 1u << 31 : ~rank);
                __syncwarp();
            }
        }
    }
}

// The dot product of each user and item, eight lanes to a pair.
KERNEL score_pairs(const float* users, const float* items, u32 width, const uint2* pairs, u32 count, float* scores) {
    u32 position = min(grid_thread() / 8, count - 1);
    const float4* user = (const float4*)(users + (u64)pairs[position].x * width);
    const float4* item = (const float4*)(items + (u64)pairs[position].y * width);
    float score = 0.0f;
    for (u32 at = lane() % 8; at < width / 4; at += 8) {
        float4 a = user[at], b = item[at];
        score = fmaf(a.w, b.w, fmaf(a.z, b.z, fmaf(a.y, b.y, fmaf(a.x, b.x, score))));
    }
    for (u32 step = 4; step > 0; step /= 2) score += __shfl_xor_sync(WARP, score, step);
    if (lane() % 8 == 0 && grid_thread() / 8 < count) scores[position] = score;
}
