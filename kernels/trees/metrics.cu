// Sums evaluation metrics in integers, so that the order of the rows cannot change them. Mirrors
// src/engine/metrics/terms.rs. A tally is one metric's accumulator in global memory, and a page is a range of rows.
#include "math.cuh"
#include "context.cuh"
#include "tally.cuh"
#include "tile.cuh"

// A term is what one row adds to a metric's sum. Squared errors and deviances are capped at this value.
constexpr float MAX_TERM = 1e31f;

// The Tweedie deviance, computed from ln(prediction / label) so that no large terms cancel.
INLINE float deviance(float power, float margin, float label) {
    float two_minus_power = 2.0f - power, one_minus_power = 1.0f - power;
    if (label == 0.0f) return 2.0f * capped_exp(two_minus_power * margin) / two_minus_power;
    float ln_label = reproducible_ln(label);
    // (e^(a × d) − 1 − a × d) / a, for the exponent a and d = ln(prediction / label).
    auto scaled_remainder = [=](float exponent) { return exponent == 0.0f ? 0.0f : expm1_minus_x(exponent * (margin - ln_label)) / exponent; };
    return 2.0f * capped_exp(two_minus_power * ln_label) * (scaled_remainder(two_minus_power) - scaled_remainder(one_minus_power));
}

// One row's term of a metric, for a model with one output.
template <bool SPECIALISED> INLINE float row_term(const TreeContext& context, u32 term_kind, float margin, float label) {
    float error = !SPECIALISED && context.has_log_link ? capped_exp(margin) - label : margin - label;
    if (term_kind == SQUARED) return fminf(error * error, MAX_TERM);
    if (term_kind == ABSOLUTE) return fabsf(error);
    if (term_kind == ACCURACY) return (margin > 0.0f) == (label > 0.0f);
    if (!SPECIALISED && term_kind == PINBALL) return fabsf(error) * (margin > label ? 1.0f - context.objective_parameter : context.objective_parameter);
    if (!SPECIALISED && term_kind == DEVIANCE) return fminf(deviance(context.objective_parameter, margin, label), MAX_TERM);
    // Log loss, as a softplus that cannot overflow.
    float wrong_class_margin = label > 0.0f ? -margin : margin;
    return (wrong_class_margin > 0.0f ? wrong_class_margin : 0.0f) + reproducible_ln_1p(reproducible_exp(-fabsf(margin)));
}

// One row's accuracy or multiclass log loss. The row's margins for successive classes are `stride` apart.
// It is not inlined, because a copy of its unrolled loops for each row in flight takes the driver seconds to compile.
__device__ __noinline__ float softmax_term(u32 term_kind, u32 class_count, const float* margins, u64 stride, u32 label) {
    u32 top_class = 0;
    float max_margin = margins[0], total = 0.0f;
    for (u32 class_index = 1; class_index < class_count; class_index++) {
        if (margins[class_index * stride] > max_margin) top_class = class_index, max_margin = margins[class_index * stride];
    }
    if (term_kind == ACCURACY) return top_class == label;
    for (u32 class_index = 0; class_index < class_count; class_index++) total += reproducible_exp(margins[class_index * stride] - max_margin);
    return reproducible_ln(total) + (max_margin - margins[label * stride]);
}

// `packed_metrics` holds each metric's `MetricTerm` in four bits, and `blockIdx.y` selects one. The `SPECIALISED`
// version is quicker, because it leaves out weights, log links, pinball loss and deviance.
template <bool SPECIALISED> INLINE void sum_page_terms(const TreeContext& context, const PageView& page, u32 packed_metrics, DeviceTally* tallies) {
    begin_timed_phase(context.clock, EVALUATE);
    // The block's integer accumulators for the terms (see tally.cuh).
    __shared__ ExactSumBuckets buckets;
    u32 term_kind = packed_metrics >> 4 * blockIdx.y & 15;
    // Other kernels compute the metrics that need the rows sorted by prediction.
    if (term_kind == ORDERED) return;
    buckets.clear();
    for (u32 first_row = blockIdx.x * THREADS * METRIC_ROWS_PER_THREAD + threadIdx.x; first_row < page.row_count; first_row += grid_threads() * METRIC_ROWS_PER_THREAD) {
        float margins[METRIC_ROWS_PER_THREAD], labels[METRIC_ROWS_PER_THREAD], weights[METRIC_ROWS_PER_THREAD];
#pragma unroll
        for (u32 index = 0; index < METRIC_ROWS_PER_THREAD; index++) {
            u32 row = min(first_row + index * THREADS, page.row_count - 1);
            margins[index] = page.margins[row], labels[index] = page.labels.values[row], weights[index] = SPECIALISED ? 1.0f : row_weight(page.labels, row);
        }
#pragma unroll
        for (u32 index = 0; index < METRIC_ROWS_PER_THREAD; index++) {
            u32 row = first_row + index * THREADS;
            if (row >= page.row_count) break;
            // For softmax, a round has one tree for each class.
            float term = context.trees_per_round == 1 ? row_term<SPECIALISED>(context, term_kind, margins[index], labels[index])
                                                      : softmax_term(term_kind, context.trees_per_round, page.margins + row, page.row_count, labels[index]);
            buckets.add(SPECIALISED ? term : term * weights[index]);
        }
    }
    buckets.add_to(tallies[blockIdx.y]);
}

