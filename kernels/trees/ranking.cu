// All that depends on the order of the margins: LambdaRank's gradients, NDCG and MAP, and the areas
// under weighted curves. Mirrors src/trees/lambdas.rs, src/metrics/queries.rs and src/metrics/tally.rs.
//
// A whole part is sorted by margin and then, stably, by query. So a query's rows may lie anywhere,
// and its length makes no difference. One thread adds each float sum, in the order that a CPU does.
#include "objective.cuh"
#include "tally.cuh"

KERNEL key_by_margin(OrderView order, PageView page, DeviceClock* clock, u32 is_for_gradients) {
    tick(clock, is_for_gradients ? GRADIENT : EVALUATE);
    for (u32 at = grid_thread(); at < page.rows; at += grid_threads()) {
        u32 row = page.first - order.first + at;
        order.keys[row] = (u64)~rank_key(page.margins[at]) << 32 | row;
        if (order.margins) order.margins[row] = page.margins[at];
    }
}

KERNEL key_by_query(OrderView order) {
    for (u64 at = grid_thread(); at < order.rows; at += grid_threads()) {
        u32 row = (u32)order.keys[at];
        order.keys[at] = (u64)order.query_of_row[row] << 32 | row;
    }
}

KERNEL gather_ranked(OrderView order) {
    for (u64 at = grid_thread(); at < order.rows; at += grid_threads()) {
        u32 row = (u32)order.keys[at];
        order.ranked[at] = make_float2(order.margins[row], order.labels.values[row]);
    }
}

INLINE float gain(float relevance) { return __uint_as_float(((u32)relevance + 127) << 23) - 1.0f; }

// A thread to a position. Neighbours share a query, so they read the same other row at each step.
KERNEL __launch_bounds__(THREADS) sum_lambdas(OrderView order, const float* ideals, float2* lambdas, u64* pulls) {
    u32 at = grid_thread();
    if (at >= order.rows) return;
    u32 query = order.keys[at] >> 32, start = order.query_starts[query], size = order.query_starts[query + 1] - start;
    const float2* ranked = order.ranked + start;
    u32 rank = at - start, others = rank < TOP_ROWS ? size : TOP_ROWS;
    bool is_flat = ranked[0].x == ranked[size - 1].x;
    float2 own = ranked[rank];
    float ideal = ideals[query], discount = order.discounts[rank];
    double gradient = 0.0, hessian = 0.0, pull = 0.0;
    for (u32 other = 0; other < others; other++) {
        float2 rival = ranked[other];
        if (rival.y == own.y) continue;
        bool is_upper = rank < other;
        float2 upper = is_upper ? own : rival, lower = is_upper ? rival : own;
        float distance = upper.x - lower.x, drop = is_upper ? discount - order.discounts[other] : order.discounts[other] - discount;
        float stake = fabsf(gain(upper.y) - gain(lower.y)) * drop / ideal;
        if (!is_flat) stake = stake / (0.01f + distance);
        float2 pair = gradient_of<LOGISTIC>({distance, (float)(upper.y > lower.y)}, 0.0f);
        double push = pair.x * stake;
        gradient += is_upper ? push : -push;
        hessian += pair.y * stake;
        pull += fabs(push);
    }
    lambdas[at] = make_float2(gradient, hessian);
    if (pull > 0.0) atomicAdd(pulls + query, (u64)(pull * PULL_UNITS));
}

KERNEL place_lambdas(OrderView order, PageView page, const float2* lambdas, const u64* pulls) {
    for (u64 at = grid_thread(); at < order.rows; at += grid_threads()) {
        u32 row = (u32)order.keys[at] - page.first;
        if (row >= page.rows) continue;
        float pull = (float)((double)(pulls[order.keys[at] >> 32] + 1) / PULL_UNITS);
        float damping = (pull < 1.0f ? exact_ln_1p(pull) : exact_ln(1.0f + pull)) * 1.44269504088896340736f / pull;
        page.norms[row] = make_float2(lambdas[at].x * damping, lambdas[at].y * damping);
    }
}

