// `exp` and `ln` that give the same bits as on the CPU. Mirrors src/support/math.rs, operation for operation. Kernels
// are compiled with no contraction into fused multiply-adds, so each step rounds as it does on a CPU.
#pragma once
#include "common.cuh"

// e^x for x ≤ 87, as 2^n × e^r, with n = round(x / ln 2) and a Taylor series for the remainder r.
INLINE float reproducible_exp(float x) {
    // Adding 1.5 × 2^23 rounds to an integer, which is left in the low bits.
    const float ROUNDER = 12582912.0f;
    x = x > -87.0f ? x : -87.0f;
    float shifted = x * 1.44269504088896340736f + ROUNDER;
    float exponent = shifted - ROUNDER;
    // ln 2 is split in two parts. The first has few bits, so that its multiples are exact.
    float remainder = x - exponent * (355.0f / 512.0f) - exponent * -2.1219444e-4f;
    const float factorials[] = {720.0f, 120.0f, 24.0f, 6.0f, 2.0f, 1.0f, 1.0f};
    float series = 1.0f / 5040.0f;
#pragma unroll
    for (int term = 0; term < 7; term++) series = series * remainder + 1.0f / factorials[term];
    // Builds 2^n by putting n plus the bias of 127 in a float's exponent field.
    return series * __uint_as_float((__float_as_uint(shifted) + 127) << 23);
}

// e^x for any x, capped at e^60 so that the result can be multiplied without overflow.
INLINE float capped_exp(float x) { return reproducible_exp(x < 60.0f ? x : 60.0f); }

// e^x − 1 − x, without cancellation near zero.
INLINE float expm1_minus_x(float x) {
    if (fabsf(x) > 0.35f) return capped_exp(x) - 1.0f - x;
    const float factorials[] = {720.0f, 120.0f, 24.0f, 6.0f, 2.0f};
    float series = 1.0f / 5040.0f;
#pragma unroll
    for (int term = 0; term < 5; term++) series = series * x + 1.0f / factorials[term];
    return series * x * x;
}

// ln(1 + x) for 0 ≤ x ≤ 1, from the series of 2 atanh(x / (2 + x)).
INLINE float reproducible_ln_1p(float x) {
    float z = x / (2.0f + x);
    float square = z * z;
    float series = 1.0f / 15.0f;
#pragma unroll
    for (int odd = 13; odd > 0; odd -= 2) series = series * square + 1.0f / odd;
    return 2.0f * z * series;
}

// ln x for x > 0. The float's bits are split into its exponent and a mantissa in [1, 2).
INLINE float reproducible_ln(float x) {
    int exponent = (int)(__float_as_uint(x) >> 23) - 127;
    float mantissa = __uint_as_float((__float_as_uint(x) & 0x007fffff) | 0x3f800000);
    return (float)exponent * 0.693147180559945309417f + reproducible_ln_1p(mantissa - 1.0f);
}

template <class T> INLINE T clamp_to(T value, T low, T high) {
    value = value < low ? low : value;
    return value > high ? high : value;
}

INLINE double power_of_two(int exponent) { return __longlong_as_double((i64)(exponent + 1023) << 52); }

// An unsigned key that sorts in the same order as the float, with −0 equal to +0. A negative value has all its bits
// inverted, and any other has its sign bit set.
INLINE u32 rank_key(float value) {
    u32 bits = value == 0.0f ? 0 : __float_as_uint(value);
    return bits >> 31 ? ~bits : bits | 1u << 31;
}