KERNEL __launch_bounds__(THREADS) sum_metric_terms_specialised(TreeContext context, PageView page, u32 packed_metrics, DeviceTally* tallies) { sum_page_terms<true>(context, page, packed_metrics, tallies); }
KERNEL __launch_bounds__(THREADS) sum_metric_terms(TreeContext context, PageView page, u32 packed_metrics, DeviceTally* tallies) { sum_page_terms<false>(context, page, packed_metrics, tallies); }

// The words of AUC's tally: its result, and the two cursors with which `partition_by_label` fills `keys` from each end.
constexpr u32 PAIR_COUNT_WORD = 0, FRONT_CURSOR_WORD = 1, BACK_CURSOR_WORD = 2;

// Zeroes the tallies of the training or the validation set, except that AUC's back cursor starts at the set's
// `row_count`. `auc_index` is the index of AUC's tally, if there is one.
KERNEL reset_tallies(TreeContext context, u32 auc_index, DeviceTally* tallies, u32 row_count) {
    begin_timed_phase(context.clock, EVALUATE);
    tallies[blockIdx.x].words[threadIdx.x] = blockIdx.x == auc_index && threadIdx.x == BACK_CURSOR_WORD ? row_count : 0;
}

// For AUC: turns each margin into an integer key that sorts in the same order (`rank_key`), and partitions the keys by
// label. The rows labelled `front_label` go to the front of `keys`, and the others to the back. Each block takes one
// tile of rows (see tile.cuh).
KERNEL __launch_bounds__(THREADS) partition_by_label(PageView page, u32 front_label, u32* keys, DeviceTally* tally) {
    u32 first_row = blockIdx.x * TILE, tile_keys[TILE_ITEMS], front_mask = 0;
#pragma unroll
    for (u32 item = 0; item < TILE_ITEMS; item++) {
        u32 row = min(first_row + tile_position(item), page.row_count - 1);
        tile_keys[item] = rank_key(page.margins[row]);
        front_mask |= (u32)(page.labels.values[row] == (float)front_label) << item;
    }
    partition_tile_values(tile_keys, front_mask, min(TILE, page.row_count - first_row), keys, (u32*)(tally->words + FRONT_CURSOR_WORD), (u32*)(tally->words + BACK_CURSOR_WORD));
}

// For AUC: computes twice the Mann-Whitney U statistic, by comparing the keys of the two classes. Only the first
// `sorted_count` keys, those of the rarer class, are sorted. Each other key adds 2 for every sorted key below it, and 1
// for every equal one.
KERNEL __launch_bounds__(THREADS) count_auc_pairs(const u32* keys, u32 sorted_count, u32 row_count, DeviceTally* tally) {
    u64 doubled_pair_count = 0;
    for (u64 index = (u64)sorted_count + grid_thread(); index < row_count; index += grid_threads()) {
        u32 key = keys[index], lower_count = count_below(keys, sorted_count, key);
        doubled_pair_count += 2ull * lower_count;
        if (lower_count < sorted_count && keys[lower_count] == key) doubled_pair_count += count_below(keys + lower_count, sorted_count - lower_count, key + 1);
    }
    doubled_pair_count = block_sum(doubled_pair_count);
    if (threadIdx.x == 0) atomicAdd(tally->words + PAIR_COUNT_WORD, doubled_pair_count);
}
