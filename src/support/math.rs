//! Bit-reproducible `exp` and `ln`, built only from additions, multiplications and divisions, whose results IEEE 754
//! defines exactly. The CPU's and the GPU's math libraries give different results, so `kernels/math.cuh` repeats these
//! functions operation for operation.

use std::f32::consts::{LN_2, LOG2_E};

use rayon::prelude::*;

/// `e^x` for `x ≤ 87`, to about two units in the last place. An `x` below -87 is treated as -87.
///
/// Reduces `x` to `k ln 2 + r`, evaluates the Taylor series of `e^r`, and multiplies by `2^k`, which is built by
/// shifting `k + 127` into a float's exponent field.
#[inline(always)]
pub fn exp(x: f32) -> f32 {
    // Adding 1.5 × 2^23 to a float rounds it to an integer, which is left in the low bits of the sum.
    const ROUNDER: f32 = 12_582_912.0;
    // ln 2 as a sum of two parts (Cody-Waite reduction). The first has few bits, so its small multiples are exact.
    const LN_2_HEAD: f32 = 355.0 / 512.0;
    const LN_2_TAIL: f32 = -2.121_944_4e-4;

    let x = if x > -87.0 { x } else { -87.0 };
    let shifted = x * LOG2_E + ROUNDER;
    let binary_exponent = shifted - ROUNDER;
    let remainder = x - binary_exponent * LN_2_HEAD - binary_exponent * LN_2_TAIL;
    let mut series = 1.0 / 5040.0;
    for factorial in [720.0, 120.0, 24.0, 6.0, 2.0, 1.0, 1.0] {
        series = series * remainder + 1.0 / factorial;
    }
    // The low bits of `shifted` hold `k`, and the shift discards the bits of `ROUNDER`.
    series * f32::from_bits(shifted.to_bits().wrapping_add(127) << 23)
}

/// `e^x` for any `x`, capped at `e^60` so that the result can be multiplied without overflow.
#[inline(always)]
pub fn capped_exp(x: f32) -> f32 {
    exp(if x < 60.0 { x } else { 60.0 })
}

/// `e^x − 1 − x`, by a Taylor series near zero to avoid cancellation.
#[inline(always)]
pub fn expm1_minus_x(x: f32) -> f32 {
    if x.abs() > 0.35 {
        return capped_exp(x) - 1.0 - x;
    }
    let mut series = 1.0 / 5040.0;
    for factorial in [720.0, 120.0, 24.0, 6.0, 2.0] {
        series = series * x + 1.0 / factorial;
    }
    series * x * x
}

/// `ln(1 + x)` for `0 ≤ x ≤ 1`, as twice the inverse hyperbolic tangent of `x / (2 + x)`.
#[inline(always)]
pub fn ln_1p(x: f32) -> f32 {
    let z = x / (2.0 + x);
    let square = z * z;
    let mut series = 1.0 / 15.0;
    for odd_number in [13.0, 11.0, 9.0, 7.0, 5.0, 3.0, 1.0] {
        series = series * square + 1.0 / odd_number;
    }
    2.0 * z * series
}

/// `ln x` for `x > 0`. For `x` just under 1 the absolute error is about 1e-7, however small the result.
///
/// Splits the float's bits into an exponent `k` and a mantissa `m` in `[1, 2)`, and returns `k ln 2 + ln m`.
#[inline(always)]
pub fn ln(x: f32) -> f32 {
    const MANTISSA_MASK: u32 = 0x007f_ffff;
    const BITS_OF_ONE: u32 = 0x3f80_0000;

    let binary_exponent = (x.to_bits() >> 23) as i32 - 127;
    let mantissa = f32::from_bits(x.to_bits() & MANTISSA_MASK | BITS_OF_ONE);
    binary_exponent as f32 * LN_2 + ln_1p(mantissa - 1.0)
}

