// A symmetric WIDTH × WIDTH matrix in the registers of a block of WIDTH threads, held as tensor core (MMA)
// accumulators.
//
// The matrix is cut into 16 × 16 tiles, and each warp holds two rows of tiles. A row of tiles starts at the diagonal
// and runs halfway round the matrix, wrapping at the right edge. So all warps do the same work, and only a little over
// half of the matrix is stored. With a width of 128:
//
//     D x x x O . . .    D is on the diagonal, and is its own transpose.
//     . D x x x O . .    x also stands for its transpose, which is not stored.
//     . . D x x x O .    O is half the width away from the diagonal. Its transpose is the O of another row.
//     . . . D x x x O
//     O . . . D x x x
//     x O . . . D x x
//     x x O . . . D x
//     x x x O . . . D
//
// A warp's window is the range of tile columns in which either of its two rows stores a tile. Positions in the window
// count from the first row's diagonal tile.
#pragma once
#include "cache_hints.cuh"
#include "tensor_core.cuh"

// Sums COUNT values over COUNT lanes that are SPACING apart. The i-th of those lanes gets the sum of the i-th values.
// This takes COUNT − 1 shuffles in all, since in each step a lane sends half of its values to another lane and keeps
// the other half.
template <u32 COUNT, u32 SPACING> INLINE float reduce_scatter(const float (&values)[COUNT]) {
    if constexpr (COUNT == 1) {
        return values[0];
    } else {
        constexpr u32 HALF = COUNT / 2;
        bool is_upper = lane() & HALF * SPACING;
        float sums[HALF];
#pragma unroll
        for (u32 index = 0; index < HALF; index++) {
            float lower = values[index], upper = values[index + HALF];
            sums[index] = (is_upper ? upper : lower) + __shfl_xor_sync(FULL_WARP_MASK, is_upper ? lower : upper, HALF * SPACING);
        }
        return reduce_scatter<HALF, SPACING>(sums);
    }
}

// The number of stored tiles in each row of tiles.
__device__ constexpr u32 tiles_per_row(u32 width) { return width / 32 + 1; }

