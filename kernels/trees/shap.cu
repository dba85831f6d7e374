// Computes SHAP values by numerical integration (quadrature). Mirrors src/engine/trees/explain/shap/block.rs, operation
// for operation.
//
// A column's SHAP value is an integral over t from 0 to 1, which is evaluated at `POINTS` quadrature points at a time.
// The integrand is a sum over the leaves. A leaf's term is its value, times its path's *product*, times a *contribution
// factor* for the column. The product has one factor for each column on the path, and each edge updates it by a
// *ratio*.
//
// A thread takes one row through all the trees of the output (class) that is being explained. A visit is the entry to
// or exit from a split in a depth-first traversal. Every row visits every split in the same order, so a warp never
// diverges. The block stages the next few visits: it computes the terms that do not depend on the row into shared
// memory, with one thread for each visit and quadrature point.
//
// Each row has a stack with a frame for each split on the current path. The frames of the current split and its parent
// are in registers. The other frames and the per-column arrays are in global memory, so there is no limit on the depth
// or on the number of columns. In each global array, a block's threads have adjacent elements, so that accesses
// coalesce.
#include "forest.cuh"

// The number of visits whose terms are in shared memory at a time.
constexpr u32 STAGED_VISITS = THREADS / POINTS;
static_assert(STAGED_VISITS <= 64, "a u64 has a bit for each staged visit");

// Where a split sends a row. EXCLUDED is neither way, since an earlier split of the same column sent the row elsewhere.
enum Route : u32 { LEFT, RIGHT, EXCLUDED, ROUTE_COUNT };

// One value for each quadrature point.
struct alignas(16) PointValues {
    double values[POINTS];
};

INLINE PointValues operator*(PointValues a, PointValues b) {
#pragma unroll
    for (u32 index = 0; index < POINTS; index++) a.values[index] *= b.values[index];
    return a;
}

INLINE PointValues operator+(PointValues a, PointValues b) {
#pragma unroll
    for (u32 index = 0; index < POINTS; index++) a.values[index] += b.values[index];
    return a;
}

INLINE double dot(PointValues a, PointValues b) {
    PointValues terms = a * b;
    return (terms.values[0] + terms.values[2]) + (terms.values[1] + terms.values[3]);
}

// The factors that one edge applies to a row at one quadrature point, indexed by the row's route at the split that
// the edge leaves.
struct EdgeTerms {
    // `ratios` multiply the path's product. `contribution_factors` turn the sum over the leaves below into the column's
    // contribution.
    double ratios[ROUTE_COUNT], contribution_factors[ROUTE_COUNT];

    // `fraction` is the fraction of the training weight that passes the column's tests down to this edge.
    // `earlier_fraction` is that of the nearest edge above with the same column, or 1. `side` is the child that the
    // edge leads to. src/engine/trees/explain/shap/mod.rs gives the formula.
    INLINE EdgeTerms(double fraction, double earlier_fraction, u32 side, double point, double quadrature_weight) {
        // t is `point`. A column's factor is fraction × (1 − t) + t if the row passes its tests, and fraction × (1 − t)
        // if not. Dividing by the earlier edge's factor, and subtracting its contribution factor, cancels that edge.
        double inverse_earlier_factor = 1.0 / (earlier_fraction * (1.0 - point) + point);
        double failed_test_factor = fraction * (1.0 - point), earlier_contribution_factor = (1.0 - earlier_fraction) * inverse_earlier_factor;
        double taken_side_factor = quadrature_weight * ((1.0 - fraction) / (failed_test_factor + point) - earlier_contribution_factor);
        double other_side_factor = quadrature_weight * (-1.0 / (1.0 - point) - earlier_contribution_factor);
#pragma unroll
        for (u32 route = LEFT; route <= RIGHT; route++) {
            ratios[route] = (route == side ? failed_test_factor + point : failed_test_factor) * inverse_earlier_factor;
            contribution_factors[route] = route == side ? taken_side_factor : other_side_factor;
        }
        ratios[EXCLUDED] = fraction / earlier_fraction;
        contribution_factors[EXCLUDED] = 0.0;
    }
};

// The terms that all rows share for one visit to a split.
struct StagedVisit {
    // The terms of the edge that leads to the split, by the row's route at the split's parent.
    PointValues ratios[ROUTE_COUNT], contribution_factors[ROUTE_COUNT];
    // By the row's route at this split, two sums over its children that are leaves: of the leaf's value times its
    // edge's ratio, and of that product times the edge's contribution factor.
    PointValues leaf_sums[ROUTE_COUNT], leaf_contribution_factors[ROUTE_COUNT];
    FlatNode node;
    // `flags` is `ENTERS`, `EXITS`, or both for a split whose children are leaves. The root has a `depth` of 1.
    // `earlier_depth` is the depth of the nearest split above on the same column, or 0 if there is none, and
    // `earlier_side` is the side of that split on which this one lies.
    u32 flags, depth, earlier_depth, earlier_side;

