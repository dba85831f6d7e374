// The product of two sparse matrices (SpGEMM), row by row. One block takes each piece of a row of the left operand. A
// short row is one piece, and a long row is cut into a first piece, its head, and fixed-size chunks (see sparse.cuh). A
// term is the product of one left value and one right value.
//
// The symbolic phase finds the result's sparsity pattern: a block marks a row's columns in a bitmap, once to count them
// and once to list them. The numeric phase takes two passes over the terms. The first finds, for each value of the
// result, the largest of the terms that sum to it. The second adds the value's terms in fixed point, on a scale set by
// that largest term. Both passes find a term's position in the result by counting bits in a bitmap of the row's
// columns. So pieces can run in any order, and small values are as precise as large ones.
//
// `product.starts`, `product.indices` and `product.values` are the result in CSR form. The values are stored as the
// bits of floats.
#include "math.cuh"
#include "sparse.cuh"

// The bitmap in shared memory has `SPAN_WORDS` words, and so covers a span of `SPAN_COLUMNS` columns at a time.
constexpr u32 SPAN_WORDS = 3072, SPAN_COLUMNS = 32 * SPAN_WORDS, WARPS = THREADS / 32;

// The number of words in a bitmap of all the result's columns.
INLINE u32 bitmap_words(const SparseProduct& product) { return ((u64)product.right.columns + 31) / 32; }

// The exponent of the power of two that a value's terms are scaled by. `max_term_bits` is the bit pattern of the
// value's largest term. With e as that float's exponent field, every term is under 2^(e − 126), so every scaled term is
// under 2^`precision_bits`.
INLINE int term_scale_log2(const SparseProduct& product, u32 max_term_bits) { return product.precision_bits + 126 - (int)(max_term_bits >> 23); }

// Calls `visit(column - span_start, left value, right value)` for each of a piece's terms in the `span_width` columns
// from `span_start`. Each lane reads one left nonzero, and the bounds of the right operand's row that it multiplies.
// Groups of 2^`group_lanes_log2` lanes then iterate over those rows.
template <class Visit> INLINE void visit_terms(const SparseProduct& product, const RowPiece& piece, u32 span_start, u32 span_width, Visit visit) {
    const CsrView &left = product.left, &right = product.right;
    u32 group_lanes = 1 << product.group_lanes_log2, group = lane() >> product.group_lanes_log2;
    for (u64 warp_first_position = piece.begin + warp(); warp_first_position < piece.end; warp_first_position += THREADS) {
        u64 left_position = warp_first_position + lane() * WARPS, right_begin = 0;
        u32 right_length = 0, loaded_row_count = __popc(__ballot_sync(FULL_WARP_MASK, left_position < piece.end));
        float left_value = 0.0f;
        if (left_position < piece.end) {
            u32 right_row = __ldg(left.indices + left_position);
            right_begin = __ldg(right.starts + right_row), right_length = __ldg(right.starts + right_row + 1) - right_begin, left_value = __ldg(left.values + left_position);
        }
        // A long right row is narrowed to the span by binary search. A short one is read whole, and the loop below
        // skips its other columns.
        if (right_length > 64 && span_width < right.columns) {
            u32 skipped_count = count_below(right.indices + right_begin, right_length, span_start);
            right_begin += skipped_count, right_length = count_below(right.indices + right_begin, right_length - skipped_count, span_start + span_width);
        }
        // Each group takes the right row of one source lane at a time. The loop's condition is the same for all groups,
        // so the whole warp joins in the shuffles.
        for (u32 source_lane = group; source_lane - group < loaded_row_count; source_lane += 32 >> product.group_lanes_log2) {
            u64 source_begin = __shfl_sync(FULL_WARP_MASK, right_begin, source_lane);
            u32 source_length = __shfl_sync(FULL_WARP_MASK, right_length, source_lane);
            float source_left_value = __shfl_sync(FULL_WARP_MASK, left_value, source_lane);
            for (u64 right_position = source_begin + (lane() & (group_lanes - 1)); right_position < source_begin + source_length; right_position += group_lanes) {
                u32 column = __ldg(right.indices + right_position) - span_start;
                float right_value = __ldg(right.values + right_position);
                if (column < span_width) visit(column, source_left_value, right_value);
            }
        }
    }
}

