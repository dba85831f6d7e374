// Computes everything that needs rows sorted by margin: LambdaRank's gradients, NDCG and MAP, and the weighted areas
// under the ROC and precision-recall curves. Mirrors src/engine/trees/lambdas.rs, src/engine/metrics/queries.rs and
// src/engine/metrics/accumulate.rs.
//
// The whole training or validation set is sorted by margin and then, stably, by query. So a query's rows need not be
// contiguous, and a query can have any length. Each floating-point sum is added by one thread, in the CPU's order.
#include "objective.cuh"
#include "tally.cuh"

// A key has the row in its low 32 bits. Its high 32 bits are the margin's sort key, inverted so that the highest is
// first.
KERNEL key_by_margin(OrderView order, PageView page, DeviceClock* clock, u32 is_for_gradients) {
    tick(clock, is_for_gradients ? GRADIENT : EVALUATE);
    for (u32 at = grid_thread(); at < page.rows; at += grid_threads()) {
        u32 row = page.first - order.first + at;
        order.keys[row] = (u64)~rank_key(page.margins[at]) << 32 | row;
        if (order.margins) order.margins[row] = page.margins[at];
    }
}

// Replaces the high half of each key with the row's query, for the second sort.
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

// NDCG's gain, 2^relevance − 1. The power of two is built in the float's exponent field.
INLINE float gain(float relevance) { return __uint_as_float(((u32)relevance + 127) << 23) - 1.0f; }

// LambdaRank's gradients (Burges, 2010, "From RankNet to LambdaRank to LambdaMART: An Overview"). Each pair with
// unequal labels, and with a row in the top `TOP_ROWS`, adds a logistic loss weighted by the change in NDCG from
// swapping the two. `lambda_sums` gets each query's sum of |lambda|, in fixed point.
//
// One thread per sorted position. Neighbouring threads share a query, so they read the same other row at each step.
KERNEL __launch_bounds__(THREADS) sum_lambdas(OrderView order, const float* ideal_dcgs, float2* lambdas, u64* lambda_sums) {
    u32 at = grid_thread();
    if (at >= order.rows) return;
    u32 query = order.keys[at] >> 32, start = order.query_starts[query], size = order.query_starts[query + 1] - start;
    const float2* ranked = order.ranked + start;
    u32 rank = at - start, partners = rank < TOP_ROWS ? size : TOP_ROWS;
    bool all_tied = ranked[0].x == ranked[size - 1].x;
    float2 this_row = ranked[rank];
    float ideal = ideal_dcgs[query], discount = order.discounts[rank];
    double gradient = 0.0, hessian = 0.0, lambda_sum = 0.0;
    for (u32 other = 0; other < partners; other++) {
        float2 other_row = ranked[other];
        if (other_row.y == this_row.y) continue;
        bool is_upper = rank < other;
        float2 upper = is_upper ? this_row : other_row, lower = is_upper ? other_row : this_row;
        float distance = upper.x - lower.x, discount_gap = is_upper ? discount - order.discounts[other] : order.discounts[other] - discount;
        float delta_ndcg = fabsf(gain(upper.y) - gain(lower.y)) * discount_gap / ideal;
        if (!all_tied) delta_ndcg = delta_ndcg / (0.01f + distance);
        float2 pair = gradient_of<LOGISTIC>({distance, (float)(upper.y > lower.y)}, 0.0f);
        double lambda = pair.x * delta_ndcg;
        gradient += is_upper ? lambda : -lambda;
        hessian += pair.y * delta_ndcg;
        lambda_sum += fabs(lambda);
    }
    lambdas[at] = make_float2(gradient, hessian);
    if (lambda_sum > 0.0) atomicAdd(lambda_sums + query, (u64)(lambda_sum * GRADIENT_SUM_SCALE));
}

// Writes the gradients and hessians back in row order, scaled by log2(1 + S) / S, where S is the query's sum of
// |lambda|.
KERNEL place_lambdas(OrderView order, PageView page, const float2* lambdas, const u64* lambda_sums) {
    for (u64 at = grid_thread(); at < order.rows; at += grid_threads()) {
        u32 row = (u32)order.keys[at] - page.first;
        if (row >= page.rows) continue;
        float lambda_sum = (float)((double)(lambda_sums[order.keys[at] >> 32] + 1) / GRADIENT_SUM_SCALE);
        float normalizer = (lambda_sum < 1.0f ? exact_ln_1p(lambda_sum) : exact_ln(1.0f + lambda_sum)) * 1.44269504088896340736f / lambda_sum;
        page.norms[row] = make_float2(lambdas[at].x * normalizer, lambdas[at].y * normalizer);
    }
}

