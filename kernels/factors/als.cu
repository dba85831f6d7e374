// One half-step of ALS by conjugate gradients; src/factors/als.rs has the equations.
//
// Rows are bucketed by length. A warp takes several short rows of about equal length through every
// step in registers, and reads the Gram matrix once for all of them. A long row is cut into equal
// pieces, so no warp waits on a popular item: each step is then one launch in which a warp sums a
// piece, and one in which a warp adds up a row's pieces in order and takes the step. Nothing is
// summed by atomics, so results repeat exactly.
#include "vector.cuh"

constexpr u32 WARPS = 4;
constexpr float CONVERGED = 1e-20f;

struct HalfStep {
    const u64* starts;
    const u32* indices;
    const float *values, *penalties;
    float* solved;
    // `gram` is null for explicit feedback.
    const float *fixed, *gram;
    // One for each row, in the order that they are solved: its loss, or for users only its penalty.
    float* losses;
    Clock* clock;
    float alpha, mean;
    u32 width, constant, steps, phase;
};

struct Piece {
    u64 begin;
    // `slot` is its row's place among the long rows, and `output` its own among the partial sums.
    u32 length, slot, output, unused;
};

struct LongRow {
    u32 row, first_piece, pieces;
};

// Where long rows keep their state between launches, and pieces their sums.
struct LongState {
    float *directions, *residuals;
    float2* scalars;
    float *partials, *partial_losses;
};
static_assert(sizeof(HalfStep) == 96 && sizeof(Piece) == 24 && sizeof(LongRow) == 12 && sizeof(LongState) == 40, "");

// Sums each of `COUNT` values over the warp with about one shuffle a value, not five: each exchange
// halves the values that a lane holds. A lane gets the total of value `lane / (32 / COUNT)`.
template <u32 COUNT> INLINE float warp_sums(float (&values)[COUNT]) {
#pragma unroll
    for (u32 step = 16; step > 0; step /= 2) {
        u32 half = COUNT * step / 32;
        if (half == 0) values[0] += __shfl_xor_sync(WARP, values[0], step);
        bool is_upper = lane() & step;
#pragma unroll
        for (u32 at = 0; at < half; at++) {
            float kept = is_upper ? values[at + half] : values[at], sent = is_upper ? values[at] : values[at + half];
            values[at] = kept + __shfl_xor_sync(WARP, sent, step);
        }
    }
    return values[0];
}

// Adds Σ (w·y·v − t)·y over some pairs to `product`, with t only in the first pass. Gives this
// lane's share of their loss at v. `GROUP` fixed vectors are in flight at once.
template <u32 PAIRS, u32 GROUP>
INLINE float add_pairs(const HalfStep& step, u64 begin, u32 length, const Vector<PAIRS>& vector, Vector<PAIRS>& product, bool is_first) {
    const u32 GROUPS = 32 / GROUP;
    float loss = 0.0f;
    for (u32 first = 0; first < length; first += 32) {
        // Each lane reads the pair whose total `warp_sums` will leave with it.
        u32 own = first + lane() % GROUPS * GROUP + lane() / GROUPS;
        bool exists = own < length;
        u32 index = exists ? __ldg(step.indices + begin + own) : 0;
        float value = exists ? __ldg(step.values + begin + own) : 0.0f;
        float weight = step.gram ? step.alpha * fabsf(value) - 1.0f : 1.0f;
        float target = step.gram ? step.alpha * fmaxf(value, 0.0f) : value - step.mean;
#pragma unroll 1
        for (u32 group = 0; group < GROUPS && first + group * GROUP < length; group++) {
            Vector<PAIRS> fixed[GROUP];
            float scores[GROUP];
#pragma unroll
            for (u32 at = 0; at < GROUP; at++) {
                u32 row = __shfl_sync(WARP, index, at * GROUPS + group);
                fixed[at] = Vector<PAIRS>::load(step.fixed, row, step.width, first + group * GROUP + at < length);
            }
#pragma unroll
            for (u32 at = 0; at < GROUP; at++) scores[at] = fixed[at].lane_dot(vector);
            float score = warp_sums(scores), scale = fmaf(weight, score, is_first ? -target : 0.0f);
            if (exists && lane() % GROUPS == group) loss += fmaf(scale - target, score, step.gram ? target : target * target);
#pragma unroll
            for (u32 at = 0; at < GROUP; at++) product.add(__shfl_sync(WARP, scale, at * GROUPS + group), fixed[at]);
        }
    }
    return loss;
}