INLINE float score_query(const float2* ranked, u32 rows, const float* discounts, bool is_ndcg, u32 k) {
    double found = 0.0, total = 0.0;
    for (u32 first = 0, end = 0; first < min(k, rows); first = end) {
        double gains = 0.0, relevant = 0.0;
        for (u32 key = rank_key(ranked[first].x); end < rows && rank_key(ranked[end].x) == key; end++) {
            gains += gain(ranked[end].y);
            relevant += ranked[end].y > 0.0f;
        }
        double size = end - first, others = size > 1.0 ? (relevant - 1.0) / (size - 1.0) : 0.0;
        for (u32 rank = first; rank < min(k, end); rank++) {
            total += is_ndcg ? gains / size * (double)discounts[rank]
                             : relevant / size * (found + (double)(rank - first) * others + 1.0) / (double)(rank + 1);
        }
        found += relevant;
    }
    return total;
}

// A thread to a query.
KERNEL __launch_bounds__(THREADS) score_queries(OrderView order, const float* bests, u32 queries, u32 is_ndcg, u32 k, DeviceTally* tally) {
    __shared__ Buckets buckets;
    buckets.clear();
    for (u64 query = grid_thread(); query < queries; query += grid_threads()) {
        u32 start = order.query_starts[query], rows = order.query_starts[query + 1] - start;
        float best = bests[query];
        // A query with no relevant row adds nothing, and the host leaves it out of the divisor.
        float score = best == 0.0f ? 0.0f : score_query(order.ranked + start, rows, order.discounts, is_ndcg, k) / best;
        buckets.add(score * row_weight(order.labels, (u32)order.keys[start]));
    }
    buckets.add_to(*tally);
}

// Visits a block's run of positions in step, with the whole weight of each as a negative and as a positive.
template <class Visit> INLINE void for_each_in_run(const OrderView& order, u32 run_rows, Visit visit) {
    u64 end = min((u64)order.rows, (u64)(blockIdx.x + 1) * run_rows);
    for (u64 at = (u64)blockIdx.x * run_rows + threadIdx.x; at - threadIdx.x < end; at += THREADS) {
        u32 row = (u32)order.keys[min(at, end - 1)];
        u64 weight = at < end ? integer_weight(order.labels, row) : 0;
        bool is_positive = order.labels.values[row] > 0.0f;
        visit(at, is_positive ? 0 : weight, is_positive ? weight : 0);
    }
}

KERNEL __launch_bounds__(THREADS) total_runs(OrderView order, u32 run_rows, ulonglong2* totals) {
    u64 negatives = 0, positives = 0;
    for_each_in_run(order, run_rows, [&](u64, u64 negative, u64 positive) { negatives += negative, positives += positive; });
    negatives = block_sum(negatives), positives = block_sum(positives);
    if (threadIdx.x == 0) totals[blockIdx.x] = make_ulonglong2(negatives, positives);
}

KERNEL __launch_bounds__(THREADS) accumulate_runs(OrderView order, u32 run_rows, const ulonglong2* totals) {
    u64 negatives = 0, positives = 0;
    for (u32 run = threadIdx.x; run < blockIdx.x; run += THREADS) negatives += totals[run].x, positives += totals[run].y;
    negatives = block_sum(negatives), positives = block_sum(positives);
    for_each_in_run(order, run_rows, [&](u64 at, u64 negative, u64 positive) {
        u64 more_negatives, more_positives;
        negative = block_scan(negative, more_negatives), positive = block_scan(positive, more_positives);
        if (at < order.rows) order.through[at] = make_ulonglong2(negatives + negative, positives + positive);
        negatives += more_negatives, positives += more_positives;
    });
}

// Each positive row finds the rows that tie with it, and reads the running totals at their two ends.
KERNEL __launch_bounds__(THREADS) sum_area(OrderView order, u32 is_auc, DeviceTally* tally) {
    __shared__ Buckets buckets;
    buckets.clear();
    u64 negatives = order.through[order.rows - 1].x;
    for (u64 at = grid_thread(); at < order.rows; at += grid_threads()) {
        u64 key = order.keys[at];
        if (!(order.labels.values[(u32)key] > 0.0f)) continue;
        ulonglong2 through = order.through[count_below(order.keys, order.rows, key | 0xffffffffull) - 1];
        u64 part = through.y, whole = through.x + through.y;
        if (is_auc) {
            u32 first = count_below(order.keys, order.rows, key >> 32 << 32);
            whole = 2 * negatives, part = whole - (first > 0 ? order.through[first - 1].x : 0) - through.x;
        }
        buckets.add(row_weight(order.labels, (u32)key) * (float)((double)part / (double)max(whole, 1ull)));
    }
    buckets.add_to(*tally);
}
