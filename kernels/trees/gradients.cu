// Computes the gradients of a page (a range of rows) in two passes: the first finds their range, and the second rounds
// them to fixed-point integers. Mirrors src/engine/trees/fixed_point.rs and the weights in src/engine/trees/labels.rs.
//
// Both passes compute the gradient from the margin and the label, which moves fewer bytes than storing floats between
// them. `blockIdx.y` is the class. The specialised kernels support only squared error, logistic and softmax, without
// weights, so that those common cases are not slowed by the code for the others.
#include "objective.cuh"
#include "random.cuh"

// For softmax: stores in `page.precomputed` each row's largest margin, and the sum of exp(margin - largest) over the
// classes.
KERNEL compute_softmax_normalisers(TreeContext context, PageView page) {
    begin_timed_phase(context.clock, GRADIENT);
    for (u32 row = grid_thread(); row < page.row_count; row += grid_threads()) {
        const float* margins = page.margins + row;
        float max_margin = margins[0], total = 0.0f;
        // A round has one tree for each class.
        for (u32 tree = 1; tree < context.trees_per_round; tree++) max_margin = fmaxf(max_margin, margins[(u64)tree * page.row_count]);
        for (u32 tree = 0; tree < context.trees_per_round; tree++) total += reproducible_exp(margins[(u64)tree * page.row_count] - max_margin);
        page.precomputed[row] = make_float2(max_margin, total);
    }
}

template <bool SPECIALISED> INLINE float2 row_gradient(const TreeContext& context, const PageView& page, u32 row, float margin, float label) {
    GradientInputs inputs = {margin, label, (float)blockIdx.y, page.precomputed + row};
    if (SPECIALISED) {
        if (context.objective == SQUARED_ERROR) return gradient_of<SQUARED_ERROR>(inputs, context.objective_parameter);
        if (context.objective == LOGISTIC) return gradient_of<LOGISTIC>(inputs, context.objective_parameter);
        return gradient_of<SOFTMAX>(inputs, context.objective_parameter);
    }
    switch (context.objective) {
#define GRADIENT_CASE(OBJECTIVE) case OBJECTIVE: return gradient_of<OBJECTIVE>(inputs, context.objective_parameter);
        FOR_EACH_Objective(GRADIENT_CASE)
    }
    // The host has an objective that this PTX was not compiled with.
    __trap();
    return {};
}

// Calls `visit(row, gradient_pair, weight)` for each of this thread's rows. The pair is the weighted gradient and
// hessian, and `weight` is the row's weight without its class weight.
//
// The first pass reads the rows in descending order, and the second in ascending order. Each then starts with the rows
// that the previous kernel left in the L2 cache.
template <bool SPECIALISED, bool DESCENDING, class Visit> INLINE void for_each_gradient(const TreeContext& context, const PageView& page, Visit visit) {
    constexpr u32 BATCH_ROWS = THREADS * GRADIENT_ROWS_PER_THREAD;
    u32 batch_count = (page.row_count + BATCH_ROWS - 1) / BATCH_ROWS;
    const float* margins = page.margins + (u64)blockIdx.y * page.row_count;
    for (u32 batch = blockIdx.x; batch < batch_count; batch += gridDim.x) {
        u32 first_row = (DESCENDING ? batch_count - 1 - batch : batch) * BATCH_ROWS + threadIdx.x;
        float margin[GRADIENT_ROWS_PER_THREAD], label[GRADIENT_ROWS_PER_THREAD], weight[GRADIENT_ROWS_PER_THREAD];
#pragma unroll
        for (u32 index = 0; index < GRADIENT_ROWS_PER_THREAD; index++) {
            u32 row = min(first_row + index * THREADS, page.row_count - 1);
            margin[index] = margins[row];
            label[index] = page.labels.values[row];
            weight[index] = !SPECIALISED && page.labels.weights ? page.labels.weights[row] : 1.0f;
        }
#pragma unroll
        for (u32 index = 0; index < GRADIENT_ROWS_PER_THREAD; index++) {
            u32 row = first_row + index * THREADS;
            if (row >= page.row_count) continue;
            float2 gradient_pair = row_gradient<SPECIALISED>(context, page, row, margin[index], label[index]);
            float full_weight = !SPECIALISED && context.class_weights ? weight[index] * context.class_weights[(u32)label[index]] : weight[index];
            visit(row, SPECIALISED ? gradient_pair : make_float2(gradient_pair.x * full_weight, gradient_pair.y * full_weight), weight[index]);
        }
    }
}

