// One half-step of alternating least squares (ALS): solves one side's factors (the users' or the items') by conjugate
// gradient (CG) while the other side's are fixed. src/engine/recommenders/als.rs has the equations. The method is from
// Takács, Pilászy and Tikk, 2011, "Applications of the Conjugate Gradient Method for Implicit Feedback Collaborative
// Filtering".
//
// A row is one user or item of the side being solved, and its length is its number of nonzeros (user-item pairs). Rows
// are grouped by length. A lane group (a few lanes of a warp; see row_fragment.cuh) runs all the CG steps of a short
// row in registers. The lane groups of a warp have rows of about equal length, and read the Gram matrix once for all of
// them. A long row is cut into equal pieces, so that no warp is held up by a popular item. Each CG step then takes two
// launches: in the first a warp sums a piece, and in the second a lane group adds up a row's pieces in order and takes
// the step. Nothing is summed with atomics, so results are exactly reproducible.
//
// Each pass multiplies the system's matrix A by the vector `direction`. In pass 0, `direction` holds the starting
// solution x, and Ax gives the initial residual. Each later pass is one CG step, with the search direction in
// `direction`. For implicit feedback with up to 256 factors, the kernels of als_tensor.cu can replace these for all but
// the longest rows.
//
// The template parameter `Fragment` is a `VectorFragment`: one lane's portion of any factor-sized vector, such as a
// direction, a product or a residual. `half_step.width` is the number of floats in such a vector. `half_step.solved`
// holds the factors of the side being solved: the starting point at first, and the result at the end. `half_step.phase`
// says which side that is, `USERS` or `ITEMS`. A `LongRowsView` holds what the long rows keep between launches: their
// CG state, and their pieces' partial sums.
#include "conjugate_gradient.cuh"

// Returns the Gram matrix times each lane group's `direction`, or 0 for explicit feedback. The lane groups put
// their directions in shared memory, and each lane computes four columns of the product for all the lane groups. So the
// warp loads the matrix only once. The products return to their lane groups through shared memory.
template <class Fragment> INLINE Fragment times_gram(const HalfStep& half_step, const Fragment& direction) {
    const u32 MAX_WIDTH = Fragment::MAX_WIDTH;
    __shared__ __align__(16) float staging[WARPS_PER_BLOCK][2][Fragment::GROUPS_PER_WARP * MAX_WIDTH];
    float *directions = staging[warp()][0], *products = staging[warp()][1];
    // Explicit feedback has no Gram matrix.
    if (!half_step.gram) return {};
    direction.store(directions, Fragment::group_index(), MAX_WIDTH);
    __syncwarp();
#pragma unroll 1
    for (u32 column = 4 * lane(); column < half_step.width; column += 128) {
        float4 sums[Fragment::GROUPS_PER_WARP] = {};
        const float4* gram = (const float4*)(half_step.gram + column);
        // `gram` points to float4s, so adding `half_step.width` to it moves down four rows of the Gram matrix.
#pragma unroll 2
        for (u32 first_gram_row = 0; first_gram_row < half_step.width; first_gram_row += 4, gram += half_step.width) {
            float4 gram_quads[4];
#pragma unroll
            for (u32 index = 0; index < 4; index++) gram_quads[index] = __ldg(gram + index * (half_step.width / 4));
#pragma unroll
            for (u32 group = 0; group < Fragment::GROUPS_PER_WARP; group++) {
                float4 direction_quad = *(const float4*)(directions + group * MAX_WIDTH + first_gram_row);
                add_scaled_quad(sums[group], direction_quad.x, gram_quads[0]), add_scaled_quad(sums[group], direction_quad.y, gram_quads[1]);
                add_scaled_quad(sums[group], direction_quad.z, gram_quads[2]), add_scaled_quad(sums[group], direction_quad.w, gram_quads[3]);
            }
        }
#pragma unroll
        for (u32 group = 0; group < Fragment::GROUPS_PER_WARP; group++) *(float4*)(products + group * half_step.width + column) = sums[group];
    }
    __syncwarp();
    return Fragment::load(products, Fragment::group_index(), half_step.width);
}

