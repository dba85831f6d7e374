// The product of a sparse matrix and a dense one (SpMM), which a `MixedProduct` describes.
//
// A lane group (some adjacent lanes of a warp) sums one row of the result. Its lanes are arranged in two dimensions.
// Along one they take different columns of the dense matrix, one or four columns per lane. Along the other they take
// different nonzeros of the sparse row. So a warp stays busy whether the dense operand is a vector, a thin matrix or a
// wide one. A long sparse row is cut into chunks, which are fixed-size ranges of nonzeros (see sparse.cuh). The chunks
// are summed first, and each row then adds its chunks' sums in order.
#include "sparse.cuh"

// The number of nonzeros that a lane loads before it uses any of them.
constexpr u32 LOADS_IN_FLIGHT = 4;

template <u32 LANE_COLUMNS> struct alignas(4 * LANE_COLUMNS) LaneValues {
    float values[LANE_COLUMNS];
};

// Sums one piece, which is a range of a sparse row's nonzeros. With `IS_CHUNK`, a warp sums one chunk of a long row.
// Otherwise a lane group sums a row's head (the nonzeros before its first chunk, or all of a short row), and adds the
// sums of the row's chunks. Each lane takes `LANE_COLUMNS` columns.
template <u32 LANE_COLUMNS, bool IS_CHUNK> INLINE void sum_piece(const MixedProduct& product) {
    const CsrView& left = product.left;
    // A whole warp is 2^5 lanes.
    u32 group_lanes_log2 = IS_CHUNK ? 5 : product.group_lanes_log2, column_lane_count = 1 << product.column_lanes_log2;
    // The low `column_lanes_log2` bits of a lane's index in its group select its columns, and the high bits its first
    // nonzero. The lane then takes every `nonzero_stride`-th nonzero.
    u32 lane_in_group = lane() & ((1 << group_lanes_log2) - 1), lane_first_nonzero = lane_in_group >> product.column_lanes_log2;
    u32 nonzero_stride = 1 << (group_lanes_log2 - product.column_lanes_log2), column = (blockIdx.y * column_lane_count + (lane_in_group & (column_lane_count - 1))) * LANE_COLUMNS;
    // `product.columns` is the number of columns of the result. A chunk's sums are padded to a multiple of four
    // columns.
    u64 row_or_chunk = grid_thread_64() >> group_lanes_log2, chunk_sum_stride = (product.columns + 3) & ~3;
    bool is_active = column < product.columns && (IS_CHUNK || row_or_chunk < left.rows);
    RowPiece piece = !is_active ? RowPiece{} : IS_CHUNK ? chunk_piece(left, row_or_chunk, product.chunk_log2) : head_piece(left, row_or_chunk, product.chunk_log2);

    const u32* indices = left.indices + piece.begin;
    const float *values = left.values + piece.begin, *right = product.right + column * product.right_column_stride;
    u32 length = piece.end - piece.begin, row_stride = product.right_row_stride;
    LaneValues<LANE_COLUMNS> sum = {};
    // Several loads are in flight before the first is used.
    for (u32 first_nonzero = lane_first_nonzero; first_nonzero < length; first_nonzero += LOADS_IN_FLIGHT * nonzero_stride) {
        u32 right_rows[LOADS_IN_FLIGHT];
        float left_values[LOADS_IN_FLIGHT];
        LaneValues<LANE_COLUMNS> right_values[LOADS_IN_FLIGHT];
#pragma unroll
        for (u32 load = 0; load < LOADS_IN_FLIGHT; load++) {
            u32 index = first_nonzero + load * nonzero_stride;
            right_rows[load] = index < length ? __ldg(indices + index) : 0;
            left_values[load] = index < length ? __ldg(values + index) : 0.0f;
        }
#pragma unroll
        for (u32 load = 0; load < LOADS_IN_FLIGHT; load++) {
            right_values[load] = {};
            if (first_nonzero + load * nonzero_stride < length) right_values[load] = *(const LaneValues<LANE_COLUMNS>*)(right + (u64)right_rows[load] * row_stride);
        }
#pragma unroll
        for (u32 index = 0; index < LOADS_IN_FLIGHT * LANE_COLUMNS; index++) sum.values[index % LANE_COLUMNS] = fmaf(left_values[index / LANE_COLUMNS], right_values[index / LANE_COLUMNS].values[index % LANE_COLUMNS], sum.values[index % LANE_COLUMNS]);
    }
    for (u32 chunk = piece.first_chunk + lane_first_nonzero; chunk < piece.end_chunk; chunk += nonzero_stride) {
        LaneValues<LANE_COLUMNS> chunk_sum = *(const LaneValues<LANE_COLUMNS>*)(product.chunk_sums + chunk * chunk_sum_stride + column);
#pragma unroll
        for (u32 index = 0; index < LANE_COLUMNS; index++) sum.values[index] += chunk_sum.values[index];
    }
    // Adds up the lanes that have the same columns and different nonzeros.
    for (u32 distance = column_lane_count; distance < 1 << group_lanes_log2; distance *= 2) {
#pragma unroll
        for (u32 index = 0; index < LANE_COLUMNS; index++) sum.values[index] += __shfl_xor_sync(FULL_WARP_MASK, sum.values[index], distance);
    }

    if (!is_active || lane_first_nonzero != 0) return;
    float* result = product.result + row_or_chunk * product.result_row_stride + column * product.result_column_stride;
    if (IS_CHUNK) {
        if (length > 0) *(LaneValues<LANE_COLUMNS>*)(product.chunk_sums + row_or_chunk * chunk_sum_stride + column) = sum;
    } else if (product.result_column_stride == 1 && product.result_row_stride % LANE_COLUMNS == 0) {
        *(LaneValues<LANE_COLUMNS>*)result = sum;
    } else {
#pragma unroll
        for (u32 index = 0; index < LANE_COLUMNS; index++) {
            if (column + index < product.columns) result[index * product.result_column_stride] = sum.values[index];
        }
    }
}

