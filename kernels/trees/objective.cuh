// Each row's gradient and hessian. Mirrors src/trees/objective.rs, operation for operation.
#pragma once
#include "math.cuh"
#include "context.cuh"

constexpr float LEAST_HESSIAN = 1e-16f;

INLINE float2 logistic(float margin, float label) {
    float odds = exact_exp(-fabsf(margin));
    float likely = 1.0f / (1.0f + odds), unlikely = odds * likely;
    float miss = (margin > 0.0f) == (label > 0.0f) ? unlikely : likely;
    return make_float2(label > 0.0f ? -miss : miss, fmaxf(likely * unlikely, LEAST_HESSIAN));
}

INLINE float2 softmax(float margin, bool is_label, float2 norm) {
    float probability = exact_exp(margin - norm.x) / norm.y;
    float gradient = is_label ? probability - 1.0f : probability;
    return make_float2(gradient, fmaxf(2.0f * probability * (1.0f - probability), LEAST_HESSIAN));
}

INLINE float2 robust(u32 objective, float parameter, float margin, float label) {
    float error = margin - label;
    if (objective == HUBER) return make_float2(within(error, -parameter, parameter), 1.0f);
    float under = objective == QUANTILE ? -parameter : -1.0f, over = objective == QUANTILE ? 1.0f - parameter : 1.0f;
    return make_float2(error > 0.0f ? over : error < 0.0f ? under : 0.0f, 1.0f);
}

INLINE float2 tweedie(float power, float margin, float label) {
    float expected = capped_exp((2.0f - power) * margin), observed = label * capped_exp((1.0f - power) * margin);
    float hessian = power == 1.0f ? 2.0f * expected : (2.0f - power) * expected + (power - 1.0f) * observed;
    return make_float2(expected - observed, hessian);
}