// Assigns one row to each lane group. A lane group past the end solves its warp's first row again, and discards the
// result.
template <class Fragment> struct RowAssignment {
    u64 warp_first_row = ((u64)blockIdx.x * WARPS_PER_BLOCK + warp()) * Fragment::GROUPS_PER_WARP;
    // Whether the lane group has a row of its own, and the position of its row in the kernel's list of rows.
    bool is_active;
    u64 position;

    INLINE RowAssignment(u32 row_count) : is_active(warp_first_row + Fragment::group_index() < row_count), position(is_active ? warp_first_row + Fragment::group_index() : warp_first_row) {}
};

// Solves the short rows, which `rows` lists longest first. Each lane group loads `LOADS_IN_FLIGHT` vectors of the fixed
// side before it uses the first.
template <class Fragment, u32 LOADS_IN_FLIGHT> INLINE void solve_short(const HalfStep& half_step, const u32* rows, u32 row_count) {
    begin_timed_phase(half_step.clock, (Phase)half_step.phase);
    RowAssignment<Fragment> assignment(row_count);
    if (assignment.warp_first_row >= row_count) return;
    u32 row = rows[assignment.position];
    // `half_step.starts` has the CSR offsets of the rows' pairs, and `half_step.penalties` has each row's L2
    // coefficient.
    u64 begin = half_step.starts[row];
    u32 length = half_step.starts[row + 1ull] - begin;
    float l2_coefficient = half_step.penalties[row];

    ConjugateGradient<Fragment> solver;
    // Pass 0 multiplies by the starting solution, to find the initial residual.
    solver.solution = solver.direction = Fragment::load(half_step.solved, row, half_step.width);
#pragma unroll 1
    for (u32 pass = 0; pass <= half_step.cg_steps; pass++) {
        Fragment product = times_gram(half_step, solver.direction);
        // The next two calls each add terms to `product`, and return this lane's part of the loss.
        float lane_loss = solver.add_penalty(half_step, product, l2_coefficient);
        lane_loss += add_pair_terms<Fragment, LOADS_IN_FLIGHT>(half_step, begin, length, solver.direction, product, pass == 0);
        solver.advance(half_step, product, pass == 0, lane_loss);
    }
    solver.store_solution_and_loss(half_step, row, assignment.position, assignment.is_active);
}

// Computes each piece's partial sum of its long row's matrix-vector product. One warp takes each piece, and divides the
// piece's nonzeros equally among its lane groups. Pieces are sorted by the fixed-side user or item of their first pair,
// so those that run at the same time read nearby vectors of the fixed side.
template <class Fragment, u32 LOADS_IN_FLIGHT>
INLINE void sum_pieces(const HalfStep& half_step, const LongRowsView& state, const LongRow* long_rows, const Piece* pieces, u32 piece_count, u32 pass) {
    begin_timed_phase(half_step.clock, (Phase)half_step.phase);
    u32 position = blockIdx.x * WARPS_PER_BLOCK + warp();
    if (position >= piece_count) return;
    // `piece.long_row` is an index into `long_rows`, whose `row` is the index of the user or the item.
    Piece piece = pieces[position];
    Fragment direction = pass == 0 ? Fragment::load(half_step.solved, long_rows[piece.long_row].row, half_step.width) : Fragment::load(state.directions, piece.long_row, half_step.width);
    Fragment product = {};
    u32 group_begin = piece.length * Fragment::group_index() / Fragment::GROUPS_PER_WARP, group_end = piece.length * (Fragment::group_index() + 1) / Fragment::GROUPS_PER_WARP;
    float loss = warp_sum(add_pair_terms<Fragment, LOADS_IN_FLIGHT>(half_step, piece.begin + group_begin, group_end - group_begin, direction, product, pass == 0));
    product.sum_over_groups();
    // `piece.output` is the index of the piece's partial sum in `state.partials`.
    if (Fragment::group_index() == 0) product.store(state.partials, piece.output, half_step.width);
    if (pass == 0 && lane() == 0) state.partial_losses[piece.output] = loss;
}

