// The product of two dense matrices (GEMM).
//
// Both operands are treated as lines of `depth` values: the left operand's rows and the right operand's columns, where
// `depth` is the inner dimension, K. An operand's `line_stride` leads from one line to the next, and its `depth_stride`
// along a line. A block computes one tile of the result. It reads each operand in panels: a panel holds `PANEL_DEPTH`
// consecutive values of each line that the tile needs. Panels are double-buffered in shared memory, and the next ones
// are prefetched into registers. A small result would leave the GPU idle, so the depth is then cut into K slices
// (split-K), which a second kernel adds in a fixed order and in double precision.
#include "sparse.cuh"

// Loads an operand's panels from global memory into registers (`fetch`), and from there into shared memory (`store`),
// four contiguous values at a time.
template <u32 PANEL_LINES, u32 PANEL_DEPTH> struct PanelLoader {
    static constexpr u32 LOADS_PER_THREAD = PANEL_LINES * PANEL_DEPTH / 4 / THREADS;
    // A panel is indexed by k and then by line. Its rows are padded so that the transposing stores spread over the
    // banks.
    typedef float Panel[PANEL_DEPTH][PANEL_LINES + 4];

    const float* next_values;
    float4 prefetched[LOADS_PER_THREAD];
    // The position in a panel of the first value that this thread loads.
    u32 line, k;
    // Whether the four values lie along a line rather than across lines, and whether the whole tile can be read in
    // aligned float4 loads.
    bool is_along_line, is_vectorised;

    INLINE PanelLoader(const DenseOperand& operand, u32 first_line, u32 first_k) {
        is_along_line = operand.depth_stride == 1;
        is_vectorised = operand.line_count - first_line >= PANEL_LINES && (is_along_line ? operand.line_stride : operand.depth_stride) % 4 == 0;
        line = is_along_line ? threadIdx.x / (PANEL_DEPTH / 4) : threadIdx.x % (PANEL_LINES / 4) * 4;
        k = is_along_line ? threadIdx.x % (PANEL_DEPTH / 4) * 4 : threadIdx.x / (PANEL_LINES / 4);
        next_values = operand.values + ((u64)first_line + line) * operand.line_stride + ((u64)first_k + k) * operand.depth_stride;
    }

    INLINE void fetch(const DenseOperand& operand, u32 first_line, u32 remaining_depth) {
#pragma unroll
        for (u32 load = 0; load < LOADS_PER_THREAD; load++) {
            u32 line_offset = is_along_line ? load * (PANEL_LINES / LOADS_PER_THREAD) : 0, depth_offset = is_along_line ? 0 : load * (PANEL_DEPTH / LOADS_PER_THREAD);
            const float* values = next_values + (u64)line_offset * operand.line_stride + (u64)depth_offset * operand.depth_stride;
            if (is_vectorised && remaining_depth >= PANEL_DEPTH) {
                prefetched[load] = __ldg((const float4*)values);
                continue;
            }
            // At an edge, or without alignment, values are read one by one. Those outside the matrix are 0.
            int remaining_lines = min(operand.line_count - first_line, PANEL_LINES) - line - line_offset, remaining_k = min(remaining_depth, PANEL_DEPTH) - k - depth_offset;
            int valid_count = remaining_lines <= 0 || remaining_k <= 0 ? 0 : is_along_line ? remaining_k : remaining_lines;
            prefetched[load] = make_float4(valid_count > 0 ? values[0] : 0, valid_count > 1 ? values[1] : 0, valid_count > 2 ? values[2] : 0, valid_count > 3 ? values[3] : 0);
        }
        next_values += (u64)PANEL_DEPTH * operand.depth_stride;
    }

    INLINE void store(Panel& panel) const {
#pragma unroll
        for (u32 load = 0; load < LOADS_PER_THREAD; load++) {
            if (is_along_line) {
                float* destination = &panel[k][line + load * (PANEL_LINES / LOADS_PER_THREAD)];
                destination[0] = prefetched[load].x, destination[PANEL_LINES + 4] = prefetched[load].y, destination[2 * (PANEL_LINES + 4)] = prefetched[load].z, destination[3 * (PANEL_LINES + 4)] = prefetched[load].w;
            } else {
                *(float4*)&panel[k + load * (PANEL_DEPTH / LOADS_PER_THREAD)][line] = prefetched[load];
            }
        }
    }
};

