// Computes everything that needs rows sorted by margin: LambdaRank's gradients, NDCG and MAP, and the weighted areas
// under the ROC and precision-recall curves. Mirrors src/engine/trees/lambdarank.rs, src/engine/metrics/queries.rs and
// src/engine/metrics/accumulate.rs.
//
// The whole training or validation set is sorted by margin and then, stably, by query. So a query's rows need not be
// contiguous, and a query can have any length. A position is an index into that sorted order. Each floating-point sum
// is added by one thread, in the CPU's order. A page is a range of the table's rows, and a tally is one metric's exact
// sum (see tally.cuh).
#include "objective.cuh"
#include "tally.cuh"

// Writes the sort keys of a page's rows. A key has the row in its low 32 bits. Its high 32 bits are the margin, as an
// integer that sorts in the same order (`rank_key`), inverted so that the highest margin is first. `is_for_gradients`
// only selects the phase that the time is charged to.
KERNEL key_by_margin(SortedRowsView sorted_rows, PageView page, DeviceClock* clock, u32 is_for_gradients) {
    begin_timed_phase(clock, is_for_gradients ? GRADIENT : EVALUATE);
    for (u32 page_row = grid_thread(); page_row < page.row_count; page_row += grid_threads()) {
        u32 row = page.first_row - sorted_rows.first_row + page_row;
        sorted_rows.keys[row] = (u64)~rank_key(page.margins[page_row]) << 32 | row;
        if (sorted_rows.margins) sorted_rows.margins[row] = page.margins[page_row];
    }
}

// Replaces the high half of each key with the row's query, for the second sort.
KERNEL key_by_query(SortedRowsView sorted_rows) {
    for (u64 position = grid_thread(); position < sorted_rows.row_count; position += grid_threads()) {
        u32 row = (u32)sorted_rows.keys[position];
        sorted_rows.keys[position] = (u64)sorted_rows.query_of_row[row] << 32 | row;
    }
}

// The two parts of an element of `margins_and_labels`.
INLINE float margin_of(const float2& ranked_row) { return ranked_row.x; }
INLINE float relevance_of(const float2& ranked_row) { return ranked_row.y; }

// Copies each row's margin and relevance label to its sorted position in `margins_and_labels`.
KERNEL gather_ranked(SortedRowsView sorted_rows) {
    for (u64 position = grid_thread(); position < sorted_rows.row_count; position += grid_threads()) {
        u32 row = (u32)sorted_rows.keys[position];
        sorted_rows.margins_and_labels[position] = make_float2(sorted_rows.margins[row], sorted_rows.labels.values[row]);
    }
}

// NDCG's gain, 2^relevance − 1. The power of two is built in the float's exponent field.
INLINE float ndcg_gain(float relevance) { return __uint_as_float(((u32)relevance + 127) << 23) - 1.0f; }

// LambdaRank's gradients (Burges, 2010, "From RankNet to LambdaRank to LambdaMART: An Overview"). Each pair of a
// query's rows that have unequal labels, and of which at least one ranks in the top `TRUNCATION_POSITIONS`, adds a
// logistic loss weighted by the change in NDCG from swapping the two. `lambda_sums` gets each query's sum of |lambda|,
// in fixed point.
//
// One thread per sorted position. Neighbouring threads share a query, so they read the same other row at each step.
KERNEL __launch_bounds__(THREADS) compute_lambdas(SortedRowsView sorted_rows, const float* ideal_dcgs, float2* lambdas, u64* lambda_sums) {
    u32 position = grid_thread();
    if (position >= sorted_rows.row_count) return;
    u32 query = sorted_rows.keys[position] >> 32, start = sorted_rows.query_starts[query], row_count = sorted_rows.query_starts[query + 1] - start;
    const float2* margins_and_labels = sorted_rows.margins_and_labels + start;
    u32 rank = position - start, partner_count = rank < TRUNCATION_POSITIONS ? row_count : TRUNCATION_POSITIONS;
    bool is_all_tied = margin_of(margins_and_labels[0]) == margin_of(margins_and_labels[row_count - 1]);
    float2 this_row = margins_and_labels[rank];
    float ideal_dcg = ideal_dcgs[query], discount = sorted_rows.discounts[rank];
    double gradient = 0.0, hessian = 0.0, lambda_sum = 0.0;
    for (u32 other_rank = 0; other_rank < partner_count; other_rank++) {
        float2 other_row = margins_and_labels[other_rank];
        if (relevance_of(other_row) == relevance_of(this_row)) continue;
        // A pair's upper row is the one that ranks first.
        bool is_upper = rank < other_rank;
        float2 upper = is_upper ? this_row : other_row, lower = is_upper ? other_row : this_row;
        float margin_gap = margin_of(upper) - margin_of(lower), discount_gap = is_upper ? discount - sorted_rows.discounts[other_rank] : sorted_rows.discounts[other_rank] - discount;
        float delta_ndcg = fabsf(ndcg_gain(relevance_of(upper)) - ndcg_gain(relevance_of(lower))) * discount_gap / ideal_dcg;
        // As in LightGBM and XGBoost, a pair that is close to changing places counts for more.
        if (!is_all_tied) delta_ndcg = delta_ndcg / (0.01f + margin_gap);
        // This has the gradient in `x` and the hessian in `y`, as `lambdas` does.
        float2 pair_gradient = gradient_of<LOGISTIC>({margin_gap, (float)(relevance_of(upper) > relevance_of(lower))}, 0.0f);
        double lambda = pair_gradient.x * delta_ndcg;
        gradient += is_upper ? lambda : -lambda;
        hessian += pair_gradient.y * delta_ndcg;
        lambda_sum += fabs(lambda);
    }
    lambdas[position] = make_float2(gradient, hessian);
    if (lambda_sum > 0.0) atomicAdd(lambda_sums + query, (u64)(lambda_sum * GRADIENT_SUM_SCALE));
}