// Builds the bitmap of the result's columns that a piece reaches, `SPAN_COLUMNS` columns at a time, and calls
// `use_bitmap(bitmap, first word, word count)` for each span. A row's first piece is its head, and any others are its
// chunks. A head's bitmap includes the bitmaps of its row's chunks.
template <class UseBitmap> INLINE void mark_columns(const SparseProduct& product, const RowPiece& piece, UseBitmap use_bitmap) {
    __shared__ u32 bitmap[SPAN_WORDS];
    for (u32 first_word = 0; first_word < bitmap_words(product); first_word += SPAN_WORDS) {
        u32 word_count = min(SPAN_WORDS, bitmap_words(product) - first_word), span_start = 32 * first_word;
        for (u32 word = threadIdx.x; word < word_count; word += THREADS) {
            u32 bits = 0;
            for (u32 chunk = piece.first_chunk; chunk < piece.end_chunk; chunk++) bits |= product.chunk_bitmaps[(u64)chunk * bitmap_words(product) + first_word + word];
            bitmap[word] = bits;
        }
        __syncthreads();
        visit_terms(product, piece, span_start, min(SPAN_COLUMNS, product.right.columns - span_start), [&](u32 column, float, float) {
            atomicOr(bitmap + column / 32, 1u << column % 32);
        });
        __syncthreads();
        use_bitmap(bitmap, first_word, word_count);
        __syncthreads();
    }
}

// Stores the bitmap of each chunk of a long row.
KERNEL __launch_bounds__(THREADS) mark_chunks(SparseProduct product) {
    RowPiece piece = chunk_piece(product.left, blockIdx.x, product.chunk_log2);
    if (piece.begin == piece.end) return;
    mark_columns(product, piece, [&](const u32* bitmap, u32 first_word, u32 word_count) {
        for (u32 word = threadIdx.x; word < word_count; word += THREADS) product.chunk_bitmaps[(u64)blockIdx.x * bitmap_words(product) + first_word + word] = bitmap[word];
    });
}

// Writes the number of nonzeros in each row of the result.
KERNEL __launch_bounds__(THREADS) count_rows(SparseProduct product) {
    for (u64 row = blockIdx.x; row < product.left.rows; row += gridDim.x) {
        u32 count = 0;
        mark_columns(product, head_piece(product.left, row, product.chunk_log2), [&](const u32* bitmap, u32, u32 word_count) {
            for (u32 word = threadIdx.x; word < word_count; word += THREADS) count += __popc(bitmap[word]);
        });
        count = block_sum(count);
        if (threadIdx.x == 0) product.starts[row + 1] = count;
    }
}

// Writes the column indices of each row of the result.
KERNEL __launch_bounds__(THREADS) list_rows(SparseProduct product) {
    for (u64 row = blockIdx.x; row < product.left.rows; row += gridDim.x) {
        u32* row_indices = product.indices + product.starts[row];
        if (product.starts[row] == product.starts[row + 1]) continue;
        mark_columns(product, head_piece(product.left, row, product.chunk_log2), [&](const u32* bitmap, u32 first_word, u32 word_count) {
            u32 words_per_thread = (word_count + THREADS - 1) / THREADS, begin = threadIdx.x * words_per_thread, end = min(begin + words_per_thread, word_count), count = 0, total;
            for (u32 word = begin; word < end; word++) count += __popc(bitmap[word]);
            u32* next_index = row_indices + (block_scan(count, total) - count);
            for (u32 word = begin; word < end; word++) {
                for (u32 bits = bitmap[word]; bits != 0; bits &= bits - 1) *next_index++ = 32 * (first_word + word) + __ffs(bits) - 1;
            }
            row_indices += total;
        });
    }
}