// One query's DCG or sum of precisions at `k`, before normalising. Rows with equal margins are averaged over all their
// orders.
INLINE float score_query(const float2* ranked, u32 rows, const float* discounts, bool is_ndcg, u32 k) {
    double relevant_before = 0.0, total = 0.0;
    for (u32 first = 0, end = 0; first < min(k, rows); first = end) {
        double gains = 0.0, relevant = 0.0;
        for (u32 key = rank_key(ranked[first].x); end < rows && rank_key(ranked[end].x) == key; end++) {
            gains += gain(ranked[end].y);
            relevant += ranked[end].y > 0.0f;
        }
        double size = end - first, other_relevant_share = size > 1.0 ? (relevant - 1.0) / (size - 1.0) : 0.0;
        for (u32 rank = first; rank < min(k, end); rank++) {
            total += is_ndcg ? gains / size * (double)discounts[rank]
                             : relevant / size * (relevant_before + (double)(rank - first) * other_relevant_share + 1.0) / (double)(rank + 1);
        }
        relevant_before += relevant;
    }
    return total;
}

// Sums NDCG or MAP, one thread per query. `ideal_scores` has each query's best possible score.
KERNEL __launch_bounds__(THREADS) score_queries(OrderView order, const float* ideal_scores, u32 queries, u32 is_ndcg, u32 k, DeviceTally* tally) {
    __shared__ Buckets buckets;
    buckets.clear();
    for (u64 query = grid_thread(); query < queries; query += grid_threads()) {
        u32 start = order.query_starts[query], rows = order.query_starts[query + 1] - start;
        float best = ideal_scores[query];
        // A query with no relevant row adds nothing, and the host leaves it out of the divisor.
        float score = best == 0.0f ? 0.0f : score_query(order.ranked + start, rows, order.discounts, is_ndcg, k) / best;
        buckets.add(score * row_weight(order.labels, (u32)order.keys[start]));
    }
    buckets.add_to(*tally);
}

// Calls `visit(position, negative, positive)` over a block's run of sorted positions. The row's fixed-point weight is
// passed for its own class, and 0 for the other. All threads make the same number of calls, so `visit` may synchronise.
template <class Visit> INLINE void for_each_in_run(const OrderView& order, u32 run_rows, Visit visit) {
    u64 end = min((u64)order.rows, (u64)(blockIdx.x + 1) * run_rows);
    for (u64 at = (u64)blockIdx.x * run_rows + threadIdx.x; at - threadIdx.x < end; at += THREADS) {
        u32 row = (u32)order.keys[min(at, end - 1)];
        u64 weight = at < end ? integer_weight(order.labels, row) : 0;
        bool is_positive = order.labels.values[row] > 0.0f;
        visit(at, is_positive ? 0 : weight, is_positive ? weight : 0);
    }
}

// The first half of a prefix sum of the negatives' and positives' weights: the totals of each block's run.
KERNEL __launch_bounds__(THREADS) total_runs(OrderView order, u32 run_rows, ulonglong2* totals) {
    u64 negatives = 0, positives = 0;
    for_each_in_run(order, run_rows, [&](u64, u64 negative, u64 positive) { negatives += negative, positives += positive; });
    negatives = block_sum(negatives), positives = block_sum(positives);
    if (threadIdx.x == 0) totals[blockIdx.x] = make_ulonglong2(negatives, positives);
}

// The second half: each block adds up the earlier runs' totals, and writes its own inclusive prefix sums.
KERNEL __launch_bounds__(THREADS) accumulate_runs(OrderView order, u32 run_rows, const ulonglong2* totals) {
    u64 negatives = 0, positives = 0;
    for (u32 run = threadIdx.x; run < blockIdx.x; run += THREADS) negatives += totals[run].x, positives += totals[run].y;
    negatives = block_sum(negatives), positives = block_sum(positives);
    for_each_in_run(order, run_rows, [&](u64 at, u64 negative, u64 positive) {
        u64 block_negatives, block_positives;
        negative = block_scan(negative, block_negatives), positive = block_scan(positive, block_positives);
        if (at < order.rows) order.cumulative_weights[at] = make_ulonglong2(negatives + negative, positives + positive);
        negatives += block_negatives, positives += block_positives;
    });
}

// Sums AUC or average precision. Each positive row finds the rows that tie with it, and reads the prefix sums at the
// two ends of the tie. Its term is the precision there or, for AUC, the fraction of the negatives' weight that ranks
// below it, with ties counting half.
KERNEL __launch_bounds__(THREADS) sum_area(OrderView order, u32 is_auc, DeviceTally* tally) {
    __shared__ Buckets buckets;
    buckets.clear();
    u64 negatives = order.cumulative_weights[order.rows - 1].x;
    for (u64 at = grid_thread(); at < order.rows; at += grid_threads()) {
        u64 key = order.keys[at];
        if (!(order.labels.values[(u32)key] > 0.0f)) continue;
        // Setting all of a key's row bits finds the end of its tie, and clearing them finds the start.
        ulonglong2 tie_end = order.cumulative_weights[count_below(order.keys, order.rows, key | 0xffffffffull) - 1];
        u64 numerator = tie_end.y, denominator = tie_end.x + tie_end.y;
        if (is_auc) {
            u32 first = count_below(order.keys, order.rows, key >> 32 << 32);
            denominator = 2 * negatives, numerator = denominator - (first > 0 ? order.cumulative_weights[first - 1].x : 0) - tie_end.x;
        }
        buckets.add(row_weight(order.labels, (u32)key) * (float)((double)numerator / (double)max(denominator, 1ull)));
    }
    buckets.add_to(*tally);
}
