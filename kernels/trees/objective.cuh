// Each objective's gradient and hessian. Mirrors src/objective/, operation for operation.
#pragma once
#include "context.cuh"
#include "math.cuh"

constexpr float MIN_HESSIAN = 1e-16f;

// What one row's gradient depends on.
struct GradientInputs {
    float margin, label;
    // For softmax: the class whose margin this is.
    float class_index;
    // What an earlier kernel computed for the row. For softmax that is its largest margin and its sum of exp(margin -
    // largest). For LambdaRank it is the gradient and the hessian. The other objectives must not read it.
    const float2* precomputed;
};

// Returns (gradient, hessian). Using an objective that has no specialisation below is a compile error.
template <Objective> INLINE float2 gradient_of(GradientInputs row, float parameter) = delete;

template <> INLINE float2 gradient_of<SQUARED_ERROR>(GradientInputs row, float) { return make_float2(row.margin - row.label, 1.0f); }

template <> INLINE float2 gradient_of<LOGISTIC>(GradientInputs row, float) {
    // Working from the odds against the likelier class keeps `exp` from overflowing.
    float odds = reproducible_exp(-fabsf(row.margin));
    float likelier_probability = 1.0f / (1.0f + odds), other_probability = odds * likelier_probability;
    // The probability that the model gives to the class that is not the row's label.
    float wrong_class_probability = (row.margin > 0.0f) == (row.label > 0.0f) ? other_probability : likelier_probability;
    return make_float2(row.label > 0.0f ? -wrong_class_probability : wrong_class_probability, fmaxf(likelier_probability * other_probability, MIN_HESSIAN));
}

template <> INLINE float2 gradient_of<SOFTMAX>(GradientInputs row, float) {
    float2 max_and_sum = *row.precomputed;
    float probability = reproducible_exp(row.margin - max_and_sum.x) / max_and_sum.y;
    float gradient = row.label == row.class_index ? probability - 1.0f : probability;
    return make_float2(gradient, fmaxf(2.0f * probability * (1.0f - probability), MIN_HESSIAN));
}

// The gradient of a loss that is linear on each side of an error of 0.
INLINE float piecewise_linear_gradient(float error, float slope_below, float slope_above) { return error > 0.0f ? slope_above : error < 0.0f ? slope_below : 0.0f; }

template <> INLINE float2 gradient_of<ABSOLUTE_ERROR>(GradientInputs row, float) {
    return make_float2(piecewise_linear_gradient(row.margin - row.label, -1.0f, 1.0f), 1.0f);
}

template <> INLINE float2 gradient_of<QUANTILE>(GradientInputs row, float quantile) {
    return make_float2(piecewise_linear_gradient(row.margin - row.label, -quantile, 1.0f - quantile), 1.0f);
}

template <> INLINE float2 gradient_of<HUBER>(GradientInputs row, float delta) { return make_float2(clamp_to(row.margin - row.label, -delta, delta), 1.0f); }

template <> INLINE float2 gradient_of<TWEEDIE>(GradientInputs row, float power) {
    // The two terms of the gradient, with mu = exp(margin): mu^(2 - power) and label * mu^(1 - power).
    float prediction_term = capped_exp((2.0f - power) * row.margin), label_term = row.label * capped_exp((1.0f - power) * row.margin);
    // For Poisson (a power of 1), the true hessian is doubled, which halves the Newton steps.
    float hessian = power == 1.0f ? 2.0f * prediction_term : (2.0f - power) * prediction_term + (power - 1.0f) * label_term;
    return make_float2(prediction_term - label_term, hessian);
}

// Poisson and gamma are Tweedie with powers 1 and 2.
template <> INLINE float2 gradient_of<POISSON>(GradientInputs row, float power) { return gradient_of<TWEEDIE>(row, power); }

template <> INLINE float2 gradient_of<GAMMA>(GradientInputs row, float power) { return gradient_of<TWEEDIE>(row, power); }

template <> INLINE float2 gradient_of<LAMBDARANK>(GradientInputs row, float) { return *row.precomputed; }
