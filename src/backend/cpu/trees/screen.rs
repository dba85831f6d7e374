//! Rules out the numeric features that cannot beat a node's best split so far, as most cannot.
//!
//! It scores every threshold with vector instructions, and with no division or branch. It leaves
//! out the limits that only ever lower a gain, and errs a little in the feature's favour. So the
//! splitter, which scans the features that pass, finds just what it would have found in all.

use multiversion::multiversion;

use crate::trees::spec::Rules;
use crate::trees::splitter::Splitter;

/// Adding an integer under `EXACT` to this float's bits adds it to its value. Before AVX-512, no
/// vector instruction converts 64-bit integers.
const CARRIER: f64 = 1.5 * (1u64 << 52) as f64;
const EXACT: f64 = (1u64 << 51) as f64;
/// Far more than the rounding of a score, as a share of it.
const SLACK: f64 = 1e-12;
const BLOCK_BINS: usize = 128;
/// With so few bins, the splitter is as quick.
const LEAST_BINS: usize = 12;

pub struct Screen {
    units: [f64; 2],
    total: [f64; 2],
    l1: f64,
    l2: f64,
    least_weight: f64,
    own_score: f64,
    least_gain: f64,
}

impl Screen {
    pub fn new(rules: &Rules, is_bounded: bool, splitter: &Splitter) -> Self {
        let &Splitter { units, total, own_score, least_gain, .. } = splitter;
        Self {
            units,
            total: [total.gradient as f64, total.hessian as f64],
            // A bounded score takes off L1 in a way that rounds more coarsely.
            l1: if is_bounded { 0.0 } else { rules.l1 },
            l2: rules.l2,
            least_weight: rules.min_child_weight.max(units[1]),
            own_score,
            least_gain,
        }
    }

    /// Whether some threshold of a feature might gain at least `gain`.
    #[inline]
    pub fn might_reach(&self, pairs: &[[i64; 2]], gain: f64) -> bool {
        if pairs.len() < LEAST_BINS || self.total.iter().any(|total| total.abs() >= EXACT) {
            return true;
        }
        let (missing, gain) = (pairs[0], gain.max(self.least_gain));
        let score = self.own_score + gain - SLACK * (self.own_score.abs() + gain);
        scan(self, &pairs[1..], [0; 2], score) || (missing != [0; 2] && scan(self, &pairs[1..], missing, score))
    }

    #[inline(always)]
    fn passes(&self, carried: [u64; 2], score: f64) -> bool {
        let left = [f64::from_bits(carried[0]) - CARRIER, f64::from_bits(carried[1]) - CARRIER];
        let side = |gradient: f64, hessian: f64| {
            let gradient = (gradient * self.units[0]).abs() - self.l1;
            let (gradient, weight) = (if gradient > 0.0 { gradient } else { 0.0 }, hessian * self.units[1]);
            (gradient * gradient, weight + self.l2, weight >= self.least_weight)
        };
        let (left_square, left_hessian, left_is_enough) = side(left[0], left[1]);
        let (right_square, right_hessian, right_is_enough) = side(self.total[0] - left[0], self.total[1] - left[1]);
        let reaches = left_square * right_hessian + right_square * left_hessian >= score * left_hessian * right_hessian;
        let is_exact = left[0].abs() < EXACT;
        (reaches | !is_exact) & left_is_enough & right_is_enough
    }
}

/// `start` is what goes left whatever the threshold.
#[multiversion(targets("x86_64+avx512f+avx512dq+avx512vl+avx512bw", "x86_64+avx2"))]
fn scan(screen: &Screen, pairs: &[[i64; 2]], start: [i64; 2], score: f64) -> bool {
    let add =
        |sum: [u64; 2], pair: [i64; 2]| [sum[0].wrapping_add_signed(pair[0]), sum[1].wrapping_add_signed(pair[1])];
    let mut running = add([CARRIER.to_bits(); 2], start);
    let mut lefts = [[CARRIER.to_bits(); 2]; BLOCK_BINS];
    for block in pairs.chunks(BLOCK_BINS) {
        for (left, &pair) in lefts.iter_mut().zip(block) {
            running = add(running, pair);
            *left = running;
        }
        // Whole vectors are quicker, and what lies past the block is empty or has already failed.
        let mut passed = 0;
        for &left in &lefts[..block.len().next_multiple_of(32)] {
            passed += u64::from(screen.passes(left, score));
        }
        if passed > 0 {
            return true;
        }
    }
    false
}

#[cfg(test)]
mod tests {
    use bytemuck::Zeroable;

    use super::*;
    use crate::config::ModelConfig;
    use crate::random::{Purpose, Stream};
    use crate::trees::binning::Feature;
    use crate::trees::fixed_point::Gauge;
    use crate::trees::node::{Descent, Sum};
    use crate::trees::splitter::Histogram;

    #[test]
    fn a_feature_passes_at_its_own_gain_and_fails_just_above() {
        let gauge = Gauge { largest: [1f32.to_bits(); 2], ..Gauge::default() };
        let mut checked = 0;
        for seed in 0..200 {
            let stream = Stream::new(seed, Purpose::Checks);
            // The largest sums are past what a float's bits can carry.
            let (is_bounded, is_huge) = (seed % 3 == 0, seed % 7 == 0);
            let pair = |bin: u64| match stream.draw(bin) as i64 {
                draw if draw % 3 == 0 => [0; 2],
                draw => [draw >> if is_huge { 12 } else { 31 }, draw & 0x3fff_ffff],
            };
            let pairs = Vec::from_iter((0..20 + 2 * seed).map(pair));
            let [gradient, hessian] = [0, 1].map(|at| pairs.iter().map(|pair| pair[at]).sum());
            let model = ModelConfig { l1: (seed % 2) as f64, l2: Some((seed % 5) as f64), ..ModelConfig::default() };
            let (rules, descent) = (Rules::new(&model), Descent { bounds: [-0.5, 0.5], ..Descent::default() });
            let splitter = Splitter::new(&rules, &gauge, Sum { gradient, hessian, rows: 0 }, descent, is_bounded);
            let gain = splitter.best(&Feature::zeroed(), Histogram { pairs: &pairs, counts: &[] }, 0).gain;
            if gain > 0.0 {
                let screen = Screen::new(&rules, is_bounded, &splitter);
                assert!(screen.might_reach(&pairs, gain), "{seed}");
                assert!(is_bounded || is_huge || !screen.might_reach(&pairs, gain * 1.000_001), "{seed}");
                checked += 1;
            }
        }
        assert!(checked > 150);
    }
}
