// Transposes a CSR matrix, by a stable counting sort of its nonzeros by column.
//
// The nonzeros are divided into contiguous segments, each with a write cursor for every column. One warp scatters a
// segment in order, so each row of the result has ascending indices and needs no sorting. If there is no room for all
// the cursors, the work is done in several passes, each of which covers one range of the source's columns.
// `pass.columns` is the number of columns in that range. `pass.starts`, `pass.indices` and `pass.values` are the result
// in CSR form.
#include "sparse.cuh"

constexpr u32 LOADS_IN_FLIGHT = 8, NOT_IN_PASS = 0xffffffff;

// The column of the nonzero at `position`, counted from the first column of the pass. Returns `NOT_IN_PASS` if the
// column is not in this pass, or if `position` has reached `end`.
INLINE u32 column_at(const TransposePass& pass, u64 position, u64 end) {
    u32 column = position < end ? __ldg(pass.source.indices + position) - pass.first_column : NOT_IN_PASS;
    return column < pass.columns ? column : NOT_IN_PASS;
}

// Counts each segment's nonzeros in each column, into `pass.cursors`. `blockIdx.y` is the segment.
KERNEL count_columns(TransposePass pass) {
    u64 begin = blockIdx.y * pass.segment_length, end = min(begin + pass.segment_length, pass.source.nonzeros);
    for (u64 position = begin + grid_thread(); position < end; position += grid_threads()) {
        u32 column = column_at(pass, position, end);
        if (column != NOT_IN_PASS) atomicAdd(pass.cursors + blockIdx.y * pass.columns + column, 1);
    }
}

// One thread per column. An exclusive prefix sum replaces each segment's count with the total of the earlier segments,
// and the column's total is written to `starts`. That total is the length of a row of the result, which
// `lengths_to_starts` then turns into an offset.
KERNEL total_columns(TransposePass pass) {
    u32 column = grid_thread(), total = 0;
    if (column >= pass.columns) return;
    // Takes 16 segments at a time, so that their loads are in flight together.
    for (u32 first_segment = 0; first_segment < pass.segment_count; first_segment += 16) {
        u32 *cursors = pass.cursors + first_segment * pass.columns + column, counts[16];
#pragma unroll
        for (u32 offset = 0; offset < 16; offset++) counts[offset] = first_segment + offset < pass.segment_count ? cursors[offset * pass.columns] : 0;
#pragma unroll
        for (u32 offset = 0; offset < 16; offset++) {
            if (first_segment + offset < pass.segment_count) cursors[offset * pass.columns] = total;
            total += counts[offset];
        }
    }
    pass.starts[column + 1] = total;
}

// An in-place prefix sum by one block: turns the `count` lengths that follow `starts[0]` into CSR offsets.
KERNEL __launch_bounds__(1024) lengths_to_starts(u64* starts, u32 count) {
    u64 earlier_total = starts[0];
    for (u64 first = 1; first <= count; first += 4 * blockDim.x) {
        u64 thread_first = first + 4 * threadIdx.x, lengths[4], sum = 0, total;
#pragma unroll
        for (u32 offset = 0; offset < 4; offset++) sum += lengths[offset] = thread_first + offset <= count ? starts[thread_first + offset] : 0;
        u64 start = earlier_total + block_scan(sum, total) - sum;
#pragma unroll
        for (u32 offset = 0; offset < 4; offset++) {
            if (thread_first + offset <= count) starts[thread_first + offset] = start += lengths[offset];
        }
        earlier_total += total;
    }
}

// Scatters the nonzeros to their transposed positions. A block is one warp, and no other warp uses its segment's
// cursors. The atomics serve only to let several cursor updates be in flight.
KERNEL __launch_bounds__(32) scatter_nonzeros(TransposePass pass) {
    const CsrView& source = pass.source;
    u64 begin = blockIdx.x * pass.segment_length, end = min(begin + pass.segment_length, source.nonzeros);
    u32 *cursors = pass.cursors + blockIdx.x * pass.columns, row = row_of(source, begin);
    u64 row_end = source.starts[row + 1];
    for (u64 first_position = begin + lane(); first_position - lane() < end; first_position += 32 * LOADS_IN_FLIGHT) {
        u32 columns[LOADS_IN_FLIGHT], rows[LOADS_IN_FLIGHT], same_column_lanes[LOADS_IN_FLIGHT], reserved_offsets[LOADS_IN_FLIGHT];
        float values[LOADS_IN_FLIGHT];
        u64 result_row_starts[LOADS_IN_FLIGHT];
#pragma unroll
        for (u32 load = 0; load < LOADS_IN_FLIGHT; load++) {
            columns[load] = column_at(pass, first_position + 32 * load, end);
            values[load] = first_position + 32 * load < end ? __ldg(source.values + first_position + 32 * load) : 0.0f;
        }
#pragma unroll
        for (u32 load = 0; load < LOADS_IN_FLIGHT; load++) {
            // Advances to the source row that has this nonzero.
            while (row_end <= first_position + 32 * load && first_position + 32 * load < end) row_end = __ldg(source.starts + ++row + 1);
            rows[load] = row;
        }
#pragma unroll
        for (u32 load = 0; load < LOADS_IN_FLIGHT; load++) {
            // Lanes with the same column take consecutive positions, and the first of them advances the cursor for all.
            // If all the lanes' nonzeros are in one row, their columns differ, so `__match_any_sync` is skipped.
            bool is_one_row = __all_sync(FULL_WARP_MASK, rows[load] == __shfl_sync(FULL_WARP_MASK, rows[load], 0));
            same_column_lanes[load] = is_one_row ? 1u << lane() : __match_any_sync(FULL_WARP_MASK, columns[load]);
            bool is_first_of_column = columns[load] != NOT_IN_PASS && (same_column_lanes[load] & lanes_below()) == 0;
            reserved_offsets[load] = is_first_of_column ? atomicAdd(cursors + columns[load], __popc(same_column_lanes[load])) : 0;
            result_row_starts[load] = columns[load] != NOT_IN_PASS ? __ldg(pass.starts + columns[load]) : 0;
            __syncwarp();
        }
#pragma unroll
        for (u32 load = 0; load < LOADS_IN_FLIGHT; load++) {
            u64 destination = result_row_starts[load] + __shfl_sync(FULL_WARP_MASK, reserved_offsets[load], __ffs(same_column_lanes[load]) - 1) + __popc(same_column_lanes[load] & lanes_below());
            if (columns[load] != NOT_IN_PASS) pass.indices[destination] = rows[load], pass.values[destination] = values[load];
        }
    }
}
