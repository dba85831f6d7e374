// Tallies metrics in integers, so that they are the same in any order. Mirrors src/metrics/.
#include "math.cuh"
#include "tables.cuh"
#include "tile.cuh"

enum Metric : u32 { RMSE, MAE, LOGLOSS, ACCURACY, AUC };

constexpr u32 BUCKETS = 16;

// An exact sum has each bucket as its low and high 32-bit halves, added up apart. AUC has its
// points, and then the two ends of the array that its keys are divided in.
struct Tally {
    u64 words[2 * BUCKETS];
};

INLINE float row_term(u32 metric, float margin, float label) {
    if (metric == RMSE) return (margin - label) * (margin - label);
    if (metric == MAE) return fabsf(margin - label);
    if (metric == ACCURACY) return (margin > 0.0f) == (label > 0.0f);
    float against = label > 0.0f ? -margin : margin;
    return (against > 0.0f ? against : 0.0f) + exact_ln_1p(exact_exp(-fabsf(margin)));
}

INLINE float softmax_term(u32 metric, u32 classes, const float* margins, u64 stride, u32 label) {
    u32 best = 0;
    float top = margins[0], total = 0.0f;
    for (u32 other = 1; other < classes; other++) {
        if (margins[other * stride] > top) best = other, top = margins[other * stride];
    }
    if (metric == ACCURACY) return best == label;
    for (u32 other = 0; other < classes; other++) total += exact_exp(margins[other * stride] - top);
    return exact_ln(total) + (top - margins[label * stride]);
}

// A row of blocks to a metric; `metrics` has four bits for each. A thread's buckets are a column of
// shared memory, where they can be indexed, with no atomics and no two lanes in one bank.
KERNEL __launch_bounds__(THREADS) sum_terms(Tables tables, Page page, u32 metrics, Tally* tallies) {
    tick(tables.clock, EVALUATE);
    __shared__ u64 buckets[BUCKETS][THREADS];
    const u32 UNROLL = 4;
    u32 metric = metrics >> 4 * blockIdx.y & 15;
    if (metric == AUC) return;
    for (u32 bucket = 0; bucket < BUCKETS; bucket++) buckets[bucket][threadIdx.x] = 0;
    for (u32 first = blockIdx.x * THREADS * UNROLL + threadIdx.x; first < page.rows; first += grid_threads() * UNROLL) {
        float margins[UNROLL], labels[UNROLL];
#pragma unroll
        for (u32 at = 0; at < UNROLL; at++) {
            u32 row = min(first + at * THREADS, page.rows - 1);
            margins[at] = page.margins[row], labels[at] = page.labels[row];
        }
#pragma unroll
        for (u32 at = 0; at < UNROLL; at++) {
            u32 row = first + at * THREADS;
            if (row >= page.rows) break;
            u32 bits = __float_as_uint(tables.trees == 1 ? row_term(metric, margins[at], labels[at])
                                                         : softmax_term(metric, tables.trees, page.margins + row, page.rows, labels[at]));
            u32 exponent = bits >> 23 & 255, mantissa = (bits & 0x007fffff) | (exponent > 0) << 23;
            exponent = max(exponent, 1);
            buckets[exponent / 16][threadIdx.x] += (u64)mantissa << exponent % 16;
        }
    }
    __syncthreads();
    for (u32 bucket = warp(); bucket < BUCKETS; bucket += THREADS / 32) {
        u64 low = 0, high = 0;
        for (u32 from = lane(); from < THREADS; from += 32) low += (u32)buckets[bucket][from], high += buckets[bucket][from] >> 32;
        low = warp_sum(low), high = warp_sum(high);
        if (lane() < 2 && (low | high) != 0) atomicAdd(tallies[blockIdx.y].words + 2 * bucket + lane(), lane() ? high : low);
    }
}

// Empties the tallies of one part, which has `rows` rows.
KERNEL open_tallies(Tables tables, u32 metrics, Tally* tallies, u32 rows) {
    tick(tables.clock, EVALUATE);
    bool is_end = (metrics >> 4 * blockIdx.x & 15) == AUC && threadIdx.x == 2;
    tallies[blockIdx.x].words[threadIdx.x] = is_end ? rows : 0;
}

// The margins' keys, with the rows labelled `first_label` at the front and the others at the back.
KERNEL __launch_bounds__(THREADS) divide_by_label(Page page, u32 first_label, u32* keys, Tally* tally) {
    u32 first = blockIdx.x * TILE, own[TILE_ITEMS], fronts = 0;
#pragma unroll
    for (u32 item = 0; item < TILE_ITEMS; item++) {
        u32 row = min(first + tile_position(item), page.rows - 1);
        own[item] = rank_key(page.margins[row]);
        fronts |= (u32)(page.labels[row] == (float)first_label) << item;
    }
    divide_tile(own, fronts, min(TILE, page.rows - first), keys, (u32*)(tally->words + 1), (u32*)(tally->words + 2));
}

// Only the first `sorted` keys, the rarer class, are in order. Each of the others scores two points
// for every one of them that is under it, and one for every equal one.
KERNEL __launch_bounds__(THREADS) count_pairs(const u32* keys, u32 sorted, u32 rows, Tally* tally) {
    u64 points = 0;
    for (u64 at = (u64)sorted + grid_thread(); at < rows; at += grid_threads()) {
        u32 key = keys[at], below = count_below(keys, sorted, key);
        points += 2ull * below;
        if (below < sorted && keys[below] == key) points += count_below(keys + below, sorted - below, key + 1);
    }
    points = block_sum(points);
    if (threadIdx.x == 0) atomicAdd(tally->words, points);
}
