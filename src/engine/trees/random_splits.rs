//! Draws the random numbers for randomised splits. `kernels/trees/random_splits.cuh` mirrors this.
//!
//! Random thresholds are those of Geurts, Ernst and Wehenkel (2006), "Extremely randomized trees". Noisy gains follow
//! CatBoost's `random_strength`. Each draw depends only on the node's random stream and the feature's column.

use crate::support::random::Stream;

/// A node's random stream has numbered forks (independent substreams). Forks 0 and 1 are its children's streams, and
/// these two forks give its thresholds and its gain noise.
pub const THRESHOLD_FORK: u64 = 2;
pub const GAIN_NOISE_FORK: u64 = 3;
/// √3 / 2^16. A sum of four uniform 16-bit numbers is multiplied by this, which gives it a variance of 1.
pub const GAIN_NOISE_UNIT: f64 = 1.732_050_807_568_877_2 / 65_536.0;

/// Draws the index, in `0..threshold_count`, of the one threshold that a node tries for this column.
pub fn threshold_index(node_rng: Stream, column: u32, threshold_count: usize) -> usize {
    let draw = node_rng.fork(THRESHOLD_FORK).draw(column.into());
    // Maps 32 random bits to `0..threshold_count` by multiplying, which avoids a division.
    (((draw >> 32) * threshold_count as u64) >> 32) as usize
}

/// Nearly normal noise of variance 1. It is not centred, so it is never negative and a valid split's score stays above
/// 0. Every feature gets the same shift, so none is favoured.
pub fn gain_noise(node_rng: Stream, column: u32) -> f64 {
    let draw = node_rng.fork(GAIN_NOISE_FORK).draw(column.into());
    let sum = (draw & 0xffff) + (draw >> 16 & 0xffff) + (draw >> 32 & 0xffff) + (draw >> 48);
    sum as f64 * GAIN_NOISE_UNIT
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::support::random::Purpose;

    #[test]
    fn thresholds_are_uniform_and_the_noise_has_unit_variance() {
        let node_rng = Stream::new(1, Purpose::NodeSample);
        let mut counts = [0; 5];
        for column in 0..10_000 {
            counts[threshold_index(node_rng, column, counts.len())] += 1;
        }
        assert!(counts.iter().all(|count| (1850..2150).contains(count)), "{counts:?}");

        let noise = Vec::from_iter((0..10_000).map(|column| gain_noise(node_rng, column)));
        let mean = noise.iter().sum::<f64>() / 10_000.0;
        let variance = noise.iter().map(|value| (value - mean).powi(2)).sum::<f64>() / 10_000.0;
        assert!((variance - 1.0).abs() < 0.05, "{variance}");
    }
}
