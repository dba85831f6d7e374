// The conjugate gradient (CG) method for one row of ALS, in the registers of a lane group (see row_fragment.cuh).
// src/engine/recommenders/als.rs has the equations. Pass 0 computes the initial residual, and each later pass is one CG
// step.
#pragma once
#include "clock.cuh"
#include "row_fragment.cuh"

// A row has converged when its squared residual is below this.
constexpr float CONVERGENCE_TOLERANCE = 1e-20f;

// Adds Σ (w·y·v − t)·y over the row's nonzeros (its user-item pairs) to `product`. Here v is `vector`, y is the pair's
// vector on the side that is held fixed, w its weight, and t its target, which counts only in the first pass. Returns
// this lane's part of the pairs' loss at v. Each lane group loads `LOADS_IN_FLIGHT` fixed vectors before it uses the
// first.
template <class Row, u32 LOADS_IN_FLIGHT> INLINE float add_pairs(const HalfStep& step, u64 begin, u32 length, const Row& vector, Row& product, bool is_first_pass) {
    float loss = 0.0f;
    u32 max_length = warp_max(length);
    for (u32 first_pair = 0; first_pair < max_length; first_pair += Row::LANES) {
        // Each lane reads one pair. A lane past the end reads the last pair again, with a weight of 0.
        u64 pair_index = begin + min(first_pair + Row::group_lane(), length - 1);
        u32 index = length > 0 ? __ldg(step.indices + pair_index) : 0;
        float weight = 0.0f, target = 0.0f, lane_score = 0.0f;
        if (first_pair + Row::group_lane() < length) {
            float value = __ldg(step.values + pair_index);
            // Only implicit feedback has a Gram matrix, which already gives every pair a weight of 1.
            weight = step.gram ? step.alpha * fabsf(value) - 1.0f : 1.0f;
            if (is_first_pass) target = step.gram ? step.alpha * fmaxf(value, 0.0f) : value - step.mean;
        }
#pragma unroll 1
        for (u32 first_load = 0; first_load < Row::LANES && first_pair + first_load < max_length; first_load += LOADS_IN_FLIGHT) {
            Row fixed[LOADS_IN_FLIGHT];
#pragma unroll
            for (u32 load = 0; load < LOADS_IN_FLIGHT; load++) fixed[load] = Row::gather(step.fixed, __shfl_sync(WARP, index, first_load + load, Row::LANES), step.width);
#pragma unroll
            for (u32 load = 0; load < LOADS_IN_FLIGHT; load++) {
                float score = fixed[load].dot(vector);
                if (Row::group_lane() == first_load + load) lane_score = score;
            }
            float scale = fmaf(weight, lane_score, -target);
#pragma unroll
            for (u32 load = 0; load < LOADS_IN_FLIGHT; load++) product.add(__shfl_sync(WARP, scale, first_load + load, Row::LANES), fixed[load]);
        }
        loss += fmaf(fmaf(weight, lane_score, -2.0f * target), lane_score, step.gram ? target : target * target);
    }
    return loss;
}

// The CG state of one row. Before the first pass, `direction` equals `vector`, the starting solution.
template <class Row> struct ConjugateGradient {
    Row vector, direction, residual;
    float residual_squared, loss;

    // Adds the L2 penalty's term to `product`, which already holds the Gram matrix's term. In the first pass, the
    // return value is this lane's part of the loss from those two terms.
    INLINE float add_penalty(const HalfStep& step, Row& product, float penalty) const {
        product.add(penalty, direction);
        product.zero_column_and_padding(step.constant_column, step.width);
        return direction.lane_dot(product);
    }

    // Takes one CG step, or in the first pass sets the initial residual. A row that has converged takes steps of length
    // 0, since its lane group must still join in the warp's shuffles.
    INLINE void advance(const HalfStep& step, Row& product, bool is_first_pass, float lane_loss) {
        product.zero_column_and_padding(step.constant_column, step.width);
        if (is_first_pass) {
            residual = direction = product.times(-1.0f);
            residual_squared = residual.dot(residual), loss = Row::group_sum(lane_loss);
            return;
        }
        float curvature = direction.dot(product), previous_squared = residual_squared;
        bool has_converged = residual_squared < CONVERGENCE_TOLERANCE || curvature <= 0.0f;
        float step_length = has_converged ? 0.0f : residual_squared / curvature;
        vector.add(step_length, direction);
        residual.add(-step_length, product);
        loss -= step_length * previous_squared;
        residual_squared = residual.dot(residual);
        direction = direction.times(has_converged ? 0.0f : residual_squared / previous_squared);
        direction.add(has_converged ? 0.0f : 1.0f, residual);
    }

    // Stores the solution and its loss. The penalty leaves out the constant column, whose value is 1.
    INLINE void finish(const HalfStep& step, u32 row, u64 position, bool is_active) const {
        float penalty = step.penalties[row] * (vector.dot(vector) - (step.constant_column != NO_COLUMN));
        if (!is_active) return;
        vector.store(step.solved, row, step.width);
        if (Row::group_lane() == 0) step.losses[position] = step.phase == USERS ? penalty : loss;
    }
};
