// One half-step of alternating least squares (ALS): solves one side's factors by conjugate gradient (CG) while the
// other side's are fixed. src/engine/recommenders/als.rs has the equations. The method is from Takács, Pilászy and
// Tikk, 2011, "Applications of the Conjugate Gradient Method for Implicit Feedback Collaborative Filtering".
//
// Rows are bucketed by their number of pairs. A team (a sub-warp; see slice.cuh) takes a short row through every CG
// step in registers. The teams of a warp have rows of about equal length, and read the Gram matrix once for all of
// them. A long row is cut into equal pieces, so that no warp is held up by a popular item. Each CG step then takes two
// launches: in the first a warp sums a piece, and in the second a team adds up a row's pieces in order and takes the
// step. Nothing is summed with atomics, so results are exactly reproducible.
//
// Pass 0 computes the initial residual, and each later pass is one CG step.
#include "conjugate_gradient.cuh"

// Returns the Gram matrix times each team's direction, or 0 for explicit feedback. The teams put their directions in
// shared memory, and each lane computes four columns of the product for all the teams. So the warp loads the matrix
// only once. The products return to their teams through shared memory.
template <class Row> INLINE Row times_gram(const HalfStep& step, const Row& direction) {
    const u32 MAX_WIDTH = Row::MAX_WIDTH;
    __shared__ __align__(16) float staging[ROW_WARPS][2][Row::TEAMS * MAX_WIDTH];
    float *directions = staging[warp()][0], *products = staging[warp()][1];
    if (!step.gram) return {};
    direction.store(directions, Row::team(), MAX_WIDTH);
    __syncwarp();
#pragma unroll 1
    for (u32 column = 4 * lane(); column < step.width; column += 128) {
        float4 sums[Row::TEAMS] = {};
        const float4* gram = (const float4*)(step.gram + column);
        // `gram` points to float4s, so adding `width` to it moves down four rows.
#pragma unroll 2
        for (u32 first = 0; first < step.width; first += 4, gram += step.width) {
            float4 quads[4];
#pragma unroll
            for (u32 at = 0; at < 4; at++) quads[at] = __ldg(gram + at * (step.width / 4));
#pragma unroll
            for (u32 team = 0; team < Row::TEAMS; team++) {
                float4 scales = *(const float4*)(directions + team * MAX_WIDTH + first);
                add_quad(sums[team], scales.x, quads[0]), add_quad(sums[team], scales.y, quads[1]);
                add_quad(sums[team], scales.z, quads[2]), add_quad(sums[team], scales.w, quads[3]);
            }
        }
#pragma unroll
        for (u32 team = 0; team < Row::TEAMS; team++) *(float4*)(products + team * step.width + column) = sums[team];
    }
    __syncwarp();
    return Row::load(products, Row::team(), step.width);
}

// Assigns one row to each team. A team past the end solves its warp's first row again, and discards the result.
template <class Row> struct TeamRow {
    u64 first = ((u64)blockIdx.x * ROW_WARPS + warp()) * Row::TEAMS;
    bool is_active;
    u64 position;

    INLINE TeamRow(u32 count) : is_active(first + Row::team() < count), position(is_active ? first + Row::team() : first) {}
};

// `order` has the short rows, longest first.
template <class Row, u32 GROUP> INLINE void solve_short(const HalfStep& step, const u32* order, u32 count) {
    tick(step.clock, (Phase)step.phase);
    TeamRow<Row> team_row(count);
    if (team_row.first >= count) return;
    u32 row = order[team_row.position];
    u64 begin = step.starts[row];
    u32 length = step.starts[row + 1ull] - begin;
    float penalty = step.penalties[row];

    ConjugateGradient<Row> solver;
    solver.vector = solver.direction = Row::load(step.solved, row, step.width);
#pragma unroll 1
    for (u32 pass = 0; pass <= step.steps; pass++) {
        Row product = times_gram(step, solver.direction);
        float loss = solver.penalise(step, product, penalty);
        loss += add_pairs<Row, GROUP>(step, begin, length, solver.direction, product, pass == 0);
        solver.advance(step, product, pass == 0, loss);
    }
    solver.finish(step, row, team_row.position, team_row.is_active);
}

// One warp per piece, which its teams divide equally. Pieces are sorted by their first index, so those that run at the
// same time read the same part of the fixed side.
template <class Row, u32 GROUP>
INLINE void sum_pieces(const HalfStep& step, const LongRowsView& state, const LongRow* long_rows, const Piece* pieces, u32 count, u32 pass) {
    tick(step.clock, (Phase)step.phase);
    u32 position = blockIdx.x * ROW_WARPS + warp();
    if (position >= count) return;
    Piece piece = pieces[position];
    Row direction = pass == 0 ? Row::load(step.solved, long_rows[piece.slot].row, step.width) : Row::load(state.directions, piece.slot, step.width);
    Row product = {};
    u32 begin = piece.length * Row::team() / Row::TEAMS, end = piece.length * (Row::team() + 1) / Row::TEAMS;
    float loss = warp_sum(add_pairs<Row, GROUP>(step, piece.begin + begin, end - begin, direction, product, pass == 0));
    product.sum_teams();
    if (Row::team() == 0) product.store(state.partials, piece.output, step.width);
    if (pass == 0 && lane() == 0) state.partial_losses[piece.output] = loss;
}