// Computes one ROWS × COLUMNS tile of the result, over one K slice of length `product.slice_depth`. Each thread
// accumulates THREAD_TILE × THREAD_TILE results, in squares of 4 × 4 that lie half a tile apart.
template <u32 ROWS, u32 COLUMNS, u32 PANEL_DEPTH, u32 THREAD_TILE> INLINE void multiply_tile(const DenseProduct& product) {
    __shared__ alignas(16) float left_panels[2][PANEL_DEPTH][ROWS + 4], right_panels[2][PANEL_DEPTH][COLUMNS + 4];
    constexpr u32 WARPS_ACROSS = COLUMNS / THREAD_TILE / 8;
    u32 tiles_across = (product.right.line_count - 1) / COLUMNS + 1, tile_row = blockIdx.x / tiles_across, tile_column = blockIdx.x % tiles_across;
    if (product.is_symmetric) {
        // Blocks are numbered row by row over the tiles on and above the diagonal. While the column is past the end of
        // a row of tiles, the loop moves to the next row, which starts at its diagonal tile.
        for (tile_row = 0, tile_column = blockIdx.x; tile_column >= tiles_across;) tile_column -= tiles_across - ++tile_row;
    }
    u32 first_row = tile_row * ROWS, first_column = tile_column * COLUMNS, slice_first_k = blockIdx.y * product.slice_depth;
    // The first column and row of this thread's results in the tile. A warp is 8 threads wide and 4 high.
    u32 thread_column = 4 * (lane() % 8 + warp() % WARPS_ACROSS * 8), thread_row = 4 * (lane() / 8 + warp() / WARPS_ACROSS * 4);
    u32 remaining_depth = min(product.slice_depth, product.depth - slice_first_k);

    PanelLoader<ROWS, PANEL_DEPTH> left(product.left, first_row, slice_first_k);
    PanelLoader<COLUMNS, PANEL_DEPTH> right(product.right, first_column, slice_first_k);
    left.fetch(product.left, first_row, remaining_depth), right.fetch(product.right, first_column, remaining_depth);
    float sums[THREAD_TILE][THREAD_TILE] = {};
    for (u32 buffer = 0; remaining_depth > 0; buffer ^= 1) {
        left.store(left_panels[buffer]), right.store(right_panels[buffer]);
        __syncthreads();
        remaining_depth -= min(remaining_depth, PANEL_DEPTH);
        if (remaining_depth > 0) left.fetch(product.left, first_row, remaining_depth), right.fetch(product.right, first_column, remaining_depth);
#pragma unroll
        for (u32 k = 0; k < PANEL_DEPTH; k++) {
            alignas(16) float left_values[THREAD_TILE], right_values[THREAD_TILE];
#pragma unroll
            for (u32 square = 0; square < THREAD_TILE / 4; square++) {
                ((float4*)left_values)[square] = *(float4*)&left_panels[buffer][k][thread_row + square * ROWS / 2];
                ((float4*)right_values)[square] = *(float4*)&right_panels[buffer][k][thread_column + square * COLUMNS / 2];
            }
#pragma unroll
            for (u32 index = 0; index < THREAD_TILE * THREAD_TILE; index++) sums[index / THREAD_TILE][index % THREAD_TILE] = fmaf(left_values[index / THREAD_TILE], right_values[index % THREAD_TILE], sums[index / THREAD_TILE][index % THREAD_TILE]);
        }
    }

    // Each K slice writes a partial result of its own.
    float* result = product.result + (u64)blockIdx.y * product.left.line_count * product.right.line_count;
    // In a symmetric result, a tile above the diagonal is also written, transposed, below the diagonal.
    bool is_mirrored = product.is_symmetric && tile_row != tile_column;
    bool can_store_float4 = product.column_stride == 1 && product.right.line_count % 4 == 0 && !is_mirrored;
#pragma unroll
    for (u32 index = 0; index < THREAD_TILE * THREAD_TILE / 4; index++) {
        u32 thread_tile_row = index % THREAD_TILE, square = index / THREAD_TILE;
        u64 row = (u64)first_row + thread_row + thread_tile_row % 4 + thread_tile_row / 4 * ROWS / 2, column = (u64)first_column + thread_column + square * COLUMNS / 2;
        const float* quad = sums[thread_tile_row] + 4 * square;
        if (row >= product.left.line_count || column >= product.right.line_count) continue;
        if (can_store_float4) {
            *(float4*)(result + row * product.row_stride + column) = make_float4(quad[0], quad[1], quad[2], quad[3]);
            continue;
        }
#pragma unroll
        for (u32 offset = 0; offset < 4; offset++) {
            if (column + offset >= product.right.line_count) continue;
            result[row * product.row_stride + (column + offset) * product.column_stride] = quad[offset];
            if (is_mirrored) result[(column + offset) * product.row_stride + row] = quad[offset];
        }
    }
}