// Calls `visit(position in the result, left value, right value)` for every term of the product. The pieces are numbered
// with all the chunks first, and then the rows' heads.
template <class Visit> INLINE void visit_term_positions(const SparseProduct& product, Visit visit) {
    // In each entry, `x` is a word of the bitmap of the row's columns. `y` is the number of bits that are set in all
    // the earlier words. So a column's position in the result is `first_position` + `y` + the number of bits of `x`
    // that are set below the column's bit.
    __shared__ uint2 indexed_words[SPAN_WORDS];
    u64 chunk_count = (product.left.nonzeros >> product.chunk_log2) + 1;
    for (u64 piece_index = blockIdx.x; piece_index < chunk_count + product.left.rows; piece_index += gridDim.x) {
        RowPiece piece = piece_index < chunk_count ? chunk_piece(product.left, piece_index, product.chunk_log2) : head_piece(product.left, piece_index - chunk_count, product.chunk_log2);
        if (piece.begin == piece.end) continue;
        u64 first_position = product.starts[piece.row], end_position = product.starts[piece.row + 1];
        // Skip the columns below the diagonal, which `mirror_values` fills in.
        if (product.is_symmetric) first_position += count_below(product.indices + first_position, end_position - first_position, piece.row);
        // Each iteration covers one span, which starts at the first of the row's columns that is not yet covered.
        while (first_position < end_position) {
            const u32* columns = product.indices + first_position;
            u32 span_start = columns[0], span_width = min(SPAN_COLUMNS, product.right.columns - span_start);
            u32 span_nonzero_count = span_start + span_width == product.right.columns ? end_position - first_position : count_below(columns, end_position - first_position, span_start + span_width);
            for (u32 word = threadIdx.x; 32 * word < span_width; word += THREADS) indexed_words[word].x = 0;
            __syncthreads();
            for (u32 offset = threadIdx.x; offset < span_nonzero_count; offset += THREADS) {
                u32 column = columns[offset] - span_start;
                atomicOr(&indexed_words[column / 32].x, 1u << column % 32);
                if (offset == 0 || (columns[offset - 1] - span_start) / 32 != column / 32) indexed_words[column / 32].y = offset;
            }
            __syncthreads();
            visit_terms(product, piece, span_start, span_width, [&](u32 column, float left, float right) {
                uint2 word = indexed_words[column / 32];
                visit(first_position + word.y + __popc(word.x & ((1u << column % 32) - 1)), left, right);
            });
            __syncthreads();
            first_position += span_nonzero_count;
        }
    }
}

// Stores the magnitude of each value's largest term in `product.values`, where it stays until `round_sums`.
KERNEL __launch_bounds__(THREADS) find_largest_terms(SparseProduct product) {
    visit_term_positions(product, [&](u64 position, float left, float right) {
        // Without the sign bit, floats' bits compare as their magnitudes do. A stale read of the maximum may be too low
        // but never too high, so at worst it causes a needless atomic.
        u32 magnitude = __float_as_uint(left * right) & 0x7fffffff;
        if (magnitude > product.values[position]) atomicMax(product.values + position, magnitude);
    });
}

KERNEL __launch_bounds__(THREADS) add_terms(SparseProduct product) {
    visit_term_positions(product, [&](u64 position, float left, float right) {
        double term = (double)left * right * power_of_two(term_scale_log2(product, __ldg(product.values + position)));
        atomic_add(product.sums + position, __double2ll_rn(term));
    });
}

// Converts the fixed-point sums to floats. A value with a term that overflowed stays infinite (0x7f800000).
KERNEL round_sums(SparseProduct product, u64 nonzeros) {
    for (u64 position = grid_thread(); position < nonzeros; position += grid_threads()) {
        u32 max_term_bits = product.values[position];
        if (max_term_bits < 0x7f800000) product.values[position] = __float_as_uint((double)product.sums[position] * power_of_two(-term_scale_log2(product, max_term_bits)));
    }
}

// For a symmetric result: copies each value below the diagonal from its transposed position.
KERNEL mirror_values(CsrView result, float* values) {
    for (u64 position = grid_thread(); position < result.nonzeros; position += grid_threads()) {
        u32 row = row_of(result, position), column = result.indices[position];
        if (column >= row) continue;
        u64 begin = result.starts[column];
        values[position] = values[begin + count_below(result.indices + begin, result.starts[column + 1] - begin, row)];
    }
}