// A kernel's suffix is its number of columns per lane.
KERNEL __launch_bounds__(MIXED_THREADS) sum_chunks_1(MixedProduct product) { sum_piece<1, /* IS_CHUNK */ true>(product); }
KERNEL __launch_bounds__(MIXED_THREADS) sum_chunks_4(MixedProduct product) { sum_piece<4, /* IS_CHUNK */ true>(product); }
KERNEL __launch_bounds__(MIXED_THREADS) sum_rows_1(MixedProduct product) { sum_piece<1, /* IS_CHUNK */ false>(product); }
KERNEL __launch_bounds__(MIXED_THREADS) sum_rows_4(MixedProduct product) { sum_piece<4, /* IS_CHUNK */ false>(product); }

// Transposes some columns of a column-major matrix into a row-major copy, the panel, with each row padded to a multiple
// of four. The values that one nonzero of the sparse matrix multiplies are then contiguous.
KERNEL transpose_panel(const float* matrix, u32 row_count, u32 column_count, float* panel) {
    // The 33rd column avoids bank conflicts.
    __shared__ float tile[32][33];
    u64 first_row = (u64)blockIdx.x * 32;
    u32 first_column = blockIdx.y * 32, padded_columns = (column_count + 3) & ~3;
    for (u32 index = warp(); index < 32; index += THREADS / 32) {
        bool is_inside = first_column + index < column_count && first_row + lane() < row_count;
        tile[index][lane()] = is_inside ? matrix[(u64)(first_column + index) * row_count + first_row + lane()] : 0.0f;
    }
    __syncthreads();
    for (u32 index = warp(); index < 32; index += THREADS / 32) {
        if (first_row + index < row_count && first_column + lane() < padded_columns) panel[(first_row + index) * padded_columns + first_column + lane()] = tile[lane()][index];
    }
}
