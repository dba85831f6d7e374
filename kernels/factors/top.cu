// Finds the top k items for each query, which is a vector of factors such as a user's. Scoring, masking and selection
// are fused in one kernel, so the score matrix is never stored.
//
// A block scores 64 queries against a range of the items, 128 items at a time, as a tiled matrix product with 4 queries
// × 8 items per thread. A warp holds every score of its own eight queries, so it updates their top-k lists with no
// locks. Nearly every score is below the worst in its list and is dropped in registers; only the others are looked up
// in the query's excluded items. Each range of items has its own top-k lists, which the host merges.
#include "math.cuh"

// A panel is the slice of the queries' or the items' factors that is in shared memory. It holds this many factors of
// each of the block's queries or items.
constexpr u32 PANEL_DEPTH = 16;

// A key packs a score and an item id, and a better item has a greater key. The whole warp inserts `key` into a
// descending list of `k` keys, and the list's last key drops out. The warp works from the end, 32 entries at a time,
// moving the smaller keys back by one. Returns the new last key.
__device__ u64 insert_key(u64* list, u32 k, u64 key) {
    u64 worst_key = 0;
    for (int index = (k - 1) / 32 * 32 + lane(); index >= 0; index -= 32) {
        u64 current = index < k ? list[index] : 0, previous = index > 0 && index < k ? list[index - 1] : ~0ull;
        u64 new_key = current > key ? current : min(previous, key);
        __syncwarp();
        if (index < k && current < key) list[index] = new_key;
        if (index / 32 == (k - 1) / 32) worst_key = __shfl_sync(FULL_WARP_MASK, new_key, (k - 1) % 32);
        if (__any_sync(FULL_WARP_MASK, current > key)) break;
    }
    __syncwarp();
    return worst_key;
}

