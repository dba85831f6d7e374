// The conjugate gradient (CG) method for one row (a user or an item) of ALS. It runs in the registers of a lane group,
// which is a few adjacent lanes of a warp. `Fragment` is one lane's portion of a vector (see row_fragment.cuh).
// src/engine/recommenders/als.rs has the equations. Pass 0 computes the initial residual, and each later pass is one CG
// step.
//
// `half_step` describes the solving of one side (users or items) while the other side is fixed. A model with biases has
// a constant column in each side's vectors, which is always 1 and multiplies the other side's bias. In any other model,
// `half_step.ones_column` is `NO_COLUMN`.
#pragma once
#include "clock.cuh"
#include "row_fragment.cuh"

// A row has converged when its squared residual is below this.
constexpr float CONVERGENCE_TOLERANCE = 1e-20f;

// Adds Σ (w·y·v − t)·y over the row's nonzeros (its user-item pairs) to `product`. Here v is `vector`, and y is the
// pair's factor vector on the side (users or items) that is held fixed. The pair's weight w and target t are those of
// the normal equations, and t is taken as 0 after the first pass. Returns this lane's part of the pairs' loss at v. The
// row's pairs are the `length` entries of the CSR arrays from `begin`. Each lane group loads `LOADS_IN_FLIGHT` fixed
// vectors before it uses the first.
template <class Fragment, u32 LOADS_IN_FLIGHT> INLINE float add_pair_terms(const HalfStep& half_step, u64 begin, u32 length, const Fragment& vector, Fragment& product, bool is_first_pass) {
    float loss = 0.0f;
    u32 max_length = warp_max(length);
    for (u32 first_pair = 0; first_pair < max_length; first_pair += Fragment::LANES) {
        // Each lane reads one pair. A lane past the end reads the last pair again, with a weight of 0.
        u64 pair_index = begin + min(first_pair + Fragment::lane_in_group(), length - 1);
        u32 fixed_row = length > 0 ? __ldg(half_step.indices + pair_index) : 0;
        float weight = 0.0f, target = 0.0f, lane_score = 0.0f;
        if (first_pair + Fragment::lane_in_group() < length) {
            float value = __ldg(half_step.values + pair_index);
            // `gram` is null for explicit feedback. For implicit feedback, the Gram matrix already gives every pair a
            // weight of 1, so 1 is subtracted from the confidence. `alpha` scales a value to a confidence, and `mean`
            // is the mean rating.
            weight = half_step.gram ? half_step.alpha * fabsf(value) - 1.0f : 1.0f;
            if (is_first_pass) target = half_step.gram ? half_step.alpha * fmaxf(value, 0.0f) : value - half_step.mean;
        }
#pragma unroll 1
        for (u32 first_load = 0; first_load < Fragment::LANES && first_pair + first_load < max_length; first_load += LOADS_IN_FLIGHT) {
            Fragment fixed_vectors[LOADS_IN_FLIGHT];
#pragma unroll
            for (u32 load = 0; load < LOADS_IN_FLIGHT; load++) fixed_vectors[load] = Fragment::load_unmasked(half_step.fixed, __shfl_sync(FULL_WARP_MASK, fixed_row, first_load + load, Fragment::LANES), half_step.width);
#pragma unroll
            for (u32 load = 0; load < LOADS_IN_FLIGHT; load++) {
                float score = fixed_vectors[load].dot(vector);
                if (Fragment::lane_in_group() == first_load + load) lane_score = score;
            }
            float pair_multiplier = fmaf(weight, lane_score, -target);
#pragma unroll
            for (u32 load = 0; load < LOADS_IN_FLIGHT; load++) product.add_scaled(__shfl_sync(FULL_WARP_MASK, pair_multiplier, first_load + load, Fragment::LANES), fixed_vectors[load]);
        }
        // A pair with score s adds w·s² − 2t·s + c to the loss, where c is t for implicit feedback and t² for explicit.
        loss += fmaf(fmaf(weight, lane_score, -2.0f * target), lane_score, half_step.gram ? target : target * target);
    }
    return loss;
}

// The CG state of one row. Before the first pass, both `solution` and `direction` hold the starting point.
template <class Fragment> struct ConjugateGradient {
    Fragment solution, direction, residual;
    float residual_squared, loss;

    // Adds the L2 penalty's term to `product`, which already holds the Gram matrix's term. In the first pass, the
    // return value is this lane's part of the loss from those two terms.
    INLINE float add_penalty(const HalfStep& half_step, Fragment& product, float l2_coefficient) const {
        product.add_scaled(l2_coefficient, direction);
        // The constant column is always 1, so it is not solved for.
        product.zero_column_and_padding(half_step.ones_column, half_step.width);
        return direction.lane_dot(product);
    }

    // Takes one CG step, or in the first pass sets the initial residual. A row that has converged takes steps of length
    // 0, since its lane group must still join in the warp's shuffles.
    INLINE void advance(const HalfStep& half_step, Fragment& product, bool is_first_pass, float lane_loss) {
        product.zero_column_and_padding(half_step.ones_column, half_step.width);
        if (is_first_pass) {
            residual = direction = product.times(-1.0f);
            residual_squared = residual.dot(residual), loss = Fragment::group_sum(lane_loss);
            return;
        }
        float curvature = direction.dot(product), previous_residual_squared = residual_squared;
        bool has_converged = residual_squared < CONVERGENCE_TOLERANCE || curvature <= 0.0f;
        float step_length = has_converged ? 0.0f : residual_squared / curvature;
        solution.add_scaled(step_length, direction);
        residual.add_scaled(-step_length, product);
        loss -= step_length * previous_residual_squared;
        residual_squared = residual.dot(residual);
        direction = direction.times(has_converged ? 0.0f : residual_squared / previous_residual_squared);
        direction.add_scaled(has_converged ? 0.0f : 1.0f, residual);
    }

    // Stores the solution, and the row's term of the training objective: for a user its L2 penalty, and for an item its
    // loss, which covers its pairs and its own L2 penalty. `half_step.penalties` has each row's L2 coefficient. The
    // penalty leaves out the constant column's 1. `position` is the row's index in the order of solving. A lane group
    // with no row of its own (`is_active` is false) stores nothing.
    INLINE void store_solution_and_loss(const HalfStep& half_step, u32 row, u64 position, bool is_active) const {
        float penalty = half_step.penalties[row] * (solution.dot(solution) - (half_step.ones_column != NO_COLUMN));
        if (!is_active) return;
        solution.store(half_step.solved, row, half_step.width);
        if (Fragment::lane_in_group() == 0) half_step.losses[position] = half_step.phase == USERS ? penalty : loss;
    }
};