    // Fills in the terms of point `index`.
    INLINE void stage(const ShapView& shap, const ShapPass& pass, ShapVisit visit, u32 index) {
        const ShapSplit& split = shap.splits[visit.split];
        double point = pass.points[index], quadrature_weight = pass.weights[index];
        EdgeTerms edge(split.fraction, split.earlier_fraction, split.side, point, quadrature_weight);
        double sums[ROUTE_COUNT] = {}, weighted_factors[ROUTE_COUNT] = {};
#pragma unroll
        for (u32 side = 0; side < 2; side++) {
            // A child that is not a leaf has a value of 0 here.
            if (split.leaf_values[side] == 0.0f) continue;
            EdgeTerms leaf(split.child_fractions[side], split.child_earlier_fraction, side, point, quadrature_weight);
#pragma unroll
            for (u32 route = 0; route < ROUTE_COUNT; route++) {
                double sum = leaf.ratios[route] * (double)split.leaf_values[side];
                sums[route] += sum;
                weighted_factors[route] += sum * leaf.contribution_factors[route];
            }
        }
#pragma unroll
        for (u32 route = 0; route < ROUTE_COUNT; route++) {
            ratios[route].values[index] = edge.ratios[route];
            contribution_factors[route].values[index] = edge.contribution_factors[route];
            leaf_sums[route].values[index] = sums[route];
            leaf_contribution_factors[route].values[index] = weighted_factors[route];
        }
        if (index == 0) {
            node = load_node(shap.nodes, split.node);
            flags = visit.flags;
            depth = split.depth;
            earlier_depth = split.earlier_depth;
            earlier_side = split.earlier_side;
        }
    }
};

// One row's state at a split that has been entered.
struct Frame {
    // The product of the ratios from the root down, and the sum of value times product over the leaves visited so far.
    PointValues product, sum;
    // What those leaves add to the contribution of the split's column.
    double contribution;
    u32 route;

    INLINE Frame enter(const StagedVisit& visit, u32 child_route) const {
        PointValues child_product = product * visit.ratios[route];
        double child_contribution = dot(child_product, visit.leaf_contribution_factors[child_route]);
        return {child_product, child_product * visit.leaf_sums[child_route], child_contribution, child_route};
    }

    INLINE void add_child(const StagedVisit& visit, const Frame& child) {
        contribution += dot(child.sum, visit.contribution_factors[route]);
        sum = sum + child.sum;
    }
};

// The frames that are in registers. Most splits are near the leaves, so holding a second frame halves the stack's
// traffic.
struct StackTop {
    // `frame` belongs to the deepest split that has been entered and not exited.
    Frame frame, parent;
    bool is_parent_in_registers;
};

// One thread's arrays in global memory. The successive elements of each array are THREADS apart.
struct RowState {
    // By column: the row's encoded value, and its SHAP value so far.
    u16* codes;
    double* contributions;
    // By depth: each frame's FRAME_WORDS doubles, and its route.
    double* frames;
    u8* routes;

    INLINE RowState(const ShapView& shap, const ShapBatch& batch) {
        u64 column_offset = (u64)blockIdx.x * shap.column_count * THREADS;
        u64 depth_offset = (u64)blockIdx.x * shap.max_depth * THREADS;
        codes = batch.block_codes + column_offset + threadIdx.x;
        contributions = batch.block_contributions + column_offset + threadIdx.x;
        frames = batch.block_frames + depth_offset * FRAME_WORDS + threadIdx.x;
        routes = batch.block_routes + depth_offset + threadIdx.x;
    }

    // A frame's route does not change, so it is stored once, when its split is entered.
    INLINE void push(u32 depth, const Frame& frame) const {
        double* words = frames + depth * FRAME_WORDS * THREADS;
#pragma unroll
        for (u32 index = 0; index < POINTS; index++) {
            words[index * THREADS] = frame.product.values[index];
            words[(POINTS + index) * THREADS] = frame.sum.values[index];
        }
        words[2 * POINTS * THREADS] = frame.contribution;
    }

    INLINE Frame pop(u32 depth) const {
        const double* words = frames + depth * FRAME_WORDS * THREADS;
        Frame frame;
#pragma unroll
        for (u32 index = 0; index < POINTS; index++) {
            frame.product.values[index] = words[index * THREADS];
            frame.sum.values[index] = words[(POINTS + index) * THREADS];
        }
        frame.contribution = words[2 * POINTS * THREADS];
        frame.route = routes[depth * THREADS];
        return frame;
    }