/// Clamps `value`. Unlike `f32::clamp` it cannot panic, and a kernel can reproduce it exactly.
#[inline(always)]
pub fn clamp<T: PartialOrd>(value: T, [low, high]: [T; 2]) -> T {
    let value = if value < low { low } else { value };
    if value > high { high } else { value }
}

/// Converts a float that has no fractional part (or is infinite or NaN). The result equals `integer as i32`, but this
/// uses only operations that x86 can vectorise.
#[inline(always)]
pub fn integral_f32_to_i32(integer: f32) -> i32 {
    // Adding 1.5 × 2^52 to an integer leaves that integer in the low bits of the sum.
    const ROUNDER: f64 = 6_755_399_441_055_744.0;
    let integer = if integer.is_nan() { 0.0 } else { f64::from(integer) };
    (clamp(integer, [i32::MIN.into(), i32::MAX.into()]) + ROUNDER).to_bits() as i32
}

/// `2^exponent`, exactly, for exponents within the normal range.
pub fn power_of_two(exponent: i32) -> f64 {
    f64::from_bits(((exponent + 1023) as u64) << 52)
}

/// `floor(log2 |x|)`, and −1023 for 0.
pub fn floor_log2(x: f64) -> i32 {
    (x.abs().to_bits() >> 52) as i32 - 1023
}

/// Sums `term(0)` to `term(count - 1)` in parallel, with a result that does not depend on the order of addition. The
/// terms are added in fixed point, scaled so that the largest has 62 bits.
pub fn deterministic_sum(count: usize, term: impl Fn(usize) -> f64 + Sync) -> f64 {
    let terms = || (0..count).into_par_iter().with_min_len(8192).map(&term);
    let largest_term = terms().map(f64::abs).reduce(|| 0.0, f64::max);
    // The cap of 2^1000 keeps the scale finite when every term is tiny or zero.
    let scale = power_of_two((61 - floor_log2(largest_term)).min(1000));
    terms().map(|term| i128::from((term * scale) as i64)).sum::<i128>() as f64 / scale
}

#[cfg(test)]
mod tests {
    use super::*;

    fn max_relative_error(approximation: fn(f32) -> f32, reference: fn(f64) -> f64, from: f32, to: f32) -> f64 {
        let points = (1..=20_000).map(|step| from + (to - from) * step as f32 / 20_000.0);
        points.map(|x| (f64::from(approximation(x)) / reference(f64::from(x)) - 1.0).abs()).fold(0.0, f64::max)
    }

    #[test]
    fn functions_are_accurate_to_a_few_ulps() {
        assert!(max_relative_error(exp, f64::exp, -87.0, 87.0) < 3e-7);
        assert!(max_relative_error(ln_1p, f64::ln_1p, 0.0, 1.0) < 3e-7);
        assert!(max_relative_error(ln, f64::ln, 1.0, 1000.0) < 3e-7);
        assert!(max_relative_error(ln, f64::ln, 0.0, 0.5) < 3e-7);
        assert!(max_relative_error(expm1_minus_x, |x| x.exp_m1() - x, -3.01, 3.0) < 5e-6);
        assert_eq!((exp(0.0), ln(1.0), exp(-1e30)), (1.0, 0.0, exp(-87.0)));
    }

    #[test]
    fn integral_f32_to_i32_matches_a_cast() {
        for integer in [0.0, 1.0, 8_388_609.0, 2_147_483_520.0, 2_147_483_648.0, 1e20, f32::INFINITY, f32::NAN] {
            assert_eq!([integer, -integer].map(integral_f32_to_i32), [integer as i32, -integer as i32]);
        }
    }

    #[test]
    fn a_sum_keeps_small_differences_between_large_values() {
        assert_eq!(deterministic_sum(2, |index| [1.7e9 + 0.25, 1.7e9 + 0.5][index]), 3.4e9 + 0.75);
        assert_eq!(deterministic_sum(2, |_| 0.0), 0.0);
    }
}