// One row's conjugate gradients. Before the first pass, `direction` is the vector itself.
template <u32 PAIRS> struct Descent {
    Vector<PAIRS> vector, direction, residual;
    float square, loss;

    // Adds the penalty to the Gram matrix's product. In the first pass, gives this lane's share of their loss.
    INLINE float penalise(const HalfStep& step, Vector<PAIRS>& product, float penalty) const {
        product.add(penalty, direction);
        product.set(step.constant, 0.0f);
        return direction.lane_dot(product);
    }

    INLINE void advance(const HalfStep& step, Vector<PAIRS>& product, bool is_first, float lane_loss) {
        product.set(step.constant, 0.0f);
        if (is_first) {
            residual = direction = product.times(-1.0f);
            square = residual.dot(residual), loss = warp_sum(lane_loss);
            return;
        }
        float curvature = direction.dot(product), before = square;
        if (square < CONVERGED || curvature <= 0.0f) return;
        float length = square / curvature;
        vector.add(length, direction);
        residual.add(-length, product);
        loss -= length * before;
        square = residual.dot(residual);
        direction = direction.times(square / before);
        direction.add(1.0f, residual);
    }

    INLINE void finish(const HalfStep& step, u32 row, u32 position) const {
        vector.store(step.solved, row, step.width);
        float penalty = step.penalties[row] * (vector.dot(vector) - (step.constant != NO_COLUMN));
        if (lane() == 0) step.losses[position] = step.phase == USERS ? penalty : loss;
    }
};

// The Gram matrix times each row's direction. The directions go through shared memory, so that
// one load gives every lane the same column of all of them.
template <u32 PAIRS, u32 ROWS> INLINE void multiply_by_gram(const HalfStep& step, const Descent<PAIRS> (&rows)[ROWS], Vector<PAIRS> (&products)[ROWS]) {
    struct alignas(4 * ROWS) Column { float of_row[ROWS]; };
    __shared__ Column all_columns[WARPS][64 * PAIRS];
    Column* columns = all_columns[warp()];
#pragma unroll
    for (u32 row = 0; row < ROWS; row++) products[row] = {};
    if (!step.gram) return;
    __syncwarp();
#pragma unroll
    for (u32 pair = 0; pair < PAIRS; pair++) {
        Column even, odd;
#pragma unroll
        for (u32 row = 0; row < ROWS; row++) even.of_row[row] = rows[row].direction.at[pair].x, odd.of_row[row] = rows[row].direction.at[pair].y;
        columns[Vector<PAIRS>::column(pair)] = even, columns[Vector<PAIRS>::column(pair) + 1] = odd;
    }
    __syncwarp();
    const u32 UNROLL = PAIRS > 4 ? 2 : 4;
#pragma unroll 1
    for (u32 first = 0; first < step.width; first += UNROLL) {
        Vector<PAIRS> gram[UNROLL];
#pragma unroll
        for (u32 at = 0; at < UNROLL; at++) gram[at] = Vector<PAIRS>::load(step.gram, first + at, step.width);
#pragma unroll
        for (u32 at = 0; at < UNROLL; at++) {
            Column column = columns[first + at];
#pragma unroll
            for (u32 row = 0; row < ROWS; row++) products[row].add(column.of_row[row], gram[at]);
        }
    }
}

// `order` has the short rows, longest first.
template <u32 PAIRS, u32 ROWS, u32 GROUP> INLINE void solve_short(const HalfStep& step, const u32* order, u32 count) {
    tick(step.clock, (Phase)step.phase);
    u64 first = ((u64)blockIdx.x * WARPS + warp()) * ROWS;
    if (first >= count) return;
    // Lane `r` holds the particulars of row `r`. Past the end, the last row is solved again and dropped.
    u32 own_row = order[min(first + lane() % ROWS, (u64)count - 1)];
    u64 own_begin = step.starts[own_row];
    u32 own_length = step.starts[own_row + 1ull] - own_begin;
    float own_penalty = step.penalties[own_row];

    Descent<PAIRS> rows[ROWS];
#pragma unroll
    for (u32 row = 0; row < ROWS; row++) {
        rows[row].vector = rows[row].direction = Vector<PAIRS>::load(step.solved, __shfl_sync(WARP, own_row, row), step.width);
    }
#pragma unroll 1
    for (u32 pass = 0; pass <= step.steps; pass++) {
        Vector<PAIRS> products[ROWS];
        multiply_by_gram(step, rows, products);
#pragma unroll
        for (u32 row = 0; row < ROWS; row++) {
            float loss = rows[row].penalise(step, products[row], __shfl_sync(WARP, own_penalty, row));
            loss += add_pairs<PAIRS, GROUP>(step, __shfl_sync(WARP, own_begin, row), __shfl_sync(WARP, own_length, row), rows[row].direction,
                                            products[row], pass == 0);
            rows[row].advance(step, products[row], pass == 0, loss);
        }
    }
#pragma unroll
    for (u32 row = 0; row < ROWS; row++) {
        if (first + row < count) rows[row].finish(step, __shfl_sync(WARP, own_row, row), first + row);
    }
}

