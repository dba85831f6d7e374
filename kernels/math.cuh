// Mirrors src/math.rs, operation for operation. Kernels are compiled with no contraction into
// fused multiply-adds, so each step rounds as it does on a CPU.
#pragma once
#include "common.cuh"

INLINE float exact_exp(float x) {
    const float ROUNDER = 12582912.0f;
    x = x > -87.0f ? x : -87.0f;
    float shifted = x * 1.44269504088896340736f + ROUNDER;
    float twos = shifted - ROUNDER;
    float rest = x - twos * (355.0f / 512.0f) - twos * -2.1219444e-4f;
    const float factorials[] = {720.0f, 120.0f, 24.0f, 6.0f, 2.0f, 1.0f, 1.0f};
    float series = 1.0f / 5040.0f;
#pragma unroll
    for (int term = 0; term < 7; term++) series = series * rest + 1.0f / factorials[term];
    return series * __uint_as_float((__float_as_uint(shifted) + 127) << 23);
}

INLINE float capped_exp(float x) { return exact_exp(x < 60.0f ? x : 60.0f); }

INLINE float exp_past_tangent(float x) {
    if (fabsf(x) > 0.35f) return capped_exp(x) - 1.0f - x;
    const float factorials[] = {720.0f, 120.0f, 24.0f, 6.0f, 2.0f};
    float series = 1.0f / 5040.0f;
#pragma unroll
    for (int term = 0; term < 5; term++) series = series * x + 1.0f / factorials[term];
    return series * x * x;
}

INLINE float exact_ln_1p(float x) {
    float z = x / (2.0f + x);
    float square = z * z;
    float series = 1.0f / 15.0f;
#pragma unroll
    for (int odd = 13; odd > 0; odd -= 2) series = series * square + 1.0f / odd;
    return 2.0f * z * series;
}

INLINE float exact_ln(float x) {
    int twos = (int)(__float_as_uint(x) >> 23) - 127;
    float mantissa = __uint_as_float((__float_as_uint(x) & 0x007fffff) | 0x3f800000);
    return (float)twos * 0.693147180559945309417f + exact_ln_1p(mantissa - 1.0f);
}

template <class T> INLINE T within(T value, T low, T high) {
    value = value < low ? low : value;
    return value > high ? high : value;
}

INLINE double power_of_two(int exponent) { return __longlong_as_double((i64)(exponent + 1023) << 52); }

// An integer that sorts as the float does, with both zeros the same.
INLINE u32 rank_key(float value) {
    u32 bits = value == 0.0f ? 0 : __float_as_uint(value);
    return bits >> 31 ? ~bits : bits | 1u << 31;
}
