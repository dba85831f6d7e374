// A sparse matrix by rows, and how its long rows are cut into pieces.
//
// The nonzeros are divided into chunks of one size, a power of two. A row that is longer than a
// chunk keeps only its head, up to the first chunk that begins within it, and those chunks take the
// rest. Each piece finds its own bounds, so no list of them is ever made.
#pragma once
#include "common.cuh"

// The row that has the nonzero at `position`.
INLINE u32 row_of(const CsrView& matrix, u64 position) { return count_below(matrix.starts + 1, matrix.rows - 1, position + 1); }

struct RowPiece {
    u32 row;
    u64 begin, end;
    // The chunks that hold the rest of a head's row.
    u32 first_chunk, end_chunk;
};

INLINE RowPiece head_of(const CsrView& matrix, u32 row, u32 chunk_shift) {
    u64 begin = matrix.starts[row], end = matrix.starts[row + 1], chunk = 1ull << chunk_shift;
    if (end - begin <= chunk) return {row, begin, end, 0, 0};
    u32 first = (begin + chunk - 1) >> chunk_shift;
    return {row, begin, (u64)first << chunk_shift, first, (u32)((end + chunk - 1) >> chunk_shift)};
}

// It is empty if the chunk begins in a short row.
INLINE RowPiece chunk_of(const CsrView& matrix, u64 index, u32 chunk_shift) {
    u64 begin = index << chunk_shift, chunk = 1ull << chunk_shift;
    if (begin >= matrix.nonzeros) return {};
    u32 row = row_of(matrix, begin);
    u64 end = matrix.starts[row + 1];
    return {row, begin, end - matrix.starts[row] > chunk ? min(end, begin + chunk) : begin, 0, 0};
}

// Unlike `grid_thread`, this may pass 2^32.
INLINE u64 wide_thread() { return (u64)blockIdx.x * blockDim.x + threadIdx.x; }