// Writes the gradients and hessians back in row order, scaled by log2(1 + S) / S, where S is the query's sum of
// |lambda|.
KERNEL scatter_lambdas(SortedRowsView sorted_rows, PageView page, const float2* lambdas, const u64* lambda_sums) {
    for (u64 position = grid_thread(); position < sorted_rows.row_count; position += grid_threads()) {
        u32 row = (u32)sorted_rows.keys[position] - page.first_row;
        if (row >= page.row_count) continue;
        // Adding 1 keeps the sum above 0.
        float lambda_sum = (float)((double)(lambda_sums[sorted_rows.keys[position] >> 32] + 1) / GRADIENT_SUM_SCALE);
        // The constant is 1 / ln 2.
        float normaliser = (lambda_sum < 1.0f ? reproducible_ln_1p(lambda_sum) : reproducible_ln(1.0f + lambda_sum)) * 1.44269504088896340736f / lambda_sum;
        page.precomputed[row] = make_float2(lambdas[position].x * normaliser, lambdas[position].y * normaliser);
    }
}

// One query's DCG or sum of precisions at `k`, before normalising. Where margins tie, the score is the average over all
// orderings of the tied rows.
INLINE float score_query(const float2* margins_and_labels, u32 query_row_count, const float* discounts, bool is_ndcg, u32 k) {
    double earlier_relevant_count = 0.0, total = 0.0;
    for (u32 first = 0, end = 0; first < min(k, query_row_count); first = end) {
        double gain_sum = 0.0, relevant_count = 0.0;
        for (u32 key = rank_key(margin_of(margins_and_labels[first])); end < query_row_count && rank_key(margin_of(margins_and_labels[end])) == key; end++) {
            gain_sum += ndcg_gain(relevance_of(margins_and_labels[end]));
            relevant_count += relevance_of(margins_and_labels[end]) > 0.0f;
        }
        // `other_relevant_fraction` is the chance that another row of the tie is relevant, if the row at `rank` is
        // relevant.
        double tied_count = end - first, other_relevant_fraction = tied_count > 1.0 ? (relevant_count - 1.0) / (tied_count - 1.0) : 0.0;
        for (u32 rank = first; rank < min(k, end); rank++) {
            total += is_ndcg ? gain_sum / tied_count * (double)discounts[rank]
                             : relevant_count / tied_count * (earlier_relevant_count + (double)(rank - first) * other_relevant_fraction + 1.0) / (double)(rank + 1);
        }
        earlier_relevant_count += relevant_count;
    }
    return total;
}

// Sums NDCG or MAP, one thread per query. `ideal_scores` has each query's best possible score.
KERNEL __launch_bounds__(THREADS) score_queries(SortedRowsView sorted_rows, const float* ideal_scores, u32 query_count, u32 is_ndcg, u32 k, DeviceTally* tally) {
    __shared__ ExactSumBuckets buckets;
    buckets.clear();
    for (u64 query = grid_thread(); query < query_count; query += grid_threads()) {
        u32 start = sorted_rows.query_starts[query], query_row_count = sorted_rows.query_starts[query + 1] - start;
        float ideal_score = ideal_scores[query];
        // A query with no relevant row adds nothing, and the host leaves it out of the divisor.
        float score = ideal_score == 0.0f ? 0.0f : score_query(sorted_rows.margins_and_labels + start, query_row_count, sorted_rows.discounts, is_ndcg, k) / ideal_score;
        buckets.add(score * row_weight(sorted_rows.labels, (u32)sorted_rows.keys[start]));
    }
    buckets.add_to(*tally);
}

