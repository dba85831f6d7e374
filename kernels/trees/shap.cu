// Computes SHAP values by numerical integration (quadrature). Mirrors src/engine/trees/explain/shap/block.rs, operation
// for operation.
//
// A thread takes one row through the trees of its output. Every row visits every split in the same order, so a warp
// never diverges, and the block shares the work that does not depend on the row: it computes the terms of the next
// few visits into shared memory, one thread for each visit and point.
//
// The frames of the current split and its parent are in registers, and those above are in global memory, so there is no limit on
// the depth or on the number of columns. In each such array, a block's threads have adjacent elements.
#include "forest.cuh"

constexpr u32 STAGED_VISITS = THREADS / POINTS;
static_assert(STAGED_VISITS <= 64, "a u64 has a bit for each staged visit");

// Where a split sends a row. EXCLUDED is neither way, since an earlier split of the same column sent the row elsewhere.
enum Route : u32 { LEFT, RIGHT, EXCLUDED, ROUTES };

struct alignas(16) PointValues {
    double at[POINTS];
};

INLINE PointValues operator*(PointValues a, PointValues b) { return {a.at[0] * b.at[0], a.at[1] * b.at[1], a.at[2] * b.at[2], a.at[3] * b.at[3]}; }
INLINE PointValues operator+(PointValues a, PointValues b) { return {a.at[0] + b.at[0], a.at[1] + b.at[1], a.at[2] + b.at[2], a.at[3] + b.at[3]}; }

INLINE double dot(PointValues a, PointValues b) {
    PointValues terms = a * b;
    return (terms.at[0] + terms.at[2]) + (terms.at[1] + terms.at[3]);
}

// What one edge does to a row at one point, by the row's route at the split that the edge leaves.
struct EdgeTerms {
    double ratios[ROUTES], credits[ROUTES];

    INLINE EdgeTerms(double share, double share_before, u32 side, double point, double weight) {
        double inverse = 1.0 / (share_before * (1.0 - point) + point);
        double absent = share * (1.0 - point), credit_before = (1.0 - share_before) * inverse;
        double taken_credit = weight * ((1.0 - share) / (absent + point) - credit_before);
        double other_credit = weight * (-1.0 / (1.0 - point) - credit_before);
#pragma unroll
        for (u32 route = LEFT; route <= RIGHT; route++) {
            ratios[route] = (route == side ? absent + point : absent) * inverse;
            credits[route] = route == side ? taken_credit : other_credit;
        }
        ratios[EXCLUDED] = share / share_before;
        credits[EXCLUDED] = 0.0;
    }
};

// The terms that all rows share for one visit to a split.
struct StagedVisit {
    // The terms of the edge that leads to the split, and those of the split's leaves.
    PointValues ratios[ROUTES], credits[ROUTES], leaf_sums[ROUTES], leaf_credits[ROUTES];
    // The split's column, its left child, the offset of its test, and its listed codes.
    uint4 step;
    u32 flags, depth, earlier_depth, earlier_side;

    // Fills in the terms of point `at`.
    INLINE void stage(const ShapView& shap, const ShapPass& pass, ShapVisit visit, u32 at) {
        const ShapSplit& split = shap.splits[visit.split];
        double point = pass.points[at], weight = pass.weights[at];
        EdgeTerms edge(split.share, split.share_before, split.side, point, weight);
        double sums[ROUTES] = {}, sum_credits[ROUTES] = {};
#pragma unroll
        for (u32 side = 0; side < 2; side++) {
            if (split.leaf_values[side] == 0.0f) continue;
            EdgeTerms leaf(split.child_shares[side], split.child_share_before, side, point, weight);
#pragma unroll
            for (u32 route = 0; route < ROUTES; route++) {
                double sum = leaf.ratios[route] * (double)split.leaf_values[side];
                sums[route] += sum;
                sum_credits[route] += sum * leaf.credits[route];
            }
        }
#pragma unroll
        for (u32 route = 0; route < ROUTES; route++) {
            ratios[route].at[at] = edge.ratios[route], credits[route].at[at] = edge.credits[route];
            leaf_sums[route].at[at] = sums[route], leaf_credits[route].at[at] = sum_credits[route];
        }
        if (at == 0) {
            step = shap.steps[split.node];
            flags = visit.flags, depth = split.depth, earlier_depth = split.earlier_depth, earlier_side = split.earlier_side;
        }
    }
};

// One row's state at a split that has been entered.
struct Frame {
    PointValues product, sum;
    double credit;
    u32 route;

    INLINE Frame enter(const StagedVisit& visit, u32 child_route) const {
        PointValues child_product = product * visit.ratios[route];
        return {child_product, child_product * visit.leaf_sums[child_route], dot(child_product, visit.leaf_credits[child_route]), child_route};
    }

    INLINE void absorb(const StagedVisit& visit, const Frame& child) {
        credit += dot(child.sum, visit.credits[route]);
        sum = sum + child.sum;
    }
};

// The frames that are in registers. Most splits are near the leaves, so holding a second frame halves the stack's traffic.
struct StackTop {
    // `frame` belongs to the deepest split that has been entered and not exited.
    Frame frame, parent;
    // If false, the parent's frame is in global memory.
    bool has_parent;
};

