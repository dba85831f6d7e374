// Cuts the long rows of a CSR matrix into pieces, to balance the load.
//
// The array of nonzeros is divided into chunks of 2^`chunk_log2` entries. A short row, with at most that many nonzeros,
// is one piece. A long row has a head, which ends at the first chunk boundary in the row, and then one piece for each
// chunk that begins within the row. A piece's bounds are computed from its index, so no list of pieces is stored. A
// `CsrView`'s `rows` and `nonzeros` are counts, and its `starts` are the row offsets.
#pragma once
#include "common.cuh"

// The row that has the nonzero at `position`.
INLINE u32 row_of(const CsrView& matrix, u64 position) { return count_below(matrix.starts + 1, matrix.rows - 1, position + 1); }

// A range of one row's nonzeros.
struct RowPiece {
    u32 row;
    u64 begin, end;
    // For a head: the range of chunks that hold the rest of its row.
    u32 first_chunk, end_chunk;
};

// The head of a long row, or the whole of a short one.
INLINE RowPiece head_piece(const CsrView& matrix, u32 row, u32 chunk_log2) {
    u64 begin = matrix.starts[row], end = matrix.starts[row + 1], chunk_size = 1ull << chunk_log2;
    if (end - begin <= chunk_size) return {row, begin, end, 0, 0};
    u32 first_chunk = (begin + chunk_size - 1) >> chunk_log2;
    return {row, begin, (u64)first_chunk << chunk_log2, first_chunk, (u32)((end + chunk_size - 1) >> chunk_log2)};
}

// The piece that begins at chunk `index`. It is empty if the chunk begins in a short row, since `head_piece` covers all
// of such a row.
INLINE RowPiece chunk_piece(const CsrView& matrix, u64 index, u32 chunk_log2) {
    u64 begin = index << chunk_log2, chunk_size = 1ull << chunk_log2;
    if (begin >= matrix.nonzeros) return {};
    u32 row = row_of(matrix, begin);
    u64 end = matrix.starts[row + 1];
    return {row, begin, end - matrix.starts[row] > chunk_size ? min(end, begin + chunk_size) : begin, 0, 0};
}

// The thread's index in the grid. Unlike `grid_thread`, it may exceed 2^32.
INLINE u64 grid_thread_64() { return (u64)blockIdx.x * blockDim.x + threadIdx.x; }
