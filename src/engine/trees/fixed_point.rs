//! Converts gradients to fixed point, so that their sums are the same in any order. `kernels/trees/context.cuh` and
//! `kernels/trees/gradients.cu` mirror this.

use bytemuck::{Pod, Zeroable};

use super::node::Sum;
use crate::support::math;

/// Gradients drop this many low bits before they are squared, so that a sum of 2^32 squares fits in a u64.
pub const SQUARE_SHIFT: u32 = 14;

/// One class's gradient statistics in one round. Each pair is `[gradient, hessian]`.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Pod, Zeroable)]
#[repr(C)]
pub struct GradientScale {
    /// The largest magnitudes over all training rows, as f32 bits.
    pub max_magnitude_bits: [u32; 2],
    /// The largest magnitudes over a small sample of the rows (`RoundInput::gradient_scale_sample`), as f32 bits. A
    /// sample seldom has an outlier, so these stand for typical values.
    pub typical_magnitude_bits: [u32; 2],
    /// The totals over the round's row sample. Unlike in a node's sums, the row count is always filled in.
    pub root_sum: Sum,
    /// The sum over the rows of each row's squared gradient divided by its number of observations. A row counts as
    /// several observations if its weight is a frequency (`Labels::observation_count`).
    pub squared_gradient_sum: u64,
    /// The total number of observations.
    pub observation_count: u64,
}

impl GradientScale {
    pub fn merge(self, other: Self) -> Self {
        Self {
            max_magnitude_bits: [0, 1].map(|index| self.max_magnitude_bits[index].max(other.max_magnitude_bits[index])),
            typical_magnitude_bits: [0, 1]
                .map(|index| self.typical_magnitude_bits[index].max(other.typical_magnitude_bits[index])),
            root_sum: self.root_sum + other.root_sum,
            squared_gradient_sum: self.squared_gradient_sum + other.squared_gradient_sum,
            observation_count: self.observation_count + other.observation_count,
        }
    }

    /// The base-2 exponents of the factors that convert a gradient and a hessian to fixed point. Typical values are
    /// scaled to fit in 23 bits. A GPU adds to a 64-bit sum one 32-bit word at a time, and values that small seldom
    /// carry into the high word. Outliers may reach 30 bits, and only beyond that is the factor lowered for them.
    pub fn scale_exponents(&self) -> [i32; 2] {
        // An f32's exponent is above its 23 mantissa bits, and has a bias of 127.
        let exponent = |float_bits: u32| (float_bits >> 23) as i32 - 127;
        // A float is under 2^(exponent + 1), so scaling it by 2 to this power leaves it under 2^bit_count.
        let exponent_to_fit = |float_bits: u32, bit_count: i32| bit_count - 1 - exponent(float_bits);
        // The cap of 120 keeps the factor within an f32.
        [0, 1].map(|index| {
            exponent_to_fit(self.max_magnitude_bits[index], 30)
                .min(exponent_to_fit(self.typical_magnitude_bits[index], 23))
                .min(120)
        })
    }

    /// The factors that convert a gradient and a hessian to fixed point.
    pub fn scales(&self) -> [f32; 2] {
        // Builds each power of two from its exponent bits.
        self.scale_exponents().map(|exponent| f32::from_bits(((exponent + 127) as u32) << 23))
    }
}

/// Converts a `[gradient, hessian]` pair to fixed point by stochastic rounding. A value is rounded up with probability
/// equal to its fractional part, so that even values far below one unit sum to the right total in expectation. Each
/// half of `random_bits` supplies 24 random bits.
#[inline(always)]
pub fn quantise(pair: [f32; 2], scales: [f32; 2], random_bits: u64) -> [i32; 2] {
    let round = |scaled: f32, bits: u32| {
        let integer_part = scaled.floor();
        // The top 24 bits divided by 2^24, which is uniform in [0, 1).
        let uniform_draw = (bits >> 8) as i32 as f32 * (1.0 / 16_777_216.0);
        math::integral_f32_to_i32(integer_part).wrapping_add(i32::from(scaled - integer_part > uniform_draw))
    };
    [round(pair[0] * scales[0], random_bits as u32), round(pair[1] * scales[1], (random_bits >> 32) as u32)]
}

/// A gradient's square, after dropping its low [`SQUARE_SHIFT`] bits.
#[inline(always)]
pub fn shifted_square(gradient: i32) -> u64 {
    u64::from(gradient.unsigned_abs() >> SQUARE_SHIFT).pow(2)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::support::random::{Purpose, Stream};

    fn gradient_scale(largest: [f32; 2], typical: [f32; 2]) -> GradientScale {
        GradientScale {
            max_magnitude_bits: largest.map(f32::to_bits),
            typical_magnitude_bits: typical.map(f32::to_bits),
            ..GradientScale::default()
        }
    }

    #[test]
    fn an_outlier_uses_headroom_before_reducing_precision() {
        assert_eq!(gradient_scale([1.5, 0.25], [1.0, 0.25]).scale_exponents(), [22, 24]);
        assert_eq!(gradient_scale([200.0, 0.25], [1.0, 0.0]).scale_exponents(), [22, 31]);
        assert_eq!(gradient_scale([1e6, 0.0], [1.0, 0.0]).scale_exponents(), [10, 120]);
    }

    #[test]
    fn values_under_one_unit_add_up_to_their_true_total() {
        let scales = gradient_scale([1e12, 0.25], [1e12, 0.25]).scales();
        let random_stream = Stream::new(1, Purpose::Rounding);
        let pair = [-30_000.0, 1e-8];
        for index in [0, 1] {
            let total: i32 = (0..200_000).map(|row| quantise(pair, scales, random_stream.draw(row))[index]).sum();
            assert!((pair[index] * scales[index]).abs() < 1.0);
            assert!((total as f32 / scales[index] / 200_000.0 / pair[index] - 1.0).abs() < 0.02);
        }
    }
}