// One team per long row: adds up the row's partial sums and takes one CG step. `step.losses` points to the first long
// row's loss.
template <class Row, u32 GROUP> INLINE void advance_long(const HalfStep& step, const LongRowsView& state, const LongRow* long_rows, u32 count, u32 pass) {
    TeamRow<Row> team_row(count);
    if (team_row.first >= count) return;
    u32 slot = team_row.position;
    LongRow row = long_rows[slot];
    ConjugateGradient<Row> solver;
    solver.vector = Row::load(step.solved, row.row, step.width);
    solver.direction = pass == 0 ? solver.vector : Row::load(state.directions, slot, step.width);
    solver.residual = Row::load(state.residuals, slot, step.width);
    solver.residual_squared = state.scalars[slot].x, solver.loss = state.scalars[slot].y;
    Row product = times_gram(step, solver.direction);
    float loss = solver.penalise(step, product, step.penalties[row.row]);
    for (u32 piece = Row::team_lane(); pass == 0 && piece < row.pieces; piece += Row::LANES) loss += state.partial_losses[row.first_piece + piece];
#pragma unroll GROUP
    for (u32 piece = 0; piece < row.pieces; piece++) product.add(1.0f, Row::gather(state.partials, row.first_piece + piece, step.width));
    solver.advance(step, product, pass == 0, loss);
    solver.finish(step, row.row, slot, team_row.is_active);
    if (!team_row.is_active) return;
    solver.direction.store(state.directions, slot, step.width);
    solver.residual.store(state.residuals, slot, step.width);
    if (Row::team_lane() == 0) state.scalars[slot] = make_float2(solver.residual_squared, solver.loss);
}

// For streamed ALS, with one team per `Run`. `step.fixed` is one page of the fixed side, and each row's partial sum
// accumulates over the pages so far.
template <class Row, u32 GROUP> INLINE void sum_runs(const HalfStep& step, const LongRowsView& state, const Run* runs, u32 count, u32 pass) {
    tick(step.clock, (Phase)step.phase);
    TeamRow<Row> team_row(count);
    if (team_row.first >= count) return;
    Run run = runs[team_row.position];
    Row direction = Row::load(pass == 0 ? step.solved : state.directions, run.row, step.width), product = {};
    float loss = Row::team_sum(add_pairs<Row, GROUP>(step, run.begin, run.length, direction, product, pass == 0));
    if (!team_row.is_active) return;
    bool is_only_run = run.output == run.row;
    if (is_only_run) product.add(1.0f, Row::load(state.partials, run.output, step.width));
    product.store(state.partials, run.output, step.width);
    if (pass == 0 && Row::team_lane() == 0) state.partial_losses[run.output] = loss + (is_only_run ? state.partial_losses[run.output] : 0.0f);
}

// For streamed ALS: adds the sums of a row's several runs in one page to the row's partial sum. One block per such row,
// and one thread per column. In the first pass, one extra column stands for the loss.
KERNEL join_runs(LongRowsView state, const LongRow* rows, u32 width, u32 pass) {
    LongRow row = rows[blockIdx.x];
    for (u32 column = threadIdx.x; column < width + (pass == 0); column += blockDim.x) {
        float* sums = column < width ? state.partials + column : state.partial_losses;
        u64 stride = column < width ? width : 1;
        float total = 0.0f;
#pragma unroll 8
        for (u32 piece = 0; piece < row.pieces; piece++) total += sums[(row.first_piece + piece) * stride];
        sums[row.row * stride] += total;
    }
}

KERNEL add_values(float* totals, const float* values, u32 count) {
    if (grid_thread() < count) totals[grid_thread()] += values[grid_thread()];
}

// Each kernel's suffix is the `PAIRS` of a `Vector` of the same width. `WARP_ROWS` in
// src/engine/backend/cuda/factors/solver.rs must equal 32 / `LANES` for each size.
#define ALS_KERNELS(PAIRS, LANES, QUADS, GROUP, BLOCKS_PER_SM) \
    KERNEL __launch_bounds__(32 * ROW_WARPS, BLOCKS_PER_SM) solve_short_##PAIRS(const __grid_constant__ HalfStep step, const u32* order, u32 count) { \
        solve_short<RowFragment<LANES, QUADS>, GROUP>(step, order, count); \
    } \
    KERNEL __launch_bounds__(32 * ROW_WARPS, BLOCKS_PER_SM) sum_pieces_##PAIRS(const __grid_constant__ HalfStep step, LongRowsView state, const LongRow* rows, \
                                                                      const Piece* pieces, u32 count, u32 pass) { \
        sum_pieces<RowFragment<LANES, QUADS>, GROUP>(step, state, rows, pieces, count, pass); \
    } \
    KERNEL __launch_bounds__(32 * ROW_WARPS, BLOCKS_PER_SM) sum_runs_##PAIRS(const __grid_constant__ HalfStep step, LongRowsView state, const Run* runs, \
                                                                    u32 count, u32 pass) { \
        sum_runs<RowFragment<LANES, QUADS>, GROUP>(step, state, runs, count, pass); \
    } \
    KERNEL __launch_bounds__(32 * ROW_WARPS) advance_long_##PAIRS(const __grid_constant__ HalfStep step, LongRowsView state, const LongRow* rows, \
                                                              u32 count, u32 pass) { \
        advance_long<RowFragment<LANES, QUADS>, GROUP>(step, state, rows, count, pass); \
    }

ALS_KERNELS(1, 8, 2, 4, 4)
ALS_KERNELS(2, 8, 4, 2, 4)
ALS_KERNELS(4, 8, 8, 2, 2)
ALS_KERNELS(8, 16, 8, 2, 2)
ALS_KERNELS(17, 32, 9, 1, 2)

// Each block writes its own total, and the host adds the totals in order.
KERNEL __launch_bounds__(THREADS) total_losses(const float* losses, u64 count, double* totals, DeviceClock* clock) {
    tick(clock, WAIT);
    double total = 0.0;
    for (u64 at = grid_thread(); at < count; at += grid_threads()) total += losses[at];
    total = block_sum(total);
    if (threadIdx.x == 0) totals[blockIdx.x] = total;
}