// One lane group per long row: adds up the row's partial sums and takes one CG step. Here `half_step.losses`
// starts at the first long row, so `store_solution_and_loss` can index it by `long_row_index`.
template <class Fragment, u32 LOADS_IN_FLIGHT> INLINE void advance_long(const HalfStep& half_step, const LongRowsView& state, const LongRow* long_rows, u32 long_row_count, u32 pass) {
    RowAssignment<Fragment> assignment(long_row_count);
    if (assignment.warp_first_row >= long_row_count) return;
    u32 long_row_index = assignment.position;
    LongRow long_row = long_rows[long_row_index];
    ConjugateGradient<Fragment> solver;
    solver.solution = Fragment::load(half_step.solved, long_row.row, half_step.width);
    solver.direction = pass == 0 ? solver.solution : Fragment::load(state.directions, long_row_index, half_step.width);
    solver.residual = Fragment::load(state.residuals, long_row_index, half_step.width);
    // A row's `state.scalars` are its squared residual norm (x) and its loss (y).
    solver.residual_squared = state.scalars[long_row_index].x, solver.loss = state.scalars[long_row_index].y;
    Fragment product = times_gram(half_step, solver.direction);
    float lane_loss = solver.add_penalty(half_step, product, half_step.penalties[long_row.row]);
    for (u32 piece = Fragment::lane_in_group(); pass == 0 && piece < long_row.piece_count; piece += Fragment::LANES) lane_loss += state.partial_losses[long_row.first_piece + piece];
#pragma unroll LOADS_IN_FLIGHT
    for (u32 piece = 0; piece < long_row.piece_count; piece++) product.add_scaled(1.0f, Fragment::load_unmasked(state.partials, long_row.first_piece + piece, half_step.width));
    solver.advance(half_step, product, pass == 0, lane_loss);
    solver.store_solution_and_loss(half_step, long_row.row, long_row_index, assignment.is_active);
    if (!assignment.is_active) return;
    solver.direction.store(state.directions, long_row_index, half_step.width);
    solver.residual.store(state.residuals, long_row_index, half_step.width);
    if (Fragment::lane_in_group() == 0) state.scalars[long_row_index] = make_float2(solver.residual_squared, solver.loss);
}

// Streamed (out-of-core) ALS copies the fixed side to the GPU one page (a range of its vectors) at a time, and
// `half_step.fixed` is the current page. This adds the page's terms to each row's partial sum of the matrix-vector
// product. One lane group takes each segment, which is a range of one row's pairs whose fixed vectors are in this page.
// Every row keeps its CG state in `state`, as a long row does.
template <class Fragment, u32 LOADS_IN_FLIGHT> INLINE void sum_segments(const HalfStep& half_step, const LongRowsView& state, const RowSegment* segments, u32 segment_count, u32 pass) {
    begin_timed_phase(half_step.clock, (Phase)half_step.phase);
    RowAssignment<Fragment> assignment(segment_count);
    if (assignment.warp_first_row >= segment_count) return;
    RowSegment segment = segments[assignment.position];
    Fragment direction = Fragment::load(pass == 0 ? half_step.solved : state.directions, segment.row, half_step.width), product = {};
    float loss = Fragment::group_sum(add_pair_terms<Fragment, LOADS_IN_FLIGHT>(half_step, segment.begin, segment.length, direction, product, pass == 0));
    if (!assignment.is_active) return;
    // `segment.output` is the segment's slot in `state.partials`. A row's only segment in this page uses the row's own
    // slot, and adds straight to the row's sum. If the row has several, each gets a spare slot past the last row, and
    // `join_segments` adds them up.
    bool is_only_segment = segment.output == segment.row;
    if (is_only_segment) product.add_scaled(1.0f, Fragment::load(state.partials, segment.output, half_step.width));
    product.store(state.partials, segment.output, half_step.width);
    if (pass == 0 && Fragment::lane_in_group() == 0) state.partial_losses[segment.output] = loss + (is_only_segment ? state.partial_losses[segment.output] : 0.0f);
}