// Calls `visit(position, negative_weight, positive_weight)` for each sorted position in the block's chunk of
// `chunk_rows`. The weight for the row's class is its fixed-point weight, and the other is 0. All threads make the same
// number of calls, so `visit` may synchronise.
template <class Visit> INLINE void for_each_in_chunk(const SortedRowsView& sorted_rows, u32 chunk_rows, Visit visit) {
    u64 end = min((u64)sorted_rows.row_count, (u64)(blockIdx.x + 1) * chunk_rows);
    for (u64 position = (u64)blockIdx.x * chunk_rows + threadIdx.x; position - threadIdx.x < end; position += THREADS) {
        u32 row = (u32)sorted_rows.keys[min(position, end - 1)];
        u64 weight = position < end ? integer_weight(sorted_rows.labels, row) : 0;
        bool is_positive = sorted_rows.labels.values[row] > 0.0f;
        visit(position, is_positive ? 0 : weight, is_positive ? weight : 0);
    }
}

// The first half of a prefix sum of the negative and the positive rows' weights. It writes the totals of each block's
// chunk, with the negatives' in `x` and the positives' in `y`.
KERNEL __launch_bounds__(THREADS) sum_chunk_weights(SortedRowsView sorted_rows, u32 chunk_rows, ulonglong2* chunk_totals) {
    u64 negative_total = 0, positive_total = 0;
    for_each_in_chunk(sorted_rows, chunk_rows, [&](u64, u64 negative_weight, u64 positive_weight) { negative_total += negative_weight, positive_total += positive_weight; });
    negative_total = block_sum(negative_total), positive_total = block_sum(positive_total);
    if (threadIdx.x == 0) chunk_totals[blockIdx.x] = make_ulonglong2(negative_total, positive_total);
}

// The second half: each block adds up the earlier chunks' totals, and writes its own inclusive prefix sums.
KERNEL __launch_bounds__(THREADS) accumulate_weights(SortedRowsView sorted_rows, u32 chunk_rows, const ulonglong2* chunk_totals) {
    u64 negative_total = 0, positive_total = 0;
    for (u32 chunk = threadIdx.x; chunk < blockIdx.x; chunk += THREADS) negative_total += chunk_totals[chunk].x, positive_total += chunk_totals[chunk].y;
    negative_total = block_sum(negative_total), positive_total = block_sum(positive_total);
    for_each_in_chunk(sorted_rows, chunk_rows, [&](u64 position, u64 negative_weight, u64 positive_weight) {
        u64 added_negative, added_positive;
        negative_weight = block_scan(negative_weight, added_negative), positive_weight = block_scan(positive_weight, added_positive);
        if (position < sorted_rows.row_count) sorted_rows.cumulative_weights[position] = make_ulonglong2(negative_total + negative_weight, positive_total + positive_weight);
        negative_total += added_negative, positive_total += added_positive;
    });
}

// Sums AUC or average precision. Each positive row finds the rows that tie with it, and reads the prefix sums at the
// two ends of the tie. Its term is the precision at the end of the tie or, for AUC, the fraction of the negatives'
// weight that ranks below it, with ties counting half.
KERNEL __launch_bounds__(THREADS) sum_curve_area(SortedRowsView sorted_rows, u32 is_auc, DeviceTally* tally) {
    __shared__ ExactSumBuckets buckets;
    buckets.clear();
    // In `cumulative_weights`, `x` is the negatives' weight and `y` the positives'.
    u64 negative_total = sorted_rows.cumulative_weights[sorted_rows.row_count - 1].x;
    for (u64 position = grid_thread(); position < sorted_rows.row_count; position += grid_threads()) {
        u64 key = sorted_rows.keys[position];
        if (!(sorted_rows.labels.values[(u32)key] > 0.0f)) continue;
        // A key's low 32 bits are its row. Setting them all finds the end of the tie, and clearing them finds the
        // start.
        ulonglong2 weights_through_tie = sorted_rows.cumulative_weights[count_below(sorted_rows.keys, sorted_rows.row_count, key | 0xffffffffull) - 1];
        u64 numerator = weights_through_tie.y, denominator = weights_through_tie.x + weights_through_tie.y;
        if (is_auc) {
            u32 tie_start = count_below(sorted_rows.keys, sorted_rows.row_count, key >> 32 << 32);
            denominator = 2 * negative_total, numerator = denominator - (tie_start > 0 ? sorted_rows.cumulative_weights[tie_start - 1].x : 0) - weights_through_tie.x;
        }
        buckets.add(row_weight(sorted_rows.labels, (u32)key) * (float)((double)numerator / (double)max(denominator, 1ull)));
    }
    buckets.add_to(*tally);
}
