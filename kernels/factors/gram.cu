// A tall matrix of factors times itself.
//
// A block sums one 64 × 64 tile over one share of the rows, 4 × 4 values to a thread. The product is
// symmetric, so tiles under the diagonal are skipped. A second kernel adds the shares in a fixed
// order and in double precision, so the result repeats exactly.
#include "clock.cuh"

constexpr u32 SIDE = 64, DEPTH = 32;

// `blockIdx.x` counts through the tiles on and over the diagonal, row by row.
KERNEL __launch_bounds__(THREADS) gram_shares(const float* matrix, u32 rows, u32 width, u32 share_rows, float* shares, Clock* clock) {
    tick(clock, GRAM);
    __shared__ float4 panels[2][DEPTH][SIDE / 4];
    u32 tiles = (width + SIDE - 1) / SIDE, tile[2] = {0, blockIdx.x};
    while (tile[1] >= tiles) tile[1] -= tiles - ++tile[0];
    u32 across = threadIdx.x % 16, down = threadIdx.x / 16;
    u64 begin = (u64)blockIdx.y * share_rows, end = min(begin + share_rows, (u64)rows);

    // The next panels wait in registers while these are multiplied.
    float4 next[2][DEPTH / 16];
    auto fetch = [&](u64 first) {
#pragma unroll
        for (u32 at = 0; at < DEPTH / 8; at++) {
            u64 row = first + at / 2 * 16 + down;
            u32 column = tile[at % 2] * SIDE + 4 * across;
            next[at % 2][at / 2] = row < end && column < width ? __ldg((const float4*)(matrix + row * width + column)) : make_float4(0, 0, 0, 0);
        }
    };
    float sums[4][4] = {};
    fetch(begin);
    for (u64 first = begin; first < end; first += DEPTH) {
        __syncthreads();
#pragma unroll
        for (u32 at = 0; at < DEPTH / 8; at++) panels[at % 2][at / 2 * 16 + down][across] = next[at % 2][at / 2];
        __syncthreads();
        fetch(first + DEPTH);
#pragma unroll
        for (u32 row = 0; row < DEPTH; row++) {
            float4 a = panels[0][row][down], b = panels[1][row][across];
            float left[] = {a.x, a.y, a.z, a.w}, right[] = {b.x, b.y, b.z, b.w};
#pragma unroll
            for (u32 at = 0; at < 16; at++) sums[at / 4][at % 4] = fmaf(left[at / 4], right[at % 4], sums[at / 4][at % 4]);
        }
    }
#pragma unroll
    for (u32 at = 0; at < 4; at++) {
        u32 row = tile[0] * SIDE + 4 * down + at, column = tile[1] * SIDE + 4 * across;
        if (row >= width || column >= width) continue;
        *(float4*)(shares + ((u64)blockIdx.y * width + row) * width + column) = make_float4(sums[at][0], sums[at][1], sums[at][2], sums[at][3]);
    }
}

KERNEL gram_total(const float* shares, u32 count, u32 width, float* gram) {
    u32 row = grid_thread() / width, column = grid_thread() % width;
    if (row > column) return;
    double total = 0.0;
#pragma unroll 8
    for (u32 share = 0; share < count; share++) total += shares[(u64)share * width * width + grid_thread()];
    gram[row * width + column] = gram[column * width + row] = total;
}