template <bool SPECIALISED> INLINE void find_range(const TreeContext& context, const PageView& page) {
    begin_timed_phase(context.clock, GRADIENT);
    RoundSeeds seeds = *context.round_seeds;
    // These are the first four words of `GradientScale`. The typical magnitudes are the largest in a small sample of
    // the rows. All are kept as bits, since non-negative floats compare in the same order as their bits.
    enum { MAX_GRADIENT, MAX_HESSIAN, TYPICAL_GRADIENT, TYPICAL_HESSIAN, MAXIMA_LENGTH };
    u32 maxima[MAXIMA_LENGTH] = {};
    for_each_gradient<SPECIALISED, /* DESCENDING */ true>(context, page, [&](u32 row, float2 gradient_pair, float) {
        u32 gradient = __float_as_uint(fabsf(gradient_pair.x)), hessian = __float_as_uint(gradient_pair.y);
        maxima[MAX_GRADIENT] = max(maxima[MAX_GRADIENT], gradient);
        maxima[MAX_HESSIAN] = max(maxima[MAX_HESSIAN], hessian);
        if (((page.first_row + row) & seeds.scale_sample_mask) == seeds.scale_sample_bits) {
            maxima[TYPICAL_GRADIENT] = max(maxima[TYPICAL_GRADIENT], gradient);
            maxima[TYPICAL_HESSIAN] = max(maxima[TYPICAL_HESSIAN], hessian);
        }
    });
    __shared__ u32 warp_maxima[MAXIMA_LENGTH][THREADS / 32];
#pragma unroll
    for (u32 index = 0; index < MAXIMA_LENGTH; index++) {
        u32 warp_maximum = warp_max(maxima[index]);
        if (lane() == 0) warp_maxima[index][warp()] = warp_maximum;
    }
    __syncthreads();
    if (threadIdx.x < MAXIMA_LENGTH) {
        u32 block_maximum = 0;
        for (u32 other_warp = 0; other_warp < THREADS / 32; other_warp++) block_maximum = max(block_maximum, warp_maxima[threadIdx.x][other_warp]);
        atomicMax((u32*)(context.gradient_scales + blockIdx.y) + threadIdx.x, block_maximum);
    }
}

// Rounds up with probability equal to the fractional part. The top 24 of `random_bits` give a uniform number in [0, 1).
INLINE int round_stochastically(float scaled, u32 random_bits) {
    float rounded_down = floorf(scaled);
    return (int)rounded_down + (scaled - rounded_down > (float)(int)(random_bits >> 8) * (1.0f / 16777216.0f));
}

template <bool SPECIALISED> INLINE void quantise(const TreeContext& context, const PageView& page) {
    RoundSeeds seeds = *context.round_seeds;
    GradientScale* gradient_scale = context.gradient_scales + blockIdx.y;
    // 2^shift, built by writing the biased exponent of a float.
    float gradient_factor = __uint_as_float((fixed_point_shift(*gradient_scale, 0) + 127) << 23);
    float hessian_factor = __uint_as_float((fixed_point_shift(*gradient_scale, 1) + 127) << 23);
    u64 stochastic_rounding_rng = fork_random_stream(seeds.stochastic_rounding_rng, blockIdx.y);
    int2* gradients = page.gradients + (u64)blockIdx.y * page.row_count;
    // These are the last five words of `GradientScale`, which start at its `root_sum`.
    enum { GRADIENT_SUM, HESSIAN_SUM, ROW_COUNT, SQUARED_GRADIENT_SUM, OBSERVATION_COUNT, TOTALS_LENGTH };
    i64 totals[TOTALS_LENGTH] = {};
    bool has_zero_hessian = false;
    for_each_gradient<SPECIALISED, /* DESCENDING */ false>(context, page, [&](u32 row, float2 gradient_pair, float weight) {
        // The random bits depend on the row's index among the rows of all MPI ranks.
        u64 random_bits = draw(stochastic_rounding_rng, seeds.first_global_row + page.first_row + row);
        int gradient = round_stochastically(gradient_pair.x * gradient_factor, random_bits);
        int hessian = round_stochastically(gradient_pair.y * hessian_factor, random_bits >> 32);
        gradients[row] = make_int2(gradient, hessian);
        has_zero_hessian |= hessian == 0;
        // The totals cover only the round's row sample. `sampled_rows` is null if rows are not sampled.
        if (!page.sampled_rows || draw(seeds.row_sample_rng, page.first_row + row) < context.subsample_threshold) {
            // The low bits are dropped so that the sum of squares does not overflow.
            u32 coarse_gradient = (u32)abs(gradient) >> SQUARE_SHIFT;
            totals[GRADIENT_SUM] += gradient;
            totals[HESSIAN_SUM] += hessian;
            totals[ROW_COUNT] += 1;
            // With frequency weights, a row stands for `weight` identical observations. Otherwise it is one, or none if
            // its weight is 0.
            u64 square = (u64)coarse_gradient * coarse_gradient, observation_count = !SPECIALISED && context.weights_are_counts ? (u64)weight : weight > 0.0f;
            totals[SQUARED_GRADIENT_SUM] += observation_count > 1 ? square / observation_count : square;
            totals[OBSERVATION_COUNT] += observation_count;
        }
    });
    if (has_zero_hessian) *context.has_zero_hessian = 1;
    __shared__ i64 warp_totals[TOTALS_LENGTH][THREADS / 32];
#pragma unroll
    for (u32 index = 0; index < TOTALS_LENGTH; index++) {
        i64 total = warp_sum(totals[index]);
        if (lane() == 0) warp_totals[index][warp()] = total;
    }
    __syncthreads();
    if (threadIdx.x < TOTALS_LENGTH) {
        i64 total = 0;
        for (u32 other_warp = 0; other_warp < THREADS / 32; other_warp++) total += warp_totals[threadIdx.x][other_warp];
        atomic_add((i64*)&gradient_scale->root_sum + threadIdx.x, total);
    }
}

KERNEL find_gradient_range_specialised(TreeContext context, PageView page) { find_range<true>(context, page); }
KERNEL quantise_gradients_specialised(TreeContext context, PageView page) { quantise<true>(context, page); }
KERNEL find_gradient_range(TreeContext context, PageView page) { find_range<false>(context, page); }
KERNEL quantise_gradients(TreeContext context, PageView page) { quantise<false>(context, page); }