template <u32 WIDTH> struct SymmetricMatrix {
    static constexpr u32 TILES_PER_ROW = tiles_per_row(WIDTH);
    // The number of fp16 values from one vector to the next in `add_outer_products`. The padding avoids bank conflicts.
    static constexpr u32 VECTOR_STRIDE = WIDTH + 8;

    // Indexed by the warp's row of tiles, the tile's distance from the diagonal, and the tile's left or right half.
    float4 tiles[2][TILES_PER_ROW][2];

    // The index of the vector element that this thread passes to `times`, and gets back from it.
    INLINE static u32 thread_element_index() { return 32 * warp() + lane() % 4 * 8 + lane() / 4; }

    // The first column of a tile of this warp's window.
    INLINE static u32 window_column(u32 window_tile) { return (32 * warp() + 16 * window_tile) % WIDTH; }

    // Loads the matrix from `arranged`, which is indexed by warp, then by 16 × 8 half tile (in the order of `tiles`),
    // then by lane.
    INLINE void load(const float4* arranged) {
#pragma unroll
        for (u32 index = 0; index < 4 * TILES_PER_ROW; index++) {
            half_tile(index) = load_keeping_in_l1(arranged + (warp() * 4 * TILES_PER_ROW + index) * 32 + lane());
        }
    }

    INLINE void scale(float factor) {
#pragma unroll
        for (u32 index = 0; index < 4 * TILES_PER_ROW; index++) {
            float4& quad = half_tile(index);
            quad = make_float4(factor * quad.x, factor * quad.y, factor * quad.z, factor * quad.w);
        }
    }

    // Adds ±z·zᵀ for each of 16 fp16 vectors z in shared memory. For each vector, `signs` has an fp16 sign bit that
    // selects + or −.
    INLINE void add_outer_products(const u16* vectors, const u16* signs) {
        // Each word holds two signs. A lane needs those of two of the first eight vectors, and of two of the last
        // eight.
        u32 first_signs = ((const u32*)signs)[lane() % 4], last_signs = ((const u32*)signs)[4 + lane() % 4];
        Fp16Tile left[2];
#pragma unroll
        for (u32 window_tile = 0; window_tile <= TILES_PER_ROW; window_tile++) {
            Fp16Tile right = load_transposed_tile(vectors + window_column(window_tile), VECTOR_STRIDE);
            const u32* quarters = right.quarters;
            // The window's first two tiles are on the diagonal, so their elements of z also serve as the left operands
            // of the warp's two rows of tiles.
            if (window_tile < 2) left[window_tile] = {quarters[0] ^ first_signs, quarters[1] ^ first_signs, quarters[2] ^ last_signs, quarters[3] ^ last_signs};
#pragma unroll
            for (u32 tile_row = 0; tile_row < 2; tile_row++) {
                if (window_tile < tile_row || window_tile - tile_row >= TILES_PER_ROW) continue;
                mma_multiply_add(tiles[tile_row][window_tile - tile_row][0], left[tile_row], quarters[0], quarters[2]);
                mma_multiply_add(tiles[tile_row][window_tile - tile_row][1], left[tile_row], quarters[1], quarters[3]);
            }
        }
    }

    // Multiplies the matrix by a vector, in single precision. Every thread of the block must call it, passing the
    // vector's element at `thread_element_index`. It gets back the product's element at that index.
    INLINE float times(float element) const {
        // A tile whose transpose is not stored (an x in the diagram) is also summed along its columns, which gives the
        // transpose's contribution to the product. The columns of a warp's x tiles form this many ranges of 32 columns.
        constexpr u32 COLUMN_RANGES = WIDTH / 64;
        __shared__ __align__(16) float vector[WIDTH], transposed_products[COLUMN_RANGES][WIDTH];
        vector[thread_element_index()] = element;
        __syncthreads();

        // A lane has values in four rows, which are eight apart.
        float row_elements[4], row_sums[4] = {}, column_sums[COLUMN_RANGES][8] = {};
#pragma unroll
        for (u32 row = 0; row < 4; row++) row_elements[row] = vector[32 * warp() + 8 * row + lane() / 4];
#pragma unroll
        for (u32 window_half_tile = 0; window_half_tile < 2 * (TILES_PER_ROW + 1); window_half_tile++) {
            u32 window_tile = window_half_tile / 2, tile_half = window_half_tile % 2;
            float2 column_elements = *(const float2*)&vector[window_column(window_tile) + 8 * tile_half + lane() % 4 * 2];
#pragma unroll
            for (u32 tile_row = 0; tile_row < 2; tile_row++) {
                if (window_tile < tile_row || window_tile - tile_row >= TILES_PER_ROW) continue;
                u32 tiles_from_diagonal = window_tile - tile_row, top_row = 2 * tile_row, bottom_row = top_row + 1;
                float4 quad = tiles[tile_row][tiles_from_diagonal][tile_half];
                row_sums[top_row] = fmaf(quad.y, column_elements.y, fmaf(quad.x, column_elements.x, row_sums[top_row]));
                row_sums[bottom_row] = fmaf(quad.w, column_elements.y, fmaf(quad.z, column_elements.x, row_sums[bottom_row]));
                // Tiles D and O in the diagram need no column sums, since their transposes are stored.
                if (tiles_from_diagonal == 0 || tiles_from_diagonal == TILES_PER_ROW - 1) continue;
                // The ranges begin at the window's second tile, and each has four half tiles.
                float* sums = &column_sums[(window_half_tile - 2) / 4][(window_half_tile - 2) % 4 * 2];
                sums[0] = fmaf(quad.z, row_elements[bottom_row], fmaf(quad.x, row_elements[top_row], sums[0]));
                sums[1] = fmaf(quad.w, row_elements[bottom_row], fmaf(quad.y, row_elements[top_row], sums[1]));
            }
        }
#pragma unroll
        for (u32 range = 0; range < COLUMN_RANGES; range++) {
            // `reduce_scatter` gives this lane the sum at index `lane() / 4`. That sum belongs to half tile
            // `lane() / 8` of the range. A lane has two columns in each half tile, and `lane() / 4 % 2` selects one of
            // them.
            u32 column = window_column(1 + 2 * range) + lane() / 8 * 8 + lane() % 4 * 2 + lane() / 4 % 2;
            transposed_products[range][column % WIDTH] = reduce_scatter<8, 4>(column_sums[range]);
        }
        float product = reduce_scatter<4, 1>(row_sums);
        __syncthreads();
#pragma unroll
        for (u32 range = 0; range < COLUMN_RANGES; range++) product += transposed_products[range][thread_element_index()];
        return product;
    }

    INLINE float4& half_tile(u32 index) { return tiles[index / (2 * TILES_PER_ROW)][index / 2 % TILES_PER_ROW][index % 2]; }
};
