// Solves a batch of 16 short rows of implicit ALS in one block, with a lane group (see row_fragment.cuh) for each row.
//
// A short row has few nonzeros (user-item pairs), so most of its arithmetic is the product with the Gram matrix. The
// block therefore multiplies the conjugate gradient directions of all its rows at once, on tensor cores. Each operand
// is split into its fp16 rounding (`halves`) and the remainder, also in fp16. Summing three of the four cross products
// is nearly as precise as one product in fp32.
#pragma once
#include "cache_hints.cuh"
#include "conjugate_gradient.cuh"
#include "tensor_core.cuh"

// Returns the Gram matrix times this lane group's direction. Every thread of the block must call it.
template <class Row> INLINE Row batch_times_gram(const ArrangedGram& gram, float max_gram_entry, const Row& direction) {
    // Rows are padded to avoid bank conflicts. A strip is eight columns of the product, and each warp computes its own
    // strips.
    constexpr u32 WIDTH = Row::MAX_WIDTH, STRIDE = WIDTH + 8, STRIPS = WIDTH / 8, STRIPS_PER_WARP = STRIPS / (BATCH_ROWS * Row::LANES / 32);
    __shared__ __align__(16) u16 direction_halves[BATCH_ROWS][STRIDE], direction_remainders[BATCH_ROWS][STRIDE];
    __shared__ __align__(16) float products[BATCH_ROWS][STRIDE];

    u32 row = threadIdx.x / Row::LANES;
    // Scale the direction to fill fp16's range. The last line undoes this scaling and the Gram matrix's.
    float max_magnitude = fmaxf(direction.max_magnitude(), 1e-30f);
    Row scaled = direction.times(__fdividef(FP16_MAX_SCALED, max_magnitude));
#pragma unroll
    for (u32 quad = 0; quad < Row::QUADS; quad++) {
        uint2 halves = round_to_halves(scaled.quads[quad]);
        *(uint2*)&direction_halves[row][Row::column(quad)] = halves;
        *(uint2*)&direction_remainders[row][Row::column(quad)] = rounding_remainders(scaled.quads[quad], halves);
    }
    __syncthreads();

    float4 sums[STRIPS_PER_WARP] = {};
    u32 first_strip = warp() * STRIPS_PER_WARP;
#pragma unroll 2
    for (u32 k = 0; k < WIDTH; k += 16) {
        // The Gram matrix's fragment: x and y hold its fp16 roundings, and z and w their remainders.
        uint4 right[STRIPS_PER_WARP];
#pragma unroll
        for (u32 strip = 0; strip < STRIPS_PER_WARP; strip++) right[strip] = load_and_keep(gram.halves + (k / 16 * STRIPS + first_strip + strip) * 32 + lane());
        HalfTile halves = load_tile(&direction_halves[0][k], STRIDE), remainders = load_tile(&direction_remainders[0][k], STRIDE);
#pragma unroll
        for (u32 strip = 0; strip < STRIPS_PER_WARP; strip++) {
            multiply_add(sums[strip], remainders, right[strip].x, right[strip].y);
            multiply_add(sums[strip], halves, right[strip].z, right[strip].w);
            multiply_add(sums[strip], halves, right[strip].x, right[strip].y);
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
    return Row::load(products[row], 0, WIDTH).times(max_magnitude / FP16_MAX_SCALED * (max_gram_entry / FP16_MAX_SCALED));
}

template <class Row, u32 LOADS_IN_FLIGHT> INLINE void solve_short_batch(const HalfStep& step, const ArrangedGram& gram, const u32* rows, u32 count) {
    // A lane group past the end solves the last row again, and discards the result.
    u64 position = (u64)blockIdx.x * BATCH_ROWS + threadIdx.x / Row::LANES;
    bool is_active = position < count;
    u32 row = rows[is_active ? position : count - 1];
    u64 begin = step.starts[row];
    u32 length = step.starts[row + 1ull] - begin;
    float penalty = step.penalties[row], max_gram_entry = *gram.max_entry;

    ConjugateGradient<Row> solver;
    solver.vector = solver.direction = Row::load(step.solved, row, step.width);
    // Pass 0 computes the initial residual, and each later pass is one conjugate gradient step.
#pragma unroll 1
    for (u32 pass = 0; pass <= step.cg_steps; pass++) {
        Row product = batch_times_gram(gram, max_gram_entry, solver.direction);
        float loss = solver.add_penalty(step, product, penalty);
        loss += add_pairs<Row, LOADS_IN_FLIGHT>(step, begin, length, solver.direction, product, pass == 0);
        solver.advance(step, product, pass == 0, loss);
    }
    solver.finish(step, row, position, is_active);
}