KERNEL __launch_bounds__(THREADS, 2) top_items(TopSearch search) {
    // Rows are padded so that the transposing stores spread over the banks.
    __shared__ alignas(16) float query_panel[PANEL_DEPTH][BLOCK_QUERIES + 4], item_panel[PANEL_DEPTH][BLOCK_ITEMS + 4];
    // Each thread's 4 × 8 scores, of which only those that may enter a top-k list are written.
    __shared__ float candidate_scores[32][THREADS];
    // The key and the score of the last entry in each query's top-k list.
    __shared__ u64 worst_keys[BLOCK_QUERIES];
    __shared__ float worst_scores[BLOCK_QUERIES];
    // The threads form a 16 × 16 grid. Each has 4 queries, starting at 4 × `thread_row`. It also has two sets of 4
    // items, starting at 4 × `thread_column` and at 64 + 4 × `thread_column`.
    u32 thread_column = threadIdx.x % 16, thread_row = threadIdx.x / 16, first_query = blockIdx.x * BLOCK_QUERIES;
    // The block's range of items. `search.range_items` is the number of items in a range.
    u64 begin = (u64)blockIdx.y * search.range_items, end = min(begin + search.range_items, (u64)search.item_count);
    // 0xff800000 is −infinity.
    if (threadIdx.x < BLOCK_QUERIES) worst_keys[threadIdx.x] = 0, worst_scores[threadIdx.x] = __uint_as_float(0xff800000);

    // A query or an item is a row of `search.width` floats, whose columns are its factors. Four threads load the
    // panel's 16 factors of one query or item. Each thread prefetches three float4s. `prefetched[0]` and
    // `prefetched[1]` come from two items that are 64 apart, and `prefetched[2]` comes from a query.
    u32 fetched_row = threadIdx.x / 4, fetched_column = threadIdx.x % 4 * 4;
    u32 query = min(first_query + fetched_row, search.query_count - 1);
    // `search.rows`, if it is not null, lists the rows of `search.queries` to use.
    const float* query_values = search.queries + (u64)(search.rows ? search.rows[query] : query) * search.width;
    float4 prefetched[3];
    auto prefetch_panel = [&](u64 first_item, u32 first_column) {
        u32 column = first_column + fetched_column;
#pragma unroll
        for (u32 index = 0; index < 3; index++) {
            const float* values = index == 2 ? query_values : search.items + min(first_item + 64 * index + fetched_row, end - 1) * search.width;
            prefetched[index] = column < search.width ? __ldg((const float4*)(values + column)) : make_float4(0, 0, 0, 0);
        }
    };

    prefetch_panel(begin, 0);
    for (u64 first_item = begin; first_item < end; first_item += BLOCK_ITEMS) {
        float scores[4][8] = {};
        for (u32 first_column = 0; first_column < search.width; first_column += PANEL_DEPTH) {
            __syncthreads();
            // Stores the 3 × 4 prefetched floats in the panels, transposed.
#pragma unroll
            for (u32 index = 0; index < 12; index++) {
                float values[] = {prefetched[index / 4].x, prefetched[index / 4].y, prefetched[index / 4].z, prefetched[index / 4].w};
                float* panel_row = index / 4 == 2 ? query_panel[fetched_column + index % 4] : item_panel[fetched_column + index % 4] + index / 4 * 64;
                panel_row[fetched_row] = values[index % 4];
            }
            __syncthreads();
            if (first_column + PANEL_DEPTH < search.width) prefetch_panel(first_item, first_column + PANEL_DEPTH);
            else prefetch_panel(first_item + BLOCK_ITEMS, 0);
#pragma unroll
            for (u32 column = 0; column < PANEL_DEPTH; column++) {
                float4 query_quad = ((float4*)query_panel[column])[thread_row], first_item_quad = ((float4*)item_panel[column])[thread_column], second_item_quad = ((float4*)item_panel[column])[16 + thread_column];
                float query_factors[] = {query_quad.x, query_quad.y, query_quad.z, query_quad.w}, item_factors[] = {first_item_quad.x, first_item_quad.y, first_item_quad.z, first_item_quad.w, second_item_quad.x, second_item_quad.y, second_item_quad.z, second_item_quad.w};
#pragma unroll
                for (u32 index = 0; index < 32; index++) scores[index / 8][index % 8] = fmaf(query_factors[index / 8], item_factors[index % 8], scores[index / 8][index % 8]);
            }
        }

        // The thread's 4 × 8 scores are numbered by `index`. Bit `index` of `candidate_mask` is set if that score beats
        // the worst score in its query's list. Items come in ascending order and ties go to the lower id, so a score
        // that only equals the worst cannot enter.
        u32 candidate_mask = 0;
#pragma unroll
        for (u32 index = 0; index < 32; index++) {
            if (scores[index / 8][index % 8] > worst_scores[4 * thread_row + index / 8]) candidate_mask |= 1u << index, candidate_scores[index][threadIdx.x] = scores[index / 8][index % 8];
        }
        for (; __any_sync(FULL_WARP_MASK, candidate_mask != 0); candidate_mask &= candidate_mask - 1) {
            u32 index = (__ffs(candidate_mask) - 1) % 32, query_in_block = 4 * thread_row + index / 8;
            // `index` = 8 × query + 4 × set + item, where query (0 to 3) and set (0 or 1) count within the thread, and
            // item (0 to 3) counts within the set.
            u64 item = first_item + index % 8 / 4 * 64 + 4 * thread_column + index % 4;
            bool enters_list = candidate_mask != 0 && item < end && first_query + query_in_block < search.query_count;
            float score = enters_list ? candidate_scores[index][threadIdx.x] : 0.0f;
            // `rank_key` maps a float to an integer that sorts in the same order. The item id's bits are inverted so
            // that, of equal scores, the lower id has the greater key.
            u64 key = (u64)rank_key(score) << 32 | ~(u32)item;
            // `search.allowed` has a flag for each item, or is null if every item may be recommended.
            enters_list = enters_list && key > worst_keys[query_in_block] && (!search.allowed || search.allowed[item]);
            if (enters_list) {
                // `search.excluded` and `search.excluded_starts` list each query's excluded items, sorted, in CSR form.
                const u32* excluded_items = search.excluded + search.excluded_starts[first_query + query_in_block];
                u32 excluded_count = search.excluded_starts[first_query + query_in_block + 1] - search.excluded_starts[first_query + query_in_block];
                u32 excluded_position = count_below(excluded_items, excluded_count, (u32)item);
                enters_list = excluded_position == excluded_count || excluded_items[excluded_position] != item;
            }
            __syncwarp();
            for (u32 entering_lanes = __ballot_sync(FULL_WARP_MASK, enters_list); entering_lanes != 0; entering_lanes &= entering_lanes - 1) {
                u32 source_lane = __ffs(entering_lanes) - 1, source_query = __shfl_sync(FULL_WARP_MASK, query_in_block, source_lane);
                u64 source_key = __shfl_sync(FULL_WARP_MASK, key, source_lane);
                if (source_key < worst_keys[source_query]) continue;
                // `search.lists` has a top-k list for each query and each range of items.
                u64 worst_key = insert_key(search.lists + ((u64)(first_query + source_query) * gridDim.y + blockIdx.y) * search.k, search.k, source_key);
                // The high half of the key is turned back into a score by inverting `rank_key`. A key of 0 is an
                // unfilled entry.
                u32 score_key = worst_key >> 32;
                if (lane() == 0 && worst_key != 0) worst_keys[source_query] = worst_key, worst_scores[source_query] = __uint_as_float(score_key >> 31 ? score_key ^ 1u << 31 : ~score_key);
                __syncwarp();
            }
        }
    }
}

// The dot product of the user's and the item's factors for each user-item pair, with eight lanes per pair. In `pairs`,
// x is the user and y is the item.
KERNEL score_pairs(const float* users, const float* items, u32 width, const uint2* pairs, u32 pair_count, float* scores) {
    u32 position = min(grid_thread() / 8, pair_count - 1);
    const float4* user = (const float4*)(users + (u64)pairs[position].x * width);
    const float4* item = (const float4*)(items + (u64)pairs[position].y * width);
    float score = 0.0f;
    for (u32 index = lane() % 8; index < width / 4; index += 8) {
        float4 user_quad = user[index], item_quad = item[index];
        score = fmaf(user_quad.w, item_quad.w, fmaf(user_quad.z, item_quad.z, fmaf(user_quad.y, item_quad.y, fmaf(user_quad.x, item_quad.x, score))));
    }
    for (u32 distance = 4; distance > 0; distance /= 2) score += __shfl_xor_sync(FULL_WARP_MASK, score, distance);
    if (lane() % 8 == 0 && grid_thread() / 8 < pair_count) scores[position] = score;
}