    // Returns a bit for each staged visit, which is set if the visit's split sends the row right. Unlike the visits
    // themselves, these loads do not depend on one another, so they overlap.
    INLINE u64 find_sides(const StagedVisit* visits, u32 count, const u32* conditions) const {
        u64 goes_right_mask = 0;
        bool has_list_condition = false;
#pragma unroll 8
        for (u32 index = 0; index < STAGED_VISITS; index++) {
            FlatNode node = visits[min(index, count - 1)].node;
            u32 code = codes[node.column * THREADS];
            has_list_condition |= node.list_length > 0;
            // A split's condition is a bitset of codes or a list of codes. Looking up code 0 reads only the first word,
            // which is safe for a list too. If there is a list, these results are discarded below.
            goes_right_mask |= (u64)choose_side_by_bitset(node, conditions, node.list_length > 0 ? 0 : code) << index;
        }
        if (!has_list_condition) return goes_right_mask;

        // Lists are rare, and searching them takes branches that would keep the loads above from overlapping.
        goes_right_mask = 0;
#pragma unroll 1
        for (u32 index = 0; index < count; index++) {
            FlatNode node = visits[index].node;
            goes_right_mask |= (u64)choose_side(node, conditions, codes[node.column * THREADS]) << index;
        }
        return goes_right_mask;
    }

    // Takes the row through one visit. `route` is LEFT or RIGHT, as the split's own condition says.
    INLINE void advance(const StagedVisit& visit, u32 route, StackTop& top) const {
        Frame child;
        if (visit.flags & ENTERS) {
            if (visit.earlier_depth > 0 && routes[visit.earlier_depth * THREADS] != visit.earlier_side) route = EXCLUDED;
            child = top.frame.enter(visit, route);
        } else {
            child = top.frame;
            top.frame = top.is_parent_in_registers ? top.parent : pop(visit.depth - 1);
            top.is_parent_in_registers = false;
        }
        if (visit.flags & EXITS) {
            // No other thread adds here, so the order is fixed. An atomic is used because the thread does not have to
            // wait for its result.
            atomicAdd(contributions + visit.node.column * THREADS, child.contribution);
            top.frame.add_child(visit, child);
        } else {
            if (top.is_parent_in_registers) push(visit.depth - 2, top.parent);
            routes[visit.depth * THREADS] = child.route;
            top = {child, top.frame, /* is_parent_in_registers */ true};
        }
    }
};

// Each block takes one tile of rows after another. A tile has up to THREADS rows, which are all explained for the same
// output.
KERNEL __launch_bounds__(THREADS, 2) explain_rows(const __grid_constant__ ShapView shap, const __grid_constant__ ShapBatch batch) {
    __shared__ StagedVisit staged[STAGED_VISITS];
    RowState state(shap, batch);
    // Depth 0 is an imaginary split above the root, which sends every row left.
    if (shap.max_depth > 0) state.routes[0] = LEFT;
    for (u32 tile = blockIdx.x; tile < batch.tile_count; tile += gridDim.x) {
        u32 row = batch.tile_rows[(u64)tile * THREADS + threadIdx.x], output = batch.tile_outputs[tile];
        bool has_row = row != NO_ROW;
        for (u32 column = 0; has_row && column < shap.column_count; column++) {
            state.codes[column * THREADS] = batch.codes[(u64)row * shap.column_count + column];
            state.contributions[column * THREADS] = 0.0;
        }

        // A pass is one traversal of one tree, for one set of `POINTS` quadrature points and weights.
        for (u32 pass_index = shap.pass_starts[output]; pass_index < shap.pass_starts[output + 1]; pass_index++) {
            const ShapPass& pass = shap.passes[pass_index];
            // Start in the imaginary split's frame.
            StackTop top = {{/* product */ {1.0, 1.0, 1.0, 1.0}, /* sum */ {}, /* contribution */ 0.0, LEFT}, /* parent */ {}, /* is_parent_in_registers */ false};
            for (u32 first = pass.begin, end = pass.end; first < end; first += STAGED_VISITS) {
                u32 count = min(end - first, STAGED_VISITS), staged_index = threadIdx.x / POINTS;
                __syncthreads();
                if (staged_index < count) staged[staged_index].stage(shap, pass, shap.visits[first + staged_index], threadIdx.x % POINTS);
                __syncthreads();
                if (!has_row) continue;
                u64 goes_right_mask = state.find_sides(staged, count, shap.conditions);
#pragma unroll 1
                for (u32 index = 0; index < count; index++) state.advance(staged[index], goes_right_mask >> index & 1, top);
            }
        }

        if (has_row) {
            double* shap_values = batch.contributions + (u64)row * (shap.column_count + 1);
            for (u32 column = 0; column < shap.column_count; column++) shap_values[column] = __ldcg(state.contributions + column * THREADS);
            shap_values[shap.column_count] = shap.base_values[output];
        }
    }
}