// For streamed ALS: adds the sums of a row's several segments in one page to the row's partial sum. One block per such
// row, and one thread per column. In the first pass, one extra column stands for the loss. Here a `LongRow`'s pieces
// are the spare slots that hold its segments' sums.
KERNEL join_segments(LongRowsView state, const LongRow* segmented_rows, u32 width, u32 pass) {
    LongRow segmented_row = segmented_rows[blockIdx.x];
    for (u32 column = threadIdx.x; column < width + (pass == 0); column += blockDim.x) {
        float* sums = column < width ? state.partials + column : state.partial_losses;
        u64 stride = column < width ? width : 1;
        float total = 0.0f;
#pragma unroll 8
        for (u32 segment = 0; segment < segmented_row.piece_count; segment++) total += sums[(segmented_row.first_piece + segment) * stride];
        sums[segmented_row.row * stride] += total;
    }
}

// Adds two arrays elementwise. Streamed ALS uses it to sum the pages' Gram matrices.
KERNEL add_values(float* totals, const float* values, u32 count) {
    if (grid_thread() < count) totals[grid_thread()] += values[grid_thread()];
}

// The kernels are compiled once for each `SIZE` in the host's `VECTOR_SIZES`, for factor vectors of up to 64 × `SIZE`
// floats. A lane group has `LANES` lanes, each of which holds `QUADS` float4s of a vector. `ROWS_PER_WARP` in
// src/engine/backend/cuda/factors/solver.rs must equal 32 / `LANES` for each size. The largest size, 17, holds
// 1,024 factors and the bias columns.
#define ALS_KERNELS(SIZE, LANES, QUADS, LOADS_IN_FLIGHT, BLOCKS_PER_SM) \
    KERNEL __launch_bounds__(32 * WARPS_PER_BLOCK, BLOCKS_PER_SM) solve_short_##SIZE(const __grid_constant__ HalfStep half_step, const u32* rows, u32 count) { \
        solve_short<VectorFragment<LANES, QUADS>, LOADS_IN_FLIGHT>(half_step, rows, count); \
    } \
    KERNEL __launch_bounds__(32 * WARPS_PER_BLOCK, BLOCKS_PER_SM) sum_pieces_##SIZE(const __grid_constant__ HalfStep half_step, LongRowsView state, const LongRow* long_rows, \
                                                                      const Piece* pieces, u32 count, u32 pass) { \
        sum_pieces<VectorFragment<LANES, QUADS>, LOADS_IN_FLIGHT>(half_step, state, long_rows, pieces, count, pass); \
    } \
    KERNEL __launch_bounds__(32 * WARPS_PER_BLOCK, BLOCKS_PER_SM) sum_segments_##SIZE(const __grid_constant__ HalfStep half_step, LongRowsView state, const RowSegment* segments, \
                                                                    u32 count, u32 pass) { \
        sum_segments<VectorFragment<LANES, QUADS>, LOADS_IN_FLIGHT>(half_step, state, segments, count, pass); \
    } \
    KERNEL __launch_bounds__(32 * WARPS_PER_BLOCK) advance_long_##SIZE(const __grid_constant__ HalfStep half_step, LongRowsView state, const LongRow* long_rows, \
                                                              u32 count, u32 pass) { \
        advance_long<VectorFragment<LANES, QUADS>, LOADS_IN_FLIGHT>(half_step, state, long_rows, count, pass); \
    }

ALS_KERNELS(1, 8, 2, 4, 4)
ALS_KERNELS(2, 8, 4, 2, 4)
ALS_KERNELS(4, 8, 8, 2, 2)
ALS_KERNELS(8, 16, 8, 2, 2)
ALS_KERNELS(17, 32, 9, 1, 2)

// Sums the rows' losses. Each block writes its own total, and the host adds the totals in order.
KERNEL __launch_bounds__(THREADS) total_losses(const float* losses, u64 count, double* totals, DeviceClock* clock) {
    // The ALS iteration's timed work is over, so the time from here on counts as waiting.
    begin_timed_phase(clock, WAIT);
    double total = 0.0;
    for (u64 index = grid_thread(); index < count; index += grid_threads()) total += losses[index];
    total = block_sum(total);
    if (threadIdx.x == 0) totals[blockIdx.x] = total;
}