// One thread's part of the working memory. The successive elements of each array are THREADS apart.
struct RowState {
    u16* codes;
    double* contributions;
    // By depth: FRAME_WORDS numbers of each frame, and its route.
    double* frames;
    u8* routes;

    INLINE RowState(const ShapView& shap, const ShapBatch& batch) {
        u64 by_column = (u64)blockIdx.x * shap.columns * THREADS, by_depth = (u64)blockIdx.x * shap.depth * THREADS;
        codes = batch.block_codes + by_column + threadIdx.x;
        contributions = batch.block_contributions + by_column + threadIdx.x;
        frames = batch.block_frames + by_depth * FRAME_WORDS + threadIdx.x;
        routes = batch.block_routes + by_depth + threadIdx.x;
    }

    // A frame's route does not change, so it is stored once, when its split is entered.
    INLINE void push(u32 depth, const Frame& frame) const {
        double* words = frames + depth * FRAME_WORDS * THREADS;
#pragma unroll
        for (u32 at = 0; at < POINTS; at++) words[at * THREADS] = frame.product.at[at], words[(POINTS + at) * THREADS] = frame.sum.at[at];
        words[2 * POINTS * THREADS] = frame.credit;
    }

    INLINE Frame pop(u32 depth) const {
        const double* words = frames + depth * FRAME_WORDS * THREADS;
        Frame frame;
#pragma unroll
        for (u32 at = 0; at < POINTS; at++) frame.product.at[at] = words[at * THREADS], frame.sum.at[at] = words[(POINTS + at) * THREADS];
        frame.credit = words[2 * POINTS * THREADS];
        frame.route = routes[depth * THREADS];
        return frame;
    }

    // Returns a bit for each staged visit, which is set if the visit's split sends the row right. Unlike the visits
    // themselves, these loads do not depend on one another, so they overlap.
    INLINE u64 find_sides(const StagedVisit* visits, u32 count, const u32* tables) const {
        u64 goes_right = 0;
#pragma unroll 8
        for (u32 index = 0; index < count; index++) {
            uint4 step = visits[index].step;
            goes_right |= (u64)side(tables + step.z, step.w, codes[step.x * THREADS]) << index;
        }
        return goes_right;
    }

    // Takes the row through one visit. `route` is LEFT or RIGHT, as the split's own condition says.
    INLINE void advance(const StagedVisit& visit, u32 route, StackTop& top) const {
        Frame child;
        if (visit.flags & ENTERS) {
            if (visit.earlier_depth > 0 && routes[visit.earlier_depth * THREADS] != visit.earlier_side) route = EXCLUDED;
            child = top.frame.enter(visit, route);
        } else {
            child = top.frame;
            top.frame = top.has_parent ? top.parent : pop(visit.depth - 1);
            top.has_parent = false;
        }
        if (visit.flags & EXITS) {
            // No other thread adds here, so the order is fixed. An atomic is used because the thread does not have to
            // wait for its result.
            atomicAdd(contributions + visit.step.x * THREADS, child.credit);
            top.frame.absorb(visit, child);
        } else {
            if (top.has_parent) push(visit.depth - 2, top.parent);
            routes[visit.depth * THREADS] = child.route;
            top = {child, top.frame, true};
        }
    }
};

// Each block takes one tile of rows after another. A tile's rows all explain the same output.
KERNEL __launch_bounds__(THREADS, 2) explain_rows(const __grid_constant__ ShapView shap, const __grid_constant__ ShapBatch batch) {
    __shared__ StagedVisit staged[STAGED_VISITS];
    RowState state(shap, batch);
    if (shap.depth > 0) state.routes[0] = LEFT;
    for (u32 tile = blockIdx.x; tile < batch.tiles; tile += gridDim.x) {
        u32 row = batch.tile_rows[(u64)tile * THREADS + threadIdx.x], output = batch.tile_outputs[tile];
        bool has_row = row != NO_ROW;
        for (u32 column = 0; has_row && column < shap.columns; column++) {
            state.codes[column * THREADS] = batch.codes[(u64)row * shap.columns + column];
            state.contributions[column * THREADS] = 0.0;
        }

        for (u32 pass_index = shap.pass_starts[output]; pass_index < shap.pass_starts[output + 1]; pass_index++) {
            const ShapPass& pass = shap.passes[pass_index];
            StackTop top = {{{1.0, 1.0, 1.0, 1.0}, {}, 0.0, LEFT}, {}, false};
            for (u32 first = pass.begin, end = pass.end; first < end; first += STAGED_VISITS) {
                u32 count = min(end - first, STAGED_VISITS), staged_index = threadIdx.x / POINTS;
                __syncthreads();
                if (staged_index < count) staged[staged_index].stage(shap, pass, shap.visits[first + staged_index], threadIdx.x % POINTS);
                __syncthreads();
                if (!has_row) continue;
                u64 goes_right = state.find_sides(staged, count, shap.tables);
#pragma unroll 1
                for (u32 at = 0; at < count; at++) state.advance(staged[at], goes_right >> at & 1, top);
            }
        }

        if (has_row) {
            double* terms = batch.contributions + (u64)row * (shap.columns + 1);
            for (u32 column = 0; column < shap.columns; column++) terms[column] = __ldcg(state.contributions + column * THREADS);
            terms[shap.columns] = shap.bases[output];
        }
    }
}
