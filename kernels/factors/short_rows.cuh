// Solves a batch of 16 short rows of implicit ALS in one block, with a lane group (a few adjacent lanes) for each row.
// A row is a user or an item, and `Fragment` is one lane's portion of a vector (see row_fragment.cuh).
//
// A short row has few nonzeros (user-item pairs), so most of its arithmetic is the product with the Gram matrix. The
// block therefore multiplies the conjugate gradient directions of all its rows at once, on tensor cores. Each operand
// is split into its fp16 rounding and the remainder, also in fp16. Of the four products of these parts, only remainder
// × remainder is left out. The sum of the other three is nearly as precise as one product in fp32.
#pragma once
#include "cache_hints.cuh"
#include "conjugate_gradient.cuh"
#include "tensor_core.cuh"

// Returns the Gram matrix times this lane group's direction. Every thread of the block must call it.
template <class Fragment> INLINE Fragment batch_times_gram(const ArrangedGram& gram, float max_gram_entry, const Fragment& direction) {
    // The rows of the shared arrays are padded to avoid bank conflicts. A strip is eight columns of the product, and
    // each warp computes its own strips.
    constexpr u32 WIDTH = Fragment::MAX_WIDTH, STRIDE = WIDTH + 8, STRIPS = WIDTH / 8, STRIPS_PER_WARP = STRIPS / (BATCH_ROWS * Fragment::LANES / 32);
    __shared__ __align__(16) u16 direction_fp16[BATCH_ROWS][STRIDE], direction_remainders[BATCH_ROWS][STRIDE];
    __shared__ __align__(16) float products[BATCH_ROWS][STRIDE];

    u32 row_in_batch = threadIdx.x / Fragment::LANES;
    // Scale the direction to fill fp16's range. The `return` statement undoes both this scaling and the scaling of the
    // Gram matrix.
    float max_magnitude = fmaxf(direction.max_magnitude(), 1e-30f);
    Fragment scaled = direction.times(__fdividef(FP16_MAX_SCALED, max_magnitude));
#pragma unroll
    for (u32 quad = 0; quad < Fragment::QUADS; quad++) {
        uint2 fp16_values = round_to_fp16(scaled.quads[quad]);
        *(uint2*)&direction_fp16[row_in_batch][Fragment::column(quad)] = fp16_values;
        *(uint2*)&direction_remainders[row_in_batch][Fragment::column(quad)] = rounding_remainders(scaled.quads[quad], fp16_values);
    }
    __syncthreads();

    float4 sums[STRIPS_PER_WARP] = {};
    u32 first_strip = warp() * STRIPS_PER_WARP;
#pragma unroll 2
    for (u32 k = 0; k < WIDTH; k += 16) {
        // The right operand comes from `gram.halves`, the Gram matrix in fp16. The fields x and y hold the rounded
        // entries, and z and w hold their remainders.
        uint4 gram_parts[STRIPS_PER_WARP];
#pragma unroll
        for (u32 strip = 0; strip < STRIPS_PER_WARP; strip++) gram_parts[strip] = load_keeping_in_l1(gram.halves + (k / 16 * STRIPS + first_strip + strip) * 32 + lane());
        Fp16Tile fp16_values = load_tile(&direction_fp16[0][k], STRIDE), remainders = load_tile(&direction_remainders[0][k], STRIDE);
#pragma unroll
        for (u32 strip = 0; strip < STRIPS_PER_WARP; strip++) {
            mma_multiply_add(sums[strip], remainders, gram_parts[strip].x, gram_parts[strip].y);
            mma_multiply_add(sums[strip], fp16_values, gram_parts[strip].z, gram_parts[strip].w);
            mma_multiply_add(sums[strip], fp16_values, gram_parts[strip].x, gram_parts[strip].y);
        }
    }
#pragma unroll
    for (u32 strip = 0; strip < STRIPS_PER_WARP; strip++) {
        // In the MMA accumulator's layout, a lane has two adjacent columns of rows `lane / 4` and `lane / 4 + 8`.
        u32 column = (first_strip + strip) * 8 + lane() % 4 * 2;
        *(float2*)&products[lane() / 4][column] = make_float2(sums[strip].x, sums[strip].y);
        *(float2*)&products[lane() / 4 + 8][column] = make_float2(sums[strip].z, sums[strip].w);
    }
    __syncthreads();
    return Fragment::load(products[row_in_batch], 0, WIDTH).times(max_magnitude / FP16_MAX_SCALED * (max_gram_entry / FP16_MAX_SCALED));
}

// Solves the block's batch of the short rows that `rows` lists. `half_step.solved` has their factors: the starting
// point at first, and the result at the end.
template <class Fragment, u32 LOADS_IN_FLIGHT> INLINE void solve_short_batch(const HalfStep& half_step, const ArrangedGram& gram, const u32* rows, u32 row_count) {
    // A lane group past the end solves the last row again, and discards the result.
    u64 position = (u64)blockIdx.x * BATCH_ROWS + threadIdx.x / Fragment::LANES;
    bool is_active = position < row_count;
    u32 row = rows[is_active ? position : row_count - 1];
    // `half_step.starts` has the CSR offsets of the rows' pairs.
    u64 begin = half_step.starts[row];
    u32 length = half_step.starts[row + 1ull] - begin;
    float l2_coefficient = half_step.penalties[row], max_gram_entry = *gram.max_entry;

    ConjugateGradient<Fragment> solver;
    solver.solution = solver.direction = Fragment::load(half_step.solved, row, half_step.width);
    // Pass 0 computes the initial residual, and each later pass is one conjugate gradient step.
#pragma unroll 1
    for (u32 pass = 0; pass <= half_step.cg_steps; pass++) {
        Fragment product = batch_times_gram(gram, max_gram_entry, solver.direction);
        // The next two calls each add terms to `product`, and return this lane's part of the loss.
        float lane_loss = solver.add_penalty(half_step, product, l2_coefficient);
        lane_loss += add_pair_terms<Fragment, LOADS_IN_FLIGHT>(half_step, begin, length, solver.direction, product, pass == 0);
        solver.advance(half_step, product, pass == 0, lane_loss);
    }
    solver.store_solution_and_loss(half_step, row, position, is_active);
}
