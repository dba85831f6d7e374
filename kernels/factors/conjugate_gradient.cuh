// The conjugate gradient (CG) method for one row of ALS, in the registers of a lane group (see slice.cuh).
// src/engine/recommenders/als.rs has the equations. Pass 0 computes the initial residual, and each later pass is one CG
// step.
#pragma once
#include "clock.cuh"
#include "slice.cuh"

// A row has converged when its squared residual is below this.
constexpr float CONVERGED = 1e-20f;

// Adds Σ (w·y·v − t)·y over the team's pairs to `product`. Here v is `vector`, y is a pair's fixed vector, w its
// weight, and t its target, which counts only in the first pass. Returns this lane's share of the pairs' loss at v.
// Each team has the loads of `GROUP` fixed vectors in flight.
template <class Row, u32 GROUP> INLINE float add_pairs(const HalfStep& step, u64 begin, u32 length, const Row& vector, Row& product, bool is_first) {
    float loss = 0.0f;
    u32 max_length = warp_max(length);
    for (u32 first = 0; first < max_length; first += Row::LANES) {
        // Each lane reads one pair. A lane past the end reads the last pair again, with a weight of 0.
        u64 pair_index = begin + min(first + Row::team_lane(), length - 1);
        u32 index = length > 0 ? __ldg(step.indices + pair_index) : 0;
        float weight = 0.0f, target = 0.0f, lane_score = 0.0f;
        if (first + Row::team_lane() < length) {
            float value = __ldg(step.values + pair_index);
            weight = step.gram ? step.alpha * fabsf(value) - 1.0f : 1.0f;
            if (is_first) target = step.gram ? step.alpha * fmaxf(value, 0.0f) : value - step.mean;
        }
#pragma unroll 1
        for (u32 group = 0; group < Row::LANES && first + group < max_length; group += GROUP) {
            Row fixed[GROUP];
#pragma unroll
            for (u32 at = 0; at < GROUP; at++) fixed[at] = Row::gather(step.fixed, __shfl_sync(WARP, index, group + at, Row::LANES), step.width);
#pragma unroll
            for (u32 at = 0; at < GROUP; at++) {
                float score = fixed[at].dot(vector);
                if (Row::team_lane() == group + at) lane_score = score;
            }
            float scale = fmaf(weight, lane_score, -target);
#pragma unroll
            for (u32 at = 0; at < GROUP; at++) product.add(__shfl_sync(WARP, scale, group + at, Row::LANES), fixed[at]);
        }
        loss += fmaf(fmaf(weight, lane_score, -2.0f * target), lane_score, step.gram ? target : target * target);
    }
    return loss;
}

// The CG state of one row. Before the first pass, `direction` is the vector itself.
template <class Row> struct ConjugateGradient {
    Row vector, direction, residual;
    float residual_squared, loss;

    // Adds the L2 penalty's term to `product`, which has the Gram matrix's term. In the first pass, the result is this
    // lane's share of the loss from those two terms.
    INLINE float penalise(const HalfStep& step, Row& product, float penalty) const {
        product.add(penalty, direction);
        product.zero_column_and_padding(step.constant, step.width);
        return direction.lane_dot(product);
    }

    // Takes one CG step, or in the first pass sets the initial residual. A row that has converged takes steps of length
    // 0, since its team must still join in the warp's shuffles.
    INLINE void advance(const HalfStep& step, Row& product, bool is_first, float lane_loss) {
        product.zero_column_and_padding(step.constant, step.width);
        if (is_first) {
            residual = direction = product.times(-1.0f);
            residual_squared = residual.dot(residual), loss = Row::team_sum(lane_loss);
            return;
        }
        float curvature = direction.dot(product), previous_squared = residual_squared;
        bool has_converged = residual_squared < CONVERGED || curvature <= 0.0f;
        float length = has_converged ? 0.0f : residual_squared / curvature;
        vector.add(length, direction);
        residual.add(-length, product);
        loss -= length * previous_squared;
        residual_squared = residual.dot(residual);
        direction = direction.times(has_converged ? 0.0f : residual_squared / previous_squared);
        direction.add(has_converged ? 0.0f : 1.0f, residual);
    }

    // Stores the solution and its loss. The penalty leaves out the constant column, whose value is 1.
    INLINE void finish(const HalfStep& step, u32 row, u64 position, bool is_active) const {
        float penalty = step.penalties[row] * (vector.dot(vector) - (step.constant != NO_COLUMN));
        if (!is_active) return;
        vector.store(step.solved, row, step.width);
        if (Row::team_lane() == 0) step.losses[position] = step.phase == USERS ? penalty : loss;
    }
};