// Pieces come in order of their first index, so those in flight read the same part of the fixed side.
template <u32 PAIRS, u32 GROUP>
INLINE void sum_pieces(const HalfStep& step, const LongState& state, const LongRow* long_rows, const Piece* pieces, u32 count, u32 pass) {
    tick(step.clock, (Phase)step.phase);
    u32 position = blockIdx.x * WARPS + warp();
    if (position >= count) return;
    Piece piece = pieces[position];
    auto direction = pass == 0 ? Vector<PAIRS>::load(step.solved, long_rows[piece.slot].row, step.width)
                               : Vector<PAIRS>::load(state.directions, piece.slot, step.width);
    Vector<PAIRS> product = {};
    float loss = warp_sum(add_pairs<PAIRS, GROUP>(step, piece.begin, piece.length, direction, product, pass == 0));
    product.store(state.partials, piece.output, step.width);
    if (pass == 0 && lane() == 0) state.partial_losses[piece.output] = loss;
}

// `step.losses` starts at the long rows' own.
template <u32 PAIRS, u32 ROWS, u32 GROUP>
INLINE void advance_long(const HalfStep& step, const LongState& state, const LongRow* long_rows, u32 count, u32 pass) {
    u32 first = (blockIdx.x * WARPS + warp()) * ROWS;
    if (first >= count) return;
    Descent<PAIRS> rows[ROWS];
    Vector<PAIRS> products[ROWS];
#pragma unroll
    for (u32 row = 0; row < ROWS; row++) {
        u32 slot = min(first + row, count - 1);
        rows[row].direction = pass == 0 ? Vector<PAIRS>::load(step.solved, long_rows[slot].row, step.width)
                                        : Vector<PAIRS>::load(state.directions, slot, step.width);
    }
    multiply_by_gram(step, rows, products);
#pragma unroll
    for (u32 row = 0; row < ROWS; row++) {
        u32 slot = first + row;
        if (slot >= count) break;
        LongRow own = long_rows[slot];
        Descent<PAIRS>& descent = rows[row];
        descent.vector = Vector<PAIRS>::load(step.solved, own.row, step.width);
        descent.residual = Vector<PAIRS>::load(state.residuals, slot, step.width);
        descent.square = state.scalars[slot].x, descent.loss = state.scalars[slot].y;
        float loss = descent.penalise(step, products[row], step.penalties[own.row]);
        for (u32 piece = lane(); pass == 0 && piece < own.pieces; piece += 32) loss += state.partial_losses[own.first_piece + piece];
#pragma unroll 1
        for (u32 piece = 0; piece < own.pieces; piece += GROUP) {
            Vector<PAIRS> partials[GROUP];
#pragma unroll
            for (u32 at = 0; at < GROUP; at++) {
                partials[at] = Vector<PAIRS>::load(state.partials, own.first_piece + piece + at, step.width, piece + at < own.pieces);
            }
#pragma unroll
            for (u32 at = 0; at < GROUP; at++) products[row].add(1.0f, partials[at]);
        }
        descent.advance(step, products[row], pass == 0, loss);
        descent.finish(step, own.row, slot);
        descent.direction.store(state.directions, slot, step.width);
        descent.residual.store(state.residuals, slot, step.width);
        if (lane() == 0) state.scalars[slot] = make_float2(descent.square, descent.loss);
    }
}

// src/backend/cuda/factors/als.rs repeats each size's rows to a warp.
#define ALS_KERNELS(PAIRS, ROWS, GROUP, RESIDENT) \
    KERNEL __launch_bounds__(32 * WARPS, RESIDENT) solve_short_##PAIRS(const __grid_constant__ HalfStep step, const u32* order, u32 count) { \
        solve_short<PAIRS, ROWS, GROUP>(step, order, count); \
    } \
    KERNEL __launch_bounds__(32 * WARPS) sum_pieces_##PAIRS(const __grid_constant__ HalfStep step, LongState state, const LongRow* rows, \
                                                            const Piece* pieces, u32 count, u32 pass) { \
        sum_pieces<PAIRS, GROUP>(step, state, rows, pieces, count, pass); \
    } \
    KERNEL __launch_bounds__(32 * WARPS) advance_long_##PAIRS(const __grid_constant__ HalfStep step, LongState state, const LongRow* rows, \
                                                              u32 count, u32 pass) { \
        advance_long<PAIRS, ROWS, GROUP>(step, state, rows, count, pass); \
    }

ALS_KERNELS(1, 4, 8, 5)
ALS_KERNELS(2, 4, 8, 3)
ALS_KERNELS(4, 4, 4, 2)
ALS_KERNELS(8, 2, 2, 2)
ALS_KERNELS(17, 1, 1, 2)

// Each block leaves its own total, for the host to add in order.
KERNEL __launch_bounds__(THREADS) total_losses(const float* losses, u64 count, double* totals, Clock* clock) {
    tick(clock, WAIT);
    double total = 0.0;
    for (u64 at = grid_thread(); at < count; at += grid_threads()) total += losses[at];
    total = block_sum(total);
    if (threadIdx.x == 0) totals[blockIdx.x] = total;
}