// The kernels are named for their tiles: large, small, or thin for a result with few columns.
KERNEL __launch_bounds__(THREADS, 2) dense_large(DenseProduct product) { multiply_tile<128, 128, 16, 8>(product); }
KERNEL __launch_bounds__(THREADS, 3) dense_small(DenseProduct product) { multiply_tile<64, 64, 32, 4>(product); }
KERNEL __launch_bounds__(THREADS, 2) dense_thin(DenseProduct product) { multiply_tile<128, 32, 32, 4>(product); }

// A matrix-vector product. For one row of the left operand, a group of 2^`group_lanes_log2` lanes sums one K slice.
KERNEL __launch_bounds__(THREADS) dense_vector(DenseProduct product) {
    u32 group_lanes = 1 << product.group_lanes_log2;
    // The groups are numbered by K slice, and then by row. `begin` and `end` bound this group's slice.
    u64 group = grid_thread_64() >> product.group_lanes_log2, begin = group / product.left.line_count * product.slice_depth;
    u64 end = min(begin + product.slice_depth, (u64)product.depth);
    const float* line = product.left.values + group % product.left.line_count * product.left.line_stride;
    float sum = 0.0f;
    for (u64 first_k = begin + (lane() & (group_lanes - 1)); first_k < end; first_k += 8 * group_lanes) {
        float left[8], right[8];
#pragma unroll
        for (u32 load = 0; load < 8; load++) {
            u64 k = first_k + load * group_lanes;
            left[load] = k < end ? __ldg(line + k * product.left.depth_stride) : 0.0f;
            right[load] = k < end ? __ldg(product.right.values + k) : 0.0f;
        }
#pragma unroll
        for (u32 load = 0; load < 8; load++) sum = fmaf(left[load], right[load], sum);
    }
    for (u32 distance = 1; distance < group_lanes; distance *= 2) sum += __shfl_xor_sync(FULL_WARP_MASK, sum, distance);
    if (begin < end && (lane() & (group_lanes - 1)) == 0) product.result[group] = sum;
}

// Adds up the K slices' partial results. A warp takes four values of the result, with eight lanes per value.
KERNEL add_k_slices(const float* partials, u32 slice_count, u32 value_count, float* result) {
    u32 position = grid_thread() / 32 * 4 + lane() % 4;
    double total = 0.0;
#pragma unroll 4
    for (u32 slice = lane() / 4; slice < slice_count && position < value_count; slice += 8) total += partials[slice * value_count + position];
    for (u32 distance = 4; distance < 32; distance *= 2) total += __shfl_xor_sync(FULL_WARP_MASK, total, distance);
    if (position < value_count && lane() < 4) result[position] = total;
}
